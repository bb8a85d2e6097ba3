"""The App, with no service running."""

import datetime
import functools
import inspect
import os
import subprocess
import sys

import pydantic
import pytest
from agents import Agent, ModelSettings, RunContextWrapper, function_tool
from agents.tool_context import ToolContext

import agent_engine_sdk_openai_agents as sdk
from agent_engine_sdk_openai_agents import App
from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.errors import TurnError
from agentengine._internal.specs import McpTool
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import LoadedApp
from runtime_svc.tools.function_tools import check_function_arguments


@pytest.fixture
def app():
    return App("library")


@pytest.fixture
def build(app, tmp_path):
    """Calls `body` inside the app's entrypoint, as a service would, and gives what it returned."""
    (tmp_path / "agent.yaml").write_text("entrypoint: main:app")

    def run(body, mcp_tools=()):
        results = []
        app.entrypoint(lambda: results.append(body()) or Agent(name="desk"))
        LoadedApp(app, load_manifest(tmp_path), tmp_path, Catalog([])).build(mcp_tools)
        return results[0]

    return run


def renew(book: str, days: int = 14) -> str:
    """Renew a loan.

    Args:
        book: The book's title.
    """
    return f"{book} for {days}"


def test_the_package_exports_the_app_and_two_kinds_of_error():
    assert sdk.__all__ == ["App", "DurableOpenAIAgentsStateError", "UnsupportedDurableOpenAIAgentsError"]
    assert issubclass(sdk.UnsupportedDurableOpenAIAgentsError, RuntimeError)
    assert issubclass(sdk.DurableOpenAIAgentsStateError, ValueError)


def test_database_and_placement_options_are_accepted():
    app = App("library", "2.0", mongodb_uri="mongodb://unused", database_name="unused")
    app.tool(False, network={"egress_mode": "deny_all"})(renew)
    assert (app.name, [tool.name for tool in app.tools()]) == ("library", ["renew"])
    assert inspect.signature(App).parameters["app_version"].default == "1.0.0"


def test_a_tool_stays_a_plain_function(app):
    assert app.tool(needs_approval=True, timeout=5)(renew) is renew


def test_the_model_is_offered_the_signature_and_docstring_or_their_overrides(app):
    app.tool()(renew)
    app.tool(name_override="extend", description_override="Extend it.", needs_approval=True)(renew)
    plain, overridden = app.tools()
    assert (plain.name, plain.description, plain.needs_approval) == ("renew", "Renew a loan.", False)
    assert plain.params_json_schema["properties"]["book"]["description"] == "The book's title."
    assert (overridden.name, overridden.description, overridden.needs_approval) == (
        "extend",
        "Extend it.",
        True,
    )


def test_each_call_issues_new_tool_objects(app):
    app.tool()(renew)
    [first] = app.tools()
    first.needs_approval = True
    first.params_json_schema["properties"].clear()
    [second] = app.tools()
    assert (second.needs_approval, list(second.params_json_schema["properties"])) == (False, ["book", "days"])


def test_mcp_tools_come_first_and_then_functions_as_registered(app, build):
    for name in ("zeta", "alpha"):
        app.tool(name_override=name)(renew)
    remote = [McpTool(f"s__{name}", "s", name, "", {"type": "object"}, True) for name in "ab"]
    assert [tool.name for tool in build(app.tools, remote)] == ["s__a", "s__b", "zeta", "alpha"]


def test_a_dict_with_free_keys_is_accepted_without_a_strict_schema(app):
    @app.tool()
    def tag(labels: dict[str, int], *, on: datetime.date | None = None) -> None: ...

    assert app.tools()[0].strict_json_schema is False
    assert app._tools["tag"].keyword_arguments('{"labels": {"a": 1}}') == {"labels": {"a": 1}, "on": None}


def test_a_validator_that_breaks_on_the_models_arguments_only_rejects_them(app):
    class Loan(pydantic.BaseModel):
        branch: str

        @pydantic.field_validator("branch")
        def known(cls, branch):
            return {"north": "N"}[branch]

    @app.tool()
    def lend(loan: Loan) -> None: ...

    assert "KeyError" in check_function_arguments(
        app._tools["lend"], '{"loan": {"branch": "south"}}', exact=False
    )


def positional(book: str, /): ...
def starred(*books: str): ...
def keywords(**books: str): ...
def with_second_context(context: RunContextWrapper, call: ToolContext): ...
def with_late_context(book: str, context: RunContextWrapper[None]): ...
def with_call_id(tool_call_id: str): ...
def with_lock(lock: subprocess.Popen): ...
def with_unknown_type(book: "Missing"): ...  # noqa: F821
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (positional, {}, "positional-only.*plain name"),
        (starred, {}, "variadic positional.*plain name"),
        (keywords, {}, "variadic keyword.*plain name"),
        (with_second_context, {}, "run context must be its first parameter. Move call"),
        (with_late_context, {}, "run context must be its first parameter. Move context"),
        (with_call_id, {}, "tool_call_id.*get_idempotency_key"),
        (with_lock, {}, "no JSON schema"),
        (with_unknown_type, {}, "Missing.*Define"),
        (generator, {}, "generator.*whole result"),
        (renew, {"timeout": 0}, "timeout.*positive"),
        (renew, {"on_unknown_outcome": "retry"}, "'rerun' or 'fail'"),
    ],
)
def test_registration_rejects_what_cannot_cross_as_named_json(app, function, options, words):
    with pytest.raises(ValueError, match=f"(?s)^Tool '{function.__name__}': .*{words}"):
        app.tool(**options)(function)
    assert app.tools() == []


def test_only_functions_are_registered(app):
    with pytest.raises(ValueError, match="'dune': a partial is not a function"):
        app.tool(name_override="dune")(functools.partial(renew, "Dune"))


def test_a_hidden_field_that_is_no_argument_is_pointed_out(app):
    with pytest.warns(UserWarning, match="'renew'.*'title'.*book, days"):
        app.tool(redact_fields=["book", "title"])(renew)


def test_a_repeated_tool_name_is_a_value_error(app):
    app.tool()(renew)
    with pytest.raises(ValueError, match=r"'renew' is registered twice.*name_override"):
        app.tool()(renew)


def test_each_option_of_the_sdks_decorator_is_taken_or_is_told_what_to_write_instead(app):
    lacking = (
        inspect.signature(function_tool).parameters.keys() - inspect.signature(app.tool).parameters.keys()
    )
    assert {"failure_error_function", "strict_mode"} < lacking
    for option in lacking - {"func"}:
        with pytest.raises(
            TypeError, match=rf"^@app.tool\(\) has no option {option}\. (Remove|Check|Return) "
        ):
            app.tool(**{option: None})


def test_every_unknown_option_is_named_and_a_mistyped_one_gets_the_list(app):
    with pytest.raises(
        TypeError, match=r"strict_mode\. Remove .* need_approval\. Use one of: .*needs_approval"
    ):
        app.tool(strict_mode=False, need_approval=True)


def test_the_tool_decorator_needs_parentheses(app):
    with pytest.raises(TypeError, match=r"@app.tool\(\)"):
        app.tool(renew)


def test_models_are_registered_only_inside_the_entrypoint(app, build):
    models = build(lambda: [app.llm("a"), app.llm("b", settings=ModelSettings(), llm_id="second")])
    assert [model.llm_id for model in models] == ["__default__", "second"]
    with pytest.raises(RuntimeError, match="outside its entrypoint"):
        app.llm("a")


def test_a_repeated_llm_id_is_a_value_error(app, build):
    with pytest.raises(TurnError, match=r"ValueError: .*twice with llm_id '__default__'"):
        build(lambda: [app.llm("a"), app.llm("b")])


async def test_issued_models_and_tools_do_nothing_outside_the_services(app, build):
    app.tool()(renew)
    with pytest.raises(sdk.UnsupportedDurableOpenAIAgentsError, match="dev up"):
        await build(lambda: app.llm("a")).get_response()
    with pytest.raises(sdk.UnsupportedDurableOpenAIAgentsError, match="plain function"):
        await app.tools()[0].on_invoke_tool(None, "{}")


def test_there_is_one_entrypoint_and_it_takes_nothing(app):
    def desk():
        return Agent(name="desk")

    with pytest.raises(TypeError, match="takes arguments"):
        app.entrypoint(renew)
    with pytest.raises(TypeError, match="takes no parentheses"):
        app.entrypoint()
    assert app.entrypoint(desk) is desk
    with pytest.raises(ValueError, match="two entrypoints"):
        app.entrypoint(desk)


def test_outside_a_tool_there_is_no_request(app):
    ids = [app.get_current_user_id(), app.get_current_session_id(), app.get_current_execution_id()]
    assert (ids, app.get_idempotency_key(), app.get_request_context()) == ([None] * 3, None, {})


def test_run_with_no_role_says_how_to_start(app, monkeypatch, capsys):
    monkeypatch.delenv("RUNNER_MODE", raising=False)
    app.run(port=8080)
    assert "agentengine dev up" in capsys.readouterr().err


def test_run_with_an_unknown_role_names_the_known_ones(app, monkeypatch):
    monkeypatch.setenv("RUNNER_MODE", "engine")
    with pytest.raises(SystemExit, match=r"'engine'.*'aer'.*'tool'"):
        app.run()


def test_run_keeps_what_the_app_printed_and_says_when_agent_yaml_is_missing(tmp_path):
    code = "from agent_engine_sdk_openai_agents import App; print('starting'); App('library').run()"
    environ = os.environ | {"RUNNER_MODE": "tool", "PYTHONUNBUFFERED": ""}
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environ, capture_output=True)
    assert (ran.returncode, ran.stdout) == (2, b"starting\n")
    assert b"agent.yaml" in ran.stderr
