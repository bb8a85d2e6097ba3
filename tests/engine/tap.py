"""A stack whose engine reaches its tool pod through a proxy that can read, change and hold up messages."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc

from agentengine._internal.wire.toolpod_pb2 import FromPod, ToPod
from tests.support.relay import Relay
from tests.support.stack import Stack


class Tap(Relay):
    """`to_pod` and `from_pod` are given each message of a stream of calls before it is passed on."""

    carrier, kinds, passes_cancels = "/RunCalls", (ToPod, FromPod), False

    def __init__(self, pod):
        super().__init__(pod)
        self.reset()

    def reset(self):
        self.to_pod = self.from_pod = lambda message: None

    def watch(self):
        return SimpleNamespace(to_service=self.to_pod, to_engine=self.from_pod)


class TappedStack(Stack):
    def __init__(self, folder):
        super().__init__(folder)
        options = [("grpc.enable_http_proxy", 0)]
        options += [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]
        threads = self._exit.enter_context(ThreadPoolExecutor(32))
        pod = self._exit.enter_context(grpc.insecure_channel(self.services.addresses["toolpod"], options))
        self.tap = Tap(pod)
        proxy = grpc.server(threads, [self.tap])
        self.services.engine_flags["toolpod"] = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
        proxy.start()
        self._exit.callback(lambda: proxy.stop(0).wait())

    def reset(self):
        self.tap.reset()
        super().reset()
