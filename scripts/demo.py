"""Runs the default template through a crash and a restart, and counts what its tools really did."""

import contextlib
import functools
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from agentengine._internal.errors import SetupError
from agentengine.client import Client, Event, Execution, Stream
from agentengine.client.errors import EngineError
from agentengine_cli.commands.create import TEMPLATES, create_app
from agentengine_cli.local.services import ROLES, LocalServices
from agentengine_cli.output.terminal import one_line, print_out
from agentengine_cli.output.transcript import Transcript
from agentengine_cli.output.waits import print_interrupt
from agentengine_testing import Call, Pause, Reply, ScriptedProvider

QUESTION = "What did I pay for order B-1001, and where is its parcel?"
COMPLAINT = "I have opened the parcel, and the book's cover is torn. Please refund the order."


class Demo:
    """The demo's two scenes. Each ends by comparing the model's calls with the app's own ledger."""

    def __init__(self, services: LocalServices, client: Client, runtime_killed: Pause) -> None:
        self._services, self._runtime_killed = services, runtime_killed
        # The tool calls that the model made, by call id.
        self._calls: dict[str, str] = {}
        self._killed = False
        self._stream = functools.partial(client.stream, session_id="demo", user_id="demo")

    def crash_in_a_turn(self) -> None:
        print_out(f"\n== 1. The runtime dies in the middle of a turn ==\nyou> {QUESTION}")
        turn = self._show(self._stream(QUESTION), self._kill_runtime_once)
        require(turn.attempts > 1, "the turn ended before the runtime could be killed")
        print_out(f"The turn ended after {turn.attempts} attempts.")
        self._compare_with_ledger()

    def restart_in_a_wait(self) -> None:
        print_out(f"\n== 2. Everything restarts while a refund waits for approval ==\nyou> {COMPLAINT}")
        turn = self._show(self._stream(COMPLAINT))
        require(len(turn.interrupts) == 1, "the model did not ask to make one refund")
        [wait] = turn.interrupts
        assert wait.tool_call
        print_interrupt(wait)
        require(self._ledger()["refund_order"] == 0, "the refund was made before its approval")
        print_out(
            "Refunds so far: 0. Killing the engine, the runtime and the tool pod, and starting them again."
        )
        for role in ROLES:
            self._services.kill(role)
        self._services.start()
        self._services.wait_ready()

        print_out("They are back. Approving the refund.")
        self._calls[wait.tool_call.call_id] = wait.tool_call.name
        self._show(self._stream(resume_map={wait.id: wait.approval()}))
        self._compare_with_ledger()
        require(self._ledger()["refund_order"] == 1, "the refund was not made exactly once")
        print_out("The refund was made once. Its tool pays only for an order that the run context lists as")
        print_out("checked, so the context has survived both crashes too.")

    def _kill_runtime_once(self, event: Event) -> None:
        if event.kind == "tool_result" and not self._killed:
            print_out(f"Killing the runtime (process {self._services.pid('runtime')}), and starting another.")
            self._services.kill("runtime")
            self._killed = True
            self._services.start("runtime")
            self._runtime_killed.release()

    def _show(self, stream: Stream, after_each: Callable[[Event], None] = lambda event: None) -> Execution:
        transcript = Transcript(with_results=False)
        for event in stream:
            transcript.show(event)
            if event.kind == "tool_call":
                self._calls[event.tool_call_id] = event.name
            after_each(event)
        transcript.end_line()
        return stream.result()

    def _ledger(self) -> Counter[str]:
        """Return how often each tool ran, by the app's own records, which the engine does not touch."""
        ledger = self._services.app_dir / "data/ledger.jsonl"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return Counter(json.loads(line)["operation"] for line in lines)

    def _compare_with_ledger(self) -> None:
        asked, ran = Counter(self._calls.values()), self._ledger()
        print_out(f"\n  {'tool':<16}{'calls by the model':>20}{'runs in the ledger':>20}")
        for tool in asked | ran:
            print_out(f"  {tool:<16}{asked[tool]:>20}{ran[tool]:>20}")
        require(asked == ran, "the ledger differs from the model's calls")
        print_out("\nEach call was made once.")


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise SetupError(problem)


def write_script(provider: ScriptedProvider, runtime_killed: Pause) -> None:
    order = {"order_id": "B-1001"}
    provider.script(
        Call("look_up_order", order),
        Reply(runtime_killed, Call("track_parcel", order)),
        Reply("You paid $24 for Mosses of the Atlantic Coast. ", "It was delivered on Monday."),
        Call("refund_order", order | {"amount": 24}),
        Reply("I am sorry about the cover. ", "Your $24 is on its way back."),
    )


def main() -> None:
    environ, runtime_killed = dict(os.environ), Pause()
    with contextlib.ExitStack() as stack:
        if environ.get("OPENAI_API_KEY"):
            server = "the server at OPENAI_BASE_URL" if environ.get("OPENAI_BASE_URL") else "OpenAI"
            print_out(f"Using {server}, since OPENAI_API_KEY is set.")
        else:
            print_out("Using a scripted model. Set OPENAI_API_KEY to use OpenAI.")
            provider = stack.enter_context(ScriptedProvider())
            write_script(provider, runtime_killed)
            environ |= {"OPENAI_API_KEY": "scripted", "OPENAI_BASE_URL": provider.base_url}
            environ["no_proxy"] = "127.0.0.1"
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        create_app(TEMPLATES[0], "bookshop", folder)
        print_out("The app is a bookshop's help desk, in plain Agents SDK code.")
        print_out("Starting the engine, the runtime and the tool pod, on SQLite.")
        services = stack.enter_context(LocalServices(folder, environ=environ))
        client = stack.enter_context(Client(services.address, app="", token="", tls_ca=""))
        demo = Demo(services, client, runtime_killed)
        demo.crash_in_a_turn()
        demo.restart_in_a_wait()
    print_out("\nTo make an app of your own: source .venv/bin/activate && cd .. && agentengine create")


if __name__ == "__main__":
    try:
        main()
    except (SetupError, EngineError) as error:
        sys.exit(f"The demo failed: {one_line(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
