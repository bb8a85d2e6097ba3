"""Each operation of the Python client, against the real services."""

import asyncio
import datetime
import inspect
import json
import pickle
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentengine._internal.errors import FailureCode, RequestCode
from agentengine.client import AsyncClient, Client, errors
from agentengine_testing import Call, Fail, Pause, Reply
from tests.graphs.parts import agent, ask, lookup, nested, pay, transfer
from tests.support.stack import outputs

REVIEW = {
    "guardrails": [
        {"name": "promises", "action": "require_review", "config": {"match_patterns": [{"value": "promise"}]}}
    ],
    "policies": [{"type": "MAX_TOKENS_PER_EXECUTION", "int_value": 5000}],
}


def test_a_turn_comes_back_as_plain_values(stack, client):
    stack.script(Call("whoami"), "Hello.")
    turn = client.invoke("Hi", user_id="ada", context={"plan": {"seats": 7}})

    assert (turn.status, turn.response, turn.usage.total_tokens) == ("completed", "Hello.", 30)
    assert turn.created_at <= turn.updated_at <= datetime.datetime.now(datetime.UTC)
    assert json.loads(outputs(stack.requests[-1])[0])["context"] == {"plan": {"seats": 7}}
    assert turn.to_dict() == stack.execution(turn.execution_id)
    assert client.get_execution(turn.execution_id) == turn == pickle.loads(pickle.dumps(turn))


def test_a_stream_gives_each_kind_of_event(stack, client):
    stack.deploy(
        lambda kit: agent(kit, "desk", handoffs=[agent(kit, "claims", nested(kit, "clerk", "lookup"))])
    )
    stack.script(transfer("claims"), ask("clerk", "q"), lookup("tea", "c1"), "Tea.", "Done.")
    stream = client.stream("Hi")
    events = {(each.kind, each.source): each for each in stream}

    assert (stream.text, stream.nested_text, stream.result().response) == ("Done.", {"q": "Tea."}, "Done.")
    assert (events["handoff", ""].from_agent, events["handoff", ""].name) == ("desk", "claims")
    assert events["subagent_start", "clerk"].name == events["subagent_end", "clerk"].name == "clerk"
    call, result = events["tool_call", "clerk"], events["tool_result", "clerk"]
    assert (call.name, call.args, call.tool_call_id) == ("lookup", {"item": "tea"}, "c1")
    assert (result.name, result.status) == ("lookup", "completed")
    rest = client.watch(stream.execution_id, cursor=events["subagent_end", "clerk"].cursor)
    assert (rest.result(), rest.text, rest.nested_text) == (stream.result(), "Done.", {})


def test_waits_are_approved_and_rejected_one_at_a_time_or_together(stack, client):
    stack.script(Reply(pay(1), pay(2)), Reply(pay(3), pay(4)), pay(5), "Done.")
    one, two = client.invoke("Pay").interrupts
    assert (one.kind, one.tool_call.name, one.tool_call.args) == ("approval", "pay", {"amount": 1})

    assert client.approve(one).interrupts == (two,)
    turn = client.approve(client.reject(two, "Too much."))
    answers = {each.id: each.rejection("Enough.") for each in turn.interrupts}
    done = client.invoke(session_id=turn.session_id, resume_map=answers)

    assert outputs(stack.requests[-1]) == ["paid 1", "Too much.", "paid 3", "paid 4", "Enough."]
    assert client.get_interrupt(one.execution_id, one.id).answer == {"confirmed": True}
    for answered in (one, done):
        with pytest.raises(errors.ResumeInputInvalid):
            client.approve(answered)


def test_a_review_is_read_and_decided_with_the_methods_for_approvals(stack, client):
    stack.script("I promise.", "I promise more.")
    try:
        assert client.apply_policies(REVIEW) == client.get_policies() == REVIEW
        first, second = client.invoke("Hi"), client.invoke("Hi")
    finally:
        client.apply_policies({})
    held = client.get_interrupt(first.execution_id, first.interrupts[0].id)

    assert (held.kind, held.held_text, held.tool_call) == ("review", "I promise.", None)
    assert client.approve(held, "Fine.").response == "I promise."
    assert client.get_interrupt(held.execution_id, held.id).answer["reviewer_notes"] == "Fine."
    with pytest.raises(errors.PolicyDenied):
        client.reject(second)


def test_a_failed_turn_raises_with_its_execution_and_can_be_retried(stack, client):
    stack.script(lookup("tea"), Fail(401), "Here.", Fail(400))
    with pytest.raises(errors.LlmCredentialRejected) as raised:
        client.invoke("Hi")
    failed = pickle.loads(pickle.dumps(raised.value)).execution

    assert [(each.call.args, each.result) for each in failed.completed_tool_calls] == [
        ({"item": "tea"}, "value of tea")
    ]
    assert client.get_execution(failed.execution_id).status == "error"
    assert client.retry(failed.execution_id).response == "Here."
    stream = client.stream("Hi")
    assert next(stream).kind == "error"
    with pytest.raises(errors.LlmInvocationFailed):
        next(stream)


def test_a_turn_that_is_not_waited_for_can_be_joined_cancelled_or_awaited(stack, client):
    pause, key = Pause(), uuid.uuid4().hex
    stack.script(Reply(pause, "Hello."), Reply(Pause()))
    turn = client.invoke("Hi", wait=False, idempotency_key=key)
    assert turn.status == "pending"
    assert client.invoke("Hi", wait=False, idempotency_key=key).execution_id == turn.execution_id
    with pytest.raises(errors.IdempotencyConflict):
        client.invoke("Bye", idempotency_key=key)
    with pytest.raises(errors.SessionBusy) as busy:
        client.invoke("Hi", session_id=turn.session_id)
    assert busy.value.blocking_execution_id == turn.execution_id
    pause.release()

    assert client.wait(turn.execution_id).response == "Hello."
    other = client.invoke("Hi", wait=False)
    assert (client.cancel(other.execution_id), client.cancel(turn.execution_id)) == (True, False)
    assert client.wait(other.execution_id).status == "cancelled"


def test_sessions_are_listed_read_branched_and_erased(stack, client):
    user = uuid.uuid4().hex
    stack.script(lookup("tea"), "One.", "Two.")
    first = client.invoke("1", user_id=user)
    client.invoke("2", session_id=first.session_id)
    branch = client.branch(first.session_id, execution_id=first.execution_id)
    history = list(client.history(branch.session_id))

    assert [each.content for each in history] == ["1", "", "value of tea", "One."]
    assert history[1].tool_calls[0].args == {"item": "tea"}
    assert [each.turns for each in client.list_sessions(user_id=user)] == [1, 2]
    assert [(each.kind, each.output) for each in client.list_activities(first.execution_id)][1] == (
        "tool",
        "value of tea",
    )
    with pytest.raises(errors.PermissionDenied):
        client.delete_session(first.session_id, user_id="someone else")
    client.delete_session(first.session_id)
    with pytest.raises(errors.NotFound):
        client.delete_session(first.session_id)
    assert client.delete_user(user).deleted_sessions == 1


def test_iterating_over_a_list_fetches_all_of_its_pages(stack, client):
    stack.script("Hello.")
    source = client.invoke("Hi", user_id=(user := uuid.uuid4().hex)).session_id
    made = [source] + [client.branch(source).session_id for _ in range(52)]
    listing = client.list_sessions(user_id=user)
    first = listing.page(2)

    assert [each.session_id for each in listing] == made[::-1]
    assert listing.page(1, first.next_page_token).items[0].session_id == made[-3]
    assert [each.response for each in client.list_executions(user_id=user, status="completed")] == ["Hello."]
    assert list(client.list_executions(user_id=user, status="error")) == []


def test_a_reply_may_be_larger_than_grpcs_default_limit(stack, client):
    stack.script(Call("evaluate", {"expression": "'x' * 5_000_000"}), "Done.")
    turn = client.invoke("Hi")
    assert [len(each.output) for each in client.list_activities(turn.execution_id)][1] == 5_000_000
    client.delete_session(turn.session_id)


def test_the_client_lists_the_apps_and_the_callers_permissions(client):
    access = client.list_apps()
    assert ([(app.name, app.ready) for app in access.apps], access.caller) == ([("shop", True)], "local")
    assert "admin" in access.permissions


async def test_the_async_client_runs_the_operations_of_the_sync_one(stack):
    stack.script(Reply("Paying. ", pay(5)), "Paid.", "Two.", "Two.", "Blocking.")
    async with AsyncClient(stack.services.address) as client:
        stream = client.stream("Pay")
        assert [event.kind async for event in stream] == ["text", "tool_call", "done"]
        turn = await client.approve(await stream.result())
        assert [each.role async for each in client.history(turn.session_id)][-1] == "assistant"
        both = await asyncio.gather(client.invoke("1"), client.invoke("2"))
        assert [each.response for each in (turn, *both)] == ["Paid.", "Two.", "Two."]
        with pytest.raises(errors.NotFound):
            await client.watch("absent").result()
    with Client(stack.services.address) as inside_a_loop:
        assert inside_a_loop.invoke("Hi").response == "Blocking."


async def test_an_async_read_that_is_cancelled_loses_nothing(stack):
    pause = Pause()
    stack.script(Reply("Hel", pause, "lo"))
    async with AsyncClient(stack.services.address) as client, client.stream("Hi") as stream:
        await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.05)
        pause.release()
        assert ((await stream.result()).response, stream.text) == ("Hello", "Hello")


def test_threads_share_a_client(stack, client):
    stack.script(*["Hello."] * 4)
    with ThreadPoolExecutor(4) as threads:
        assert [each.response for each in threads.map(client.invoke, "abcd")] == ["Hello."] * 4


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda c: c.invoke("caf\udce9"), errors.InvalidRequest, "message is not UTF-8"),
        (lambda c: c.invoke("Hi", user_id=7), errors.InvalidRequest, "user_id cannot be 7"),
        (lambda c: c.invoke("Hi", context={"n": 2**60}), errors.InvalidRequest, "pass it as a string"),
        (lambda c: c.invoke("Hi", context={"n": {1}}), errors.InvalidRequest, "context cannot be used"),
        (lambda c: c.invoke("Hi", context=_nest(33)), errors.TooLarge, "32 levels"),
        (lambda c: c.invoke("x" * 5_000_000), errors.TooLarge, "--max-message-bytes"),
        (lambda c: c.answer("e", "i", {"confirmd": True}), errors.ResumeInputInvalid, "confirmd"),
        (lambda c: c.list_executions(status="failed"), errors.InvalidRequest, "Use one of pending"),
        (lambda c: c.list_sessions().page(-1), errors.InvalidRequest, "limit cannot be -1"),
        (lambda c: c.list_sessions().page(1, "junk"), errors.InvalidRequest, "page_token"),
        (lambda c: c.apply_policies({"guardrail": []}), errors.InvalidRequest, '"guardrail"'),
        (lambda c: c.approve("exec_1"), errors.InvalidRequest, "get_execution"),
        (lambda c: c.delete_memory("absent"), errors.NotFound, "no memory"),
        (lambda c: (c.close(), c.list_apps()), errors.EngineError, "closed"),
        (lambda c: Client("http://127.0.0.1:8000"), errors.InvalidRequest, "Write host:port"),
        (lambda c: Client(token="Bearer abc"), errors.InvalidRequest, "holds a space"),
        (lambda c: Client(tls_ca=__file__), errors.InvalidRequest, "no PEM certificate"),
        (lambda c: Client(tls_ca="absent.pem"), errors.InvalidRequest, "No such file"),
    ],
)
def test_a_mistake_in_a_call_of_the_client_is_named(client, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(client)


def _nest(levels):
    return {"a": _nest(levels - 1)} if levels else 1


def test_the_deepest_context_that_the_client_takes_reaches_the_engine(stack, client):
    stack.script("Hello.")
    assert client.invoke("Hi", context=_nest(32)).status == "completed"


def test_every_error_code_has_an_exception_class():
    classes = {each.code: each for each in vars(errors).values() if hasattr(each, "code")}
    assert not any(issubclass(classes[code], errors.TurnFailed) for code in RequestCode)
    assert all(issubclass(classes[code], errors.TurnFailed) for code in FailureCode)


def test_the_sync_and_async_clients_have_the_same_methods_and_arguments():
    def surface(kind):
        names = [name for name in dir(kind) if not name.startswith("_")] + ["__init__"]
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    assert surface(Client) == surface(AsyncClient)


def test_importing_the_client_loads_no_agent_code():
    code = "import sys, agentengine.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "grpc" in loaded.stdout.split()
    assert not {"agents", "openai", "pydantic", "engine_svc"} & set(loaded.stdout.split())
