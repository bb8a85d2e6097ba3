"""Measures the cost of 50 guardrail patterns that apply at all four stages."""

import functools
import statistics
import time
import timeit
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from agentengine._internal.config.settings import EngineSettings
from benchmarks.harness import systems
from benchmarks.harness.measures import Result, milliseconds, post
from benchmarks.harness.systems import System
from engine_svc.policies.rules import Rules
from engine_svc.policies.screening import Screener

_SHAPES = (
    r"\b{n}\d{{14}}\b",
    r"\w+@host{n}\.com",
    r"secret[-_ ]{n}\b",
    r"\bID{n}-[a-z]{{4,8}}",
    r"key{n}=\S+",
)
_PATTERNS = [shape.format(n=n) for n in range(10, 20) for shape in _SHAPES]
_POLICIES = {
    "guardrails": [
        {"name": f"rule-{number}", "action": "modify", "config": {"match_patterns": [{"value": pattern}]}}
        for number, pattern in enumerate(_PATTERNS)
    ]
}
# This is about 1 kB, and has two matches.
_PARAGRAPH = "Order 4471 left the café on 3 May, in 12 boxes. " * 20 + "Ask ada@host12.com about key17=abc. "


async def policies(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    with systems.services("turns", provider) as ours:

        async def turns_under(policy_set: object) -> list[float]:
            async with http.put(f"{ours.url}/api/v1/policies", json=policy_set) as response:
                response.raise_for_status()
            return [await milliseconds(post(http, f"{ours.url}/invoke", message="go")) for _ in range(5)]

        await turns_under(_POLICIES)
        plain, guarded = [], []
        for _ in range(30):
            plain += await turns_under({"guardrails": []})
            guarded += await turns_under(_POLICIES)
    without, under = statistics.median(plain), statistics.median(guarded)
    figures = f"{under:.1f} ms; {without:.1f} ms with none"
    yield Result("A turn under 50 patterns, times one with none", figures, under / without, 1.1)

    screen = Rules(msgspec.json.encode(_POLICIES), "turns").tool_output

    def redact(text: str) -> None:
        if "host12" in Screener(screen, EngineSettings()).text(text):
            raise RuntimeError("The text was not redacted.")

    small, large = (
        min(
            timeit.repeat(
                functools.partial(redact, _PARAGRAPH * kilobytes),
                timer=time.process_time,
                number=1,
                repeat=15,
            )
        )
        * 1000
        for kilobytes in (100, 1000)
    )
    # The ratio is 10 if the cost is linear, and 100 if it is quadratic.
    yield Result("50 patterns on 1 MB, times 100 kB", f"{large:.1f} ms; {small:.1f} ms", large / small, 12)
