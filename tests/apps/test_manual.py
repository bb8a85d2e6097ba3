"""The example in docs/writing-an-app.md, run by the test that the page gives."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.stack import REPOSITORY


def test_the_example_app_passes_the_example_test(tmp_path):
    page = (REPOSITORY / "docs" / "writing-an-app.md").read_text()
    files = dict(re.findall(r"^`([\w.]+)`[^\n]*:\n\n```\w+\n(.*?)^```", page, re.M | re.S))
    assert list(files) == ["main.py", "agent.yaml", "test_main.py"]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-m", "pytest", "-W", "error", "-p", "no:asyncio"]
    ran = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert "1 passed" in ran.stdout, ran.stdout + ran.stderr
