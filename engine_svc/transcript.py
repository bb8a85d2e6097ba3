"""What has happened in an execution: its activities, its events, and the text that is still arriving."""

import asyncio
import io
from dataclasses import dataclass, field

from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Event, select


@dataclass
class Draft:
    """One try's text so far. It is held only in the owner's memory."""

    scope: str
    stream: str
    _text: io.StringIO = field(default_factory=lambda: io.StringIO(newline=""))

    def append(self, delta: str) -> None:
        self._text.seek(0, io.SEEK_END)
        self._text.write(delta)

    def text_from(self, offset: int) -> str:
        self._text.seek(offset)
        return self._text.read()


@dataclass
class Transcript:
    activities: dict[str, Activity] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    drafts: dict[str, Draft] = field(default_factory=dict)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        await self._changed.wait()


# A stream shows no model's input and no tool's output, which are most of a journal.
_AS_STREAMED = {
    "input": "CASE WHEN kind = 'model' THEN :nothing ELSE input END",
    "output": "CASE WHEN kind = 'model' THEN output ELSE :nothing END",
}
_STREAMED = (
    f"SELECT {', '.join(_AS_STREAMED.get(name, name) for name in Activity.__struct_fields__)} "
    "FROM activities WHERE execution_id = :id"
)


async def read_transcript(db: Database, execution_id: str, *, to_stream: bool = False) -> Transcript:
    # Events first, so that each one's activity is there.
    events = await select(db, Event, "WHERE execution_id = :id ORDER BY number", id=execution_id)
    if to_stream:
        activities = [Activity(*row) for row in await db.read(_STREAMED, id=execution_id, nothing=b"")]
    else:
        activities = await select(db, Activity, "WHERE execution_id = :id ORDER BY position", id=execution_id)
    # With no activities left, the session was deleted between the two reads.
    return Transcript({activity.path: activity for activity in activities}, events if activities else [])


async def stored_size(db: Database, execution_id: str) -> int:
    """About how many bytes it takes to hold an execution's request, journal and conversation."""
    rows = await db.read(
        "SELECT sessions.size + LENGTH(message) + LENGTH(context) + ("
        "SELECT COALESCE(SUM(LENGTH(input) + LENGTH(output) + LENGTH(detail)), 0) "
        "FROM activities WHERE execution_id = :id"
        ") FROM executions JOIN sessions ON sessions.id = session_id WHERE executions.id = :id",
        id=execution_id,
    )
    return int(rows[0][0]) if rows else 0
