"""Converts the operations' responses to JSON bodies.

These functions add the envelope, such as `success` and a page's token, around the objects of `serializers`,
which the client uses too.
"""

from collections.abc import Sized

import msgspec
from google.protobuf.message import Message

from agentengine._internal.http_api import schemas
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


def _page(entries: Sized, token: str) -> schemas.Page:
    return {"success": True, "count": len(entries), "next_page_token": token}


def success_json(response: Message) -> schemas.Success:
    return {"success": True}


def apps_json(response: api.ListAppsResponse) -> schemas.Apps:
    content: schemas.Apps = {
        "success": True,
        "apps": list(map(app_json, response.apps)),
        "caller": response.caller,
        "permissions": list(response.permissions),
    }
    if response.problem:
        content["problem"] = response.problem
    return content


def one_execution_json(execution: api.Execution) -> schemas.ExecutionResponse:
    return {"success": True, "execution": execution_json(execution)}


def one_interrupt_json(interrupt: api.Interrupt) -> schemas.InterruptResponse:
    return {"success": True, "interrupt": interrupt_json(interrupt)}


def interrupts_json(page: api.ListInterruptsResponse) -> schemas.InterruptPage:
    entries = list(map(interrupt_json, page.interrupts))
    return {**_page(entries, page.next_page_token), "interrupts": entries, "total": page.total}


def one_session_json(session: api.Session) -> schemas.SessionResponse:
    return {"success": True, "session": whole_session_json(session)}


def cancellation_json(result: api.CancelExecutionResponse) -> schemas.Cancellation:
    status = status_name(result.status)
    return {"execution_id": result.execution_id, "cancelled": result.cancelled, "status": status}


def branch_json(session: api.Session) -> schemas.Branch:
    return {**success_json(session), **session_json(session)}


def deleted_user_json(result: api.DeleteUserResponse) -> schemas.DeletedUser:
    return {
        "success": True,
        "deleted_sessions": result.deleted_sessions,
        "deleted_memories": result.deleted_memories,
    }


def executions_json(page: api.ListExecutionsResponse) -> schemas.ExecutionPage:
    entries = list(map(execution_json, page.executions))
    return {**_page(entries, page.next_page_token), "executions": entries}


def activities_json(page: api.ListActivitiesResponse) -> schemas.ActivityPage:
    entries = list(map(activity_json, page.activities))
    return {**_page(entries, page.next_page_token), "activities": entries}


def recording_json(export: api.ExportExecutionResponse) -> Json:
    """Return the recording as untyped JSON. Its fields are private, so OpenAPI does not describe them."""
    return msgspec.json.decode(export.recording_json, type=Json)


def sessions_json(page: api.ListSessionsResponse) -> schemas.SessionPage:
    entries = list(map(session_json, page.sessions))
    return {**_page(entries, page.next_page_token), "sessions": entries}


def messages_json(page: api.GetHistoryResponse) -> schemas.MessagePage:
    entries = list(map(message_json, page.messages))
    return {**_page(entries, page.next_page_token), "messages": entries}


def memories_json(page: ListMemoriesResponse) -> schemas.MemoryPage:
    entries = list(map(memory_json, page.memories))
    return {**_page(entries, page.next_page_token), "memories": entries}
