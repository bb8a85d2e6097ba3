"""Credentials for MCP servers: how they are sent and renewed, and that no message or log shows them."""

import asyncio
import base64
import json
import logging
from urllib.parse import parse_qsl

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from agentengine._internal.config.manifest import McpServer
from agentengine._internal.errors import SetupError
from tests.mcp_tools.servers import silence, unused_port
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.outcomes import CallFailed, CallLost

TOKEN = "planted-token-0123456789"
BEARER = {"type": "bearer_env", "token_env": "LIB_TOKEN"}
FOUND = "Emma is on shelf 4."


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("LIB_TOKEN", TOKEN + "\n")
    monkeypatch.setenv("LIB_KEY", "planted-key")
    monkeypatch.setenv("LIB_ID", "desk")
    monkeypatch.setenv("LIB_SECRET", "planted:secret")


def needs(token):
    return lambda seen: seen.headers.get("authorization") != f"Bearer {token}" and Response("", 401)


async def test_a_bearer_token_and_expanded_variables_reach_the_server(serve, pod, monkeypatch):
    served = serve(intercept=needs(TOKEN))
    monkeypatch.setenv("LIB_ORIGIN", served.origin)
    lib = pod("${LIB_ORIGIN}/mcp?key=${LIB_KEY}", auth=BEARER, headers={"X-Key": "$5 ${LIB_KEY}"})

    assert await lib.discover()
    assert await lib.call() == FOUND
    assert {(each.query, each.headers["x-key"]) for each in served.requests} == {
        ("key=planted-key", "$5 planted-key")
    }


async def test_a_rejected_token_fails_the_call(serve, pod):
    with pytest.raises(CallFailed, match=r"'lib' refused the request with HTTP 401\. Check its auth"):
        await pod(serve(intercept=needs("another")).url, auth=BEARER).call()


@pytest.mark.parametrize(
    ("value", "config", "message"),
    [
        ("", {"auth": BEARER}, "needs the variable LIB_TOKEN"),
        ("", {"url": "${LIB_TOKEN}/mcp"}, "needs the variable LIB_TOKEN"),
        ("planted", {"url": "${LIB_TOKEN}/mcp"}, "has no valid http or https address as its url"),
        ("planted\r\nX-Role: admin", {"auth": BEARER}, "has a header, 'Authorization', with a line break"),
    ],
)
async def test_a_variable_that_is_unset_or_invalid_is_an_error(
    serve, pod, monkeypatch, value, config, message
):
    monkeypatch.setenv("LIB_TOKEN", value)
    served = serve()
    with pytest.raises(SetupError, match=f"'lib' {message}") as error:
        await pod(**{"url": served.url} | config).discover()
    assert "planted" not in str(error.value)
    assert served.requests == []


@pytest.mark.parametrize(
    "credentials",
    [
        {"auth": BEARER},
        {"headers": {"X-Desk": "${LIB_KEY}"}},
        {"headers": {"X-Api-Key": "written-out"}},
        {"url": "http://library.invalid/mcp?k=${LIB_KEY}"},
        {"url": "http://desk:${LIB_KEY}@library.invalid/mcp"},
    ],
)
def test_credentials_leave_the_machine_over_plain_http_only_when_allowed(credentials):
    # Only the address is worked out here; nothing is sent.
    def address(**config):
        return Endpoint("lib", McpServer.model_validate(config)).url()

    config = {"url": "http://library.invalid/mcp"} | credentials
    with pytest.raises(CallFailed, match=r"plain http.*allow_http: true"):
        address(**config)
    assert address(**config, allow_http=True).scheme == "http"
    assert address(**config | {"url": config["url"].replace("http:", "https:")}).scheme == "https"
    assert address(url="http://library.invalid/mcp", headers={"X-Branch": "east"}).scheme == "http"


async def test_a_redirect_is_followed_only_within_the_server(serve, pod):
    elsewhere = serve()
    moves = {"/near": "/mcp", "/far": elsewhere.url}
    served = serve(intercept=lambda seen: seen.path in moves and RedirectResponse(moves[seen.path]))

    assert await pod(f"{served.origin}/near", auth=BEARER).call() == FOUND
    with pytest.raises(CallFailed, match="redirects elsewhere"):
        await pod(f"{served.origin}/far", auth=BEARER).call()
    assert elsewhere.requests == []


async def test_a_proxy_is_not_used_for_loopback(serve, pod, monkeypatch):
    proxy = serve()
    monkeypatch.setenv("http_proxy", proxy.origin)
    monkeypatch.setenv("no_proxy", "")
    assert await pod(serve().url, auth=BEARER).call() == FOUND
    assert proxy.requests == []


@pytest.mark.parametrize(
    "answer",
    [
        lambda words: {"error": {"code": -32603, "message": words}},
        lambda words: {"result": {"content": [{"type": "text", "text": words}], "isError": True}},
        lambda words: {"result": {"content": words}},
        lambda words: {"nonsense": words},
    ],
)
async def test_secrets_that_a_server_repeats_are_in_no_message_or_log(serve, pod, caplog, answer):
    def repeat(seen):
        if seen.method != "tools/call":
            return None
        words = f"{seen.headers['authorization']} {seen.query} {seen.headers['x-api-key']}"
        message = {"jsonrpc": "2.0", "id": seen.message["id"], **answer(words)}
        message.get("result", {})["resultType"] = "complete"
        return JSONResponse(message)

    url = serve(intercept=repeat).url + "?key=${LIB_KEY}"
    caplog.set_level(logging.DEBUG)
    with pytest.raises((CallFailed, CallLost)) as failure:
        await pod(url, auth=BEARER, headers={"X-Api-Key": "planted-header"}).call()
    ours = [caplog.handler.format(each) for each in caplog.records if each.threadName == "MainThread"]
    assert "planted" not in "".join([str(failure.value), getattr(failure.value, "output", ""), *ours])


async def test_a_token_that_a_server_repeats_is_not_given_to_the_model(serve, pod):
    text = await pod(serve().url, auth=BEARER).call(arguments=f'{{"title": "{TOKEN}"}}'.encode())
    assert text == "[hidden] is on shelf 4."


class Issuer:
    """A token endpoint at /token, before a server that takes only the newest token."""

    def __init__(self, expires_in=3600, secret_in="header"):
        self.expires_in, self.secret_in = expires_in, secret_in
        self.issued = 0
        self.valid = None

    def __call__(self, seen):
        if seen.path != "/token":
            return needs(self.valid)(seen)
        form = dict(parse_qsl(seen.body.decode()))
        known = {
            "header": seen.headers.get("authorization")
            == "Basic " + base64.b64encode(b"desk:planted%3Asecret").decode(),
            "form": (form.get("client_id"), form.get("client_secret")) == ("desk", "planted:secret"),
        }
        if not known[self.secret_in] or (form["grant_type"], form["scope"]) != ("client_credentials", "read"):
            return JSONResponse({"error": "invalid_client", "error_description": str(form)}, 401)
        self.issued += 1
        self.valid = f"planted-{self.issued}"
        return JSONResponse({"access_token": self.valid, "expires_in": self.expires_in})


def client_credentials(origin):
    return {
        "type": "client_credentials",
        "client_id_env": "LIB_ID",
        "client_secret_env": "LIB_SECRET",
        "token_url": f"{origin}/token",
        "scope": "read",
    }


@pytest.mark.parametrize("options", [{}, {"secret_in": "form"}, {"expires_in": "3600"}, {"expires_in": None}])
async def test_calls_share_one_token(serve, pod, options):
    served = serve(intercept=Issuer(**options))
    lib = pod(served.url, auth=client_credentials(served.origin))
    assert await asyncio.gather(*(lib.call() for _ in range(5))) == [FOUND] * 5
    assert served.intercept.issued == 1


@pytest.mark.parametrize("secret_in", ["header", "form"])
@pytest.mark.parametrize("wanted", [True, False])
async def test_the_token_is_asked_for_the_server_unless_that_is_refused(serve, pod, secret_in, wanted):
    issuer = Issuer(secret_in=secret_in)

    def intercept(seen):
        resource = seen.path == "/token" and dict(parse_qsl(seen.body.decode())).get("resource")
        if seen.path == "/token" and resource != (served.url if wanted else None):
            return JSONResponse({"error": "invalid_target"}, 400)
        return issuer(seen)

    served = serve(intercept=intercept)
    assert await pod(served.url + "?key=${LIB_KEY}", auth=client_credentials(served.origin)).call() == FOUND


async def test_a_token_past_its_lifetime_is_renewed_before_it_is_sent(serve, pod):
    served = serve(intercept=Issuer(expires_in=0))
    assert await pod(served.url, auth=client_credentials(served.origin)).call() == FOUND
    sent = [each.headers["authorization"] for each in served.requests if each.method]
    assert sent == ["Bearer planted-1", "Bearer planted-2"]


async def test_a_token_that_the_server_no_longer_takes_is_renewed_once(serve, pod):
    served = serve(intercept=Issuer())
    lib = pod(served.url, auth=client_credentials(served.origin))
    await lib.call()
    served.intercept.valid = None
    assert await asyncio.gather(*(lib.call() for _ in range(3))) == [FOUND] * 3
    assert served.intercept.issued == 2


@pytest.mark.parametrize(
    ("intercept", "message"),
    [
        (Issuer(), "answered HTTP 401. Check LIB_ID and LIB_SECRET"),
        (lambda seen: JSONResponse({"token": "planted"}), "no valid access_token"),
        (lambda seen: RedirectResponse("/elsewhere"), "answered HTTP 307"),
        (lambda seen: silence, "no answer in 2 s"),
    ],
)
async def test_a_call_without_a_token_fails_and_never_leaves(serve, pod, monkeypatch, intercept, message):
    monkeypatch.setenv("LIB_SECRET", "planted-wrong")
    served = serve(intercept=intercept)
    with pytest.raises(CallFailed, match=message) as failure:
        await pod(served.url, auth=client_credentials(served.origin), timeout_seconds=2).call()
    assert "planted" not in str(failure.value)
    assert {each.path for each in served.requests} == {"/token"}


async def test_a_token_endpoint_that_is_down_is_named(serve, pod):
    outage = await pod(serve().url, auth=client_credentials(f"http://127.0.0.1:{unused_port()}")).outage()
    assert "'lib' needs a token, and its auth.token_url gave no answer" in outage


async def test_a_short_variable_is_not_hidden_in_an_error_for_the_model(serve, pod, monkeypatch):
    monkeypatch.setenv("LIB_SHELF", "A")
    with pytest.raises(CallFailed) as failure:
        await pod(serve().url, headers={"X-Shelf": "${LIB_SHELF}"}).call("lend", b'{"title": "Atlas"}')
    assert failure.value.output.endswith("Atlas is for reference only")


async def test_a_token_is_hidden_in_a_structured_result_though_json_escapes_it(serve, pod, monkeypatch):
    monkeypatch.setenv(BEARER["token_env"], token := 'planted"token\\of-some-length')
    text = await pod(serve().url, auth=BEARER).call("echo", json.dumps({"value": token}).encode())
    assert text == '{"value":"[hidden]"}'
