CREATE FUNCTION freshness.mute_alarm(alarm text, subject text DEFAULT NULL, until timestamptz DEFAULT 'infinity') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM freshness.alarm_kinds k WHERE k.alarm = lower(mute_alarm.alarm)) THEN
        RAISE EXCEPTION 'unknown alarm "%"', alarm USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(k.alarm, ', ' ORDER BY k.alarm)) FROM freshness.alarm_kinds k);
    END IF;
    INSERT INTO freshness.alarm_mute VALUES (lower(alarm), coalesce(subject, ''), coalesce(until, 'infinity'))
    ON CONFLICT ON CONSTRAINT alarm_mute_pkey DO UPDATE SET until = excluded.until;
END
$$;
COMMENT ON FUNCTION freshness.mute_alarm IS 'hides an alarm, for one subject or for all, until a time; a past time shows it again';

CREATE VIEW freshness.muted_alarms AS
SELECT alarm, nullif(subject, '') AS subject, nullif(until, 'infinity') AS until
FROM freshness.alarm_mute WHERE until > statement_timestamp();
COMMENT ON VIEW freshness.muted_alarms IS 'the alarms that are hidden now';

SELECT freshness.reserve('monitor', 'TABLE freshness.muted_alarms');
SELECT freshness.reserve('policy', 'FUNCTION freshness.mute_alarm');
