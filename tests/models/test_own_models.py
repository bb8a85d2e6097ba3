"""An app's own `Model` that was written for `Runner.run`, and so does not stream."""

import pytest
from agents import Agent, Model, ModelResponse, OpenAIResponsesModel, RunConfig, Runner, Usage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseTextDeltaEvent
from openai.types.responses.response_usage import OutputTokensDetails

from agentengine._internal.items import assistant_message, decode, function_call
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from agentengine_testing import RawEvents
from tests.models.calling import ask, failure, outcome, plain_spec, texts
from tests.models.conftest import delegating


class Whole(Model):
    def __init__(self, *calls):
        self.calls, self.given = calls, []

    async def get_response(self, **given):
        self.given.append(given)
        usage = Usage(
            input_tokens=7, output_tokens=3, output_tokens_details=OutputTokensDetails(reasoning_tokens=2)
        )
        return ModelResponse(
            [*self.calls, ResponseOutputMessage(id="m", **assistant_message("Hi"))], usage, None
        )

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


class RaisesWhenRead(Whole):
    async def stream_response(self, *args, **kwargs):
        raise NotImplementedError
        yield


class RaisesWhenAwaited(Whole):
    async def stream_response(self, *args, **kwargs):
        raise NotImplementedError


class YieldsNothing(Whole):
    async def stream_response(self, *args, **kwargs):
        return
        yield


class ReturnsNothing(Whole):
    def stream_response(self, *args, **kwargs): ...


@pytest.mark.parametrize("kind", [Whole, RaisesWhenRead, RaisesWhenAwaited, YieldsNothing, ReturnsNothing])
async def test_a_model_that_does_not_stream_is_called_as_the_runner_calls_it(pod, kind):
    model, settings = kind(), {"top_p": 0.5, "store": False, "include_usage": True}
    agent = Agent("desk", instructions="Help.", model=model, model_settings=settings)
    plain = await Runner.run(agent, "Hello", run_config=RunConfig(tracing_disabled=True))

    last = await outcome(pod(own=model), plain_spec(settings=settings, model_at="own"))

    assert (last.model, texts(last.output)) == (kind.__name__, [plain.final_output])
    assert model.given[0] == model.given[1]


async def test_a_model_that_does_not_stream_has_its_items_cleaned_and_its_tokens_counted(register):
    call = function_call("c1", "look", "{}")

    output = await ask(register(Whole(ResponseFunctionToolCall(id="fc", **call))))

    assert decode(output.items) == [assistant_message("Hi"), call]
    assert output == ModelOutput(items=output.items, input_tokens=7, output_tokens=3, reasoning_tokens=2)


async def test_a_model_that_has_begun_to_stream_is_not_asked_again(register):
    class GivesUp(Whole):
        async def stream_response(self, *args, **kwargs):
            yield ResponseTextDeltaEvent.construct(type="response.output_text.delta", delta="Hel")
            raise NotImplementedError

    model = GivesUp()

    assert "NotImplementedError" in await failure(register(model))
    assert model.given == []


async def test_a_providers_empty_stream_is_a_cut_one_and_is_not_asked_for_again(provider, register, client):
    class Passing(Whole):
        stream_response = OpenAIResponsesModel("m", client).stream_response

    provider.script(RawEvents(), RawEvents())

    for model in (Passing(), delegating("m", client)):
        assert "ended before" in await failure(register(model))
    assert len(provider.requests) == 2


async def test_a_subclass_that_overrides_only_get_response_has_it_called(provider, pod, register, client):
    class Shouting(OpenAIResponsesModel):
        async def get_response(self, system_instructions, **given):
            return await super().get_response(system_instructions.upper(), **given)

    model = Shouting("m", client)
    provider.script(*"abc")

    await Runner.run(
        Agent("desk", instructions="Help.", model=model), "Hello", run_config=RunConfig(tracing_disabled=True)
    )
    last = await outcome(pod(own=model), plain_spec(model_at="own"))
    await ask(register(model))

    assert texts(last.output) == ["b"]
    # The last is from `app.llm`, whose models are streamed as in the first release.
    assert [request.body["instructions"] for request in provider.requests] == ["HELP.", "HELP.", "Help."]
