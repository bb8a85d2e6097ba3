"""A TCP proxy between two loopback ports, whose network can be made to fail."""

import contextlib
import re
import socket
import threading

# PostgreSQL's answer to a procedure that gave a value: BindComplete, a row that is not NULL, and the tag.
_COMMITTED = re.compile(rb"2\0\0\0\x04D.{4}\0\x01\0.*C\0\0\0\x09CALL\0", re.S)

_DIRECTIONS = ("requests", "answers")


class _Link:
    """One proxied connection: the client's socket and the server's."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.flowing = {direction: threading.Event() for direction in _DIRECTIONS}
        # What the client has sent since it was last answered.
        self.request = b""

    def cut(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.hold(())

    def hold(self, directions):
        """Stop the bytes in these directions, and let the others flow."""
        for direction, flowing in self.flowing.items():
            if direction in directions:
                flowing.clear()
            else:
                flowing.set()


class Proxy:
    """Forwards connections from `port` to `target_port`, and cuts or delays them when a test asks."""

    def __init__(self, target_port):
        """`target_port` may be changed later. The change applies to new connections."""
        self.target_port = target_port
        self.lost_answers = 0
        # How many times a client has sent something and been answered.
        self.round_trips = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._links = set()
        self._refusing = False
        # The directions that are held in new connections.
        self._held = ()
        self._losing = None
        self._accepting = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._accepting.start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        self.cut()

    def cut(self, and_refuse=False):
        """Close every connection; with `and_refuse`, new ones too until `heal`."""
        with self._lock:
            self._refusing = and_refuse
            for link in self._links:
                link.cut()

    def black_hole(self, new_ones_too=True, only=None):
        """Pass nothing on and close nothing. What was sent meanwhile arrives after `heal`.

        With `only`, it holds the clients' "requests" or the server's "answers", and passes the others.
        """
        held = (only,) if only else _DIRECTIONS
        with self._lock:
            self._held = held if new_ones_too else ()
            for link in self._links:
                link.hold(held)

    def heal(self):
        """End every fault, and deliver the bytes that were held."""
        with self._lock:
            self._refusing, self._held, self._losing = False, (), None
            for link in self._links:
                link.hold(())

    def lose_commit_answer(self, holding=b"", and_refuse=False):
        """Let the store make the next commit that holds these bytes, and close in place of its answer.

        It reads PostgreSQL's protocol, so the connection must not use TLS.
        """
        self._losing = (holding, and_refuse)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as server:
            if self._refusing or server.connect_ex(("127.0.0.1", self.target_port)):
                return
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server)
            with self._lock:
                if self._refusing:
                    return
                self._links.add(link)
                link.hold(self._held)
            answers = threading.Thread(target=self._pass_on, args=[link, server, client], daemon=True)
            answers.start()
            self._pass_on(link, client, server)
            answers.join()
            with self._lock:
                self._links.remove(link)

    def _pass_on(self, link, source, sink):
        flowing = link.flowing["requests" if source is link.client else "answers"]
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                flowing.wait()
                if source is link.client:
                    link.request = link.request[-(1 << 20) :] + data
                elif self._loses(link, data):
                    link.cut()
                    return
                sink.sendall(data)
        flowing.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _loses(self, link, answer):
        request, link.request = link.request, b""
        with self._lock:
            self.round_trips += bool(request)
            if not (self._losing and self._losing[0] in request and _COMMITTED.search(answer)):
                return False
            self._refusing, self._losing = self._losing[1], None
            self.lost_answers += 1
            return True
