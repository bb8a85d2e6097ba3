"""Applies an execution's policies to each call that its owner sends or records."""

import functools
from collections.abc import Callable, Collection, Sequence

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.items import Item, json_array
from agentengine._internal.settings import EngineSettings
from agentengine._internal.specs import ModelSpec
from agentengine._internal.wire.common_pb2 import Failure
from agentengine._internal.wire.toolpod_pb2 import ModelOutput, RunModelRequest, ToolOutcome
from engine_svc.policies import tool_output
from engine_svc.policies.budgets import TOOL_LIMITS, Budgets, refuse
from engine_svc.policies.rules import Rules, rules_of
from engine_svc.policies.screening import Screening, denial
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Detail, Execution, PolicyMatch, now

_ON_ARGUMENTS = ("block", "require_review")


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

    async def before_model(self, request: RunModelRequest, pieces: Sequence[bytes], detail: Detail) -> None:
        """Change `request` to what the provider may get. Its input is `pieces`, each one or more items."""
        if self.rules.llm_input:
            screening = Screening(self.rules.llm_input, self._settings)
            spec = request.spec
            once = functools.partial(self._once, screening)
            request.spec, request.input = await screening.run(
                sum(len(piece) for piece in (spec, *pieces) if piece not in self._inputs),
                lambda: (once(_instructions, spec), json_array(once(_items, piece) for piece in pieces)),
                detail.matches,
            )
        if (models := self.rules.allowed.get("AUTHORIZED_MODELS")) == []:
            refuse("AUTHORIZED_MODELS", "allows no model. Add the app's models to it.", detail.matches)
        request.authorized_models.extend(models or ())
        self._budgets.admit_model_call(detail.matches)

    def _once(self, screening: Screening, screen: Callable[[Screening, bytes], bytes], piece: bytes) -> bytes:
        if piece not in self._inputs:
            before, screening.matched = screening.matched, set()
            screened = screen(screening, piece)
            self._inputs[piece] = piece if screened == piece else screened, screening.matched
            screening.matched = before
        screening.matched |= self._inputs[piece][1]
        return self._inputs[piece][0]

    async def after_model_failure(self, failure: Failure, detail: Detail) -> None:
        if failure.code == FailureCode.POLICY_DENIED:
            detail.matches.append(PolicyMatch("AUTHORIZED_MODELS", "block"))
        elif self.rules.llm_output:
            failure.message = await tool_output.screen_error(
                self.rules.llm_output, self._settings, failure.message, detail.matches
            )

    async def after_model(self, output: ModelOutput, detail: Detail, judge: bool) -> None:
        """Redact `output` in place, and put it in `detail.held` if a person has to review it."""
        if not self.rules.llm_output:
            return
        screening = Screening(self.rules.llm_output, self._settings)
        await screening.run(output.ByteSize(), lambda: _response(screening, output), detail.matches)
        if holders := screening.did("require_review"):
            if judge:
                raise denial(
                    f"The project's guardrail {holders[0].name!r} requires review of a judge's response, "
                    "and a judge cannot wait for one. Narrow the guardrail's patterns."
                )
            detail.held = output.SerializeToString()

    async def on_new_call(self, call: Activity) -> None:
        """Give a call the arguments that its tool will get, or deny it, before anyone hears of it."""
        if call.kind != "tool" or call.status != "pending":
            return
        detail, arguments = call.details, call.input
        try:
            allowed = self.rules.allowed.get("AUTHORIZED_TOOLS")
            if allowed is not None and call.name not in allowed:
                problem = f"does not allow the tool {call.name!r}. Add it, or take it from the agent."
                refuse("AUTHORIZED_TOOLS", problem, detail.matches)
            if self.rules.tool_input:
                screening = Screening(self.rules.tool_input, self._settings, call.name)
                call.input = await screening.run(
                    len(arguments), lambda: screening.arguments(arguments), detail.matches
                )
        except TurnError as error:
            call.status, call.error_code, call.error, call.ended_at = "blocked", error.code, str(error), now()
        call.detail = msgspec.json.encode(detail)

    @property
    def may_deny_tools(self) -> bool:
        """Whether `before_tool` has anything to check."""
        return not self.rules.limits.keys().isdisjoint(TOOL_LIMITS)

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


def _instructions(screening: Screening, encoded: bytes) -> bytes:
    spec = msgspec.json.decode(encoded, type=ModelSpec)
    spec.instructions = spec.instructions and screening.text(spec.instructions)
    return msgspec.json.encode(spec)


def _items(screening: Screening, piece: bytes) -> bytes:
    items = msgspec.json.decode(json_array([piece]), type=list[Item])
    for item in items:
        match item:
            case {"arguments": arguments}:
                item["arguments"] = screening.arguments(arguments.encode()).decode()
            case {"output": output}:
                item["output"] = screening.text(output)
            case {"content": str(text)}:
                item["content"] = screening.text(text)
            case _:
                for part in item["content"]:
                    part["text"] = screening.text(part["text"])
    return msgspec.json.encode(items)[1:-1]


def _response(screening: Screening, output: ModelOutput) -> None:
    # A stream shows the messages as one text, in which a match may span two of them.
    joined = "".join(message.text for message in output.messages)
    if len(output.messages) > 1 and (screened := screening.text(joined)) != joined:
        del output.messages[:-1]
        output.messages[0].text = screened
    else:
        for message in output.messages:
            message.text = screening.text(message.text)
    for index in reversed(range(len(output.messages))):
        if not output.messages[index].text:
            del output.messages[index]
    for call in output.calls:
        screening.text(call.arguments, _ON_ARGUMENTS)
