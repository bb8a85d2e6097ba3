"""The calls of `agentengine.client` that the traffic makes, over JSON and server-sent events.

It follows docs/reference/api.md, as a program in another language would, and shares only the errors' classes.
"""

import contextlib
import json
import random
import time
import uuid
from types import SimpleNamespace

import httpx2

from agentengine.client import errors

# A quiet stream has a comment every second, so an engine that is silent for this long is stuck or cut off.
_SILENCE_SECONDS = 4
# How long an engine that has failed is left out, as a load balancer would do.
_LEFT_OUT_SECONDS = 2
_BY_CODE = {each.code: each for each in errors.EngineError.__subclasses__()}


class HttpClient:
    def __init__(self, addresses, app, token, trust, retry_seconds):
        self._app, self._retry_seconds = app, retry_seconds
        self._failed_at = dict.fromkeys(addresses, 0)
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {token}"},
            verify=trust,
            timeout=_SILENCE_SECONDS,
            trust_env=False,
        )

    def close(self):
        self._http.close()

    def invoke(self, idempotency_key="", **body):
        headers = _key(idempotency_key)
        return _unless_failed(self._call("POST", "/invoke", json=body | {"app": self._app}, headers=headers))

    def stream(self, **body):
        return _Stream(self, "", "", {"json": body | {"app": self._app}, "headers": _key()})

    def watch(self, execution_id, cursor):
        return _Stream(self, execution_id, cursor, None)

    def get_execution(self, execution_id):
        return _Execution(self._call("GET", _path(execution_id))["execution"])

    def list_activities(self, execution_id):
        """Only the first page, which holds all of an innocent turn's."""
        page = self._call("GET", _path(execution_id, "activities"))
        return [SimpleNamespace(**each) for each in page["activities"]]

    def cancel(self, execution_id):
        return self._call("POST", _path(execution_id, "cancel"))["cancelled"]

    def signal(self, execution_id, name, data, idempotency_key):
        self._call("POST", _path(execution_id, "signals", name), json=data, headers=_key(idempotency_key))

    def answer(self, execution_id, interrupt_id, answer, wait):
        path = _path(execution_id, "interrupts", interrupt_id)

        def counted():
            return self._call("GET", path)["interrupt"].get("answer") == answer

        return self._change(execution_id, counted, path, json=answer, params={"wait": wait})

    def retry(self, execution_id, **body):
        before = self.get_execution(execution_id).to_dict()

        def begun():
            now = self.get_execution(execution_id).to_dict()
            return (now["status"], now["updated_at"]) != (before["status"], before["updated_at"])

        return self._change(execution_id, begun, _path(execution_id, "retry"), json=body)

    def _call(self, method, path, **options):
        """For a request that is safe to repeat."""
        tries = self.tries()
        while True:
            next(tries)
            with self.any_engine() as send:
                return json.loads(send(method, path, **options).read())

    def _change(self, execution_id, took_effect, path, **options):
        """For one that is not. After a lost reply, it reads whether an earlier try took effect."""
        for number in self.tries():
            if number and took_effect():
                break
            try:
                with self.any_engine() as send:
                    return _unless_failed(json.loads(send("POST", path, **options).read()))
            except (errors.InvalidRequest, errors.ResumeInputInvalid, errors.SessionBusy):
                # What stands in the way may be an earlier try, which was slow to arrive.
                if number and took_effect():
                    break
                raise
        return _unless_failed(self.get_execution(execution_id).to_dict())

    def tries(self):
        """Counts the tries of one request, with pauses that grow."""
        deadline, number = time.monotonic() + self._retry_seconds, 0
        while time.monotonic() < deadline:
            yield number
            time.sleep(random.uniform(0.5, 1) * min(0.02 * 2**number, 1))
            number += 1
        raise errors.Unreachable(f"No engine answered over HTTP in {number} tries.")

    @contextlib.contextmanager
    def any_engine(self):
        """Gives a function that sends a request. A failure that is worth another try only ends the block."""
        well = [each for each, at in self._failed_at.items() if at < time.monotonic() - _LEFT_OUT_SECONDS]
        address = random.choice(well or list(self._failed_at))

        def send(method, path, **options):
            response = responses.enter_context(
                self._http.stream(method, f"https://{address}{path}", **options)
            )
            if response.status_code != 200:
                refusal = json.loads(response.read())
                raise _BY_CODE.get(refusal["code"], errors.EngineError)(refusal["error"], refusal["code"])
            return response

        try:
            with contextlib.ExitStack() as responses:
                yield send
        except (httpx2.TransportError, errors.Overloaded):
            self._failed_at[address] = time.monotonic()


class _Stream:
    """A turn's events, followed across broken connections with `Last-Event-ID`."""

    def __init__(self, client, execution_id, cursor, invocation):
        self._client, self._invocation = client, invocation
        self.execution_id, self._cursor = execution_id, cursor
        self._events = self._follow()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._events.close()

    def __iter__(self):
        return self._events

    def _follow(self):
        tries, is_resumed = self._client.tries(), False
        while True:
            next(tries)
            with self._client.any_engine() as send:
                response = self._open(send)
                self.execution_id = response.headers["X-Execution-ID"]
                events = _server_sent_events(response)
                for self._cursor, data in events:
                    event = _Event(data, self._cursor, response.headers["X-Session-ID"], is_resumed)
                    # An event ends the outage, so the next one gets a full set of tries.
                    tries, is_resumed = self._client.tries(), False
                    yield event
                    if event.execution:
                        with contextlib.suppress(httpx2.TransportError):
                            assert next(events, None) is None, "An event came after the last."
                        return
            is_resumed = bool(self._cursor)

    def _open(self, send):
        if self._invocation and not self._cursor:
            return send("POST", "/invoke/stream", **self._invocation)
        headers = {"Last-Event-ID": self._cursor} if self._cursor else {}
        return send("GET", _path(self.execution_id, "events"), headers=headers)


def _server_sent_events(response):
    """The id and the data of each event. One counts only once its empty line has come."""
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield fields.pop("id"), json.loads(fields.pop("data"))


class _Event:
    def __init__(self, data, cursor, session_id, is_resumed):
        self._data = data | ({"resumed": True} if is_resumed else {})
        self.cursor, self.execution = cursor, None
        turn = {"execution_id": data["execution_id"], "session_id": session_id} | data["metadata"]
        # What the last event says is not read again, so that the checkers see any fault in it.
        if data["chunk_type"] == "done":
            self.execution = _Execution(
                turn | turn.pop("suspend_context", {}) | {"response": data["content"]}
            )
        elif data["chunk_type"] == "error":
            self.execution = _Execution(turn | {"status": "error", "response": "", "error": data["content"]})

    def to_dict(self):
        return self._data


class _Execution:
    def __init__(self, data):
        self._data = data
        self.execution_id, self.session_id = data["execution_id"], data["session_id"]
        self.status, self.error_code = data["status"], data.get("error_code", "")
        self.queued = data.get("queued", False)
        self.interrupts = [_Interrupt(each["id"], each["value"]) for each in data.get("interrupts", ())]
        self.waiting_for = [SimpleNamespace(**each) for each in data.get("waiting_for", ())]

    def to_dict(self):
        return self._data


class _Interrupt:
    def __init__(self, id, value):
        self.id, self.prompt = id, value.get("question", {}).get("prompt")
        self.tool_call = SimpleNamespace(**value["tool_call"]) if "tool_call" in value else None
        self.kind = "approval" if self.tool_call else "question" if self.prompt else "review"

    def approval(self, args=None):
        if not self.tool_call:
            return {"decision": "approve"}
        return {"confirmed": True} | ({"args": args} if args else {})

    def rejection(self):
        return {"confirmed": False} if self.tool_call else {"decision": "deny"}


def _unless_failed(data):
    turn = _Execution(data)
    if turn.status == "error":
        failure = errors.TurnFailed(data["error"], turn.error_code)
        failure.execution = turn
        raise failure
    return turn


def _path(execution_id, *more):
    return "/".join(["/api/v1/executions", execution_id, *more])


def _key(given=""):
    return {"Idempotency-Key": given or uuid.uuid4().hex}
