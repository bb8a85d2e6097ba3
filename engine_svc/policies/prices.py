"""The operator's own prices, which come before the list prices that the tool pod applies."""

from collections.abc import Sequence
from decimal import Decimal

from agentengine._internal import money
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from engine_svc.policies.document import Price


def cost(prices: Sequence[Price], model: str, spent: ModelOutput) -> int | None:
    """What a call of `model` cost, in nanodollars. None if that is unknown."""
    fitting = [
        each
        for each in prices
        if each.model in (model, spent.response_model)
        and each.provider in (None, spent.provider)
        and (not each.above_input_tokens or spent.input_tokens > each.above_input_tokens)
    ]
    if not fitting:
        return spent.cost if spent.HasField("cost") else None
    price = max(fitting, key=lambda each: (each.model == model, bool(each.provider), each.above_input_tokens))
    # A provider that counts no tokens has still done work, so only a free model's cost is then known.
    if not (spent.input_tokens or spent.output_tokens) and (price.input or price.output):
        return None
    uncached = max(0, spent.input_tokens - spent.cached_tokens - spent.cache_write_tokens)
    parts = (
        (uncached, price.input),
        (spent.cached_tokens, price.input if price.cached_input is None else price.cached_input),
        (spent.cache_write_tokens, price.input if price.cache_write is None else price.cache_write),
        (spent.output_tokens, price.output),
    )
    return money.cost_of_call(sum((tokens * Decimal(str(rate)) for tokens, rate in parts), Decimal()) / 10**6)
