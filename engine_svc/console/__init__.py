"""Serves the console, a web page at `/` that uses only the public HTTP API. Its files need no token."""

import hashlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_STATIC_DIR = Path(__file__).parent / "static"
_MEDIA_TYPES = {
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def console_routes() -> list[Route]:
    return [
        _file_route("/", _STATIC_DIR / "index.html", "text/html"),
        *(
            _file_route(
                f"/console/{file.relative_to(_STATIC_DIR).as_posix()}", file, _MEDIA_TYPES[file.suffix]
            )
            for file in sorted(_STATIC_DIR.rglob("*"))
            if file.suffix in _MEDIA_TYPES
        ),
    ]


def _file_route(path: str, file: Path, media_type: str) -> Route:
    content = file.read_bytes()
    # The ETag is a hash of the content, because an image build may give the files of every release the same
    # modification time.
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=media_type)

    return Route(path, serve, methods=["GET"], include_in_schema=False)
