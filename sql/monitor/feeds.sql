-- A feed is one source of one guarded table.

CREATE FUNCTION freshness.silence(seen bigint, history bigint[], confidence float8 DEFAULT 0.999,
                                  OUT expected float8, OUT floor bigint, OUT silent boolean)
AS 'MODULE_PATHNAME', 'freshness_silence' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness.silence IS 'whether a count of changes is too low, given those of like periods';

CREATE FUNCTION freshness_internal.judge_silence(
    slots timestamptz[], changed float8[], known_from timestamptz, incidents timestamptz[],
    judged_at timestamptz, raised_at timestamptz, cleared_at timestamptz, at timestamptz,
    OUT state text, OUT since timestamptz, OUT window_start timestamptz, OUT seen float8, OUT expected float8, OUT floor float8)
AS 'MODULE_PATHNAME', 'freshness_judge_silence' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION freshness_internal.judge_silence IS 'internal: a feed''s latest changes against those of like times';

CREATE FUNCTION freshness_internal.like_periods(
    slots timestamptz[], changed float8[], known_from timestamptz, incidents timestamptz[], starts timestamptz[], hours integer)
RETURNS TABLE (start timestamptz, seen float8, usual float8)
AS 'MODULE_PATHNAME', 'freshness_like_periods' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 10;
COMMENT ON FUNCTION freshness_internal.like_periods IS 'internal: a feed''s changes in some periods, beside those of like periods';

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
               slots timestamptz[], changed float8[], known_from timestamptz, incidents timestamptz[],
               open_since timestamptz, pending freshness.feed_slot[])
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dead_since timestamptz;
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
        SELECT * INTO incidents, open_since FROM freshness_internal.incidents('silence', guard_id, source, '', until);
        -- A week with no change stays out of the baseline even if maintain was not there to see it.
        dead_since := CASE WHEN last_change < until - interval '168 hours' THEN last_change + interval '2 hours' END;
        IF dead_since IS NOT NULL THEN
            incidents := incidents || ARRAY[[dead_since, until]];
        END IF;
        known_from := greatest(first_seen, freshness_internal.baseline_start(since, least(open_since, dead_since)));
        SELECT coalesce(array_agg(s.slot), '{}'), coalesce(array_agg(s.changed), '{}') INTO slots, changed
        FROM freshness_internal.slots_of(guard_id, source, pending, known_from, until) s;
        RETURN NEXT;
    END LOOP;
END
$$;
COMMENT ON FUNCTION freshness_internal.feed_histories IS 'internal: each feed''s changes by slot, with the baseline for a period';

CREATE FUNCTION freshness_internal.feed_states(at timestamptz)
RETURNS TABLE (guard_id bigint, target regclass, source text, first_seen timestamptz, last_change timestamptz,
               pending freshness.feed_slot[], state text, since timestamptz, window_start timestamptz, seen float8,
               expected float8, floor float8, stillborn boolean, usual_day float8, day freshness.feed_slot)
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT h.guard_id, h.target, h.source, h.first_seen, h.last_change, h.pending,
           CASE WHEN stillborn THEN 'silent' ELSE j.state END,
           CASE WHEN stillborn OR j.state = 'silent' AND h.last_change < at - interval '168 hours'
                THEN coalesce(h.last_change, h.first_seen) ELSE coalesce(h.open_since, j.since) END,
           j.window_start, j.seen, j.expected, j.floor, stillborn, l.usual, d.day
    FROM freshness_internal.feed_histories(at, at) h,
    (SELECT max(m.at) FROM freshness.maintenance_run m WHERE m.at <= $1) run (judged_at),
    LATERAL (SELECT min(e.raised_at) FILTER (WHERE e.cleared_at > at), max(e.cleared_at) FILTER (WHERE e.cleared_at <= at)
             FROM freshness.alarm_episode e
             WHERE (e.alarm, e.source, e.guard_id) = ('silence', h.source, h.guard_id) AND e.raised_at <= at
            ) e (raised_at, cleared_at),
    LATERAL freshness_internal.judge_silence(h.slots, h.changed, h.known_from, h.incidents, run.judged_at, e.raised_at, e.cleared_at, at) j,
    LATERAL freshness_internal.like_periods(h.slots, h.changed, h.known_from, h.incidents, ARRAY[at - interval '24 hours'], 24) l,
    -- A feed that never got going has no rhythm to fall short of. One loaded on a Friday gets the weekend's grace.
    LATERAL (SELECT CASE WHEN h.last_change IS NULL THEN at > h.first_seen + interval '24 hours'
                         ELSE h.last_change < h.first_seen + interval '24 hours' AND at > h.last_change + interval '84 hours'
                    END) s (stillborn),
    LATERAL (SELECT ROW(h.guard_id, min(s.slot), max(s.last_write), max(s.last_change), sum(s.writes), sum(s.changed),
                        sum(s.confirmed), sum(s.dropped), sum(s.clamped), sum(s.lagged), sum(s.lag), h.source)::freshness.feed_slot
             FROM freshness_internal.slots_of(h.guard_id, h.source, h.pending, freshness_internal.slot_of(at) - interval '24 hours', at) s) d (day)
$$;
COMMENT ON FUNCTION freshness_internal.feed_states IS 'internal: each feed''s pulse, and its last day as one slot';

CREATE FUNCTION freshness.feed_health_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (target regclass, source text, state text, last_change timestamptz, window_start timestamptz, seen bigint,
               expected bigint, floor bigint, writes bigint, changes bigint, usual_changes bigint, confirmed bigint,
               dropped bigint, clamped bigint, lag interval)
LANGUAGE sql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT target, nullif(source, ''), state, last_change, window_start, seen, expected, floor,
           coalesce((day).writes, 0), coalesce((day).changed, 0), usual_day, coalesce((day).confirmed, 0),
           coalesce((day).dropped, 0), coalesce((day).clamped, 0), freshness_internal.mean_lag((day).lag / nullif((day).lagged, 0))
    FROM freshness_internal.feed_states(freshness_internal.instant(at, statement_timestamp()))
    ORDER BY state <> 'silent', target::text, source
$$;
COMMENT ON FUNCTION freshness.feed_health_at IS 'feed_health at any time';

CREATE VIEW freshness.feed_health AS SELECT * FROM freshness.feed_health_at();
COMMENT ON VIEW freshness.feed_health IS 'whether each source of each guarded table is alive, and its last day''s writes';

CREATE FUNCTION freshness.feed_rhythm(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (target regclass, source text, hour timestamptz, changes bigint, usual bigint)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := date_trunc('hour', freshness_internal.instant(at, statement_timestamp()), 'UTC');
    since timestamptz := date_trunc('hour', until - freshness_internal.duration(coalesce(period, '7 days'), 'period'), 'UTC');
BEGIN
    RETURN QUERY
    SELECT h.target, nullif(h.source, ''), l.start, l.seen::bigint, l.usual::bigint
    FROM freshness_internal.feed_histories(since, until) h,
    LATERAL freshness_internal.like_periods(h.slots, h.changed, h.known_from, h.incidents,
        ARRAY(SELECT generate_series(greatest(since, date_trunc('hour', h.first_seen, 'UTC')), until - interval '1 hour', '1 hour')), 1) l;
END
$$;
COMMENT ON FUNCTION freshness.feed_rhythm IS 'each feed''s changes in each whole hour of a period, beside the usual number';

CREATE FUNCTION freshness_internal.feed_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH f AS MATERIALIZED (SELECT * FROM freshness_internal.feed_states(at)),
    -- Only a feed that is past the harmless level has its history read.
    suspect AS MATERIALIZED (
        SELECT f.guard_id, f.source, f.first_seen, f.pending, k.alarm, k.harmless
        FROM f, LATERAL freshness_internal.slots_of(f.guard_id, f.source, f.pending, at - interval '75 minutes', at) s,
        LATERAL (VALUES ('stale_writes', s.dropped, s.writes, 0.02), ('clamps', s.clamped, s.writes, 0.001),
                        ('pipeline_lag', s.lag, s.lagged, 60)) k (alarm, part, whole, harmless)
        GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(k.part) > k.harmless * sum(k.whole))
    SELECT 'silence', guard_id, source, '', since,
           CASE WHEN stillborn AND last_change IS NULL THEN 'The feed has never brought a change.'
                WHEN stillborn THEN 'The feed has brought no change since its first day.'
                ELSE format('%s %s in the last %s, where like times had about %s.', seen,
                            CASE WHEN seen = 1 THEN 'change' ELSE 'changes' END,
                            freshness_internal.spell(at - window_start), round(expected))
                     || CASE WHEN last_change < window_start
                             THEN format(' The last change was %s ago.', freshness_internal.spell(at - last_change)) ELSE '' END END
    FROM f WHERE state = 'silent'
    UNION ALL
    SELECT 'only_304s', guard_id, source, '', coalesce(last_change, first_seen),
           format('%s confirmations and no change in the last day.', (day).confirmed)
    FROM f
    WHERE (day).confirmed >= 10 AND (day).changed = 0 AND first_seen <= at - interval '24 hours' AND coalesce(usual_day >= 10, true)
    UNION ALL
    SELECT p.alarm, p.guard_id, p.source, '', r.since,
           CASE p.alarm
           WHEN 'pipeline_lag' THEN format('Messages took %s to arrive in the last hour; %s is usual.',
                                           freshness_internal.spell(freshness_internal.mean_lag(r.seen)), freshness_internal.spell(freshness_internal.mean_lag(r.usual)))
           ELSE format('%s of the last hour''s writes %s; %s is usual.', freshness_internal.percent(r.seen),
                       CASE p.alarm WHEN 'clamps' THEN 'were dated in the future' ELSE 'were dropped as stale, conflicting or future' END,
                       freshness_internal.percent(r.usual)) END
    FROM suspect p,
    LATERAL freshness_internal.incidents(p.alarm, p.guard_id, p.source, '', at) i,
    LATERAL (SELECT array_agg(s.slot),
                    array_agg(CASE p.alarm WHEN 'pipeline_lag' THEN s.lag WHEN 'clamps' THEN s.clamped ELSE s.dropped END),
                    array_agg(CASE p.alarm WHEN 'pipeline_lag' THEN s.lagged ELSE s.writes END), min(s.slot)
             FROM freshness_internal.slots_of(p.guard_id, p.source, p.pending, freshness_internal.baseline_start(at, i.open_since), at) s
            ) h (slots, parts, wholes, first),
    LATERAL freshness_internal.judge_rise(h.slots, h.parts, h.wholes, h.first, i.spans, p.alarm <> 'pipeline_lag', p.harmless, at) r
    WHERE r.since IS NOT NULL
$$;
COMMENT ON FUNCTION freshness_internal.feed_symptoms IS 'internal: the checks on silence, 304s, stale writes, clamps and lag';

REVOKE ALL ON FUNCTION freshness_internal.judge_silence, freshness_internal.like_periods FROM PUBLIC;
SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.feed_health_at', 'TABLE freshness.feed_health', 'FUNCTION freshness.feed_rhythm');
