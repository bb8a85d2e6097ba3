"""A call's own copy of the run context, and what the call changed in it."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import msgspec

from agentengine._internal import json_changes
from agentengine._internal.errors import FailureCode, TurnError, describe
from agentengine._internal.redaction import without_secrets
from agentengine._internal.specs import ResultDetails
from agentengine_adapter import run_context

Path = tuple[str, ...]


class RunContextCopy:
    """One call's copy of the run context, which tracks changes. `value` is the object that the tool gets."""

    def __init__(self, sent: bytes, declared: type | None, configured: type | None, subject: str) -> None:
        """Load the context from the JSON that was `sent`.

        Raises `TurnError` if it cannot be loaded. `declared` is the class that the tool asks for, and
        `configured` is the one in agent.yaml.
        """
        self._sent: dict[str, Any] | None = msgspec.json.decode(sent)
        self.value = self._load(sent, declared, configured, subject) if self._sent is not None else None
        # The runtime sends each field of agent.yaml's class, unless that holds a secret's placeholder there.
        has_all_fields = type(self.value) is configured
        self._secret_paths = list(
            _secret_defaults(self.value, run_context.dump(self.value), self._sent or {}, has_all_fields)
        )
        self._before = self._dump(self.value)
        self._undumped_values = {
            path: (value, copy.copy(value) if type(value) in (list, dict, set) else value)
            for path, value in _undumped_values(self.value, self._before)
        }

    @staticmethod
    def _load(sent: bytes, declared: type | None, configured: type | None, subject: str) -> Any:
        kind = configured if not declared or (configured and issubclass(configured, declared)) else declared
        try:
            problems = list(run_context.problems(declared)) if declared and kind is declared else []
        except NameError as error:
            problems = [f"its annotations cannot be read ({error}). Import that type at module level."]
        if problems:
            message = f"{subject} takes a run context that cannot reach it: {' '.join(problems)}"
            raise TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, message)
        try:
            # The runtime has checked what a request gave for the configured class.
            return run_context.load(kind, msgspec.json.decode(sent), () if kind is configured else None)
        except Exception as error:  # the class's own validators run here, and may raise anything
            if declared is None:
                # A nested run may have a context of another class, and this tool asks for none.
                return msgspec.json.decode(sent)
            fault = error if isinstance(error, run_context.ContextError) else type(error).__name__
            raise TurnError(
                FailureCode.INVALID_INPUT,
                f"{subject} takes a run context of class {declared.__name__}, and this one does not fit: "
                f"{fault}. Send those fields in the request's `context`, and name the class under "
                "`context:` in agent.yaml.",
            ) from None

    def record_changes(self, current: object, result: ResultDetails) -> None:
        """Add the context's changes to `result`, with a note for each change that cannot be stored."""
        if current is not self.value and (self._sent is None or not run_context.is_transferable(current)):
            result.notes.append("It put another object in place of the run context, and that was not kept.")
            current = self.value
        try:
            after = self._dump(current)
            undumped = dict(_undumped_values(current, after))
            lost = [path for path, value in undumped.items() if self._has_changed(path, value)]
        except Exception as error:  # a thread that is still running may change it under us
            result.notes.append(f"Its changes to the run context were not kept: {describe(error)}")
            return
        changes = [
            each for each in json_changes.diff(self._before, after) if tuple(each.path) not in undumped
        ]
        result.changes = json_changes.with_defaults(changes, self._before, self._sent or {})
        result.notes += [
            f"Its change to the run context's {'.'.join(path)} was not kept, because that value is secret, "
            "has no JSON form or is not a field."
            for path in lost
        ]

    def _dump(self, context: object) -> dict[str, Any]:
        """Return the context as plain data, without the fields whose defaults are secret."""
        dumped = run_context.dump(context)
        for *parents, name in self._secret_paths:
            holder = dumped
            for key in parents:
                holder = holder[key] if isinstance(holder.get(key), dict) else {}
            holder.pop(name, None)
        return dumped

    def _has_changed(self, path: Path, value: object) -> bool:
        """Whether the call changed a value that the dump leaves out."""
        if path not in self._undumped_values:
            return True
        original, copied = self._undumped_values[path]
        if value is not original:
            return not (isinstance(value, str) and value == original)
        with contextlib.suppress(Exception):  # an array inside has no plain equality
            return copied is not original and bool(copied != value)
        return False


def _secret_defaults(
    context: object, dumped: dict[str, Any], sent: dict[str, Any], has_all_fields: bool, path: Path = ()
) -> Iterator[Path]:
    """Yield the path of each field whose default holds a secret. A change to one would expose the secret."""
    for name, value in run_context.values(context).items():
        if name in dumped and name not in sent:
            text = msgspec.json.encode(dumped[name]).decode()
            if has_all_fields or without_secrets(text) != text:
                yield (*path, name)
        elif name in dumped and run_context.has_fields(type(value)) and isinstance(sent[name], dict):
            yield from _secret_defaults(value, dumped[name], sent[name], has_all_fields, (*path, name))


def _undumped_values(
    context: object, dumped: dict[str, Any], path: Path = ()
) -> Iterator[tuple[Path, object]]:
    """Yield the path and the value of each thing that the context holds and its dump lacks."""
    held: dict[Any, object] = context if isinstance(context, dict) else run_context.values(context)
    if run_context.has_fields(type(context)):
        held = (
            getattr(context, "__dict__", {}) | (getattr(context, "__pydantic_private__", None) or {}) | held
        )
    for name, value in held.items():
        if name not in dumped:
            yield (*path, str(name)), value
        elif run_context.has_fields(type(value)):
            yield from _undumped_values(value, dumped[name], (*path, name))
