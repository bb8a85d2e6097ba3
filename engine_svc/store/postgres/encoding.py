"""Encodes statements and their values for PostgreSQL, and decodes the rows that it returns."""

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


def escape_text(text: str) -> str:
    """Escape NUL, which PostgreSQL's text cannot hold. The escape preserves both equality and order."""
    if "\0" in text or "\1" in text:
        return text.replace("\1", "\1\3").replace("\0", "\1\2")
    return text


def decode_row(row: Iterable[Any]) -> tuple[Any, ...]:
    """Return a row as SQLite would: with its texts unescaped, and its sums as integers."""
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
    """Return the SQL type for a Python type. As in SQLite, anything but a number or text counts as bytes."""
    return next((name for base, name in _TYPES.items() if issubclass(kind, base)), "bytea")


def _wire_type(sql_type: str) -> str:
    """Return the SQL type in which a value is sent.

    Floats go as text: `commit_writes` has no array of them.
    """
    return "text" if sql_type == "float8" else sql_type


def _encode_value(value: Any) -> Any:
    """Convert a value to its wire type. Raises `TypeError` for one that the store does not take."""
    if isinstance(value, (str, bytes, int)):
        return value
    if isinstance(value, float):
        return float.__repr__(value)  # This is exact, and a subclass's own `repr` may not be a number.
    try:
        return memoryview(value).tobytes()
    except TypeError:
        raise TypeError(f"The store takes no {type(value).__name__}") from None


def _decode_sql(placeholder: str, sql_type: str) -> str:
    """Return the SQL that converts `placeholder` from its wire type. A NaN becomes NULL, as in SQLite."""
    return f"NULLIF({placeholder}::float8, 'NaN')" if sql_type == "float8" else placeholder


def parameter_types(sql: str, names: Sequence[str], kinds: Sequence[type]) -> dict[str, str]:
    """Return the SQL type of each parameter that `sql` uses and that is not None."""
    given = dict(zip(names, kinds, strict=True))
    named = filter(None, _PARAMETER.findall(sql))
    return {name: _sql_type(given[name]) for name in named if given[name] is not type(None)}


def substitute_parameters(sql: str, placeholders: Mapping[str, str]) -> str:
    """Replace each `:name` in `sql` with its placeholder, or with NULL if it has none."""
    return _PARAMETER.sub(lambda found: placeholders.get(found[1], "NULL") if found[1] else found[0], sql)


@functools.lru_cache(1024)
def _encode_query(sql: str, names: tuple[str, ...], kinds: tuple[type, ...]) -> tuple[str, list[str]]:
    used = parameter_types(sql, names, kinds)
    placeholders = {
        name: _decode_sql(f"${number}::{_wire_type(kind)}", kind)
        for number, (name, kind) in enumerate(used.items(), 1)
    }
    return substitute_parameters(sql, placeholders), list(used)


def query(sql: str, parameters: Mapping[str, object]) -> tuple[str, list[object]]:
    """Return a read's SQL and arguments for asyncpg.

    Each argument has the type of its value, as in SQLite.
    """
    text, names = _encode_query(sql, tuple(parameters), tuple(map(type, parameters.values())))
    values = (_encode_value(parameters[name]) for name in names)
    return text, [escape_text(each) if isinstance(each, str) else each for each in values]


class EncodedStatement(NamedTuple):
    """A statement as `apply_writes` runs it, and the names of its values of each type.

    `$1`, `$2` and `$3` are arrays of its numbers, texts and blobs. The first numbers and texts then follow
    singly, because the server plans a statement faster with a plain parameter than with an array's element.
    """

    sql: str
    numbers: list[str]
    texts: list[str]
    blobs: list[str]


def _placeholder(wire_type: str, index: int) -> str:
    """Return the SQL for a statement's `index`th value of this wire type, counted from 1."""
    if wire_type == "bigint":
        return f"${3 + index}" if index <= NUMBER_PARAMETERS else f"$1[{index}]"
    if wire_type == "text":
        return f"${3 + NUMBER_PARAMETERS + index}" if index <= TEXT_PARAMETERS else f"$2[{index}]"
    return f"$3[{index}]"


@functools.lru_cache(1024)
def _encode_statement(sql: str, names: tuple[str, ...], kinds: tuple[type, ...]) -> EncodedStatement:
    names_by_type: dict[str, list[str]] = {"bigint": [], "text": [], "bytea": []}
    placeholders = {}
    for name, kind in parameter_types(sql, names, kinds).items():
        wire_type = _wire_type(kind)
        names_by_type[wire_type].append(name)
        placeholders[name] = _decode_sql(_placeholder(wire_type, len(names_by_type[wire_type])), kind)
    return EncodedStatement(substitute_parameters(sql, placeholders), *names_by_type.values())


def _lock_key(text: str) -> int:
    """Hash an id to the 64-bit key of its advisory lock."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


@dataclass
class WriteGroup:
    """The writes of one commit, as the flat arrays that `commit_writes` takes."""

    # Returns the SQL and the one value of a statement whose plan the server should cache, or else None.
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
        """Append a write. If one of its values cannot be stored, raise and add nothing."""
        sql, starts, numbers, texts, blobs = [], [], [], [], []
        earlier_numbers, earlier_texts, earlier_blobs = self.value_starts[-3:]
        for each in write:
            if prepared := self.as_prepared(each):
                sql.append(prepared[0])
                texts.append(prepared[1])
            else:
                values: Mapping[str, Any] = each.parameters
                encoded = _encode_statement(each.sql, tuple(values), tuple(map(type, values.values())))
                sql.append(encoded.sql)
                numbers += [values[name] for name in encoded.numbers]
                texts += [_encode_value(values[name]) for name in encoded.texts]
                blobs += [_encode_value(values[name]) for name in encoded.blobs]
            starts += [earlier_numbers + len(numbers), earlier_texts + len(texts), earlier_blobs + len(blobs)]
        if numbers and not -(2**63) <= min(numbers) <= max(numbers) < 2**63:
            raise OverflowError("An integer is too large for the store")
        all_text = "".join(texts).encode()
        self.statements += write
        self.sql += sql
        self.write_ends.append(len(self.statements))
        self.value_starts += starts
        self.numbers += numbers
        self.texts += map(escape_text, texts) if 0 in all_text or 1 in all_text else texts
        self.blobs += blobs
        self.size += len(all_text) + sum(map(len, blobs))
        if self.touched is not None and all(each.touches is not None for each in write):
            self.touched.update(key for each in write for key in each.touches or ())
        else:
            self.touched = None

    def locks(self, max_locks: int) -> list[int] | None:
        """Return the lock keys, sorted so that every engine takes them in one order. None locks the store."""
        if self.touched is None or len(self.touched) > max_locks:
            return None
        return sorted(map(_lock_key, self.touched))
