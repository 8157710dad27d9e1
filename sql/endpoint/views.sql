CREATE FUNCTION freshness_internal.endpoint_problem(class_id integer) RETURNS text
    AS 'MODULE_PATHNAME', 'endpoint_problem_wrapper' LANGUAGE c STRICT COST 200;
COMMENT ON FUNCTION freshness_internal.endpoint_problem IS 'internal: why an endpoint no longer fits its table; NULL if it does';

CREATE VIEW freshness_internal.endpoint_states AS
SELECT e.*, k.target, s.name AS source,
       c.items + (SELECT coalesce(sum(r.items), 0)::bigint FROM freshness.queue_report r
                  WHERE r.source_id = e.source_id AND r.class_id = e.class_id) AS items,
       f.*,
       coalesce(freshness_internal.endpoint_problem(e.class_id), CASE WHEN NOT EXISTS (
           SELECT FROM pg_catalog.pg_trigger t
           WHERE t.tgrelid = k.target AND t.tgfoid = 'freshness.endpoint_row'::regproc AND t.tgenabled IN ('O', 'A')
       ) THEN 'trigger freshness_endpoint is missing or disabled' END) AS problem
FROM freshness.endpoint e
JOIN freshness_internal.live_claims k USING (guard_id)
JOIN freshness.queue_class c USING (class_id)
JOIN freshness.queue_source s ON s.source_id = e.source_id,
LATERAL (
    SELECT count(*) AS failing, min(i.failing_since) AS failing_since, coalesce(max(i.attempts), 0) AS failures,
           max(f.at) AS last_failure_at
    FROM freshness.endpoint_failure f JOIN freshness.queue_item i USING (item_id)
    WHERE f.class_id = e.class_id AND f.is_lasting AND i.attempts > 0 AND i.failing_since <= f.at
) f;
COMMENT ON VIEW freshness_internal.endpoint_states IS 'internal: each endpoint, and what its alarms go by';

CREATE VIEW freshness.endpoints WITH (security_barrier) AS
SELECT e.target, e.source, e.url, e.origin, e.field_classes,
       CASE WHEN e.key_columns = '{}' THEN 'listing' WHEN e.batch > 1 THEN 'batch' ELSE 'key' END AS shape,
       e.rows, e.columns, e.batch, e.decision, e.next_page, e.page_parameter, e.max_change,
       e.items, e.failing, e.failing_since, e.failures, e.last_failure_at, e.problem
FROM freshness_internal.endpoint_states e
WHERE (SELECT has_function_privilege('freshness.upstream_down'::text::regproc, 'EXECUTE'))
   OR freshness_internal.may_read(e.guard_id, NULL);
COMMENT ON VIEW freshness.endpoints IS 'each endpoint''s settings, and whether its requests are failing';

-- A body and an error may show any row, so only a role that could read them all sees these.
CREATE VIEW freshness.failed_requests WITH (security_barrier) AS
SELECT k.target, s.name AS source, f.at, f.url, f.status, f.problem, f.body,
       coalesce(i.attempts > 0 AND i.failing_since <= f.at, false) AS is_failing
FROM freshness.endpoint_failure f
JOIN freshness.endpoint e USING (class_id)
JOIN freshness_internal.live_claims k USING (guard_id)
JOIN freshness.queue_source s USING (source_id)
JOIN freshness.queue_item i USING (item_id)
WHERE freshness_internal.may_read(e.guard_id, NULL);
COMMENT ON VIEW freshness.failed_requests IS 'the last failed request for each key or listing, with the start of its body';

GRANT SELECT ON freshness.endpoints, freshness.failed_requests TO PUBLIC;
