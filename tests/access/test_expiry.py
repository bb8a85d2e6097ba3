"""Tokens that expire."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from agentengine._internal.errors import RequestError, SetupError
from agentengine.client import Client, errors
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call
from engine_svc.access import expiry, token_file
from engine_svc.access.tokens import Tokens
from tests.access.guarded import bearer, code_of
from tests.access.test_token_file import ENTRY, agentengine
from tests.cli import commands
from tests.support.stack import kinds, until

EXPIRED = (
    r"Token 'brief' expired on \d{4}-\d\d-\d\d at \d\d:\d\d:\d\d UTC\. Ask the engine's operator for a new"
)


def read(folder, typed):
    (folder / "tokens.yaml").write_text(f"{ENTRY}  expires_at: {typed}\n")
    return token_file.read(folder / "tokens.yaml")[0].expires_at


def test_the_command_writes_when_the_token_expires(tmp_path):
    arguments = ("tokens", "create", "web", "--permission", "invoke", "--expires-in")
    assert "as in 90d or 12h" in commands.the_error(agentengine(*arguments, "90", cwd=tmp_path))
    assert list(tmp_path.iterdir()) == []

    before = datetime.now(UTC).replace(microsecond=0)
    made = agentengine(*arguments, "90d", cwd=tmp_path)
    caller = Tokens(str(tmp_path / "tokens.yaml")).authenticate([f"Bearer {made.stdout}"])

    assert before <= caller.expires_at - timedelta(days=90) <= datetime.now(UTC)
    assert f"until {caller.expires_at:%Y-%m-%d %H:%M:%S} UTC" in made.stderr


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [("45s", 45), ("30m", 1800), ("12h", 43_200), (" 1 d", 86_400), ("2w", 1_209_600)],
)
def test_a_duration_may_be_in_seconds_minutes_hours_days_or_weeks(duration, seconds):
    before = datetime.now(UTC)
    assert before <= expiry.from_duration(duration) - timedelta(seconds=seconds) <= datetime.now(UTC)


@pytest.mark.parametrize("duration", ["", "0d", "-1h", "1.5h", "3M", "1y", "9999999d", "9" * 5000 + "s"])
def test_a_duration_that_is_unclear_or_impossible_is_refused(duration):
    with pytest.raises(SetupError, match="--expires-in is"):
        expiry.from_duration(duration)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *(
            (typed, "2031-04-01T00:00:00Z")
            for typed in ("2031-04-01", "'2031-4-1'", "2031/04/01", "1 April 2031", "Apr 1, 2031")
        ),
        ("31 August 2031", "2031-08-31T00:00:00Z"),
        ("2031-04-01 9:30", "2031-04-01T09:30:00Z"),
        ("2031-04-01 18:00 UTC", "2031-04-01T18:00:00Z"),
        ("2031-04-01T18:00:05Z", "2031-04-01T18:00:05Z"),
        ("2031-04-01t18:00:05.123z", "2031-04-01T18:00:05Z"),
        ("2031-04-01 18:00+02:00", "2031-04-01T16:00:00Z"),
        ("2031-04-01 18:00:00 -0700", "2031-04-02T01:00:00Z"),
    ],
)
def test_a_time_is_read_as_people_type_it_and_kept_when_a_token_is_added(tmp_path, typed, meant):
    assert expiry.format_time(read(tmp_path, typed)) == meant
    token_file.add(tmp_path / "tokens.yaml", "other", ["invoke"], [])
    assert expiry.format_time(token_file.read(tmp_path / "tokens.yaml")[0].expires_at) == meant


def test_a_time_is_kept_when_the_file_is_written_anew(tmp_path):
    file = tmp_path / "tokens.yaml"
    file.write_text(
        f"tokens: [{{name: a, sha256: {'a' * 64}, permissions: [admin], expires_at: 2031-04-01}}]"
    )
    token_file.add(file, "other", ["invoke"], [])

    assert [each.expires_at for each in token_file.read(file)] == [datetime(2031, 4, 1, tzinfo=UTC), None]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *(
            (typed, "should be a date with the year first")
            for typed in ("01/04/2031", "31-04-01", "90d", "never", "1932768000", "[2031-04-01]", "''")
        ),
        ("2031-04-01 18:00 EST", "should be a date"),
        ("2031-04-01 6:00 pm", "should be a date"),
        ("'9999-12-31 23:00-05:00'", "should be a date"),
        ("2031-02-30", "a date or number is not valid"),
        ("", "is empty. Give a date"),
    ],
)
def test_a_time_that_is_unclear_is_refused_with_its_line(tmp_path, typed, cause):
    with pytest.raises(SetupError, match=f"line 5: .*{cause}"):
        read(tmp_path, typed)


async def test_editing_the_time_ends_a_token_and_brings_it_back(tmp_path, caplog):
    async def quiet():
        yield await asyncio.Future()

    caplog.set_level("INFO")
    read(tmp_path, "2999-01-01")
    tokens = Tokens(str(tmp_path / "tokens.yaml"))
    following = asyncio.create_task(tokens.follow_file())
    stream = tokens.until_revoked(tokens.authenticate(["Bearer secret"]), quiet())
    read(tmp_path, "2020-01-01")

    with pytest.raises(RequestError, match="'web' expired on 2020-01-01 at 00:00:00 UTC"):
        await anext(stream)
    await asyncio.to_thread(until, lambda: "These tokens have expired: web" in caplog.text)
    caplog.clear()
    read(tmp_path, "2999-01-01")
    await asyncio.to_thread(until, lambda: "Tokens: 1" in caplog.text)
    assert tokens.authenticate(["Bearer secret"]).name == "web"
    following.cancel()


@pytest.mark.sqlite_only
def test_at_its_time_a_tokens_streams_end_and_each_kind_of_client_is_told_why(stack):
    stack.script(Call("hold", {"gate": "door"}), "Done.")
    stays = stack.stream()
    stays.read_until(lambda stream: stream.seen)
    expires_at = expiry.from_duration("8s")
    token = token_file.add(stack.token_file, "brief", ["invoke"], [], expires_at)
    until(lambda: stack.send(bearer(token), "GET", "/api/v1/apps").code == "OK")
    path = f"/api/v1/executions/{stays.execution_id}/events"
    watch = api.WatchExecutionRequest(execution_id=stays.execution_id)
    on_grpc = stack.grpc.WatchExecution(watch, metadata=list(bearer(token).items()))
    on_http = stack._events("GET", path, headers=bearer(token))
    next(on_grpc)

    with Client(stack.services.address, token=token) as client:
        events = iter(client.watch(stays.execution_id))
        next(events)
        with pytest.raises(errors.Unauthenticated, match=EXPIRED) as refused:
            next(events)
    assert datetime.now(UTC) >= expires_at.replace(microsecond=0)
    assert refused.value.details["expired_at"] == expiry.format_time(expires_at)
    with pytest.raises(grpc.RpcError, match=EXPIRED) as caught:
        next(on_grpc)
    assert (code_of(caught.value), kinds(on_http.read_all())) == ("UNAUTHENTICATED", ["tool_call"])
    again = stack.http.get(path, headers=bearer(token))
    assert (again.status_code, again.json()["expired_at"]) == (401, expiry.format_time(expires_at))
    listing = agentengine("sessions", "list", "--address", stack.services.address, "--token", token)
    assert re.search(EXPIRED, commands.the_error(listing))

    stack.open_gate("door")
    assert stays.read_all()[-1]["content"] == "Done."
