"""Large texts are stored once in their session, and every reader gets whole values."""

import json
import random

import msgspec
import pytest

from engine_svc.store import changes, large_values, reads
from engine_svc.store.database import statement
from engine_svc.store.large_values import MIN_BYTES, MissingText
from engine_svc.store.mapping import TEXT_START_LENGTH, find, select
from engine_svc.store.records import (
    Activity,
    CommittedTurn,
    Detail,
    Execution,
    Session,
    SessionBlob,
    WholeExecution,
    digest,
    read_session_blob,
)
from tests.retention.parts import delete_session

encode = msgspec.json.encode

SESSION = Session("s", "shop", "ann", 1)
TRY = {"execution_id": "e", "path": "call", "tries": 1, "claimant": "pod"}


def text(name, lines=1000):
    return "".join(f'{name} said "grüß {number}" in C:\\new\n' for number in range(lines))


def turn(number, items, context=None, session="s"):
    return CommittedTurn(session, number, f"e{number}", "desk", 0, 0, "", items, context)


def activity(path, kind, **values):
    return Activity("e", path, 0, "", kind, "", "", **values)


async def blobs(db, session="s"):
    rows = await db.read("SELECT body FROM session_blobs WHERE session_id = :id", id=session)
    return sorted(body for (body,) in rows)


@pytest.fixture(autouse=True)
async def _execution(db):
    await db.write(SESSION.insert(), WholeExecution("e", "s", "shop", "ann", "running", "", 1, 0, 0).insert())


@pytest.fixture
def queries(db, monkeypatch):
    asked, read = [], db.read
    monkeypatch.setattr(db, "read", lambda sql, **parameters: asked.append(sql) or read(sql, **parameters))
    return asked


async def test_a_text_is_stored_once_whatever_carries_it(db):
    long = text("Ann")
    arguments = encode({"text": long})
    rows = [
        activity("model", "model", input=encode([{"output": long}]), output=encode([arguments.decode()])),
        activity("step", "step", input=encode({"args": [long]}), output=encode(long)),
        activity("tool", "tool", input=arguments, output=long.encode()),
        activity("value", "value", output=encode(long), result=encode({"value": arguments.decode()})),
    ]
    committed = turn(0, encode([{"output": long}]), encode({"notes": [long, long]}))
    spec = encode({"instructions": long})
    await db.write(*(row.insert() for row in (*rows, committed, SessionBlob("s", digest(spec), spec))))

    assert [body for body in await blobs(db) if len(body) > 200] == [long.encode()]
    in_rows = await db.read("SELECT input, output, result FROM activities")
    in_rows += await db.read("SELECT items, context FROM turns")
    assert max(len(value or b"") for row in in_rows for value in row) < 200
    assert await select(db, Activity, "ORDER BY path") == rows
    assert await select(db, CommittedTurn, "") == [committed]
    assert await read_session_blob(db, "s", digest(spec)) == spec


async def test_a_result_that_is_json_with_long_and_short_parts_is_one_text(db):
    hits = encode([{"title": "t" * 500, "body": text(number, 100)} for number in range(20)])
    await db.write(
        activity("tool", "tool", output=hits).insert(), turn(0, encode([{"output": hits.decode()}])).insert()
    )

    assert await blobs(db) == [hits]


async def test_a_context_of_many_small_values_is_stored_once_while_it_stays_the_same(db):
    context = encode({"orders": [{"id": number} for number in range(5000)]})
    await db.write(SessionBlob("s", digest(context), context).insert())
    await db.write(*(turn(number, b"[]", context).insert() for number in range(3)))

    assert [body for body in await blobs(db) if len(body) > 200] == [context]
    assert await read_session_blob(db, "s", digest(context)) == context


async def test_any_bytes_come_back_as_they_were(db):
    chance, long = random.Random(7), text("Ann", 100)
    parts = [
        b'"',
        b"\\",
        b'\\"',
        b"\xff",
        b"\0",
        b"\xc3",
        b"\\ud800",
        b"\\/",
        b"\n",
        "é😀".encode(),
        b"[",
        b",",
    ]
    parts += [b"a" * size for size in (MIN_BYTES - 1, MIN_BYTES, MIN_BYTES // 2)]
    parts += [long.encode(), encode(long), json.dumps(long).encode()]

    def value():
        made = b"".join(chance.choices(parts, k=chance.randrange(8)))
        for _ in range(chance.choice([0, 0, 1, 2, 5])):
            made = encode([made.decode(errors="replace")])
        return made

    looks_packed = turn(0, encode(long)).insert().parameters["items"]
    values = [b"", b"\xff", looks_packed, *(value() for _ in range(400))]
    rows = [activity(f"{n:03}", "tool", output=each, result=each) for n, each in enumerate(values)]
    await db.write(*(row.insert() for row in rows))

    assert await select(db, Activity, "ORDER BY path") == rows


async def test_small_values_cost_no_statement_or_query_and_large_ones_one_query(db, queries):
    small = turn(0, b'["' + b"a" * (MIN_BYTES - 5) + b'"]', b"{}")
    assert (small.insert().parameters["items"], small.insert().followed_by) == (small.items, ())
    await db.write(
        small.insert(), *(turn(number, encode([text(number)])).insert() for number in range(1, 20))
    )

    assert (await reads.turns(db, "s", range(1), last_context=True), len(queries)) == ([small], 1)
    assert (len(await reads.turns(db, "s", range(20))), len(queries)) == (20, 3)


async def test_a_value_may_hold_more_texts_than_one_query_takes(db):
    many = turn(0, encode([f"{number:0{MIN_BYTES}}" for number in range(1100)]))
    await db.write(many.insert())

    assert (await select(db, CommittedTurn, ""), len(await blobs(db))) == ([many], 1100)


async def test_only_the_last_turn_is_read_with_its_context(db):
    await db.write(*(turn(number, b"[]", encode(text(number))).insert() for number in range(3)))

    read = await reads.turns(db, "s", range(2), last_context=True)
    assert [each.context for each in read] == [None, encode(text(1))]
    assert [each.context for each in await reads.turns(db, "s", range(3))] == [None] * 3


@pytest.mark.parametrize("fate", ["kept", "another try", "deleted", "deleted and begun again"])
async def test_an_outcome_stores_its_text_only_if_it_is_recorded(db, fate):
    await db.write(activity("call", "tool").insert(), changes.claim_call(TRY, 1, True))
    if fate == "another try":
        call = await find(db, Activity, path="call")
        await db.write(changes.change_activity(call, **changes.next_try_values(call)))
    if fate.startswith("deleted"):
        await delete_session(db, SESSION)
    if fate.endswith("again"):
        await db.write(Session("s", "shop", "bob", 2).insert())
    outcome = {"status": "completed", "output": text("Ann").encode(), "result": encode([text("Ann")])}

    assert await db.try_write(changes.record_outcome(TRY, outcome)) == (fate == "kept")
    stored = await db.read("SELECT session_id, body FROM session_blobs")
    assert stored == ([("s", outcome["output"])] if fate == "kept" else [])


async def test_a_branch_gets_the_texts_of_its_own_turns_and_outlives_its_source(db):
    turns = [turn(number, encode([text(number)]), encode([text(f"context {number}")])) for number in range(3)]
    await db.write(
        *(each.insert() for each in turns), activity("v", "value", output=encode(text("v"))).insert()
    )
    size, digests = await reads.branch_contents(db, "s", 2)
    branch = Session("branch", "shop", "ann", 2, turns=2)
    await db.write(branch.insert(), *changes.copy_turns(SESSION, branch, digests))
    await delete_session(db, SESSION)

    assert size == len(turns[0].items) + len(turns[1].items)
    assert await blobs(db, "branch") == sorted(text(n).encode() for n in (0, 1, "context 0", "context 1"))
    assert await blobs(db) == []
    copies = [msgspec.structs.replace(each, session_id="branch") for each in turns[:2]]
    assert await select(db, CommittedTurn, "ORDER BY number") == copies


async def test_a_sessions_deletion_leaves_the_same_text_in_another(db):
    other = turn(0, encode([text("Ann")]), session="other")
    await db.write(turn(0, other.items).insert(), other.insert())
    await delete_session(db, SESSION)

    assert await select(db, CommittedTurn, "") == [other]


async def test_the_size_of_a_record_counts_each_value_whole(db):
    empty = await reads.stored_size(db, "e")
    long = encode(text("Ann"))
    spec, detail = encode({"instructions": text("Ann")}), encode(Detail(spec="spec", context="context"))
    await db.write(
        *changes.append_turn("shop", turn(0, long, b"{}")),
        *changes.append_turn("shop", turn(1, b"[]", long)),
        activity("model", "model", input=long, output=b"[]", result=long, detail=detail).insert(),
        SessionBlob("s", "spec", spec).insert(),
        SessionBlob("s", "context", b"{}").insert(),
        SessionBlob("s", "of another turn", long).insert(),
    )

    assert (
        await reads.stored_size(db, "e") - empty == 4 * len(long) + len(spec) + reads.ACTIVITY_BYTES + 3 * 2
    )
    assert await reads.stored_size(db, "unknown") == 0


async def test_a_read_that_a_deletion_overtakes_finds_nothing(db, monkeypatch):
    async def after_the_deletion(*arguments):
        await delete_session(db, SESSION)
        return await unpack(*arguments)

    await db.write(turn(0, encode([text("Ann")])).insert())
    unpack = large_values.unpack
    monkeypatch.setattr(large_values, "unpack", after_the_deletion)

    assert await reads.turns(db, "s", range(1)) == []


async def test_a_list_that_several_deletions_overtake_has_what_is_left(db, monkeypatch):
    async def after_the_next_deletion(db, owner, packed):
        if owner.id != "kept":
            await delete_session(db, sessions[owner.id])
        return await unpack(db, owner, packed)

    sessions = {name: Session(name, "shop", "ann", 1) for name in ("a", "b", "c", "kept")}
    for name, session in sessions.items():
        ended = Execution(name, name, "shop", "ann", "completed", "", 1, 0, 0, response=text(name))
        await db.write(session.insert(), WholeExecution(**msgspec.structs.asdict(ended)).insert())
    unpack = large_values.unpack
    monkeypatch.setattr(large_values, "unpack", after_the_next_deletion)

    assert [each.response for each in await reads.executions(db, sessions)] == [text("kept")]


async def test_a_text_that_is_lost_is_an_error_and_not_a_shorter_conversation(db):
    await db.write(turn(0, encode([text("Ann")])).insert(), statement("DELETE FROM session_blobs"))

    with pytest.raises(MissingText, match=r"lacks the text \w+, which s refers to\. Delete that session"):
        await reads.turns(db, "s", range(1))


async def test_the_stored_form_stays_readable(db):
    stored = b"\xff" + (10).to_bytes(8) + b'\x93\xc4\x02["\x92\xa3key\x01\xc4\x02"]'
    await db.write(
        turn(0, b"").insert(),
        statement("UPDATE turns SET items = :items", items=stored),
        SessionBlob("s", "key", b'a"\nb').insert(),
    )

    assert (await find(db, CommittedTurn, number=0)).items == b'["a\\"\\nb"]'
    assert await reads.branch_contents(db, "s", 1) == (10, {"key"})


@pytest.mark.parametrize("length", [TEXT_START_LENGTH, TEXT_START_LENGTH + 1, 500_000])
async def test_a_long_message_is_stored_once_and_read_whole(db, length):
    message = text("Ann😀", 20_000)[: length - 1] + "\0"
    execution = WholeExecution("long", "s", "shop", "ann", "running", "", 1, 0, 0, message=message)
    await db.write(execution.insert(), turn(0, encode([{"content": message}])).insert())

    assert await find(db, WholeExecution, id="long") == execution
    assert await blobs(db) == [message.encode()]
    assert await db.read("SELECT message FROM executions WHERE id = 'long'") == [
        (message[:TEXT_START_LENGTH],)
    ]
    assert await reads.stored_size(db, "long") >= length - 1
