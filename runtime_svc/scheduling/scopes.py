"""Tracks where in a turn the running code is.

Its scope decides the paths of the activities that it starts.
"""

import contextlib
import uuid
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from runtime_svc.scheduling.journal import Journal
from runtime_svc.scheduling.run_context_holder import RunContextHolder


@dataclass
class Scope:
    """A part of a turn that names its own activities: workflow code, a run, or one call of a callback."""

    path: str = ""
    # Whether this is the scope of a callback, such as a guardrail.
    is_callback: bool = False
    # `is_workflow` is true for workflow code itself. `in_workflow` is also true for all scopes under it.
    is_workflow: bool = False
    in_workflow: bool = False
    # The run context that its activities record, if that is not the turn's.
    context: RunContextHolder | None = None
    # For a run other than an agent tool's: what distinguishes it from other runs of the same agent.
    fingerprint: str = ""
    # Whether it is in a run whose configuration keeps content out of traces.
    hides_content: bool = False
    _counts: Counter[object] = field(default_factory=Counter)
    _used_paths: set[str] = field(default_factory=set)

    def child(
        self, path: str, *, is_callback: bool = False, is_workflow: bool = False, fingerprint: str = ""
    ) -> "Scope":
        in_workflow = is_workflow or self.in_workflow
        return Scope(
            path, is_callback, is_workflow, in_workflow, self.context, fingerprint, self.hides_content
        )

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    def count(self, key: object) -> int:
        """Count one more use of `key`, and return how many came before it."""
        self._counts[key] += 1
        return self._counts[key] - 1

    def next_path(self, name: str) -> str:
        """Return a new path for `name`.

        The first has no number, and later ones end in `#1`, `#2` and so on.
        """
        count = self.count(name)
        return self.path_of(f"{name}#{count}" if count else name)

    def path_for(self, name: str, digest: str, journal: Journal, *, exact: bool = True) -> tuple[str, str]:
        """Return the path and the fingerprint of a step, a run or a wait.

        The fingerprint is `digest`, plus a count if this scope has seen the same name and digest before. The
        path is the one that the journal has for that fingerprint, so the order of starting does not matter.
        If the journal has none, it is an unused path or, when `exact` is false, the one that the order of
        starting gives.
        """
        stem = self.path_of(f"{name}#")
        duplicates, in_order = self.count((stem, digest)), f"{stem}{self.count((stem,))}"
        fingerprint = f"{digest}.{duplicates}" if duplicates else digest
        path = journal.paths.get((stem, fingerprint), "" if exact else in_order)
        while not path or path in self._used_paths:
            path = f"{stem}{self.count(stem)}"
            path = "" if path in journal.fingerprints else path
        self._used_paths.add(path)
        return path, fingerprint


_current: ContextVar[Scope] = ContextVar("scope")


def current() -> Scope:
    """Return the running code's scope. Code that has cleared its context variables gets a new one."""
    return _current.get(None) or Scope(f"detached:{uuid.uuid4().hex}")


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[None]:
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
