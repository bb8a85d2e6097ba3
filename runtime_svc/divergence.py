"""Says where a replay has left its record, and how to fix that."""

import string
from collections.abc import Sequence

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.wire.runtime_pb2 import Recorded, Schedule
from runtime_svc.record import Record

# By an activity's kind, what its fingerprint stands for.
_INPUTS = {"model": "other input", "step": "other arguments", "question": "another prompt"}


def explain(record: Record, asked: Sequence[Schedule], instead: str) -> TurnError:
    """`asked` is what the code has scheduled and the engine has not been sent."""
    missing = next((each for each in record.due if each.path in record.unasked), None)
    missing = missing or next(iter(record.unasked.values()), None) or record.due[0]
    new = [each for each in asked if each.path not in record.entries]
    twin = next((each for each in new if each.fingerprint and _stem(each) == _stem(missing)), None)
    if instead:
        instead = f", and {instead} instead"
    elif twin and twin.kind in _INPUTS:
        instead = f", and asks for {twin.path} instead, which is the same call with {_INPUTS[twin.kind]}"
    elif new:
        instead = f", and asks for {new[0].path} instead"
    fix = (
        "Take the time, ids and random numbers from durable.now(), uuid4() and random(), and move whatever "
        "else varies into a @durable.step. If a deploy has changed the code, restore it, and put the change "
        "under durable.patched()."
        if missing.in_workflow
        else "Restore any agent, tool or callback that has changed. Move what varies from one run to the "
        "next, such as the time or a random choice, into a @durable.step."
    )
    name = f" ({missing.name!r})" if missing.name else ""
    return TurnError(
        FailureCode.NONDETERMINISTIC,
        f"On replay, the code does not ask for activity {missing.path}{name}, "
        f"which is in its record{instead}. {fix}",
    )


def _stem(activity: Recorded | Schedule) -> str:
    """The path of its step, wait or run, without the number."""
    return (activity.scope if activity.kind == "model" else activity.path).rstrip(string.digits)
