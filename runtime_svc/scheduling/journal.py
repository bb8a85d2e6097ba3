"""The activities that earlier attempts recorded, and how many of them this attempt has replayed."""

import string
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import MCP_LISTING
from agentengine._internal.wire.runtime_pb2 import Recorded, Schedule, Start

# By an activity's kind: how an error message says that its fingerprint differs.
_DIFFERENCE_BY_KIND = {"model": "other input", "step": "other arguments", "question": "another prompt"}


def is_effect_free(activity: Recorded | Schedule) -> bool:
    """Return whether the activity has no effects, so that a deploy may add or remove its code."""
    is_listing = activity.kind == "step" and activity.name.startswith(MCP_LISTING)
    return is_listing or activity.kind in ("value", "timer")


class Journal:
    """The runtime's copy of an execution's journal, from `Start.record`.

    It has every activity by path, but only some of them come with their outcomes.
    """

    def __init__(self, start: Start) -> None:
        values = {each.path for each in start.record if each.kind == "value"}
        # A callback with a recorded value is not run again, so the activities under it are left out.
        known = [each for each in start.record if values.isdisjoint(_parents(each.path))]
        self.entries = {each.path: each for each in known if not each.withdrawn}
        self.withdrawn = {each.path: each for each in known if each.withdrawn}
        # The activities whose outcomes have yet to be delivered, in the order of completion.
        self.undelivered = deque(
            sorted((each for each in self.entries.values() if each.sequence), key=lambda each: each.sequence)
        )
        # The activities that the code must request again before anything new starts. Those that the first
        # release recorded have no `after`, and need not be requested.
        self.unrequested = {
            path: each
            for path, each in self.entries.items()
            if each.HasField("after") and not is_effect_free(each)
        }
        # The sequence of the last outcome that an earlier attempt acted on, or -1 if none did anything.
        self.last_acted_on = max((each.after for each in start.record if each.HasField("after")), default=-1)
        self._contexts = start.contexts
        # By path: the fingerprint of each step, each wait, and each run other than an agent tool's.
        self.fingerprints = {
            each.scope if each.kind in ("model", "value") else each.path: each.fingerprint
            for each in known
            if each.fingerprint
        }
        # The inverse: each path, by its stem (the path without its number) and its fingerprint.
        self.paths: dict[tuple[str, str], str] = {}
        duplicates = Counter[tuple[str, str]]()
        for path in sorted(self.fingerprints, key=lambda path: (len(path), path)):
            # Earlier releases stored no count of duplicates in a fingerprint, so it is added here.
            key = stem, fingerprint = path.rstrip(string.digits), self.fingerprints[path]
            self.paths[(stem, f"{fingerprint}.{duplicates[key]}") if duplicates[key] else key] = path
            duplicates[key] += 1

    @property
    def is_consumed(self) -> bool:
        """Whether the code has requested every required activity, and has been given every outcome."""
        return not self.undelivered and not self.unrequested

    def context_of(self, entry: Recorded) -> bytes:
        """Return the JSON of the run context that an activity recorded."""
        return self._contexts[entry.context] if entry.context else b"{}"


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def divergence_error(journal: Journal, unsent: Sequence[Schedule], instead: str) -> TurnError:
    """Return the error that says where a replay has diverged from its journal, and how to fix that.

    `unsent` has the requests that the code has submitted, and that have not been sent to the engine.
    """
    missing = next((each for each in journal.undelivered if each.path in journal.unrequested), None)
    missing = missing or next(iter(journal.unrequested.values()), None) or journal.undelivered[0]
    new = [each for each in unsent if each.path not in journal.entries]
    similar = next((each for each in new if each.fingerprint and _stem(each) == _stem(missing)), None)
    if instead:
        instead = f", and {instead} instead"
    elif similar and similar.kind in _DIFFERENCE_BY_KIND:
        difference = _DIFFERENCE_BY_KIND[similar.kind]
        instead = f", and asks for {similar.path} instead, which is the same call with {difference}"
    elif new:
        instead = f", and asks for {new[0].path} instead"
    fix = (
        "Take the time, ids and random numbers from durable.now(), uuid4() and random(), and move whatever "
        "else varies into a @durable.step. If a deploy has changed the code, restore it, and put the change "
        "under durable.patched()."
        if missing.in_workflow
        else "Restore any agent, tool or callback that has changed. Move what varies from one run to the "
        "next, such as the time or a random choice, into a @durable.step."
    )
    name = f" ({missing.name!r})" if missing.name else ""
    return TurnError(
        FailureCode.NONDETERMINISTIC,
        f"On replay, the code does not ask for activity {missing.path}{name}, "
        f"which is in its record{instead}. {fix}",
    )


def _stem(activity: Recorded | Schedule) -> str:
    """Return the path of the activity's step, wait or run, without the final number."""
    return (activity.scope if activity.kind == "model" else activity.path).rstrip(string.digits)
