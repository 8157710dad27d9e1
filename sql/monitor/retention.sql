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

CREATE FUNCTION freshness_internal.delete_some(relation regclass, condition text, before timestamptz, most integer) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deleted integer;
BEGIN
    EXECUTE format('DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT t.ctid FROM %1$s t WHERE %2$s LIMIT $2))', relation, condition)
    USING before, most;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END
$$;
COMMENT ON FUNCTION freshness_internal.delete_some IS 'internal: deletes at most so many rows t that meet a condition, in which $1 is before';

-- Each feed's slots are found by its own part of the index. These stay, however old: those not yet packed, the baseline
-- of an open alarm, and the weeks that show a slow feed's cadence.
CREATE FUNCTION freshness_internal.prune_feeds(before timestamptz, most integer) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH slots AS (
        DELETE FROM freshness.feed_slot WHERE ctid = ANY (ARRAY(
            SELECT s.ctid FROM freshness.feed f, LATERAL (
                SELECT s.ctid FROM freshness.feed_slot s
                WHERE (s.guard_id, s.source) = (f.guard_id, f.source) AND s.slot < least(before, f.unpacked_from) AND NOT EXISTS (
                    SELECT FROM freshness.alarm_episode e
                    WHERE (coalesce(e.guard_id, 0), e.source) = (f.guard_id, f.source) AND e.cleared_at = 'infinity'
                      AND s.slot BETWEEN freshness_internal.baseline_start(e.since, NULL) AND e.raised_at) OFFSET 0) s
            LIMIT most)) RETURNING 1),
    weeks AS (
        DELETE FROM freshness.feed_week WHERE ctid = ANY (ARRAY(
            SELECT w.ctid FROM freshness.feed f,
            LATERAL (SELECT w.ctid FROM freshness.feed_week w
                     WHERE (w.guard_id, w.source) = (f.guard_id, f.source) AND w.week < least(before, (
                         SELECT min(o.since) FROM freshness.alarm_episode o
                         WHERE (coalesce(o.guard_id, 0), o.source, o.alarm) = (f.guard_id, f.source, 'silence') AND o.cleared_at = 'infinity'))
                     ORDER BY w.week DESC OFFSET freshness_internal.evidence_weeks()) w
            LIMIT most)) RETURNING 1)
    SELECT (SELECT count(*) FROM slots) + (SELECT count(*) FROM weeks)
$$;
COMMENT ON FUNCTION freshness_internal.prune_feeds IS 'internal: deletes some of the feeds'' old counts';

CREATE FUNCTION freshness_internal.prune(log text, at timestamptz, most integer) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry  record;
    pruned bigint := 0;
BEGIN
    SELECT l.relation, l.time_column, at - freshness_internal.duration(r.keep, 'retention') AS before INTO entry
    FROM freshness_internal.logs l JOIN freshness.retention r USING (log) WHERE l.log = prune.log;
    IF log = 'changes' THEN
        RETURN freshness_internal.prune_changes(entry.before, most);
    ELSIF log = 'feeds' THEN
        RETURN freshness_internal.prune_feeds(entry.before, most);
    ELSIF log = 'reads' THEN
        -- A key's demand has faded to a thousandth within a week.
        pruned := freshness_internal.delete_some('freshness.demand_total', 'read_at < $1', at - interval '7 days', most);
    ELSIF log = 'rejected_writes' THEN
        pruned := freshness_internal.delete_some('freshness.unlogged_edit', 't.at < (SELECT max(e.at) FROM freshness.unlogged_edit e
            WHERE (e.guard_id, e.column_name) = (t.guard_id, t.column_name))', NULL, most);
    END IF;
    RETURN pruned + freshness_internal.delete_some(
        format('freshness.%I', entry.relation)::regclass,
        format('t.%I < $1', entry.time_column)
        -- Naming the guards lets an index find the old entries.
        || CASE WHEN log IN ('rejected_writes', 'repairs', 'snapshots')
                THEN ' AND guard_id = ANY (ARRAY(SELECT guard_id FROM freshness.guard_claim))' ELSE '' END
        || CASE log WHEN 'snapshots' THEN ' AND NOT EXISTS (
            SELECT FROM freshness.alarm_episode e WHERE (e.guard_id, e.source) = (t.guard_id, freshness_internal.source_key(t.source))
            AND e.alarm ~ ''snapshot'' AND e.cleared_at = ''infinity'' AND t.at <= e.raised_at)' ELSE '' END,
        entry.before, most);
END
$$;
COMMENT ON FUNCTION freshness_internal.prune IS 'internal: deletes some of what a log holds past its retention; under most if that was all';

REVOKE ALL ON FUNCTION freshness_internal.prune FROM PUBLIC;
REVOKE ALL ON FUNCTION freshness_internal.delete_some, freshness_internal.prune_feeds FROM PUBLIC;
SELECT freshness_internal.reserve('policy', 'FUNCTION freshness.set_retention');
