-- The log. Rows are only ever inserted. Times are microseconds since 1970.
CREATE TABLE {schema}.log (
    position bigint PRIMARY KEY,
    version bigint NOT NULL,
    recorded_at bigint NOT NULL,
    mark bigint NOT NULL,
    checksum bigint NOT NULL,
    flags smallint NOT NULL,
    stream text NOT NULL,
    type text NOT NULL,
    data bytea NOT NULL,
    envelope bytea NOT NULL
);

-- The index: a row for each term of each commit. A term is a letter for its kind, then a name.
CREATE TABLE {schema}.terms (
    last bigint NOT NULL,
    version bigint, -- of a stream, at `last`
    term bytea NOT NULL,
    back integer[], -- up to 256 positions, rising, as distances below `last`; NULL for `last` alone
    PRIMARY KEY (term, last)
);

-- Requests whose sender lost its connection, and which must not be applied if they still arrive.
-- It also takes the rows that are written only to wait for a standby.
CREATE TABLE {schema}.abandoned (request bigint PRIMARY KEY);

-- The last revisions of the durable tables of cells. The disposable one goes by the clock alone: an
-- unlogged sequence can be unreadable on a promoted standby.
CREATE SEQUENCE {schema}.cells_revision;
CREATE SEQUENCE {schema}.keys_revision;

-- Makes this transaction's commit wait for the disk and for synchronous standbys, and warn if that
-- wait is cancelled.
CREATE FUNCTION {schema}.commit_durably() RETURNS text LANGUAGE sql
RETURN concat(
    CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply')
        THEN set_config('synchronous_commit', 'on', true) END,
    CASE WHEN current_setting('client_min_messages') = 'error'
        THEN set_config('client_min_messages', 'warning', true) END);

-- Waits for the other writers of a table. Only a later statement sees what they wrote.
CREATE FUNCTION {schema}.take_turn(written regclass) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'Annal writes under READ COMMITTED' USING ERRCODE = 'serialization_failure';
    END IF;
    RETURN pg_advisory_xact_lock(1634627169, written::oid::integer) IS NOT NULL;
END $$;

-- Adds events after the head if all that the sender assumed is true, and else says what is not.
-- A lone writer's plain INSERT takes the same lock, and makes the time and checksum in the same way.
CREATE FUNCTION {schema}.append(
    request bigint, known bigint, known_mark bigint, pinned boolean, has_repeat boolean,
    -- These streams are at these versions, these terms have no position above these bounds,
    -- and these positions have these marks. Each is NULL if there are none.
    asked bytea[], assumed bigint[], watched bytea[], bounds bigint[],
    seen bigint[], seen_marks bigint[],
    -- The rows of `log`, and of `terms` with positions that count from the head.
    versions bigint[], times bigint[], marks bigint[], checksums bigint[], flags smallint[],
    streams text[], types text[], data bytea[], envelopes bytea[],
    terms bytea[], lasts integer[], term_versions bigint[], backs text[],
    OUT verdict text, OUT head bigint, OUT head_mark bigint, OUT head_time bigint, OUT now bigint,
    OUT actual bigint[], OUT passed bigint[], OUT unseen bigint[]
) LANGUAGE plpgsql {pinned plans} AS $$
DECLARE
    has_turn boolean := {schema}.take_turn('{schema}.log');
    setting text := {schema}.commit_durably();
    is_abandoned boolean;
BEGIN
    SELECT l.position, l.mark, l.recorded_at,
        EXISTS (SELECT FROM {schema}.abandoned a WHERE a.request = append.request)
    INTO head, head_mark, head_time, is_abandoned
    FROM {schema}.log l ORDER BY l.position DESC LIMIT 1;
    IF NOT FOUND THEN
        head := 0;
        head_mark := 0;
        is_abandoned := EXISTS (SELECT FROM {schema}.abandoned a WHERE a.request = append.request);
    END IF;
    IF is_abandoned THEN
        RAISE 'the sender has given this request up' USING ERRCODE = 'serialization_failure';
    END IF;
    IF head <> known OR head_mark <> known_mark THEN
        verdict := CASE WHEN known > 0 AND known_mark IS DISTINCT FROM
                (SELECT l.mark FROM {schema}.log l WHERE l.position = known) THEN 'other history'
            WHEN pinned THEN 'moved' END;
        IF verdict IS NOT NULL THEN RETURN; END IF;
    END IF;

    IF asked IS NOT NULL OR watched IS NOT NULL OR seen IS NOT NULL THEN
        IF asked IS NOT NULL THEN
            actual := ARRAY(SELECT coalesce((SELECT t.version FROM {schema}.terms t
                WHERE t.term = name ORDER BY t.last DESC LIMIT 1), 0) FROM unnest(asked) name);
        END IF;
        IF watched IS NOT NULL THEN
            passed := ARRAY(SELECT nth FROM unnest(watched, bounds) WITH ORDINALITY w (name, bound, nth)
                WHERE head > bound AND (name = '' OR (SELECT true FROM {schema}.terms t
                    WHERE t.term = name AND t.last > bound LIMIT 1)));
        END IF;
        IF seen IS NOT NULL THEN
            unseen := ARRAY(SELECT nth FROM unnest(seen, seen_marks) WITH ORDINALITY s (at, mark, nth)
                WHERE s.mark IS DISTINCT FROM (SELECT l.mark FROM {schema}.log l WHERE l.position = at));
        END IF;
        IF actual <> assumed OR passed <> '{}' OR unseen <> '{}' THEN
            -- This answer can be long, and the turn is held until a paused sender has taken it.
            setting := set_config('tcp_user_timeout', '5s', true);
            verdict := 'mistaken';
            RETURN;
        END IF;
    END IF;

    verdict := 'applied';
    IF versions = '{}' THEN
        -- After a restart, the append that is repeated may be on no standby yet. Only a commit
        -- that writes something waits for one.
        IF has_repeat AND current_setting('synchronous_standby_names') <> '' THEN
            INSERT INTO {schema}.abandoned VALUES (append.request);
        END IF;
        RETURN;
    END IF;
    now := greatest(head_time, (date_part('epoch', clock_timestamp()) * 1000000)::bigint);
    INSERT INTO {schema}.log
    SELECT head + nth, versions[nth], coalesce(times[nth], now), marks[nth],
        checksums[nth] # (head + nth) # coalesce(times[nth], now), flags[nth], streams[nth],
        types[nth], data[nth], envelopes[nth]
    FROM generate_series(1, cardinality(versions)) nth;
    INSERT INTO {schema}.terms
    SELECT head + lasts[nth], term_versions[nth], terms[nth], backs[nth]::integer[]
    FROM generate_series(1, cardinality(terms)) nth;
END $$;

-- Gives `request` back, unless one of these cells of `keys` does not name its key.
CREATE FUNCTION {schema}.given_keys(request bigint, cells bytea[], ids text[]) RETURNS bigint
LANGUAGE plpgsql {pinned plans} AS $$
BEGIN
    IF EXISTS (SELECT FROM unnest(cells, ids) w (name, id)
        WHERE coalesce((SELECT position(convert_to(w.id, 'UTF8') IN k.value) FROM {schema}.keys k
            WHERE k.start = substr(w.name, 1, 1024) AND k.hash = sha256(w.name)), 0) = 0)
    THEN
        RAISE 'a failover has lost a key of personal data, so nothing was stored; try again'
            USING ERRCODE = 'system_error';
    END IF;
    RETURN request;
END $$;

-- After this commits, the request either was applied, and is as durable as this, or never will be.
CREATE FUNCTION {schema}.abandon(request bigint, fence bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM {schema}.take_turn('{schema}.log'), {schema}.commit_durably();
    -- The fence is new each time, so that there is always a commit to wait for.
    INSERT INTO {schema}.abandoned VALUES (abandon.request), (fence) ON CONFLICT DO NOTHING;
END $$;
