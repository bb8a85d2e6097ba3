"""A gRPC proxy in front of a real engine, whose faults a test chooses."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status


class Relay(grpc.GenericRpcHandler):
    """Forwards calls to the engine. `faults[METHOD]` lists what happens to that method's next calls.

    A fault gets the engine's replies, which are not asked for until it reads them, and yields what the
    client is to get. `every[METHOD]` is for the calls that have none. The server has no method that is
    in `lacks`, like an engine of an older release.
    """

    def __init__(self, engine_address, certificate=None):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self._engine = grpc.insecure_channel(engine_address, options)
        self.faults, self.every = collections.defaultdict(list), {}
        self.calls, self.lacks = collections.Counter(), set()
        self._threads = ThreadPoolExecutor(16)
        self._server = grpc.server(self._threads, [self])
        if certificate:
            pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
            port = self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"
        self._server.start()

    def close(self):
        self._server.stop(0).wait()
        self._engine.close()
        self._threads.shutdown()

    def service(self, details):
        name = details.method.rpartition("/")[2]
        if name in self.lacks:
            return None

        def replies(request, context):
            token = [pair for pair in details.invocation_metadata if pair.key == "authorization"]
            call = self._engine.unary_stream(details.method)(request, metadata=token, wait_for_ready=True)
            context.add_callback(call.cancel)
            context.send_initial_metadata(call.initial_metadata() or ())
            try:
                yield from call
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        def handle(request, context):
            self.calls[name] += 1
            fault = self.faults[name].pop(0) if self.faults[name] else self.every.get(name)
            answers = replies(request, context)
            yield from fault(answers, context) if fault else answers

        return grpc.unary_stream_rpc_method_handler(handle)


def drop(context):
    context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")


def lose_request(replies, context):
    """Drop the connection before the engine gets the request."""
    yield drop(context)


def lose_reply(replies, context):
    """Drop the connection after the engine has replied, before the client gets the reply."""
    next(replies)
    yield drop(context)


def hang(replies, context):
    """Keep the connection open and never handle the call, like an engine whose event loop is stuck."""
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()
    yield from ()


def refuse(code):
    """Return a fault that rejects the request with this error code."""

    def fault(replies, context):
        detail = any_pb2.Any()
        detail.Pack(error_details_pb2.ErrorInfo(reason=code))
        status = status_pb2.Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message="No.", details=[detail])
        yield context.abort_with_status(rpc_status.to_status(status))

    return fault
