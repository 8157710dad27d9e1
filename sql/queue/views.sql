CREATE VIEW freshness.sources AS
SELECT s.name AS source,
       CASE WHEN g.opened_at IS NULL THEN 'closed' WHEN g.probe_ticket IS NULL THEN 'open' ELSE 'half-open' END
           AS breaker,
       g.opened_at AS down_since,
       g.probe_at AS next_probe_at,
       g.last_failure_at,
       g.last_failure AS last_failure_status,
       g.paused_until,
       load.items,
       allowance.per_day AS allowance_per_day,
       load.per_day AS needed_per_day,
       CASE WHEN load.per_day > allowance.per_day * (1 + 1e-9)
            THEN coalesce(g.short_since, greatest(s.set_at, pending.tracked_at)) END AS short_since,
       CASE WHEN NOT pending.modified THEN coalesce(g.not_modified_since, pending.not_modified_at) END
           AS not_modified_since,
       CASE WHEN pending.modified THEN 0 ELSE g.not_modified + pending.not_modified END AS not_modified,
       least(g.tokens, s.burst) AS tokens,
       g.spent_today,
       nullif(g.day_ends_at, '-infinity') AS day_ends_at,
       s.planned_at, s.price,
       s.requests_per_second, s.burst, s.requests_per_day, s.max_interval, s.min_interval, s.reserve, s.costs,
       s.time_zone, s.profile, s.group_pattern, s.half_life,
       s.demand_window, s.absence_ttl, s.max_conditional, s.retry_deadline,
       s.breaker_threshold, s.breaker_window, s.breaker_min_calls, s.breaker_cooldown, s.probe_key, s.probe_field_class,
       CASE WHEN g.paused_until IS NOT NULL THEN g.paused_since END AS paused_since
FROM freshness.queue_source s
JOIN freshness.queue_gate g USING (source_id),
LATERAL (SELECT least(s.requests_per_second * 86400, s.requests_per_day) * (1 - s.reserve)) allowance (per_day),
LATERAL (
    SELECT coalesce(bool_or(r.modified), false), coalesce(sum(r.not_modified), 0)::bigint,
           min(r.at) FILTER (WHERE r.not_modified > 0), max(r.at) FILTER (WHERE r.items > 0)
    FROM freshness.queue_report r WHERE r.source_id = s.source_id
) pending (modified, not_modified, not_modified_at, tracked_at),
LATERAL (
    SELECT coalesce(sum(n.items), 0)::bigint,
           coalesce(sum(n.items * coalesce(p.pages::float8 / least(p.batch, greatest(n.items, 1)),
                                           (SELECT e.value::float8 FROM jsonb_each(s.costs) e
                                            WHERE lower(e.key COLLATE "C") = c.field_class LIMIT 1), 1)), 0)
               * 86400 / extract(epoch FROM s.max_interval)::float8
    FROM freshness.queue_class c LEFT JOIN freshness.endpoint p USING (class_id),
    LATERAL (
        SELECT c.items + coalesce(sum(r.items), 0) FROM freshness.queue_report r
        WHERE r.source_id = s.source_id AND r.class_id = c.class_id
    ) n (items)
    WHERE c.source_id = s.source_id
) load (items, per_day);
COMMENT ON VIEW freshness.sources IS 'each source''s breaker, allowance and settings';

-- An endpoint's keys are its table's, so the monitor duty alone does not show them.
CREATE VIEW freshness.queue WITH (security_barrier) AS
SELECT s.name AS source, i.key, c.field_class,
       CASE WHEN i.due_at <= statement_timestamp() THEN 'due'
            WHEN i.claimed_at IS NOT NULL THEN 'leased'
            WHEN i.attempts > 0 THEN 'retrying'
            ELSE 'waiting' END AS state,
       i.due_at, i.polled_at,
       CASE WHEN i.claimed_at IS NOT NULL THEN i.due_at END AS leased_until,
       i.absent_until, i.weight, i.reads, i.rate, i.failures, i.last_status,
       i.etag, i.last_modified, NOT i.distrusted AS validators_trusted, i.content_hash,
       (SELECT l.key FROM freshness.queue_item l WHERE l.item_id = i.leader) AS leader
FROM freshness.queue_item i
JOIN freshness.queue_class c USING (class_id)
JOIN freshness.queue_source s ON s.source_id = c.source_id
WHERE NOT c.of_endpoint OR (SELECT has_function_privilege('freshness.claim'::text::regproc, 'EXECUTE'))
   OR freshness_internal.may_read((SELECT e.guard_id FROM freshness.endpoint e WHERE e.class_id = c.class_id), NULL);
COMMENT ON VIEW freshness.queue IS 'each tracked item: when it falls due, and what is known of it';

CREATE VIEW freshness.queue_rates AS
SELECT s.name AS source, c.field_class, coalesce(b.rate, f.mean_rate) AS mean_rate,
       coalesce(s.profile, b.profile, f.profile) AS profile, b.wrong_over_promised
FROM freshness.queue_source s
JOIN freshness.queue_class c USING (source_id)
LEFT JOIN freshness.queue_feed f USING (class_id)
LEFT JOIN freshness.learnt_bucket b ON (b.guard_id, b.bucket) = (0, c.class_id) AND b.rate IS NOT NULL;
COMMENT ON VIEW freshness.queue_rates IS 'the mean rate and the rhythm that the queue plans each field class by';

CREATE FUNCTION freshness_internal.oldest_due(source_id integer, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE COST 500
BEGIN ATOMIC
    SELECT min((SELECT a.due_at FROM freshness.queue_agenda a
                WHERE a.source_id = oldest_due.source_id AND a.lane = l.lane AND a.due_at <= oldest_due.at AND EXISTS (
                    SELECT FROM freshness.queue_item i WHERE i.item_id = ANY (a.item_id || a.others) AND i.due_at = a.due_at OFFSET 0)
                ORDER BY a.due_at LIMIT 1))
    FROM (SELECT 0 UNION ALL SELECT unnest(ARRAY[c.class_id, -c.class_id]) FROM freshness.queue_class c
          WHERE c.source_id = oldest_due.source_id AND c.of_endpoint) l (lane);
END;
REVOKE ALL ON FUNCTION freshness_internal.oldest_due FROM PUBLIC;
COMMENT ON FUNCTION freshness_internal.oldest_due IS 'internal: when the item of a source that has waited longest fell due';

SELECT freshness_internal.reserve(duty, 'TABLE freshness.sources', 'TABLE freshness.queue', 'TABLE freshness.queue_rates')
FROM unnest('{queue,monitor}'::text[]) duty;
