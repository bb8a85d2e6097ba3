"""Where in a turn the running code is, which decides the paths of the activities that it starts."""

import contextlib
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Scope:
    """A run of an agent, or one call of a callback."""

    path: str = ""
    # Whether it is a callback's, such as a guardrail's.
    is_callback: bool = False
    _counts: Counter[str] = field(default_factory=Counter)
    _taken: set[str] = field(default_factory=set)

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    def next_path(self, name: str) -> str:
        """The path for one more of what is called `name`. Only the first has no number."""
        count = self._counts[name]
        self._counts[name] += 1
        return self.path_of(f"{name}#{count}" if count else name)

    def path_for(self, name: str, fingerprint: str, recorded: Mapping[str, str]) -> str:
        """The path of a step or a run: the one recorded with this fingerprint, or else a free one.

        The order of starting does not decide, since `as_completed` starts coroutines in a set's order.
        """
        stem = self.path_of(f"{name}#")
        same = (path for path, known in recorded.items() if known == fingerprint and path.startswith(stem))
        path = next((each for each in same if each[len(stem) :].isdecimal() and each not in self._taken), "")
        while not path or path in self._taken or recorded.get(path, fingerprint) != fingerprint:
            path = f"{stem}{self._counts[stem]}"
            self._counts[stem] += 1
        self._taken.add(path)
        return path


_current: ContextVar[Scope] = ContextVar("scope")


def current() -> Scope:
    """Code that has cleared its context variables gets a scope of its own."""
    return _current.get(None) or Scope(f"detached:{uuid.uuid4().hex}")


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[None]:
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
