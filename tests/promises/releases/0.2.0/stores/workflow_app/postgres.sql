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

INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, 'd7c09c27c6e0cb66', 1, 1, 1798910907036444, 1798910907047780, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2261663437393237376564616432633366222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2233653264326534332d623131662d346564332d393837392d64313763336139373839646420302e30333231333537393336343133353038383520323032372d30312d30325431373a32383a32362e3939353736332b30303a3030227d', '\x2233653264326534332d623131662d346564332d393837392d64313763336139373839646420302e30333231333537393336343133353038383520323032372d30312d30325431373a32383a32362e3939353736332b30303a303022', 1, NULL, 1798910907047858);
INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907077464, 1798910907096629, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303064227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798910907096707);
INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907077546, 1798910907114103, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303065227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798910907114160);
INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798910907064387, 1798910907122709, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798910907071229, 1798910907136676, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798910907150369, 1798910907155240, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303066227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798910907155302);
INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798910907146120, 1798910907161437, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959813fe44a651e07a68715e', 'question#0', 7, '', 'question', '', '', '', 'pending', 1, '', 0, 0, 1798910907163167, NULL, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275657d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, 'be227e20ef415a38', 1, 1, 1798910907206767, 1798910907216605, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2263373333373265373135333834353236222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2265363237666434352d393633362d346336342d393935632d64643666306462613434333420302e3839393339323333393134383034383420323032372d30312d30325431373a32383a32372e3138373336342b30303a3030227d', '\x2265363237666434352d393633362d346336342d393935632d64643666306462613434333420302e3839393339323333393134383034383420323032372d30312d30325431373a32383a32372e3138373336342b30303a303022', 1, NULL, 1798910907216666);
INSERT INTO public.activities VALUES ('exec_66419959b4b2517937186acc89e38', 'question#0', 0, '', 'question', '', '', '', 'pending', 1, '', 0, 0, 1798910907222975, NULL, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2233653435306466373262323463393066222c22696e5f776f726b666c6f77223a747275657d', '\x7b2270726f6d7074223a22486f77206d756368207061706572206973206c6566743f222c22726573706f6e73655f736368656d61223a7b2274797065223a22696e7465676572227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907247276, 1798910907258483, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303130227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798910907258559);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907247339, 1798910907258793, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303131227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798910907258825);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798910907241369, 1798910907276617, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798910907244466, 1798910907292571, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798910907309039, 1798910907315374, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303132227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798910907315441);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798910907304410, 1798910907340393, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959b007931c3aeea93fcd38f', 'question#0', 7, '', 'question', '', '', '', 'pending', 1, '', 0, 0, 1798910907346850, NULL, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275657d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, '0ca83e82ae18f056', 1, 1, 1798910907401572, 1798910907409383, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2262633864366664636634303338333238222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2239393030366238322d383234342d343032622d383635352d38393532623033303864326220302e3931313738313934363733343631343420323032372d30312d30325431373a32383a32372e3338383330332b30303a3030227d', '\x2239393030366238322d383234342d343032622d383635352d38393532623033303864326220302e3931313738313934363733343631343420323032372d30312d30325431373a32383a32372e3338383330332b30303a303022', 1, NULL, 1798910907409457);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907435021, 1798910907450081, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303133227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798910907450144);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907435112, 1798910907451094, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303134227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798910907451145);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798910907425470, 1798910907471429, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798910907428488, 1798910907478305, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798910907491223, 1798910907499342, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303135227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798910907499397);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798910907483828, 1798910907508382, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'question#0', 7, '', 'question', '', '', '', 'completed', 1, '', 0, 0, 1798910907511549, 1798910907725212, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275652c22616e7377657265645f6279223a226c6f63616c227d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x7b22616e73776572223a22726564227d', 5, NULL, 1798910907787182);
INSERT INTO public.activities VALUES ('exec_66419959e116600a3fc01b333de18', 'signal:printed#0', 8, '', 'signal', 'printed', '', '', 'pending', 1, '', 0, 0, 1798910907795424, NULL, '', '', '\x7b226166746572223a352c2266696e6765727072696e74223a2236313266643737653465623532613035222c22696e5f776f726b666c6f77223a747275657d', '\x7b22726573706f6e73655f736368656d61223a7b2274797065223a22696e7465676572227d7d', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'step:record#0', 0, '', 'step', 'record', '', '', 'completed', 1, '220a99de680f6350', 1, 1, 1798910907825572, 1798910907831428, '', '', '\x7b226166746572223a302c2266696e6765727072696e74223a2231653733633766336439376563356664222c22696e5f776f726b666c6f77223a747275652c22746172676574223a226d61696e3a7265636f7264227d', '\x7b22616374696f6e223a2272657365727665222c227469636b6574223a2238303162376364392d613833342d343261342d623864652d64316166376539616261326120302e343439393236333134383439353037393620323032372d30312d30325431373a32383a32372e3831313136372b30303a3030227d', '\x2238303162376364392d613833342d343261342d623864652d64316166376539616261326120302e343439393236333134383439353037393620323032372d30312d30325431373a32383a32372e3831313136372b30303a303022', 1, NULL, 1798910907831501);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'run:reader#0/model:0', 3, 'run:reader#0', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907847271, 1798910907858699, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2266383031393831666665663130346666222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303136227d', '\x5b7b22636f6e74656e74223a22466f7220746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a2243686561702e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 2, NULL, 1798910907858767);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'run:reader#1/model:0', 4, 'run:reader#1', 'model', 'gpt-5.6-luna', 'reader', '', 'completed', 1, '', 0, 0, 1798910907847326, 1798910907858974, '', '', '\x7b226166746572223a312c2266696e6765727072696e74223a2235393063303163353037376431306335222c22696e5f776f726b666c6f77223a747275652c2273706563223a223836626630333932313566643665623962333438356236333563396463386164222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303137227d', '\x5b7b22636f6e74656e74223a22416761696e737420746561222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a224269747465722e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 3, NULL, 1798910907859007);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'run:reader#0', 1, '', 'run', 'reader#0', 'reader', '', 'completed', 1, '', 0, 0, 1798910907840877, 1798910907873348, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'run:reader#1', 2, '', 'run', 'reader#1', 'reader', '', 'completed', 1, '', 0, 0, 1798910907844700, 1798910907877131, '', '', '\x7b22746172676574223a22726561646572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'run:writer#0/model:0', 6, 'run:writer#0', 'model', 'gpt-5.6-luna', 'writer', '', 'completed', 1, '', 0, 0, 1798910907885251, 1798910907891271, '', '', '\x7b226166746572223a332c2266696e6765727072696e74223a2232373038396532643131313565363337222c22696e5f776f726b666c6f77223a747275652c2273706563223a226266366337656536303264623661623463313539633837326238363634323263222c227573616765223a5b31302c302c352c305d2c22636f7374223a383030302c2270726f7669646572223a226f70656e6169222c22726573706f6e73655f6d6f64656c223a226770742d352e362d6c756e61222c22726573706f6e73655f6964223a22726573705f303030303030303030303030303030303030303030303138227d', '\x5b7b22636f6e74656e74223a2243686561702e204269747465722e222c22726f6c65223a2275736572227d5d', '\x5b7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c22636f6e74656e74223a5b7b2274797065223a226f75747075745f74657874222c2274657874223a22546561206973207365727665642e222c22616e6e6f746174696f6e73223a5b5d7d5d7d5d', 4, NULL, 1798910907891339);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'run:writer#0', 5, '', 'run', 'writer#0', 'writer', '', 'completed', 1, '', 0, 0, 1798910907883037, 1798910907900039, '', '', '\x7b22746172676574223a22777269746572227d', '\x', '\x', 0, NULL, 0);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'question#0', 7, '', 'question', '', '', '', 'completed', 1, '', 0, 0, 1798910907902451, 1798910907942456, '', '', '\x7b226166746572223a342c2266696e6765727072696e74223a2261303039396536376463393331346361222c22696e5f776f726b666c6f77223a747275652c22616e7377657265645f6279223a226c6f63616c227d', '\x7b2270726f6d7074223a22496e20776869636820636f6c6f75723f222c22726573706f6e73655f736368656d61223a7b2274797065223a22737472696e67227d7d', '\x7b22616e73776572223a22726564227d', 5, NULL, 1798910907996328);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'signal:printed#0', 8, '', 'signal', 'printed', '', '', 'completed', 1, '', 0, 0, 1798910908006701, 1798910908010381, '', '', '\x7b226166746572223a352c2266696e6765727072696e74223a2236313266643737653465623532613035222c22696e5f776f726b666c6f77223a747275652c227369676e616c223a317d', '\x7b22726573706f6e73655f736368656d61223a7b2274797065223a22696e7465676572227d7d', '\x3430', 6, NULL, 1798910908010387);
INSERT INTO public.activities VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'sleep#0', 9, '', 'sleep', '', '', '', 'pending', 1, '', 0, 0, 1798910908017490, NULL, '', '', '\x7b226166746572223a362c2266696e6765727072696e74223a2238626262363364383438623732323638222c22696e5f776f726b666c6f77223a747275652c22756e74696c223a383130363131303930383031353538327d', '\x7b7d', '\x', 0, NULL, 0);

INSERT INTO public.answers VALUES ('exec_66419959e116600a3fc01b333de18', 'question#0', 1798910907725212, 1798910907511549, 'signal', 'press', 'ada', 'question', '', '', 'answered', 'local', NULL, '{"answer":"red"}', '{"prompt":"In which colour?","response_schema":{"type":"string"}}', '');
INSERT INTO public.answers VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'question#0', 1798910907942456, 1798910907902451, 'timer', 'press', 'ada', 'question', '', '', 'answered', 'local', NULL, '{"answer":"red"}', '{"prompt":"In which colour?","response_schema":{"type":"string"}}', '');

INSERT INTO public.blobs VALUES ('f78403a1836033e0b94740eca421f1e7', '\x7b22686973746f72795f7475726e73223a6e756c6c2c226d63705f746f6f6c73223a5b5d2c22746f6f6c5f6661696c7572655f74657874223a22416e206572726f72206f63637572726564207768696c652072756e6e696e672074686520746f6f6c2e222c2273756d6d6172697a655f61667465725f746f6b656e73223a6e756c6c7d');

INSERT INTO public.commits VALUES (8718146866802802359, 86, '2027-01-02 17:28:28.534939+00', '{}');

INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_66419959813fe44a651e07a68715e', 8, 'subagent_end', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_66419959b007931c3aeea93fcd38f', 8, 'subagent_end', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_66419959e116600a3fc01b333de18', 8, 'subagent_end', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 0, 'subagent_start', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 1, 'subagent_start', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 2, 'text', 'run:reader#0/model:0');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 3, 'text', 'run:reader#1/model:0');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 4, 'subagent_end', 'run:reader#0');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 5, 'subagent_end', 'run:reader#1');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 6, 'subagent_start', 'run:writer#0');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 7, 'text', 'run:writer#0/model:0');
INSERT INTO public.events VALUES ('exec_6641995a48535cf56d5594a69bfbb', 8, 'subagent_end', 'run:writer#0');

INSERT INTO public.executions VALUES ('exec_66419959813fe44a651e07a68715e', 'question', 'press', 'ada', 'suspended', '', 2, 1798910906995763, 1798910907166291, '', 1, 16, 0, 'f78403a1836033e0b94740eca421f1e7', '', 0, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 0, NULL, 0, '\x7b22746f706963223a22746561227d', 0, 0, 0, NULL, 0, 0, 0, 24000, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_66419959b4b2517937186acc89e38', 'sched_stocktake_20270102T172827Z_8499347f19af4736', 'press', 'ops', 'suspended', '', 2, 1798910907206467, 1798910907226323, '', 1, 2, 0, 'f78403a1836033e0b94740eca421f1e7', '', 0, NULL, 0, 0, 0, 0, '', '', '', '{"topic":"stocktake"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 0, NULL, 0, '\x7b22746f706963223a2273746f636b74616b65227d', 0, 0, 0, NULL, 0, 0, 0, 0, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_66419959e116600a3fc01b333de18', 'signal', 'press', 'ada', 'suspended', '', 4, 1798910907388303, 1798910907797857, '', 2, 19, 0, 'f78403a1836033e0b94740eca421f1e7', '', 210006, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 0, NULL, 0, '\x7b22746f706963223a22746561227d', 0, 0, 0, NULL, 0, 0, 0, 24000, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_66419959b007931c3aeea93fcd38f', 'early-signal', 'press', 'ada', 'suspended', '', 2, 1798910907187364, 1798910907351324, '', 1, 16, 0, 'f78403a1836033e0b94740eca421f1e7', '', 0, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 1, NULL, 0, '\x7b22746f706963223a22746561227d', 1, 2, 0, NULL, 0, 0, 0, 24000, NULL, NULL);
INSERT INTO public.executions VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'timer', 'press', 'ada', 'suspended', '', 4, 1798910907811167, 1798910908020019, '', 2, 21, 0, 'f78403a1836033e0b94740eca421f1e7', '', 38012, NULL, 30, 0, 15, 0, '', '', '', '{"topic":"tea"}', '', '\x7b7d', '', '', 1, 0, NULL, '', 1, 1, 8106110908015582, 0, '\x7b22746f706963223a22746561227d', 1, 2, 0, NULL, 0, 0, 0, 24000, NULL, NULL);

INSERT INTO public.idempotency_keys VALUES ('press', 'ada', 'b507f198f4134c189a092247599a6190', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'question', 'exec_66419959813fe44a651e07a68715e', 0);
INSERT INTO public.idempotency_keys VALUES ('press', 'ada', '70a60ecee7ba4773a30d1ba425f65e29', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'early-signal', 'exec_66419959b007931c3aeea93fcd38f', 0);
INSERT INTO public.idempotency_keys VALUES ('press', 'ada', '4cc92dcdab7f441bae480754ef9dc565', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'signal', 'exec_66419959e116600a3fc01b333de18', 0);
INSERT INTO public.idempotency_keys VALUES ('press', 'ada', '18dfadbaaf41483c95d9fff99242a28f', 'c1f4088e94c20ec5fde4dde16b8bfc71', 'timer', 'exec_6641995a48535cf56d5594a69bfbb', 0);

INSERT INTO public.migrations VALUES (1, 1);
INSERT INTO public.migrations VALUES (2, 2);
INSERT INTO public.migrations VALUES (3, 3);
INSERT INTO public.migrations VALUES (4, 4);
INSERT INTO public.migrations VALUES (5, 5);
INSERT INTO public.migrations VALUES (6, 6);
INSERT INTO public.migrations VALUES (7, 7);
INSERT INTO public.migrations VALUES (8, 8);

INSERT INTO public.policies VALUES (1, '', '');

INSERT INTO public.schedules VALUES ('press', 'stocktake', '* * * * * * UTC', 1798910908000000, 'exec_66419959b4b2517937186acc89e38');

INSERT INTO public.session_blobs VALUES ('question', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_66419959813fe44a651e07a68715e');
INSERT INTO public.session_blobs VALUES ('question', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_66419959813fe44a651e07a68715e');
INSERT INTO public.session_blobs VALUES ('early-signal', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_66419959b007931c3aeea93fcd38f');
INSERT INTO public.session_blobs VALUES ('early-signal', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_66419959b007931c3aeea93fcd38f');
INSERT INTO public.session_blobs VALUES ('signal', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_66419959e116600a3fc01b333de18');
INSERT INTO public.session_blobs VALUES ('signal', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_66419959e116600a3fc01b333de18');
INSERT INTO public.session_blobs VALUES ('timer', '86bf039215fd6eb9b3485b635c9dc8ad', '\x7b226167656e74223a22726561646572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2254616b65206e6f7465732e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641995a48535cf56d5594a69bfbb');
INSERT INTO public.session_blobs VALUES ('timer', 'bf6c7ee602db6ab4c159c872b866422c', '\x7b226167656e74223a22777269746572222c226c6c6d5f6964223a22222c22696e737472756374696f6e73223a2257726974652061206e6f746963652e222c22746f6f6c73223a5b5d2c2273657474696e6773223a7b22726561736f6e696e67223a7b226566666f7274223a226e6f6e65227d2c22766572626f73697479223a226c6f77227d2c226d6f64656c223a226770742d352e362d6c756e61222c22696d706c696369745f73657474696e6773223a5b22726561736f6e696e67222c22766572626f73697479225d7d', 'exec_6641995a48535cf56d5594a69bfbb');

INSERT INTO public.sessions VALUES ('question', 'press', 'ada', 1798910906995731, 'exec_66419959813fe44a651e07a68715e', 1, 0, 0, '\x', 1798910906995731, 0, '');
INSERT INTO public.sessions VALUES ('early-signal', 'press', 'ada', 1798910907187339, 'exec_66419959b007931c3aeea93fcd38f', 1, 0, 0, '\x', 1798910907187339, 0, '');
INSERT INTO public.sessions VALUES ('sched_stocktake_20270102T172827Z_8499347f19af4736', 'press', 'ops', 1798910907206445, 'exec_66419959b4b2517937186acc89e38', 1, 0, 0, '\x', 1798910907206445, 0, '');
INSERT INTO public.sessions VALUES ('signal', 'press', 'ada', 1798910907388279, 'exec_66419959e116600a3fc01b333de18', 1, 0, 0, '\x', 1798910907388279, 0, '');
INSERT INTO public.sessions VALUES ('timer', 'press', 'ada', 1798910907811140, 'exec_6641995a48535cf56d5594a69bfbb', 1, 0, 0, '\x', 1798910907811140, 0, '');

INSERT INTO public.signals VALUES ('exec_66419959b007931c3aeea93fcd38f', 'printed', 1, 'printer', 1798910907373759, '\x3430');
INSERT INTO public.signals VALUES ('exec_6641995a48535cf56d5594a69bfbb', 'printed', 1, 'printer', 1798910907929856, '\x3430');

INSERT INTO public.usage_by_day VALUES ('2027-01-02', 'press', 'gpt-5.6-luna', 'engine_66419959469fe74f48827b1669dc7', 12, 120, 0, 60, 0, 0, 12, 96000);

INSERT INTO public.usage_totals VALUES ('ada', '2027-01-02', 'press', 'gpt-5.6-luna', 'engine_66419959469fe74f48827b1669dc7', 12, 120, 0, 60, 0, 0, 12, 96000);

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
