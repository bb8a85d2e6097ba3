"""Keeps credentials out of messages: providers and HTTP libraries quote the key that they were given."""

import os
import re
from collections.abc import Mapping

from agents import Model, ModelSettings

from toolpod_svc.models import sdk_private
from toolpod_svc.models.output import valid_text

_SECRET_NAME = re.compile(r"key|token|secret|password|credential|auth", re.I)
# OpenAI quotes a wrong key with only its middle masked.
_OPENAI_KEY = re.compile(r"\bsk-[\w*-]{8,}")
# Anything shorter is a stand-in for a server that wants no key, and may be an ordinary word.
_SHORTEST_SECRET = 8


def credentials_of(model: str | Model, settings: ModelSettings, sent_headers: Mapping[str, str]) -> set[str]:
    sources: list[object] = [os.environ, sent_headers, settings.extra_headers, settings.extra_query]
    sources += [settings.extra_args, getattr(model, "__dict__", None)]
    if client := sdk_private.client_of(model):
        sources += [vars(client), client.default_headers, client.default_query]
    return _secret_values(sources)


def without_secrets(text: str) -> str:
    """For an exception from the app's own code, which is about to leave the pod."""
    return redact(text, _secret_values([os.environ]))


def _secret_values(sources: list[object]) -> set[str]:
    return {
        re.sub(r"(?i)^(bearer|basic) ", "", value).strip()
        for source in sources
        if isinstance(source, Mapping)
        for name, value in source.items()
        if isinstance(value, str) and _SECRET_NAME.search(name)
    }


def redact(text: str, credentials: set[str]) -> str:
    for secret in sorted(credentials, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return valid_text(_OPENAI_KEY.sub("[redacted]", text))
