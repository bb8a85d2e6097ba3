"""Parses and formats a token's expiry: a duration in `--expires-in`, or a time in the token file."""

import contextlib
import re
from datetime import UTC, datetime, time, timedelta

from agentengine._internal.errors import SetupError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
# Either the year comes first, or the month is a word. A date like 01/04/2027 is not accepted, because it
# could be in January or in April.
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")
_TIME = re.compile(r"[ T]([0-9]{1,2})(:[0-9:.]+) ?(Z|[+-][0-9:]+)?$")


def from_duration(duration: str) -> datetime:
    """Return the time that is `duration`, such as 90d, from now."""
    if match := re.fullmatch(r"([1-9][0-9]*) ?([smhdw])", duration.strip()):
        with contextlib.suppress(OverflowError, ValueError):
            return datetime.now(UTC) + timedelta(**{_UNITS[match[2]]: int(match[1])})
        raise SetupError("--expires-in is too long. Leave it out for a token that never expires.")
    raise SetupError(
        f"--expires-in is {duration[:50]!r}. Give a whole number above 0 and one unit, as in 90d or 12h: "
        "s, m (minutes), h, d or w."
    )


def parse(text: object) -> datetime:
    """Parse an `expires_at` of the token file into a time in UTC.

    A date with no time means the start of that day, and a time with no zone is in UTC.
    """
    normalized = (
        " ".join(str(text).upper().replace(",", " ").split()).removesuffix(" UTC").removesuffix(" GMT")
    )
    day, clock = normalized, "00:00"
    if match := _TIME.search(normalized):
        day, clock = normalized[: match.start()], match[1].zfill(2) + match[2] + (match[3] or "")
    for date_format in _DATE_FORMATS:
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.combine(datetime.strptime(day, date_format), time.fromisoformat(clock))
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise ValueError(
        "should be a date with the year first, as in 2027-04-01, 2027-04-01 18:00 (both in UTC) or "
        "2027-04-01 18:00+02:00. Remove the key for a token that never expires."
    )


def format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
