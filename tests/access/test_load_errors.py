"""Why an app is not ready: what a runtime reports, and which tokens are told."""

import contextlib

import grpc
import httpx2
import pytest

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.errors import SetupError
from agentengine._internal.rpc.protocol import MAX_LOAD_ERROR_LENGTH
from agentengine._internal.wire.engine_pb2 import ReportLoadErrorRequest
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from runtime_svc.load_errors import syntax_error
from tests.access.guarded import GuardedStack
from tests.support.stack import until


def listed(stack, holder="admin"):
    return stack.send_as(holder, "GET", "/api/v1/apps").json


def problem(stack, holder="admin"):
    return listed(stack, holder)["apps"][0].get("problem", "")


def test_a_runtimes_import_error_is_cut_shown_to_readers_and_forgotten_once_one_is_up(stack):
    (stack.folder / "failing.py").write_text("raise ValueError('no stock' + 'x' * 10_000)\n")
    stack.write_manifest({"entrypoint": "failing:app"})
    try:
        with pytest.raises(SetupError):
            stack.restart("runtime")
        stack.write_manifest({})
        awaited = f"The engine waits for a runtime at {stack.services.addresses['runtime']}."
        shown = until(lambda: problem(stack))
        assert "ValueError: no stock" in shown
        assert shown[MAX_LOAD_ERROR_LENGTH:] == f" {awaited}"
        told = [each for each in ("invoke", "approve", "review", "audit") if problem(stack, each)]
        assert told == ["invoke", "audit"]

        stack.services.start()
        until(lambda: not problem(stack))
        stack.services.kill("runtime")
        until(lambda: problem(stack) == awaited)
    finally:
        stack.write_manifest({})
        stack.services.start()
        stack.services.wait_ready()


def test_a_tool_pod_cannot_report_an_error(stack):
    with (
        grpc.insecure_channel(stack.services.addresses["engine"]) as channel,
        pytest.raises(grpc.RpcError) as no,
    ):
        EngineServiceStub(channel).ReportLoadError(
            ReportLoadErrorRequest(error="A secret."), metadata=stack.metadata_of("toolpod")
        )
    assert no.value.details() == "A toolpod's token does not open ReportLoadError."


def test_a_syntax_error_is_shown_before_any_pod_or_runtime_has_been_up(tmp_path):
    stack = GuardedStack(tmp_path)
    (tmp_path / "broken.py").write_text("def app(:\n")
    stack.write_manifest({"entrypoint": "broken:app"})

    def shown():
        with contextlib.suppress(httpx2.TransportError):
            return listed(stack)["problem"]
        return ""

    with stack._exit, contextlib.closing(stack.services):
        stack.services.start("runtime", "engine")
        until(lambda: shown().startswith("SyntaxError: invalid syntax (broken.py, line 1)."))
        assert "problem" not in listed(stack, "approve") | listed(stack, "bank-admin")

        (tmp_path / "broken.py").write_text("")
        until(lambda: shown().startswith("The engine waits for a tool pod at"))


@pytest.mark.parametrize(
    ("main", "place"),
    [
        ("import os, shop.main\nfrom shop import *\nraise SystemExit", ""),
        ("\nawait sleep()", "src/shop/main.py, line 2"),
        ("import helper", "helper.py, line 1"),
        ("from . import tools", "src/shop/tools.py, line 1"),
        ("from shop.tools import pay", "src/shop/tools.py, line 1"),
        ("from .parts import pay", "src/shop/tools.py, line 1"),
    ],
)
def test_only_the_modules_that_the_app_imports_are_checked(tmp_path, main, place):
    files = {
        "agent.yaml": "name: shop\nentrypoint: shop.main:app\n",
        "helper.py": "def (",
        "src/shop/main.py": main,
        "src/shop/tools.py": "def (",
        "src/shop/parts/__init__.py": "from ..tools import pay",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = syntax_error(tmp_path, load_manifest(tmp_path))
    assert f"({place})" in found if place else found == ""
