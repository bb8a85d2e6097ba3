"""AG-UI through `HttpAgent`: the run context as state, tokens, and workflows."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from engine_svc.access import token_file
from tests.policies.rules import CARD, guardrail, put
from tests.protocols.chats import answer_open_wait, said_to_model
from tests.protocols.threads import user
from tests.support.stack import Stack, until

APP = "tests.protocols.agui_app"
ADA = {"name": "Ada", "loans": []}


def lend(title):
    return Call("lend", {"title": title})


class Library(Stack):
    """An agent with a run context, on an engine with tokens."""

    def __init__(self, folder):
        file = folder / "clients.yaml"
        holders = {"admin": "admin", "web": "invoke", "other": "invoke"}
        self.bearers = {
            name: {"Authorization": f"Bearer {token_file.add(file, name, [permission], [])}"}
            for name, permission in holders.items()
        }
        manifest = {"name": "shop", "entrypoint": f"{APP}:desk", "context": f"{APP}:Member"}
        super().__init__(folder, manifest, tokens=file)
        self.http.headers.update(self.bearers["admin"])

    def context_of(self, thread):
        return self.get(f"/api/v1/sessions/{thread.session_id}")["session"]["context"]

    @property
    def instructions(self):
        return self.requests[-1].body["instructions"]


@pytest.fixture
def stack(shared_stack):
    stack = shared_stack(Library)
    put(stack)
    return stack


@pytest.fixture
def thread(stack, new_thread):
    return new_thread(state=dict(ADA), headers=stack.bearers["web"])


@pytest.fixture
def errand(shared_stack, new_thread):
    """A workflow's stack, and a thread on it."""
    stack = shared_stack(manifest={"name": "shop", "entrypoint": f"{APP}:errand"})
    return stack, new_thread(stack=stack)


def test_state_sets_the_context_and_comes_back_with_its_changes_and_progress(stack, thread):
    stack.script(lend("Emma"), "Lent.", "Noted.")

    thread.run("Emma, please.")
    assert thread.state == {"name": "Ada", "loans": ["Emma"]}
    assert [(each["name"], each["value"]) for each in thread.of_type("CUSTOM")] == [
        ("shelf", {"title": "Emma"})
    ]
    assert [each["content"] for each in thread.messages if each["role"] == "activity"] == [{"title": "Emma"}]

    thread.state["loans"] = []
    thread.run("I have returned it.")
    assert stack.instructions == "Help Ada, who has []."


def test_a_redacted_echo_does_not_replace_the_real_context(stack, thread):
    stack.script(*["Noted."] * 3)
    thread.state["loans"] = [CARD]
    put(stack, guardrail("modify", "llm_output"))
    thread.run("a")
    assert thread.state["loans"] == ["[CARD]"]

    thread.run("b")
    assert thread.warnings == ""
    thread.state = {"name": "Grace", "loans": ["[CARD]", "Emma"]}
    put(stack)
    thread.run("c")

    assert "'loans' of state holds redacted text" in thread.warnings
    assert stack.context_of(thread) == {"name": "Grace", "loans": [CARD]}


def test_a_context_that_a_policy_withholds_is_an_empty_state(stack, thread):
    stack.script("Noted.", "Noted.")
    thread.state["loans"] = [CARD]
    put(stack, guardrail("block", "llm_output"))

    thread.run("a")
    assert thread.state == {}
    thread.run("b")
    assert CARD in stack.instructions


def test_a_client_that_lost_the_snapshot_does_not_undo_the_turn(stack, thread):
    pause = Pause()
    stack.script(lend("Emma"), Reply("It is ", pause, "lent."), "Noted.")
    thread.try_run("Emma, please.", abort_at="It is ")
    assert thread.state == ADA

    thread.start("Thanks.")
    pause.release()

    assert thread.finish().state["loans"] == ["Emma"]


@pytest.mark.parametrize("kept", [0, 1])
def test_a_regeneration_starts_from_the_context_that_its_message_had(stack, thread, kept):
    stack.script(lend("Emma"), "Lent.", lend("Ulysses"), "Lent.", lend("Dracula"), "Lent.")
    thread.run("a")
    thread.state["name"] = "Grace"
    thread.run("b")

    asked = [index for index, each in enumerate(thread.messages) if each["role"] == "user"]
    del thread.messages[asked[kept] + 1 :]
    thread.run()

    expected = (
        {"name": "Grace", "loans": ["Emma", "Dracula"]} if kept else {"name": "Ada", "loans": ["Dracula"]}
    )
    assert thread.state == expected


def test_the_fields_of_a_failed_turn_are_set_again(stack, thread):
    stack.script(Fail(400), "Hello.")
    assert thread.try_run("a").end["type"] == "RUN_ERROR"

    thread.run("b")

    assert stack.instructions == "Help Ada, who has []."


@pytest.mark.parametrize("failures", [1, 2])
@pytest.mark.parametrize("message", [None, "b"])
def test_the_changes_of_a_failed_turns_remembered_tools_are_kept(stack, thread, message, failures):
    stack.script(lend("Emma"), *[Fail(400)] * failures, "Lent.")
    thread.try_run("a")
    for _ in range(failures):
        if message is None:
            thread.cut_to_last_question()
        thread.try_run(message)

    assert thread.state == {"name": "Ada", "loans": ["Emma"]}


def test_an_app_that_forgets_a_failed_turn_forgets_its_changes(shared_stack, new_thread):
    manifest = {"name": "shop", "entrypoint": f"{APP}:desk", "context": f"{APP}:Member"}
    stack = shared_stack(manifest=manifest | {"durability": {"after_failure": "forget"}})
    thread = new_thread(stack=stack, state=dict(ADA))
    stack.script(lend("Emma"), Fail(400), "Hello.")
    thread.try_run("a")

    thread.run("b")

    assert thread.state == ADA


def test_a_message_that_waits_for_a_turn_does_not_undo_its_changes(stack, thread):
    pause = Pause()
    stack.script(Reply("It is ", pause, lend("Emma")), "Lent.", "Hello.")
    thread.try_run("a", abort_at="It is ")
    body = {"threadId": thread.id, "runId": "r", "messages": [*thread.messages, user("b")], "state": ADA}
    with pytest.raises(httpx2.ReadTimeout):
        stack.http.post("/ag-ui/shop", json=body, headers=stack.bearers["web"], timeout=0.3)
    pause.release()

    thread.messages = body["messages"]
    assert thread.run(runId="r") == "Hello."
    assert thread.state == {"name": "Ada", "loans": ["Emma"]}


@pytest.mark.parametrize("beside", [False, True])
def test_an_interrupt_comes_with_the_state_which_its_resume_can_change_back(stack, thread, beside):
    calls = lend("Emma"), Call("ask_member")
    stack.script(*([Reply(*calls)] if beside else calls), "Fine.")
    thread.run("a")
    assert thread.state == {"name": "Ada", "loans": ["Emma"]}

    thread.state["loans"] = []
    thread.run(resume=thread.resolved("Ulysses"))

    assert stack.context_of(thread) == thread.state == ADA


def test_the_state_at_an_approval_is_screened_and_has_the_calls_beside_it(stack, thread):
    stack.script(Reply(lend("Emma"), Call("waive", {"amount": 2})))
    thread.state["name"] = CARD
    put(stack, guardrail("modify", "llm_output"))

    thread.run("a")

    assert thread.state == {"name": "[CARD]", "loans": ["Emma"]}


def test_a_turn_whose_output_has_yet_to_pass_sends_no_state_at_its_interrupt(stack, thread):
    stack.script(Call("consult"), lend("Emma"), Call("waive", {"amount": 2}))

    thread.run("a")

    assert (len(thread.interrupts), thread.of_type("STATE_SNAPSHOT")) == (1, [])


def test_a_turn_that_is_cancelled_at_an_interrupt_keeps_the_state_that_was_shown(stack, thread):
    stack.script(lend("Emma"), Call("ask_member"), "Fine.")
    thread.run("a")

    thread.run("b", resume=thread.cancelled())

    assert thread.state == {"name": "Ada", "loans": ["Emma"]}


def test_a_state_that_no_turn_takes_gets_a_warning(stack, thread):
    stack.script("Noted.")
    thread.run("a")
    thread.run()
    assert thread.warnings == ""

    thread.state["name"] = "Grace"
    thread.run()

    assert "state was not set" in thread.warnings
    assert thread.state == ADA


def test_a_first_message_after_a_system_message_regenerates_from_its_own_context(stack, thread):
    stack.script(lend("Emma"), "Lent.", "Noted.", lend("Dracula"), "Lent.")
    thread.messages = [{"id": "0", "role": "system", "content": "Be brief."}]
    thread.run("a")
    thread.run("b")

    del thread.messages[2:]
    thread.run()

    assert thread.state["loans"] == ["Dracula"]


def test_a_resume_sets_only_what_the_client_has_changed(stack, thread):
    stack.script(lend("Emma"), Call("ask_member"), "Fine.")
    thread.run("a")
    [question] = thread.interrupts
    assert (question["reason"], question["message"]) == ("input_required", "Which title?")

    thread.state["name"] = "Grace"
    thread.run(resume=thread.resolved("Ulysses"))

    assert thread.state == {"name": "Grace", "loans": ["Emma"]}
    assert said_to_model(stack.requests[-1])[-1] == "Ulysses"


def test_an_agent_tool_that_fails_is_a_subagent_error_and_the_turn_goes_on(stack, thread):
    stack.script(Call("blurb", {"input": "Emma"}), Fail(400), "There is none.")

    assert thread.run("a") == "There is none."

    assert [each["code"] for each in thread.of_type("SUBAGENT_ERROR")] == ["failed"]


def test_an_approval_needs_its_own_permission(stack, thread):
    stack.script(Call("waive", {"amount": 2}))
    thread.run("a")

    assert thread.try_run(resume=thread.resolved(True)).thrown["status"] == 403
    assert stack.get(f"/api/v1/sessions/{thread.id}")["session"]["open_execution_id"]


def test_two_tokens_with_one_thread_id_never_mix(stack, thread, new_thread):
    stack.script("One.", "Two.", "Three.")
    other = new_thread(thread.id, state={"name": "Bob"}, headers=stack.bearers["other"])

    thread.run("a", runId="r1")
    other.run("b", runId="r1")
    assert said_to_model(stack.requests[-1]) == ["b"]
    other.messages = thread.messages
    other.run("c")

    assert other.session_id != thread.id
    assert len(stack.history(thread.id)) == 2


def test_tokens_that_begin_one_thread_id_at_once_get_a_session_each(stack, thread):
    stack.script(*["Noted."] * 3)
    body = {"threadId": thread.id, "runId": "r", "messages": [user("hi")], "state": ADA}

    with ThreadPoolExecutor() as pool:
        sent = [
            pool.submit(stack.http.post, "/ag-ui/shop", json=body, headers=each)
            for each in stack.bearers.values()
        ]

    assert len({each.result().headers["X-Session-ID"] for each in sent}) == 3
    assert list(map(said_to_model, stack.requests)) == [["hi"]] * 3


def test_an_app_that_keeps_no_context_gets_the_state_with_every_turn(shared_stack, new_thread):
    stack = shared_stack()
    thread = new_thread(stack=stack, state={"plan": "gold"})
    stack.script(*[Call("whoami"), "Done."] * 2)

    for message in "ab":
        thread.run(message)
        assert '"context":{"plan":"gold"}' in thread.shown[-2]
    assert thread.state == {"plan": "gold"}


@pytest.mark.parametrize("payload", [True, {"answer": True, "note": "Fine."}])
def test_a_workflows_runs_are_subagents_and_its_output_is_the_result(errand, payload):
    stack, thread = errand
    stack.script("A draft.")

    assert thread.run("write") == "A draft."
    assert [each["name"] for each in thread.of_type("SUBAGENT_STARTED")] == ["writer"]
    assert [each["reason"] for each in thread.interrupts] == ["confirmation"]
    thread.run(resume=thread.resolved(payload))

    assert thread.result == {"text": "A draft.", "publish": True}
    assert thread.of_type("CUSTOM") == []
    assert thread.shown[:-1] == ["write", "A draft."]


def test_a_workflows_run_that_was_approved_elsewhere_goes_on_as_the_same_subagent(errand):
    stack, thread = errand
    stack.script(Call("waive", {"amount": 2}), "A draft.")
    thread.run("write")
    [approval] = thread.interrupts

    answer_open_wait(stack, thread.execution_id, confirmed=True)
    thread.run(resume=thread.resolved())

    assert thread.shown == ["write", "waive", "Waived.", "A draft."]
    assert thread.messages[-1]["subagentRunId"] == approval["subagentRunId"]


def test_a_run_stays_open_through_a_short_timer(errand):
    _, thread = errand

    thread.run("1.5")

    assert thread.result == {"slept": 1.5}


def test_a_signal_is_an_interrupt_that_no_resume_can_answer(errand):
    stack, thread = errand
    thread.run("signal")

    thread.run(resume=thread.resolved("forged"))
    [waiting] = thread.interrupts
    assert waiting["reason"] == "agentengine:waiting"
    assert waiting["metadata"]["waiting_for"] == [{"kind": "signal", "name": "paid"}]
    stack.post(f"/api/v1/executions/{thread.execution_id}/signals/paid", amount=3)
    until(lambda: stack.execution(thread.execution_id)["status"] == "completed")
    thread.run(resume=thread.resolved())

    assert thread.result == {"paid": {"amount": 3}}


@pytest.mark.parametrize("kind", ["3600", "write"])
def test_cancelling_a_timer_or_a_question_cancels_the_turn(errand, kind):
    stack, thread = errand
    stack.script("A draft.")
    thread.run(kind)

    thread.run(resume=thread.cancelled())

    assert thread.end["outcome"] == {"type": "cancelled"}
    assert stack.execution(thread.execution_id)["status"] == "cancelled"


def test_a_question_that_has_expired_is_cancelled_to_get_the_rest_of_its_turn(errand):
    stack, thread = errand
    thread.run("hurry")
    assert "expiresAt" in thread.interrupts[0]
    until(lambda: stack.execution(thread.execution_id)["status"] == "completed")

    assert "expired" in thread.try_run(resume=thread.resolved()).thrown["message"]
    thread.run(resume=thread.cancelled())

    assert thread.result == {"answer": None}
