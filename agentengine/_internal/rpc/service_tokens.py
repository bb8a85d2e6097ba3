"""Credentials between the services, all made from the engines' key.

A service's token has two halves: what it shows the engine, and the hash of what the engine shows it. Each
is for one role of one app, so nothing that a runtime holds, or is shown, opens anything else.

While the key is being changed there is a second key. Its credentials are accepted and never shown, so a
service's token has only one more hash for it.
"""

import hashlib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote

from agentengine._internal.errors import SetupError

_MIN_KEY_LENGTH = 32


@dataclass(frozen=True)
class Identity:
    # `runtime`, `toolpod` or `engine`.
    role: str
    # As named in the engine's --config. Empty without one, and for an engine.
    app: str = ""


class ServiceKey:
    def __init__(self, key: str, second_key: str = "") -> None:
        self._key = _checked(key, "AGENTENGINE_SERVICE_KEY")
        self._accepted = [self._key]
        if second_key.strip():
            self._accepted.append(_checked(second_key, "AGENTENGINE_SECOND_SERVICE_KEY"))

    def client_credential(self, who: Identity) -> str:
        return _shown_by(self._key, who)

    def server_credential(self, who: Identity) -> str:
        return _proof(self._key, "to", who)

    def identify(self, shown: str) -> Identity | None:
        role, _, rest = shown.partition(":")
        who = Identity(role, unquote(rest.partition(":")[0]))
        return who if _is_among(shown, (_shown_by(key, who) for key in self._accepted)) else None

    def token_for(self, who: Identity) -> str:
        hashes = (_hash(_proof(key, "to", who)) for key in self._accepted)
        return f"{self.client_credential(who)}:{'.'.join(hashes)}"


def issue(key: str, role: str, app: str = "", second_key: str = "") -> str:
    return ServiceKey(key, second_key).token_for(Identity(role, app))


class ServiceToken:
    """A runtime's or a tool pod's own."""

    def __init__(self, token: str, role: str) -> None:
        self._role = role
        self.shown, _, self._expected = token.strip().rpartition(":")
        if not (token.isascii() and self.shown.startswith(f"{role}:") and self.shown.count(":") == 2):
            raise SetupError(
                f"AGENTENGINE_SERVICE_TOKEN is not a {role}'s token. "
                f"Make one with `agentengine tokens service --role {role}`."
            )

    def refusal(self, method: str, shown: str) -> str:
        if _is_among(_hash(shown), self._expected.split(".")):
            return ""
        return (
            f"the {self._role} takes calls only from the engine whose key made its token. Give the engine "
            "that AGENTENGINE_SERVICE_KEY, or make the token again, with --app if the engine has --config"
        )


def _checked(key: str, variable: str) -> bytes:
    # A secret that was made from a file ends in a newline.
    checked = key.strip().encode(errors="surrogateescape")
    if len(checked) < _MIN_KEY_LENGTH:
        raise SetupError(
            f"{variable} is shorter than {_MIN_KEY_LENGTH} characters. Make one with `openssl rand -hex 32`."
        )
    return checked


def _shown_by(key: bytes, who: Identity) -> str:
    return f"{who.role}:{quote(who.app, safe='')}:{_proof(key, 'by', who)}"


def _proof(key: bytes, direction: str, who: Identity) -> str:
    return hmac.digest(key, f"{direction}:{who.role}:{who.app}".encode(), "sha256").hex()


def _is_among(secret: str, accepted: Iterable[str]) -> bool:
    return any(hmac.compare_digest(secret.encode(), each.encode()) for each in accepted)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
