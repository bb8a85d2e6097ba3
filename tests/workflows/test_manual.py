"""The guide's examples, read from its page and run as apps of their own, and a workflow's trace."""

from agentengine_testing import Call
from tests.support.manual import code_blocks
from tests.support.stack import until
from tests.telemetry.collector import Collector
from tests.workflows.stack import echo, output


def example(own_stack, folder, index, entrypoint, **settings):
    (folder / "app.py").write_text(code_blocks("workflows.md", "python")[index])
    return own_stack(manifest={"name": "shop", "entrypoint": f"app:{entrypoint}"}, **settings)


def test_the_research_example_runs_and_its_input_has_a_schema(own_stack, tmp_path):
    stack = example(own_stack, tmp_path, 0, "main")
    stack.script('{"questions": ["When?", "Where?"]}', echo, echo, echo)

    assert output(stack.post("/invoke", input="Tide tables")) == {
        "text": "re: re: When?\nre: Where?",
        "sources": 2,
    }
    assert stack.get("/api/v1/apps")["apps"][0]["input_schema"] == {"type": "string"}


def test_the_example_that_waits_completes_and_has_a_span_for_each_activity(own_stack, tmp_path):
    with Collector() as collector:
        env = f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.http_url}\nOTEL_BSP_SCHEDULE_DELAY=20\n"
        stack = example(own_stack, tmp_path, 1, "main", env=env)
        stack.script("Closed on Monday.")
        turn = stack.invoke("Opening hours")
        execution = f"/api/v1/executions/{turn['execution_id']}"

        stack.resume(turn, {turn["interrupts"][0]["id"]: {"answer": True}})
        stack.post(f"{execution}/skip-timer")
        stack.http.post(f"{execution}/signals/printed", json=40)

        assert output(stack.settled(turn["execution_id"])) == "Printed 40 copies."
        expected = [
            ("chat gpt-5.6-luna", "invoke_agent writer"),
            ("execute_tool send_to_printer", "attempt"),
            ("invoke_agent writer", "attempt"),
            *((wait, "invoke_workflow shop") for wait in ("question", "signal printed", "sleep")),
        ]
        until(lambda: len(first_time(collector, turn)) >= len(expected))
        assert first_time(collector, turn) == expected


def first_time(collector, turn):
    """The name of each activity's span that is no replay's, and of its parent once that has come too."""
    spans = {span.id: span for span in collector.trace_of(turn["execution_id"])}
    return sorted(
        (span.name, spans[span.parent].name)
        for span in spans.values()
        if span.attributes.get("agentengine.replayed") is False and span.parent in spans
    )


def test_the_example_of_a_workflow_tool_gives_the_model_the_users_answer(own_stack, tmp_path):
    stack = example(own_stack, tmp_path, 2, "desk")
    stack.script(Call("ask_for_branch"), "It will be there.")
    turn = stack.invoke("Reserve Emma")

    stack.resume(turn, {turn["interrupts"][0]["id"]: {"answer": "Harbour"}})

    assert stack.requests[-1].tool_outputs == ["Harbour"]
