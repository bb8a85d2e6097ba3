"""One server's address or program, and its credentials, which are kept out of messages."""

import ipaddress
import json
import os
import re
from collections import deque
from pathlib import Path

import httpx2
from mcp import StdioServerParameters

from agentengine._internal.config.manifest import MCP_VARIABLE, McpServer
from agentengine._internal.redaction import MAX_MESSAGE_LENGTH, SECRET_NAME, SHORTEST_SECRET, replace_secrets
from agentengine._internal.text import valid_text
from toolpod_svc.mcp_tools.stdio import supervised
from toolpod_svc.outcomes import CallFailed

_HIDDEN = "[hidden]"
# A shorter credential may be an ordinary word of a result.
_SHORTEST_SECRET_IN_RESULT = 16


class ServerUnavailable(CallFailed):
    """The server did not take the request, and may do so later with no change to its settings."""


class Endpoint:
    """Resolves one server's settings, and builds error messages without its credentials.

    Variables are read only when a request needs them, so that a bad one fails only that request.
    """

    def __init__(self, name: str, config: McpServer, directory: Path = Path()) -> None:
        self.name = name
        self._directory = directory
        self.config = config
        self._expanded: set[str] = set()
        self._credentials: set[str] = set()
        # Tokens are renewed for as long as the pod lives, so only the last few are retained for redaction.
        self.recent_tokens: deque[str] = deque(maxlen=8)

    def program(self) -> StdioServerParameters:
        """Return the parameters that start a stdio server."""
        config = self.config
        variables = {name: self._expand(value) for name, value in config.env.items()}
        for name in filter(SECRET_NAME.search, variables):
            self.register_secret(variables[name])
        parameters = StdioServerParameters(
            command=self._expand(config.command),
            args=list(map(self._expand, config.args)),
            env=variables,
            cwd=self._directory / self._expand(config.cwd),
        )
        try:
            return supervised(parameters)
        except FileNotFoundError as error:
            raise self.failure(f"cannot be started: {error}. Correct it in agent.yaml.") from None

    def url(self) -> httpx2.URL:
        config = self.config
        has_credentials = (
            config.auth.type != "none"
            or any(SECRET_NAME.search(name) or "${" in value for name, value in config.headers.items())
            or "${" in config.url.partition("?")[2]
        )
        return self._url("url", config.url, has_credentials)

    def token_url(self) -> httpx2.URL:
        return self._url("auth.token_url", self.config.auth.token_url or "", has_credentials=True)

    def headers(self) -> httpx2.Headers:
        headers = {name: self._expand(value).strip() for name, value in self.config.headers.items()}
        for name, value in headers.items():
            if SECRET_NAME.search(name):
                self.register_secret(value.rpartition(" ")[2])
        if self.config.auth.type == "bearer_env":
            headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
            headers["Authorization"] = "Bearer " + self.credential(self.config.auth.token_env)
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isprintable()):
                raise self.failure(
                    f"has a header, {name!r}, with a line break or another character that HTTP cannot "
                    "carry. Correct it in agent.yaml, or in the variable that it comes from."
                )
        return httpx2.Headers(headers, encoding="utf-8")

    def credential(self, variable: str | None) -> str:
        """Read a credential from this environment variable, and register it as a secret."""
        return self.register_secret(self._read(variable or ""))

    def register_secret(self, credential: str) -> str:
        """Remember to hide this credential in messages and results, and return it."""
        self._credentials.add(credential)
        return credential

    def message(self, problem: str) -> str:
        """Return a sentence about this server. `problem` is redacted, since a server may quote a secret."""
        hidden = replace_secrets(problem, {*self._expanded, *self._credentials, *self.recent_tokens}, _HIDDEN)
        return valid_text(f"MCP server {self.name!r} {hidden[:MAX_MESSAGE_LENGTH]}")

    def failure(self, problem: str) -> CallFailed:
        return CallFailed(self.message(problem))

    def unavailable(self, problem: str) -> ServerUnavailable:
        return ServerUnavailable(self.message(problem))

    def without_credentials(self, result: str, *, is_error: bool = False) -> str:
        """Redact a text for the model. An error often quotes the request, so more is hidden in it."""
        secrets = {*self._credentials, *self.recent_tokens, *(self._expanded if is_error else ())}
        shortest = SHORTEST_SECRET if is_error else _SHORTEST_SECRET_IN_RESULT
        # A structured result holds them with JSON's escapes.
        forms = {form for each in secrets if len(each) >= shortest for form in (each, json.dumps(each)[1:-1])}
        return replace_secrets(result, forms, _HIDDEN)

    def _read(self, variable: str) -> str:
        # A Secret made from a file ends in a line break.
        if not (value := os.environ.get(variable, "").strip()):
            raise self.failure(
                f"needs the variable {variable}, which is empty or unset in the tool pod. Set it in the "
                "app's .env or Secret, and list it under sandboxes.tool.secrets if agent.yaml has that list."
            )
        return value

    def _expand(self, template: str) -> str:
        """Replace each `${NAME}` in the template with that variable's value or its default."""

        def value_of(match: re.Match[str]) -> str:
            if match["default"] is not None and not os.environ.get(match["name"], "").strip():
                return match["default"]
            self._expanded.add(value := self._read(match["name"]))
            return value

        return MCP_VARIABLE.sub(value_of, template)

    def _url(self, key: str, template: str, has_credentials: bool) -> httpx2.URL:
        """Expand and check an address.

        Credentials go over plain http only to loopback, or with `allow_http`.
        """
        try:
            url = httpx2.URL(self._expand(template))
        except (httpx2.InvalidURL, UnicodeError):
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise self.failure(
                f"has no valid http or https address as its {key}. Correct it in agent.yaml, or in the "
                "variable that it comes from."
            )
        in_the_clear = url.scheme == "http" and not is_loopback(url)
        if in_the_clear and (has_credentials or url.userinfo) and not self.config.allow_http:
            raise self.failure(
                f"would be sent credentials over plain http. Use https in its {key}, or set "
                "`allow_http: true` for it in agent.yaml."
            )
        return url


def is_loopback(url: httpx2.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"
