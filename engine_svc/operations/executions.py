"""Reads and lists executions."""

from agentengine._internal.http_shapes import status_name
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import TO_READ, Caller
from engine_svc.checks import check_label, invalid
from engine_svc.operations import lookup, paging, views
from engine_svc.store import listing, reads
from engine_svc.store.database import Database
from engine_svc.store.records import Execution


class Executions:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, request: api.GetExecutionRequest, caller: Caller) -> api.Execution:
        view = await views.execution(self._db, await lookup.execution_for(self._db, request, caller))
        lookup.check_readable(view, caller)
        return view

    async def list(self, request: api.ListExecutionsRequest, caller: Caller) -> api.ListExecutionsResponse:
        status = _status_to_list(request, caller)
        check_label("user_id", request.user_id)
        if request.session_id:
            await lookup.check_session_filter(self._db, request, caller)
        size = paging.page_size(request.limit)
        start = paging.decode_token(request.page_token, paging.Id) if request.page_token else ""
        filters = {"status": status, "session_id": request.session_id, "user_id": request.user_id}
        apps = lookup.apps_to_list(request.app, caller)
        # Someone who may only answer is not shown the turns that wait for a timer or a signal.
        to_answer = request.has_interrupts or not caller.may_read
        if to_answer:
            records = await reads.with_interrupts(self._db, filters, apps, start, size + 1)
        else:
            records = await listing.newest(
                self._db, Execution, filters, [start] if start else None, size + 1, apps
            )
        page, token = paging.page(
            [(each.id, await views.execution(self._db, each, with_items=False)) for each in records], size
        )
        # One may have been answered while the page was read.
        shown = [
            each
            for each in page
            if status in ("", status_name(each.status)) and (each.interrupts or not to_answer)
        ]
        return api.ListExecutionsResponse(executions=shown, next_page_token=token)


def _status_to_list(request: api.ListExecutionsRequest, caller: Caller) -> str:
    """Empty for all."""
    if request.status not in api.ExecutionStatus.values():
        raise invalid(f"status is {request.status}, which is no ExecutionStatus. Use one of its names.")
    if not request.status:
        return ""
    if request.status != api.EXECUTION_STATUS_SUSPENDED:
        caller.require("Listing executions that are not suspended", *TO_READ)
    return status_name(request.status)
