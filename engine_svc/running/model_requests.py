"""A runtime's request for a model call: checked against its record and replayed, joined, or begun."""

import asyncio
import functools
import re
from collections.abc import Sequence

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.items import Item, json_array, meaning
from agentengine._internal.specs import ModelSpec
from agentengine._internal.wire.runtime_pb2 import ModelRequest
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from engine_svc.running import responses
from engine_svc.running.parts import Dispatch, Parts
from engine_svc.running.responses import parse_spec
from engine_svc.store.records import Activity, Detail, digest, now

# What the SDK tells a model that calls a tool which its agent lacks.
_NOT_FOUND = re.compile(rb"Tool '([\w-]+)' not found")


class ModelRequests:
    def __init__(self, parts: Parts, dispatch: Dispatch) -> None:
        self._parts, self._dispatch = parts, dispatch
        self._journal, self._work = parts.journal, parts.work
        # A model call is in the journal only once it has ended.
        self._begun: dict[str, Activity] = {}

    async def request(
        self, request: ModelRequest, scope_items: Sequence[bytes], may_change: bool
    ) -> Activity | asyncio.Task[Activity]:
        """`scope_items` is the input after the history. `may_change` lets all but the input differ."""
        path = responses.in_scope(request.scope, f"model:{request.ordinal}")
        new_items = json_array(request.new_items)
        known = self._journal.activities.get(path) or self._begun.get(path)
        if known:
            await self._check_same(known, request, new_items, may_change)
            if path in self._journal.activities:
                return self._journal.activities[path]
        else:
            spec = parse_spec(request.spec)
            detail = Detail(
                spec=self._journal.keep(request.spec),
                history_turns=request.history_turns,
                kept_items=request.kept_items,
                withheld=request.withhold_text,
            )
            known = self._begun[path] = Activity(
                execution_id=self._journal.execution.id,
                path=path,
                position=self._journal.next_position(),
                scope=request.scope,
                kind="model",
                name=spec.llm_id,
                agent=spec.agent,
                started_at=now(),
                detail=msgspec.json.encode(detail),
                input=new_items,
            )
        return self._work.join(known, functools.partial(self._dispatch.model, known, request, scope_items))

    async def _check_same(
        self, known: Activity, request: ModelRequest, new_items: bytes, may_change: bool
    ) -> None:
        detail = known.details
        parts = []
        if not may_change and digest(request.spec) != detail.spec:
            parts += _differences(parse_spec(await self._journal.kept(detail.spec)), parse_spec(request.spec))
        advice = "Restore the agent as it was, or set durability.on_changed_agent: continue in agent.yaml."
        same_start = (detail.history_turns, detail.kept_items) == (request.history_turns, request.kept_items)
        if not (same_start and _say_the_same(known.input, new_items)):
            parts.append("input")
            advice = _advice_on_input(known.input, new_items)
        if parts:
            raise TurnError(
                FailureCode.NONDETERMINISTIC,
                f"On replay, activity {known.path} of agent {known.agent!r} differs from its record in its "
                f"{' and '.join(parts)}. {advice}",
            )

    def release(self, model: Activity) -> asyncio.Task[Activity]:
        """Record a held response as any other, now that it has been approved."""

        async def record() -> Activity:
            detail = model.details
            spec = await self._journal.kept(detail.spec)
            output, calls = await responses.read(
                self._parts, model, detail, spec, ModelOutput.FromString(detail.held)
            )
            values = {"status": "completed", "output": output, "detail": msgspec.json.encode(detail)}
            events = responses.announce(msgspec.structs.replace(model, status="completed"), calls)
            await self._journal.record(new=calls, changed=[(model, values)], events=list(events))
            return responses.unless_denied(model, calls)

        return self._work.join(model, record)


def _say_the_same(recorded: bytes, replayed: bytes) -> bool:
    def meanings(encoded: bytes) -> list[object]:
        return [meaning(item) for item in msgspec.json.decode(encoded, type=list[Item])]

    try:
        return recorded == replayed or meanings(recorded) == meanings(replayed)
    except (msgspec.DecodeError, LookupError, TypeError):
        return False  # one of them holds something other than our items


def _advice_on_input(recorded: bytes, replayed: bytes) -> str:
    if gone := sorted(set(_NOT_FOUND.findall(replayed)) - set(_NOT_FOUND.findall(recorded))):
        return (
            f"The turn has used the tool or handoff {gone[0].decode()!r}, which is gone. Restore it for now."
        )
    return "Make guardrails, input builders and output extractors pure, and restore any that changed."


def _differences(recorded: ModelSpec, replayed: ModelSpec) -> list[str]:
    parts = {
        "instructions": ("agent", "instructions"),
        "tools": ("tools",),
        "settings": ("llm_id", "settings", "output_schema"),
    }
    return [
        part
        for part, names in parts.items()
        if any(getattr(recorded, name) != getattr(replayed, name) for name in names)
    ]
