"""The credentials between the services, which are all derived from the engines' key.

A service's token has two parts: the client credential that the service sends to the engine, and the hash of
the server credential that the engine sends to the service. Both are for one role of one app, so nothing that
a runtime holds or receives gives access to anything else.

During a key rotation there is a second key. Its credentials are accepted but never sent, so a service's token
needs only one more hash for it.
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
    """The service that a credential belongs to."""

    # `runtime`, `toolpod` or `engine`.
    role: str
    # The app's name in the engine's --config. It is empty without that file, and for an engine.
    app: str = ""


class ServiceKey:
    """The engines' key, which makes and verifies every service's credentials."""

    def __init__(self, key: str, second_key: str = "") -> None:
        self._key = _checked_key(key, "AGENTENGINE_SERVICE_KEY")
        self._accepted_keys = [self._key]
        if second_key.strip():
            self._accepted_keys.append(_checked_key(second_key, "AGENTENGINE_SECOND_SERVICE_KEY"))

    def client_credential(self, identity: Identity) -> str:
        """Return the credential that this service sends when it calls an engine."""
        return _client_credential(self._key, identity)

    def server_credential(self, identity: Identity) -> str:
        """Return the credential that an engine sends when it calls this service."""
        return _signature(self._key, "to", identity)

    def identify(self, credential: str) -> Identity | None:
        """Return the service whose client credential this is, or None if it is invalid."""
        role, _, rest = credential.partition(":")
        identity = Identity(role, unquote(rest.partition(":")[0]))
        return (
            identity
            if _matches_any(credential, (_client_credential(key, identity) for key in self._accepted_keys))
            else None
        )

    def token_for(self, identity: Identity) -> str:
        hashes = (_hash(_signature(key, "to", identity)) for key in self._accepted_keys)
        return f"{self.client_credential(identity)}:{'.'.join(hashes)}"


def issue(key: str, role: str, app: str = "", second_key: str = "") -> str:
    """Return the service token for one role of one app."""
    return ServiceKey(key, second_key).token_for(Identity(role, app))


class ServiceToken:
    """The token of a runtime or a tool pod, split into its two parts."""

    def __init__(self, token: str, role: str) -> None:
        self._role = role
        self.client_credential, _, self._engine_hashes = token.strip().rpartition(":")
        if not (
            token.isascii()
            and self.client_credential.startswith(f"{role}:")
            and self.client_credential.count(":") == 2
        ):
            raise SetupError(
                f"AGENTENGINE_SERVICE_TOKEN is not a {role}'s token. "
                f"Make one with `agentengine tokens service --role {role}`."
            )

    def rejection_reason(self, method: str, credential: str) -> str:
        """Act as a server's `Guard`: return why a call is rejected, or "" if it is from the engine."""
        if _matches_any(_hash(credential), self._engine_hashes.split(".")):
            return ""
        return (
            f"the {self._role} takes calls only from the engine whose key made its token. Give the engine "
            "that AGENTENGINE_SERVICE_KEY, or make the token again, with --app if the engine has --config"
        )


def _checked_key(key: str, variable: str) -> bytes:
    # A secret that was made from a file ends in a newline.
    checked = key.strip().encode(errors="surrogateescape")
    if len(checked) < _MIN_KEY_LENGTH:
        raise SetupError(
            f"{variable} is shorter than {_MIN_KEY_LENGTH} characters. Make one with `openssl rand -hex 32`."
        )
    return checked


def _client_credential(key: bytes, identity: Identity) -> str:
    return f"{identity.role}:{quote(identity.app, safe='')}:{_signature(key, 'by', identity)}"


def _signature(key: bytes, direction: str, identity: Identity) -> str:
    return hmac.digest(key, f"{direction}:{identity.role}:{identity.app}".encode(), "sha256").hex()


def _matches_any(secret: str, accepted: Iterable[str]) -> bool:
    """Return whether the secret is one of `accepted`, comparing each in constant time."""
    return any(hmac.compare_digest(secret.encode(), each.encode()) for each in accepted)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
