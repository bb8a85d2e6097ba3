"""Converts a turn's events to AG-UI events. What the client already holds is not sent again."""

from collections.abc import Iterator
from dataclasses import dataclass

from ag_ui import core as ag

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_api.serializers import event_json, parse_json_field
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.protocols.agui.messages import ClientMessages, message_id
from engine_svc.api.protocols.answer_text import MessageText, unstreamed_answer
from engine_svc.operations.streaming.event_reader import reasoning_position
from engine_svc.store.records import digest

AgUiEvents = Iterator[ag.BaseEvent]
_ROLES = ("reasoning", "assistant")


@dataclass
class _StreamedMessage:
    """An assistant or reasoning message that a model call is writing."""

    content: MessageText
    role: str
    subagent: str | None
    is_open: bool = False


class EventTranslator:
    """Converts the events of one run, and tracks which messages, steps and subagents are open.

    A source says which agent an event comes from. It is "" for the main agent, and the call id or the path of
    a nested run for any other.
    """

    def __init__(self, execution_id: str, exchange_id: str, client: ClientMessages) -> None:
        self._execution_id, self._exchange_id, self._client = execution_id, exchange_id, client
        # The messages that are being written, by source and role.
        self._streaming: dict[tuple[str, str], _StreamedMessage] = {}
        # By source: the id of the message that its next tool call belongs to, and the agent that it was
        # handed off to, which AG-UI shows as a step.
        self._call_messages: dict[str, str] = {}
        self._step_names: dict[str, str] = {}
        # The name of each source that is an open subagent, and the ids of all the subagents that have been
        # announced.
        self._subagents: dict[str, str] = {}
        self._announced: set[str] = set()
        # The main agent's messages, and whether it has called no tool since the last one.
        self._answers: list[MessageText] = []
        self._is_final = False

    @property
    def text(self) -> str:
        """The main agent's text so far."""
        return "".join(each.text for each in self._answers)

    def sources_named(self, name: str) -> list[str]:
        """Return the open sources that have this name.

        Most events give only the name of their source, and parallel calls of one agent tool share that name.
        """
        return [source for source, its_name in self._subagents.items() if its_name == name]

    def subagent_of(self, call_id: str | None) -> str | None:
        return self._client.subagent_by_call.get(call_id or "")

    def translate(self, event: api.Event, source: str = "") -> AgUiEvents:
        """Yield the AG-UI events for one event.

        Pass `source` for a tool call whose source's name is ambiguous.
        """
        kind = event.WhichOneof("kind") or ""
        if not source:
            source = next(reversed(self.sources_named(getattr(event, kind).source)), "")
        if kind in ("text", "tool_call") and not source:
            self._is_final = kind == "text"
        match kind:
            case "text":
                yield from self._add_text(event.text.tool_call_id, event.text.message_id, event.text.content)
            case "reasoning":
                yield from self._add_reasoning(event)
            case "reset":
                if message := self._streaming.get((event.reset.tool_call_id, "assistant")):
                    message.content.restart()
            case "tool_call":
                yield from self._tool_call(source, event.tool_call.call)
            case "tool_result":
                yield from self._tool_result(source, event.tool_result)
            case "subagent_start":
                yield from self._start_subagent(event.subagent_start)
            # Only a workflow's run has # in its name. An agent tool ends with its result, which has a status.
            case "subagent_end" if "#" in event.subagent_end.source:
                yield from self._end_subagent(event.subagent_end.tool_call_id, None)
            case "handoff":
                yield from self._end_source(source)
                self._step_names[source] = event.handoff.to_agent
                yield ag.StepStartedEvent(
                    step_name=event.handoff.to_agent, subagent_run_id=self._subagent_run_id(source)
                )
            case "progress":
                yield from self._progress(source, event.progress)
            case "status" | "item":
                value = dict(event_json(event)["metadata"])
                yield ag.CustomEvent(
                    name=f"agentengine.{kind}", value=value, subagent_run_id=self._subagent_run_id(source)
                )

    def end(self, turn: api.Execution, interrupts: list[ag.Interrupt]) -> AgUiEvents:
        """Close everything that is open, as the protocol requires before a run finishes.

        An answer that no model call has streamed is sent last.
        """
        for source in reversed(list(self._subagents)):
            if turn.status == api.EXECUTION_STATUS_SUSPENDED:
                interrupt_ids = [
                    each.id for each in interrupts if each.subagent_run_id == self._subagent_run_id(source)
                ]
                yield from self._end_subagent(
                    source, ag.SubagentFinishedSuspendedOutcome(interrupt_ids=interrupt_ids)
                )
            else:
                code = "failed" if turn.status == api.EXECUTION_STATUS_ERROR else "cancelled"
                yield from self._fail_subagent(source, "The turn has ended.", code)
        for source in {*(source for source, _ in self._streaming), *self._step_names}:
            yield from self._end_source(source)
        if rest := unstreamed_answer(turn, self._answers[-1].text if self._answers else "", self._is_final):
            yield from self._add_text("", "answer", rest)
            yield from self._end_source("")

    def _message_id(self, kind: str, *names: str) -> str:
        return message_id(self._exchange_id, f"{kind}-{digest(*map(str.encode, names))[:12]}")

    def _subagent_id(self, source: str) -> str:
        return f"{self._execution_id}/{source}"

    def _subagent_run_id(self, source: str) -> str | None:
        """Return the `subagent_run_id` for the events of a source, which is None for the main agent."""
        return self._subagent_id(source) if source else None

    def _add_text(self, source: str, name: str, delta: str) -> AgUiEvents:
        key = self._message_id("text", name)
        if reasoning := self._streaming.get((source, "reasoning")):
            yield from self._close(reasoning)
        self._call_messages[source] = key
        yield from self._write(source, "assistant", key, delta)

    def _add_reasoning(self, event: api.Event) -> AgUiEvents:
        """Add a piece of reasoning. No `reset` announces a new try, so a piece at offset 0 marks one."""
        source, (call, start) = event.reasoning.tool_call_id, reasoning_position(event)
        key = self._message_id("reasoning", call)
        if (
            start == 0
            and (message := self._streaming.get((source, "reasoning")))
            and message.content.id == key
        ):
            message.content.restart()
        yield from self._write(source, "reasoning", key, event.reasoning.content)

    def _write(self, source: str, role: str, key: str, delta: str) -> AgUiEvents:
        """Add a delta to the message `key`, after ending the source's previous message of this role."""
        if (message := self._streaming.get((source, role))) and message.content.id != key:
            yield from self._end_text(source, role)
        if not (message := self._streaming.get((source, role))):
            message = self._streaming[source, role] = _StreamedMessage(
                MessageText(key), role, self._subagent_run_id(source)
            )
            # Text that the client has from an earlier connection is treated like that of an earlier try: the
            # stream may repeat it or replace it.
            message.content.add(self._client.by_id.get(key, {}).get("content") or "")
            message.content.restart()
            if (source, role) == ("", "assistant"):
                self._answers.append(message.content)
        yield from self._send(message, message.content.add(delta))

    def _send(self, message: _StreamedMessage, pieces: list[api.Event]) -> AgUiEvents:
        key = message.content.id
        for piece in pieces:
            if piece.HasField("reset"):
                yield from self._close(message)
                yield self._snapshot(without=key)
                continue
            if not message.is_open:
                yield from self._open(message)
            event_type = (
                ag.TextMessageContentEvent if message.role == "assistant" else ag.ReasoningMessageContentEvent
            )
            yield event_type(message_id=key, delta=piece.text.content, subagent_run_id=message.subagent)

    def _snapshot(self, without: str) -> ag.BaseEvent:
        """Return a snapshot of the client's messages, without the text of one.

        That is how AG-UI takes text back.
        """
        for each in self._streaming.values():
            if each.content.id in self._client.by_id:
                self._client.by_id[each.content.id]["content"] = each.content.text
        self._client.by_id[without]["content"] = ""
        if (messages := self._client.snapshot()) is None:
            raise RequestError(
                RequestCode.TOO_LARGE,
                "The model's answer started over with other words, and the messages are too large to send "
                "again. Remove those after the user's last, and run again. The turn will not run twice.",
                code="answer_restarted",
            )
        return ag.MessagesSnapshotEvent.model_validate({"messages": messages})

    def _open(self, message: _StreamedMessage) -> AgUiEvents:
        key, subagent, message.is_open = message.content.id, message.subagent, True
        self._client.add(key, message.role, subagent)
        if message.role == "assistant":
            yield ag.TextMessageStartEvent(message_id=key, role="assistant", subagent_run_id=subagent)
        else:
            yield ag.ReasoningStartEvent(message_id=key, subagent_run_id=subagent)
            yield ag.ReasoningMessageStartEvent(message_id=key, role="reasoning", subagent_run_id=subagent)

    def _close(self, message: _StreamedMessage) -> AgUiEvents:
        key, subagent = message.content.id, message.subagent
        was_open, message.is_open = message.is_open, False
        if was_open and message.role == "assistant":
            yield ag.TextMessageEndEvent(message_id=key, subagent_run_id=subagent)
        elif was_open:
            yield ag.ReasoningMessageEndEvent(message_id=key, subagent_run_id=subagent)
            yield ag.ReasoningEndEvent(message_id=key, subagent_run_id=subagent)

    def _end_text(self, source: str, role: str) -> AgUiEvents:
        if message := self._streaming.get((source, role)):
            yield from self._send(message, message.content.end())
            yield from self._close(message)
            if message.content.id in self._client.by_id:
                self._client.by_id[message.content.id]["content"] = message.content.text
            del self._streaming[source, role]

    def _end_source(self, source: str) -> AgUiEvents:
        for role in _ROLES:
            yield from self._end_text(source, role)
        self._call_messages.pop(source, None)
        if source in self._step_names:
            yield ag.StepFinishedEvent(
                step_name=self._step_names.pop(source), subagent_run_id=self._subagent_run_id(source)
            )

    def _tool_call(self, source: str, call: api.ToolCall) -> AgUiEvents:
        for role in _ROLES:
            yield from self._end_text(source, role)
        key = self._call_messages.setdefault(source, self._message_id("calls", call.call_id))
        subagent = self._subagent_run_id(source)
        if not self._client.add_call(key, subagent, call):
            return
        yield ag.ToolCallStartEvent(
            tool_call_id=call.call_id,
            tool_call_name=call.name,
            parent_message_id=key,
            subagent_run_id=subagent,
        )
        yield ag.ToolCallArgsEvent(tool_call_id=call.call_id, delta=call.args_json, subagent_run_id=subagent)
        yield ag.ToolCallEndEvent(tool_call_id=call.call_id, subagent_run_id=subagent)

    def _tool_result(self, source: str, result: api.ToolResultEvent) -> AgUiEvents:
        call_id, key = result.tool_call_id, self._message_id("result", result.tool_call_id)
        subagent = self._client.subagent_by_call.get(call_id, self._subagent_run_id(source))
        if result.status == "completed":
            yield from self._end_subagent(call_id, None)
        else:
            yield from self._fail_subagent(call_id, "The agent tool did not complete.", result.status)
        # The source's next call comes from another response.
        self._call_messages = {
            each: key for each, key in self._call_messages.items() if self._subagent_run_id(each) != subagent
        }
        if key in self._client.by_id:
            return
        content = result.output if result.HasField("output") else f"[{result.status}]"
        metadata = {"status": result.status}
        self._client.add(key, "tool", subagent, toolCallId=call_id, content=content, metadata=metadata)
        yield ag.ToolCallResultEvent(
            message_id=key,
            tool_call_id=call_id,
            content=content,
            role="tool",
            subagent_run_id=subagent,
            metadata=metadata,
        )

    def _start_subagent(self, nested: api.SubagentEvent) -> AgUiEvents:
        """Announce a nested run, once. The engine's stream starts a waiting run again after each resume."""
        source = nested.tool_call_id
        if self._subagent_id(source) in self._announced:
            return
        parent = self._client.subagent_by_call.get(source)
        self._subagents[source] = nested.source
        self._announced.add(self._subagent_id(source))
        yield ag.SubagentStartedEvent(
            subagent_run_id=self._subagent_id(source),
            name=nested.subagent_name,
            parent_tool_call_id=source if source in self._client.subagent_by_call else None,
            parent_subagent_run_id=parent if parent in self._announced else None,
        )

    def _end_subagent(self, source: str, outcome: ag.SubagentFinishedSuspendedOutcome | None) -> AgUiEvents:
        yield from self._end_source(source)
        if self._subagents.pop(source, None) is not None:
            yield ag.SubagentFinishedEvent(subagent_run_id=self._subagent_id(source), outcome=outcome)

    def _fail_subagent(self, source: str, message: str, code: str) -> AgUiEvents:
        yield from self._end_source(source)
        if self._subagents.pop(source, None) is not None:
            yield ag.SubagentErrorEvent(subagent_run_id=self._subagent_id(source), message=message, code=code)

    def _progress(self, source: str, progress: api.ProgressEvent) -> AgUiEvents:
        """Send a progress value as a custom event, and as an AG-UI activity, which a chat can show.

        The activity holds only the latest value of each name.
        """
        data, subagent = parse_json_field(progress.data_json), self._subagent_run_id(source)
        yield ag.CustomEvent(name=progress.name, value=data, subagent_run_id=subagent)
        yield ag.ActivitySnapshotEvent(
            message_id=message_id(self._execution_id, f"progress-{digest(progress.name.encode())[:12]}"),
            activity_type=progress.name,
            content=data if isinstance(data, dict) else {"value": data},
            subagent_run_id=subagent,
        )
