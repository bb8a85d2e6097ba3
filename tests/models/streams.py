"""Seeded provider streams: one known response, written with the habits that real servers have."""

import json
import random
from dataclasses import dataclass

from agentengine_testing import RawEvents
from tests.models.calling import chunk

TEXTS = ["", "One moment.", 'Voilà: {"a": 1} 😀']
PAYEES = ["ann", "{}", 'say "}{" \\', "Zoë"]


@dataclass
class Stream:
    text: str
    # Each call's name and parsed arguments.
    calls: list
    events: list
    is_cut: bool

    @property
    def step(self):
        return RawEvents(*self.events)


def _response(rng):
    """No two calls are alike, since a stream without ids and indexes could not tell them from a repeat."""
    calls = [
        ("pay", {"to": payee, "details": {"to": {"cents": rng.choice([5, 2**63 - 1])}}})
        for payee in rng.sample(PAYEES, rng.randint(0, 3))
    ]
    if rng.random() < 0.3:
        calls.insert(rng.randint(0, len(calls)), ("ping", {}))
    return rng.choice(TEXTS if calls else TEXTS[1:]), calls


def _pieces(rng, text):
    cuts = sorted(rng.sample(range(len(text) + 1), min(len(text), rng.choice([0, 1, 3, 30]))))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def _spelling(rng, arguments):
    return json.dumps(arguments, indent=rng.choice([None, 1]), sort_keys=rng.random() < 0.5)


def _fragments(rng, calls):
    """A list for each call."""
    indexes = rng.choice(["own", "own", "zero", "absent"])
    ids = rng.choice(["first", "first", "each", "absent", "new for each", "one for all"])
    name_in_each = rng.random() < 0.3
    # With a new id and the name, whole arguments are a new call for all that anyone can tell.
    extras = [] if ids == "new for each" else ["{} first", "sent again", "sent again with the name"]
    extra = rng.choice([None, None, *extras])

    def of_call(number, name, arguments):
        may_be_blank = not arguments and ids != "one for all" and rng.random() < 0.5
        pieces = [] if may_be_blank else _pieces(rng, _spelling(rng, arguments))
        texts = [*["{}"] * (extra == "{} first"), *[""] * (not pieces or rng.random() < 0.5), *pieces]
        texts += [_spelling(rng, arguments)] * (extra in extras[1:])
        for place, text in enumerate(texts):
            opens = place == 0 or (extra == "sent again with the name" and place == len(texts) - 1)
            fragment = {"type": "function", "function": {"arguments": text}}
            if opens or name_in_each:
                fragment["function"]["name"] = name
            if ids != "absent" and (opens or ids != "first"):
                fragment["id"] = f"call_{number * (ids != 'one for all')}_{place * (ids == 'new for each')}"
            if indexes != "absent":
                fragment["index"] = number * (indexes == "own")
            yield fragment

    lists = [list(of_call(number, *call)) for number, call in enumerate(calls)]
    if indexes == "own" and rng.random() < 0.5:
        mixed = [each.pop(0) for each in lists]
        while left := [each for each in lists if each]:
            mixed.append(rng.choice(left).pop(0))
        return mixed
    return [fragment for each in lists for fragment in each]


def chat_stream(seed):
    rng = random.Random(seed)
    text, calls = _response(rng)
    parts = [
        [chunk(content=piece) for piece in _pieces(rng, text)],
        [chunk(tool_calls=[fragment]) for fragment in _fragments(rng, calls)],
    ]
    rng.shuffle(parts)
    events = [chunk(role="assistant"), *parts[0], *parts[1]]
    finish = chunk(rng.choice(["tool_calls", "stop"]) if calls else "stop")
    if all(arguments for _, arguments in calls) and rng.random() < 0.2:
        finish = chunk("length")
    usage = finish | {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}
    ending = rng.choice([[finish, usage, "[DONE]"], [finish], [finish, finish, "[DONE]"], ["[DONE]"], None])
    if ending is None:
        return Stream(text, calls, events[: rng.randint(0, len(events))], is_cut=True)
    return Stream(text, calls, events + ending, is_cut=False)


def responses_stream(seed):
    rng = random.Random(seed)
    text, calls = _response(rng)
    content = [{"type": "output_text", "text": text, "annotations": []}]
    items = [{"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": content}]
    items = items if text else []
    extra = rng.choice([None, None, "{} first", "sent again"])
    for number, (name, arguments) in enumerate(calls):
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": name}
        texts = ["{}"] * (extra == "{} first") + [_spelling(rng, arguments)]
        texts += [_spelling(rng, arguments)] * (extra == "sent again")
        items += [item | {"arguments": each} for each in texts]
    items_in = rng.choice(["both", "both", "the ending", "their own events"])
    with_deltas = rng.random() < 0.7
    response = {"id": "resp", "object": "response", "created_at": 1, "model": "m", "tools": [], "output": []}
    events = [{"type": "response.created", "response": response}, {"type": "keepalive"}][: rng.randint(0, 2)]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        kind = "output_text" if item["type"] == "message" else "function_call_arguments"
        pieces = _pieces(rng, item.get("arguments", text)) if with_deltas else []
        events += [{"type": f"response.{kind}.delta", "delta": piece, **place} for piece in pieces]
        if items_in != "the ending":
            done = {"type": "response.output_item.done", "item": item, "output_index": index}
            events += [done] * rng.choice([1, 1, 1 + (kind != "output_text")])
    if rng.random() < 0.2:
        return Stream(text, calls, events[: rng.randint(0, len(events))], is_cut=True)
    output = rng.choice([[], None]) if items_in == "their own events" else items
    events.append({"type": "response.completed", "response": response | {"output": output}})
    return Stream(text, calls, events + ["[DONE]"] * rng.randint(0, 1), is_cut=False)
