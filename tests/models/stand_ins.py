"""A loopback server that stands in for Claude, Gemini 3, DeepSeek and Kimi, and refuses what they refuse.

Each thinks, calls `pay`, and answers once it has the result. The refusals are those that the providers'
documents and their users' reports give.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.models.calling import chunk

THOUGHT = "A planted thought."
# The signature is as long as a real one, which is too long for a call id.
SIGNATURE = "cGxhbnRlZHNpZ25hdHVy" * 20
KIMI_ID = "functions.pay:0"
ARGUMENTS = {"amount": 5}


class Refused(Exception):
    def __init__(self, message, status=400):
        self.status, self.body = status, {"error": {"type": "invalid_request_error", "message": message}}


def anthropic(body):
    blocks = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
    has_paid = "tool_result" in json.dumps(body["messages"])
    thinking = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
    if "thinking" in body and "tool_result" in json.dumps(body["messages"][-1]) and blocks[-1][0] != thinking:
        raise Refused(
            "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`."
        )
    usage = {"input_tokens": 7, "output_tokens": 2}
    message = {"id": "m", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    content = []
    if "thinking" in body and not has_paid:
        deltas = [
            {"type": "thinking_delta", "thinking": THOUGHT},
            {"type": "signature_delta", "signature": SIGNATURE},
        ]
        content.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if has_paid:
        content.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": "Paid."}]))
    else:
        call = {"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {}}
        content.append((call, [{"type": "input_json_delta", "partial_json": json.dumps(ARGUMENTS)}]))
    for index, (block, deltas) in enumerate(content):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": "end_turn" if has_paid else "tool_use"}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _check_signature(signature):
    # Google documents this value for calls that Gemini did not make. LiteLLM sends it, in base64 too.
    skips = ("skip_thought_signature_validator", "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=")
    if signature not in (SIGNATURE, *skips):
        raise Refused("Function call is missing a thought_signature in functionCall parts.")


def gemini(body):
    """Google's own API."""
    calls = [part for each in body["contents"] for part in each["parts"] if "function_call" in part]
    for part in calls:
        _check_signature(part.get("thoughtSignature"))
    call = {"functionCall": {"name": "pay", "args": ARGUMENTS, "id": "call_1"}, "thoughtSignature": SIGNATURE}
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 2, "totalTokenCount": 9}
    for parts in [[{"text": "Paid."}]] if calls else [[{"text": THOUGHT, "thought": True}], [call]]:
        yield {"candidates": [{"content": {"role": "model", "parts": parts}}], "responseId": "r"}
    ending = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"}
    yield {"candidates": [ending], "usageMetadata": usage, "responseId": "r"}


def chat(body):
    """Chat Completions, with the habits of the model that the request names."""
    model, asked = body["model"], [each for each in body["messages"] if each.get("tool_calls")]
    call = {"index": 0, "id": "call_1", "type": "function"}
    call["function"] = {"name": "pay", "arguments": json.dumps(ARGUMENTS)}
    thinks = [chunk(reasoning_content=THOUGHT[:4]), chunk(reasoning_content=THOUGHT[4:])]
    if "gemini" in model:
        if "store" in body:
            raise Refused('Invalid JSON payload received. Unknown name "store": Cannot find field.')
        for each in asked:
            _check_signature(
                each["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
            )
        thinks, call["extra_content"] = [], {"google": {"thought_signature": SIGNATURE}}
    elif "deepseek" in model:
        if any("reasoning_content" not in each for each in asked):
            raise Refused("The `reasoning_content` in the thinking mode must be passed back to the API.")
    elif "kimi" in model:
        if any(each["tool_calls"][0]["id"] != KIMI_ID for each in asked):
            raise Refused("The id of a tool call is not in the form functions.NAME:INDEX.")
        thinks, call["id"] = [], KIMI_ID
    elif "mistral" in model:
        for field in {"store", "stream_options"} & body.keys():
            raise Refused(f"Extra inputs are not permitted: {field}", 422)
        thinks = []
    yield chunk(role="assistant")
    yield from [chunk(content="Paid.")] if asked else [*thinks, chunk(tool_calls=[call])]
    yield chunk("stop" if asked else "tool_calls")
    yield "[DONE]"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append(body)
        speak = anthropic if "/messages" in self.path else gemini if "GenerateContent" in self.path else chat
        try:
            status, kind, text = 200, "text/event-stream", "".join(map(_event, speak(body)))
        except Refused as refused:
            status, kind, text = refused.status, "application/json", json.dumps(refused.body)
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_CONNECT(self):
        """As the proxy for HTTPS, it lets nothing out."""
        self.server.kept_in.append(self.path)
        self.send_error(403)

    def log_message(self, *args):
        pass


def _event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    return f"event: {event.get('type')}\n" * ("type" in event) + f"data: {json.dumps(event)}\n\n"


@contextmanager
def serving():
    """The server. `seen` has the requests' bodies, and `variables` point the libraries at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.seen, server.kept_in = [], []
        address = f"http://127.0.0.1:{server.server_port}"
        server.variables = {
            **{f"{name}_API_KEY": "planted-key" for name in ("ANTHROPIC", "GEMINI", "DEEPSEEK")},
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "GEMINI_API_BASE", "DEEPSEEK_API_BASE"), address),
            **dict.fromkeys(("VLLM_API_BASE", "HOSTED_VLLM_API_BASE", "STAND_IN", "HTTPS_PROXY"), address),
            # LiteLLM would otherwise fetch these two lists from the internet.
            **dict.fromkeys(("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"), "True"),
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
    assert server.kept_in == []
