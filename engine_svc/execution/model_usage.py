"""Counts what a try of a model call has used and cost, on the try and on its execution."""

from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from engine_svc.execution.context import ExecutionContext
from engine_svc.policies import prices
from engine_svc.store.records import Detail


def count(context: ExecutionContext, model: str, spent: ModelOutput, detail: Detail, answered: bool) -> None:
    """A try that was not `answered` counts only if the provider reported tokens for it."""
    detail.provider, detail.response_model = spent.provider, spent.response_model
    detail.response_id = spent.response_id
    tokens = spent.input_tokens, spent.cached_tokens, spent.output_tokens, spent.reasoning_tokens
    if not (answered or any(tokens)):
        return
    detail.usage, detail.cache_write_tokens = tokens, spent.cache_write_tokens
    detail.cost = prices.cost(context.policies.rules.prices if context.policies else (), model, spent)

    execution = context.journal.execution
    execution.input_tokens += spent.input_tokens
    execution.cached_tokens += spent.cached_tokens
    execution.cache_write_tokens += spent.cache_write_tokens
    execution.output_tokens += spent.output_tokens
    execution.reasoning_tokens += spent.reasoning_tokens
    execution.cost = None if execution.cost is None or detail.cost is None else execution.cost + detail.cost
