"""The public API's messages as the HTTP front writes them. The command line's `--json` prints the same."""

from typing import Any

import msgspec
from google.protobuf.message import Message

from agentengine._internal.http_api import schemas as shape
from agentengine._internal.http_api.answers import (
    APPROVAL_SCHEMA,
    REVIEW_SCHEMA,
    answer_json,
    question_schema,
)
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.memory_service_pb2 import Memory

Json = dict[str, Any]


def status_name(status: api.ExecutionStatus.ValueType) -> str:
    if not status or status not in api.ExecutionStatus.values():
        return "unknown"  # one that a later engine has added
    return api.ExecutionStatus.Name(status).removeprefix("EXECUTION_STATUS_").lower()


def _time(message: Message, name: str) -> str | None:
    return getattr(message, name).ToJsonString() if message.HasField(name) else None


def parsed(text: str) -> Any:
    return msgspec.json.decode(text) if text else None


def usage_json(usage: api.Usage) -> shape.Usage:
    shown: shape.Usage = {
        "input_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "total_tokens": usage.total_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }
    if usage.HasField("cost_usd"):
        shown["cost_usd"] = usage.cost_usd
    return shown


def _tool_call(call: api.ToolCall) -> shape.ToolCall:
    return {"name": call.name, "args": parsed(call.args_json), "call_id": call.call_id}


def _item(item: api.Item) -> shape.Item:
    return {"kind": item.kind, "item": parsed(item.item_json)}


def _completed_call(ran: api.CompletedToolCall) -> shape.CompletedToolCall:
    shown: shape.CompletedToolCall = {
        "name": ran.call.name,
        "args": parsed(ran.call.args_json),
        "call_id": ran.call.call_id,
        "status": ran.status,
        "result": ran.result,
    }
    if ran.truncated:
        shown["truncated"] = True
    return shown


def _wait(interrupt: api.Interrupt) -> shape.Wait:
    if interrupt.HasField("tool_call"):
        return {"tool_call": _tool_call(interrupt.tool_call), "response_schema": APPROVAL_SCHEMA}
    if interrupt.HasField("question"):
        asked = interrupt.question
        question: shape.Question = {
            "prompt": asked.prompt,
            "response_schema": parsed(asked.response_schema_json),
        }
        if until := _time(asked, "until"):
            question["until"] = until
        return {"question": question}
    review = interrupt.guardrail_review
    return {
        "guardrail_review": {
            "review_id": review.review_id,
            "reason": review.reason,
            "allowed_decisions": list(review.allowed_decisions),
            "guardrails": [
                {"id": each.id, "name": each.name, "category": each.category} for each in review.guardrails
            ],
        }
    }


def interrupt_json(interrupt: api.Interrupt) -> shape.Interrupt:
    shown: shape.Interrupt = {"id": interrupt.id, "value": _wait(interrupt)}
    if interrupt.HasField("held_response"):
        held = interrupt.held_response
        shown["held_response"] = {"text": held.text, "tool_calls": list(map(_tool_call, held.tool_calls))}
        if held.items:
            shown["held_response"]["items"] = list(map(_item, held.items))
        if held.reasoning:
            shown["held_response"]["reasoning"] = held.reasoning
    if interrupt.HasField("answer"):
        shown["answer"] = answer_json(interrupt.answer)
    # A deleted session's answer is gone, and who gave it stays.
    if interrupt.HasField("answer") or interrupt.decision:
        shown["answered_by"] = interrupt.answered_by
        shown["answered_at"] = _time(interrupt, "answered_at")
    if interrupt.execution_id:
        _add_circumstances(shown, interrupt)
    return shown


def _add_circumstances(shown: shape.Interrupt, interrupt: api.Interrupt) -> None:
    for name in ("execution_id", "session_id", "app", "user_id", "agent", "kind"):
        shown[name] = getattr(interrupt, name)
    shown["asked_at"] = _time(interrupt, "asked_at")
    shown["messages"] = list(map(message_json, interrupt.messages))
    if deadline := _time(interrupt, "deadline"):
        shown["deadline"] = deadline
    if interrupt.args_schema_json:
        shown["args_schema"] = parsed(interrupt.args_schema_json)
    if interrupt.decision:
        shown["decision"] = interrupt.decision
    if interrupt.HasField("outcome"):
        shown["outcome"] = {"status": status_name(interrupt.outcome.status)}
        for field in ("error_code", "call_status"):
            if value := getattr(interrupt.outcome, field):
                shown["outcome"][field] = value


def _answer_schema(wait: shape.Wait) -> Json:
    if "question" in wait:
        return question_schema(wait["question"]["response_schema"])
    return wait.get("response_schema", REVIEW_SCHEMA)


def _waiting_for(wait: api.WaitingFor) -> shape.WaitingFor:
    shown: shape.WaitingFor = {"kind": wait.kind}
    if wait.name:
        shown["name"] = wait.name
    if until := _time(wait, "until"):
        shown["until"] = until
    return shown


def _suspend_context(execution: api.Execution) -> shape.SuspendContext:
    interrupts = [interrupt_json(each) for each in execution.interrupts]
    answers = {each["id"]: _answer_schema(each["value"]) for each in interrupts}
    definitions = {name: part for each in answers.values() for name, part in each.pop("$defs", {}).items()}
    return {
        "suspend_reason": "agent_interrupt",
        "interrupts": interrupts,
        "suspend_payload": interrupts[0]["value"],
        "resume_schema": {
            "type": "object",
            "properties": answers,
            "required": list(answers),
            "additionalProperties": False,
            **({"$defs": definitions} if definitions else {}),
        },
    }


def execution_json(execution: api.Execution) -> shape.Execution:
    status = status_name(execution.status)
    shown: shape.Execution = {
        "success": status not in ("error", "cancelled"),
        "status": status,
        "execution_id": execution.execution_id,
        "session_id": execution.session_id,
        "response": execution.response,
        "result": execution.response,
        "usage": usage_json(execution.usage),
        "app_version": execution.app_version,
        "app": execution.app,
        "user_id": execution.user_id,
        "attempts": execution.attempts,
        "message_preview": execution.message_preview,
        "created_at": _time(execution, "created_at"),
        "updated_at": _time(execution, "updated_at"),
    }
    if status == "error":
        shown["error"], shown["error_code"] = execution.error, execution.error_code
    if status in ("error", "cancelled"):
        shown["completed_tool_calls"] = list(map(_completed_call, execution.completed_tool_calls))
    if execution.items:
        shown["items"] = list(map(_item, execution.items))
    if execution.output_json:
        shown["output"] = parsed(execution.output_json)
    if execution.waiting_for:
        shown["waiting_for"] = list(map(_waiting_for, execution.waiting_for))
    if execution.warnings:
        shown["warnings"] = list(execution.warnings)
    if execution.queued:
        shown["queued"] = True
    if execution.failed_calls:
        shown["failed_calls"] = execution.failed_calls
    if execution.interrupts:
        context = _suspend_context(execution)
        return {**shown, **context, "suspend_context": context}
    return shown


def event_json(event: api.Event) -> shape.Event:
    kind = event.WhichOneof("kind") or ""
    content, metadata = _event_parts(kind, event)
    if kind in ("text", "reset") and (message_id := getattr(event, kind).message_id):
        metadata["message_id"] = message_id
    elif kind == "tool_result" and event.tool_result.HasField("output"):
        metadata["output"] = event.tool_result.output
    elif kind in ("done", "error") and (warnings := event.done.warnings or event.error.execution.warnings):
        metadata["warnings"] = list(warnings)
    return {"chunk_type": kind, "content": content, "metadata": metadata, "execution_id": event.execution_id}


def _event_parts(kind: str, event: api.Event) -> tuple[str, shape.EventMetadata]:
    match kind:
        case "text" | "reasoning":
            piece: api.TextEvent | api.ReasoningEvent = getattr(event, kind)
            return piece.content, {"source": piece.source, "tool_call_id": piece.tool_call_id}
        case "status":
            return "", {
                "source": event.status.source,
                "reason": event.status.reason,
                "message": event.status.message,
                "wait_seconds": event.status.wait_seconds,
            }
        case "item":
            item = event.item.item
            return "", {"source": event.item.source, "kind": item.kind, "item": parsed(item.item_json)}
        case "reset":
            reset = event.reset
            return "", {"source": reset.source, "tool_call_id": reset.tool_call_id, "drop": reset.drop}
        case "tool_call":
            return "", {
                "source": event.tool_call.source,
                "tool_name": event.tool_call.call.name,
                "tool_call_id": event.tool_call.call.call_id,
                "args": parsed(event.tool_call.call.args_json),
            }
        case "tool_result":
            return "", {
                "source": event.tool_result.source,
                "tool_name": event.tool_result.tool_name,
                "tool_call_id": event.tool_result.tool_call_id,
                "status": event.tool_result.status,
            }
        case "subagent_start" | "subagent_end":
            nested: api.SubagentEvent = getattr(event, kind)
            return "", {
                "source": nested.source,
                "subagent_name": nested.subagent_name,
                "tool_call_id": nested.tool_call_id,
            }
        case "handoff":
            moved = event.handoff
            return "", {"source": moved.source, "from_agent": moved.from_agent, "to_agent": moved.to_agent}
        case "progress":
            emitted = event.progress
            return "", {"source": emitted.source, "name": emitted.name, "data": parsed(emitted.data_json)}
        case "done":
            metadata: shape.EventMetadata = {"status": status_name(event.done.status)}
            if event.done.interrupts:
                metadata["suspend_context"] = _suspend_context(event.done)
            if event.done.items:
                metadata["items"] = list(map(_item, event.done.items))
            if event.done.output_json:
                metadata["output"] = parsed(event.done.output_json)
            if event.done.waiting_for:
                metadata["waiting_for"] = list(map(_waiting_for, event.done.waiting_for))
            return event.done.response, metadata
    metadata = {"error_code": event.error.execution.error_code}
    if event.error.reason:
        metadata["reason"] = event.error.reason
    return event.error.execution.error, metadata


def activity_json(activity: api.Activity) -> shape.Activity:
    shown: shape.Activity = {
        "path": activity.path,
        "scope": activity.scope,
        "kind": activity.kind,
        "name": activity.name,
        "agent": activity.agent,
        "status": activity.status,
        "tries": activity.tries,
        "input": parsed(activity.input_json),
        "output": parsed(activity.output_json),
        "usage": usage_json(activity.usage) if activity.HasField("usage") else None,
        "started_at": _time(activity, "started_at"),
        "ended_at": _time(activity, "ended_at"),
        "policy_matches": [
            {"name": each.name, "action": each.action, "stage": each.stage}
            for each in activity.policy_matches
        ],
        "notes": list(activity.notes),
    }
    for name in ("call_id", "error", "answered_by", "instructions", "idempotency_key", "resolved_by"):
        if value := getattr(activity, name):
            shown[name] = value
    if activity.context_json:
        shown["context"] = parsed(activity.context_json)
    if activity.original_input_json:
        shown["original_input"] = parsed(activity.original_input_json)
    if activity.earlier_tries:
        shown["earlier_tries"] = list(map(_try, activity.earlier_tries))
    if last_try_at := _time(activity, "last_try_at"):
        shown["last_try_at"] = last_try_at
    return shown


def _try(earlier: api.Try) -> shape.Try:
    return {
        "error": earlier.error,
        "started_at": _time(earlier, "started_at"),
        "ended_at": _time(earlier, "ended_at"),
        "usage": usage_json(earlier.usage) if earlier.HasField("usage") else None,
    }


def app_json(app: api.App) -> shape.App:
    shown: shape.App = {"name": app.name, "ready": app.ready}
    if app.is_workflow:
        shown["is_workflow"] = True
    if app.input_schema_json:
        shown["input_schema"] = parsed(app.input_schema_json)
    if app.problem:
        shown["problem"] = app.problem
    return shown


def session_json(session: api.Session) -> shape.Session:
    return {
        "session_id": session.session_id,
        "user_id": session.user_id,
        "app": session.app,
        "turns": session.turns,
        "created_at": _time(session, "created_at"),
        "open_execution_id": session.open_execution_id or None,
        "message_preview": session.message_preview,
    }


def whole_session_json(session: api.Session) -> shape.WholeSession:
    return {
        **session_json(session),
        "agent": session.agent,
        "context": parsed(session.context_json),
        "last_execution_id": session.last_execution_id or None,
        "queued_execution_ids": list(session.queued_execution_ids),
    }


def memory_json(memory: Memory) -> shape.Memory:
    return {
        "id": memory.id,
        "kind": memory.kind,
        "user_id": memory.user_id,
        "visibility": memory.visibility,
        "content": memory.content,
        "details": parsed(memory.details_json),
        "metadata": parsed(memory.metadata_json),
        "embedding_model": memory.embedding_model or None,
        "created_at": _time(memory, "created_at"),
        "updated_at": _time(memory, "updated_at"),
    }


def message_json(message: api.Message) -> shape.Message:
    shown: shape.Message = {
        "id": message.id,
        "role": message.role,
        "content": message.content,
        "execution_id": message.execution_id,
        "timestamp": _time(message, "timestamp"),
    }
    if message.tool_calls:
        shown["tool_calls"] = list(map(_message_call, message.tool_calls))
    if message.reasoning:
        shown["reasoning"] = message.reasoning
    if message.HasField("turn"):
        shown["turn"] = _turn_state(message.turn)
    if message.items:
        shown["items"] = list(map(_item, message.items))
    if message.role == "tool":
        shown["tool_call_id"], shown["name"] = message.tool_call_id, message.name
    return shown


def _message_call(call: api.ToolCall) -> shape.MessageToolCall:
    shown: shape.MessageToolCall = {"id": call.call_id, "name": call.name, "args": parsed(call.args_json)}
    if call.HasField("state"):
        shown["state"] = {"status": call.state.status}
        for name in ("answered_by", "on_behalf_of"):
            if value := getattr(call.state, name):
                shown["state"][name] = value
        if call.state.edited_args_json:
            shown["state"]["edited_args"] = parsed(call.state.edited_args_json)
    return shown


def _turn_state(turn: api.TurnState) -> shape.TurnState:
    shown: shape.TurnState = {"status": status_name(turn.status), "has_execution": turn.has_execution}
    if turn.error_code:
        shown["error"], shown["error_code"] = turn.error, turn.error_code
    if turn.queued:
        shown["queued"] = True
    return shown
