"""`--allow-origin`: which sites' pages may call the HTTP API."""

import contextlib
import functools
import http.server
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import sync_playwright

from agentengine._internal.errors import SetupError
from engine_svc.access import token_file
from engine_svc.api.http.origins import read_origins
from tests.console.conftest import OFFLINE
from tests.support.programs import require_program

ALLOWED = "http://localhost:3000"
EXPOSED = {"x-session-id", "x-execution-id", "retry-after", "x-should-retry", "x-request-id"}

CALL = """async ([url, body]) => {
  const headers = {"Content-Type": "application/json", Authorization: "Bearer x", "X-Stainless-Lang": "js"};
  try {
    const response = await fetch(url, {method: "POST", headers, body: JSON.stringify(body)});
    return [response.status, response.headers.get("X-Session-ID"), await response.text()];
  } catch (error) {
    return error.name;
  }
}"""


@pytest.fixture
def stack(shared_stack):
    return shared_stack(allow_origin="HTTP://LocalHost:3000/, https://app.example.com:443")


def preflight(stack, origin, method="POST"):
    asked = "authorization, content-type, x-stainless-retry-count, openai-beta, idempotency-key"
    headers = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": asked}
    return stack.http.options("/invoke", headers={"Origin": origin, **headers})


@contextlib.contextmanager
def site(folder):
    """Serves an empty page on a loopback port, and gives its origin."""
    (folder / "index.html").write_text("<title>Shop</title>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("typed", "origin"),
    [
        ("https://App.Example.com/", "https://app.example.com"),
        ("HTTPS://app.example.com:443", "https://app.example.com"),
        ("http://localhost:80/", "http://localhost"),
        ("http://localhost:443", "http://localhost:443"),
        ("http://[0:0:0:0:0:0:0:1]:5173", "http://[::1]:5173"),
        ("https://bücher.example", "https://xn--bcher-kva.example"),
        ("tauri://localhost", "tauri://localhost"),
    ],
)
def test_an_origin_is_read_as_a_browser_writes_it(typed, origin):
    assert read_origins([typed], has_tokens=False) == {origin}


def test_origins_come_in_several_flags_or_in_one_list():
    given = ["http://a.example, http://b.example,", "", "http://c.example http://a.example"]

    assert read_origins(given, has_tokens=False) == {f"http://{name}.example" for name in "abc"}


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("localhost:3000", "Begin it with http:// or https://"),
        ("https://app.example.com/chat", "Write https://app.example.com."),
        ("https://app.example.com?x=1", "Write https://app.example.com."),
        ("https://*.example.com", "Name each origin"),
        ("null", "Serve the page over HTTP"),
        ("file:///home/page.html", "Serve the page over HTTP"),
        ("https://", "no valid host and port"),
        ("https://app.example.com:http", "no valid host and port"),
        ("https://app..example.com", "no valid host and port"),
        ('"https://app.example.com"', "no valid host and port"),
        ("https://me:secret@app.example.com", "Remove the part up to @"),
    ],
)
def test_what_is_no_origin_is_refused_with_the_fix(typed, advice):
    with pytest.raises(SetupError, match="--allow-origin") as raised:
        read_origins([typed], has_tokens=True)

    assert advice in str(raised.value)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("flags", "environ"),
    [
        (["--allow-origin", "*", "--allow-origin", ALLOWED], {}),
        ([], {"AGENTENGINE_ALLOW_ORIGIN": f"{ALLOWED},*"}),
    ],
)
def test_an_engine_with_no_tokens_does_not_start_for_every_site(tmp_path, flags, environ):
    command = [sys.executable, "-m", "agentengine_cli", "engine", *flags]

    ended = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=60)

    assert ended.returncode == 2
    assert "--allow-origin is * on an engine with no tokens" in ended.stderr


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE"])
def test_a_preflight_allows_each_method_and_the_headers_that_clients_send(stack, method):
    response = preflight(stack, "https://app.example.com", method)

    assert response.status_code == 200
    assert response.headers["access-control-allow-origin"] == "https://app.example.com"
    assert "x-stainless-retry-count" in response.headers["access-control-allow-headers"]
    assert "access-control-allow-credentials" not in response.headers


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/invoke", {"message": "Hello"}, 200),
        ("/invoke/stream", {"message": "Hello"}, 200),
        ("/invoke", {}, 400),
        ("/nowhere", {}, 404),
    ],
)
def test_answers_streams_and_errors_are_readable_by_an_allowed_page(stack, path, body, status):
    stack.script("Hello.")

    response = stack.http.post(path, json=body, headers={"Origin": ALLOWED})

    assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, ALLOWED)
    assert set(response.headers["access-control-expose-headers"].lower().split(", ")) == EXPOSED


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://localhost:3001"}, {"Origin": ALLOWED, "Host": "example.com"}]
)
def test_other_origins_and_hosts_are_still_refused(stack, headers):
    assert stack.http.post("/invoke", json={"message": "Hello"}, headers=headers).status_code == 403
    assert stack.requests == []


def test_with_tokens_every_site_can_be_allowed_and_still_needs_a_token(own_stack, tmp_path):
    token_file.add(tmp_path / "clients.yaml", "web", ["invoke"], [])
    stack = own_stack(tokens=tmp_path / "clients.yaml", allow_origin="*")

    response = stack.http.post("/invoke", json={"message": "Hello"}, headers={"Origin": ALLOWED})

    assert preflight(stack, ALLOWED).status_code == 200
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (401, "*")


def test_in_a_browser_only_the_allowed_page_runs_a_turn(own_stack, tmp_path_factory):
    chromium = require_program("chromium", "Install it with your package manager.")
    folder = tmp_path_factory.mktemp("site")
    with site(folder) as allowed, site(folder) as other, sync_playwright() as driver:
        stack = own_stack(allow_origin=allowed)
        stack.script("Welcome.")
        page = driver.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()

        def call(origin, **body):
            page.goto(origin)
            return page.evaluate(CALL, [f"{stack.services.http_url}/invoke/stream", body])

        assert call(other, message="Hello") == "TypeError"
        assert stack.requests == []
        status, session_id, events = call(allowed, message="Hello", session_id="from-a-page")
        assert (status, session_id) == (200, "from-a-page")
        assert '"content":"Welcome."' in events
        status, _, error = call(allowed)
        assert (status, "has no message" in error) == (400, True)
