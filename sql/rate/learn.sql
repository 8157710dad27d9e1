-- The learner's store, which learn and replan bring up to date. The queue's rows have a guard_id of 0.

CREATE TABLE freshness.learning (
    guard_id  bigint PRIMARY KEY,
    learnt_at timestamptz NOT NULL,
    time_zone text,  -- the last one that learn was given, for runs that name none
    history   interval,  -- a run with another history, or another log, starts afresh
    log_began timestamptz,
    run       bigint,  -- changes whenever the guard's buckets do, so that a copy of them can be checked
    log_mark  bytea  -- how much of the log had been written when the last whole run began
);
COMMENT ON TABLE freshness.learning IS 'internal: each guard''s last run of learn, whose lock keeps two runs apart';

CREATE TABLE freshness.unfinished_run (
    guard_id  bigint,  -- 0 for replan
    source_id integer,  -- 0 for learn
    state     bytea NOT NULL,
    PRIMARY KEY (guard_id, source_id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20);
ALTER TABLE freshness.unfinished_run ALTER state SET STORAGE EXTERNAL;
COMMENT ON TABLE freshness.unfinished_run IS 'internal: how far a run of learn or replan has got, if maintain ran out of time for it';

-- Rates are NULL if no item of the field class has been watched yet. A hash index takes sources of any length.
CREATE TABLE freshness.learnt_bucket (
    guard_id    bigint,
    bucket      bigint,
    items       bigint NOT NULL,
    rate        float8,
    low         float8,
    high        float8,
    source      text NOT NULL,  -- '' without a source_column
    field_class text NOT NULL,
    profile     freshness.profile NOT NULL,
    pace        float8 NOT NULL DEFAULT 1,  -- multiplies its items' rates
    wrong_over_promised float8,
    read_until  timestamptz,  -- how far its source's change log has been read
    forecast    bytea,  -- all that verdicts and the queue need of it
    state       bytea,
    peak_rate   float8,  -- the forecast expects no more of any item; NULL while their outlooks are being replaced
    PRIMARY KEY (guard_id, bucket)
) USING heap;
ALTER TABLE freshness.learnt_bucket ALTER forecast SET STORAGE EXTERNAL, ALTER state SET STORAGE EXTERNAL;
CREATE INDEX learnt_bucket_source ON freshness.learnt_bucket USING hash (source);
COMMENT ON TABLE freshness.learnt_bucket IS 'internal: the entries behind bucket_rates';

-- A row is rewritten when its item changes, and ever more seldom while it does not. No indexed column changes.
CREATE TABLE freshness.learnt_rate (
    guard_id  bigint,
    bucket    bigint,
    key_hash  bigint,
    item      bigint,  -- 0; release 0.1.0 told apart keys with one hash by it
    rate      float8,
    low       float8,
    high      float8,
    saturated boolean NOT NULL,
    key       jsonb NOT NULL,
    outlook   bigint,  -- all that verdicts and the queue need of it
    record    bytea,
    PRIMARY KEY (guard_id, bucket, key_hash, item)
) USING heap WITH (fillfactor = 85);
COMMENT ON TABLE freshness.learnt_rate IS 'internal: the entries behind rates';

CREATE FUNCTION freshness.learn(
    target regclass, history interval = '28 days', at timestamptz = NULL, time_zone text = NULL
) RETURNS bigint
    AS 'MODULE_PATHNAME', 'learn_wrapper' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION freshness.learn
    IS 'learns each item''s change rates from a guarded table''s log, and returns their number';

CREATE FUNCTION freshness_internal.learn_share(
    target regclass, history interval, at timestamptz, deadline timestamptz, OUT rows bigint, OUT is_done boolean
) AS 'MODULE_PATHNAME', 'learn_share_wrapper' LANGUAGE c STRICT VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION freshness_internal.learn_share IS 'internal: does as much of learn as there is time for, and keeps its place';

CREATE FUNCTION freshness_internal.replan_share(
    source text, at timestamptz, deadline timestamptz, OUT rows bigint, OUT is_done boolean
) AS 'MODULE_PATHNAME', 'replan_share_wrapper' LANGUAGE c STRICT VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION freshness_internal.replan_share IS 'internal: does as much of replan as there is time for, and keeps its place';
REVOKE ALL ON FUNCTION freshness_internal.learn_share, freshness_internal.replan_share FROM PUBLIC;

CREATE FUNCTION freshness_internal.forget_rates(id bigint, classes text[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    UPDATE freshness.learning SET run = hashtextextended(gen_random_uuid()::text, 0) WHERE guard_id = id;
    DELETE FROM freshness.unfinished_run WHERE guard_id = id;
    WITH gone AS (DELETE FROM freshness.learnt_bucket
                  WHERE guard_id = id AND (classes IS NULL OR field_class = ANY (classes)) RETURNING bucket)
    DELETE FROM freshness.learnt_rate r USING gone WHERE (r.guard_id, r.bucket) = (id, gone.bucket);
    -- An unfinished first run has rates and no bucket.
    DELETE FROM freshness.learnt_rate WHERE guard_id = id AND classes IS NULL;
END;
COMMENT ON FUNCTION freshness_internal.forget_rates IS 'internal: forgets what was learnt of some field classes, or with NULL of all';
REVOKE ALL ON FUNCTION freshness_internal.forget_rates FROM PUBLIC;

CREATE VIEW freshness.rates WITH (security_barrier) AS
SELECT k.target, nullif(b.source, '') AS source, r.key, b.field_class, coalesce(r.rate * b.pace, b.rate) AS rate,
       coalesce(r.low * b.pace, b.low) AS low, coalesce(r.high * b.pace, b.high) AS high, r.saturated, b.profile
FROM freshness.learnt_rate r JOIN freshness.learnt_bucket b USING (guard_id, bucket)
     JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness_internal.may_read(r.guard_id, r.key);
COMMENT ON VIEW freshness.rates IS 'the change rate of each item and field class, as learn last found it';

CREATE VIEW freshness.bucket_rates WITH (security_barrier) AS
SELECT k.target, nullif(b.source, '') AS source, b.field_class, b.items, b.rate, b.low, b.high, b.profile, l.learnt_at,
       b.wrong_over_promised
FROM freshness.learnt_bucket b JOIN freshness.learning l USING (guard_id) JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness_internal.may_read(b.guard_id, NULL);
COMMENT ON VIEW freshness.bucket_rates IS 'the mean change rate and the rhythm of each source and field class';

GRANT SELECT ON freshness.rates, freshness.bucket_rates TO PUBLIC;

-- A condition on key cannot pass the view's security barrier to reach the index, so one row is looked up here.
CREATE FUNCTION freshness.rate_row(
    offer record, field_class text,
    OUT rate float8, OUT low float8, OUT high float8, OUT saturated boolean, OUT profile freshness.profile
) AS 'MODULE_PATHNAME', 'rate_row_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 2000;
COMMENT ON FUNCTION freshness.rate_row
    IS 'one guarded row''s learnt rate; its bucket''s, if the row is newer than the last learn';
