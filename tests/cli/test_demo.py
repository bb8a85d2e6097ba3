import re
import sys

from tests.cli.commands import REPOSITORY, run


def test_the_demo_survives_its_crashes_and_pays_once():
    demo = run(REPOSITORY / "scripts/demo.py", program=sys.executable)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stdout.startswith("Using a scripted model.")
    assert "The turn ended after 2 attempts." in demo.stdout
    assert re.findall(r"^  (\w+) +(\d) +(\d)$", demo.stdout, re.MULTILINE)[-4:] == [
        ("look_up_policy", "1", "1"),
        ("list_claims", "2", "2"),
        ("file_claim", "1", "1"),
        ("pay_claim", "1", "1"),
    ]
