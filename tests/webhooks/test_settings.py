"""`webhooks` in agent.yaml, and where its variables go."""

import os

import pytest

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.placeholders import placeholder
from agentengine._internal.errors import SetupError
from agentengine_cli.checks.secrets import webhook_warnings
from agentengine_cli.k8s.egress import plan_egress
from agentengine_cli.local.environments import split_environment
from agentengine_testing._services import _environment
from tests.cli.commands import run, the_error
from tests.webhooks.receiver import SECRET

HOOK = "{url: 'https://example.com/hooks', secret_env: HOOK_SECRET}"


@pytest.fixture
def load(tmp_path):
    def load(*webhooks, more="", env=""):
        entries = "".join(f"  - {each}\n" for each in webhooks)
        (tmp_path / "agent.yaml").write_text(f"entrypoint: main:app\nwebhooks:\n{entries}{more}")
        (tmp_path / ".env").write_text(env)
        return load_manifest(tmp_path)

    return load


def with_url(url):
    return f"{{url: '{url}', secret_env: HOOK_SECRET}}"


def with_key(text):
    return f"{HOOK[:-1]}, {text}}}"


@pytest.mark.parametrize(
    ("webhooks", "message"),
    [
        *(
            ([with_url(url)], "line 3: webhooks[0].url should be an http or https URL")
            for url in (
                "hunter2.com/x",
                "ftp://hunter2",
                "https://",
                "https://a/ hunter2",
                "http://a:hunter2",
            )
        ),
        ([with_url("https://a/${hunter2")], "webhooks[0].url has a `${` that names no variable"),
        (["{url: 'https://a'}"], "webhooks[0].secret_env is missing"),
        (["{url: 'https://a', secret_env: whsec_hunter2}"], "Put the secret itself in .env"),
        (["{url: 'https://a', secret_env: OTEL_KEY}"], "reads OTEL_KEY in entry 1. Every service is given"),
        ([with_key("events: [execution.hunter2]")], "events[0] is not an event. Use one of execution.susp"),
        ([with_key("events: execution.failed")], "webhooks[0].events should be a list"),
        ([with_key("events: []")], "webhooks[0].events is empty"),
        ([with_key("event: [execution.failed]")], "event is not a known key. The nearest is events."),
        ([with_key("name: hunter2 b")], "webhooks[0].name should be 1 to 128 letters"),
        ([HOOK, HOOK], "line 4: webhooks repeats an earlier webhook in entry 2"),
        ([with_url(f"https://a/{each}") for each in range(21)], "has 21 entries, and the limit is 20"),
    ],
)
def test_a_fault_is_named_with_its_place_and_no_value(load, webhooks, message):
    with pytest.raises(SetupError) as raised:
        load(*webhooks)

    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_the_runtime_cannot_be_given_the_secret(load):
    with pytest.raises(SetupError, match="line 4: runtime_env lists HOOK_SECRET, a webhook's secret"):
        load(HOOK, more="runtime_env: [HOOK_SECRET]")


def test_a_name_does_not_depend_on_the_order_or_on_a_url_that_need_not_be_in_it(load):
    def names(*webhooks):
        return [each.name for each in load(*webhooks).webhooks]

    first, second = names(HOOK, with_url("https://b"))

    assert names(HOOK) == names(with_url("https://b")) == ["HOOK_SECRET"]
    assert names(with_url("https://b"), HOOK) == [second, first] != [first, second]


@pytest.mark.parametrize("grants", ["", "sandboxes: {tool: {secrets: [OTHER]}}"])
def test_only_the_pod_gets_a_webhooks_variables_from_the_shell(load, tmp_path, grants):
    shell = {"HOOK_SECRET": SECRET, "HOOK_URL": "https://example.com/hunter2"}

    split = split_environment(tmp_path, load(with_url("${HOOK_URL}"), more=grants), shell)

    assert {role: [each.get(name) for name in shell] for role, each in split.items()} == {
        "engine": [None, None],
        "runtime": list(map(placeholder, shell)),
        "toolpod": list(shell.values()),
    }


def test_the_testing_kit_cannot_sign_unless_a_test_gives_the_secret(load, tmp_path):
    manifest = load(HOOK, env=f"HOOK_SECRET={SECRET}")

    def keys(given):
        environ = _environment(tmp_path, given, "http://127.0.0.1:1")
        return manifest.webhooks[0].read_keys(split_environment(tmp_path, manifest, environ)["toolpod"])

    with pytest.raises(SetupError, match="cannot sign"):
        keys({})
    assert keys({"HOOK_SECRET": SECRET}) == [b"a planted key for the first hook"]


@pytest.mark.parametrize(
    ("url", "env", "warning"),
    [
        ("https://example.com", f"HOOK_SECRET={SECRET}", ""),
        ("http://localhost:9000", f"HOOK_SECRET={SECRET.removeprefix('whsec_').rstrip('=')}", ""),
        ("https://example.com", "", "needs HOOK_SECRET, which is not set"),
        ("${HOOK_URL}", f"HOOK_SECRET={SECRET}", "needs HOOK_URL, which is not set"),
        ("https://example.com", "HOOK_SECRET=whsec_c2hvcnQ=", "has a secret of under 24 bytes"),
        ("http://example.com", f"HOOK_SECRET={SECRET}", "over plain http"),
    ],
)
def test_validate_warns_of_a_missing_or_weak_setting(load, tmp_path, url, env, warning):
    load(with_url(url), env=env)

    assert [warning in each for each in webhook_warnings(tmp_path)] == [True] * bool(warning)


def test_validate_refuses_a_wrong_secret_and_does_not_show_it(load, tmp_path):
    load(HOOK, env="HOOK_SECRET=my-hunter2!")

    error = the_error(run("agent", "validate", "--dir", os.fspath(tmp_path)))

    assert "cannot sign with HOOK_SECRET, which should be whsec_" in error
    assert "hunter2" not in error


def test_a_wrong_url_in_a_variable_is_refused_and_not_shown(load, tmp_path):
    load(with_url("${HOOK_URL}"), env=f"HOOK_SECRET={SECRET}\nHOOK_URL=hunter2")

    with pytest.raises(SetupError, match=r"Correct its url, or HOOK_URL\.") as raised:
        list(webhook_warnings(tmp_path))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("network", "is_closed"),
    [
        ("{egress: [{fqdn: api.openai.com}]}", True),
        ("{egress: [{fqdn: example.com, ports: [8443]}]}", True),
        ("{egress: [{fqdn: example.com}]}", False),
        ("{egress: [{fqdn: '*.com'}]}", False),
        ("{egress: [{fqdn: '*'}]}", False),
        ("{egress_mode: allow_all}", False),
    ],
)
def test_rendering_for_kubernetes_warns_of_a_receiver_that_is_not_opened(load, network, is_closed):
    warnings = plan_egress(load(HOOK, more=f"network: {network}"), None, [], [], None).warnings

    assert any("Webhook HOOK_SECRET needs port 443 of example.com" in each for each in warnings) == is_closed
