"""Applies an execution's policies to each call that its owner sends or records."""

import functools
from collections.abc import Callable, Collection

import msgspec

from agentengine._internal import items
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.input_deltas import InputParts
from agentengine._internal.items import Item, json_array
from agentengine._internal.specs import HOSTED_HELPERS, ModelSpec, RaisedError
from agentengine._internal.wire.common_pb2 import Failure, Progress
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest, ToolOutcome
from engine_svc.policies import tool_output
from engine_svc.policies.budgets import Budgets, deny
from engine_svc.policies.rules import Rules, rules_of
from engine_svc.policies.screening import Screener, denial
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Detail, Execution, PolicyMatch, now

_ACTIONS_ON_ARGUMENTS = ("block", "require_review")
_NON_MODIFYING_ACTIONS = (*_ACTIONS_ON_ARGUMENTS, "log_only")


class Enforcer:
    """Applies the guardrails, allow-lists and budgets of one execution.

    The executor calls a method here before it sends, and before it records, anything that policies cover. A
    denial raises `TurnError`, unless the method says otherwise. A method that is given a `Detail` adds the
    policies that matched to it, even when it raises.
    """

    def __init__(self, rules: Rules, budgets: Budgets, settings: EngineSettings) -> None:
        self.rules = rules
        self._budgets, self._settings = budgets, settings
        # A cache: for each piece of model input, its screened form and the guardrails that it matched.
        self._screened_inputs: dict[bytes, tuple[bytes, set[str]]] = {}

    @classmethod
    async def open(
        cls, db: Database, execution: Execution, activities: Collection[Activity], settings: EngineSettings
    ) -> "Enforcer | None":
        """Return the enforcer for the policies that an execution began with, or None if it has none."""
        if not execution.policies:
            return None
        rules = await rules_of(db, execution)
        return cls(rules, await Budgets.open(db, rules, execution, activities), settings)

    async def before_model(self, request: RunModelRequest, input: InputParts, detail: Detail) -> InputParts:
        """Check a model call and count it. Redact `request` in place, and return the redacted input."""
        if self.rules.llm_input:
            screener = Screener(self.rules.llm_input, self._settings)
            spec, pieces = request.spec, [*input.first, *input.rest]
            screen_cached = functools.partial(self._screen_cached, screener)
            request.spec, screened = await screener.run(
                sum(len(piece) for piece in (spec, *pieces) if piece not in self._screened_inputs),
                lambda: (
                    screen_cached(_screen_spec, spec),
                    [screen_cached(_screen_input_items, piece) for piece in pieces],
                ),
                detail.matches,
            )
            input = InputParts(screened)
        if (models := self.rules.allowed.get("AUTHORIZED_MODELS")) == []:
            deny("AUTHORIZED_MODELS", "allows no model. Add the app's models to it.", detail.matches)
        request.authorized_models.extend(models or ())
        await self._budgets.admit_model_call(detail.matches)
        return input

    def check_priced(self, model: str, detail: Detail) -> None:
        self._budgets.check_priced(model, detail)

    def before_hosted_tools(self, request: RunModelRequest, new_items: bytes, detail: Detail) -> None:
        """Check the hosted tools that a model call offers, and limit how many calls the provider may run.

        The provider runs these tools without asking, so this is the only chance to check them.
        """
        spec = msgspec.json.decode(request.spec, type=ModelSpec)
        for tool in spec.tools:
            if tool.kind == "hosted":
                self._check_allowed(detail, tool.mcp_server or tool.name, tool.name)
        left = self._budgets.tool_calls_left()
        request.max_hosted_calls = left or 0
        if left == 0:
            if any(map(items.approved_request, items.decode(new_items))):
                self._budgets.check_tool_calls(detail.matches)
            # Remove the hosted tools instead of failing, since the model may still answer without them.
            spec.tools = [tool for tool in spec.tools if tool.kind != "hosted" or tool.type in HOSTED_HELPERS]
            request.spec = msgspec.json.encode(spec)

    def _check_allowed(self, detail: Detail, *names: str) -> None:
        """Deny a tool unless `AUTHORIZED_TOOLS` is unset or lists one of its `names`."""
        allowed = self.rules.allowed.get("AUTHORIZED_TOOLS")
        if allowed is not None and not any(name in allowed for name in names):
            problem = f"does not allow the tool {names[0]!r}. Add it, or take it from the agent."
            deny("AUTHORIZED_TOOLS", problem, detail.matches)

    def _screen_cached(
        self, screener: Screener, screen: Callable[[Screener, bytes], bytes], piece: bytes
    ) -> bytes:
        """Screen a piece of model input once and cache the result, since each call repeats earlier input."""
        if piece not in self._screened_inputs:
            before, screener.matched = screener.matched, set()
            screened = screen(screener, piece)
            self._screened_inputs[piece] = piece if screened == piece else screened, screener.matched
            screener.matched = before
        screener.matched |= self._screened_inputs[piece][1]
        return self._screened_inputs[piece][0]

    async def after_model_failure(self, failure: Failure, raised: RaisedError | None, detail: Detail) -> None:
        """Record that the pod denied a model, or else redact the failure's messages in place."""
        if failure.code == FailureCode.POLICY_DENIED:
            detail.matches.append(PolicyMatch("AUTHORIZED_MODELS", "block"))
        elif self.rules.llm_output:
            screen = functools.partial(tool_output.screen_error, self.rules.llm_output, self._settings)
            failure.message = await screen(failure.message, detail.matches)
            if raised:
                raised.message = await screen(raised.message, detail.matches)

    async def after_model(
        self, response: list[Item], files: dict[str, str], size: int, detail: Detail
    ) -> bool:
        """Count hosted calls, and redact `response` and its files in place.

        Return whether they need review.
        """
        hosted = [items.hosted_type(item, response) for item in response]
        self._budgets.count_hosted_calls(
            sum(kind not in (None, *HOSTED_HELPERS) for kind in hosted), detail.matches
        )
        if not self.rules.llm_output:
            return False
        screener = Screener(self.rules.llm_output, self._settings)
        await screener.run(size, lambda: _screen_response(screener, response, files), detail.matches)
        return bool(screener.matched_guardrails("require_review"))

    async def on_progress(self, event: Progress, detail: Detail) -> None:
        """Redact a progress event in place. Callers get it, so the guardrails on responses apply."""
        if not self.rules.llm_output:
            return
        screener = Screener(self.rules.llm_output, self._settings)
        event.name, event.data = await screener.run(
            event.ByteSize(), lambda: (screener.text(event.name), screener.json(event.data)), detail.matches
        )
        if guardrails := screener.matched_guardrails("require_review"):
            raise denial(
                f"The project's guardrail {guardrails[0].name!r} requires review of a progress event, which "
                "cannot wait for one. Leave that text out of durable.emit, or narrow the patterns."
            )

    async def on_output(self, output: bytes, detail: Detail) -> tuple[bytes, bool]:
        """Return a workflow's output as redacted, and whether a person has to review it first."""
        return await self._screen_code_output(Screener.json, output, detail)

    async def on_question(self, question: bytes, detail: Detail) -> tuple[bytes, bool]:
        """Return the JSON of a question's prompt and schema as redacted, and whether it needs review."""
        return await self._screen_code_output(Screener.arguments, question, detail)

    async def on_session_items(self, added: bytes, detail: Detail) -> bytes:
        """Redact or block the answers that a workflow puts in the history. They cannot wait for a review."""
        if not (added and self.rules.llm_output):
            return added
        screener = Screener(self.rules.llm_output, self._settings)

        def screen() -> bytes:
            decoded = items.decode(added)
            for item in decoded:
                if items.is_message(item) and item["role"] == "assistant":
                    _screen_item(screener, item)
            return msgspec.json.encode(decoded)

        return await screener.run(len(added), screen, detail.matches)

    async def _screen_code_output(
        self, screen: Callable[[Screener, bytes], bytes], encoded: bytes, detail: Detail
    ) -> tuple[bytes, bool]:
        """Apply the guardrails on responses to JSON that workflow code wrote for callers."""
        if not self.rules.llm_output:
            return encoded, False
        screener = Screener(self.rules.llm_output, self._settings)
        screened = await screener.run(len(encoded), lambda: screen(screener, encoded), detail.matches)
        return screened, bool(screener.matched_guardrails("require_review"))

    def before_wait(self, detail: Detail) -> None:
        self._budgets.check_duration(detail.matches)

    async def on_new_call(self, call: Activity) -> None:
        """Check a tool call that a model has just made, before it is recorded or shown.

        This redacts the call's arguments in place. A denial does not raise: it marks the call as `blocked`.
        """
        if not call.is_tool_call or call.status != "pending":
            return
        detail, arguments = call.details, call.input
        try:
            if not detail.hosted:
                self._check_allowed(detail, call.name)
            if self.rules.tool_input:
                screener = Screener(self.rules.tool_input, self._settings, call.name)
                call.input = await screener.run(
                    len(arguments), lambda: screener.arguments(arguments), detail.matches
                )
                if detail.hosted and call.input != arguments:
                    raise _hosted_input_denial(screener, call)
            if detail.hosted and self.rules.llm_input:
                # The provider runs what the next request holds, which must be what a person approves.
                input_screener = Screener(self.rules.llm_input, self._settings)
                text = arguments.decode()
                if (
                    await input_screener.run(len(text), lambda: input_screener.text(text), detail.matches)
                    != text
                ):
                    raise _hosted_input_denial(input_screener, call)
        except TurnError as error:
            call.status, call.error_code, call.error, call.ended_at = "blocked", error.code, str(error), now()
        call.detail = msgspec.json.encode(detail)

    async def before_tool(self, call: Activity) -> dict[str, object]:
        """Count a tool call against the budgets.

        Return the columns that block it, or {} if it may be sent.
        """
        detail = call.details
        try:
            await self._budgets.admit_tool_call(call, detail.matches)
        except TurnError as error:
            denied = {"status": "blocked", "error_code": error.code, "error": str(error), "ended_at": now()}
            return denied | {"detail": msgspec.json.encode(detail)}
        return {}

    async def after_tool(self, call: Activity, outcome: ToolOutcome) -> dict[str, object]:
        """Redact a tool's outcome in place, and return the other columns to store with it."""
        return await tool_output.screen_outcome(self.rules, self._settings, call, outcome)


def _hosted_input_denial(screener: Screener, call: Activity) -> TurnError:
    """Return the error for a hosted call whose input a guardrail would have to change."""
    return denial(
        f"The project's guardrail {screener.matched_guardrails('modify')[0].name!r} would change the "
        f"input of tool {call.name!r}. The provider runs it as it is, so it is blocked."
    )


def _screen_spec(screener: Screener, encoded: bytes) -> bytes:
    """Return the JSON of a `ModelSpec` with its instructions and its prompt's variables screened."""
    spec = msgspec.json.decode(encoded, type=ModelSpec)
    spec.instructions = spec.instructions and screener.text(spec.instructions)
    if spec.prompt and "variables" in spec.prompt:
        spec.prompt["variables"] = screener.values(spec.prompt["variables"])
    return msgspec.json.encode(spec)


def _screen_item(screener: Screener, item: Item) -> None:
    """Screen an item's texts in place. Signed reasoning cannot be changed, so it is only checked."""
    items.change_text(item, screener.text, lambda text: screener.text(text, _NON_MODIFYING_ACTIONS))


def _screen_input_items(screener: Screener, piece: bytes) -> bytes:
    """Screen a piece of model input, which is the JSON of some items, separated by commas."""
    decoded = items.decode(json_array([piece]))
    for item in decoded:
        if items.is_call(item):
            item["arguments"] = screener.arguments(item["arguments"].encode()).decode()
        else:
            _screen_item(screener, item)
    return msgspec.json.encode(decoded)[1:-1]


def _screen_response(screener: Screener, response: list[Item], files: dict[str, str]) -> None:
    """Screen a model's response and its files in place."""
    # A stream shows all of the text joined, so a match may span two messages or two parts.
    joined = items.response_text(response)
    screened = screener.text(joined)
    for item in response:
        if items.tool_type(item) and not items.hosted_type(item, response):
            screener.text(items.arguments(item), _ACTIONS_ON_ARGUMENTS)
        else:
            _screen_item(screener, item)
    messages = list(filter(items.is_message, response))
    if screened not in (joined, items.response_text(messages)):
        for message in messages:
            message["content"] = items.assistant_message(screened if message is messages[-1] else "")[
                "content"
            ]
    response[:] = [item for item in response if not items.is_message(item) or items.text(item)]
    _screen_reasoning_summary(screener, response)
    files.update({key: items.change_file(data, screener.text) for key, data in files.items()})


def _screen_reasoning_summary(screener: Screener, response: list[Item]) -> None:
    """Screen the parts of a reasoning summary as one text, since callers get them joined."""
    joined = items.reasoning_summary(response)
    if joined and (screened := screener.text(joined)) != joined:
        for index, item in enumerate(filter(items.is_reasoning, response)):
            item["summary"] = [] if index else [{"type": "summary_text", "text": screened}]
