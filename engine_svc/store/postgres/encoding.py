"""Statements and values in the form that PostgreSQL takes."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from engine_svc.store.database import Statement

_PARAMETER = re.compile(r"'[^']*'|::|:(\w+)")
_TYPES = {int: "bigint", str: "text", float: "float8"}
# How many of a statement's numbers and texts `apply_writes` gives a parameter each. A migration fixed these.
NUMBER_PARAMETERS, TEXT_PARAMETERS = 24, 16


def stored_text(text: str) -> str:
    """PostgreSQL's text cannot hold NUL. This escape keeps both equality and order."""
    if "\0" in text or "\1" in text:
        return text.replace("\1", "\1\3").replace("\0", "\1\2")
    return text


def loaded(row: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(
        [
            value.replace("\1\2", "\0").replace("\1\3", "\1")
            if type(value) is str and "\1" in value
            else int(value)  # a SUM
            if type(value) is Decimal
            else value
            for value in row
        ]
    )


def _sql_type(kind: type) -> str:
    """As in SQLite, a value that is neither a number nor text must be a buffer of bytes."""
    return next((name for base, name in _TYPES.items() if issubclass(kind, base)), "bytea")


def _carrier(sql_type: str) -> str:
    """The type in which a value is sent. `commit_writes` has no array of floats, so they go as text."""
    return "text" if sql_type == "float8" else sql_type


def _sent(value: Any) -> Any:
    """A value in its carrier's type. Raises `TypeError` for one that the store does not take."""
    if isinstance(value, (str, bytes, int)):
        return value
    if isinstance(value, float):
        return float.__repr__(value)  # This is exact, and a subclass's own `repr` may not be a number.
    try:
        return memoryview(value).tobytes()
    except TypeError:
        raise TypeError(f"The store takes no {type(value).__name__}") from None


def _received(place: str, sql_type: str) -> str:
    """The SQL that gives back the value that was sent to `place`. A NaN becomes NULL, as in SQLite."""
    return f"NULLIF({place}::float8, 'NaN')" if sql_type == "float8" else place


def used_types(sql: str, names: Sequence[str], kinds: Sequence[type]) -> dict[str, str]:
    """The SQL type of each parameter that is named and is not None."""
    given = dict(zip(names, kinds, strict=True))
    named = filter(None, _PARAMETER.findall(sql))
    return {name: _sql_type(given[name]) for name in named if given[name] is not type(None)}


def filled(sql: str, places: Mapping[str, str]) -> str:
    return _PARAMETER.sub(lambda found: places.get(found[1], "NULL") if found[1] else found[0], sql)


@functools.lru_cache(1024)
def _query(sql: str, names: tuple[str, ...], kinds: tuple[type, ...]) -> tuple[str, list[str]]:
    used = used_types(sql, names, kinds)
    places = {
        name: _received(f"${number}::{_carrier(kind)}", kind)
        for number, (name, kind) in enumerate(used.items(), 1)
    }
    return filled(sql, places), list(used)


def query(sql: str, parameters: Mapping[str, object]) -> tuple[str, list[object]]:
    """A read, and its arguments. Each has the type of its value, as in SQLite."""
    text, names = _query(sql, tuple(parameters), tuple(map(type, parameters.values())))
    values = (_sent(parameters[name]) for name in names)
    return text, [stored_text(each) if isinstance(each, str) else each for each in values]


class Step(NamedTuple):
    """A statement as `apply_writes` runs it, and the names of its values of each type.

    `$1`, `$2` and `$3` are arrays of its numbers, texts and blobs. The first numbers and texts then follow
    singly, because the server plans a statement faster with a plain parameter than with an array's element.
    """

    sql: str
    numbers: list[str]
    texts: list[str]
    blobs: list[str]


def _place(carrier: str, index: int) -> str:
    """The SQL for a statement's value of this type, counted from 1."""
    if carrier == "bigint":
        return f"${3 + index}" if index <= NUMBER_PARAMETERS else f"$1[{index}]"
    if carrier == "text":
        return f"${3 + NUMBER_PARAMETERS + index}" if index <= TEXT_PARAMETERS else f"$2[{index}]"
    return f"$3[{index}]"


@functools.lru_cache(1024)
def _step(sql: str, names: tuple[str, ...], kinds: tuple[type, ...]) -> Step:
    taken: dict[str, list[str]] = {"bigint": [], "text": [], "bytea": []}
    places = {}
    for name, kind in used_types(sql, names, kinds).items():
        carrier = _carrier(kind)
        taken[carrier].append(name)
        places[name] = _received(_place(carrier, len(taken[carrier])), kind)
    return Step(filled(sql, places), *taken.values())


def _number(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


@dataclass
class Group:
    """Writes as flat arrays."""

    # Gives the SQL and the one value of a statement whose plan the server is to keep.
    as_prepared: Callable[[Statement], tuple[str, str] | None]
    statements: list[Statement] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)
    # For each write, how many statements there are once it is added.
    write_ends: list[int] = field(default_factory=list)
    # Before each statement and after the last, how many `numbers`, `texts` and `blobs` there are.
    value_starts: list[int] = field(default_factory=lambda: [0, 0, 0])
    numbers: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    blobs: list[bytes] = field(default_factory=list)
    size: int = 0
    # The ids that the statements touch. None stands for the whole store.
    touched: set[str] | None = field(default_factory=set)

    def add(self, write: Sequence[Statement]) -> None:
        """Raises, and adds nothing, if a value cannot be stored."""
        sql, starts, numbers, texts, blobs = [], [], [], [], []
        earlier_numbers, earlier_texts, earlier_blobs = self.value_starts[-3:]
        for each in write:
            if prepared := self.as_prepared(each):
                sql.append(prepared[0])
                texts.append(prepared[1])
            else:
                values: Mapping[str, Any] = each.parameters
                step = _step(each.sql, tuple(values), tuple(map(type, values.values())))
                sql.append(step.sql)
                numbers += [values[name] for name in step.numbers]
                texts += [_sent(values[name]) for name in step.texts]
                blobs += [_sent(values[name]) for name in step.blobs]
            starts += [earlier_numbers + len(numbers), earlier_texts + len(texts), earlier_blobs + len(blobs)]
        if numbers and not -(2**63) <= min(numbers) <= max(numbers) < 2**63:
            raise OverflowError("An integer is too large for the store")
        all_text = "".join(texts).encode()
        self.statements += write
        self.sql += sql
        self.write_ends.append(len(self.statements))
        self.value_starts += starts
        self.numbers += numbers
        self.texts += map(stored_text, texts) if 0 in all_text or 1 in all_text else texts
        self.blobs += blobs
        self.size += len(all_text) + sum(map(len, blobs))
        if self.touched is not None and all(each.touches is not None for each in write):
            self.touched.update(key for each in write for key in each.touches or ())
        else:
            self.touched = None

    def locks(self, most: int) -> list[int] | None:
        """In the order that every engine takes them. None for the whole store."""
        if self.touched is None or len(self.touched) > most:
            return None
        return sorted(map(_number, self.touched))
