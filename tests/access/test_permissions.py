"""What depends on the thing that a request names: a wait's kind, an execution's status, its app."""

import asyncio

import pytest
import yaml
from agents import Runner, function_tool

from agentengine import durable
from agentengine_testing import Call, Fail
from tests.access.guarded import GuardedStack, bearer
from tests.graphs.parts import agent, guarded, pay, verdict
from tests.policies.rules import agree, put, review
from tests.support.stack import until

DENIED = "PERMISSION_DENIED"


def path_of(turn):
    return f"/api/v1/executions/{turn['execution_id']}"


def wait_path(turn, interrupt_id=None):
    return f"{path_of(turn)}/interrupts/{interrupt_id or turn['interrupts'][0]['id']}"


def resuming(turn):
    return {"session_id": turn["session_id"], "resume_map": agree(turn)}


@pytest.fixture
def held(stack):
    put(stack, review())
    stack.script("A risky plan.")
    return stack.invoke()


@pytest.fixture
def gated(stack):
    stack.script(Call("pay", {"amount": 1}))
    return stack.invoke()


def test_only_a_reviewer_reads_a_held_response(stack, held):
    fields = {"execution_id": held["execution_id"], "interrupt_id": held["interrupts"][0]["id"]}

    for send in stack.every_way("GetInterrupt", fields).values():
        holders = ("invoke", "approve", "review", "audit", "admin")
        readers = [each for each in holders if "risky" in str(send(bearer(stack.tokens[each])).json)]
        assert readers == ["review", "admin"]


@pytest.mark.parametrize(
    ("waiting", "right", "wrong"), [("held", "review", "approve"), ("gated", "approve", "review")]
)
@pytest.mark.parametrize("way", ["route", "resume_map", "grpc route", "grpc resume_map"])
def test_an_answer_needs_the_permission_of_its_kind(stack, request, waiting, right, wrong, way):
    turn = request.getfixturevalue(waiting)
    [(interrupt_id, answer)] = agree(turn).items()
    stack.script("Done.")
    one = {"execution_id": turn["execution_id"], "interrupt_id": interrupt_id, "answer": answer}
    send = {
        "route": lambda headers: stack.send(headers, "POST", wait_path(turn), answer),
        "resume_map": lambda headers: stack.send(headers, "POST", "/invoke", resuming(turn)),
        "grpc route": lambda headers: stack.call(headers, "AnswerInterrupt", one),
        "grpc resume_map": lambda headers: stack.call(headers, "Invoke", resuming(turn)),
    }[way]

    assert {send(bearer(stack.tokens[each])).code for each in ("invoke", wrong, "bank-admin")} == {DENIED}
    assert stack.execution(turn["execution_id"])["status"] == "suspended"
    assert send(bearer(stack.tokens[right])).json["status"].lower().endswith("completed")
    assert stack.get(wait_path(turn))["interrupt"]["answered_by"] == right


def test_a_resume_that_answers_both_kinds_needs_both_permissions(stack):
    def graph(kit):
        judges = [agent(kit, "payer", "pay"), agent(kit, "clerk")]

        async def consult_both(context, agent, message):
            await asyncio.gather(*(Runner.run(judge, "Check.") for judge in judges))
            return verdict(False)

        return guarded(kit, inputs=[consult_both])

    put(stack, review())
    stack.deploy(graph)
    stack.script(pay(1), "Paid.", when="You are payer.")
    stack.script("It is risky.", when="You are clerk.")
    stack.script("Done.", when="You are desk.")
    turn = stack.invoke()

    assert sorted("tool_call" in each["value"] for each in turn["interrupts"]) == [False, True]
    assert {
        stack.send_as(each, "POST", "/invoke", resuming(turn)).code for each in ("approve", "review")
    } == {DENIED}
    assert stack.execution(turn["execution_id"])["interrupts"] == turn["interrupts"]
    assert stack.send_as("backend", "POST", "/invoke", resuming(turn)).json["response"] == "Done."


@pytest.mark.parametrize("ending", ["The balance is 7.", Fail(400)])
def test_an_approver_learns_nothing_of_what_the_turn_goes_on_to_do(stack, gated, ending):
    stack.script(Call("lookup", {"item": "balance"}), ending)
    headers = bearer(stack.tokens["approve"]) | {"Idempotency-Key": gated["execution_id"]}
    first, joined = (stack.send(headers, "POST", "/invoke", resuming(gated)) for _ in range(2))
    whole = stack.execution(gated["execution_id"])

    assert "balance" in str(whole)
    assert (first.json["status"], first.json, "balance" in first.text) == (
        whole["status"],
        joined.json,
        False,
    )
    assert first.json["usage"]["total_tokens"] == 0
    answered = stack.send(headers, "GET", wait_path(gated))
    assert (answered.json["interrupt"]["outcome"]["status"], "balance" in answered.text) == (
        whole["status"],
        False,
    )
    for verb, path, body in [
        ("GET", path_of(gated), None),
        ("POST", "/invoke/stream", resuming(gated)),
    ]:
        assert stack.send(headers, verb, path, body).code == DENIED
    assert (
        stack.send_as("approve", "POST", wait_path(gated), {"confirmed": True}).code == "RESUME_INPUT_INVALID"
    )


def test_an_approver_is_shown_the_next_wait(stack, gated):
    stack.script(Call("pay", {"amount": 2}))
    turn = stack.send_as("approve", "POST", wait_path(gated), {"confirmed": True}).json

    assert turn["suspend_payload"]["tool_call"]["args"] == {"amount": 2}


@pytest.mark.parametrize("holder", ["approve", "review"])
def test_an_answerer_lists_only_suspended_executions(stack, gated, holder):
    stack.script("Hi.")
    stack.invoke()
    listed = stack.send_as(holder, "GET", "/api/v1/executions").json["executions"]

    assert (listed[0], {each["status"] for each in listed}) == (gated, {"suspended"})
    assert stack.send_as(holder, "GET", "/api/v1/executions", status="completed").code == DENIED


def test_only_an_admin_runs_a_call_again_whose_outcome_is_unknown(stack):
    stack.script(Call("charge", {"gate": "bank"}), "Charged.")
    turn = stack.invoke(wait=False)
    until(lambda: stack.effects("charge"))
    stack.restart("toolpod")
    assert stack.settled(turn["execution_id"])["error_code"] == "outcome_unknown"
    stack.open_gate("bank")

    for body in ({}, {"rerun_unknown": True}):
        assert stack.send_as("backend", "POST", f"{path_of(turn)}/retry", body).code == DENIED
    assert len(stack.effects("charge")) == 1
    assert stack.send_as("shop-admin", "POST", f"{path_of(turn)}/retry", body).json["response"] == "Charged."


def test_a_token_learns_what_it_may_do(stack):
    listed = {each: stack.send_as(each, "GET", "/api/v1/apps").json for each in ("review", "bank-admin")}

    assert [(each["caller"], each["permissions"], len(each["apps"])) for each in listed.values()] == [
        ("review", ["review"], 1),
        ("bank-admin", ["invoke", "approve", "review", "audit", "admin"], 0),
    ]


def test_a_token_for_another_app_cannot_start_or_join_a_turn_by_naming_none(stack):
    stack.script("Hi.")
    key = {"Idempotency-Key": "order-1"}
    stack.http.post("/invoke", json={"message": "hello"}, headers=key)

    for headers in ({}, key):
        refused = stack.send(
            bearer(stack.tokens["bank-admin"]) | headers, "POST", "/invoke", {"message": "hello"}
        )
        assert (refused.code, "shop" in refused.text) == (DENIED, False)


def test_tokens_keep_to_their_apps_on_an_engine_with_several(tmp_path):
    stack = GuardedStack(tmp_path)
    # No runtime is started, so each turn stays pending.
    targets = {role: stack.services.addresses[role] for role in ("runtime", "toolpod")}
    (tmp_path / "apps.yaml").write_text(
        yaml.safe_dump({"apps": dict.fromkeys(("bank", "shop", "zoo"), targets)})
    )
    stack.services.engine_flags["config"] = tmp_path / "apps.yaml"

    def start(holder, **body):
        headers = bearer(stack.tokens[holder]) | {"Idempotency-Key": body.pop("key", "")}
        return stack.send(headers, "POST", "/invoke", {"message": "hi", "wait": False, **body})

    def paged(name, **query):
        pages = [stack.send_as("two-apps", "GET", f"/api/v1/{name}", limit=2, **query).json]
        while token := pages[-1]["next_page_token"]:
            pages.append(
                stack.send_as("two-apps", "GET", f"/api/v1/{name}", limit=2, page_token=token, **query).json
            )
        return [each["session_id"] for page in pages for each in page[name]]

    with stack.engine_alone():
        turns = [
            start("admin", app=app).json for app in ("shop", "bank", "zoo", "bank", "shop", "shop", "zoo")
        ]
        for name in ("executions", "sessions"):
            assert paged(name) == [each["session_id"] for each in turns[::-1] if each["app"] != "zoo"]
            assert paged(name, app="bank") == [turns[3]["session_id"], turns[1]["session_id"]]
            assert stack.send_as("two-apps", "GET", f"/api/v1/{name}", app="zoo").code == DENIED
        zoo = turns[2]["session_id"]
        assert stack.send_as("two-apps", "GET", "/api/v1/executions", session_id=zoo).code == DENIED
        for body in (
            {"session_id": zoo},
            {"session_id": zoo, "app": "shop"},
            {"app": "zoo"},
            {"app": "none"},
        ):
            assert start("two-apps", **body).code == DENIED
        assert start("two-apps").code == "INVALID_REQUEST"
        same_key = [start(holder, key="order-1").json for holder in ("shop-admin", "bank-admin")]
        assert [each["app"] for each in same_key] == ["shop", "bank"]


def asking(kit):
    @function_tool
    @durable.workflow
    async def confirm() -> str:
        answer = await durable.ask("Sure?")
        await durable.sleep(3600)
        return answer

    return agent(kit, "desk", confirm)


@pytest.mark.parametrize("holder", ["invoke", "approve"])
def test_a_question_needs_invoke_or_approve_and_a_sleeping_turn_is_hidden_from_approvers(stack, holder):
    stack.deploy(asking)
    stack.script(Call("confirm"))
    turn = stack.invoke("A private message")

    def listed():
        return stack.send_as("approve", "GET", "/api/v1/executions", session_id=turn["session_id"]).json[
            "count"
        ]

    assert listed() == 1, turn
    assert stack.send_as("review", "POST", wait_path(turn), {"answer": "yes"}).code == DENIED
    asleep = stack.send_as(holder, "POST", wait_path(turn), {"answer": "yes"}).json

    assert (asleep["status"], "waiting_for" in asleep) == ("suspended", holder == "invoke")
    assert (listed(), stack.send_as("approve", "GET", path_of(turn)).code) == (0, DENIED)
