"""The placeholders that the runtime's environment has in place of secrets."""

import re

# A placeholder looks like a host name, so that code which parses the variable as a URL still starts.
_PREFIX = "agentengine-secret-placeholder."
# The match ignores case, since apps often call .upper() on a setting.
_PATTERN = re.compile(re.escape(_PREFIX).encode() + rb"(\w+)", re.IGNORECASE)

# These variables configure the process itself, and a placeholder would break it.
_PROCESS_SETTINGS = re.compile(
    r"(AGENTENGINE_|OTEL_).*|LANG|PATH|TZ|TMPDIR"
    # Credentials such as LD_SDK_KEY are excluded, since they only share a prefix with those variables.
    r"|(?!.*(KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL))(GRPC_|PYTHON|SSL_CERT_|LC_|LD_).*"
)


def placeholder(name: str) -> str:
    return _PREFIX + name


def takes_placeholder(name: str) -> bool:
    return not _PROCESS_SETTINGS.fullmatch(name)


def variable_in(text: bytes) -> str | None:
    """Return the name of the variable whose placeholder is in `text`, or None."""
    match = _PATTERN.search(text)
    return match[1].decode() if match else None


def placeholder_advice(name: str) -> str:
    return (
        f"{name} is a secret, so the runtime has only a placeholder for it. "
        "If it is not secret, list it under runtime_env in agent.yaml; otherwise read it inside a tool "
        "or a @durable.step."
    )
