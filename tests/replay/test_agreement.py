"""Each turn is replayed against a deploy and then really resumed on it. The two must come to the same end."""

import asyncio
from dataclasses import dataclass, field

import pydantic
import pytest
from agents import ModelSettings

from agentengine_testing import Call, Fail, Pause, Reply
from tests.apps.unsupported import COMPUTER
from tests.graphs.parts import (
    SAFE,
    Ruling,
    agent,
    ask,
    guarded,
    judged_by,
    lookup,
    nested,
    no_word,
    pay,
    transfer,
)
from tests.policies.rules import CARD, agree, guardrail, put, review
from tests.support.stack import outputs, until


def desk(kit, *tools, **options):
    return agent(kit, "desk", *(tools or ("lookup", "pay")), **options)


def reworded(kit):
    return desk(kit).clone(instructions="Be brief.")


def with_billing(kit, name="billing"):
    return desk(kit, "ping", handoffs=[agent(kit, name, "pay")])


def with_clerks(kit, **second):
    return desk(kit, nested(kit, "one", "pay"), nested(kit, "two", "pay", **second))


def judge(kit, name="judge", instructions=None):
    one = agent(kit, name, output_type=Ruling)
    return judged_by(one.clone(instructions=instructions) if instructions else one)


def judged(kit, **options):
    return guarded(kit, "pay", inputs=[judge(kit, **options)])


class Renamed(pydantic.BaseModel):
    question: str = "anything"


def gated(kit, **options):
    return desk(kit, nested(kit, "one", "ping", needs_approval=True, **options))


async def slow_input(given):
    await asyncio.sleep(0.2)
    return "another question"


@dataclass
class Case:
    before: object
    steps: list
    after: object
    # The code under `on_changed_agent: fail`, and under `continue`.
    codes: tuple
    earlier: list = field(default_factory=list)
    policies: list = field(default_factory=list)


OK, DIFFERS, DROPPED = "", "nondeterministic", "call_dropped"
PAYS = [lookup("a"), pay(5)]
CLERKS = [Reply(ask("one", "first"), ask("two", "second")), pay(1), pay(2)]
HELD = [Reply("A risky step.", Call("lookup", {"item": "a"}))]
REDACTING = [guardrail("modify", "llm_input", "llm_output", "tool_input", "tool_output")]

CASES = {
    "no change": Case(desk, PAYS, desk, (OK, OK)),
    "instructions": Case(desk, PAYS, reworded, (DIFFERS, OK)),
    "settings": Case(desk, PAYS, lambda k: desk(k, model_settings=ModelSettings(top_p=0.1)), (DIFFERS, OK)),
    "a new tool": Case(desk, PAYS, lambda k: desk(k, "lookup", "pay", "ping"), (DIFFERS, OK)),
    "a tool that ran is gone": Case(desk, PAYS, lambda k: desk(k, "pay"), (DIFFERS, DIFFERS)),
    "the waiting tool is gone": Case(desk, PAYS, lambda k: desk(k, "lookup"), (DIFFERS, DIFFERS)),
    "a refused graph": Case(
        desk, PAYS, lambda k: desk(k).clone(tools=[COMPUTER]), ("unsupported_configuration",) * 2
    ),
    "an entrypoint that raises": Case(desk, PAYS, lambda k: 1 / 0, ("agent_error",) * 2),
    "earlier turns": Case(desk, PAYS, desk, (OK, OK), earlier=["one", "two", "three"]),
    "a handoff": Case(with_billing, [transfer("billing"), pay(5)], with_billing, (OK, OK)),
    "the agent handed to is renamed": Case(
        with_billing, [transfer("billing"), pay(5)], lambda k: with_billing(k, "accounts"), (DIFFERS, DIFFERS)
    ),
    "the session's agent is renamed": Case(
        with_billing,
        [pay(5)],
        lambda k: with_billing(k, "accounts"),
        ("invalid_state",) * 2,
        earlier=[transfer("billing"), "Billing here."],
    ),
    "nested agents": Case(with_clerks, CLERKS, with_clerks, (OK, OK)),
    "a nested input": Case(
        with_clerks, CLERKS, lambda k: with_clerks(k, input_builder=slow_input), (DIFFERS, DIFFERS)
    ),
    "fewer nested turns": Case(
        with_clerks, CLERKS, lambda k: with_clerks(k, max_turns=1), ("max_turns_exceeded",) * 2
    ),
    "an agent tool is gone": Case(
        with_clerks, CLERKS, lambda k: desk(k, nested(k, "one", "pay")), (DIFFERS, DIFFERS)
    ),
    "a judge": Case(judged, [SAFE, pay(5)], judged, (OK, OK)),
    "a judge's instructions": Case(
        judged, [SAFE, pay(5)], lambda k: judged(k, instructions="You are judge. Rule."), (OK, OK)
    ),
    "a judge is gone": Case(judged, [SAFE, pay(5)], lambda k: desk(k, "pay"), (OK, OK)),
    "a new judge": Case(lambda k: desk(k, "pay"), [pay(5)], judged, (OK, OK)),
    "a new judge and a new tool": Case(
        lambda k: desk(k, "pay"),
        [pay(5)],
        lambda k: guarded(k, "pay", "ping", inputs=[judge(k)]),
        (DIFFERS, OK),
    ),
    "a new guardrail that the turn has gone past": Case(
        desk, PAYS, lambda k: guarded(k, "lookup", "pay", inputs=[no_word("hello")]), (OK, OK)
    ),
    "a review": Case(desk, HELD, desk, (OK, OK), policies=[review()]),
    "a review and instructions": Case(desk, HELD, reworded, (DIFFERS, OK), policies=[review()]),
    "a held call's tool is gone": Case(
        desk, HELD, lambda k: desk(k, "pay"), (DIFFERS, DROPPED), policies=[review()]
    ),
    "a held handoff's agent is renamed": Case(
        with_billing,
        [Reply("A risky step.", transfer("billing"))],
        lambda k: with_billing(k, "accounts"),
        (DIFFERS, DROPPED),
        policies=[review()],
    ),
    "a held answer that a new guardrail stops": Case(
        desk,
        ["A risky answer."],
        lambda k: guarded(k, "lookup", "pay", outputs=[no_word("risky")]),
        ("policy_denied",) * 2,
        policies=[review()],
    ),
    "redaction": Case(
        desk, [Reply(f"Card {CARD}.", lookup(CARD)), pay(5)], desk, (OK, OK), policies=REDACTING
    ),
}


def closing_words(request):
    return SAFE if "judge" in request.instructions else "done"


@pytest.mark.parametrize("mode", ["fail", "continue"])
@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_what_the_services_go_on_to_do(in_mode, name, mode):
    case, (stack, replay) = CASES[name], in_mode(mode)
    put(stack, *case.policies)
    stack.deploy(case.before)
    stack.script(*case.earlier, *case.steps)
    session = {}
    for _ in [step for step in case.earlier if isinstance(step, str)]:
        session = {"session_id": stack.invoke(**session)["session_id"]}
    turn = stack.invoke(f"hello {CARD}", **session)
    assert turn["status"] == "suspended", turn
    stack.deploy(case.after)
    before = len(stack.requests), stack.effects(), stack.execution(turn["execution_id"])

    verdict = replay(turn["execution_id"])

    assert (len(stack.requests), stack.effects(), stack.execution(turn["execution_id"])) == before
    assert verdict["code"] == case.codes[mode == "continue"], verdict
    assert verdict["verdict"] == ("broken" if verdict["code"] else "ok")
    stack.script(*[closing_words] * 4)
    real = stack.resume(turn, agree(turn))
    if verdict["code"] in (OK, DROPPED):
        assert real["status"] == "completed", real
        approvals = sum("tool_call" in each["value"] for each in turn["interrupts"])
        assert len(stack.effects("pay")) == max(0, approvals - (verdict["code"] == DROPPED))
        told = [output for request in stack.requests for output in outputs(request)]
        assert any("not found" in output for output in told) == (verdict["code"] == DROPPED)
    elif verdict["code"] == "policy_denied":
        assert real["error_code"] == "policy_denied" and verdict["reason"].endswith("'desk' tripped.")
    else:
        assert (real["error_code"], real["error"]) == (verdict["code"], verdict["reason"])


@pytest.mark.parametrize(
    ("before", "steps", "after", "reason"),
    [
        (desk, PAYS, lambda k: desk(k, "lookup"), "model:1/call:0/approval ('pay'), which is in its record"),
        (
            with_clerks,
            CLERKS,
            lambda k: desk(k, nested(k, "one", "pay")),
            "does not ask for activity two#0/model:0",
        ),
        (desk, PAYS, lambda k: desk(k, "pay"), "has used the tool or handoff 'lookup', which is gone"),
        (gated, [ask("one", "first")], lambda k: gated(k, parameters=Renamed), "input: Extra inputs"),
    ],
)
def test_a_dropped_call_is_named_with_its_cause(in_mode, before, steps, after, reason):
    stack, replay = in_mode("continue")
    stack.deploy(before)
    stack.script(*steps)
    turn = stack.invoke()
    stack.deploy(after)
    assert reason in replay(turn["execution_id"])["reason"]


def test_a_held_call_that_would_only_wait_for_its_approval_is_not_dropped(in_mode):
    stack, replay = in_mode("continue")
    put(stack, review())
    stack.deploy(lambda kit: desk(kit, handoffs=[agent(kit, "billing")]))
    stack.script(Reply("A risky step.", pay(5), lookup("a"), transfer("billing")))

    assert replay(stack.invoke()["execution_id"])["verdict"] == "ok"


def test_a_new_fault_is_not_taken_for_the_old_one_that_had_its_code(in_mode):
    stack, replay = in_mode("continue")
    stack.deploy(lambda kit: 1 / 0)
    turn = stack.invoke()
    assert replay(turn["execution_id"])["reason"] == "It fails with agent_error, as it did."
    stack.deploy(lambda kit: {}["other"])

    assert "KeyError" in replay(turn["execution_id"])["reason"]


def test_every_ended_turn_is_replayed_on_the_session_that_it_found(in_mode):
    stack, replay = in_mode("fail")
    stack.deploy(with_billing)
    stack.script("Hello.", Fail(400), transfer("billing"), "Billing here.", pay(5), "Bye.")
    turns = [stack.invoke()]
    turns += [stack.invoke(session_id=turns[0]["session_id"]) for _ in range(3)]
    stack.cancel(turns[-1]["execution_id"])
    turns.append(stack.invoke(session_id=turns[0]["session_id"]))
    assert [turn["status"] for turn in turns] == ["completed", "error", "completed", "suspended", "completed"]

    assert [replay(turn["execution_id"])["code"] for turn in turns] == [OK] * 5
    stack.deploy(lambda kit: desk(kit, "ping"))
    codes = [replay(turn["execution_id"])["code"] for turn in turns]
    assert codes == [DIFFERS, OK, DIFFERS, "invalid_state", "invalid_state"]


def test_a_denied_turn_is_not_blamed_on_the_deploy(in_mode):
    stack, replay = in_mode("fail")
    put(stack, guardrail("block", "tool_input"))
    stack.script(lookup(CARD))
    verdict = replay(stack.invoke()["execution_id"])
    assert verdict == {"verdict": "ok", "code": "", "reason": "It fails with policy_denied, as it did."}


def test_a_running_turn_is_replayed_up_to_its_call_in_flight(in_mode):
    stack, replay = in_mode("fail")
    stack.script(Call("hold", {"gate": "g"}), "done")
    execution_id = stack.invoke(wait=False)["execution_id"]
    until(stack.effects)
    assert replay(execution_id)["verdict"] == "ok"
    stack.deploy(reworded)
    assert replay(execution_id)["code"] == DIFFERS
    stack.open_gate("g")
    assert (stack.settled(execution_id)["response"], len(stack.effects())) == ("done", 1)


def test_turns_that_people_have_edited_cut_off_or_taken_from_a_queue_replay(in_mode):
    stack, replay = in_mode("fail")
    stack.deploy(desk)
    stack.script(pay(500), Reply("Half a", Pause()))
    turn = stack.invoke()
    queued = stack.invoke(session_id=turn["session_id"], on_busy="queue", wait=False)
    stack.cancel(queued["execution_id"])
    stack.resume(turn, {turn["interrupts"][0]["id"]: {"confirmed": True, "args": {"amount": 5}}}, wait=False)
    stack.watch(turn["execution_id"]).read_text("Half a")
    stack.cancel(turn["execution_id"])
    until(lambda: stack.activities(turn["execution_id"])[-1]["output"])

    assert [replay(each["execution_id"])["verdict"] for each in (turn, queued)] == ["ok", "ok"]
