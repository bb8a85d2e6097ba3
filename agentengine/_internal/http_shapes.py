"""The public API's messages as the HTTP front writes them. The command line's `--json` prints the same."""

from typing import Any

import msgspec
from google.protobuf.message import Message

from agentengine._internal import http_types as shape
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.memory_service_pb2 import Memory

Json = dict[str, Any]

APPROVAL_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "confirmed": {"type": "boolean"},
        "rejection_message": {"type": "string", "minLength": 1},
        "note": {"type": "string"},
    },
    "required": ["confirmed"],
    "additionalProperties": False,
}
REVIEW_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "decision": {"enum": ["approve", "deny"]},
        "reviewer_notes": {"type": "string"},
        "note": {"type": "string"},
    },
    "required": ["decision"],
    "additionalProperties": False,
}


def question_schema(of_value: Json) -> Json:
    """The schema of a question's whole answer. Definitions stay at its root, where references look."""
    inner = {name: part for name, part in of_value.items() if name != "$defs"}
    return {
        "type": "object",
        "properties": {"answer": inner, "note": {"type": "string"}},
        "required": ["answer"],
        "additionalProperties": False,
        **({"$defs": of_value["$defs"]} if "$defs" in of_value else {}),
    }


def status_name(status: api.ExecutionStatus.ValueType) -> str:
    if not status or status not in api.ExecutionStatus.values():
        return "unknown"  # one that a later engine has added
    return api.ExecutionStatus.Name(status).removeprefix("EXECUTION_STATUS_").lower()


def _time(message: Message, name: str) -> str | None:
    return getattr(message, name).ToJsonString() if message.HasField(name) else None


def parsed(text: str) -> Any:
    return msgspec.json.decode(text) if text else None


def _usage(usage: api.Usage) -> shape.Usage:
    return {
        "input_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "total_tokens": usage.total_tokens,
    }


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


def answer_json(answer: api.Answer) -> Json:
    """Raises `msgspec.DecodeError` if a question's answer is not JSON."""
    fields = {field.name: value for field, value in answer.ListFields()}
    if "answer_json" in fields:
        fields["answer"] = msgspec.json.decode(fields.pop("answer_json"))
    return fields


def answer_message(answer: Json) -> api.Answer:
    fields = dict(answer)
    if "answer" in fields:
        fields["answer_json"] = msgspec.json.encode(fields.pop("answer")).decode()
    return api.Answer(**fields)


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
        shown["answered_by"] = interrupt.answered_by
        shown["answered_at"] = _time(interrupt, "answered_at")
    return shown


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
        "usage": _usage(execution.usage),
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
    if execution.interrupts:
        context = _suspend_context(execution)
        return {**shown, **context, "suspend_context": context}
    return shown


def event_json(event: api.Event) -> shape.Event:
    kind = event.WhichOneof("kind") or ""
    content, metadata = _event_parts(kind, event)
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
        "usage": _usage(activity.usage) if activity.HasField("usage") else None,
        "started_at": _time(activity, "started_at"),
        "ended_at": _time(activity, "ended_at"),
        "policy_matches": [
            {"name": each.name, "action": each.action, "stage": each.stage}
            for each in activity.policy_matches
        ],
        "notes": list(activity.notes),
    }
    for name in ("call_id", "error", "answered_by"):
        if value := getattr(activity, name):
            shown[name] = value
    return shown


def app_json(app: api.App) -> shape.App:
    shown: shape.App = {"name": app.name, "ready": app.ready}
    if app.is_workflow:
        shown["is_workflow"] = True
    if app.input_schema_json:
        shown["input_schema"] = parsed(app.input_schema_json)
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
        shown["tool_calls"] = [
            {"id": each.call_id, "name": each.name, "args": parsed(each.args_json)}
            for each in message.tool_calls
        ]
    if message.items:
        shown["items"] = list(map(_item, message.items))
    if message.role == "tool":
        shown["tool_call_id"], shown["name"] = message.tool_call_id, message.name
    return shown
