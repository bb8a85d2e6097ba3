"""Signs and posts the app's webhooks, and tells the engines which ones it has."""

import asyncio
import contextlib
import email.utils
import logging
import os
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING

import aiohttp
import grpc
import httpx2
import standardwebhooks

from agentengine._internal.config.webhooks import TIMEOUT_SECONDS, Webhook
from agentengine._internal.errors import SetupError
from agentengine._internal.service.app_service import retry_until_engine_answers
from agentengine._internal.wire.engine_pb2 import SetWebhooksRequest, Subscription
from agentengine._internal.wire.toolpod_pb2 import SendWebhookRequest, SendWebhookResponse

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

log = logging.getLogger(__name__)

_SUBSCRIBE_SECONDS = 5


class Webhooks:
    """Sends the webhooks of this pod's own agent.yaml. An engine gives only a name, and never an address."""

    def __init__(self, app: str, webhooks: list[Webhook], engines: "EngineServiceAsyncStub") -> None:
        self._app, self._engines = app, engines
        self._webhooks = {each.name: each for each in webhooks}
        self._subscriptions = SetWebhooksRequest(
            app=app,
            subscriptions=[
                Subscription(webhook=each.name, event=event) for each in webhooks for event in each.events
            ],
        )

    async def start(self) -> None:
        """Warn of bad settings, and wait until the store has the subscriptions.

        The events of the pod's first turn are then not missed.
        """
        for webhook in self._webhooks.values():
            try:
                webhook.read_keys(os.environ)
                webhook.read_url(os.environ)
            except SetupError as error:
                log.warning("Events are kept and not sent. %s", error)
        if self._webhooks:
            await retry_until_engine_answers(self._subscribe, awaited="")

    async def renew_subscriptions(self) -> None:
        """Send the subscriptions periodically, so that the store is current after a deploy or a restore."""
        while True:
            with contextlib.suppress(grpc.aio.AioRpcError):
                await self._subscribe()
            await asyncio.sleep(_SUBSCRIBE_SECONDS)

    async def _subscribe(self) -> None:
        await self._engines.SetWebhooks(self._subscriptions, timeout=_SUBSCRIBE_SECONDS)

    async def send(self, request: SendWebhookRequest) -> SendWebhookResponse:
        """Make one try of a delivery. The reply's body is never read."""
        webhook = self._webhooks.get(request.webhook) if request.app == self._app else None
        if webhook is None:
            return SendWebhookResponse(
                error=f"The tool pod's agent.yaml has no webhook {request.webhook} for app {request.app!r}. "
                "To send this event, give a webhook that name."
            )
        try:
            headers = _signed_headers(request, webhook.read_keys(os.environ))
            url = webhook.read_url(os.environ)
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self._http.post(url, data=request.body, headers=headers, allow_redirects=False) as reply,
            ):
                return _response_for(reply)
        except SetupError as error:
            return SendWebhookResponse(error=str(error))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return SendWebhookResponse(error=_describe_error(error))

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        """The HTTP client. It is aiohttp's because httpx logs each URL, which may hold a secret."""
        return aiohttp.ClientSession(
            # Connections have no limit, since a slow receiver could otherwise take them all.
            connector=aiohttp.TCPConnector(limit=0, ssl=httpx2.create_ssl_context()),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            trust_env=True,
        )

    async def aclose(self) -> None:
        if "_http" in vars(self):
            await self._http.close()


def _signed_headers(request: SendWebhookRequest, keys: list[bytes]) -> dict[str, str]:
    time = datetime.now(UTC)
    signatures = (standardwebhooks.Webhook(key).sign(request.id, time, request.body) for key in keys)
    return {
        "content-type": "application/json",
        "user-agent": "open-agent-engine",
        "webhook-id": request.id,
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": " ".join(signatures),
    }


def _response_for(reply: aiohttp.ClientResponse) -> SendWebhookResponse:
    if 200 <= reply.status < 300:
        return SendWebhookResponse(status_code=reply.status)
    advice = " Redirects are not followed, so correct the url." if 300 <= reply.status < 400 else ""
    return SendWebhookResponse(
        error=f"The receiver answered {reply.status}.{advice}",
        status_code=reply.status,
        retry_after_seconds=min(max(0, _retry_after(reply.headers.get("retry-after", ""))), 2**32 - 1),
    )


def _retry_after(header: str) -> int:
    """Parse a Retry-After header, which is seconds or a date, into seconds. Anything else gives zero."""
    with contextlib.suppress(ValueError):
        return int(header)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        date = email.utils.parsedate_to_datetime(header)
        # One of HTTP's three forms of a date names no zone, and means UTC.
        return int((date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    return 0


def _describe_error(error: Exception) -> str:
    """Say why a try failed, without the error's own text, which may quote the URL or the reply."""
    if isinstance(error, TimeoutError):
        return f"The receiver did not answer within {TIMEOUT_SECONDS} s."
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "The receiver's host name was not found."
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "The receiver's certificate is not trusted. For a private authority, set SSL_CERT_FILE."
    if isinstance(error, aiohttp.ClientSSLError):
        return "The TLS handshake with the receiver failed."
    if isinstance(error, aiohttp.ClientConnectorError):
        reason = f": {os.strerror(error.errno)}" if error.errno else ""
        return f"The tool pod cannot connect to the receiver{reason}."
    return f"The receiver gave no HTTP answer ({type(error).__name__})."
