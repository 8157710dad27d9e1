-- The change log. Its rows are blocks of entries in a format of our own (src/model/guard/block.rs). A token is a hash
-- of a key. Rows leave in the order in which they came, so autovacuum is told not to wait for a share of the table.

CREATE TABLE freshness.recent_write (
    guard_id bigint,
    last_at  timestamptz,
    id       bigint,
    token    integer,  -- NULL if the row holds only counts
    block    bytea NOT NULL,
    PRIMARY KEY (guard_id, last_at, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX recent_write_token ON freshness.recent_write (token) WHERE token IS NOT NULL;
COMMENT ON TABLE freshness.recent_write IS 'internal: each statement''s counts and odd log entries, until maintain packs them';

CREATE TABLE freshness.log_block (
    guard_id bigint,
    last_at  timestamptz,  -- no entry was observed later, nor five minutes earlier
    id       bigint,
    tokens   smallint[] NOT NULL,  -- one for each entry
    block    bytea NOT NULL,
    PRIMARY KEY (guard_id, last_at, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX log_block_tokens ON freshness.log_block USING gin (tokens) WITH (gin_pending_list_limit = 1024);
COMMENT ON TABLE freshness.log_block IS 'internal: the entries behind change_log, and first sightings';

CREATE TABLE freshness.log_layout (
    guard_id    bigint,
    layout      integer,
    id          bigint DEFAULT freshness_internal.next_id(),
    key_columns text[] NOT NULL,
    classes     jsonb NOT NULL,
    PRIMARY KEY (guard_id, layout, id)
);
COMMENT ON TABLE freshness.log_layout IS 'internal: the names of the columns whose values the change log holds';

CREATE FUNCTION freshness_internal.import_change() RETURNS trigger
AS 'MODULE_PATHNAME', 'import_change_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.import_change IS 'internal: takes a row of change_entry into the log instead';

CREATE TRIGGER import_change BEFORE INSERT ON freshness.change_entry
FOR EACH ROW EXECUTE FUNCTION freshness_internal.import_change();
CREATE TRIGGER import_flush AFTER INSERT ON freshness.change_entry
FOR EACH STATEMENT EXECUTE FUNCTION freshness_internal.import_change();
ALTER TABLE freshness.change_entry ENABLE ALWAYS TRIGGER import_change, ENABLE ALWAYS TRIGGER import_flush;

-- The next three must go by their index whatever the statistics say: these tables grow from nothing in one statement.
CREATE FUNCTION freshness_internal.log_page(guard bigint, past_at timestamptz, past_id bigint, bound timestamptz,
                                            newest_first boolean, size integer)
RETURNS TABLE (last_at timestamptz, id bigint, block bytea) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    IF newest_first THEN
        RETURN QUERY
        (SELECT b.last_at, b.id, b.block FROM freshness.log_block b
         WHERE b.guard_id = guard AND (b.last_at, b.id) < (past_at, past_id) AND b.last_at >= bound ORDER BY 1 DESC, 2 DESC)
        UNION ALL
        (SELECT w.last_at, w.id, w.block FROM freshness.recent_write w
         WHERE w.guard_id = guard AND (w.last_at, w.id) < (past_at, past_id) AND w.last_at >= bound
           AND num_nulls(w.token) = 0 ORDER BY 1 DESC, 2 DESC)
        ORDER BY 1 DESC, 2 DESC LIMIT size;
    ELSE
        RETURN QUERY
        (SELECT b.last_at, b.id, b.block FROM freshness.log_block b
         WHERE b.guard_id = guard AND (b.last_at, b.id) > (past_at, past_id) AND b.last_at <= bound ORDER BY 1, 2)
        UNION ALL
        (SELECT w.last_at, w.id, w.block FROM freshness.recent_write w
         WHERE w.guard_id = guard AND (w.last_at, w.id) > (past_at, past_id) AND w.last_at <= bound
           AND num_nulls(w.token) = 0 ORDER BY 1, 2)
        ORDER BY 1, 2 LIMIT size;
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.log_page IS 'internal: a guard''s next blocks, in the order of their times';

CREATE FUNCTION freshness_internal.recent_with(guard bigint, wanted integer[])
RETURNS TABLE (last_at timestamptz, id bigint, block bytea) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT w.last_at, w.id, w.block FROM freshness.recent_write w WHERE w.token = ANY (wanted) AND (w.guard_id = guard) IS TRUE;
END
$$;
COMMENT ON FUNCTION freshness_internal.recent_with IS 'internal: a guard''s recent writes that have any of these tokens';

CREATE FUNCTION freshness_internal.blocks_with(guard bigint, wanted smallint[])
RETURNS TABLE (last_at timestamptz, id bigint, block bytea) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT b.last_at, b.id, b.block FROM freshness.log_block b WHERE b.tokens && wanted AND (b.guard_id = guard) IS TRUE;
END
$$;
COMMENT ON FUNCTION freshness_internal.blocks_with IS 'internal: a guard''s blocks that have any of these tokens';

CREATE FUNCTION freshness_internal.settle_writes(max_rows integer) RETURNS bigint
AS 'MODULE_PATHNAME', 'settle_writes_wrapper' LANGUAGE c STRICT;
COMMENT ON FUNCTION freshness_internal.settle_writes IS 'internal: moves recent writes into log_block and write_count';

CREATE FUNCTION freshness_internal.prune_changes(before timestamptz, max_rows integer) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    guard  bigint;
    pruned bigint := 0;
    gone   bigint;
BEGIN
    -- A restore that ran with the triggers off leaves its rows there.
    WITH left_behind AS (DELETE FROM freshness.change_entry WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM freshness.change_entry ORDER BY id LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING *)
    INSERT INTO freshness.change_entry TABLE left_behind;
    FOR guard IN SELECT k.guard_id FROM freshness.guard_claim k LOOP
        IF EXISTS (SELECT FROM freshness.recent_write w WHERE w.guard_id = guard AND w.last_at < before) THEN
            PERFORM freshness_internal.settle_writes(max_rows);
        END IF;
        -- A full block has about 50 entries.
        WHILE pruned < max_rows LOOP
            WITH old AS (DELETE FROM freshness.log_block WHERE ctid = ANY (ARRAY(
                SELECT b.ctid FROM freshness.log_block b WHERE b.guard_id = guard AND b.last_at < before
                ORDER BY b.last_at LIMIT least((max_rows - pruned) / 50 + 1, 10000) FOR UPDATE SKIP LOCKED)) RETURNING tokens)
            SELECT sum(cardinality(tokens)) INTO gone FROM old;
            EXIT WHEN gone IS NULL;
            pruned := pruned + gone;
        END LOOP;
    END LOOP;
    RETURN pruned;
END
$$;
COMMENT ON FUNCTION freshness_internal.prune_changes IS 'internal: deletes about max_rows of the entries that are older than a time';

REVOKE ALL ON FUNCTION freshness_internal.import_change, freshness_internal.log_page, freshness_internal.recent_with,
    freshness_internal.blocks_with, freshness_internal.settle_writes, freshness_internal.prune_changes FROM PUBLIC;

-- Its scan finds entries by table, key and time, and returns only those that the current user may read.
CREATE FUNCTION freshness_internal.change_log_handler() RETURNS fdw_handler
AS 'MODULE_PATHNAME', 'change_log_handler_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.change_log_handler IS 'internal: plans and runs scans of the change log';

CREATE FOREIGN DATA WRAPPER pg_freshness_log HANDLER freshness_internal.change_log_handler;
COMMENT ON FOREIGN DATA WRAPPER pg_freshness_log IS 'internal: reads this database''s change log';
CREATE SERVER pg_freshness_log FOREIGN DATA WRAPPER pg_freshness_log;
COMMENT ON SERVER pg_freshness_log IS 'internal: this database''s change log';

CREATE FOREIGN TABLE freshness_internal.readable_change (
    target regclass, source text, key jsonb, field_class text, outcome text, old_value jsonb, new_value jsonb, version text,
    observed_at timestamptz, source_as_of timestamptz, previous_as_of timestamptz, look boolean
) SERVER pg_freshness_log;
COMMENT ON FOREIGN TABLE freshness_internal.readable_change IS 'internal: the entries of the change log that the current user may read';
