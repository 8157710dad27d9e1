-- Summing what writers and readers have appended. Each function takes about size rows, and says whether that was all.

-- Each statement that is taken counts a write or a repair, so fewer of those than size means that none is left.
CREATE FUNCTION freshness_internal.roll_up_writes(size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH taken AS MATERIALIZED (SELECT * FROM freshness_internal.take_counts(size)),
    pending AS (
        SELECT guard_id, freshness_internal.slot_of(at) AS slot, max(at), max(at) FILTER (WHERE changed > 0),
               sum(writes::float8) AS writes, sum(changed::float8), sum(confirmed::float8), sum((stale + conflict + future)::float8),
               sum(clamped::float8), sum(lagged::float8), sum(lag), freshness_internal.source_key(source) COLLATE "C" AS source
        FROM taken,
        LATERAL (SELECT inserted + updated + deleted + revived + confirmed + duplicate + stale + conflict + future + mismatch) w (writes)
        WHERE writes + repaired > 0 GROUP BY 1, 2, 12),
    slots AS (
        INSERT INTO freshness.feed_slot AS s TABLE pending
        ON CONFLICT (guard_id, source, slot) DO UPDATE
        SET last_write = greatest(s.last_write, excluded.last_write), last_change = greatest(s.last_change, excluded.last_change),
            writes = s.writes + excluded.writes, changed = s.changed + excluded.changed,
            confirmed = s.confirmed + excluded.confirmed, dropped = s.dropped + excluded.dropped,
            clamped = s.clamped + excluded.clamped, lagged = s.lagged + excluded.lagged, lag = s.lag + excluded.lag),
    feeds AS (
        INSERT INTO freshness.feed AS f SELECT guard_id, source, min(slot), min(slot) FROM pending GROUP BY 1, 2
        ON CONFLICT (guard_id, source) DO UPDATE
        SET first_seen = least(f.first_seen, excluded.first_seen), unpacked_from = least(f.unpacked_from, excluded.unpacked_from))
    SELECT writes, writes + coalesce((SELECT sum(greatest(repaired, 1)) FROM taken), 0) < size
    FROM (SELECT coalesce(sum(writes), 0)::bigint FROM pending) p (writes)
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_writes IS 'internal: adds the latest writes to the feeds'' slots';

CREATE FUNCTION freshness_internal.pack_week(old bytea, slots timestamptz[], changed float8[]) RETURNS bytea
AS 'MODULE_PATHNAME', 'pack_week_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness_internal.pack_week IS 'internal: a week''s packed changes, with the counts of some slots set anew';

-- A feed that has never been packed may have thousands of slots.
CREATE FUNCTION freshness_internal.pack_feeds(size integer, OUT is_done boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH unpacked AS MATERIALIZED (SELECT * FROM freshness.feed WHERE unpacked_from < 'infinity' LIMIT size / 500),
    weeks AS (
        INSERT INTO freshness.feed_week AS w
        SELECT f.guard_id, s.week, s.last_change, f.source, freshness_internal.pack_week((
            SELECT o.changes FROM freshness.feed_week o WHERE (o.guard_id, o.source, o.week) = (f.guard_id, f.source, s.week)), s.slots, s.changed)
        FROM unpacked f, LATERAL (
            SELECT date_bin('7 days', s.slot, '2000-01-01 00:00+00'), max(coalesce(s.last_change, s.slot)), array_agg(s.slot), array_agg(s.changed)
            FROM freshness.feed_slot s WHERE (s.guard_id, s.source) = (f.guard_id, f.source) AND s.slot >= f.unpacked_from AND s.changed > 0
            GROUP BY 1) s (week, last_change, slots, changed)
        ON CONFLICT (guard_id, source, week) DO UPDATE
        SET last_change = greatest(w.last_change, excluded.last_change), changes = excluded.changes),
    marked AS (
        UPDATE freshness.feed f SET unpacked_from = 'infinity' FROM unpacked u WHERE (f.guard_id, f.source) = (u.guard_id, u.source))
    SELECT count(*) < size / 500 FROM unpacked
$$;
COMMENT ON FUNCTION freshness_internal.pack_feeds IS 'internal: brings feed_week up to date with feed_slot';

-- In these two, a scan must start at the table's first page for its first rows to be those before a tid.
CREATE FUNCTION freshness_internal.roll_up_reads(size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET synchronize_seqscans = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    next tid := (SELECT ctid FROM freshness.read_entry OFFSET size LIMIT 1);
BEGIN
    WITH slots AS (
        INSERT INTO freshness.read_slot AS s SELECT * FROM freshness_internal.sum_reads(next)
        ON CONFLICT (field_class, decision, source, slot) DO UPDATE
        SET reads = s.reads + excluded.reads, samples = s.samples + excluded.samples,
            violations = s.violations + excluded.violations, min_budget = least(s.min_budget, excluded.min_budget),
            max_budget = greatest(s.max_budget, excluded.max_budget),
            summary = (SELECT freshness.rollup(part) FROM unnest(ARRAY[s.summary, excluded.summary]) part)),
    taken AS (DELETE FROM freshness.read_entry WHERE next IS NULL OR ctid < next RETURNING 1)
    SELECT count(*), next IS NULL INTO rows, is_done FROM taken;
END
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_reads IS 'internal: moves sampled reads into their slots';

CREATE FUNCTION freshness_internal.roll_up_demand(size integer, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET synchronize_seqscans = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    next tid := (SELECT ctid FROM freshness.demand_entry OFFSET size LIMIT 1);
BEGIN
    WITH taken AS (DELETE FROM freshness.demand_entry WHERE next IS NULL OR ctid < next RETURNING *)
    INSERT INTO freshness.demand_total AS d
    SELECT DISTINCT ON (guard_id, key_hash, field_class)
           guard_id, key_hash, read_at, sum(freshness_internal.decayed(reads, t.at, read_at)) OVER same,
           max(t.at) FILTER (WHERE is_overdue) OVER same, field_class, key, source, item
    FROM (SELECT *, max(taken.at) OVER (PARTITION BY guard_id, key_hash, field_class) AS read_at FROM taken) t
    WHERE guard_id IN (SELECT guard_id FROM freshness.guard_claim)
    WINDOW same AS (PARTITION BY guard_id, key_hash, field_class)
    ORDER BY guard_id, key_hash, field_class, t.at DESC
    ON CONFLICT (guard_id, key_hash, field_class) DO UPDATE
    SET reads = freshness_internal.decayed(d.reads, d.read_at, excluded.read_at)
              + freshness_internal.decayed(excluded.reads, excluded.read_at, d.read_at),
        read_at = greatest(d.read_at, excluded.read_at), overdue_at = greatest(d.overdue_at, excluded.overdue_at),
        key = excluded.key, source = excluded.source, item = excluded.item;
    is_done := next IS NULL;
END
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_demand IS 'internal: adds sampled keys to their totals';

REVOKE ALL ON FUNCTION freshness_internal.roll_up_writes, freshness_internal.roll_up_reads FROM PUBLIC;
REVOKE ALL ON FUNCTION freshness_internal.pack_week, freshness_internal.pack_feeds, freshness_internal.roll_up_demand FROM PUBLIC;
