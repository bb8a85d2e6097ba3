"""Computes and applies the difference between two JSON objects, so that parallel changes can merge."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import UNSET, Struct


class Change(Struct, omit_defaults=True):
    """One change to a JSON object, at a path of keys."""

    # A `default` sets a value only if there is none.
    op: Literal["set", "delete", "append", "default"]
    # The keys from the outermost object inward.
    path: list[str]
    # The new value, or the list of items to append.
    value: Any = None
    # The value that a `set` or a `delete` replaced, if there was one.
    old: Any = UNSET


def diff(before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
    return list(_changes(before, after, []))


def _changes(before: Any, after: Any, path: list[str]) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _changes(before.get(key, UNSET), after.get(key, UNSET), [*path, key])
    elif after is UNSET:
        yield Change("delete", path, old=before)
    elif before is UNSET and after and isinstance(after, dict | list):
        # Two calls may each start the same list or object, as `setdefault` does.
        yield from _changes(type(after)(), after, path)
    elif isinstance(before, list) and isinstance(after, list) and after[: len(before)] == before:
        if len(after) > len(before):
            yield Change("append", path, after[len(before) :])
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Change("set", path, after, before)


def with_defaults(changes: list[Change], before: dict[str, Any], stored: dict[str, Any]) -> list[Change]:
    """Return the changes, preceded by a `default` change for each default value that they depend on.

    The changes were computed against `before`, which had its defaults filled in. They will be applied to
    `stored`, which may lack those.
    """
    defaults: dict[tuple[str, ...], Change] = {}
    for change in changes:
        filled, stored_part = before, stored
        for depth, key in enumerate(change.path, 1):
            if not isinstance(filled, dict) or key not in filled:
                break
            if not isinstance(stored_part, dict) or key not in stored_part:
                defaults[tuple(change.path[:depth])] = Change("default", change.path[:depth], filled[key])
                break
            filled, stored_part = filled[key], stored_part[key]
    return [*defaults.values(), *changes]


def apply(target: dict[str, Any], changes: Iterable[Change]) -> list[str]:
    """Apply the changes to `target` in place, and return the paths that had a conflict.

    A conflict is a value that something else has changed since the diff was made. The change still applies.
    """
    conflicts = []
    for change in changes:
        *parents, key = change.path
        container, has_conflict = target, False
        for parent in parents:
            if not isinstance(container.get(parent), dict):
                has_conflict |= container.get(parent) is not None
                container[parent] = {}
            container = container[parent]
        current = container.get(key, UNSET)
        if change.op == "default":
            container.setdefault(key, copy.deepcopy(change.value))
        elif change.op == "append":
            has_conflict |= not isinstance(current, list) and current not in (UNSET, None)
            container[key] = [*(current if isinstance(current, list) else ()), *change.value]
        else:
            has_conflict |= current != change.old and not (current is UNSET and change.op == "delete")
            if change.op == "set":
                container[key] = copy.deepcopy(change.value)
            else:
                container.pop(key, None)
        if has_conflict:
            conflicts.append(".".join(change.path))
    return conflicts
