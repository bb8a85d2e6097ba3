"""What earlier attempts at a turn have recorded, and how much of it this attempt has used."""

from collections import deque
from collections.abc import Iterator

from agentengine._internal.specs import MCP_LISTING
from agentengine._internal.wire.runtime_pb2 import Recorded, Schedule, Start


def is_effect_free(activity: Recorded | Schedule) -> bool:
    """A deploy may add or remove the code that asks for such an activity."""
    is_listing = activity.kind == "step" and activity.name.startswith(MCP_LISTING)
    return is_listing or activity.kind in ("value", "timer")


class Record:
    """The journal's activities as the runtime knows them: by path, without their outcomes."""

    def __init__(self, start: Start) -> None:
        values = {each.path for each in start.record if each.kind == "value"}
        # A callback whose value is recorded is not run again, so the activities under it count as used.
        self.entries = {each.path: each for each in start.record if values.isdisjoint(_parents(each.path))}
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
        # The fingerprint of each step, and of each run that is no agent tool's, by its path.
        self.fingerprints = {
            each.path if each.kind == "step" else each.scope: each.fingerprint
            for each in self.entries.values()
            if each.fingerprint
        }

    @property
    def is_used(self) -> bool:
        return not self.due and not self.unasked

    def context_of(self, entry: Recorded) -> bytes:
        return self._contexts[entry.context] if entry.context else b"{}"


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
