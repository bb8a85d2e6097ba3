"""The functions that `@app.tool` registers, and the `FunctionTool`s that stand for them in agents."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeVar, cast, get_origin, get_type_hints

import msgspec
import pydantic
from agents import FunctionTool, RunContextWrapper, UserError
from agents.function_schema import FuncSchema, function_schema

from agentengine._internal.durable_host import WORKFLOW_MARK
from agentengine._internal.specs import McpTool
from agentengine_adapter.errors import UnsupportedDurableOpenAIAgentsError

DEFAULT_TIMEOUT_SECONDS = 600.0

OnUnknownOutcome = Literal["rerun", "fail"]
Method = TypeVar("Method", bound=Callable[..., Any])

# What to write in place of each option that `@function_tool` has and `@app.tool` lacks.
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
_ADVICE_BY_OPTION = {option: advice for options, advice in _SDK_OPTIONS.items() for option in options}


@dataclass(frozen=True)
class RegisteredTool:
    """A function that is marked `@app.tool`, with its schema and its options."""

    function: Callable[..., Any]
    schema: FuncSchema
    timeout: float
    redact_fields: list[str]
    needs_approval: bool
    on_unknown_outcome: OnUnknownOutcome | None

    def parse(self, arguments: str | bytes, *, exact: bool = False) -> pydantic.BaseModel:
        """Validate a call's arguments. An unknown key is dropped, as in the SDK, unless `exact` is set.

        A call that needs approval must be `exact`, or the call that runs would not be the approved one.
        """
        model = self.schema.params_pydantic_model
        if not exact:
            return model.model_validate_json(arguments)
        if self.schema.strict_json_schema:
            return model.model_validate_json(arguments, extra="forbid")
        # Only the top-level keys are checked, since a nested model may accept unknown ones.
        parsed = model.model_validate_json(arguments)
        given, known = msgspec.json.decode(arguments), self.schema.params_json_schema.get("properties", ())
        if unknown := [key for key in given if key not in known]:
            raise pydantic.ValidationError.from_exception_data(
                self.schema.name,
                [{"type": "extra_forbidden", "loc": (key,), "input": None} for key in unknown],
            )
        return parsed

    def keyword_arguments(
        self, arguments: str | bytes, *, exact: bool = False, context: object = None
    ) -> dict[str, Any]:
        """Rebuild the function's arguments from JSON. `invalid_reason` explains what this raises."""
        positional, keywords = self.schema.to_call_args(self.parse(arguments, exact=exact))
        first = [context] if self.schema.takes_context else []
        return dict(self.schema.signature.bind(*first, *positional, **keywords).arguments)


def invalid_reason(error: Exception) -> str:
    """Say why arguments are invalid, without their values, which `redact_fields` may hide."""
    if not isinstance(error, pydantic.ValidationError):
        return f"a validator raised {type(error).__name__}"
    return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())


def explaining_unknown_options(tool: Method) -> Method:
    """Decorate `App.tool`, so that an unknown option raises an error that says what to write instead.

    This is a wrapper and not `**options`, so that type checkers and editors still see the true signature.
    """
    _, *known = inspect.signature(tool).parameters
    default_advice = f"Use one of: {', '.join(known)}."

    @functools.wraps(tool)
    def checked(*arguments: object, **options: object) -> object:
        if unknown := [name for name in options if name not in known]:
            faults = (
                f"@app.tool() has no option {name}. {_ADVICE_BY_OPTION.get(name, default_advice)}"
                for name in unknown
            )
            raise TypeError(" ".join(faults))
        return tool(*arguments, **options)

    return cast(Method, checked)


def register(
    function: Callable[..., Any],
    *,
    name: str | None,
    description: str | None,
    timeout: float | None,
    redact_fields: Sequence[str] | None,
    needs_approval: bool,
    on_unknown_outcome: OnUnknownOutcome | None,
) -> RegisteredTool:
    """Check a function and its options, and return it as a tool. Raises `ValueError`."""
    name = name or str(getattr(function, "name" if isinstance(function, FunctionTool) else "__name__", ""))

    def reject(problem: str) -> NoReturn:
        raise ValueError(f"Tool {name or function!r}: {problem}")

    if isinstance(function, FunctionTool):
        reject("it is a FunctionTool already. Remove @function_tool, which @app.tool() replaces.")
    if not hasattr(function, "__name__"):
        reject(f"a {type(function).__name__} is not a function. Call it from one, and register that.")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        reject("providers take names of 1 to 64 letters, digits, _ or -. Give one with name_override.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        reject("a generator has no single result. Return the whole result instead.")
    parameters = inspect.signature(function).parameters
    for parameter in parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            reject(
                f"{parameter.name} is a {parameter.kind.description} parameter, but arguments arrive as "
                "named JSON values. Give each one a plain name."
            )
    if "tool_call_id" in parameters:
        reject("the parameter name tool_call_id is reserved. Rename it, or use app.get_idempotency_key().")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        reject(f"timeout is {timeout!r}. Give a positive number of seconds.")
    if on_unknown_outcome not in (None, "rerun", "fail"):
        reject(f"on_unknown_outcome is {on_unknown_outcome!r}. Use 'rerun' or 'fail'.")
    try:
        if misplaced := _context_parameters(function) - set(list(parameters)[:1]):
            reject(f"the run context must be its first parameter. Move {min(misplaced)} to the front.")
        schema = _schema(function, name, description)
    except NameError as error:
        reject(f"its annotations cannot be read ({error}). Define or import the type above the function.")
    except (UserError, pydantic.PydanticUserError) as error:
        reject(f"its parameters have no JSON schema ({error}). Use JSON types, models or dataclasses.")
    redacted = [redact_fields] if isinstance(redact_fields, str) else list(redact_fields or ())
    for field in redacted:
        if field not in parameters:
            warnings.warn(
                f"Tool {name!r}: redact_fields names {field!r}, which is not an argument, so it hides "
                f"nothing. Name one of: {', '.join(parameters)}.",
                stacklevel=3,
            )
    return RegisteredTool(
        function, schema, timeout or DEFAULT_TIMEOUT_SECONDS, redacted, needs_approval, on_unknown_outcome
    )


def _context_parameters(function: Callable[..., Any]) -> set[str]:
    """Return the names of the parameters that are annotated as a `RunContextWrapper`."""
    kinds = {name: get_origin(hint) or hint for name, hint in get_type_hints(function).items()}
    kinds.pop("return", None)
    return {
        name for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, RunContextWrapper)
    }


def _schema(function: Callable[..., Any], name: str, description: str | None) -> FuncSchema:
    try:
        return function_schema(function, name_override=name, description_override=description)
    except UserError:
        # A strict schema cannot describe a dict with free keys.
        return function_schema(
            function, name_override=name, description_override=description, strict_json_schema=False
        )


@dataclass(frozen=True)
class ToolReference:
    """The `on_invoke_tool` of a tool from `make_function_tool`.

    It runs nothing, and only tells the services which function or MCP tool the tool stands for.
    """

    app: object
    source: RegisteredTool | McpTool

    async def __call__(self, context: object, arguments: str) -> NoReturn:
        raise UnsupportedDurableOpenAIAgentsError(
            "A tool from app.tools() was called outside the app's agent graph. "
            "Call the plain function, or run the app with `agentengine dev up`."
        )


def _function_of(tool: FunctionTool) -> Any:
    """Return the tool's Python function, or None for a hand-built tool or an MCP tool."""
    invoke: object = tool.on_invoke_tool
    if isinstance(invoke, ToolReference):
        return getattr(invoke.source, "function", None)
    return getattr(tool, "__wrapped__", None)


def is_workflow_tool(tool: FunctionTool) -> bool:
    """Return whether the tool's function is marked `@durable.workflow`."""
    return getattr(_function_of(tool), WORKFLOW_MARK, False) is True


def takes_context(tool: FunctionTool) -> bool:
    function = _function_of(tool)
    return inspect.isfunction(function) and bool(_context_parameters(function))


def make_function_tool(app: object, source: RegisteredTool | McpTool) -> FunctionTool:
    """Return a new `FunctionTool` that stands for a registered function or an MCP tool of agent.yaml."""
    if isinstance(source, McpTool):
        name, description, parameters = source.name, source.description, source.parameters
    else:
        schema = source.schema
        name, description, parameters = schema.name, schema.description or "", schema.params_json_schema
    schema_copy = msgspec.json.decode(msgspec.json.encode(parameters))
    tool = FunctionTool(name, description, schema_copy, ToolReference(app, source), strict_json_schema=False)
    if isinstance(source, RegisteredTool):
        # This is set afterwards, because the constructor would make the schema strict again for each attempt.
        tool.strict_json_schema = source.schema.strict_json_schema
        tool.needs_approval = source.needs_approval
    return tool
