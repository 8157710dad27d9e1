CREATE FUNCTION freshness_internal.draw_report(facts text) RETURNS text
AS 'MODULE_PATHNAME', 'draw_report_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10000;
COMMENT ON FUNCTION freshness_internal.draw_report IS 'internal: report''s facts, given as JSON, as a page';

CREATE FUNCTION freshness.report(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days') RETURNS text
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 100000 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    at := freshness_internal.instant(at, statement_timestamp());
    period := freshness_internal.duration(coalesce(period, '7 days'), 'period');
    RETURN freshness_internal.draw_report(json_build_object(
        'database', current_database(), 'at', extract(epoch FROM at), 'period', extract(epoch FROM period),
        'mutes', (SELECT count(*) FROM freshness.muted_alarms), 'sources', (SELECT count(*) FROM freshness.sources),
        'alarms', ARRAY(
            SELECT json_build_object('alarm', alarm, 'severity', severity, 'subject', subject, 'problem', problem, 'owner', owner,
                                     'advice', advice, 'since', CASE WHEN isfinite(since) THEN extract(epoch FROM since) END)
            FROM freshness.alarms_at(at)),
        'feeds', ARRAY(
            SELECT json_build_object('name', freshness_internal.subject(f.target, f.source, ''), 'state', state,
                                     'last_change', extract(epoch FROM last_change), 'hours', coalesce(hours, '[]'),
                                     'wrong_over_promised', (
                SELECT p.wrong_over_promised FROM freshness_internal.feed_promises p
                WHERE p.target = f.target AND p.source = coalesce(f.source, '')))
            FROM freshness.feed_health_at(at) WITH ORDINALITY f LEFT JOIN (
                SELECT target, source, json_agg(json_build_object(
                           'at', extract(epoch FROM hour), 'seen', changes, 'usual', usual) ORDER BY hour) AS hours
                FROM freshness.feed_rhythm(at, least(period, '42 days')) GROUP BY 1, 2) r
            ON (r.target, coalesce(r.source, '')) = (f.target, coalesce(f.source, ''))
            ORDER BY ordinality),
        'drift', ARRAY(
            SELECT json_build_object('name', freshness_internal.subject(target, source, field_class), 'stratum', stratum,
                                     'samples', in_budget_samples, 'rate', drift_rate, 'low', low, 'high', high,
                                     'expected', expected, 'exceeds', exceeds)
            FROM freshness.drift_report_at(at, period) WITH ORDINALITY WHERE drift_rate IS NOT NULL
            ORDER BY bool_or(exceeds IS TRUE) OVER (PARTITION BY target, source, field_class) DESC, ordinality),
        'ages', ARRAY(
            SELECT json_build_object(
                'name', field_class || ' for ' || decision || coalesce(' from ' || source, ''),
                'samples', samples, 'violation_rate', violation_rate,
                'p50', extract(epoch FROM p50), 'p99', extract(epoch FROM p99),
                'budgets', ARRAY[extract(epoch FROM min_budget), extract(epoch FROM max_budget)],
                'bars', ARRAY(SELECT ARRAY[extract(epoch FROM h.low), extract(epoch FROM h.high), h.samples]
                              FROM freshness.age_histogram(summary) h))
            FROM freshness.age_report_at(at, period)))::text);
END
$$;
COMMENT ON FUNCTION freshness.report IS 'one self-contained HTML page: alarms, feed rhythm, drift and ages';

SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.report');
