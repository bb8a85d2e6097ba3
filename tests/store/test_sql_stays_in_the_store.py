"""All SQL is in engine_svc/store, behind functions with names."""

import ast
import re

import pytest

from tests.support.stack import REPOSITORY

PACKAGES = ("agent*/", "*_svc/")
# An app's template has a database of its own.
ALLOWED = ("engine_svc/store/", "agentengine_cli/templates/")
SQL = re.compile(
    r"\b(SELECT|WHERE|ORDER BY|GROUP BY|INSERT INTO|DELETE FROM|UPDATE \w+ SET|PRAGMA|IS (NOT )?NULL) "
)
# The store's functions that take SQL, in however small a piece.
TAKE_SQL = {"select", "select_with", "statement", "required"}


def lines_with_sql(source):
    def is_sql(node):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("engine_svc.store"):
            return any(each.name in TAKE_SQL for each in node.names)
        if isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            return called == "Statement" or bool(re.search(r"db\.(read|distances)$", called))
        return isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(f"{node.value} ")

    return sorted({node.lineno for node in ast.walk(ast.parse(source)) if is_sql(node)})


def test_no_sql_is_outside_the_store():
    files = [file for pattern in PACKAGES for file in REPOSITORY.glob(f"{pattern}**/*.py")]
    names = {file: file.relative_to(REPOSITORY).as_posix() for file in files}
    assert "engine_svc/service.py" in names.values()

    assert [
        f"{name}:{line}"
        for file, name in names.items()
        if not name.startswith(ALLOWED)
        for line in lines_with_sql(file.read_text())
    ] == []


@pytest.mark.parametrize(
    "source",
    [
        'sql = f"SELECT id FROM {table}"',
        'clause = "WHERE id = :id"',
        "rows = self._db.read(query)",
        "from engine_svc.store.records import find, select",
        "write = Statement(text, {})",
    ],
)
def test_each_way_of_writing_sql_is_noticed(source):
    assert lines_with_sql(source) == [1]
