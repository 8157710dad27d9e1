CREATE FUNCTION freshness_internal.run_steps(at timestamptz) RETURNS TABLE (step text, subject text, rows bigint, problem text)
AS 'MODULE_PATHNAME', 'run_steps_wrapper' LANGUAGE c STRICT COST 1000000 ROWS 20;
COMMENT ON FUNCTION freshness_internal.run_steps IS 'internal: shares one call''s time among the steps that are due';

-- lock_timeout is well under deadlock_timeout, so in a deadlock it is maintain that gives way.
CREATE FUNCTION freshness.maintain(at timestamptz DEFAULT NULL)
RETURNS TABLE (step text, subject text, rows bigint, problem text)
LANGUAGE plpgsql SECURITY DEFINER COST 1000000 ROWS 20
SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '100ms' AS $$
BEGIN
    at := freshness_internal.instant(at, clock_timestamp());
    IF at > clock_timestamp() + interval '1 minute' THEN
        RAISE EXCEPTION 'cannot maintain as of %, which is in the future', at
            USING ERRCODE = 'invalid_parameter_value', DETAIL = 'It would prune records that are still wanted.',
                  HINT = 'Leave it out to use the clock. To look ahead, use freshness.alarms_at.';
    END IF;
    BEGIN
        LOCK freshness.maintenance_lock IN EXCLUSIVE MODE NOWAIT;
    EXCEPTION WHEN lock_not_available THEN
        RETURN QUERY VALUES ('skip', 'another maintain is running', NULL::bigint, NULL::text);
        RETURN;
    END;
    RETURN QUERY SELECT * FROM freshness_internal.run_steps(at);
END
$$;
COMMENT ON FUNCTION freshness.maintain IS 'does a bounded share of the upkeep: rolls up, notes alarms, prunes, learns and replans; run it every five minutes';

CREATE FUNCTION freshness.forget_feed(target regclass, source text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard bigint := (freshness_internal.guard_of(target)).guard_id;
    name  text := freshness_internal.source_key(source);
    last_snapshot timestamptz := (
        SELECT max(e.at) FROM freshness.snapshot_entry e WHERE (e.guard_id, freshness_internal.source_key(e.source)) = (guard, name));
BEGIN
    LOCK freshness.maintenance_lock IN EXCLUSIVE MODE;
    WHILE NOT (freshness_internal.roll_up_writes(50000)).is_done LOOP
    END LOOP;
    DELETE FROM freshness.watermark w WHERE (w.guard_id, w.source) = (guard, coalesce(forget_feed.source, ''));
    DELETE FROM freshness.feed_slot s WHERE (s.guard_id, s.source) = (guard, name);
    DELETE FROM freshness.feed_week w WHERE (w.guard_id, w.source) = (guard, name);
    UPDATE freshness.alarm_episode e SET cleared_at = e.raised_at
    WHERE (e.guard_id, e.source) = (guard, name) AND e.cleared_at = 'infinity';
    DELETE FROM freshness.feed f WHERE (f.guard_id, f.source) = (guard, name);
    IF NOT FOUND AND last_snapshot IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO freshness.forgotten_feed VALUES (guard, name, coalesce(last_snapshot, '-infinity'))
    ON CONFLICT ON CONSTRAINT forgotten_feed_pkey DO UPDATE SET last_snapshot = excluded.last_snapshot;
    RETURN true;
END
$$;
COMMENT ON FUNCTION freshness.forget_feed IS 'forgets a feed''s rhythm and snapshots, when it is retired or has changed for good; false if there was none';

REVOKE ALL ON FUNCTION freshness_internal.run_steps FROM PUBLIC;
SELECT freshness_internal.reserve('policy', 'FUNCTION freshness.maintain', 'FUNCTION freshness.forget_feed');
