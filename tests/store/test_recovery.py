"""What clients see of a store that is unavailable for a while, or is restored from a backup."""

import contextlib
import sqlite3
import subprocess

from agentengine_testing import Call, Pause, Reply
from tests.support.postgres import programs, with_port
from tests.support.proxy import Proxy
from tests.support.stack import kinds, text_of, until


def test_a_turn_waits_through_a_restart_and_lost_answers_and_repeats_nothing(own_postgres, own_stack):
    def outage(begin_a_write):
        stack.logs["engine"].clear()
        own_postgres.stop(crash=True)
        begin_a_write()
        until(lambda: any("The store cannot be written" in line for line in stack.logs["engine"]))
        own_postgres.start()

    with Proxy(own_postgres.port) as proxy:
        stack = own_stack(store=with_port(own_postgres.create_database(), proxy.port))
        pause = Pause()
        stack.script(Call("charge", {"gate": "a"}), Reply("Hel", pause, "lo"))
        proxy.lose_commit_answer(b"the question")
        stream = stack.stream("the question")
        until(stack.effects)
        outage(lambda: stack.open_gate("a"))
        stream.read_text("Hel")
        proxy.lose_commit_answer(b"Hello")
        outage(pause.release)

        assert kinds(stream.read_all()) == ["tool_call", "tool_result", "text", "done"]
        assert (text_of(stream.seen), len(stack.effects()), len(stack.requests)) == ("Hello", 1, 2)
        assert proxy.lost_answers == 2
        assert stack.sql("SELECT turns FROM sessions") == [(1,)]
        stack.services.stop("engine")


def test_a_backup_of_a_running_store_brings_back_a_waiting_turn(own_stack, tmp_path):
    stack = own_stack()
    stack.script(Call("pay", {"amount": 5}), "Paid.", "Paid again.")
    waiting, backup = stack.invoke(), tmp_path / "backup"
    if stack.postgres_url:
        subprocess.run([programs() / "pg_dump", "-Fc", "-f", backup, stack.postgres_url], check=True)
    else:
        with (
            contextlib.closing(sqlite3.connect(stack.services.store_path)) as store,
            contextlib.closing(sqlite3.connect(backup)) as copy,
        ):
            store.backup(copy)
    assert stack.resume(waiting)["status"] == "completed"

    stack.services.stop("engine")
    url = f"sqlite:///{backup}"
    if stack.postgres_url:
        url = stack.server.create_database()
        restore = [programs() / "pg_restore", "--no-owner", "--single-transaction", "-d", url, backup]
        subprocess.run(restore, check=True)
    stack.services.engine_flags["store"] = url
    stack.services.start()
    stack.services.wait_ready()

    assert stack.execution(waiting["execution_id"])["status"] == "suspended"
    assert stack.resume(waiting)["status"] == "completed"
    # The store has forgotten the payment, and only the key can tell the bank that it is the same one.
    first, second = stack.effects("pay")
    assert first["key"] == second["key"]
