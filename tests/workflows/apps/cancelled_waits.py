"""A workflow that has two waits for one signal, and gives up the first."""

import asyncio

from agentengine import durable
from tests.plain.apps.common import wait_for


async def main() -> str:
    await wait_for("sent")
    await durable.wait_for_signal("start")
    await wait_for("locked")
    first, second = (asyncio.create_task(durable.wait_for_signal("go")) for _ in range(2))
    await wait_for("reading")
    first.cancel()
    durable.emit("cancelled")
    return await second
