"""The shell examples of api.md and access.md, run as the pages give them except for the ports."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from agentengine_testing import Call
from tests.access.guarded import METHODS
from tests.support.manual import manual_page
from tests.support.programs import require_program
from tests.support.stack import REPOSITORY, Stack, until

API, ACCESS = (manual_page(name) for name in ("api.md", "access.md"))
# Lists the services, follows a turn until it suspends, and resumes it as a stream.
MORE_GRPCURL = """
grpcurl -plaintext 127.0.0.1:50051 list
call() { grpcurl -plaintext -d "$2" 127.0.0.1:50051 "agentengine.v1.AgentService/$1"; }
id=$(call Invoke '{"message": "Pay", "user_id": "bob", "session_id": "chat-2", "wait": false}' |
  jq -r .execution_id)
interrupt=$(call WatchExecution '{"execution_id": "'$id'"}' | jq -r '.done.interrupts[0].id // empty')
call InvokeStream '{"session_id": "chat-2", "resume_map": {"'$interrupt'": {"confirmed": true}}}' |
  jq -r '.done.response // empty'
call GetHistory '{"session_id": "chat-2"}' | jq -c '[.messages[].role]'
"""


def examples(page):
    return re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)


def run(script, stack, **variables):
    """The lines that it printed."""
    for program in ("curl", "grpcurl", "jq", "openssl"):
        if re.search(rf"\b{program}\b", script):
            require_program(program, "It is in Debian or conda-forge.")
    script = script.replace("127.0.0.1:8000", stack.services.http_url.removeprefix("http://"))
    script = script.replace("127.0.0.1:50051", stack.services.address)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ran = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=stack.folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(REPOSITORY), "no_proxy": "*"} | variables,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout.splitlines()


def test_the_reference_lists_every_operation():
    assert [rpc for rpc in METHODS if f"`{rpc}`" not in API] == []


def test_the_curl_examples_run(shared_stack):
    stack = shared_stack()
    stack.http.delete("/api/v1/users/ann").raise_for_status()
    stack.script("Hi.", "I pay invoices.", Call("pay", {"amount": 1}), "Paid.")
    lines = run(examples(API)[0], stack)
    done = json.loads([line for line in lines if line.startswith("data: ")][-1].removeprefix("data: "))

    assert (lines[0], done["chunk_type"], done["content"]) == ("Hi.", "done", "I pay invoices.")
    assert (lines[-1], len(stack.effects("pay"))) == ("Paid.", 1)


def test_the_grpcurl_examples_run(shared_stack):
    stack = shared_stack()
    stack.http.delete("/api/v1/users/bob").raise_for_status()
    stack.script("Hi.", Call("pay", {"amount": 1}), "Paid.")
    lines = run(examples(API)[1] + MORE_GRPCURL, stack)

    assert "agentengine.v1.AgentService" in lines
    assert lines[0] == "Hi."
    assert lines[-2:] == ["Paid.", '["user","assistant","tool","assistant"]']


def test_the_tokens_and_the_certificate_of_the_access_page_open_an_engine(tmp_path):
    *preparing, calling = examples(ACCESS)
    files = {"tokens": "tokens.yaml", "tls_cert": "tls.crt", "tls_key": "tls.key", "tls_ca": "tls.crt"}
    stack = Stack(tmp_path, **{flag: tmp_path / name for flag, name in files.items()})

    with stack._exit, contextlib.closing(stack.services):
        _, runtime, toolpod, token = run("".join([*preparing, 'echo "$TOKEN"']), stack)
        stack.services.start("engine")
        until(lambda: any("The engine is listening" in line for line in stack.logs["engine"]))
        printed = "".join(run(calling, stack, TOKEN=token))

    assert (runtime.split(":")[:2], toolpod.split(":")[:2]) == (["runtime", "shop"], ["toolpod", "shop"])
    assert re.findall(r'"caller": ?"(\w+)"', printed) == ["web", "web"]
