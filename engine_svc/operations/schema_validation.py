"""Checks an answer, edited arguments or a signal against a JSON Schema, so that its sender sees mistakes."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from engine_svc.store.records import Activity

# The check runs on the event loop, and a schema can make it very slow. So it skips these keywords, and gives
# up after this much CPU time. The runtime checks the whole type again.
_SLOW_KEYWORDS = ("pattern", "patternProperties", "uniqueItems")
_MAX_SECONDS = 0.05


def of_wait(wait: Activity) -> dict[str, Any]:
    """Return the schema that a question's answer or a signal's data must fit."""
    schema: dict[str, Any] = msgspec.json.decode(wait.input).get("response_schema", {})
    return schema


def find_problem(value: Any, schema: dict[str, Any]) -> str:
    """Return where and why the value does not fit the schema, or "" if no problem was found."""
    # Imported here, because most engines never need it and it is large.
    import jsonschema
    import referencing

    deadline, standard = time.thread_time() + _MAX_SECONDS, jsonschema.Draft202012Validator

    def with_deadline(check: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*args: Any) -> Any:
            if time.thread_time() > deadline:
                raise TimeoutError
            return check(*args)

        return checked

    keywords = {
        name: with_deadline(check)
        for name, check in standard.VALIDATORS.items()
        if name not in _SLOW_KEYWORDS
    }
    validator_class = jsonschema.validators.create(standard.META_SCHEMA, keywords)
    try:
        # With an empty registry, no reference is ever fetched.
        error = next(validator_class(schema, registry=referencing.Registry()).iter_errors(value), None)
    except Exception:
        return ""  # The check ran out of time, or the schema itself is invalid.
    if error is None:
        return ""
    where = f"at {error.json_path[:100]}, " if error.path else ""
    return where + (error.message if len(error.message) <= 200 else f"...{error.message[-200:]}")
