"""The schema of a schedule in agent.yaml, and the calculation of its ticks: the times when it is due."""

import difflib
import functools
import re
import zoneinfo
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import msgspec
from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from agentengine._internal import json_values
from agentengine._internal.config.yaml_files import NestedValueError
from agentengine._internal.config.yaml_syntax import MAX_DEPTH

_CRON_HELP = 'Give the minute, hour, day of month, month and day of week, as in "0 6 * * MON-FRI".'


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError("should be 1 to 64 letters, digits, _ or -, since it is part of a session's id.")
    return name


def _check_cron(cron: str) -> str:
    # cronsim reads SUN as 0, and so rejects a range such as SAT-SUN. Sunday is also 7.
    cron = re.sub(r"\b(MON|TUE|WED|THU|FRI|SAT)-SUN\b", r"\1-7", " ".join(cron.upper().split()))
    try:
        next(CronSim(cron, datetime.now(UTC)))
    except CronSimError as error:
        raise ValueError(f"is not a cron expression ({str(error).lower()}). {_CRON_HELP}") from None
    except StopIteration:
        raise ValueError("matches no date. Correct its days or its months.") from None
    return cron


@functools.cache
def _zones() -> dict[str, str]:
    """Return the IANA zone names by their lower case, except `localtime`, which differs by machine."""
    return {name.lower(): name for name in sorted(zoneinfo.available_timezones() - {"localtime"})}


def _check_timezone(name: str) -> str:
    zones = _zones()
    if name.lower() in zones:
        return zones[name.lower()]
    # Suggest a similar name only if it is a place. `Etc/GMT+1` looks like `GMT+1`, but is two hours from it.
    places = {key: zone for key, zone in zones.items() if "/" in key and not key.startswith("etc/")}
    places |= {key.rpartition("/")[2]: zone for key, zone in places.items()}
    nearest = difflib.get_close_matches(name.lower(), places, n=1, cutoff=0.8)
    fix = f"Did you mean {places[nearest[0]]}?" if nearest else "Use an IANA name, as in Europe/Lisbon."
    raise ValueError(f"is not a known time zone. {fix}")


def _check_user_id(user_id: str) -> str:
    if not re.fullmatch(r"[^\x00-\x1f\x7f]{0,256}", user_id):
        raise ValueError("should be one line of at most 256 characters.")
    return user_id


def _check_json(value: object) -> object:
    try:
        json_values.check(value, MAX_DEPTH)
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise ValueError("has an escape that is not a whole character. Type the character itself.") from None
    except ValueError as error:
        raise ValueError(f"cannot be used: {error}.") from None
    return value


class Schedule(BaseModel):
    """One entry of `schedules`, which starts a turn at each tick. Times are whole seconds since 1970."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    name: Annotated[str, AfterValidator(_check_name)]
    cron: Annotated[str, AfterValidator(_check_cron)]
    timezone: Annotated[str, AfterValidator(_check_timezone)] = "UTC"
    message: Annotated[str, AfterValidator(_check_json)] = ""
    # None means that the schedule has no input.
    input: Annotated[Any, AfterValidator(_check_json)] = None
    user_id: Annotated[str, AfterValidator(_check_user_id)] = ""
    context: Annotated[dict[str, Any], AfterValidator(_check_json)] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_message_or_input(self) -> Self:
        if self.message and self.input is not None:
            raise NestedValueError("has both message and input. Keep one of them.", "input")
        return self

    @property
    def timing(self) -> str:
        """A key that is equal for two schedules that have the same cron expression and time zone."""
        return f"{self.cron} {self.timezone}"

    def next_tick(self, after: int) -> int | None:
        return _next_tick(self.cron, self.timezone, after)

    def latest_tick(self, after: int, until: int) -> int | None:
        """Return the last tick in (after, until], or None. It bisects, as an outage may span millions."""
        latest, low, high = None, after, until
        probe = low
        while low < high:
            tick = self.next_tick(probe)
            if tick is not None and tick <= until:
                latest = low = tick
            else:
                high = probe
            probe = (low + high) // 2
        return latest


@functools.lru_cache(maxsize=4096)
def _next_tick(cron: str, timezone: str, after: int) -> int | None:
    # cronsim corrects for daylight saving only with five fields, so the minute and the second are found
    # separately.
    fields = cron.split()
    seconds = f"{fields[0] if len(fields) == 6 else 0} * * * * *"
    start = datetime.fromtimestamp(after - 60, zoneinfo.ZoneInfo(timezone))
    for found in CronSim(" ".join(fields[-5:]), start):
        minute = int(found.timestamp())
        tick = int(next(CronSim(seconds, datetime.fromtimestamp(max(after, minute - 1), UTC))).timestamp())
        # This check also skips a minute in the past, which cronsim yields during a repeated hour.
        if tick < minute + 60:
            return tick
    return None


def _check_names_differ(schedules: list[Schedule]) -> list[Schedule]:
    first: dict[str, int] = {}
    for index, schedule in enumerate(schedules):
        if (earlier := first.setdefault(schedule.name, index)) != index:
            raise NestedValueError(
                f"has the same name in entries {earlier + 1} and {index + 1}. Rename one.", index
            )
    return schedules


Schedules = Annotated[list[Schedule], AfterValidator(_check_names_differ)]


def encode(schedules: list[Schedule]) -> bytes:
    return msgspec.json.encode([each.model_dump(include=set(Schedule.model_fields)) for each in schedules])


def decode(encoded: bytes) -> list[Schedule]:
    """Parse what `encode` wrote, or raise `pydantic.ValidationError`."""
    return TypeAdapter(Schedules).validate_json(encoded) if encoded else []
