"""Writes memories as text for a model to read."""

from collections.abc import Iterable

from agent_engine_sdk_openai_agents._memory_results import Context
from agentengine._internal.memory_requests import Found, name_in

_BYTES_IN_A_TOKEN = 4
_HEADINGS = {
    "semantic": "Facts:",
    "episodic": "Past episodes:",
    "taxonomic": "Glossary:",
    "procedural": "Procedures:",
}


def context_of(memories: Iterable[Found], max_tokens: int) -> Context:
    """Whole memories in the order given, leaving out each that would pass the budget."""
    sections: dict[str, list[str]] = {}
    ids, room, truncated = [], max_tokens * _BYTES_IN_A_TOKEN, False
    for memory in memories:
        entry = _entry(memory)
        size = len(entry.encode()) + 1 + (0 if memory.kind in sections else len(_HEADINGS[memory.kind]) + 2)
        if size > room:
            truncated = True
            continue
        room -= size
        ids.append(memory.id)
        sections.setdefault(memory.kind, []).append(entry)
    text = "\n\n".join(
        "\n".join([title, *sections[kind]]) for kind, title in _HEADINGS.items() if kind in sections
    )
    tokens = -(-len(text.encode()) // _BYTES_IN_A_TOKEN)
    return Context(text, {"memory_ids": ids, "token_count": tokens, "truncated": truncated})


def _entry(memory: Found) -> str:
    details = memory.body.details
    parts = [details.get("description"), details.get("summary") or memory.body.content]
    parts += [f"{number}. {step}" for number, step in enumerate(details.get("steps", ()), start=1)]
    text = "\n".join(filter(None, parts))
    # Indented, so that no line of a memory can pass for a heading or for another memory.
    return "\n  ".join(f"- {name_in(details)}: {text}".splitlines())
