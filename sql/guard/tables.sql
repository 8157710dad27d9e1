-- What guards keep beside their tables. Rows belong to a guard's id, which is random and lives in its trigger, so
-- a new table never inherits an old one's records. Only the guard writes here; users read through the views.

CREATE FUNCTION freshness_internal.next_id() RETURNS bigint
AS 'MODULE_PATHNAME', 'next_id_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.next_id IS 'internal: a number for a primary key, from the clock and the connection';

CREATE TABLE freshness.guard_claim (
    guard_id bigint PRIMARY KEY,
    target   regclass NOT NULL
);
COMMENT ON TABLE freshness.guard_claim IS 'internal: which table each guard''s id belongs to';

-- A loader that swaps a new table in leaves no other trace of the guard.
CREATE TABLE freshness.guarded_name (
    schema_name name,
    table_name  name,
    seen_at     timestamptz NOT NULL,  -- when a table last had the name, to within a day
    PRIMARY KEY (schema_name, table_name)
);
COMMENT ON TABLE freshness.guarded_name IS 'internal: the names that guarded tables have had';

-- Release 0.1.0 kept the change log here, so its dumps fill this table. A trigger takes each row into the log instead.
CREATE TABLE freshness.change_entry (
    guard_id       bigint NOT NULL,
    observed_at    timestamptz NOT NULL,
    source_as_of   timestamptz,
    previous_as_of timestamptz,
    look           boolean NOT NULL,
    outcome        text NOT NULL,
    source         text,
    key            jsonb NOT NULL,
    field_class    text,
    old_value      jsonb,
    new_value      jsonb,
    version        text NOT NULL,
    id             bigint DEFAULT freshness_internal.next_id() PRIMARY KEY
);
COMMENT ON TABLE freshness.change_entry IS 'internal: takes in the change log of an earlier release, and stays empty';

CREATE TABLE freshness.write_count (
    guard_id  bigint NOT NULL,
    at        timestamptz NOT NULL,
    inserted  bigint NOT NULL,
    updated   bigint NOT NULL,
    deleted   bigint NOT NULL,
    revived   bigint NOT NULL,
    confirmed bigint NOT NULL,
    duplicate bigint NOT NULL,
    stale     bigint NOT NULL,
    conflict  bigint NOT NULL,
    future    bigint NOT NULL,
    mismatch  bigint NOT NULL,
    clamped   bigint NOT NULL,
    repaired  bigint NOT NULL,
    changed   bigint NOT NULL,  -- applied writes that moved a feed value or the row's presence
    lagged    bigint NOT NULL,  -- applied messages that carried a source_as_of
    lag       float8 NOT NULL,  -- their observed_at - source_as_of, summed, in seconds
    source    text,
    id        bigint DEFAULT freshness_internal.next_id(),
    PRIMARY KEY (guard_id, at, id)
);
COMMENT ON TABLE freshness.write_count IS 'internal: the counts behind write_stats';

CREATE TABLE freshness.rejected_entry (
    guard_id       bigint NOT NULL,
    at             timestamptz NOT NULL,
    outcome        text NOT NULL,
    source         text,
    key            jsonb NOT NULL,
    version        text NOT NULL,
    stored_version text,
    payload        jsonb NOT NULL,
    logged_at      timestamptz,  -- by the server's clock, to compare with a handover
    id             bigint DEFAULT freshness_internal.next_id(),
    PRIMARY KEY (guard_id, at, id)
);
CREATE INDEX rejected_entry_key ON freshness.rejected_entry (pg_catalog.jsonb_hash(key));
COMMENT ON TABLE freshness.rejected_entry IS 'internal: the entries behind rejected_writes';

CREATE TABLE freshness.repair_entry (
    guard_id  bigint NOT NULL,
    at        timestamptz NOT NULL,
    role      text NOT NULL,
    reason    text NOT NULL,
    operation text NOT NULL,
    rows      bigint NOT NULL,
    id        bigint DEFAULT freshness_internal.next_id(),
    PRIMARY KEY (guard_id, at, id)
);
COMMENT ON TABLE freshness.repair_entry IS 'internal: the entries behind repair_log';

CREATE TABLE freshness.tombstone (
    guard_id bigint NOT NULL,
    key      text COLLATE "C" NOT NULL,  -- the key's one spelling: a JSON array of its columns, or its digest
    epoch    text,
    version  text NOT NULL,
    as_of    timestamptz NOT NULL,
    PRIMARY KEY (guard_id, key)
);
COMMENT ON TABLE freshness.tombstone IS 'internal: tombstones that have no row in their table';

CREATE TABLE freshness.unversioned_delete (
    guard_id     bigint NOT NULL,
    key          text COLLATE "C" NOT NULL,
    date         timestamptz NOT NULL,  -- the entry holds while the tombstone still has this date
    transaction  bigint NOT NULL,
    observed_at  timestamptz,  -- the row's three times before the DELETE
    source_as_of timestamptz,
    valid_until  timestamptz,
    entry        tid,  -- its row of recent_write, good until its transaction ends
    PRIMARY KEY (guard_id, key)
);
COMMENT ON TABLE freshness.unversioned_delete IS 'internal: the tombstones that a DELETE with no version made';

CREATE TABLE freshness.dispute (
    guard_id bigint NOT NULL,
    key      text COLLATE "C" NOT NULL,
    columns  jsonb NOT NULL,
    PRIMARY KEY (guard_id, key)
);
COMMENT ON TABLE freshness.dispute IS 'internal: the columns of each row whose values are in doubt';

CREATE TABLE freshness.handover (
    guard_id bigint NOT NULL,
    key      text COLLATE "C" NOT NULL,
    at       timestamptz NOT NULL,
    PRIMARY KEY (guard_id, key)
);
COMMENT ON TABLE freshness.handover IS 'internal: when each key may last have changed hands under row-level security';

-- Writers only add rows, so that none waits for another. Upkeep leaves each column's latest.
CREATE TABLE freshness.unlogged_edit (
    guard_id    bigint NOT NULL,
    column_name text COLLATE "C" NOT NULL,
    at          timestamptz NOT NULL,
    id          bigint NOT NULL,
    PRIMARY KEY (guard_id, column_name, at, id)
);
COMMENT ON TABLE freshness.unlogged_edit IS 'internal: when a column may have changed in some row, with no log entry and no policy that read it';

-- A tombstone counts as lacked by its source's last snapshot, unless it is here.
CREATE TABLE freshness.stamp (
    guard_id   bigint NOT NULL,
    key        text COLLATE "C" NOT NULL,
    source     text COLLATE "C" NOT NULL,
    dead_since timestamptz NOT NULL,  -- the as_of of the last snapshot that did lack it
    stamped    timestamptz NOT NULL,  -- and of the last that held it
    PRIMARY KEY (guard_id, key)
);
COMMENT ON TABLE freshness.stamp IS 'internal: the keys that a snapshot held, but whose tombstones outranked it';

CREATE TABLE freshness.snapshot_horizon (
    guard_id      bigint NOT NULL,
    source        text COLLATE "C" NOT NULL,  -- '' without a source_column
    as_of         timestamptz NOT NULL,
    unsure_before timestamptz,  -- the as_of of the last one that closed a stream's gap, yet left a field class out
    PRIMARY KEY (guard_id, source)
);
COMMENT ON TABLE freshness.snapshot_horizon IS 'internal: the as_of of each source''s last promoted snapshot';

CREATE TABLE freshness.snapshot_entry (
    guard_id  bigint NOT NULL,
    at        timestamptz NOT NULL,
    as_of     timestamptz NOT NULL,
    rows      bigint NOT NULL,  -- live keys in the snapshot
    live_rows bigint NOT NULL,  -- live rows of the source before it
    source    text,
    refusal   text,  -- the cause; NULL if the snapshot was promoted
    id        bigint DEFAULT freshness_internal.next_id(),
    PRIMARY KEY (guard_id, at, id)
);
COMMENT ON TABLE freshness.snapshot_entry IS 'internal: the entries behind snapshot_log';

CREATE TABLE freshness.stream (
    stream     text PRIMARY KEY,
    low_water  bigint NOT NULL,
    high_water bigint NOT NULL,
    noted_at   timestamptz NOT NULL
);
COMMENT ON TABLE freshness.stream IS 'internal: the range of sequence numbers seen on each stream';

CREATE TABLE freshness.stream_gap (
    stream        text NOT NULL,
    first_missing bigint NOT NULL,
    last_missing  bigint NOT NULL,
    opened_at     timestamptz NOT NULL,
    PRIMARY KEY (stream, first_missing)
);
COMMENT ON TABLE freshness.stream_gap IS 'internal: the ranges behind stream_gaps';
