"""Agents that hand off in each of the SDK's ways."""

import pydantic
from agents import Handoff, handoff
from agents.extensions.handoff_filters import remove_all_tools

from tests.plain.apps.common import Context, lookup, make, remember, see, typed, without_ids


def seated(context: Context, agent):
    return f"You are billing. The seat is {context.context.seat}."


billing = make("billing", remember, instructions=seated)
desk = make("desk", lookup, handoffs=[billing])
billing.handoffs.append(desk)


def take_a_seat(context: Context):
    context.context.seat += 7
    see("on_transfer", context)


class Reason(pydantic.BaseModel):
    why: str
    urgent: bool


async def note_the_reason(context: Context, reason: Reason):
    context.context.notes.append(reason.why)
    see("on_transfer", context, reason=typed(reason))


def only_the_last_message(data):
    kinds = [[type(each).__name__ for each in items] for items in (data.pre_handoff_items, data.new_items)]
    see("on_filter", data.run_context, history=without_ids(data.input_history), items=kinds)
    return data.clone(input_history=data.input_history[-1:], pre_handoff_items=())


def has_notes(context: Context, agent):
    see("is_enabled", context, agent)
    return bool(context.context.notes)


def front(**options):
    return make("front", lookup, remember, handoffs=[handoff(billing, **options)])


calling_back = front(on_handoff=take_a_seat, tool_name_override="escalate", tool_description_override="Up.")
with_input = front(on_handoff=note_the_reason, input_type=Reason)
filtering = front(input_filter=only_the_last_message)
without_tools = front(input_filter=remove_all_tools)
nesting = front(nest_handoff_history=True)
gated = front(is_enabled=has_notes)

refunds = make("refunds")


async def to_refunds(context: Context, arguments: str):
    see("on_invoke_handoff", context, arguments=arguments)
    return refunds


by_hand = make("front", handoffs=[Handoff("route", "Go to refunds.", {}, to_refunds, "refunds")])


def refuse(context: Context):
    raise PermissionError("Billing is closed.")


closed = front(on_handoff=refuse, failure_error_function=lambda context, error: f"No: {error}")
