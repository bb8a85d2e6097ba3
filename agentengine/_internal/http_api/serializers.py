"""Converts the public gRPC messages to the JSON of the HTTP API."""

from typing import Any

import msgspec
from google.protobuf.message import Message

from agentengine._internal.http_api import schemas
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
    """Return a status as the JSON has it, such as `running`."""
    if not status or status not in api.ExecutionStatus.values():
        return "unknown"  # A later release of the engine may add statuses.
    return api.ExecutionStatus.Name(status).removeprefix("EXECUTION_STATUS_").lower()


def time_json(message: Message, name: str) -> str | None:
    return getattr(message, name).ToJsonString() if message.HasField(name) else None


def parse_json_field(text: str) -> Any:
    """Parse a field that holds JSON text. An empty field gives None."""
    return msgspec.json.decode(text) if text else None


def usage_json(usage: api.Usage) -> schemas.Usage:
    result: schemas.Usage = {
        "input_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "total_tokens": usage.total_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }
    if usage.HasField("cost_usd"):
        result["cost_usd"] = usage.cost_usd
    return result


def _tool_call_json(call: api.ToolCall) -> schemas.ToolCall:
    return {"name": call.name, "args": parse_json_field(call.args_json), "call_id": call.call_id}


def _item_json(item: api.Item) -> schemas.Item:
    return {"kind": item.kind, "item": parse_json_field(item.item_json)}


def _completed_call_json(completed: api.CompletedToolCall) -> schemas.CompletedToolCall:
    result: schemas.CompletedToolCall = {
        "name": completed.call.name,
        "args": parse_json_field(completed.call.args_json),
        "call_id": completed.call.call_id,
        "status": completed.status,
        "result": completed.result,
    }
    if completed.truncated:
        result["truncated"] = True
    return result


def _wait_json(interrupt: api.Interrupt) -> schemas.Wait:
    if interrupt.HasField("tool_call"):
        return {"tool_call": _tool_call_json(interrupt.tool_call), "response_schema": APPROVAL_SCHEMA}
    if interrupt.HasField("question"):
        asked = interrupt.question
        question: schemas.Question = {
            "prompt": asked.prompt,
            "response_schema": parse_json_field(asked.response_schema_json),
        }
        if until := time_json(asked, "until"):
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


def interrupt_json(interrupt: api.Interrupt) -> schemas.Interrupt:
    result: schemas.Interrupt = {"id": interrupt.id, "value": _wait_json(interrupt)}
    if interrupt.HasField("held_response"):
        held = interrupt.held_response
        result["held_response"] = {
            "text": held.text,
            "tool_calls": list(map(_tool_call_json, held.tool_calls)),
        }
        if held.items:
            result["held_response"]["items"] = list(map(_item_json, held.items))
        if held.reasoning:
            result["held_response"]["reasoning"] = held.reasoning
    if interrupt.HasField("answer"):
        result["answer"] = answer_json(interrupt.answer)
    # Deleting a session erases the answer, but not who gave it.
    if interrupt.HasField("answer") or interrupt.decision:
        result["answered_by"] = interrupt.answered_by
        result["answered_at"] = time_json(interrupt, "answered_at")
    if interrupt.execution_id:
        _add_standalone_fields(result, interrupt)
    return result


def _add_standalone_fields(result: schemas.Interrupt, interrupt: api.Interrupt) -> None:
    """Add the fields that an interrupt has only when it is listed or read outside its execution."""
    for name in ("execution_id", "session_id", "app", "user_id", "agent", "kind"):
        result[name] = getattr(interrupt, name)
    result["asked_at"] = time_json(interrupt, "asked_at")
    result["messages"] = list(map(message_json, interrupt.messages))
    if deadline := time_json(interrupt, "deadline"):
        result["deadline"] = deadline
    if interrupt.args_schema_json:
        result["args_schema"] = parse_json_field(interrupt.args_schema_json)
    if interrupt.decision:
        result["decision"] = interrupt.decision
    if interrupt.HasField("outcome"):
        result["outcome"] = {"status": status_name(interrupt.outcome.status)}
        for field in ("error_code", "call_status"):
            if value := getattr(interrupt.outcome, field):
                result["outcome"][field] = value


def _answer_schema(wait: schemas.Wait) -> Json:
    if "question" in wait:
        return question_schema(wait["question"]["response_schema"])
    return wait.get("response_schema", REVIEW_SCHEMA)


def _waiting_for_json(wait: api.WaitingFor) -> schemas.WaitingFor:
    result: schemas.WaitingFor = {"kind": wait.kind}
    if wait.name:
        result["name"] = wait.name
    if until := time_json(wait, "until"):
        result["until"] = until
    return result


def _suspend_context(execution: api.Execution) -> schemas.SuspendContext:
    """Return an execution's open interrupts, with the schema of a `resume_map` that answers them all."""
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


def execution_json(execution: api.Execution) -> schemas.Execution:
    status = status_name(execution.status)
    result: schemas.Execution = {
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
        "created_at": time_json(execution, "created_at"),
        "updated_at": time_json(execution, "updated_at"),
    }
    if status == "error":
        result["error"], result["error_code"] = execution.error, execution.error_code
    if status in ("error", "cancelled"):
        result["completed_tool_calls"] = list(map(_completed_call_json, execution.completed_tool_calls))
    if execution.items:
        result["items"] = list(map(_item_json, execution.items))
    if execution.output_json:
        result["output"] = parse_json_field(execution.output_json)
    if execution.waiting_for:
        result["waiting_for"] = list(map(_waiting_for_json, execution.waiting_for))
    if execution.warnings:
        result["warnings"] = list(execution.warnings)
    if execution.queued:
        result["queued"] = True
    if execution.failed_calls:
        result["failed_calls"] = execution.failed_calls
    if execution.interrupts:
        context = _suspend_context(execution)
        return {**result, **context, "suspend_context": context}
    return result


def event_json(event: api.Event) -> schemas.Event:
    kind = event.WhichOneof("kind") or ""
    content, metadata = _event_parts(kind, event)
    if kind in ("text", "reset") and (message_id := getattr(event, kind).message_id):
        metadata["message_id"] = message_id
    elif kind == "tool_result" and event.tool_result.HasField("output"):
        metadata["output"] = event.tool_result.output
    elif kind in ("done", "error") and (warnings := event.done.warnings or event.error.execution.warnings):
        metadata["warnings"] = list(warnings)
    return {"chunk_type": kind, "content": content, "metadata": metadata, "execution_id": event.execution_id}


def _event_parts(kind: str, event: api.Event) -> tuple[str, schemas.EventMetadata]:
    """Return an event's `content` and `metadata`."""
    match kind:
        case "text" | "reasoning":
            delta: api.TextEvent | api.ReasoningEvent = getattr(event, kind)
            return delta.content, {"source": delta.source, "tool_call_id": delta.tool_call_id}
        case "status":
            return "", {
                "source": event.status.source,
                "reason": event.status.reason,
                "message": event.status.message,
                "wait_seconds": event.status.wait_seconds,
            }
        case "item":
            item = event.item.item
            return "", {
                "source": event.item.source,
                "kind": item.kind,
                "item": parse_json_field(item.item_json),
            }
        case "reset":
            reset = event.reset
            return "", {"source": reset.source, "tool_call_id": reset.tool_call_id, "drop": reset.drop}
        case "tool_call":
            return "", {
                "source": event.tool_call.source,
                "tool_name": event.tool_call.call.name,
                "tool_call_id": event.tool_call.call.call_id,
                "args": parse_json_field(event.tool_call.call.args_json),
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
            handoff = event.handoff
            return "", {
                "source": handoff.source,
                "from_agent": handoff.from_agent,
                "to_agent": handoff.to_agent,
            }
        case "progress":
            progress = event.progress
            return "", {
                "source": progress.source,
                "name": progress.name,
                "data": parse_json_field(progress.data_json),
            }
        case "done":
            metadata: schemas.EventMetadata = {"status": status_name(event.done.status)}
            if event.done.interrupts:
                metadata["suspend_context"] = _suspend_context(event.done)
            if event.done.items:
                metadata["items"] = list(map(_item_json, event.done.items))
            if event.done.output_json:
                metadata["output"] = parse_json_field(event.done.output_json)
            if event.done.waiting_for:
                metadata["waiting_for"] = list(map(_waiting_for_json, event.done.waiting_for))
            return event.done.response, metadata
    metadata = {"error_code": event.error.execution.error_code}
    if event.error.reason:
        metadata["reason"] = event.error.reason
    return event.error.execution.error, metadata


def activity_json(activity: api.Activity) -> schemas.Activity:
    result: schemas.Activity = {
        "path": activity.path,
        "scope": activity.scope,
        "kind": activity.kind,
        "name": activity.name,
        "agent": activity.agent,
        "status": activity.status,
        "tries": activity.tries,
        "input": parse_json_field(activity.input_json),
        "output": parse_json_field(activity.output_json),
        "usage": usage_json(activity.usage) if activity.HasField("usage") else None,
        "started_at": time_json(activity, "started_at"),
        "ended_at": time_json(activity, "ended_at"),
        "policy_matches": [
            {"name": each.name, "action": each.action, "stage": each.stage}
            for each in activity.policy_matches
        ],
        "notes": list(activity.notes),
    }
    for name in ("call_id", "error", "answered_by", "instructions", "idempotency_key", "resolved_by"):
        if value := getattr(activity, name):
            result[name] = value
    if activity.context_json:
        result["context"] = parse_json_field(activity.context_json)
    if activity.original_input_json:
        result["original_input"] = parse_json_field(activity.original_input_json)
    if activity.earlier_tries:
        result["earlier_tries"] = list(map(_try_json, activity.earlier_tries))
    if last_try_at := time_json(activity, "last_try_at"):
        result["last_try_at"] = last_try_at
    return result


def _try_json(earlier: api.Try) -> schemas.Try:
    return {
        "error": earlier.error,
        "started_at": time_json(earlier, "started_at"),
        "ended_at": time_json(earlier, "ended_at"),
        "usage": usage_json(earlier.usage) if earlier.HasField("usage") else None,
    }


def app_json(app: api.App) -> schemas.App:
    result: schemas.App = {"name": app.name, "ready": app.ready}
    if app.is_workflow:
        result["is_workflow"] = True
    if app.input_schema_json:
        result["input_schema"] = parse_json_field(app.input_schema_json)
    if app.problem:
        result["problem"] = app.problem
    return result


def session_json(session: api.Session) -> schemas.Session:
    return {
        "session_id": session.session_id,
        "user_id": session.user_id,
        "app": session.app,
        "turns": session.turns,
        "created_at": time_json(session, "created_at"),
        "open_execution_id": session.open_execution_id or None,
        "message_preview": session.message_preview,
    }


def whole_session_json(session: api.Session) -> schemas.WholeSession:
    return {
        **session_json(session),
        "agent": session.agent,
        "context": parse_json_field(session.context_json),
        "last_execution_id": session.last_execution_id or None,
        "queued_execution_ids": list(session.queued_execution_ids),
    }


def memory_json(memory: Memory) -> schemas.Memory:
    return {
        "id": memory.id,
        "kind": memory.kind,
        "user_id": memory.user_id,
        "visibility": memory.visibility,
        "content": memory.content,
        "details": parse_json_field(memory.details_json),
        "metadata": parse_json_field(memory.metadata_json),
        "embedding_model": memory.embedding_model or None,
        "created_at": time_json(memory, "created_at"),
        "updated_at": time_json(memory, "updated_at"),
    }


def message_json(message: api.Message) -> schemas.Message:
    result: schemas.Message = {
        "id": message.id,
        "role": message.role,
        "content": message.content,
        "execution_id": message.execution_id,
        "timestamp": time_json(message, "timestamp"),
    }
    if message.tool_calls:
        result["tool_calls"] = list(map(_message_call_json, message.tool_calls))
    if message.reasoning:
        result["reasoning"] = message.reasoning
    if message.HasField("turn"):
        result["turn"] = _turn_state_json(message.turn)
    if message.items:
        result["items"] = list(map(_item_json, message.items))
    if message.role == "tool":
        result["tool_call_id"], result["name"] = message.tool_call_id, message.name
    return result


def _message_call_json(call: api.ToolCall) -> schemas.MessageToolCall:
    result: schemas.MessageToolCall = {
        "id": call.call_id,
        "name": call.name,
        "args": parse_json_field(call.args_json),
    }
    if call.HasField("state"):
        result["state"] = {"status": call.state.status}
        for name in ("answered_by", "on_behalf_of"):
            if value := getattr(call.state, name):
                result["state"][name] = value
        if call.state.edited_args_json:
            result["state"]["edited_args"] = parse_json_field(call.state.edited_args_json)
    return result


def _turn_state_json(turn: api.TurnState) -> schemas.TurnState:
    result: schemas.TurnState = {"status": status_name(turn.status), "has_execution": turn.has_execution}
    if turn.error_code:
        result["error"], result["error_code"] = turn.error, turn.error_code
    if turn.queued:
        result["queued"] = True
    return result
