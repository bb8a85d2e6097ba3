"""Decides, from what the engine recorded, whether a request whose reply was lost took effect.

Another caller may have answered the same interrupt or retried the same turn, so the content is compared too.
"""

import contextlib
from typing import Any

import msgspec

from agentengine._internal.http_api.answers import answer_json
from agentengine._internal.http_api.serializers import parse_json_field
from agentengine.client._results.interrupts import Interrupt
from agentengine.client._results.records import Activity
from agentengine.v1 import agent_service_pb2 as api


def is_own_answer(interrupt: Interrupt, sent: api.Answer, caller: str) -> bool:
    """Return whether the interrupt's recorded answer is the one that this caller sent."""
    if interrupt.answer is None or interrupt.answered_by != caller:
        return False
    return _without_empty_fields(interrupt.answer) == _without_empty_fields(answer_json(sent))


def _without_empty_fields(answer: dict[str, Any]) -> dict[str, Any]:
    """Return the answer without its empty optional fields, because the engine may drop those."""
    return {name: value for name, value in answer.items() if name == "answer" or value not in ("", None)}


def are_own_resolutions(resolved: list[Activity], sent: api.RetryExecutionRequest, caller: str) -> bool:
    """Return whether the calls were resolved by this caller, and exactly as its retry asked.

    `resolved` has the calls that anyone has resolved by hand since the retry was first sent.
    """
    return {each.path for each in resolved} == set(sent.resolved) and all(
        each.resolved_by == caller and _has_outcome(each, sent.resolved[each.path]) for each in resolved
    )


def _has_outcome(call: Activity, sent: api.Resolution) -> bool:
    """Return whether the call's recorded outcome is the one that was sent."""
    if (call.status == "failed") != sent.HasField("error"):
        return False
    if any(match.action == "modify" for match in call.policy_matches):
        # A guardrail has rewritten the text, so it cannot be compared.
        return True
    if sent.HasField("error"):
        return call.error == sent.error
    # A tool's result is recorded as text, so a value that is not a string is recorded as its JSON.
    recorded = [call.output]
    with contextlib.suppress(msgspec.DecodeError, TypeError):
        recorded.append(parse_json_field(call.output))
    return parse_json_field(sent.output_json) in recorded
