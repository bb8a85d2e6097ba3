"""Decides whether spans carry message content, and redacts and limits the text that goes into them."""

import functools
import os
import re
from collections.abc import Callable

from agentengine._internal.errors import SetupError
from agentengine._internal.redaction import secret_remover
from agentengine._internal.wire.common_pb2 import AppSpan

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# A text is redacted whole before it is truncated, since truncation could split a match. A text larger than
# `MAX_READ_BYTES` is left out.
MAX_READ_BYTES = 256 * 1024
MAX_TEXT_BYTES = 16 * 1024
# How many traces and custom spans a turn can export from outside its tools and steps.
MAX_APP_SPANS = 10_000
REDACTED = "[REDACTED]"

# Older instrumentations take a boolean, and newer ones say where the content goes. We send no events.
_ON_VALUES, _OFF_VALUES = ("true", "span_only", "span_and_event"), ("", "false", "no_content", "event_only")
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]+")
_secret_remover = functools.cache(secret_remover)


def is_captured() -> bool:
    """Return whether spans carry message content. Raise `SetupError` if the variable's value is invalid."""
    value = os.environ.get(CONTENT_VARIABLE, "").strip()
    if value.lower() not in (*_ON_VALUES, *_OFF_VALUES):
        raise SetupError(
            f"{CONTENT_VARIABLE} is {value!r}, which is not supported. "
            "Set it to true to put messages in spans, or to false."
        )
    return value.lower() in _ON_VALUES


def omission_note(size: int) -> str:
    """Return the note that replaces `size` omitted characters."""
    return f"[{size:,} characters are left out]"


def for_span(text: str, redact: Callable[[str], str]) -> str:
    """Prepare a text for a span: apply `redact`, remove credentials and file data, and truncate it."""
    if len(text) > MAX_READ_BYTES:
        return omission_note(len(text))
    text = _BASE64.sub(lambda data: omission_note(len(data[0])), _secret_remover()(redact(text)))
    truncated = text.encode()[:MAX_TEXT_BYTES].decode(errors="ignore")
    return truncated if truncated == text else f"{truncated} {omission_note(len(text) - len(truncated))}"


def app_span_attributes(span: AppSpan, redact: Callable[[str], str]) -> dict[str, str]:
    """Return the span attributes of a trace or a custom span that the app has made with the SDK."""
    texts = {
        "agentengine.sdk.trace_id": span.trace_id,
        "agentengine.sdk.group_id": span.group_id,
        "agentengine.sdk.error": span.error,
        "metadata": span.metadata,
        "input.value": span.data,
    }
    attributes = {name: for_span(text, redact) for name, text in texts.items() if text}
    return attributes | {"openinference.span.kind": "CHAIN"}
