"""Short ways to write policies, and to see what they did."""

import json

CARD = "4111111111111111"
APPROVE, DENY = {"decision": "approve"}, {"decision": "deny"}


def guardrail(action, *stages, pattern=r"\b\d{16}\b", to="[CARD]", name=None, **more):
    config = {"match_patterns": [{"type": "regex", "value": pattern}], "replacement_text": to}
    return {"name": name or action, "action": action, "stage_filter": list(stages), "config": config, **more}


def review(pattern="risky"):
    return guardrail("require_review", "llm_output", pattern=pattern, name="risk")


def policy(kind, value):
    return {"type": kind, "string_list" if isinstance(value, list) else "int_value": value}


def put(stack, *entries):
    """Put these guardrails and policies in force, in place of all others."""
    body = {
        "guardrails": [each for each in entries if "action" in each],
        "policies": [each for each in entries if "action" not in each],
    }
    response = stack.http.put("/api/v1/policies", json=body)
    assert response.status_code == 200, response.text


def matches(stack, execution_id):
    """Return each policy match as the activity's path, the policy's name, its action and its stage."""
    return [
        (activity["path"], match["name"], match["action"], match["stage"])
        for activity in stack.activities(execution_id)
        for match in activity["policy_matches"]
    ]


def readable(stack, execution_id):
    """Return, as one text, everything that a caller can read of a turn, and the services' logs."""
    execution = stack.execution(execution_id)
    events = stack.watch(execution_id).read_all()
    history = stack.history(execution["session_id"])
    return json.dumps([execution, events, stack.activities(execution_id), history, stack.logs])


def agree(turn):
    """Return answers that approve every review and every approval of a turn."""
    return {
        each["id"]: APPROVE if "guardrail_review" in each["value"] else {"confirmed": True}
        for each in turn["interrupts"]
    }
