"""Listing and deleting: from a tool, on both APIs and with the commands."""

import json

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from agentengine.v1 import memory_service_pb2 as api
from agentengine.v1.memory_service_pb2_grpc import MemoryServiceStub
from tests.cli.commands import run, the_error
from tests.memory.people import Person, contents, fact, matches
from tests.support.stack import until


def test_a_tool_deletes_one_memory_or_all_of_its_users(ann, bob):
    bob(fact("a", "apple"))
    saved, *_ = ann(fact("a", "apple"), fact("b", "apple pie"), fact("c", "apple jam", visibility="org"))
    delete = f"memory.delete({saved['id']!r})"
    once, again, left = ann(delete, delete, "memory.search('apple')")
    assert (once, again) == ({"deleted": 1, "acknowledged": True}, {"deleted": 0, "acknowledged": True})
    assert sorted(contents(left)) == ["apple jam", "apple pie"]

    assert ann("memory.forget_user().deleted", "memory.search('apple')") == [2, []]
    assert contents(bob("memory.search('apple')")) == ["apple"]


def test_a_deleted_memory_leaves_no_trace_in_the_store(stack, ann):
    # The text is reversed in the call, so that the session's own record does not hold it.
    saved = ann("memory.save_semantic(label='k', text='kqzxwvj'[::-1]).id", fact("other", "stays"))[0]
    assert b"jvwxzqk" in stack.stored_bytes()
    assert stack.http.delete(f"/api/v1/memories/{saved}").json() == {"success": True}
    assert b"vwxzqk" not in stack.stored_bytes()
    assert matches(ann("memory.search('stays')")) == ["stays"]


def test_deleting_a_user_leaves_no_trace_of_their_memories_and_keeps_everyone_elses(stack, ann):
    others = [Person(stack) for _ in range(3)]
    save = "len([memory.save_semantic(label=f'{} {{n}}', text=f'{{n}}{} ' * 9) for n in range(40)])".format
    for batch, other in enumerate(others):
        ann(save(batch, "qzjxkvw"))
        other(save(batch, "kept"), fact("tip", "shared tip", visibility="org"))
    ann(
        fact("was", "1qzjxkvw", visibility="org"),
        fact("was", "private now"),
        fact("is", "2qzjxkvw", visibility="org"),
    )
    index = [stack.sql(f"SELECT * FROM {name}") for name in stack.tables() if name.startswith("memory_words")]
    assert "zjxkvw" in repr(index)

    erased = stack.http.delete(f"/api/v1/users/{ann.id}").json()
    assert erased == {"success": True, "deleted_sessions": 4, "deleted_memories": 122}
    stored = stack.stored_bytes()
    assert (stored.count(b"zjxkvw"), stored.count(ann.id.encode())) == (0, 0)
    for other in others:
        found = other("memory.search('7kept')", "memory.search('tips')")
        assert [len(matches(each)) for each in found] == [1, 3]


def test_a_user_with_an_open_turn_keeps_their_memories(stack, ann):
    turn = ann.begin(fact("a", "apple"), "note('saved')", "wait_for('asked')")
    until(lambda: stack.effects("saved"))
    assert stack.http.delete(f"/api/v1/users/{ann.id}").json()["code"] == "SESSION_BUSY"
    stack.open_gate("asked")
    stack.settled(turn["execution_id"])
    assert contents(ann.owned()) == ["apple"]


def test_both_apis_list_memories_in_pages_newest_first(stack, ann, bob):
    ann(*(fact(f"n{number}", f"t{number}", metadata={"n": number}) for number in range(3)))
    bob(fact("b", "not hers"))
    first = stack.get("/api/v1/memories", user_id=ann.id, limit=2)
    assert contents(first["memories"]) == ["t2", "t1"]
    newest = first["memories"][0]
    assert (newest["kind"], newest["details"]["label"], newest["metadata"]) == ("semantic", "n2", {"n": 2})

    request = api.ListMemoriesRequest(user_id=ann.id, page_token=first["next_page_token"])
    rest = MemoryServiceStub(stack.channel).ListMemories(request)
    assert ([each.content for each in rest.memories], rest.next_page_token) == (["t0"], "")
    assert contents(stack.get("/api/v1/memories", limit=2)["memories"]) == ["not hers", "t2"]
    assert "agentengine.v1.MemoryService" in ProtoReflectionDescriptorDatabase(stack.channel).get_services()


def test_invalid_requests_to_list_or_delete_memories_are_rejected(stack, ann, bob):
    saved = ann(fact("a", "apple"))["id"]
    for method, path, code in [
        ("GET", "?page_token=nonsense", "INVALID_REQUEST"),
        ("GET", "?limit=1001", "INVALID_REQUEST"),
        ("DELETE", "/a%00b", "INVALID_REQUEST"),
        ("DELETE", "/mem_0", "NOT_FOUND"),
        ("DELETE", f"/{saved}?user_id={bob.id}", "PERMISSION_DENIED"),
    ]:
        assert stack.http.request(method, f"/api/v1/memories{path}").json()["code"] == code

    delete = MemoryServiceStub(stack.channel).DeleteMemory
    delete(api.DeleteMemoryRequest(id=saved, user_id=ann.id))
    with pytest.raises(grpc.RpcError) as again:
        delete(api.DeleteMemoryRequest(id=saved))
    assert again.value.code() == grpc.StatusCode.NOT_FOUND


def test_the_commands_list_and_delete_memories(stack, ann):
    def command(*words):
        return run(*words, "--address", stack.services.address)

    *_, last = ann(fact("a", "apple"), fact("b", "pear"), fact("c", "two\nlines\x1b[2J"))
    listed = command("memory", "list", "--user-id", ann.id, "--limit", "1")
    _, row = listed.stdout.splitlines()
    assert row.split() == [last["id"], "semantic", "private", ann.id, "c:", "two\\nlines\\x1b[2J"]
    page = {"user_id": ann.id, "page_token": listed.stderr.split()[-1]}
    rest = command("memory", "list", "--user-id", ann.id, "--page-token", page["page_token"], "--json")
    assert json.loads(rest.stdout) == stack.get("/api/v1/memories", **page)

    assert json.loads(command("memory", "delete", last["id"], "--json").stdout) == {"success": True}
    assert "There is no memory" in the_error(command("memory", "delete", last["id"]))
    erased = json.loads(command("users", "delete", ann.id, "--json").stdout)
    assert erased == {"success": True, "deleted_sessions": 1, "deleted_memories": 2}
    assert ann.owned() == []
