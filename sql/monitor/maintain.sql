-- Each roll-up is one statement, so one snapshot: what it deletes is just what it adds, whatever commits meanwhile.
CREATE FUNCTION freshness_internal.roll_up_writes() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH taken AS MATERIALIZED (SELECT * FROM freshness_internal.take_counts(2000000000)),
    pending AS (
        SELECT guard_id, freshness_internal.slot_of(at) AS slot, max(at), max(at) FILTER (WHERE changed > 0),
               sum(writes::float8) AS writes, sum(changed::float8), sum(confirmed::float8), sum((stale + conflict + future)::float8),
               sum(clamped::float8), sum(lagged::float8), sum(lag), freshness_internal.source_key(source) COLLATE "C" AS source
        FROM taken,
        LATERAL (SELECT inserted + updated + deleted + revived + confirmed + duplicate + stale + conflict + future + mismatch) w (writes)
        WHERE writes + repaired > 0 GROUP BY 1, 2, 12),
    slots AS (
        INSERT INTO freshness.feed_slot AS s TABLE pending
        ON CONFLICT (guard_id, source, slot) DO UPDATE
        SET last_write = greatest(s.last_write, excluded.last_write), last_change = greatest(s.last_change, excluded.last_change),
            writes = s.writes + excluded.writes, changed = s.changed + excluded.changed,
            confirmed = s.confirmed + excluded.confirmed, dropped = s.dropped + excluded.dropped,
            clamped = s.clamped + excluded.clamped, lagged = s.lagged + excluded.lagged, lag = s.lag + excluded.lag),
    feeds AS (
        INSERT INTO freshness.feed AS f SELECT guard_id, source, min(slot) FROM pending GROUP BY 1, 2
        ON CONFLICT (guard_id, source) DO UPDATE SET first_seen = excluded.first_seen WHERE excluded.first_seen < f.first_seen)
    SELECT coalesce(sum(writes), 0)::bigint FROM pending
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_writes IS 'internal: adds write_count to the feeds'' slots, and leaves its sums';

CREATE FUNCTION freshness_internal.roll_up_reads() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH slots AS (
        INSERT INTO freshness.read_slot AS s TABLE freshness_internal.pending_reads
        ON CONFLICT (field_class, decision, slot, source) DO UPDATE
        SET reads = s.reads + excluded.reads, samples = s.samples + excluded.samples,
            violations = s.violations + excluded.violations, min_budget = least(s.min_budget, excluded.min_budget),
            max_budget = greatest(s.max_budget, excluded.max_budget),
            summary = (SELECT freshness.rollup(part) FROM unnest(ARRAY[s.summary, excluded.summary]) part)),
    taken AS (DELETE FROM freshness.read_entry RETURNING 1)
    SELECT count(*) FROM taken
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_reads IS 'internal: moves sampled reads into their slots';

CREATE FUNCTION freshness_internal.live_sources(target regclass) RETURNS text[]
AS 'MODULE_PATHNAME', 'live_sources_wrapper' LANGUAGE c STABLE STRICT COST 1000000;
COMMENT ON FUNCTION freshness_internal.live_sources IS 'internal: the sources of a table''s live rows, read as its owner';

-- A source whose rows are older than the guard, and which never writes again, would otherwise not be known to exist.
CREATE FUNCTION freshness_internal.list_sources(target regclass) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH guard AS (SELECT * FROM freshness_internal.guard_of(target)),
    listed AS (INSERT INTO freshness.listed_guard SELECT guard_id FROM guard),
    added AS (
        INSERT INTO freshness.feed
        SELECT guard_id, freshness_internal.source_key(source), since FROM guard, unnest(freshness_internal.live_sources(target)) source
        ON CONFLICT DO NOTHING RETURNING 1)
    SELECT count(*) FROM added
$$;
COMMENT ON FUNCTION freshness_internal.list_sources IS 'internal: adds the sources in a newly guarded table to the feeds';

CREATE FUNCTION freshness_internal.note_alarms(at timestamptz) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH found AS MATERIALIZED (SELECT * FROM freshness_internal.symptoms(at) WHERE alarm <> 'maintenance'),
    cleared AS (
        UPDATE freshness.alarm_episode e SET cleared_at = at
        WHERE cleared_at = 'infinity' AND raised_at <= at AND (alarm, coalesce(guard_id, 0), source, part) NOT IN (
            SELECT alarm, coalesce(guard_id, 0), source, part FROM found)),
    raised AS (
        INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, problem)
        SELECT alarm, guard_id, source, part, since, at, problem FROM found
        WHERE (alarm, coalesce(guard_id, 0), source, part) NOT IN (
            SELECT alarm, coalesce(guard_id, 0), source, part FROM freshness.alarm_episode WHERE cleared_at > at))
    SELECT count(*) FROM found
$$;
COMMENT ON FUNCTION freshness_internal.note_alarms IS 'internal: opens an episode for each new alarm, and closes those that are over';

CREATE FUNCTION freshness.maintain(at timestamptz DEFAULT NULL)
RETURNS TABLE (step text, subject text, rows bigint, problem text)
LANGUAGE plpgsql SECURITY DEFINER COST 1000000 ROWS 20
SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    problems text[] := '{}';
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

    -- The queue comes last: the items that it locks stay locked until the commit.
    FOR step, subject IN
        -- A broken guard has its own alarm, and a temporary table is not ours to read.
        WITH sound AS (SELECT g.* FROM freshness.guards g JOIN pg_class c ON c.oid = g.target
                       WHERE g.problem IS NULL AND c.relpersistence <> 't' AND NOT freshness_internal.is_distributed(g.target))
        SELECT s.step, s.subject FROM (
            VALUES (1, 'forget', 'dropped guards'), (2, 'roll up', 'writes'), (2, 'roll up', 'reads'), (4, 'note', 'alarms')
            UNION ALL
            SELECT 3, 'list sources', g.target::text FROM sound g
            WHERE g.guard_id NOT IN (SELECT guard_id FROM freshness.listed_guard)
            UNION ALL
            SELECT 5, 'prune', log FROM freshness_internal.logs
            UNION ALL
            SELECT 6, 'learn', g.target::text FROM sound g LEFT JOIN freshness.learning u USING (guard_id)
            WHERE g.log_changes AND (u.learnt_at BETWEEN at - interval '55 minutes' AND at) IS NOT TRUE
            UNION ALL
            SELECT 7, 'replan', s.source COLLATE "default" FROM freshness.sources s
            WHERE (s.planned_at BETWEEN at - interval '1 hour' AND at) IS NOT TRUE
            UNION ALL
            SELECT 8, 'refresh', 'overdue reads' WHERE EXISTS (SELECT FROM freshness.queue_class) AND (
                EXISTS (SELECT FROM freshness.demand_entry d WHERE d.is_overdue)
                OR EXISTS (SELECT FROM freshness.demand_total d WHERE d.overdue_at >= at - interval '1 hour'))
        ) s (turn, step, subject) ORDER BY s.turn, s.subject
    LOOP
        rows := NULL;
        problem := NULL;
        -- One step's failure must not stop the others.
        BEGIN
            CASE step
            WHEN 'forget' THEN PERFORM freshness_internal.forget_orphans();
            WHEN 'roll up' THEN
                IF subject = 'reads' THEN
                    PERFORM freshness_internal.roll_up_demand(at);
                    rows := freshness_internal.roll_up_reads();
                ELSE
                    rows := freshness_internal.roll_up_writes();
                END IF;
            WHEN 'list sources' THEN rows := freshness_internal.list_sources(subject::regclass);
            WHEN 'note' THEN rows := freshness_internal.note_alarms(at);
            WHEN 'prune' THEN rows := freshness_internal.prune(subject, at);
            WHEN 'learn' THEN
                -- Pruned days would pass for days without a change.
                rows := freshness.learn(subject::regclass, least(r.keep, '28 days'), at) FROM freshness.retention r WHERE r.log = 'changes';
            WHEN 'replan' THEN rows := freshness.replan(subject, at);
            WHEN 'refresh' THEN rows := freshness_internal.refresh_overdue(at);
            END CASE;
        EXCEPTION WHEN OTHERS THEN
            problem := SQLERRM;
            problems := problems || format('%s %s: %s', step, subject, problem);
            RAISE WARNING 'maintain failed to % %: %', step, subject, problem;
        END;
        RETURN NEXT;
    END LOOP;
    DELETE FROM freshness.maintenance_run m WHERE m.at = maintain.at;
    INSERT INTO freshness.maintenance_run VALUES (at, problems);
END
$$;
COMMENT ON FUNCTION freshness.maintain IS 'rolls up, notes alarms, prunes, learns and replans; run it every five minutes';

CREATE FUNCTION freshness.forget_feed(target regclass, source text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard bigint := (freshness_internal.guard_of(target)).guard_id;
    name  text := freshness_internal.source_key(source);
    last_snapshot timestamptz := (
        SELECT max(e.at) FROM freshness.snapshot_entry e WHERE (e.guard_id, freshness_internal.source_key(e.source)) = (guard, name));
BEGIN
    LOCK freshness.maintenance_lock IN EXCLUSIVE MODE;
    PERFORM freshness_internal.roll_up_writes();
    DELETE FROM freshness.watermark w WHERE (w.guard_id, w.source) = (guard, coalesce(forget_feed.source, ''));
    DELETE FROM freshness.feed_slot s WHERE (s.guard_id, s.source) = (guard, name);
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

REVOKE ALL ON FUNCTION freshness_internal.roll_up_writes, freshness_internal.roll_up_reads, freshness_internal.list_sources, freshness_internal.note_alarms,
    freshness_internal.live_sources FROM PUBLIC;
SELECT freshness_internal.reserve('policy', 'FUNCTION freshness.maintain', 'FUNCTION freshness.forget_feed');
