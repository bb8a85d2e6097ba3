"""What the operator learns of an exception out of a tool: its causes, and where each was raised."""

import contextlib
import logging
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from toolpod_svc.redaction import replaced, without_secrets
from toolpod_svc.workers import messages

log = logging.getLogger(__name__)

_MAX_CAUSES = 10
_MAX_TRACEBACK_CHARACTERS = 20_000


def report_failure(
    error: BaseException, call: messages.Call, redact_fields: Sequence[str]
) -> messages.Raised:
    """Log the traceback, and give the chain of exceptions for the call's activity."""
    hidden = list(_texts_of(call.arguments, redact_fields))

    def masked(text: str) -> str:
        return replaced(without_secrets(text), hidden, "[redacted]")

    report = traceback.TracebackException.from_exception(error)
    # The frames of this package come first, and tell the app's author nothing.
    while report.stack and Path(report.stack[0].filename).parent == Path(__file__).parent:
        del report.stack[0]
    lines = masked("".join(report.format())).rstrip()
    log.warning("Tool %r raised an exception.\n%s", call.tool, lines[-_MAX_TRACEBACK_CHARACTERS:])
    return messages.Raised(masked("; caused by ".join(map(_describe, _chain(error)))), type(error).__name__)


def _chain(error: BaseException) -> list[BaseException]:
    """The exception, and then those that Python prints with it."""
    chain = [error]
    for each in chain:
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        for inner in (*(each.exceptions if isinstance(each, BaseExceptionGroup) else ()), cause):
            if inner is not None and len(chain) <= _MAX_CAUSES and all(inner is not seen for seen in chain):
                chain.append(inner)
    return chain


def _describe(error: BaseException) -> str:
    # The app's own `__str__` runs here, and may raise.
    with contextlib.suppress(Exception):
        return f"{type(error).__name__}: {error}"
    return type(error).__name__


def _texts_of(arguments: bytes, fields: Sequence[str]) -> Iterator[str]:
    """Every string within these arguments, as it is and as `repr` writes it."""
    given = msgspec.json.decode(arguments) if fields else {}
    values = [given.get(field) for field in fields]
    for value in values:
        if isinstance(value, str):
            yield from (value, repr(value)[1:-1])
        elif isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
