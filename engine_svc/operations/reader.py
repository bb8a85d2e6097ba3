"""One client's place in an execution's stream. The same code reads a live turn and a stored one."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from agentengine._internal import items
from agentengine.v1 import agent_service_pb2 as api
from engine_svc import call_states
from engine_svc.operations import views
from engine_svc.operations.paging import Count, decode_token, encode_token
from engine_svc.store.records import Activity, Event, Execution
from engine_svc.store.statuses import Status
from engine_svc.transcript import GrowingText, Transcript
from engine_svc.validation import invalid

# A tool's output is cut here, so that a client with gRPC's default limits can read every event.
MAX_OUTPUT_BYTES = 1024 * 1024
_TAG_LENGTH = 6
# Follows a model call's path, in the key that says how much of its reasoning the client has.
_REASONING = "@reasoning"


class _Sent(NamedTuple):
    """How much of which try of an unfinished model call the client has."""

    stream: str
    length: Count


_Cursor = tuple[str, Count, dict[str, _Sent]]


def reasoning_place(event: api.Event) -> tuple[str, int]:
    """For a piece of reasoning: its model call, and where in the summary it begins.

    It begins at 0 again if the call has started over.
    """
    _, _, sent = decode_token(event.cursor, _Cursor, "cursor")
    key = next(key for key in reversed(sent) if key.endswith(_REASONING))
    return key, sent[key].length - len(event.reasoning.content)


class Reader:
    def __init__(self, execution: Execution, next_event: int = 0) -> None:
        self.execution_id, self._session_id = execution.id, execution.session_id
        self.next_event = next_event
        self._sent: dict[str, _Sent] = {}
        self._message_id = functools.lru_cache(64)(functools.partial(views.message_id, execution.id))
        # The path and the items of the response whose items are being sent, so that it is parsed once.
        self._items: tuple[str, list[api.Item]] = ("", [])

    def seek(self, cursor: str) -> None:
        tag, self.next_event, self._sent = decode_token(cursor, _Cursor, "cursor")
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
            path, _, number = event.path.rpartition("@") if event.kind == "item" else (event.path, "", "")
            activity = transcript.activities.get(path)
            if activity is None or event.kind == "forgotten":
                self.next_event += 1
                continue
            source = _source(transcript, activity.scope)
            if event.kind == "text" and (reset := self._reset(path, activity.details.stream, source)):
                return reset
            self.next_event += 1
            if event.kind == "item":
                return api.Event(item=api.ItemEvent(item=self._item(activity, int(number)), source=source[0]))
            if event.kind == "reasoning":
                summary = items.reasoning_summary(items.decode(activity.output))
                sent = self._sent.pop(path + _REASONING, None)
                self._sent[path + _REASONING] = _Sent(activity.details.stream, len(summary))
                if rest := summary[sent.length if sent and sent.stream == activity.details.stream else 0 :]:
                    return _reasoning_event(rest, source)
            elif event.kind == "text":
                self._sent.pop(path + _REASONING, None)
                sent = self._sent.pop(path, None)
                if not activity.details.withheld and (rest := _text(activity)[sent.length if sent else 0 :]):
                    return self._text_event(path, rest, source)
            elif event.kind == "passed":
                return self._text_event(path, _text(activity), source)
            elif event.kind == "tool_result":
                return _result_event(activity, transcript, source[0])
            else:
                return _describe(event, activity, source[0])
        return None

    def _item(self, model: Activity, number: int) -> api.Item:
        if self._items[0] != model.path:
            self._items = model.path, views.items_of(model)
        shown = self._items[1]
        if number == len(shown) - 1:
            self._items = ("", [])
        return shown[number]

    def _next_delta(self, transcript: Transcript) -> api.Event | None:
        if self.next_event != len(transcript.events):
            return None
        for path, draft in transcript.drafts.items():
            if draft.guarded:
                continue
            source = _source(transcript, draft.scope)
            if reset := self._reset(path, draft.stream, source):
                return reset
            if delta := self._unsent(path + _REASONING, draft.stream, draft.reasoning):
                return _reasoning_event(delta, source)
            if delta := self._unsent(path, draft.stream, draft.text):
                return self._text_event(path, delta, source)
        return None

    def _unsent(self, key: str, stream: str, text: GrowingText) -> str:
        """What the client lacks of this try's text. It counts as sent from now on."""
        sent = self._sent.get(key)
        length = sent.length if sent and sent.stream == stream else 0
        if delta := text.since(length):
            # The key that has changed goes last, where `reasoning_place` looks for it.
            self._sent.pop(key, None)
            self._sent[key] = _Sent(stream, length + len(delta))
        return delta

    def _reset(self, path: str, stream: str, source: tuple[str, str]) -> api.Event | None:
        if path not in self._sent or self._sent[path].stream == stream:
            return None
        drop, message_id = self._sent.pop(path).length, self._message_id(path)
        reset = api.ResetEvent(drop=drop, source=source[0], tool_call_id=source[1], message_id=message_id)
        return api.Event(reset=reset)

    def _text_event(self, path: str, text: str, source: tuple[str, str]) -> api.Event:
        # It is filled in place, since a message that is given as a field is copied.
        event = api.Event()
        piece = event.text
        piece.content, piece.message_id = text, self._message_id(path)
        piece.source, piece.tool_call_id = source
        return event


def _source(transcript: Transcript, scope: str) -> tuple[str, str]:
    """The name and the id of the agent tool, the workflow tool or the workflow's run that `scope` is."""
    nested = transcript.activities.get(scope)
    is_source = nested and nested.kind in ("agent", "workflow", "run")
    return (nested.name, nested.call_id or nested.path) if nested and is_source else ("", "")


def _text(model: Activity) -> str:
    return items.response_text(items.decode(model.output)) if model.output else ""


def shows_output(call: Activity, transcript: Transcript) -> bool:
    """A result may repeat the arguments in `redact_fields`. One that a guardrail has passed since its event
    stays out too, so that the stream is the same whenever it is read."""
    detail = call.details
    return not (detail.redact_fields or detail.withheld) and call_states.may_show_result(
        call, transcript.activities
    )


def _result_event(call: Activity, transcript: Transcript, source: str) -> api.Event:
    result = api.ToolResultEvent(
        tool_name=call.name, tool_call_id=call.call_id, status=call.status, source=source
    )
    if (call.output or call.status == Status.COMPLETED) and shows_output(call, transcript):
        rest = "\n[The rest is left out.]" if len(call.output) > MAX_OUTPUT_BYTES else ""
        result.output = call.output[:MAX_OUTPUT_BYTES].decode(errors="ignore") + rest
    return api.Event(tool_result=result)


def _reasoning_event(text: str, source: tuple[str, str]) -> api.Event:
    return api.Event(reasoning=api.ReasoningEvent(content=text, source=source[0], tool_call_id=source[1]))


def _status(failed_try: Activity, source: str) -> api.StatusEvent:
    """It does not quote the provider, whose message may hold what a guardrail has yet to pass."""
    detail = failed_try.details
    reason, message = (
        ("rate_limited", "The model's provider is limiting the rate of calls.")
        if detail.rate_limited
        else ("provider_unavailable", "The model's provider did not give a whole answer.")
    )
    # With no error of its own, it stands for a call whose failure went to the Runner.
    then = (
        f"The next try is in {detail.wait_seconds:.1f} s." if failed_try.error else "The app may try again."
    )
    return api.StatusEvent(
        reason=reason, message=f"{message} {then}", wait_seconds=detail.wait_seconds, source=source
    )


def _describe(event: Event, call: Activity, source: str) -> api.Event:
    match event.kind:
        case "tool_call":
            # An approver's edit comes later, and an event stays the same however often it is read.
            as_made = views.tool_call(call)
            as_made.args_json = call.details.original_input or as_made.args_json
            return api.Event(tool_call=api.ToolCallEvent(call=as_made, source=source))
        case "progress":
            progress = api.ProgressEvent(name=call.name, data_json=call.input.decode(), source=source)
            return api.Event(progress=progress)
        case "status":
            return api.Event(status=_status(call, source))
        case "handoff":
            return api.Event(
                handoff=api.HandoffEvent(from_agent=call.agent, to_agent=call.details.target, source=source)
            )
    nested = api.SubagentEvent(
        source=call.name, subagent_name=call.details.target, tool_call_id=call.call_id or call.path
    )
    return (
        api.Event(subagent_start=nested) if event.kind == "subagent_start" else api.Event(subagent_end=nested)
    )
