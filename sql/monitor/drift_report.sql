-- Ten audits of one cached copy are one sample, not ten: if it is wrong, it is wrong each time. The latest stands
-- for them all, with their weight.
CREATE FUNCTION freshness_internal.audit_samples(since timestamptz, until timestamptz) RETURNS SETOF freshness.audit_entry
LANGUAGE sql STABLE PARALLEL SAFE ROWS 5000
BEGIN ATOMIC
    SELECT DISTINCT ON (copy, guard_id, field_class, stratum, in_budget)
           guard_id, at, copy, p_wrong,
           least(sum(weight) OVER (PARTITION BY copy, guard_id, field_class, stratum, in_budget), 1e15),
           finding, in_budget, source, field_class, stratum, key, served, actual, id
    FROM freshness.audit_entry
    WHERE at > since AND at <= until
    ORDER BY copy, guard_id, field_class, stratum, in_budget, at DESC, finding DESC;
END;
COMMENT ON FUNCTION freshness_internal.audit_samples IS 'internal: a period''s audit samples, one for each cached copy';

CREATE FUNCTION freshness.drift_report_at(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (target regclass, source text, field_class text, stratum text, samples bigint, in_budget_samples bigint,
               drift_rate float8, low float8, high float8, expected float8, exceeds boolean, loss_rate float8,
               transform_rate float8, summary freshness.drift_summary, wrong_rate float8, weight float8)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := freshness_internal.instant(at, statement_timestamp());
    since timestamptz := until - freshness_internal.duration(coalesce(period, '7 days'), 'period');
BEGIN
    RETURN QUERY
    SELECT g.target, nullif(a.source, '') COLLATE "default", a.field_class COLLATE "default", a.stratum COLLATE "default",
           freshness.samples(a.summary), freshness.in_budget_samples(a.summary), freshness.drift_rate(a.summary),
           b.low, b.high, freshness.expected_drift(a.summary), freshness.drift_exceeds(a.summary),
           freshness.loss_rate(a.summary), freshness.transform_rate(a.summary), a.summary, a.wrong / nullif(a.weight, 0), a.weight
    FROM (SELECT s.guard_id, s.source, s.field_class, s.stratum,
                 freshness.drift_agg(s.finding, s.in_budget, s.p_wrong, s.weight) AS summary,
                 -- A snapshot files only the values that it found wrong, so those are no sample.
                 coalesce(sum(s.weight) FILTER (WHERE s.stratum <> 'snapshot'), 0) AS weight,
                 coalesce(sum(s.weight) FILTER (WHERE s.finding <> 'correct'), 0) AS wrong
          FROM freshness_internal.audit_samples(since, until) s GROUP BY 1, 2, 3, 4) a
    JOIN freshness.guards g USING (guard_id), LATERAL freshness.drift_bounds(a.summary) b
    ORDER BY g.target::text, 2, 3, array_position('{hot,warm,recent,cold}', a.stratum), 4;
END
$$;
COMMENT ON FUNCTION freshness.drift_report_at IS 'drift_report for any period';

CREATE VIEW freshness.drift_report AS
SELECT target, source, field_class, stratum, samples, in_budget_samples, drift_rate, low, high, expected, exceeds, loss_rate,
       transform_rate, summary, wrong_rate, weight
FROM freshness.drift_report_at();
COMMENT ON VIEW freshness.drift_report IS 'how often audited values were wrong, inside their budget and at any age, over the last 7 days, by stratum';

CREATE VIEW freshness.audit_log WITH (security_barrier) AS
SELECT g.target, nullif(a.source, '') AS source, a.key, a.field_class, a.stratum, a.at, a.finding, a.in_budget, a.served, a.actual
FROM freshness.audit_entry a JOIN freshness.guards g USING (guard_id)
WHERE a.key IS NOT NULL AND freshness_internal.may_read(a.guard_id, a.key);
COMMENT ON VIEW freshness.audit_log IS 'the wrong values that audits found, in rows that the reader may see';

CREATE FUNCTION freshness_internal.check_drift(starts timestamptz[], summaries freshness.drift_summary[])
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_drift_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_drift IS 'internal: the latest audits, given newest first, if they are above their forecast';

CREATE FUNCTION freshness_internal.check_findings(
    starts timestamptz[], ends timestamptz[], samples bigint[], losses bigint[], transforms bigint[])
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_findings_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_findings IS 'internal: the losses and transforms that the latest audits found';

CREATE FUNCTION freshness_internal.audit_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    -- Two days, so that a daily audit that runs late does not clear its own alarm. Weights would only blunt the test
    -- of whether the model holds.
    WITH slot AS (
        SELECT s.guard_id, s.source, s.field_class, s.stratum, min(s.at) AS first, max(s.at) AS last,
               freshness.drift_agg(s.finding, s.in_budget, s.p_wrong, 1) AS summary, count(*) AS samples,
               count(*) FILTER (WHERE s.finding = 'loss') AS losses, count(*) FILTER (WHERE s.finding = 'transform') AS transforms
        FROM freshness_internal.audit_samples($1 - interval '48 hours', $1) s
        GROUP BY 1, 2, 3, 4, freshness_internal.slot_of(s.at))
    SELECT c.alarm, a.guard_id, a.source, a.field_class || ', ' || a.stratum, c.since, c.problem
    FROM (SELECT guard_id, source, field_class, stratum,
                 array_agg(first ORDER BY first DESC) AS starts, array_agg(summary ORDER BY first DESC) AS summaries
          FROM slot GROUP BY 1, 2, 3, 4) a,
    LATERAL freshness_internal.check_drift(a.starts, a.summaries) c
    UNION ALL
    SELECT c.alarm, a.guard_id, a.source, a.field_class, c.since, c.problem
    FROM (SELECT guard_id, source, field_class, array_agg(first) AS starts, array_agg(last) AS ends,
                 array_agg(samples) AS samples, array_agg(losses) AS losses, array_agg(transforms) AS transforms
          FROM slot GROUP BY 1, 2, 3) a,
    LATERAL freshness_internal.check_findings(a.starts, a.ends, a.samples, a.losses, a.transforms) c
$$;
COMMENT ON FUNCTION freshness_internal.audit_symptoms IS 'internal: the checks on drift, loss and transforms';

REVOKE ALL ON FUNCTION freshness_internal.check_drift, freshness_internal.check_findings FROM PUBLIC;
SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.drift_report_at', 'TABLE freshness.drift_report', 'TABLE freshness.audit_log');
