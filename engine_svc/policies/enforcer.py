"""Applies an execution's policies to each call that its owner sends or records."""

import functools
from collections.abc import Callable, Collection

import msgspec

from agentengine._internal import items
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.input_deltas import InputParts
from agentengine._internal.items import Item, json_array
from agentengine._internal.specs import HOSTED_HELPERS, ModelSpec, Raised
from agentengine._internal.wire.common_pb2 import Failure, Progress
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest, ToolOutcome
from engine_svc.policies import tool_output
from engine_svc.policies.budgets import Budgets, refuse
from engine_svc.policies.rules import Rules, rules_of
from engine_svc.policies.screening import Screening, denial
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Detail, Execution, PolicyMatch, now

_ON_ARGUMENTS = ("block", "require_review")
_WITHOUT_CHANGE = (*_ON_ARGUMENTS, "log_only")


class Enforcer:
    """A method that is given a `Detail` notes the policies that matched there, also when it raises."""

    def __init__(self, rules: Rules, budgets: Budgets, settings: EngineSettings) -> None:
        self.rules = rules
        self._budgets, self._settings = budgets, settings
        # Each piece of model input as its recipient gets it, with the guardrails that it matched.
        self._inputs: dict[bytes, tuple[bytes, set[str]]] = {}

    @classmethod
    async def open(
        cls, db: Database, execution: Execution, recorded: Collection[Activity], settings: EngineSettings
    ) -> "Enforcer | None":
        if not execution.policies:
            return None
        rules = await rules_of(db, execution)
        return cls(rules, await Budgets.open(db, rules, execution, recorded), settings)

    async def before_model(self, request: RunModelRequest, input: InputParts, detail: Detail) -> InputParts:
        """Change `request` to what the provider may get, and give its input likewise."""
        if self.rules.llm_input:
            screening = Screening(self.rules.llm_input, self._settings)
            spec, pieces = request.spec, [*input.first, *input.rest]
            once = functools.partial(self._once, screening)
            request.spec, screened = await screening.run(
                sum(len(piece) for piece in (spec, *pieces) if piece not in self._inputs),
                lambda: (once(_instructions, spec), [once(_items, piece) for piece in pieces]),
                detail.matches,
            )
            input = InputParts(screened)
        if (models := self.rules.allowed.get("AUTHORIZED_MODELS")) == []:
            refuse("AUTHORIZED_MODELS", "allows no model. Add the app's models to it.", detail.matches)
        request.authorized_models.extend(models or ())
        await self._budgets.admit_model_call(detail.matches)
        return input

    def check_priced(self, model: str, detail: Detail) -> None:
        self._budgets.check_priced(model, detail)

    def before_hosted_tools(self, request: RunModelRequest, new_items: bytes, detail: Detail) -> None:
        """The provider runs these without asking, so they are judged before they are offered."""
        spec = msgspec.json.decode(request.spec, type=ModelSpec)
        for tool in spec.tools:
            if tool.kind == "hosted":
                self._check_allowed(detail, tool.mcp_server or tool.name, tool.name)
        left = self._budgets.tool_calls_left()
        request.max_hosted_calls = left or 0
        if left == 0:
            if any(map(items.approved_request, items.decode(new_items))):
                self._budgets.check_tool_calls(detail.matches)
            # The model may still answer with what it has.
            spec.tools = [tool for tool in spec.tools if tool.kind != "hosted" or tool.type in HOSTED_HELPERS]
            request.spec = msgspec.json.encode(spec)

    def _check_allowed(self, detail: Detail, *names: str) -> None:
        allowed = self.rules.allowed.get("AUTHORIZED_TOOLS")
        if allowed is not None and not any(name in allowed for name in names):
            problem = f"does not allow the tool {names[0]!r}. Add it, or take it from the agent."
            refuse("AUTHORIZED_TOOLS", problem, detail.matches)

    def _once(self, screening: Screening, screen: Callable[[Screening, bytes], bytes], piece: bytes) -> bytes:
        if piece not in self._inputs:
            before, screening.matched = screening.matched, set()
            screened = screen(screening, piece)
            self._inputs[piece] = piece if screened == piece else screened, screening.matched
            screening.matched = before
        screening.matched |= self._inputs[piece][1]
        return self._inputs[piece][0]

    async def after_model_failure(self, failure: Failure, raised: Raised | None, detail: Detail) -> None:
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
        """Redact `response` and its files in place, and say whether a person has to review them."""
        hosted = [items.hosted_type(item, response) for item in response]
        self._budgets.count_hosted_calls(
            sum(kind not in (None, *HOSTED_HELPERS) for kind in hosted), detail.matches
        )
        if not self.rules.llm_output:
            return False
        screening = Screening(self.rules.llm_output, self._settings)
        await screening.run(size, lambda: _response(screening, response, files), detail.matches)
        return bool(screening.did("require_review"))

    async def on_progress(self, event: Progress, detail: Detail) -> None:
        """Redact a progress event in place. Callers get it, so the guardrails on responses apply."""
        if not self.rules.llm_output:
            return
        screening = Screening(self.rules.llm_output, self._settings)
        event.name, event.data = await screening.run(
            event.ByteSize(), lambda: (screening.text(event.name), screening.json(event.data)), detail.matches
        )
        if holders := screening.did("require_review"):
            raise denial(
                f"The project's guardrail {holders[0].name!r} requires review of a progress event, which "
                "cannot wait for one. Leave that text out of durable.emit, or narrow the patterns."
            )

    async def on_output(self, output: bytes, detail: Detail) -> tuple[bytes, bool]:
        """A workflow's output as callers may get it, and whether a person has to review it first."""
        return await self._written_by_code(Screening.json, output, detail)

    async def on_question(self, question: bytes, detail: Detail) -> tuple[bytes, bool]:
        """The same for the JSON of a question's prompt and schema."""
        return await self._written_by_code(Screening.arguments, question, detail)

    async def on_session_items(self, added: bytes, detail: Detail) -> bytes:
        """Redact or block the answers that a workflow puts in the history. They cannot wait for a review."""
        if not (added and self.rules.llm_output):
            return added
        screening = Screening(self.rules.llm_output, self._settings)

        def screen() -> bytes:
            given = items.decode(added)
            for item in given:
                if items.is_message(item) and item["role"] == "assistant":
                    _change_text(screening, item)
            return msgspec.json.encode(given)

        return await screening.run(len(added), screen, detail.matches)

    async def _written_by_code(
        self, screen: Callable[[Screening, bytes], bytes], encoded: bytes, detail: Detail
    ) -> tuple[bytes, bool]:
        if not self.rules.llm_output:
            return encoded, False
        screening = Screening(self.rules.llm_output, self._settings)
        screened = await screening.run(len(encoded), lambda: screen(screening, encoded), detail.matches)
        return screened, bool(screening.did("require_review"))

    def before_wait(self, detail: Detail) -> None:
        self._budgets.check_duration(detail.matches)

    async def on_new_call(self, call: Activity) -> None:
        """Give a call the arguments that its tool will get, or deny it, before anyone hears of it."""
        if not call.is_tool_call or call.status != "pending":
            return
        detail, arguments = call.details, call.input
        try:
            if not detail.hosted:
                self._check_allowed(detail, call.name)
            if self.rules.tool_input:
                screening = Screening(self.rules.tool_input, self._settings, call.name)
                call.input = await screening.run(
                    len(arguments), lambda: screening.arguments(arguments), detail.matches
                )
                if detail.hosted and call.input != arguments:
                    raise _cannot_change(screening, call)
            if detail.hosted and self.rules.llm_input:
                # The provider runs what the next request holds, which must be what a person approves.
                sent = Screening(self.rules.llm_input, self._settings)
                text = arguments.decode()
                if await sent.run(len(text), lambda: sent.text(text), detail.matches) != text:
                    raise _cannot_change(sent, call)
        except TurnError as error:
            call.status, call.error_code, call.error, call.ended_at = "blocked", error.code, str(error), now()
        call.detail = msgspec.json.encode(detail)

    async def before_tool(self, call: Activity) -> dict[str, object]:
        """The values that deny a call, or none if it may be sent."""
        detail = call.details
        try:
            await self._budgets.admit_tool_call(call, detail.matches)
        except TurnError as error:
            denied = {"status": "blocked", "error_code": error.code, "error": str(error), "ended_at": now()}
            return denied | {"detail": msgspec.json.encode(detail)}
        return {}

    async def after_tool(self, call: Activity, outcome: ToolOutcome) -> dict[str, object]:
        return await tool_output.screen_outcome(self.rules, self._settings, call, outcome)


def _cannot_change(screening: Screening, call: Activity) -> TurnError:
    return denial(
        f"The project's guardrail {screening.did('modify')[0].name!r} would change the "
        f"input of tool {call.name!r}. The provider runs it as it is, so it is blocked."
    )


def _instructions(screening: Screening, encoded: bytes) -> bytes:
    spec = msgspec.json.decode(encoded, type=ModelSpec)
    spec.instructions = spec.instructions and screening.text(spec.instructions)
    if spec.prompt and "variables" in spec.prompt:
        spec.prompt["variables"] = screening.values(spec.prompt["variables"])
    return msgspec.json.encode(spec)


def _change_text(screening: Screening, item: Item) -> None:
    items.change_text(item, screening.text, lambda text: screening.text(text, _WITHOUT_CHANGE))


def _items(screening: Screening, piece: bytes) -> bytes:
    given = items.decode(json_array([piece]))
    for item in given:
        if items.is_call(item):
            item["arguments"] = screening.arguments(item["arguments"].encode()).decode()
        else:
            _change_text(screening, item)
    return msgspec.json.encode(given)[1:-1]


def _response(screening: Screening, response: list[Item], files: dict[str, str]) -> None:
    # A stream shows all of the text as one, in which a match may span two messages or two parts.
    joined = items.response_text(response)
    screened = screening.text(joined)
    for item in response:
        if items.tool_type(item) and not items.hosted_type(item, response):
            screening.text(items.arguments(item), _ON_ARGUMENTS)
        else:
            _change_text(screening, item)
    messages = list(filter(items.is_message, response))
    if screened not in (joined, items.response_text(messages)):
        for message in messages:
            message["content"] = items.assistant_message(screened if message is messages[-1] else "")[
                "content"
            ]
    response[:] = [item for item in response if not items.is_message(item) or items.text(item)]
    _whole_summary(screening, response)
    files.update({key: items.change_file(data, screening.text) for key, data in files.items()})


def _whole_summary(screening: Screening, response: list[Item]) -> None:
    """Callers get the parts of a reasoning summary as one text too."""
    joined = items.reasoning_summary(response)
    if joined and (screened := screening.text(joined)) != joined:
        for index, item in enumerate(filter(items.is_reasoning, response)):
            item["summary"] = [] if index else [{"type": "summary_text", "text": screened}]
