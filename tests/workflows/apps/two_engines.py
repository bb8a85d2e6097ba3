"""A workflow whose wait for a signal is due as soon as it opens."""

from agentengine import durable
from tests.plain.apps.common import wait_for


async def main() -> str:
    await wait_for("gate")
    try:
        return await durable.wait_for_signal("go", str, timeout=0)
    except TimeoutError:
        return "late"
