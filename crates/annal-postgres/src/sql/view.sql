-- For people. Annal itself uses nothing in this part.

-- Takes a number in groups of seven bits, and if asked that many bytes, off the front of `rest`.
CREATE FUNCTION {schema}.take(INOUT rest bytea, is_length boolean, OUT number bigint, OUT field bytea)
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    used integer := 0;
BEGIN
    number := 0;
    LOOP
        number := number | ((get_byte(rest, used) & 127)::bigint << (7 * used));
        used := used + 1;
        EXIT WHEN get_byte(rest, used - 1) < 128;
    END LOOP;
    field := substr(rest, used + 1, CASE WHEN is_length THEN number::integer ELSE 0 END);
    rest := substr(rest, used + 1 + length(field));
END $$;

CREATE FUNCTION {schema}.instant(micros bigint) RETURNS timestamptz LANGUAGE sql STABLE
RETURN to_timestamp(micros / 1000000) + micros % 1000000 * interval '1 microsecond';

CREATE FUNCTION {schema}.unpack(
    event {schema}.log, OUT id uuid, OUT schema_version bigint, OUT tags text[],
    OUT occurred_at timestamptz, OUT content_type text, OUT metadata bytea
) LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    rest bytea := ({schema}.take(event.envelope, true)).rest;
    present integer;
    micros bigint := greatest(event.recorded_at, 0);
    low_bits bigint := (1::bigint << 62) - 1;
BEGIN
    SELECT t.rest, t.number INTO rest, schema_version FROM {schema}.take(rest, false) t;
    SELECT t.rest, convert_from(t.field, 'UTF8') INTO rest, content_type FROM {schema}.take(rest, true) t;
    present := get_byte(rest, 0);
    SELECT t.rest, t.field INTO rest, metadata FROM {schema}.take(substr(rest, 2), true) t;
    id := encode(CASE WHEN present & 1 > 0 THEN substr(rest, 1, 16) ELSE
        int8send((micros / 1000) << 16 | 28672 | (micros % 1000 * 4096 / 1000))
        || int8send(((event.mark & low_bits) + event.position) & low_bits | (1::bigint << 63)) END, 'hex');
    rest := substr(rest, 1 + 16 * (present & 1));
    micros := event.recorded_at;
    IF present & 2 > 0 THEN
        SELECT bit_or(get_byte(rest, n)::bigint << (8 * n)) INTO micros FROM generate_series(0, 7) n;
        rest := substr(rest, 9);
    END IF;
    occurred_at := {schema}.instant(micros);
    IF present & 4 > 0 THEN rest := substr(({schema}.take(rest, true)).rest, 17); END IF;
    IF present & 8 > 0 THEN rest := ({schema}.take(rest, true)).rest; END IF;
    tags := array_remove(string_to_array(convert_from(({schema}.take(rest, true)).field, 'UTF8'), chr(10)), '');
END $$;

-- `data` and `metadata` are NULL where the bytes are not JSON.
CREATE VIEW {schema}.events AS
SELECT l.position, l.stream, l.version, u.id, l.type, u.schema_version, u.tags,
    {schema}.instant(l.recorded_at) AS recorded_at, u.occurred_at, u.content_type,
    CASE WHEN l.flags & 8 > 0 THEN convert_from(u.metadata, 'UTF8')::json END AS metadata,
    CASE WHEN l.flags & 6 = 6 THEN convert_from(l.data, 'UTF8')::json END AS data
FROM {schema}.log l, {schema}.unpack(l) u;

-- One stream, by way of the index.
CREATE FUNCTION {schema}.stream(name text) RETURNS SETOF {schema}.events LANGUAGE sql STABLE AS $$
    SELECT * FROM {schema}.events WHERE position = ANY (ARRAY(
        SELECT last - unnest(coalesce(back, '{0}')) FROM {schema}.terms
        WHERE term = convert_to('s' || name, 'UTF8')
    )) ORDER BY position
$$;
