"""What shows only with thousands of memories or in a race, so these use the store without the services."""

import random

import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.memory_requests import Body, MemoryFilter, Save, Search
from agentengine.v1.agent_service_pb2 import DeleteUserRequest
from engine_svc.memory.search import search
from engine_svc.operations.conversations.sessions import Sessions
from engine_svc.store import memories
from engine_svc.store.memory_reads import VisibleMemories
from engine_svc.store.records import Session, new_id


def saving(db, user_id, label, text):
    save = Save(new_id("mem"), "semantic", "private", Body(text, {"label": label}, {}), label, replace=True)
    return memories.put(db, user_id, save)


@pytest.mark.sqlite_only
async def test_erasing_a_user_also_removes_the_copies_that_sqlite_left_as_it_moved_rows(db, tmp_path):
    chance = random.Random(1)
    users = [f"user{number}x" for number in range(40)]
    owners = chance.choices(users, k=4000)
    await db.write(
        *(
            each
            for user in owners
            for each in saving(db, user, str(chance.randrange(80)), f"said{user} " * chance.randrange(1, 30))
        )
    )
    for user in users:
        assert (
            await Sessions(db, EngineSettings()).delete_user(DeleteUserRequest(user_id=user))
        ).deleted_memories
        assert sum(file.read_bytes().count(user.encode()) for file in tmp_path.iterdir()) == 0


@pytest.mark.sqlite_only
async def test_a_search_does_no_more_work_when_others_save_the_same_words(db):
    async def steps_of_a_search():
        steps = []
        db._reader.set_progress_handler(lambda: steps.append(1), 1)
        found = await search(
            VisibleMemories(db, "ann", MemoryFilter(["semantic"])), Search(MemoryFilter([]), "green tea", 50)
        )
        db._reader.set_progress_handler(None, 1)
        assert sum(each.score > 0 for each in found) == 10
        return len(steps)

    await db.write(*(each for number in range(10) for each in saving(db, "ann", str(number), "green tea")))
    await steps_of_a_search()
    alone = await steps_of_a_search()
    await db.write(*(each for number in range(3000) for each in saving(db, f"u{number}", "a", "green tea")))
    assert await steps_of_a_search() < 1.5 * alone


async def test_erasing_a_user_takes_a_session_that_was_made_meanwhile(db, monkeypatch):
    count_owned = memories.count_owned

    async def overtaken(*arguments):
        monkeypatch.undo()
        await db.write(Session("late", "shop", "ann", 1).insert())
        return await count_owned(*arguments)

    monkeypatch.setattr(memories, "count_owned", overtaken)

    assert (
        await Sessions(db, EngineSettings()).delete_user(DeleteUserRequest(user_id="ann"))
    ).deleted_sessions == 1
    assert await db.read("SELECT id FROM sessions") == []
