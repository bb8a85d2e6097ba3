"""Describes an exception from a tool for the operator: its causes, and where each was raised."""

import contextlib
import logging
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from agentengine._internal.redaction import MAX_MESSAGE_LENGTH, replace_secrets, without_secrets
from agentengine._internal.specs import RaisedError, ResultDetails
from toolpod_svc.outcomes import CallResult
from toolpod_svc.workers import messages

log = logging.getLogger(__name__)

# A traceback's frames count as ours if their file is directly in this folder. So each module that calls the
# app's code in a worker must stay beside this one.
_WORKER_FOLDER = Path(__file__).parent
_MAX_CAUSES = 10
_MAX_TRACEBACK_CHARACTERS = 20_000


class ErrorFormatter:
    """Describes one call's exceptions, without secrets or the arguments in its `redact_fields`."""

    def __init__(self, call: messages.CallSpec, secrets: Sequence[str] = ()) -> None:
        self._call, self._secrets = call, secrets

    def redact(self, text: str) -> str:
        hidden = _strings_in(self._call.arguments, self._call.redact_fields)
        return replace_secrets(without_secrets(text), [*hidden, *self._secrets], "[redacted]")

    def as_raised(self, error: BaseException) -> RaisedError:
        """Return the form of the exception that the runtime raises again in the app's code."""
        return RaisedError(type(error).__name__, self.redact(_message_of(error))[:MAX_MESSAGE_LENGTH])

    def report(self, error: BaseException, *, reraised: bool = False) -> CallResult:
        """Log the traceback, and return a failed result with the chain of exceptions.

        With `reraised`, the runtime also raises the exception in the app's code.
        """
        trace = traceback.TracebackException.from_exception(error)
        # The worker's own frames come first. They are dropped, since they tell the app's author nothing.
        while trace.stack and Path(trace.stack[0].filename).parent == _WORKER_FOLDER:
            del trace.stack[0]
        lines = self.redact("".join(trace.format())).rstrip()[-_MAX_TRACEBACK_CHARACTERS:]
        kind = "Step" if self._call.is_step else "Tool"
        log.warning("%s %r raised an exception.\n%s", kind, self._call.name, lines)
        chain = "; caused by ".join(
            f"{type(each).__name__}: {_message_of(each)}" for each in exception_chain(error)
        )
        if isinstance(error, AttributeError) and type(error.obj) is dict:
            chain += ". If that is the run context, name its class in agent.yaml: `context: module:Class`."
        result = ResultDetails(raised=self.as_raised(error) if reraised else None)
        return CallResult(error=self.redact(chain), error_type=type(error).__name__, result=result)


def exception_chain(error: BaseException) -> list[BaseException]:
    """Return the exception, and then its causes and group members, which Python prints with it."""
    chain = [error]
    for each in chain:
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        for inner in (*(each.exceptions if isinstance(each, BaseExceptionGroup) else ()), cause):
            if inner is not None and len(chain) <= _MAX_CAUSES and all(inner is not seen for seen in chain):
                chain.append(inner)
    return chain


def _message_of(error: BaseException) -> str:
    # The app's own `__str__` runs here, and may raise.
    with contextlib.suppress(Exception):
        return str(error)
    return ""


def _strings_in(arguments: bytes, fields: Sequence[str]) -> Iterator[str]:
    """Yield every string in these fields of the arguments, both as it is and as `repr` writes it."""
    values: list[object] = []
    with contextlib.suppress(msgspec.DecodeError):
        decoded = msgspec.json.decode(arguments, type=dict[str, object]) if fields else {}
        values += [decoded.get(field) for field in fields]
    for value in values:
        if isinstance(value, str):
            yield from (value, repr(value)[1:-1])
        elif isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
