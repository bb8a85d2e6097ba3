"""Policy files, and the ways in which a set comes into force."""

import json
import re

import grpc
import pytest
import yaml
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from agentengine._internal.errors import SetupError
from agentengine.v1 import policy_service_pb2 as api
from agentengine.v1.policy_service_pb2_grpc import PolicyServiceStub
from agentengine_testing import Call
from engine_svc.policies.document import read_file
from tests.cli.commands import run, the_error
from tests.policies.rules import CARD, agree, guardrail, policy, put
from tests.support.manual import code_blocks

GOOD = r"""guardrails:
  - name: cards
    action: modify
    stage_filter: [llm_output]
    config:
      match_patterns: [{type: regex, value: '\b\d{16}\b'}]
policies:
  - {type: AUTHORIZED_TOOLS, string_list: []}
  - {type: MAX_TOKENS_PER_EXECUTION, int_value: 50000}
"""


def policies(stack, *arguments):
    return run("policies", *arguments, "--address", stack.services.address)


def in_force(stack):
    return {key: value for key, value in stack.get("/api/v1/policies").items() if key != "success"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("action:", "acton:", "line 3: guardrails[0] has the unknown key 'acton'. The nearest is action."),
        ("policies:", "polices:", "line 7: the file has the unknown key 'polices'. The nearest is policies."),
        ("modify", "redact", "line 3: guardrails[0].action should be 'log_only', 'modify',"),
        ("[llm_output]", "[output]", "line 4: guardrails[0].stage_filter[0] should be 'llm_input',"),
        ("[llm_output]", "llm_output", "guardrails[0].stage_filter should be a list"),
        ("modify\n    stage_filter: [llm_", "require_review\n    stage_filter: [tool_", "only llm_output"),
        ("    config:", "    tools: [pay]\n    config:", "names tools, but has no tool stage"),
        (
            r"\d{16}",
            r"(?<=x)\d",
            "line 6: guardrails[0].config.match_patterns[0].value is not a valid pattern",
        ),
        (r"'\b\d{16}\b'", r"'\d*'", "matches empty text"),
        (r"'\b\d{16}\b'", r'"\bcard\b"', "holds a backspace"),
        (r"{type: regex, value: '\b\d{16}\b'}", "", "match_patterns should have at least 1 item"),
        (
            "int_value: 50000",
            "string_list: [a]",
            "line 9: policies[1] has type MAX_TOKENS_PER_EXECUTION. Give",
        ),
        ("50000", "50k", "policies[1].int_value should be a whole number."),
        ("50000", "-1", "policies[1].int_value should be greater than or equal to 0."),
        (
            "MAX_TOKENS_PER_EXECUTION, int_value: 50000",
            "AUTHORIZED_TOOLS, string_list: [a]",
            "line 9: the file has 2 policies of",
        ),
        ("50000", "50,000", "line 9: something inside { } is not `key: value`"),
        ("50000", "50.000", "line 9: policies[1].int_value should be a whole number, in digits alone."),
        (r"'\b\d{16}\b'", "yes, sir", "line 6: something inside { }"),
        (
            r"'\b\d{16}\b'",
            r"r'\d+'",
            "line 6: guardrails[0].config.match_patterns[0].value is written as a Py",
        ),
        (r"'\b\d{16}\b'", r'"\d+"', "line 6: a backslash in double quotes"),
        (
            r"[{type: regex, value: '\b\d{16}\b'}]",
            "\n      - value: |\n          a",
            "ends with a line break",
        ),
        ("stage_filter: [llm_output]", "tools: [pay lookup]", "line 4: guardrails[0].tools[0] holds a space"),
        ("stage_filter: [llm_output]", "tools: [lib__*]", "tools[0] should be one exact name"),
        ("stage_filter: [llm_output]", "tools: [pay\u200b]", "tools[0] should be one exact name"),
        (
            "stage_filter: [llm_output]",
            "workspace_ids:\n    - a, b",
            "line 5: guardrails[0].workspace_ids[0]",
        ),
    ],
)
def test_a_mistake_in_a_policy_file_is_reported_with_its_file_and_entry(tmp_path, old, new, message):
    file = tmp_path / "policies.yaml"
    file.write_text(GOOD.replace(old, new), encoding="utf-8")
    with pytest.raises(SetupError, match=f"^{re.escape(str(file))}.*{re.escape(message)}"):
        read_file(file)


def test_a_file_reads_the_same_with_anchors_and_keeps_its_text_as_written(tmp_path):
    file = tmp_path / "my app" / "policies.yaml"
    file.parent.mkdir()
    text = """\
guardrails:
  - &usual
    name: 1.10
    action: modify
    tools:
    config: {match_patterns: [{value: café}, {value: 0123}], replacement_text: no}
  - {<<: *usual, name: on, action: block}
policies:
"""
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    config = {"match_patterns": [{"value": "café"}, {"value": "0123"}], "replacement_text": "no"}
    assert read_file(file).policies.model_dump(exclude_unset=True) == {
        "guardrails": [
            {"name": "1.10", "action": "modify", "config": config},
            {"name": "on", "action": "block", "config": config},
        ]
    }


def test_the_command_applies_a_file_with_no_restart_and_lists_it(stack, tmp_path):
    file = tmp_path / "policies.yaml"
    file.write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    applied = policies(stack, "apply", file, "--json")
    stack.script(f"It is {CARD}.")

    assert stack.invoke()["response"] == "It is [BLOCKED]."
    assert json.loads(applied.stdout) == stack.get("/api/v1/policies")
    assert yaml.safe_load(policies(stack, "list").stdout) == in_force(stack) == yaml.safe_load(GOOD)

    file.write_text(GOOD.replace("50000", "lots"))
    assert f"{file}, line 9" in the_error(policies(stack, "apply", file))
    assert in_force(stack) == yaml.safe_load(GOOD)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"guardrails": [guardrail("log_only"), guardrail("block", pattern="(")]}, "guardrails[1].config"),
        ({"guardrails": [guardrail("block"), guardrail("block")]}, "2 guardrails named 'block'"),
        ({"policies": [policy("MAX_TOKENS_PER_SESSION", True)]}, "should be a whole number"),
        ({"rules": []}, "unknown key 'rules'"),
        ({}, "The body is empty"),
    ],
)
def test_an_invalid_request_leaves_the_policies_in_force(stack, body, message):
    put(stack, policy("MAX_TOKENS_PER_SESSION", 0))
    response = stack.http.put("/api/v1/policies", json=body)

    assert (response.status_code, response.json()["code"]) == (400, "INVALID_REQUEST")
    assert message in response.json()["error"]
    assert in_force(stack)["policies"] == [policy("MAX_TOKENS_PER_SESSION", 0)]


def test_the_http_and_grpc_apis_accept_the_policies_that_they_return(stack):
    put(
        stack,
        guardrail("modify", to=""),
        policy("AUTHORIZED_MODELS", []),
        policy("MAX_TOKENS_PER_SESSION", 0),
    )
    shown, service = stack.get("/api/v1/policies"), PolicyServiceStub(stack.channel)
    service.ApplyPolicies(service.GetPolicies(api.GetPoliciesRequest()))
    with pytest.raises(grpc.RpcError) as raised:
        service.ApplyPolicies(api.PolicySet(policies=[api.Policy(type="MAX_FUN")]))

    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert stack.get("/api/v1/policies") == shown == stack.http.put("/api/v1/policies", json=shown).json()
    assert shown["guardrails"][0]["config"]["replacement_text"] == ""
    assert "agentengine.v1.PolicyService" in ProtoReflectionDescriptorDatabase(stack.channel).get_services()


def test_a_restart_applies_the_file_only_if_it_has_changed(stack, tmp_path, monkeypatch):
    file = tmp_path / "policies.yaml"
    monkeypatch.setitem(stack.services.engine_flags, "policies", file)
    file.write_text(GOOD)
    stack.restart("engine")
    assert in_force(stack) == yaml.safe_load(GOOD)

    put(stack, policy("MAX_TOKENS_PER_SESSION", 7))
    file.write_text(GOOD.replace("50000", "lots"))
    with pytest.raises(SetupError, match=r"policies\.yaml, line 9"):
        stack.restart("engine")
    file.write_text(GOOD)
    stack.services.start()
    stack.services.wait_ready()
    assert in_force(stack)["policies"] == [policy("MAX_TOKENS_PER_SESSION", 7)]

    file.write_text(GOOD.replace("50000", "9"))
    stack.restart("engine")
    assert in_force(stack)["policies"][1]["int_value"] == 9


def test_the_manuals_policy_file_reviews_redacts_and_denies_as_described(stack, tmp_path):
    (tmp_path / "policies.yaml").write_text(code_blocks("policies.md", "yaml")[0])
    assert policies(stack, "apply", tmp_path / "policies.yaml").returncode == 0
    stack.script(Call("lookup", {"item": "order 7"}), f"We guarantee a refund to {CARD}.", Call("ping"))

    turn = stack.invoke()
    documented = json.loads(code_blocks("policies.md", "json")[0])["guardrail_review"]
    assert turn["suspend_payload"]["guardrail_review"] | {"review_id": documented["review_id"]} == documented
    assert stack.resume(turn, agree(turn))["response"] == "We guarantee a refund to [CARD]."
    assert "does not allow the tool 'ping'" in stack.invoke()["error"]
