"""An empty policy file may be what a failed write left, so it never removes the policies in force."""

import pytest
import yaml

from agentengine._internal.errors import SetupError
from engine_svc.policies import in_force as stored
from engine_svc.policies.document import from_json
from tests.cli.commands import the_error
from tests.policies.rules import guardrail, put
from tests.policies.test_loading import GOOD, in_force, policies

EMPTY = [
    "",
    " \n\r\n",
    "# Our guardrails\n",
    "\ufeff",
    "---\n",
    "---\n...\n",
    "null",
    "~",
    "{}",
    "[]",
    "guardrails:\n",
    "guardrails: {}",
    "guardrails:\n  # - name: cards\npolicies:\n",
]
EMPTY_FILE_ERROR = r"policies\.yaml is empty, but policies are in force\..*`guardrails: \[\]`"
NONE = {"guardrails": [], "policies": []}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "policies.yaml"


@pytest.fixture
def start_with(db, file):
    """Applies a file as a starting engine does, and returns whether any policy is then in force."""

    async def start_with(text):
        file.write_text(text, encoding="utf-8")
        await stored.apply_file(db, file)
        return bool(await stored.current_digest(db))

    return start_with


@pytest.mark.parametrize("text", EMPTY)
async def test_an_empty_file_is_rejected_only_while_policies_are_in_force(db, start_with, text):
    assert not await start_with(text)
    assert await start_with(GOOD)
    before = await stored.current_digest(db)
    for _ in range(2):
        with pytest.raises(SetupError, match=EMPTY_FILE_ERROR):
            await start_with(text)

    assert await stored.current_digest(db) == before


@pytest.mark.parametrize("text", ["guardrails: []", "policies: []"])
async def test_an_empty_list_removes_the_policies(start_with, text):
    assert await start_with(GOOD)
    assert not await start_with(text)


async def test_an_empty_file_that_was_applied_before_lets_the_engine_start_again(db, start_with):
    assert not await start_with("# None yet\n")
    await stored.apply(db, from_json(yaml.safe_load(GOOD)))

    assert await start_with("# None yet\n")


def test_the_command_rejects_an_empty_file_until_it_has_an_empty_list(stack, file):
    put(stack, guardrail("block"))
    before = in_force(stack)
    file.write_text("guardrails:\n")
    assert f"{file} is empty, but policies are in force." in the_error(policies(stack, "apply", file))
    assert in_force(stack) == before

    for text in ("guardrails: []", ""):
        file.write_text(text)
        assert "Guardrails: 0." in policies(stack, "apply", file).stdout
        assert in_force(stack) == NONE


@pytest.mark.parametrize(
    "body",
    [
        "",
        " \n\r\n",
        "\ufeff",
        "guardrails:\n",
        "null",
        "{}",
        "[]",
        '{"guardrails": null}',
        '{"success": true}',
    ],
)
def test_an_empty_body_is_rejected_over_http(stack, body):
    put(stack, guardrail("block"))
    before = in_force(stack)
    response = stack.http.put("/api/v1/policies", content=body, headers={"Content-Type": "application/json"})

    assert (response.status_code, in_force(stack)) == (400, before)


def test_an_engine_does_not_start_on_a_file_that_was_emptied(stack, file, monkeypatch):
    monkeypatch.setitem(stack.services.engine_flags, "policies", file)
    file.write_text(GOOD)
    stack.restart("engine")
    file.write_text("")
    with pytest.raises(SetupError, match=EMPTY_FILE_ERROR):
        stack.restart("engine")

    file.write_text(GOOD)
    stack.services.start()
    stack.services.wait_ready()
    assert in_force(stack) == yaml.safe_load(GOOD)
