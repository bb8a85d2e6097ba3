"""The version of the private messages between the three services."""

# Raise it for any change that an older service would misread. The protos of the runtime and the tool pod
# have it in their package names, so an engine's call to another version fails with UNIMPLEMENTED.
PROTOCOL = 8

# The metadata in which a pod states a report's timeout. What is gone of that was spent waiting in the engine.
REPORT_TIMEOUT_KEY = "report-timeout-seconds"

# How many characters of a runtime's load error are sent and kept.
MAX_LOAD_ERROR_LENGTH = 2000

UPGRADE_TOGETHER = "Run the same release of open-agent-engine in the engine, the runtime and the tool pod."
# Why a call to a runtime or a tool pod was UNIMPLEMENTED.
ANOTHER_VERSION = (
    f"it is another kind of service, or does not speak protocol version {PROTOCOL}. {UPGRADE_TOGETHER[:-1]}"
)


def mismatch(service: str, protocol: int, other: str) -> str:
    """Why `other` cannot work with a service that has stated this version. The first release stated none."""
    return (
        f"The {service} speaks protocol version {protocol or 1}, and the {other} speaks version {PROTOCOL}. "
        f"{UPGRADE_TOGETHER}"
    )
