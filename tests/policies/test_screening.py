"""How a guardrail finds and replaces matches in text and in JSON."""

import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import TurnError
from engine_svc.policies.document import Guardrail
from engine_svc.policies.screening import Screener, StageGuardrails


def redacting(*patterns, **settings):
    config = {"match_patterns": [{"value": pattern} for pattern in patterns], "replacement_text": "#"}
    guardrail = Guardrail(name="test", action="modify", config=config)
    return Screener(StageGuardrails("tool_input", [guardrail]), EngineSettings(**settings))


@pytest.mark.parametrize(
    ("patterns", "text", "left"),
    [
        (["abc", "bcde", "c"], "xabcdey", "x#y"),
        (["école"], "L'ÉCOLE 🏫", "L'# 🏫"),
        ([r"\bx?"], "é x", "é #"),
        (["café"], r'{"at": "caf\u00e9"}', '{"at": "#"}'),
        ([r"\w+@\w+"], r'["to\nbob@home"]', r'["to\n#"]'),
        ([r'"pin":\d+'], r'{"a":"\n","pin":12}', r'{"a":"\n",#}'),
        ([r"\b12\b"], r'{"body":"{\"n\": \"a\\n12\"}"}', r'{"body":"{\"n\": \"a\\n#\"}"}'),
        ([r"\b12\b"], r'200 OK {"n": "a\n12"}', r'200 OK {"n": "a\n#"}'),
        ([r"\b12\b"], r"KeyError: 'a\xa012'", r"KeyError: 'a\xa0#'"),
        (["temp"], r"C:\temp", r"C:\#"),
        ([r"token=\S+"], '{"a":"token=abc","b":12,"c":"paid"}', '{"a":"#","b":12,"c":"paid"}'),
        (["^drop"], '["drop it", "a drop"]', '["# it", "a drop"]'),
        (["12"], '{"a":"12","b":12}', '{"a":"#","b":#}'),
        (["a"], "[" * 100_000 + "a", "[" * 100_000 + "#"),
        (["(a+)+$"], "a" * 100_000 + "!", "a" * 100_000 + "!"),
        # These patterns are too large to be combined into one search.
        ([rf"{n}\pL{{200}}" for n in range(9)], "1" + "a" * 201, "#a"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_modify_guardrail_replaces_each_match_in_text_or_json(patterns, text, left):
    assert redacting(*patterns).text(text) == left


def test_only_the_string_values_of_arguments_are_redacted():
    given = b'{"12": [12, {"b": "a12"}], "c": null}'
    assert redacting("12").arguments(given) == b'{"12":[12,{"b":"a#"}],"c":null}'


@pytest.mark.parametrize(
    ("pattern", "text", "cause"),
    [
        ("a*b|a", "a" * 1_000_000, "took more than 0.05 s"),
        (r"\xc3\xa9|^\C", "é", "raised UnicodeDecodeError"),
    ],
    ids=["slow", "half a character"],
)
async def test_text_does_not_pass_a_guardrail_that_cannot_be_evaluated(pattern, text, cause):
    screening = redacting(pattern, policy_seconds=0.05 if len(text) > 1 else 60)
    with pytest.raises(TurnError, match=cause):
        await screening.run(len(text), lambda: screening.text(text), [])
