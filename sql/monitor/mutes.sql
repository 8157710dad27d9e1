-- Hiding alarms.

CREATE VIEW freshness_internal.alarm_subjects AS
WITH thing (alarms, guard_id, source, part) AS (
    SELECT '{silence,stale_writes,clamps,pipeline_lag,only_304s,snapshot_refused,snapshot_overdue,round_snapshot}'::text[],
           g.guard_id, f.source, ''
    FROM freshness.guards g LEFT JOIN (
        SELECT guard_id, source FROM freshness.feed
        UNION SELECT k.guard_id, freshness_internal.source_key(w.source) FROM freshness.node_write_stats w JOIN freshness.guard_claim k USING (target)
        UNION SELECT guard_id, freshness_internal.source_key(source) FROM freshness.snapshot_entry WHERE refusal IS NOT NULL) f USING (guard_id)
    UNION ALL
    SELECT k.alarms, a.guard_id, a.source, k.part
    FROM (SELECT DISTINCT guard_id, source, field_class, stratum FROM freshness.audit_entry
          WHERE at > statement_timestamp() - interval '7 days') a,
    LATERAL (VALUES ('{drift}'::text[], a.field_class || ', ' || a.stratum), ('{loss,transform}', a.field_class)) k (alarms, part)
    UNION ALL
    SELECT DISTINCT '{budget_violations}'::text[], NULL::bigint, source, field_class || ' for ' || decision
    FROM (SELECT field_class, decision, source FROM freshness.read_slot WHERE slot > statement_timestamp() - interval '7 days'
          UNION ALL SELECT field_class, decision, source FROM freshness.read_entry) r
    UNION ALL
    SELECT '{breaker_open,source_paused,workers_stopped,leases_lapsing,allowance,only_304s}', NULL, freshness_internal.source_key(name), '' FROM freshness.queue_source
    UNION ALL
    SELECT '{requests_failing,broken_endpoint}', guard_id, freshness_internal.source_key(source_value), '' FROM freshness.endpoint
    UNION ALL
    SELECT '{open_gap}', NULL, freshness_internal.source_key(stream), '' FROM freshness.stream
    UNION ALL
    SELECT '{watermark_stalled}', guard_id, freshness_internal.source_key(source), '' FROM freshness.watermark
    UNION ALL
    SELECT '{broken_guard,unwatched}', guard_id, '', '' FROM freshness.guards
    UNION ALL
    SELECT '{maintenance}', NULL, '', 'maintain'
    UNION ALL
    SELECT DISTINCT ARRAY[alarm], guard_id, source, part FROM freshness.alarm_episode)
SELECT unnest(t.alarms) AS alarm, freshness_internal.subject(g.target, t.source, t.part) AS subject
FROM thing t LEFT JOIN freshness.guards g USING (guard_id) WHERE t.guard_id IS NULL OR g.guard_id IS NOT NULL;
COMMENT ON VIEW freshness_internal.alarm_subjects IS 'internal: what each alarm could be about, or has been';

CREATE VIEW freshness.muted_alarms AS
SELECT alarm, nullif(subject, '') AS subject, nullif(until, 'infinity') AS until,
       subject = '' OR (alarm, subject) IN (TABLE freshness_internal.alarm_subjects) AS known
FROM freshness.alarm_mute WHERE until > statement_timestamp();
COMMENT ON VIEW freshness.muted_alarms IS 'the mutes in force, and whether each names a subject that exists';

CREATE FUNCTION freshness.mute_alarm(alarm text, subject text DEFAULT NULL, until timestamptz DEFAULT 'infinity') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM freshness.alarm_kinds k WHERE k.alarm = lower(mute_alarm.alarm)) THEN
        RAISE EXCEPTION 'unknown alarm "%"', alarm USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(k.alarm, ', ' ORDER BY k.alarm)) FROM freshness.alarm_kinds k);
    ELSIF subject = '' THEN
        RAISE EXCEPTION 'subject "" is empty' USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass NULL to mute every subject.';
    END IF;
    alarm := lower(alarm);
    IF until <= statement_timestamp() AND subject IS NOT NULL
       AND EXISTS (SELECT FROM freshness.muted_alarms m WHERE m.alarm = mute_alarm.alarm AND m.subject IS NULL) THEN
        RAISE WARNING 'alarm "%" stays muted for "%"', alarm, subject USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = 'It is muted for every subject. Pass a NULL subject to end that.';
    -- Only a warning, since the subject may be yet to come. It lists none: this duty need not be allowed to see them.
    ELSIF subject IS NOT NULL AND (alarm, subject) NOT IN (TABLE freshness_internal.alarm_subjects) AND NOT EXISTS (
        SELECT FROM freshness.alarm_mute m
        WHERE (m.alarm, m.subject) = (mute_alarm.alarm, mute_alarm.subject) AND mute_alarm.until <= statement_timestamp()) THEN
        RAISE WARNING 'alarm "%" has no subject "%"', alarm, subject USING ERRCODE = 'undefined_object',
            DETAIL = 'The mute is kept, and hides nothing until there is one.',
            HINT = 'Spell the subject as freshness.alarms does. A feed is "schema.table / source".';
    END IF;
    INSERT INTO freshness.alarm_mute VALUES (alarm, coalesce(subject, ''), coalesce(until, 'infinity'))
    ON CONFLICT ON CONSTRAINT alarm_mute_pkey DO UPDATE SET until = excluded.until;
END
$$;
COMMENT ON FUNCTION freshness.mute_alarm IS 'hides an alarm, for one subject or for all, until a time; a past time shows it again';

SELECT freshness_internal.reserve('monitor', 'TABLE freshness.muted_alarms');
SELECT freshness_internal.reserve('policy', 'FUNCTION freshness.mute_alarm');
