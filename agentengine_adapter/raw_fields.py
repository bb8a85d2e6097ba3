"""The raw request fields that model settings may not hold. The runtime and the tool pod both check them."""

from collections.abc import Iterator, Mapping

from agents import ModelSettings

_BUILT_PER_CALL = (
    "which is built for each call. Remove it: the request takes what it needs from the Agent and its model."
)
_STORED_BY_PROVIDER = (
    "which has the provider keep the conversation. "
    "The engine stores it, so remove that field and pass a session id with each message."
)
# Each of these fields would bypass the journal or the policies. The values say why it is rejected.
_REJECTED_FIELDS = {
    **dict.fromkeys(("model", "input", "messages", "instructions", "prompt", "tools"), _BUILT_PER_CALL),
    **dict.fromkeys(("previous_response_id", "conversation", "conversation_id"), _STORED_BY_PROVIDER),
    "stream": "which the tool pod chooses for each call. Remove it.",
    "background": "which lets the provider go on after a turn has ended. Remove it.",
}


def problems(settings: ModelSettings) -> Iterator[str]:
    """Yield the cause and the fix for each rejected field in `extra_body` and `extra_args`."""
    places = {
        "extra_body": settings.extra_body,
        "extra_args": settings.extra_args,
        "extra_args['extra_body']": (settings.extra_args or {}).get("extra_body"),
    }
    for place, fields in places.items():
        if isinstance(fields, Mapping):
            yield from (
                f"{place} sets {name}, {why}" for name, why in _REJECTED_FIELDS.items() if name in fields
            )
