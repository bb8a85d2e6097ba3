"""A pool of connections to PostgreSQL, which also decides which errors are retryable."""

import asyncio
import re
import ssl
import time
from collections.abc import Sequence
from typing import Any

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from engine_svc.store.database import StoreFull, StoreUnavailable
from engine_svc.store.postgres.url import URL_FORM

_CONNECT_SECONDS = 5.0
# For this long after a failure to connect, other callers get the same error without trying.
_FAILURE_SECONDS = 0.1
# The SQLSTATE classes and codes of temporary errors: a lost connection, a standby, a deadlock, a lack of
# resources, a lock or statement that timed out, a shutdown, and trouble with files.
_RETRYABLE_SQLSTATES = ("08", "25006", "40", "53", "55P03", "57", "58", "XX")


class ConnectionRejected(StoreUnavailable):
    """A failure to connect that a retry cannot fix: the URL, or the server's setup, must change."""


class ConnectionPool:
    """Holds up to `size` connections, which it opens on demand.

    asyncpg's own pool would spend a task and a timer on each use.
    """

    def __init__(self, urls: Sequence[str], size: int) -> None:
        # One URL for each server. The one that last accepted a connection comes first.
        self._urls = urls
        self._permits = asyncio.Semaphore(size)
        self._idle: list[asyncpg.Connection] = []
        # This stays False behind a pooler, which may give each transaction another server connection that
        # lacks the prepared statements.
        self.uses_prepared_statements = False
        # The process id that the server announced on the latest connection.
        self.announced_pid = 0
        self._failure, self._failed_until = "", 0.0
        self._is_closed = False

    async def fetch(
        self, sql: str, arguments: Sequence[object] | None, seconds: float, settings: str = ""
    ) -> list[Any]:
        """Run a query and return its rows. If `arguments` is None, run `sql` as a script and return no rows.

        After `seconds` the connection is dropped, although the server may continue the work. `settings` are
        SET LOCAL statements, which apply only to this query.
        """
        async with self._permits:
            connection = await self._acquire()
            timer = asyncio.get_running_loop().call_later(seconds, connection.terminate)
            try:
                if arguments is None:
                    await connection.execute(sql)
                    rows = []
                elif settings:
                    await connection.execute(f"BEGIN; {settings}")
                    rows = await connection.fetch(sql, *arguments)
                    await connection.execute("COMMIT")
                else:
                    rows = await connection.fetch(sql, *arguments)
            except asyncpg.DiskFullError:
                # The connection is kept, since a server with a full disk may take no new one.
                self._release(connection)
                raise StoreFull from None
            except BaseException as error:
                lost = connection.is_closed() or isinstance(error, OSError | asyncpg.InternalClientError)
                connection.terminate()
                if not isinstance(error, Exception) or not (lost or _is_retryable(error)):
                    raise
                self.drop_idle()  # The other connections are probably broken too.
                timed_out = asyncio.get_running_loop().time() >= timer.when()
                raise StoreUnavailable(
                    f"no answer in {seconds:.0f} s" if timed_out else _reason(error)
                ) from None
            finally:
                timer.cancel()
            self._release(connection)
            return rows

    def _release(self, connection: asyncpg.Connection) -> None:
        if self._is_closed:
            connection.terminate()
        else:
            self._idle.append(connection)

    async def _acquire(self) -> asyncpg.Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        if time.monotonic() < self._failed_until:
            raise StoreUnavailable(self._failure)
        try:
            connection = await self._connect_to_any()
        except StoreUnavailable as error:
            self._failure, self._failed_until = str(error), time.monotonic() + _FAILURE_SECONDS
            raise
        self.announced_pid = connection.get_server_pid()
        return connection

    async def _connect_to_any(self) -> asyncpg.Connection:
        urls, reasons = self._urls, []
        for url in urls:
            try:
                connection = await self._connect(url)
            except ConnectionRejected:
                raise
            except StoreUnavailable as error:
                reasons.append(str(error))
            else:
                self._urls = sorted(urls, key=lambda each: each != url)
                return connection
        raise StoreUnavailable("; ".join(reasons))

    async def _connect(self, url: str) -> asyncpg.Connection:
        try:
            return await asyncpg.connect(
                url,
                timeout=_CONNECT_SECONDS,
                statement_cache_size=256 if self.uses_prepared_statements else 0,
                max_cached_statement_lifetime=0,
                target_session_attrs=SessionAttribute.read_write,
            )
        except asyncpg.TargetServerAttributeNotMatched:
            raise StoreUnavailable("the server is read-only") from None
        except TimeoutError:
            raise StoreUnavailable(f"no answer in {_CONNECT_SECONDS:.0f} s") from None
        except FileNotFoundError:
            if "ssl" in url.partition("?")[2]:
                raise ConnectionRejected(
                    "the file in sslrootcert, sslcert or sslkey does not exist"
                ) from None
            raise StoreUnavailable("its socket is not there") from None
        except (ssl.SSLCertVerificationError, asyncpg.ClientConfigurationError) as error:
            raise ConnectionRejected(_reason(error)) from None
        except (ValueError, IndexError, OverflowError):  # The error's own text may quote the URL.
            raise ConnectionRejected(f"the URL cannot be read. {URL_FORM}") from None
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise (ConnectionRejected if _is_rejection(error) else StoreUnavailable)(_reason(error)) from None

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    def close(self) -> None:
        """Close the idle connections. One that is in use is closed when its statement ends."""
        self._is_closed = True
        self.drop_idle()


def _is_retryable(error: Exception) -> bool:
    return isinstance(error, asyncpg.PostgresError) and error.sqlstate.startswith(_RETRYABLE_SQLSTATES)


def _is_rejection(error: Exception) -> bool:
    """Return whether an error while connecting is permanent."""
    if isinstance(error, asyncpg.ProtocolViolationError):
        # PgBouncer gives this one code to all of its errors.
        return bool(re.search("authentication|no such|does not exist|unsupported|SSL", str(error)))
    if isinstance(error, asyncpg.PostgresError):
        return not _is_retryable(error)
    bad_handshake = isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL
    return bad_handshake or "rejected SSL" in str(error)


def _reason(error: Exception) -> str:
    """Return the first line of an error's message. The rest is left out, because it may quote a row."""
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
