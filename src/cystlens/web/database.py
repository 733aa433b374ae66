"""The workstation's SQLite database, and the steps that bring an older one up to date."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from cystlens.errors import InputError

# Step n turns format n into n + 1. A released step never changes; a change of format appends one.
MIGRATIONS = [
    """
    CREATE TABLE cases (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL,
        patient TEXT NOT NULL,
        folded TEXT NOT NULL,
        added TEXT NOT NULL,
        mpp REAL,
        covariates TEXT NOT NULL,
        state TEXT NOT NULL,
        progress REAL NOT NULL DEFAULT 0,
        urgency INTEGER NOT NULL DEFAULT 2,
        result TEXT
    );
    CREATE INDEX cases_by_state ON cases (state);
    CREATE TABLE images (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        case_id INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE,
        name TEXT NOT NULL,
        path TEXT NOT NULL,
        marks TEXT NOT NULL DEFAULT '[]',
        UNIQUE (case_id, path)
    );
    CREATE TABLE reviews (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        case_id INTEGER NOT NULL REFERENCES cases,
        reviewer TEXT NOT NULL,
        at TEXT NOT NULL,
        diagnosis TEXT NOT NULL,
        note TEXT NOT NULL,
        blind INTEGER NOT NULL,
        model TEXT NOT NULL,
        model_call TEXT NOT NULL
    );
    CREATE INDEX reviews_by_case ON reviews (case_id);
    CREATE TRIGGER reviews_stay BEFORE DELETE ON reviews BEGIN SELECT RAISE(ABORT, 'reviews are kept'); END;
    CREATE TRIGGER reviews_stay_whole BEFORE UPDATE ON reviews BEGIN SELECT RAISE(ABORT, 'reviews are kept'); END;
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        added TEXT NOT NULL,
        request TEXT NOT NULL,
        state TEXT NOT NULL,
        progress REAL NOT NULL DEFAULT 0,
        stage TEXT NOT NULL DEFAULT '',
        result TEXT,
        error TEXT
    );
    CREATE TABLE models (role TEXT PRIMARY KEY, id TEXT NOT NULL);
    CREATE TABLE accounts (name TEXT PRIMARY KEY, password_hash TEXT NOT NULL);
    """,
    "ALTER TABLE cases ADD COLUMN exhaustive INTEGER NOT NULL DEFAULT 0",
]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """On disk for good by the time that the block ends."""
    with closing(sqlite3.connect(path, timeout=30)) as connection:
        connection.row_factory = sqlite3.Row
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL;")
        with connection:
            yield connection


def migrate(path: Path) -> None:
    try:
        with transaction(path) as connection:
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > len(MIGRATIONS):
                raise InputError(f"Cannot use {path}: it has the newer format {found}. Upgrade cystlens.")
            connection.execute("PRAGMA journal_mode = WAL")
            for version, step in enumerate(MIGRATIONS[found:], found + 1):
                connection.executescript(f"BEGIN; {step}; PRAGMA user_version = {version}; COMMIT;")
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot use {path}: {error}. Restore it from a backup, or choose another --workspace."
        ) from error
