"""Access tokens from OAuth's client credentials grant (RFC 6749, section 4.4).

The mcp package's own grant finds its token endpoint in an issuer's metadata, and cannot be given one.
"""

import asyncio
import math
import time
from typing import Annotated
from urllib.parse import quote_plus

import httpx2
import msgspec

from agentengine._internal.errors import describe
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.http_client import BoundedClient

_MAX_ANSWER_BYTES = 1024 * 1024
_RENEW_EARLY_SECONDS = 30
_REJECTED_STATUSES = (400, 401, 403)


class _Grant(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    expires_in: float | None = None


class TokenCache:
    """Fetches and caches one server's access token, which its calls share."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lock = asyncio.Lock()
        self._token = ""
        self._renew_at = -math.inf

    async def current(self, rejected: str = "") -> str:
        """Return a token that has not expired, and is not the one that the server has just `rejected`."""
        async with self._lock:
            if self._token == rejected or time.monotonic() >= self._renew_at:
                requested_at = time.monotonic()
                grant = await self._request_token()
                lifetime = math.inf if grant.expires_in is None else grant.expires_in
                self._renew_at = requested_at + lifetime - min(_RENEW_EARLY_SECONDS, lifetime / 10)
                self._token = grant.access_token
                self._endpoint.recent_tokens.append(self._token)
            return self._token

    async def _request_token(self) -> _Grant:
        endpoint, auth = self._endpoint, self._endpoint.config.auth
        url = endpoint.token_url()
        client_id, secret = map(endpoint.credential, (auth.client_id_env, auth.client_secret_env))
        form = {"grant_type": "client_credentials"} | ({"scope": auth.scope} if auth.scope else {})
        # MCP requires a client to name the server that the token is for (RFC 8707). Some issuers reject that.
        resource = str(endpoint.url().copy_with(userinfo=b"", query=None, fragment=None))
        try:
            async with BoundedClient(url, _MAX_ANSWER_BYTES) as http:
                http.headers["Accept"] = "application/json"
                response = await _post(http, url, form | {"resource": resource}, client_id, secret)
                if response.status_code in _REJECTED_STATUSES:
                    response = await _post(http, url, form, client_id, secret)
        except httpx2.HTTPError as error:
            raise endpoint.unavailable(
                f"needs a token, and its auth.token_url gave no answer ({describe(error)}). "
                "Check that address in agent.yaml."
            ) from None
        if not response.is_success:
            is_down = response.is_server_error or response.status_code == 429
            raise (endpoint.unavailable if is_down else endpoint.failure)(
                f"needs a token, and its auth.token_url answered HTTP {response.status_code}. Check "
                f"{auth.client_id_env} and {auth.client_secret_env}, and token_url and scope in agent.yaml."
            )
        try:
            # Decoding is not strict, because some issuers send `expires_in` as a string.
            return msgspec.json.decode(response.content, type=_Grant, strict=False)
        except (msgspec.DecodeError, UnicodeError):
            raise endpoint.failure(
                "needs a token, and the answer of its auth.token_url has no valid access_token. "
                "Check that address in agent.yaml."
            ) from None


async def _post(
    http: httpx2.AsyncClient, url: httpx2.URL, form: dict[str, str], client_id: str, secret: str
) -> httpx2.Response:
    response = await http.post(url, data=form, auth=(quote_plus(client_id), quote_plus(secret)))
    if response.status_code not in _REJECTED_STATUSES:
        return response
    # Some issuers take a client's secret only in the form.
    return await http.post(url, data=form | {"client_id": client_id, "client_secret": secret})
