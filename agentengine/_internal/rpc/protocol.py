"""The version of the private protocol between the three services, and the constants that they share."""

# Raise it for any change that an older service would misread. The protos of the runtime and the tool pod
# have it in their package names, so an engine's call to another version fails with UNIMPLEMENTED.
PROTOCOL = 8

# The metadata key under which a pod states a report's timeout. The engine compares it with the time that is
# left, to learn how long the report has waited in the engine.
REPORT_TIMEOUT_KEY = "report-timeout-seconds"

# How many characters of a runtime's load error are sent and stored.
MAX_LOAD_ERROR_LENGTH = 2000

UPGRADE_TOGETHER = "Run the same release of open-agent-engine in the engine, the runtime and the tool pod."
# Why a call to a runtime or a tool pod was UNIMPLEMENTED.
ANOTHER_VERSION = (
    f"it is another kind of service, or does not speak protocol version {PROTOCOL}. {UPGRADE_TOGETHER[:-1]}"
)


def mismatch(service: str, protocol: int, other: str) -> str:
    """Return the error message for a `service` whose protocol version differs from that of `other`.

    The first release stated no version, so 0 means version 1.
    """
    return (
        f"The {service} speaks protocol version {protocol or 1}, and the {other} speaks version {PROTOCOL}. "
        f"{UPGRADE_TOGETHER}"
    )
