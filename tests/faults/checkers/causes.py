"""Which faults explain a rerun, a late request or a failed turn."""

# The faults in which a pod loses the calls that it is running.
_LOSSES = ("kill", "kill-workers", "freeze")


def pod_was_lost(report, run, by):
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


def stalled(report, at):
    """A request that was on its way when a process or the network stalled arrives when that ends."""
    return any(
        each["fault"] in ("freeze", "partition") and not each["victim"].startswith("runtime")
        for each in report["faults"]
        if each["began"] < at < each["ended"] + 1
    )


def has_cause(report, turn, result):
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
