"""The switch for content in spans, and the limits on a text that goes into one."""

import functools
import os
import re
from collections.abc import Callable

from agentengine._internal.errors import SetupError
from agentengine._internal.redaction import secret_remover
from agentengine._internal.wire.common_pb2 import AppSpan

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# A text is redacted whole and only then cut, since a cut could split a match. A larger one is not read.
MAX_READ_BYTES = 256 * 1024
MAX_TEXT_BYTES = 16 * 1024
# The traces and custom spans that a turn can export from outside its tools and steps.
MAX_APP_SPANS = 10_000
REDACTED = "[REDACTED]"

# Older instrumentations take a boolean, and newer ones say where the content goes. We send no events.
_ON, _OFF = ("true", "span_only", "span_and_event"), ("", "false", "no_content", "event_only")
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]+")
_secret_remover = functools.cache(secret_remover)


def is_captured() -> bool:
    value = os.environ.get(CONTENT_VARIABLE, "").strip()
    if value.lower() not in (*_ON, *_OFF):
        raise SetupError(
            f"{CONTENT_VARIABLE} is {value!r}, which is not supported. "
            "Set it to true to put messages in spans, or to false."
        )
    return value.lower() in _ON


def left_out(size: int) -> str:
    return f"[{size:,} characters are left out]"


def for_span(text: str, redact: Callable[[str], str]) -> str:
    """The text after `redact`, without credentials or the data of files, and within the limit."""
    if len(text) > MAX_READ_BYTES:
        return left_out(len(text))
    text = _BASE64.sub(lambda data: left_out(len(data[0])), _secret_remover()(redact(text)))
    kept = text.encode()[:MAX_TEXT_BYTES].decode(errors="ignore")
    return kept if kept == text else f"{kept} {left_out(len(text) - len(kept))}"


def of_app_span(span: AppSpan, redact: Callable[[str], str]) -> dict[str, str]:
    """The attributes of a trace or a custom span that the app has made with the SDK."""
    texts = {
        "agentengine.sdk.trace_id": span.trace_id,
        "agentengine.sdk.group_id": span.group_id,
        "agentengine.sdk.error": span.error,
        "metadata": span.metadata,
        "input.value": span.data,
    }
    attributes = {name: for_span(text, redact) for name, text in texts.items() if text}
    return attributes | {"openinference.span.kind": "CHAIN"}
