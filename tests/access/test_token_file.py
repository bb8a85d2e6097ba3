"""Making tokens, and changing the file under a running engine."""

import asyncio
import contextlib
import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from agentengine._internal.errors import RequestError, SetupError
from agentengine._internal.rpc import service_tokens
from agentengine.v1 import agent_service_pb2 as api
from agentengine_cli.commands.create import create_app
from agentengine_testing import Call
from engine_svc.access import token_file
from engine_svc.access.tokens import Tokens
from tests.access.guarded import bearer, code_of
from tests.access.mounted import MountedSecret
from tests.cli import commands
from tests.support.stack import REPOSITORY, kinds, until

HASH = hashlib.sha256(b"secret").hexdigest()
ENTRY = f"tokens:\n- name: web\n  sha256: {HASH}\n  permissions: [invoke]\n"
FROM_HERE = {"program": sys.executable, "PYTHONPATH": str(REPOSITORY)}


def agentengine(*arguments, **options):
    return commands.run("-m", "agentengine_cli", *arguments, **FROM_HERE, **options)


def test_the_command_prints_a_token_and_keeps_only_its_hash(tmp_path):
    arguments = [
        "tokens",
        "create",
        "desk",
        "--permission",
        "approve",
        "--permission",
        "review",
        "--app",
        "shop",
    ]
    [token] = agentengine(*arguments, cwd=tmp_path).stdout.splitlines()
    file = tmp_path / "tokens.yaml"
    caller = Tokens(str(file)).authenticate([f"bearer  {token} "])

    assert (caller.name, caller.permissions, caller.apps) == ("desk", {"approve", "review"}, {"shop"})
    assert hashlib.sha256(token.encode()).hexdigest() in file.read_text()
    assert token not in file.read_text()
    assert "already has a token named 'desk'" in commands.the_error(agentengine(*arguments, cwd=tmp_path))


def test_the_command_makes_a_services_token_from_the_key():
    arguments, key = ("tokens", "service", "--role", "runtime", "--app", "shop"), "k" * 32

    assert (
        agentengine(*arguments, AGENTENGINE_SERVICE_KEY=key).stdout
        == f"{service_tokens.issue(key, 'runtime', 'shop')}\n"
    )
    assert "AGENTENGINE_SERVICE_KEY is not set" in commands.the_error(agentengine(*arguments))


@pytest.mark.parametrize(
    "text",
    [
        "# Ours",
        "# Ours\ntokens: []\n",
        "# Ours\ntokens:\n",
        f"# Ours\n{ENTRY}".rstrip(),
        f"\ufeff# Ours\n{ENTRY}".replace("\n", "\r\n"),
        "# Ours\n" + ENTRY.replace("\n", "\n    "),
        f'{{"x-a": "# Ours", "tokens": [{{"name": "web", "sha256": "{HASH}", "permissions": ["invoke"]}}]}}',
        f"x-a: '# Ours'\ntokens: [{{name: no, sha256: {HASH}, permissions: [invoke], apps: [1.10, 007]}}]",
    ],
)
def test_adding_a_token_keeps_what_the_file_had(tmp_path, text):
    file = tmp_path / "tokens.yaml"
    file.write_text(text, newline="")
    file.chmod(0o640)
    before = token_file.read(file)
    token_file.add(file, "no: [yes] # é", ["admin"], ["007"])
    *kept, added = token_file.read(file)

    assert (kept, added.name, added.apps) == (before, "no: [yes] # é", {"007"})
    assert ("# Ours" in file.read_text(), file.stat().st_mode & 0o777) == (True, 0o640)


def test_tokens_that_are_added_at_once_are_all_kept(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: token_file.add(tmp_path / "t.yaml", name, ["invoke"], []), "abcdefgh"))

    assert sorted(each.name for each in token_file.read(tmp_path / "t.yaml")) == list("abcdefgh")


@pytest.mark.parametrize(
    ("name", "permission", "folder", "cause"),
    [
        ("web", "root", "", "--permission should be 'invoke', 'approve', 'review', 'audit' or 'admin'"),
        ("local", "admin", "", "stands for a client with no token"),
        ("a\nb", "admin", "", "one line of text"),
        ("web", "admin", "absent", "Cannot write"),
    ],
)
def test_a_token_that_cannot_be_made_changes_nothing(tmp_path, name, permission, folder, cause):
    with pytest.raises(SetupError, match=cause):
        token_file.add(tmp_path / folder / "tokens.yaml", name, [permission], [])

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENTRY + "  app: [shop]", r"line 5: tokens\[0\].app is not a known key. The nearest is apps"),
        (ENTRY + "  apps: []", r"line 5: tokens\[0\].apps is empty"),
        (ENTRY + "  apps:", r"line 5: tokens\[0\].apps is empty"),
        (ENTRY + "  apps: shop", "should be a list"),
        (ENTRY.replace(HASH, "ae_secret"), r"line 3: tokens\[0\].sha256 should be the token's SHA-256"),
        (ENTRY.replace("invoke", "write"), "line 4: .* should be 'invoke'"),
        (ENTRY + ENTRY.removeprefix("tokens:\n"), r"line 5: tokens\[1\].name is the same as an earlier"),
        (ENTRY + ENTRY.removeprefix("tokens:\n").replace("web", "other"), "sha256 is the same"),
        ("ae_secret", "the file should be a section"),
    ],
)
def test_a_file_with_a_fault_is_refused_whole(tmp_path, text, cause):
    (tmp_path / "tokens.yaml").write_text(text)

    with pytest.raises(SetupError, match=cause) as caught:
        Tokens(str(tmp_path / "tokens.yaml"))
    assert "ae_secret" not in str(caught.value)


async def test_the_engine_follows_a_mounted_secret_through_good_and_bad_edits(tmp_path, caplog):
    caplog.set_level("INFO")

    def name_of(*headers):
        with contextlib.suppress(RequestError):
            return tokens.authenticate(headers).name

    secret = MountedSecret(tmp_path, {"tokens.yaml": ENTRY.encode()})
    tokens = Tokens(str(tmp_path / "tokens.yaml"))
    following = asyncio.create_task(tokens.follow_file())

    for content, logged, name in [
        (ENTRY.replace("web", "app").encode(), "Tokens: 1", "app"),
        (b"tokens: [", "The tokens are unchanged", "app"),
        (None, "Cannot read", "app"),
        (b"", "every client is refused", None),
    ]:
        caplog.clear()
        secret.swap({"tokens.yaml": content})
        await asyncio.to_thread(until, lambda logged=logged: logged in caplog.text)
        assert (name_of("Bearer secret"), name_of()) == (name, None)
    following.cancel()


def test_revoking_a_token_ends_its_streams_and_no_others(stack):
    before = stack.token_file.read_text()
    token = token_file.add(stack.token_file, "leaver", ["invoke"], [])
    until(lambda: stack.send(bearer(token), "GET", "/api/v1/apps").code == "OK")
    stack.script(Call("hold", {"gate": "door"}), "Done.")
    stays = stack.stream()
    watch = api.WatchExecutionRequest(execution_id=stays.execution_id)
    on_grpc = stack.grpc.WatchExecution(watch, metadata=list(bearer(token).items()))
    on_http = stack._events("GET", f"/api/v1/executions/{stays.execution_id}/events", headers=bearer(token))
    on_http.read_until(lambda stream: stream.seen)
    next(on_grpc)
    stack.token_file.write_text(before)

    with pytest.raises(grpc.RpcError) as caught:
        next(on_grpc)
    assert (code_of(caught.value), kinds(on_http.read_all())) == ("UNAUTHENTICATED", ["tool_call"])
    assert stack.send(bearer(token), "GET", "/api/v1/apps").code == "UNAUTHENTICATED"
    stack.open_gate("door")
    assert stays.read_all()[-1]["content"] == "Done."


def test_dev_up_asks_for_tokens_once_the_app_has_a_token_file(tmp_path):
    create_app("hello-world-agent-openai", "hello", tmp_path)
    arguments = ("-m", "agentengine_cli", "dev", "up", "--dir", tmp_path, *commands.FREE_PORTS)

    def caller(headers):
        with grpc.insecure_channel(address) as channel:
            list_apps = channel.unary_unary("/agentengine.v1.AgentService/ListApps")
            try:
                listed = list_apps(b"", metadata=list(headers.items()), wait_for_ready=True, timeout=60)
            except grpc.RpcError as error:
                return code_of(error)
        return api.ListAppsResponse.FromString(listed).caller

    with commands.Terminal(*arguments, **FROM_HERE) as dev:
        address = dev.expect(r"Ready: gRPC on (\S+),")[1]
        assert caller({}) == "local"
        token = token_file.add(tmp_path / "tokens.yaml", "web", ["invoke"], [])
        dev.expect("(?s)Clients need a token from tokens.yaml.*Ready")
        assert (caller({}), caller(bearer(token))) == ("UNAUTHENTICATED", "web")
        dev.type("\x03")
        assert dev.exit_status() == 0
    assert "tokens.yaml" in (tmp_path / ".gitignore").read_text().split()
