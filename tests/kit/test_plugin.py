"""The fixtures, used by the tests in authors_app/cases.py."""

import datetime
import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from agentengine_cli.commands.create import MODEL, TEMPLATES, create_app
from agentengine_testing import Call, ScriptedProvider
from tests.kit.authors import run_pytest, write_files


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    app = tmp_path_factory.mktemp("kit") / "app"
    shutil.copytree(Path(__file__).with_name("authors_app"), app)
    with ScriptedProvider() as real:
        secrets = "OPENAI_API_KEY=planted\nOTHER_KEY=planted\nBANK_URL=planted\nREGION=north\n"
        write_files(app, {".env": f"{secrets}OPENAI_BASE_URL={real.base_url}", "provider-url": real.base_url})
        shell = {"BANK_KEY": "planted", "OPENAI_API_KEY": "planted", "AGENTENGINE_TOKEN": "planted"}
        store = {"AGENTENGINE_STORE": f"sqlite:///{app}/.agentengine/engine.db", "AGENTENGINE_APP": "other"}
        result = run_pytest(app, "cases.py", "--junit-xml=report.xml", **shell, **store)
    cases = list(ElementTree.parse(app / "report.xml").iter("testcase"))
    faults = {case.get("name"): (fault.tag, fault.get("message")) for case in cases for fault in case}
    return SimpleNamespace(app=app, real=real, output=result.stdout, cases=cases, faults=faults)


def test_only_the_tests_with_a_wrong_script_fail(ran):
    wrong = ["test_wrong_short_script", "test_wrong_short_script_unnoticed", "test_wrong_long_script"]
    assert {name: kind for name, (kind, _) in ran.faults.items()} == dict.fromkeys(wrong, "failure"), (
        ran.output
    )
    assert len(ran.cases) == 13


def test_the_authors_provider_and_store_are_left_alone(ran):
    assert ran.real.requests == []
    assert not (ran.app / ".agentengine").exists()


def test_a_script_that_runs_out_names_the_request(ran):
    assert "no step left for request 2" in ran.faults["test_wrong_short_script"][1]
    assert (
        "no step left for request 1: its instructions begin 'Help.', and it ends with the message "
        "'Anyone there?'" in ran.faults["test_wrong_short_script_unnoticed"][1]
    )
    assert "Captured services call" in ran.output


def test_a_script_that_is_left_over_names_the_steps(ran):
    message = ran.faults["test_wrong_long_script"][1]
    assert "2 unused steps, from `Call('pod')` on" in message
    assert "1 unused step for when='Assist.', from `Never.` on" in message


@pytest.mark.parametrize("arguments", [{"start": datetime.date(2028, 2, 1)}, ["2028-02-01"]])
def test_arguments_that_no_model_could_send_are_refused_where_they_are_written(arguments):
    with pytest.raises(TypeError, match=r"Call\('days_between'\).*Give a dict of JSON values"):
        Call("days_between", arguments)


def test_a_run_that_does_not_use_the_kit_imports_none_of_its_libraries(tmp_path):
    heavy = {"agents", "agentengine", "asyncio", "grpc", "msgspec", "openai", "starlette", "uvicorn"}
    test = f"import sys\ndef test_it():\n    assert not {heavy} & set(sys.modules)"
    write_files(tmp_path, {"test_it.py": test})
    assert "1 passed" in run_pytest(tmp_path, forked=False).stdout


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "Define a fixture agent_engine_dir"),
        ({"agent.yaml": "entrypoint: [1"}, "agent.yaml, line 1"),
        ({"agent.yaml": "entrypoint: main:app", "main.py": "1 / 0"}, "ZeroDivisionError"),
    ],
)
def test_an_app_that_cannot_start_says_why_for_each_test(tmp_path, files, message):
    tests = "def test_a(agent_engine): pass\ndef test_b(agent_engine): pass"
    write_files(tmp_path, files | {"test_it.py": tests})
    output = run_pytest(tmp_path).stdout
    assert "2 errors" in output and output.count(message) >= 2, output
    assert "_plugin.py" not in output


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_new_app_asks_the_current_model_with_the_sdks_settings_for_it(tmp_path, template):
    create_app(template, "new", tmp_path)
    case = f"""
def test_request(agent_engine):
    # The workflow's planner reads this as an empty outline, and to the others it is only text.
    agent_engine.script('{{"headings": []}}')
    agent_engine.invoke("Hello")
    body = agent_engine.requests[0].body
    assert (body["model"], body["reasoning"]) == ({MODEL!r}, dict(effort="none"))
"""
    write_files(tmp_path, {"case.py": case})

    assert "1 passed" in run_pytest(tmp_path, "case.py").stdout
