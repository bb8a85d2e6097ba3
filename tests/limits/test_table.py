"""Each limit refuses what is past it, with small flags. `benchmarks/limits.py` times it at the defaults."""

import contextlib
import re

import pytest

from tests.limits.rig import Rig
from tests.limits.table import DEFAULTS, NOT_TRIED, ROWS
from tests.support.manual import manual_page

SMALL = {
    "max_message_bytes": 20_000,
    "max_content_bytes": 1_000_000,
    "max_tool_bytes": 30_000,
    "max_conversation_bytes": 80_000,
    "max_export_bytes": 50_000,
    "max_memory_bytes": 1000,
    "max_json_depth": 10,
    "max_agent_depth": 2,
    "max_signals": 6,
    "max_running_turns": 2,
    "max_queued_turns": 2,
    "max_turns_per_user": 2,
    "max_turn_bytes": 400_000,
    "max_watchers": 3,
    "max_held_bytes": 4_000_000,
    "max_mcp_pages": 3,
    "max_mcp_tools": 5,
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with contextlib.closing(Rig(tmp_path_factory.mktemp("app"), **SMALL)) as rig:
        yield rig


@pytest.mark.parametrize("row", [row for row in ROWS if row.quick], ids=lambda row: row.name)
def test_what_is_past_a_limit_is_refused_and_the_services_serve_on(rig, row):
    for size in row.sizes(rig.settings):
        rig.stack.reset()
        with row.prepared(rig, size) as attempt:
            outcome = attempt()
        assert re.search(row.refusal, outcome), (size, outcome)
        assert rig.stack.services.reap() == {}
    rig.check_serves()


def test_every_limit_that_has_a_flag_has_a_row_or_a_reason():
    manual = manual_page("configuration.md")
    tables = manual[manual.index("### Limits") : manual.index("### The engine's timers")]
    in_manual = {flag.replace("-", "_") for flag in re.findall(r"\| `--([\w-]+)` \|", tables)}
    flags = in_manual | {name for name in DEFAULTS if name.startswith("max_")}
    tried = {row.limit for row in ROWS if isinstance(row.limit, str)}

    assert flags - tried == set(NOT_TRIED)
