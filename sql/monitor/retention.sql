CREATE VIEW freshness_internal.logs (log, relation, time_column, usual, shortest) AS VALUES
    ('changes', 'log_block', 'last_at', interval '90 days', interval '1 day'),
    ('rejected_writes', 'rejected_entry', 'at', '30 days', '1 hour'),
    ('repairs', 'repair_entry', 'at', '400 days', '1 hour'),
    ('snapshots', 'snapshot_entry', 'at', '400 days', '14 days'),
    ('feeds', 'feed_slot', 'slot', '90 days', '42 days'),
    ('reads', 'read_slot', 'slot', '90 days', '1 day'),
    ('audits', 'audit_entry', 'at', '90 days', '2 days'),
    ('alarms', 'alarm_episode', 'cleared_at', '400 days', '42 days'),
    ('maintenance', 'maintenance_run', 'at', '30 days', '1 day');
COMMENT ON VIEW freshness_internal.logs IS 'internal: what maintain prunes, and the least of it that the alarms need';

CREATE VIEW freshness.retention AS
SELECT log, coalesce(e.keep, l.usual) AS keep, l.shortest FROM freshness_internal.logs l LEFT JOIN freshness.retention_edit e USING (log);
COMMENT ON VIEW freshness.retention IS 'how long maintain keeps each log';
GRANT SELECT ON freshness.retention TO PUBLIC;

CREATE FUNCTION freshness.set_retention(log text, keep interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shortest interval := (SELECT l.shortest FROM freshness_internal.logs l WHERE l.log = lower(set_retention.log));
BEGIN
    IF shortest IS NULL THEN
        RAISE EXCEPTION 'unknown log "%"', log USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(l.log, ', ')) FROM freshness_internal.logs l);
    ELSIF keep IS NULL THEN
        DELETE FROM freshness.retention_edit e WHERE e.log = lower(set_retention.log);
    ELSIF freshness_internal.duration(keep, 'retention') < shortest THEN
        RAISE EXCEPTION 'retention "%" is too short for log "%"', keep, log
            USING ERRCODE = 'invalid_parameter_value', HINT = format('Keep at least %s.', shortest);
    ELSE
        INSERT INTO freshness.retention_edit VALUES (lower(log), keep)
        ON CONFLICT ON CONSTRAINT retention_edit_pkey DO UPDATE SET keep = excluded.keep;
    END IF;
END
$$;
COMMENT ON FUNCTION freshness.set_retention IS 'sets how long maintain keeps a log; NULL restores the default';

CREATE FUNCTION freshness_internal.prune(log text, at timestamptz) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry record;
    pruned bigint;
BEGIN
    SELECT l.relation, l.time_column, r.keep INTO entry
    FROM freshness_internal.logs l JOIN freshness.retention r USING (log) WHERE l.log = prune.log;
    IF log = 'changes' THEN
        RETURN freshness_internal.prune_changes(at - freshness_internal.duration(entry.keep, 'retention'), 2000000000);
    END IF;
    EXECUTE format('DELETE FROM freshness.%I t WHERE t.%I < $1 AND %s', entry.relation, entry.time_column, CASE log
        -- The baseline of an open alarm stays, however old.
        WHEN 'feeds' THEN '(guard_id, source) IN (SELECT guard_id, source FROM freshness.feed) AND NOT EXISTS (
            SELECT FROM freshness.alarm_episode e WHERE (e.guard_id, e.source) = (t.guard_id, t.source)
            AND e.cleared_at = ''infinity'' AND t.slot BETWEEN freshness_internal.baseline_start(e.since, NULL) AND e.raised_at)'
        WHEN 'snapshots' THEN 'NOT EXISTS (
            SELECT FROM freshness.alarm_episode e WHERE (e.guard_id, e.source) = (t.guard_id, freshness_internal.source_key(t.source))
            AND e.alarm ~ ''snapshot'' AND e.cleared_at = ''infinity'' AND t.at <= e.raised_at)'
        ELSE 'true' END)
    USING at - freshness_internal.duration(entry.keep, 'retention');
    GET DIAGNOSTICS pruned = ROW_COUNT;
    RETURN pruned;
END
$$;
COMMENT ON FUNCTION freshness_internal.prune IS 'internal: deletes what a log holds past its retention';

REVOKE ALL ON FUNCTION freshness_internal.prune FROM PUBLIC;
SELECT freshness_internal.reserve('policy', 'FUNCTION freshness.set_retention');
