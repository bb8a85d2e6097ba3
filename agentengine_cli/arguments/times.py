"""Parses the times that are given to `--since` and `--until`."""

import contextlib
import datetime
import re
from typing import Annotated

from typer import Option

from agentengine._internal.errors import SetupError

_FORMATS = "2h or 7d for that long ago, a date, or a time such as 2027-03-14T09:30"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

Since = Annotated[str, Option(metavar="TIME", help=f"Only those at or after this time: {_FORMATS}.")]
Until = Annotated[str, Option(metavar="TIME", help="Only those before this time.")]


def parse_time(argument: str, flag: str) -> datetime.datetime | None:
    """Parse an age such as `2h`, a date or a time, and return it in UTC. Empty text gives None.

    A date or a time with no zone is local, because the commands print local times.
    """
    if not (text := argument.strip()):
        return None
    try:
        if ago := re.fullmatch(r"(\d+)([smhdw])", text):
            return datetime.datetime.now(datetime.UTC) - datetime.timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return datetime.datetime.fromisoformat(re.sub(" UTC$", "Z", text)).astimezone(datetime.UTC)
    except (ValueError, OverflowError):
        raise SetupError(f"{flag} is {argument!r:.80}, which is not a time. Write {_FORMATS}.") from None


def parse_day(argument: str, flag: str, *, round_up: bool = False) -> datetime.date:
    """Parse a date, or return the day in UTC that a time falls in. Empty text means now.

    With `round_up`, a time after midnight gives the next day.
    """
    with contextlib.suppress(ValueError):
        return datetime.date.fromisoformat(argument.strip())
    time = parse_time(argument, flag) or datetime.datetime.now(datetime.UTC)
    is_rounded = round_up and time.time() != datetime.time.min and time.date() < datetime.date.max
    return time.date() + datetime.timedelta(days=is_rounded)
