"""What a release's stores hold. Each function fills a new store through one frozen app.

It returns what the app's callers would keep, such as a response's id, for the tests that continue from there.
"""

import contextlib

from agentengine.client.errors import TurnFailed
from agentengine_testing import Call, Fail, Reply
from tests.support.media import image_part, png
from tests.support.stack import until

FIRST_REQUEST = {
    "message": "Grüß Gott. I never drink coffee.",
    "session_id": "completed",
    "user_id": "ada",
    "idempotency_key": "first",
}
POLICIES = {
    "guardrails": [
        {"name": "cards", "action": "modify", "config": {"match_patterns": [{"value": r"\d{16}"}]}},
        {
            "name": "promises",
            "action": "require_review",
            "config": {"match_patterns": [{"value": "promise"}]},
        },
    ],
    "policies": [{"type": "MAX_EXECUTION_DURATION_MS", "int_value": 600_000}],
}
# These are over 10,000 characters, so an execution's row holds only their start.
LONG_MESSAGE, LONG_ANSWER = 'Grüße, "Emma".\n' * 680, "It is a novel. " * 680 + "Enjoy it."


def returns(app, client):
    """Each session is named for how its last turn stands."""

    def turn(session_id, message, *steps):
        app.provider.script(*steps)
        with contextlib.suppress(TurnFailed):
            client.invoke(message, session_id=session_id, user_id="ada", context={"shop": "Linz"})

    def call(tool, order_id):
        return Call(tool, {"order_id": order_id})

    remember = Call("remember", {"topic": "drinks", "fact": "Never drinks coffee."})
    app.provider.script(remember, Call("transfer_to_billing"), "Noted.")
    client.invoke(**FIRST_REQUEST)
    client.apply_policies(POLICIES)
    turn("approval", "Hello.", "Hello, Ada.")
    turn("approval", "Refund A1.", call("find_order", "A1"), call("refund", "A1"))
    clerk = Call("ask_clerk", {"input": "Settle B2."})
    turn("nested", "Refund B2.", clerk, call("find_order", "B2"), call("refund", "B2"))
    turn("review", "Is C3 on time?", call("find_order", "C3"), Reply("I promise.", call("find_order", "C4")))
    turn("failed", "Where is D5?", call("find_order", "D5"), Fail(400))
    return {}


def library(app, client):
    """Each session is named for what it holds. The receiver takes none of the webhook's deliveries."""

    def turn(session_id, message, *steps, **options):
        app.provider.script(*steps)
        with contextlib.suppress(TurnFailed):
            return client.invoke(message, session_id=session_id, user_id="ada", **options)

    def lend(title):
        return Call("lend", {"title": title})

    def waive(amount):
        return Call("waive_fine", {"amount": amount})

    ada, image = {"name": "Ada"}, image_part(png())
    client.apply_policies({"prices": [{"model": "gpt-5.6-luna", "input": 2, "output": 8}]})

    thought = Reply(lend("Emma"), reasoning="The cover says Emma.")
    turn("content", "", thought, "It is yours.", content=["This one.", image], context=ada)
    turn("content", LONG_MESSAGE, LONG_ANSWER)

    # The first failed turn has joined the conversation, and the second has yet to.
    turn("failed", "Lend me Ulysses.", lend("Ulysses"), Fail(400), context=ada)
    turn("failed", "Did that work?", "It did.")
    turn("failed", "Lend me Beloved.", lend("Beloved"), Fail(400))

    turn("summary", "I like sea stories.", Reply("Noted.", usage={"input_tokens": 20_000}))
    turn("summary", "Any ideas?", "The member likes the sea.", "Try Moby-Dick.")

    turn("queue", "Lend me Dune, and waive 3.", lend("Dune"), waive(3), context=ada)
    turn("queue", "What do I have?", on_busy="queue", wait=False)

    # The first edited call has run. The second has not, since the call beside it still waits.
    waiting = turn("edited", "Waive 9.", waive(9), "I waived 4.", context=ada)
    client.approve(waiting, "Half is enough.", args={"amount": 4}, on_behalf_of="dana")
    waiting = turn("edited", "Waive 8 and 1.", Reply(waive(8), waive(1)))
    client.approve(waiting.interrupts[0], args={"amount": 5})

    app.provider.script(lend("Kim"), "Kim is yours.", waive(2), lend("Ivanhoe"), "Ivanhoe is yours.")
    messages = [{"role": "user", "content": "Lend me Kim."}]
    chat = app.post("/v1/chat/completions", model="library", messages=messages, user="bo")
    response = app.post("/v1/responses", model="library", input="Waive 2.", user="cy").json()
    events = app.run_thread("first", "Lend me Ivanhoe.", state={"name": "Di"})
    assert events[-1]["type"] == "RUN_FINISHED", events

    # A turn has waited four times, and each of those events gets one try.
    until(lambda: [each.tries for each in client.list_webhook_deliveries()] == [1] * 4)
    return {
        "image": image["image_url"],
        "chat session": chat.headers["X-Session-ID"],
        "response": response,
        "events": app.events_by_id(),
    }


def press(app, client):
    """Each session is named for what its turn waits for. The schedule's first turn waits for an answer."""

    def start(session_id):
        app.provider.script("Cheap.", when="For tea")
        app.provider.script("Bitter.", when="Against tea")
        app.provider.script("Tea is served.")
        return client.invoke(input={"topic": "tea"}, session_id=session_id, user_id="ada")

    def signal(turn):
        client.signal(turn.execution_id, "printed", 40, idempotency_key="printer")

    start("question")
    signal(start("early-signal"))
    client.reply(start("signal").interrupts[0], "red")
    signal(turn := start("timer"))
    client.reply(turn.interrupts[0], "red")
    until(lambda: list(client.list_executions(user_id="ops", status="suspended")))
    return {}


# By the folder of the frozen app.
FILLERS = {"app": returns, "plain_app": library, "workflow_app": press}
