"""Makes text from other people's code safe to encode."""


def valid_text(text: str) -> str:
    """Replace each lone surrogate with "?", because protobuf, JSON and the store accept only valid UTF-8."""
    return text.encode(errors="replace").decode()
