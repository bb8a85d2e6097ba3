"""Measures what clients that watch a turn cost the engine, each on a connection of its own."""

import asyncio
import contextlib
import resource
import statistics
from collections.abc import AsyncIterator, Callable

import aiohttp
import grpc
import msgspec

from agentengine.v1.agent_service_pb2 import WatchExecutionRequest
from agentengine.v1.agent_service_pb2_grpc import AgentServiceStub
from benchmarks.harness import systems
from benchmarks.harness.measures import ROUNDS, Result, milliseconds, repeat
from benchmarks.harness.systems import System
from benchmarks.harness.workload import LONG_ANSWER

WATCHERS, TURNS = 1000, 20

# A function that watches an execution, and yields each event's text, which is empty for most kinds. It reads
# an event only when it is asked for the next.
Watch = Callable[[contextlib.AsyncExitStack, System, str], AsyncIterator[str]]


async def _over_grpc(opened: contextlib.AsyncExitStack, engine: System, execution: str) -> AsyncIterator[str]:
    options = {"use_local_subchannel_pool": 1, "http2.bdp_probe": 0, "max_receive_message_length": -1}
    channel = await opened.enter_async_context(
        grpc.aio.insecure_channel(engine.grpc_address, [(f"grpc.{k}", v) for k, v in options.items()])
    )
    async for event in AgentServiceStub(channel).WatchExecution(
        WatchExecutionRequest(execution_id=execution)
    ):
        yield event.text.content


async def _over_sse(opened: contextlib.AsyncExitStack, engine: System, execution: str) -> AsyncIterator[str]:
    http = await opened.enter_async_context(aiohttp.ClientSession(raise_for_status=True))
    response = await opened.enter_async_context(
        http.get(f"{engine.url}/api/v1/executions/{execution}/events")
    )
    line: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            whole, line = b"".join([*line, end]), []
            if whole.startswith(b"data:"):
                event = msgspec.json.decode(whole[5:])
                yield event["content"] if event["chunk_type"] == "text" else ""
        line.append(rest)


async def _held_turn(http: aiohttp.ClientSession, engine: System) -> dict[str, str]:
    async with http.post(f"{engine.url}/invoke", json={"message": "hold", "wait": False}) as response:
        response.raise_for_status()
        turn: dict[str, str] = await response.json()
    return turn


async def _after_first_event(events: AsyncIterator[str]) -> AsyncIterator[str]:
    """Wait for the first event, which is the call that holds the turn, and return the rest."""
    await anext(events)
    return events


async def _read_to_the_end(events: AsyncIterator[str]) -> None:
    if "".join([text async for text in events]) != LONG_ANSWER:
        raise RuntimeError("A watcher did not get the turn's text.")


async def _idle(http: aiohttp.ClientSession, engine: System, protocol: str, watch: Watch) -> Result:
    executions = [(await _held_turn(http, engine))["execution_id"] for _ in range(TURNS)]
    async with contextlib.AsyncExitStack() as opened:
        waiting: list[asyncio.Future[str]] = []

        async def attach(number: int) -> None:
            events = await _after_first_event(watch(opened, engine, executions[number % TURNS]))
            waiting.append(asyncio.ensure_future(anext(events)))

        await repeat(attach, TURNS, callers=TURNS)
        before = engine.resident_mb()["engine"]
        await repeat(attach, WATCHERS, callers=TURNS)
        after = engine.resident_mb()["engine"]
        if any(each.done() for each in waiting):
            raise RuntimeError("A watcher did not stay idle.")
        for each in waiting:
            each.cancel()
        await asyncio.wait(waiting)
    for execution in executions:
        async with http.post(f"{engine.url}/api/v1/executions/{execution}/cancel") as response:
            response.raise_for_status()
    figures = f"{after:.1f} MB; {before:.1f} MB before"
    return Result(f"{WATCHERS:,} idle watchers on {protocol}, MB added", figures, after - before, 100)


async def _stalled(http: aiohttp.ClientSession, engine: System, protocol: str, watch: Watch) -> Result:
    async def answer_beside(stalled: int) -> float:
        turn = await _held_turn(http, engine)
        async with contextlib.AsyncExitStack() as opened:
            reader, *others = [
                await _after_first_event(watch(opened, engine, turn["execution_id"]))
                for _ in range(1 + stalled)
            ]
            (engine.folder / turn["session_id"]).touch()
            elapsed = await milliseconds(_read_to_the_end(reader))
            for other in others:
                await _read_to_the_end(other)
        return elapsed

    rounds = [(await answer_beside(0), await answer_beside(1)) for _ in range(2 * ROUNDS)]
    alone, beside = map(statistics.median, zip(*rounds[1:], strict=True))
    return Result(
        f"Reading an 8 MB answer on {protocol} beside a reader that does not read, times alone",
        f"{beside:.0f} ms; {alone:.0f} ms alone",
        beside / alone,
        1.2,
    )


async def watchers(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    # A shell's usual limit of 1,024 open files is too low, here and in the engine.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * WATCHERS), hard))
    for protocol, watch in (("gRPC", _over_grpc), ("SSE", _over_sse)):
        # Each protocol gets a new engine, because a process retains the memory that it has freed.
        with systems.services("holds", provider) as engine:
            yield await _idle(http, engine, protocol, watch)
            yield await _stalled(http, engine, protocol, watch)
