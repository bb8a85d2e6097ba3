"""Both stores keep the same values, in the same order."""

import asyncio
import enum
import math
import random
import re
from array import array
from decimal import Decimal
from http import HTTPMethod, HTTPStatus

import pytest

from engine_svc.store.database import statement
from engine_svc.store.mapping import find, select
from engine_svc.store.records import Blob, Engine, IdempotencyKey
from engine_svc.store.schema import Migration
from tests.store.parts import count, counted

ODD = [
    "\0",
    "\1",
    "\2",
    "\3",
    "a",
    "B",
    "_",
    "-",
    " ",
    "é",
    "\U0001f600",
    "\\",
    "'",
    '"',
    "%",
    ":id",
    "$1",
    "{",
]


class Ratio(float, enum.Enum):
    HALF = 0.5


async def test_any_text_comes_back_as_it_was_and_is_ordered_by_its_bytes(db):
    chance = random.Random(1)
    texts = {"", "NULL", *ODD, *("".join(chance.choices(ODD, k=4)) for _ in range(300))}
    await db.write(*(Engine(text, text).insert() for text in texts))

    assert await select(db, Engine, "ORDER BY id") == [Engine(each, each) for each in sorted(texts)]
    assert await find(db, Engine, id="\0") == Engine("\0", "\0")
    below = await db.read("SELECT id FROM engines WHERE id <= :start", start="B")
    assert {key for (key,) in below} == {each for each in texts if each <= "B"}


async def test_numbers_have_64_bits_and_a_sum_is_an_integer(db):
    await db.write(Engine("a", "", 2**62).insert(), Engine("b", "", 1).insert())
    ((total,),) = await db.read("SELECT SUM(heartbeats) FROM engines WHERE heartbeats < :top", top=2**63 - 1)

    assert (type(total), total) == (int, 2**62 + 1)


async def test_the_longest_labels_fit_in_one_key(db):
    chance = random.Random(2)
    user, key = ("".join(chr(chance.randrange(0x10000, 0x10FFFF)) for _ in range(256)) for _ in range(2))
    row = IdempotencyKey(chance.randbytes(128).hex(), user, key, "", "s", "e", 0)
    await db.write(row.insert())

    assert await find(db, IdempotencyKey, app=row.app, user_id=user, key=key) == row


@pytest.mark.parametrize(
    ("column", "given", "stored"),
    [
        *(("ratio", each, each) for each in (0.1 + 0.2, -1e308, 5e-324, math.inf, -math.inf, None)),
        ("ratio", math.nan, None),
        ("ratio", Ratio.HALF, 0.5),
        ("ratio", 2, 2.0),
        ("number", 3.0, 3),
        ("number", True, 1),
        ("number", HTTPStatus.OK, 200),
        ("words", HTTPMethod.GET, "GET"),
        *(("body", each, b"ab") for each in (bytearray(b"ab"), memoryview(b"ab"), array("B", b"ab"))),
    ],
    ids=lambda value: "view" if isinstance(value, memoryview) else repr(value),
)
async def test_every_type_of_value_is_written_and_read(opened, store_url, migrations, column, given, stored):
    columns = "name TEXT, ratio REAL, number INTEGER, words TEXT, body BYTEA"
    migrations.append(Migration(f"CREATE TABLE samples (id TEXT, {columns})", oldest_compatible=1))
    db = await opened(store_url)
    insert = f"INSERT INTO samples (id, {column}, name) VALUES (:id, :value, :name)"
    await db.write(*(statement(insert, id=key, value=given, name=key * 2) for key in "ab"))
    rows = await db.read(f"SELECT id, {column}, name FROM samples ORDER BY id")

    assert rows == [("a", stored, "aa"), ("b", stored, "bb")]
    assert type(rows[0][1]) is type(stored)
    assert await db.read("SELECT :value", value=given) == [(stored,)]


async def test_a_statement_may_have_any_number_of_values(db):
    await db.write(*(Engine(f"e{number}", "", number).insert() for number in range(100)))
    texts = {f"text{number}": f"e{number}" for number in range(90)}
    numbers = {f"number{number}": number + 10 for number in range(90)}
    delete = (
        f"DELETE FROM engines WHERE id IN (:{', :'.join(texts)}) AND heartbeats IN (:{', :'.join(numbers)})"
    )
    await db.write(statement(delete, **texts, **numbers))

    assert sorted(each.heartbeats for each in await select(db, Engine, "")) == [*range(10), *range(90, 100)]


async def write_among_others(db, bad):
    """Returns the error of the write that holds `bad`, once the rest of its group is seen to be stored."""
    writes = [db.write(count("a")), db.write(count("b"), bad), db.write(count("a")), db.write(count("c"))]
    first, error, *rest = await asyncio.gather(*writes, return_exceptions=True)

    assert [first, *rest] == [None, None, None]
    assert [await counted(db, name) for name in "abc"] == [2, 0, 1]
    assert db.available
    return error


@pytest.mark.parametrize(
    "bad",
    [
        Engine("\ud800", "").insert(),
        Engine("large", "", 2**63).insert(),
        Engine("none", None).insert(),
        Engine("nan", "", math.nan).insert(),
        Engine("list", []).insert(),
        Engine("decimal", "", Decimal(1)).insert(),
        statement("UPDATE engines SET address = :missing"),
        statement("UPDATE engines SET heartbeats = abs(:least)", least=-(2**63)),
    ],
)
async def test_a_value_that_cannot_be_stored_fails_only_its_own_write(db, bad):
    assert isinstance(await write_among_others(db, bad), Exception)


@pytest.mark.parametrize(
    "bad",
    [
        Engine("text", "", "many").insert(),
        Engine("bytes", "", b"1").insert(),
        Engine("infinite", "", math.inf).insert(),
        statement("DELETE FROM engines WHERE id = :id", id=1.5),
    ],
)
async def test_a_value_that_does_not_suit_a_postgresql_column_fails_only_its_own_write(
    opened, own_postgres, bad
):
    error = await write_among_others(await opened(own_postgres.create_database()), bad)

    assert re.search("bigint|operator does not exist", str(error))


async def test_large_and_many_writes_end_in_the_order_in_which_they_arrived(db):
    body, ended = random.Random(3).randbytes(9 * 1024 * 1024), []
    await db.write(Engine("last", "").insert())
    follow = "UPDATE engines SET heartbeats = :number + 1 WHERE heartbeats = :number"
    writes = [
        db.write(
            statement(follow, number=number).touching("last", str(number)),
            Blob(str(number), body if number < 3 else b"").insert(),
        )
        for number in range(1000)
    ]
    for number, write in enumerate(writes):
        write.add_done_callback(lambda _, number=number: ended.append(number))
    await asyncio.gather(*writes)

    assert ended == list(range(1000))
    assert (await find(db, Engine, id="last")).heartbeats == 1000
    assert (await find(db, Blob, digest="2")).body == body
