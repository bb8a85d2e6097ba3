"""Prices a model call by the operator's own prices, which override the tool pod's list prices."""

from collections.abc import Sequence
from decimal import Decimal

from agentengine._internal import money
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from engine_svc.policies.document import Price


def cost(prices: Sequence[Price], model: str, output: ModelOutput) -> int | None:
    """Return what a call of `model` cost, in nanodollars, or None if that is unknown.

    The most specific of the matching `prices` applies. If none matches, the pod's figure does.
    """
    matching = [
        each
        for each in prices
        if each.model in (model, output.response_model)
        and (not each.provider or each.provider.lower() == output.provider.lower())
        and (not each.above_input_tokens or output.input_tokens > each.above_input_tokens)
    ]
    if not matching:
        return output.cost if output.HasField("cost") else None
    price = max(
        matching, key=lambda each: (each.model == model, bool(each.provider), each.above_input_tokens)
    )
    # A provider that counts no tokens has still done work, so only a free model's cost is then known.
    if not (output.input_tokens or output.output_tokens) and (price.input or price.output):
        return None
    uncached = max(0, output.input_tokens - output.cached_tokens - output.cache_write_tokens)
    parts = (
        (uncached, price.input),
        (output.cached_tokens, price.input if price.cached_input is None else price.cached_input),
        (output.cache_write_tokens, price.input if price.cache_write is None else price.cache_write),
        (output.output_tokens, price.output),
    )
    return money.cost_of_call(sum((tokens * Decimal(str(rate)) for tokens, rate in parts), Decimal()) / 10**6)
