"""A stack whose engine reaches its tool pod through a proxy that can read, change and hold up messages."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc

from agentengine._internal.wire.toolpod_pb2 import FromPod, ToPod
from tests.support.stack import Stack


class Tap(grpc.GenericRpcHandler):
    """`to_pod` and `from_pod` are given each message of a stream of calls before it is passed on."""

    def __init__(self, pod):
        self._pod = pod
        self.reset()

    def reset(self):
        self.to_pod = self.from_pod = lambda message: None
        # Kept, so that a message which was held up arrives even if the engine has left.
        self._calls = []

    def service(self, details):
        def relay(from_engine, context):
            tapped = details.method.endswith("/RunCalls")
            call = self._pod.stream_stream(details.method)(
                self._sent(from_engine) if tapped else from_engine,
                metadata=[each for each in details.invocation_metadata if each[0] == "authorization"],
                wait_for_ready=True,
            )
            self._calls.append(call)
            if not tapped:
                context.add_callback(call.cancel)
            context.send_initial_metadata(call.initial_metadata() or ())
            try:
                for raw in call:
                    yield _through(self.from_pod, FromPod.FromString(raw)) if tapped else raw
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)

    def _sent(self, messages):
        with contextlib.suppress(grpc.RpcError):
            for raw in messages:
                yield _through(self.to_pod, ToPod.FromString(raw))


def _through(hook, message):
    hook(message)
    return message.SerializeToString()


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
