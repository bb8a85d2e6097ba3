"""What an attempt provides behind `agentengine.durable`."""

import functools
import hashlib
from typing import Any

import msgspec
import pydantic

from agentengine._internal.durable_host import Current
from agentengine._internal.steps import Step
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Progress
from runtime_svc import activity_errors, scopes
from runtime_svc.sessions import EngineSession
from runtime_svc.turn import Turn, fingerprint
from runtime_svc.waits import Waits


class AttemptHost(Waits):
    """The `WorkflowHost` of one attempt."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._patches: dict[str, bool] = {}

    def current(self) -> Current:
        start = self._turn.start
        context = self._turn.context_here.value
        return Current(start.user_id or None, start.session_id, start.execution_id, context)

    def is_replaying(self) -> bool:
        return self._scheduler.is_replaying

    def emit(self, name: str, data: bytes) -> None:
        scope = scopes.current()
        # Counted since the last outcome, so that code which skips events on replay does not shift the rest.
        path = scope.next_path(f"emit@{self._scheduler.last_sequence}")
        mark = wire.Mark(path=path, scope=scope.path, progress=Progress(name=name, data=data))
        if not self.is_replaying():
            self._turn.on_own_loop(self._scheduler.mark, mark)

    async def run_step(self, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        turn, owner, scope = self._turn, f"Step {step.name!r}", scopes.current()
        turn.check_thread(owner)
        try:
            arguments = step.encode_arguments(args, kwargs)
        except (ValueError, pydantic.PydanticUserError) as error:
            cause = str(error).partition("\n")[0].partition(". Set ")[0]
            turn.refuse(owner, f"its arguments or its result have no JSON form ({cause}). Use plain data.")
        turn.refuse_placeholder(owner, "an argument", arguments)
        key = fingerprint(msgspec.json.decode(arguments))
        path, key = scope.path_for(f"step:{step.name}", key, self._scheduler.record)
        request = wire.Schedule(
            path=path,
            kind="step",
            scope=scope.path,
            name=step.name,
            target=step.location,
            fingerprint=key,
            input=arguments,
        )
        outcome, result = await turn.call_in_pod(request, turn.context_here.value)
        if outcome.failed:
            raise activity_errors.of_step(step.name, outcome, result)
        return step.decode_result(outcome.output)

    def now(self) -> int:
        return max(self._turn.start.started_at, self._scheduler.time)

    def seed(self) -> bytes:
        """Each scope counts for itself, since a replay does not run every callback again."""
        path = scopes.current().next_path("random")
        return hashlib.sha256(f"{self._turn.start.execution_id}/{path}".encode()).digest()

    def patched(self, name: str) -> bool:
        if name not in self._patches:
            path = f"patch:{fingerprint(name)}"
            is_new = not self.is_replaying()
            self._patches[name] = is_new or path in self._scheduler.record.entries
            if is_new:
                self._turn.on_own_loop(self._scheduler.mark, wire.Mark(path=path, patch=True))
        return self._patches[name]

    @functools.cached_property
    def conversation(self) -> EngineSession:
        return EngineSession(self._turn)

    def session(self) -> EngineSession:
        if not self._turn.app.workflow:
            self._turn.refuse(
                "durable.session()",
                "this app's entrypoint is an agent, which keeps the session's conversation itself. "
                "Use it where the entrypoint is a function, or use an in-memory SQLiteSession here.",
            )
        return self.conversation
