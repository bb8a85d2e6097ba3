"""The gRPC and HTTP APIs: the shapes of responses, paging, limits and bad input."""

import json

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Reply
from tests.support.stack import outputs, text_of

MIB = 1024 * 1024


def rejection(method, request):
    """Return the status code, the `ErrorInfo` and the message with which a gRPC call is rejected."""
    with pytest.raises(grpc.RpcError) as caught:
        method(request)
    info = ErrorInfo()
    rpc_status.from_call(caught.value).details[0].Unpack(info)
    return caught.value.code(), info, caught.value.details()


def test_an_http_response_has_the_documented_fields(stack):
    usage = {"input_tokens": 100, "cached_tokens": 60, "output_tokens": 20, "reasoning_tokens": 8}
    stack.script(Reply(Call("ping"), usage=usage), "Hi.")
    response = stack.http.post(
        "/invoke", json={"message": "hello", "unknown": 1}, headers={"X-Session-ID": "my_id-1"}
    )
    turn = response.json()

    assert response.headers["X-Session-ID"] == turn["session_id"] == "my_id-1"
    assert (turn["success"], turn["status"], turn["app_version"]) == (True, "completed", "2.3.4")
    assert turn["response"] == turn["result"] == "Hi."
    assert turn["usage"] == {
        "input_tokens": 110,
        "cached_tokens": 60,
        "output_tokens": 25,
        "reasoning_tokens": 8,
        "total_tokens": 135,
        "cache_write_tokens": 0,
    }


def test_the_workspace_routes_address_the_app_by_name(stack):
    stack.script("One.", "Two.")
    base = "/api/v1/projects/anything/workspaces"

    assert stack.post(f"{base}/shop/invoke", message="hello")["response"] == "One."
    assert (
        '"chunk_type":"done","content":"Two."'
        in stack.http.post(f"{base}/shop/invokeStream", json={"message": "hi"}).text
    )
    assert stack.http.post(f"{base}/bank/invoke", json={"message": "hi"}).json()["code"] == "NOT_FOUND"


def test_grpc_runs_a_turn_and_reads_it_back(stack):
    stack.script(Call("whoami"), "Hi.", Fail(400))
    request = api.InvokeRequest(
        message="hello", user_id="ann", app="shop", context={"n": 7, "list": [0.5, None]}
    )
    turn = stack.grpc.Invoke(request)

    assert (turn.status, turn.response) == (api.EXECUTION_STATUS_COMPLETED, "Hi.")
    assert '"context":{"list":[0.5,null],"n":7}' in outputs(stack.requests[-1])[0]
    assert stack.grpc.GetExecution(api.GetExecutionRequest(execution_id=turn.execution_id)) == turn
    activities = stack.grpc.ListActivities(
        api.ListActivitiesRequest(execution_id=turn.execution_id)
    ).activities
    assert [each.kind for each in activities] == ["model", "tool", "model"]
    history = stack.grpc.GetHistory(api.GetHistoryRequest(session_id=turn.session_id)).messages
    assert [each.role for each in history] == ["user", "assistant", "tool", "assistant"]

    failed = stack.grpc.Invoke(api.InvokeRequest(message="again", session_id=turn.session_id))
    assert failed.error_code == "llm_invocation_failed"
    errors = api.ListExecutionsRequest(session_id=turn.session_id, status=api.EXECUTION_STATUS_ERROR)
    assert list(stack.grpc.ListExecutions(errors).executions) == [failed]


def test_grpc_rejects_a_request_with_its_code_in_error_info(stack):
    stack.script(Call("pay", {"amount": 1}))
    turn = stack.grpc.Invoke(api.InvokeRequest(message="hello"))
    code, info, _ = rejection(
        stack.grpc.Invoke, api.InvokeRequest(message="again", session_id=turn.session_id)
    )

    assert (code, info.reason) == (grpc.StatusCode.FAILED_PRECONDITION, "SESSION_BUSY")
    assert info.metadata["blocking_execution_id"] == turn.execution_id
    assert stack.grpc.CancelExecution(api.CancelExecutionRequest(execution_id=turn.execution_id)).cancelled
    assert (
        rejection(lambda request: list(stack.grpc.InvokeStream(request)), api.InvokeRequest())[1].reason
        == "INVALID_REQUEST"
    )
    assert (
        rejection(stack.grpc.GetExecution, api.GetExecutionRequest(execution_id="x" * 100_000))[1].reason
        == "NOT_FOUND"
    )
    assert (
        rejection(stack.grpc.ListExecutions, api.ListExecutionsRequest(status=99))[1].reason
        == "INVALID_REQUEST"
    )


def test_the_engine_answers_health_checks(stack):
    health = health_pb2_grpc.HealthStub(stack.channel)

    for service in ("", "agentengine.v1.AgentService"):
        assert (
            health.Check(health_pb2.HealthCheckRequest(service=service)).status
            == health_pb2.HealthCheckResponse.SERVING
        )
    assert stack.get("/readyz") == {"status": "ok"}


def test_every_list_is_paged(stack):
    stack.script(*[Call("ping"), "Hi."] * 5)
    turns = [stack.invoke(user_id="pager", session_id=f"paged-{number % 3}") for number in range(5)]

    for path, name, query, count in [
        ("executions", "executions", {"user_id": "pager"}, 5),
        ("sessions", "sessions", {"user_id": "pager"}, 3),
        (f"executions/{turns[0]['execution_id']}/activities", "activities", {}, 3),
        ("sessions/paged-0/messages", "messages", {}, 8),
    ]:
        pages = [stack.get(f"/api/v1/{path}", limit=2, **query)]
        while pages[-1]["next_page_token"]:
            pages.append(
                stack.get(f"/api/v1/{path}", limit=2, page_token=pages[-1]["next_page_token"], **query)
            )
        whole = stack.get(f"/api/v1/{path}", **query)[name]
        assert ([entry for page in pages for entry in page[name]], len(whole)) == (whole, count)
        assert len(pages) == (count + 1) // 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"message": ', "truncated"),
        (b"[]", "Expected `object`"),
        (b"", "no message"),
        (b'{"message": 5}', "$.message"),
        (b'{"message": "\xff"}', "UTF-8"),
        (b'{"message": "\\ud800"}', "cannot be read"),
        (b'{"message": "hi", "context": []}', "$.context"),
        (b'{"message": "hi", "context": {"id": 9007199254740993}}', "as a string"),
        (b'{"message": "hi", "wait": "no"}', "$.wait"),
        (b'{"message": "hi", "session_id": "a b"}', "letters, digits"),
        (b'{"message": "hi", "user_id": "a\\u0000"}', "control characters"),
        (b'{"message": "hi", "resume_map": {"a": {}}}', "both message and resume_map"),
        (b'{"resume_map": {"a": {}}}', "Give session_id"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(stack, content, cause):
    response = stack.http.post("/invoke", content=content)

    assert (response.status_code, response.json()["success"], response.json()["code"]) == (
        400,
        False,
        "INVALID_REQUEST",
    )
    assert cause in response.json()["error"]


@pytest.mark.parametrize(
    "query", ["limit=x", "limit=-1", "limit=1001", "status=done", "page_token=%00", "session_id=%27"]
)
def test_a_bad_query_is_refused(stack, query):
    assert stack.http.get(f"/api/v1/executions?{query}").json()["code"] == "INVALID_REQUEST"


def test_two_session_ids_that_differ_are_an_error(stack):
    response = stack.http.post(
        "/invoke", json={"message": "hi", "session_id": "a"}, headers={"X-Session-ID": "b"}
    )

    assert (response.status_code, "twice" in response.json()["error"]) == (400, True)


def test_an_unknown_route_or_method_is_answered_in_json(stack):
    assert (stack.http.get("/nowhere").json()["code"], stack.http.get("/invoke").status_code) == (
        "NOT_FOUND",
        405,
    )


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://example.com"}, {"Origin": "null"}, {"Host": "example.com"}]
)
def test_another_sites_page_is_rejected(stack, headers):
    assert stack.http.post("/invoke", json={"message": "hi"}, headers=headers).status_code == 403


def test_an_oversized_message_is_refused_on_both_apis_with_the_limit_and_the_size(stack):
    message = "é" * (2 * MIB) + "!"
    response = stack.http.post("/invoke", json={"message": message})
    code, info, text = rejection(stack.grpc.Invoke, api.InvokeRequest(message=message))

    assert (response.status_code, code, info.reason) == (413, grpc.StatusCode.RESOURCE_EXHAUSTED, "TOO_LARGE")
    assert response.json()["error"] == text
    assert "4,194,305 bytes, and the limit is 4,194,304" in text
    assert stack.http.post("/invoke", content=(b" " * MIB for _ in range(100))).status_code == 413


def test_a_message_at_the_limit_runs(stack):
    stack.script("Long.")

    assert stack.invoke("x" * 4 * MIB)["response"] == "Long."


@pytest.mark.parametrize("depth", [101, 100_000])
def test_json_that_nests_too_deeply_is_refused(stack, depth):
    body = b'{"message": "hi", "context": {"a": %s}}' % (b"[" * depth + b"]" * depth)

    assert "more than 100 levels" in stack.http.post("/invoke", content=body).json()["error"]


def test_a_conversation_stops_growing_at_its_limit(own_stack):
    stack = own_stack(max_conversation_bytes=2000)
    stack.script("a" * 1000, "b" * 1000)
    session = stack.invoke()["session_id"]
    failed = stack.invoke(session_id=session)
    refused = stack.http.post("/invoke", json={"message": "c" * 1000, "session_id": session})

    assert (failed["error_code"], refused.status_code) == ("too_large", 413)
    assert "the limit is 2,000" in failed["error"]
    assert len(stack.history(session)) == 2


def test_sixty_large_results_cross_every_hop_and_replay(stack):
    large = [Call("evaluate", {"expression": f"'{number:02}' * 50_000"}) for number in range(60)]
    stack.script(Reply(*large), Call("pay", {"amount": 1}), "Done.")
    turn = stack.resume(stack.invoke())

    assert outputs(stack.requests[-1]) == [f"{number:02}" * 50_000 for number in range(60)] + ["paid 1"]
    request, messages = api.GetHistoryRequest(session_id=turn["session_id"]), []
    while not messages or request.page_token:
        page = stack.grpc.GetHistory(request)
        request.page_token, messages = page.next_page_token, [*messages, *page.messages]
    assert len(messages) == 65
    assert text_of(stack.watch(turn["execution_id"]).read_all()) == "Done."


def test_a_failed_turn_with_large_results_fits_a_default_grpc_client(stack):
    stack.script(Reply(*[Call("evaluate", {"expression": "'é' * 1_000_000"})] * 3, Call("ping")), Fail(400))
    failed = stack.grpc.Invoke(api.InvokeRequest(message="hello"))

    assert failed.error_code == "llm_invocation_failed"
    assert [each.truncated for each in failed.completed_tool_calls] == [True, True, True, False]
    assert failed.completed_tool_calls[3].result == "pong"


def test_a_stale_answer_among_hundreds_of_waits_gets_its_code_on_grpc(stack):
    stack.script(Reply(*[Call("pay", {"amount": 1})] * 400))
    resume = api.InvokeRequest(
        session_id=stack.invoke()["session_id"], resume_map={"x": api.Answer(confirmed=True)}
    )

    assert rejection(stack.grpc.Invoke, resume)[1].reason == "RESUME_INPUT_INVALID"


def test_a_grpc_context_is_read_as_json(stack):
    stack.script(Call("whoami"), "Hi.")
    unset = api.InvokeRequest(message="hello")
    unset.context.fields["a"].Clear()
    stack.grpc.Invoke(unset)

    assert '"context":{"a":null}' in outputs(stack.requests[-1])[0]
    not_json = api.InvokeRequest(message="hello", context={"a": float("nan")})
    assert rejection(stack.grpc.Invoke, not_json)[1].reason == "INVALID_REQUEST"


def test_activity_views_hide_redacted_arguments(stack):
    stack.script(
        Call("log_in", {"name": "ann", "password": "hunter2"}), Call("log_in", {"password": "hunter2"}), "In."
    )
    activities = stack.activities(stack.invoke()["execution_id"])

    assert activities[1]["input"] == {"name": "ann", "password": "[REDACTED]"}
    assert "hunter2" not in json.dumps([activities, stack.logs])
    assert stack.effects()[0]["password"] == "hunter2"


def test_the_engine_lists_its_apps_and_filters_lists_by_them(stack):
    stack.script("Hi.")
    turn = stack.invoke("é" * 600, user_id="lister")
    listed = stack.get("/api/v1/apps")

    assert (listed["apps"], listed["caller"]) == ([{"name": "shop", "ready": True}], "local")
    assert stack.grpc.ListApps(api.ListAppsRequest()).permissions == [
        "invoke",
        "approve",
        "review",
        "audit",
        "admin",
    ]
    assert turn["message_preview"] == "é" * 500
    for name in ("executions", "sessions"):
        counts = [
            stack.get(f"/api/v1/{name}", user_id="lister", app=app)["count"] for app in ("shop", "bank")
        ]
        assert counts == [1, 0]


def test_no_origin_is_allowed_by_default(stack):
    headers = {"Origin": "http://localhost:3000", "Access-Control-Request-Method": "POST"}
    response = stack.http.options("/invoke", headers=headers)

    assert response.status_code == 403
    assert "--allow-origin" in response.json()["error"]
    assert not [name for name in response.headers if name.startswith("access-control-")]
