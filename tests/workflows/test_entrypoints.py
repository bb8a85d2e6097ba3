"""A workflow's input and output, its session, its failures and retries, and what it is refused."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentengine._internal.errors import SetupError
from agentengine.v1 import agent_service_pb2 as api
from agentengine_adapter.loader import _entrypoint_in
from agentengine_adapter.workflow import Workflow
from agentengine_testing import Call, Fail, Reply
from tests.apps.turns import failure
from tests.support.media import png
from tests.support.stack import Stack, text_of, until
from tests.workflows.apps import entrypoints
from tests.workflows.stack import echo, output

MODULE = "entrypoints"
ORDER = {"item": "tea", "count": 2, "due": "2030-01-02"}


def test_input_and_output_go_by_their_annotations(stack):
    turn = stack.start("main", input=ORDER)

    assert output(turn) == {"text": "2 tea", "year": 2030}
    assert turn["response"] == '{"text":"2 tea","year":2030}'
    assert stack.execution(turn["execution_id"])["output"] == output(turn)
    assert output(stack.invoke('{"item": "tea", "count": 2, "due": "2030-01-02"}')) == output(turn)
    over_grpc = stack.grpc.Invoke(api.InvokeRequest(input_json='{"item": "tea", "due": "2031-01-01"}'))
    assert over_grpc.output_json == '{"text":"1 tea","year":2031}'
    assert [(each["role"], each["content"]) for each in stack.history(turn["session_id"])] == [
        ("user", turn["message_preview"]),
        ("assistant", turn["response"]),
    ]
    [app] = stack.get("/api/v1/apps")["apps"]
    assert app["is_workflow"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"input": {"item": "tea", "due": "soon"}}, "cannot take this for order (due: Input should be"),
        ({"message": "tea"}, "cannot take this for order (Input should be an object)"),
        ({}, "needs a value for order. Send it as input."),
    ],
)
def test_input_that_does_not_fit_fails_the_turn(stack, body, said):
    assert said in failure(stack.start("main", **body), "invalid_input")


def test_any_json_is_input_and_a_default_needs_none(stack):
    stack.use("as_given")

    for value in (0, False, "", None, [], {"a": [1.5]}, "null", '"quoted"', 2**63 + 1):
        assert output(stack.start(input=value)) == value
    assert output(stack.start()) == "default"
    assert output(stack.start(message="5", input=None)) == "5"
    assert "both message and input" in stack.http.post("/invoke", json={"message": "a", "input": 1}).text


def test_an_idempotency_key_covers_the_input(stack):
    stack.use("as_given")

    def send(value):
        return stack.http.post("/invoke", json={"input": value}, headers={"Idempotency-Key": "in"}).json()

    assert send(1)["execution_id"] == send(1)["execution_id"]
    assert send(2)["code"] == "IDEMPOTENCY_CONFLICT"


def test_a_workflow_without_a_parameter_has_the_requests_context(stack):
    turn = stack.start("nothing", context={"name": "Ada"})

    assert (output(turn), turn["response"]) == (None, "")
    assert stack.watch(turn["execution_id"]).read_all()[0]["metadata"]["data"] == "Ada"
    assert output(stack.invoke("Start.")) is None
    assert "takes no input" in failure(stack.start(input=1), "invalid_input")


def test_an_image_reaches_the_workflow_as_items(stack):
    stack.echo()
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{base64.b64encode(png()).decode()}"}

    turn = stack.start("looking", content=[{"type": "input_text", "text": "What?"}, image])

    assert (output(turn), stack.requests[0].images) == ("re: What?", [png()])


def test_an_agent_has_output_only_with_an_output_type_and_takes_no_input(stack):
    stack.use("typed_agent")
    stack.script('{"response": {"text": "tea", "year": 2030}}', "Hello.")
    assert output(stack.invoke()) == {"text": "tea", "year": 2030}

    stack.use("writer")
    until(lambda: "is_workflow" not in stack.get("/api/v1/apps")["apps"][0])

    assert "output" not in stack.invoke()
    assert "only a workflow takes input" in stack.http.post("/invoke", json={"input": 1}).json()["error"]


def test_input_that_comes_during_the_deploy_of_a_workflow_waits_for_its_runtime(tmp_path):
    with Stack(tmp_path, manifest={"name": "shop"}) as stack, ThreadPoolExecutor(1) as pool:
        stack.services.kill("runtime")
        until(lambda: not stack.services.is_ready())
        turn = pool.submit(stack.post, "/invoke", input=ORDER)

        stack.write_manifest({"name": "shop", "entrypoint": f"{entrypoints.__name__}:main"})
        stack.restart("toolpod")

        assert output(turn.result()) == {"text": "2 tea", "year": 2030}


def two(first, second): ...


def yielding():
    yield


def untyped(lock: SetupError): ...


def unknown(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (two, "two also needs second"),
        (yielding, "a generator has no single result"),
        (untyped, "has no JSON form"),
        (unknown, "annotations cannot be read"),
    ],
)
def test_a_function_that_no_request_could_call_is_refused_at_load(function, said):
    with pytest.raises(SetupError, match=f"^here: .*{said}"):
        Workflow(function, "here")


@pytest.mark.parametrize(("given", "meant"), [("", "main"), ("mian", "main"), ("refuse", "refused")])
def test_a_mistyped_entrypoint_suggests_the_function(given, meant):
    with pytest.raises(SetupError, match=rf"Did you mean {entrypoints.__name__}:{meant}\?"):
        _entrypoint_in(entrypoints, given, "here")


@pytest.mark.parametrize("is_cut", [False, True])
def test_the_engines_session_is_committed_with_each_turn(stack, is_cut):
    stack.use("chat")
    stack.script(
        Call("lookup", {"item": "a"}, "same"), "One.", "Lost.", Call("lookup", {"item": "b"}, "same")
    )
    stack.script("Two.", "Three.", "Four.")
    if is_cut:
        stack.cut_everywhere()
    first = stack.invoke("one")

    def send(message):
        return stack.invoke(message, session_id=first["session_id"])

    assert output(first) == 4
    assert "after the run" in failure(send("fail"), "agent_error")
    assert output(send("two")) == 8
    assert stack.requests[-1].user_messages == ["one", "two"]
    assert stack.requests[-1].tool_outputs == ["value of a", "value of b"]
    assert output(stack.invoke("three", session_id=stack.branch(first["session_id"]))) == 10
    assert output(send("clear")) == 0
    assert output(send("undo")) == ["assistant", "user"]
    assert output(send("four")) == 4
    assert stack.requests[-1].user_messages == ["undo", "four"]


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_streamed_run_goes_on_through_its_approvals(stack, is_cut):
    stack.script(Call("pay", {"amount": 1}), Call("pay", {"amount": 2}), "Paid once.")
    if is_cut:
        stack.cut_everywhere()

    turn = stack.resume(stack.start("streaming_through_approvals"))
    turn = stack.resume(turn, {turn["interrupts"][0]["id"]: {"confirmed": False}})

    names, *rest = output(turn)
    assert names == [*["tool_called", "tool_output"] * 2, "message_output_created"]
    assert rest[:3] == ["Paid once.", [], True]
    assert stack.ran() == ["pay 1"]
    roles = [each["role"] for each in stack.history(turn["session_id"])]
    assert roles == ["user", *["assistant", "tool"] * 2, "assistant"]


def test_cancelling_a_streamed_run_withdraws_its_approval(stack):
    stack.script(Call("pay", {"amount": 1}))
    turn = stack.start("streaming_through_approvals", input=True)
    assert len(turn["interrupts"]) == 1

    stack.signal(turn, "cancel")

    assert output(stack.ended(turn))[1:4] == [None, [], True]
    assert stack.statuses(turn, "run") == [("cashier#0", "cancelled")]
    assert stack.ran() == []


def test_a_retry_repeats_only_what_failed(stack):
    stack.script(echo, Reply("Half", cut=True), Fail(400), echo)
    turn = stack.start("failing")
    assert "Step 'flaky'" in failure(turn, "agent_error")

    stack.open_gate("up")
    failure(stack.retry(turn["execution_id"]), "llm_invocation_failed")
    assert stack.statuses(turn, "run")[-1] == ("writer#1", "failed")
    turn = stack.retry(turn["execution_id"])

    assert output(turn) == ["re: first", "up", "re: last"]
    assert (stack.inputs().count("first"), stack.ran()) == (1, ["flaky up"] * 2)
    assert stack.statuses(turn, "run") == [("writer#0", "completed"), ("writer#1", "completed")]
    assert text_of(stack.watch(turn["execution_id"]).read_all(), "run:writer#1") == "re: last"


def test_a_retry_is_refused_once_the_code_has_acted_on_the_error(stack):
    turn = stack.start("compensating")

    refused = stack.http.post(f"/api/v1/executions/{turn['execution_id']}/retry")

    assert "the app's code has acted on that error" in refused.json()["error"]
    assert stack.ran() == ["flaky up", "note refunded"]


@pytest.mark.parametrize(
    ("what", "said"),
    [
        ("run", "run:writer#1/model:0 instead, which is the same call with other input"),
        ("step", "step:note#1 instead, which is the same call with other arguments"),
        ("question", "question#1 instead, which is the same call with another prompt"),
        ("skip", "does not ask for activity step:note#0 ('note')"),
        ("raise", "and raises KeyError instead"),
        ("return", "does not ask for activity step:note#0 ('note')"),
    ],
)
def test_code_that_diverges_fails_before_any_new_effect(stack, what, said):
    stack.echo()
    turn = stack.start("varying", input=what)
    before = stack.ran(), stack.inputs(), stack.statuses(turn, "run", "step")

    error = failure(stack.answer(turn, "yes"), "nondeterministic")

    assert said in error and "durable.now()" in error
    assert (stack.ran(), stack.inputs(), stack.statuses(turn, "run", "step")) == before


@pytest.mark.parametrize(
    ("what", "code", "said"),
    [
        (
            "file",
            "unsupported_configuration",
            "outside the turn, so a replay would add each item to it again",
        ),
        ("shared", "unsupported_configuration", "it was made outside this turn"),
        ("own class", "unsupported_configuration", "Use durable.session()"),
        ("response id", "unsupported_configuration", "pass session=durable.session()"),
        ("model", "unsupported_configuration", "make the call in a @durable.step"),
        ("run_sync", "unsupported_configuration", "use `await Runner.run`"),
        ("thread", "unsupported_configuration", "For a thread, use asyncio.to_thread"),
        ("secret", "unsupported_configuration", "its output holds the value of OPENAI_API_KEY"),
        ("object", "agent_error", "which has no JSON form"),
        ("terminal", "agent_error", "await durable.ask"),
        ("exit", "agent_error", "The workflow 'refused' raised SystemExit: 3"),
        ("large", "too_large", "The workflow's output is 200,002 bytes"),
    ],
)
def test_workflow_code_that_cannot_be_durable_fails_and_says_what_to_write(stack, what, code, said):
    stack.echo()

    assert said in failure(stack.start("refused", input=what), code)
    assert len(stack.requests) == (what == "response id")
