-- What monitoring remembers. Counts are kept by the quarter hour, a "slot".

-- A feed is listed here whether or not it has slots, so a dead one is still judged.
CREATE TABLE freshness.feed (
    guard_id      bigint,
    source        text COLLATE "C",
    first_seen    timestamptz NOT NULL,
    unpacked_from timestamptz NOT NULL DEFAULT '-infinity',  -- its slots from then on may not be in feed_week yet
    PRIMARY KEY (guard_id, source)
) WITH (fillfactor = 40);
COMMENT ON TABLE freshness.feed IS 'internal: each source of each guarded table';

CREATE TABLE freshness.forgotten_feed (
    guard_id      bigint,
    source        text COLLATE "C",
    last_snapshot timestamptz NOT NULL,  -- the alarms pass over this one and those before it
    PRIMARY KEY (guard_id, source)
);
COMMENT ON TABLE freshness.forgotten_feed IS 'internal: the feeds that forget_feed was called on';

CREATE TABLE freshness.feed_slot (
    guard_id    bigint,
    slot        timestamptz,
    last_write  timestamptz NOT NULL,
    last_change timestamptz,
    writes      float8 NOT NULL,
    changed     float8 NOT NULL,
    confirmed   float8 NOT NULL,
    dropped     float8 NOT NULL,  -- stale, conflict and future
    clamped     float8 NOT NULL,
    lagged      float8 NOT NULL,
    lag         float8 NOT NULL,
    source      text COLLATE "C",
    PRIMARY KEY (guard_id, source, slot)
);
COMMENT ON TABLE freshness.feed_slot IS 'internal: each feed''s writes, as maintain rolled them up';

-- The changes of feed_slot again, in a form that is quick to read and small enough to outlast its retention.
CREATE TABLE freshness.feed_week (
    guard_id    bigint,
    week        timestamptz,
    last_change timestamptz NOT NULL,
    source      text COLLATE "C",
    changes     bytea NOT NULL,
    PRIMARY KEY (guard_id, source, week)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);
COMMENT ON TABLE freshness.feed_week IS 'internal: each feed''s changes by slot, packed for each week that had any';

CREATE VIEW freshness_internal.pending_slots AS
SELECT guard_id, freshness_internal.slot_of(at) AS slot, max(at) AS last_write, max(at) FILTER (WHERE changed > 0) AS last_change,
       sum(writes::float8) AS writes, sum(changed::float8) AS changed, sum(confirmed::float8) AS confirmed,
       sum((stale + conflict + future)::float8) AS dropped, sum(clamped::float8) AS clamped,
       sum(lagged::float8) AS lagged, sum(lag) AS lag, freshness_internal.source_key(source) COLLATE "C" AS source
FROM freshness_internal.pending_counts(),
LATERAL (SELECT inserted + updated + deleted + revived + confirmed + duplicate + stale + conflict + future + mismatch) w (writes)
WHERE writes + repaired > 0
GROUP BY 1, 2, 12;
COMMENT ON VIEW freshness_internal.pending_slots IS 'internal: the writes since the last maintain, in the shape of feed_slot';

CREATE TABLE freshness.read_entry (
    at          timestamptz NOT NULL,
    age         interval,
    budget      interval NOT NULL,
    sample      float8 NOT NULL,
    field_class text COLLATE "C" NOT NULL,
    decision    text COLLATE "C" NOT NULL,
    source      text COLLATE "C" NOT NULL DEFAULT '',
    id          bigint DEFAULT freshness_internal.next_id() PRIMARY KEY
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
COMMENT ON TABLE freshness.read_entry IS 'internal: the reads that log_read and note_read sampled since the last maintain';

CREATE TABLE freshness.read_slot (
    slot        timestamptz,
    reads       float8 NOT NULL,  -- what the samples stand for
    samples     float8 NOT NULL,  -- this and the next repeat the summary, so that alarms need not unpack it
    violations  float8 NOT NULL,
    min_budget  interval NOT NULL,
    max_budget  interval NOT NULL,
    field_class text COLLATE "C",
    decision    text COLLATE "C",
    summary     freshness.age_summary NOT NULL,
    source      text COLLATE "C" DEFAULT '',
    PRIMARY KEY (field_class, decision, source, slot)
);
CREATE INDEX read_slot_time ON freshness.read_slot (slot);
COMMENT ON TABLE freshness.read_slot IS 'internal: sampled reads, as maintain rolled them up';

CREATE FUNCTION freshness_internal.sum_reads(before tid) RETURNS SETOF freshness.read_slot
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT freshness_internal.slot_of(at), sum(1 / sample), count(*)::float8,
           round(freshness.violation_rate(freshness.age_agg(age, budget)) * count(*)),
           min(budget), max(budget), field_class, decision, freshness.age_agg(age, budget), source
    FROM freshness.read_entry WHERE before IS NULL OR ctid < before
    GROUP BY 1, field_class, decision, source;
END;
COMMENT ON FUNCTION freshness_internal.sum_reads IS 'internal: the sampled reads before a place in their table, or with NULL all, by slot';

CREATE VIEW freshness_internal.pending_reads AS SELECT * FROM freshness_internal.sum_reads(NULL);
COMMENT ON VIEW freshness_internal.pending_reads IS 'internal: the reads since the last maintain, in the shape of read_slot';

CREATE VIEW freshness_internal.read_slots AS
SELECT * FROM freshness.read_slot UNION ALL SELECT * FROM freshness_internal.pending_reads;
COMMENT ON VIEW freshness_internal.read_slots IS 'internal: all sampled reads, rolled up or not';

CREATE TABLE freshness.audit_entry (
    guard_id    bigint NOT NULL,
    at          timestamptz NOT NULL,
    copy        bigint NOT NULL,  -- a hash of the key and its as_of: equal for two audits of one cached copy
    p_wrong     float8,
    weight      float8 NOT NULL,
    finding     freshness.finding NOT NULL,
    in_budget   boolean NOT NULL,
    source      text COLLATE "C" NOT NULL,
    field_class text COLLATE "C" NOT NULL,
    stratum     text COLLATE "C" NOT NULL,
    key         jsonb,  -- this and the values are kept for wrong samples only
    served      jsonb,
    actual      jsonb,
    id          bigint DEFAULT freshness_internal.next_id(),
    PRIMARY KEY (at, id)
);
COMMENT ON TABLE freshness.audit_entry IS 'internal: the samples behind drift_report and audit_log';

CREATE TABLE freshness.alarm_episode (
    guard_id   bigint,  -- NULL for an alarm that is not about a guarded table
    since      timestamptz NOT NULL,
    raised_at  timestamptz NOT NULL,
    cleared_at timestamptz NOT NULL DEFAULT 'infinity',
    alarm      text COLLATE "C" NOT NULL,
    source     text COLLATE "C" NOT NULL,
    part       text COLLATE "C" NOT NULL,
    problem    text NOT NULL,
    episode_id bigint DEFAULT freshness_internal.next_id() PRIMARY KEY
);
CREATE INDEX alarm_episode_subject ON freshness.alarm_episode (alarm, source, cleared_at);
CREATE INDEX alarm_episode_feed ON freshness.alarm_episode (coalesce(guard_id, 0), source, alarm);
COMMENT ON TABLE freshness.alarm_episode IS 'internal: the episodes behind alarm_history';

CREATE TABLE freshness.alarm_mute (
    alarm   text COLLATE "C",
    subject text COLLATE "C",  -- '' for every subject
    until   timestamptz NOT NULL,
    PRIMARY KEY (alarm, subject)
);
COMMENT ON TABLE freshness.alarm_mute IS 'internal: what mute_alarm hid';

CREATE TABLE freshness.retention_edit (
    log  text COLLATE "C" PRIMARY KEY,
    keep interval NOT NULL
);
COMMENT ON TABLE freshness.retention_edit IS 'internal: how retention differs from the default';

CREATE TABLE freshness.maintenance_run (
    at              timestamptz PRIMARY KEY,
    problems        text[] NOT NULL,
    postponed       bigint NOT NULL DEFAULT 0,  -- the tasks that it left for the next call
    first_postponed text,
    was_led         boolean NOT NULL DEFAULT false,  -- it began with a task that had overrun
    noted_alarms    boolean NOT NULL DEFAULT true
);
COMMENT ON TABLE freshness.maintenance_run IS 'internal: when maintain ran, and which of its steps failed';

CREATE TABLE freshness.maintenance_task (
    step     text COLLATE "C",
    subject  text COLLATE "C",
    tried_at timestamptz NOT NULL,  -- by the clock
    took     interval NOT NULL,
    overran  boolean NOT NULL,
    problem  text,
    PRIMARY KEY (step, subject)
) WITH (fillfactor = 50);
COMMENT ON TABLE freshness.maintenance_task IS 'internal: how each step of maintain last fared, for each subject';

CREATE TABLE freshness.listed_guard (
    guard_id  bigint PRIMARY KEY,
    next_page bigint  -- NULL once the whole table has been read
);
COMMENT ON TABLE freshness.listed_guard IS 'internal: the guards whose sources maintain has listed';

CREATE TABLE freshness.noted_feed (guard_id bigint, source text COLLATE "C", PRIMARY KEY (guard_id, source));
COMMENT ON TABLE freshness.noted_feed IS 'internal: the last feed whose alarms maintain noted, while others are still to do';

-- Any role could hold an advisory lock for ever, and autovacuum locks any table that has rows. This one stays empty.
CREATE TABLE freshness.maintenance_lock (id boolean PRIMARY KEY);
COMMENT ON TABLE freshness.maintenance_lock IS 'internal: locked while maintain runs';

CREATE TYPE freshness_internal.symptom AS (
    alarm    text,
    guard_id bigint,
    source   text,  -- '' for none
    part     text,  -- what else tells it from others of its kind; '' for nothing
    since    timestamptz,
    problem  text
);
COMMENT ON TYPE freshness_internal.symptom IS 'internal: what one check found wrong';

CREATE FUNCTION freshness_internal.episodes(alarm text, guard_id bigint, source text, part text, at timestamptz)
RETURNS TABLE (episodes timestamptz[], open_since timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT coalesce(array_agg(ARRAY[e.since, e.raised_at, e.cleared_at]), '{}'), min(e.since) FILTER (WHERE e.cleared_at > at)
    FROM freshness.alarm_episode e
    WHERE coalesce(e.guard_id, 0) = coalesce($2, 0) AND e.source = $3 COLLATE "C" AND e.alarm = $1 COLLATE "C"
      AND e.part = $4 COLLATE "C" AND e.raised_at <= at;
END;
COMMENT ON FUNCTION freshness_internal.episodes IS 'internal: when an alarm began, was raised and was cleared, each time so far';

CREATE FUNCTION freshness_internal.baseline_start(at timestamptz, open_since timestamptz) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'baseline_start_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.baseline_start IS 'internal: how far back a baseline reaches';
