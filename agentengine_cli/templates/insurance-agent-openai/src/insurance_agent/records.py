"""A stand-in for an insurer's systems: two policies, and claims in a SQLite file."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

DATABASE = Path(os.environ.get("CLAIMS_DATABASE") or "data/insurance.db")

POLICIES = {
    "AUTO-1001": {"covers": ["collision", "glass", "theft"], "deductible": 250, "limit": 20_000},
    "HOME-2002": {"covers": ["fire", "theft", "water"], "deductible": 1_000, "limit": 150_000},
}

SCHEMA = """
CREATE TABLE IF NOT EXISTS claims (
    claim_id INTEGER PRIMARY KEY, request_key TEXT UNIQUE, policy_id TEXT, description TEXT,
    loss REAL, payable REAL, paid REAL
);
CREATE TABLE IF NOT EXISTS ledger (operation TEXT, at TEXT DEFAULT CURRENT_TIMESTAMP);
"""


@contextmanager
def transaction(operation: str) -> Iterator[sqlite3.Connection]:
    """Open the records. The ledger logs every use of them, whether or not it changes anything."""
    DATABASE.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.row_factory = sqlite3.Row
        database.executescript(SCHEMA)
        database.execute("INSERT INTO ledger (operation) VALUES (?)", [operation])
        yield database
