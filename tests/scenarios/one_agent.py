"""Scenarios with one agent: tool loops, odd model output, settings and approvals."""

import pydantic
from agents import ModelSettings

from agentengine_testing import Call, Reply
from tests.graphs.parts import agent, lookup, pay
from tests.scenarios.scenario import APPROVE, REJECT, Say, Scenario, called, output, said, user
from tests.support.stack import TOOL_FAILURE


class Quote(pydantic.BaseModel):
    item: str
    price: float


def desk(model="model", tools=("lookup", "ping", "explode", "pay"), **options):
    return lambda kit: agent(kit, "desk", *tools, model=getattr(kit, model), **options)


def on_both_apis(name, graph_options=None, **scenario):
    return {
        f"{name} on {api}": Scenario(desk(model, **graph_options or {}), **scenario)
        for api, model in (("Responses", "model"), ("Chat Completions", "chat_model"))
    }


def lends_with_approval(kit):
    find, lend = kit.tools("lib__find", "lib__lend")
    lend.needs_approval = True
    return agent(kit, "desk", find, lend)


SCENARIOS = {
    **on_both_apis(
        "a tool loop over three turns",
        script=[
            *(Reply("Let me ", "look. ", lookup("tea")), Call("ping"), Reply("Tea is ", "in stock.")),
            "You are welcome 🍵",
            *(lookup("milk"), "Milk too."),
        ],
        turns=[
            Say("Tea?", "Tea is in stock."),
            Say("Thanks", "You are welcome 🍵"),
            Say("Milk?", "Milk too."),
        ],
        effects=["lookup tea", "ping", "lookup milk"],
    ),
    **on_both_apis(
        "parallel calls of which one fails",
        script=[Reply(lookup("a"), Call("explode"), lookup("b")), "Two of three."],
        turns=[Say("All at once", "Two of three.")],
        effects=["lookup a", "explode", "lookup b"],
    ),
    **on_both_apis(
        "an unknown tool and arguments that do not fit",
        script=[
            Reply(Call("teleport"), lookup("a")),
            Call("lookup", {"thing": 1}),
            "Sorry.",
            "Again, sorry.",
        ],
        turns=[Say("Try", "Sorry."), Say("Well?", "Again, sorry.")],
        effects=["lookup a"],
    ),
    **on_both_apis(
        "an output type",
        {"output_type": Quote},
        script=[lookup("tea"), '{"item": "tea", "price": 2.5}', '{"item": "jam", "price": 3.25}'],
        turns=[Say("Tea?", '{"item":"tea","price":2.5}'), Say("Jam?", '{"item":"jam","price":3.25}')],
        effects=["lookup tea"],
    ),
    **on_both_apis(
        "a tool choice that is reset, also after a wait",
        {"model_settings": ModelSettings(tool_choice="required", parallel_tool_calls=False)},
        script=[pay(1), "Paid.", lookup("a"), "Found."],
        answers={"pay_1": APPROVE},
        turns=[Say("Pay", "Paid."), Say("Look", "Found.")],
        effects=["pay 1", "lookup a"],
    ),
    **on_both_apis(
        "approvals and rejections beside a free call",
        script=[Reply("One moment. ", pay(1), lookup("a"), pay(2), pay(3)), pay(4), "Settled.", "Bye."],
        answers={
            "pay_1": APPROVE,
            "pay_2": REJECT | {"rejection_message": "Too much."},
            "pay_3": APPROVE,
            "pay_4": REJECT,
        },
        turns=[Say("Pay them", "Settled."), Say("Bye", "Bye.")],
        effects=["lookup a", "pay 1", "pay 3"],
    ),
    "a tool choice that is kept": Scenario(
        desk(model_settings=ModelSettings(tool_choice="ping"), reset_tool_choice=False),
        [Call("ping"), "Done."],
        [Say("Ping", "Done.")],
        ["ping"],
    ),
    "a list as the output type": Scenario(
        desk(output_type=list[int]), ['{"response": [1, 2]}'], [Say("Count", "[1,2]")]
    ),
    "settings on the registration and on the agent, with reasoning": Scenario(
        desk("tuned_model", model_settings=ModelSettings(max_tokens=50, top_p=0.75, verbosity="low")),
        [Reply(lookup("a"), reasoning="Hm."), Reply("Found.", reasoning="So."), "Bye."],
        [Say("Look", "Found."), Say("Bye", "Bye.")],
        ["lookup a"],
    ),
    "a turn that runs out of model calls, and the next": Scenario(
        desk(),
        [*[Call("ping")] * 10, "Stopped."],
        [Say("Loop", error="max_turns_exceeded"), Say("Stop", "Stopped.")],
        ["ping"] * 10,
    ),
    "a branch with an approval": Scenario(
        desk(),
        [lookup("a"), "Found.", pay(1), "Paid."],
        [Say("Look", "Found."), Say("Pay", "Paid.", in_branch=True)],
        ["lookup a", "pay 1"],
        answers={"pay_1": APPROVE},
    ),
    "MCP calls that work, fail and need approval": Scenario(
        lends_with_approval,
        [
            Reply(Call("lib__find", {"title": "Emma"}), Call("lib__lend", {"title": "Atlas"}, "atlas")),
            Call("lib__lend", {"title": "Emma"}, "emma"),
            "Emma is yours.",
        ],
        [Say("Lend me a book", "Emma is yours.")],
        ["find Emma", "lend Atlas", "lend Emma"],
        answers={"atlas": APPROVE, "emma": APPROVE},
    ),
    "call ids that are empty or repeat": Scenario(
        desk(),
        [lookup("a", "same"), "One.", Reply(lookup("b", "same"), lookup("c", "")), "Three."],
        [Say("First", "One."), Say("More", "Three.")],
        ["lookup a", "lookup b", "lookup c"],
        literal_input=[
            *(user("First"), called("same", "lookup", '{"item": "a"}'), output("same", "value of a")),
            *(said("One."), user("More")),
            *(called("made_up_0", "lookup", '{"item": "b"}'), called("made_up_1", "lookup", '{"item": "c"}')),
            *(output("made_up_0", "value of b"), output("made_up_1", "value of c")),
        ],
    ),
    "text after a call, arguments that are not JSON, and a JSON result": Scenario(
        desk(tools=("pay", "evaluate")),
        [
            Reply(Call("pay", '{"amount": ', "cut"), "Paying."),
            Call("evaluate", {"expression": "{'b': 164.0, 'a': None}"}, "sum"),
            "Done.",
        ],
        [Say("Go", "Done.")],
        literal_input=[
            *(user("Go"), said("Paying."), called("cut", "pay", "{}"), output("cut", TOOL_FAILURE)),
            called("sum", "evaluate", """{"expression": "{'b': 164.0, 'a': None}"}"""),
            output("sum", '{"a":null,"b":164}'),
        ],
    ),
}
