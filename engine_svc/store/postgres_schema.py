"""What the store has only on PostgreSQL, and the script that migrates it.

A group of writes is one call of `commit_writes`, which runs to its commit with no further word from the
engine. So it costs one round trip, and an engine that freezes or vanishes holds no lock. Nothing rests on the
connection's state, which a pooler would not keep.

PL/pgSQL keeps plans only for statements in a function's own text. So `learn_steps` adds each statement to
`apply_writes`, the first time that any engine sends it.
"""

import re

from engine_svc.store.schema import MIGRATIONS, MIGRATIONS_TABLE

# Advisory locks. Those on single ids take one number, and so are in another space.
_SCHEMA_LOCK = "1868653925, 1"
_STORE_LOCK = "1868653925, 2"

_APPLY_WRITES = """
    CREATE OR REPLACE FUNCTION apply_writes(
        _steps bigint[], _required boolean[], _ends bigint[], _numbers bigint[], _texts text[], _blobs bytea[]
    ) RETURNS text[] LANGUAGE plpgsql
    -- A plan outlives the size that its table had, and every step has an index.
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
    AS $apply$
    DECLARE
        _faults text[] := '{}';
        _s int := 0; _n int := 0; _t int := 0; _b int := 0;
    BEGIN
        IF NOT _steps <@ %L::bigint[] THEN RETURN NULL; END IF;
        FOR _end IN 1 .. cardinality(_ends) BY 4 LOOP
            BEGIN
                WHILE _s < _ends[_end] LOOP
                    _s := _s + 1;
                    CASE _steps[_s] %s END CASE;
                    IF NOT FOUND AND _required[_s] THEN RAISE no_data_found; END IF;
                END LOOP;
            EXCEPTION WHEN no_data_found OR data_exception OR integrity_constraint_violation
                    OR program_limit_exceeded THEN
                _faults := _faults || concat_ws(' ', _end / 4, _s - 1, SQLSTATE, SQLERRM);
                _s := _ends[_end]; _n := _ends[_end + 1]; _t := _ends[_end + 2]; _b := _ends[_end + 3];
            END;
        END LOOP;
        RETURN _faults;
    END $apply$
"""

_WRITING = f"""
    CREATE TABLE steps (
        id BIGINT PRIMARY KEY,
        position BIGINT GENERATED ALWAYS AS IDENTITY,
        code TEXT NOT NULL
    );
    CREATE PROCEDURE learn_steps(_ids bigint[], _codes text[]) LANGUAGE plpgsql AS $learn$
    BEGIN
        PERFORM pg_advisory_xact_lock({_SCHEMA_LOCK});
        INSERT INTO steps (id, code) SELECT * FROM unnest(_ids, _codes) ON CONFLICT DO NOTHING;
        EXECUTE (
            SELECT format(
                $text${_APPLY_WRITES}$text$,
                array_agg(id), string_agg(format('WHEN %s THEN %s', id, code), E'\\n' ORDER BY position)
            ) FROM steps
        );
        COMMIT;
    END $learn$;
    INSERT INTO steps (id, code) VALUES (0, 'NULL;');
    EXECUTE format($text${_APPLY_WRITES}$text$, '{{0}}', 'WHEN 0 THEN NULL;');

    -- Each engine's last group and how it ended, so that a group whose answer was lost can be sent again.
    CREATE TABLE commits (
        writer BIGINT PRIMARY KEY,
        number BIGINT NOT NULL,
        made_at TIMESTAMPTZ NOT NULL,
        faults TEXT[] NOT NULL
    );
    CREATE PROCEDURE commit_writes(
        _writer bigint, _number bigint, _locks bigint[], _steps bigint[], _required boolean[], _ends bigint[],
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
            _faults := apply_writes(_steps, _required, _ends, _numbers, _texts, _blobs);
        END IF;
        -- Written for a repeat too, whose commit thus waits for the standbys as the first did.
        IF _faults IS NOT NULL THEN
            INSERT INTO commits VALUES (_writer, _number, now(), _faults) ON CONFLICT (writer)
            DO UPDATE SET number = _number, made_at = now(), faults = _faults;
        END IF;
        COMMIT;
    END $commit$;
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
_ADDITIONS = {1: _WRITING + _MEMORY}


def migration_script(version: int) -> str:
    """Takes the store to this version, unless another engine has. One message, and one transaction."""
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
