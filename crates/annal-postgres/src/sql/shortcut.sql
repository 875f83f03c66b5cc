WITH event AS (
    -- The lock is that of `take_turn`, and the time and the checksum are as in `append`.
    INSERT INTO {schema}.log
    SELECT position + 1, $3, now, $4, $5 # (position + 1) # now, $6, $7, $8, $9, $10
    FROM (SELECT position, mark,
            greatest(recorded_at, (date_part('epoch', clock_timestamp()) * 1000000)::bigint) AS now
        FROM {schema}.log ORDER BY position DESC LIMIT 1) head
    WHERE {guard} AND position = $1 AND mark = $2
        AND pg_try_advisory_xact_lock(1634627169, '{schema}.log'::regclass::oid::integer)
        AND {schema}.commit_durably() IS NOT NULL
    ON CONFLICT DO NOTHING RETURNING position, recorded_at
), terms AS (INSERT INTO {schema}.terms SELECT position, unnest($11), unnest($12) FROM event)
SELECT (SELECT recorded_at FROM event)
