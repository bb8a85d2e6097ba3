"""Turns a runtime's `Schedule` for a model call into an activity.

A call that is recorded or in flight is compared with the request, which detects a replay that has diverged. A
new call goes through the dispatcher to `ModelCalls.execute` in `model_calls`.
"""

import asyncio
import functools
import re
from collections.abc import Callable

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.input_deltas import EncodedItems
from agentengine._internal.specs import ModelSpec, is_location
from agentengine._internal.wire.runtime_pb2 import Accepted, Schedule
from engine_svc.execution import hosted_calls, model_responses, waits
from engine_svc.execution.context import Dispatcher, ExecutionContext, ModelCall, Scheduled
from engine_svc.execution.model_responses import parse_spec
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, Detail, digest, now
from engine_svc.store.statuses import ActivityStatus

# The text that the SDK gives a model that calls a tool that its agent does not have.
_NOT_FOUND = re.compile(rb"Tool '([\w-]+)' not found")


class ModelRequests:
    """Matches the requests of an execution's attempts to its model calls, so that each is made only once."""

    def __init__(self, context: ExecutionContext, dispatcher: Dispatcher) -> None:
        self._context, self._dispatcher, self._journal = context, dispatcher, context.journal
        # By path, the calls that this executor has started. A call enters the journal only when it ends.
        self._started: dict[str, Activity] = {}

    def unrecorded(self) -> list[Activity]:
        """Return the model calls that have started and are not in the journal."""
        return [model for path, model in self._started.items() if path not in self._journal.activities]

    async def prepare(
        self, request: Schedule, detail: Detail, scope_items: EncodedItems, accepted: Accepted
    ) -> Scheduled:
        """Prepare a model call. `scope_items` are the input items that follow the committed turns."""
        journal, path = self._journal, request.path
        new_items = items.json_array(request.model.new_items)
        model = journal.activities.get(path) or self._started.get(path)
        if model and model.kind != "model":
            raise TurnError(FailureCode.AGENT_ERROR, f"The runtime asked for {path} as a model call.")
        if model and model.status == ActivityStatus.CANCELLED:
            # The code cancelled this call earlier, and asks for it again.
            await asyncio.shield(journal.forget(model))
            model = None
        if model:
            await self._check_matches_record(model, request, new_items, accepted.continue_on_changed_agent)
        else:
            hosted_calls.check_approvals(journal, new_items)
            hosted_calls.check_approvals(journal, items.json_array([request.model.summary]))
            model = self._started[path] = self._new_call(request, detail, new_items)
        errors_are_fatal = accepted.model_errors_are_fatal and not request.model.may_retry
        call = ModelCall(model, request.model, scope_items, errors_are_fatal)
        return journal.activities.get(path, model), functools.partial(self._advance, call)

    def _new_call(self, request: Schedule, detail: Detail, new_items: bytes) -> Activity:
        model_request, spec = request.model, parse_spec(request.model.spec)
        detail = msgspec.structs.replace(
            detail,
            spec=self._journal.put_blob(model_request.spec),
            history_turns=model_request.history_turns,
            kept_items=model_request.kept_items,
            withheld=model_request.withhold_text or model_request.hidden,
            hidden=model_request.hidden,
        )
        name = spec.llm_id or spec.model or spec.model_at
        model = self._journal.new_activity(request.path, "model", request.scope, name, spec.agent, detail)
        model.started_at, model.input = now(), new_items
        return model

    async def _advance(self, call: ModelCall) -> Activity:
        model = self._journal.activities.get(call.activity.path)
        if model is None:
            return await self._dispatcher.model(call)
        if model.status == ActivityStatus.HELD and waits.is_approved(self._journal, model):
            return await self._release_held(model)
        return model

    async def _release_held(self, model: Activity) -> Activity:
        """Record a held response like any other, because its review has approved it."""
        detail = model.details
        spec = parse_spec(await self._journal.get_blob(detail.spec))
        held = reviews.held_items(model)
        output, calls = await model_responses.process(self._context, model, detail, spec, held)
        values = {"status": ActivityStatus.COMPLETED, "output": output, "detail": msgspec.json.encode(detail)}
        released = msgspec.structs.replace(model, **values)
        await self._journal.record(
            new=calls,
            changed=[(model, values), *hosted_calls.reveal(self._journal, held)],
            events=[] if detail.guarded else model_responses.stream_events(released, calls),
            ended=model if model_responses.is_deliverable(released, calls) else None,
        )
        return model_responses.raise_if_denied(model, calls)

    async def _check_matches_record(
        self, recorded: Activity, request: Schedule, new_items: bytes, may_change: bool
    ) -> None:
        """Raise `TurnError` if a replayed request differs from its record.

        With `may_change`, only the input is compared.
        """
        detail, model_request = recorded.details, request.model
        parts = []
        if not may_change and digest(model_request.spec) != detail.spec:
            parts += _differences(
                parse_spec(await self._journal.get_blob(detail.spec)), parse_spec(model_request.spec)
            )
        advice = "Restore the agent as it was, or set durability.on_changed_agent: continue in agent.yaml."
        same_start = (detail.history_turns, detail.kept_items) == (
            model_request.history_turns,
            model_request.kept_items,
        )
        # The first release recorded no `after`. It ended the Runner for a review, which could change the
        # order of tool outputs.
        in_order = detail.after is not None
        if not (same_start and _inputs_match(recorded.input, new_items, in_order)):
            parts.append("input")
            advice = _advice_on_input(recorded.input, new_items)
        if parts:
            raise TurnError(
                FailureCode.NONDETERMINISTIC,
                f"On replay, activity {recorded.path} of agent {recorded.agent!r} differs from its record "
                f"in its {' and '.join(parts)}. {advice}",
            )


def _fingerprints(encoded: bytes) -> list[bytes]:
    try:
        return [items.fingerprint(item) for item in items.decode(encoded)]
    except (msgspec.DecodeError, AttributeError, TypeError):
        return [encoded]  # The input holds something other than items.


def _inputs_match(recorded: bytes, replayed: bytes, in_order: bool) -> bool:
    if recorded == replayed:
        return True
    old, new = _fingerprints(recorded), _fingerprints(replayed)
    return old == new if in_order else sorted(old) == sorted(new)


def _advice_on_input(recorded: bytes, replayed: bytes) -> str:
    if gone := sorted(set(_NOT_FOUND.findall(replayed)) - set(_NOT_FOUND.findall(recorded))):
        return (
            f"The turn has used the tool or handoff {gone[0].decode()!r}, which is gone. Restore it for now."
        )
    pairs = zip(_fingerprints(recorded), _fingerprints(replayed), strict=False)
    index = next((index for index, (old, new) in enumerate(pairs) if old != new), None)
    where = "The number of items differs" if index is None else f"Its new item {index} differs"
    return (
        f"{where}. Make input filters, input builders and output extractors pure, or move what varies into "
        "a @durable.step, and restore any code that changed."
    )


def _differences(recorded: ModelSpec, replayed: ModelSpec) -> list[str]:
    """Return the names of the parts of the spec that differ, except those that are dynamic."""

    def offered(spec: ModelSpec) -> list[object]:
        # Ignore where the pod finds a tool, because the model is not told that.
        return [
            msgspec.structs.replace(tool, target="")
            if tool.kind == "hosted"
            or (tool.kind == "tool" and not tool.mcp_server and is_location(tool.target))
            else tool
            for tool in spec.tools
        ]

    parts: dict[str, Callable[[ModelSpec], object]] = {
        "instructions": lambda spec: (spec.agent, spec.instructions, spec.prompt),
        "tools": offered,
        "settings": lambda spec: (spec.llm_id, spec.model, spec.settings, spec.output_schema),
    }
    return [
        part
        for part, read_part in parts.items()
        if part not in (*recorded.dynamic, *replayed.dynamic) and read_part(recorded) != read_part(replayed)
    ]
