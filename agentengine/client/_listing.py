"""A list that is read a page at a time."""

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
    items: list[T]
    # Empty on the last page.
    next_page_token: str
    # How many match on all pages. Only a list of open interrupts counts them.
    total: int = 0
    # The entries of all pages, added up. Only a list of usage has it.
    sum: T | None = None


class AsyncListing(Generic[T]):
    """An async iterator over a whole list, which fetches each page when it gets there."""

    def __init__(
        self, link: Transport, method: str, request: Any, field: str, convert: Callable[[Any], T]
    ) -> None:
        self._link, self._method, self._request = link, method, request
        self._field, self._convert = field, convert
        self._unread: deque[T] = deque()
        self._token: str | None = ""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._unread:
            if self._token is None:
                raise StopAsyncIteration
            page = await self.page(page_token=self._token)
            self._unread.extend(page.items)
            self._token = page.next_page_token or None
        return self._unread.popleft()

    async def page(self, limit: int = 0, page_token: str = "") -> Page[T]:
        """One page of up to `limit` entries, for a caller that does its own paging.

        A page of a search may be short, or empty, before the last. Only an empty token ends a list.
        """
        request = copy.deepcopy(self._request)
        request.MergeFrom(build_request(type(request), limit=limit, page_token=page_token))
        reply = await self._link.call(self._method, request)
        items = [self._convert(each) for each in getattr(reply, self._field)]
        # A reply's `total` is either a count of the entries, or an entry that is their sum.
        if isinstance(total := getattr(reply, "total", 0), int):
            return Page(items, reply.next_page_token, total)
        return Page(items, reply.next_page_token, sum=self._convert(total))
