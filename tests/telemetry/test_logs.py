"""Log lines name their turn and its trace, and an app's text cannot forge one."""

import re

import pytest

from agentengine._internal.errors import SetupError
from agentengine._internal.telemetry import logs
from agentengine_testing import Call, Fail
from tests.support.stack import until
from tests.telemetry.collector import caller


def test_a_tools_lines_name_the_turn_and_cannot_be_forged(traced):
    forged = "\n12:00:00 ERROR forged\r\x1b[2J\u2028"
    traced.script(Call("search", {"text": forged}), Call("search_async", {"text": forged}), "Done.")
    headers = caller()
    turn = traced.http.post("/invoke", json={"message": "hello"}, headers=headers).json()
    lines = traced.logs["toolpod"]
    until(lambda: sum("forged" in line for line in lines) == 2)

    ids = f"[execution_id={turn['execution_id']} trace_id={headers['traceparent'][3:35]}]"
    assert [line[9:] for line in lines if not line.startswith("    ")] == [
        f"INFO {ids} Searching for ",
        f"ERROR {ids} Nothing was found",
    ]
    assert lines[1] == r"    12:00:00 ERROR forged\x0d\x1b[2J\u2028"


def test_with_export_off_lines_still_have_the_callers_trace(stack):
    stack.script(Fail(503, headers={"retry-after": "0"}), Fail(400))
    headers = caller()
    turn = stack.http.post("/invoke", json={"message": "hello"}, headers=headers).json()

    ids = re.escape(f"[execution_id={turn['execution_id']} trace_id={headers['traceparent'][3:35]}]")
    for role, text in {"engine": "failed with llm_invocation_failed", "toolpod": "trying again"}.items():
        until(lambda role=role, text=text: re.search(f"{ids} .*{text}", "\n".join(stack.logs[role])))


def test_an_unknown_log_format_is_refused():
    with pytest.raises(SetupError, match=r"--log-format is 'yaml'\. Give text or json"):
        logs.configure("engine", "yaml")
