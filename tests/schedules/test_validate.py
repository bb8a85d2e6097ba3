"""`agent validate` on schedules that do not fit the app's code, and on the manual's."""

import re

import pytest
import yaml

from agentengine._internal.config.schedules import Schedule
from tests.cli.commands import run
from tests.schedules.cluster import every_second, write_app
from tests.support.manual import manual_page
from tests.support.stack import API_KEY

MANUAL = manual_page("schedules.md")
DESK, REPORT, NOTHING = (f"tests.schedules.app:{name}" for name in ("desk", "report", "nothing"))


def validate(folder):
    (folder / ".env").write_text(f"OPENAI_API_KEY={API_KEY}\n")
    result = run("agent", "validate", "--dir", folder)
    return result.returncode, " ".join((result.stdout + result.stderr).split())


@pytest.mark.parametrize(
    ("keys", "schedule", "message"),
    [
        ({"entrypoint": DESK}, {}, "schedule beat has no message. Give it a `message`"),
        ({"entrypoint": "tests.support.shop:app"}, {"input": {}}, "has input, which only a workflow takes"),
        ({"entrypoint": REPORT}, {}, "schedule beat: The workflow 'report' needs a value for request"),
        ({"entrypoint": REPORT}, {"input": {"country": "NO"}}, "(days: Field required)"),
        ({"entrypoint": NOTHING}, {"input": 3}, "The workflow 'nothing' takes no input"),
        (
            {"entrypoint": DESK, "context": "tests.schedules.app:Tenant"},
            {"message": "Go."},
            "its context does not fit the app's class (tenant: Field required)",
        ),
    ],
)
def test_a_schedule_whose_turns_would_all_fail_is_an_error(tmp_path, keys, schedule, message):
    status, said = validate(write_app(tmp_path, [every_second(**schedule)], **keys))
    assert status != 0
    assert message in said


def test_a_workflow_that_takes_nothing_needs_no_message(tmp_path):
    status, said = validate(write_app(tmp_path, [every_second()], entrypoint=NOTHING))
    assert status == 0, said


def test_the_manuals_schedules_are_valid(tmp_path):
    listed = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])["schedules"]
    crons = re.findall(r'`"(.+?)"`', MANUAL)
    assert crons
    for cron in crons:
        Schedule(name="job", cron=cron)

    status, said = validate(write_app(tmp_path, listed, entrypoint=DESK))
    assert status == 0, said
