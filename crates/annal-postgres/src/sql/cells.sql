-- A key can be too long for a B-tree, which therefore holds its start and its hash.
CREATE {persistence} TABLE {schema}.{cells} (
    revision bigint NOT NULL,
    checksum bigint NOT NULL,
    start bytea,
    hash bytea,
    key bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (start, hash)
) WITH (fillfactor = 70);

-- A guard is NULL for anything, 0 for no cell, or a revision. A NULL value deletes.
CREATE FUNCTION {schema}.write_{cells}(
    keys bytea[], guards bigint[], contents bytea[], checksums bigint[],
    OUT refused bigint, OUT written bigint
) LANGUAGE plpgsql {pinned plans} AS $$
DECLARE
    counter text := '{schema}.{cells}_revision';
    change record;
BEGIN
    PERFORM {schema}.take_turn('{schema}.{cells}'), {schema}.commit_durably();
    SELECT min(nth) INTO refused FROM unnest(keys, guards) WITH ORDINALITY w (name, guard, nth)
    WHERE guard <> coalesce((SELECT revision FROM {schema}.{cells}
        WHERE start = substr(name, 1, 1024) AND hash = sha256(name)), 0);
    IF refused IS NOT NULL THEN RETURN; END IF;
    -- By the clock, so that a failover that loses the last writes does not bring theirs again.
    written := extract(epoch FROM clock_timestamp()) * 1000000;
    IF '{cells}' <> 'disposable' THEN
        written := setval(counter::regclass, greatest(nextval(counter::regclass), written));
    END IF;
    FOR change IN SELECT * FROM unnest(keys, contents, checksums) w (key, value, checksum) LOOP
        IF change.value IS NULL THEN
            DELETE FROM {schema}.{cells}
            WHERE start = substr(change.key, 1, 1024) AND hash = sha256(change.key);
        ELSE
            INSERT INTO {schema}.{cells} VALUES (written, change.checksum # written,
                substr(change.key, 1, 1024), sha256(change.key), change.key, change.value)
            ON CONFLICT (start, hash) DO UPDATE
            SET revision = excluded.revision, checksum = excluded.checksum, value = excluded.value;
        END IF;
    END LOOP;
END $$;
