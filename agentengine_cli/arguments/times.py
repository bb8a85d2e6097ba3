"""The times that a person types to bound a list."""

import contextlib
import datetime
import re
from typing import Annotated

from typer import Option

from agentengine._internal.errors import SetupError

_FORMS = "2h or 7d for that long ago, a date, or a time such as 2027-03-14T09:30"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

Since = Annotated[str, Option(metavar="TIME", help=f"Only those from then on: {_FORMS}.")]
Until = Annotated[str, Option(metavar="TIME", help="Only those before then.")]


def parse_time(typed: str, flag: str) -> datetime.datetime | None:
    """A date or a time that names no zone is local, as the times that the commands print are."""
    if not (text := typed.strip()):
        return None
    try:
        if ago := re.fullmatch(r"(\d+)([smhdw])", text):
            return datetime.datetime.now(datetime.UTC) - datetime.timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return datetime.datetime.fromisoformat(re.sub(" UTC$", "Z", text)).astimezone(datetime.UTC)
    except (ValueError, OverflowError):
        raise SetupError(f"{flag} is {typed!r:.80}, which is not a time. Write {_FORMS}.") from None


def parse_day(typed: str, flag: str, *, round_up: bool = False) -> datetime.date:
    """A date as it is, or else the day in UTC that a time falls in. `round_up` gives the day after that."""
    with contextlib.suppress(ValueError):
        return datetime.date.fromisoformat(typed.strip())
    time = parse_time(typed, flag) or datetime.datetime.now(datetime.UTC)
    is_rounded = round_up and time.time() != datetime.time.min and time.date() < datetime.date.max
    return time.date() + datetime.timedelta(days=is_rounded)
