CREATE VIEW freshness.alarm_kinds (alarm, severity, owner, advice) AS VALUES
    ('silence', 'critical', 'source',
     'Check the consumer''s cursor, credentials and filters, then ask the source. Load a snapshot to catch up.'),
    ('drift', 'critical', 'policy',
     'If the feed is silent, mend that first. Else values move faster than the class''s rate: raise it, or declare a surge.'),
    ('loss', 'critical', 'pipeline',
     'Find where messages are dropped; freshness.audit_log has the keys. Replay them or load a snapshot.'),
    ('transform', 'critical', 'pipeline',
     'Compare served and actual in freshness.audit_log, and mend the mapping. Polling faster will not help.'),
    ('broken_guard', 'critical', 'database', 'Apply the fix that freshness.check_guards() gives.'),
    ('snapshot_refused', 'critical', 'source',
     'Check that the file is whole and current. If the change is real, promote it with a larger max_change.'),
    ('breaker_open', 'critical', 'source',
     'Check the source''s status and your credentials. The breaker closes by itself when a probe succeeds.'),
    ('source_paused', 'critical', 'source',
     'Check whether your quota is spent or shared, and lower the allowance to fit it. If the pause is a mistake, call reset_source.'),
    ('requests_failing', 'critical', 'pipeline',
     'Read the error and the body in freshness.failed_requests. Mend the endpoint''s paths or the table''s columns, or ask the source.'),
    ('broken_endpoint', 'critical', 'database', 'Read the problem in freshness.endpoints, and call set_endpoint again.'),
    ('workers_stopped', 'critical', 'pipeline',
     'Check that the source''s workers are running, can connect, and commit their claims.'),
    ('leases_lapsing', 'critical', 'pipeline',
     'Check that the workers call complete and commit. If the source is slow, claim fewer items or ask for a longer lease.'),
    ('maintenance', 'critical', 'database',
     'Run SELECT * FROM freshness.maintain() every five minutes from cron or pg_cron, and read what it returns.'),
    ('watermark_stalled', 'critical', 'pipeline',
     'Check that the consumer is running and calls set_watermark. If the feed is retired, call forget_feed.'),
    ('budget_violations', 'warning', 'pipeline',
     'Refresh what is read more often: check the workers and the allowance. Or loosen the budget.'),
    ('open_gap', 'warning', 'pipeline', 'Replay the ranges in freshness.stream_gaps, or load a snapshot. If no watermark names the stream, then call forget_stream.'),
    ('pipeline_lag', 'warning', 'pipeline', 'Look for a backlog between the source and the table; add consumers.'),
    ('stale_writes', 'warning', 'pipeline',
     'Look for a consumer that lags or replays, or for a version reset. See freshness.write_stats and rejected_writes.'),
    ('clamps', 'warning', 'source', 'Check the source''s clock, and the time zone in which its times are read.'),
    ('only_304s', 'warning', 'source', 'Fetch a few items without validators, and see whether the content has moved.'),
    ('round_snapshot', 'warning', 'pipeline', 'Check whether a page size or an export limit cut the snapshot short.'),
    ('snapshot_overdue', 'warning', 'pipeline', 'Check the job that fetches and promotes the snapshot.'),
    ('unwatched', 'warning', 'database', 'Watch last_write in freshness.write_stats yourself, then mute this alarm.'),
    ('allowance', 'warning', 'policy', 'Get a larger allowance, track fewer items, or lengthen max_interval.');
COMMENT ON VIEW freshness.alarm_kinds IS 'every alarm that can be raised: how urgent it is, whose problem, and what to try';
GRANT SELECT ON freshness.alarm_kinds TO PUBLIC;

CREATE FUNCTION freshness_internal.check_stream(opened_at timestamptz[], first_missing bigint[], last_missing bigint[], at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_stream_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_stream IS 'internal: a stream''s gaps, if they have been open too long';

CREATE FUNCTION freshness_internal.check_watermark(as_of timestamptz, advanced_at timestamptz, longest_pause interval, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_watermark_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_watermark IS 'internal: a feed''s watermark, if it has stopped advancing';
REVOKE ALL ON FUNCTION freshness_internal.check_watermark FROM PUBLIC;

CREATE FUNCTION freshness_internal.check_maintenance(facts record, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_maintenance_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_maintenance IS 'internal: the last run of maintain, if it failed, fell behind or was too long ago';

CREATE FUNCTION freshness_internal.alarm_is_routine(alarm text, is_of_feed boolean, since timestamptz, episodes timestamptz[], at timestamptz)
RETURNS boolean
AS 'MODULE_PATHNAME', 'alarm_is_routine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.alarm_is_routine IS 'internal: whether a symptom is one that comes every week, and is not shown';

CREATE FUNCTION freshness_internal.alarm_owner(alarm text, usual text, feed_is_silent boolean) RETURNS text
AS 'MODULE_PATHNAME', 'alarm_owner_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.alarm_owner IS 'internal: whose problem a symptom is';

CREATE FUNCTION freshness_internal.standing_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.alarm, NULL::bigint, s.stream, '', c.since, c.problem
    FROM (SELECT freshness_internal.source_key(stream), array_agg(opened_at), array_agg(first_missing), array_agg(last_missing)
          FROM freshness.stream_gap GROUP BY 1) s (stream, opened_at, first_missing, last_missing),
    LATERAL freshness_internal.check_stream(s.opened_at, s.first_missing, s.last_missing, at) c
    UNION ALL
    SELECT c.alarm, w.guard_id, freshness_internal.source_key(w.source), '', c.since, c.problem
    FROM freshness.watermark w, LATERAL freshness_internal.check_watermark(w.as_of, w.advanced_at, w.longest_pause, at) c
    UNION ALL
    SELECT 'unwatched', guard_id, '', '', least(since, at), 'No alarm judges the feeds of a table that Citus distributes.'
    FROM freshness.guards WHERE freshness_internal.is_distributed(target)
    UNION ALL
    SELECT 'broken_guard', g.guard_id, '', CASE WHEN g.guard_id IS NULL THEN c.target::text ELSE '' END, at,
           string_agg(format('%s. Fix: %s', rtrim(c.problem, '.'), c.fix), ' ')
    FROM freshness.check_guards() c LEFT JOIN freshness.guards g USING (target) GROUP BY g.guard_id, c.target
$$;
COMMENT ON FUNCTION freshness_internal.standing_symptoms IS 'internal: the checks on streams and guards, which keep no history';

CREATE FUNCTION freshness_internal.maintenance_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 1000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH facts AS MATERIALIZED (
        SELECT work.needed_since, r.at AS run_at, r.problems, r.postponed, r.first_postponed, (
            SELECT min(m.at) FROM freshness.maintenance_run m WHERE m.at > coalesce((
                SELECT max(d.at) FROM freshness.maintenance_run d WHERE d.at <= r.at AND d.postponed = 0), '-infinity')) AS behind_since
        FROM (SELECT least((SELECT min(since) FROM freshness.guards), (SELECT min(set_at) FROM freshness.queue_source),
                           (SELECT e.at FROM freshness.read_entry e LIMIT 1))) work (needed_since)
        LEFT JOIN (SELECT * FROM freshness.maintenance_run m WHERE m.at <= $1 + interval '1 minute' ORDER BY m.at DESC LIMIT 1) r ON true)
    SELECT c.alarm, NULL::bigint, '', 'maintain', c.since, c.problem FROM facts f, LATERAL freshness_internal.check_maintenance(f, $1) c
$$;
COMMENT ON FUNCTION freshness_internal.maintenance_symptoms IS 'internal: the check that maintain runs, and succeeds';

CREATE FUNCTION freshness_internal.other_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 100000 ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM freshness_internal.audit_symptoms(at) UNION ALL SELECT * FROM freshness_internal.read_symptoms(at)
    UNION ALL SELECT * FROM freshness_internal.snapshot_symptoms(at) UNION ALL SELECT * FROM freshness_internal.queue_symptoms(at)
    UNION ALL SELECT * FROM freshness_internal.endpoint_symptoms(at) UNION ALL SELECT * FROM freshness_internal.standing_symptoms(at)
$$;
COMMENT ON FUNCTION freshness_internal.other_symptoms IS 'internal: the checks but for those on feeds and on maintain';

CREATE FUNCTION freshness_internal.symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 100000 ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT s.alarm, s.guard_id, s.source, s.part, coalesce(e.open_since, s.since), s.problem
    FROM (SELECT * FROM freshness_internal.feed_symptoms(at) UNION ALL SELECT * FROM freshness_internal.other_symptoms(at)
          UNION ALL SELECT * FROM freshness_internal.maintenance_symptoms(at)) s,
    LATERAL freshness_internal.episodes(s.alarm, s.guard_id, s.source, s.part, at) e
    WHERE s.guard_id IS NULL OR s.guard_id IN (SELECT guard_id FROM freshness.guards)
$$;
COMMENT ON FUNCTION freshness_internal.symptoms IS 'internal: every check, each dated from the start of its episode';

CREATE FUNCTION freshness.alarms_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (alarm text, severity text, subject text, since timestamptz, problem text, owner text, advice text,
               target regclass, source text)
LANGUAGE sql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT s.alarm, k.severity, n.subject, s.since, s.problem,
           freshness_internal.alarm_owner(s.alarm, k.owner, s.is_silent), k.advice, g.target, nullif(s.source, '')
    FROM freshness_internal.instant(at, statement_timestamp()) now,
    LATERAL (SELECT *, bool_or(alarm = 'silence') OVER (PARTITION BY guard_id, source) AS is_silent FROM freshness_internal.symptoms(now)) s
    JOIN freshness.alarm_kinds k USING (alarm) LEFT JOIN freshness.guards g USING (guard_id),
    LATERAL freshness_internal.subject(g.target, s.source, s.part) n (subject)
    WHERE NOT EXISTS (SELECT FROM freshness.alarm_mute m WHERE m.alarm = s.alarm AND m.subject IN ('', n.subject) AND m.until > now)
      AND NOT freshness_internal.alarm_is_routine(s.alarm, s.guard_id IS NOT NULL, s.since, (
          SELECT episodes FROM freshness_internal.episodes(s.alarm, s.guard_id, s.source, s.part, now)), now)
    ORDER BY k.severity, s.since, s.alarm, n.subject
$$;
COMMENT ON FUNCTION freshness.alarms_at IS 'alarms at any time';

CREATE VIEW freshness.alarms AS SELECT * FROM freshness.alarms_at();
COMMENT ON VIEW freshness.alarms IS 'what is wrong now, since when, whose problem it is and what to try; no rows when all is well';

CREATE VIEW freshness.alarm_history AS
SELECT e.alarm, k.severity, freshness_internal.subject(g.target, e.source, e.part) AS subject, e.since, e.raised_at,
       nullif(e.cleared_at, 'infinity') AS cleared_at, e.problem, g.target, nullif(e.source, '') AS source
FROM freshness.alarm_episode e JOIN freshness.alarm_kinds k USING (alarm) LEFT JOIN freshness.guards g USING (guard_id)
WHERE e.guard_id IS NULL OR g.guard_id IS NOT NULL;
COMMENT ON VIEW freshness.alarm_history IS 'each alarm that maintain saw, muted or not, and when it cleared';

REVOKE ALL ON FUNCTION freshness_internal.check_stream, freshness_internal.check_maintenance,
    freshness_internal.alarm_is_routine, freshness_internal.alarm_owner FROM PUBLIC;
SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.alarms_at', 'TABLE freshness.alarms', 'TABLE freshness.alarm_history');
