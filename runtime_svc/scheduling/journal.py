"""What earlier attempts at a turn have recorded, and how much of it this attempt has used."""

import string
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import MCP_LISTING
from agentengine._internal.wire.runtime_pb2 import Recorded, Schedule, Start

# By an activity's kind, what its fingerprint stands for.
_DIFFERENCE_BY_KIND = {"model": "other input", "step": "other arguments", "question": "another prompt"}


def is_effect_free(activity: Recorded | Schedule) -> bool:
    """A deploy may add or remove the code that asks for such an activity."""
    is_listing = activity.kind == "step" and activity.name.startswith(MCP_LISTING)
    return is_listing or activity.kind in ("value", "timer")


class Journal:
    """The journal's activities as the runtime knows them: by path, and only some with their outcomes."""

    def __init__(self, start: Start) -> None:
        values = {each.path for each in start.record if each.kind == "value"}
        # A callback whose value is recorded is not run again, so the activities under it count as used.
        known = [each for each in start.record if values.isdisjoint(_parents(each.path))]
        self.entries = {each.path: each for each in known if not each.withdrawn}
        self.withdrawn = {each.path: each for each in known if each.withdrawn}
        # The outcomes that have yet to be delivered, in the order of completion.
        self.undelivered = deque(
            sorted((each for each in self.entries.values() if each.sequence), key=lambda each: each.sequence)
        )
        # What the code has to ask for again before anything new starts. The first release's activities have
        # no `after`, and are not held to that.
        self.unrequested = {
            path: each
            for path, each in self.entries.items()
            if each.HasField("after") and not is_effect_free(each)
        }
        # The last outcome that an earlier attempt is known to have acted on; -1 if it did nothing.
        self.last_acted_on = max((each.after for each in start.record if each.HasField("after")), default=-1)
        self._contexts = start.contexts
        # The fingerprint of each step, wait, and run that is no agent tool's, by its path.
        self.fingerprints = {
            each.scope if each.kind in ("model", "value") else each.path: each.fingerprint
            for each in known
            if each.fingerprint
        }
        # The other way round: by the path without its number, and the fingerprint.
        self.paths: dict[tuple[str, str], str] = {}
        duplicates = Counter[tuple[str, str]]()
        for path in sorted(self.fingerprints, key=lambda path: (len(path), path)):
            # Earlier releases did not put the count among equals in a fingerprint.
            key = stem, fingerprint = path.rstrip(string.digits), self.fingerprints[path]
            self.paths[(stem, f"{fingerprint}.{duplicates[key]}") if duplicates[key] else key] = path
            duplicates[key] += 1

    @property
    def is_consumed(self) -> bool:
        return not self.undelivered and not self.unrequested

    def context_of(self, entry: Recorded) -> bytes:
        return self._contexts[entry.context] if entry.context else b"{}"


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def divergence_error(journal: Journal, unsent: Sequence[Schedule], instead: str) -> TurnError:
    """`asked` is what the code has scheduled and the engine has not been sent."""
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
    """The path of its step, wait or run, without the number."""
    return (activity.scope if activity.kind == "model" else activity.path).rstrip(string.digits)
