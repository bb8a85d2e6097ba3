"""A pod has sent a write again and gone on. Then the engine that had the first copy wakes up."""

import contextlib

import msgspec
import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestError
from agentengine._internal.memory_requests import (
    Body,
    Delete,
    Forget,
    Latest,
    MemoryFilter,
    MemoryReply,
    Save,
)
from agentengine._internal.wire.engine_pb2 import MemoryRequest
from engine_svc.memory.tool_memory import ToolMemory
from engine_svc.store import open_database, removal
from engine_svc.store.records import Session, WholeExecution, new_id
from engine_svc.store.remover import Remover

SESSION = Session("s", "shop", "ann", 1)


def home(city, replace=True):
    return Save(new_id("mem"), "semantic", "private", Body(city, {"label": "home"}, {}), "home", replace)


def engine_on(db):
    def ask(operation):
        request = MemoryRequest(execution_id="e", operation=msgspec.json.encode(operation))
        return ToolMemory(db, EngineSettings()).handle(request)

    return ask


@pytest.fixture
async def ask(db):
    await db.write(SESSION.insert(), WholeExecution("e", "s", "shop", "ann", "running", "", 1, 0, 0).insert())
    return engine_on(db)


@pytest.fixture
async def woken(store_url):
    async with contextlib.aclosing(await open_database(store_url)) as db:
        yield engine_on(db)


async def remembered(ask):
    return [each.body.content for each in (await ask(Latest(MemoryFilter(["semantic"]), 10))).found]


async def test_a_late_save_does_not_undo_a_later_one(ask, woken):
    first = await ask(home("Oslo"))
    answer = await ask(stale := home("Lima"))
    await ask(home("Pune"))

    assert await woken(stale) == answer == first
    assert await remembered(ask) == ["Pune"]


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("erasing", [Delete, lambda _: Forget()], ids=["delete", "forget"])
async def test_a_late_save_does_not_bring_back_what_was_deleted(ask, woken, erasing, replace):
    answer = await ask(stale := home("Lima", replace))
    await ask(erasing(answer.id))

    assert await woken(stale) == answer
    assert await remembered(ask) == []


@pytest.mark.parametrize("erasing", [Delete, lambda _: Forget()], ids=["delete", "forget"])
async def test_a_late_delete_leaves_what_was_saved_since_and_gives_the_same_count(ask, woken, erasing):
    saved = await ask(home("Oslo"))
    answer = await ask(stale := erasing(saved.id))
    await ask(home("Lima"))

    assert await woken(stale) == answer == MemoryReply(acknowledged=True, deleted=1)
    assert await ask(Delete(saved.id)) == MemoryReply(acknowledged=True, deleted=0)
    assert await remembered(ask) == ["Lima"]


@pytest.mark.parametrize("stale", [home("Oslo"), Forget()], ids=["save", "forget"])
async def test_receipts_go_with_their_session_and_a_copy_on_its_way_is_then_refused(
    db, ask, stale, monkeypatch
):
    await ask(stale)
    await ask(home("Lima"))
    write = db.write

    async def overtaken(*statements):
        await write(*removal.delete_session(SESSION))
        await write(*statements)

    monkeypatch.setattr(db, "write", overtaken)
    with pytest.raises(RequestError, match="has been deleted"):
        await ask(stale)
    assert await db.read("SELECT words FROM memories") == [("home lima",)]
    monkeypatch.undo()
    await Remover(db).finish()
    assert await db.read("SELECT * FROM memory_receipts") == []
