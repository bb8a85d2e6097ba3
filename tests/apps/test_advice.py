"""Every refusal in the source says what to write instead, whether or not another test reaches it."""

import ast
import re

import pytest

from runtime_svc.checks.unsupported import _ADVICE
from tests.support.stack import REPOSITORY

SOURCES = [
    *sorted((REPOSITORY / "agentengine_adapter").rglob("*.py")),
    *sorted((REPOSITORY / "runtime_svc").rglob("*.py")),
]
REFUSING = {"abort_unsupported", "reject", "SetupError", "UnsupportedDurableOpenAIAgentsError"}
# In the app's package these too are meant for the app's author.
REFUSING_IN_THE_APP = {"ValueError", "TypeError", "RuntimeError", "SystemExit"}
VERBS = (
    "Build|Call|Check|Correct|Define|Do|Flatten|Give|Have|Keep|Leave|List|Make|Mark|Move|Name|Put|Register|Remove"
    "|Rename|Return|Set|Use|Write|Did you mean|To consult|The engine stores the conversation, so remove"
)
AN_INSTRUCTION = re.compile(rf"(^|\. )({VERBS}) ")
# These pass on advice that is written elsewhere.
PASSED_ON = re.compile(
    r"\{(_NO_SANDBOX|advice|problem|' '.join\(problems\)|(explain|.*placeholder_advice)\(.*\))}$"
)


def wording(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(wording(part) for part in node.values)
    return node.value if isinstance(node, ast.Constant) else f"{{{ast.unparse(node.value)}}}"


def refusals():
    for source in SOURCES:
        names = REFUSING | (set() if "runtime_svc" in source.parts else REFUSING_IN_THE_APP)
        for node in ast.walk(ast.parse(source.read_text())):
            called = isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in names
            if called and isinstance(node.args[-1], ast.JoinedStr | ast.Constant):
                yield wording(node.args[-1])
            is_problem = source.name == "unsupported.py" and isinstance(node, ast.Yield)
            if is_problem and isinstance(node.value, ast.JoinedStr | ast.Constant):
                yield wording(node.value)


def test_every_refusal_ends_in_an_instruction():
    messages = [*refusals(), *_ADVICE.values()]
    assert len(messages) > 60
    assert [each for each in messages if not (AN_INSTRUCTION.search(each) or PASSED_ON.search(each))] == []


@pytest.mark.parametrize("message", ["hooks is not supported.", "It cannot be recorded. That is all."])
def test_a_cause_alone_is_no_instruction(message):
    assert not AN_INSTRUCTION.search(message)
