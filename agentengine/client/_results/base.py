"""What every result has in common."""

import dataclasses
import datetime
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from google.protobuf.message import Message


class Result:
    """A frozen dataclass, made from a gRPC message."""

    _message: Any

    @classmethod
    def _from(cls, message: Message, /, **converted: Any) -> Self:
        """A field that is not given is the message's field of that name."""
        names = (field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        copied = {name: getattr(message, name) for name in names if name not in converted}
        return cls(**copied, **converted)._keeping(message)

    def _keeping(self, message: Message) -> Self:
        object.__setattr__(self, "_message", message)
        return self


class JsonResult(Result):
    _shape: ClassVar[Callable[[Any], Mapping[str, Any]]]

    def to_dict(self) -> dict[str, Any]:
        """As the HTTP API gives it, ready for `json.dumps`."""
        return dict(type(self)._shape(self._message))


def optional_field(message: Message, name: str) -> Any:
    """The value of an `optional_field` field, or None if it is not set."""
    return getattr(message, name) if message.HasField(name) else None


def time_field(message: Message, name: str) -> datetime.datetime | None:
    return getattr(message, name).ToDatetime(datetime.UTC) if message.HasField(name) else None
