"""The model that the Runner calls. It only asks the engine."""

from typing import Any, NoReturn

import msgspec
from agents import AgentOutputSchemaBase, Model, ModelResponse, ModelSettings, TResponseInputItem, Usage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputItem, ResponseOutputMessage

from agent_engine_sdk_openai_agents import DurableOpenAIAgentsStateError
from agentengine._internal import items
from agentengine._internal.errors import TurnError
from agentengine._internal.specs import ModelSpec, OutputSchema
from runtime_svc.graph import refuse_placeholder
from runtime_svc.refusals import refuse
from runtime_svc.turn import Turn


class EngineModel(Model):
    def __init__(self, turn: Turn, spec: ModelSpec, withhold_text: bool, judge: bool) -> None:
        self._judge = judge
        self._turn = turn
        self._spec = spec
        self._withhold_text = withhold_text

    async def get_response(  # type: ignore[override]
        self,
        *,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        output_schema: AgentOutputSchemaBase | None,
        **fixed_by_the_graph: Any,
    ) -> ModelResponse:
        conversation = [items.user_message(input)] if isinstance(input, str) else input
        try:
            spec = self._spec_for(model_settings, output_schema)
            try:
                request = self._turn.model_request(spec, conversation, self._withhold_text)
            except DurableOpenAIAgentsStateError as error:
                refuse(f"Agent {self._spec.agent!r}", f"its input cannot be recorded: {error}. Give it text.")
            # The app's own code writes the first input of a nested agent or a judge.
            written_by_app = request.new_items if request.scope and not request.ordinal else ()
            refuse_placeholder(self._spec.agent, b"".join([spec, *written_by_app]))
        except TurnError as error:
            await self._turn.fail(error)
        request.judge = self._judge
        output = await self._turn.call_model(request, self._spec.agent)
        return ModelResponse(output=[_output_item(item) for item in output], usage=Usage(), response_id=None)

    def stream_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise AssertionError("Text goes from the pod to the engine, so the runtime never streams.")

    def _spec_for(self, settings: ModelSettings, output: AgentOutputSchemaBase | None) -> bytes:
        schema = None
        if output and not output.is_plain_text():
            schema = OutputSchema(output.name(), output.json_schema(), output.is_strict_json_schema())
        # The Runner resets tool_choice once the agent has used a tool.
        per_call = self._spec.settings
        if not self._turn.only_stopped(self._spec.agent):
            per_call = msgspec.structs.replace(per_call, tool_choice=settings.tool_choice)
        return msgspec.json.encode(
            msgspec.structs.replace(self._spec, settings=per_call, output_schema=schema)
        )


def _output_item(item: items.Item) -> ResponseOutputItem:
    if item["type"] == "function_call":
        return ResponseFunctionToolCall(**item)
    return ResponseOutputMessage(id=FAKE_RESPONSES_ID, **item)
