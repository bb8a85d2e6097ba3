"""A workflow that asks a question, sleeps, and returns an output of the size that it was told."""

from agentengine import durable


async def main() -> dict:
    size = await durable.ask("How long?", int)
    await durable.sleep(3600)
    return {"text": "x" * size}
