"""The manual hangs together."""

import re
from pathlib import Path

from agentengine_cli.commands.create import MODEL
from tests.support.manual import PAGES

ROOT = Path(__file__).parents[1]
MANUAL = list(PAGES.values())


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        yield ((page.parent / path).resolve() if path else page), anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, target.name, anchor)
        for page in (*ROOT.glob("*.md"), *MANUAL)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(MANUAL) <= {target for target, _ in links(ROOT / "README.md")}


def test_the_manual_names_the_templates_model_and_nothing_else_names_one():
    def models_in(*files):
        return {name for file in files for name in re.findall(r"gpt-[\w.-]*\w", file.read_text())}

    templates = [file for file in (ROOT / "agentengine_cli/templates").rglob("*") if file.suffix != ".pyc"]
    assert models_in(*ROOT.glob("*.md"), *MANUAL) == {MODEL}
    assert models_in(*filter(Path.is_file, templates), *ROOT.glob("scripts/*.py")) == set()
