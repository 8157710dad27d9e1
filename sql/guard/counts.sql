-- A statement's counts go into recent_write, then into write_count, and then into their feed's two lasting rows there:
-- its sums at -infinity, and zeros at the time of its last write. Until that last step they are pending.

CREATE FUNCTION freshness_internal.recent_counts(guard bigint) RETURNS SETOF freshness.write_count
AS 'MODULE_PATHNAME', 'recent_counts_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 1000 ROWS 50;
COMMENT ON FUNCTION freshness_internal.recent_counts IS 'internal: the counts in recent_write that the current user may read, by the minute';

CREATE FUNCTION freshness_internal.is_pending(c freshness.write_count) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN isfinite(c.at) AND (c.inserted | c.updated | c.deleted | c.revived | c.confirmed | c.duplicate | c.stale
                           | c.conflict | c.future | c.mismatch | c.clamped | c.repaired | c.changed) <> 0;
COMMENT ON FUNCTION freshness_internal.is_pending IS 'internal: whether a row of write_count is not one of its feed''s lasting two';

CREATE FUNCTION freshness_internal.pending_counts(guard bigint DEFAULT NULL) RETURNS SETOF freshness.write_count
LANGUAGE sql STABLE PARALLEL RESTRICTED ROWS 100
BEGIN ATOMIC
    SELECT * FROM freshness_internal.recent_counts(guard)
    UNION ALL
    SELECT * FROM freshness.write_count c WHERE (guard IS NULL OR c.guard_id = guard) AND freshness_internal.is_pending(c);
END;
COMMENT ON FUNCTION freshness_internal.pending_counts IS 'internal: the counts that take_counts has not yet taken';

CREATE FUNCTION freshness_internal.take_counts(max_rows integer) RETURNS SETOF freshness.write_count
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT freshness_internal.settle_writes(max_rows);
    WITH taken AS (
        DELETE FROM freshness.write_count WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM freshness.write_count c WHERE freshness_internal.is_pending(c) LIMIT max_rows FOR UPDATE SKIP LOCKED))
        RETURNING *),
    lasting AS (
        DELETE FROM freshness.write_count c
        WHERE NOT freshness_internal.is_pending(c) AND (c.guard_id, coalesce(c.source, '')) IN (SELECT guard_id, coalesce(source, '') FROM taken)
        RETURNING *),
    parts AS (TABLE taken UNION ALL TABLE lasting),
    totals AS (
        INSERT INTO freshness.write_count (guard_id, source, at, inserted, updated, deleted, revived, confirmed, duplicate,
                                           stale, conflict, future, mismatch, clamped, repaired, changed, lagged, lag)
        SELECT guard_id, source, '-infinity', sum(inserted), sum(updated), sum(deleted), sum(revived), sum(confirmed),
               sum(duplicate), sum(stale), sum(conflict), sum(future), sum(mismatch), sum(clamped), sum(repaired),
               sum(changed), sum(lagged), sum(lag)
        FROM parts GROUP BY guard_id, source
        UNION ALL
        SELECT guard_id, source, max(at), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 FROM parts GROUP BY guard_id, source)
    TABLE taken
$$;
COMMENT ON FUNCTION freshness_internal.take_counts IS 'internal: adds pending counts to their feeds'' sums, and returns them';

REVOKE ALL ON FUNCTION freshness_internal.pending_counts, freshness_internal.take_counts FROM PUBLIC;
