"""agent.yaml, as people really save and type it."""

import pytest

from agentengine._internal.config import schedules
from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.errors import SetupError

ENTRYPOINT = "entrypoint: main:app\n"

FULL = """\
entrypoint: claims.main:app
context: claims.main:Customer
tools:
  pay: {needs_approval: yes, on_unknown_outcome: fail, timeout: 30, redact_fields: [iban, no]}
  look_up:
name: café
version: 1.10
framework: openai-agents
features: {memory: true, durable_workflow: true, guardrails: false}
durability:
  max_turns: 20
  on_changed_agent: continue
  after_failure: forget
  wait_timeout_seconds: 0.5
  history_turns: 3
  reasoning: keep
  model_retry_seconds: 0
  summarize_after_tokens: 100000
runtime_env: [REGION]
mcp:
  servers:
    docs:
      url: ${DOCS_URL}/mcp
      headers: {X-Api-Version: 2026-01-01, X-Account: 0123}
      allowed_tools: [search, no]
      auth: {type: bearer_env, token_env: DOCS_TOKEN}
sandboxes:
  agent: {secrets: [OPENAI_*]}
  tool:
    secrets: [DOCS_TOKEN]
    network: {egress_mode: allow_list, egress: [{fqdn: "*.example.com", ports: [443]}]}
scaling: {replicas: 2}
agent_card: {summary: Claims}
required_secrets: [OPENAI_API_KEY]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my app").mkdir()
    return tmp_path / "my app"


@pytest.fixture
def load(folder):
    def load(text):
        (folder / "agent.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_manifest(folder)

    return load


@pytest.mark.parametrize("text", [FULL, "\ufeff" + FULL.replace("\n", "\r\n"), "---\n" + FULL.rstrip()])
def test_every_key_is_read_as_it_was_written(load, text):
    manifest = load(text)
    assert (manifest.entrypoint, manifest.name, manifest.version) == ("claims.main:app", "café", "1.10")
    assert manifest.memory_on
    assert manifest.context == "claims.main:Customer"
    assert dict(manifest.tool_settings("pay")) == {
        "needs_approval": True,
        "on_unknown_outcome": "fail",
        "timeout": 30,
        "redact_fields": ["iban", "no"],
    }
    assert manifest.tool_settings("look_up") == manifest.tool_settings("not listed")
    assert not manifest.tool_settings("look_up").needs_approval
    assert dict(manifest.durability) == {
        "max_turns": 20,
        "on_changed_agent": "continue",
        "after_failure": "forget",
        "wait_timeout_seconds": 0.5,
        "history_turns": 3,
        "reasoning": "keep",
        "model_retry_seconds": 0,
        "summarize_after_tokens": 100_000,
    }
    server = manifest.mcp.servers["docs"]
    assert server.headers == {"X-Api-Version": "2026-01-01", "X-Account": "0123"}
    assert (server.allowed_tools, server.auth.token_env) == (["search", "no"], "DOCS_TOKEN")
    assert manifest.granted_secrets == ["OPENAI_*", "DOCS_TOKEN"]
    assert (manifest.contents["version"], manifest.contents["scaling"]) == ("1.10", {"replicas": 2})
    assert manifest.warnings == []


def test_an_empty_section_counts_as_absent(load):
    empty = load(
        ENTRYPOINT + "name:\ndurability:\nruntime_env:\nmcp:\n  servers:\nsandboxes: {tool: {}, agent: }\n"
    )
    assert empty.model_dump() == load(ENTRYPOINT).model_dump()
    assert (empty.durability.max_turns, empty.durability.on_changed_agent) == (10, "fail")
    assert not empty.memory_on


@pytest.mark.parametrize(
    ("written", "app", "agent"), [("", False, True), ("fail", False, False), ("continue", True, True)]
)
def test_the_default_for_a_changed_agent_depends_on_the_entrypoint(load, written, app, agent):
    durability = load(f"{ENTRYPOINT}durability:\n  on_changed_agent: {written}").durability
    assert [durability.continues_on_changed_agent(is_app) for is_app in (True, False)] == [app, agent]


def test_an_empty_list_of_allowed_tools_allows_none(load):
    servers = "mcp: {servers: {a: {url: 'https://a', allowed_tools: []}, b: {url: 'https://b'}}}"
    assert [server.allowed_tools for server in load(ENTRYPOINT + servers).mcp.servers.values()] == [[], None]


@pytest.mark.parametrize(
    ("keys", "transport"),
    [
        ("url: 'https://a'", "streamable_http"),
        ("url: 'https://a', type: http", "streamable_http"),
        ("url: 'https://a', transport: sse", "sse"),
        ("command: npx, args: [--port, 80], env: {DEBUG: true}", "stdio"),
        ("command: npx, type: stdio", "stdio"),
    ],
)
def test_an_mcp_server_is_written_as_for_other_clients(load, keys, transport):
    manifest = load(ENTRYPOINT + f"mcp: {{servers: {{a: {{{keys}}}}}}}")
    assert (manifest.mcp.servers["a"].effective_transport, manifest.warnings) == (transport, [])


@pytest.mark.parametrize(
    ("written", "asked"),
    [
        ("always", ["find", "lend"]),
        ("true", ["find", "lend"]),
        ("never", []),
        ("[lend]", ["lend"]),
        ("{lend: always, find: false}", ["lend"]),
        ("{always: {tool_names: [lend]}, never: {tool_names: [find]}}", ["lend"]),
        ("{always: [lend]}", ["lend"]),
    ],
)
def test_require_approval_takes_the_forms_of_the_sdk(load, written, asked):
    server = load(ENTRYPOINT + SERVER + f"      require_approval: {written}").mcp.servers["a"]
    assert list(filter(server.needs_approval, ["find", "lend"])) == asked


def test_anchors_and_merges_work(load):
    manifest = load(
        ENTRYPOINT + "x-usual: &usual {url: 'https://a', timeout_seconds: 5}\n"
        "mcp:\n  servers:\n    a: *usual\n    b:\n      url: https://b\n      <<: *usual\n"
    )
    servers = [(server.url, server.timeout_seconds) for server in manifest.mcp.servers.values()]
    assert servers == [("https://a", 5), ("https://b", 5)]
    assert manifest.warnings == []


def test_an_unknown_key_gets_a_warning_that_names_the_nearest(load, folder):
    assert load(ENTRYPOINT + "durability:\n  max_turn: 3\n").warnings == [
        f"{folder}/agent.yaml, line 3: durability.max_turn is not a known key. The nearest is max_turns."
    ]


def test_a_key_that_lacks_its_section_gets_a_warning_that_names_the_section(load):
    [warning] = load(ENTRYPOINT + "reasoning: keep").warnings
    assert warning.endswith("line 2: reasoning is not a known key. Indent it under `durability:`.")


def test_a_tool_listed_under_the_agent_sandbox_gets_a_notice(load):
    [notice] = load(ENTRYPOINT + "sandboxes: {agent: {tools: [search]}}").warnings
    assert "lists search. Like every tool, they run in the tool pod." in notice


SERVER = "mcp:\n  servers:\n    a:\n      url: https://a\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("durability:\n\tmax_turns: 3", "line 3: there is a tab"),
        ("name: a\n\nname: b", "line 4: name is already set on line 2"),
        ("durability:\n  max_turns: many", "line 3: durability.max_turns should be a whole number"),
        ("durability:\n  max_turns: yes", "line 3: durability.max_turns should be a whole number"),
        ("durability:\n  max_turns: 0", "line 3: durability.max_turns should be greater than or equal to 1"),
        ("durability:\n  max_turns:3", "line 2: durability should be a section"),
        ("durability: {on_changed_agent: go}", "on_changed_agent should be 'fail' or 'continue'"),
        ("durability: {after_failure: yes}", "after_failure should be 'remember' or 'forget'"),
        ("context: Customer", "line 2: context should be module:class"),
        ("context: main.py:Customer", "line 2: context should be module:class"),
        ("tools: [pay]", "line 2: tools should be a section"),
        ("tools:\n  pay:\n  needs_approval: true", "line 4: tools.needs_approval should be a section"),
        ("tools:\n  pay:\n    need_approval: true", "line 4: tools.pay.need_approval is not a known key"),
        ("tools: {pay: {needs_approval: always}}", "tools.pay.needs_approval should be true or false"),
        ("tools: {pay: {redact_fields: iban}}", "tools.pay.redact_fields should be a list"),
        ("tools: {pay: {timeout: 30s}}", "tools.pay.timeout should be a number in digits alone"),
        ("runtime_env: A, B", "line 2: runtime_env should be a list"),
        ("runtime_env:\n  - A\n  - KEY=hunter2", "line 4: runtime_env[1] should be a variable's name"),
        ("memory: sometimes", "line 2: memory should be true or false"),
        ("framework: langgraph", "line 2: framework should be openai-agents"),
        ("name: “claims”", "line 2: a value is in curly quotes"),
        ("durability:\n\xa0\xa0max_turns: 3", "line 3: there is a no-break space"),
        ("name:\xa0claims\nversion: 1", "line 2: there is a no-break space"),
        ("durability:\n  max_turns:\xa03\n  history_turns: 1", "line 3: there is a no-break space"),
        ("description: claims\xa0", "line 2: there is a no-break space"),
        ("durability: {max_turns:3}", "line 2: something inside { } is not `key: value`"),
        ("durability: {wait_timeout_seconds: 1,5}", "line 2: something inside { }"),
        ("durability:\n  max_turns: 1.000", "line 3: durability.max_turns should be a whole number"),
        (SERVER + "      headers: {Key: a,hunter2}", "line 6: something inside { }"),
        (SERVER + "      allowed_tools:\n      - a\n       - b", "line 7: the next item is indented"),
        ("durability:\n  <<: usual", "line 3: << takes the anchor of a section"),
        ("x-a: &usual 1\nx-b: &usual 2", "line 3: an earlier anchor has this name"),
        ("```", "line 2: a backtick begins a line"),
        ("mcp: {servers: {a: {timeout_seconds: 1}}}", "line 2: mcp.servers.a has no url and no command"),
        (SERVER + "      command: npx", "line 5: mcp.servers.a has `url`, which a stdio server does not"),
        (SERVER + "      env: {A: b}", "line 6: mcp.servers.a has `env`, which a streamable_http server"),
        (SERVER + "      transport: ws", "line 6: mcp.servers.a.transport should be 'streamable_http'"),
        (SERVER + "      require_approval: lend", "line 6: mcp.servers.a.require_approval should be always"),
        (SERVER + "      require_approval: {always: [a], never: [a]}", "has a under both always and never"),
        (SERVER + "      require_approval: {always: {names: [a]}}", "should list tools by name"),
        (SERVER + "      requireApproval: always", "line 6: mcp.servers.a.requireApproval is not a known"),
        (SERVER + "      blocked_tool: [a]", "Write require_approval, allowed_tools or blocked_tools"),
        (SERVER + "      needs_approval: true", "needs_approval is not a known key, so it limits nothing"),
        (SERVER + "      disallowed_tools: [a]", "disallowed_tools is not a known key, so it limits nothing"),
        (SERVER + "      auth: {type: oauth}", "line 6: mcp.servers.a.auth.type is oauth, and interactive"),
        (SERVER + "      auth: {type: bearer_env}", "auth has type bearer_env, and lacks token_env"),
        (SERVER + "      auth: {token_env: A}", "line 6: mcp.servers.a.auth has no type"),
        (SERVER + "      headers: {Key: [hunter2]}", "line 6: mcp.servers.a.headers.Key should be one piece"),
        (SERVER + "      headers:\n        Key: 'hunter2\n", "line 7: this is not valid YAML"),
        (SERVER + "      headers:\n        Key: *hunter2\n", "line 7: a value that begins with *"),
        ("name: !!python/object/apply:os.getcwd []", "line 2: a value begins with a character that YAML"),
        ("config:\n  since: 2026-13-45", "line 3: a date or number is not valid"),
        ("---\nname: b", "line 2: a second document begins"),
        ("name: a\x1b", "line 2: there is a control character"),
        ("config: &self [*self]", "nests more than 100 levels"),
        pytest.param("config: " + "[" * 50_000, "nests more than 100 levels", id="deep"),
        pytest.param("#" * 300_000, "is 300,021 bytes, and the limit is 262,144", id="huge"),
    ],
)
def test_a_fault_is_named_with_its_place_and_no_value(load, folder, text, message):
    with pytest.raises(SetupError) as raised:
        load(ENTRYPOINT + text)
    assert str(raised.value).startswith(str(folder / "agent.yaml"))
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "entrypoint is missing"),
        ("entrypoint:", "line 1: entrypoint is missing"),
        ("entrypoint: main.py:app", "line 1: entrypoint should be module:attribute"),
        ("- entrypoint: main:app", "the file should be a section"),
        (ENTRYPOINT.encode("utf-16"), "line 1: this is not UTF-8"),
        (ENTRYPOINT.encode("utf-16-le"), "line 1: this is not UTF-8"),
        ((ENTRYPOINT + "name: café").encode("cp1252"), "line 2: this is not UTF-8"),
    ],
)
def test_a_file_that_is_no_manifest_is_refused(load, text, message):
    with pytest.raises(SetupError, match=message):
        load(text)


@pytest.mark.parametrize("shape", ["[{}]", "{{<<: [{}]}}"])
def test_an_alias_bomb_is_refused(load, shape):
    levels = [f"a{n + 1}: &a{n + 1} " + shape.format(", ".join([f"*a{n}"] * 9)) for n in range(20)]
    with pytest.raises(SetupError, match="more than 100,000 values"):
        load(ENTRYPOINT + "a0: &a0 {x: y}\n" + "\n".join(levels))


def test_an_alias_bomb_of_long_text_is_refused(load):
    with pytest.raises(SetupError, match="more than 1,000,000 characters"):
        load(f"{ENTRYPOINT}x-a: &a {'x' * 10_000}\nruntime_env: [{'*a, ' * 1000}]")


def test_only_the_first_of_very_many_unknown_keys_are_shown(load):
    assert len(load(ENTRYPOINT + "".join(f"key{number}: 1\n" for number in range(500))).warnings) == 20


@pytest.mark.parametrize(("saved", "meant"), [("policies.yml", "policies.yaml"), (".env.txt", ".env")])
def test_a_file_that_is_not_read_for_its_name_gets_a_warning(load, folder, saved, meant):
    (folder / saved).touch()
    assert load(ENTRYPOINT).warnings == [f"{folder / saved} is not read. Rename it to {meant}."]
    (folder / meant).touch()
    assert load(ENTRYPOINT).warnings == []


def test_a_manifest_under_another_name_is_pointed_out(folder):
    (folder / "Agent.yml").write_text(ENTRYPOINT)
    with pytest.raises(SetupError, match=r"Agent\.yml is not read\. Rename it to agent\.yaml"):
        load_manifest(folder)


def test_a_missing_manifest_says_how_to_get_one(folder):
    with pytest.raises(SetupError, match=r"no agent.yaml in .*my app.*--dir.*create.*dev up support:triage"):
        load_manifest(folder)


GIVEN = {"AGENTENGINE_ENTRYPOINT": "support:triage"}


def test_a_given_entrypoint_needs_no_file(folder):
    manifest = load_manifest(folder, GIVEN)
    assert (manifest.entrypoint, manifest.name, manifest.contents) == ("support:triage", None, {})
    assert manifest.entrypoint_source(folder) == folder


@pytest.mark.parametrize("entrypoint", [ENTRYPOINT, ""])
def test_a_given_entrypoint_replaces_only_that_key_of_the_file(folder, entrypoint):
    (folder / "agent.yaml").write_text(entrypoint + "tools: {pay: {needs_approval: true}}\nnaem: desk")
    manifest = load_manifest(folder, GIVEN)
    assert manifest.entrypoint == "support:triage"
    assert manifest.tool_settings("pay").needs_approval
    assert "naem is not a known key" in manifest.warnings[0]


def test_a_given_entrypoint_does_not_hide_a_misnamed_manifest(folder):
    (folder / "agent.yml").write_text("tools: {pay: {needs_approval: true}}")
    with pytest.raises(SetupError, match=r"Rename it to agent\.yaml"):
        load_manifest(folder, GIVEN)


def test_a_malformed_entrypoint_in_the_variable_is_refused(folder):
    with pytest.raises(SetupError, match="AGENTENGINE_ENTRYPOINT should be module:attribute"):
        load_manifest(folder, {"AGENTENGINE_ENTRYPOINT": "support.py:triage"})


SCHEDULE = "schedules:\n  - name: digest\n    cron: 0 6 * * *\n"


@pytest.mark.parametrize("text", ["'Close #12'", "'Close #12' #daily", ">-\n      Close #12"])
def test_a_schedules_message_may_hold_a_hash_in_quotes_or_in_a_block(load, text):
    assert load(f"{ENTRYPOINT}{SCHEDULE}    message: {text}").schedules[0].message == "Close #12"


def test_a_schedules_message_may_have_a_comment_after_it(load):
    assert load(f"{ENTRYPOINT}{SCHEDULE}    message: Close  # daily").schedules[0].message == "Close"


def test_a_schedule_is_read_and_reaches_the_engine_as_it_was_written(load):
    manifest = load(
        ENTRYPOINT + "schedules:\n"
        "  - {name: 007, cron: ' 0  6 * * mon ', timezone: europe/lisbon,\n"
        "     message: no, user_id: 012, x-note: a}\n"
        "  - {name: empty, cron: '* * * * * *', input: {}, context: }\n"
        "  - {name: falsy, cron: '* * * * *', input: false, context: {seat: 3}}\n"
        "  - name: typed\n    cron: 0 6 * * *\n"
        "    input: {1: [3, -2.5, True, null, {}], text: [NO, 007, 12:30, 2027-01-31, '3', .inf]}\n"
    )
    first, empty, falsy, typed = schedules.decode(schedules.encode(manifest.schedules))
    assert dict(first) == {
        "name": "007",
        "cron": "0 6 * * MON",
        "timezone": "Europe/Lisbon",
        "message": "no",
        "input": None,
        "user_id": "012",
        "context": {},
    }
    assert (empty.input, empty.context, empty.timezone) == ({}, {}, "UTC")
    assert (falsy.input, falsy.context) == (False, {"seat": 3})
    assert typed.input == {
        "1": [3, -2.5, True, None, {}],
        "text": ["NO", "007", "12:30", "2027-01-31", "3", ".inf"],
    }
    assert manifest.warnings == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schedules:\n  digest: {cron: 0 6 * * *}", "line 2: schedules should be a list"),
        ("schedules: [{name: a}]", "schedules[0].cron is missing"),
        ("schedules: [{name: hunter2 b, cron: 0 6 * * *}]", "schedules[0].name should be 1 to 64 letters"),
        ("schedules: [{name: a, cron: hunter2}]", "cron is not a cron expression (wrong number of fields)"),
        ("schedules: [{name: a, cron: 0 24 * * *}]", "cron is not a cron expression (bad hour). Give the"),
        ("schedules: [{name: a, cron: '0 0 12 * * ?'}]", "(bad day-of-week)"),
        ("schedules: [{name: a, cron: 0 0 30 2 *}]", "(bad day-of-month)"),
        ("schedules: [{name: a, cron: '0 0 */30 2 MON#5'}]", "cron matches no date"),
        ("schedules:\n  - name: a\n    cron: */5 * * * *", "line 4: a value that begins with *"),
        (SCHEDULE + "    timezone: Lisbon", "line 5: schedules[0].timezone is not a known time zone"),
        (SCHEDULE + "    timezone: America/New York", "Did you mean America/New_York?"),
        (SCHEDULE + "    timezone: GMT+1", "Use an IANA name"),
        (SCHEDULE + "    timezone: localtime", "Use an IANA name"),
        (SCHEDULE + "    time_zone: UTC", "time_zone is not a known key. The nearest is timezone."),
        (SCHEDULE + "    message: hunter2\n    input: {}", "line 6: schedules[0] has both message and input"),
        (
            SCHEDULE + "  - {name: digest, cron: 0 7 * * *}",
            "line 5: schedules has the same name in entries 1 and 2",
        ),
        (SCHEDULE + "    message: Close hunter2 #12", "line 5: schedules[0].message ends at its #"),
        (SCHEDULE + "    input: Post to #general", "line 5: schedules[0].input ends at its #"),
        (SCHEDULE + "    context: [hunter2]", "schedules[0].context should be a section"),
        (SCHEDULE + '    user_id: "hunter2\\n"', "schedules[0].user_id should be one line"),
        (SCHEDULE + "    input: [9007199254740993]", "input cannot be used: it holds an integer too large"),
        (SCHEDULE + '    input: "\\ud800"', "input has an escape that is not a whole character"),
    ],
)
def test_a_fault_in_a_schedule_is_named_with_its_place_and_no_value(load, text, message):
    with pytest.raises(SetupError) as raised:
        load(ENTRYPOINT + text)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)
