"""Services under the system's own limits, and plain sockets to their ports."""

import contextlib
import json
import os
import socket
from unittest import mock

from agentengine._internal.rpc.server import split_address
from tests.limits import capped
from tests.support.stack import Stack


class CappedStack(Stack):
    def __init__(self, folder, rlimits=None, environ=None, **settings):
        """`rlimits` are as `capped` takes them, and `environ` adds to every service's variables."""
        with mock.patch.dict(os.environ, environ or {}, SERVICE_RLIMITS=json.dumps(rlimits or {})):
            super().__init__(folder, **settings)
        self.services.launcher = capped.__name__
        self.ports = {
            "http": (self.http.base_url.host, self.http.base_url.port),
            "grpc": split_address(self.services.address, "--listen"),
            "internal": split_address(self.services.addresses["engine"], "--internal-listen"),
        }

    def connect(self, port="http"):
        return socket.create_connection(self.ports[port], timeout=60)

    def exchange(self, *pieces):
        """Send these to the HTTP port, and give all that it answers until it closes the connection."""
        with self.connect() as client:
            with contextlib.suppress(ConnectionError):
                for piece in pieces:
                    client.sendall(piece)
            return read_to_end(client)


def read_to_end(client):
    received = b""
    with contextlib.suppress(ConnectionError):
        while piece := client.recv(65536):
            received += piece
    return received


def head(line="GET /healthz", *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()
