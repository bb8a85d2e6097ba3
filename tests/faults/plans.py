"""The kinds of turn. A message is `KIND NAME`, and the model does what that kind's plan says."""

from typing import NamedTuple

# These are short, so that a freeze past them is short too.
LEASE_SECONDS, STUCK_SECONDS = 3, 4
# These are small, so that a bad turn passes them at little cost.
MAX_CALLS, MAX_CONVERSATION_BYTES = 24, 2**20

CARD = "4929000011112222"
# Words that an agent's guardrail trips on, that a policy blocks, and that a policy holds for review.
FORBIDDEN, BLOCKED, HELD = "forbidden-word", "blocked-word", "held-word"

# An App, a plain Agent, and a function.
APPS = ("bank", "plain", "flow")
# How clients reach the engines.
APIS = ("grpc", "http")
# The plain agents' model, whose reasoning they keep.
THINKER = "thinker"
# The plain agents' one step.
STEP = "audit"
# The tools that may not run again when their pod is lost.
NOT_RERUNNABLE = ("charge", "pay", "wire")
# What the model asks `pay` for. An approver who edits the call gives another amount.
AMOUNT = 1
# The kind of turn whose tool never answers, so that its outcome is unknown and has to be settled by hand.
UNKNOWN = "unknown"


class Step(NamedTuple):
    """One model response. `research:KIND` asks the nested agent for a turn of that kind."""

    calls: tuple = ()
    word: str = ""


_INNOCENT_PLANS = {
    "chat": [Step()],
    "lookup": [Step(("lookup",)), Step()],
    "tools": [Step(("lookup", "lookup")), Step(("charge",)), Step()],
    "approval": [Step(("pay",)), Step()],
    "approvals": [Step(("pay", "lookup", "pay")), Step(("pay",)), Step()],
    "nested": [Step(("research:lookup", "research:tools")), Step()],
    "nested-approval": [Step(("research:approval", "pay")), Step()],
    UNKNOWN: [Step(("wire",)), Step()],
    "memory": [Step(("remember", "remember")), Step()],
    "redacted": [Step(("read_card",)), Step()],
    "redacted-file": [Step(("scan_card",)), Step()],
    "hosted-effect": [Step(("transfer_to_cashier",)), Step(("transfer_to_desk",)), Step()],
    "guarded": [Step(("transfer_to_clerk",)), Step(word=FORBIDDEN)],
    "late-failure": [Step(("charge", "lookup")), Step(("transfer_to_clerk",)), Step(word=FORBIDDEN)],
    "ticket": [Step(("transfer_to_teller",)), Step(("pay",)), Step(("transfer_to_desk",)), Step()],
    "review": [Step(("charge",), HELD), Step()],
    "blocked": [Step(("lookup",)), Step(word=BLOCKED)],
}

# The timeout of the tools that hang, and the size of one of the results that are too large together.
HANG_SECONDS, BULK_BYTES = 1, MAX_CONVERSATION_BYTES // 16
# The exit status of a runtime that a poison turn has killed.
POISON_EXIT_STATUS = 86
_TO_BAD_TOOLS = Step(("transfer_to_intern",))
# The turns that are faults themselves. Every other turn is innocent.
BAD_PLANS = {
    "segfault": [_TO_BAD_TOOLS, Step(("segfault",)), Step()],
    "fork": [_TO_BAD_TOOLS, Step(("fork",)), Step(("fork",)), Step()],
    "hold-gil": [_TO_BAD_TOOLS, Step(("hold_gil",)), Step()],
    # There are more calls than the app's two pods take at once.
    "hang": [_TO_BAD_TOOLS, Step(("hang",) * (2 * MAX_CALLS + 2)), Step()],
    "flood": [_TO_BAD_TOOLS, Step(("bulk",) * 150), Step()],
    "kill-runtime": [Step(("transfer_to_killer",)), Step()],
    "block-runtime": [Step(("transfer_to_blocker",)), Step()],
}
# An innocent turn that records nothing for as long as a bad one runs, with calls in the workers that it hits.
BYSTANDER = "bystander"
PLANS = _INNOCENT_PLANS | BAD_PLANS | {BYSTANDER: [_TO_BAD_TOOLS, Step(("linger", "linger")), Step()]}

# These need a policy on the model's output, under which no text streams, so it is not always in force.
SCREENED = ("review", "blocked")

# The function's kinds of turn. The first is one run by the plan of that name, on the session's conversation.
WORKFLOWS = ("lookup", "fan-out", "sleeps", "signals", "questions", "busy-approval")
# The name of every signal, and the data of the one that is sent once all the others are acknowledged.
SIGNAL, LAST_SIGNAL = "item", "last"
# What a workflow notes in place of a signal or an answer that did not come in time.
TIMED_OUT = "timed out"
# The function's schedule. Its turns are of the kind `tick`, and belong to a user of the same name.
TICK, TICK_SECONDS = "tick", 2
# Once a file has this name, the next tick's turn waits for ever for a signal of this name.
STOP = "stop"


def kinds_of(app):
    """The innocent kinds. Only the plain agents have a teller and a cashier."""
    if app == "flow":
        return list(WORKFLOWS)
    return [kind for kind in _INNOCENT_PLANS if kind not in ("ticket", "hosted-effect") or app == "plain"]


def policies(screening):
    def guardrail(name, action, stage, word):
        config = {"match_patterns": [{"type": "regex", "value": word}]}
        return {"name": name, "action": action, "stage_filter": [stage], "config": config}

    guardrails = [guardrail("cards", "modify", "tool_output", CARD)]
    if screening:
        guardrails.append(guardrail("holds", "require_review", "llm_output", HELD))
        guardrails.append(guardrail("blocks", "block", "llm_output", BLOCKED))
    return {"guardrails": guardrails}


def turn_of(name):
    """`t7/0.1` is the second call of turn t7's first response, and `t7/0.1/0.0` a call under that."""
    return name.partition("/")[0]


def name_of_tick(session_id):
    """The name of a tick's turn, from its session `sched_NAME_TIME_RANDOM`."""
    return "t" + session_id.removeprefix(f"sched_{TICK}_")
