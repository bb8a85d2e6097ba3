"""Writes memories as text for a model to read."""

from collections.abc import Iterable

from agentengine._internal.memory_requests import FoundMemory, name_in
from agentengine_adapter.memory.results import Context

_BYTES_IN_A_TOKEN = 4
_GAP = "\n\n"
_HEADINGS = {
    "semantic": "Facts:",
    "episodic": "Past episodes:",
    "taxonomic": "Glossary:",
    "procedural": "Procedures:",
}


class ContextBuilder:
    """Collects whole memories within a budget of tokens."""

    def __init__(self, max_tokens: int) -> None:
        # Each section is counted with a gap before it, and the first has none.
        self._bytes_left = max_tokens * _BYTES_IN_A_TOKEN + len(_GAP)
        self._sections: dict[str, list[str]] = {}
        # By id: whether each memory that was passed to `add` was included.
        self._included: dict[str, bool] = {}

    def add(self, memories: Iterable[FoundMemory]) -> bool:
        """Add each new memory that fits, in order. Return whether it is worth adding more.

        It is not if none was new, or if a memory has been left out and even the smallest of these would not
        fit.
        """
        sizes = []
        for memory in memories:
            if memory.id in self._included:
                continue
            entry = _format_entry(memory)
            heading = 0 if memory.kind in self._sections else len(_GAP + _HEADINGS[memory.kind])
            sizes.append(size := len(entry.encode()) + 1 + heading)
            self._included[memory.id] = size <= self._bytes_left
            if size <= self._bytes_left:
                self._bytes_left -= size
                self._sections.setdefault(memory.kind, []).append(entry)
        return bool(sizes) and (min(sizes) <= self._bytes_left or not self._truncated)

    @property
    def _truncated(self) -> bool:
        return not all(self._included.values())

    def build(self) -> Context:
        text = _GAP.join(
            "\n".join([title, *self._sections[kind]])
            for kind, title in _HEADINGS.items()
            if kind in self._sections
        )
        ids = [memory_id for memory_id, included in self._included.items() if included]
        tokens = -(-len(text.encode()) // _BYTES_IN_A_TOKEN)
        return Context(text, {"memory_ids": ids, "token_count": tokens, "truncated": self._truncated})


def _format_entry(memory: FoundMemory) -> str:
    details = memory.body.details
    parts = [details.get("description"), details.get("summary") or memory.body.content]
    parts += [f"{number}. {step}" for number, step in enumerate(details.get("steps", ()), start=1)]
    text = "\n".join(filter(None, parts))
    # Later lines are indented, so that no line of a memory can look like a heading or another memory.
    return "\n  ".join(f"- {name_in(details)}: {text}".splitlines())
