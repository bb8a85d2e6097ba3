"""Answers every model request by its plan, and never twice in the same words."""

import base64
import itertools
import json
import random
import re
import secrets
import threading
import time
from collections import Counter

from agentengine_testing import Call, Citation, Hosted, Image, Pause, Reply
from tests.faults.plans import AMOUNT, FORBIDDEN, PLANS, THINKER

# The App drops all of the first. The plain agents keep the second, which is in no summary.
REASONING, KEPT_REASONING = "planted-reasoning-93ac1e", "kept-reasoning-5d20b7"

# The places in a response, beside its text and its reasoning summary, that may have a step's word.
_BEFORE_THE_TEXT = {
    "search": lambda word: Hosted("web_search_call", action={"type": "search", "query": word}),
    "code": lambda word: Hosted("code_interpreter_call", outputs=[{"type": "logs", "logs": word}]),
    "mcp": lambda word: Hosted("mcp_call", output=word),
    "image": lambda word: Image(b"pixels", revised_prompt=word),
}
_AFTER_THE_TEXT = {
    "citation": lambda word: Citation("https://example.com/", title=word),
    "file": lambda word: Citation(data=word.encode()),
}
CARRIERS = ("summary", "text", *_BEFORE_THE_TEXT, *_AFTER_THE_TEXT)

# What comes before the output of a call whose arguments an approver replaced.
_EDIT_NOTICE = re.compile(r"\[The person who approved this call replaced its arguments with: (.*)\]\n")


def _text(item):
    content = item.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def serials_in(text):
    return re.findall(r"<#(\w+)", text)


class Model:
    def __init__(self):
        # The ledger of requests, each with the response that it got.
        self.asked = []
        self._carriers, self._uses = {}, Counter()

    def _carriers_of(self, name, word, keeps_reasoning):
        """A policy's word is in one place, where the policy has to find it. A guardrail reads only text."""
        if word == FORBIDDEN:
            return ["text", "summary", *_AFTER_THE_TEXT]
        if word and name not in self._carriers:
            possible = (each for each in CARRIERS if each != "summary" or keeps_reasoning)
            self._carriers[name] = min(possible, key=self._uses.__getitem__)
            self._uses[self._carriers[name]] += 1
        return [self._carriers[name]] if word else []

    def __call__(self, request):
        items = list(_plain_items(request.body["input"]))
        keeps_reasoning = request.body["model"] == THINKER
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
        word, carriers = f"{step.word}:{name} ", self._carriers_of(name, step.word, keeps_reasoning)
        words = [f"<#{serial} ", "naïve 🦊 ", word if "text" in carriers else "so ", quoted, ">"]
        # The plain agents' instructions hold the run context, and the result of their step.
        shown = json.loads(request.body.get("instructions") or "{}")
        results = {names[item["call_id"]]: item["output"] for item in so_far if "output" in item}
        notices = {call: found for call, output in results.items() if (found := _EDIT_NOTICE.match(output))}
        results |= {call: results[call][found.end() :] for call, found in notices.items()}
        self.asked.append(
            {
                "name": name,
                "step": number,
                "serial": serial,
                "at": time.monotonic(),
                "carried": carried,
                "outputs": results | shown.get("steps", {}),
                "edits": {call: json.loads(found[1]) for call, found in notices.items()},
                "text": "".join(words),
                "context": shown.get("context"),
                "carriers": carriers,
                "has_effects": "mcp" in request.tool_names,
            }
            | _earlier_turns([items[start:end] for start, end in itertools.pairwise(users)])
            | _whole_input(items)
        )
        calls = [_call(tool, f"{name}/{number}.{slot}") for slot, tool in enumerate(step.calls)]
        stall = random.Random(f"{name} {number}").choice([0, 0, 0.05, 0.2, 0.8])
        before, after = (
            [make(word) for carrier, make in place.items() if carrier in carriers]
            for place in (_BEFORE_THE_TEXT, _AFTER_THE_TEXT)
        )
        parts = [*before, *words[:2], *_pause(stall), *filter(None, words[2:]), *after, *calls]
        if keeps_reasoning:
            return Reply(_kept_reasoning(word if "summary" in carriers else "Thinking."), *parts)
        return Reply(*parts, reasoning=REASONING)


def _kept_reasoning(summary):
    return Hosted(
        "reasoning",
        summary=[{"type": "summary_text", "text": summary}],
        content=[{"type": "reasoning_text", "text": KEPT_REASONING}],
        encrypted_content=KEPT_REASONING,
    )


def _plain_items(items):
    """The messages, the function calls, and their outputs as text."""
    for item in items:
        if item.get("type") == "function_call_output" and isinstance(item["output"], list):
            texts = (
                each.get("text") or base64.b64decode(each["file_data"]).decode() for each in item["output"]
            )
            yield item | {"output": " ".join(texts)}
        elif "role" in item or item["type"].startswith("function_call"):
            yield item


def _earlier_turns(turns):
    """A completed turn has an answer. One that failed and is remembered has only its message and calls."""
    completed, remembered = [], {}
    for message, *rest in turns:
        name = _text(message).split()[1]
        if any("role" in item for item in rest):
            completed.append(name)
        else:
            # A hosted call has no name of ours.
            remembered[name] = [
                json.loads(each["arguments"]).get("call", "") for each in rest if "arguments" in each
            ]
    return {"earlier": completed, "remembered": remembered}


def _whole_input(items):
    """What the run context has to agree with."""
    said = [each for item in items if item.get("role") == "assistant" for each in serials_in(_text(item))[:1]]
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
    if tool == "pay":
        return Call(tool, {"call": name, "amount": AMOUNT})
    return Call(tool, {"input": f"{kind} {name}"} if kind else {"call": name})


def _pause(seconds):
    if not seconds:
        return []
    pause = Pause()
    threading.Timer(seconds, pause.release).start()
    return [pause]
