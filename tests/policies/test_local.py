"""The insurance template's policies, under `dev up` and in the chat."""

import pytest

from agentengine.client import Client
from agentengine_cli.commands.create import create_app
from agentengine_testing import ScriptedProvider
from tests.cli.commands import FREE_PORTS, READY, Terminal, point_at, run, the_error


@pytest.mark.timeout(480)
def test_dev_up_follows_the_policy_file_and_the_chat_asks_for_reviews(tmp_path):
    create_app("insurance-agent-openai", "insurance", tmp_path)
    file = tmp_path / "policies.yaml"
    file.write_text(file.read_text().replace("status: inactive", ""))
    with ScriptedProvider() as provider:
        point_at(provider, tmp_path)
        provider.script("We admit fault.\x1b[2J", "A lawsuit.", "A pony.", "A pony.")
        with Terminal("dev", "up", "--dir", tmp_path, *FREE_PORTS) as dev:
            with Terminal("invoke", "--address", dev.expect(READY)[1]) as chat:

                def converse(*exchanges):
                    for prompt, keys in exchanges:
                        chat.expect(prompt)
                        chat.type(keys)

                converse(
                    ("you> ", "I am 123-45-6789\n"),
                    (
                        r"Review needed: .*'legal-statements'.\n  \| We admit fault.\\x1b\[2J\nApprove\? ",
                        "y\n",
                    ),
                    (r"\(optional\) ", "Fine\n"),
                    (r"We admit fault.*\nyou> ", ""),
                )
                assert provider.requests[0].body["input"] == [{"role": "user", "content": "I am [SSN]"}]

                good = file.read_text()
                file.write_text(good.replace("action: modify", "action: hide"))
                dev.expect(r"policies.yaml, line 5: guardrails\[0\].action .* The policies are unchanged.")
                file.write_text("")
                dev.expect(r"policies.yaml is empty, but policies are in force.* The policies are unchanged.")
                converse(("", "Go on\n"), (r"Approve\? ", "n\n"), (r"\(optional\) ", "\n"), ("denied", ""))

                file.write_text(good.replace("lawsuit", "pony"))
                dev.expect(f"(?s)policies.yaml changed.*{READY}")
                converse(
                    ("you> ", "More\n"), (r"Approve\? ", "n\n"), (r"\(optional\) ", "\n"), ("denied", "")
                )

                file.unlink()
                dev.expect(f"(?s)policies.yaml changed.*{READY}")
                converse(("you> ", "More\n"), (r"\nA pony.\nyou> ", ""))
            dev.type("\x03")
            assert dev.exit_status() == 0


@pytest.mark.timeout(480)
def test_dev_up_starts_on_an_empty_file_only_if_that_removes_no_policy(tmp_path):
    create_app("insurance-agent-openai", "insurance", tmp_path)
    file, up = tmp_path / "policies.yaml", ("dev", "up", "--dir", tmp_path, *FREE_PORTS)
    template = file.read_text()
    budget = {"guardrails": [], "policies": [{"type": "MAX_TOKENS_PER_SESSION", "int_value": 7}]}
    file.write_text("")
    with Terminal(*up) as dev, Client(dev.expect(READY)[1]) as client:
        client.apply_policies(budget)
        file.write_text("# None yet\n")
        dev.expect(f"(?s)policies.yaml changed.*{READY}")
        assert client.get_policies() == budget
        file.write_text(template)
        dev.expect(f"(?s)policies.yaml changed.*{READY}")
        dev.type("\x03")
        assert dev.exit_status() == 0

    file.write_text("")
    result = run(*up)
    assert f"{file} is empty, but policies are in force." in the_error(result)
