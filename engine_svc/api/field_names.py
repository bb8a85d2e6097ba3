"""The field names of a request: camelCase spellings are accepted, and unknown names get a warning."""

import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from agentengine._internal.errors import RequestError
from engine_svc.operations.streaming.subscriptions import Events
from engine_svc.validation import invalid

MAX_WARNINGS = 10
_MAX_NAME_LENGTH = 64


@functools.cache
def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def spellings(name: str) -> list[str]:
    """Return the accepted spellings of a snake_case name, beginning with the name itself."""
    return list(dict.fromkeys([name, camel_case(name)]))


def conflicting_spellings_error(name: str) -> RequestError:
    return invalid(f"The request gives both {name} and {camel_case(name)}, with different values. Give one.")


def with_snake_case(parsed: Any, names: Iterable[str]) -> Any:
    """Rename the camelCase spellings of `names` in a parsed JSON object, in place, and return it.

    A value that is not an object is returned unchanged.
    """
    if not isinstance(parsed, dict):
        return parsed
    for name in names:
        if camel_case(name) != name and (value := parsed.pop(camel_case(name), None)) is not None:
            if parsed.get(name) not in (None, value):
                raise conflicting_spellings_error(name)
            parsed[name] = value
    return parsed


def warnings(kind: str, names: Iterable[str], known: Collection[str], *, has_more: bool = False) -> list[str]:
    """Return a warning for each of `names` that is not known, up to `MAX_WARNINGS`.

    `kind` is what a warning calls a name, such as "field". `has_more` says that the request may have more
    unknown names than these.
    """
    accepted = {spelling for name in known for spelling in spellings(name)}
    unknown = list(itertools.islice((name for name in names if name not in accepted), MAX_WARNINGS + 1))
    messages = [f"The {kind} {name[:_MAX_NAME_LENGTH]!r} is unknown, and was ignored." for name in unknown]
    if has_more or len(messages) > MAX_WARNINGS:
        messages[MAX_WARNINGS:] = [f"Any other unknown {kind} was ignored too."]
    return messages


async def with_warnings(events: Events, messages: Sequence[str]) -> Events:
    """Yield the events, with the warnings added to the execution in the last one."""
    async with contextlib.aclosing(events):
        async for event in events:
            if event.HasField("done"):
                event.done.warnings.extend(messages)
            elif event.HasField("error"):
                event.error.execution.warnings.extend(messages)
            yield event
