"""Authenticates clients against the token file, which may change while the engine runs."""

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
    """Authenticates requests, and ends the streams of tokens that are revoked.

    With no token file, every client is `LOCAL`. With one, a token is always required, even if the file is
    later emptied, broken or deleted.
    """

    def __init__(self, file: str) -> None:
        self.required = bool(file)
        self._path = Path(file)
        self._by_hash: dict[str, Caller] = {}
        # Each stream that is waiting for its next event, by the timeout that can interrupt it.
        self._waiting_streams: dict[asyncio.Timeout, Caller] = {}
        if self.required:
            self._file = WatchedFiles(
                [self._path],
                lambda: token_file.read(self._path),
                self._set_callers,
                "The tokens are unchanged.",
            )

    def authenticate(self, authorization: Sequence[str]) -> Caller:
        """Return the caller for the values of a request's Authorization headers, or raise UNAUTHENTICATED."""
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
        """Yield the events for as long as the token is valid.

        The stream raises UNAUTHENTICATED once the token expires, is removed, or loses a permission or an app.
        """
        return self._until_revoked(caller, events) if self.required else events

    async def _until_revoked(
        self, caller: Caller, events: AsyncGenerator[T, None]
    ) -> AsyncGenerator[T, None]:
        while self._is_still_valid(caller):
            timeout = asyncio.timeout(None)
            try:
                async with timeout:
                    self._waiting_streams[timeout] = caller
                    event = await anext(events)
            except StopAsyncIteration:
                return
            except TimeoutError:
                if not timeout.expired():
                    raise
                break
            finally:
                self._waiting_streams.pop(timeout, None)
            yield event
        if current := self._by_hash.get(caller.sha256):
            _check_expiry(current)
        raise _unauthenticated(f"Token {caller.name!r} was revoked or narrowed. Reconnect with a valid one.")

    async def follow_file(self) -> None:
        """Apply changes to the token file, and expire tokens when they are due. Runs until cancelled."""
        if self.required:
            await asyncio.gather(self._file.watch(), self._follow_expiry())

    async def _follow_expiry(self) -> None:
        """End the streams of tokens as they expire.

        This polls, because a timer would be wrong after the clock is set or the machine has slept.
        """
        already_expired: set[Caller] = set()
        while True:
            expired = {caller for caller in self._by_hash.values() if caller.has_expired}
            if newly_expired := expired - already_expired:
                log.warning(
                    "These tokens have expired: %s", ", ".join(sorted(each.name for each in newly_expired))
                )
                self._end_revoked_streams()
            already_expired = expired
            await asyncio.sleep(_EXPIRY_POLL_SECONDS)

    def _set_callers(self, callers: list[Caller]) -> None:
        self._by_hash = {caller.sha256: caller for caller in callers}
        if callers:
            log.info("Read %s. Tokens: %d", self._path, len(callers))
        else:
            log.warning("%s has no tokens, so every client is refused", self._path)
        self._end_revoked_streams()

    def _end_revoked_streams(self) -> None:
        for timeout, caller in self._waiting_streams.items():
            if not self._is_still_valid(caller) and not timeout.expired():
                timeout.reschedule(0)

    def _is_still_valid(self, caller: Caller) -> bool:
        current = self._by_hash.get(caller.sha256)
        return current is not None and current.covers(caller) and not current.has_expired


def _check_expiry(caller: Caller) -> None:
    if caller.expires_at and caller.has_expired:
        raise _unauthenticated(
            f"Token {caller.name!r} expired on {caller.expires_at:%Y-%m-%d at %H:%M:%S} UTC. "
            "Ask the engine's operator for a new one, which `agentengine tokens create` makes.",
            expired_at=expiry.format_time(caller.expires_at),
        )


def _unauthenticated(message: str, **details: str) -> RequestError:
    return RequestError(RequestCode.UNAUTHENTICATED, message, **details)
