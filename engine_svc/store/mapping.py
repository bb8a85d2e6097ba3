"""Converts between records and SQL: inserts, selects, and the packing of large columns."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from engine_svc.store import large_values
from engine_svc.store.database import Database, Statement

# How much of a long text stays in its row, where SQL can search it.
TEXT_START_LENGTH = 10_000


def not_removed(table: str, key: str) -> str:
    """Return an SQL condition: the session or execution whose id is `key` has no tombstone (removal.py)."""
    return f"NOT EXISTS (SELECT 1 FROM removed_{table} WHERE removed_{table}.id = {key})"


def one_of(column: str, allowed: Iterable[object], parameters: dict[str, Any]) -> str:
    """Return an SQL condition: the column has one of these values, which are added to `parameters`."""
    named = {f"{column}{index}": value for index, value in enumerate(allowed)}
    parameters |= named
    return f"{column} IN (:{', :'.join(named)})" if named else "1 = 0"


class Record(Struct):
    """The base class of a row. Each field is a column of `table`."""

    table: ClassVar[str]
    # The SQL condition for a row to be read. It hides what a removal has yet to delete.
    visible_if: ClassVar[str] = ""
    # The columns whose large texts are stored once in the session; see large_values.py.
    large_columns: ClassVar[tuple[str, ...]] = ()
    # TEXT columns that hold only the start of a long text. The large column `long_NAME` then has the whole
    # text, as JSON.
    long_texts: ClassVar[tuple[str, ...]] = ()

    @property
    def blob_scope(self) -> large_values.BlobScope:
        """The session that stores this row's large texts. A record with large columns must override it."""
        raise NotImplementedError

    def pack(self, write: Statement) -> Statement:
        """Return `write`, with its values for this row's long texts and large columns in stored form."""
        for name in self.long_texts:
            if isinstance(text := write.parameters.get(name), str) and len(text) > TEXT_START_LENGTH:
                values = {name: text[:TEXT_START_LENGTH], f"long_{name}": msgspec.json.encode(text)}
                write = msgspec.structs.replace(write, parameters={**write.parameters, **values})
        return large_values.pack(write, self.blob_scope, self.large_columns) if self.large_columns else write

    @property
    def touches(self) -> tuple[str, ...] | None:
        """The ids that a write of this row locks; see `Statement.touches`."""
        return None

    def insert(self, *, required: bool = True, only_if: str = "") -> Statement:
        """Return the statement that inserts this row, if the SQL condition `only_if` holds.

        An existing row with the same key is left as it is. That is a `Conflict` unless `required` is False,
        and so is a false `only_if`.
        """
        sql = _insert_sql(type(self), only_if)
        return self.pack(Statement(sql, msgspec.structs.asdict(self), required, False, self.touches))

    def upsert(self, *key: str) -> Statement:
        """Return the statement that inserts this row, or replaces the one with the same `key` columns."""
        sql = _upsert_sql(type(self), key)
        return self.pack(Statement(sql, msgspec.structs.asdict(self), True, False, self.touches))


R = TypeVar("R", bound=Record)


@functools.cache
def _insert_sql(kind: type[Record], only_if: str) -> str:
    names = kind.__struct_fields__
    values = f":{', :'.join(names)}"
    row = f"SELECT {values} WHERE {only_if}" if only_if else f"VALUES ({values})"
    return f"INSERT INTO {kind.table} ({', '.join(names)}) {row} ON CONFLICT DO NOTHING"


@functools.cache
def _upsert_sql(kind: type[Record], key: tuple[str, ...]) -> str:
    others = ", ".join(f"{name} = excluded.{name}" for name in kind.__struct_fields__ if name not in key)
    return _insert_sql(kind, "").replace("DO NOTHING", f"({', '.join(key)}) DO UPDATE SET {others}")


async def select(db: Database, kind: type[R], clauses: str, /, **parameters: object) -> list[R]:
    """Read records of type `kind`. `clauses` is the SQL that follows the FROM clause."""
    return await select_with(db, kind, {}, clauses, **parameters)


async def select_with(
    db: Database, kind: type[R], expressions: Mapping[str, str], clauses: str, /, **parameters: object
) -> list[R]:
    """Like `select`, but read each column in `expressions` from its SQL expression, usually to omit it."""
    columns = ", ".join(map(expressions.get, kind.__struct_fields__, kind.__struct_fields__))
    source = kind.table
    if kind.visible_if:
        source = f"(SELECT * FROM {source} WHERE {kind.visible_if}) AS {source}"

    missed: set[tuple[str, large_values.BlobScope]] = set()
    while True:
        rows = await db.read(f"SELECT {columns} FROM {source} {clauses}", **parameters)
        records = [kind(*row) for row in rows]
        try:
            if kind.large_columns:
                await _unpack(db, records)
            return records
        except large_values.MissingText as error:
            # Read again, because a row was deleted between the two queries. A list can lose one row after
            # another in that way, so only the same text being missed twice shows that the store is damaged.
            if error.reference in missed:
                raise
            missed.add(error.reference)


async def _unpack(db: Database, records: list[R]) -> None:
    """Replace the packed values in `records` with the original ones."""
    packed: dict[large_values.BlobScope, list[tuple[R, str, bytes]]] = {}
    for record in records:
        for column in record.large_columns:
            if large_values.is_packed(value := getattr(record, column)):
                packed.setdefault(record.blob_scope, []).append((record, column, value))
    for scope, columns in packed.items():
        whole = await large_values.unpack(db, scope, {value for _, _, value in columns})
        for record, column, value in columns:
            if (name := column.removeprefix("long_")) in record.long_texts:
                setattr(record, name, msgspec.json.decode(whole[value]))
                setattr(record, column, None)
            else:
                setattr(record, column, whole[value])


async def find(db: Database, kind: type[R], /, **key: object) -> R | None:
    """Read the record whose columns equal `key`, or return None."""
    found = await select(db, kind, "WHERE " + " AND ".join(f"{name} = :{name}" for name in key), **key)
    return found[0] if found else None
