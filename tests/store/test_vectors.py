"""A search by meaning scores alike with pgvector, without it, and on SQLite."""

import math
import random
import struct
import subprocess

import pytest

from agentengine._internal.memory_requests import Body, Embedding, MemoryFilter, Save, Search
from engine_svc.memory.search import search
from engine_svc.store import memories
from engine_svc.store.memory_reads import VisibleMemories
from tests.store.parts import sql
from tests.support.postgres import PASSWORD, programs


def embedding(point):
    return Embedding("model", struct.pack(f"<{len(point)}f", *(each / math.hypot(*point) for each in point)))


async def scores(db):
    chance = random.Random(5)
    query, *points = ([chance.gauss(0.2, 1) for _ in range(382)] + [0, 1e-40] for _ in range(41))
    for number, point in enumerate([*points, [1, 0]]):
        save = Save(f"m{number}", "semantic", "private", Body("tea", {}, {}), embedding=embedding(point))
        await db.write(*memories.put(db, "bob" if number < 10 else "ann", save))
    request = Search(MemoryFilter([]), "coffee", 50, embedding=embedding(query))
    return {
        each.id: each.score
        for each in await search(VisibleMemories(db, "ann", MemoryFilter(["semantic"])), request)
    }


async def test_the_scores_are_the_same_everywhere(own_postgres, opened, tmp_path, caplog):
    expected = pytest.approx(await scores(await opened(f"sqlite:///{tmp_path}/engine.db")), abs=2e-6)
    assert 15 < sum(score > 0 for score in expected.expected.values()) <= 30

    url = own_postgres.create_database()
    db = await opened(url)
    assert sql(url, "SELECT FROM pg_extension WHERE extname = 'vector'") == []
    assert await scores(db) == expected
    assert len(await db.distances(embedding([0, 1]).vector, "id = 'm40'", {})) == 1
    assert "pgvector" not in caplog.text

    # A role that owns its database, and may not add the extension.
    sql(url, f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")
    url = own_postgres.create_database("OWNER plain").replace("//engine:", "//plain:")
    assert await scores(await opened(url)) == expected
    assert caplog.text.count("CREATE EXTENSION vector") == 1


async def test_a_plain_role_restores_a_dump_and_finds_the_same_by_words_and_meaning(
    own_postgres, opened, tmp_path
):
    def database():
        url = own_postgres.create_database("OWNER restorer")
        sql(url, "CREATE EXTENSION vector")
        return url.replace("//engine:", "//restorer:")

    async def found(db):
        request = Search(MemoryFilter([]), "teas", 50, embedding=embedding([1] * 384))
        return {
            each.id: each.score
            for each in await search(VisibleMemories(db, "ann", MemoryFilter(["semantic"])), request)
        }

    sql(own_postgres.url, f"CREATE ROLE restorer LOGIN PASSWORD '{PASSWORD}'")
    old, new, dump = database(), database(), tmp_path / "store.dump"
    await scores(db := await opened(old))
    subprocess.run([programs() / "pg_dump", "-Fc", "-f", dump, old], check=True)
    options = ["--no-owner", "--no-comments", "--single-transaction"]
    subprocess.run([programs() / "pg_restore", *options, "-d", new, dump], check=True)

    before = await found(db)
    assert sum(score > 0 for score in before.values()) == 31
    assert await found(await opened(new)) == before
