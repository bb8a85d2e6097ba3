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

INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, 'ddb2b1442c3633ee', 1, 1, 1798913660680920, 1798913660684571, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2265323531356136353336623364393938222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2238356438613235642d633630322d343335372d613432312d66633833633834316330366220302e3931373136323539383232373438383820323032372d30312d30325431383a31343a32302e3636393438362b30303a3030227d', '\x2238356438613235642d633630322d343335372d613432312d66633833633834316330366220302e3931373136323539383232373438383820323032372d30312d30325431383a31343a32302e3636393438362b30303a303022', 1, NULL, 1798913660684620);
INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913660692488, 1798913660918299, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303031227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798913660918378);
INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913660692545, 1798913660918604, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303032227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798913660918641);
INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798913660689286, 1798913660927895, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798913660691052, 1798913660929206, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798913660930900, 1798913660934593, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c2273747265616d223a2270586d675f6e5764222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303033227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798913660934643);
INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798913660930113, 1798913660937398, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'question#0', 7, '', 'question', '', '', '', 'pending', 1, '', 0, 0, 1798913660938340, NULL, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275657d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, 'aadfccb786d675af', 1, 1, 1798913660952495, 1798913660954393, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2265363036343238656231306636643265222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2265363434323835372d353435312d346234392d386661302d31366234303365666634626620302e303730333238353236303938363935343420323032372d30312d30325431383a31343a32302e3934373631302b30303a3030227d', '\x2265363434323835372d353435312d346234392d386661302d31366234303365666634626620302e303730333238353236303938363935343420323032372d30312d30325431383a31343a32302e3934373631302b30303a303022', 1, NULL, 1798913660954433);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913660959588, 1798913660963206, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c2273747265616d223a227036304468443837222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303034227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798913660963254);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913660959661, 1798913660963420, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303035227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798913660963451);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798913660958062, 1798913660968286, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798913660958857, 1798913660969094, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798913660970577, 1798913660972787, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303036227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798913660972828);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798913660969881, 1798913660975665, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39be0c7cde291dad092c8609', 'question#0', 7, '', 'question', '', '', '', 'pending', 1, '', 0, 0, 1798913660976548, NULL, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275657d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'signal:printed#0', 8, '', 'signal', 'printed', '', '', 'completed', 1, '', 0, 0, 1798913661129797, 1798913661130662, '', '', '\x7b226166746572223a352c2266696e6765727072696e74223a2236313266643737653465623532613035222c22696e5f776f726b666c6f77223a747275652c227369676e616c223a317d', '\x7b22726573706f6e73655f736368656d61223a7b2274797065223a22696e7465676572227d7d', '\x3430', 6, NULL, 1798913661130666);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'sleep#0', 9, '', 'sleep', '', '', '', 'pending', 1, '', 0, 0, 1798913661132029, NULL, '', '', '\x7b226166746572223a362c2266696e6765727072696e74223a2238626262363364383438623732323638222c22696e5f776f726b666c6f77223a747275652c22756e74696c223a383130363131333636313133313938367d', '\x7b7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, '7b9fbca673a20c3d', 1, 1, 1798913660991828, 1798913660993730, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2231353532643636313361306463613163222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2263346531356565332d333532662d343636662d616532632d64343137343766383735396620302e3739363931363935353634353739383720323032372d30312d30325431383a31343a32302e3938373734332b30303a3030227d', '\x2263346531356565332d333532662d343636662d616532632d64343137343766383735396620302e3739363931363935353634353739383720323032372d30312d30325431383a31343a32302e3938373734332b30303a303022', 1, NULL, 1798913660993771);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913660998952, 1798913661002465, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c2273747265616d223a224c4f6f656d385847222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303037227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798913661002523);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913660998997, 1798913661002697, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303038227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798913661002732);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798913660997527, 1798913661007061, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798913660998248, 1798913661007847, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798913661009256, 1798913661011287, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c2273747265616d223a22554d4778426a7630222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303039227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798913661011326);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798913661008577, 1798913661013689, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39bfd40dcece31d95c497a90', 'question#0', 0, '', 'question', '', '', '', 'pending', 1, '', 0, 0, 1798913661068699, NULL, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2233653435306466373262323463393066222c22696e5f776f726b666c6f77223a747275657d', '\x7b2270726f6d7074223a22486f77206d756368207061706572206973206c6566743f222c22726573706f6e73655f736368656d61223a7b2274797065223a22696e7465676572227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'question#0', 7, '', 'question', '', '', '', 'completed', 1, '', 0, 0, 1798913661014508, 1798913661058471, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275652c22616e7377657265645f6279223a226c6f63616c227d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x7b22616e73776572223a22726564227d', 5, NULL, 1798913661077339);
INSERT INTO public.activities VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'signal:printed#0', 8, '', 'signal', 'printed', '', '', 'pending', 1, '', 0, 0, 1798913661078894, NULL, '', '', '\x7b226166746572223a352c2266696e6765727072696e74223a2236313266643737653465623532613035222c22696e5f776f726b666c6f77223a747275657d', '\x7b22726573706f6e73655f736368656d61223a7b2274797065223a22696e7465676572227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, 'f4729d3bac0cb9b8', 1, 1, 1798913661087129, 1798913661089081, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2261663134393163643230653634313366222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2237643233393565662d633566302d346634652d393837322d62356330313339633730643320302e3634323537313333333433353330353920323032372d30312d30325431383a31343a32312e3038333434352b30303a3030227d', '\x2237643233393565662d633566302d346634652d393837322d62356330313339633730643320302e3634323537313333333433353330353920323032372d30312d30325431383a31343a32312e3038333434352b30303a303022', 1, NULL, 1798913661089121);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913661094045, 1798913661097357, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303061227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798913661097410);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798913661094083, 1798913661097767, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303062227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798913661097801);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798913661092132, 1798913661100011, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798913661093309, 1798913661102495, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798913661103871, 1798913661105978, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c2273747265616d223a22706530635073455a222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303063227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798913661106015);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798913661103180, 1798913661108402, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'question#0', 7, '', 'question', '', '', '', 'completed', 1, '', 0, 0, 1798913661109170, 1798913661118397, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275652c22616e7377657265645f6279223a226c6f63616c227d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x7b22616e73776572223a22726564227d', 5, NULL, 1798913661128398);

INSERT INTO public.answers VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'question#0', 1798913661058471, 1798913661014508, 'signal', 'press', 'ada', 'question', '', '', 'answered', 'local', NULL, '{"answer":"red"}', '{"prompt":"In which colour?","response_schema":{"type":"string"}}', '');
INSERT INTO public.answers VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'question#0', 1798913661118397, 1798913661109170, 'timer', 'press', 'ada', 'question', '', '', 'answered', 'local', NULL, '{"answer":"red"}', '{"prompt":"In which colour?","response_schema":{"type":"string"}}', '');

INSERT INTO public.blobs VALUES ('f78403a1836033e0b94740eca421f1e7', '\x7b22686973746f72795f7475726e73223a6e756c6c2c226d63705f746f6f6c73223a5b5d2c22746f6f6c5f6661696c7572655f74657874223a22416e206572726f72206f63637572726564207768696c652072756e6e696e672074686520746f6f6c2e222c2273756d6d6172697a655f61667465725f746f6b656e73223a6e756c6c7d');

INSERT INTO public.commits VALUES (8451554360515093409, 86, '2027-01-02 18:14:21.237205+00', '{}');

INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 8, 'subagent_end', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39be0c7cde291dad092c8609', 8, 'subagent_end', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39bea946463e9eb9f1022abb', 8, 'subagent_end', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 8, 'subagent_end', 'run:writer#0');

INSERT INTO public.executions VALUES ('exec_6641a39b9ce08ba02a6eb12bc2f24', 'question', 'press', 'ada', 'suspended', '', 2, 1798913660669486, 1798913660939189, '', 1, 16, 0, 'f78403a1836033e0b94740eca421f1e7', '', 0, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 0, NULL, 0, '\x7b22746f706963223a22746561227d', 0, 0, 0, NULL, 0, 0, 0, 24000, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a39bfd40dcece31d95c497a90', 'sched_stocktake_20270102T181421Z_83c868f2b338d98a', 'press', 'ops', 'suspended', '', 2, 1798913661064226, 1798913661069519, '', 1, 2, 0, 'f78403a1836033e0b94740eca421f1e7', '', 0, NULL, 0, 0, 0, 0, '', '', '', '{"topic":"stocktake"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 0, NULL, 0, '\x7b22746f706963223a2273746f636b74616b65227d', 0, 0, 0, NULL, 0, 0, 0, 0, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a39be0c7cde291dad092c8609', 'early-signal', 'press', 'ada', 'suspended', '', 2, 1798913660947610, 1798913660977241, '', 1, 16, 0, 'f78403a1836033e0b94740eca421f1e7', '', 0, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 1, NULL, 0, '\x7b22746f706963223a22746561227d', 1, 2, 0, NULL, 0, 0, 0, 24000, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a39bea946463e9eb9f1022abb', 'signal', 'press', 'ada', 'suspended', '', 4, 1798913660987743, 1798913661079645, '', 2, 19, 0, 'f78403a1836033e0b94740eca421f1e7', '', 43314, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 0, NULL, 0, '\x7b22746f706963223a22746561227d', 0, 0, 0, NULL, 0, 0, 0, 24000, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'timer', 'press', 'ada', 'suspended', '', 4, 1798913661083445, 1798913661132714, '', 2, 21, 0, 'f78403a1836033e0b94740eca421f1e7', '', 8604, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 1, 8106113661131986, 0, '\x7b22746f706963223a22746561227d', 1, 2, 0, NULL, 0, 0, 0, 24000, NULL, NULL);

INSERT INTO public.idempotency_keys VALUES ('press', 'ada', '1f47b9525c194f269db72270cd7cf99f', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'question', 'exec_6641a39b9ce08ba02a6eb12bc2f24', 0);
INSERT INTO public.idempotency_keys VALUES ('press', 'ada', '9f06d7146353475a9baca3436a516957', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'early-signal', 'exec_6641a39be0c7cde291dad092c8609', 0);
INSERT INTO public.idempotency_keys VALUES ('press', 'ada', '292b86379f0940b0b61ba05570470d3f', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'signal', 'exec_6641a39bea946463e9eb9f1022abb', 0);
INSERT INTO public.idempotency_keys VALUES ('press', 'ada', '70abd2ecb89d450aa77d948a1f3a8a2c', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'timer', 'exec_6641a39c01f1bd16fd5ceb21941b0', 0);

INSERT INTO public.migrations VALUES (1, 1);
INSERT INTO public.migrations VALUES (2, 2);
INSERT INTO public.migrations VALUES (3, 3);
INSERT INTO public.migrations VALUES (4, 4);
INSERT INTO public.migrations VALUES (5, 5);
INSERT INTO public.migrations VALUES (6, 6);
INSERT INTO public.migrations VALUES (7, 7);
INSERT INTO public.migrations VALUES (8, 8);

INSERT INTO public.policies VALUES (1, '', '');

INSERT INTO public.schedules VALUES ('press', 'stocktake', '* * * * * * UTC', 1798913661000000, 'exec_6641a39bfd40dcece31d95c497a90');

INSERT INTO public.session_blobs VALUES ('question', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39b9ce08ba02a6eb12bc2f24');
INSERT INTO public.session_blobs VALUES ('question', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39b9ce08ba02a6eb12bc2f24');
INSERT INTO public.session_blobs VALUES ('early-signal', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39be0c7cde291dad092c8609');
INSERT INTO public.session_blobs VALUES ('early-signal', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39be0c7cde291dad092c8609');
INSERT INTO public.session_blobs VALUES ('signal', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39bea946463e9eb9f1022abb');
INSERT INTO public.session_blobs VALUES ('signal', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39bea946463e9eb9f1022abb');
INSERT INTO public.session_blobs VALUES ('timer', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39c01f1bd16fd5ceb21941b0');
INSERT INTO public.session_blobs VALUES ('timer', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641a39c01f1bd16fd5ceb21941b0');

INSERT INTO public.sessions VALUES ('question', 'press', 'ada', 1798913660669464, 'exec_6641a39b9ce08ba02a6eb12bc2f24', 1, 0, 0, '\x', 1798913660669464, 0, '');
INSERT INTO public.sessions VALUES ('early-signal', 'press', 'ada', 1798913660947593, 'exec_6641a39be0c7cde291dad092c8609', 1, 0, 0, '\x', 1798913660947593, 0, '');
INSERT INTO public.sessions VALUES ('signal', 'press', 'ada', 1798913660987728, 'exec_6641a39bea946463e9eb9f1022abb', 1, 0, 0, '\x', 1798913660987728, 0, '');
INSERT INTO public.sessions VALUES ('sched_stocktake_20270102T181421Z_83c868f2b338d98a', 'press', 'ops', 1798913661064212, 'exec_6641a39bfd40dcece31d95c497a90', 1, 0, 0, '\x', 1798913661064212, 0, '');
INSERT INTO public.sessions VALUES ('timer', 'press', 'ada', 1798913661083430, 'exec_6641a39c01f1bd16fd5ceb21941b0', 1, 0, 0, '\x', 1798913661083430, 0, '');

INSERT INTO public.signals VALUES ('exec_6641a39be0c7cde291dad092c8609', 'printed', 1, 'printer', 1798913660983858, '\x3430');
INSERT INTO public.signals VALUES ('exec_6641a39c01f1bd16fd5ceb21941b0', 'printed', 1, 'printer', 1798913661114511, '\x3430');

INSERT INTO public.usage_by_day VALUES ('2027-01-02', 'press', 'gpt-5.6-luna', 'engine_6641a39a9dc8c9efc9a6369b22c0c', 12, 120, 0, 60, 0, 0, 12, 96000);

INSERT INTO public.usage_totals VALUES ('ada', '2027-01-02', 'press', 'gpt-5.6-luna', 'engine_6641a39a9dc8c9efc9a6369b22c0c', 12, 120, 0, 60, 0, 0, 12, 96000);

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
