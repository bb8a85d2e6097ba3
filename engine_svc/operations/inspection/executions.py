"""Reads and lists executions."""

import re
from collections.abc import Sequence

from agentengine._internal.http_api.serializers import status_name
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import READ_PERMISSIONS, Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.store import listing, reads, search
from engine_svc.store.database import Database
from engine_svc.store.records import Execution
from engine_svc.validation import check_label, invalid, time_range

# The form of the session ids that the engine generates. A search for a whole one filters by that session.
_SESSION_ID = re.compile(r"^sess_(?:[0-9a-f]{29}|[0-9a-f]{32})$")


class Executions:
    """Serves GetExecution and ListExecutions."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, request: api.GetExecutionRequest, caller: Caller) -> api.Execution:
        view = await views.execution(self._db, await lookup.authorized_execution(self._db, request, caller))
        lookup.check_readable(view, caller)
        await self._count_failed_calls([view])
        return view

    async def list(self, request: api.ListExecutionsRequest, caller: Caller) -> api.ListExecutionsResponse:
        status = _status_to_list(request, caller)
        check_label("user_id", request.user_id)
        check_label("q", request.q)
        if request.session_id:
            await lookup.check_session_filter(self._db, request, caller)
        size = paging.page_size(request.limit)
        start = paging.decode_token(request.page_token, paging.Id) if request.page_token else ""
        session_id = request.session_id or "".join(_SESSION_ID.findall(request.q.strip()))
        filters = {"status": status, "session_id": session_id, "user_id": request.user_id}
        apps = lookup.apps_to_list(request.app, caller)
        # Someone who may only answer is not shown the turns that wait for a timer or a signal.
        only_with_interrupts = request.has_interrupts or not caller.may_read
        read_newest = reads.newest_with_interrupts if only_with_interrupts else listing.newest
        page = paging.Page[api.Execution](size)
        if request.q or request.since or request.until:
            ids, next_start = await search.find(
                lambda columns, first, rows: read_newest(
                    self._db, search.SearchCandidate, filters, [first], rows, apps, columns
                ),
                request.q,
                *time_range(request.since, request.until),
                start,
                size,
                # A token that may only answer searches only the previews. Otherwise it could learn, letter by
                # letter, text that it may not read.
                previews_only=not caller.may_read,
            )
            records = await reads.executions(self._db, ids)
            if next_start:
                page.end_at(next_start)
        else:
            records = await read_newest(
                self._db, Execution, filters, [start] if start else None, size + 1, apps
            )
        for each in records:
            if not page.add(each.id, await views.execution(self._db, each, with_items=False)):
                break
        # Filter again, since an execution may have been answered while the page was read.
        executions = [
            each
            for each in page.entries
            if status in ("", status_name(each.status)) and (each.interrupts or not only_with_interrupts)
        ]
        await self._count_failed_calls(executions)
        return api.ListExecutionsResponse(executions=executions, next_page_token=page.token)

    async def _count_failed_calls(self, executions: Sequence[api.Execution]) -> None:
        """Set `failed_calls` on each execution."""
        counts = await reads.count_failed_calls(self._db, [each.execution_id for each in executions])
        for each in executions:
            each.failed_calls = counts.get(each.execution_id, 0)


def _status_to_list(request: api.ListExecutionsRequest, caller: Caller) -> str:
    """Return the status to filter by, or "" for all. Check that the caller may list that status."""
    if request.status not in api.ExecutionStatus.values():
        raise invalid(f"status is {request.status}, which is no ExecutionStatus. Use one of its names.")
    if not request.status:
        return ""
    if request.status != api.EXECUTION_STATUS_SUSPENDED:
        caller.require("Listing executions that are not suspended", *READ_PERMISSIONS)
    return status_name(request.status)
