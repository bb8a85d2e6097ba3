"""Decides which sites' pages may call the HTTP API from a browser: its own, and those of `--allow-origin`."""

import contextlib
import ipaddress
import re
from collections.abc import Collection, Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from agentengine._internal.errors import RequestCode, RequestError, SetupError
from agentengine._internal.rpc.server import is_loopback

_ANY = "*"
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_.-]+")
# A page can read only the headers that are named here. OpenAI's clients decide on a retry by three of them.
_EXPOSED_HEADERS = ("X-Session-ID", "X-Execution-ID", "Retry-After", "x-should-retry", "x-request-id")


def read_origins(values: Iterable[str] | None, has_tokens: bool) -> frozenset[str]:
    """Return the origins of `--allow-origin`, in the form that browsers send.

    One value of the flag may hold several origins, separated by commas or spaces.
    """
    origins = frozenset(
        _normalize(each) for value in values or () for each in value.replace(",", " ").split()
    )
    if _ANY in origins and not has_tokens:
        raise SetupError(
            "--allow-origin is * on an engine with no tokens, so any site that you visit could run your "
            "apps and read their sessions. Name your page's origin, such as http://localhost:3000, or "
            "give --tokens."
        )
    return origins


def with_cors(app: ASGIApp, origins: Collection[str]) -> ASGIApp:
    """Wrap the app so that it answers preflight requests, and lets the origins read every response."""
    if not origins:
        return app
    # Any request header is allowed, since each client adds its own. Cookies are not, as nothing reads them.
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=_EXPOSED_HEADERS,
    )


def check_same_site(headers: Headers, origins: Collection[str]) -> None:
    """Reject a request unless its Host is loopback and any Origin is that host or one of `origins`.

    This is for an engine with no tokens, which any page in a browser on this machine could otherwise call.
    """
    host, origin = headers.get("host", ""), headers.get("origin")
    is_allowed_origin = origin in (None, f"http://{host}", f"https://{host}", *origins)
    with contextlib.suppress(ValueError):
        if is_allowed_origin and is_loopback(urlsplit(f"//{host}").hostname or ""):
            return
    raise RequestError(
        RequestCode.PERMISSION_DENIED,
        "The request's Host or Origin is another site. Call the engine on loopback, or give it --tokens. "
        "To call it from a page, give it that page's origin in --allow-origin.",
    )


def _normalize(value: str) -> str:
    if value == _ANY:
        return value
    if value.lower() == "null" or value.lower().startswith("file:"):
        raise _invalid(value, "any site can send a file's origin", "Serve the page over HTTP")
    if _ANY in value:
        raise _invalid(value, "it is a pattern", "Name each origin")
    if "://" not in value:
        raise _invalid(value, "it has no scheme", "Begin it with http:// or https://")
    try:
        url = urlsplit(value)
        port = "" if url.port in (None, _DEFAULT_PORTS.get(url.scheme)) else f":{url.port}"
        origin = f"{url.scheme}://{_normalize_host(url.hostname or '')}{port}"
    except ValueError:
        raise _invalid(
            value, "it has no valid host and port", "Write it like https://app.example.com:8443"
        ) from None
    if url.username is not None:
        raise _invalid(origin, "it was given with a user's name", "Remove the part up to @")
    if url.path.strip("/") or url.query or url.fragment:
        raise _invalid(value, "an origin has no path, and covers its whole site", f"Write {origin}")
    return origin


def _normalize_host(host: str) -> str:
    if ":" in host:
        return f"[{ipaddress.IPv6Address(host)}]"
    if not _HOST.fullmatch(encoded := host.encode("idna").decode()):
        raise ValueError(host)
    return encoded


def _invalid(value: str, cause: str, fix: str) -> SetupError:
    return SetupError(f"--allow-origin {value!r} cannot be used: {cause}. {fix}.")
