CREATE FUNCTION freshness.log_read(field_class text, decision text, age interval, budget interval,
                                   sample float8 DEFAULT 0.01, at timestamptz DEFAULT NULL)
RETURNS void
AS 'MODULE_PATHNAME', 'log_read_wrapper' LANGUAGE c COST 5;
COMMENT ON FUNCTION freshness.log_read IS
    'records the age of a value as it was read, for a random share of calls; does nothing where writes are impossible';

-- Anyone may call these two. They record only for a role that may call log_read.
CREATE FUNCTION freshness.note_read(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT NULL, at timestamptz DEFAULT statement_timestamp(), sample float8 DEFAULT 0.01)
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'note_read_wrapper' LANGUAGE c COST 12 SUPPORT freshness_internal.row_support;
COMMENT ON FUNCTION freshness.note_read IS
    'evaluate_row, which also records a random share of calls for the age report, the audits and the queue';

CREATE FUNCTION freshness_internal.note_read_columns(
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz, sample float8, target regclass, VARIADIC columns "any")
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'note_read_columns_wrapper' LANGUAGE c COST 5;
COMMENT ON FUNCTION freshness_internal.note_read_columns IS 'internal: note_read as the planner rewrites it';

CREATE FUNCTION freshness.age_report_at(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (field_class text, decision text, reads bigint, samples bigint, p50 interval, p90 interval, p99 interval,
               min_budget interval, max_budget interval, violation_rate float8, summary freshness.age_summary, source text)
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER COST 10000 ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := freshness_internal.instant(at, statement_timestamp());
    since timestamptz := freshness_internal.slot_of(until - freshness_internal.duration(coalesce(period, '7 days'), 'period'));
BEGIN
    RETURN QUERY
    SELECT r.field_class COLLATE "default", r.decision COLLATE "default", least(r.reads, 9e18)::bigint,
           freshness.samples(r.summary), freshness.age_percentile(r.summary, 0.5),
           freshness.age_percentile(r.summary, 0.9), freshness.age_percentile(r.summary, 0.99),
           r.min_budget, r.max_budget, freshness.violation_rate(r.summary), r.summary, nullif(r.source, '') COLLATE "default"
    FROM (SELECT s.field_class, s.decision, s.source, sum(s.reads) AS reads, min(s.min_budget) AS min_budget,
                 max(s.max_budget) AS max_budget, freshness.rollup(s.summary) AS summary
          FROM freshness_internal.read_slots s WHERE s.slot BETWEEN since AND until GROUP BY 1, 2, 3) r
    ORDER BY 10 DESC, 1, 2, 12;
END
$$;
COMMENT ON FUNCTION freshness.age_report_at IS 'age_report for any period';

CREATE VIEW freshness.age_report AS
SELECT field_class, decision, reads, samples, p50, p90, p99, min_budget, max_budget, violation_rate, summary, source
FROM freshness.age_report_at();
COMMENT ON VIEW freshness.age_report IS 'how old values were when read, over the last 7 days, by field class, decision and source';

CREATE FUNCTION freshness_internal.like_hours(at timestamptz) RETURNS TABLE (first timestamptz, last timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 7
BEGIN ATOMIC
    SELECT now - interval '1 hour', now - interval '15 minutes'
    FROM (SELECT freshness_internal.slot_of(at) - days * interval '24 hours' FROM generate_series(1, 7) days) d (now);
END;
COMMENT ON FUNCTION freshness_internal.like_hours IS 'internal: the slots of the last whole hour, on each of the seven days before';

CREATE FUNCTION freshness_internal.level_is_suspect(alarm text, part float8, whole float8, days float8[], episodes timestamptz[], at timestamptz)
RETURNS boolean
AS 'MODULE_PATHNAME', 'level_is_suspect_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.level_is_suspect IS 'internal: whether a level is high enough for its history to be worth reading';

CREATE FUNCTION freshness_internal.check_level(
    alarm text, slots timestamptz[], parts float8[], wholes float8[], episodes timestamptz[], at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_level_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_level IS 'internal: the last hour''s level, if it is well above that of like hours';

CREATE FUNCTION freshness_internal.read_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH pending AS MATERIALIZED (TABLE freshness_internal.pending_reads),
    high AS MATERIALIZED (
        SELECT s.field_class, s.decision, s.source, s.field_class || ' for ' || s.decision AS part,
               sum(s.violations) AS violations, sum(s.samples) AS samples
        FROM (TABLE freshness.read_slot UNION ALL TABLE pending) s
        WHERE s.slot BETWEEN freshness_internal.slot_of(at) - interval '1 hour' AND at GROUP BY 1, 2, 3
        HAVING freshness_internal.level_is_suspect('budget_violations', sum(s.violations), sum(s.samples), '{}', '{}', at)),
    suspect AS MATERIALIZED (
        SELECT p.*, e.* FROM high p, LATERAL freshness_internal.episodes('budget_violations', NULL, p.source, p.part, at) e
        WHERE freshness_internal.level_is_suspect('budget_violations', p.violations, p.samples, ARRAY(
            SELECT l.level FROM freshness_internal.like_hours(at) d, LATERAL (
                SELECT sum(s.violations) / sum(s.samples) FROM freshness.read_slot s
                WHERE (s.field_class, s.decision, s.source) = (p.field_class, p.decision, p.source) AND s.slot BETWEEN d.first AND d.last
                HAVING sum(s.samples) > 0) l (level)), e.episodes, at))
    SELECT c.alarm, NULL::bigint, p.source, p.part, c.since, c.problem
    FROM suspect p,
    LATERAL (SELECT array_agg(s.slot), array_agg(s.violations), array_agg(s.samples)
             FROM (TABLE freshness.read_slot UNION ALL TABLE pending) s
             WHERE (s.field_class, s.decision, s.source) = (p.field_class, p.decision, p.source)
               AND s.slot BETWEEN freshness_internal.baseline_start(at, p.open_since) AND at) h (slots, violations, samples),
    LATERAL freshness_internal.check_level('budget_violations', h.slots, h.violations, h.samples, p.episodes, at) c
$$;
COMMENT ON FUNCTION freshness_internal.read_symptoms IS 'internal: the check on budget violations, for each source';

REVOKE ALL ON FUNCTION freshness_internal.check_level, freshness_internal.level_is_suspect FROM PUBLIC;
SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.log_read', 'FUNCTION freshness.age_report_at', 'TABLE freshness.age_report');
