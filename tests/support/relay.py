"""A proxy between the engine and a service, which sees the messages of each stream on a carrier."""

import collections
import contextlib
import queue
import threading

import grpc

from agentengine._internal.wire.common_pb2 import End, Frame, Frames


class Cut(Exception):
    """Raised by a hook. The message is lost, and both ends are told that its stream has ended."""


class Relay(grpc.GenericRpcHandler):
    """Forwards every RPC. `watch` returns the hooks of a new stream: `to_service` and `to_engine`.

    A hook is given each message before it is passed on. It may change one that fits in a frame.
    """

    carrier = ""
    # The types of the messages to the service and to the engine.
    kinds = ()
    # If this is False, the service acts on a delayed message even after the engine has disconnected.
    passes_cancels = True

    def __init__(self, channel):
        self._channel = channel
        self.calls = []

    def watch(self):
        raise NotImplementedError

    def service(self, details):
        def relay(from_engine, context):
            carrier = _Carrier(self) if details.method.endswith(self.carrier) else None
            call = self._channel.stream_stream(details.method)(
                carrier.to_service(from_engine) if carrier else from_engine,
                metadata=[each for each in details.invocation_metadata if each[0] == "authorization"],
                wait_for_ready=True,
            )
            if carrier and not self.passes_cancels:
                self.calls.append(call)
            elif not context.add_callback(call.cancel):
                call.cancel()
            if carrier and (headers := call.initial_metadata()):
                context.send_initial_metadata(headers)
            try:
                yield from carrier.to_engine(call) if carrier else call
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)


class _Carrier:
    def __init__(self, relay):
        self._relay = relay
        self._hooks, self._cut = {}, set()
        self._to_service, self._to_engine = queue.Queue(), queue.Queue()

    def to_service(self, messages):
        with contextlib.suppress(grpc.RpcError):
            yield from self._passed(messages, "to_service", self._relay.kinds[0], self._to_service)

    def to_engine(self, messages):
        return self._passed(messages, "to_engine", self._relay.kinds[1], self._to_engine)

    def _passed(self, messages, direction, kind, outbox):
        pieces = collections.defaultdict(bytes)

        def read():
            try:
                for raw in messages:
                    for frame in Frames.FromString(raw).frames:
                        if frame.stream not in self._cut and self._passes(frame, direction, kind, pieces):
                            outbox.put(frame)
            except grpc.RpcError as error:
                outbox.put(error)
            finally:
                outbox.put(None)

        threading.Thread(target=read, daemon=True).start()
        while (frame := outbox.get()) is not None:
            if isinstance(frame, Exception):
                raise frame
            yield Frames(frames=[frame]).SerializeToString()

    def _passes(self, frame, direction, kind, pieces):
        if frame.opens:
            self._hooks[frame.stream] = self._relay.watch()
        if frame.HasField("end") and direction == "to_service":
            return self._relay.passes_cancels
        if frame.has_more:
            pieces[frame.stream] += frame.data
        elif frame.HasField("data"):
            earlier = pieces.pop(frame.stream, b"")
            try:
                getattr(self._hooks[frame.stream], direction)(
                    message := kind.FromString(earlier + frame.data)
                )
            except Cut:
                self._cut.add(frame.stream)
                for outbox in (self._to_service, self._to_engine):
                    outbox.put(Frame(stream=frame.stream, end=End(code=grpc.StatusCode.CANCELLED.value[0])))
                return False
            if not earlier:
                frame.data = message.SerializeToString()
        return True
