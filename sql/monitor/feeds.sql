-- A feed is one source of one guarded table.

CREATE FUNCTION freshness.silence(seen bigint, history bigint[], confidence float8 DEFAULT 0.999,
                                  OUT expected float8, OUT floor bigint, OUT silent boolean)
AS 'MODULE_PATHNAME', 'silence_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness.silence IS 'whether a count of changes is too low, given those of like periods';

-- In these, feed is a row of feed_histories, and checked_at is when maintain last recorded the alarms.
CREATE FUNCTION freshness_internal.judge_feed(
    feed record, checked_at timestamptz, at timestamptz,
    OUT state text, OUT window_start timestamptz, OUT seen float8, OUT expected float8, OUT floor float8, OUT usual_day float8)
AS 'MODULE_PATHNAME', 'judge_feed_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION freshness_internal.judge_feed IS 'internal: a feed''s latest changes against those of like times';

CREATE FUNCTION freshness_internal.check_feed(feed record, confirmed float8, changed float8, checked_at timestamptz, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_feed_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_feed IS 'internal: a feed''s silence, or its day of confirmations and no change';

CREATE FUNCTION freshness_internal.feed_hours(feed record, since timestamptz, until timestamptz)
RETURNS TABLE (hour timestamptz, seen float8, usual float8)
AS 'MODULE_PATHNAME', 'feed_hours_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.feed_hours IS 'internal: a feed''s changes in each hour, beside those of like hours';

CREATE FUNCTION freshness_internal.feed_dead_since(last_change timestamptz, at timestamptz) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'feed_dead_since_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.feed_dead_since IS 'internal: when a feed died, if it has long been dead';

CREATE FUNCTION freshness_internal.level_is_suspect(alarm text, part float8, whole float8) RETURNS boolean
AS 'MODULE_PATHNAME', 'level_is_suspect_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.level_is_suspect IS 'internal: whether a level is high enough for its history to be worth reading';

CREATE FUNCTION freshness_internal.mean_lag(seconds float8) RETURNS interval
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN make_interval(secs => least(greatest(seconds, 0), 1e12));
COMMENT ON FUNCTION freshness_internal.mean_lag IS 'internal: a lag in seconds as an interval, however absurd the source''s clock';

CREATE FUNCTION freshness_internal.slots_of(guard_id bigint, source text, pending freshness.feed_slot[], since timestamptz, until timestamptz)
RETURNS SETOF freshness.feed_slot
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT * FROM freshness.feed_slot s WHERE s.guard_id = $1 AND s.source = $2 COLLATE "C" AND s.slot BETWEEN since AND until
    UNION ALL
    SELECT * FROM unnest(pending) s WHERE s.slot BETWEEN since AND until;
END;
COMMENT ON FUNCTION freshness_internal.slots_of IS 'internal: a feed''s slots in a period, with those not yet rolled up';

-- Starts from the guards and the feeds that are known, not from the writes: a dead feed has none.
CREATE FUNCTION freshness_internal.feed_histories(since timestamptz, until timestamptz)
RETURNS TABLE (guard_id bigint, target regclass, source text, first_seen timestamptz, last_change timestamptz,
               slots timestamptz[], changed float8[], known_from timestamptz, episodes timestamptz[],
               pending freshness.feed_slot[])
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    open_since timestamptz;
BEGIN
    FOR guard_id, target, source, first_seen, last_change, pending IN
        SELECT g.guard_id, g.target, coalesce(f.source, ''), coalesce(f.first_seen, g.since), f.last_change, f.pending
        FROM freshness.guards g LEFT JOIN (
            SELECT coalesce(f.guard_id, p.guard_id), coalesce(f.source, p.source), least(f.first_seen, p.first_seen),
                   p.last_change, p.slots
            FROM freshness.feed f FULL JOIN (
                SELECT p.guard_id, p.source, min(p.slot) AS first_seen, max(p.last_change) AS last_change,
                       array_agg(ROW(p.*)::freshness.feed_slot) AS slots
                FROM freshness_internal.pending_slots p WHERE p.slot <= until GROUP BY 1, 2) p
            ON (f.guard_id, f.source) = (p.guard_id, p.source)
        ) f (guard_id, source, first_seen, last_change, pending) ON f.guard_id = g.guard_id
        WHERE coalesce(f.first_seen, g.since) <= until AND NOT freshness_internal.is_distributed(g.target)
          AND (f.guard_id IS NOT NULL OR g.guard_id NOT IN (SELECT o.guard_id FROM freshness.forgotten_feed o))
    LOOP
        last_change := greatest(last_change, (
            SELECT s.last_change FROM freshness.feed_slot s
            WHERE (s.guard_id, s.source) = (feed_histories.guard_id, feed_histories.source) AND s.slot <= until AND s.changed > 0
            ORDER BY s.slot DESC LIMIT 1));
        SELECT * INTO episodes, open_since FROM freshness_internal.episodes('silence', guard_id, source, '', until);
        open_since := least(open_since, freshness_internal.feed_dead_since(last_change, until));
        known_from := greatest(first_seen, freshness_internal.baseline_start(since, open_since));
        SELECT coalesce(array_agg(s.slot), '{}'), coalesce(array_agg(s.changed), '{}') INTO slots, changed
        FROM freshness_internal.slots_of(guard_id, source, pending, known_from, until) s;
        RETURN NEXT;
    END LOOP;
END
$$;
COMMENT ON FUNCTION freshness_internal.feed_histories IS 'internal: each feed''s changes by slot, with the baseline for a period';

CREATE FUNCTION freshness_internal.feed_day(guard_id bigint, source text, pending freshness.feed_slot[], at timestamptz)
RETURNS TABLE (writes float8, changed float8, confirmed float8, dropped float8, clamped float8, lag float8)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT coalesce(sum(s.writes), 0), coalesce(sum(s.changed), 0), coalesce(sum(s.confirmed), 0),
           coalesce(sum(s.dropped), 0), coalesce(sum(s.clamped), 0), sum(s.lag) / nullif(sum(s.lagged), 0)
    FROM freshness_internal.slots_of(guard_id, source, pending, freshness_internal.slot_of(at) - interval '24 hours', at) s;
END;
COMMENT ON FUNCTION freshness_internal.feed_day IS 'internal: a feed''s writes in the last day, and their mean lag';

CREATE FUNCTION freshness_internal.last_checked(at timestamptz) RETURNS TABLE (checked_at timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT max(m.at) FROM freshness.maintenance_run m WHERE m.at <= $1;
END;
COMMENT ON FUNCTION freshness_internal.last_checked IS 'internal: when maintain last recorded the alarms, as of a time';

CREATE FUNCTION freshness.feed_health_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (target regclass, source text, state text, last_change timestamptz, window_start timestamptz, seen bigint,
               expected bigint, floor bigint, writes bigint, changes bigint, usual_changes bigint, confirmed bigint,
               dropped bigint, clamped bigint, lag interval)
LANGUAGE sql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT h.target, nullif(h.source, ''), j.state, h.last_change, j.window_start, j.seen, j.expected, j.floor,
           d.writes, d.changed, j.usual_day, d.confirmed, d.dropped, d.clamped, freshness_internal.mean_lag(d.lag)
    FROM freshness_internal.instant(at, statement_timestamp()) now,
    LATERAL freshness_internal.last_checked(now) m,
    LATERAL freshness_internal.feed_histories(now, now) h,
    LATERAL freshness_internal.judge_feed(h, m.checked_at, now) j,
    LATERAL freshness_internal.feed_day(h.guard_id, h.source, h.pending, now) d
    ORDER BY j.state <> 'silent', h.target::text, h.source
$$;
COMMENT ON FUNCTION freshness.feed_health_at IS 'feed_health at any time';

CREATE VIEW freshness_internal.feed_promises WITH (security_barrier) AS
SELECT k.target, b.source, max(b.wrong_over_promised) AS wrong_over_promised
FROM freshness.learnt_bucket b JOIN freshness.guard_claim k USING (guard_id)
WHERE has_function_privilege('freshness.feed_health_at(pg_catalog.timestamptz)', 'EXECUTE') GROUP BY 1, 2;
COMMENT ON VIEW freshness_internal.feed_promises IS 'internal: how each feed''s worst field class has kept its promises';
GRANT SELECT ON freshness_internal.feed_promises TO PUBLIC;

CREATE VIEW freshness.feed_health AS
SELECT h.*, (SELECT p.wrong_over_promised FROM freshness_internal.feed_promises p
             WHERE p.target = h.target AND p.source = coalesce(h.source, '')) AS wrong_over_promised
FROM freshness.feed_health_at() h;
COMMENT ON VIEW freshness.feed_health IS 'whether each source of each guarded table is alive, and its last day''s writes';

CREATE FUNCTION freshness.feed_rhythm(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (target regclass, source text, hour timestamptz, changes bigint, usual bigint)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := date_trunc('hour', freshness_internal.instant(at, statement_timestamp()), 'UTC');
    since timestamptz := date_trunc('hour', until - freshness_internal.duration(coalesce(period, '7 days'), 'period'), 'UTC');
BEGIN
    RETURN QUERY
    SELECT h.target, nullif(h.source, ''), l.hour, l.seen::bigint, l.usual::bigint
    FROM freshness_internal.feed_histories(since, until) h, LATERAL freshness_internal.feed_hours(h, since, until) l;
END
$$;
COMMENT ON FUNCTION freshness.feed_rhythm IS 'each feed''s changes in each whole hour of a period, beside the usual number';

CREATE FUNCTION freshness_internal.feed_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH feed AS MATERIALIZED (SELECT * FROM freshness_internal.feed_histories(at, at)),
    -- Only a feed that is past the harmless level has its history read.
    suspect AS MATERIALIZED (
        SELECT f.guard_id, f.source, f.pending, k.alarm
        FROM feed f, LATERAL freshness_internal.slots_of(f.guard_id, f.source, f.pending, at - interval '75 minutes', at) s,
        LATERAL (VALUES ('stale_writes', s.dropped, s.writes), ('clamps', s.clamped, s.writes),
                        ('pipeline_lag', s.lag, s.lagged)) k (alarm, part, whole)
        GROUP BY 1, 2, 3, 4 HAVING freshness_internal.level_is_suspect(k.alarm, sum(k.part), sum(k.whole)))
    SELECT c.alarm, f.guard_id, f.source, '', c.since, c.problem
    FROM freshness_internal.last_checked(at) m, feed f,
    LATERAL freshness_internal.feed_day(f.guard_id, f.source, f.pending, at) d,
    LATERAL freshness_internal.check_feed(f, d.confirmed, d.changed, m.checked_at, at) c
    UNION ALL
    SELECT c.alarm, p.guard_id, p.source, '', c.since, c.problem
    FROM suspect p,
    LATERAL freshness_internal.episodes(p.alarm, p.guard_id, p.source, '', at) e,
    LATERAL (SELECT array_agg(s.slot),
                    array_agg(CASE p.alarm WHEN 'pipeline_lag' THEN s.lag WHEN 'clamps' THEN s.clamped ELSE s.dropped END),
                    array_agg(CASE p.alarm WHEN 'pipeline_lag' THEN s.lagged ELSE s.writes END)
             FROM freshness_internal.slots_of(p.guard_id, p.source, p.pending, freshness_internal.baseline_start(at, e.open_since), at) s
            ) h (slots, parts, wholes),
    LATERAL freshness_internal.check_level(p.alarm, h.slots, h.parts, h.wholes, e.episodes, at) c
$$;
COMMENT ON FUNCTION freshness_internal.feed_symptoms IS 'internal: the checks on silence, 304s, stale writes, clamps and lag';

REVOKE ALL ON FUNCTION freshness_internal.judge_feed, freshness_internal.check_feed, freshness_internal.feed_hours,
    freshness_internal.level_is_suspect FROM PUBLIC;
SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.feed_health_at', 'TABLE freshness.feed_health', 'FUNCTION freshness.feed_rhythm');
