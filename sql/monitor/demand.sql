-- How much each key is read. forget_keys erases from these in the order of their names, so that it catches a key that
-- is being rolled up.

-- Append-only, so that readers never wait on a counter.
CREATE TABLE freshness.demand_entry (
    guard_id    bigint NOT NULL,
    key_hash    bigint NOT NULL,
    at          timestamptz NOT NULL,
    reads       float8 NOT NULL,  -- what the sample stands for
    is_overdue  boolean NOT NULL,  -- the row was live and not fresh
    field_class text COLLATE "C" NOT NULL,
    key         jsonb NOT NULL,
    source      text COLLATE "C",  -- NULL if the guard has no source column
    item        text COLLATE "C",  -- the key as the queue would spell it; NULL if it has several columns
    id          bigint DEFAULT freshness_internal.next_id() PRIMARY KEY
) USING heap WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
COMMENT ON TABLE freshness.demand_entry IS 'internal: the keys that note_read sampled since the last maintain';

CREATE TABLE freshness.demand_total (
    guard_id    bigint,
    key_hash    bigint,
    read_at     timestamptz NOT NULL,  -- the last read
    reads       float8 NOT NULL,  -- decayed, as of then
    overdue_at  timestamptz,  -- the last read that was overdue
    field_class text COLLATE "C",
    key         jsonb NOT NULL,
    source      text COLLATE "C",
    item        text COLLATE "C",
    PRIMARY KEY (guard_id, key_hash, field_class)
) WITH (fillfactor = 75);
COMMENT ON TABLE freshness.demand_total IS 'internal: each key''s reads, as maintain rolled them up';

-- With a mean life of a day, steady reads add up to those of a day.
CREATE FUNCTION freshness_internal.decayed(reads float8, since timestamptz, until timestamptz) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN reads * exp(-least(greatest(date_part('epoch', until - since) / 86400, 0), 50));
COMMENT ON FUNCTION freshness_internal.decayed IS 'internal: what earlier reads count for at a later time';

CREATE VIEW freshness_internal.demand WITH (security_barrier) AS
SELECT d.guard_id, d.key, d.reads, d.at, d.field_class
FROM (SELECT guard_id, key, source, reads, at, field_class FROM freshness.demand_entry
      UNION ALL
      SELECT guard_id, key, source, reads, read_at, field_class FROM freshness.demand_total) d
WHERE (SELECT has_function_privilege('freshness.audit_sample'::text::regproc, 'EXECUTE'))
  AND freshness_internal.may_read_entry(d.guard_id, d.key, d.source, d.at);
COMMENT ON VIEW freshness_internal.demand IS 'internal: the reads of the keys that the current user could read, if it may audit';
GRANT SELECT ON freshness_internal.demand TO PUBLIC;

-- A row with no source stands for its key under every source. This is written to be inlined.
CREATE FUNCTION freshness_internal.tracked_items(of_source text, of_key text, of_class text)
RETURNS TABLE (source_id integer, class_id integer, item_id bigint, polled_at timestamptz, due_at timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT s.source_id, c.class_id, i.item_id, i.polled_at, i.due_at
    FROM freshness.queue_source s JOIN freshness.queue_class c ON c.source_id = s.source_id
    JOIN freshness.queue_item i ON i.class_id = c.class_id
    WHERE (s.name = of_source OR of_source IS NULL) AND c.field_class = of_class AND i.key = of_key;
END;
COMMENT ON FUNCTION freshness_internal.tracked_items IS 'internal: the queue''s items for one field class of a guarded row';

CREATE FUNCTION freshness_internal.refresh_overdue(at timestamptz) RETURNS bigint
AS 'MODULE_PATHNAME', 'refresh_overdue_wrapper' LANGUAGE c STRICT COST 100000;
COMMENT ON FUNCTION freshness_internal.refresh_overdue IS 'internal: makes items due that were read over budget';

REVOKE ALL ON FUNCTION freshness_internal.tracked_items, freshness_internal.refresh_overdue FROM PUBLIC;
