"""Checks an answer or a signal against the schema of its wait, so that its sender learns of a mistake."""

from typing import Any

import msgspec

from engine_svc.store.records import Activity

# The app wrote the schema, and these keywords can take very long. The runtime checks the whole type again.
_SLOW_KEYWORDS = ("pattern", "patternProperties", "uniqueItems")


def problem_with(value: Any, wait: Activity) -> str:
    """Where and why the value does not fit, or nothing."""
    # Imported here, because most engines never need it and it is large.
    import jsonschema
    import referencing

    schema = msgspec.json.decode(wait.input).get("response_schema", {})
    kind = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
        jsonschema.Draft202012Validator, dict.fromkeys(_SLOW_KEYWORDS, lambda *_: None)
    )
    try:
        # With an empty registry, no reference is ever fetched.
        error = next(kind(schema, registry=referencing.Registry()).iter_errors(value), None)
    except Exception:
        return ""  # The schema itself is faulty, so the runtime decides.
    if error is None:
        return ""
    where = f"at {error.json_path[:100]}, " if error.path else ""
    return where + (error.message if len(error.message) <= 200 else f"...{error.message[-200:]}")
