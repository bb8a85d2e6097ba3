"""Implements `agentengine.durable` for code that runs in an attempt."""

import functools
import hashlib
from typing import Any

import msgspec
import pydantic

from agentengine._internal.durable_host import Current
from agentengine._internal.steps import Step
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Progress
from runtime_svc.attempts.waits import Waits
from runtime_svc.scheduling import activity_errors, scopes
from runtime_svc.state.attempt_context import AttemptContext, fingerprint
from runtime_svc.state.sessions import EngineSession


class AttemptHost(Waits):
    """The `WorkflowHost` of one attempt. Its timers, signals and questions come from `Waits`."""

    def __init__(self, attempt: AttemptContext) -> None:
        super().__init__(attempt)
        self._patches: dict[str, bool] = {}

    def current(self) -> Current:
        start = self._attempt.start
        context = self._attempt.current_run_context.value
        return Current(start.user_id or None, start.session_id, start.execution_id, context)

    def is_replaying(self) -> bool:
        return self._scheduler.is_replaying

    def emit(self, name: str, data: bytes) -> None:
        scope = scopes.current()
        # Events are numbered from the last outcome. So if the code skips some on replay, the paths of later
        # ones do not change.
        path = scope.next_path(f"emit@{self._scheduler.last_sequence}")
        mark = wire.Mark(path=path, scope=scope.path, progress=Progress(name=name, data=data))
        if not self.is_replaying():
            self._attempt.call_on_loop(self._scheduler.mark, mark)

    async def run_step(self, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Have a tool pod run the step, or take its result from the journal."""
        attempt, subject, scope = self._attempt, f"Step {step.name!r}", scopes.current()
        attempt.check_thread(subject)
        try:
            arguments = step.encode_arguments(args, kwargs)
        except (ValueError, pydantic.PydanticUserError) as error:
            cause = str(error).partition("\n")[0].partition(". Set ")[0]
            attempt.abort_unsupported(
                subject, f"its arguments or its result have no JSON form ({cause}). Use plain data."
            )
        attempt.check_no_placeholder(subject, "an argument", arguments)
        key = fingerprint(msgspec.json.decode(arguments))
        path, key = scope.path_for(f"step:{step.name}", key, self._scheduler.journal)
        request = wire.Schedule(
            path=path,
            kind="step",
            scope=scope.path,
            name=step.name,
            target=step.location,
            fingerprint=key,
            input=arguments,
        )
        outcome, result = await attempt.call_in_pod(request, attempt.current_run_context.value)
        if outcome.failed:
            raise activity_errors.step_error(step.name, outcome, result)
        return step.decode_result(outcome.output)

    def now(self) -> int:
        """Return the time of the last delivered outcome, or of the turn's start, in microseconds."""
        return max(self._attempt.start.started_at, self._scheduler.time)

    def seed(self) -> bytes:
        """Return the next random seed of the current scope.

        Each scope has its own counter, because a replay does not run every callback again.
        """
        path = scopes.current().next_path("random")
        return hashlib.sha256(f"{self._attempt.start.execution_id}/{path}".encode()).digest()

    def patched(self, name: str) -> bool:
        """Return whether to take the new branch. A replay takes it only if an earlier attempt did."""
        if name not in self._patches:
            path = f"patch:{fingerprint(name)}"
            is_new = not self.is_replaying()
            self._patches[name] = is_new or path in self._scheduler.journal.entries
            if is_new:
                self._attempt.call_on_loop(self._scheduler.mark, wire.Mark(path=path, patch=True))
        return self._patches[name]

    @functools.cached_property
    def conversation(self) -> EngineSession:
        return EngineSession(self._attempt)

    def session(self) -> EngineSession:
        if not self._attempt.app.workflow:
            self._attempt.abort_unsupported(
                "durable.session()",
                "this app's entrypoint is an agent, which keeps the session's conversation itself. "
                "Use it where the entrypoint is a function, or use an in-memory SQLiteSession here.",
            )
        return self.conversation
