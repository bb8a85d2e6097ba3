"""The SDK `Session`s that workflow code may use: the engine's own, and in-memory ones made in the attempt.

A replay writes to a session again, so one that stores its data anywhere else would get each item twice.
"""

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from agents import SessionABC
from agents.memory import SessionSettings

from agentengine._internal import items
from agentengine._internal.items import Item
from agentengine._internal.specs import Summary
from runtime_svc.scheduling import scopes
from runtime_svc.state import conversation
from runtime_svc.state.attempt_context import AttemptContext, current_attempt

_CREATED_IN = "_agentengine_attempt"


class EngineSession(SessionABC):
    """What `durable.session()` returns: the conversation that the engine stores.

    Changes are buffered here until the turn commits.
    """

    def __init__(self, attempt: AttemptContext) -> None:
        self.session_id, self.session_settings = attempt.start.session_id, SessionSettings()
        self._attempt = attempt
        self._added: list[Item] = []

    @functools.cached_property
    def _removed(self) -> list[tuple[int, int]]:
        """The ranges of item numbers that the code has popped or cleared, in this turn or earlier."""
        return conversation.stored_summary(self._attempt.start).removed

    @functools.cached_property
    def _items_before(self) -> int:
        """The number of items in the turns before the history, which the code cannot read."""
        start, first = self._attempt.start, self._attempt.history.first_turn
        known, count = conversation.stored_summary(start).counted
        between = start.turns[min(known, first) - start.first_turn : max(known, first) - start.first_turn]
        items_between = sum(len(items.decode(each)) for each in between)
        return count + items_between if known < first else count - items_between

    @functools.cached_property
    def _committed(self) -> list[tuple[int, Item]]:
        """The committed items that the code can read, each with its number in the whole conversation."""
        history, before = self._attempt.history, self._items_before
        removed = {number for span in self._removed for number in range(*span)}
        return [(number, item) for number, item in enumerate(history.input, before) if number not in removed]

    async def get_items(self, limit: int | None = None) -> list[Any]:
        found = [*(item for _, item in self._committed), *self._added]
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        # The caller gets a copy, since the app's code may change it. The copy shares the strings.
        copied: list[Any] = msgspec.to_builtins(
            found if limit is None else found[max(0, len(found) - limit) :]
        )
        return copied

    async def add_items(self, items: list[Any]) -> None:
        self._added += (conversation.normalize_item(copy.deepcopy(item)) for item in items)

    async def pop_item(self) -> Any:
        if self._added or not self._committed:
            return self._added.pop() if self._added else None
        number, item = self._committed.pop()
        self._removed.append((number, number + 1))
        return msgspec.to_builtins(item)

    async def clear_session(self) -> None:
        self._added.clear()
        if self._committed:
            self._removed[:] = [
                (0, self._committed[-1][0] + 1),
                *(span for span in self._removed if span[0] > self._committed[-1][0]),
            ]
        self._committed.clear()

    def encode_added_items(self) -> bytes:
        """Return the JSON of the added items. If there are none, the engine adds the message and answer."""
        try:
            return msgspec.json.encode(self._added, enc_hook=conversation.as_json) if self._added else b""
        except (TypeError, ValueError) as error:
            self._attempt.abort_unsupported(
                "durable.session()", f"an item has no JSON form ({error}). Give it only plain items."
            )

    def encode_edits(self) -> bytes:
        """Return the JSON of the `Summary` that stores the removed ranges and the count of earlier items."""
        summary = Summary(
            removed=self._removed, counted=(self._attempt.history.first_turn, self._items_before)
        )
        return b"" if summary == Summary() else msgspec.json.encode(summary)


def check_session(attempt: AttemptContext, subject: str, session: object) -> None:
    """Abort the attempt if a replay could write to this session twice."""
    name, fields = type(session).__name__, getattr(session, "__dict__", {})
    if name == "EncryptedSession" and "underlying_session" in fields:
        check_session(attempt, subject, fields["underlying_session"])
    elif not isinstance(session, EngineSession) and not (
        _is_in_memory(session) and fields.get(_CREATED_IN) is attempt.token
    ):
        cause = (
            "it was made outside this turn"
            if _is_in_memory(session)
            else "it may keep its data outside the turn"
        )
        attempt.abort_unsupported(
            f"{subject}, its session, a {name}",
            f"{cause}, so a replay would add each item to it again. Use durable.session() in a workflow, "
            "which the engine commits with the turn, or make an in-memory SQLiteSession in the running code.",
        )


def _is_in_memory(session: object) -> bool:
    if not any(_is_sdk_session(kind) and kind is not SessionABC for kind in type(session).__mro__):
        return False
    fields = vars(session)
    if url := getattr(fields.get("_engine"), "url", None):
        return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")
    return str(fields.get("db_path")) == ":memory:"


def _is_sdk_session(kind: type) -> bool:
    return kind.__module__.startswith("agents.") and issubclass(kind, SessionABC)


def intercept_sdk_sessions() -> None:
    """Patch the SDK's sessions to note which attempt creates each, and to check their use in workflows."""

    def new(kind: type, *args: object, **kwargs: object) -> object:
        for base in filter(_is_sdk_session, kind.__mro__):
            _wrap_methods(base)
        session: object = object.__new__(kind)
        if (attempt := current_attempt.get()) and hasattr(session, "__dict__"):
            vars(session)[_CREATED_IN] = attempt.token
        return session

    SessionABC.__new__ = staticmethod(new)  # type: ignore[assignment]


@functools.cache
def _wrap_methods(kind: type) -> None:
    for name, method in list(vars(kind).items()) if kind is not SessionABC else ():
        if inspect.iscoroutinefunction(method) and not method.__name__.startswith("_"):
            setattr(kind, name, _with_check(method))


# The SDK has some methods under two names, and compares them. The cache gives both the same wrapper.
@functools.cache
def _with_check(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @functools.wraps(method)
    async def checked(session: object, *args: Any, **kwargs: Any) -> Any:
        attempt = current_attempt.get()
        if attempt is None or not scopes.current().in_workflow:
            return await method(session, *args, **kwargs)
        check_session(attempt, "The workflow", session)
        # Some sessions wait for a thread of their own, and the code must not count as idle meanwhile.
        with attempt.scheduler.loop.jobs.untracked_thread():
            return await method(session, *args, **kwargs)

    return checked
