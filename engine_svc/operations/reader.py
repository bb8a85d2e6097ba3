"""One client's place in an execution's stream. The same code reads a live turn and a stored one."""

from collections.abc import Iterator
from typing import NamedTuple

from agentengine._internal import items
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.checks import invalid
from engine_svc.operations import views
from engine_svc.operations.paging import Count, decode_token, encode_token
from engine_svc.store.records import Activity, Event, Execution
from engine_svc.transcript import Transcript

_TAG_LENGTH = 6


class _Sent(NamedTuple):
    """How much of which try of an unfinished model call the client has."""

    stream: str
    length: Count


class Reader:
    def __init__(self, execution: Execution, next_event: int = 0) -> None:
        self.execution_id, self._session_id = execution.id, execution.session_id
        self.next_event = next_event
        self._sent: dict[str, _Sent] = {}

    def seek(self, cursor: str) -> None:
        tag, self.next_event, self._sent = decode_token(cursor, tuple[str, Count, dict[str, _Sent]], "cursor")
        if tag != self.execution_id[-_TAG_LENGTH:]:
            raise invalid(
                f"This cursor is from another execution than {self.execution_id}. Use one of its own."
            )

    @property
    def cursor(self) -> str:
        return encode_token((self.execution_id[-_TAG_LENGTH:], self.next_event, self._sent))

    def stamp(self, event: api.Event) -> api.Event:
        event.cursor = self.cursor
        event.execution_id, event.session_id = self.execution_id, self._session_id
        return event

    def catch_up(self, transcript: Transcript) -> Iterator[api.Event]:
        """Events until there are no more."""
        while event := self._next_recorded(transcript) or self._next_delta(transcript):
            yield self.stamp(event)

    def _next_recorded(self, transcript: Transcript) -> api.Event | None:
        while self.next_event < len(transcript.events):
            event = transcript.events[self.next_event]
            activity = transcript.activities[event.path]
            source = _source(transcript, activity.scope)
            if event.kind != "text":
                self.next_event += 1
                return _describe(event, activity, source[0])
            if reset := self._reset(activity.path, activity.details.stream, source):
                return reset
            self.next_event += 1
            sent = self._sent.pop(activity.path, None)
            if rest := _text(activity)[sent.length if sent else 0 :]:
                return _text_event(rest, source)
        return None

    def _next_delta(self, transcript: Transcript) -> api.Event | None:
        if self.next_event != len(transcript.events):
            return None
        for path, draft in transcript.drafts.items():
            if draft.guarded:
                continue
            source = _source(transcript, draft.scope)
            if reset := self._reset(path, draft.stream, source):
                return reset
            length = self._sent[path].length if path in self._sent else 0
            if delta := draft.text_from(length):
                self._sent[path] = _Sent(draft.stream, length + len(delta))
                return _text_event(delta, source)
        return None

    def _reset(self, path: str, stream: str, source: tuple[str, str]) -> api.Event | None:
        if path not in self._sent or self._sent[path].stream == stream:
            return None
        return api.Event(
            reset=api.ResetEvent(drop=self._sent.pop(path).length, source=source[0], tool_call_id=source[1])
        )


def _source(transcript: Transcript, scope: str) -> tuple[str, str]:
    """The name and call id of the agent tool that `scope` is."""
    agent_tool = transcript.activities.get(scope)
    return (agent_tool.name, agent_tool.call_id) if agent_tool and agent_tool.kind == "agent" else ("", "")


def _text(model: Activity) -> str:
    return (
        "" if model.details.withheld or not model.output else items.response_text(items.decode(model.output))
    )


def _text_event(text: str, source: tuple[str, str]) -> api.Event:
    return api.Event(text=api.TextEvent(content=text, source=source[0], tool_call_id=source[1]))


def _describe(event: Event, call: Activity, source: str) -> api.Event:
    match event.kind:
        case "tool_call":
            return api.Event(tool_call=api.ToolCallEvent(call=views.tool_call(call), source=source))
        case "tool_result":
            result = api.ToolResultEvent(
                tool_name=call.name, tool_call_id=call.call_id, status=call.status, source=source
            )
            return api.Event(tool_result=result)
        case "progress":
            progress = api.ProgressEvent(name=call.name, data_json=call.input.decode(), source=source)
            return api.Event(progress=progress)
        case "handoff":
            return api.Event(
                handoff=api.HandoffEvent(from_agent=call.agent, to_agent=call.details.target, source=source)
            )
    nested = api.SubagentEvent(source=call.name, subagent_name=call.details.target, tool_call_id=call.call_id)
    return (
        api.Event(subagent_start=nested) if event.kind == "subagent_start" else api.Event(subagent_end=nested)
    )
