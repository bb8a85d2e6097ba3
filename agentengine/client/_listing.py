"""Paging: an iterator over a list that the engine returns one page at a time."""

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from agentengine.client._requests import build_request
from agentengine.client._transport import Transport

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a list. Pass its `next_page_token` to `page()` to fetch the next one."""

    items: list[T]
    # The token is empty on the last page.
    next_page_token: str
    # How many entries match on all pages. Only a list of open interrupts counts them.
    total: int = 0
    # The sum of the entries of all pages. Only a list of usage has it.
    sum: T | None = None


class AsyncListing(Generic[T]):
    """An async iterator over all the entries of a list. It fetches each page when it needs it."""

    def __init__(
        self, transport: Transport, method: str, request: Any, field: str, convert: Callable[[Any], T]
    ) -> None:
        self._transport, self._method, self._request = transport, method, request
        self._field, self._convert = field, convert
        self._unread: deque[T] = deque()
        # The token of the next page, or None after the last page.
        self._next_page_token: str | None = ""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._unread:
            if self._next_page_token is None:
                raise StopAsyncIteration
            page = await self.page(page_token=self._next_page_token)
            self._unread.extend(page.items)
            self._next_page_token = page.next_page_token or None
        return self._unread.popleft()

    async def page(self, limit: int = 0, page_token: str = "") -> Page[T]:
        """Fetch one page of up to `limit` entries, for a caller that does its own paging.

        A page of a search may be short or empty before the last one. Only an empty `next_page_token` ends a
        list.
        """
        request = copy.deepcopy(self._request)
        request.MergeFrom(build_request(type(request), limit=limit, page_token=page_token))
        reply = await self._transport.call(self._method, request)
        items = [self._convert(each) for each in getattr(reply, self._field)]
        # A reply's `total` is either a count of the entries, or an entry that is their sum.
        if isinstance(total := getattr(reply, "total", 0), int):
            return Page(items, reply.next_page_token, total)
        return Page(items, reply.next_page_token, sum=self._convert(total))
