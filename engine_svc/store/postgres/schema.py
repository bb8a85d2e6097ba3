"""The tables and procedures that exist only on PostgreSQL, and the script that migrates the store.

A group of writes is one call of `commit_writes`, which runs to its commit with no further message from the
engine. So it costs one round trip, and an engine that freezes or vanishes holds no lock. Nothing depends on
the connection's state, which a pooler would not preserve.

The procedure contains none of the engine's statements. It runs those that it is sent, with the caller's
rights and with their values as parameters. So a new statement needs no migration, and only migrations change
the schema.

The SQL here belongs to released migrations, so even its comments stay as they are. Where one names
postgres_prepared.py, see prepared.py.
"""

import re

from engine_svc.store.postgres.encoding import NUMBER_PARAMETERS, TEXT_PARAMETERS
from engine_svc.store.schema import MIGRATIONS, MIGRATIONS_TABLE

# The keys of two advisory locks. Locks on single ids have one number as their key, and so cannot collide with
# these.
_SCHEMA_LOCK = "1868653925, 1"
_STORE_LOCK = "1868653925, 2"

_COMMITS = """
    -- Each engine's last group and how it ended, so that a group whose answer was lost can be sent again.
    CREATE TABLE commits (
        writer BIGINT PRIMARY KEY,
        number BIGINT NOT NULL,
        made_at TIMESTAMPTZ NOT NULL,
        faults TEXT[] NOT NULL
    );
"""

# Schema versions 1 to 4 had a function that was compiled again whenever a statement was first used.
_DROP_COMPILED_WRITES = """
    DROP ROUTINE IF EXISTS commit_writes, apply_writes, learn_steps;
    DROP TABLE IF EXISTS steps;
"""

# What a statement's `$1`, `$2` and so on stand for; see `encoding.EncodedStatement`.
_PARAMETERS = ", ".join(
    [
        *("_own_numbers", "_own_texts", "_own_blobs"),
        *(f"_own_numbers[{index + 1}]" for index in range(NUMBER_PARAMETERS)),
        *(f"_own_texts[{index + 1}]" for index in range(TEXT_PARAMETERS)),
    ]
)

_APPLY_WRITES = f"""
    CREATE OR REPLACE FUNCTION apply_writes(
        _write_ends int[], _statements text[], _required boolean[], _value_starts int[],
        _numbers bigint[], _texts text[], _blobs bytea[]
    ) RETURNS text[] LANGUAGE plpgsql SET jit = off AS $apply$
    DECLARE
        _faults text[] := '{{}}';
        _write int := 1; _s int; _changed bigint; _setting text;
        -- The statement that the connection was last found not to have prepared, until that is done.
        _unprepared text;
        _own_numbers bigint[]; _own_texts text[]; _own_blobs bytea[];
    BEGIN
        WHILE _write <= cardinality(_write_ends) LOOP
            -- An error undoes this block, which is one write, and nothing else.
            BEGIN
                IF _unprepared IS NOT NULL THEN
                    EXECUTE _unprepared;
                    _unprepared := NULL;
                END IF;
                _s := coalesce(_write_ends[_write - 1], 0);
                WHILE _s < _write_ends[_write] LOOP
                    _s := _s + 1;
                    IF starts_with(_statements[_s], 'PREPARE ') THEN
                        -- See postgres_prepared.py. The setting lasts only for this transaction.
                        _setting := set_config('agentengine.values', _texts[_value_starts[3 * _s + 2]], true);
                        EXECUTE 'EXECUTE ' || split_part(left(_statements[_s], 64), ' ', 2)
                            || '(current_setting(''agentengine.values'')::jsonb)';
                    ELSE
                        -- The values are picked one by one, because a slice would copy the whole array.
                        _own_numbers := '{{}}'; _own_texts := '{{}}'; _own_blobs := '{{}}';
                        FOR _i IN _value_starts[3 * _s - 2] + 1 .. _value_starts[3 * _s + 1] LOOP
                            _own_numbers := _own_numbers || _numbers[_i];
                        END LOOP;
                        FOR _i IN _value_starts[3 * _s - 1] + 1 .. _value_starts[3 * _s + 2] LOOP
                            _own_texts := _own_texts || _texts[_i];
                        END LOOP;
                        FOR _i IN _value_starts[3 * _s] + 1 .. _value_starts[3 * _s + 3] LOOP
                            _own_blobs := _own_blobs || _blobs[_i];
                        END LOOP;
                        EXECUTE _statements[_s] USING {_PARAMETERS};
                    END IF;
                    GET DIAGNOSTICS _changed = ROW_COUNT;
                    IF _changed = 0 AND _required[_s] THEN RAISE no_data_found; END IF;
                END LOOP;
                _write := _write + 1;
            EXCEPTION
                WHEN invalid_sql_statement_name THEN
                    _unprepared := _statements[_s];
                WHEN no_data_found OR data_exception OR integrity_constraint_violation
                        OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
                    _faults := _faults || concat_ws(' ', _write - 1, _s - 1, SQLSTATE, SQLERRM);
                    _write := _write + 1;
                    _unprepared := NULL;
            END;
        END LOOP;
        RETURN _faults;
    END $apply$;
"""

_COMMIT_WRITES = f"""
    CREATE PROCEDURE commit_writes(
        _writer bigint, _number bigint, _locks bigint[],
        _write_ends int[], _statements text[], _required boolean[], _value_starts int[],
        _numbers bigint[], _texts text[], _blobs bytea[], INOUT _faults text[]
    ) LANGUAGE plpgsql AS $commit$
    DECLARE
        _last commits;
    BEGIN
        IF current_setting('synchronous_commit') IN ('off', 'local') THEN
            SET LOCAL synchronous_commit = on;
        END IF;
        -- Every lock comes first, and in one order. Each statement then sees all that was committed before.
        IF _locks IS NULL THEN
            PERFORM pg_advisory_xact_lock({_STORE_LOCK});
        ELSE
            PERFORM pg_advisory_xact_lock_shared({_STORE_LOCK});
            PERFORM pg_advisory_xact_lock(each) FROM unnest(_writer || _locks) AS each;
        END IF;
        SELECT * INTO _last FROM commits WHERE writer = _writer;
        IF _last.number > _number THEN
            RETURN;  -- a copy that was held up on its way
        ELSIF _last.number = _number THEN
            _faults := _last.faults;
        ELSE
            _faults := apply_writes(
                _write_ends, _statements, _required, _value_starts, _numbers, _texts, _blobs
            );
        END IF;
        -- Written for a repeat too, whose commit thus waits for the standbys as the first did.
        INSERT INTO commits VALUES (_writer, _number, now(), _faults) ON CONFLICT (writer)
        DO UPDATE SET number = _number, made_at = now(), faults = _faults;
        COMMIT;
    END $commit$;
"""

# Disk space that is released when the disk is full; see disk_space.py. Each row takes a page of its own.
_RESERVE = """
    CREATE TABLE reserve (page INTEGER NOT NULL, padding VARCHAR(400) NOT NULL) WITH (fillfactor = 10);
    INSERT INTO reserve VALUES (1, repeat('.', 400));
"""

_MEMORY = """
    CREATE TEXT SEARCH DICTIONARY memory_stems (TEMPLATE = snowball, LANGUAGE = english);
    CREATE TABLE memory_words (
        memory_id TEXT COLLATE "C" PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
        entries TEXT[] COLLATE "C" NOT NULL
    );
    CREATE INDEX memory_words_by_entry ON memory_words USING gin (entries) WITH (fastupdate = off);

    -- Little-endian 32-bit floats as an array, which pgvector can read but which does not need it.
    CREATE FUNCTION floats_of(packed bytea) RETURNS real[] LANGUAGE sql IMMUTABLE STRICT AS $floats$
        SELECT ARRAY(
            SELECT CASE WHEN exponent IN (0, 255) THEN 0 ELSE sign * digits * 2::float8 ^ (exponent - 150) END
            FROM generate_series(0, length(packed) - 4, 4) AS at, LATERAL (SELECT
                1 - 2 * (get_byte(packed, at + 3) / 128) AS sign,
                get_byte(packed, at + 3) % 128 * 2 + get_byte(packed, at + 2) / 128 AS exponent,
                (get_byte(packed, at + 2) | 128) * 65536 + get_byte(packed, at + 1) * 256
                    + get_byte(packed, at) AS digits
            ) AS parts
            ORDER BY at
        )::real[]
    $floats$;
    ALTER TABLE memories ADD COLUMN floats REAL[] GENERATED ALWAYS AS (floats_of(vector)) STORED;
"""

# As in SQLite, integers and floats have 64 bits, and text is ordered by its bytes.
_COLUMN_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "TEXT": 'TEXT COLLATE "C"'}

# What follows the shared part of each migration, by version.
_ADDITIONS = {
    1: _COMMITS + _MEMORY,
    5: _DROP_COMPILED_WRITES + _APPLY_WRITES + _COMMIT_WRITES + _RESERVE,
    8: _APPLY_WRITES,
}


def migration_script(version: int) -> str:
    """Return the script that migrates the store to this version, unless another engine already has.

    The script is one message and one transaction.
    """
    migration = MIGRATIONS[version - 1]
    shared = re.sub(r"\w+", lambda word: _COLUMN_TYPES.get(word[0], word[0]), migration.sql)
    return f"""
        DO $migrate$ BEGIN
            PERFORM pg_advisory_xact_lock({_SCHEMA_LOCK});
            -- While this waits for a table, the running engines queue behind it.
            SET LOCAL lock_timeout = '1s';
            {MIGRATIONS_TABLE};
            IF NOT EXISTS (SELECT FROM migrations WHERE version = {version}) THEN
                {shared};
                {_ADDITIONS.get(version, "")}
                INSERT INTO migrations VALUES ({version}, {migration.oldest_compatible});
            END IF;
        END $migrate$
    """
