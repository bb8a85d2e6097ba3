"""A program that was written against a release works in every later one."""

import re

import pytest

from agentengine._internal.config.manifest import McpServer
from agentengine.client import Execution
from agentengine.v1 import agent_service_pb2 as api
from tests.promises.stores import RELEASES, releases
from tests.promises.surface import SNAPSHOT, differences, from_text, today
from tests.support.manual import PAGES, manual_page

PROMISED = from_text(SNAPSHOT.read_text())
# This default still holds, but it now follows from the other keys, which the outline cannot show. It has a
# test of its own below.
DEFAULT_TRANSPORT = 'removed from agent.yaml mcp servers: transport="streamable_http"'


@pytest.fixture(scope="module")
def offered():
    return today()


def test_nothing_that_was_promised_is_broken(offered):
    breaks, _ = differences(PROMISED, offered)
    assert not breaks, "\n".join(["This is a BREAK of users' programs. Keep the old form working:", *breaks])


@pytest.mark.parametrize("release", releases())
def test_nothing_that_a_release_promised_is_broken(offered, release):
    breaks, _ = differences(from_text((RELEASES / release / "surface.txt").read_text()), offered)
    breaks = [each for each in breaks if each != DEFAULT_TRANSPORT]
    assert not breaks, "\n".join([f"This BREAKS programs for {release}. Keep the old form working:", *breaks])


def test_an_mcp_server_with_only_a_url_still_uses_streamable_http():
    assert McpServer(url="https://example.com/mcp").effective_transport == "streamable_http"


def test_nothing_is_promised_by_accident(offered):
    _, additions = differences(PROMISED, offered)
    advice = "This is NEW, and breaks nothing. Make it private, or run `python -m tests.promises.surface`:"
    assert not additions, "\n".join([advice, *additions])


def test_the_manual_has_every_function_and_flag(offered):
    words = set(re.findall(r"[\w-]+", " ".join(map(manual_page, PAGES))))
    functions = {found[1] for name in offered if (found := re.search(r"(\w+)\(\)$", name))}
    flags = {
        found[0] for parts in offered.values() for part in parts if (found := re.match(r"--[\w-]+", part))
    }
    assert (functions | flags) - words == set()


@pytest.mark.parametrize(
    ("now", "breaks", "additions"),
    [
        ("g()", ["removed: f()"], ["added: g()"]),
        ("f()", ["removed from f(): a=1"], []),
        ("f()\n    a=1\n    b=2", [], ["added to f(): b=2"]),
        ("f()\n    a=1\n    b (required)", ["added to f(): b (required)"], []),
    ],
)
def test_a_break_is_told_from_an_addition(now, breaks, additions):
    assert differences(from_text("f()\n    a=1"), from_text(now)) == (breaks, additions)


def test_a_required_part_may_become_optional_but_not_the_reverse():
    required, optional = from_text("f()\n    a (required)"), from_text("f()\n    a=1")
    assert differences(required, optional) == ([], ["added to f(): a=1"])
    assert differences(optional, required) == (["removed from f(): a=1", "added to f(): a (required)"], [])
    assert differences(required, from_text("f()\n    ab=1"))[0] == ["removed from f(): a (required)"]


def test_the_client_takes_what_a_later_engine_adds():
    turn = Execution._from_proto(api.Execution(status=99, interrupts=[api.Interrupt(id="int_1")]))
    assert (turn.status, turn.to_dict()["status"], turn.interrupts[0].kind) == ("unknown",) * 3
