"""Which service gets which variable on one machine."""

import pytest

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.placeholders import placeholder
from agentengine_cli.local.environments import split_environment


@pytest.fixture
def split(tmp_path):
    def split(manifest="", dotenv="", **shell):
        (tmp_path / "agent.yaml").write_text("entrypoint: main:app\n" + manifest)
        (tmp_path / ".env").write_text(dotenv)
        environments = split_environment(tmp_path, load_manifest(tmp_path), shell)
        return [
            {name: value for name, value in environments[role].items() if not name.startswith("PYTHON")}
            for role in ("engine", "runtime", "toolpod")
        ]

    return split


def placeholders(*names):
    return {name: placeholder(name) for name in names}


def test_with_no_grants_the_pod_gets_every_secret(split):
    engine, runtime, pod = split(dotenv="DB=secret", OPENAI_API_KEY="key", HOME="/home")
    assert engine == {"HOME": "/home"}
    assert runtime == {"HOME": "/home", **placeholders("DB", "OPENAI_API_KEY")}
    assert pod == {"HOME": "/home", "DB": "secret", "OPENAI_API_KEY": "key"}


def test_the_pod_gets_what_either_sandbox_is_granted(split):
    grants = "sandboxes: {agent: {secrets: [DB_*]}, tool: {secrets: [TOKEN]}}"
    engine, runtime, pod = split(grants, "DB_URL=url\nOTHER=other", TOKEN="token", OTHER="shell")
    assert engine == {}
    assert runtime == placeholders("DB_URL", "TOKEN", "OTHER")
    assert pod == {"DB_URL": "url", "TOKEN": "token"}


def test_names_in_runtime_env_keep_their_values(split):
    manifest = "runtime_env: [REGION]\nsandboxes: {tool: {secrets: [TOKEN]}}"
    assert split(manifest, "REGION=eu") == [{}, {"REGION": "eu"}, {"REGION": "eu"}]


def test_the_shell_wins_over_dotenv_unless_its_value_is_empty(split):
    *_, pod = split(dotenv="A=file\nB=file", A="shell", B="")
    assert pod == {"A": "shell", "B": "file"}


def test_an_mcp_servers_credentials_are_secrets_when_they_come_from_the_shell(split):
    server = "{url: 'https://a', headers: {Key: '${KEY}'}, auth: {type: bearer_env, token_env: TOKEN}}"
    assert split(f"mcp: {{servers: {{a: {server}}}}}", KEY="key", TOKEN="token") == [
        {},
        placeholders("KEY", "TOKEN"),
        {"KEY": "key", "TOKEN": "token"},
    ]


def test_a_programs_variables_are_secrets_but_for_the_users_own_settings(split):
    server = "{command: notes, args: ['${HOME}/docs'], env: {KEY: '${KEY}'}}"
    engine, runtime, _ = split(f"mcp: {{servers: {{a: {server}}}}}", HOME="/home", KEY="key")
    assert (engine, runtime) == ({"HOME": "/home"}, {"HOME": "/home", **placeholders("KEY")})


def test_granting_everything_leaves_the_processes_their_own_settings(split):
    assert split("sandboxes: {tool: {secrets: ['*']}}", PATH="/bin") == [{"PATH": "/bin"}] * 3


@pytest.mark.parametrize("name", ["LD_SDK_KEY", "LC_API_TOKEN", "GRPC_PASSWORD"])
def test_a_credential_is_a_secret_though_it_begins_like_a_setting_of_the_process(split, name):
    shared = {"LD_LIBRARY_PATH": "/lib"}
    assert split("sandboxes: {tool: {secrets: ['*']}}", **shared, **{name: "key"}) == [
        shared,
        shared | placeholders(name),
        shared | {name: "key"},
    ]
