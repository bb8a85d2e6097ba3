"""Recognises clients' tokens, by a file that may change while the engine runs."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from typing import TypeVar

from agentengine._internal.config.watched_files import WatchedFiles
from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.access import expiry, token_file
from engine_svc.access.callers import LOCAL, Caller

log = logging.getLogger(__name__)

_EXPIRY_POLL_SECONDS = 0.5

T = TypeVar("T")


class Tokens:
    def __init__(self, file: str) -> None:
        """With no file every client is `LOCAL`. With one, nothing that happens to it lets others in."""
        self.required = bool(file)
        self._path = Path(file)
        self._by_hash: dict[str, Caller] = {}
        # Each stream that is waiting for its next event.
        self._waiting: dict[asyncio.Timeout, Caller] = {}
        if self.required:
            self._file = WatchedFiles(
                [self._path], lambda: token_file.read(self._path), self._take, "The tokens are unchanged."
            )

    def authenticate(self, authorization: Sequence[str]) -> Caller:
        """`authorization` holds the request's headers of that name."""
        if not self.required:
            return LOCAL
        words = " ".join(authorization).split()
        if len(words) != 2 or words[0].lower() != "bearer":
            raise _unauthenticated("This engine needs a token. Send it as `Authorization: Bearer TOKEN`.")
        caller = self._by_hash.get(token_file.sha256(words[1]))
        if caller is None:
            raise _unauthenticated(
                "The token is not one of this engine's. "
                "Check it, or make one with `agentengine tokens create`."
            )
        _check_expiry(caller)
        return caller

    def until_revoked(self, caller: Caller, events: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """The events, until the token expires, or no longer allows all that it did."""
        return self._until_revoked(caller, events) if self.required else events

    async def _until_revoked(
        self, caller: Caller, events: AsyncGenerator[T, None]
    ) -> AsyncGenerator[T, None]:
        while self._stands(caller):
            waiting = asyncio.timeout(None)
            try:
                async with waiting:
                    self._waiting[waiting] = caller
                    event = await anext(events)
            except StopAsyncIteration:
                return
            except TimeoutError:
                if not waiting.expired():
                    raise
                break
            finally:
                self._waiting.pop(waiting, None)
            yield event
        if current := self._by_hash.get(caller.sha256):
            _check_expiry(current)
        raise _unauthenticated(f"Token {caller.name!r} was revoked or narrowed. Reconnect with a valid one.")

    async def follow_file(self) -> None:
        """Applies the file's changes, and its times of expiry as they come."""
        if self.required:
            await asyncio.gather(self._file.follow(), self._follow_expiry())

    async def _follow_expiry(self) -> None:
        """Polled, since a timer would not follow a clock that is set, or a machine that sleeps."""
        known: set[Caller] = set()
        while True:
            expired = {caller for caller in self._by_hash.values() if caller.has_expired}
            if newly := expired - known:
                log.warning("These tokens have expired: %s", ", ".join(sorted(each.name for each in newly)))
                self._end_refused_streams()
            known = expired
            await asyncio.sleep(_EXPIRY_POLL_SECONDS)

    def _take(self, callers: list[Caller]) -> None:
        self._by_hash = {caller.sha256: caller for caller in callers}
        if callers:
            log.info("Read %s. Tokens: %d", self._path, len(callers))
        else:
            log.warning("%s has no tokens, so every client is refused", self._path)
        self._end_refused_streams()

    def _end_refused_streams(self) -> None:
        for waiting, caller in self._waiting.items():
            if not self._stands(caller) and not waiting.expired():
                waiting.reschedule(0)

    def _stands(self, caller: Caller) -> bool:
        current = self._by_hash.get(caller.sha256)
        return current is not None and current.covers(caller) and not current.has_expired


def _check_expiry(caller: Caller) -> None:
    if caller.expires_at and caller.has_expired:
        raise _unauthenticated(
            f"Token {caller.name!r} expired on {caller.expires_at:%Y-%m-%d at %H:%M:%S} UTC. "
            "Ask the engine's operator for a new one, which `agentengine tokens create` makes.",
            expired_at=expiry.written(caller.expires_at),
        )


def _unauthenticated(message: str, **details: str) -> RequestError:
    return RequestError(RequestCode.UNAUTHENTICATED, message, **details)
