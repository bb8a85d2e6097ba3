"""Reads executions and their activities."""

from agentengine._internal.http_shapes import status_name
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.operations import lookup, paging, views
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Execution, select, where


class Executions:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, request: api.GetExecutionRequest) -> api.Execution:
        return await views.execution(
            self._db, await lookup.execution_of(self._db, request.execution_id, request.user_id)
        )

    async def list(self, request: api.ListExecutionsRequest) -> api.ListExecutionsResponse:
        if request.status not in api.ExecutionStatus.values():
            raise lookup.invalid(
                f"status is {request.status}, which is no ExecutionStatus. Use one of its names."
            )
        lookup.check_label("user_id", request.user_id)
        if request.session_id:
            await lookup.check_session_filter(self._db, request.session_id, request.user_id)
        status = status_name(request.status) if request.status else ""
        size = paging.page_size(request.limit)
        clause, parameters = where(
            ("status = :status", {"status": status}),
            ("session_id = :session_id", {"session_id": request.session_id}),
            ("user_id = :user_id", {"user_id": request.user_id}),
            (
                "id <= :start",
                {"start": request.page_token and paging.decode_token(request.page_token, paging.Id)},
            ),
        )
        records = await select(
            self._db, Execution, f"{clause} ORDER BY id DESC LIMIT :rows", **parameters, rows=size + 1
        )
        shown, token = paging.page(
            [(each.id, await views.execution(self._db, each)) for each in records], size
        )
        return api.ListExecutionsResponse(executions=shown, next_page_token=token)

    async def activities(self, request: api.ListActivitiesRequest) -> api.ListActivitiesResponse:
        execution = await lookup.execution_of(self._db, request.execution_id, request.user_id)
        size = paging.page_size(request.limit, default=paging.MAX_PAGE_SIZE)
        start = paging.decode_token(request.page_token, paging.Count) if request.page_token else 0
        records = await select(
            self._db, Activity, "WHERE execution_id = :id ORDER BY position", id=execution.id
        )
        hidden = {each.name: fields for each in records if (fields := each.details.redact_fields)}
        entries = (
            (each.position, views.activity(each, execution, hidden))
            for each in records
            if each.position >= start
        )
        shown, token = paging.page(entries, size)
        return api.ListActivitiesResponse(activities=shown, next_page_token=token)
