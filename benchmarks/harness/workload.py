"""What the model does in each benchmark, decided by the user's message alone."""

import base64
import json
import random
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

MODEL = "scripted"
INSTRUCTIONS = "Look up three keys, one after another, then answer."
ANSWER = " ".join(f"word{number}" for number in range(20))
# This is 8 MB, which is more than the buffers between the engine and a client hold.
LONG_ANSWER = " ".join(["x" * 3999] * 2000)
TOKENS, TOKENS_A_SECOND = 2000, 50
PARALLEL_RUNS = 10

Item = dict[str, Any]


def _lookups(count: int) -> list[tuple[str, Item]]:
    return [("lookup", {"key": f"k{number}"}) for number in range(count)]


# For each user message, the calls that the model makes before it answers, one in each response. A message is
# read up to its first colon.
SCRIPTS: dict[str, list[tuple[str, Item]]] = {
    "go": _lookups(3),
    "answer": [],
    "stream": [],
    **{f"fetch {count}": [("fetch", {"size": 10_000})] * count for count in (100, 300, 1000)},
    "fetch 1 MB": [("fetch", {"size": 1_000_000})],
    # The provider takes 2 s for each call of "slow", and sends a delta of "drip" every 50 ms.
    "slow": _lookups(3),
    "drip": [],
    "recall": [("time_searches", {})],
    "hold": [("hold", {})],
    "wait": [("confirm", {})],
    "wait nested": [("helper", {"input": "wait"})],
    "wait late": [*_lookups(50), ("confirm", {})],
}


def earlier_turns(items: int) -> list[list[Item]]:
    """Return turns with this many items in all.

    Each turn is a question, a call, its output and an answer, of about 230 bytes each.
    """
    rng = random.Random()

    def text() -> str:
        return rng.randbytes(64).hex(" ", 4)

    def turn(call_id: str) -> list[Item]:
        answer = [{"type": "output_text", "text": text(), "annotations": []}]
        return [
            {"role": "user", "content": text()},
            {
                "type": "function_call",
                "call_id": call_id,
                "name": "lookup",
                "arguments": f'{{"key":"{text()}"}}',
            },
            {"type": "function_call_output", "call_id": call_id, "output": text()},
            {"type": "message", "role": "assistant", "status": "completed", "content": answer},
        ]

    return [turn(f"old_{number}") for number in range(items // 4)]


def runner_input(request: dict[str, Any]) -> list[Any]:
    """Return the Runner's input, for a system that stores no conversation and so is sent it each time."""
    return [*request.get("history", ()), {"role": "user", "content": request["message"]}]


async def lookup(key: str) -> str:
    """Return the value of a key."""
    return f"value of {key}"


def noise(size: int) -> str:
    """Return random text, which no store can compress much."""
    return base64.b64encode(random.randbytes(size)).decode()[:size]


async def fetch(size: int) -> str:
    """Return a document of this size."""
    return f"value of {noise(size)}"[:size]


async def plan_and_summarize(
    run: Callable[[str], Awaitable[Any]], run_all: Callable[[list[str]], Awaitable[list[Any]]]
) -> Any:
    """The workflow. Each system gives its own way to run the agent on one message, and on several at once."""
    plan = await run("answer: with a plan")
    parts = await run_all([f"go: part {number} of {plan}" for number in range(PARALLEL_RUNS)])
    if parts != [ANSWER] * PARALLEL_RUNS:
        raise RuntimeError(f"The runs did not end as scripted: {parts}")
    return await run(f"answer: with a summary of {parts}")


async def confirm() -> str:
    """Do something that a person has to approve."""
    return "value of confirming"


def next_item(conversation: list[Item]) -> Item:
    """Return the item that the model gives next: the script's next call, or the answer."""
    start = next(
        index for index in reversed(range(len(conversation))) if conversation[index].get("role") == "user"
    )
    results = [item["output"] for item in conversation[start:] if "output" in item]
    if results and not results[-1].startswith(("value of", ANSWER)):
        raise ValueError(f"A tool failed: {results[-1]}")
    content = conversation[start]["content"]
    message = content if isinstance(content, str) else content[0]["text"]
    script, unique = SCRIPTS[message.partition(":")[0]], uuid.uuid4().hex
    if len(results) == len(script):
        answer = LONG_ANSWER if message == "hold" else ANSWER
        text = {"type": "output_text", "text": answer, "annotations": []}
        return {
            "type": "message",
            "id": f"msg_{unique}",
            "status": "completed",
            "role": "assistant",
            "content": [text],
        }
    name, arguments = script[len(results)]
    call = {"call_id": f"call_{unique}", "name": name, "arguments": json.dumps(arguments)}
    return {"type": "function_call", "id": f"fc_{unique}", "status": "completed", **call}
