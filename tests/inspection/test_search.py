"""Finding executions by time and by text."""

import pytest

from agentengine_testing import Call, Fail
from engine_svc.store import listing, search
from engine_svc.store.records import WholeExecution


def found(stack, **query):
    return [each["execution_id"] for each in stack.get("/api/v1/executions", **query)["executions"]]


def test_executions_are_found_by_ids_words_and_times(stack):
    stack.script("Hi.", Fail(400), "Hi.")
    turns = [
        stack.invoke("Über die STRASSE, 100% sure", user_id="Maria Souza"),
        stack.invoke(f"{'.' * 600} a refund_note", user_id="maria-2", session_id="Ticket-9"),
        stack.invoke("A refund-note for 100 €", user_id="ann-maria"),
    ]
    first, second, third = ids = [each["execution_id"] for each in turns]
    queries = {
        "MARIA": [second, first],
        "maria s": [first],
        "straße u\u0308ber": [first],
        "100%": [first],
        "refund_note": [second],
        "refund maria": [second],
        "ticket-": [second],
        "souza": [],
        turns[2]["session_id"]: [third],
        turns[2]["session_id"][:-4]: [third],
        first[:-6]: [first],
        " ": ids[::-1],
    }
    start, middle = turns[0]["created_at"], turns[1]["created_at"]

    assert {q: found(stack, q=q, since=start) for q in queries} == queries
    assert found(stack, q="maria", status="error") == [second]
    assert (found(stack, since=middle), found(stack, since=start, until=middle)) == ([third, second], [first])
    assert found(stack, since=middle.replace("Z", " 00:00")) == [third, second]
    assert (found(stack, until="2001-01-01"), found(stack, since="9999-01-01")) == ([], [])
    page = stack.get("/api/v1/executions", q="maria", limit=1)
    assert found(stack, q="maria", limit=1, page_token=page["next_page_token"]) == [first]


def test_a_turn_counts_its_failed_calls(stack):
    stack.script(Call("explode"), Call("echo", {"text": "a"}), Call("explode"), "Hi.", "Hi.")
    turn = stack.invoke()
    stack.invoke(session_id=turn["session_id"])
    listed = stack.get("/api/v1/executions", session_id=turn["session_id"])["executions"]

    assert [each.get("failed_calls") for each in listed] == [None, 2]
    assert stack.execution(turn["execution_id"])["failed_calls"] == 2


@pytest.mark.parametrize(("limit", "value"), [("MAX_EXECUTIONS", 250), ("MAX_CHARACTERS", 700)])
async def test_a_search_stops_at_its_limit_and_goes_on_from_there(db, monkeypatch, limit, value):
    monkeypatch.setattr(search, limit, value)
    rows = [
        WholeExecution(f"exec_{time:013x}", "s", "shop", "", "completed", "", 1, time, time, message="hay")
        for time in range(1, 601)
    ]
    rows[0].message = rows[349].message = "needle"
    await db.write(*(each.insert() for each in rows))

    def newest(columns, first, count):
        return listing.newest(db, search.SearchCandidate, {}, [first], count, None, columns)

    pages = [await search.find(newest, "needle", 0, 2**62, "", 50)]
    while pages[-1].next_start:
        pages.append(await search.find(newest, "needle", 0, 2**62, pages[-1].next_start, 50))

    assert [page.ids for page in pages] == [[], [rows[349].id], [rows[0].id]]
