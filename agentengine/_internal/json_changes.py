"""The difference between two JSON objects, as changes that can be merged with those made beside them."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import UNSET, Struct


class Change(Struct, omit_defaults=True):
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


def with_defaults(changes: list[Change], before: dict[str, Any], held: dict[str, Any]) -> list[Change]:
    """The same changes, for a target that holds only `held` where `before` had defaults filled in."""
    defaults: dict[tuple[str, ...], Change] = {}
    for change in changes:
        filled, given = before, held
        for depth, key in enumerate(change.path, 1):
            if not isinstance(filled, dict) or key not in filled:
                break
            if not isinstance(given, dict) or key not in given:
                defaults[tuple(change.path[:depth])] = Change("default", change.path[:depth], filled[key])
                break
            filled, given = filled[key], given[key]
    return [*defaults.values(), *changes]


def apply(target: dict[str, Any], changes: Iterable[Change]) -> list[str]:
    """Change `target` in place, and name each value that had been changed since the changes were made."""
    conflicts = []
    for change in changes:
        *parents, key = change.path
        holder, replaced = target, False
        for parent in parents:
            if not isinstance(holder.get(parent), dict):
                replaced |= holder.get(parent) is not None
                holder[parent] = {}
            holder = holder[parent]
        current = holder.get(key, UNSET)
        if change.op == "default":
            holder.setdefault(key, copy.deepcopy(change.value))
        elif change.op == "append":
            replaced |= not isinstance(current, list) and current not in (UNSET, None)
            holder[key] = [*(current if isinstance(current, list) else ()), *change.value]
        else:
            replaced |= current != change.old and not (current is UNSET and change.op == "delete")
            if change.op == "set":
                holder[key] = copy.deepcopy(change.value)
            else:
                holder.pop(key, None)
        if replaced:
            conflicts.append(".".join(change.path))
    return conflicts
