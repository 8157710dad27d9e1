-- The checks on the queue's sources. They read its present state, whatever the time asked for.

CREATE FUNCTION freshness_internal.unclaimed_since(source text, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s        freshness.queue_source := (SELECT q FROM freshness.queue_source q WHERE q.name = source);
    g        freshness.queue_gate := (SELECT q FROM freshness.queue_gate q WHERE q.source_id = s.source_id);
    -- A worker may wake only once an hour, unless max_interval says that it must not.
    deadline timestamptz := at - least(greatest(s.max_interval, '10 minutes'), '90 minutes');
    -- The dearest request, and the tokens that a claim of it needs.
    cost     float8 := greatest(1, (SELECT max(value::float8) FROM jsonb_each(s.costs)));
    needed   float8 := least(s.burst, cost + s.reserve * s.burst);
    refill   interval := make_interval(secs => least(needed / s.requests_per_second, 1e9));
    since    timestamptz := (freshness_internal.incidents('workers_stopped', NULL, freshness_internal.source_key(source), '', at)).open_since;
BEGIN
    -- Only a worker ends an open alarm: replan puts overdue items off, and midnight or a new setting mends nothing.
    IF g.claimed_at <= since THEN
        RETURN since;
    END IF;

    SELECT a.due_at INTO since FROM freshness.queue_agenda a
    WHERE a.source_id = s.source_id AND a.due_at <= deadline
      AND EXISTS (SELECT FROM freshness.queue_item i WHERE i.item_id = ANY (a.item_id || a.others) AND i.due_at = a.due_at OFFSET 0)
    ORDER BY a.due_at LIMIT 1;
    IF NOT FOUND OR g.tokens + greatest(extract(epoch FROM at) - extract(epoch FROM g.refilled_at), 0) * s.requests_per_second < needed THEN
        RETURN NULL;
    END IF;
    since := greatest(since, s.set_at, g.paused_until, CASE
        WHEN g.spent_today + cost > s.requests_per_day OR g.claimed_today + cost > s.requests_per_day * (1 - s.reserve)
        THEN g.day_ends_at
        -- Whether yesterday's quota ran out is forgotten.
        WHEN s.requests_per_day IS NOT NULL AND g.claimed_today = 0 THEN g.day_ends_at - interval '24 hours' END);
    IF since > deadline THEN
        RETURN NULL;
    END IF;
    since := greatest(since, g.claimed_at + refill);
    RETURN CASE WHEN since <= deadline THEN since END;
END
$$;
COMMENT ON FUNCTION freshness_internal.unclaimed_since IS 'internal: since when a source''s workers could have claimed and have not, if that is too long';

CREATE FUNCTION freshness_internal.queue_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH s AS MATERIALIZED (SELECT freshness_internal.source_key(source) AS name, * FROM freshness.sources)
    SELECT 'breaker_open', NULL::bigint, name, '', down_since,
           format('The breaker is %s; the last failure was %s.', breaker, coalesce('status ' || last_failure_status, 'no answer'))
           || CASE WHEN greatest(next_probe_at, paused_until) < at - interval '90 minutes'
                   THEN format(' No worker has sent the probe that was due %s ago.', freshness_internal.spell(at - next_probe_at)) ELSE '' END
    FROM s WHERE down_since <= at
    UNION ALL
    SELECT 'allowance', NULL, name, '', least(short_since, at),
           format('Polling each item once in max_interval takes %s requests a day; the allowance gives %s.',
                  ceil(needed_per_day), floor(allowance_per_day))
    FROM s WHERE short_since IS NOT NULL
    UNION ALL
    SELECT 'only_304s', NULL, name, '', not_modified_since, format('The last %s answers were all 304 Not Modified.', not_modified)
    FROM s WHERE not_modified_since <= at - interval '24 hours' AND not_modified >= 10
    UNION ALL
    SELECT 'workers_stopped', NULL, name, '', since,
           format('Items have been due for %s, with allowance to spare, and no worker has claimed any.', freshness_internal.spell(at - since))
    FROM (SELECT * FROM s WHERE items > 0 AND down_since IS NULL OFFSET 0) s, LATERAL freshness_internal.unclaimed_since(source, at) since
    WHERE since IS NOT NULL
    UNION ALL
    SELECT 'leases_lapsing', NULL, s.name, '', g.lapsed_since,
           format('For %s, leases have run out and no request has been completed in time.', freshness_internal.spell(g.lapsed_at - g.lapsed_since))
    FROM freshness.queue_gate g JOIN freshness.queue_source q USING (source_id) JOIN s ON s.source = q.name
    WHERE s.items > 0 AND g.lapsed_at >= g.lapsed_since + interval '10 minutes' AND g.lapsed_since <= at
      AND NOT EXISTS (SELECT FROM freshness.queue_report r WHERE r.source_id = g.source_id AND r.answers > 0)
$$;
COMMENT ON FUNCTION freshness_internal.queue_symptoms IS 'internal: the checks on breakers, allowances, 304s, workers and leases';

REVOKE ALL ON FUNCTION freshness_internal.unclaimed_since FROM PUBLIC;
