"""A bookshop's help desk. This is plain Agents SDK code, so `Runner.run` can run it too."""

import os
from dataclasses import dataclass, field

from agents import Agent, RunContextWrapper, function_tool

from bookshop import orders


@dataclass
class Visit:
    """The run context. A request can set its fields, tools can change them, and the session keeps them."""

    language: str = "English"
    checked_orders: list[str] = field(default_factory=list)


@function_tool
def look_up_order(ctx: RunContextWrapper[Visit], order_id: str) -> str:
    """Give an order's book, its price, and how much of that can be refunded.

    Args:
        order_id: The order's number, such as B-1001.
    """
    orders.record("look_up_order", order_id)
    if not (order := orders.ORDERS.get(order_id)):
        return f"There is no order {order_id}."
    if order_id not in ctx.context.checked_orders:
        ctx.context.checked_orders.append(order_id)
    return f"{order['title']}, ${order['price']:.2f}. Up to ${orders.refundable(order_id):.2f} is refundable."


@function_tool
def track_parcel(order_id: str) -> str:
    """Say where an order's parcel is.

    Args:
        order_id: The order's number, such as B-1001.
    """
    orders.record("track_parcel", order_id)
    order = orders.ORDERS.get(order_id)
    return order["parcel"] if order else f"There is no order {order_id}."


# The turn waits here until a person answers, even across a restart or a deploy.
@function_tool(needs_approval=True)
def refund_order(ctx: RunContextWrapper[Visit], order_id: str, amount: float) -> str:
    """Refund all or part of an order that you have looked up.

    Args:
        order_id: The order's number, such as B-1001.
        amount: How many dollars to pay back.
    """
    if order_id not in ctx.context.checked_orders:
        return "Nothing was refunded. Look the order up first."
    if not 0 < amount <= (most := orders.refundable(order_id)):
        return f"Nothing was refunded. The amount must be above zero, and at most ${most:.2f}."
    orders.record("refund_order", order_id, refunded=amount)
    return f"Refunded ${amount:.2f}."


def instructions(ctx: RunContextWrapper[Visit], agent: Agent[Visit]) -> str:
    return (
        f"You are a bookshop's help desk. Answer briefly, in {ctx.context.language}. Take every fact about "
        "an order from your tools. When a book came damaged, look the order up and refund it in full."
    )


help_desk = Agent[Visit](
    name="help_desk",
    instructions=instructions,
    model=os.environ.get("OPENAI_MODEL") or "{{model}}",
    tools=[look_up_order, track_parcel, refund_order],
)
