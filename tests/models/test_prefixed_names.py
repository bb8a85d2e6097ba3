"""Names with a prefix, through the real LiteLLM and any-llm, on the real services."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentengine_testing import Call, Fail, RawEvents, Reply
from tests.apps.turns import answer, failure
from tests.models.calling import chunk
from tests.support.libraries import require_library
from tests.support.stack import Stack

NAMES = [
    *("litellm/openai/m", "litellm/anthropic/claude-test", "litellm/openai/gpt-5.6-luna"),
    *("any-llm/vllm/m", "any-llm/anthropic/claude-test", "any-llm/openai/gpt-5.6-luna"),
]
APP = f"""
from agents import Agent
from tests.support.tools import app, folder

@app.entrypoint
def build():
    models = {{name: app.llm(name, llm_id=name) for name in {NAMES!r}}}
    chosen = folder() / "model"
    tools = [tool for tool in app.tools() if tool.name == "lookup"]
    name = chosen.read_text() if chosen.exists() else {NAMES[0]!r}
    return Agent(name="desk", model=models.get(name, name.removeprefix("unregistered ")), tools=tools)
"""


class Anthropic(BaseHTTPRequestHandler):
    """Streams a message in Anthropic's form, without its last two events if the user says "cut"."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, body))
        usage = {"input_tokens": 7, "output_tokens": 2}
        usage |= {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 1000}
        message = {"id": "m", "type": "message", "role": "assistant", "model": body["model"], "content": []}
        events = [
            {"type": "message_start", "message": message | {"usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events[:3] if "cut" in json.dumps(body["messages"]) else events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def do_CONNECT(self):
        """As the pod's proxy, it lets nothing out."""
        self.server.kept_in.append(self.path)
        self.send_error(403)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def anthropic():
    with ThreadingHTTPServer(("127.0.0.1", 0), Anthropic) as server:
        server.seen, server.kept_in = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def services(tmp_path_factory, anthropic):
    require_library("litellm", "any_llm")
    folder, address = tmp_path_factory.mktemp("app"), f"http://127.0.0.1:{anthropic.server_port}"
    (folder / "prefixed.py").write_text(APP)
    stack = Stack(folder, {"entrypoint": "prefixed:app"})
    variables = {"ANTHROPIC_API_KEY": "planted-key", "ANTHROPIC_BASE_URL": address}
    variables |= {"VLLM_API_BASE": stack.provider.base_url, "HTTPS_PROXY": address}
    # LiteLLM would otherwise fetch these two lists from the internet.
    variables |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    with (folder / ".env").open("a") as file:
        file.writelines(f"{name}={value}\n" for name, value in variables.items())
    with stack:
        yield stack
    assert anthropic.kept_in == []


@pytest.fixture
def using(services):
    def choose(name):
        services.reset()
        (services.folder / "model").write_text(name)
        return services

    return choose


@pytest.mark.parametrize("name", ["litellm/openai/m", "any-llm/vllm/m"])
def test_a_tool_loop_runs_and_its_tokens_are_counted(using, name):
    stack = using(name)
    stack.script(Call("lookup", {"item": "a"}), "Found.")

    turn = stack.invoke()

    assert (answer(turn), turn["usage"]["input_tokens"], len(stack.effects())) == ("Found.", 20, 1)
    assert [(each.path, each.body["model"]) for each in stack.requests] == [("/v1/chat/completions", "m")] * 2


@pytest.mark.parametrize("library", ["litellm", "any-llm"])
def test_claude_is_asked_at_anthropic_and_a_cut_answer_is_not_committed(using, anthropic, library):
    stack = using(f"{library}/anthropic/claude-test")
    anthropic.seen.clear()

    assert answer(stack.invoke()) == "Hello."
    cut = stack.invoke("cut")

    failure(cut, "llm_invocation_failed")
    assert stack.history(cut["session_id"]) == []
    assert {(path, body["model"]) for path, body in anthropic.seen} == {("/v1/messages", "claude-test")}
    assert stack.requests == []


@pytest.mark.parametrize("library", ["litellm", "any-llm"])
def test_claudes_cache_reads_and_writes_are_counted_and_priced(using, library):
    usage = using(f"unregistered {library}/anthropic/claude-sonnet-4-5").invoke()["usage"]

    assert (usage["input_tokens"], usage["cached_tokens"], usage["cache_write_tokens"]) == (1107, 100, 1000)
    # For a million tokens: $3 of input, $0.30 to read the cache, $3.75 to write it, and $15 of output.
    assert usage["cost_usd"] == 0.003831


@pytest.mark.parametrize("name", ["litellm/openai/m", "any-llm/vllm/m", "any-llm/openai/gpt-5.6-luna"])
@pytest.mark.parametrize("part", ["The total is 1", Call("lookup", {"item": "a"})], ids=["text", "call"])
def test_a_cut_stream_fails_the_turn(using, name, part):
    stack = using(name)
    stack.script(*[Reply(part, cut=True)] * 3)

    turn = stack.invoke()

    failure(turn, "llm_invocation_failed")
    assert (stack.history(turn["session_id"]), stack.effects()) == ([], [])


def test_through_any_llm_done_ends_a_stream_and_a_repeated_call_runs_once(using):
    stack = using("any-llm/vllm/m")
    function = {"name": "lookup", "arguments": '{"item": "a"}'}
    call = chunk(tool_calls=[{"index": 0, "id": "one", "type": "function", "function": function}])
    stack.script(RawEvents(call, call, "[DONE]"), RawEvents(chunk(content="Found."), "[DONE]"))

    assert (answer(stack.invoke()), len(stack.effects())) == ("Found.", 1)


@pytest.mark.parametrize("name", ["litellm/openai/m", "any-llm/vllm/m"])
def test_the_providers_refusals_mean_what_they_do_without_the_library(using, name):
    stack = using(name)
    stack.script(Fail(429), Fail(400, "Unknown parameter: stream_options"), "Hi", Fail(401, "Wrong key."))

    assert answer(stack.invoke()) == "Hi"
    assert "Wrong key." in failure(stack.invoke(), "llm_credential_rejected")


@pytest.mark.parametrize("library", ["litellm", "any-llm", "unregistered litellm", "unregistered any-llm"])
def test_the_sdks_defaults_for_the_model_are_sent(using, library):
    stack = using(f"{library}/openai/gpt-5.6-luna")
    stack.script("Hi")

    assert answer(stack.invoke()) == "Hi"

    [sent] = (request.body for request in stack.requests)
    assert (sent.get("reasoning_effort") or sent["reasoning"]["effort"]) == "none"
