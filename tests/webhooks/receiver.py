"""A receiver of webhooks, and a stack whose app has two."""

import base64
import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

from tests.support.postgres import reserved_port
from tests.support.stack import Stack, until

SECRET = "whsec_" + base64.b64encode(b"a planted key for the first hook").decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"a planted key for the other hook").decode()
URL_TOKEN = "planted-path-7d1c"
DELIVERIES = "/api/v1/webhook-deliveries"


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Receiver:
    """It keeps each post, and answers with `status` and `headers` once `answering` is set."""

    def __init__(self, port, secret):
        self.port, self.secret = port, secret
        self.answering = threading.Event()
        self._server = None
        self.reset()

    def reset(self):
        self.posts, self.status, self.headers = [], 204, {}
        self.answering.set()
        self.start()

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status, headers = receiver.status, receiver.headers
                receiver.posts.append(Post(self.path, dict(self.headers), body))
                receiver.answering.wait()
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()

            def log_message(self, *arguments):
                pass

        if not self._server:
            self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.answering.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def events(self, count):
        """Waits for this many posts, and gives every post's payload as the library has verified it."""
        until(lambda: len(self.posts) >= count)
        return [Webhook(self.secret).verify(post.body, post.headers) for post in list(self.posts)]

    def types(self, count):
        return [each["type"].removeprefix("execution.") for each in self.events(count)]


class Hooked:
    """For a stack. Its webhook `HOOK_SECRET` gets every event, and `pager` only failures."""

    def __init__(self, folder, **settings):
        with contextlib.ExitStack() as closing:
            self.receiver, self.pager = (
                Receiver(closing.enter_context(reserved_port()), secret) for secret in (SECRET, OTHER_SECRET)
            )
            closing.callback(self.receiver.stop)
            closing.callback(self.pager.stop)
            self.webhooks = [
                {"url": f"http://127.0.0.1:{self.receiver.port}/${{HOOK_PATH}}", "secret_env": "HOOK_SECRET"},
                {
                    "name": "pager",
                    "url": f"http://127.0.0.1:{self.pager.port}/",
                    "secret_env": "PAGER_SECRET",
                    "events": ["execution.failed"],
                },
            ]
            env = f"HOOK_SECRET={SECRET}\nPAGER_SECRET={OTHER_SECRET}\nHOOK_PATH={URL_TOKEN}\n"
            manifest = {"webhooks": self.webhooks, **settings.pop("manifest", {})}
            super().__init__(folder, manifest=manifest, env=env, **settings)
            self._exit.enter_context(closing.pop_all())

    def reset(self):
        super().reset()
        self.sql("DELETE FROM webhook_deliveries")
        self.sql("DELETE FROM webhook_activities")
        self.receiver.reset()
        self.pager.reset()

    def deliveries(self, **query):
        return self.get(DELIVERIES, **query)["deliveries"]

    def until_delivered(self):
        until(lambda: not self.deliveries())

    def resend(self, delivery):
        return self.post(f"{DELIVERIES}/{delivery['id']}/resend")["delivery"]


class HookedStack(Hooked, Stack):
    pass
