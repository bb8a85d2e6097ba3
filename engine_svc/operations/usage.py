"""Reports what model calls have used and cost."""

from agentengine._internal import money
from agentengine.v1 import usage_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.store import usage_reports
from engine_svc.store.database import Database
from engine_svc.store.usage_totals import UsageCounts, day_of
from engine_svc.validation import check_label, invalid, time_range

# For each name that `group_by` accepts: the field of a group, which is also the column's name.
_GROUP_COLUMNS = {"user": "user_id", "model": "model", "app": "app", "day": "day"}
# The last microsecond of the year 9999.
_LAST_TIME = 253_402_300_800 * 10**6 - 1


class UsageReports:
    """Serves ListUsage: totals of calls, tokens and cost, grouped by user, model, app or day."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(self, request: api.ListUsageRequest, caller: Caller) -> api.ListUsageResponse:
        keys, usage_filter = _group_columns(request.group_by), _filter(request, caller)
        if request.order_by and request.order_by not in usage_reports.MEASURES:
            raise invalid(f"order_by is {request.order_by[:40]!r}. Use cost, tokens or calls.")
        size = paging.page_size(request.limit, default=paging.MAX_PAGE_SIZE)
        report, start = [request.order_by, *keys], None
        if request.page_token:
            start = _page_start(request.page_token, report)
        total = _view(await usage_reports.total(self._db, usage_filter))
        if not (keys and total.calls):
            return api.ListUsageResponse(usage=[total] if total.calls else [], total=total)
        found = await usage_reports.groups(self._db, usage_filter, keys, request.order_by, start, size + 1)
        page, token = paging.page(
            (
                ((report, *position), _view(counts, **dict(zip(keys, position[1], strict=True))))
                for position, counts in found
            ),
            size,
        )
        return api.ListUsageResponse(usage=page, next_page_token=token, total=total)


def _group_columns(group_by: str) -> list[str]:
    """Return the columns to group by, in the order given, but with the user first.

    The store is fastest in that order.
    """
    names = dict.fromkeys(each.strip() for each in group_by.split(",", 16)) if group_by else {}
    for name in names:
        if name not in _GROUP_COLUMNS:
            raise invalid(
                f"group_by has {name[:40]!r}. Use user, model, app or day, with commas between them."
            )
    return [_GROUP_COLUMNS[name] for name in sorted(names, key=lambda name: name != "user")]


def _filter(request: api.ListUsageRequest, caller: Caller) -> usage_reports.UsageFilter:
    check_label("user_id", request.user_id)
    check_label("model", request.model)
    since, until = time_range(request.since, request.until)
    # An empty range gets "" as its last day. Every day sorts after that, so nothing is selected.
    last_day = day_of(min(until - 1, _LAST_TIME)) if since < until else ""
    apps = lookup.apps_to_list(request.app, caller)
    return usage_reports.UsageFilter(
        day_of(min(since, _LAST_TIME)), last_day, request.user_id, request.model, apps
    )


def _page_start(token: str, report: list[str]) -> usage_reports.SortKey:
    """Return where the page starts. The token must come from a report with the same order and grouping."""
    token_report, rank, values = paging.decode_token(token, tuple[list[str], paging.Rank, list[str]])
    if token_report != report or len(values) != len(report) - 1:
        raise invalid("This page_token is for another group_by or order_by. Repeat those of the first page.")
    return rank, tuple(values)


def _view(counts: UsageCounts, **keys: str) -> api.UsageGroup:
    unpriced = counts.calls - counts.priced_calls
    tokens = counts.input_tokens, counts.cached_tokens, counts.output_tokens, counts.reasoning_tokens
    group = api.UsageGroup(
        calls=counts.calls,
        usage=views.usage(tokens, counts.cache_write_tokens, None if unpriced else counts.cost),
        unpriced_calls=unpriced,
        priced_cost_usd=money.dollars(counts.cost) if counts.priced_calls else None,
    )
    for name, value in keys.items():
        setattr(group, name, value)
    return group
