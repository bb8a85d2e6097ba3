"""The names in a request: camelCase spellings mean the same, and unknown ones get a warning."""

import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from agentengine._internal.errors import RequestError
from engine_svc.operations.subscriptions import Events
from engine_svc.validation import invalid

MAX_WARNINGS = 10
_MAX_NAME_LENGTH = 64


@functools.cache
def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


def spellings(name: str) -> list[str]:
    return list(dict.fromkeys([name, camel_case(name)]))


def given_twice(name: str) -> RequestError:
    return invalid(f"The request gives both {name} and {camel_case(name)}, with different values. Give one.")


def respelled(given: Any, names: Iterable[str]) -> Any:
    """An object with these names in place of their camelCase spellings. Any other value stays as it is."""
    if not isinstance(given, dict):
        return given
    for name in names:
        if camel_case(name) != name and (value := given.pop(camel_case(name), None)) is not None:
            if given.get(name) not in (None, value):
                raise given_twice(name)
            given[name] = value
    return given


def warnings(kind: str, given: Iterable[str], known: Collection[str], *, has_more: bool = False) -> list[str]:
    """`kind` is what to call a name, such as `field`. With `has_more`, the request may have other names."""
    accepted = {spelling for name in known for spelling in spellings(name)}
    unknown = list(itertools.islice((name for name in given if name not in accepted), MAX_WARNINGS + 1))
    named = [f"The {kind} {name[:_MAX_NAME_LENGTH]!r} is unknown, and was ignored." for name in unknown]
    if has_more or len(named) > MAX_WARNINGS:
        named[MAX_WARNINGS:] = [f"Any other unknown {kind} was ignored too."]
    return named


async def with_warnings(events: Events, given: Sequence[str]) -> Events:
    """A stream whose last event has the warnings."""
    async with contextlib.aclosing(events):
        async for event in events:
            if event.HasField("done"):
                event.done.warnings.extend(given)
            elif event.HasField("error"):
                event.error.execution.warnings.extend(given)
            yield event
