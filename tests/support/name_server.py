"""A name server on loopback, for gRPC targets of the form dns://SERVER/NAME:PORT."""

import socket
import socketserver
import struct
import threading
import time


class NameServer(socketserver.UDPServer):
    """Answers any name with the addresses in `hosts`, as a headless Service does.

    With no hosts, it says that the name is unknown. It also says that to the next `misses` look-ups, and
    records their times in `missed_at`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.hosts = []
        self.misses = 0
        self.missed_at = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def target(self, port):
        return f"dns://127.0.0.1:{self.server_address[1]}/pods.test:{port}"


class _Answer(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        question = query[12 : query.index(0, 12) + 5]
        hosts = [] if self.server.misses else list(self.server.hosts)
        # After a miss, a resolver also tries the name under each of the machine's search domains.
        if question == b"\4pods\4test\0\0\1\0\1" and self.server.misses:
            self.server.misses -= 1
            self.server.missed_at.append(time.monotonic())
        flags = 0x8180 if hosts else 0x8183
        given = hosts if question.endswith(b"\0\1\0\1") else []
        records = [b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + socket.inet_aton(host) for host in given]
        header = query[:2] + struct.pack("!5H", flags, 1, len(given), 0, 0)
        sender.sendto(header + question + b"".join(records), self.client_address)
