"""The store's tables, in SQL that every dialect accepts. Values are JSON text, and times are Unix timestamps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from toolplait.core.errors import StoreError
from toolplait.store.error_migration import backfill_error_details

# Entry N takes a store from version N to N + 1. Once released, an entry is never edited: a change is a new one.
MIGRATIONS: list[Sequence[str | Callable[[Callable[..., object]], None]]] = [
    (
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, status TEXT NOT NULL, tool TEXT NOT NULL, kind TEXT NOT NULL, via TEXT NOT NULL,
            mode TEXT, caller TEXT NOT NULL, session TEXT, trace_id TEXT NOT NULL, started DOUBLE PRECISION NOT NULL,
            ended DOUBLE PRECISION, error_code TEXT, calls BIGINT NOT NULL, size BIGINT NOT NULL, owner TEXT,
            secrets TEXT, key TEXT, digest TEXT, scope TEXT, guard_indirect INTEGER NOT NULL,
            detached INTEGER NOT NULL, turn TEXT NOT NULL, cancelling INTEGER NOT NULL,
            counted INTEGER NOT NULL DEFAULT 0)""",
        "CREATE INDEX runs_by_time ON runs (started)",
        "CREATE INDEX runs_unfinished ON runs (status) WHERE ended IS NULL",
        "CREATE UNIQUE INDEX runs_by_key ON runs (caller, key) WHERE key IS NOT NULL",
        "CREATE INDEX runs_uncounted ON runs (started) WHERE counted = 0 AND ended IS NOT NULL",
        "CREATE INDEX runs_not_ok ON runs (started) WHERE status <> 'ok' AND ended IS NOT NULL",
        """CREATE TABLE tallies (
            grain BIGINT NOT NULL, mode TEXT NOT NULL, tool TEXT NOT NULL, period BIGINT NOT NULL, tally TEXT NOT NULL,
            PRIMARY KEY (grain, mode, period, tool))""",
        "CREATE INDEX tallies_by_tool ON tallies (grain, tool, period)",
        """CREATE TABLE calls (
            run_id TEXT NOT NULL, step TEXT NOT NULL, span_id TEXT NOT NULL, parent_span_id TEXT, tool TEXT NOT NULL,
            kind TEXT NOT NULL, effect TEXT NOT NULL, status TEXT NOT NULL, started DOUBLE PRECISION NOT NULL,
            latency DOUBLE PRECISION, attempts INTEGER NOT NULL, cached INTEGER NOT NULL, output_size BIGINT NOT NULL,
            model TEXT, input_tokens BIGINT, output_tokens BIGINT, cached_tokens BIGINT, cost DOUBLE PRECISION,
            definition TEXT, waited DOUBLE PRECISION NOT NULL,
            arguments TEXT NOT NULL, error TEXT, result TEXT, blocks TEXT,
            PRIMARY KEY (run_id, step))""",
        "CREATE INDEX calls_by_tool ON calls (tool, started)",
        """CREATE TABLE notes (
            run_id TEXT NOT NULL, step TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (run_id, step))""",
        "CREATE TABLE definitions (digest TEXT PRIMARY KEY, workflows TEXT NOT NULL)",
        """CREATE TABLE approvals (
            id TEXT PRIMARY KEY, run_id TEXT NOT NULL, step TEXT NOT NULL, caller TEXT NOT NULL, tool TEXT NOT NULL,
            arguments TEXT NOT NULL, message TEXT NOT NULL, form TEXT, expires DOUBLE PRECISION NOT NULL, answer TEXT,
            digest TEXT NOT NULL, repeatable INTEGER NOT NULL, spent INTEGER NOT NULL)""",
        "CREATE INDEX approvals_by_run ON approvals (run_id, step)",
        "CREATE INDEX approvals_by_call ON approvals (digest)",
        """CREATE TABLE rate_hits (
            tool TEXT NOT NULL, slot BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL, PRIMARY KEY (tool, slot))""",
    ),
    # From here on, values can be encrypted. `upgrade.py` encrypts those of existing unfinished runs.
    (
        "ALTER TABLE calls ADD COLUMN error_details TEXT",
        backfill_error_details,
        """CREATE TABLE retained_results (
            run_id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL, value TEXT NOT NULL)""",
        "CREATE INDEX retained_results_by_expiry ON retained_results (expires)",
        # These runs keep the version 1 format of `context.key`, which an upstream may already have seen.
        "INSERT INTO notes SELECT id, 'key_version', '1' FROM runs WHERE ended IS NULL AND key IS NOT NULL",
        # Version 1 deleted an expired approval and left its run waiting. An expired row makes such a run end.
        """INSERT INTO approvals SELECT id, id, '', caller, tool, '{}', '""', 'null', 0, NULL, '', 0, 0 FROM runs
            WHERE status = 'approval_required' AND ended IS NULL
            AND id NOT IN (SELECT run_id FROM approvals WHERE spent = 0)""",
    ),
]


def check_version(version: int, store: str) -> None:
    """Raise `StoreError` if the schema `version` of `store` is newer than this release supports."""
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store {store} has version {version}, and this toolplait reads up to {len(MIGRATIONS)}. "
            "The store was not modified. Upgrade toolplait, or set another `store:`."
        )


def apply_migrations(version: int, store: str, execute: Callable[..., object]) -> int:
    """Apply the missing migrations inside the caller's transaction, and return the new version."""
    check_version(version, store)
    for migration in MIGRATIONS[version:]:
        for statement in migration:
            if isinstance(statement, str):
                execute(statement)
            else:
                statement(execute)
    return len(MIGRATIONS)


@dataclass(frozen=True, eq=False)
class TableSchema:
    """A table that is written by upserting complete rows. Its first `key_width` columns are the primary key."""

    name: str
    columns: Sequence[str]
    key_width: int
    # Columns that an upsert does not update.
    immutable_columns: Sequence[str] = ()

    @cache  # noqa: B019 - the few tables live as long as the process
    def build_upsert(self, row_count: int) -> str:
        key, value_columns = self.columns[: self.key_width], self.columns[self.key_width :]
        values = ", ".join([f"({', '.join('?' * len(self.columns))})"] * row_count)
        updates = ", ".join(
            f"{column} = excluded.{column}" for column in value_columns if column not in self.immutable_columns
        )
        return (
            f"INSERT INTO {self.name} ({', '.join(self.columns)}) VALUES {values} "
            f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}"
        )


def _split_columns(names: str) -> tuple[str, ...]:
    return tuple(names.split())


RUNS = TableSchema(
    "runs",
    _split_columns(
        "id status tool kind via mode caller session started ended error_code calls size owner secrets "
        "key trace_id digest scope guard_indirect detached turn cancelling"
    ),
    1,
)
CALLS = TableSchema(
    "calls",
    _split_columns(
        "run_id step span_id parent_span_id tool kind effect status started latency attempts cached output_size "
        "model input_tokens output_tokens cached_tokens cost definition waited "
        "arguments error result blocks error_details"
    ),
    2,
    immutable_columns=("parent_span_id", "started"),
)
NOTES = TableSchema("notes", _split_columns("run_id step value"), 2)
RETAINED_RESULTS = TableSchema("retained_results", _split_columns("run_id expires value"), 1)
DEFINITIONS = TableSchema("definitions", _split_columns("digest workflows"), 1)
SETTINGS = TableSchema("settings", _split_columns("name value"), 1)
RATE_HITS = TableSchema("rate_hits", _split_columns("tool slot at"), 2)
