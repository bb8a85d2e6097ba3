"""The functions that `durable.step` has marked, and the JSON encoding of their arguments and results."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints

import msgspec
from pydantic import TypeAdapter


@dataclass(frozen=True)
class Step:
    """A function that `durable.step` has marked, with its options."""

    function: Callable[..., Any]
    timeout: float | None
    retries: int
    on_unknown_outcome: Literal["rerun", "fail"]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def location(self) -> str:
        return f"{self.function.__module__}:{self.function.__qualname__}"

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        """A Pydantic adapter for each parameter and for `return`.

        They are built at first use, because an annotation may name a type that is defined later.
        """
        hints: dict[str, Any] = get_type_hints(self.function, include_extras=True)
        for name, parameter in self._signature.parameters.items():
            hint = hints.get(name, Any)
            variadic = {parameter.VAR_POSITIONAL: tuple[hint, ...], parameter.VAR_KEYWORD: dict[str, hint]}  # type: ignore[valid-type]
            hints[name] = variadic.get(parameter.kind, hint)  # type: ignore[call-overload]
        return {name: TypeAdapter(hint) for name, hint in ({"return": Any} | hints).items()}

    def encode_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        """Encode only the arguments that were passed, so that the tool pod applies its own defaults."""
        passed = self._signature.bind(*args, **kwargs).arguments
        return msgspec.json.encode({name: msgspec.Raw(self._encode(name, passed[name])) for name in passed})

    def decode_arguments(self, encoded: bytes) -> inspect.BoundArguments:
        bound = self._signature.bind_partial()
        for name, raw in msgspec.json.decode(encoded, type=dict[str, msgspec.Raw]).items():
            bound.arguments[name] = self._adapters[name].validate_json(bytes(raw))
        return bound

    def encode_result(self, result: object) -> bytes:
        return self._encode("return", result)

    def decode_result(self, encoded: bytes) -> Any:
        return self._adapters["return"].validate_json(encoded)

    def _encode(self, name: str, value: object) -> bytes:
        return self._adapters[name].dump_json(value, by_alias=True, round_trip=True, warnings=False)

    async def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function in this process, and record nothing."""
        result = self.function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result


# Every step that this process has imported, by location.
STEPS: dict[str, Step] = {}
