"""The tables, as a list of migrations. A migration only adds, and is never edited once released.

Times are microseconds since 1970. Large values come last in their row, so that reading the rest is cheap.
An index `WHERE id <> 'by ...'` holds every row, and serves only the list that names it; see listing.py.
"""

import logging
from typing import NamedTuple

from agentengine._internal.errors import SetupError

log = logging.getLogger(__name__)


class Migration(NamedTuple):
    """The SQL that takes the store to the next schema version."""

    sql: str
    # The oldest schema version whose release can still run on the store afterwards.
    oldest_compatible: int


MIGRATIONS_TABLE = (
    "CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY, oldest_compatible INTEGER NOT NULL)"
)
VERSIONS = "SELECT COALESCE(MAX(version), 0), COALESCE(MAX(oldest_compatible), 0) FROM migrations"


def check_compatible(store: str, version: int, oldest_compatible: int) -> None:
    """Raise `SetupError` if the store's schema is too new for this release to run on."""
    if oldest_compatible > len(MIGRATIONS):
        raise SetupError(
            f"The store {store} has schema version {version}, which needs a release that knows version "
            f"{oldest_compatible}. This one knows up to {len(MIGRATIONS)}. Upgrade open-agent-engine."
        )


def log_migration(store: str, version: int) -> None:
    """Log that an existing store is about to be migrated, since that can take long and cannot be undone."""
    if 0 < version < len(MIGRATIONS):
        log.info("Migrating the store %s from schema version %d to %d", store, version, len(MIGRATIONS))


_FIRST = """
    CREATE TABLE engines (
        id TEXT PRIMARY KEY,
        address TEXT NOT NULL,
        heartbeats BIGINT NOT NULL
    );
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        app TEXT NOT NULL,
        user_id TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        last_execution TEXT NOT NULL,
        busy INTEGER NOT NULL,
        turns INTEGER NOT NULL,
        size BIGINT NOT NULL,
        state BYTEA NOT NULL
    );
    CREATE INDEX sessions_by_age ON sessions (created_at, id);
    CREATE INDEX sessions_by_user ON sessions (user_id, created_at, id);
    CREATE INDEX sessions_by_app ON sessions (app, created_at, id) WHERE id <> 'by app';
    CREATE INDEX sessions_by_user_app ON sessions (user_id, app, created_at, id) WHERE id <> 'by user_id app';
    CREATE TABLE turns (
        session_id TEXT NOT NULL,
        number INTEGER NOT NULL,
        execution_id TEXT NOT NULL,
        agent TEXT NOT NULL,
        started_at BIGINT NOT NULL,
        committed_at BIGINT NOT NULL,
        call_ids TEXT NOT NULL,
        items BYTEA NOT NULL,
        PRIMARY KEY (session_id, number)
    );
    CREATE TABLE executions (
        id TEXT PRIMARY KEY,
        session_id TEXT NOT NULL,
        app TEXT NOT NULL,
        user_id TEXT NOT NULL,
        status TEXT NOT NULL,
        owner TEXT NOT NULL,
        epoch BIGINT NOT NULL,
        created_at BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        app_version TEXT NOT NULL,
        attempts INTEGER NOT NULL,
        writes BIGINT NOT NULL,
        forgotten_calls INTEGER NOT NULL,
        pinned TEXT NOT NULL,
        policies TEXT NOT NULL,
        idle BIGINT NOT NULL,
        wait_deadline BIGINT,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        reasoning_tokens BIGINT NOT NULL,
        trace TEXT NOT NULL,
        error_code TEXT NOT NULL,
        error TEXT NOT NULL,
        message_preview TEXT NOT NULL,
        response TEXT NOT NULL,
        context BYTEA NOT NULL,
        message TEXT NOT NULL
    );
    CREATE INDEX executions_by_session ON executions (session_id, id);
    CREATE INDEX executions_by_status ON executions (status, id);
    CREATE INDEX executions_by_app ON executions (app, id) WHERE id <> 'by app';
    CREATE INDEX executions_by_user ON executions (user_id, id) WHERE id <> 'by user_id';
    CREATE INDEX executions_by_status_app ON executions (status, app, id) WHERE id <> 'by status app';
    CREATE INDEX executions_by_status_user ON executions (status, user_id, id)
        WHERE id <> 'by status user_id';
    CREATE INDEX executions_by_app_user ON executions (app, user_id, id) WHERE id <> 'by app user_id';
    CREATE INDEX executions_by_status_app_user ON executions (status, app, user_id, id)
        WHERE id <> 'by status app user_id';
    CREATE INDEX executions_by_deadline ON executions (wait_deadline) WHERE wait_deadline IS NOT NULL;
    CREATE TABLE idempotency_keys (
        app TEXT NOT NULL,
        user_id TEXT NOT NULL,
        key TEXT NOT NULL,
        digest TEXT NOT NULL,
        session_id TEXT NOT NULL,
        execution_id TEXT NOT NULL,
        first_event INTEGER NOT NULL,
        PRIMARY KEY (app, user_id, key)
    );
    CREATE INDEX idempotency_keys_by_session ON idempotency_keys (session_id);
    CREATE TABLE activities (
        execution_id TEXT NOT NULL,
        path TEXT NOT NULL,
        position INTEGER NOT NULL,
        scope TEXT NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        agent TEXT NOT NULL,
        call_id TEXT NOT NULL,
        status TEXT NOT NULL,
        tries INTEGER NOT NULL,
        claimant TEXT NOT NULL,
        renewals BIGINT NOT NULL,
        rerunnable INTEGER NOT NULL,
        started_at BIGINT,
        ended_at BIGINT,
        error_code TEXT NOT NULL,
        error TEXT NOT NULL,
        detail BYTEA NOT NULL,
        input BYTEA NOT NULL,
        output BYTEA NOT NULL,
        PRIMARY KEY (execution_id, path)
    );
    CREATE TABLE events (
        execution_id TEXT NOT NULL,
        number INTEGER NOT NULL,
        kind TEXT NOT NULL,
        path TEXT NOT NULL,
        PRIMARY KEY (execution_id, number)
    );
    CREATE TABLE memories (
        id TEXT PRIMARY KEY,
        slot TEXT NOT NULL UNIQUE,
        index_row BIGINT UNIQUE,
        user_id TEXT NOT NULL,
        visibility TEXT NOT NULL,
        shelf BIGINT NOT NULL,
        kind TEXT NOT NULL,
        domain TEXT NOT NULL,
        name_key TEXT NOT NULL,
        session_id TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        size INTEGER NOT NULL,
        model TEXT NOT NULL,
        tag_keys TEXT NOT NULL,
        vector BYTEA NOT NULL,
        words TEXT NOT NULL,
        body BYTEA NOT NULL
    );
    CREATE INDEX memories_by_user ON memories (user_id, id);
    CREATE INDEX memories_by_shelf ON memories (shelf, kind, name_key);
    CREATE TABLE memory_receipts (
        execution_id TEXT NOT NULL,
        write_id TEXT NOT NULL,
        memory_id TEXT NOT NULL,
        deleted INTEGER NOT NULL,
        PRIMARY KEY (execution_id, write_id)
    );
    CREATE TABLE policies (
        id INTEGER PRIMARY KEY,
        digest TEXT NOT NULL,
        file_digest TEXT NOT NULL
    );
    INSERT INTO policies (id, digest, file_digest) VALUES (1, '', '');
    CREATE TABLE blobs (
        digest TEXT PRIMARY KEY,
        body BYTEA NOT NULL
    )
"""

# What version 1 stored stays as it is: its activities have no sequence, and its specs remain in `blobs`.
_ORDER_AND_CONTEXT = """
    ALTER TABLE executions ADD COLUMN previous TEXT NOT NULL DEFAULT '';
    ALTER TABLE executions ADD COLUMN keeps_context INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE turns ADD COLUMN context BYTEA;
    ALTER TABLE activities ADD COLUMN sequence BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE activities ADD COLUMN result BYTEA;
    CREATE TABLE session_blobs (
        session_id TEXT NOT NULL,
        digest TEXT NOT NULL,
        body BYTEA NOT NULL,
        PRIMARY KEY (session_id, digest)
    )
"""

_CONTENT_AND_SUMMARY = """
    ALTER TABLE executions ADD COLUMN has_items INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN content BYTEA;
    ALTER TABLE turns ADD COLUMN summary BYTEA
"""

_WORKFLOWS = """
    ALTER TABLE executions ADD COLUMN response_format TEXT NOT NULL DEFAULT '';
    ALTER TABLE executions ADD COLUMN has_waits INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN received BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN wake_at BIGINT;
    ALTER TABLE executions ADD COLUMN skipped BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN input BYTEA;
    ALTER TABLE activities ADD COLUMN delivered_at BIGINT NOT NULL DEFAULT 0;
    CREATE INDEX executions_by_wake_time ON executions (app, wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX activities_open_interrupts ON activities (execution_id)
        WHERE status = 'pending' AND kind IN ('approval', 'review', 'question');
    CREATE TABLE signals (
        execution_id TEXT NOT NULL,
        name TEXT NOT NULL,
        number BIGINT NOT NULL,
        key TEXT NOT NULL,
        sent_at BIGINT NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (execution_id, name, number)
    );
    CREATE UNIQUE INDEX signals_by_key ON signals (execution_id, key) WHERE key <> '';
    CREATE TABLE schedules (
        app TEXT NOT NULL,
        name TEXT NOT NULL,
        timing TEXT NOT NULL,
        handled_until BIGINT NOT NULL,
        last_execution TEXT NOT NULL,
        PRIMARY KEY (app, name)
    )
"""

# This migration rewrites no row. Retention corrects the defaults of `ended_at`, `used_at` and `used_by` as it
# meets them, and backfill.py works through `backfill`.
_LIMITS_AND_RETENTION = """
    ALTER TABLE executions ADD COLUMN signals BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN signal_bytes BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN takeovers INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN ended_at BIGINT DEFAULT 0;
    CREATE INDEX executions_by_end ON executions (ended_at)
        WHERE status NOT IN ('pending', 'running', 'suspended');
    ALTER TABLE sessions ADD COLUMN used_at BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN removed_tokens BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN message_preview TEXT NOT NULL DEFAULT '';
    CREATE INDEX sessions_by_use ON sessions (used_at);
    ALTER TABLE session_blobs ADD COLUMN used_by TEXT NOT NULL DEFAULT 'unknown';
    CREATE INDEX session_blobs_by_use ON session_blobs (session_id, used_by);
    DROP INDEX idempotency_keys_by_session;
    CREATE INDEX idempotency_keys_by_execution ON idempotency_keys (execution_id, key);
    CREATE TABLE removed_sessions (
        id TEXT PRIMARY KEY,
        user_id TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        on_request INTEGER NOT NULL
    );
    CREATE TABLE removed_executions (
        id TEXT PRIMARY KEY,
        session_id TEXT NOT NULL,
        user_id TEXT NOT NULL
    );
    CREATE TABLE answers (
        execution_id TEXT NOT NULL,
        path TEXT NOT NULL,
        answered_at BIGINT NOT NULL,
        asked_at BIGINT,
        session_id TEXT NOT NULL,
        app TEXT NOT NULL,
        user_id TEXT NOT NULL,
        kind TEXT NOT NULL,
        agent TEXT NOT NULL,
        tool TEXT NOT NULL,
        decision TEXT NOT NULL,
        answered_by TEXT NOT NULL,
        note TEXT,
        answer TEXT,
        request TEXT,
        PRIMARY KEY (execution_id, path, answered_at)
    );
    CREATE INDEX answers_by_time ON answers (answered_at);
    CREATE INDEX answers_by_user ON answers (user_id, session_id, answered_at);
    CREATE TABLE usage_totals (
        user_id TEXT NOT NULL,
        day TEXT NOT NULL,
        app TEXT NOT NULL,
        model TEXT NOT NULL,
        engine TEXT NOT NULL,
        calls BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        reasoning_tokens BIGINT NOT NULL,
        PRIMARY KEY (user_id, day, app, model, engine)
    );
    CREATE INDEX usage_totals_by_day ON usage_totals (day);
    CREATE TABLE backfill (
        execution_id TEXT NOT NULL,
        path TEXT NOT NULL,
        ended_at BIGINT NOT NULL,
        PRIMARY KEY (execution_id, path)
    );
    INSERT INTO backfill (execution_id, path, ended_at) SELECT execution_id, path, ended_at FROM activities
        WHERE kind IN ('model', 'try', 'approval', 'review', 'question') AND ended_at IS NOT NULL
"""

# This migration rewrites no row.
_PEOPLE_IN_THE_LOOP = """
    ALTER TABLE executions ADD COLUMN queued BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN queued_for BIGINT NOT NULL DEFAULT 0;
    CREATE INDEX executions_in_queue ON executions (session_id, queued) WHERE queued > 0;
    CREATE INDEX activities_failed ON activities (execution_id) WHERE status = 'failed';
    CREATE TABLE webhooks (
        app TEXT NOT NULL,
        name TEXT NOT NULL,
        suffix TEXT NOT NULL,
        events TEXT NOT NULL,
        PRIMARY KEY (app, name)
    );
    CREATE TABLE webhook_deliveries (
        id TEXT PRIMARY KEY,
        app TEXT NOT NULL,
        webhook TEXT NOT NULL,
        event TEXT NOT NULL,
        session_id TEXT NOT NULL,
        execution_id TEXT NOT NULL,
        epoch BIGINT NOT NULL,
        created_at BIGINT NOT NULL,
        status TEXT NOT NULL,
        tries INTEGER NOT NULL,
        next_try_at BIGINT NOT NULL,
        last_try_at BIGINT,
        error TEXT NOT NULL,
        execution BYTEA NOT NULL
    );
    CREATE INDEX webhook_deliveries_by_execution ON webhook_deliveries (execution_id, id);
    CREATE INDEX webhook_deliveries_by_status ON webhook_deliveries (status, id) WHERE id <> 'by status';
    CREATE INDEX webhook_deliveries_by_next_try ON webhook_deliveries (app, webhook, status, next_try_at);
    CREATE TABLE webhook_activities (
        execution_id TEXT NOT NULL,
        epoch BIGINT NOT NULL,
        path TEXT NOT NULL,
        position INTEGER NOT NULL,
        scope TEXT NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        agent TEXT NOT NULL,
        call_id TEXT NOT NULL,
        status TEXT NOT NULL,
        started_at BIGINT,
        detail BYTEA NOT NULL,
        input BYTEA NOT NULL,
        output BYTEA NOT NULL,
        PRIMARY KEY (execution_id, epoch, path)
    );
    ALTER TABLE turns ADD COLUMN calls BYTEA;
    ALTER TABLE answers ADD COLUMN on_behalf_of TEXT NOT NULL DEFAULT ''
"""

# This migration rewrites no row, but reads all of the usage totals. Earlier calls have no price, so they have
# no cost.
_PROTOCOLS_AND_COST = """
    ALTER TABLE executions ADD COLUMN cache_write_tokens BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE executions ADD COLUMN cost BIGINT;
    ALTER TABLE usage_totals ADD COLUMN cache_write_tokens BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE usage_totals ADD COLUMN priced_calls BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE usage_totals ADD COLUMN cost BIGINT NOT NULL DEFAULT 0;
    DROP INDEX usage_totals_by_day;
    CREATE INDEX usage_totals_by_month ON usage_totals (
        substr(day, 1, 7), user_id, day, app, model, cost, calls, input_tokens, output_tokens,
        cached_tokens, reasoning_tokens, cache_write_tokens, priced_calls
    );
    CREATE TABLE usage_by_day (
        day TEXT NOT NULL,
        app TEXT NOT NULL,
        model TEXT NOT NULL,
        engine TEXT NOT NULL,
        calls BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        reasoning_tokens BIGINT NOT NULL,
        cache_write_tokens BIGINT NOT NULL,
        priced_calls BIGINT NOT NULL,
        cost BIGINT NOT NULL,
        PRIMARY KEY (day, app, model, engine)
    );
    INSERT INTO usage_by_day SELECT day, app, model, '', SUM(calls), SUM(input_tokens), SUM(cached_tokens),
        SUM(output_tokens), SUM(reasoning_tokens), 0, 0, 0 FROM usage_totals GROUP BY day, app, model;
    CREATE TABLE exchanges (
        id TEXT PRIMARY KEY,
        session_id TEXT NOT NULL,
        execution_id TEXT NOT NULL,
        first_event INTEGER NOT NULL,
        turns INTEGER NOT NULL,
        request TEXT NOT NULL,
        number BIGINT NOT NULL,
        body TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        engine TEXT NOT NULL,
        answered_at BIGINT NOT NULL,
        history TEXT NOT NULL,
        delivery TEXT NOT NULL,
        options BYTEA NOT NULL
    );
    CREATE TABLE threads (
        session_id TEXT PRIMARY KEY,
        key TEXT NOT NULL,
        exchange_id TEXT NOT NULL,
        number BIGINT NOT NULL,
        client BYTEA NOT NULL
    );
    CREATE UNIQUE INDEX threads_by_key ON threads (key, number);
    CREATE UNIQUE INDEX exchanges_by_request ON exchanges (request, number);
    CREATE INDEX exchanges_by_history ON exchanges (history, created_at);
    CREATE INDEX exchanges_by_execution ON exchanges (execution_id, id)
"""

_LONG_TEXTS = """
    ALTER TABLE executions ADD COLUMN long_message BYTEA;
    ALTER TABLE executions ADD COLUMN long_response BYTEA
"""

MIGRATIONS = [
    Migration(_FIRST, oldest_compatible=1),
    Migration(_ORDER_AND_CONTEXT, oldest_compatible=2),
    Migration(_CONTENT_AND_SUMMARY, oldest_compatible=3),
    Migration(_WORKFLOWS, oldest_compatible=4),
    Migration(_LIMITS_AND_RETENTION, oldest_compatible=5),
    Migration(_PEOPLE_IN_THE_LOOP, oldest_compatible=6),
    Migration(_PROTOCOLS_AND_COST, oldest_compatible=7),
    Migration(_LONG_TEXTS, oldest_compatible=8),
]
