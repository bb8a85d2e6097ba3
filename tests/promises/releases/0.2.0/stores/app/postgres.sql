SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;

CREATE FUNCTION public.apply_writes(_write_ends integer[], _statements text[], _required boolean[], _value_starts integer[], _numbers bigint[], _texts text[], _blobs bytea[]) RETURNS text[]
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
    DECLARE
        _faults text[] := '{}';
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
                        _own_numbers := '{}'; _own_texts := '{}'; _own_blobs := '{}';
                        FOR _i IN _value_starts[3 * _s - 2] + 1 .. _value_starts[3 * _s + 1] LOOP
                            _own_numbers := _own_numbers || _numbers[_i];
                        END LOOP;
                        FOR _i IN _value_starts[3 * _s - 1] + 1 .. _value_starts[3 * _s + 2] LOOP
                            _own_texts := _own_texts || _texts[_i];
                        END LOOP;
                        FOR _i IN _value_starts[3 * _s] + 1 .. _value_starts[3 * _s + 3] LOOP
                            _own_blobs := _own_blobs || _blobs[_i];
                        END LOOP;
                        EXECUTE _statements[_s] USING _own_numbers, _own_texts, _own_blobs, _own_numbers[1], _own_numbers[2], _own_numbers[3], _own_numbers[4], _own_numbers[5], _own_numbers[6], _own_numbers[7], _own_numbers[8], _own_numbers[9], _own_numbers[10], _own_numbers[11], _own_numbers[12], _own_numbers[13], _own_numbers[14], _own_numbers[15], _own_numbers[16], _own_numbers[17], _own_numbers[18], _own_numbers[19], _own_numbers[20], _own_numbers[21], _own_numbers[22], _own_numbers[23], _own_numbers[24], _own_texts[1], _own_texts[2], _own_texts[3], _own_texts[4], _own_texts[5], _own_texts[6], _own_texts[7], _own_texts[8], _own_texts[9], _own_texts[10], _own_texts[11], _own_texts[12], _own_texts[13], _own_texts[14], _own_texts[15], _own_texts[16];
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
    END $$;

CREATE PROCEDURE public.commit_writes(IN _writer bigint, IN _number bigint, IN _locks bigint[], IN _write_ends integer[], IN _statements text[], IN _required boolean[], IN _value_starts integer[], IN _numbers bigint[], IN _texts text[], IN _blobs bytea[], INOUT _faults text[])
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
            _faults := apply_writes(
                _write_ends, _statements, _required, _value_starts, _numbers, _texts, _blobs
            );
        END IF;
        -- Written for a repeat too, whose commit thus waits for the standbys as the first did.
        INSERT INTO commits VALUES (_writer, _number, now(), _faults) ON CONFLICT (writer)
        DO UPDATE SET number = _number, made_at = now(), faults = _faults;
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
    output bytea NOT NULL,
    sequence bigint DEFAULT 0 NOT NULL,
    result bytea,
    delivered_at bigint DEFAULT 0 NOT NULL
);

CREATE TABLE public.answers (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    answered_at bigint NOT NULL,
    asked_at bigint,
    session_id text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    tool text NOT NULL COLLATE pg_catalog."C",
    decision text NOT NULL COLLATE pg_catalog."C",
    answered_by text NOT NULL COLLATE pg_catalog."C",
    note text COLLATE pg_catalog."C",
    answer text COLLATE pg_catalog."C",
    request text COLLATE pg_catalog."C",
    on_behalf_of text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.backfill (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    ended_at bigint NOT NULL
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

CREATE TABLE public.exchanges (
    id text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL COLLATE pg_catalog."C",
    execution_id text NOT NULL COLLATE pg_catalog."C",
    first_event bigint NOT NULL,
    turns bigint NOT NULL,
    request text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    body text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    engine text NOT NULL COLLATE pg_catalog."C",
    answered_at bigint NOT NULL,
    history text NOT NULL COLLATE pg_catalog."C",
    delivery text NOT NULL COLLATE pg_catalog."C",
    options bytea NOT NULL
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
    message text NOT NULL COLLATE pg_catalog."C",
    previous text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    keeps_context bigint DEFAULT 0 NOT NULL,
    has_items bigint DEFAULT 0 NOT NULL,
    content bytea,
    response_format text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    has_waits bigint DEFAULT 0 NOT NULL,
    received bigint DEFAULT 0 NOT NULL,
    wake_at bigint,
    skipped bigint DEFAULT 0 NOT NULL,
    input bytea,
    signals bigint DEFAULT 0 NOT NULL,
    signal_bytes bigint DEFAULT 0 NOT NULL,
    takeovers bigint DEFAULT 0 NOT NULL,
    ended_at bigint DEFAULT 0,
    queued bigint DEFAULT 0 NOT NULL,
    queued_for bigint DEFAULT 0 NOT NULL,
    cache_write_tokens bigint DEFAULT 0 NOT NULL,
    cost bigint,
    long_message bytea,
    long_response bytea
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

CREATE TABLE public.removed_executions (
    id text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.removed_sessions (
    id text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    on_request bigint NOT NULL
);

CREATE TABLE public.reserve (
    page integer NOT NULL,
    padding character varying(400) NOT NULL
)
WITH (fillfactor='10');

CREATE TABLE public.schedules (
    app text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    timing text NOT NULL COLLATE pg_catalog."C",
    handled_until bigint NOT NULL,
    last_execution text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.session_blobs (
    session_id text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL,
    used_by text DEFAULT 'unknown'::text NOT NULL COLLATE pg_catalog."C"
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
    state bytea NOT NULL,
    used_at bigint DEFAULT 0 NOT NULL,
    removed_tokens bigint DEFAULT 0 NOT NULL,
    message_preview text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.signals (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    sent_at bigint NOT NULL,
    data bytea NOT NULL
);

CREATE TABLE public.threads (
    session_id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    exchange_id text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    client bytea NOT NULL
);

CREATE TABLE public.turns (
    session_id text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    execution_id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    started_at bigint NOT NULL,
    committed_at bigint NOT NULL,
    call_ids text NOT NULL COLLATE pg_catalog."C",
    items bytea NOT NULL,
    context bytea,
    summary bytea,
    calls bytea
);

CREATE TABLE public.usage_by_day (
    day text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    engine text NOT NULL COLLATE pg_catalog."C",
    calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    priced_calls bigint NOT NULL,
    cost bigint NOT NULL
);

CREATE TABLE public.usage_totals (
    user_id text NOT NULL COLLATE pg_catalog."C",
    day text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    engine text NOT NULL COLLATE pg_catalog."C",
    calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    cache_write_tokens bigint DEFAULT 0 NOT NULL,
    priced_calls bigint DEFAULT 0 NOT NULL,
    cost bigint DEFAULT 0 NOT NULL
);

CREATE TABLE public.webhook_activities (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    epoch bigint NOT NULL,
    path text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    scope text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    call_id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    started_at bigint,
    detail bytea NOT NULL,
    input bytea NOT NULL,
    output bytea NOT NULL
);

CREATE TABLE public.webhook_deliveries (
    id text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    webhook text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL COLLATE pg_catalog."C",
    execution_id text NOT NULL COLLATE pg_catalog."C",
    epoch bigint NOT NULL,
    created_at bigint NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    tries bigint NOT NULL,
    next_try_at bigint NOT NULL,
    last_try_at bigint,
    error text NOT NULL COLLATE pg_catalog."C",
    execution bytea NOT NULL
);

CREATE TABLE public.webhooks (
    app text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    suffix text NOT NULL COLLATE pg_catalog."C",
    events text NOT NULL COLLATE pg_catalog."C"
);

INSERT INTO public.activities VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648083781, 1798913648310649, '', '', '\x7b226166746572223a302c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303031227d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a224772c3bcc39f20476f74742e2049206e65766572206472696e6b20636f666665652e227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f31222c226e616d65223a2272656d656d626572222c22617267756d656e7473223a227b5c22746f7069635c223a205c226472696e6b735c222c205c22666163745c223a205c224e65766572206472696e6b7320636f666665652e5c227d222c22737461747573223a22636f6d706c65746564227d5d', 1, NULL, 1798913648310716);
INSERT INTO public.activities VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 'model:2', 4, '', 'model', 'scripted', 'billing', '', 'completed', 1, '', 0, 0, 1798913648345608, 1798913648349473, '', '', '\x7b226166746572223a332c2273706563223a226232333662643635653136313737663234633665313532323033643261336433222c226b6570745f6974656d73223a332c2273747265616d223a224e65744b53554c77222c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303033227d', '\x5b7b22617267756d656e7473223a227b7d222c2263616c6c5f6964223a2263616c6c5f32222c226e616d65223a227472616e736665725f746f5f62696c6c696e67222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f32222c226f7574707574223a227b5c22617373697374616e745c223a205c2262696c6c696e675c227d222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224e6f7465642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798913648349518);
INSERT INTO public.activities VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 'model:0/call:0', 1, '', 'tool', 'remember', 'desk', 'call_1', 'completed', 1, '2f246779b9dd609c', 1, 1, 1798913648320125, 1798913648334704, '', '', '\x7b226166746572223a312c22746172676574223a2272656d656d626572227d', '\x7b22746f706963223a20226472696e6b73222c202266616374223a20224e65766572206472696e6b7320636f666665652e227d', '\x74727565', 2, NULL, 1798913648334754);
INSERT INTO public.activities VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648338228, 1798913648340488, '', '', '\x7b226166746572223a322c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c226b6570745f6974656d73223a312c2263616c6c73223a5b226d6f64656c3a312f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303032227d', '\x5b7b22617267756d656e7473223a227b5c22746f7069635c223a205c226472696e6b735c222c205c22666163745c223a205c224e65766572206472696e6b7320636f666665652e5c227d222c2263616c6c5f6964223a2263616c6c5f31222c226e616d65223a2272656d656d626572222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f31222c226f7574707574223a2274727565222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f32222c226e616d65223a227472616e736665725f746f5f62696c6c696e67222c22617267756d656e7473223a227b7d222c22737461747573223a22636f6d706c65746564227d5d', 3, NULL, 1798913648340537);
INSERT INTO public.activities VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 'model:1/call:0', 3, '', 'handoff', 'transfer_to_billing', 'desk', 'call_2', 'completed', 1, '', 0, 0, 1798913648344492, 1798913648344493, '', '', '\x7b22746172676574223a2262696c6c696e67227d', '\x7b7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38fe1bfca2d91d02c510aec9', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648375246, 1798913648378541, '', '', '\x7b226166746572223a302c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303034227d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2248656c6c6f2e227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2248656c6c6f2c204164612e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 1, NULL, 1798913648378582);
INSERT INTO public.activities VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648390566, 1798913648393141, '', '', '\x7b226166746572223a302c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c22686973746f72795f7475726e73223a312c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303035227d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a22526566756e642041312e227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f33222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2241315c227d222c22737461747573223a22636f6d706c65746564227d5d', 1, NULL, 1798913648393192);
INSERT INTO public.activities VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 'model:0/call:0', 1, '', 'tool', 'find_order', 'desk', 'call_3', 'completed', 1, '5cf3591345325c4a', 1, 1, 1798913648396756, 1798913648399070, '', '', '\x7b226166746572223a312c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224131227d', '\x7b226f726465725f6964223a224131222c22746f74616c223a31322e357d', 2, NULL, 1798913648399110);
INSERT INTO public.activities VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648401583, 1798913648403902, '', '', '\x7b226166746572223a322c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c22686973746f72795f7475726e73223a312c226b6570745f6974656d73223a312c2263616c6c73223a5b226d6f64656c3a312f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303036227d', '\x5b7b22617267756d656e7473223a227b5c226f726465725f69645c223a205c2241315c227d222c2263616c6c5f6964223a2263616c6c5f33222c226e616d65223a2266696e645f6f72646572222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f33222c226f7574707574223a227b5c226f726465725f69645c223a5c2241315c222c5c22746f74616c5c223a31322e357d222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f34222c226e616d65223a22726566756e64222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2241315c227d222c22737461747573223a22636f6d706c65746564227d5d', 3, NULL, 1798913648403943);
INSERT INTO public.activities VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 'model:1/call:0', 3, '', 'tool', 'refund', 'desk', 'call_4', 'pending', 1, '', 0, 0, NULL, NULL, '', '', '\x7b22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275652c2272657065617461626c65223a66616c73657d', '\x7b226f726465725f6964223a20224131227d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 'model:1/call:0/approval', 5, '', 'approval', 'refund', 'desk', 'call_4', 'pending', 1, '', 0, 0, 1798913648406923, NULL, '', '', '\x7b226166746572223a332c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364227d', '\x7b226f726465725f6964223a20224131227d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648419608, 1798913648421727, '', '', '\x7b226166746572223a302c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b2261736b5f636c65726b2330225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303037227d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a22526566756e642042322e227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f35222c226e616d65223a2261736b5f636c65726b222c22617267756d656e7473223a227b5c22696e7075745c223a205c22536574746c652042322e5c227d222c22737461747573223a22636f6d706c65746564227d5d', 1, NULL, 1798913648421765);
INSERT INTO public.activities VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'ask_clerk#0', 1, '', 'agent', 'ask_clerk', 'desk', 'call_5', 'running', 1, '', 0, 0, 1798913648425525, NULL, '', '', '\x7b22746172676574223a22636c65726b227d', '\x7b22696e707574223a2022536574746c652042322e227d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'ask_clerk#0/model:0', 2, 'ask_clerk#0', 'model', 'scripted', 'clerk', '', 'completed', 1, '', 0, 0, 1798913648426599, 1798913648429983, '', '', '\x7b226166746572223a312c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226335313362326531333464363539363635613631323861633232313139336538222c2263616c6c73223a5b2261736b5f636c65726b23302f6d6f64656c3a302f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303038227d', '\x5b7b22636f6e74656e74223a22536574746c652042322e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f36222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2242325c227d222c22737461747573223a22636f6d706c65746564227d5d', 2, NULL, 1798913648430023);
INSERT INTO public.activities VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'ask_clerk#0/model:0/call:0', 3, 'ask_clerk#0', 'tool', 'find_order', 'clerk', 'call_6', 'completed', 1, '88bff5d1b88ad7af', 1, 1, 1798913648433486, 1798913648435581, '', '', '\x7b226166746572223a322c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224232227d', '\x7b226f726465725f6964223a224232222c22746f74616c223a31322e357d', 3, NULL, 1798913648435636);
INSERT INTO public.activities VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'ask_clerk#0/model:1', 4, 'ask_clerk#0', 'model', 'scripted', 'clerk', '', 'completed', 1, '', 0, 0, 1798913648438036, 1798913648439939, '', '', '\x7b226166746572223a332c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226335313362326531333464363539363635613631323861633232313139336538222c226b6570745f6974656d73223a312c2263616c6c73223a5b2261736b5f636c65726b23302f6d6f64656c3a312f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303039227d', '\x5b7b22617267756d656e7473223a227b5c226f726465725f69645c223a205c2242325c227d222c2263616c6c5f6964223a2263616c6c5f36222c226e616d65223a2266696e645f6f72646572222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f36222c226f7574707574223a227b5c226f726465725f69645c223a5c2242325c222c5c22746f74616c5c223a31322e357d222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f37222c226e616d65223a22726566756e64222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2242325c227d222c22737461747573223a22636f6d706c65746564227d5d', 4, NULL, 1798913648439981);
INSERT INTO public.activities VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'ask_clerk#0/model:1/call:0', 5, 'ask_clerk#0', 'tool', 'refund', 'clerk', 'call_7', 'pending', 1, '', 0, 0, NULL, NULL, '', '', '\x7b22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275652c2272657065617461626c65223a66616c73657d', '\x7b226f726465725f6964223a20224232227d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'ask_clerk#0/model:1/call:0/approval', 7, 'ask_clerk#0', 'approval', 'refund', 'clerk', 'call_7', 'pending', 1, '', 0, 0, 1798913648443142, NULL, '', '', '\x7b226166746572223a342c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364227d', '\x7b226f726465725f6964223a20224232227d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648452472, 1798913648454759, '', '', '\x7b226166746572223a302c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303061227d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a224973204333206f6e2074696d653f227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f38222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2243335c227d222c22737461747573223a22636f6d706c65746564227d5d', 1, NULL, 1798913648454796);
INSERT INTO public.activities VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 'model:0/call:0', 1, '', 'tool', 'find_order', 'desk', 'call_8', 'completed', 1, '74dc9d83eda50dc9', 1, 1, 1798913648458593, 1798913648460613, '', '', '\x7b226166746572223a312c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224333227d', '\x7b226f726465725f6964223a224333222c22746f74616c223a31322e357d', 2, NULL, 1798913648460654);
INSERT INTO public.activities VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'held', 1, '', 0, 0, 1798913648463117, 1798913648465190, '', '', '\x7b226d617463686573223a5b7b226e616d65223a2270726f6d69736573222c22616374696f6e223a22726571756972655f726576696577222c227374616765223a226c6c6d5f6f7574707574227d5d2c226166746572223a322c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c226b6570745f6974656d73223a312c2268656c64223a224f7634425733736964486c775a534936496d316c63334e685a3255694c434a796232786c496a6f6959584e7a61584e305957353049697769633352686448567a496a6f69593239746347786c6447566b496977695932397564475675644349365733736964486c775a534936496d393164484231644639305a586830496977696447563464434936496b6b6763484a7662576c7a5a5334694c434a68626d3576644746306157397563794936573131395858307365794a306558426c496a6f695a6e567559335270623235665932467362434973496d4e6862477866615751694f694a6a59577873587a6b694c434a755957316c496a6f695a6d6c755a463976636d526c63694973496d46795a3356745a57353063794936496e7463496d39795a47567958326c6b5843493649467769517a5263496e30694c434a7a6447463064584d694f694a6a62323177624756305a5751696656303d222c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303062227d', '\x5b7b22617267756d656e7473223a227b5c226f726465725f69645c223a205c2243335c227d222c2263616c6c5f6964223a2263616c6c5f38222c226e616d65223a2266696e645f6f72646572222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f38222c226f7574707574223a227b5c226f726465725f69645c223a5c2243335c222c5c22746f74616c5c223a31322e357d222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d5d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 'model:1/review', 4, '', 'review', 'scripted', 'desk', '', 'pending', 1, '', 0, 0, 1798913648465940, NULL, '', '', '\x7b226d617463686573223a5b7b226e616d65223a2270726f6d69736573222c22616374696f6e223a22726571756972655f726576696577222c227374616765223a226c6c6d5f6f7574707574227d5d2c226166746572223a322c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a38ffaa8b6938bfa573ef20d1', 'model:0', 0, '', 'model', 'scripted', 'desk', '', 'completed', 1, '', 0, 0, 1798913648475803, 1798913648477615, '', '', '\x7b226166746572223a302c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c2263616c6c73223a5b226d6f64656c3a302f63616c6c3a30225d2c227573616765223a5b31302c302c352c305d2c22726573706f6e73655f6d6f64656c223a227363726970746564222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303063227d', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2257686572652069732044353f227d5d', '\x5b7b2274797065223a2266756e6374696f6e5f63616c6c222c2263616c6c5f6964223a2263616c6c5f3130222c226e616d65223a2266696e645f6f72646572222c22617267756d656e7473223a227b5c226f726465725f69645c223a205c2244355c227d222c22737461747573223a22636f6d706c65746564227d5d', 1, NULL, 1798913648477652);
INSERT INTO public.activities VALUES ('exec_6641a38ffaa8b6938bfa573ef20d1', 'model:0/call:0', 1, '', 'tool', 'find_order', 'desk', 'call_10', 'completed', 1, '7dc46f1967d89670', 1, 1, 1798913648480977, 1798913648482809, '', '', '\x7b226166746572223a312c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c22746172676574223a2266696e645f6f72646572227d', '\x7b226f726465725f6964223a20224435227d', '\x7b226f726465725f6964223a224435222c22746f74616c223a31322e357d', 2, NULL, 1798913648482849);
INSERT INTO public.activities VALUES ('exec_6641a38ffaa8b6938bfa573ef20d1', 'model:1', 2, '', 'model', 'scripted', 'desk', '', 'failed', 1, '', 0, 0, 1798913648485229, 1798913648489549, 'llm_invocation_failed', 'The call to model ''scripted'' failed. The provider answered 400: The [redacted] provider failed this request.', '\x7b226166746572223a322c22636f6e74657874223a223636316232326665306138626661353438386564346236393036336130366364222c2273706563223a226239323735663638323339363634353734646465356234626331313363333035222c226b6570745f6974656d73223a317d', '\x5b7b22617267756d656e7473223a227b5c226f726465725f69645c223a205c2244355c227d222c2263616c6c5f6964223a2263616c6c5f3130222c226e616d65223a2266696e645f6f72646572222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f3130222c226f7574707574223a227b5c226f726465725f69645c223a5c2244355c222c5c22746f74616c5c223a31322e357d222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d5d', '\x', 0, NULL, 0);

INSERT INTO public.blobs VALUES ('f78403a1836033e0b94740eca421f1e7', '\x7b22686973746f72795f7475726e73223a6e756c6c2c226d63705f746f6f6c73223a5b5d2c22746f6f6c5f6661696c7572655f74657874223a22416e206572726f72206f63637572726564207768696c652072756e6e696e672074686520746f6f6c2e222c2273756d6d6172697a655f61667465725f746f6b656e73223a6e756c6c7d');
INSERT INTO public.blobs VALUES ('3a0b4b18a8833015bcfd5f1c501c9a7a', '\x7b2267756172647261696c73223a5b7b226e616d65223a226361726473222c22616374696f6e223a226d6f64696679222c22636f6e666967223a7b226d617463685f7061747465726e73223a5b7b2276616c7565223a225c5c647b31367d227d5d7d7d2c7b226e616d65223a2270726f6d69736573222c22616374696f6e223a22726571756972655f726576696577222c22636f6e666967223a7b226d617463685f7061747465726e73223a5b7b2276616c7565223a2270726f6d697365227d5d7d7d5d2c22706f6c6963696573223a5b7b2274797065223a224d41585f455845435554494f4e5f4455524154494f4e5f4d53222c22696e745f76616c7565223a3630303030307d5d7d');

INSERT INTO public.commits VALUES (1113076256124145594, 58, '2027-01-02 18:14:08.597316+00', '{}');

INSERT INTO public.events VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 2, 'tool_result', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 3, 'text', 'model:1');
INSERT INTO public.events VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 4, 'handoff', 'model:1/call:0');
INSERT INTO public.events VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 5, 'text', 'model:2');
INSERT INTO public.events VALUES ('exec_6641a38fe1bfca2d91d02c510aec9', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 2, 'tool_result', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 3, 'text', 'model:1');
INSERT INTO public.events VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 4, 'tool_call', 'model:1/call:0');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 1, 'tool_call', 'ask_clerk#0');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 2, 'subagent_start', 'ask_clerk#0');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 3, 'text', 'ask_clerk#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 4, 'tool_call', 'ask_clerk#0/model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 5, 'tool_result', 'ask_clerk#0/model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 6, 'text', 'ask_clerk#0/model:1');
INSERT INTO public.events VALUES ('exec_6641a38fed028ac664bf72fda93f3', 7, 'tool_call', 'ask_clerk#0/model:1/call:0');
INSERT INTO public.events VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 2, 'tool_result', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38ffaa8b6938bfa573ef20d1', 0, 'text', 'model:0');
INSERT INTO public.events VALUES ('exec_6641a38ffaa8b6938bfa573ef20d1', 1, 'tool_call', 'model:0/call:0');
INSERT INTO public.events VALUES ('exec_6641a38ffaa8b6938bfa573ef20d1', 2, 'tool_result', 'model:0/call:0');

INSERT INTO public.executions VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 'completed', 'returns', 'ada', 'completed', '', 2, 1798913648072582, 1798913648353526, '1.0.0', 1, 10, 0, 'f78403a1836033e0b94740eca421f1e7', '', 0, NULL, 30, 0, 15, 0, '', '', '', 'Grüß Gott. I never drink coffee.', 'Noted.', '\x7b7d', 'Grüß Gott. I never drink coffee.', '', 0, 0, NULL, '', 0, 0, NULL, 0, NULL, 0, 0, 0, 1798913648353521, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a38fe1bfca2d91d02c510aec9', 'approval', 'returns', 'ada', 'completed', '', 2, 1798913648368660, 1798913648381123, '1.0.0', 1, 3, 0, 'f78403a1836033e0b94740eca421f1e7', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 10, 0, 5, 0, '', '', '', 'Hello.', 'Hello, Ada.', '\x7b2273686f70223a224c696e7a227d', 'Hello.', '', 0, 0, NULL, '', 0, 0, NULL, 0, NULL, 0, 0, 0, 1798913648381119, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a38ff51cedb40080c4fc793dd', 'review', 'returns', 'ada', 'suspended', '', 2, 1798913648447970, 1798913648466073, '1.0.0', 1, 7, 0, 'f78403a1836033e0b94740eca421f1e7', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 20, 0, 10, 0, '', '', '', 'Is C3 on time?', '', '\x7b2273686f70223a224c696e7a227d', 'Is C3 on time?', '', 0, 0, NULL, '', 0, 0, NULL, 0, NULL, 0, 0, 0, NULL, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a38ffaa8b6938bfa573ef20d1', 'failed', 'returns', 'ada', 'error', '', 2, 1798913648470688, 1798913648490510, '1.0.0', 1, 7, 0, 'f78403a1836033e0b94740eca421f1e7', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 10, 0, 5, 0, '', 'llm_invocation_failed', 'The call to model ''scripted'' failed. The provider answered 400: The [redacted] provider failed this request.', 'Where is D5?', '', '\x7b2273686f70223a224c696e7a227d', 'Where is D5?', '', 0, 0, NULL, '', 0, 0, NULL, 0, NULL, 0, 0, 0, 1798913648490506, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a38fe5b01e9ac8bacf8735855', 'approval', 'returns', 'ada', 'suspended', '', 2, 1798913648384785, 1798913648407121, '1.0.0', 1, 7, 0, 'f78403a1836033e0b94740eca421f1e7', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 20, 0, 10, 0, '', '', '', 'Refund A1.', '', '\x7b2273686f70223a224c696e7a227d', 'Refund A1.', 'exec_6641a38fe1bfca2d91d02c510aec9', 0, 0, NULL, '', 0, 0, NULL, 0, NULL, 0, 0, 0, NULL, 0, 0, 0, NULL, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a38fed028ac664bf72fda93f3', 'nested', 'returns', 'ada', 'suspended', '', 2, 1798913648414780, 1798913648443306, '1.0.0', 1, 10, 0, 'f78403a1836033e0b94740eca421f1e7', '3a0b4b18a8833015bcfd5f1c501c9a7a', 0, NULL, 30, 0, 15, 0, '', '', '', 'Refund B2.', '', '\x7b2273686f70223a224c696e7a227d', 'Refund B2.', '', 0, 0, NULL, '', 0, 0, NULL, 0, NULL, 0, 0, 0, NULL, 0, 0, 0, NULL, NULL, NULL);

INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'first', 'f2837ec4d1703e7816989b40455f5862', 'completed', 'exec_6641a38f99760ffd6c5caae9ad113', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'df42ba55924944179a0ff73846a725d7', '89a47a979f89c8c4ddd6b8a3ed722b9e', 'approval', 'exec_6641a38fe1bfca2d91d02c510aec9', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'e58644f6721944efab4ff3fabcbc50dc', '60a19212ef078066712113342fc3cbfa', 'approval', 'exec_6641a38fe5b01e9ac8bacf8735855', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', '74bccd2165604bc3856e94c50bed04f4', '30fff21813f3a68732f92ba3e7fc3f50', 'nested', 'exec_6641a38fed028ac664bf72fda93f3', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', '0d7989002f37464a95c5760b41e3743d', '9ebb4da3f48756bb99003e1781faca29', 'review', 'exec_6641a38ff51cedb40080c4fc793dd', 0);
INSERT INTO public.idempotency_keys VALUES ('returns', 'ada', 'b5608acfd1ca4f459a08aab32a307189', 'de4cc9676ca6e07d6dd97ce82da4cc78', 'failed', 'exec_6641a38ffaa8b6938bfa573ef20d1', 0);

INSERT INTO public.memories VALUES ('mem_6641a38fd76d6f5e3022ffe1bf046', '84ec93a97a894711a3b7a03481e037dc', NULL, 'ada', 'private', 1982522721085, 'semantic', '', '0f93a70a4b15814ac3c3c36c8e03c4a3', '', 1798913648327713, 1798913648327713, 110, '', '', '\x', 'drinks never coffee', '\x7b22636f6e74656e74223a224e65766572206472696e6b7320636f666665652e222c2264657461696c73223a7b226c6162656c223a226472696e6b73222c22736f75726365223a226167656e74222c226167656e745f6964223a6e756c6c7d2c226d65746164617461223a7b7d7d', DEFAULT);

INSERT INTO public.memory_receipts VALUES ('exec_6641a38f99760ffd6c5caae9ad113', 'mem_6641a38fd76d6f5e3022ffe1bf046', 'mem_6641a38fd76d6f5e3022ffe1bf046', 0);

INSERT INTO public.memory_words VALUES ('mem_6641a38fd76d6f5e3022ffe1bf046', '{1982522721085drink,1982522721085never,1982522721085coffe}');

INSERT INTO public.migrations VALUES (1, 1);
INSERT INTO public.migrations VALUES (2, 2);
INSERT INTO public.migrations VALUES (3, 3);
INSERT INTO public.migrations VALUES (4, 4);
INSERT INTO public.migrations VALUES (5, 5);
INSERT INTO public.migrations VALUES (6, 6);
INSERT INTO public.migrations VALUES (7, 7);
INSERT INTO public.migrations VALUES (8, 8);

INSERT INTO public.policies VALUES (1, '3a0b4b18a8833015bcfd5f1c501c9a7a', '');

INSERT INTO public.session_blobs VALUES ('completed', 'b9275f68239664574dde5b4bc113c305', '\x7b226167656e74223a226465736b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a2248656c7020637573746f6d6572732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d2c7b226e616d65223a2261736b5f636c65726b222c226465736372697074696f6e223a2248617665206f6e65206f7264657220736574746c65642e222c22706172616d6574657273223a7b226465736372697074696f6e223a2244656661756c7420696e70757420736368656d6120666f72206167656e742d61732d746f6f6c2063616c6c732e222c2270726f70657274696573223a7b22696e707574223a7b227469746c65223a22496e707574222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22696e707574225d2c227469746c65223a224167656e744173546f6f6c496e707574222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a226167656e74222c22746172676574223a22636c65726b227d2c7b226e616d65223a227472616e736665725f746f5f62696c6c696e67222c226465736372697074696f6e223a2248616e646f666620746f207468652062696c6c696e67206167656e7420746f2068616e646c652074686520726571756573742e20222c22706172616d6574657273223a7b226164646974696f6e616c50726f70657274696573223a66616c73652c2274797065223a226f626a656374222c2270726f70657274696573223a7b7d2c227265717569726564223a5b5d7d2c22737472696374223a747275652c226b696e64223a2268616e646f6666222c22746172676574223a2262696c6c696e67227d5d2c2273657474696e6773223a7b7d7d', 'exec_6641a38f99760ffd6c5caae9ad113');
INSERT INTO public.session_blobs VALUES ('completed', 'b236bd65e16177f24c6e152203d2a3d3', '\x7b226167656e74223a2262696c6c696e67222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a224465616c20776974682062696c6c732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d5d2c2273657474696e6773223a7b7d7d', 'exec_6641a38f99760ffd6c5caae9ad113');
INSERT INTO public.session_blobs VALUES ('approval', '661b22fe0a8bfa5488ed4b69063a06cd', '\x7b2273686f70223a224c696e7a227d', 'exec_6641a38fe5b01e9ac8bacf8735855');
INSERT INTO public.session_blobs VALUES ('approval', 'b9275f68239664574dde5b4bc113c305', '\x7b226167656e74223a226465736b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a2248656c7020637573746f6d6572732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d2c7b226e616d65223a2261736b5f636c65726b222c226465736372697074696f6e223a2248617665206f6e65206f7264657220736574746c65642e222c22706172616d6574657273223a7b226465736372697074696f6e223a2244656661756c7420696e70757420736368656d6120666f72206167656e742d61732d746f6f6c2063616c6c732e222c2270726f70657274696573223a7b22696e707574223a7b227469746c65223a22496e707574222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22696e707574225d2c227469746c65223a224167656e744173546f6f6c496e707574222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a226167656e74222c22746172676574223a22636c65726b227d2c7b226e616d65223a227472616e736665725f746f5f62696c6c696e67222c226465736372697074696f6e223a2248616e646f666620746f207468652062696c6c696e67206167656e7420746f2068616e646c652074686520726571756573742e20222c22706172616d6574657273223a7b226164646974696f6e616c50726f70657274696573223a66616c73652c2274797065223a226f626a656374222c2270726f70657274696573223a7b7d2c227265717569726564223a5b5d7d2c22737472696374223a747275652c226b696e64223a2268616e646f6666222c22746172676574223a2262696c6c696e67227d5d2c2273657474696e6773223a7b7d7d', 'exec_6641a38fe5b01e9ac8bacf8735855');
INSERT INTO public.session_blobs VALUES ('nested', '661b22fe0a8bfa5488ed4b69063a06cd', '\x7b2273686f70223a224c696e7a227d', 'exec_6641a38fed028ac664bf72fda93f3');
INSERT INTO public.session_blobs VALUES ('nested', 'b9275f68239664574dde5b4bc113c305', '\x7b226167656e74223a226465736b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a2248656c7020637573746f6d6572732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d2c7b226e616d65223a2261736b5f636c65726b222c226465736372697074696f6e223a2248617665206f6e65206f7264657220736574746c65642e222c22706172616d6574657273223a7b226465736372697074696f6e223a2244656661756c7420696e70757420736368656d6120666f72206167656e742d61732d746f6f6c2063616c6c732e222c2270726f70657274696573223a7b22696e707574223a7b227469746c65223a22496e707574222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22696e707574225d2c227469746c65223a224167656e744173546f6f6c496e707574222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a226167656e74222c22746172676574223a22636c65726b227d2c7b226e616d65223a227472616e736665725f746f5f62696c6c696e67222c226465736372697074696f6e223a2248616e646f666620746f207468652062696c6c696e67206167656e7420746f2068616e646c652074686520726571756573742e20222c22706172616d6574657273223a7b226164646974696f6e616c50726f70657274696573223a66616c73652c2274797065223a226f626a656374222c2270726f70657274696573223a7b7d2c227265717569726564223a5b5d7d2c22737472696374223a747275652c226b696e64223a2268616e646f6666222c22746172676574223a2262696c6c696e67227d5d2c2273657474696e6773223a7b7d7d', 'exec_6641a38fed028ac664bf72fda93f3');
INSERT INTO public.session_blobs VALUES ('nested', 'c513b2e134d659665a6128ac221193e8', '\x7b226167656e74223a22636c65726b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a22536574746c65206f6e65206f726465722e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d5d2c2273657474696e6773223a7b7d7d', 'exec_6641a38fed028ac664bf72fda93f3');
INSERT INTO public.session_blobs VALUES ('review', '661b22fe0a8bfa5488ed4b69063a06cd', '\x7b2273686f70223a224c696e7a227d', 'exec_6641a38ff51cedb40080c4fc793dd');
INSERT INTO public.session_blobs VALUES ('review', 'b9275f68239664574dde5b4bc113c305', '\x7b226167656e74223a226465736b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a2248656c7020637573746f6d6572732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d2c7b226e616d65223a2261736b5f636c65726b222c226465736372697074696f6e223a2248617665206f6e65206f7264657220736574746c65642e222c22706172616d6574657273223a7b226465736372697074696f6e223a2244656661756c7420696e70757420736368656d6120666f72206167656e742d61732d746f6f6c2063616c6c732e222c2270726f70657274696573223a7b22696e707574223a7b227469746c65223a22496e707574222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22696e707574225d2c227469746c65223a224167656e744173546f6f6c496e707574222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a226167656e74222c22746172676574223a22636c65726b227d2c7b226e616d65223a227472616e736665725f746f5f62696c6c696e67222c226465736372697074696f6e223a2248616e646f666620746f207468652062696c6c696e67206167656e7420746f2068616e646c652074686520726571756573742e20222c22706172616d6574657273223a7b226164646974696f6e616c50726f70657274696573223a66616c73652c2274797065223a226f626a656374222c2270726f70657274696573223a7b7d2c227265717569726564223a5b5d7d2c22737472696374223a747275652c226b696e64223a2268616e646f6666222c22746172676574223a2262696c6c696e67227d5d2c2273657474696e6773223a7b7d7d', 'exec_6641a38ff51cedb40080c4fc793dd');
INSERT INTO public.session_blobs VALUES ('failed', '661b22fe0a8bfa5488ed4b69063a06cd', '\x7b2273686f70223a224c696e7a227d', 'exec_6641a38ffaa8b6938bfa573ef20d1');
INSERT INTO public.session_blobs VALUES ('failed', 'b9275f68239664574dde5b4bc113c305', '\x7b226167656e74223a226465736b222c226c6c6d5f6964223a225f5f64656661756c745f5f222c22696e737472756374696f6e73223a2248656c7020637573746f6d6572732e222c22746f6f6c73223a5b7b226e616d65223a2266696e645f6f72646572222c226465736372697074696f6e223a224c6f6f6b20616e206f726465722075702e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a2266696e645f6f726465725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2266696e645f6f72646572227d2c7b226e616d65223a22726566756e64222c226465736372697074696f6e223a22526566756e6420616e206f726465722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b226f726465725f6964223a7b227469746c65223a224f72646572204964222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b226f726465725f6964225d2c227469746c65223a22726566756e645f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726566756e64222c226e656564735f617070726f76616c223a747275657d2c7b226e616d65223a2272656d656d626572222c226465736372697074696f6e223a2252656d656d626572206120666163742061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b22746f706963223a7b227469746c65223a22546f706963222c2274797065223a22737472696e67227d2c2266616374223a7b227469746c65223a2246616374222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22746f706963222c2266616374225d2c227469746c65223a2272656d656d6265725f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a2272656d656d626572227d2c7b226e616d65223a22726563616c6c222c226465736372697074696f6e223a2246696e642077686174206973206b6e6f776e2061626f75742074686520637573746f6d65722e222c22706172616d6574657273223a7b2270726f70657274696573223a7b227175657374696f6e223a7b227469746c65223a225175657374696f6e222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b227175657374696f6e225d2c227469746c65223a22726563616c6c5f61726773222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a22746f6f6c222c22746172676574223a22726563616c6c227d2c7b226e616d65223a2261736b5f636c65726b222c226465736372697074696f6e223a2248617665206f6e65206f7264657220736574746c65642e222c22706172616d6574657273223a7b226465736372697074696f6e223a2244656661756c7420696e70757420736368656d6120666f72206167656e742d61732d746f6f6c2063616c6c732e222c2270726f70657274696573223a7b22696e707574223a7b227469746c65223a22496e707574222c2274797065223a22737472696e67227d7d2c227265717569726564223a5b22696e707574225d2c227469746c65223a224167656e744173546f6f6c496e707574222c2274797065223a226f626a656374222c226164646974696f6e616c50726f70657274696573223a66616c73657d2c22737472696374223a747275652c226b696e64223a226167656e74222c22746172676574223a22636c65726b227d2c7b226e616d65223a227472616e736665725f746f5f62696c6c696e67222c226465736372697074696f6e223a2248616e646f666620746f207468652062696c6c696e67206167656e7420746f2068616e646c652074686520726571756573742e20222c22706172616d6574657273223a7b226164646974696f6e616c50726f70657274696573223a66616c73652c2274797065223a226f626a656374222c2270726f70657274696573223a7b7d2c227265717569726564223a5b5d7d2c22737472696374223a747275652c226b696e64223a2268616e646f6666222c22746172676574223a2262696c6c696e67227d5d2c2273657474696e6773223a7b7d7d', 'exec_6641a38ffaa8b6938bfa573ef20d1');

INSERT INTO public.sessions VALUES ('completed', 'returns', 'ada', 1798913648072557, 'exec_6641a38f99760ffd6c5caae9ad113', 0, 1, 617, '\x7b225f5f6167656e745f656e67696e655f6f70656e61695f6167656e74735f5f223a7b22617070223a2272657475726e73222c2273657373696f6e5f6964223a22636f6d706c65746564222c226167656e74223a2262696c6c696e67227d7d', 1798913648072557, 0, '');
INSERT INTO public.sessions VALUES ('approval', 'returns', 'ada', 1798913648368646, 'exec_6641a38fe5b01e9ac8bacf8735855', 1, 1, 168, '\x7b225f5f6167656e745f656e67696e655f6f70656e61695f6167656e74735f5f223a7b22617070223a2272657475726e73222c2273657373696f6e5f6964223a22617070726f76616c222c226167656e74223a226465736b227d7d', 1798913648368646, 0, '');
INSERT INTO public.sessions VALUES ('nested', 'returns', 'ada', 1798913648414768, 'exec_6641a38fed028ac664bf72fda93f3', 1, 0, 0, '\x', 1798913648414768, 0, '');
INSERT INTO public.sessions VALUES ('review', 'returns', 'ada', 1798913648447958, 'exec_6641a38ff51cedb40080c4fc793dd', 1, 0, 0, '\x', 1798913648447958, 0, '');
INSERT INTO public.sessions VALUES ('failed', 'returns', 'ada', 1798913648470675, 'exec_6641a38ffaa8b6938bfa573ef20d1', 0, 0, 0, '\x', 1798913648470675, 0, '');

INSERT INTO public.turns VALUES ('completed', 0, 'exec_6641a38f99760ffd6c5caae9ad113', 'billing', 1798913648072582, 1798913648353593, 'call_1 call_2', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a224772c3bcc39f20476f74742e2049206e65766572206472696e6b20636f666665652e227d2c7b22617267756d656e7473223a227b5c22746f7069635c223a205c226472696e6b735c222c205c22666163745c223a205c224e65766572206472696e6b7320636f666665652e5c227d222c2263616c6c5f6964223a2263616c6c5f31222c226e616d65223a2272656d656d626572222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f31222c226f7574707574223a2274727565222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d2c7b22617267756d656e7473223a227b7d222c2263616c6c5f6964223a2263616c6c5f32222c226e616d65223a227472616e736665725f746f5f62696c6c696e67222c2274797065223a2266756e6374696f6e5f63616c6c222c22737461747573223a22636f6d706c65746564227d2c7b2263616c6c5f6964223a2263616c6c5f32222c226f7574707574223a227b5c22617373697374616e745c223a205c2262696c6c696e675c227d222c2274797065223a2266756e6374696f6e5f63616c6c5f6f7574707574227d2c7b22636f6e74656e74223a5b7b22616e6e6f746174696f6e73223a5b5d2c2274657874223a224e6f7465642e222c2274797065223a226f75747075745f74657874227d5d2c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c2274797065223a226d657373616765227d5d', NULL, NULL, '\x7b7d');
INSERT INTO public.turns VALUES ('approval', 0, 'exec_6641a38fe1bfca2d91d02c510aec9', 'desk', 1798913648368660, 1798913648381345, '', '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2248656c6c6f2e227d2c7b22636f6e74656e74223a5b7b22616e6e6f746174696f6e73223a5b5d2c2274657874223a2248656c6c6f2c204164612e222c2274797065223a226f75747075745f74657874227d5d2c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c2274797065223a226d657373616765227d5d', NULL, NULL, '\x7b7d');

INSERT INTO public.usage_by_day VALUES ('2027-01-02', 'returns', 'scripted', 'engine_6641a38e7643434a15189233f0b13', 12, 120, 0, 60, 0, 0, 0, 0);

INSERT INTO public.usage_totals VALUES ('ada', '2027-01-02', 'returns', 'scripted', 'engine_6641a38e7643434a15189233f0b13', 12, 120, 0, 60, 0, 0, 0, 0);

ALTER TABLE ONLY public.activities
    ADD CONSTRAINT activities_pkey PRIMARY KEY (execution_id, path);

ALTER TABLE ONLY public.answers
    ADD CONSTRAINT answers_pkey PRIMARY KEY (execution_id, path, answered_at);

ALTER TABLE ONLY public.backfill
    ADD CONSTRAINT backfill_pkey PRIMARY KEY (execution_id, path);

ALTER TABLE ONLY public.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY public.commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (writer);

ALTER TABLE ONLY public.engines
    ADD CONSTRAINT engines_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (execution_id, number);

ALTER TABLE ONLY public.exchanges
    ADD CONSTRAINT exchanges_pkey PRIMARY KEY (id);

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

ALTER TABLE ONLY public.removed_executions
    ADD CONSTRAINT removed_executions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.removed_sessions
    ADD CONSTRAINT removed_sessions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (app, name);

ALTER TABLE ONLY public.session_blobs
    ADD CONSTRAINT session_blobs_pkey PRIMARY KEY (session_id, digest);

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.signals
    ADD CONSTRAINT signals_pkey PRIMARY KEY (execution_id, name, number);

ALTER TABLE ONLY public.threads
    ADD CONSTRAINT threads_pkey PRIMARY KEY (session_id);

ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (session_id, number);

ALTER TABLE ONLY public.usage_by_day
    ADD CONSTRAINT usage_by_day_pkey PRIMARY KEY (day, app, model, engine);

ALTER TABLE ONLY public.usage_totals
    ADD CONSTRAINT usage_totals_pkey PRIMARY KEY (user_id, day, app, model, engine);

ALTER TABLE ONLY public.webhook_activities
    ADD CONSTRAINT webhook_activities_pkey PRIMARY KEY (execution_id, epoch, path);

ALTER TABLE ONLY public.webhook_deliveries
    ADD CONSTRAINT webhook_deliveries_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.webhooks
    ADD CONSTRAINT webhooks_pkey PRIMARY KEY (app, name);

CREATE INDEX activities_failed ON public.activities USING btree (execution_id) WHERE (status = 'failed'::text);

CREATE INDEX activities_open_interrupts ON public.activities USING btree (execution_id) WHERE ((status = 'pending'::text) AND (kind = ANY (ARRAY['approval'::text, 'review'::text, 'question'::text])));

CREATE INDEX answers_by_time ON public.answers USING btree (answered_at);

CREATE INDEX answers_by_user ON public.answers USING btree (user_id, session_id, answered_at);

CREATE INDEX exchanges_by_execution ON public.exchanges USING btree (execution_id, id);

CREATE INDEX exchanges_by_history ON public.exchanges USING btree (history, created_at);

CREATE UNIQUE INDEX exchanges_by_request ON public.exchanges USING btree (request, number);

CREATE INDEX executions_by_app ON public.executions USING btree (app, id) WHERE (id <> 'by app'::text);

CREATE INDEX executions_by_app_user ON public.executions USING btree (app, user_id, id) WHERE (id <> 'by app user_id'::text);

CREATE INDEX executions_by_deadline ON public.executions USING btree (wait_deadline) WHERE (wait_deadline IS NOT NULL);

CREATE INDEX executions_by_end ON public.executions USING btree (ended_at) WHERE (status <> ALL (ARRAY['pending'::text, 'running'::text, 'suspended'::text]));

CREATE INDEX executions_by_session ON public.executions USING btree (session_id, id);

CREATE INDEX executions_by_status ON public.executions USING btree (status, id);

CREATE INDEX executions_by_status_app ON public.executions USING btree (status, app, id) WHERE (id <> 'by status app'::text);

CREATE INDEX executions_by_status_app_user ON public.executions USING btree (status, app, user_id, id) WHERE (id <> 'by status app user_id'::text);

CREATE INDEX executions_by_status_user ON public.executions USING btree (status, user_id, id) WHERE (id <> 'by status user_id'::text);

CREATE INDEX executions_by_user ON public.executions USING btree (user_id, id) WHERE (id <> 'by user_id'::text);

CREATE INDEX executions_by_wake_time ON public.executions USING btree (app, wake_at) WHERE (wake_at IS NOT NULL);

CREATE INDEX executions_in_queue ON public.executions USING btree (session_id, queued) WHERE (queued > 0);

CREATE INDEX idempotency_keys_by_execution ON public.idempotency_keys USING btree (execution_id, key);

CREATE INDEX memories_by_shelf ON public.memories USING btree (shelf, kind, name_key);

CREATE INDEX memories_by_user ON public.memories USING btree (user_id, id);

CREATE INDEX memory_words_by_entry ON public.memory_words USING gin (entries) WITH (fastupdate=off);

CREATE INDEX session_blobs_by_use ON public.session_blobs USING btree (session_id, used_by);

CREATE INDEX sessions_by_age ON public.sessions USING btree (created_at, id);

CREATE INDEX sessions_by_app ON public.sessions USING btree (app, created_at, id) WHERE (id <> 'by app'::text);

CREATE INDEX sessions_by_use ON public.sessions USING btree (used_at);

CREATE INDEX sessions_by_user ON public.sessions USING btree (user_id, created_at, id);

CREATE INDEX sessions_by_user_app ON public.sessions USING btree (user_id, app, created_at, id) WHERE (id <> 'by user_id app'::text);

CREATE UNIQUE INDEX signals_by_key ON public.signals USING btree (execution_id, key) WHERE (key <> ''::text);

CREATE UNIQUE INDEX threads_by_key ON public.threads USING btree (key, number);

CREATE INDEX usage_totals_by_month ON public.usage_totals USING btree (substr(day, 1, 7), user_id, day, app, model, cost, calls, input_tokens, output_tokens, cached_tokens, reasoning_tokens, cache_write_tokens, priced_calls);

CREATE INDEX webhook_deliveries_by_execution ON public.webhook_deliveries USING btree (execution_id, id);

CREATE INDEX webhook_deliveries_by_next_try ON public.webhook_deliveries USING btree (app, webhook, status, next_try_at);

CREATE INDEX webhook_deliveries_by_status ON public.webhook_deliveries USING btree (status, id) WHERE (id <> 'by status'::text);

ALTER TABLE ONLY public.memory_words
    ADD CONSTRAINT memory_words_memory_id_fkey FOREIGN KEY (memory_id) REFERENCES public.memories(id) ON DELETE CASCADE;
