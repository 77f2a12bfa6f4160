"""Only `toolplait.store` may contain SQL or access a database transaction."""

import re
from pathlib import Path

import pytest
import toolplait

PACKAGE_DIRECTORY = Path(toolplait.__file__).parent
DATABASE_ACCESS_PATTERN = re.compile(
    r"\b(SELECT|UPDATE|INSERT|DELETE FROM|CREATE TABLE|WHERE|ORDER BY|IS NULL|IS NOT NULL)\s"
    r"|\w (=|<>|<|>) \?"
    r"|\bDatabaseTransaction\b"
    r"|\bdatabase\.run_operation|\bhistory\.run_query\(|\bsqlite3\.connect\("
)


def test_no_module_outside_store_accesses_the_database():
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if not path.is_relative_to(PACKAGE_DIRECTORY / "store")]
    violations = [
        f"{path.relative_to(PACKAGE_DIRECTORY)}:{line_number}: {line.strip()}"
        for path in paths
        for line_number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if DATABASE_ACCESS_PATTERN.search(line)
    ]
    assert paths
    assert violations == []


@pytest.mark.parametrize(
    "line",
    [
        'statement = "SELECT value FROM settings"',
        'condition = "run_id = ?"',
        "from toolplait.store.database import DatabaseTransaction",
        "await store.history.run_query(lambda reader: None)",
    ],
)
def test_pattern_detects_database_access(line):
    assert DATABASE_ACCESS_PATTERN.search(line)
