"""What the operator learns of an exception out of a tool: its causes, and where each was raised."""

import contextlib
import logging
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from agentengine._internal.redaction import MAX_MESSAGE_LENGTH, replaced, without_secrets
from agentengine._internal.specs import Raised, Result
from toolpod_svc.outcomes import CallResult
from toolpod_svc.workers import messages

log = logging.getLogger(__name__)

_MAX_CAUSES = 10
_MAX_TRACEBACK_CHARACTERS = 20_000


def valid_text(text: str) -> str:
    """The text with each lone surrogate replaced, so that it can be sent and stored."""
    return text.encode(errors="replace").decode()


class Failures:
    """Describes one call's exceptions, without secrets or the arguments that are to be hidden."""

    def __init__(self, call: messages.Call, secrets: Sequence[str] = ()) -> None:
        self._call, self._secrets = call, secrets

    def masked(self, text: str) -> str:
        hidden = _texts_of(self._call.arguments, self._call.redact_fields)
        return replaced(without_secrets(text), [*hidden, *self._secrets], "[redacted]")

    def raised(self, error: BaseException) -> Raised:
        """The exception as the runtime raises it again in the app's code."""
        return Raised(type(error).__name__, self.masked(_message_of(error))[:MAX_MESSAGE_LENGTH])

    def report(self, error: BaseException, *, reraised: bool = False) -> CallResult:
        """Log the traceback, and give the chain of exceptions for the call's activity."""
        report = traceback.TracebackException.from_exception(error)
        # The frames of this package come first, and tell the app's author nothing.
        while report.stack and Path(report.stack[0].filename).parent == Path(__file__).parent:
            del report.stack[0]
        lines = self.masked("".join(report.format())).rstrip()[-_MAX_TRACEBACK_CHARACTERS:]
        kind = "Step" if self._call.is_step else "Tool"
        log.warning("%s %r raised an exception.\n%s", kind, self._call.name, lines)
        chain = "; caused by ".join(f"{type(each).__name__}: {_message_of(each)}" for each in chain_of(error))
        if isinstance(error, AttributeError) and type(error.obj) is dict:
            chain += ". If that is the run context, name its class in agent.yaml: `context: module:Class`."
        result = Result(raised=self.raised(error) if reraised else None)
        return CallResult(error=self.masked(chain), error_type=type(error).__name__, result=result)


def chain_of(error: BaseException) -> list[BaseException]:
    """The exception, and then those that Python prints with it."""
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


def _texts_of(arguments: bytes, fields: Sequence[str]) -> Iterator[str]:
    """Every string within these arguments, as it is and as `repr` writes it."""
    values: list[object] = []
    with contextlib.suppress(msgspec.DecodeError):
        given = msgspec.json.decode(arguments, type=dict[str, object]) if fields else {}
        values += [given.get(field) for field in fields]
    for value in values:
        if isinstance(value, str):
            yield from (value, repr(value)[1:-1])
        elif isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
