"""Streams are opened a few at a time, and a replica that answers none keeps no work from the others."""

import asyncio

import grpc
import pytest

from agentengine._internal.app_service import answer_stream
from engine_svc.running.offering import RetryBudget
from engine_svc.streams import Unanswered, connect
from engine_svc.work_queue import WorkQueue


@pytest.fixture
async def replicas():
    """The methods that stand for a replica that works, and for a frozen one."""

    async def frozen(requests, context):
        await context.read()

    async def working(requests, context):
        await answer_stream(context)
        await context.read()

    methods = {each.__name__: grpc.stream_stream_rpc_method_handler(each) for each in (working, frozen)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Replicas", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        yield [channel.stream_stream(f"/Replicas/{name}") for name in methods]
    await server.stop(0)


async def test_streams_that_nobody_answers_give_up_their_places(replicas):
    (working, frozen), queue = replicas, WorkQueue()
    async with asyncio.timeout(60):
        streams = [await queue.open(method) for method in (frozen, working) * 20]
        for stream in streams[1::2]:
            await connect(stream, 30)

    assert not any(each.done() for each in streams)


@pytest.mark.parametrize("answers_others", [True, False])
async def test_silence_uses_up_the_wait_only_if_the_service_answers_nothing(replicas, answers_others):
    (working, frozen), queue = replicas, WorkQueue()
    budget = RetryBudget(1, 30, queue)
    with pytest.raises(Unanswered) as lost:
        await connect(await queue.open(frozen), 1.1)
    if answers_others:
        await connect(await queue.open(working), 30)
    await budget.pause_after(lost.value)

    assert budget.has_run_out() is not answers_others
