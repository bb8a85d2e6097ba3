"""One checker for each guarantee. Each reads a run's report, and yields its violations."""

import base64
import itertools
import json
import math
import re
from collections import Counter, defaultdict

from tests.faults import ticks, waits
from tests.faults.model import KEPT_REASONING, serials_in
from tests.faults.plans import BLOCKED, CARD, FORBIDDEN, HELD, PLANS, RERUNNABLE, STEP, turn_of
from tests.support.stack import text_of

ENDED = ("completed", "error", "cancelled")
# The faults in which a pod loses the calls that it is running.
_LOSSES = ("kill", "kill-workers", "freeze")


def _grouped(entries, key):
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _runs(report, event="began"):
    """Each call's runs, in order."""
    return _grouped((each for each in report["ledger"] if each["event"] == event), lambda each: each["call"])


def _with_executions(report):
    for turn in report["turns"]:
        if execution := report["executions"].get(turn["execution_id"]):
            yield turn, execution


def _messages(report, turn):
    history = report["histories"].get(turn["session_id"], [])
    return [each for each in history if each["execution_id"] == turn["execution_id"]]


def _last_asked(report):
    """Each turn's request for its last step. A pod that was frozen may send an earlier one after it."""
    return {each["name"]: each for each in sorted(report["asked"], key=lambda each: each["step"])}


def durable(report):
    """An acknowledged turn, answer to a wait, or memory write is never lost; nor is a result or a change."""
    for turn in report["turns"]:
        if turn["execution_id"] and turn["execution_id"] not in report["executions"]:
            yield f"{turn['name']} was acknowledged, and is gone"
    for turn, execution in _with_executions(report):
        told = turn["results"][-1] if "ended" in turn else execution
        if (told["status"], told["response"]) != (execution["status"], execution["response"]):
            yield f"{turn['name']} ended as {told['status']} for its client, and is stored otherwise"
        if turn.get("cancelled") and execution["status"] != "cancelled":
            yield f"{turn['name']} was cancelled, and is {execution['status']}"
        for each in turn["answers"]:
            if each["acknowledged"] and report["answers"][each["interrupt_id"]] != each["answer"]:
                yield f"the answer about {each['call']} was acknowledged, and is not the stored one"
    yield from _false_results(report)
    yield from _lost_changes(report)
    yield from waits.lost_outcomes(report)
    memories = set(report["memories"])
    for call, runs in _runs(report, "ended").items():
        if runs[0]["tool"] == "remember" and call not in memories:
            yield f"the memory of {call} was acknowledged, and is gone"


def _results_given(report):
    """Each result of a tool or a step, who was given it, and when."""
    for asked in report["asked"]:
        for call, output in asked["outputs"].items():
            yield call, output, "the model", asked["at"]
    for note in report["notes"]:
        if (note["kind"], note["event"]) == ("step", "ended"):
            yield note["call"], note["value"], "the workflow", note["at"]


def _false_results(report):
    """The app is given what a run of that call gave, unless a person rejected it. No tool here fails."""
    receipts = {call: [run["receipt"] for run in runs] for call, runs in _runs(report, "ended").items()}
    rejected = {each["call"] for turn in report["turns"] for each in turn["answers"] if not each["yes"]}
    for call, output, receiver, _ in _results_given(report):
        was_rejected = call in rejected and call not in receipts and "not approved" in output
        if call and not was_rejected and output.partition(" ")[0] not in receipts.get(call, ()):
            yield f"the result of {call} is lost: {receiver} was given {output!r}"


def _with_contexts(report):
    return [each for each in report["asked"] if each["context"]]


def _lost_changes(report):
    """The run context has the change of each tool, hook and handoff that the conversation shows."""
    by_serial = {each["serial"]: each for each in report["asked"]}
    for asked in _with_contexts(report):
        context, owner = asked["context"], f"the context of {asked['name']}"
        for receipt in set(asked["receipts"]) - set(context["receipts"]):
            yield f"{owner} has lost the change of {receipt}"
        if context["responses"] < asked["responses"] or len(context["tickets"]) < asked["handoffs"]:
            yield f"{owner} has lost a callback's change"
        drawn = by_serial[asked["follows"]]["context"]["tickets"] if asked["follows"] else []
        if context["tickets"][: len(drawn)] != drawn:
            yield f"{owner} has lost the tickets {drawn}, which a model had been shown"


def atomic(report):
    """A turn is in the conversation whole, once, or not at all.

    The exception is `after_failure: remember`, the plain agents' default: the message and the tool calls of a
    turn that failed are given to the next turn's model, and are committed with that turn.
    """
    invoked = (each for each in report["executions"].values() if not ticks.is_tick(each))
    for message, executions in _grouped(invoked, lambda each: each["message_preview"]).items():
        if len(executions) > 1:
            yield f"{message!r} became {len(executions)} turns"
    earlier, last_asked = {}, _last_asked(report)
    for session, turns in _grouped(_with_executions(report), lambda pair: pair[0]["session_id"]).items():
        completed, failed, expected = [], [], []
        for turn, execution in turns:
            earlier[turn["name"]] = list(completed)
            if execution["status"] == "completed":
                remembered = last_asked[turn["name"]]["remembered"] if turn["kind"] in PLANS else {}
                roles = _roles([remembered[name] for name in failed if name in remembered], turn["kind"])
                expected += [(turn["execution_id"], role) for role in roles]
                completed, failed = [*completed, turn["name"]], []
            else:
                failed.append(turn["name"])
        history = report["histories"].get(session, [])
        if [(each["execution_id"], each["role"]) for each in history] != expected:
            yield f"the history of {session} is not its completed turns {completed}, each whole"
    for asked in report["asked"]:
        if asked["earlier"] != earlier.get(asked["name"], asked["earlier"]):
            yield f"for {asked['name']} the model was sent the conversation {asked['earlier']}"
    yield from _wrongly_remembered(report)


def _roles(remembered, kind):
    before = [role for calls in remembered for role in ["user", *["assistant", "tool"] * len(calls)]]
    # A workflow that leaves the session alone adds its message and its output, as a chat does.
    plan = PLANS.get(kind, PLANS["chat"])
    steps = [role for step in plan for role in ["assistant", *["tool"] * len(step.calls)]]
    return [*before, "user", *steps]


def _wrongly_remembered(report):
    """A plain agent's model is told of each tool that ran in its session's failed turns. An App's is not."""
    tools = (call for call, runs in _runs(report).items() if runs[0]["tool"] != STEP)
    ran, failed, failed_before = _grouped(tools, turn_of), defaultdict(list), {}
    for turn, execution in _with_executions(report):
        failed_before[turn["name"]] = list(failed[turn["session_id"]])
        if turn["app"] == "plain" and execution["status"] != "completed":
            failed[turn["session_id"]].append(turn["name"])
    for asked in report["asked"]:
        remembered, expected = asked["remembered"], failed_before.get(asked["name"], [])
        if list(remembered) != [name for name in expected if name in remembered]:
            yield f"for {asked['name']} the model was told of the failed turns {list(remembered)}"
        for call in (call for name in expected for call in ran[name]):
            if (count := remembered.get(turn_of(call), []).count(call)) != 1:
                yield f"for {asked['name']} the model was told {count} times that {call} had run"


def no_repeat(report):
    """A recorded call never runs again. A tool or a step runs twice only if it was lost and allows that."""
    turns = {turn["name"]: turn for turn in report["turns"]}
    given = {}
    for _, output, _, at in _results_given(report):
        given.setdefault(output.partition(" ")[0], at)
    for call, runs in _runs(report).items():
        if len({run["key"] for run in runs}) > 1:
            yield f"{call} ran under different idempotency keys"
        for run, again in itertools.pairwise(runs):
            told_to = any(run["at"] < at < again["at"] for at in turns[turn_of(call)]["reruns"])
            if given.get(run["receipt"], float("inf")) < again["at"] and not _stalled(report, again["at"]):
                yield f"{call} ran again after its result had been recorded"
            elif not _pod_was_lost(report, run, again["at"]):
                yield f"{call} ran again, though its pod was not lost"
            elif run["tool"] not in RERUNNABLE and not told_to:
                yield f"{call} ran again, though {run['tool']} allows no rerun"
    with_effects = Counter(each["name"] for each in report["asked"] if each["has_effects"])
    for name, count in with_effects.items():
        if count > 1 + len(turns[name]["reruns"]):
            yield f"the hosted tool of {name} was offered {count} times, though it allows no rerun"
    yield from _repeated_model_calls(report)
    yield from _repeated_changes(report)
    reopened = waits.reopened(report)
    for turn in report["turns"]:
        for events in _readings(turn):
            for (name, data), count in Counter(_progress(events, reopened[turn["name"]])).items():
                if count > 1:
                    yield f"a reader of {turn['name']} got the progress event {name} {data} {count} times"


def _readings(turn):
    return filter(None, [turn["events"], turn.get("read_again")])


def _progress(events, reopened=()):
    """A workflow sends an event for each outcome. Of a wait that a retry reopened, the last one stands."""
    sent = [(e["metadata"]["name"], e["metadata"]["data"]) for e in events if e["chunk_type"] == "progress"]
    for call in reopened:
        if sent.count(("given", call)) > 1:
            sent.remove(("given", call))
    return sent


def _repeated_changes(report):
    """The run context has no change twice, and none of a call that the conversation does not show."""
    for asked in _with_contexts(report):
        context, owner = asked["context"], f"the context of {asked['name']}"
        # The result of a remembered call may be one that cannot be shown.
        remembered = [call for calls in asked["remembered"].values() for call in calls]
        for call, receipts in _grouped(context["receipts"], lambda each: each.partition("@")[0]).items():
            if len(receipts) > 1:
                yield f"{owner} has the change of {call} {len(receipts)} times"
            elif receipts[0] not in asked["receipts"] and call not in remembered:
                yield f"{owner} has the change of {receipts[0]}, which is in no result"
        if context["responses"] > asked["responses"] or len(context["tickets"]) > asked["handoffs"]:
            yield f"{owner} has a callback's change twice"


def _pod_was_lost(report, run, by):
    """Under the run, or while its result could still have been on its way."""
    ended = next(
        (e["at"] for e in report["ledger"] if (e["receipt"], e["event"]) == (run["receipt"], "ended")), by
    )
    for each in sorted(report["faults"], key=lambda each: each["began"]):
        # A pod that froze after its claim reaches the call's first line only once it wakes.
        woken = each["ended"] + (1 if each["fault"] == "freeze" else 0)
        if each["began"] < min(by, ended + 1) and run["at"] < woken:
            if each["fault"] in _LOSSES and each["pid"] == run["pid"]:
                return True
            ended = max(ended, each["ended"])
    return False


def _repeated_model_calls(report):
    """A response that a later request, a workflow or the history has had been recorded by then."""
    by_serial = {each["serial"]: each for each in report["asked"]}
    carried = [(serial, each["at"]) for each in report["asked"] for serial in each["carried"]]
    for note in report["notes"]:
        carried += [(serial, note["at"]) for serial in serials_in(note.get("value") or "")]
    for history in report["histories"].values():
        said = (each["content"] for each in history if each["role"] == "assistant")
        carried += [(serial, float("inf")) for text in said for serial in serials_in(text)]
    recorded = {}
    for serial, at in carried:
        step = by_serial[serial]["name"], by_serial[serial]["step"]
        if recorded.setdefault(step, (serial, at))[0] != serial:
            yield f"model call {step} has two recorded responses"
    for asked in report["asked"]:
        step = asked["name"], asked["step"]
        if step in recorded and (at := recorded[step][1]) < asked["at"] and not _stalled(report, at):
            yield f"model call {step} was sent again after it had been recorded"


def _stalled(report, at):
    """A request that was on its way when a process or the network stalled arrives when that ends."""
    return any(
        each["fault"] in ("freeze", "partition") and not each["victim"].startswith("runtime")
        for each in report["faults"]
        if each["began"] < at < each["ended"] + 1
    )


def approved(report):
    """A call that waits for an approval or a review never runs before a yes, or after a no."""
    answers = _grouped((each for turn in report["turns"] for each in turn["answers"]), lambda a: a["call"])
    reviewed = {turn["name"] for turn in report["turns"] if turn["kind"] == "review"}
    for call, (run, *_) in _runs(report).items():
        if run["tool"] == "pay" or (turn_of(call) in reviewed and run["tool"] != STEP):
            if not any(each["yes"] and each["sent"] < run["at"] for each in answers[call]):
                yield f"{call} ran before it was approved"
            if any(each["acknowledged"] and not each["yes"] for each in answers[call]):
                yield f"{call} ran, though it was rejected"


def withheld(report):
    """Output that a guardrail or a policy holds, blocks or redacts reaches no caller."""
    released = {turn["name"]: _released_at(turn) for turn in report["turns"] if turn["kind"] == "review"}
    # A word names the turn whose response had it, since the next turn may commit a failed one's calls.
    words = re.compile(rf"({CARD}|{FORBIDDEN}|{BLOCKED}|{HELD})(?::(t\d+) )?")
    for turn in report["turns"]:
        for each in _given_to_client(report, turn):
            for word, origin in words.findall(_with_its_files(each)):
                if word != HELD or each.get("at", 1e18) < released.get(origin or turn["name"], math.inf):
                    yield f"the client of {turn['name']} was given {word}"


def _released_at(turn):
    denied = any(each["acknowledged"] and not each["yes"] for each in turn["answers"])
    return min((each["sent"] for each in turn["answers"] if each["yes"] and not denied), default=math.inf)


def _given_to_client(report, turn):
    return [*turn["events"], *turn.get("read_again", []), *turn["results"], *_messages(report, turn)]


def _with_its_files(value):
    text = json.dumps(value)
    files = re.findall(r'"file_data": "(?:[^",]*,)?([^"]*)"', text)
    return " ".join([text, *(base64.b64decode(each).decode() for each in files)])


def gapless(report):
    """A client that follows the cursor and `reset` ends with the turn's text and its code's events."""
    reopened = waits.reopened(report)
    sent = {each["text"] for each in report["asked"]}
    last_asked = _last_asked(report)
    for turn, execution in _with_executions(report):
        if execution["status"] != "completed" or "ended" not in turn:
            continue
        # A workflow's run has its path in place of a call id.
        sources = {each["path"]: each["call_id"] or each["path"] for each in execution["activities"]}
        texts = defaultdict(
            list, {each["path"]: [] for each in execution["activities"] if each["kind"] == "run"}
        )
        for each in execution["activities"]:
            if each["kind"] == "model" and each["scope"] and each["status"] != "cancelled":
                said = next(item for item in each["output"] if "role" in item)
                texts[sources[each["scope"]]].append(said["content"][0]["text"])
        # A remembered call is an assistant's message with no text. A workflow has no text of its own.
        said = (each["content"] for each in _messages(report, turn) if each["role"] == "assistant")
        texts[""] = [] if turn["app"] == "flow" else list(filter(None, said))
        for source, parts in texts.items():
            if not sent.issuperset(parts):
                yield f"{turn['name']} holds text that the model never gave"
            for events in _readings(turn):
                if text_of(events, source) != "".join(parts):
                    yield f"a reader of {turn['name']} ended with {text_of(events, source)!r}"
        for events in _readings(turn) if turn["app"] == "plain" else ():
            last = last_asked[turn["name"]]["responses"] + 1
            counted = [data for name, data in _progress(events) if name == "responded"]
            if counted != list(range(last - len(PLANS[turn["kind"]]) + 1, last + 1)):
                yield f"a reader of {turn['name']} got a hook's progress events as {counted}"
        for events in _readings(turn) if turn["app"] == "flow" else ():
            calls = [data for name, data in _progress(events, reopened[turn["name"]]) if name == "given"]
            if calls != [call for call, _ in execution["output"]]:
                yield f"a reader of {turn['name']} got the workflow's progress events as {calls}"


def live(report):
    """Once faults stop, every turn ends or suspends; and none fails without a cause that the manual gives."""
    for turn in report["turns"]:
        if "ended" not in turn:
            yield f"the client of {turn['name']} never saw it end: {turn.get('trouble', 'it still waits')}"
        elif "trouble" in turn:
            yield f"a signal or an answer for {turn['name']} failed: {turn['trouble']}"
    for execution in report["executions"].values():
        if execution["status"] not in (*ENDED, "suspended"):
            yield f"{execution['message_preview']!r} is still {execution['status']}"
    for turn in report["turns"]:
        for result in turn["results"]:
            if result["status"] == "error" and not _has_cause(report, turn, result):
                yield f"{turn['name']} failed with {result['error_code']}: {result['error']}"


def _has_cause(report, turn, result):
    if result["error_code"] == "policy_denied":
        denied = turn["kind"] == "review" and any(not each["yes"] for each in turn["answers"])
        return denied or turn["kind"] in ("guarded", "late-failure", "blocked")
    # A pod may be lost between its claim and the tool's first line, so the ledger need not show the call.
    # A model call does not outlive its engine or its connection.
    return result["error_code"] == "outcome_unknown" and any(
        (each["fault"] in _LOSSES and each["victim"].startswith("toolpod"))
        or (turn["kind"] == "hosted-effect" and not each["victim"].startswith("runtime"))
        for each in report["faults"]
        if each["began"] < result["at"] and turn["began"] < each["ended"]
    )


def contained(report):
    """No secret and no reasoning item is in the runtime, the engine, the store or a log.

    Reasoning that an app keeps is in no log, and only its summary reaches a caller.
    """
    if "kept reasoning" not in report["planted"]["the store"]:
        yield "the search is blind: it found no kept reasoning in the store"
    for turn, execution in _with_executions(report):
        if KEPT_REASONING in json.dumps([execution, _given_to_client(report, turn)]):
            yield f"a caller can read the kept reasoning of {turn['name']}"
    for place, found in report["planted"].items():
        found = [each for each in found if each != "kept reasoning" or place.startswith("the log")]
        if place.startswith("the memory of toolpod"):
            if "secret" not in found:
                yield f"the search is blind: it found no secret in {place}"
        elif found:
            yield f"{place} holds the planted {' and '.join(found)}"


CHECKERS = {
    checker.__name__.replace("_", "-"): checker
    for checker in (durable, atomic, no_repeat, approved, withheld, gapless, live, contained)
} | {"signals": waits.signals, "timers": waits.timers, "ticks": ticks.ticks}


def violations(report):
    return {name: list(dict.fromkeys(checker(report))) for name, checker in CHECKERS.items()}
