"""Answers every model request by its plan, and never twice in the same words."""

import itertools
import json
import random
import re
import secrets
import threading
import time

from agentengine_testing import Call, Pause, Reply
from tests.faults.plans import PLANS

REASONING = "planted-reasoning-93ac1e"


def _text(item):
    content = item.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def serials_in(text):
    return re.findall(r"<#(\w+)", text)


class Model:
    def __init__(self):
        # The ledger of requests, each with the response that it got.
        self.asked = []

    def __call__(self, request):
        items = request.body["input"]
        users = [index for index, item in enumerate(items) if item.get("role") == "user"]
        kind, name = _text(items[users[-1]]).split()
        so_far = items[users[-1] + 1 :]
        carried = [serial for item in so_far if "role" in item for serial in serials_in(_text(item))]
        number, serial = len(carried), secrets.token_hex(5)
        step = PLANS[kind][number]
        arguments = {item["call_id"]: json.loads(item["arguments"]) for item in so_far if "arguments" in item}
        names = {call_id: given.get("call", "") for call_id, given in arguments.items()}
        # The last answer repeats its tools' outputs, which is how a redacted one would reach the caller.
        outputs = [] if step.calls else [item["output"] for item in so_far if "output" in item]
        quoted = " ".join(outputs).replace("<#", "<")
        words = [f"<#{serial} ", "naïve 🦊 ", f"{step.word}:{name} " if step.word else "so ", quoted, ">"]
        # The plain agents' instructions hold the run context, and the result of their step.
        shown = json.loads(request.body.get("instructions") or "{}")
        results = {names[item["call_id"]]: item["output"] for item in so_far if "output" in item}
        self.asked.append(
            {
                "name": name,
                "step": number,
                "serial": serial,
                "at": time.monotonic(),
                "carried": carried,
                "outputs": results | shown.get("steps", {}),
                "text": "".join(words),
                "context": shown.get("context"),
            }
            | _earlier_turns([items[start:end] for start, end in itertools.pairwise(users)])
            | _whole_input(items)
        )
        calls = [_call(tool, f"{name}/{number}.{slot}") for slot, tool in enumerate(step.calls)]
        stall = random.Random(f"{name} {number}").choice([0, 0, 0.05, 0.2, 0.8])
        return Reply(*words[:2], *_pause(stall), *filter(None, words[2:]), *calls, reasoning=REASONING)


def _earlier_turns(turns):
    """A completed turn has an answer. One that failed and is remembered has only its message and calls."""
    completed, remembered = [], {}
    for message, *rest in turns:
        name = _text(message).split()[1]
        if any("role" in item for item in rest):
            completed.append(name)
        else:
            remembered[name] = [json.loads(item["arguments"])["call"] for item in rest if "arguments" in item]
    return {"earlier": completed, "remembered": remembered}


def _whole_input(items):
    """What the run context has to agree with."""
    said = [serials_in(_text(item))[0] for item in items if item.get("role") == "assistant"]
    return {
        "receipts": sorted(set(re.findall(r"t\d[\w/.]*@\w+", " ".join(i.get("output", "") for i in items)))),
        "responses": len(said),
        "follows": said[-1] if said else "",
        "handoffs": sum(item.get("name") == "transfer_to_teller" for item in items),
    }


def _call(tool, name):
    tool, _, kind = tool.partition(":")
    if tool.startswith("transfer_to"):
        return Call(tool)
    return Call(tool, {"input": f"{kind} {name}"} if kind else {"call": name})


def _pause(seconds):
    if not seconds:
        return []
    pause = Pause()
    threading.Timer(seconds, pause.release).start()
    return [pause]
