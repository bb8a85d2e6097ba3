"""AG-UI's own client, `HttpAgent`, in a Node process that a test drives. It verifies every event."""

import json
import uuid

from tests.protocols.helpers import base_url, start_node

# Each line of input is a command for the agent of that name, and gets a line of JSON when its run ends.
# Before that comes a line for each piece of text.
DRIVER = """
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agents = {};
let warnings;
console.warn = (text) => warnings.push(String(text));
console.error = () => {};
for await (const line of createInterface({ input: process.stdin })) {
  const { name, config, messages, state, parameters, abortAt, forget } = JSON.parse(line);
  const agent = (agents[name] ??= new HttpAgent(config));
  const run = { events: [], warnings: (warnings = []) };
  agent.setMessages(messages);
  agent.setState(state);
  if (forget) agent.pendingInterrupts = [];
  const onEvent = ({ event }) => {
    run.events.push(event);
    if (event.delta !== undefined && event.delta === abortAt) setTimeout(() => agent.abortRun());
    if (event.type.endsWith("_MESSAGE_CONTENT")) console.log(event.type);
  };
  try {
    run.result = (await agent.runAgent(parameters, { onEvent })).result;
  } catch (error) {
    run.thrown = { status: error.status, message: error.message };
  }
  const { pendingInterrupts } = agent;
  console.log(JSON.stringify({ ...run, messages: agent.messages, state: agent.state, pendingInterrupts }));
}
"""


def start_driver():
    return start_node(DRIVER)


def user(content):
    return {"id": uuid.uuid4().hex, "role": "user", "content": content}


class Thread:
    """One `HttpAgent`. A test may change `messages` and `state` between runs, as a page does."""

    def __init__(self, driver, stack, thread_id=None, state=None, headers=None, app="shop"):
        self.id = thread_id or uuid.uuid4().hex
        self.messages, self.state = [], state or {}
        self._driver, self._name = driver, uuid.uuid4().hex
        self._config = {
            "url": f"{base_url(stack)}/ag-ui/{app}",
            "threadId": self.id,
            "headers": headers or {},
        }

    def start(self, content=None, *, abort_at=None, forget=False, **parameters):
        """With `abort_at`, the client drops the connection after that delta."""
        if content is not None:
            self.messages.append(user(content))
        command = {"name": self._name, "config": self._config, "messages": self.messages, "state": self.state}
        command |= {"parameters": parameters, "abortAt": abort_at, "forget": forget}
        print(json.dumps(command), file=self._driver.stdin, flush=True)

    def await_text(self, kind="TEXT"):
        """Waits until the client has had one more piece of text."""
        while not (line := self._driver.stdout.readline()).startswith(kind):
            assert line.endswith("_CONTENT\n"), line

    def finish(self):
        while (line := self._driver.stdout.readline()).endswith("_CONTENT\n"):
            pass
        run = json.loads(line)
        self.events, self.result, self.thrown = run["events"], run.get("result"), run.get("thrown")
        self.messages, self.state, self.interrupts = run["messages"], run["state"], run["pendingInterrupts"]
        # The client warns of whatever it has to strip from an event.
        assert run["warnings"] == []
        return self

    def try_run(self, content=None, **options):
        self.start(content, **options)
        return self.finish()

    def run(self, content=None, **options):
        """Gives the text of the last message."""
        self.try_run(content, **options)
        assert not self.thrown, self.thrown
        assert self.end["type"] == "RUN_FINISHED", self.end
        return self.messages[-1].get("content") if self.messages else None

    def resolved(self, payload=None):
        entry = {"status": "resolved"} | ({} if payload is None else {"payload": payload})
        return [{"interruptId": each["id"], **entry} for each in self.interrupts]

    def cancelled(self):
        return [{"interruptId": each["id"], "status": "cancelled"} for each in self.interrupts]

    def cut_to_last_question(self):
        while self.messages[-1]["role"] != "user":
            self.messages.pop()

    def of_type(self, kind):
        return [each for each in self.events if each["type"] == kind]

    @property
    def end(self):
        return self.events[-1]

    @property
    def session_id(self):
        return self.events[0]["metadata"]["session_id"]

    @property
    def execution_id(self):
        return self.events[0]["metadata"]["execution_id"]

    @property
    def warnings(self):
        return " ".join(self.events[0]["metadata"].get("warnings", []))

    @property
    def shown(self):
        """The chat as short strings: each text, each call's name, and each result."""
        return [
            text
            for each in self.messages
            if each["role"] != "activity"
            for text in (
                each.get("content"),
                *(call["function"]["name"] for call in each.get("toolCalls", [])),
            )
            if text
        ]
