CREATE INDEX snapshot_entry_feed ON freshness.snapshot_entry (guard_id, source, at);
CREATE INDEX snapshot_entry_refused ON freshness.snapshot_entry (at) WHERE refusal IS NOT NULL;

CREATE FUNCTION freshness_internal.promoted_snapshots(guard_id bigint, source text, since timestamptz, until timestamptz, most integer)
RETURNS SETOF freshness.snapshot_entry
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    (SELECT * FROM freshness.snapshot_entry e
     WHERE e.guard_id = $1 AND e.source = $2 COLLATE "default" AND e.at BETWEEN since AND until AND e.refusal IS NULL
     ORDER BY e.at DESC LIMIT most)
    UNION ALL
    (SELECT * FROM freshness.snapshot_entry e
     WHERE e.guard_id = $1 AND e.source IS NULL AND $2 = '' AND e.at BETWEEN since AND until AND e.refusal IS NULL
     ORDER BY e.source DESC, e.at DESC LIMIT most);
END;
COMMENT ON FUNCTION freshness_internal.promoted_snapshots IS 'internal: a feed''s latest promoted snapshots in a period';

CREATE FUNCTION freshness_internal.snapshots_around(guard_id bigint, source text, instant timestamptz)
RETURNS TABLE (before timestamptz, after timestamptz)
LANGUAGE sql STABLE STRICT PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT (SELECT max(p.at) FROM freshness_internal.promoted_snapshots($1, $2, '-infinity', instant - interval '1 microsecond', 1) p),
           coalesce((SELECT e.at FROM freshness.snapshot_entry e
                     WHERE e.guard_id = $1 AND e.source = $2 COLLATE "default" AND e.at >= instant AND e.refusal IS NULL
                     ORDER BY e.at LIMIT 1),
                    (SELECT e.at FROM freshness.snapshot_entry e
                     WHERE e.guard_id = $1 AND e.source IS NULL AND $2 = '' AND e.at >= instant AND e.refusal IS NULL
                     ORDER BY e.source, e.at LIMIT 1));
END;
COMMENT ON FUNCTION freshness_internal.snapshots_around IS 'internal: a feed''s last promoted snapshot before an instant, and its next';

CREATE FUNCTION freshness_internal.snapshot_last_week(times timestamptz[], at timestamptz) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snapshot_last_week_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.snapshot_last_week IS 'internal: if a snapshot is late, an instant that the same pause would have held last week';

CREATE FUNCTION freshness_internal.check_snapshots(
    times timestamptz[], rows bigint, live_rows bigint, paused_at timestamptz, resumed_at timestamptz, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_snapshots_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_snapshots IS 'internal: a feed''s latest snapshot, if it is round or the next is overdue';

CREATE FUNCTION freshness_internal.snapshot_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH feed AS (
        SELECT h.guard_id, h.source, s.*
        FROM freshness.snapshot_horizon h
        LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (h.guard_id, freshness_internal.source_key(h.source)),
        LATERAL (SELECT array_agg(p.at ORDER BY p.at DESC), (array_agg(p.rows ORDER BY p.at DESC))[1],
                        (array_agg(p.live_rows ORDER BY p.at DESC))[1]
                 FROM freshness_internal.promoted_snapshots(h.guard_id, h.source, '-infinity', $1, 21) p
                 WHERE p.at > coalesce(o.last_snapshot, '-infinity')) s (times, rows, live_rows)
        WHERE s.times IS NOT NULL)
    SELECT 'snapshot_refused', r.guard_id, freshness_internal.source_key(r.source), '', min(r.at),
           'The latest snapshot was refused: ' || rtrim((array_agg(r.refusal ORDER BY r.at DESC))[1], '.') || '.'
    FROM freshness.snapshot_entry r LEFT JOIN feed f ON (f.guard_id, f.source) = (r.guard_id, coalesce(r.source, ''))
    LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (r.guard_id, freshness_internal.source_key(r.source))
    WHERE r.refusal IS NOT NULL AND r.at <= $1 AND r.at > greatest(f.times[1], o.last_snapshot, '-infinity')
    GROUP BY 2, 3
    UNION ALL
    SELECT c.alarm, f.guard_id, freshness_internal.source_key(f.source), '', c.since, c.problem
    FROM feed f, LATERAL freshness_internal.snapshot_last_week(f.times, $1) last_week
    LEFT JOIN LATERAL freshness_internal.snapshots_around(f.guard_id, f.source, last_week) w ON true,
    LATERAL freshness_internal.check_snapshots(f.times, f.rows, f.live_rows, w.before, w.after, $1) c
    -- The queue keeps no timetable for a listing, and has its own alarms.
    WHERE c.alarm <> 'snapshot_overdue'
       OR NOT EXISTS (SELECT FROM freshness.endpoint e WHERE (e.guard_id, e.source_value, e.key_columns) = (f.guard_id, f.source, '{}'))
$$;
COMMENT ON FUNCTION freshness_internal.snapshot_symptoms IS 'internal: the checks on refused, round and overdue snapshots';

REVOKE ALL ON FUNCTION freshness_internal.snapshot_last_week, freshness_internal.check_snapshots FROM PUBLIC;
