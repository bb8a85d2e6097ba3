"""A stack whose engine reaches its runtime through a proxy that can cut attempts off."""

import collections
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from agentengine._internal.wire.runtime_pb2 import FromRuntime, ToRuntime
from tests.mcp_tools.library import library
from tests.mcp_tools.servers import Served
from tests.support.stack import Stack


class Cutter(grpc.GenericRpcHandler):
    """Passes every RPC on. A point is an outcome, a mark or a commit that its execution has not had before.

    `cut_at` gets each point's number. Where it says so, the stream is cut and that message is lost.
    """

    def __init__(self, runtime):
        self._runtime = runtime
        self._lock = threading.Lock()
        # Whether to leave an attempt alone when cuts alone would make the engine give its turn up. That
        # takes many calls side by side, whose outcomes are each cut with nothing recorded in between.
        self.spares_stalled_turns = False
        self.reset()

    def reset(self):
        self.cut_at = lambda number: False
        self.points = set()
        self.batches = []
        # By execution, the record that each of its attempts began with.
        self.records = collections.defaultdict(list)
        # The points that were cut, by execution.
        self.cuts = collections.defaultdict(list)

    def cuts_here(self, execution_id, point):
        with self._lock:
            if (execution_id, point) in self.points:
                return False
            self.points.add((execution_id, point))
            records = self.records[execution_id]
            if self.spares_stalled_turns and records[-4:] == records[-1:] * 4:
                return False
            if cut := self.cut_at(len(self.points) - 1):
                self.cuts[execution_id].append(point)
            return cut

    def service(self, details):
        def relay(from_engine, context):
            attempt = _Attempt(self, context) if details.method.endswith("/RunAttempt") else None
            call = self._runtime.stream_stream(details.method)(
                attempt.to_runtime(from_engine) if attempt else from_engine,
                metadata=[each for each in details.invocation_metadata if each[0] == "authorization"],
                wait_for_ready=True,
            )
            if not context.add_callback(call.cancel):
                call.cancel()
            try:
                yield from attempt.to_engine(call) if attempt else call
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)


class _Attempt:
    def __init__(self, cutter, context):
        self._cutter, self._context = cutter, context
        self._execution_id = None
        self._lock, self._is_cut = threading.Lock(), False

    def to_runtime(self, messages):
        with contextlib.suppress(grpc.RpcError):
            for raw in messages:
                message = ToRuntime.FromString(raw)
                if message.HasField("start"):
                    self._execution_id = message.start.execution_id
                    record = sorted((each.path, each.sequence) for each in message.start.record)
                    self._cutter.records[self._execution_id].append(record)
                elif self._cut(("outcome", message.outcome.path)):
                    return
                yield raw

    def to_engine(self, messages):
        for raw in messages:
            message = FromRuntime.FromString(raw)
            if message.HasField("batch"):
                self._cutter.batches.append(message.batch)
            marks = [each.mark for each in message.batch.commands if each.mark.HasField("status")]
            points = [(mark.status.status, mark.path) for mark in marks]
            if any(map(self._cut, [("commit",)] if message.HasField("commit") else points)):
                return
            yield raw

    def _cut(self, point):
        # Both directions come here, and an attempt is cut only once.
        with self._lock:
            if not self._is_cut and self._cutter.cuts_here(self._execution_id, point):
                self._is_cut = True
                self._context.cancel()
            return self._is_cut


class CutStack(Stack):
    """It also has an MCP server, called `lib`."""

    def __init__(self, folder):
        self.library_server = library()
        self.library = Served(self.library_server)
        servers = {"lib": {"url": self.library.url, "allowed_tools": ["find", "lend"]}}
        super().__init__(folder, manifest={"mcp": {"servers": servers}})
        self._exit.callback(self.library.stop)
        options = [("grpc.enable_http_proxy", 0)]
        options += [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]
        runtime = self._exit.enter_context(grpc.insecure_channel(self.services.addresses["runtime"], options))
        self.cutter = Cutter(runtime)
        proxy = grpc.server(self._exit.enter_context(ThreadPoolExecutor(32)), [self.cutter])
        self.services.engine_flags["runtime"] = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
        proxy.start()
        self._exit.callback(lambda: proxy.stop(0).wait())

    def reset(self):
        super().reset()
        self.cutter.reset()
        self.library.requests.clear()

    def all_effects(self):
        """Each function and MCP tool that ran, with its arguments."""
        ran = [
            [value for name, value in each.items() if name not in ("key", "pid")] for each in self.effects()
        ]
        for call in self.library.seen("tools/call"):
            ran.append([call.message["params"]["name"], *call.message["params"]["arguments"].values()])
        return sorted(" ".join(map(str, each)) for each in ran)
