"""Plays a scenario on the SDK's own Runner, with none of our code between it and the provider."""

import asyncio
import json
import os
from unittest import mock

import agents
import pydantic_core
from agents import FunctionTool, ModelSettings, RunConfig, Runner, function_tool
from mcp import Client
from openai import AsyncOpenAI

from tests.scenarios.scenario import Outcome, in_any_order
from tests.support import tools

_CONFIG = RunConfig(tool_not_found_behavior="return_error_to_model")
_ERROR_CODES = {
    agents.InputGuardrailTripwireTriggered: "policy_denied",
    agents.OutputGuardrailTripwireTriggered: "policy_denied",
    agents.MaxTurnsExceeded: "max_turns_exceeded",
}


def comparable(bodies):
    """Requests without the only differences that are allowed."""
    cleaned = []
    for body in bodies:
        body = {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
        if "input" in body:
            body["input"] = [
                {name: value for name, value in item.items() if name != "id"}
                for item in body["input"]
                if item.get("type") != "reasoning"
            ]
        cleaned.append(body)
    return in_any_order(cleaned)


class _WithSettings(agents.Model):
    """Gives a model its settings in a judge's run too, which the turn's RunConfig does not reach."""

    def __init__(self, model, **settings):
        self._model, self._settings = model, ModelSettings(store=False, **settings)

    async def get_response(self, *, model_settings, **call):
        return await self._model.get_response(model_settings=self._settings.resolve(model_settings), **call)

    def stream_response(self, *args, **kwargs):
        raise AssertionError("The plain run does not stream.")


class PlainKit:
    def __init__(self, client, mcp_url):
        self.model = _WithSettings(agents.OpenAIResponsesModel("scripted", client))
        self.chat_model = agents.OpenAIChatCompletionsModel("scripted-chat", client)
        self.tuned_model = _WithSettings(
            agents.OpenAIResponsesModel("scripted-tuned", client),
            temperature=0.25,
            top_p=0.5,
            reasoning={"effort": "high"},
            verbosity="high",
        )
        self._mcp_url = mcp_url
        self.mcp_tools = {}

    def tools(self, *names):
        return [
            self._mcp_tool(name)
            if name.startswith("lib__")
            else function_tool(getattr(tools, name), needs_approval=name == "pay")
            for name in names
        ]

    def as_tool(self, agent, name, **options):
        return agent.as_tool(name, f"Ask {name}.", failure_error_function=None, **options)

    def _mcp_tool(self, name):
        listed = self.mcp_tools[name.removeprefix("lib__")]

        async def call(context, arguments):
            async with Client(self._mcp_url) as server:
                result = await server.call_tool(listed.name, json.loads(arguments))
            return result.content[0].text

        return FunctionTool(
            name, listed.description or "", listed.input_schema, call, strict_json_schema=False
        )


def play_plain(stack, scenario):
    """Uses only the stack's provider, MCP server and ledger."""
    stack.reset()
    scenario.load(stack.provider)
    agents.set_tracing_disabled(True)
    with mock.patch.dict(os.environ, SHOP_FOLDER=str(stack.folder)):
        outcome = asyncio.run(_play(stack, scenario))
    outcome.requests = [request.body for request in stack.requests]
    outcome.effects = stack.all_effects()
    return outcome


async def _play(stack, scenario):
    outcome, history = Outcome(), []
    async with AsyncOpenAI(base_url=stack.provider.base_url, api_key="plain", max_retries=0) as client:
        kit = PlainKit(client, stack.library.url)
        kit.mcp_tools = {tool.name: tool for tool in await stack.library_server.list_tools()}
        agent = scenario.graph(kit)
        for say in scenario.turns:
            try:
                result = await _turn(
                    agent, [*history, {"role": "user", "content": say.message}], scenario, outcome
                )
            except tuple(_ERROR_CODES) as error:
                outcome.results.append(("", _ERROR_CODES[type(error)]))
                continue
            agent, history, answer = result.last_agent, result.to_input_list(), result.final_output
            text = answer if isinstance(answer, str) else pydantic_core.to_json(answer).decode()
            outcome.results.append((text, ""))
    return outcome


async def _turn(agent, given, scenario, outcome):
    while (result := await Runner.run(agent, given, run_config=_CONFIG)).interruptions:
        outcome.waits.append([each.call_id for each in result.interruptions])
        given = result.to_state()
        for interruption in result.interruptions:
            answer = scenario.answers[interruption.call_id]
            if answer["confirmed"]:
                given.approve(interruption)
            else:
                given.reject(interruption, rejection_message=answer.get("rejection_message"))
    return result
