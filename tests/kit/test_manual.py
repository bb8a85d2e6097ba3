"""The manual's example apps, run by the tests that their pages give."""

import re

import pytest

from tests.kit.authors import run_pytest, write_files
from tests.support.manual import manual_page


@pytest.mark.parametrize(("page", "count"), [("writing-an-app.md", 1), ("testing.md", 9)])
def test_the_example_app_passes_the_example_tests(tmp_path, page, count):
    text = manual_page(page)
    write_files(tmp_path, dict(re.findall(r"^`([\w.]+)`[^\n]*:\n\n```\w+\n(.*?)^```", text, re.M | re.S)))
    ran = run_pytest(tmp_path)
    assert ran.returncode == 0 and f"{count} passed" in ran.stdout, ran.stdout + ran.stderr
