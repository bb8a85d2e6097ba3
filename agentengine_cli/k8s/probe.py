"""The probe of a runtime or a tool pod: `python -m agentengine_cli.k8s.probe live|ready ADDRESS [CA NAME]`.

The kubelet's own gRPC probe has no TLS, and would treat a service that is waiting for its engine as dead.
This runs every few seconds, so it imports only gRPC. Deployed manifests name it: keep its path and arguments.
"""

import sys
from pathlib import Path

import grpc

_CHECK = "/grpc.health.v1.Health/Check"
_TIMEOUT_SECONDS = 5
# A HealthCheckResponse whose status is SERVING.
_SERVING = b"\x08\x01"


def probe(kind: str, address: str, ca_file: str = "", server_name: str = "") -> str | None:
    """Call the health service, and return what is wrong, or None.

    Any answer passes `live`, because it comes from the event loop and so shows that the loop is not stuck.
    """
    options: list[tuple[str, int | str]] = [("grpc.enable_http_proxy", 0)]
    if ca_file:
        credentials = grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
        channel = grpc.secure_channel(
            address, credentials, [*options, ("grpc.default_authority", server_name)]
        )
    else:
        channel = grpc.insecure_channel(address, options)
    with channel:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_CHECK)
        try:
            response = check(b"", timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            return f"No answer from {address}: {error.details()}"
    return None if kind == "live" or response == _SERVING else "It is starting or draining."


if __name__ == "__main__":
    sys.exit(probe(*sys.argv[1:]))
