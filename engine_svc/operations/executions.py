"""Reads and lists executions."""

import re
from collections.abc import Sequence

from agentengine._internal.http_api.serializers import status_name
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import TO_READ, Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.store import listing, reads, search
from engine_svc.store.database import Database
from engine_svc.store.records import Execution
from engine_svc.validation import check_label, invalid, time_range

# A search for a whole id that the engine has made goes straight to that session.
_SESSION_ID = re.compile(r"^sess_(?:[0-9a-f]{29}|[0-9a-f]{32})$")


class Executions:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, request: api.GetExecutionRequest, caller: Caller) -> api.Execution:
        view = await views.execution(self._db, await lookup.execution_for(self._db, request, caller))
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
        to_answer = request.has_interrupts or not caller.may_read
        newest = reads.with_interrupts if to_answer else listing.newest
        page = paging.Page[api.Execution](size)
        if request.q or request.since or request.until:
            ids, rest = await search.find(
                lambda columns, first, rows: newest(
                    self._db, search.SearchCandidate, filters, [first], rows, apps, columns
                ),
                request.q,
                *time_range(request.since, request.until),
                start,
                size,
                # Otherwise searches would tell such a token, letter by letter, what it may not read.
                previews_only=not caller.may_read,
            )
            records = await reads.executions(self._db, ids)
            if rest:
                page.end_at(rest)
        else:
            records = await newest(self._db, Execution, filters, [start] if start else None, size + 1, apps)
        for each in records:
            if not page.add(each.id, await views.execution(self._db, each, with_items=False)):
                break
        # One may have been answered while the page was read.
        shown = [
            each
            for each in page.entries
            if status in ("", status_name(each.status)) and (each.interrupts or not to_answer)
        ]
        await self._count_failed_calls(shown)
        return api.ListExecutionsResponse(executions=shown, next_page_token=page.token)

    async def _count_failed_calls(self, shown: Sequence[api.Execution]) -> None:
        counts = await reads.failed_calls(self._db, [each.execution_id for each in shown])
        for each in shown:
            each.failed_calls = counts.get(each.execution_id, 0)


def _status_to_list(request: api.ListExecutionsRequest, caller: Caller) -> str:
    """Empty for all."""
    if request.status not in api.ExecutionStatus.values():
        raise invalid(f"status is {request.status}, which is no ExecutionStatus. Use one of its names.")
    if not request.status:
        return ""
    if request.status != api.EXECUTION_STATUS_SUSPENDED:
        caller.require("Listing executions that are not suspended", *TO_READ)
    return status_name(request.status)
