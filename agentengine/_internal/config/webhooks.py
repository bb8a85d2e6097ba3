"""The schema of a webhook in agent.yaml, and how its URL and its secret are read from the environment."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from agentengine._internal.config.placeholders import takes_placeholder
from agentengine._internal.config.yaml_files import NestedValueError
from agentengine._internal.errors import SetupError

# The webhook event for each execution status that has one.
EVENTS = {
    "suspended": "execution.suspended",
    "completed": "execution.completed",
    "error": "execution.failed",
    "cancelled": "execution.cancelled",
}
MAX_WEBHOOKS = 20
NAME_PATTERN = r"[A-Za-z0-9_-]{1,128}"
# How long a receiver has to answer.
TIMEOUT_SECONDS = 15

_VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,99}"
_VARIABLE = re.compile(rf"\$\{{({_VARIABLE_NAME})\}}")
_SECRET_PREFIX = "whsec_"
MAKE_SECRET = f'Make one with: echo "{_SECRET_PREFIX}$(openssl rand -base64 32)"'


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        has_address = bool(url.hostname and url.hostname.encode("idna")) and url.port != 0
    except ValueError:
        return False
    return has_address and url.scheme in ("http", "https") and text.isprintable() and " " not in text


def _check_url(url: str) -> str:
    if "${" in _VARIABLE.sub("", url):
        raise ValueError("has a `${` that names no variable. Write it as in ${HOOK_URL}.")
    # A variable may stand for any part, so such a URL is checked once it has its values.
    if not (_VARIABLE.search(url) or _is_url(url)):
        raise ValueError("should be an http or https URL with no spaces, as in https://example.com/hooks.")
    return url


def _check_secret_env(name: str) -> str:
    if name.startswith(_SECRET_PREFIX) or not re.fullmatch(_VARIABLE_NAME, name):
        raise ValueError("should be a variable's name, as in HOOK_SECRET. Put the secret itself in .env.")
    return name


def _check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError("should be 1 to 128 letters, digits, _ or -.")
    return name


def _check_event(event: str) -> str:
    if event not in EVENTS.values():
        raise ValueError(f"is not an event. Use one of {', '.join(EVENTS.values())}.")
    return event


def _check_not_empty(events: list[str]) -> list[str]:
    if not events:
        raise ValueError("is empty, so nothing would be sent. List some events, or leave it out for all.")
    return events


class Webhook(BaseModel):
    """One entry of `webhooks`. Its errors never quote the URL or the secret."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    url: Annotated[str, AfterValidator(_check_url)]
    secret_env: Annotated[str, AfterValidator(_check_secret_env)]
    events: Annotated[
        list[Annotated[str, AfterValidator(_check_event)]], AfterValidator(_check_not_empty)
    ] = Field(default_factory=lambda: list(EVENTS.values()))
    # The name under which its deliveries are stored. `Webhooks` gives a name to each entry that has none.
    name: Annotated[str, AfterValidator(_check_name)] = ""

    @property
    def variables(self) -> Iterator[str]:
        """The names of the tool pod's environment variables that this webhook reads."""
        yield self.secret_env
        yield from _VARIABLE.findall(self.url)

    @property
    def has_fixed_url(self) -> bool:
        return not _VARIABLE.search(self.url)

    def read_url(self, environ: Mapping[str, str]) -> str:
        """Return the URL with its variables filled in, or raise `SetupError`."""
        url = _VARIABLE.sub(lambda found: self._read_variable(found[1], environ), self.url)
        if not _is_url(url):
            raise SetupError(
                f"Webhook {self.name} has no http or https URL once its variables are filled in. "
                f"Correct its url, or {' or '.join(_VARIABLE.findall(self.url))}."
            )
        return url

    def read_keys(self, environ: Mapping[str, str]) -> list[bytes]:
        """Return the signing keys, or raise `SetupError`. There are two while a secret is being rotated."""
        keys = [_signing_key(secret) for secret in self._read_variable(self.secret_env, environ).split()]
        if not all(keys):
            raise SetupError(
                f"Webhook {self.name} cannot sign with {self.secret_env}, which should be {_SECRET_PREFIX} "
                f"and then base64. {MAKE_SECRET}"
            )
        return keys

    def _read_variable(self, variable: str, environ: Mapping[str, str]) -> str:
        if not (value := environ.get(variable, "").strip()):
            raise SetupError(
                f"Webhook {self.name} needs {variable}, which is not set. "
                "Set it in .env, or wherever the tool pod gets its secrets."
            )
        return value


def _signing_key(secret: str) -> bytes:
    """Decode a secret to its key. Return b"" if it is not base64, since libraries decode that differently."""
    encoded = secret.removeprefix(_SECRET_PREFIX).rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        return b""


def _check_and_name(webhooks: list[Webhook]) -> list[Webhook]:
    """Check the list, and give a default name to each webhook that has none.

    The default is the name of the secret's variable. A hash of the URL is added only if several webhooks
    share that, so that deliveries usually follow a URL that is corrected.
    """
    if len(webhooks) > MAX_WEBHOOKS:
        raise ValueError(f"has {len(webhooks):,} entries, and the limit is {MAX_WEBHOOKS}. Remove some.")
    secret_counts = Counter(each.secret_env for each in webhooks if not each.name)
    named: dict[str, Webhook] = {}
    for index, webhook in enumerate(webhooks):
        name = webhook.name or webhook.secret_env
        if not webhook.name and secret_counts[name] > 1:
            name += f"-{hashlib.sha256(webhook.url.encode(errors='replace')).hexdigest()[:8]}"
        if name in named:
            raise NestedValueError(
                f"repeats an earlier webhook in entry {index + 1}. Join the two, or give each its own name.",
                index,
            )
        for variable in webhook.variables:
            if not takes_placeholder(variable):
                raise NestedValueError(
                    f"reads {variable} in entry {index + 1}. Every service is given a variable with such a "
                    "name, so it cannot hold a secret. Use another name.",
                    index,
                )
        named[name] = webhook.model_copy(update={"name": name})
    return list(named.values())


Webhooks = Annotated[list[Webhook], AfterValidator(_check_and_name)]
