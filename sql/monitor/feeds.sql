-- Whether each feed is alive.

CREATE FUNCTION freshness.silence(seen bigint, history bigint[], confidence float8 DEFAULT 0.999,
                                  OUT expected float8, OUT floor bigint, OUT silent boolean)
AS 'MODULE_PATHNAME', 'silence_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness.silence IS 'whether a count of changes is too low, given those of like periods';

-- In these, feed is a row of feed_history, and checked_at is when maintain last recorded the alarms.
CREATE FUNCTION freshness_internal.judge_feed(
    feed record, checked_at timestamptz,
    OUT state text, OUT window_start timestamptz, OUT seen float8, OUT expected float8, OUT floor float8, OUT usual_day float8)
AS 'MODULE_PATHNAME', 'judge_feed_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION freshness_internal.judge_feed IS 'internal: a feed''s latest changes against those of like times';

CREATE FUNCTION freshness_internal.check_feed(feed record, confirmed float8, changed float8, checked_at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_feed_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_feed IS 'internal: a feed''s silence, or its day of confirmations and no change';

CREATE FUNCTION freshness_internal.feed_hours(feed record)
RETURNS TABLE (hour timestamptz, seen float8, usual float8)
AS 'MODULE_PATHNAME', 'feed_hours_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.feed_hours IS 'internal: a feed''s changes in each hour, beside those of like hours';

CREATE FUNCTION freshness_internal.passed_silences(feed record, checked_at timestamptz)
RETURNS TABLE (since timestamptz, raised_at timestamptz, cleared_at timestamptz, problem text)
AS 'MODULE_PATHNAME', 'passed_silences_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.passed_silences IS 'internal: a feed''s silences that have come and gone since the last check';

CREATE FUNCTION freshness_internal.mean_lag(seconds float8) RETURNS interval
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN make_interval(secs => least(greatest(seconds, 0), 1e12));
COMMENT ON FUNCTION freshness_internal.mean_lag IS 'internal: a lag in seconds as an interval, however absurd the source''s clock';

CREATE TYPE freshness_internal.health AS (
    state text, last_change timestamptz, window_start timestamptz, seen bigint, expected bigint, floor bigint, writes bigint,
    changes bigint, usual_changes bigint, confirmed bigint, dropped bigint, clamped bigint, lag interval
);
COMMENT ON TYPE freshness_internal.health IS 'internal: what feed_health says of a feed';

CREATE FUNCTION freshness_internal.health_of(feed freshness_internal.known_feed, at timestamptz) RETURNS freshness_internal.health
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10000
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now timestamptz := freshness_internal.instant(at, NULL);
    health freshness_internal.health;
BEGIN
    SELECT j.state, h.last_change, j.window_start, j.seen, j.expected, j.floor,
           d.writes, d.changed, j.usual_day, d.confirmed, d.dropped, d.clamped, freshness_internal.mean_lag(d.lag) INTO health
    FROM freshness_internal.last_checked(now) m, freshness_internal.feed_history(feed, now, now) h,
    LATERAL freshness_internal.judge_feed(h, m.checked_at) j, freshness_internal.feed_day(feed, now) d;
    RETURN health;
END
$$;
COMMENT ON FUNCTION freshness_internal.health_of IS 'internal: one feed''s health';

CREATE FUNCTION freshness_internal.hours_of(feed freshness_internal.known_feed, at timestamptz, period interval)
RETURNS TABLE (hour timestamptz, changes bigint, usual bigint)
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10000 ROWS 100
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    until timestamptz := date_trunc('hour', freshness_internal.instant(at, NULL), 'UTC');
    since timestamptz := date_trunc('hour', until - freshness_internal.duration(period, 'period'), 'UTC');
BEGIN
    RETURN QUERY SELECT l.hour, l.seen::bigint, l.usual::bigint
    FROM freshness_internal.feed_history(feed, since, until) h, LATERAL freshness_internal.feed_hours(h) l;
END
$$;
COMMENT ON FUNCTION freshness_internal.hours_of IS 'internal: one feed''s rhythm';

-- Anyone may call these three, and each checks the caller's rights. An argument of any type would let a caller's own
-- cast run as the owner.
CREATE FUNCTION freshness_internal.watched_feeds(at timestamptz) RETURNS SETOF freshness_internal.known_feed
AS 'MODULE_PATHNAME', 'watched_feeds_wrapper' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 1000 ROWS 10;
COMMENT ON FUNCTION freshness_internal.watched_feeds IS 'internal: known_feeds, for a role that may call feed_health_at';

CREATE FUNCTION freshness_internal.watched_health(feed freshness_internal.known_feed, at timestamptz)
RETURNS SETOF freshness_internal.health
AS 'MODULE_PATHNAME', 'watched_health_wrapper' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 1000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.watched_health IS 'internal: health_of, for a role that may call feed_health_at';

CREATE FUNCTION freshness_internal.watched_hours(feed freshness_internal.known_feed, at timestamptz, period interval)
RETURNS TABLE (hour timestamptz, changes bigint, usual bigint)
AS 'MODULE_PATHNAME', 'watched_hours_wrapper' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 1000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.watched_hours IS 'internal: hours_of, for a role that may call feed_rhythm';

-- This is written to be inlined, so that only the feeds that a query asks for are judged.
CREATE FUNCTION freshness.feed_health_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (target regclass, source text, state text, last_change timestamptz, window_start timestamptz, seen bigint,
               expected bigint, floor bigint, writes bigint, changes bigint, usual_changes bigint, confirmed bigint,
               dropped bigint, clamped bigint, lag interval)
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 10
BEGIN ATOMIC
    SELECT f.target, nullif(f.source, '') COLLATE "default", h.*
    FROM freshness_internal.watched_feeds(freshness_internal.instant(at, statement_timestamp())) f,
    LATERAL freshness_internal.watched_health(f, coalesce(at, statement_timestamp())) h
    ORDER BY h.state <> 'silent', f.target::text, f.source;
END;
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
BEGIN
    at := freshness_internal.instant(at, statement_timestamp());
    period := freshness_internal.duration(coalesce(period, '7 days'), 'period');
    RETURN QUERY SELECT f.target, nullif(f.source, '') COLLATE "default", l.*
    FROM freshness_internal.known_feeds(at) f, LATERAL freshness_internal.hours_of(f, at, period) l;
END
$$;
COMMENT ON FUNCTION freshness.feed_rhythm IS 'each feed''s changes in each whole hour of a period, beside the usual number';

CREATE FUNCTION freshness_internal.symptoms_of(feed freshness_internal.known_feed, checked_at timestamptz, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT c.* FROM freshness_internal.feed_history(feed, at, at) h
    -- The last day's counts matter only if it had no change.
    LEFT JOIN LATERAL (SELECT * FROM freshness_internal.feed_day(feed, at)
                       WHERE (h.last_change > at - interval '24 hours') IS NOT TRUE OFFSET 0) d ON true,
    LATERAL freshness_internal.check_feed(h, coalesce(d.confirmed, 0), coalesce(d.changed, 0), checked_at) c
    UNION ALL
    -- Only a feed that is past the harmless level, and then past that of the last days, has its history read.
    SELECT c.* FROM (
        SELECT p.alarm, e.* FROM (
            SELECT k.*
            FROM (SELECT sum(s.writes), sum(s.dropped), sum(s.clamped), sum(s.lagged), sum(s.lag)
                  FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, freshness_internal.slot_of(at) - interval '1 hour', at) s
                 ) s (writes, dropped, clamped, lagged, lag),
            LATERAL (VALUES ('stale_writes', s.dropped, s.writes), ('clamps', s.clamped, s.writes),
                            ('pipeline_lag', s.lag, s.lagged)) k (alarm, part, whole)
            WHERE freshness_internal.level_is_suspect(k.alarm, k.part, k.whole, '{}', '{}', at) OFFSET 0) p,
        LATERAL freshness_internal.episodes(p.alarm, (feed).guard_id, (feed).source, '', at) e
        WHERE freshness_internal.level_is_suspect(p.alarm, p.part, p.whole, ARRAY(
            SELECT l.level FROM freshness_internal.like_hours(at) d, LATERAL (
                SELECT sum(s.part) / sum(s.whole) FROM freshness_internal.level_slots(feed, p.alarm, d.first, d.last) s
                HAVING sum(s.whole) > 0) l (level)), e.episodes, at) OFFSET 0) p,
    LATERAL (SELECT array_agg(s.slot), array_agg(s.part), array_agg(s.whole)
             FROM freshness_internal.level_slots(feed, p.alarm, freshness_internal.baseline_start(at, p.open_since), at) s
            ) h (slots, parts, wholes),
    LATERAL freshness_internal.check_level(p.alarm, h.slots, h.parts, h.wholes, p.episodes, at) c;
END;
COMMENT ON FUNCTION freshness_internal.symptoms_of IS 'internal: the checks on a feed''s silence, 304s, stale writes, clamps and lag';

CREATE FUNCTION freshness_internal.feed_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.alarm, f.guard_id, f.source, '', c.since, c.problem
    FROM freshness_internal.last_checked(at) m, freshness_internal.known_feeds(at) f,
    LATERAL freshness_internal.symptoms_of(f, m.checked_at, at) c
$$;
COMMENT ON FUNCTION freshness_internal.feed_symptoms IS 'internal: the checks on every feed';

REVOKE ALL ON FUNCTION freshness_internal.judge_feed, freshness_internal.check_feed, freshness_internal.feed_hours,
    freshness_internal.passed_silences FROM PUBLIC;
SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.feed_health_at', 'TABLE freshness.feed_health', 'FUNCTION freshness.feed_rhythm');
