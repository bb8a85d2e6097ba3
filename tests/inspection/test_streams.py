"""Tools' outputs and messages' ids in a stream, which are the same live and from the store."""

from agentengine_testing import Call, Pause, Reply
from tests.policies.rules import CARD, guardrail, put


def results(events):
    found = [each["metadata"] for each in events if each["chunk_type"] == "tool_result"]
    return [(each["tool_name"], each.get("output")) for each in found]


def test_a_result_has_its_output_unless_something_hides_it(stack):
    put(stack, guardrail("modify", "tool_output"))
    stack.script(
        Call("echo", {"text": ""}),
        Call("echo", {"text": f"card {CARD}"}),
        Call("ask_clerk", {"input": "?"}),
        "From the clerk.",
        Call("log_in", {"password": "hunter2"}),
        Call("diary", {"page": 0}),
        "Done.",
    )
    stream = stack.stream()
    stream.read_until(lambda _: len(results(stream.seen)) == 5)
    stack.open_gate("checked")

    assert results(stream.read_all()) == [
        ("echo", ""),
        ("echo", "card [CARD]"),
        ("ask_clerk", "From the clerk."),
        ("log_in", None),
        ("diary", None),
    ]
    assert results(stack.watch(stream.execution_id).read_all()) == results(stream.seen)


def test_many_outputs_come_from_the_store_after_any_cursor(stack):
    stack.script(
        Reply(*(Call("echo", {"text": f"{number} ", "times": 2000}) for number in range(20))), "Done."
    )
    stream = stack.stream()
    live = stream.read_all()

    assert len({output for _, output in results(live)}) == 20
    for place in (0, 22, 31, 39):
        assert results(stack.watch(stream.execution_id, live[place]["cursor"]).read_all()) == results(
            live[place + 1 :]
        )


def test_the_text_of_one_response_has_one_id_also_over_a_reset(stack):
    pause = Pause()
    stack.script(
        Reply("One.", Call("echo", {"text": "a"})), Reply("Lost", pause, cut=True), Reply("Two", ".")
    )
    stream = stack.stream()
    stream.read_text("One.Lost")
    pause.release()

    def ids(events):
        return [each["metadata"]["message_id"] for each in events if each["chunk_type"] in ("text", "reset")]

    first, *rest = ids(stream.read_all())
    assert "reset" in [each["chunk_type"] for each in stream.seen]
    assert ids(stack.watch(stream.execution_id).read_all()) == [first, *set(rest)]
