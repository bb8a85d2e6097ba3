"""`agentengine usage`: shows the totals of model calls, tokens and cost."""

import datetime
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from agentengine._internal.errors import SetupError
from agentengine_cli.arguments.flags import AsJson, Limit, PageToken
from agentengine_cli.arguments.times import parse_day
from agentengine_cli.output.pages import print_page
from agentengine_cli.output.terminal import print_err
from agentengine_cli.remote.engine import RemoteEngine, warn_if_app_unknown

if TYPE_CHECKING:
    from agentengine.client import UsageGroup

_DEFAULT_DAYS = 30
_SINCE_HELP = (
    f"The first day: a date in UTC, or 7d for that long ago. By default, {_DEFAULT_DAYS} days are shown."
)


def usage(
    engine: RemoteEngine,
    group_by: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Any of user, model, app and day, as in day,model. By default, model."),
    ] = None,
    since: Annotated[str, Option(metavar="TIME", help=_SINCE_HELP)] = "",
    until: Annotated[
        str, Option(metavar="TIME", help="The end of the period. A date is the first day that is left out.")
    ] = "",
    user_id: Annotated[str, Option(help="Only this user's calls.")] = "",
    model: Annotated[str, Option(help="Only the calls of this model.")] = "",
    order_by: Annotated[
        Literal["cost", "tokens", "calls"] | None,
        Option(help="Largest first. By default by cost, or by date if --group-by begins with day."),
    ] = None,
    limit: Limit = 50,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """Show model calls, tokens and cost by user, model, app or day."""
    from agentengine_cli.output.listings import print_usage

    names = list(dict.fromkeys(",".join(group_by or ["model"]).replace(",", " ").split()))
    first, end = _period(since, until)
    listing = engine.client.list_usage(
        group_by=names,
        since=first,
        until=end,
        user_id=user_id,
        model=model,
        order_by=order_by or (None if names[:1] == ["day"] else "cost"),
    )
    page = listing.page(limit, page_token)
    total = page.sum
    assert total is not None
    last = end - datetime.timedelta(days=1)
    days = f"on {first} (UTC)" if first == last else f"from {first} to {last} (UTC)"

    def show(groups: "list[UsageGroup]") -> None:
        print_err(f"Model calls {days}:")
        print_usage(names, groups, total, is_only_page=not (page_token or page.next_page_token))

    if total.calls or as_json:
        print_page(page, "usage", as_json, show, total=total.to_dict())
    else:
        matching = " that match" if user_id or model or engine.app else ""
        print_err(f"There are no model calls{matching} {days}.")
        warn_if_app_unknown(engine)


def _period(since: str, until: str) -> tuple[datetime.date, datetime.date]:
    """Return the first day of the period, and the day after its last."""
    end = parse_day(until, "--until", round_up=True)
    default = datetime.date.fromordinal(max(end.toordinal() - _DEFAULT_DAYS, 1))
    first = parse_day(since, "--since") if since else default
    if first >= end:
        raise SetupError(
            f"The period has no day: it begins on {first}, and ends before {end}. "
            "Give an earlier --since or a later --until."
        )
    return first, end
