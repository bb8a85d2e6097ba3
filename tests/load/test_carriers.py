"""Streams share one gRPC call to each replica, are spread over the replicas, and hold up no other."""

import asyncio
import collections
import contextlib

import grpc
import pytest

from agentengine._internal import optimizations
from agentengine._internal.rpc.channels import service_channel
from agentengine._internal.rpc.multiplexing import REPLICA_KEY, WINDOW_BYTES, EndStream, serve
from agentengine._internal.rpc.server import Server
from agentengine._internal.wire.common_pb2 import Frames, Progress
from engine_svc.carriers import Carriers
from engine_svc.streams import Busy, Declined, ResendBudget, StreamLost, Unanswered, Unreachable, receive
from tests.k8s.api_server import free_ports


class Replica:
    """It sends each message back under its own name, unless the message's name asks for something else."""

    def __init__(self, name, address):
        self.name, self.server = name, Server(address, "--listen")
        self.thawed, self.reading = asyncio.Event(), asyncio.Event()
        self.thawed.set()
        self.carriers, self.heard, self.streams = 0, [], {}
        self.cancelled = asyncio.Event()
        method = grpc.stream_stream_rpc_method_handler(
            self._carry, Frames.FromString, Frames.SerializeToString
        )
        self.server.grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("Echo", {"Run": method})]
        )

    async def _carry(self, requests, context):
        await self.thawed.wait()
        self.carriers += 1
        await context.send_initial_metadata([(REPLICA_KEY, self.name)])
        await serve(context, Progress, self._echo)

    async def _echo(self, stream):
        try:
            while (message := await stream.read()) is not None:
                self.heard.append(message.name)
                self.streams[message.name] = stream
                if message.name == "stall":
                    await self.reading.wait()
                if message.name == "crash":
                    raise ValueError("a secret")
                stream.send(Progress(name=self.name, data=message.data))
                if message.name == "busy":
                    raise EndStream(grpc.StatusCode.RESOURCE_EXHAUSTED, "it is full")
        except asyncio.CancelledError:
            self.cancelled.set()
            raise


@pytest.fixture
async def start():
    """Starts replicas with these names, and gives them after the way to reach them."""
    async with contextlib.AsyncExitStack() as running:

        async def started(names):
            addresses = [f"127.0.0.1:{port}" for port in free_ports(len(names))]
            replicas = list(map(Replica, names, addresses))
            for each in replicas:
                await (await running.enter_async_context(each.server)).start(ready=True)
            channel = await running.enter_async_context(service_channel(f"ipv4:{','.join(addresses)}"))
            method = channel.stream_stream(
                "/Echo/Run",
                request_serializer=Frames.SerializeToString,
                response_deserializer=Frames.FromString,
            )
            return Carriers(method, Progress), *replicas

        yield started


def sending(carriers, name="", data=b""):
    stream = carriers.open()
    stream.send(Progress(name=name, data=data))
    return stream


async def answerer(carriers, timeout=30):
    stream = sending(carriers)
    try:
        return (await receive(stream, timeout)).name
    finally:
        stream.cancel()


async def until_the_next_go_to(carriers, names):
    async with asyncio.timeout(60):
        while sorted([await answerer(carriers) for _ in range(3 * len(names))]) != sorted(3 * names):
            pass


async def test_streams_share_carriers_and_each_gets_its_own_answers(start):
    carriers, replica = await start("a")
    streams = [sending(carriers, data=b"%d" % number) for number in range(500)]

    assert [int((await receive(each, 30)).data) for each in streams] == list(range(500))
    assert replica.carriers <= 16


async def test_one_stream_after_another_needs_no_new_call_each(start):
    carriers, replica = await start("a")
    for _ in range(200):
        await answerer(carriers)

    assert (replica.carriers < 50) is optimizations.ARE_ON


async def test_streams_are_spread_evenly_over_the_replicas_that_are_ready(start):
    carriers, _, _, last = await start("abc")
    await until_the_next_go_to(carriers, "abc")
    await last.server.set_ready(False)
    await until_the_next_go_to(carriers, "ab")
    await last.server.set_ready(True)
    await until_the_next_go_to(carriers, "abc")


async def test_a_frozen_replica_keeps_no_work_from_the_others_and_is_never_sent_what_was_given_up(start):
    carriers, _, frozen = await start("ab")
    frozen.thawed.clear()
    outcomes = collections.Counter()
    async with asyncio.timeout(60):
        while not (outcomes[Unanswered] and outcomes[str] >= 20):
            burst = await asyncio.gather(*(answerer(carriers, 1) for _ in range(20)), return_exceptions=True)
            outcomes.update(map(type, burst))
    frozen.thawed.set()
    async with asyncio.timeout(60):
        while await answerer(carriers) != "b":
            pass

    assert frozen.heard == [""]


@pytest.mark.parametrize(
    "size", [0, WINDOW_BYTES // 2 - 6, WINDOW_BYTES // 2 - 4, WINDOW_BYTES, 5 * WINDOW_BYTES + 1]
)
async def test_messages_of_any_size_arrive_whole_and_in_order(start, size):
    carriers, _ = await start("a")
    stream, sent = carriers.open(), [bytes([number]) * size for number in range(4)]
    for data in sent:
        stream.send(Progress(data=data))

    assert [(await receive(stream, 30)).data for _ in sent] == sent


async def test_a_stream_that_is_not_read_is_sent_only_its_window_and_holds_up_no_other(start):
    carriers, replica = await start("a")
    stalled = sending(carriers, "stall")
    for _ in range(100):
        stalled.send(Progress(data=b"x" * (WINDOW_BYTES // 10)))
    beside = stalled.carrier.open(Progress)
    for _ in range(20):
        beside.send(Progress(data=b"y" * WINDOW_BYTES))
        await receive(beside, 30)

    assert 0 < sum(map(len, replica.streams["stall"]._inbox)) <= 2 * WINDOW_BYTES
    replica.reading.set()
    assert sum([len((await receive(stalled, 30)).data) for _ in range(101)]) == 100 * (WINDOW_BYTES // 10)


async def test_a_stream_ends_with_its_own_status_after_all_that_it_sent(start):
    carriers, _ = await start("a")
    declined = sending(carriers, "busy", b"x" * 3 * WINDOW_BYTES)
    crashed = declined.carrier.open(Progress)
    crashed.send(Progress(name="crash"))

    assert len((await receive(declined, 30)).data) == 3 * WINDOW_BYTES
    with pytest.raises(Busy, match="it is full"):
        await receive(declined, 30)
    with pytest.raises(StreamLost, match=r"^it had an internal error; see its log$"):
        await receive(crashed, 30)


async def test_cancelling_a_stream_stops_its_handler(start):
    carriers, replica = await start("a")
    await answerer(carriers)

    await asyncio.wait_for(replica.cancelled.wait(), 30)


async def test_work_that_a_lost_replica_had_may_have_begun_and_later_work_has_not(start):
    carriers, replica = await start("a")
    await receive(stream := sending(carriers), 30)
    await replica.server.grpc.stop(0)

    with pytest.raises(StreamLost) as lost:
        await receive(stream, 30)
    assert not isinstance(lost.value, Declined)
    with pytest.raises(Unreachable):
        await answerer(carriers)


@pytest.mark.parametrize("answers_others", [True, False])
async def test_silence_uses_up_the_wait_only_if_the_service_answers_nothing(start, answers_others):
    carriers, replica = await start("a")
    budget = ResendBudget(1, 30, carriers)
    replica.thawed.clear()
    with pytest.raises(Unanswered) as lost:
        await answerer(carriers, 1.1)
    if answers_others:
        replica.thawed.set()
        await answerer(carriers)
    await budget.pause_after(lost.value)

    assert budget.has_run_out() is not answers_others


async def test_what_a_stream_sent_before_its_cancel_arrives_though_its_carrier_has_no_more_use(start):
    """A pod that missed the refusal of its claim would ask another engine, and start a cancelled call."""
    carriers, replica = await start("a")
    await receive(stream := sending(carriers, "kept"), 30)
    carriers._stop_sharing(stream.carrier)
    carrying = carriers._tasks[stream.carrier]
    stream.send(Progress())
    # The carrier is now writing, so the next message has to wait.
    await asyncio.sleep(0)
    stream.send(Progress(name="last"))
    stream.cancel()
    await asyncio.wait_for(replica.cancelled.wait(), 30)

    while (unread := await replica.streams["kept"].read()) is not None:
        replica.heard.append(unread.name)
    assert replica.heard == ["kept", "", "last"]
    async with asyncio.timeout(30):
        await asyncio.wait([carrying])


@pytest.mark.parametrize(("data", "count"), [(b"x" * WINDOW_BYTES, 10), (b"\xff", 1)], ids=["flood", "junk"])
async def test_a_replica_that_ignores_the_window_or_sends_junk_loses_only_that_stream(start, data, count):
    carriers, replica = await start("a")
    await receive(stream := sending(carriers, "bad"), 30)
    theirs, beside = replica.streams["bad"], stream.carrier.open(Progress)
    for _ in range(count):
        theirs.carrier._add_frame(theirs._number).data = data
    beside.send(Progress())

    assert (await receive(beside, 30)).name == "a"
    assert sum(map(len, stream._inbox)) <= 2 * WINDOW_BYTES
    with pytest.raises(StreamLost, match="it broke the protocol"):
        await receive(stream, 30)
    await asyncio.wait_for(replica.cancelled.wait(), 30)
