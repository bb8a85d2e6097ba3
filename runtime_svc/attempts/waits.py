"""The timers, signals and questions that workflow code awaits. The engine stores each as an activity."""

import asyncio
import logging
from collections import defaultdict, deque
from typing import Any

import msgspec
import pydantic

from agentengine._internal.errors import FailureCode
from agentengine._internal.specs import WaitSpec
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.run_context import describe_invalid
from runtime_svc.scheduling import activity_errors, scopes
from runtime_svc.state.attempt_context import AttemptContext, fingerprint

log = logging.getLogger(__name__)


class Waits:
    """Implements `durable.sleep`, and the waits for answers and signals, for one attempt."""

    def __init__(self, attempt: AttemptContext) -> None:
        self._attempt, self._scheduler = attempt, attempt.scheduler
        # Both are by signal name. `_receivers` has the futures that wait for a signal, and `_buffered` has
        # the signals that arrived for a wait that the code had cancelled.
        self._receivers: dict[str, list[asyncio.Future[wire.Outcome]]] = defaultdict(list)
        self._buffered: dict[str, deque[wire.Outcome]] = defaultdict(deque)

    def _make_request(self, kind: str, name: str, spec: WaitSpec) -> wire.Schedule:
        """Build the request for a wait, at the path that the journal has for it or at a new one.

        A question must match its recorded prompt, since an answer holds only for what was asked. Other waits
        may change their length between attempts.
        """
        self._attempt.check_thread(f"A durable {kind}")
        scope, scheduler = scopes.current(), self._scheduler
        is_exact = kind == "question"
        key = fingerprint(spec.prompt if is_exact else [scheduler.last_sequence, spec.seconds, spec.until])
        path, key = scope.path_for(f"{kind}:{name}" if name else kind, key, scheduler.journal, exact=is_exact)
        return wire.Schedule(
            path=path,
            kind=kind,
            scope=scope.path,
            name=name,
            fingerprint=key,
            input=msgspec.json.encode(spec),
        )

    async def sleep(self, spec: WaitSpec) -> None:
        await self._scheduler.run(self._make_request("sleep", "", spec))

    async def ask(self, spec: WaitSpec, adapter: pydantic.TypeAdapter[Any]) -> Any:
        """Ask a person, and return the validated answer.

        An answer can match the schema and still fail the type's validators. The question is then asked again.
        """
        prompt = spec.prompt
        self._attempt.check_no_placeholder("durable.ask", "its prompt", (prompt or "").encode())
        while True:
            outcome = await self._scheduler.run(self._make_request("question", "", spec))
            if outcome.failed:
                raise _timeout_error("Nobody answered the question", outcome)
            answer = msgspec.json.decode(outcome.output, type=dict[str, msgspec.Raw])["answer"]
            try:
                return adapter.validate_json(bytes(answer))
            except pydantic.ValidationError as error:
                new_prompt = f"{prompt}\n\nThe last answer could not be used: {describe_invalid(error)}"
                spec = WaitSpec(until=outcome.until or None, prompt=new_prompt, schema=spec.schema)

    async def signal(self, name: str, spec: WaitSpec, adapter: pydantic.TypeAdapter[Any]) -> Any:
        """Wait for a signal, and return its validated data.

        A signal with invalid data is skipped, so that its sender cannot fail the turn.
        """
        while True:
            outcome = await self._next_signal(name, spec)
            if outcome.failed:
                raise _timeout_error(f"No signal {name!r} came", outcome)
            try:
                return adapter.validate_json(outcome.output)
            except pydantic.ValidationError as error:
                reason = describe_invalid(error)
                note = f"Signal {name!r} was passed over, since its data does not fit: {reason}."
                log.warning("%s", note)
                self._scheduler.mark(wire.Mark(path=outcome.path, note=note))
                spec = WaitSpec(until=outcome.until, schema=spec.schema) if outcome.until else spec

    async def _next_signal(self, name: str, spec: WaitSpec) -> wire.Outcome:
        if self._buffered[name]:
            return self._buffered[name].popleft()
        future: asyncio.Future[wire.Outcome] = self._scheduler.loop.create_future()

        def deliver(outcome: wire.Outcome) -> None:
            """Give the signal to this wait, or else to another wait or the buffer.

            The engine may have given this wait a signal just as the code cancelled it.
            """
            receivers = [future] if outcome.failed else [future, *self._receivers[name]]
            if receiver := next((each for each in receivers if not each.done()), None):
                receiver.set_result(outcome)
            elif not outcome.failed:
                self._buffered[name].append(outcome)

        request = self._make_request("signal", name, spec)
        self._scheduler.submit(request, deliver)
        self._receivers[name].append(future)
        try:
            return await future
        finally:
            self._receivers[name].remove(future)
            self._scheduler.withdraw(request)


def _timeout_error(what: str, outcome: wire.Outcome) -> Exception:
    message = f"{what} in time ({outcome.path}). Retry the turn to wait again, or catch TimeoutError."
    return activity_errors.with_turn_error(TimeoutError(f"{what} in time."), FailureCode.TIMEOUT, message)
