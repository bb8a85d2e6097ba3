"""The scripted provider, as the OpenAI client and the plain Runner see it."""

import asyncio
import subprocess
import sys

import openai
import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig, Runner, function_tool

from agentengine_testing import Call, Citation, Fail, Hosted, Image, Pause, Reply, ScriptedProvider
from agentengine_testing._hosted import _ITEMS

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def server():
    with ScriptedProvider() as provider:
        yield provider


@pytest.fixture
def provider(server):
    server.reset()
    return server


@pytest.fixture
async def client(provider):
    async with openai.AsyncOpenAI(base_url=provider.base_url, api_key="test", max_retries=0) as client:
        yield client


async def say(client, text="Hello", **options):
    return (await client.responses.create(model="m", input=text, **options)).output_text


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", [OpenAIResponsesModel, OpenAIChatCompletionsModel])
async def test_the_plain_runner_calls_tools_and_answers(provider, client, api, streamed):
    cities = []

    @function_tool
    async def weather(city: str) -> str:
        cities.append(city)
        return "sunny"

    provider.script(
        Reply("Looking.", Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Rome"})),
        Reply("Both ", "sunny.", reasoning="Easy."),
    )
    agent = Agent(name="desk", model=api("m", client), tools=[weather])
    config = RunConfig(tracing_disabled=True)
    if streamed:
        result = Runner.run_streamed(agent, "Weather?", run_config=config)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, "Weather?", run_config=config)

    assert result.final_output == "Both sunny."
    assert sorted(cities) == ["Oslo", "Rome"]
    outputs = [item for item in result.to_input_list() if item.get("type") == "function_call_output"]
    assert [item["call_id"] for item in outputs] == ["call_1", "call_2"]
    assert [request.headers["Authorization"] for request in provider.requests] == ["Bearer test"] * 2


async def test_a_queue_with_a_condition_serves_only_its_requests_and_goes_first(provider, client):
    provider.script("plain", "plain again")
    provider.script("for the poet", "for the poet again", when="poet")

    assert await say(client) == "plain"
    assert await say(client, instructions="You are a poet.") == "for the poet"
    assert await say(client, "Ask the poet") == "for the poet again"
    assert await say(client, "Ask the poet") == "plain again"
    with pytest.raises(openai.BadRequestError, match="no step left for request 5"):
        await say(client)


async def test_a_function_answers_from_the_request(provider, client):
    provider.script(lambda request: request.body["input"].upper(), lambda request: request.body["absent"])

    assert await say(client, "echo") == "ECHO"
    with pytest.raises(openai.BadRequestError, match="KeyError"):
        await say(client)


async def test_pytest_fail_in_a_function_is_a_fault_of_the_script(provider, client):
    provider.script(lambda request: pytest.fail("The prompt is wrong."), "Still serving.")

    with pytest.raises(openai.BadRequestError):
        await say(client)
    assert await say(client) == "Still serving."
    [fault] = provider.faults()
    assert "The prompt is wrong." in fault


async def test_a_failure_has_its_status_code_and_headers(provider, client):
    provider.script(Fail(429, "Slow down.", headers={"Retry-After": "3"}, code="rate_limit_exceeded"))

    with pytest.raises(openai.RateLimitError, match="Slow down") as raised:
        await say(client)
    assert (raised.value.code, raised.value.response.headers["retry-after"]) == ("rate_limit_exceeded", "3")


async def test_a_chat_stream_has_usage_only_when_asked(provider, client):
    reply = Reply("Hi", usage={"cached_tokens": 4})
    provider.script(reply, reply)

    async def usages(**options):
        stream = await client.chat.completions.create(model="m", messages=HELLO, stream=True, **options)
        return [chunk.usage async for chunk in stream if chunk.usage]

    assert await usages() == []
    [usage] = await usages(stream_options={"include_usage": True})
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (10, 4)


@pytest.mark.parametrize("stream", [True, False])
async def test_every_answer_has_the_form_that_openais_types_declare(provider, stream):
    reply = Reply("Looking.", Call("look"), reasoning="Hmm.", refusal="Not the rest.")
    provider.script(reply, Reply(finish="length"), reply)
    async with openai.AsyncOpenAI(
        base_url=provider.base_url, api_key="k", _strict_response_validation=True
    ) as strict:
        answers = [await strict.responses.create(model="m", input="Hi", stream=stream) for _ in range(2)]
        answers.append(await strict.chat.completions.create(model="m", messages=[], stream=stream))
        last = [[event async for event in answer][-1] for answer in answers] if stream else answers

    statuses = [(each.response if stream else each).status for each in last[:2]]
    assert (statuses, last[2].choices[0].finish_reason) == (["completed", "incomplete"], "tool_calls")


@pytest.mark.parametrize("stream", [True, False])
async def test_hosted_items_and_citations_have_the_form_that_openais_types_declare(provider, stream):
    cited = ["url_citation", "file_citation", "container_file_citation", "file_path"]
    call = Call("look", namespace="crm", caller="call_9")
    provider.script(Reply(*map(Hosted, _ITEMS), "See.", *(Citation(type=kind) for kind in cited), call))
    async with openai.AsyncOpenAI(
        base_url=provider.base_url, api_key="k", _strict_response_validation=True
    ) as strict:
        answer = await strict.responses.create(model="m", input="Hi", stream=stream)
        *hosted, message, made = ([event async for event in answer][-1].response if stream else answer).output

    assert [item.type for item in hosted] == list(_ITEMS)
    call_ids = {item.type: getattr(item, "call_id", None) for item in hosted}
    assert call_ids["shell_call"] == call_ids["shell_call_output"] != call_ids["program"]
    assert call_ids["program"] == call_ids["program_output"]
    assert [each.type for each in message.content[0].annotations] == cited
    assert message.content[0].annotations[0].end_index == len("See.")
    assert (made.namespace, made.caller.caller_id) == ("crm", "call_9")


async def test_an_image_is_a_step_and_a_cited_file_is_served(provider, client):
    provider.script(Image(b"\xff\xd8\xff"), Reply("Here.", Citation(filename="a.csv", data=b"1,2")))

    [image] = (await client.responses.create(model="m", input="Draw")).output
    [cited] = (await client.responses.create(model="m", input="Sum")).output[0].content[0].annotations
    file = await client.containers.files.content.retrieve(cited.file_id, container_id=cited.container_id)

    assert (image.result, image.output_format, file.content) == ("/9j/", "jpeg", b"1,2")
    with pytest.raises(openai.NotFoundError):
        await client.containers.files.content.retrieve("other", container_id=cited.container_id)


async def test_chat_completions_carries_a_citation_and_no_hosted_item(provider, client):
    provider.script(Reply("See.", Citation("https://example.org/")), Hosted("web_search_call"))

    answer = await client.chat.completions.create(model="m", messages=HELLO)
    assert answer.choices[0].message.annotations[0].url_citation.url == "https://example.org/"
    with pytest.raises(openai.BadRequestError, match="Chat Completions cannot carry"):
        await client.chat.completions.create(model="m", messages=HELLO)


async def test_a_hosted_call_needs_no_output_and_a_shell_call_needs_one(provider, client):
    provider.script(Reply(Hosted("web_search_call"), Hosted("shell_call"), reasoning="Hmm."), "Accepted")
    history = [item.to_dict() for item in (await client.responses.create(model="m", input="")).output]
    output = {"type": "shell_call_output", "call_id": "call_1", "output": [{"stdout": "ok", "stderr": ""}]}

    with pytest.raises(openai.BadRequestError, match="No tool output found"):
        await say(client, history)
    assert await say(client, [*history, output], tools=[{"type": "web_search"}]) == "Accepted"
    assert (provider.requests[-1].tool_names, provider.requests[-1].tool_outputs) == (["web_search"], ["ok"])


@pytest.mark.parametrize("api", [OpenAIResponsesModel, OpenAIChatCompletionsModel])
async def test_a_request_gives_its_images_and_files(provider, client, api):
    parts = [
        {"type": "input_text", "text": "Compare."},
        {"type": "input_image", "image_url": "data:image/png;base64,YWJj"},
        {"type": "input_image", "image_url": "https://example.org/a.png"},
        {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,ZGVm"},
    ]
    provider.script("Same.")
    agent, config = Agent(name="desk", model=api("m", client)), RunConfig(tracing_disabled=True)
    await Runner.run(agent, [{"role": "user", "content": parts}], run_config=config)

    [request] = provider.requests
    assert (request.user_messages, request.files) == (["Compare."], [("a.pdf", b"def")])
    assert request.images == [b"abc", "https://example.org/a.png"]


async def test_a_cut_stream_has_no_ending(provider, client):
    provider.script(Reply("Hel", cut=True), Reply("Hel", cut=True))

    kinds = [event.type async for event in await client.responses.create(model="m", input="", stream=True)]
    chunks = await client.chat.completions.create(model="m", messages=HELLO, stream=True)

    assert "response.output_text.delta" in kinds
    assert "response.completed" not in kinds
    assert {chunk.choices[0].finish_reason async for chunk in chunks} == {None}


async def test_a_pause_stalls_until_released_and_notices_a_client_that_leaves(provider, client):
    pause = Pause()
    provider.script(*[Reply("Hel", pause, "lo")] * 2)
    leaving = asyncio.create_task(say(client))
    await asyncio.to_thread(pause.wait_reached)
    staying = asyncio.create_task(say(client))
    with pytest.raises(TimeoutError):
        pause.wait_abandoned(timeout=0)

    leaving.cancel()
    await asyncio.to_thread(pause.wait_abandoned)
    assert not staying.done()
    pause.release()

    assert await staying == "Hello"


async def test_reset_releases_pauses_and_starts_afresh(provider, client):
    pause = Pause()
    provider.script(Reply(pause, "Late", Call("first")), "never sent")
    stalled = asyncio.create_task(say(client))
    await asyncio.to_thread(pause.wait_reached)

    provider.reset()
    provider.script(Call("second"))

    assert await stalled == "Late"
    assert provider.requests == []
    assert (await client.responses.create(model="m", input="")).output[0].call_id == "call_1"


async def test_history_that_openai_refuses_is_refused_and_takes_no_step(provider, client):
    provider.script(Reply(Call("look"), reasoning="Hmm."), "Accepted")
    response = await client.responses.create(model="m", input="")
    reasoning, call = (item.to_dict() for item in response.output)
    output = {"type": "function_call_output", "call_id": "call_1", "output": "ok"}

    for history, message in [
        ([call, output], "without its required 'reasoning' item"),
        ([reasoning, call], "No tool output found"),
        ([output], "No tool call found"),
        ([reasoning, call | {"arguments": '{"id": '}, output], "not valid JSON"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message):
            await say(client, history)
    assert await say(client, [reasoning, call, output]) == "Accepted"


async def test_chat_outputs_must_follow_their_calls(provider, client):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [{"role": "assistant", "tool_calls": [call]}, *HELLO, {"role": "tool", "tool_call_id": "c"}]

    with pytest.raises(openai.BadRequestError, match="No tool output found for function call c"):
        await client.chat.completions.create(model="m", messages=messages)


async def test_azure_paths_are_served(provider):
    provider.script("Hi")
    endpoint = provider.base_url.removesuffix("/v1")
    async with openai.AsyncAzureOpenAI(azure_endpoint=endpoint, api_key="k", api_version="v") as azure:
        completion = await azure.chat.completions.create(model="m", messages=HELLO)

    assert completion.choices[0].message.content == "Hi"
    assert provider.requests[0].path == "/openai/deployments/m/chat/completions?api-version=v"


def test_the_provider_loads_without_the_agents_sdk():
    check = "import sys, agentengine_testing; sys.exit('agents' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
