"""The base classes of the client's results, and helpers that read a gRPC message's fields."""

import dataclasses
import datetime
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from google.protobuf.message import Message


class Result:
    """The base of the frozen dataclasses that are made from a gRPC message."""

    _message: Any

    @classmethod
    def _from_fields(cls, message: Message, /, **converted: Any) -> Self:
        """Build the result from `converted`, and copy every other field from the message by its name."""
        names = (field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        copied = {name: getattr(message, name) for name in names if name not in converted}
        return cls(**copied, **converted)._with_message(message)

    def _with_message(self, message: Message) -> Self:
        """Attach the source message, which `to_dict` serializes."""
        object.__setattr__(self, "_message", message)
        return self


class JsonResult(Result):
    """A result that can be converted to the JSON of the HTTP API."""

    _to_json: ClassVar[Callable[[Any], Mapping[str, Any]]]

    def to_dict(self) -> dict[str, Any]:
        """Return this object as the HTTP API gives it, ready for `json.dumps`."""
        return dict(type(self)._to_json(self._message))


def optional_field(message: Message, name: str) -> Any:
    """Return the value of an `optional` field, or None if it is not set."""
    return getattr(message, name) if message.HasField(name) else None


def time_field(message: Message, name: str) -> datetime.datetime | None:
    return getattr(message, name).ToDatetime(datetime.UTC) if message.HasField(name) else None
