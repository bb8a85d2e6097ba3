"""The OpenAPI description is true of the engine, and no input gets a 500."""

import os
import subprocess
import sys

import jsonschema
import pytest
import schemathesis

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Reply
from tests.access.guarded import METHODS, bearer
from tests.policies.rules import agree, guardrail, policy, put, review


def test_the_description_is_valid_openapi(stack):
    description = stack.get("/openapi.json")
    schemathesis.openapi.from_dict(description).validate()
    names = [each["operationId"] for path in description["paths"].values() for each in path.values()]

    assert (description["openapi"], description["security"]) == ("3.1.0", [{"bearer": []}])
    assert len(names) == len(set(names))


def test_the_description_says_which_permissions_depend_on_the_request(stack):
    paths = stack.get("/openapi.json")["paths"]
    needs = {
        each["operationId"]: each.get("description") for path in paths.values() for each in path.values()
    }

    assert needs["Invoke"].startswith("Starting a turn needs the permission invoke. ")
    assert "An approval needs approve, a review needs review" in needs["Invoke"]
    assert "outcome is unknown needs admin" in needs["RetryExecution"]
    assert needs["CancelExecution"] == "Needs the permission invoke."


def test_what_a_busy_turn_gives_fits_the_description_with_no_field_left_out(stack):
    description = stack.get("/openapi.json")
    for schema in description["components"]["schemas"].values():
        schema["additionalProperties"] = False

    def check(template, shown, verb="get", media_type="application/json"):
        schema = description["paths"][template][verb]["responses"]["200"]["content"][media_type]["schema"]
        if media_type == "text/event-stream":
            schema = schema["properties"]["data"]["contentSchema"]
        jsonschema.Draft202012Validator(schema | {"components": description["components"]}).validate(shown)

    put(stack, review(), guardrail("log_only", pattern="plan"), policy("MAX_TOKENS_PER_SESSION", 10**6))
    stack.script(Call("ping"), "Hi.", Reply("A risky plan.", Call("pay", {"amount": 1})), Fail(400))
    turn = stack.invoke(session_id=stack.invoke()["session_id"])
    names = {**turn, "interrupt_id": turn["interrupts"][0]["id"]}
    for status in ("suspended", "suspended", "error"):
        assert turn["status"] == status
        check("/invoke", turn, "post")
        for _, verb, template in stack.documented_routes():
            if template.endswith("/events"):
                for event in stack.watch(turn["execution_id"]).read_all():
                    del event["cursor"]
                    check(template, event, media_type="text/event-stream")
            elif verb == "GET":
                check(template, stack.get(template.format(**names)))
        if status == "suspended":
            turn = stack.resume(turn, agree(turn))


def test_schemathesis_finds_no_fault(stack, tmp_path):
    stack.script(Call("ping"), "Hi.", Call("pay", {"amount": 1}), *["Hi."] * 2000)
    turn = stack.invoke(session_id=stack.invoke()["session_id"])
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [[operations]]
        include-method = "GET"
        parameters."path.execution_id" = "{turn["execution_id"]}"
        parameters."path.interrupt_id" = "{turn["interrupts"][0]["id"]}"
        parameters."path.session_id" = "{turn["session_id"]}"
        """
    )
    options = {
        "header": f"Authorization: Bearer {stack.tokens['admin']}",
        "seed": 1,
        "max-examples": 8,
        "phases": "coverage,fuzzing",
        "checks": "all",
        # No schema can say which ids, cursors and patterns are good.
        "exclude-checks": "positive_data_acceptance",
        "generation-database": "none",
        "suppress-health-check": "all",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{stack.services.http_url}/openapi.json"]
    result = subprocess.run(
        [*command, "--no-shrink", *(f"--{name}={value}" for name, value in options.items())],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "*"},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Tested: {len(stack.documented_routes())}" in result.stdout
    assert not any("Traceback" in line for line in stack.logs["engine"])


@pytest.mark.parametrize("text", ["\0", "a\n", "é" * 20_000, "%", "'"], ids=lambda text: ascii(text[:3]))
def test_odd_text_in_any_field_of_any_rpc_gets_an_answer_or_a_code(stack, text):
    stack.script(*["Hi."] * 20)
    turn = stack.invoke()
    good = {"message": "hi", "execution_id": turn["execution_id"], "session_id": turn["session_id"]}

    for rpc, method in sorted(METHODS.items(), key=lambda entry: entry[0].startswith("Delete")):
        for field in method.input_type.fields:
            if field.type == field.TYPE_STRING and not field.is_repeated:
                outcome = stack.call(bearer(stack.tokens["admin"]), rpc, good | {field.name: text})
                assert outcome.code in ("OK", "INVALID_REQUEST", "NOT_FOUND", "PERMISSION_DENIED"), (
                    rpc,
                    field.name,
                )


def test_bytes_that_are_no_request_are_invalid_on_every_rpc(stack):
    surrogate = api.InvokeRequest(message="abc").SerializeToString().replace(b"abc", b"\xed\xa0\x80")
    admin = bearer(stack.tokens["admin"])

    assert {stack.call_with_bytes(admin, rpc, b"\xff\xff").code for rpc in METHODS} == {"INVALID_REQUEST"}
    assert stack.call_with_bytes(admin, "Invoke", surrogate).code == "INVALID_REQUEST"


@pytest.mark.parametrize(
    "body",
    [b"{", b'{"user_id": "\\ud800"}', b"\xff", b'{"a": %s}' % (b"[" * 900 + b"]" * 900), b'{"wait": 1e999}'],
    ids=lambda body: ascii(body[:12]),
)
def test_a_bad_body_is_refused_on_every_route(stack, body):
    stack.script(Call("pay", {"amount": 1}))
    turn = stack.invoke()
    names = {**turn, "interrupt_id": turn["interrupts"][0]["id"], "project": "p", "session_id": "none"}
    names |= {"name": "go", "id": "none"}
    for rpc, verb, template in stack.documented_routes():
        # A cancel ignores fields that it does not know.
        if verb in ("POST", "PUT") and rpc != "CancelExecution":
            response = stack.http.request(verb, template.format(**names), content=body)
            assert (response.status_code // 100, response.json()["success"]) == (4, False), template


def test_a_path_or_query_that_could_be_read_two_ways_is_refused(stack):
    assert stack.send_as("admin", "DELETE", "/api/v1/users/ann%0A").code == "INVALID_REQUEST"
    assert stack.http.get("/api/v1/sessions?user_id=ann&user_id=bob").status_code == 400


def test_a_branch_that_is_repeated_with_its_key_gives_the_same_session(stack):
    stack.script("Hi.")
    path = f"/api/v1/sessions/{stack.invoke()['session_id']}/branches"
    branches = [stack.http.post(path, headers={"Idempotency-Key": key}).json()["session_id"] for key in "aab"]

    assert branches[0] == branches[1] != branches[2]
