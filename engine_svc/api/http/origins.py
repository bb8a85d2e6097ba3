"""The origins whose pages may call the HTTP API from a browser: `--allow-origin`."""

import ipaddress
import re
from collections.abc import Collection, Iterable
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from agentengine._internal.errors import SetupError

_ANY = "*"
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_.-]+")
# A page can read only the headers that are named here. OpenAI's clients decide on a retry by three of them.
_EXPOSED_HEADERS = ("X-Session-ID", "X-Execution-ID", "Retry-After", "x-should-retry", "x-request-id")


def read_origins(values: Iterable[str] | None, has_tokens: bool) -> frozenset[str]:
    """The flag's origins, as browsers write them. One value may hold several, between commas or spaces."""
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
    """Answers browsers' preflight requests, and marks every response as readable by those origins."""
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


def _normalize(given: str) -> str:
    if given == _ANY:
        return given
    if given.lower() == "null" or given.lower().startswith("file:"):
        raise _invalid(given, "any site can send a file's origin", "Serve the page over HTTP")
    if _ANY in given:
        raise _invalid(given, "it is a pattern", "Name each origin")
    if "://" not in given:
        raise _invalid(given, "it has no scheme", "Begin it with http:// or https://")
    try:
        url = urlsplit(given)
        port = "" if url.port in (None, _DEFAULT_PORTS.get(url.scheme)) else f":{url.port}"
        origin = f"{url.scheme}://{_normalize_host(url.hostname or '')}{port}"
    except ValueError:
        raise _invalid(
            given, "it has no valid host and port", "Write it like https://app.example.com:8443"
        ) from None
    if url.username is not None:
        raise _invalid(origin, "it was given with a user's name", "Remove the part up to @")
    if url.path.strip("/") or url.query or url.fragment:
        raise _invalid(given, "an origin has no path, and covers its whole site", f"Write {origin}")
    return origin


def _normalize_host(host: str) -> str:
    if ":" in host:
        return f"[{ipaddress.IPv6Address(host)}]"
    if not _HOST.fullmatch(encoded := host.encode("idna").decode()):
        raise ValueError(host)
    return encoded


def _invalid(given: str, cause: str, fix: str) -> SetupError:
    return SetupError(f"--allow-origin {given!r} cannot be used: {cause}. {fix}.")
