-- What is known of each feed, as the checks read it. A feed is one source of one guarded table.

CREATE TYPE freshness_internal.known_feed AS (
    guard_id      bigint,
    target        regclass,
    source        text COLLATE "C",  -- '' for none
    first_seen    timestamptz,
    unpacked_from timestamptz,
    pending       freshness.feed_slot[]  -- its writes since the last maintain
);
COMMENT ON TYPE freshness_internal.known_feed IS 'internal: a feed, with what is not yet rolled up';

-- Starts from the guards and the feeds that are known, not from the writes: a dead feed has none. A guard with no feed
-- counts as one. Only such a guard's settings are read, since that takes far longer than the rest.
CREATE FUNCTION freshness_internal.known_feeds(until timestamptz) RETURNS SETOF freshness_internal.known_feed
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 10000 ROWS 100
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    WITH watched AS MATERIALIZED (
        SELECT k.guard_id, k.target FROM freshness.guard_claim k
        WHERE k.target IN (SELECT t.tgrelid FROM pg_trigger t WHERE t.tgfoid = 'freshness.guard_row'::regproc)
          AND NOT freshness_internal.is_distributed(k.target)),
    feed AS MATERIALIZED (
        SELECT guard_id, source, least(f.first_seen, p.first_seen) AS first_seen, f.unpacked_from, p.slots
        FROM freshness.feed f FULL JOIN (
            SELECT p.guard_id, p.source, min(p.slot) AS first_seen, array_agg(ROW(p.*)::freshness.feed_slot) AS slots
            FROM freshness_internal.pending_slots p WHERE p.slot <= until GROUP BY 1, 2) p USING (guard_id, source)),
    bare AS MATERIALIZED (
        SELECT w.guard_id FROM watched w EXCEPT SELECT f.guard_id FROM feed f
        EXCEPT SELECT o.guard_id FROM freshness.forgotten_feed o)
    SELECT f.guard_id, w.target, f.source, f.first_seen, coalesce(f.unpacked_from, 'infinity'), f.slots
    FROM feed f JOIN watched w USING (guard_id) WHERE f.first_seen <= until
    UNION ALL
    SELECT g.guard_id, g.target, '', g.since, 'infinity', NULL
    FROM freshness.guards g WHERE EXISTS (TABLE bare) AND g.guard_id IN (TABLE bare) AND g.since <= until;
END
$$;
COMMENT ON FUNCTION freshness_internal.known_feeds IS 'internal: the feeds that had been seen by a time';

CREATE FUNCTION freshness_internal.slots_of(guard_id bigint, source text, pending freshness.feed_slot[], since timestamptz, until timestamptz)
RETURNS SETOF freshness.feed_slot
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT * FROM freshness.feed_slot s WHERE s.guard_id = $1 AND s.source = $2 COLLATE "C" AND s.slot BETWEEN since AND until
    UNION ALL
    SELECT * FROM unnest(pending) s WHERE s.slot BETWEEN since AND until;
END;
COMMENT ON FUNCTION freshness_internal.slots_of IS 'internal: a feed''s slots in a period, with those not yet rolled up';

CREATE FUNCTION freshness_internal.level_slots(feed freshness_internal.known_feed, alarm text, since timestamptz, until timestamptz)
RETURNS TABLE (slot timestamptz, part float8, whole float8)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT s.slot, CASE alarm WHEN 'pipeline_lag' THEN s.lag WHEN 'clamps' THEN s.clamped ELSE s.dropped END,
           CASE alarm WHEN 'pipeline_lag' THEN s.lagged ELSE s.writes END
    FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, since, until) s;
END;
COMMENT ON FUNCTION freshness_internal.level_slots IS 'internal: the two totals in each slot whose ratio an alarm watches';

-- They hold a busy feed's baseline, and a slow feed's last eight loads however long ago those were.
CREATE FUNCTION freshness_internal.evidence_weeks() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN 8;
COMMENT ON FUNCTION freshness_internal.evidence_weeks IS 'internal: how many earlier weeks with changes a feed is judged by';

CREATE FUNCTION freshness_internal.feed_history(feed freshness_internal.known_feed, since timestamptz, until timestamptz)
RETURNS TABLE (since timestamptz, until timestamptz, first_seen timestamptz, last_change timestamptz, weeks bytea[],
               unpacked_from timestamptz, slots timestamptz[], changed float8[], idle_slots timestamptz[],
               episodes timestamptz[])
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT $2, $3, (feed).first_seen, c.last_change, coalesce(w.weeks, '{}'), (feed).unpacked_from,
           coalesce(r.slots, '{}'), coalesce(r.changed, '{}'),
           -- The first of the slots since the last change that had writes: they may be loads that changed nothing.
           CASE WHEN c.last_change < $3 - interval '20 hours' THEN ARRAY(
               SELECT s.slot FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, c.last_change, $3) s
               ORDER BY 1 LIMIT 100) ELSE '{}' END,
           e.episodes
    FROM freshness_internal.episodes('silence', (feed).guard_id, (feed).source, '', $3) e,
    LATERAL (
        SELECT array_agg(w.changes), max(CASE WHEN freshness_internal.slot_of(w.last_change) <= $3 THEN w.last_change ELSE (
            SELECT max(s.last_change) FROM freshness.feed_slot s
            WHERE s.guard_id = (feed).guard_id AND s.source = (feed).source AND s.slot BETWEEN w.week AND $3) END)
        FROM (SELECT * FROM freshness.feed_week w
              WHERE w.guard_id = (feed).guard_id AND w.source = (feed).source AND w.week <= $3 ORDER BY w.week DESC
              LIMIT freshness_internal.evidence_weeks() + ceil(date_part('epoch', $3 - least($2, e.open_since)) / 604800)) w
    ) w (weeks, last_change),
    LATERAL (
        SELECT array_agg(s.slot), array_agg(s.changed), max(s.last_change)
        FROM (SELECT * FROM freshness_internal.slots_of((feed).guard_id, (feed).source, NULL, (feed).unpacked_from, $3)
              UNION ALL
              SELECT * FROM unnest((feed).pending) p WHERE p.slot <= $3) s
        WHERE s.changed > 0
    ) r (slots, changed, last_change),
    LATERAL (SELECT greatest(w.last_change, r.last_change)) c (last_change);
END;
COMMENT ON FUNCTION freshness_internal.feed_history IS 'internal: a feed''s changes by slot, with the baseline for a period';

CREATE FUNCTION freshness_internal.feed_day(feed freshness_internal.known_feed, at timestamptz)
RETURNS TABLE (writes float8, changed float8, confirmed float8, dropped float8, clamped float8, lag float8)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT coalesce(sum(s.writes), 0), coalesce(sum(s.changed), 0), coalesce(sum(s.confirmed), 0),
           coalesce(sum(s.dropped), 0), coalesce(sum(s.clamped), 0), sum(s.lag) / nullif(sum(s.lagged), 0)
    FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, freshness_internal.slot_of(at) - interval '24 hours', at) s;
END;
COMMENT ON FUNCTION freshness_internal.feed_day IS 'internal: a feed''s writes in the last day, and their mean lag';

CREATE FUNCTION freshness_internal.last_checked(at timestamptz) RETURNS TABLE (checked_at timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT max(m.at) FROM freshness.maintenance_run m WHERE m.at <= $1 AND m.noted_alarms;
END;
COMMENT ON FUNCTION freshness_internal.last_checked IS 'internal: when maintain last recorded the alarms, as of a time';
