"""What has happened in an execution: its activities, its events, and the text that is still arriving."""

import asyncio
import io
from dataclasses import dataclass, field

from engine_svc.store import reads
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Event


class GrowingText:
    """A text buffer that is appended to, and read from any offset."""

    def __init__(self) -> None:
        self._text = io.StringIO(newline="")

    def append(self, delta: str) -> None:
        self._text.seek(0, io.SEEK_END)
        self._text.write(delta)

    def since(self, offset: int) -> str:
        self._text.seek(offset)
        return self._text.read()


@dataclass
class Draft:
    """The text that one try of a model call has streamed so far. It is only in the owner's memory."""

    scope: str
    # A random id for the try, by which a reader knows whether the text that it has is still valid.
    stream: str
    # Readers get none of it while a guardrail has yet to pass.
    guarded: bool = False
    text: GrowingText = field(default_factory=GrowingText)
    reasoning: GrowingText = field(default_factory=GrowingText)


@dataclass
class Transcript:
    """The activities, events and drafts from which readers build an execution's stream.

    The owner's journal updates its transcript as the turn runs. Anyone else reads one from the store.
    """

    activities: dict[str, Activity] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    drafts: dict[str, Draft] = field(default_factory=dict)
    # The model calls that have begun and not ended, including those of an earlier owner.
    unfinished: dict[str, Activity] = field(default_factory=dict)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def next_position(self) -> int:
        rows = (*self.activities.values(), *self.unfinished.values())
        return max((each.position for each in rows), default=-1) + 1

    def shown_text(self, path: str) -> str:
        """Return the text that readers have been given of a model call that has not ended."""
        draft = self.drafts.get(path)
        return draft.text.since(0) if draft and not draft.guarded else ""

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        await self._changed.wait()


async def read_transcript(db: Database, execution_id: str, *, to_stream: bool = False) -> Transcript:
    # Read the events first, so that the activity of each event is there in the second read.
    events = await reads.events(db, execution_id)
    activities = await reads.activities(db, execution_id, to_stream=to_stream, with_unfinished=True)
    # If there are events but no activities, the session was deleted between the two reads.
    transcript = Transcript(events=events if activities else [])
    for each in activities:
        (transcript.unfinished if each.is_unfinished_model_call else transcript.activities)[each.path] = each
    return transcript
