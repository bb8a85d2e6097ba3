"""The turn's run context: its first value, and how tools, resumes and a replay change it."""

import logging
from collections.abc import Sequence
from typing import Any

import msgspec

from agentengine._internal import json_changes
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.specs import FailedTurn
from agentengine._internal.wire.runtime_pb2 import Outcome, Start
from agentengine_adapter import run_context

log = logging.getLogger(__name__)


class RunContextHolder:
    """Holds the one object that all of the turn's callbacks share as `context.context`."""

    def __init__(self, kind: type | None, max_bytes: int) -> None:
        self._kind, self._max_bytes = kind, max_bytes
        self.value: Any = None

    def begin(self, start: Start, failed_turns: Sequence[FailedTurn], *, is_stored: bool) -> None:
        """Create the context from the session's stored one.

        Each request replaces the fields that it names.
        """
        data = msgspec.json.decode(start.session_context) if is_stored and start.session_context else {}
        for failed in failed_turns if is_stored else ():
            data |= run_context.by_field_name(self._kind, failed.context)
            json_changes.apply(data, (change for call in failed.calls for change in call.changes))
        requested = self._decode_fields(start.request_context)
        try:
            self.value = run_context.load(self._kind, data | requested, check=requested)
        except run_context.ContextError as error:
            raise self._invalid_input(
                "The request's context", error, "Send those fields in `context`."
            ) from None

    def replace_fields(self, update: Outcome) -> None:
        """Apply a resume's `context`."""
        fields = self._decode_fields(update.output)
        try:
            run_context.update(self.value, run_context.dump(self.value) | fields, check=fields)
        except run_context.ContextError as error:
            fix = "Retry the turn to go on without that context, or send a new message."
            raise self._invalid_input(f"The resume's context ({update.path})", error, fix) from None

    def _decode_fields(self, sent: bytes) -> run_context.Json:
        """Decode the fields that a client sent, and warn about any that the context's class lacks."""
        fields = run_context.by_field_name(self._kind, msgspec.json.decode(sent))
        if self._kind and (ignored := run_context.ignored_fields(self._kind, fields)):
            log.warning(
                "The run context ignores %.200r, since %s has no such fields. Correct or add them.",
                ignored,
                self._kind.__name__,
            )
        return fields

    def _invalid_input(self, what: str, error: Exception, fix: str) -> TurnError:
        assert self._kind
        return TurnError(
            FailureCode.INVALID_INPUT, f"{what} does not fit {self._kind.__name__}: {error}. {fix}"
        )

    @property
    def has_untyped_objects(self) -> bool:
        """Whether the context holds objects that the journal cannot restore.

        Only the code that made such objects can make them again.
        """
        if type(self.value) is dict:
            return not run_context.is_plain(self.value)
        return not (run_context.is_transferable(self.value) or isinstance(self.value, str | int | None))

    def snapshot(self) -> bytes:
        """Return the context as JSON, or raise `TurnError` if it is over the size limit.

        A cheap estimate comes first, so that a context far over the limit is never copied.
        """
        self._check_size("The start of the run context", run_context.least_size(self.value, self._max_bytes))
        encoded = msgspec.json.encode(run_context.dump(self.value))
        self._check_size("The run context", len(encoded))
        return encoded

    def _check_size(self, what: str, size: int) -> None:
        if size > self._max_bytes:
            raise TurnError(
                FailureCode.TOO_LARGE, over_limit(what, size, self._max_bytes, "--max-tool-bytes")
            )

    def restore(self, recorded: bytes) -> None:
        """Set the context's fields to those of a recorded snapshot."""
        if self.value is None:
            return
        try:
            run_context.update(self.value, msgspec.json.decode(recorded))
        except run_context.ContextError as error:
            raise TurnError(
                FailureCode.NONDETERMINISTIC,
                f"On replay, the recorded run context does not fit {type(self.value).__name__}: {error}. "
                "Give each new field a default, and keep each field's type.",
            ) from None


def apply_changes(context: object, changes: Sequence[json_changes.Change]) -> list[str]:
    """Apply a call's changes to the runtime's context object. Return a note for each change that was lost."""
    data = run_context.dump(context)
    replaced = json_changes.apply(data, changes)
    try:
        run_context.update(context, data)
    except run_context.ContextError as error:
        return [f"Its changes to the run context do not fit the class, and were not applied: {error}."]
    return [f"Its change to the run context's {name} replaced one made while it ran." for name in replaced]
