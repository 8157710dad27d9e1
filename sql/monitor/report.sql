CREATE FUNCTION freshness_internal.draw_report(facts text) RETURNS text
AS 'MODULE_PATHNAME', 'draw_report_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10000;
COMMENT ON FUNCTION freshness_internal.draw_report IS 'internal: report''s facts, given as JSON, as a page';

-- Each part of the report runs with the caller's rights. It gives its worst entries, and how many there are in all.

CREATE FUNCTION freshness_internal.report_feeds(at timestamptz, period interval, most integer) RETURNS json
LANGUAGE sql STABLE COST 100000 SET search_path = pg_catalog, pg_temp AS $$
    WITH feed AS MATERIALIZED (
        SELECT f AS known, h.state, h.last_change, row_number() OVER (ORDER BY h.state <> 'silent', f.target::text, f.source) AS place
        FROM freshness_internal.watched_feeds(at) f, LATERAL freshness_internal.watched_health(f, at) h)
    SELECT json_build_object('total', (SELECT count(*) FROM feed), 'entries', ARRAY(
        SELECT json_build_object(
            'name', freshness_internal.subject((known).target, (known).source, ''), 'state', state,
            'last_change', extract(epoch FROM last_change),
            'hours', ARRAY(SELECT json_build_object('at', date_part('epoch', hour), 'seen', changes, 'usual', usual)
                           FROM freshness_internal.watched_hours(known, at, least(period, '42 days'))),
            'wrong_over_promised', (SELECT p.wrong_over_promised FROM freshness_internal.feed_promises p
                                    WHERE p.target = (known).target AND p.source = (known).source COLLATE "default"))
        FROM feed WHERE place <= most ORDER BY place))
$$;
COMMENT ON FUNCTION freshness_internal.report_feeds IS 'internal: the report''s feeds, the silent ones first';

CREATE FUNCTION freshness_internal.report_audits(at timestamptz, period interval, most integer) RETURNS json
LANGUAGE sql STABLE COST 100000 SET search_path = pg_catalog, pg_temp AS $$
    WITH class AS MATERIALIZED (
        SELECT target, source, field_class, bool_or(exceeds IS TRUE) AS exceeds, sum(wrong_rate * weight) / sum(weight) AS wrong_rate,
               json_agg(json_build_object(
                   'stratum', stratum, 'samples', samples, 'wrong_rate', wrong_rate, 'drift', CASE WHEN drift_rate IS NOT NULL THEN
                   json_build_object('samples', in_budget_samples, 'rate', drift_rate, 'low', low, 'high', high,
                                     'expected', expected, 'exceeds', exceeds IS TRUE) END) ORDER BY ordinality) AS strata
        FROM freshness.drift_report_at(at, period) WITH ORDINALITY WHERE wrong_rate IS NOT NULL GROUP BY 1, 2, 3)
    SELECT json_build_object('total', (SELECT count(*) FROM class), 'entries', ARRAY(
        SELECT json_build_object('name', freshness_internal.subject(target, source, field_class), 'wrong_rate', wrong_rate, 'strata', strata)
        FROM class ORDER BY exceeds DESC, wrong_rate DESC, target::text, source, field_class LIMIT most))
$$;
COMMENT ON FUNCTION freshness_internal.report_audits IS 'internal: the report''s audited field classes, the most wrong first';

CREATE FUNCTION freshness_internal.report_ages(at timestamptz, period interval, most integer) RETURNS json
LANGUAGE sql STABLE COST 100000 SET search_path = pg_catalog, pg_temp AS $$
    WITH reads AS MATERIALIZED (SELECT * FROM freshness.age_report_at(at, period) WITH ORDINALITY)
    SELECT json_build_object('total', (SELECT count(*) FROM reads), 'entries', ARRAY(
        SELECT json_build_object(
            'name', field_class || ' for ' || decision || coalesce(' from ' || source, ''),
            'samples', samples, 'violation_rate', violation_rate,
            'p50', extract(epoch FROM p50), 'p99', extract(epoch FROM p99),
            'budgets', ARRAY[extract(epoch FROM min_budget), extract(epoch FROM max_budget)],
            'bars', ARRAY(SELECT ARRAY[extract(epoch FROM h.low), extract(epoch FROM h.high), h.samples]
                          FROM freshness.age_histogram(summary) h))
        FROM reads WHERE ordinality <= most ORDER BY ordinality))
$$;
COMMENT ON FUNCTION freshness_internal.report_ages IS 'internal: the report''s reads, those most over budget first';

-- The next two read users' tables, which takes far longer than the rest. So each takes the tables that matter most, and
-- starts no other after half a second. One that cannot be read, or is locked, does not fail the page.

CREATE FUNCTION freshness_internal.report_risks(at timestamptz, urgent regclass[]) RETURNS json
LANGUAGE plpgsql STABLE COST 1000000 SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    tables regclass[] := ARRAY(
        SELECT g.target FROM freshness.guards g
        WHERE g.problem IS NULL AND has_any_column_privilege(g.target, 'SELECT') AND NOT freshness_internal.is_distributed(g.target)
        ORDER BY g.target <> ALL (urgent), g.target::text);
    enough  timestamptz := clock_timestamp() + interval '0.5 s';
    entries json[] := '{}';
    target  regclass;
BEGIN
    FOREACH target IN ARRAY tables[:12] LOOP
        BEGIN
            entries := entries || json_build_object('name', target::text, 'rows', ARRAY(
                SELECT json_build_object(
                    'key', (SELECT left(string_agg(k.key || ' ' || k.value, ', '), 200) FROM jsonb_each_text(r.key) k),
                    'field_class', r.field_class, 'reads', r.reads, 'p_wrong', r.p_wrong,
                    'verdict', r.verdict, 'age', extract(epoch FROM r.age), 'budget', extract(epoch FROM r.budget))
                FROM freshness.at_risk(target, max_rows => 8, at => at) r));
        EXCEPTION WHEN OTHERS THEN
            entries := entries || json_build_object('name', target::text, 'problem', SQLERRM);
        END;
        EXIT WHEN clock_timestamp() > enough;
    END LOOP;
    RETURN json_build_object('total', cardinality(tables), 'entries', entries);
END
$$;
COMMENT ON FUNCTION freshness_internal.report_risks IS 'internal: the riskiest rows of the tables that the caller may read';

CREATE FUNCTION freshness_internal.report_forecasts(at timestamptz) RETURNS json
LANGUAGE plpgsql STABLE COST 1000000
SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' SET client_min_messages = error AS $$
DECLARE
    enough  timestamptz := clock_timestamp() + interval '0.5 s';
    entries json[] := '{}';
    total   bigint := 0;
    feed    record;
    name    text;
BEGIN
    FOR feed IN
        SELECT f.target, nullif(f.source, '') AS source, s.allowance_per_day AS allowance, count(*) OVER () AS total
        FROM (SELECT w.target, w.source, w.source FROM freshness_internal.watched_feeds(at) w
              UNION
              SELECT e.target, CASE WHEN g.source_column IS NULL THEN '' ELSE e.source END, e.source
              FROM freshness.endpoints e JOIN freshness.guards g USING (target)) f (target, source, allowance)
        JOIN freshness.sources s ON s.source = f.allowance
        WHERE has_table_privilege(f.target, 'SELECT') AND NOT row_security_active(f.target)
        ORDER BY s.items DESC, f.target::text, f.source LIMIT 12
    LOOP
        total := feed.total;
        name := freshness_internal.subject(feed.target, feed.source, '');
        BEGIN
            entries := entries || json_build_object('name', name, 'allowance', feed.allowance, 'points', ARRAY(
                SELECT to_json(p) FROM freshness.forecast(
                    feed.target, ARRAY(SELECT feed.allowance * 2 ^ (step / 4.0)::float8 FROM generate_series(-4, 4) step), feed.source, at => at) p));
        EXCEPTION WHEN OTHERS THEN
            entries := entries || json_build_object('name', name, 'allowance', feed.allowance, 'problem', SQLERRM);
        END;
        EXIT WHEN clock_timestamp() > enough;
    END LOOP;
    RETURN json_build_object('total', total, 'entries', entries);
END
$$;
COMMENT ON FUNCTION freshness_internal.report_forecasts IS 'internal: what half to twice their allowance would buy the feeds that have one';

CREATE FUNCTION freshness.report(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days') RETURNS text
LANGUAGE plpgsql STABLE COST 100000 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    most   constant integer := 60;
    alarms freshness.alarms[];
BEGIN
    at := freshness_internal.instant(at, statement_timestamp());
    period := freshness_internal.duration(coalesce(period, '7 days'), 'period');
    alarms := ARRAY(SELECT ROW(a.*)::freshness.alarms FROM freshness.alarms_at(at) a);
    RETURN freshness_internal.draw_report(json_build_object(
        'database', current_database(), 'at', extract(epoch FROM at), 'period', extract(epoch FROM period),
        'mutes', (SELECT count(*) FROM freshness.muted_alarms), 'sources', (SELECT count(*) FROM freshness.sources),
        'alarms', json_build_object('total', cardinality(alarms), 'entries', ARRAY(
            SELECT json_build_object('alarm', alarm, 'severity', severity, 'subject', subject, 'problem', problem, 'owner', owner,
                                     'advice', advice, 'since', CASE WHEN isfinite(since) THEN extract(epoch FROM since) END)
            FROM unnest(alarms[:most]))),
        'feeds', freshness_internal.report_feeds(at, period, most),
        'audits', freshness_internal.report_audits(at, period, most),
        'risks', freshness_internal.report_risks(at, ARRAY(SELECT DISTINCT target FROM unnest(alarms) WHERE target IS NOT NULL)),
        'forecasts', freshness_internal.report_forecasts(at),
        'ages', freshness_internal.report_ages(at, period, most))::text);
END
$$;
COMMENT ON FUNCTION freshness.report IS 'one self-contained HTML page: alarms, feeds, audits, the riskiest rows, allowances and ages';

SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.report');
