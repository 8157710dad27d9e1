-- Telling the queue what to keep fresh. A plan made while the tables were small is kept as they grow, so it must not scan.

CREATE FUNCTION freshness.track(
    source text, keys text[], field_class text, weight float8 DEFAULT 1, at timestamptz DEFAULT NULL
)
    RETURNS bigint AS 'MODULE_PATHNAME', 'track_wrapper'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off COST 5000;
COMMENT ON FUNCTION freshness.track IS 'adds items to the queue, or sets their weight; returns how many were new';

CREATE FUNCTION freshness.untrack(source text, keys text[], field_class text)
    RETURNS bigint AS 'MODULE_PATHNAME', 'untrack_wrapper'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off COST 5000;
COMMENT ON FUNCTION freshness.untrack IS 'takes items off the queue; returns how many there were';

CREATE FUNCTION freshness.note_reads(source text, keys text[], field_class text, at timestamptz DEFAULT NULL)
    RETURNS void AS 'MODULE_PATHNAME', 'note_reads_wrapper' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.note_reads IS 'counts a read of each key toward its demand';

CREATE FUNCTION freshness.note_history(
    source text, key text, field_class text, polls timestamptz[], changes timestamptz[], at timestamptz DEFAULT NULL
) RETURNS void AS 'MODULE_PATHNAME', 'note_history_wrapper' LANGUAGE c COST 5000;
COMMENT ON FUNCTION freshness.note_history
    IS 'starts an item from its past polls, and those of them that found a change';

CREATE FUNCTION freshness.note_hazard(source text, key text, field_class text, summary freshness.hazard_summary)
    RETURNS void AS 'MODULE_PATHNAME', 'note_hazard_wrapper' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.note_hazard IS 'starts an item from a summary of its past';

CREATE FUNCTION freshness.replan(source text, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'replan_wrapper'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off COST 1000000;
COMMENT ON FUNCTION freshness.replan
    IS 'learns from polls and reads, and shares the allowance out anew; returns how many items moved';

-- Working it.

CREATE FUNCTION freshness.claim(
    source text, max_items integer, lease interval DEFAULT '1 minute', at timestamptz DEFAULT NULL
)
    RETURNS TABLE (ticket bigint, key text, field_class text, etag text, last_modified text, probe boolean)
    AS 'MODULE_PATHNAME', 'claim_wrapper' LANGUAGE c COST 5000 ROWS 100;
COMMENT ON FUNCTION freshness.claim IS 'leases the items to fetch now, and takes their tokens';

CREATE FUNCTION freshness.complete(
    ticket bigint, status integer, changed boolean DEFAULT NULL, content_hash bytea DEFAULT NULL,
    etag text DEFAULT NULL, last_modified text DEFAULT NULL, retry_after text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS boolean AS 'MODULE_PATHNAME', 'complete_wrapper' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.complete IS 'reports what a request brought; false if the ticket is no longer out';

CREATE FUNCTION freshness.complete_many(results jsonb, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'complete_many_wrapper' LANGUAGE c COST 10000;
COMMENT ON FUNCTION freshness.complete_many
    IS 'complete for an array of objects; returns how many tickets were still out';

CREATE FUNCTION freshness.acquire(source text, cost float8 DEFAULT 1, at timestamptz DEFAULT NULL)
    RETURNS interval AS 'MODULE_PATHNAME', 'acquire_wrapper' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.acquire
    IS 'takes tokens for a request of your own and returns 0, or returns how long to wait';

CREATE FUNCTION freshness.upstream_down(source text, at timestamptz DEFAULT NULL)
    RETURNS boolean AS 'MODULE_PATHNAME', 'upstream_down_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION freshness.upstream_down IS 'whether a source''s breaker is open or half-open';

SELECT freshness_internal.reserve('queue', 'FUNCTION freshness.' || name)
FROM unnest('{track, untrack, note_reads, note_history, note_hazard, replan, claim, complete, complete_many, acquire,
              upstream_down}'::text[]) name;
SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.upstream_down');

-- What anyone may use.

CREATE FUNCTION freshness_internal.canonical_json(payload jsonb, ignore text[]) RETURNS bytea
    AS 'MODULE_PATHNAME', 'canonical_json_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION freshness_internal.canonical_json IS 'internal: the bytes that content_hash digests';

CREATE FUNCTION freshness.content_hash(payload jsonb, ignore text[] DEFAULT '{}') RETURNS bytea
    LANGUAGE sql IMMUTABLE PARALLEL SAFE COST 100
    RETURN pg_catalog.sha256(freshness_internal.canonical_json(payload, coalesce(ignore, '{}')));
COMMENT ON FUNCTION freshness.content_hash IS 'a digest of JSON that ignores key order and the named volatile fields';

-- The cost is for a mix: an even gap costs 1, and a timed one some thousands.
CREATE FUNCTION freshness.next_poll(
    last_poll timestamptz, refresh_rate float8, rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL
) RETURNS timestamptz AS 'MODULE_PATHNAME', 'next_poll_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness.next_poll
    IS 'when to poll next at a refresh rate: after an even gap, or timed by a profile';

-- PARALLEL RESTRICTED, as random() is.
CREATE FUNCTION freshness.jitter(span interval, spread float8 DEFAULT 0.15) RETURNS interval
    AS 'MODULE_PATHNAME', 'jitter_wrapper' LANGUAGE c PARALLEL RESTRICTED;
COMMENT ON FUNCTION freshness.jitter IS 'a span, moved at random by up to a share of itself';

CREATE FUNCTION freshness.backoff(
    attempt integer, base interval DEFAULT '0.5 s', cap interval DEFAULT '60 s'
) RETURNS interval
    AS 'MODULE_PATHNAME', 'backoff_wrapper' LANGUAGE c PARALLEL RESTRICTED;
COMMENT ON FUNCTION freshness.backoff IS 'a random wait under min(cap, base * 2 ^ attempt)';

CREATE FUNCTION freshness.priority(demand float8, rate float8, age interval, budget interval) RETURNS float8
    AS 'MODULE_PATHNAME', 'priority_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.priority IS 'demand * rate * age / budget; the queue itself does not use it';
