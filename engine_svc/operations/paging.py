"""Pagination: opaque tokens, and pages small enough for any gRPC client's default limits."""

import base64
from collections.abc import Iterable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from google.protobuf.message import Message

from engine_svc.validation import invalid

MAX_PAGE_SIZE = 1000
_MAX_PAGE_BYTES = 3 * 1024 * 1024

# The types of the values in a token. Their bounds reject a forged value before it reaches the store.
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Rank = Annotated[int, msgspec.Meta(ge=-(2**63), le=0)]
Id = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]+\Z")]

M = TypeVar("M", bound=Message)


def encode_token(value: object) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(value)).rstrip(b"=").decode()


def decode_token(token: str, shape: Any, field: str = "page_token") -> Any:
    """Decode a token as the type `shape`. `field` names the token in the error for an invalid one."""
    try:
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(token + "=="), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise invalid(
            f"This {field} did not come from here. Pass one back exactly as it was given."
        ) from None


def page_size(limit: int, default: int = 50) -> int:
    if limit > MAX_PAGE_SIZE:
        raise invalid(
            f"limit is {limit:,}, and a page holds at most {MAX_PAGE_SIZE:,}. Follow next_page_token."
        )
    return limit or default


class Page(Generic[M]):
    """A page that is being filled, up to a number of entries and a size in bytes."""

    def __init__(self, size: int) -> None:
        self.entries: list[M] = []
        self.token = ""
        self._size, self._bytes = size, 0

    def add(self, key: object, entry: M) -> bool:
        """Add an entry and return True. If the page is full, end it at the entry's key and return False."""
        self._bytes += entry.ByteSize()
        if len(self.entries) == self._size or (self.entries and self._bytes > _MAX_PAGE_BYTES):
            self.end_at(key)
            return False
        self.entries.append(entry)
        return True

    def end_at(self, key: object) -> None:
        """End the page, so that the next one starts at this key."""
        self.token = encode_token(key)


def page(entries: Iterable[tuple[object, M]], size: int) -> tuple[list[M], str]:
    """Fill a page from pairs of a key and an entry. Return its entries, and the next page's token."""
    filled = Page[M](size)
    for key, entry in entries:
        if not filled.add(key, entry):
            break
    return filled.entries, filled.token
