-- The checks on the queue's sources and on endpoints. They read its present state, whatever the time asked for.

CREATE FUNCTION freshness_internal.check_source(source record, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_source_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_source IS 'internal: what is wrong with a source, given the row that queue_symptoms gathers';

CREATE FUNCTION freshness_internal.queue_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH facts AS MATERIALIZED (
        SELECT s.*, q.set_at, g.refilled_at, g.claimed_at, g.claimed_today, g.lapsed_at,
               -- An answer that the gate has yet to hear of ends a run of lapses.
               CASE WHEN NOT EXISTS (SELECT FROM freshness.queue_report r WHERE r.source_id = q.source_id AND r.answers > 0)
                    THEN g.lapsed_since END AS lapsed_since,
               greatest(1, (SELECT max(value::float8) FROM jsonb_each(q.costs))) AS cost,
               freshness_internal.oldest_due(q.source_id, $1) AS due_at,
               (SELECT open_since FROM freshness_internal.episodes('workers_stopped', NULL, freshness_internal.source_key(q.name), '', $1)) AS stopped_since
        FROM freshness.sources s JOIN freshness.queue_source q ON q.name = s.source JOIN freshness.queue_gate g USING (source_id))
    SELECT c.alarm, NULL::bigint, freshness_internal.source_key(f.source), '', c.since, c.problem
    FROM facts f, LATERAL freshness_internal.check_source(f, at) c
$$;
COMMENT ON FUNCTION freshness_internal.queue_symptoms IS 'internal: the checks on breakers, pauses, allowances, 304s, workers and leases';

CREATE FUNCTION freshness_internal.check_endpoint(endpoint record, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_endpoint_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_endpoint IS 'internal: what is wrong with a feed''s endpoints, given the row that endpoint_symptoms gathers';

CREATE FUNCTION freshness_internal.endpoint_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH facts AS MATERIALIZED (
        SELECT guard_id, freshness_internal.source_key(source_value) AS source, sum(failing)::bigint AS failing,
               min(failing_since) AS failing_since, max(failures) AS failures, max(last_failure_at) AS last_failure_at,
               min(problem) AS problem
        FROM freshness_internal.endpoint_states GROUP BY 1, 2)
    SELECT c.alarm, f.guard_id, f.source, '', c.since, c.problem FROM facts f, LATERAL freshness_internal.check_endpoint(f, at) c
$$;
COMMENT ON FUNCTION freshness_internal.endpoint_symptoms IS 'internal: the checks on endpoints, and on the answers that they refuse';

REVOKE ALL ON FUNCTION freshness_internal.check_source, freshness_internal.check_endpoint FROM PUBLIC;
