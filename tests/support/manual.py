"""Reads the manual, for the tests that run its examples and check its tables."""

import re
from pathlib import Path

_ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in sorted((_ROOT / "docs").rglob("*.md"))}


def manual_page(name):
    return (_ROOT / name if name == "README.md" else PAGES[name]).read_text("utf-8")


def code_blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", manual_page(name), re.DOTALL)
