"""Each example of docs/guides/client.md prints what the page says that it does."""

import re

import pytest

from agentengine.client import Client, errors
from agentengine_testing import Fail, Reply
from tests.graphs.parts import lookup, pay
from tests.support.manual import manual_page

PAGE = manual_page("client.md")
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)
SCRIPTS = {
    "first turns": ["It left the warehouse today.", "On Friday."],
    "streaming": [lookup("order 7"), Reply("It left today.")],
    "approvals": [Reply(pay(40), pay(900)), "I paid the first. The second is over the limit."],
    "workflows": ["The moon pulls the sea."],
    "errors": [lookup("order 7"), Fail(400), "It left today."],
    "retries": ["Refunded."],
    "async": ["It left today."],
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_example_prints_what_the_client_guide_shows(request, monkeypatch, capsys, name):
    stack = request.getfixturevalue("workflows" if name == "workflows" else "stack")
    if name == "workflows":
        stack.use("main")
    code, printed = dict(zip(SCRIPTS, EXAMPLES, strict=True))[name]
    monkeypatch.setenv("AGENTENGINE_ADDRESS", stack.services.address)
    stack.script(*SCRIPTS[name])
    exec(code, {"Client": Client, "errors": errors})
    assert capsys.readouterr().out == printed


def test_the_client_guide_names_every_method_and_shows_each_examples_output():
    assert [name for name in dir(Client) if not name.startswith("_") and f"`{name}`" not in PAGE] == []
    assert PAGE.count("```python") == len(EXAMPLES)
