"""Measures what a large image in a session's first turn costs the store and the engine in later turns."""

import base64
import random
import statistics
from collections.abc import AsyncIterator

import aiohttp

from benchmarks.harness import systems
from benchmarks.harness.histories import stored_bytes
from benchmarks.harness.measures import Result, post
from benchmarks.harness.systems import System

IMAGE_BYTES, TURNS = 5_000_000, 20
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


async def images(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    # The bytes are random, so that no store can compress them.
    encoded = base64.b64encode(_SIGNATURE + random.Random(0).randbytes(IMAGE_BYTES)).decode()
    content = [
        {"type": "input_text", "text": "go"},
        {"type": "input_image", "image_url": f"data:image/png;base64,{encoded}"},
    ]
    for store in systems.STORES:
        with systems.services_on(store, "turns", provider) as ours:
            await post(http, f"{ours.url}/invoke", message="go")
            before = await stored_bytes(ours)
            session = (await post(http, f"{ours.url}/invoke", content=content))["session_id"]
            resident = [ours.resident_mb()["engine"]]
            for _ in range(TURNS - 1):
                await post(http, f"{ours.url}/invoke", message="go", session_id=session)
                resident.append(ours.resident_mb()["engine"])
            added = (await stored_bytes(ours) - before) / 1e6
        yield Result(f"A 5 MB image in turn 1 of {TURNS} on {store}, MB stored", "all 20 turns", added, 8)
        early, late = statistics.median(resident[1:6]), statistics.median(resident[-5:])
        figures = (
            f"{early:.0f} MB after turns 2 to 6, {late:.0f} after the last five; at most {max(resident):.0f}"
        )
        # The limit is less than one more copy of the image.
        yield Result(f"The engine's growth over those turns on {store}, MB", figures, late - early, 5)
