-- The steps of maintain. To add one, list it in due_steps and run it in run_step.

CREATE FUNCTION freshness_internal.forget_dropped(size integer, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped bigint[] := ARRAY(SELECT guard_id FROM freshness.guard_claim EXCEPT SELECT guard_id FROM freshness_internal.live_claims);
    records regclass;
BEGIN
    -- The bulk goes first, a share at a time. Until the claim goes, the rest is known to be a dropped table's.
    FOR records IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'guard_id'
        WHERE dropped <> '{}' AND c.relnamespace = 'freshness'::regnamespace AND c.relkind = 'r'
          AND c.relname NOT IN ('guard_claim', 'log_layout', 'endpoint')
    LOOP
        size := size - freshness_internal.delete_some(records, format('guard_id = ANY (%L)', dropped), NULL, size);
        EXIT WHEN size = 0;
    END LOOP;
    is_done := size > 0;
    IF is_done THEN
        PERFORM freshness_internal.forget_orphans();
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.forget_dropped IS 'internal: deletes the records of dropped tables';

CREATE FUNCTION freshness_internal.sources_in_pages(target regclass, first bigint, "end" bigint) RETURNS text[]
AS 'MODULE_PATHNAME', 'sources_in_pages_wrapper' LANGUAGE c STABLE STRICT COST 1000000;
COMMENT ON FUNCTION freshness_internal.sources_in_pages IS 'internal: the sources of some of a table''s live rows, read as its owner';

-- A source whose rows are older than the guard, and which never writes again, would otherwise not be known to exist.
CREATE FUNCTION freshness_internal.list_sources(target regclass, size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard freshness.guards := freshness_internal.guard_of(target);
    first bigint := coalesce((SELECT l.next_page FROM freshness.listed_guard l WHERE l.guard_id = guard.guard_id), 0);
    pages bigint[] := ARRAY(SELECT pg_relation_size(p) / current_setting('block_size')::integer FROM freshness_internal.with_partitions(target) p);
    next  bigint := first + greatest(size / 10 / cardinality(pages), 1);
BEGIN
    INSERT INTO freshness.feed
    SELECT guard.guard_id, freshness_internal.source_key(source), guard.since
    FROM unnest(freshness_internal.sources_in_pages(target, first, next)) source
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS rows = ROW_COUNT;
    is_done := guard.source_column IS NULL OR next >= ALL (pages);
    INSERT INTO freshness.listed_guard VALUES (guard.guard_id, CASE WHEN NOT is_done THEN next END)
    ON CONFLICT (guard_id) DO UPDATE SET next_page = excluded.next_page;
END
$$;
COMMENT ON FUNCTION freshness_internal.list_sources IS 'internal: adds the sources in a newly guarded table to the feeds';

CREATE FUNCTION freshness_internal.is_of_feed(e freshness.alarm_episode) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN e.guard_id IS NOT NULL AND e.alarm IN ('silence', 'only_304s', 'stale_writes', 'clamps', 'pipeline_lag');
COMMENT ON FUNCTION freshness_internal.is_of_feed IS 'internal: whether an episode is of an alarm that symptoms_of raises';

-- checked has the open episodes whose checks were made; the others are left as they are.
CREATE FUNCTION freshness_internal.note_symptoms(found freshness_internal.symptom[], checked bigint[], at timestamptz) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE freshness.alarm_episode e SET cleared_at = at
    WHERE episode_id = ANY (checked) AND raised_at <= at AND (alarm, coalesce(guard_id, 0), source, part) NOT IN (
        SELECT alarm, coalesce(guard_id, 0), source, part FROM unnest(found));
    INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, problem)
    SELECT alarm, guard_id, source, part, since, at, problem FROM unnest(found)
    WHERE (alarm, coalesce(guard_id, 0), source, part) NOT IN (
        SELECT alarm, coalesce(guard_id, 0), source, part FROM freshness.alarm_episode WHERE cleared_at > at);
    SELECT cardinality(found);
$$;
COMMENT ON FUNCTION freshness_internal.note_symptoms IS 'internal: opens an episode for each new alarm, and closes those that are over';

-- A share takes the next feeds in order. The last share makes the other checks too.
CREATE FUNCTION freshness_internal.note_alarms(at timestamptz, size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    checked timestamptz := (SELECT m.checked_at FROM freshness_internal.last_checked(at) m);
    after   freshness.noted_feed;
    feeds   freshness_internal.known_feed[];
    last    freshness_internal.known_feed;
BEGIN
    DELETE FROM freshness.noted_feed RETURNING * INTO after;
    feeds := ARRAY(SELECT f FROM freshness_internal.known_feeds(at) f
                   WHERE ((f.guard_id, f.source) > (after.guard_id, after.source)) IS NOT FALSE
                   ORDER BY f.guard_id, f.source LIMIT size / 100);
    is_done := cardinality(feeds) < size / 100;
    IF NOT is_done THEN
        last := feeds[cardinality(feeds)];
        INSERT INTO freshness.noted_feed VALUES (last.guard_id, last.source);
    END IF;

    -- No silence is over within half an hour.
    IF checked < at - interval '30 minutes' THEN
        INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, cleared_at, problem)
        SELECT 'silence', f.guard_id, f.source, '', p.*
        FROM unnest(feeds) f, LATERAL freshness_internal.feed_history(f, checked, at) h, LATERAL freshness_internal.passed_silences(h, checked) p;
    END IF;
    rows := freshness_internal.note_symptoms(
        ARRAY(SELECT (c.alarm, f.guard_id, f.source, '', c.since, c.problem)::freshness_internal.symptom
              FROM unnest(feeds) f, LATERAL freshness_internal.symptoms_of(f, checked, at) c),
        ARRAY(SELECT e.episode_id FROM freshness.alarm_episode e
              WHERE e.cleared_at = 'infinity' AND freshness_internal.is_of_feed(e)
                AND ((e.guard_id, e.source) > (after.guard_id, after.source)) IS NOT FALSE
                AND ((e.guard_id, e.source) <= (last.guard_id, last.source)) IS NOT FALSE), at);
    IF is_done THEN
        rows := rows + freshness_internal.note_symptoms(
            ARRAY(SELECT s FROM freshness_internal.other_symptoms(at) s
                  WHERE s.guard_id IS NULL OR s.guard_id IN (SELECT g.guard_id FROM freshness.guards g)),
            ARRAY(SELECT e.episode_id FROM freshness.alarm_episode e WHERE e.cleared_at = 'infinity' AND NOT freshness_internal.is_of_feed(e)), at);
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.note_alarms IS 'internal: brings the episodes of alarm_history up to date';

-- The queue comes last: the items that it locks stay locked until the commit.
CREATE FUNCTION freshness_internal.due_steps(at timestamptz) RETURNS TABLE (turn integer, step text, subject text)
LANGUAGE sql STABLE ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
    -- A broken guard has its own alarm, and a temporary table is not ours to read.
    WITH sound AS (SELECT g.* FROM freshness.guards g JOIN pg_class c ON c.oid = g.target
                   WHERE g.problem IS NULL AND c.relpersistence <> 't' AND NOT freshness_internal.is_distributed(g.target))
    VALUES (1, 'forget', 'dropped guards'), (2, 'roll up', 'writes'), (2, 'roll up', 'reads'), (4, 'note', 'alarms')
    UNION ALL
    SELECT 3, 'list sources', g.target::text FROM sound g
    WHERE g.guard_id NOT IN (SELECT guard_id FROM freshness.listed_guard WHERE next_page IS NULL)
    UNION ALL
    SELECT 5, 'prune', log FROM freshness.retention
    UNION ALL
    SELECT 6, 'learn', g.target::text FROM sound g LEFT JOIN freshness.learning u USING (guard_id)
    WHERE g.log_changes AND (u.learnt_at BETWEEN at - interval '55 minutes' AND at AND u.history IS NOT NULL) IS NOT TRUE
       OR g.log_changes AND EXISTS (SELECT FROM freshness.unfinished_run r WHERE r.guard_id = g.guard_id)
    UNION ALL
    SELECT 7, 'follow', 'endpoints' WHERE EXISTS (SELECT FROM freshness.queue_class WHERE of_endpoint)
    UNION ALL
    SELECT 8, 'replan', s.name COLLATE "default" FROM freshness.queue_source s
    WHERE (s.planned_at BETWEEN at - interval '1 hour' AND at) IS NOT TRUE
       OR EXISTS (SELECT FROM freshness.unfinished_run r WHERE (r.guard_id, r.source_id) = (0, s.source_id))
    UNION ALL
    SELECT 9, 'refresh', 'overdue reads' WHERE EXISTS (SELECT FROM freshness.queue_class) AND (
        EXISTS (SELECT FROM freshness.demand_entry d WHERE d.is_overdue)
        OR EXISTS (SELECT FROM freshness.demand_total d WHERE d.overdue_at >= at - interval '1 hour'))
$$;
COMMENT ON FUNCTION freshness_internal.due_steps IS 'internal: what maintain has to do, and in which order';

-- A share takes about size rows, or stops at the deadline. One that takes twice as long is cancelled and undone.
CREATE FUNCTION freshness_internal.run_step(step text, subject text, at timestamptz, size integer, deadline timestamptz,
                                            OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    is_done := true;
    CASE step
    WHEN 'forget' THEN
        is_done := freshness_internal.forget_dropped(size);
    WHEN 'roll up' THEN
        IF subject = 'reads' THEN
            SELECT * INTO rows, is_done FROM freshness_internal.roll_up_reads(size);
            is_done := freshness_internal.roll_up_demand(size) AND is_done;
        ELSE
            SELECT * INTO rows, is_done FROM freshness_internal.roll_up_writes(size);
            is_done := freshness_internal.pack_feeds(size) AND is_done;
        END IF;
    WHEN 'list sources' THEN
        SELECT * INTO rows, is_done FROM freshness_internal.list_sources(subject::regclass, size);
    WHEN 'note' THEN
        SELECT * INTO rows, is_done FROM freshness_internal.note_alarms(at, size);
    WHEN 'prune' THEN
        rows := freshness_internal.prune(subject, at, size);
        is_done := rows < size;
    WHEN 'learn' THEN
        -- Pruned days would pass for days without a change.
        SELECT s.* INTO rows, is_done
        FROM freshness.retention r, freshness_internal.learn_share(subject::regclass, least(r.keep, '28 days'), at, deadline) s
        WHERE r.log = 'changes';
    WHEN 'follow' THEN
        rows := freshness_internal.follow_tables(at, size);
        is_done := rows < size;
    WHEN 'replan' THEN
        SELECT * INTO rows, is_done FROM freshness_internal.replan_share(subject, at, deadline);
    WHEN 'refresh' THEN
        rows := freshness_internal.refresh_overdue(at);
    END CASE;
END
$$;
COMMENT ON FUNCTION freshness_internal.run_step IS 'internal: does one share of a step, and says whether that was all';

REVOKE ALL ON FUNCTION freshness_internal.list_sources, freshness_internal.note_alarms FROM PUBLIC;
REVOKE ALL ON FUNCTION freshness_internal.forget_dropped, freshness_internal.sources_in_pages, freshness_internal.note_symptoms,
    freshness_internal.due_steps, freshness_internal.run_step FROM PUBLIC;
