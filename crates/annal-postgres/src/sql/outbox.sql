-- Appends that the application has committed, and that the log may not have yet.
CREATE TABLE {schema}.outbox (
    turn bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    append bytea NOT NULL
);

-- Numbers a row again as its transaction commits, so that the order is that of the commits. A
-- look-up by ctid takes no predicate lock, and so fails no serializable transaction.
CREATE FUNCTION {schema}.outbox_commit() RETURNS trigger LANGUAGE plpgsql {pinned plans} AS $$
BEGIN
    UPDATE {schema}.outbox SET turn = DEFAULT WHERE ctid = NEW.ctid;
    -- An event must not reach the log from a commit that a crash can still undo.
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER in_commit_order AFTER INSERT ON {schema}.outbox
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {schema}.outbox_commit();
