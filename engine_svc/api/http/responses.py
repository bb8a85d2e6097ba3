"""The body of each response that is more than one of `http_shapes`, which the client shares."""

from collections.abc import Sized

import msgspec
from google.protobuf.message import Message

from agentengine._internal.http_api import schemas as shape
from agentengine._internal.http_api.serializers import (
    Json,
    activity_json,
    app_json,
    execution_json,
    interrupt_json,
    memory_json,
    message_json,
    session_json,
    status_name,
    whole_session_json,
)
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.memory_service_pb2 import ListMemoriesResponse


def _page(entries: Sized, token: str) -> shape.Page:
    return {"success": True, "count": len(entries), "next_page_token": token}


def success_json(response: Message) -> shape.Success:
    return {"success": True}


def apps_json(listed: api.ListAppsResponse) -> shape.Apps:
    shown: shape.Apps = {
        "success": True,
        "apps": list(map(app_json, listed.apps)),
        "caller": listed.caller,
        "permissions": list(listed.permissions),
    }
    if listed.problem:
        shown["problem"] = listed.problem
    return shown


def one_execution_json(execution: api.Execution) -> shape.ExecutionResponse:
    return {"success": True, "execution": execution_json(execution)}


def one_interrupt_json(interrupt: api.Interrupt) -> shape.InterruptResponse:
    return {"success": True, "interrupt": interrupt_json(interrupt)}


def interrupts_json(page: api.ListInterruptsResponse) -> shape.InterruptPage:
    entries = list(map(interrupt_json, page.interrupts))
    return {**_page(entries, page.next_page_token), "interrupts": entries, "total": page.total}


def one_session_json(session: api.Session) -> shape.SessionResponse:
    return {"success": True, "session": whole_session_json(session)}


def cancellation_json(result: api.CancelExecutionResponse) -> shape.Cancellation:
    status = status_name(result.status)
    return {"execution_id": result.execution_id, "cancelled": result.cancelled, "status": status}


def branch_json(session: api.Session) -> shape.Branch:
    return {**success_json(session), **session_json(session)}


def deleted_user_json(result: api.DeleteUserResponse) -> shape.DeletedUser:
    return {
        "success": True,
        "deleted_sessions": result.deleted_sessions,
        "deleted_memories": result.deleted_memories,
    }


def executions_json(page: api.ListExecutionsResponse) -> shape.ExecutionPage:
    entries = list(map(execution_json, page.executions))
    return {**_page(entries, page.next_page_token), "executions": entries}


def activities_json(page: api.ListActivitiesResponse) -> shape.ActivityPage:
    entries = list(map(activity_json, page.activities))
    return {**_page(entries, page.next_page_token), "activities": entries}


def recording_json(export: api.ExportExecutionResponse) -> Json:
    """Its fields are private, so OpenAPI leaves them out."""
    return msgspec.json.decode(export.recording_json, type=Json)


def sessions_json(page: api.ListSessionsResponse) -> shape.SessionPage:
    entries = list(map(session_json, page.sessions))
    return {**_page(entries, page.next_page_token), "sessions": entries}


def messages_json(page: api.GetHistoryResponse) -> shape.MessagePage:
    entries = list(map(message_json, page.messages))
    return {**_page(entries, page.next_page_token), "messages": entries}


def memories_json(page: ListMemoriesResponse) -> shape.MemoryPage:
    entries = list(map(memory_json, page.memories))
    return {**_page(entries, page.next_page_token), "memories": entries}
