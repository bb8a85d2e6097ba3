"""What earlier attempts at a turn have recorded, and how much of it this attempt has used."""

import string
from collections import Counter, deque
from collections.abc import Iterator

from agentengine._internal.specs import MCP_LISTING
from agentengine._internal.wire.runtime_pb2 import Recorded, Schedule, Start


def is_effect_free(activity: Recorded | Schedule) -> bool:
    """A deploy may add or remove the code that asks for such an activity."""
    is_listing = activity.kind == "step" and activity.name.startswith(MCP_LISTING)
    return is_listing or activity.kind in ("value", "timer")


class Record:
    """The journal's activities as the runtime knows them: by path, and only some with their outcomes."""

    def __init__(self, start: Start) -> None:
        values = {each.path for each in start.record if each.kind == "value"}
        # A callback whose value is recorded is not run again, so the activities under it count as used.
        known = [each for each in start.record if values.isdisjoint(_parents(each.path))]
        self.entries = {each.path: each for each in known if not each.withdrawn}
        self.withdrawn = {each.path: each for each in known if each.withdrawn}
        # The outcomes that have yet to be delivered, in the order of completion.
        self.due = deque(
            sorted((each for each in self.entries.values() if each.sequence), key=lambda each: each.sequence)
        )
        # What the code has to ask for again before anything new starts. The first release's activities have
        # no `after`, and are not held to that.
        self.unasked = {
            path: each
            for path, each in self.entries.items()
            if each.HasField("after") and not is_effect_free(each)
        }
        # The last outcome that an earlier attempt is known to have acted on; -1 if it did nothing.
        self.acted_on = max((each.after for each in start.record if each.HasField("after")), default=-1)
        self._contexts = start.contexts
        # The fingerprint of each step, wait, and run that is no agent tool's, by its path.
        self.fingerprints = {
            each.scope if each.kind in ("model", "value") else each.path: each.fingerprint
            for each in known
            if each.fingerprint
        }
        # The other way round: by the path without its number, and the fingerprint.
        self.paths: dict[tuple[str, str], str] = {}
        equals = Counter[tuple[str, str]]()
        for path in sorted(self.fingerprints, key=lambda path: (len(path), path)):
            # Earlier releases did not put the count among equals in a fingerprint.
            key = stem, fingerprint = path.rstrip(string.digits), self.fingerprints[path]
            self.paths[(stem, f"{fingerprint}.{equals[key]}") if equals[key] else key] = path
            equals[key] += 1

    @property
    def is_used(self) -> bool:
        return not self.due and not self.unasked

    def context_of(self, entry: Recorded) -> bytes:
        return self._contexts[entry.context] if entry.context else b"{}"


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
