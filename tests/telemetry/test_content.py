"""Message content in spans: what is shown once it is switched on, and what never is."""

import base64
import json

import pytest

from agentengine._internal.errors import SetupError
from agentengine._internal.telemetry.content import CONTENT_VARIABLE, is_captured
from agentengine_testing import Call, Hosted, Reply
from tests.policies.rules import CARD, agree, guardrail, put, review
from tests.support.stack import API_KEY
from tests.telemetry.collector import named

ENV = {CONTENT_VARIABLE: "true"}
IBAN = "PT50000201231234567890154"


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def messages(spans, direction):
    """Those of each real model call, in order."""
    chats = sorted(named(spans, "chat scripted"), key=lambda span: span.raw.start_time_unix_nano)
    real = [span for span in chats if not span.attributes["agentengine.replayed"]]
    return [json.loads(span.attributes.get(f"gen_ai.{direction}.messages", "null")) for span in real]


def values(spans, name):
    (span,) = named(spans, name)
    return span.attributes.get("input.value"), span.attributes.get("output.value")


def sent(spans):
    return b"".join(span.raw.SerializeToString() for span in spans).decode(errors="replace")


def test_the_turn_its_model_calls_and_its_tools_have_their_content(workflows, collector):
    workflows.script("Hello.", Call("stock", {"item": "hats"}, id="call_1"), "We have 3.")
    first = workflows.invoke("Hi.", user_id="ada")
    turn = workflows.invoke("Any hats?", user_id="ada", session_id=first["session_id"])
    spans = collector.of_ended_turn(turn["execution_id"], "count")

    assert values(spans, "invoke_workflow shop") == ("Any hats?", "We have 3.")
    assert values(spans, "execute_tool stock") == ('{"item": "hats"}', "3 of hats")
    assert values(spans, "count") == ('{"item":"hats"}', None)
    error = json.loads(named(spans, "query")[0].attributes["agentengine.sdk.error"])
    assert error == {"message": "slow", "data": {"item": "hats"}}
    call = {"type": "tool_call", "id": "call_1", "name": "stock", "arguments": {"item": "hats"}}
    assert messages(spans, "input")[1] == [
        text("user", "Hi."),
        text("assistant", "Hello."),
        text("user", "Any hats?"),
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "response": "3 of hats"}]},
    ]
    assert messages(spans, "output") == [
        [{"role": "assistant", "parts": [call], "finish_reason": "tool_call"}],
        [text("assistant", "We have 3.") | {"finish_reason": "stop"}],
    ]
    for span in named(spans, "chat scripted"):
        assert json.loads(span.attributes["gen_ai.system_instructions"]) == text("", "Serve.")["parts"]
    for name in ("invoke_workflow shop", "chat scripted", "execute_tool stock"):
        attributes = named(spans, name)[0].attributes
        assert (attributes["user.id"], attributes["session.id"]) == ("ada", turn["session_id"])


@pytest.mark.parametrize("stage", ["llm_input", "llm_output", "tool_input", "tool_output"])
def test_what_a_policy_modifies_at_any_stage_is_modified_in_every_span(workflows, collector, stage):
    put(workflows, guardrail("modify", stage))
    workflows.script(Reply(f"Trying {CARD}.", Call("stock", {"item": CARD})), f"Used {CARD}.")
    spans = collector.of_ended_turn(workflows.invoke(f"Use {CARD}.")["execution_id"], "count")
    assert values(spans, "invoke_workflow shop") == ("Use [CARD].", "Used [CARD].")
    assert values(spans, "execute_tool stock")[1] == "3 of [CARD]"
    assert CARD not in sent(spans)


@pytest.mark.parametrize("stage", ["llm_input", "llm_output", "tool_input", "tool_output"])
def test_what_a_policy_blocks_is_in_no_span(workflows, collector, stage):
    put(workflows, guardrail("block", stage))
    workflows.script(Call("stock", {"item": f"nearby {CARD}"}))
    turn = workflows.invoke(f"nearby {CARD}")
    assert turn["error_code"] == "policy_denied"
    spans = collector.of_ended_turn(turn["execution_id"])
    assert named(spans, "chat scripted") and "nearby" not in sent(spans)


def test_a_held_response_is_in_no_span(workflows, collector):
    put(workflows, review())
    workflows.script("A risky plan.")
    turn = workflows.invoke("Go.")
    while turn["status"] == "suspended":
        turn = workflows.resume(turn, agree(turn))
    assert turn["response"] == "A risky plan."
    spans = collector.of_ended_turn(turn["execution_id"], runs=3)
    assert messages(spans, "input") == [[text("user", "Go.")]] and "plan" not in sent(spans)


def test_redact_fields_are_hidden_wherever_they_appear_and_in_later_turns(workflows, collector):
    workflows.script(Call("transfer", {"iban": IBAN, "amount": 5}), f"Sent to {IBAN}.")
    spans = collector.of_ended_turn(workflows.invoke(f"Pay {IBAN}.")["execution_id"], "bank")
    assert values(spans, "execute_tool transfer") == ('{"iban":"[REDACTED]","amount":5}', "[REDACTED]")
    assert values(spans, "invoke_workflow shop") == ("Pay [REDACTED].", "Sent to [REDACTED].")
    assert IBAN not in sent(spans).upper()

    workflows.script(Call("transfer", {"iban": IBAN, "amount": 5}), "Sent.", "Yes.")
    later = workflows.invoke("Sure?", session_id=workflows.invoke("Pay the rent.")["session_id"])
    spans = collector.of_ended_turn(later["execution_id"])
    assert len(messages(spans, "input")[0]) == 5 and IBAN not in sent(spans).upper()


def test_text_that_a_guardrail_withholds_is_shown_only_as_the_answer_of_a_completed_turn(
    workflows, collector
):
    workflows.script(Reply("An aside.", Call("stock", {"item": "hats"})), "A rude word.", "A kind word.")
    spans = collector.of_ended_turn(workflows.invoke("guarded")["execution_id"])
    assert values(spans, "tact") == ('{"words":["[REDACTED]","[REDACTED]","[REDACTED]"],"length":12}', None)
    assert len(messages(spans, "input")[1]) == 4
    assert "rude" not in sent(spans) and "aside" not in sent(spans)

    spans = collector.of_ended_turn(workflows.invoke("guarded")["execution_id"])
    assert values(spans, "invoke_workflow shop") == ("guarded", "A kind word.")


def test_a_rejected_result_a_secret_and_encrypted_reasoning_are_in_no_span(workflows, collector):
    workflows.script(Reply(Call("recipe"), Call("read_key"), reasoning="Let me see."), "Done.")
    spans = collector.of_ended_turn(workflows.invoke(f"My key is {API_KEY}")["execution_id"], "read")
    given = workflows.requests[1].body["input"]
    (encrypted,) = [item["encrypted_content"] for item in given if item.get("type") == "reasoning"]
    assert "open-sesame-42" in str(given)
    assert messages(spans, "output")[0][0]["parts"][0] == {"type": "reasoning", "content": "Let me see."}
    assert values(spans, "read") == ('{"key":"[redacted]"}', None)
    assert [each for each in (encrypted, "open-sesame-42", API_KEY, "herbs") if each in sent(spans)] == []


def test_a_secret_that_a_step_returns_stays_hidden_where_the_code_passes_it_on(workflows, collector):
    workflows.script("Done.")
    spans = collector.of_ended_turn(workflows.invoke("leaking")["execution_id"])
    assert messages(spans, "input") == [[text("user", "Use [REDACTED].")]]
    assert "open-sesame-42" not in sent(spans)


def test_a_secret_stays_hidden_where_the_model_repeats_it(workflows, collector):
    workflows.script(Call("read_key"), Call("stock", {"item": "open-sesame-42"}), "Try open-sesame-42 now.")
    spans = collector.of_ended_turn(workflows.invoke("Go.")["execution_id"], "count")
    assert values(spans, "invoke_workflow shop") == ("Go.", "Try [REDACTED] now.")
    assert "open-sesame-42" not in sent(spans)


def test_a_secret_that_a_policy_takes_out_of_a_result_is_not_stored(workflows):
    put(workflows, guardrail("modify", "tool_output", pattern="open-sesame-42"))
    workflows.script(Call("read_key"), "Done.")
    execution_id = workflows.invoke("Go.")["execution_id"]
    recording = str(workflows.get(f"/api/v1/executions/{execution_id}/recording"))
    assert "It is [CARD]." in recording and "open-sesame-42" not in recording


@pytest.mark.parametrize(("message", "inputs"), [("forbidden", []), ("uncensored", ["Censored."])])
def test_a_message_that_a_guardrail_stops_or_edits_is_in_no_span_though_the_turn_completes(
    workflows, collector, message, inputs
):
    workflows.script(*inputs)
    turn = workflows.invoke(message)
    assert turn["status"] == "completed", turn["error"]
    spans = collector.of_ended_turn(turn["execution_id"])
    assert messages(spans, "input") == [[text("user", each)] for each in inputs]
    assert message not in sent(spans)


def test_a_tool_of_an_agent_with_output_guardrails_gives_its_spans_no_data(workflows, collector):
    workflows.script(Call("stock", {"item": "hats"}), "A rude word.")
    spans = collector.of_ended_turn(workflows.invoke("guarded")["execution_id"], "count")
    assert values(spans, "count") == (None, None)


@pytest.mark.parametrize("rest", ['"}', '", "n": 1e999}', '", "n": "\\ud800"}', ""])
@pytest.mark.parametrize("is_hosted", [False, True])
def test_redact_fields_are_hidden_in_a_hosted_call_and_in_arguments_that_cannot_be_read(
    workflows, collector, is_hosted, rest
):
    arguments = f'{{"iban": "{IBAN}{rest}'
    if is_hosted:
        call = Hosted("mcp_call", server_label="billing", name="refund", arguments=arguments, output=IBAN)
        workflows.script(Reply(call, "Done."))
    else:
        workflows.script(Call("transfer", arguments), "Done.")
    turn = workflows.invoke("hosted" if is_hosted else "Pay.")
    assert turn["status"] == "completed", turn["error"]
    spans = collector.of_ended_turn(turn["execution_id"])
    assert messages(spans, "output")[0][0]["parts"][0]["type"] == "tool_call"
    assert IBAN not in sent(spans)


def test_a_disabled_trace_has_no_content_even_if_all_of_the_sdks_tracing_is_off(workflows, collector):
    workflows.script("One.", "Two.")
    spans = collector.of_ended_turn(workflows.invoke("switched_off")["execution_id"])
    assert messages(spans, "input") == [[text("user", "Shown.")], None]
    assert not named(spans, "job")


def test_spans_that_end_together_have_a_limit_on_their_data(workflows, collector):
    spans = collector.of_ended_turn(workflows.invoke("bulky")["execution_id"])
    assert ["input.value" in span.attributes for span in named(spans, "page")] == [True] * 20 + [False] * 80
    assert values(spans, "small") == ('{"lines":2}', None)


def test_a_runs_configuration_names_it_or_keeps_its_spans_or_content_out(workflows, collector):
    private = [Call("stock", {"item": "private"}), "private"]
    workflows.script("Shown.", *private, *private)
    spans = collector.of_ended_turn(workflows.invoke("configured")["execution_id"], "count")
    (run,) = named(spans, "named")
    assert [span.name for span in spans if span.parent == run.id] == ["chat scripted"]
    assert messages(spans, "input") == [[text("user", "One.")], None, None, None, None]
    assert [len(named(spans, name)) for name in ("count", "screen", "audit", "off", "under it")] == [
        1,
        0,
        0,
        0,
        0,
    ]
    assert "private" not in sent(spans)


def test_media_and_large_values_are_left_out_and_a_long_turns_spans_stay_bounded(workflows, collector):
    image = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" * 50_000).decode()
    calls = [Call("repeat", {"text": "é ", "times": 20_000})] * 12
    workflows.script(Call("repeat", {"text": "a ", "times": 200_000}), *calls, f"See {image[:4000]}")
    content = [{"type": "input_text", "text": "Look."}, {"type": "input_image", "image_url": image}]
    turn = workflows.post("/invoke", content=content)
    assert turn["status"] == "completed", turn["error"]
    spans = collector.of_ended_turn(turn["execution_id"])

    root = ("Look.\n[image]", "See data:image/png;base64,[3,978 characters are left out]")
    assert values(spans, "invoke_workflow shop") == root
    results = [span.attributes["output.value"] for span in named(spans, "execute_tool repeat")]
    assert results[0] == "[400,000 characters are left out]"
    assert results[1].startswith("é é ") and results[1].endswith(" [29,078 characters are left out]")
    last = messages(spans, "input")[-1]
    assert (last[0], last[-1]["role"]) == (text("user", "[Earlier messages are left out]"), "tool")
    assert max(span.raw.ByteSize() for span in spans) < 70_000


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("", False),
        ("False", False),
        ("NO_CONTENT", False),
        ("EVENT_ONLY", False),
        (" TRUE ", True),
        ("SPAN_ONLY", True),
        ("span_and_event", True),
    ],
)
def test_the_content_variable_takes_the_values_of_opentelemetrys_instrumentations(
    monkeypatch, value, expected
):
    monkeypatch.setenv(CONTENT_VARIABLE, value)
    assert is_captured() is expected


def test_any_other_value_of_the_content_variable_is_refused(monkeypatch):
    monkeypatch.setenv(CONTENT_VARIABLE, "yes")
    with pytest.raises(SetupError, match=f"{CONTENT_VARIABLE} is 'yes'.* Set it to true"):
        is_captured()
