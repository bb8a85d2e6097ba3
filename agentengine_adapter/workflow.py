"""A function as the entrypoint: how a request becomes its argument, and how its result becomes JSON."""

import contextlib
import inspect
import typing
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic

from agentengine._internal import items
from agentengine._internal.errors import FailureCode, SetupError, TurnError
from agentengine_adapter.run_context import describe_invalid


class Workflow:
    """An entrypoint function, with the types of its input and its output."""

    def __init__(self, function: Callable[..., Any], where: str) -> None:
        """Raise `SetupError`, beginning with `where`, if a request could not call the function."""
        self.function, self.name = function, function.__name__
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SetupError(
                f"{where}: a generator has no single result. Return the result, and send what comes before "
                "it with durable.emit."
            )
        named = [
            each
            for each in inspect.signature(function).parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        if needed := [each.name for each in named[1:] if each.default is each.empty]:
            raise SetupError(
                f"{where}: a workflow takes at most one parameter, and {self.name} also needs {needed[0]}. "
                "Give that a default, or take one Pydantic model or dataclass with a field for each."
            )
        self._parameter = named[0] if named else None
        try:
            hints = typing.get_type_hints(function, include_extras=True)
            self._input = pydantic.TypeAdapter[Any](hints.get(named[0].name, Any) if named else Any)
            self._output = pydantic.TypeAdapter[Any](hints.get("return", Any))
        except NameError as error:
            raise SetupError(
                f"{where}: its annotations cannot be read ({error}). Define that type at module level."
            ) from None
        except pydantic.PydanticUserError as error:
            cause = str(error).partition("\n")[0].partition(". Set ")[0]
            raise SetupError(
                f"{where}: its parameter or its result has no JSON form ({cause}). "
                "Use JSON types, Pydantic models or dataclasses."
            ) from None

    @property
    def input_schema(self) -> str:
        """The parameter's JSON Schema. It is empty if there is no parameter, or its type has no schema."""
        with contextlib.suppress(pydantic.PydanticUserError):
            return msgspec.json.encode(self._input.json_schema()).decode() if self._parameter else ""
        return ""

    def bind(self, input: bytes, message: str, content: bytes) -> Callable[[], Any]:
        """Return the function bound to the request's input, message or content, if it has any.

        Raises `TurnError` if that is not valid for the function's parameter.
        """
        parameter = self._parameter
        if parameter is None:
            if input not in (b"", b"null", b"{}"):
                raise self._invalid("takes no input", "Leave it out, or give the function a parameter.")
            return self.function
        if not (input or message or content):
            if parameter.default is parameter.empty:
                raise self._invalid(f"needs a value for {parameter.name}", "Send it as input.")
            return self.function
        try:
            value = self._input.validate_json(input) if input else self._from_message(message, content)
        except pydantic.ValidationError as error:
            problem = f"cannot take this for {parameter.name} ({describe_invalid(error)})"
            raise self._invalid(problem, "Send input that fits its annotation.") from None
        if parameter.kind is parameter.KEYWORD_ONLY:
            return lambda: self.function(**{parameter.name: value})
        return lambda: self.function(value)

    def _from_message(self, message: str, content: bytes) -> Any:
        """Convert a chat message into the argument: as items, as text, or as the JSON that it contains."""
        parts = items.decode(content) if content else []
        if any(part["type"] != "input_text" for part in parts):
            # The items stay as they are, since validating the SDK's types turns their lists into iterators.
            self._input.validate_python(given := [items.user_message(parts)])
            return given
        try:
            return self._input.validate_json(msgspec.json.encode(message))
        except pydantic.ValidationError:
            if not message.lstrip().startswith(("{", "[")):
                raise
        # A chat window can send only text, so that may hold the JSON.
        return self._input.validate_json(message)

    def _invalid(self, problem: str, fix: str) -> TurnError:
        return TurnError(FailureCode.INVALID_INPUT, f"The workflow {self.name!r} {problem}. {fix}")

    def encode_output(self, value: object) -> bytes:
        """Return the result as JSON, or raise `TurnError` if it has no JSON form."""
        try:
            return self._output.dump_json(value, by_alias=True, warnings=False)
        except ValueError as error:
            cause = str(error).partition("\n")[0]
        raise TurnError(
            FailureCode.AGENT_ERROR,
            f"The workflow {self.name!r} returned a {type(value).__name__}, which has no JSON form "
            f"({cause}). Return plain data or a Pydantic model, such as a run's final_output.",
        )
