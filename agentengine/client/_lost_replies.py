"""Tells from the record whether a request whose reply was lost took effect, or someone else's did."""

import contextlib
from typing import Any

import msgspec

from agentengine._internal.http_api.answers import answer_json
from agentengine._internal.http_api.serializers import parsed
from agentengine.client._results.interrupts import Interrupt
from agentengine.client._results.records import Activity
from agentengine.v1 import agent_service_pb2 as api


def is_own_answer(wait: Interrupt, sent: api.Answer, caller: str) -> bool:
    if wait.answer is None or wait.answered_by != caller:
        return False
    return _recorded(wait.answer) == _recorded(answer_json(sent))


def _recorded(answer: dict[str, Any]) -> dict[str, Any]:
    """The engine may drop an optional field that is empty."""
    return {name: value for name, value in answer.items() if name == "answer" or value not in ("", None)}


def are_own_resolutions(settled: list[Activity], sent: api.RetryExecutionRequest, caller: str) -> bool:
    """`settled` has the calls that have been settled by hand since the retry was first sent."""
    return {each.path for each in settled} == set(sent.resolved) and all(
        each.resolved_by == caller and _has_outcome(each, sent.resolved[each.path]) for each in settled
    )


def _has_outcome(call: Activity, sent: api.Resolution) -> bool:
    if (call.status == "failed") != sent.HasField("error"):
        return False
    if any(match.action == "modify" for match in call.policy_matches):
        # A guardrail has rewritten the text, so it cannot be compared.
        return True
    if sent.HasField("error"):
        return call.error == sent.error
    # A tool's result is recorded as text, so a value that is no string is there as its JSON.
    recorded = [call.output]
    with contextlib.suppress(msgspec.DecodeError, TypeError):
        recorded.append(parsed(call.output))
    return parsed(sent.output_json) in recorded
