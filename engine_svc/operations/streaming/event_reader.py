"""Converts a transcript to the API's events, for one client. The same code reads live and stored turns."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from agentengine._internal import items
from agentengine.v1 import agent_service_pb2 as api
from engine_svc import call_states
from engine_svc.operations import views
from engine_svc.operations.paging import Count, decode_token, encode_token
from engine_svc.store.records import Activity, Event, Execution
from engine_svc.store.statuses import ActivityStatus
from engine_svc.transcript import GrowingText, Transcript
from engine_svc.validation import invalid

# A tool's output is truncated to this size, so that a client with gRPC's default limits can read every event.
MAX_OUTPUT_BYTES = 1024 * 1024
# A cursor holds this many characters of its execution's id, to detect one from another execution.
_TAG_LENGTH = 6
# A model call's path with this suffix is the key for how much of its reasoning the client has.
_REASONING_SUFFIX = "@reasoning"


class _SentText(NamedTuple):
    """How much text of an unfinished model call the client has, and which try (`stream`) it is from."""

    stream: str
    length: Count


# The end of the execution's id, the number of the next event, and what was sent of each unfinished model
# call.
_Cursor = tuple[str, Count, dict[str, _SentText]]


def reasoning_position(event: api.Event) -> tuple[str, int]:
    """Return the key of a reasoning event's model call, and the offset of its text in the summary.

    The offset is 0 again if the call has started over.
    """
    _, _, sent = decode_token(event.cursor, _Cursor, "cursor")
    key = next(key for key in reversed(sent) if key.endswith(_REASONING_SUFFIX))
    return key, sent[key].length - len(event.reasoning.content)


class EventReader:
    """One client's position in an execution's event stream.

    The stream has two sources: the recorded events, and the text deltas of model calls that are still
    running. The reader tracks how much of each was sent, and every event carries that position as its cursor.
    """

    def __init__(self, execution: Execution, next_event: int = 0) -> None:
        self.execution_id, self._session_id = execution.id, execution.session_id
        self.next_event = next_event
        self._sent: dict[str, _SentText] = {}
        self._message_id = functools.lru_cache(64)(functools.partial(views.message_id, execution.id))
        # The path and the items of the response whose items are being sent. They are cached so that it is
        # parsed once.
        self._cached_items: tuple[str, list[api.Item]] = ("", [])

    def seek(self, cursor: str) -> None:
        """Move to the position that a cursor of this execution names."""
        tag, self.next_event, self._sent = decode_token(cursor, _Cursor, "cursor")
        if tag != self.execution_id[-_TAG_LENGTH:]:
            raise invalid(
                f"This cursor is from another execution than {self.execution_id}. Use one of its own."
            )

    @property
    def cursor(self) -> str:
        return encode_token((self.execution_id[-_TAG_LENGTH:], self.next_event, self._sent))

    def stamp(self, event: api.Event) -> api.Event:
        """Set the event's cursor and ids, and return it."""
        event.cursor = self.cursor
        event.execution_id, event.session_id = self.execution_id, self._session_id
        return event

    def catch_up(self, transcript: Transcript) -> Iterator[api.Event]:
        """Yield each event in the transcript that the client does not have yet."""
        while event := self._next_recorded(transcript) or self._next_delta(transcript):
            yield self.stamp(event)

    def _next_recorded(self, transcript: Transcript) -> api.Event | None:
        """Return the next recorded event, without any text that was already sent as deltas."""
        while self.next_event < len(transcript.events):
            event = transcript.events[self.next_event]
            path, _, number = event.path.rpartition("@") if event.kind == "item" else (event.path, "", "")
            activity = transcript.activities.get(path)
            if activity is None or event.kind == "forgotten":
                self.next_event += 1
                continue
            source = _source(transcript, activity.scope)
            if event.kind == "text" and (reset := self._reset_event(path, activity.details.stream, source)):
                return reset
            self.next_event += 1
            if event.kind == "item":
                return api.Event(item=api.ItemEvent(item=self._item(activity, int(number)), source=source[0]))
            if event.kind == "reasoning":
                summary = items.reasoning_summary(items.decode(activity.output))
                sent = self._sent.pop(path + _REASONING_SUFFIX, None)
                self._sent[path + _REASONING_SUFFIX] = _SentText(activity.details.stream, len(summary))
                if remainder := summary[
                    sent.length if sent and sent.stream == activity.details.stream else 0 :
                ]:
                    return _reasoning_event(remainder, source)
            elif event.kind == "text":
                self._sent.pop(path + _REASONING_SUFFIX, None)
                sent = self._sent.pop(path, None)
                if not activity.details.withheld and (
                    remainder := _text(activity)[sent.length if sent else 0 :]
                ):
                    return self._text_event(path, remainder, source)
            elif event.kind == "passed":
                return self._text_event(path, _text(activity), source)
            elif event.kind == "tool_result":
                return _result_event(activity, transcript, source[0])
            else:
                return _activity_event(event, activity, source[0])
        return None

    def _item(self, model: Activity, number: int) -> api.Item:
        if self._cached_items[0] != model.path:
            self._cached_items = model.path, views.items_of(model)
        response_items = self._cached_items[1]
        if number == len(response_items) - 1:
            self._cached_items = ("", [])
        return response_items[number]

    def _next_delta(self, transcript: Transcript) -> api.Event | None:
        """Return the next unsent text of a running model call, once all recorded events are sent."""
        if self.next_event != len(transcript.events):
            return None
        for path, draft in transcript.drafts.items():
            if draft.guarded:
                continue
            source = _source(transcript, draft.scope)
            if reset := self._reset_event(path, draft.stream, source):
                return reset
            if delta := self._take_unsent(path + _REASONING_SUFFIX, draft.stream, draft.reasoning):
                return _reasoning_event(delta, source)
            if delta := self._take_unsent(path, draft.stream, draft.text):
                return self._text_event(path, delta, source)
        return None

    def _take_unsent(self, key: str, stream: str, text: GrowingText) -> str:
        """Return the part of this try's text that the client lacks, and count it as sent."""
        sent = self._sent.get(key)
        length = sent.length if sent and sent.stream == stream else 0
        if delta := text.since(length):
            # The key that has changed goes last, where `reasoning_position` looks for it.
            self._sent.pop(key, None)
            self._sent[key] = _SentText(stream, length + len(delta))
        return delta

    def _reset_event(self, path: str, stream: str, source: tuple[str, str]) -> api.Event | None:
        """Return a `reset` event if the client has text from another try of this model call."""
        if path not in self._sent or self._sent[path].stream == stream:
            return None
        drop, message_id = self._sent.pop(path).length, self._message_id(path)
        reset = api.ResetEvent(drop=drop, source=source[0], tool_call_id=source[1], message_id=message_id)
        return api.Event(reset=reset)

    def _text_event(self, path: str, text: str, source: tuple[str, str]) -> api.Event:
        # The event is filled in place, because protobuf copies a message that is passed as a field.
        event = api.Event()
        text_event = event.text
        text_event.content, text_event.message_id = text, self._message_id(path)
        text_event.source, text_event.tool_call_id = source
        return event


def _source(transcript: Transcript, scope: str) -> tuple[str, str]:
    """Return the name and the id of the agent tool, workflow tool or workflow's run at `scope`.

    Both are empty for any other scope, such as the main run's.
    """
    nested = transcript.activities.get(scope)
    is_source = nested and nested.kind in ("agent", "workflow", "run")
    return (nested.name, nested.call_id or nested.path) if nested and is_source else ("", "")


def _text(model: Activity) -> str:
    return items.response_text(items.decode(model.output)) if model.output else ""


def shows_output(call: Activity, transcript: Transcript) -> bool:
    """Whether the stream includes the call's result.

    It does not if the tool has `redact_fields`, because the result may repeat those arguments. A result that
    was withheld stays out even after a guardrail passes it, so that the stream is the same whenever it is
    read.
    """
    detail = call.details
    return not (detail.redact_fields or detail.withheld) and call_states.may_show_result(
        call, transcript.activities
    )


def _result_event(call: Activity, transcript: Transcript, source: str) -> api.Event:
    result = api.ToolResultEvent(
        tool_name=call.name, tool_call_id=call.call_id, status=call.status, source=source
    )
    if (call.output or call.status == ActivityStatus.COMPLETED) and shows_output(call, transcript):
        remainder = "\n[The rest is left out.]" if len(call.output) > MAX_OUTPUT_BYTES else ""
        result.output = call.output[:MAX_OUTPUT_BYTES].decode(errors="ignore") + remainder
    return api.Event(tool_result=result)


def _reasoning_event(text: str, source: tuple[str, str]) -> api.Event:
    return api.Event(reasoning=api.ReasoningEvent(content=text, source=source[0], tool_call_id=source[1]))


def _status_event(failed_try: Activity, source: str) -> api.StatusEvent:
    """Return the event that reports a failed try of a model call.

    The event does not quote the provider, whose message may hold what a guardrail has yet to pass.
    """
    detail = failed_try.details
    reason, message = (
        ("rate_limited", "The model's provider is limiting the rate of calls.")
        if detail.rate_limited
        else ("provider_unavailable", "The model's provider did not give a whole answer.")
    )
    # A try with no error of its own stands for a call whose failure was passed to the Runner.
    next_step = (
        f"The next try is in {detail.wait_seconds:.1f} s." if failed_try.error else "The app may try again."
    )
    return api.StatusEvent(
        reason=reason, message=f"{message} {next_step}", wait_seconds=detail.wait_seconds, source=source
    )


def _activity_event(event: Event, activity: Activity, source: str) -> api.Event:
    """Convert a recorded event that does not depend on the reader's position."""
    match event.kind:
        case "tool_call":
            # Show the model's own arguments. An approver's edit comes later, and an event must be the same
            # whenever it is read.
            original = views.tool_call(activity)
            original.args_json = activity.details.original_input or original.args_json
            return api.Event(tool_call=api.ToolCallEvent(call=original, source=source))
        case "progress":
            progress = api.ProgressEvent(name=activity.name, data_json=activity.input.decode(), source=source)
            return api.Event(progress=progress)
        case "status":
            return api.Event(status=_status_event(activity, source))
        case "handoff":
            return api.Event(
                handoff=api.HandoffEvent(
                    from_agent=activity.agent, to_agent=activity.details.target, source=source
                )
            )
    nested = api.SubagentEvent(
        source=activity.name,
        subagent_name=activity.details.target,
        tool_call_id=activity.call_id or activity.path,
    )
    return (
        api.Event(subagent_start=nested) if event.kind == "subagent_start" else api.Event(subagent_end=nested)
    )
