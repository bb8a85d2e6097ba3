"""A runtime's request for a model call: checked against its record and replayed, joined, or begun."""

import asyncio
import functools
import re
from collections.abc import Callable

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.input_deltas import Items
from agentengine._internal.specs import ModelSpec, is_location
from agentengine._internal.wire.runtime_pb2 import Accepted, Schedule
from engine_svc.execution import hosted_calls, model_responses, waits
from engine_svc.execution.context import Dispatch, ExecutionContext, ModelCall
from engine_svc.execution.model_responses import parse_spec
from engine_svc.execution.scheduling import Scheduled
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, Detail, digest, now
from engine_svc.store.statuses import Status

# What the SDK tells a model that calls a tool which its agent lacks.
_NOT_FOUND = re.compile(rb"Tool '([\w-]+)' not found")


class ModelRequests:
    """The model calls of one execution, across its attempts."""

    def __init__(self, context: ExecutionContext, dispatch: Dispatch) -> None:
        self._context, self._dispatch, self._journal = context, dispatch, context.journal
        # A model call is in the journal only once it has ended.
        self._begun: dict[str, Activity] = {}

    def unrecorded(self) -> list[Activity]:
        return [model for path, model in self._begun.items() if path not in self._journal.activities]

    async def request(
        self, request: Schedule, detail: Detail, scope_items: Items, accepted: Accepted
    ) -> Scheduled:
        """`scope_items` is the input after the history."""
        journal, path = self._journal, request.path
        new_items = items.json_array(request.model.new_items)
        model = journal.activities.get(path) or self._begun.get(path)
        if model and model.kind != "model":
            raise TurnError(FailureCode.AGENT_ERROR, f"The runtime asked for {path} as a model call.")
        if model and model.status == Status.CANCELLED:
            # The code had given it up, and now wants it after all.
            await asyncio.shield(journal.forget(model))
            model = None
        if model:
            await self._check_same(model, request, new_items, accepted.continue_on_changed_agent)
        else:
            hosted_calls.check_approvals(journal, new_items)
            hosted_calls.check_approvals(journal, items.json_array([request.model.summary]))
            model = self._begun[path] = self._new_call(request, detail, new_items)
        errors_are_fatal = accepted.model_errors_are_fatal and not request.model.may_retry
        call = ModelCall(model, request.model, scope_items, errors_are_fatal)
        return journal.activities.get(path, model), functools.partial(self._advance, call)

    def _new_call(self, request: Schedule, detail: Detail, new_items: bytes) -> Activity:
        given, spec = request.model, parse_spec(request.model.spec)
        detail = msgspec.structs.replace(
            detail,
            spec=self._journal.put_blob(given.spec),
            history_turns=given.history_turns,
            kept_items=given.kept_items,
            withheld=given.withhold_text or given.hidden,
            hidden=given.hidden,
        )
        name = spec.llm_id or spec.model or spec.model_at
        model = self._journal.new_activity(request.path, "model", request.scope, name, spec.agent, detail)
        model.started_at, model.input = now(), new_items
        return model

    async def _advance(self, call: ModelCall) -> Activity:
        model = self._journal.activities.get(call.activity.path)
        if model is None:
            return await self._dispatch.model(call)
        if model.status == Status.HELD and waits.is_approved(self._journal, model):
            return await self._release(model)
        return model

    async def _release(self, model: Activity) -> Activity:
        """Record a held response as any other, now that it has been approved."""
        detail = model.details
        spec = parse_spec(await self._journal.get_blob(detail.spec))
        held = reviews.held_items(model)
        output, calls = await model_responses.read(self._context, model, detail, spec, held)
        values = {"status": Status.COMPLETED, "output": output, "detail": msgspec.json.encode(detail)}
        released = msgspec.structs.replace(model, **values)
        await self._journal.record(
            new=calls,
            changed=[(model, values), *hosted_calls.revealed(self._journal, held)],
            events=[] if detail.guarded else model_responses.events(released, calls),
            ended=model if model_responses.may_go_on(released, calls) else None,
        )
        return model_responses.unless_denied(model, calls)

    async def _check_same(
        self, known: Activity, request: Schedule, new_items: bytes, may_change: bool
    ) -> None:
        """`may_change` lets all but the input differ."""
        detail, given = known.details, request.model
        parts = []
        if not may_change and digest(given.spec) != detail.spec:
            parts += _differences(
                parse_spec(await self._journal.get_blob(detail.spec)), parse_spec(given.spec)
            )
        advice = "Restore the agent as it was, or set durability.on_changed_agent: continue in agent.yaml."
        same_start = (detail.history_turns, detail.kept_items) == (given.history_turns, given.kept_items)
        # The first release stopped the Runner for a review, which could change the order of tool outputs.
        in_order = detail.after is not None
        if not (same_start and _say_the_same(known.input, new_items, in_order)):
            parts.append("input")
            advice = _advice_on_input(known.input, new_items)
        if parts:
            raise TurnError(
                FailureCode.NONDETERMINISTIC,
                f"On replay, activity {known.path} of agent {known.agent!r} differs from its record in its "
                f"{' and '.join(parts)}. {advice}",
            )


def _fingerprints(encoded: bytes) -> list[bytes]:
    try:
        return [items.fingerprint(item) for item in items.decode(encoded)]
    except (msgspec.DecodeError, AttributeError, TypeError):
        return [encoded]  # it holds something other than items


def _say_the_same(recorded: bytes, replayed: bytes, in_order: bool) -> bool:
    if recorded == replayed:
        return True
    then, today = _fingerprints(recorded), _fingerprints(replayed)
    return then == today if in_order else sorted(then) == sorted(today)


def _advice_on_input(recorded: bytes, replayed: bytes) -> str:
    if gone := sorted(set(_NOT_FOUND.findall(replayed)) - set(_NOT_FOUND.findall(recorded))):
        return (
            f"The turn has used the tool or handoff {gone[0].decode()!r}, which is gone. Restore it for now."
        )
    pairs = zip(_fingerprints(recorded), _fingerprints(replayed), strict=False)
    index = next((index for index, (then, today) in enumerate(pairs) if then != today), None)
    where = "The number of items differs" if index is None else f"Its new item {index} differs"
    return (
        f"{where}. Make input filters, input builders and output extractors pure, or move what varies into "
        "a @durable.step, and restore any code that changed."
    )


def _differences(recorded: ModelSpec, replayed: ModelSpec) -> list[str]:
    def offered(spec: ModelSpec) -> list[object]:
        # Where the pod finds a tool is no part of what the model was offered.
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
        for part, of in parts.items()
        if part not in (*recorded.dynamic, *replayed.dynamic) and of(recorded) != of(replayed)
    ]
