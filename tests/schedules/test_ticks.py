"""When a schedule's ticks are, also where the clocks change."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from agentengine._internal.config.schedules import Schedule

HOUR, DAY = 3600, 86400
# A moment at which the clocks change: by an hour, at midnight, by half an hour, and by two hours.
CHANGES = [
    ("Europe/Lisbon", "2026-03-29T01:00"),
    ("Europe/Lisbon", "2026-10-25T01:00"),
    ("America/New_York", "2026-03-08T07:00"),
    ("America/New_York", "2026-11-01T06:00"),
    ("America/Santiago", "2025-04-06T03:00"),
    ("America/Santiago", "2025-09-07T04:00"),
    ("Australia/Lord_Howe", "2026-04-04T15:00"),
    ("Australia/Lord_Howe", "2026-10-03T15:30"),
    ("Antarctica/Troll", "2026-03-29T01:00"),
    ("Antarctica/Troll", "2026-10-25T01:00"),
]


def at(utc):
    return int(datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp())


def schedule(cron, timezone="UTC"):
    return Schedule(name="job", cron=cron, timezone=timezone)


def ticks(job, after, until):
    found = []
    while (after := job.next_tick(after)) <= until:
        found.append(after)
    return found


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 1 * * *", "2026-03-28", ["2026-03-28T01:30", "2026-03-29T01:00", "2026-03-30T00:30"]),
        ("30 1 * * *", "2026-10-24", ["2026-10-24T00:30", "2026-10-25T00:30", "2026-10-26T01:30"]),
        ("5 30 1 * * *", "2026-03-29", ["2026-03-29T01:00:05", "2026-03-30T00:30:05"]),
        ("5 30 1 * * *", "2026-10-25", ["2026-10-25T00:30:05", "2026-10-26T01:30:05"]),
        # From within the repeated hour, whose first 01:30 has passed.
        ("30 1 * * *", "2026-10-25T01:10", ["2026-10-26T01:30"]),
        ("0,30 1,2 * * *", "2026-03-29", ["2026-03-29T01:00", "2026-03-29T01:30", "2026-03-30T00:00"]),
        ("30 * * * *", "2026-10-25", ["2026-10-25T00:30", "2026-10-25T01:30", "2026-10-25T02:30"]),
        ("*/30 1 * * *", "2026-03-29", ["2026-03-30T00:00"]),
        ("30 18 L * *", "2028-02-01", ["2028-02-29T18:30", "2028-03-31T17:30"]),
        ("0 9 * * mon#1", "2027-01-01", ["2027-01-04T09:00", "2027-02-01T09:00"]),
        ("0 9 * * sat-sun", "2027-01-01", ["2027-01-02T09:00", "2027-01-03T09:00", "2027-01-09T09:00"]),
        ("0 9 1 * MON", "2027-01-01", ["2027-01-01T09:00", "2027-01-04T09:00"]),
        ("*/20 * * * * *", "2027-01-01T00:00:39", ["2027-01-01T00:00:40", "2027-01-01T00:01"]),
    ],
)
def test_a_cron_expression_ticks_at_its_local_times_across_clock_changes(cron, after, expected):
    assert ticks(schedule(cron, "Europe/Lisbon"), at(after), at(expected[-1])) == list(map(at, expected))


@pytest.mark.parametrize("second", ["", "15 "])
@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_a_daily_job_runs_once_a_day_whatever_its_time(zone, change, second):
    before, after = (datetime.fromtimestamp(at(change) + step, ZoneInfo(zone)) for step in (-1, 0))
    assert before.utcoffset() != after.utcoffset()
    first = after.replace(hour=0, minute=0) - timedelta(days=2)
    days = [(first + timedelta(days=number)).date() for number in range(5)]

    for hour in range(24):
        for minute in (0, 15, 45):
            job = schedule(f"{second}{minute} {hour} * * *", zone)
            found = ticks(job, int(first.timestamp()) - 1, int((first + timedelta(days=5)).timestamp()) - 1)
            local = [datetime.fromtimestamp(tick, ZoneInfo(zone)) for tick in found]
            assert [each.date() for each in local] == days, job.cron
            assert all((each.hour, each.minute) >= (hour, minute) for each in local), job.cron


@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_a_job_of_every_quarter_hour_keeps_its_pace(zone, change):
    start, end = at(change) - DAY, at(change) + DAY
    assert ticks(schedule("*/15 * * * *", zone), start - 1, end) == list(range(start, end + 1, 900))


@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_the_ticks_do_not_depend_on_when_an_engine_looks(zone, change):
    chance = random.Random(change)
    for cron in ("30 0-3 * * *", "0 0 * * *", "10,50 45 1,2,23 * * *", "20 * * * *", "0 */2 * * *"):
        job = schedule(cron, zone)
        every = ticks(job, at(change) - DAY, at(change) + 3 * DAY)
        for _ in range(100):
            after, until = sorted(at(change) + chance.randint(-4 * HOUR, 4 * HOUR) for _ in range(2))
            assert job.next_tick(after) == min(tick for tick in every if tick > after), (cron, after)
            missed = [tick for tick in every if after < tick <= until]
            assert job.latest_tick(after, until) == max(missed, default=None), (cron, after, until)


def test_a_tick_is_due_at_its_second_and_not_before_or_again():
    job, tick = schedule("0 6 * * *"), at("2027-01-04T06:00")
    assert job.latest_tick(tick - HOUR, tick - 1) is None
    assert job.latest_tick(tick - 1, tick) == tick
    assert job.latest_tick(tick, tick + HOUR) is None
    # This engine's clock is behind that of the engine which ran the tick.
    assert job.latest_tick(tick, tick - 5) is None


def test_the_latest_of_millions_of_missed_ticks_is_found():
    job = schedule("* * * * * MON")
    assert job.latest_tick(at("2000-01-01"), at("2027-01-07")) == at("2027-01-04T23:59:59")
