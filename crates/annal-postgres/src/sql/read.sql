-- The position of a term's nth event, or NULL.
CREATE FUNCTION {schema}.nth(name bytea, nth bigint) RETURNS bigint
LANGUAGE plpgsql STABLE {pinned plans} AS $$
DECLARE
    low bigint := 0;
    high bigint;
    listed record;
BEGIN
    IF substr(name, 1, 1) = 's' THEN
        -- A stream's rows know their versions, so its row is found by halving.
        SELECT last INTO high FROM {schema}.terms WHERE term = name ORDER BY last DESC LIMIT 1;
        WHILE low < high LOOP
            SELECT last, version INTO listed FROM {schema}.terms
            WHERE term = name AND last > (low + high) / 2 ORDER BY last LIMIT 1;
            IF listed.version >= nth THEN high := (low + high) / 2; ELSE low := listed.last; END IF;
        END LOOP;
        SELECT last, back, version AS total INTO listed FROM {schema}.terms
        WHERE term = name AND last > low ORDER BY last LIMIT 1;
    ELSE
        SELECT * INTO listed FROM (
            SELECT last, back, sum(coalesce(cardinality(back), 1)) OVER (ORDER BY last) AS total
            FROM {schema}.terms WHERE term = name
        ) running WHERE total >= nth LIMIT 1;
    END IF;
    RETURN listed.last - coalesce(listed.back[cardinality(listed.back) - (listed.total - nth)], 0);
END $$;

-- The first events between two positions that have any of these terms, or any at all for NULL,
-- or else those at the `chosen` positions.
-- `wanted` is the positions of up to `most` of them. The other arrays stop after `bytes`.
CREATE FUNCTION {schema}.read(
    names bytea[], after bigint, before bigint, backwards boolean, most integer, bytes integer,
    from_match bigint, known bigint, chosen bigint[] DEFAULT NULL,
    OUT head bigint, OUT head_mark bigint, OUT known_mark bigint, OUT end_mark bigint,
    OUT wanted bigint[], OUT positions bigint[], OUT versions bigint[], OUT times bigint[],
    OUT marks bigint[], OUT checksums bigint[], OUT flags smallint[], OUT data bytea[],
    OUT envelopes bytea[]
) LANGUAGE plpgsql STABLE {pinned plans} AS $$
DECLARE
    is_dense boolean;
    start bigint;
BEGIN
    SELECT l.position, l.mark,
        (SELECT k.mark FROM {schema}.log k WHERE k.position = known),
        coalesce((SELECT e.mark FROM {schema}.log e WHERE e.position = before - 1), l.mark)
    INTO head, head_mark, known_mark, end_mark FROM {schema}.log l ORDER BY l.position DESC LIMIT 1;
    before := least(before, coalesce(head, 0) + 1);
    IF from_match IS NOT NULL THEN
        start := coalesce({schema}.nth(names[1], from_match), head + 1);
        IF backwards THEN before := least(before, start + 1); ELSE after := greatest(after, start - 1); END IF;
    END IF;
    IF after >= before - 1 THEN RETURN; END IF;

    -- Of each term's rows the first may hold 256 positions outside the range, and the last, if it
    -- is cut, 256 in the wrong order.
    IF chosen IS NOT NULL THEN
        wanted := chosen;
    ELSIF names IS NULL AND NOT backwards THEN
        wanted := ARRAY(SELECT generate_series(after + 1, least(before - 1, after + most)));
    ELSIF names IS NULL THEN
        wanted := ARRAY(SELECT generate_series(before - 1, greatest(after + 1, before - most), -1));
    ELSIF backwards THEN
        wanted := ARRAY(SELECT DISTINCT at FROM unnest(names) name, LATERAL (
            SELECT last - unnest(coalesce(back, '{0}')) AS at FROM (
                SELECT last, back FROM {schema}.terms WHERE term = name AND last > after
                    AND last <= coalesce((SELECT last FROM {schema}.terms
                        WHERE term = name AND last >= before ORDER BY last LIMIT 1), before)
                ORDER BY last DESC LIMIT most + 1
            ) listed ORDER BY last DESC LIMIT most + 512
        ) found WHERE at > after AND at < before ORDER BY at DESC LIMIT most);
    ELSE
        wanted := ARRAY(SELECT DISTINCT at FROM unnest(names) name, LATERAL (
            SELECT last - unnest(coalesce(back, '{0}')) AS at FROM (
                SELECT last, back FROM {schema}.terms WHERE term = name AND last > after
                ORDER BY last LIMIT most
            ) listed ORDER BY last LIMIT most + 512
        ) found WHERE at > after AND at < before ORDER BY at LIMIT most);
    END IF;
    IF wanted = '{}' THEN RETURN; END IF;

    -- Stepping over a few rows is cheaper than finding one.
    is_dense := NOT backwards AND wanted[cardinality(wanted)] - wanted[1] < 8 * cardinality(wanted);

    -- The caller holds the order of these against `wanted`.
    SELECT array_agg(e.position), array_agg(e.version), array_agg(e.recorded_at), array_agg(e.mark),
        array_agg(e.checksum), array_agg(e.flags), array_agg(e.data), array_agg(e.envelope)
    INTO positions, versions, times, marks, checksums, flags, data, envelopes
    FROM (
        SELECT l.*, sum(octet_length(l.data) + octet_length(l.envelope))
            OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
        FROM (
            (SELECT * FROM {schema}.log r
                WHERE is_dense AND r.position BETWEEN wanted[1] AND wanted[cardinality(wanted)]
                    AND ((names IS NULL AND chosen IS NULL) OR r.position IN (SELECT unnest(wanted)))
                ORDER BY r.position)
            UNION ALL
            SELECT one.* FROM unnest(wanted) at,
                LATERAL (SELECT * FROM {schema}.log r WHERE r.position = at LIMIT 1) one
            WHERE NOT is_dense
        ) l
    ) e WHERE coalesce(e.bytes_before, 0) < bytes;
END $$;

-- The first rows of each of these terms that may have positions between two others.
CREATE FUNCTION {schema}.listings(names bytea[], after bigint, before bigint, backwards boolean, most integer)
RETURNS TABLE (nth bigint, last bigint, back integer[]) LANGUAGE plpgsql STABLE {pinned plans} AS $$
BEGIN
    IF backwards THEN
        RETURN QUERY SELECT n.nth, listed.* FROM unnest(names) WITH ORDINALITY n (name, nth), LATERAL (
            SELECT t.last, t.back FROM {schema}.terms t WHERE t.term = name AND t.last > after
                AND t.last <= coalesce((SELECT u.last FROM {schema}.terms u
                    WHERE u.term = name AND u.last >= before ORDER BY u.last LIMIT 1), before)
            ORDER BY t.last DESC LIMIT most
        ) listed;
    ELSE
        RETURN QUERY SELECT n.nth, listed.* FROM unnest(names) WITH ORDINALITY n (name, nth), LATERAL (
            SELECT t.last, t.back FROM {schema}.terms t WHERE t.term = name AND t.last > after
            ORDER BY t.last LIMIT most
        ) listed;
    END IF;
END $$;

-- The positions on either side of the append that first had a term.
CREATE FUNCTION {schema}.append_with(name bytea, OUT after bigint, OUT before bigint)
LANGUAGE plpgsql STABLE {pinned plans} AS $$
DECLARE
    at bigint := {schema}.nth(name, 1);
BEGIN
    after := coalesce((SELECT position FROM {schema}.log
        WHERE position < at AND flags & 1 = 1 ORDER BY position DESC LIMIT 1), 0);
    before := (SELECT position + 1 FROM {schema}.log
        WHERE position >= at AND flags & 1 = 1 ORDER BY position LIMIT 1);
END $$;

-- Terms from `low` and below `high`, with their numbers of events.
CREATE FUNCTION {schema}.names(low bytea, high bytea, most bigint)
RETURNS TABLE (name bytea, events bigint) LANGUAGE plpgsql STABLE {pinned plans} AS $$
BEGIN
    WHILE most > 0 LOOP
        SELECT term INTO name FROM {schema}.terms WHERE term >= low AND term < high ORDER BY term LIMIT 1;
        EXIT WHEN name IS NULL;
        SELECT version INTO events FROM {schema}.terms WHERE term = name ORDER BY last DESC LIMIT 1;
        IF events IS NULL THEN
            SELECT sum(coalesce(cardinality(back), 1)) INTO events FROM {schema}.terms WHERE term = name;
        END IF;
        RETURN NEXT;
        low := name || '\x00'::bytea;
        most := most - 1;
    END LOOP;
END $$;
