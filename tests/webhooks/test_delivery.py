"""What a receiver gets, and what happens while it, the engine or the pod is down."""

import json
import time

import grpc
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from agentengine._internal.wire.engine_pb2 import SetWebhooksRequest
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine.client import Client, errors
from agentengine.v1.agent_service_pb2 import CancelExecutionRequest
from agentengine_testing import Call, Fail, Reply
from tests.cli.commands import run
from tests.policies.rules import put, review
from tests.support.stack import until
from tests.telemetry.collector import scrape
from tests.webhooks.receiver import DELIVERIES, OTHER_SECRET, SECRET, URL_TOKEN

PAY = Call("pay", {"amount": 7})


def failed_delivery(stack):
    stack.receiver.status = 410
    stack.script("Hello.")
    turn = stack.invoke()
    return until(lambda: stack.deliveries(status="failed", execution_id=turn["execution_id"]))[0]


def test_each_event_is_signed_and_has_the_execution_as_the_api_gave_it(stack):
    stack.script(PAY, Fail(400), "Paid, é 日本.", PAY)
    suspended = stack.invoke()
    stack.http.post(
        "/invoke",
        json={
            "session_id": suspended["session_id"],
            "resume_map": {suspended["interrupts"][0]["id"]: {"confirmed": True}},
        },
    )
    failed = stack.execution(suspended["execution_id"])
    completed = stack.retry(failed["execution_id"])
    waiting = stack.invoke()
    stack.cancel(waiting["execution_id"])
    turns = [suspended, failed, completed, waiting, stack.execution(waiting["execution_id"])]
    types = ["suspended", "failed", "completed", "suspended", "cancelled"]
    stack.until_delivered()

    assert sorted(stack.receiver.events(5), key=lambda each: each["timestamp"]) == [
        {"type": f"execution.{kind}", "timestamp": turn["updated_at"], "data": turn}
        for kind, turn in zip(types, turns, strict=True)
    ]
    assert failed["completed_tool_calls"][0]["result"] == "paid 7"
    assert stack.pager.types(1) == ["failed"]
    posts = stack.receiver.posts + stack.pager.posts
    assert len({post.headers["webhook-id"] for post in posts}) == 6
    assert (posts[0].path, posts[0].headers["content-type"]) == (f"/{URL_TOKEN}", "application/json")
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER_SECRET).verify(posts[0].body, posts[0].headers)
    assert stack.sql("SELECT * FROM webhook_activities") == []


def test_events_stay_true_through_a_receivers_outage_and_a_killed_engine(stack):
    stack.receiver.stop()
    stack.script(Reply(PAY, Call("log_in", {"name": "x" * 5000, "password": "p"})), Fail(400), "Paid.")
    suspended = stack.invoke()
    answer = {"confirmed": True, "args": {"amount": 3}}
    resume = {"session_id": suspended["session_id"], "resume_map": {suspended["interrupts"][0]["id"]: answer}}
    stack.http.post("/invoke", json=resume)
    failed = stack.execution(suspended["execution_id"])
    completed = stack.retry(failed["execution_id"])
    until(lambda: [each["tries"] > 0 for each in stack.deliveries()] == [True] * 3)
    reasons = {each["error"] for each in stack.deliveries()}

    stack.restart("engine")
    stack.receiver.start()
    stack.until_delivered()

    assert reasons == {"The tool pod cannot connect to the receiver: Connection refused."}
    events = sorted(stack.receiver.events(3), key=lambda each: each["timestamp"])
    assert [each["data"] for each in events] == [suspended, failed, completed]
    assert [each["data"]["status"] for each in events] == ["suspended", "error", "completed"]


def test_a_try_that_a_killed_engine_left_is_made_again_with_the_same_id_and_body(stack):
    stack.receiver.answering.clear()
    stack.script(PAY)
    turn = stack.invoke()
    stack.receiver.events(1)

    stack.restart("engine")
    stack.receiver.answering.set()
    stack.until_delivered()

    first, second = stack.receiver.posts
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)
    assert stack.receiver.events(2)[1]["data"] == turn


def test_an_engine_that_is_alone_records_a_cancel_and_uses_up_no_tries(stack):
    stack.script(PAY)
    turn = stack.invoke()
    stack.until_delivered()
    for role in stack.logs:
        stack.services.kill(role)
    stack.services.start("engine")
    stack.grpc.CancelExecution(CancelExecutionRequest(execution_id=turn["execution_id"]), wait_for_ready=True)
    [waiting] = stack.deliveries()

    stack.services.start()

    assert (waiting["event"], waiting["tries"]) == ("execution.cancelled", 0)
    assert stack.receiver.types(2) == ["suspended", "cancelled"]


def test_a_partial_answer_is_no_event(stack):
    stack.script(Reply(PAY, Call("pay", {"amount": 8})), "Paid.")
    turn = stack.invoke()
    for each in turn["interrupts"]:
        stack.post(f"/api/v1/executions/{turn['execution_id']}/interrupts/{each['id']}", confirmed=True)
    stack.until_delivered()

    assert stack.receiver.types(2) == ["suspended", "completed"]


def test_a_held_response_is_not_sent(stack):
    put(stack, review())
    stack.script("A risky plan.")
    try:
        turn = stack.invoke()
    finally:
        put(stack)

    assert stack.receiver.events(1)[0]["data"] == turn
    assert (b"guardrail_review" in stack.receiver.posts[0].body, "risky" in str(stack.receiver.posts)) == (
        True,
        False,
    )


def test_a_receiver_that_hangs_delays_neither_turns_nor_another_receiver(stack):
    stack.receiver.answering.clear()
    stack.script(*[Fail(400)] * 12)
    for _ in range(12):
        stack.http.post("/invoke", json={"message": "hello"})

    assert stack.pager.types(12) == ["failed"] * 12
    assert len(stack.receiver.events(8)) == 8
    stack.receiver.answering.set()
    stack.until_delivered()
    assert (
        len({post.headers["webhook-id"] for post in stack.receiver.posts}) == len(stack.receiver.posts) == 12
    )


def test_a_redirect_is_not_followed_and_retry_after_is_obeyed(stack):
    stack.receiver.status = 307
    stack.receiver.headers = {"Location": f"http://127.0.0.1:{stack.pager.port}/", "Retry-After": "600"}
    stack.script("Hello.")
    stack.invoke()
    until(lambda: stack.deliveries()[0]["tries"])

    [(pause,)] = stack.sql("SELECT next_try_at - last_try_at FROM webhook_deliveries")
    assert 600 <= pause / 1e6 <= 721
    assert stack.deliveries()[0]["error"].startswith("The receiver answered 307. Redirects are not followed")
    assert stack.pager.posts == []


def test_a_receiver_that_limits_its_rate_gets_no_other_event_meanwhile(stack):
    stack.receiver.status, stack.receiver.headers = 429, {"Retry-After": "1"}
    stack.script("One.", "Two.")
    stack.invoke()
    until(lambda: stack.deliveries()[0]["tries"])
    [(refused_at,)] = stack.sql("SELECT last_try_at FROM webhook_deliveries")
    stack.receiver.status = 204

    stack.invoke()

    stack.receiver.events(2)
    assert time.time() - refused_at / 1e6 > 0.9


def test_a_delivery_fails_once_its_tries_are_used_up_and_can_be_resent(stack):
    before = scrape(stack)
    stack.receiver.status, stack.receiver.headers = 503, {"Retry-After": "600"}
    stack.script("Hello.")
    turn = stack.invoke()
    until(lambda: stack.deliveries()[0]["tries"])
    stack.sql("UPDATE webhook_deliveries SET tries = 100, next_try_at = 0")
    [failed] = until(lambda: stack.deliveries(status="failed"))

    stack.receiver.status = 200
    resent = stack.resend(failed)
    stack.until_delivered()

    assert failed == failed | {
        "id": stack.receiver.posts[0].headers["webhook-id"],
        "app": "shop",
        "webhook": "HOOK_SECRET",
        "event": "execution.completed",
        "execution_id": turn["execution_id"],
        "tries": 101,
        "error": "The receiver answered 503.",
        "next_try_at": None,
    }
    assert (resent["status"], resent["tries"]) == ("pending", 0)
    assert stack.receiver.events(3) == [stack.receiver.events(3)[0]] * 3
    assert {name: count for name, count in (scrape(stack) - before).items() if "webhook" in name} == {
        f"agentengine_webhook_tries_total {status} HOOK_SECRET": 1
        for status in ("pending", "failed", "delivered")
    }
    assert stack.http.post(f"{DELIVERIES}/{failed['id']}/resend").status_code == 404


def test_a_delivery_that_the_engine_cannot_read_is_shown_and_stops_nothing(stack):
    failed = failed_delivery(stack)
    stack.sql("UPDATE webhook_deliveries SET execution = ?", b"damaged")
    stack.resend(failed)

    until(lambda: stack.deliveries()[0]["error"] == "The engine had an internal error; see its log.")
    assert failed_delivery(stack)["error"] == "The receiver answered 410."


def test_the_client_and_the_command_list_and_resend(stack):
    older, middle, newer = (failed_delivery(stack) for _ in range(3))
    stack.receiver.status = 200

    def command(*words):
        result = run("webhooks", *words, "--address", stack.services.address)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert json.loads(command("list", "--status", "failed", "--json")) == stack.get(DELIVERIES)
    assert "The receiver answered 410." in command("list")
    with Client(stack.services.address) as client:
        listing = client.list_webhook_deliveries(status="failed")
        page = listing.page(2)
        assert [each.to_dict() for each in page.items] == [newer, middle]
        assert [each.id for each in listing.page(2, page.next_page_token).items] == [older["id"]]
        assert list(client.list_webhook_deliveries(status="pending")) == []
        assert client.resend_webhook_delivery(older["id"]).status == "pending"
        with pytest.raises(errors.InvalidRequest, match="Use pending or failed"):
            list(client.list_webhook_deliveries(status="sent"))
    assert command("resend", "--failed").split() == [
        "Resending",
        f"{middle['id']}.",
        "Resending",
        f"{newer['id']}.",
    ]
    stack.until_delivered()
    assert len(stack.receiver.events(6)) == 6


@pytest.mark.parametrize("route", ["sessions/{session_id}", "users/{user_id}"])
def test_a_delete_erases_what_has_not_been_delivered(stack, route):
    stack.receiver.stop()
    stack.script(PAY)
    turn = stack.invoke(user_id="leaver")
    stack.cancel(turn["execution_id"])
    assert (len(stack.deliveries()), len(stack.sql("SELECT path FROM webhook_activities"))) == (2, 1)

    assert stack.http.delete(f"/api/v1/{route.format(**turn)}").status_code == 200

    assert stack.sql("SELECT id FROM webhook_deliveries UNION ALL SELECT path FROM webhook_activities") == []


def test_neither_the_secret_nor_the_url_is_stored_shown_or_logged(stack):
    failed_delivery(stack)
    stack.receiver.stop()
    stack.resend(stack.deliveries()[0])
    until(lambda: "connect" in stack.deliveries()[0]["error"])

    kept = f"{stack.stored_bytes()} {stack.logs} {stack.deliveries()} {stack.http.get('/metrics').text}"
    assert "Gave up delivery" in kept
    assert [each for each in (SECRET.removeprefix("whsec_"), URL_TOKEN) if each in kept] == []


def test_a_runtime_cannot_change_the_subscriptions(stack):
    with (
        grpc.insecure_channel(stack.services.addresses["engine"]) as channel,
        pytest.raises(grpc.RpcError) as no,
    ):
        EngineServiceStub(channel).SetWebhooks(
            SetWebhooksRequest(app="shop"), metadata=stack.metadata_of("runtime")
        )

    assert no.value.details() == "A runtime's token does not open SetWebhooks."


def test_a_delivery_follows_its_webhooks_name_through_deploys(stack):
    failed = failed_delivery(stack)
    moved = stack.webhooks[0] | {"url": stack.webhooks[1]["url"]}
    try:
        stack.write_manifest({})
        stack.restart("toolpod")
        until(lambda: stack.sql("SELECT name, events FROM webhooks") == [("HOOK_SECRET", "")])
        stack.script("Hello.")
        stack.invoke()
        stack.resend(failed)
        until(lambda: "has no webhook HOOK_SECRET" in stack.deliveries()[0]["error"])
        assert len(stack.deliveries()) == 1

        stack.write_manifest({"webhooks": [moved]})
        stack.restart("toolpod")
        stack.until_delivered()
        assert [post.headers["webhook-id"] for post in stack.pager.posts] == [failed["id"]]
    finally:
        stack.write_manifest({"webhooks": stack.webhooks})
        stack.restart("toolpod")
