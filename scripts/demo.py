"""Runs the insurance template through a crash and a restart, and counts what its tools really did."""

import contextlib
import functools
import os
import sqlite3
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from agentengine._internal.errors import SetupError
from agentengine.client import Client, Event, Execution, Stream
from agentengine.client.errors import EngineError
from agentengine_cli.create import create_app
from agentengine_cli.local_services import ROLES, LocalServices
from agentengine_cli.terminal import one_line, say
from agentengine_cli.transcript import Transcript
from agentengine_cli.waits import say_wait
from agentengine_testing import Call, Pause, Reply, ScriptedProvider

QUESTION = "What does my policy AUTO-1001 cover, and have I made any claims on it?"
CLAIM = "A stone cracked my windshield yesterday, and the repair cost $900. Please file a claim and pay it."
TOOLS = ("look_up_policy", "list_claims", "file_claim", "pay_claim")


class Demo:
    def __init__(self, services: LocalServices, client: Client, runtime_killed: Pause) -> None:
        self._services, self._runtime_killed = services, runtime_killed
        # The tool calls that the model made, by call id.
        self._calls: dict[str, str] = {}
        self._killed = False
        self._stream = functools.partial(client.stream, session_id="demo", user_id="demo")

    def crash_in_a_turn(self) -> None:
        say(f"\n== 1. The runtime dies in the middle of a turn ==\nyou> {QUESTION}")
        turn = self._show(self._stream(QUESTION), self._kill_runtime_once)
        require(turn.attempts > 1, "the turn ended before the runtime could be killed")
        say(f"The turn ended after {turn.attempts} attempts.")
        self._compare_with_ledger()

    def restart_in_a_wait(self) -> None:
        say(f"\n== 2. Everything restarts while a payment waits for approval ==\nyou> {CLAIM}")
        turn = self._show(self._stream(CLAIM))
        require(len(turn.interrupts) == 1, "the model did not ask to make one payment")
        [wait] = turn.interrupts
        assert wait.tool_call
        say_wait(wait)
        require(self._ledger()["pay_claim"] == 0, "the payment was made before its approval")
        say("Payments so far: 0. Killing the engine, the runtime and the tool pod, and starting them again.")
        for role in ROLES:
            self._services.kill(role)
        self._services.start()
        self._services.wait_ready()

        say("They are back. Approving the payment.")
        self._calls[wait.tool_call.call_id] = wait.tool_call.name
        self._show(self._stream(resume_map={wait.id: wait.approval()}))
        self._compare_with_ledger()
        require(self._ledger()["pay_claim"] == 1, "the payment was not made exactly once")
        say("The payment was made once.")

    def _kill_runtime_once(self, event: Event) -> None:
        if event.kind == "tool_result" and not self._killed:
            say(f"Killing the runtime (process {self._services.pid('runtime')}), and starting another.")
            self._services.kill("runtime")
            self._killed = True
            self._services.start("runtime")
            self._runtime_killed.release()

    def _show(self, stream: Stream, after_each: Callable[[Event], None] = lambda event: None) -> Execution:
        transcript = Transcript()
        for event in stream:
            transcript.show(event)
            if event.kind == "tool_call" and event.name in TOOLS:
                self._calls[event.tool_call_id] = event.name
            after_each(event)
        transcript.end_line()
        return stream.result()

    def _ledger(self) -> Counter[str]:
        """How often each tool ran, by the app's own records, of which the engine knows nothing."""
        with contextlib.closing(sqlite3.connect(self._services.app_dir / "data/insurance.db")) as records:
            return Counter(operation for (operation,) in records.execute("SELECT operation FROM ledger"))

    def _compare_with_ledger(self) -> None:
        asked, ran = Counter(self._calls.values()), self._ledger()
        say(f"\n  {'tool':<16}{'calls by the model':>20}{'runs in the ledger':>20}")
        for tool in asked | ran:
            say(f"  {tool:<16}{asked[tool]:>20}{ran[tool]:>20}")
        require(asked == ran, "the ledger differs from the model's calls")
        say("\nEach call was made once.")


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise SetupError(otherwise)


def write_script(provider: ScriptedProvider, runtime_killed: Pause) -> None:
    policy = {"policy_id": "AUTO-1001"}
    provider.script(
        Call("look_up_policy", policy),
        Reply(runtime_killed, Call("list_claims", policy)),
        Reply("It covers collision, glass and theft, with a $250 deductible. ", "You have made no claims."),
        Call("transfer_to_claims"),
        Call("file_claim", policy | {"description": "Cracked windshield", "loss": 900}),
        Call("assess_risk", {"input": "AUTO-1001: cracked windshield, $900"}),
        Call("list_claims", policy),
        Reply("Low risk: ", "it is the policy's only claim."),
        Call("pay_claim", {"claim_id": 1, "amount": 650}),
        Reply("Claim 1 is paid: ", "$650, after your $250 deductible."),
    )


def main() -> None:
    environ, runtime_killed = dict(os.environ), Pause()
    with contextlib.ExitStack() as stack:
        if environ.get("OPENAI_API_KEY"):
            server = "the server at OPENAI_BASE_URL" if environ.get("OPENAI_BASE_URL") else "OpenAI"
            say(f"Using {server}, since OPENAI_API_KEY is set.")
        else:
            say("Using a scripted model. Set OPENAI_API_KEY to use OpenAI.")
            provider = stack.enter_context(ScriptedProvider())
            write_script(provider, runtime_killed)
            environ |= {"OPENAI_API_KEY": "scripted", "OPENAI_BASE_URL": provider.base_url}
            environ["no_proxy"] = "127.0.0.1"
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        create_app("insurance-agent-openai", "insurance", folder)
        say("Starting the engine, the runtime and the tool pod, on SQLite.")
        services = stack.enter_context(LocalServices(folder, environ=environ))
        client = stack.enter_context(Client(services.address, app="", token="", tls_ca=""))
        demo = Demo(services, client, runtime_killed)
        demo.crash_in_a_turn()
        demo.restart_in_a_wait()
    say("\nTo make an app of your own: source .venv/bin/activate && cd .. && agentengine create")


if __name__ == "__main__":
    try:
        main()
    except (SetupError, EngineError) as error:
        sys.exit(f"The demo failed: {one_line(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
