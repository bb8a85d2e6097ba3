"""A stack whose engine reaches its runtime through a proxy that can cut attempts off."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from agentengine._internal.wire.runtime_pb2 import FromRuntime, ToRuntime
from tests.mcp_tools.library import library
from tests.mcp_tools.servers import Served
from tests.support.relay import Cut, Relay
from tests.support.stack import Stack


class Cutter(Relay):
    """Passes every RPC on. A point is an outcome, a mark or a commit that its execution has not had before.

    `cut_at` gets each point's number. Where it says so, the stream is cut and that message is lost.
    """

    carrier, kinds = "/RunAttempts", (ToRuntime, FromRuntime)

    def __init__(self, runtime):
        super().__init__(runtime)
        self._lock = threading.Lock()
        # Whether to leave an attempt alone when cuts alone would make the engine give its turn up. That
        # takes many calls side by side, whose outcomes are each cut with nothing recorded in between.
        self.spares_stalled_turns = False
        self.reset()

    def reset(self):
        self.cut_at = lambda number: False
        self.points = set()
        self.batches = []
        # The path of each outcome that was sent by itself.
        self.outcomes = []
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

    def watch(self):
        return _Attempt(self)


class _Attempt:
    def __init__(self, cutter):
        self._cutter = cutter
        self._execution_id = None
        self._lock, self._is_cut = threading.Lock(), False

    def to_service(self, message):
        if message.HasField("start"):
            self._execution_id = message.start.execution_id
            record = sorted((each.path, each.sequence) for each in message.start.record)
            self._cutter.records[self._execution_id].append(record)
        else:
            self._cutter.outcomes.append(message.outcome.path)
            self._pass(("outcome", message.outcome.path))

    def to_engine(self, message):
        if message.HasField("batch"):
            self._cutter.batches.append(message.batch)
        marks = [each.mark for each in message.batch.commands if each.mark.HasField("status")]
        points = [(mark.status.status, mark.path) for mark in marks]
        for point in [("commit",)] if message.HasField("commit") else points:
            self._pass(point)

    def _pass(self, point):
        # Both directions come here, and an attempt is cut only once.
        with self._lock:
            self._is_cut = self._is_cut or self._cutter.cuts_here(self._execution_id, point)
            if self._is_cut:
                raise Cut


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
