"""Removes credentials from messages, because servers and HTTP libraries quote the key that they get."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping

from agentengine._internal.text import valid_text

SECRET_NAME = re.compile(r"auth|cookie|credential|key|password|secret|token", re.I)
MAX_MESSAGE_LENGTH = 2000

# OpenAI quotes a wrong key with only its middle masked.
_OPENAI_KEY = re.compile(r"\bsk-[\w*-]{8,}")
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)[^\s/]{1,200}@")
# A shorter value is a dummy key for a server that needs none, and may be an ordinary word.
SHORTEST_SECRET = 8


def without_secrets(text: str, *sources: object) -> str:
    """Return valid UTF-8 text with the `secrets_of` the sources, OpenAI keys and URL passwords redacted."""
    return secret_remover(*sources)(text)


def secrets_of(*sources: object) -> set[str]:
    """Return the values whose names suggest a secret, from the environment and each mapping in `sources`."""
    secrets = {
        re.sub(r"(?i)^(bearer|basic) ", "", value).strip()
        for source in (os.environ, *sources)
        if isinstance(source, Mapping)
        for name, value in source.items()
        if isinstance(value, str) and SECRET_NAME.search(name)
    }
    return {each for each in secrets if len(each) >= SHORTEST_SECRET}


def secrets_in(secrets: Iterable[str], text: str) -> list[str]:
    """Return the secrets that occur in the text, either as they are or with JSON's escapes."""
    return sorted(
        each for each in secrets if each in text or json.dumps(each, ensure_ascii=False)[1:-1] in text
    )


def secret_remover(*sources: object) -> Callable[[str], str]:
    """Return a function that does what `without_secrets` does, but collects the secrets only once."""
    secrets = secrets_of(*sources)

    def remove(text: str) -> str:
        hidden = _URL_PASSWORD.sub(r"\1[redacted]@", replace_secrets(text, secrets, "[redacted]"))
        return valid_text(_OPENAI_KEY.sub("[redacted]", hidden))

    return remove


def replace_secrets(text: str, secrets: Iterable[str], mark: str) -> str:
    """Replace each secret in the text with `mark`. The longest go first, since one may contain another."""
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), mark, text) if longest_first else text
