"""Turns the events of a turn into AG-UI's. What the client already holds is not sent again."""

from collections.abc import Iterator
from dataclasses import dataclass

from ag_ui import core as ag

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_api.serializers import event_json, parsed
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.protocols.agui.messages import HeldMessages, message_id
from engine_svc.api.protocols.answer_text import MessageText, unstreamed_answer
from engine_svc.operations.reader import reasoning_place
from engine_svc.store.records import digest

Shown = Iterator[ag.BaseEvent]
_ROLES = ("reasoning", "assistant")


@dataclass
class _Text:
    """A message that a model call is writing."""

    text: MessageText
    role: str
    subagent: str | None
    is_open: bool = False


class RunEvents:
    """A source is the main agent, which is "", or the call id or the path of a nested run."""

    def __init__(self, execution_id: str, exchange_id: str, held: HeldMessages) -> None:
        self._execution_id, self._exchange_id, self._held = execution_id, exchange_id, held
        # By source and role.
        self._texts: dict[tuple[str, str], _Text] = {}
        # By source: the message that its next tool call belongs to, and the agent that it has been handed to.
        self._call_messages: dict[str, str] = {}
        self._steps: dict[str, str] = {}
        # The names of the sources that are open subagents, and all that have been announced.
        self._subagents: dict[str, str] = {}
        self._announced: set[str] = set()
        # The main agent's messages, and whether it has called no tool since the last one.
        self._answers: list[MessageText] = []
        self._is_final = False

    @property
    def text(self) -> str:
        return "".join(each.text for each in self._answers)

    def sources_named(self, name: str) -> list[str]:
        """Most events give only the name of their source, which parallel calls of one agent tool share."""
        return [source for source, its_name in self._subagents.items() if its_name == name]

    def subagent_of(self, call_id: str | None) -> str | None:
        return self._held.callers.get(call_id or "")

    def of(self, event: api.Event, source: str = "") -> Shown:
        """`source` is that of a tool call, if its name does not tell."""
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
                if text := self._texts.get((event.reset.tool_call_id, "assistant")):
                    text.text.start_over()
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
                self._steps[source] = event.handoff.to_agent
                yield ag.StepStartedEvent(step_name=event.handoff.to_agent, subagent_run_id=self._tag(source))
            case "progress":
                yield from self._progress(source, event.progress)
            case "status" | "item":
                value = dict(event_json(event)["metadata"])
                yield ag.CustomEvent(
                    name=f"agentengine.{kind}", value=value, subagent_run_id=self._tag(source)
                )

    def end(self, turn: api.Execution, interrupts: list[ag.Interrupt]) -> Shown:
        """Closes all that is open, as the protocol requires before a run finishes."""
        for source in reversed(list(self._subagents)):
            if turn.status == api.EXECUTION_STATUS_SUSPENDED:
                own = [each.id for each in interrupts if each.subagent_run_id == self._tag(source)]
                yield from self._end_subagent(source, ag.SubagentFinishedSuspendedOutcome(interrupt_ids=own))
            else:
                code = "failed" if turn.status == api.EXECUTION_STATUS_ERROR else "cancelled"
                yield from self._fail_subagent(source, "The turn has ended.", code)
        for source in {*(source for source, _ in self._texts), *self._steps}:
            yield from self._end_source(source)
        if rest := unstreamed_answer(turn, self._answers[-1].text if self._answers else "", self._is_final):
            yield from self._add_text("", "answer", rest)
            yield from self._end_source("")

    def _id(self, kind: str, *names: str) -> str:
        return message_id(self._exchange_id, f"{kind}-{digest(*map(str.encode, names))[:12]}")

    def _subagent_id(self, source: str) -> str:
        return f"{self._execution_id}/{source}"

    def _tag(self, source: str) -> str | None:
        return self._subagent_id(source) if source else None

    def _add_text(self, source: str, name: str, delta: str) -> Shown:
        key = self._id("text", name)
        if reasoning := self._texts.get((source, "reasoning")):
            yield from self._close(reasoning)
        self._call_messages[source] = key
        yield from self._write(source, "assistant", key, delta)

    def _add_reasoning(self, event: api.Event) -> Shown:
        """No `reset` tells that reasoning starts over, but its place in the summary does."""
        source, (call, start) = event.reasoning.tool_call_id, reasoning_place(event)
        key = self._id("reasoning", call)
        if start == 0 and (text := self._texts.get((source, "reasoning"))) and text.text.id == key:
            text.text.start_over()
        yield from self._write(source, "reasoning", key, event.reasoning.content)

    def _write(self, source: str, role: str, key: str, delta: str) -> Shown:
        if (text := self._texts.get((source, role))) and text.text.id != key:
            yield from self._end_text(source, role)
        if not (text := self._texts.get((source, role))):
            text = self._texts[source, role] = _Text(MessageText(key), role, self._tag(source))
            # Text from an earlier connection is like that of an earlier try: it may be said again, or not.
            text.text.add(self._held.own.get(key, {}).get("content") or "")
            text.text.start_over()
            if (source, role) == ("", "assistant"):
                self._answers.append(text.text)
        yield from self._send(text, text.text.add(delta))

    def _send(self, text: _Text, pieces: list[api.Event]) -> Shown:
        key = text.text.id
        for piece in pieces:
            if piece.HasField("reset"):
                yield from self._close(text)
                yield self._snapshot(without=key)
                continue
            if not text.is_open:
                yield from self._open(text)
            content = (
                ag.TextMessageContentEvent if text.role == "assistant" else ag.ReasoningMessageContentEvent
            )
            yield content(message_id=key, delta=piece.text.content, subagent_run_id=text.subagent)

    def _snapshot(self, without: str) -> ag.BaseEvent:
        for each in self._texts.values():
            if each.text.id in self._held.own:
                self._held.own[each.text.id]["content"] = each.text.text
        self._held.own[without]["content"] = ""
        if (messages := self._held.snapshot()) is None:
            raise RequestError(
                RequestCode.TOO_LARGE,
                "The model's answer started over with other words, and the messages are too large to send "
                "again. Remove those after the user's last, and run again. The turn will not run twice.",
                code="answer_restarted",
            )
        return ag.MessagesSnapshotEvent.model_validate({"messages": messages})

    def _open(self, text: _Text) -> Shown:
        key, tag, text.is_open = text.text.id, text.subagent, True
        self._held.add(key, text.role, tag)
        if text.role == "assistant":
            yield ag.TextMessageStartEvent(message_id=key, role="assistant", subagent_run_id=tag)
        else:
            yield ag.ReasoningStartEvent(message_id=key, subagent_run_id=tag)
            yield ag.ReasoningMessageStartEvent(message_id=key, role="reasoning", subagent_run_id=tag)

    def _close(self, text: _Text) -> Shown:
        key, tag, was_open, text.is_open = text.text.id, text.subagent, text.is_open, False
        if was_open and text.role == "assistant":
            yield ag.TextMessageEndEvent(message_id=key, subagent_run_id=tag)
        elif was_open:
            yield ag.ReasoningMessageEndEvent(message_id=key, subagent_run_id=tag)
            yield ag.ReasoningEndEvent(message_id=key, subagent_run_id=tag)

    def _end_text(self, source: str, role: str) -> Shown:
        if text := self._texts.get((source, role)):
            yield from self._send(text, text.text.end())
            yield from self._close(text)
            if text.text.id in self._held.own:
                self._held.own[text.text.id]["content"] = text.text.text
            del self._texts[source, role]

    def _end_source(self, source: str) -> Shown:
        for role in _ROLES:
            yield from self._end_text(source, role)
        self._call_messages.pop(source, None)
        if source in self._steps:
            yield ag.StepFinishedEvent(step_name=self._steps.pop(source), subagent_run_id=self._tag(source))

    def _tool_call(self, source: str, call: api.ToolCall) -> Shown:
        for role in _ROLES:
            yield from self._end_text(source, role)
        key, tag = self._call_messages.setdefault(source, self._id("calls", call.call_id)), self._tag(source)
        if not self._held.add_call(key, tag, call):
            return
        yield ag.ToolCallStartEvent(
            tool_call_id=call.call_id, tool_call_name=call.name, parent_message_id=key, subagent_run_id=tag
        )
        yield ag.ToolCallArgsEvent(tool_call_id=call.call_id, delta=call.args_json, subagent_run_id=tag)
        yield ag.ToolCallEndEvent(tool_call_id=call.call_id, subagent_run_id=tag)

    def _tool_result(self, source: str, result: api.ToolResultEvent) -> Shown:
        call_id, key = result.tool_call_id, self._id("result", result.tool_call_id)
        tag = self._held.callers.get(call_id, self._tag(source))
        if result.status == "completed":
            yield from self._end_subagent(call_id, None)
        else:
            yield from self._fail_subagent(call_id, "The agent tool did not complete.", result.status)
        # The source's next call comes from another response.
        self._call_messages = {
            each: key for each, key in self._call_messages.items() if self._tag(each) != tag
        }
        if key in self._held.own:
            return
        content = result.output if result.HasField("output") else f"[{result.status}]"
        metadata = {"status": result.status}
        self._held.add(key, "tool", tag, toolCallId=call_id, content=content, metadata=metadata)
        yield ag.ToolCallResultEvent(
            message_id=key,
            tool_call_id=call_id,
            content=content,
            role="tool",
            subagent_run_id=tag,
            metadata=metadata,
        )

    def _start_subagent(self, nested: api.SubagentEvent) -> Shown:
        """The engine's stream opens a waiting run again after each resume."""
        source = nested.tool_call_id
        if self._subagent_id(source) in self._announced:
            return
        parent = self._held.callers.get(source)
        self._subagents[source] = nested.source
        self._announced.add(self._subagent_id(source))
        yield ag.SubagentStartedEvent(
            subagent_run_id=self._subagent_id(source),
            name=nested.subagent_name,
            parent_tool_call_id=source if source in self._held.callers else None,
            parent_subagent_run_id=parent if parent in self._announced else None,
        )

    def _end_subagent(self, source: str, outcome: ag.SubagentFinishedSuspendedOutcome | None) -> Shown:
        yield from self._end_source(source)
        if self._subagents.pop(source, None) is not None:
            yield ag.SubagentFinishedEvent(subagent_run_id=self._subagent_id(source), outcome=outcome)

    def _fail_subagent(self, source: str, message: str, code: str) -> Shown:
        yield from self._end_source(source)
        if self._subagents.pop(source, None) is not None:
            yield ag.SubagentErrorEvent(subagent_run_id=self._subagent_id(source), message=message, code=code)

    def _progress(self, source: str, progress: api.ProgressEvent) -> Shown:
        """Each value is an event. The latest of each name is also an activity, which a chat can show."""
        data, tag = parsed(progress.data_json), self._tag(source)
        yield ag.CustomEvent(name=progress.name, value=data, subagent_run_id=tag)
        yield ag.ActivitySnapshotEvent(
            message_id=message_id(self._execution_id, f"progress-{digest(progress.name.encode())[:12]}"),
            activity_type=progress.name,
            content=data if isinstance(data, dict) else {"value": data},
            subagent_run_id=tag,
        )
