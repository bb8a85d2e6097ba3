"""What to write in place of an option that `@app.tool` lacks. Most come along from `@function_tool`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_SDK_OPTIONS = {
    ("failure_error_function",): (
        "Remove it, and catch the exception in the function, returning the text that the model should read."
    ),
    ("strict_mode",): "Remove it: the schema is strict whenever the parameters allow that.",
    ("docstring_style", "use_docstring_info"): (
        "Remove it: the docstring is always read, and description_override replaces its description."
    ),
    ("is_enabled",): "Remove it, and leave the tool out of the list that you give the agent.",
    ("tool_input_guardrails", "tool_output_guardrails"): "Check inside the function instead.",
    ("timeout_behavior", "timeout_error_function"): (
        "Remove it. To choose what the model is told, have the function keep its own time and return text."
    ),
    ("output_type", "output_json_schema"): "Remove it, and describe the result in the docstring.",
    ("custom_data_extractor",): "Return the data from the function instead.",
    ("defer_loading", "allowed_callers"): "Remove it: the provider would act where nothing is recorded.",
}
_INSTEAD = {option: advice for options, advice in _SDK_OPTIONS.items() for option in options}


def explaining_unknown_options(tool: Method) -> Method:
    """A wrapper and not `**options`, so that type checkers and editors still see the true signature."""
    _, *known = inspect.signature(tool).parameters
    otherwise = f"Use one of: {', '.join(known)}."

    @functools.wraps(tool)
    def checked(*arguments: object, **options: object) -> object:
        if unknown := [name for name in options if name not in known]:
            faults = (
                f"@app.tool() has no option {name}. {_INSTEAD.get(name, otherwise)}" for name in unknown
            )
            raise TypeError(" ".join(faults))
        return tool(*arguments, **options)

    return cast(Method, checked)
