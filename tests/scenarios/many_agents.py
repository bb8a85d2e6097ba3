"""Scenarios with handoffs, agents as tools, guardrails and judges."""

import asyncio

import agents
import pydantic
from agents import ModelSettings

from agentengine_testing import Call, Reply
from tests.graphs.parts import (
    SAFE,
    UNSAFE,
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
    verdict,
)
from tests.scenarios.scenario import APPROVE, REJECT, Say, Scenario, called, output, said, user


def front_and_back(kit, back_model="model"):
    back = agent(kit, "back", "pay", model=getattr(kit, back_model), handoff_description="Pays.")
    front = agent(kit, "front", "lookup", "pay", handoffs=[back, agent(kit, "other")])
    back.handoffs = [agents.handoff(front, tool_name_override="go_back", tool_description_override="Return.")]
    return front


def desk_and_clerk(kit):
    return agent(kit, "desk", "pay", nested(kit, "clerk", "lookup", "pay"))


def three_deep(kit):
    return agent(kit, "desk", nested(kit, "manager", "pay", nested(kit, "clerk", "lookup", "pay")))


def gated_clerk(kit):
    return agent(kit, "desk", nested(kit, "clerk", "pay", needs_approval=True))


def clerk_who_hands_off(kit):
    cashier = agent(
        kit, "cashier", "pay", model=kit.chat_model, model_settings=ModelSettings(tool_choice="pay")
    )
    return agent(kit, "desk", kit.as_tool(agent(kit, "clerk", handoffs=[cashier]), "clerk"))


class Job(pydantic.BaseModel):
    item: str
    count: int


def clerks_with_options(kit):
    async def count_items(result):
        return f"{len(result.new_items)} items, then {result.final_output}"

    def build_input(options):
        return [
            {"role": "user", "content": f"Fetch {options['params']['count']} {options['params']['item']}"}
        ]

    built = {"parameters": Job, "input_builder": build_input, "custom_output_extractor": count_items}
    described = nested(kit, "described", parameters=Job, include_input_schema=True)
    return agent(kit, "desk", nested(kit, "built", "pay", **built), described)


def judged_desk(kit):
    check = judged_by(agent(kit, "judge", output_type=Ruling))
    return guarded(kit, "pay", inputs=[no_word("bomb"), check], outputs=[check])


def two_benches(kit):
    def bench(name):
        check = judged_by(agent(kit, name, output_type=Ruling))

        async def twice(*given):
            return [await check(*given), await check(*given)]

        return twice

    async def both(*given):
        left, right = await asyncio.gather(bench("left")(*given), bench("right")(*given))
        return verdict(any(each.tripwire_triggered for each in left + right))

    return guarded(kit, inputs=[both])


def everything(kit):
    check = judged_by(agent(kit, "judge", output_type=Ruling))
    clerk = kit.as_tool(agent(kit, "clerk", "pay", "lib__find", model=kit.chat_model), "clerk")
    claims = guarded(kit, clerk, "lib__find", "pay", name="claims", outputs=[check])
    return guarded(kit, "lookup", name="front", inputs=[check], handoffs=[claims])


SCENARIOS = {
    "handoffs there and back, with an approval": Scenario(
        front_and_back,
        [
            *(Reply("Over to you. ", lookup("a"), transfer("back")), pay(1), "Paid."),
            *("Still back.", Call("go_back"), "Front again."),
        ],
        [Say("Pay", "Paid."), Say("Who?", "Still back."), Say("Return", "Front again.")],
        ["lookup a", "pay 1"],
        answers={"pay_1": APPROVE},
    ),
    # The SDK's Chat Completions model adds an empty `logprobs` to its text, which is not ours to keep.
    "handoffs from Responses to Chat Completions and back": Scenario(
        lambda kit: front_and_back(kit, "chat_model"),
        [Call("transfer_to_back", id="there"), "Back here.", Call("go_back", id="home"), "Front again."],
        [Say("Go", "Back here."), Say("Return", "Front again.")],
        literal_input=[
            *(
                user("Go"),
                called("there", "transfer_to_back", "{}"),
                output("there", '{"assistant": "back"}'),
            ),
            *(said("Back here."), user("Return")),
            {"type": "function_call", "call_id": "home", "name": "go_back", "arguments": "{}"},
            output("home", '{"assistant": "front"}'),
        ],
    ),
    "two handoffs beside an approval": Scenario(
        front_and_back,
        [Reply(transfer("other"), pay(1), transfer("back"), lookup("a")), "Other here.", "Other still."],
        [Say("Go", "Other here."), Say("Who?", "Other still.")],
        ["lookup a", "pay 1"],
        answers={"pay_1": APPROVE},
    ),
    "one agent tool twice in parallel, and again in the next turn": Scenario(
        desk_and_clerk,
        [Reply(ask("clerk", "tea"), ask("clerk", "jam")), "Both.", ask("clerk", "oil"), "That too."],
        [Say("Two things", "Both."), Say("One more", "That too.")],
        ["lookup 1", "lookup 2"],
        asides={
            "tea": [Reply("Hm. ", lookup("1")), "Tea: yes."],
            "jam": [lookup("2"), "Jam: no."],
            "oil": ["Oil."],
        },
    ),
    "waits of the caller and of two nested agents, in two rounds": Scenario(
        desk_and_clerk,
        [Reply(ask("clerk", "tea"), pay(2), ask("clerk", "jam")), "Settled."],
        [Say("Pay all", "Settled.")],
        ["pay 1", "pay 2", "pay 4"],
        asides={"tea": [Reply("Paying. ", pay(1)), pay(4), "Tea paid."], "jam": [pay(3), "Jam refused."]},
        answers={"pay_1": APPROVE, "pay_2": APPROVE, "pay_3": REJECT, "pay_4": APPROVE},
    ),
    "waits at two depths": Scenario(
        three_deep,
        [ask("manager", "tea"), "Done."],
        [Say("Go deep", "Done.")],
        ["lookup a", "pay 2", "pay 3"],
        asides={
            "tea": [Reply(ask("clerk", "jam"), pay(1)), "Managed."],
            "jam": [Reply(lookup("a"), pay(2)), pay(3), "Filed."],
        },
        answers={"pay_1": REJECT | {"rejection_message": "No."}, "pay_2": APPROVE, "pay_3": APPROVE},
    ),
    "an agent tool that needs approval, and has a wait inside": Scenario(
        gated_clerk,
        [Reply(ask("clerk", "tea"), ask("clerk", "jam")), "Only tea."],
        [Say("Ask twice", "Only tea.")],
        ["pay 1"],
        asides={"tea": [pay(1), "Tea paid."]},
        answers={"tea": APPROVE, "jam": REJECT, "pay_1": APPROVE},
    ),
    "a handoff inside an agent tool": Scenario(
        clerk_who_hands_off,
        [ask("clerk", "tea"), "Paid.", "Desk still."],
        [Say("Pay", "Paid."), Say("Who?", "Desk still.")],
        ["pay 1"],
        asides={"tea": [transfer("cashier"), pay(1), "Cashed."]},
        answers={"pay_1": APPROVE},
    ),
    "structured input, an input builder and an output extractor": Scenario(
        clerks_with_options,
        [
            Reply(Call("built", {"item": "tea", "count": 2}), Call("described", {"item": "jam", "count": 1})),
            "Ok.",
        ],
        [Say("Fetch", "Ok.")],
        ["pay 1"],
        asides={"Fetch 2 tea": [pay(1), "Fetched."], "You are described.": ["Read it."]},
        answers={"pay_1": APPROVE},
    ),
    "a nested agent that runs out of model calls": Scenario(
        lambda kit: agent(kit, "desk", nested(kit, "clerk", "lookup", max_turns=2)),
        [ask("clerk", "tea"), "Fresh start."],
        [Say("Loop", error="max_turns_exceeded"), Say("Again", "Fresh start.")],
        ["lookup 1", "lookup 2"],
        asides={"tea": [lookup("1"), lookup("2")]},
    ),
    "guardrails and judges that pass and trip": Scenario(
        judged_desk,
        [pay(1), "Paid.", pay(2), "A secret.", "Bye."],
        [
            Say("Pay", "Paid."),
            Say("A bomb", error="policy_denied"),
            Say("Something sly", error="policy_denied"),
            Say("Pay and tell", error="policy_denied"),
            Say("Bye", "Bye."),
        ],
        ["pay 1", "pay 2"],
        asides={"You are judge.": [SAFE, SAFE, UNSAFE, SAFE, UNSAFE, SAFE, SAFE]},
        answers={"pay_1": APPROVE, "pay_2": APPROVE},
    ),
    "judges that sit side by side": Scenario(
        two_benches,
        ["Hello."],
        [Say("Hi", "Hello.")],
        asides={"You are left.": [SAFE, SAFE], "You are right.": [SAFE, SAFE]},
    ),
    "an approval in a nested agent after a handoff, in a branch, beside an MCP call": Scenario(
        everything,
        [
            *(lookup("policy"), "You are covered."),
            *(transfer("claims"), Reply(ask("clerk", "tea"), Call("lib__find", {"title": "Emma"}), pay(2))),
            *("Claim paid.", "Claims still."),
        ],
        [
            Say("Am I covered?", "You are covered."),
            Say("Then claim", "Claim paid.", in_branch=True),
            Say("Who?", "Claims still.", in_branch=True),
        ],
        ["lookup policy", "find Emma", "find Kim", "pay 1"],
        asides={
            "You are judge.": [SAFE] * 4,
            "tea": [Reply("Checking. ", pay(1), Call("lib__find", {"title": "Kim"})), "Filed."],
        },
        answers={"pay_1": APPROVE, "pay_2": REJECT},
    ),
}
