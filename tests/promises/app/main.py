"""The app that the checked-in stores were made with. Their turns wait on it as it is, so never edit it."""

import os
from pathlib import Path

from agents import Agent

from agent_engine_sdk_openai_agents import App

app = App(app_name="returns")


def ran(call: str) -> None:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(call, file=ledger)


@app.tool()
def find_order(order_id: str) -> dict:
    """Look an order up."""
    ran(f"find_order {order_id}")
    return {"order_id": order_id, "total": 12.5}


@app.tool(needs_approval=True)
def refund(order_id: str) -> str:
    """Refund an order."""
    ran(f"refund {order_id}")
    return f"Refunded {order_id} to {app.get_current_user_id()} at {app.get_request_context()['shop']}."


@app.tool()
def remember(topic: str, fact: str) -> bool:
    """Remember a fact about the customer."""
    ran(f"remember {topic}")
    return app.memory.save_semantic(label=topic, text=fact).acknowledged


@app.tool()
def recall(question: str) -> list[str]:
    """Find what is known about the customer."""
    return [each.content for each in app.memory.search_semantic(question)]


@app.entrypoint
def build() -> Agent:
    model = app.llm("scripted")
    clerk = Agent(name="clerk", instructions="Settle one order.", model=model, tools=app.tools())
    billing = Agent(name="billing", instructions="Deal with bills.", model=model, tools=app.tools())
    tools = [*app.tools(), clerk.as_tool("ask_clerk", "Have one order settled.")]
    return Agent(name="desk", instructions="Help customers.", model=model, tools=tools, handoffs=[billing])
