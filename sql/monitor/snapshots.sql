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

CREATE FUNCTION freshness_internal.snapshot_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH feed AS (
        SELECT h.guard_id, h.source, s.*
        FROM freshness.snapshot_horizon h
        LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (h.guard_id, freshness_internal.source_key(h.source)),
        LATERAL (SELECT max(p.at), (array_agg(p.rows ORDER BY p.at DESC))[1], (array_agg(p.live_rows ORDER BY p.at DESC))[1],
                        count(p.gap), percentile_disc(0.5) WITHIN GROUP (ORDER BY p.gap DESC)
                 FROM (SELECT *, e.at - lag(e.at) OVER (ORDER BY e.at) AS gap
                       FROM freshness_internal.promoted_snapshots(h.guard_id, h.source, '-infinity', $1, 21) e
                       WHERE e.at > coalesce(o.last_snapshot, '-infinity')) p
                ) s (last, rows, live_rows, gaps, gap))
    SELECT 'snapshot_refused', r.guard_id, freshness_internal.source_key(r.source), '', min(r.at),
           'The latest snapshot was refused: ' || rtrim((array_agg(r.refusal ORDER BY r.at DESC))[1], '.') || '.'
    FROM freshness.snapshot_entry r LEFT JOIN feed f ON (f.guard_id, f.source) = (r.guard_id, coalesce(r.source, ''))
    LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (r.guard_id, freshness_internal.source_key(r.source))
    WHERE r.refusal IS NOT NULL AND r.at <= $1 AND r.at > greatest(f.last, o.last_snapshot, '-infinity')
    GROUP BY 2, 3
    UNION ALL
    -- Page sizes and export limits: thousands, and powers of two give or take a header. Hundreds, if the count fell.
    SELECT 'round_snapshot', guard_id, freshness_internal.source_key(source), '', last,
           format('The latest snapshot had exactly %s rows.', rows)
    FROM feed
    WHERE rows >= 1000 AND (rows % 1000 = 0 OR rows & (rows - 1) = 0 OR rows & (rows + 1) = 0)
       OR rows IN (100, 200, 250, 500) AND live_rows > rows
    UNION ALL
    -- A pause that came at the same time last week, such as a weekend's, is part of the timetable.
    SELECT 'snapshot_overdue', guard_id, freshness_internal.source_key(source), '', last + gap,
           format('The last snapshot came %s ago; they usually come every %s.', freshness_internal.spell(at - last), freshness_internal.spell(gap))
    FROM feed, LATERAL (SELECT greatest(gap / 2, '1 hour'), last - interval '168 hours') g (grace, week_before)
    WHERE gaps >= 2 AND at - last > gap + grace
      AND (NOT EXISTS (SELECT FROM freshness_internal.promoted_snapshots(guard_id, source, '-infinity', week_before + grace, 1))
           OR EXISTS (SELECT FROM freshness_internal.promoted_snapshots(
               guard_id, source, week_before + grace, at - interval '168 hours' - grace / 2, 1))
           OR at - last > interval '168 hours')
$$;
COMMENT ON FUNCTION freshness_internal.snapshot_symptoms IS 'internal: the checks on refused, round and overdue snapshots';
