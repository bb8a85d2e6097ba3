SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;

CREATE FUNCTION public.apply_writes(_steps bigint[], _required boolean[], _ends bigint[], _numbers bigint[], _texts text[], _blobs bytea[]) RETURNS text[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    DECLARE
        _faults text[] := '{}';
        _s int := 0; _n int := 0; _t int := 0; _b int := 0;
    BEGIN
        IF NOT _steps <@ '{0,-2277209022687060313,4403578472364344815,-6947386944019176100,-2080309251488518953,-9180644136441330278,7211967416230009228,-182333804646708575,8805730223554445557,-3253985551195866468,1624731968468091402,5528689137965608166,3386762217311437617,685255869326547946,-2389547272542110686,-7361885696327725073,227251476934215336,-5633529888402057996,4549412335205703834,6408207622439667844,6552284481004858305,-2007277365958443997,7449667619817394931,-6055848593822478127,3973000653336642133,-4569533438598329060,3435723556508137146,-9116852549153210278,6089084271667193520,7303709494340681581}'::bigint[] THEN RETURN NULL; END IF;
        FOR _end IN 1 .. cardinality(_ends) BY 4 LOOP
            BEGIN
                WHILE _s < _ends[_end] LOOP
                    _s := _s + 1;
                    CASE _steps[_s] WHEN 0 THEN NULL;
WHEN -2277209022687060313 THEN INSERT INTO engines (id, address, heartbeats) VALUES (_texts[_t + 1], _texts[_t + 2], 0) ON CONFLICT (id) DO UPDATE SET heartbeats = engines.heartbeats + 1; _t := _t + 2;
WHEN 4403578472364344815 THEN INSERT INTO sessions (id, app, user_id, created_at, last_execution, busy, turns, size, state) VALUES (_texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _numbers[_n + 1], _texts[_t + 4], _numbers[_n + 2], _numbers[_n + 3], _numbers[_n + 4], _blobs[_b + 1]) ON CONFLICT DO NOTHING; _n := _n + 4; _t := _t + 4; _b := _b + 1;
WHEN -6947386944019176100 THEN INSERT INTO executions (id, session_id, app, user_id, status, owner, epoch, created_at, updated_at, app_version, attempts, writes, forgotten_calls, pinned, policies, idle, wait_deadline, input_tokens, cached_tokens, output_tokens, reasoning_tokens, trace, error_code, error, message_preview, response, context, message) SELECT _texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _numbers[_n + 1], _numbers[_n + 2], _numbers[_n + 3], _texts[_t + 7], _numbers[_n + 4], _numbers[_n + 5], _numbers[_n + 6], _texts[_t + 8], _texts[_t + 9], _numbers[_n + 7], NULL, _numbers[_n + 8], _numbers[_n + 9], _numbers[_n + 10], _numbers[_n + 11], _texts[_t + 10], _texts[_t + 11], _texts[_t + 12], _texts[_t + 13], _texts[_t + 14], _blobs[_b + 1], _texts[_t + 15] WHERE EXISTS (SELECT 1 FROM policies WHERE digest = _texts[_t + 9]) ON CONFLICT DO NOTHING; _n := _n + 11; _t := _t + 15; _b := _b + 1;
WHEN -2080309251488518953 THEN INSERT INTO idempotency_keys (app, user_id, key, digest, session_id, execution_id, first_event) VALUES (_texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _numbers[_n + 1]) ON CONFLICT DO NOTHING; _n := _n + 1; _t := _t + 6;
WHEN -9180644136441330278 THEN UPDATE executions SET app_version = _texts[_t + 1], attempts = _numbers[_n + 1], pinned = _texts[_t + 2], writes = _numbers[_n + 2], input_tokens = _numbers[_n + 3], cached_tokens = _numbers[_n + 4], output_tokens = _numbers[_n + 5], reasoning_tokens = _numbers[_n + 6], updated_at = _numbers[_n + 7] WHERE id = _texts[_t + 3] AND epoch = _numbers[_n + 8] AND writes = _numbers[_n + 2] - 1; _n := _n + 8; _t := _t + 3;
WHEN 7211967416230009228 THEN INSERT INTO blobs (digest, body) VALUES (_texts[_t + 1], _blobs[_b + 1]) ON CONFLICT DO NOTHING; _t := _t + 1; _b := _b + 1;
WHEN -182333804646708575 THEN INSERT INTO activities (execution_id, path, position, scope, kind, name, agent, call_id, status, tries, claimant, renewals, rerunnable, started_at, ended_at, error_code, error, detail, input, output) VALUES (_texts[_t + 1], _texts[_t + 2], _numbers[_n + 1], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _texts[_t + 7], _texts[_t + 8], _numbers[_n + 2], _texts[_t + 9], _numbers[_n + 3], _numbers[_n + 4], _numbers[_n + 5], _numbers[_n + 6], _texts[_t + 10], _texts[_t + 11], _blobs[_b + 1], _blobs[_b + 2], _blobs[_b + 3]) ON CONFLICT DO NOTHING; _n := _n + 6; _t := _t + 11; _b := _b + 3;
WHEN 8805730223554445557 THEN INSERT INTO activities (execution_id, path, position, scope, kind, name, agent, call_id, status, tries, claimant, renewals, rerunnable, started_at, ended_at, error_code, error, detail, input, output) VALUES (_texts[_t + 1], _texts[_t + 2], _numbers[_n + 1], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _texts[_t + 7], _texts[_t + 8], _numbers[_n + 2], _texts[_t + 9], _numbers[_n + 3], _numbers[_n + 4], _numbers[_n + 5], NULL, _texts[_t + 10], _texts[_t + 11], _blobs[_b + 1], _blobs[_b + 2], _blobs[_b + 3]) ON CONFLICT DO NOTHING; _n := _n + 5; _t := _t + 11; _b := _b + 3;
WHEN -3253985551195866468 THEN INSERT INTO events (execution_id, number, kind, path) VALUES (_texts[_t + 1], _numbers[_n + 1], _texts[_t + 2], _texts[_t + 3]) ON CONFLICT DO NOTHING; _n := _n + 1; _t := _t + 3;
WHEN 1624731968468091402 THEN UPDATE executions SET epoch = epoch WHERE id = _texts[_t + 1]; _t := _t + 1;
WHEN 5528689137965608166 THEN INSERT INTO memory_receipts (execution_id, write_id, memory_id, deleted) VALUES (_texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _numbers[_n + 1]) ON CONFLICT DO NOTHING; _n := _n + 1; _t := _t + 3;
WHEN 3386762217311437617 THEN INSERT INTO memories (id, slot, user_id, kind, domain, name_key, created_at, visibility, shelf, session_id, updated_at, size, model, tag_keys, vector, words, body) SELECT _texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _numbers[_n + 1], _texts[_t + 7], _numbers[_n + 2], _texts[_t + 8], _numbers[_n + 3], _numbers[_n + 4], _texts[_t + 9], _texts[_t + 10], _blobs[_b + 1], _texts[_t + 11], _blobs[_b + 2] WHERE NOT EXISTS (SELECT 1 FROM memories WHERE id = _texts[_t + 1]) ON CONFLICT (slot) DO UPDATE SET visibility = excluded.visibility, shelf = excluded.shelf, session_id = excluded.session_id, updated_at = excluded.updated_at, size = excluded.size, model = excluded.model, tag_keys = excluded.tag_keys, vector = excluded.vector, words = excluded.words, body = excluded.body; _n := _n + 4; _t := _t + 11; _b := _b + 2;
WHEN 685255869326547946 THEN INSERT INTO memory_words (memory_id, entries) SELECT id, ARRAY(SELECT shelf || (ts_lexize('memory_stems', word))[1] FROM unnest(string_to_array(words, ' ')) AS word) FROM memories WHERE slot = _texts[_t + 1] ON CONFLICT (memory_id) DO UPDATE SET entries = excluded.entries; _t := _t + 1;
WHEN -2389547272542110686 THEN UPDATE memory_receipts SET memory_id = COALESCE((SELECT id FROM memories WHERE slot = _texts[_t + 1]), '') WHERE execution_id = _texts[_t + 2] AND write_id = _texts[_t + 3]; _t := _t + 3;
WHEN -7361885696327725073 THEN UPDATE activities SET status = _texts[_t + 1], output = _blobs[_b + 1], error = _texts[_t + 2], error_code = _texts[_t + 3], ended_at = _numbers[_n + 1] WHERE execution_id = _texts[_t + 4] AND path = _texts[_t + 5] AND tries = _numbers[_n + 2] AND claimant = _texts[_t + 6] AND (status = 'running' OR (status = 'unknown' AND _texts[_t + 1] = 'completed')); _n := _n + 2; _t := _t + 6; _b := _b + 1;
WHEN 227251476934215336 THEN INSERT INTO activities (execution_id, path, position, scope, kind, name, agent, call_id, status, tries, claimant, renewals, rerunnable, started_at, ended_at, error_code, error, detail, input, output) VALUES (_texts[_t + 1], _texts[_t + 2], _numbers[_n + 1], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _texts[_t + 7], _texts[_t + 8], _numbers[_n + 2], _texts[_t + 9], _numbers[_n + 3], _numbers[_n + 4], NULL, NULL, _texts[_t + 10], _texts[_t + 11], _blobs[_b + 1], _blobs[_b + 2], _blobs[_b + 3]) ON CONFLICT DO NOTHING; _n := _n + 4; _t := _t + 11; _b := _b + 3;
WHEN -5633529888402057996 THEN UPDATE activities SET status = _texts[_t + 1], started_at = _numbers[_n + 1], ended_at = _numbers[_n + 2] WHERE execution_id = _texts[_t + 2] AND path = _texts[_t + 3] AND status = _texts[_t + 4] AND tries = _numbers[_n + 3] AND renewals = _numbers[_n + 4]; _n := _n + 4; _t := _t + 4;
WHEN 4549412335205703834 THEN UPDATE executions SET status = _texts[_t + 1], owner = _texts[_t + 2], epoch = _numbers[_n + 1], wait_deadline = NULL, response = _texts[_t + 3], updated_at = _numbers[_n + 2] WHERE id = _texts[_t + 4] AND epoch = _numbers[_n + 3]; _n := _n + 3; _t := _t + 4;
WHEN 6408207622439667844 THEN UPDATE sessions SET busy = 0 WHERE id = _texts[_t + 1]; _t := _t + 1;
WHEN 6552284481004858305 THEN INSERT INTO turns (session_id, number, execution_id, agent, started_at, committed_at, call_ids, items) VALUES (_texts[_t + 1], _numbers[_n + 1], _texts[_t + 2], _texts[_t + 3], _numbers[_n + 2], _numbers[_n + 3], _texts[_t + 4], _blobs[_b + 1]) ON CONFLICT DO NOTHING; _n := _n + 3; _t := _t + 4; _b := _b + 1;
WHEN -2007277365958443997 THEN UPDATE sessions SET turns = turns + 1, size = size + _numbers[_n + 1], state = _blobs[_b + 1] WHERE id = _texts[_t + 1]; _n := _n + 1; _t := _t + 1; _b := _b + 1;
WHEN 7449667619817394931 THEN UPDATE policies SET digest = _texts[_t + 1]; _t := _t + 1;
WHEN -6055848593822478127 THEN UPDATE sessions SET busy = 1, last_execution = _texts[_t + 1] WHERE id = _texts[_t + 2] AND busy = 0 AND last_execution = _texts[_t + 3] AND created_at = _numbers[_n + 1]; _n := _n + 1; _t := _t + 3;
WHEN 3973000653336642133 THEN UPDATE activities SET status = 'running', claimant = _texts[_t + 1], rerunnable = _numbers[_n + 1], renewals = renewals + 1, started_at = COALESCE(started_at, _numbers[_n + 2]) WHERE execution_id = _texts[_t + 2] AND path = _texts[_t + 3] AND tries = _numbers[_n + 3] AND ((status = 'running' AND claimant = _texts[_t + 1] AND renewals > 0) OR ((status = 'pending' OR (status = 'running' AND claimant = _texts[_t + 1])) AND EXISTS (SELECT 1 FROM executions WHERE id = _texts[_t + 2] AND epoch = _numbers[_n + 4]))); _n := _n + 4; _t := _t + 3;
WHEN -4569533438598329060 THEN UPDATE activities SET status = _texts[_t + 1], output = _blobs[_b + 1], error = _texts[_t + 2], error_code = _texts[_t + 3], ended_at = _numbers[_n + 1], detail = _blobs[_b + 2] WHERE execution_id = _texts[_t + 4] AND path = _texts[_t + 5] AND tries = _numbers[_n + 2] AND claimant = _texts[_t + 6] AND (status = 'running' OR (status = 'unknown' AND _texts[_t + 1] = 'completed')); _n := _n + 2; _t := _t + 6; _b := _b + 2;
WHEN 3435723556508137146 THEN UPDATE executions SET status = _texts[_t + 1], owner = _texts[_t + 2], epoch = _numbers[_n + 1], wait_deadline = NULL, updated_at = _numbers[_n + 2] WHERE id = _texts[_t + 3] AND epoch = _numbers[_n + 3]; _n := _n + 3; _t := _t + 3;
WHEN -9116852549153210278 THEN UPDATE activities SET status = _texts[_t + 1], started_at = _numbers[_n + 1] WHERE execution_id = _texts[_t + 2] AND path = _texts[_t + 3] AND status = _texts[_t + 4] AND tries = _numbers[_n + 2] AND renewals = _numbers[_n + 3]; _n := _n + 3; _t := _t + 4;
WHEN 6089084271667193520 THEN UPDATE executions SET status = _texts[_t + 1], owner = _texts[_t + 2], epoch = _numbers[_n + 1], wait_deadline = NULL, error_code = _texts[_t + 3], error = _texts[_t + 4], updated_at = _numbers[_n + 2] WHERE id = _texts[_t + 5] AND epoch = _numbers[_n + 3]; _n := _n + 3; _t := _t + 5;
WHEN 7303709494340681581 THEN DELETE FROM engines WHERE id = _texts[_t + 1]; _t := _t + 1; END CASE;
                    IF NOT FOUND AND _required[_s] THEN RAISE no_data_found; END IF;
                END LOOP;
            EXCEPTION WHEN no_data_found OR data_exception OR integrity_constraint_violation
                    OR program_limit_exceeded THEN
                _faults := _faults || concat_ws(' ', _end / 4, _s - 1, SQLSTATE, SQLERRM);
                _s := _ends[_end]; _n := _ends[_end + 1]; _t := _ends[_end + 2]; _b := _ends[_end + 3];
            END;
        END LOOP;
        RETURN _faults;
    END $$;

CREATE PROCEDURE public.commit_writes(IN _writer bigint, IN _number bigint, IN _locks bigint[], IN _steps bigint[], IN _required boolean[], IN _ends bigint[], IN _numbers bigint[], IN _texts text[], IN _blobs bytea[], INOUT _faults text[])
    LANGUAGE plpgsql
    AS $$
    DECLARE
        _last commits;
    BEGIN
        IF current_setting('synchronous_commit') IN ('off', 'local') THEN
            SET LOCAL synchronous_commit = on;
        END IF;
        -- Every lock comes first, and in one order. Each statement then sees all that was committed before.
        IF _locks IS NULL THEN
            PERFORM pg_advisory_xact_lock(1868653925, 2);
        ELSE
            PERFORM pg_advisory_xact_lock_shared(1868653925, 2);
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
    END $$;

CREATE FUNCTION public.floats_of(packed bytea) RETURNS real[]
    LANGUAGE sql IMMUTABLE STRICT
    AS $$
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
    $$;

CREATE PROCEDURE public.learn_steps(IN _ids bigint[], IN _codes text[])
    LANGUAGE plpgsql
    AS $_$
    BEGIN
        PERFORM pg_advisory_xact_lock(1868653925, 1);
        INSERT INTO steps (id, code) SELECT * FROM unnest(_ids, _codes) ON CONFLICT DO NOTHING;
        EXECUTE (
            SELECT format(
                $text$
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
$text$,
                array_agg(id), string_agg(format('WHEN %s THEN %s', id, code), E'\n' ORDER BY position)
            ) FROM steps
        );
        COMMIT;
    END $_$;

CREATE TEXT SEARCH DICTIONARY public.memory_stems (
    TEMPLATE = pg_catalog.snowball,
    language = 'english' );

CREATE TABLE public.activities (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    scope text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    call_id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    tries bigint NOT NULL,
    claimant text NOT NULL COLLATE pg_catalog."C",
    renewals bigint NOT NULL,
    rerunnable bigint NOT NULL,
    started_at bigint,
    ended_at bigint,
    error_code text NOT NULL COLLATE pg_catalog."C",
    error text NOT NULL COLLATE pg_catalog."C",
    detail bytea NOT NULL,
    input bytea NOT NULL,
    output bytea NOT NULL
);

CREATE TABLE public.blobs (
    digest text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL
);

CREATE TABLE public.commits (
    writer bigint NOT NULL,
    number bigint NOT NULL,
    made_at timestamp with time zone NOT NULL,
    faults text[] NOT NULL
);

CREATE TABLE public.engines (
    id text NOT NULL COLLATE pg_catalog."C",
    address text NOT NULL COLLATE pg_catalog."C",
    heartbeats bigint NOT NULL
);

CREATE TABLE public.events (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.executions (
    id text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL COLLATE pg_catalog."C",
    epoch bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    app_version text NOT NULL COLLATE pg_catalog."C",
    attempts bigint NOT NULL,
    writes bigint NOT NULL,
    forgotten_calls bigint NOT NULL,
    pinned text NOT NULL COLLATE pg_catalog."C",
    policies text NOT NULL COLLATE pg_catalog."C",
    idle bigint NOT NULL,
    wait_deadline bigint,
    input_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    trace text NOT NULL COLLATE pg_catalog."C",
    error_code text NOT NULL COLLATE pg_catalog."C",
    error text NOT NULL COLLATE pg_catalog."C",
    message_preview text NOT NULL COLLATE pg_catalog."C",
    response text NOT NULL COLLATE pg_catalog."C",
    context bytea NOT NULL,
    message text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.idempotency_keys (
    app text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL COLLATE pg_catalog."C",
    execution_id text NOT NULL COLLATE pg_catalog."C",
    first_event bigint NOT NULL
);

CREATE TABLE public.memories (
    id text NOT NULL COLLATE pg_catalog."C",
    slot text NOT NULL COLLATE pg_catalog."C",
    index_row bigint,
    user_id text NOT NULL COLLATE pg_catalog."C",
    visibility text NOT NULL COLLATE pg_catalog."C",
    shelf bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    domain text NOT NULL COLLATE pg_catalog."C",
    name_key text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    size bigint NOT NULL,
    model text NOT NULL COLLATE pg_catalog."C",
    tag_keys text NOT NULL COLLATE pg_catalog."C",
    vector bytea NOT NULL,
    words text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL,
    floats real[] GENERATED ALWAYS AS (public.floats_of(vector)) STORED
);

CREATE TABLE public.memory_receipts (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    write_id text NOT NULL COLLATE pg_catalog."C",
    memory_id text NOT NULL COLLATE pg_catalog."C",
    deleted bigint NOT NULL
);

CREATE TABLE public.memory_words (
    memory_id text NOT NULL COLLATE pg_catalog."C",
    entries text[] NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.migrations (
    version integer NOT NULL,
    oldest_compatible integer NOT NULL
);

CREATE TABLE public.policies (
    id bigint NOT NULL,
    digest text NOT NULL COLLATE pg_catalog."C",
    file_digest text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.sessions (
    id text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    last_execution text NOT NULL COLLATE pg_catalog."C",
    busy bigint NOT NULL,
    turns bigint NOT NULL,
    size bigint NOT NULL,
    state bytea NOT NULL
);

CREATE TABLE public.steps (
    id bigint NOT NULL,
    "position" bigint NOT NULL,
    code text NOT NULL
);

ALTER TABLE public.steps ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.steps_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE public.turns (
    session_id text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    execution_id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    started_at bigint NOT NULL,
    committed_at bigint NOT NULL,
    call_ids text NOT NULL COLLATE pg_catalog."C",
    items bytea NOT NULL
);

INSERT INTO public.activities VALUES ('exec_66387be59aa62b54db6b941921421', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525557088, 1798284525560046, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c2273747265616d223a2273516d4e514b6e6b222c227573616765223a5b31302c302c352c305d7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a224772c3bcc39f20476f74742e2049206e65766572206472696e6b20636f666665652e227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f31222c226e616d65223a2272656d656d626572222c22617267756d656e7473223a227b5c22746f7069635c223a205c226472696e6b735c222c205c22666163745c223a205c224e65766572206472696e6b7320636f666665652e5c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be59aa62b54db6b941921421', 'model:0/call:0', 1, '', 'tool', 'remember', 'desk', 'call_1', 'completed', 1, 'a634874e59203dbd', 0, 1, 1798284525560044, 1798284525575915, '', '', '\x7b22746172676574223a2272656d656d626572227d', '\x7b22746f706963223a20226472696e6b73222c202266616374223a20224e65766572206472696e6b7320636f666665652e227d', '\x74727565');
INSERT INTO public.activities VALUES ('exec_66387be59aa62b54db6b941921421', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525582184, 1798284525585107, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c226b6570745f6974656d73223a312c2263616c6c73223a5b226d6f64656c3a312f63616c6c3a30225d2c2273747265616d223a22574f364f434c3554222c227573616765223a5b31302c302c352c305d7d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f31222c226e616d65223a2272656d656d626572222c22617267756d656e7473223a227b5c22746f7069635c223a205c226472696e6b735c222c205c22666163745c223a205c224e65766572206472696e6b7320636f666665652e5c227d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f31222c226f7574707574223a2274727565227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f32222c226e616d65223a227472616e736665725f746f5f62696c6c696e67222c22617267756d656e7473223a227b7d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be59aa62b54db6b941921421', 'model:1/call:0', 3, '', 'handoff', 'transfer_to_billing', 'desk', 'call_2', 'completed', 1, '', 0, 0, 1798284525591686, 1798284525591687, '', '', '\x7b22746172676574223a2262696c6c696e67227d', '\x7b7d', '\x');
INSERT INTO public.activities VALUES ('exec_66387be59aa62b54db6b941921421', 'model:2', 4, '', 'model', 'scripted', 'billing', '', 'completed', 1, '', 0, 0, 1798284525597697, 1798284525600435, '', '', '\x7b2273706563223a226232333662643635653136313737663234633665313532323033643261336433222c226b6570745f6974656d73223a332c2273747265616d223a223165786e52496a43222c227573616765223a5b31302c302c352c305d7d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f32222c226e616d65223a227472616e736665725f746f5f62696c6c696e67222c22617267756d656e7473223a227b7d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f32222c226f7574707574223a227b5c22617373697374616e745c223a205c2262696c6c696e675c227d227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224e6f7465642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d');
INSERT INTO public.activities VALUES ('exec_66387be5b036af959892928d3dbe9', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525642019, 1798284525645757, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2273747265616d223a2265617a3864755747222c227573616765223a5b31302c302c352c305d7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2248656c6c6f2e227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f2c204164612e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d');
INSERT INTO public.activities VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525665425, 1798284525668409, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c22686973746f72795f7475726e73223a312c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c2273747265616d223a226a7a6332584b6f62222c227573616765223a5b31302c302c352c305d7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a22526566756e642041312e227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f33222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2241315c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'ask_clerk#0/model:0/call:0', 3, 'ask_clerk#0', 'tool', 'find_order', 'clerk', 'call_6', 'completed', 1, 'eade2416e2a0718a', 1, 1, 1798284525721432, 1798284525723421, '', '', '\x7b22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224232227d', '\x7b226f726465725f6964223a224232222c22746f74616c223a31322e357d');
INSERT INTO public.activities VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 'model:0/call:0', 1, '', 'tool', 'find_order', 'desk', 'call_3', 'completed', 1, '3c7f1f8b7bbdff45', 1, 1, 1798284525672515, 1798284525676732, '', '', '\x7b22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224131227d', '\x7b226f726465725f6964223a224131222c22746f74616c223a31322e357d');
INSERT INTO public.activities VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525681502, 1798284525684274, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c22686973746f72795f7475726e73223a312c226b6570745f6974656d73223a312c2263616c6c73223a5b226d6f64656c3a312f63616c6c3a30225d2c2273747265616d223a222d343878724f5038222c227573616765223a5b31302c302c352c305d7d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f33222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2241315c227d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f33222c226f7574707574223a227b5c226f726465725f69645c223a5c2241315c222c5c22746f74616c5c223a31322e357d227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f34222c226e616d65223a22726566756e64222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2241315c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 'model:1/call:0', 3, '', 'tool', 'refund', 'desk', 'call_4', 'pending', 1, '', 0, 0, NULL, NULL, '', '', '\x7b22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275652c2272657065617461626c65223a66616c73657d', '\x7b226f726465725f6964223a20224131227d', '\x');
INSERT INTO public.activities VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 'model:1/call:0/approval', 4, '', 'approval', 'refund', 'desk', 'call_4', 'pending', 1, '', 0, 0, 1798284525688386, NULL, '', '', '\x7b7d', '\x7b226f726465725f6964223a20224131227d', '\x');
INSERT INTO public.activities VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525704230, 1798284525706660, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b2261736b5f636c65726b2330225d2c2273747265616d223a225053636a6f496b59222c227573616765223a5b31302c302c352c305d7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a22526566756e642042322e227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f35222c226e616d65223a2261736b5f636c65726b222c22617267756d656e7473223a227b5c22696e7075745c223a205c22536574746c652042322e5c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'ask_clerk#0', 1, '', 'agent', 'ask_clerk', 'desk', 'call_5', 'running', 1, '', 0, 0, 1798284525710352, NULL, '', '', '\x7b22746172676574223a22636c65726b227d', '\x7b22696e707574223a2022536574746c652042322e227d', '\x');
INSERT INTO public.activities VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'ask_clerk#0/model:0', 2, 'ask_clerk#0', 'model', 'scripted', 'clerk', '', 'completed', 1, '', 0, 0, 1798284525715610, 1798284525717902, '', '', '\x7b2273706563223a226335313362326531333464363539363635613631323861633232313139336538222c2263616c6c73223a5b2261736b5f636c65726b23302f6d6f64656c3a302f63616c6c3a30225d2c2273747265616d223a22716f4c6d63523647222c227573616765223a5b31302c302c352c305d7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a22536574746c652042322e227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f36222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2242325c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525744223, 1798284525746888, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c2273747265616d223a226867707971574253222c227573616765223a5b31302c302c352c305d7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a224973204333206f6e2074696d653f227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f38222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2243335c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'ask_clerk#0/model:1', 4, 'ask_clerk#0', 'model', 'scripted', 'clerk', '', 'completed', 1, '', 0, 0, 1798284525725992, 1798284525728044, '', '', '\x7b2273706563223a226335313362326531333464363539363635613631323861633232313139336538222c226b6570745f6974656d73223a312c2263616c6c73223a5b2261736b5f636c65726b23302f6d6f64656c3a312f63616c6c3a30225d2c2273747265616d223a226c56745166485650222c227573616765223a5b31302c302c352c305d7d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f36222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2242325c227d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f36222c226f7574707574223a227b5c226f726465725f69645c223a5c2242325c222c5c22746f74616c5c223a31322e357d227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f37222c226e616d65223a22726566756e64222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2242325c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'ask_clerk#0/model:1/call:0', 5, 'ask_clerk#0', 'tool', 'refund', 'clerk', 'call_7', 'pending', 1, '', 0, 0, NULL, NULL, '', '', '\x7b22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275652c2272657065617461626c65223a66616c73657d', '\x7b226f726465725f6964223a20224232227d', '\x');
INSERT INTO public.activities VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'ask_clerk#0/model:1/call:0/approval', 6, 'ask_clerk#0', 'approval', 'refund', 'clerk', 'call_7', 'pending', 1, '', 0, 0, 1798284525730946, NULL, '', '', '\x7b7d', '\x7b226f726465725f6964223a20224232227d', '\x');
INSERT INTO public.activities VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 'model:0/call:0', 1, '', 'tool', 'find_order', 'desk', 'call_8', 'completed', 1, '97a797406988c0ee', 1, 1, 1798284525750542, 1798284525752465, '', '', '\x7b22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224333227d', '\x7b226f726465725f6964223a224333222c22746f74616c223a31322e357d');
INSERT INTO public.activities VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'held', 1, '', 0, 0, 1798284525754770, 1798284525757505, '', '', '\x7b226d617463686573223a5b7b226e616d65223a2270726f6d69736573222c22616374696f6e223a22726571756972655f726576696577222c227374616765223a226c6c6d5f6f7574707574227d5d2c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c226b6570745f6974656d73223a312c2268656c64223a224367774b436b6b6763484a7662576c7a5a5334534d776f4759324673624638354567706d6157356b583239795a47567947684a37496d39795a47567958326c6b496a6f67496b4d30496e306943574e76625842735a58526c5a42674b4b41553d222c227573616765223a5b31302c302c352c305d7d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f38222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2243335c227d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f38222c226f7574707574223a227b5c226f726465725f69645c223a5c2243335c222c5c22746f74616c5c223a31322e357d227d5d', '\x');
INSERT INTO public.activities VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 'model:1/review', 3, '', 'review', 'scripted', 'desk', '', 'pending', 1, '', 0, 0, 1798284525760662, NULL, '', '', '\x7b226d617463686573223a5b7b226e616d65223a2270726f6d69736573222c22616374696f6e223a22726571756972655f726576696577222c227374616765223a226c6c6d5f6f7574707574227d5d7d', '\x', '\x');
INSERT INTO public.activities VALUES ('exec_66387be5d08bdc53c02d4076e86d9', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798284525774046, 1798284525777244, '', '', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c2273747265616d223a226776536668534a54222c227573616765223a5b31302c302c352c305d7d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2257686572652069732044353f227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f3130222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2244355c227d222c22737461747573223a22636f6d706c65746564227d5d');
INSERT INTO public.activities VALUES ('exec_66387be5d08bdc53c02d4076e86d9', 'model:0/call:0', 1, '', 'tool', 'find_order', 'desk', 'call_10', 'completed', 1, '700f1873ce064fb1', 1, 1, 1798284525782035, 1798284525784644, '', '', '\x7b22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224435227d', '\x7b226f726465725f6964223a224435222c22746f74616c223a31322e357d');
INSERT INTO public.activities VALUES ('exec_66387be5d08bdc53c02d4076e86d9', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'failed', 1, '', 0, 0, 1798284525788489, 1798284525792181, 'llm_invocation_failed', 'The call to model ''scripted'' failed. The provider answered 400: The [redacted] provider failed this request.', '\x7b2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c226b6570745f6974656d73223a317d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f3130222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2244355c227d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f3130222c226f7574707574223a227b5c226f726465725f69645c223a5c2244355c222c5c22746f74616c5c223a31322e357d227d5d', '\x');

INSERT INTO public.blobs VALUES ('c02be6ece80b8563c9a5786f5cbb60e1', '\x7b22686973746f72795f7475726e73223a6e756c6c2c226d63705f746f6f6c73223a5b5d2c22746f6f6c5f6661696c7572655f74657874223a22416e206572726f72206f63637572726564207768696c652072756e6e696e672074686520746f6f6c2e227d');
INSERT INTO public.blobs VALUES ('b9275f68239664574dde5b4bc113c305', '\x7b226167656e74223a226465736b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a2248656c7020637573746f6d6572732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d2c7b226e616d65223a2261736b5f636c65726b222c226465736372697074696f6e223a2248617665206f6e65206f7264657220736574746c65642e222c22706172616d6574657273223a7b226465736372697074696f6e223a2244656661756c7420696e70757420736368656d6120666f72206167656e742d61732d746f6f6c2063616c6c732e222c2270726f70657274696573223a7b22696e707574223a7b227469746c65223a22496e707574222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22696e707574225d2c227469746c65223a224167656e744173546f6f6c496e707574222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a226167656e74222c22746172676574223a22636c65726b227d2c7b226e616d65223a227472616e736665725f746f5f62696c6c696e67222c226465736372697074696f6e223a2248616e646f666620746f207468652062696c6c696e67206167656e7420746f2068616e646c652074686520726571756573742e20222c22706172616d6574657273223a7b226164646974696f6e616c50726f70657274696573223a66616c73652c2274797065223a226f626a656374222c2270726f70657274696573223a7b7d2c227265717569726564223a5b5d7d2c22737472696374223a747275652c226b696e64223a2268616e646f6666222c22746172676574223a2262696c6c696e67227d5d2c2273657474696e6773223a7b7d7d');
INSERT INTO public.blobs VALUES ('b236bd65e16177f24c6e152203d2a3d3', '\x7b226167656e74223a2262696c6c696e67222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a224465616c20776974682062696c6c732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d5d2c2273657474696e6773223a7b7d7d');
INSERT INTO public.blobs VALUES ('3a0b4b18a8833015bcfd5f1c501c9a7a', '\x7b2267756172647261696c73223a5b7b226e616d65223a226361726473222c22616374696f6e223a226d6f64696679222c22636f6e666967223a7b226d617463685f7061747465726e73223a5b7b2276616c7565223a225c5c647b31367d227d5d7d7d2c7b226e616d65223a2270726f6d69736573222c22616374696f6e223a22726571756972655f726576696577222c22636f6e666967223a7b226d617463685f7061747465726e73223a5b7b2276616c7565223a2270726f6d697365227d5d7d7d5d2c22706f6c6963696573223a5b7b2274797065223a224d41585f455845435554494f4e5f4455524154494f4e5f4d53222c22696e745f76616c7565223a3630303030307d5d7d');
INSERT INTO public.blobs VALUES ('c513b2e134d659665a6128ac221193e8', '\x7b226167656e74223a22636c65726b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a22536574746c65206f6e65206f726465722e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d5d2c2273657474696e6773223a7b7d7d');

INSERT INTO public.commits VALUES (3183509236639926355, 43, '2026-12-26 11:28:46.626955+00', '{}');

INSERT INTO public.events VALUES ('exec_66387be59aa62b54db6b941921421', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_66387be59aa62b54db6b941921421', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be59aa62b54db6b941921421', 2, 'tool_result', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be59aa62b54db6b941921421', 3, 'text', 'model:1');
INSERT INTO public.events VALUES ('exec_66387be59aa62b54db6b941921421', 4, 'handoff', 'model:1/call:0');
INSERT INTO public.events VALUES ('exec_66387be59aa62b54db6b941921421', 5, 'text', 'model:2');
INSERT INTO public.events VALUES ('exec_66387be5b036af959892928d3dbe9', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 2, 'tool_result', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 3, 'text', 'model:1');
INSERT INTO public.events VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 4, 'tool_call', 'model:1/call:0');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 1, 'tool_call', 'ask_clerk#0');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 2, 'subagent_start', 'ask_clerk#0');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 3, 'text', 'ask_clerk#0/model:0');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 4, 'tool_call', 'ask_clerk#0/model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 5, 'tool_result', 'ask_clerk#0/model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 6, 'text', 'ask_clerk#0/model:1');
INSERT INTO public.events VALUES ('exec_66387be5bf7fa878e2377826b23e9', 7, 'tool_call', 'ask_clerk#0/model:1/call:0');
INSERT INTO public.events VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 2, 'tool_result', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be5d08bdc53c02d4076e86d9', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_66387be5d08bdc53c02d4076e86d9', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_66387be5d08bdc53c02d4076e86d9', 2, 'tool_result', 'model:0/call:0');

INSERT INTO public.executions VALUES ('exec_66387be5bf7fa878e2377826b23e9', 'nested', 'returns', 'ada', 'suspended', '', 2, 1798284525697036, 1798284525731216, '1.0.0', 1, 6, 0, 'c02be6ece80b8563c9a5786f5cbb60e1', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 30, 0, 15, 0, '', '', '', 'Refund B2.', '', '\x7b2273686f70223a224c696e7a227d', 'Refund B2.');
INSERT INTO public.executions VALUES ('exec_66387be59aa62b54db6b941921421', 'completed', 'returns', 'ada', 'completed', '', 2, 1798284525546104, 1798284525604408, '1.0.0', 1, 6, 0, 'c02be6ece80b8563c9a5786f5cbb60e1', '', 0, NULL, 30, 0, 15, 0, '', '', '', 'Grüß Gott. I never drink coffee.', 'Noted.', '\x7b7d', 'Grüß Gott. I never drink coffee.');
INSERT INTO public.executions VALUES ('exec_66387be5b036af959892928d3dbe9', 'approval', 'returns', 'ada', 'completed', '', 2, 1798284525634422, 1798284525649714, '1.0.0', 1, 2, 0, 'c02be6ece80b8563c9a5786f5cbb60e1', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 10, 0, 5, 0, '', '', '', 'Hello.', 'Hello, Ada.', '\x7b2273686f70223a224c696e7a227d', 'Hello.');
INSERT INTO public.executions VALUES ('exec_66387be5c8f55d60d3add0f8a2fdf', 'review', 'returns', 'ada', 'suspended', '', 2, 1798284525735782, 1798284525760996, '1.0.0', 1, 4, 0, 'c02be6ece80b8563c9a5786f5cbb60e1', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 20, 0, 10, 0, '', '', '', 'Is C3 on time?', '', '\x7b2273686f70223a224c696e7a227d', 'Is C3 on time?');
INSERT INTO public.executions VALUES ('exec_66387be5b531c6a8415e7e79ce75d', 'approval', 'returns', 'ada', 'suspended', '', 2, 1798284525654831, 1798284525688663, '1.0.0', 1, 4, 0, 'c02be6ece80b8563c9a5786f5cbb60e1', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 20, 0, 10, 0, '', '', '', 'Refund A1.', '', '\x7b2273686f70223a224c696e7a227d', 'Refund A1.');
INSERT INTO public.executions VALUES ('exec_66387be5d08bdc53c02d4076e86d9', 'failed', 'returns', 'ada', 'error', '', 2, 1798284525766870, 1798284525793906, '1.0.0', 1, 4, 0, 'c02be6ece80b8563c9a5786f5cbb60e1', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 10, 0, 5, 0, '', 'llm_invocation_failed', 'The call to model ''scripted'' failed. The provider answered 400: The [redacted] provider failed this request.', 'Where is D5?', '', '\x7b2273686f70223a224c696e7a227d', 'Where is D5?');

INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'first', 'f2837ec4d1703e7816989b40455f5862', 'completed', 'exec_66387be59aa62b54db6b941921421', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'f19d79029bc6486eb3dc5a0a2a08a66b', '89a47a979f89c8c4ddd6b8a3ed722b9e', 'approval', 'exec_66387be5b036af959892928d3dbe9', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', '15ebbe742a514a7aba5de0b39306f97e', '60a19212ef078066712113342fc3cbfa', 'approval', 'exec_66387be5b531c6a8415e7e79ce75d', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'f0af60e59088443ebea04e9d8e1fc681', '30fff21813f3a68732f92ba3e7fc3f50', 'nested', 'exec_66387be5bf7fa878e2377826b23e9', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', '7c90814192574932aaf8f8cd23f0760d', '9ebb4da3f48756bb99003e1781faca29', 'review', 'exec_66387be5c8f55d60d3add0f8a2fdf', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'cd709262602243b1a18755c9ef7ed861', 'de4cc9676ca6e07d6dd97ce82da4cc78', 'failed', 'exec_66387be5d08bdc53c02d4076e86d9', 0);

INSERT INTO public.memories VALUES ('mem_66387be59f7d30f5f183b5591f370', '84ec93a97a894711a3b7a03481e037dc', NULL, 'ada', 'private', 1982522721085, 'semantic', '', '0f93a70a4b15814ac3c3c36c8e03c4a3', '', 1798284525567954, 1798284525567954, 110, '', '', '\x', 'drinks never coffee', '\x7b22636f6e74656e74223a224e65766572206472696e6b7320636f666665652e222c2264657461696c73223a7b226c6162656c223a226472696e6b73222c22736f75726365223a226167656e74222c226167656e745f6964223a6e756c6c7d2c226d65746164617461223a7b7d7d', DEFAULT);

INSERT INTO public.memory_receipts VALUES ('exec_66387be59aa62b54db6b941921421', 'mem_66387be59f7d30f5f183b5591f370', 'mem_66387be59f7d30f5f183b5591f370', 0);

INSERT INTO public.memory_words VALUES ('mem_66387be59f7d30f5f183b5591f370', '{1982522721085drink,1982522721085never,1982522721085coffe}');

INSERT INTO public.migrations VALUES (1, 1);

INSERT INTO public.policies VALUES (1, '3a0b4b18a8833015bcfd5f1c501c9a7a', '');

INSERT INTO public.sessions VALUES ('completed', 'returns', 'ada', 1798284525546104, 'exec_66387be59aa62b54db6b941921421', 0, 1, 617, '\x7b225f5f6167656e745f656e67696e655f6f70656e61695f6167656e74735f5f223a7b22617070223a2272657475726e73222c2273657373696f6e5f6964223a22636f6d706c65746564222c226167656e74223a2262696c6c696e67227d7d');
INSERT INTO public.sessions VALUES ('approval', 'returns', 'ada', 1798284525634422, 'exec_66387be5b531c6a8415e7e79ce75d', 1, 1, 168, '\x7b225f5f6167656e745f656e67696e655f6f70656e61695f6167656e74735f5f223a7b22617070223a2272657475726e73222c2273657373696f6e5f6964223a22617070726f76616c222c226167656e74223a226465736b227d7d');
INSERT INTO public.sessions VALUES ('nested', 'returns', 'ada', 1798284525697036, 'exec_66387be5bf7fa878e2377826b23e9', 1, 0, 0, '\x');
INSERT INTO public.sessions VALUES ('review', 'returns', 'ada', 1798284525735782, 'exec_66387be5c8f55d60d3add0f8a2fdf', 1, 0, 0, '\x');
INSERT INTO public.sessions VALUES ('failed', 'returns', 'ada', 1798284525766870, 'exec_66387be5d08bdc53c02d4076e86d9', 0, 0, 0, '\x');

INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (0, 1, 'NULL;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-2277209022687060313, 2, 'INSERT INTO engines (id, address, heartbeats) VALUES (_texts[_t + 1], _texts[_t + 2], 0) ON CONFLICT (id) DO UPDATE SET heartbeats = engines.heartbeats + 1; _t := _t + 2;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (4403578472364344815, 3, 'INSERT INTO sessions (id, app, user_id, created_at, last_execution, busy, turns, size, state) VALUES (_texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _numbers[_n + 1], _texts[_t + 4], _numbers[_n + 2], _numbers[_n + 3], _numbers[_n + 4], _blobs[_b + 1]) ON CONFLICT DO NOTHING; _n := _n + 4; _t := _t + 4; _b := _b + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-6947386944019176100, 4, 'INSERT INTO executions (id, session_id, app, user_id, status, owner, epoch, created_at, updated_at, app_version, attempts, writes, forgotten_calls, pinned, policies, idle, wait_deadline, input_tokens, cached_tokens, output_tokens, reasoning_tokens, trace, error_code, error, message_preview, response, context, message) SELECT _texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _numbers[_n + 1], _numbers[_n + 2], _numbers[_n + 3], _texts[_t + 7], _numbers[_n + 4], _numbers[_n + 5], _numbers[_n + 6], _texts[_t + 8], _texts[_t + 9], _numbers[_n + 7], NULL, _numbers[_n + 8], _numbers[_n + 9], _numbers[_n + 10], _numbers[_n + 11], _texts[_t + 10], _texts[_t + 11], _texts[_t + 12], _texts[_t + 13], _texts[_t + 14], _blobs[_b + 1], _texts[_t + 15] WHERE EXISTS (SELECT 1 FROM policies WHERE digest = _texts[_t + 9]) ON CONFLICT DO NOTHING; _n := _n + 11; _t := _t + 15; _b := _b + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-2080309251488518953, 5, 'INSERT INTO idempotency_keys (app, user_id, key, digest, session_id, execution_id, first_event) VALUES (_texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _numbers[_n + 1]) ON CONFLICT DO NOTHING; _n := _n + 1; _t := _t + 6;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-9180644136441330278, 6, 'UPDATE executions SET app_version = _texts[_t + 1], attempts = _numbers[_n + 1], pinned = _texts[_t + 2], writes = _numbers[_n + 2], input_tokens = _numbers[_n + 3], cached_tokens = _numbers[_n + 4], output_tokens = _numbers[_n + 5], reasoning_tokens = _numbers[_n + 6], updated_at = _numbers[_n + 7] WHERE id = _texts[_t + 3] AND epoch = _numbers[_n + 8] AND writes = _numbers[_n + 2] - 1; _n := _n + 8; _t := _t + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (7211967416230009228, 7, 'INSERT INTO blobs (digest, body) VALUES (_texts[_t + 1], _blobs[_b + 1]) ON CONFLICT DO NOTHING; _t := _t + 1; _b := _b + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-182333804646708575, 8, 'INSERT INTO activities (execution_id, path, position, scope, kind, name, agent, call_id, status, tries, claimant, renewals, rerunnable, started_at, ended_at, error_code, error, detail, input, output) VALUES (_texts[_t + 1], _texts[_t + 2], _numbers[_n + 1], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _texts[_t + 7], _texts[_t + 8], _numbers[_n + 2], _texts[_t + 9], _numbers[_n + 3], _numbers[_n + 4], _numbers[_n + 5], _numbers[_n + 6], _texts[_t + 10], _texts[_t + 11], _blobs[_b + 1], _blobs[_b + 2], _blobs[_b + 3]) ON CONFLICT DO NOTHING; _n := _n + 6; _t := _t + 11; _b := _b + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (8805730223554445557, 9, 'INSERT INTO activities (execution_id, path, position, scope, kind, name, agent, call_id, status, tries, claimant, renewals, rerunnable, started_at, ended_at, error_code, error, detail, input, output) VALUES (_texts[_t + 1], _texts[_t + 2], _numbers[_n + 1], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _texts[_t + 7], _texts[_t + 8], _numbers[_n + 2], _texts[_t + 9], _numbers[_n + 3], _numbers[_n + 4], _numbers[_n + 5], NULL, _texts[_t + 10], _texts[_t + 11], _blobs[_b + 1], _blobs[_b + 2], _blobs[_b + 3]) ON CONFLICT DO NOTHING; _n := _n + 5; _t := _t + 11; _b := _b + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-3253985551195866468, 10, 'INSERT INTO events (execution_id, number, kind, path) VALUES (_texts[_t + 1], _numbers[_n + 1], _texts[_t + 2], _texts[_t + 3]) ON CONFLICT DO NOTHING; _n := _n + 1; _t := _t + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (1624731968468091402, 11, 'UPDATE executions SET epoch = epoch WHERE id = _texts[_t + 1]; _t := _t + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (5528689137965608166, 12, 'INSERT INTO memory_receipts (execution_id, write_id, memory_id, deleted) VALUES (_texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _numbers[_n + 1]) ON CONFLICT DO NOTHING; _n := _n + 1; _t := _t + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (3386762217311437617, 13, 'INSERT INTO memories (id, slot, user_id, kind, domain, name_key, created_at, visibility, shelf, session_id, updated_at, size, model, tag_keys, vector, words, body) SELECT _texts[_t + 1], _texts[_t + 2], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _numbers[_n + 1], _texts[_t + 7], _numbers[_n + 2], _texts[_t + 8], _numbers[_n + 3], _numbers[_n + 4], _texts[_t + 9], _texts[_t + 10], _blobs[_b + 1], _texts[_t + 11], _blobs[_b + 2] WHERE NOT EXISTS (SELECT 1 FROM memories WHERE id = _texts[_t + 1]) ON CONFLICT (slot) DO UPDATE SET visibility = excluded.visibility, shelf = excluded.shelf, session_id = excluded.session_id, updated_at = excluded.updated_at, size = excluded.size, model = excluded.model, tag_keys = excluded.tag_keys, vector = excluded.vector, words = excluded.words, body = excluded.body; _n := _n + 4; _t := _t + 11; _b := _b + 2;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (685255869326547946, 14, 'INSERT INTO memory_words (memory_id, entries) SELECT id, ARRAY(SELECT shelf || (ts_lexize(''memory_stems'', word))[1] FROM unnest(string_to_array(words, '' '')) AS word) FROM memories WHERE slot = _texts[_t + 1] ON CONFLICT (memory_id) DO UPDATE SET entries = excluded.entries; _t := _t + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-2389547272542110686, 15, 'UPDATE memory_receipts SET memory_id = COALESCE((SELECT id FROM memories WHERE slot = _texts[_t + 1]), '''') WHERE execution_id = _texts[_t + 2] AND write_id = _texts[_t + 3]; _t := _t + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-7361885696327725073, 16, 'UPDATE activities SET status = _texts[_t + 1], output = _blobs[_b + 1], error = _texts[_t + 2], error_code = _texts[_t + 3], ended_at = _numbers[_n + 1] WHERE execution_id = _texts[_t + 4] AND path = _texts[_t + 5] AND tries = _numbers[_n + 2] AND claimant = _texts[_t + 6] AND (status = ''running'' OR (status = ''unknown'' AND _texts[_t + 1] = ''completed'')); _n := _n + 2; _t := _t + 6; _b := _b + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (227251476934215336, 21, 'INSERT INTO activities (execution_id, path, position, scope, kind, name, agent, call_id, status, tries, claimant, renewals, rerunnable, started_at, ended_at, error_code, error, detail, input, output) VALUES (_texts[_t + 1], _texts[_t + 2], _numbers[_n + 1], _texts[_t + 3], _texts[_t + 4], _texts[_t + 5], _texts[_t + 6], _texts[_t + 7], _texts[_t + 8], _numbers[_n + 2], _texts[_t + 9], _numbers[_n + 3], _numbers[_n + 4], NULL, NULL, _texts[_t + 10], _texts[_t + 11], _blobs[_b + 1], _blobs[_b + 2], _blobs[_b + 3]) ON CONFLICT DO NOTHING; _n := _n + 4; _t := _t + 11; _b := _b + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-5633529888402057996, 25, 'UPDATE activities SET status = _texts[_t + 1], started_at = _numbers[_n + 1], ended_at = _numbers[_n + 2] WHERE execution_id = _texts[_t + 2] AND path = _texts[_t + 3] AND status = _texts[_t + 4] AND tries = _numbers[_n + 3] AND renewals = _numbers[_n + 4]; _n := _n + 4; _t := _t + 4;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (4549412335205703834, 27, 'UPDATE executions SET status = _texts[_t + 1], owner = _texts[_t + 2], epoch = _numbers[_n + 1], wait_deadline = NULL, response = _texts[_t + 3], updated_at = _numbers[_n + 2] WHERE id = _texts[_t + 4] AND epoch = _numbers[_n + 3]; _n := _n + 3; _t := _t + 4;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (6408207622439667844, 28, 'UPDATE sessions SET busy = 0 WHERE id = _texts[_t + 1]; _t := _t + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (6552284481004858305, 29, 'INSERT INTO turns (session_id, number, execution_id, agent, started_at, committed_at, call_ids, items) VALUES (_texts[_t + 1], _numbers[_n + 1], _texts[_t + 2], _texts[_t + 3], _numbers[_n + 2], _numbers[_n + 3], _texts[_t + 4], _blobs[_b + 1]) ON CONFLICT DO NOTHING; _n := _n + 3; _t := _t + 4; _b := _b + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-2007277365958443997, 30, 'UPDATE sessions SET turns = turns + 1, size = size + _numbers[_n + 1], state = _blobs[_b + 1] WHERE id = _texts[_t + 1]; _n := _n + 1; _t := _t + 1; _b := _b + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (7449667619817394931, 32, 'UPDATE policies SET digest = _texts[_t + 1]; _t := _t + 1;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-6055848593822478127, 33, 'UPDATE sessions SET busy = 1, last_execution = _texts[_t + 1] WHERE id = _texts[_t + 2] AND busy = 0 AND last_execution = _texts[_t + 3] AND created_at = _numbers[_n + 1]; _n := _n + 1; _t := _t + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (3973000653336642133, 36, 'UPDATE activities SET status = ''running'', claimant = _texts[_t + 1], rerunnable = _numbers[_n + 1], renewals = renewals + 1, started_at = COALESCE(started_at, _numbers[_n + 2]) WHERE execution_id = _texts[_t + 2] AND path = _texts[_t + 3] AND tries = _numbers[_n + 3] AND ((status = ''running'' AND claimant = _texts[_t + 1] AND renewals > 0) OR ((status = ''pending'' OR (status = ''running'' AND claimant = _texts[_t + 1])) AND EXISTS (SELECT 1 FROM executions WHERE id = _texts[_t + 2] AND epoch = _numbers[_n + 4]))); _n := _n + 4; _t := _t + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-4569533438598329060, 37, 'UPDATE activities SET status = _texts[_t + 1], output = _blobs[_b + 1], error = _texts[_t + 2], error_code = _texts[_t + 3], ended_at = _numbers[_n + 1], detail = _blobs[_b + 2] WHERE execution_id = _texts[_t + 4] AND path = _texts[_t + 5] AND tries = _numbers[_n + 2] AND claimant = _texts[_t + 6] AND (status = ''running'' OR (status = ''unknown'' AND _texts[_t + 1] = ''completed'')); _n := _n + 2; _t := _t + 6; _b := _b + 2;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (3435723556508137146, 42, 'UPDATE executions SET status = _texts[_t + 1], owner = _texts[_t + 2], epoch = _numbers[_n + 1], wait_deadline = NULL, updated_at = _numbers[_n + 2] WHERE id = _texts[_t + 3] AND epoch = _numbers[_n + 3]; _n := _n + 3; _t := _t + 3;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (-9116852549153210278, 45, 'UPDATE activities SET status = _texts[_t + 1], started_at = _numbers[_n + 1] WHERE execution_id = _texts[_t + 2] AND path = _texts[_t + 3] AND status = _texts[_t + 4] AND tries = _numbers[_n + 2] AND renewals = _numbers[_n + 3]; _n := _n + 3; _t := _t + 4;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (6089084271667193520, 47, 'UPDATE executions SET status = _texts[_t + 1], owner = _texts[_t + 2], epoch = _numbers[_n + 1], wait_deadline = NULL, error_code = _texts[_t + 3], error = _texts[_t + 4], updated_at = _numbers[_n + 2] WHERE id = _texts[_t + 5] AND epoch = _numbers[_n + 3]; _n := _n + 3; _t := _t + 5;');
INSERT INTO public.steps OVERRIDING SYSTEM VALUE VALUES (7303709494340681581, 49, 'DELETE FROM engines WHERE id = _texts[_t + 1]; _t := _t + 1;');

INSERT INTO public.turns VALUES ('completed', 0, 'exec_66387be59aa62b54db6b941921421', 'billing', 1798284525546104, 1798284525604450, 'call_1 call_2', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a224772c3bcc39f20476f74742e2049206e65766572206472696e6b20636f666665652e227d2c7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f31222c226e616d65223a2272656d656d626572222c22617267756d656e7473223a227b5c22746f7069635c223a205c226472696e6b735c222c205c22666163745c223a205c224e65766572206472696e6b7320636f666665652e5c227d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f31222c226f7574707574223a2274727565227d2c7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f32222c226e616d65223a227472616e736665725f746f5f62696c6c696e67222c22617267756d656e7473223a227b7d222c22737461747573223a22636f6d706c65746564227d2c7b2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574222c2263616c6c5f6964223a2263616c6c5f32222c226f7574707574223a227b5c22617373697374616e745c223a205c2262696c6c696e675c227d227d2c7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224e6f7465642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d');
INSERT INTO public.turns VALUES ('approval', 0, 'exec_66387be5b036af959892928d3dbe9', 'desk', 1798284525634422, 1798284525649744, '', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2248656c6c6f2e227d2c7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f2c204164612e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d');

SELECT pg_catalog.setval('public.steps_position_seq', 49, true);

ALTER TABLE ONLY public.activities
    ADD CONSTRAINT activities_pkey PRIMARY KEY (execution_id, path);

ALTER TABLE ONLY public.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY public.commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (writer);

ALTER TABLE ONLY public.engines
    ADD CONSTRAINT engines_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (execution_id, number);

ALTER TABLE ONLY public.executions
    ADD CONSTRAINT executions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (app, user_id, key);

ALTER TABLE ONLY public.memories
    ADD CONSTRAINT memories_index_row_key UNIQUE (index_row);

ALTER TABLE ONLY public.memories
    ADD CONSTRAINT memories_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.memories
    ADD CONSTRAINT memories_slot_key UNIQUE (slot);

ALTER TABLE ONLY public.memory_receipts
    ADD CONSTRAINT memory_receipts_pkey PRIMARY KEY (execution_id, write_id);

ALTER TABLE ONLY public.memory_words
    ADD CONSTRAINT memory_words_pkey PRIMARY KEY (memory_id);

ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.policies
    ADD CONSTRAINT policies_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (session_id, number);

CREATE INDEX executions_by_app ON public.executions USING btree (app, id) WHERE (id <> 'by app'::text);

CREATE INDEX executions_by_app_user ON public.executions USING btree (app, user_id, id) WHERE (id <> 'by app user_id'::text);

CREATE INDEX executions_by_deadline ON public.executions USING btree (wait_deadline) WHERE (wait_deadline IS NOT NULL);

CREATE INDEX executions_by_session ON public.executions USING btree (session_id, id);

CREATE INDEX executions_by_status ON public.executions USING btree (status, id);

CREATE INDEX executions_by_status_app ON public.executions USING btree (status, app, id) WHERE (id <> 'by status app'::text);

CREATE INDEX executions_by_status_app_user ON public.executions USING btree (status, app, user_id, id) WHERE (id <> 'by status app user_id'::text);

CREATE INDEX executions_by_status_user ON public.executions USING btree (status, user_id, id) WHERE (id <> 'by status user_id'::text);

CREATE INDEX executions_by_user ON public.executions USING btree (user_id, id) WHERE (id <> 'by user_id'::text);

CREATE INDEX idempotency_keys_by_session ON public.idempotency_keys USING btree (session_id);

CREATE INDEX memories_by_shelf ON public.memories USING btree (shelf, kind, name_key);

CREATE INDEX memories_by_user ON public.memories USING btree (user_id, id);

CREATE INDEX memory_words_by_entry ON public.memory_words USING gin (entries) WITH (fastupdate=off);

CREATE INDEX sessions_by_age ON public.sessions USING btree (created_at, id);

CREATE INDEX sessions_by_app ON public.sessions USING btree (app, created_at, id) WHERE (id <> 'by app'::text);

CREATE INDEX sessions_by_user ON public.sessions USING btree (user_id, created_at, id);

CREATE INDEX sessions_by_user_app ON public.sessions USING btree (user_id, app, created_at, id) WHERE (id <> 'by user_id app'::text);

ALTER TABLE ONLY public.memory_words
    ADD CONSTRAINT memory_words_memory_id_fkey FOREIGN KEY (memory_id) REFERENCES public.memories(id) ON DELETE CASCADE;
