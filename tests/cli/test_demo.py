"""The demo, with a scripted model."""

import re
import sys

from tests.cli.commands import run


def test_the_demo_survives_its_crashes_and_pays_once():
    demo = run("-m", "scripts.demo", program=sys.executable)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stdout.startswith("Using a scripted model.")
    assert "The turn ended after 2 attempts." in demo.stdout
    assert re.findall(r"^  (\w+) +(\d) +(\d)$", demo.stdout, re.MULTILINE)[-3:] == [
        ("look_up_order", "1", "1"),
        ("track_parcel", "1", "1"),
        ("refund_order", "1", "1"),
    ]
