"""The receiver of every app's webhook. It is outside the system under test, and keeps a ledger."""

import base64
import contextlib
import json
import random
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

SECRET = "whsec_" + base64.b64encode(b"a planted key for the fault tests").decode()
# The event of each status in which a turn ends.
EVENTS = {"completed": "execution.completed", "error": "execution.failed", "cancelled": "execution.cancelled"}
# The share of events whose first try is refused.
_REFUSED = 0.1


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self._tried = [], set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    @property
    def webhook(self):
        """Its entry in agent.yaml."""
        url = f"http://127.0.0.1:{self.server_port}/"
        return {"url": url, "secret_env": "HOOK_SECRET", "events": list(EVENTS.values())}

    def take(self, body, headers):
        """Note a post, and say whether it is accepted. A signature is only good for minutes."""
        post = {"id": headers["webhook-id"], "event": json.loads(body), "at": time.monotonic()}
        try:
            post["is_signed"] = bool(Webhook(SECRET).verify(body, headers))
        except WebhookVerificationError:
            post["is_signed"] = False
        post["accepted"] = post["id"] in self._tried or random.Random(post["id"]).random() > _REFUSED
        self._tried.add(post["id"])
        self.posts.append(post)
        return post["accepted"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        # The pod may be killed at any point of its request.
        with contextlib.suppress(OSError):
            size = int(self.headers.get("content-length", -1))
            if size >= 0 and len(body := self.rfile.read(size)) == size:
                is_accepted = self.server.take(body, dict(self.headers))
                self.send_response(HTTPStatus.NO_CONTENT if is_accepted else HTTPStatus.SERVICE_UNAVAILABLE)
                self.end_headers()

    def log_message(self, *arguments):
        pass
