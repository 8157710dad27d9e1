-- The queue's state. Each table has one kind of writer, so that workers seldom wait for each other. src/pg/queue/
-- reads and writes most of these directly, by column name, with no defaults or triggers.

-- Written by set_source, and by replan, which holds the row's lock.
CREATE TABLE freshness.queue_source (
    source_id           integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name                text COLLATE "C" NOT NULL UNIQUE,
    requests_per_second float8 NOT NULL,
    burst               float8 NOT NULL,
    requests_per_day    float8,
    max_interval        interval NOT NULL,
    min_interval        interval NOT NULL,
    reserve             float8 NOT NULL,
    costs               jsonb NOT NULL,
    time_zone           text NOT NULL,
    group_pattern       text,
    half_life           interval NOT NULL,
    demand_window       interval NOT NULL,
    absence_ttl         interval NOT NULL,
    max_conditional     integer NOT NULL,
    retry_deadline      interval NOT NULL,
    breaker_threshold   float8 NOT NULL,
    breaker_window      interval NOT NULL,
    breaker_min_calls   integer NOT NULL,
    breaker_cooldown    interval NOT NULL,
    probe_key           text,
    probe_field_class   text,
    set_at              timestamptz NOT NULL,
    planned_at          timestamptz,
    price               float8,  -- of one request, in weighted seconds of freshness
    absence_interval    interval,  -- absence_ttl, stretched if absent items would crowd out the rest
    profile             freshness.profile
) USING heap;
COMMENT ON TABLE freshness.queue_source IS 'internal: each source''s settings and the price of its requests';
COMMENT ON SEQUENCE freshness.queue_source_source_id_seq IS 'internal: numbers the rows of queue_source';

-- Whoever takes tokens, or reports a failure, locks this row.
CREATE TABLE freshness.queue_gate (
    source_id          integer PRIMARY KEY,
    tokens             float8 NOT NULL DEFAULT 'Infinity',
    refilled_at        timestamptz NOT NULL DEFAULT '-infinity',
    day_ends_at        timestamptz NOT NULL DEFAULT '-infinity',
    spent_today        float8 NOT NULL DEFAULT 0,
    claimed_today      float8 NOT NULL DEFAULT 0,
    paused_until       timestamptz,
    window_ends_at     timestamptz NOT NULL DEFAULT '-infinity',
    calls              bigint[] NOT NULL DEFAULT '{}',  -- in each tenth of the breaker's window, newest first
    failures           bigint[] NOT NULL DEFAULT '{}',
    opened_at          timestamptz,  -- NULL while the breaker is closed
    probe_at           timestamptz,  -- when the next probe may go
    probe_ticket       bigint,
    probes             integer NOT NULL DEFAULT 0,
    last_failure_at    timestamptz,
    last_failure       integer,  -- its status; NULL for no answer
    not_modified_since timestamptz,
    not_modified       bigint NOT NULL DEFAULT 0,
    short_since        timestamptz,
    claimed_at         timestamptz NOT NULL DEFAULT '-infinity',  -- the last call of claim
    lapsed_since       timestamptz,  -- the first claim since the last answer to find that a lease had run out
    lapsed_at          timestamptz,  -- the latest
    paused_since       timestamptz,  -- the first pause since anything was served
    requests           bigint NOT NULL DEFAULT 0,  -- all that it has let through
    last_request       bigint,  -- the last of them that RateLimit headers allow before quota_until
    quota_until        timestamptz,
    refused_requests   integer NOT NULL DEFAULT 0,  -- since anything was served
    refused_items      integer NOT NULL DEFAULT 0,
    refused_since      timestamptz
) USING heap WITH (fillfactor = 10);
COMMENT ON TABLE freshness.queue_gate IS 'internal: each source''s token bucket, daily quota and breaker';

-- Inserted by track and set_endpoint; changed only under the gate's lock.
CREATE TABLE freshness.queue_class (
    class_id    integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source_id   integer NOT NULL,
    field_class text COLLATE "C" NOT NULL,
    items       bigint NOT NULL DEFAULT 0,
    of_endpoint boolean NOT NULL DEFAULT false,
    refusals    integer NOT NULL DEFAULT 0,  -- since anything was served
    refused_since timestamptz,
    faulted_at  timestamptz,  -- the last fault that may have been the source's
    served_at   timestamptz,  -- when content last left the origin; kept up until it passes faulted_at
    batched_at  timestamptz,
    UNIQUE (source_id, field_class)
) USING heap WITH (fillfactor = 30);
COMMENT ON TABLE freshness.queue_class IS 'internal: each source''s field classes';
COMMENT ON SEQUENCE freshness.queue_class_class_id_seq IS 'internal: numbers the rows of queue_class';

-- Append-only: complete, track and untrack leave a row here in place of locking the gate, and whoever next
-- holds that lock adds it to the gate and the class.
CREATE TABLE freshness.queue_report (
    source_id    integer NOT NULL,
    class_id     integer NOT NULL,
    at           timestamptz NOT NULL,
    items        bigint NOT NULL DEFAULT 0,  -- tracked, or untracked if negative
    answers      bigint NOT NULL DEFAULT 0,
    not_modified bigint NOT NULL DEFAULT 0,
    modified     boolean NOT NULL DEFAULT false,
    served_at    timestamptz,
    last_request bigint,
    quota_until  timestamptz,
    id           bigint NOT NULL DEFAULT freshness_internal.next_id(),
    PRIMARY KEY (source_id, id)
) USING heap WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
COMMENT ON TABLE freshness.queue_report IS 'internal: what has yet to be added to a source''s counts';

-- No indexed column ever changes, so a poll rewrites its row within its page and touches no index.
CREATE TABLE freshness.queue_item (
    item_id        bigint GENERATED ALWAYS AS IDENTITY (MAXVALUE 8796093022207) PRIMARY KEY,
    class_id       integer NOT NULL,
    source_id      integer NOT NULL,
    weight         float8 NOT NULL,
    due_at         timestamptz NOT NULL,  -- while leased, the lease's end
    reads          float8 NOT NULL DEFAULT 0,
    rate           float8,
    polled_at      timestamptz,
    anchor         timestamptz,  -- what the interval counts from; NULL until the item has a phase of its own
    claimed_at     timestamptz,  -- NULL unless a ticket is out
    absent_until   timestamptz,
    failing_since  timestamptz,
    fetched_at     timestamptz,  -- the last answer to a request without validators
    leader         bigint,
    affinity       float8,  -- the prior chance that it changed when its leader did
    lead_weight    float8 NOT NULL DEFAULT 0,  -- the weight of the followers that change with it
    turn           integer NOT NULL DEFAULT 0,  -- its tickets so far
    attempts       integer NOT NULL DEFAULT 0,  -- requests since the last answer
    failures       integer NOT NULL DEFAULT 0,  -- those of them that count against the item
    conditionals   integer NOT NULL DEFAULT 0,
    last_status    integer,
    sent_validator boolean NOT NULL DEFAULT false,
    distrusted     boolean NOT NULL DEFAULT false,
    prompted       boolean NOT NULL DEFAULT false,  -- due because its leader changed
    key            text COLLATE "C" NOT NULL,
    etag           text,
    last_modified  text,
    content_hash   bytea,
    history        bytea NOT NULL DEFAULT '',
    followers      bigint[],
    unheard        integer NOT NULL DEFAULT 0,  -- the replaced tickets, just before this one, that have had no answer
    of_endpoint    boolean NOT NULL DEFAULT false,
    request_number bigint NOT NULL DEFAULT 0,  -- its last request's place among the source's
    absent_since   timestamptz,
    wanted_at      timestamptz,  -- when it was asked for ahead of the rest
    key_hash       bigint,  -- what the learner files its row under
    progress       bytea,  -- how far its request has got: a batch, a redirect, a listing's page
    UNIQUE (class_id, key)
) USING heap WITH (fillfactor = 75);
COMMENT ON TABLE freshness.queue_item IS 'internal: the items behind the queue view';
COMMENT ON SEQUENCE freshness.queue_item_item_id_seq IS 'internal: numbers the rows of queue_item';

-- The index of items by due time, kept apart so that items need none. An entry is a hint: it counts for an item
-- only while their due_at agree. So a claim's leases share one entry, and completing them need not remove it.
CREATE TABLE freshness.queue_agenda (
    due_at    timestamptz NOT NULL,
    item_id   bigint NOT NULL,
    source_id integer NOT NULL,
    others    bigint[],
    lane      integer NOT NULL DEFAULT 0,  -- 0 for tracked items; an endpoint's class, negative for what is wanted first
    id        bigint NOT NULL DEFAULT freshness_internal.next_id(),
    CONSTRAINT queue_agenda_order PRIMARY KEY (source_id, lane, due_at, item_id, id)
) USING heap WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
COMMENT ON TABLE freshness.queue_agenda IS 'internal: items in the order in which they fall due';

-- Append-only, so that readers never wait on a counter. replan sums the rows up and drops the old ones.
CREATE TABLE freshness.queue_read (
    class_id integer NOT NULL,
    at       timestamptz NOT NULL,
    keys     text[] COLLATE "C" NOT NULL,
    counts   bigint[],  -- NULL: one read each
    id       bigint NOT NULL DEFAULT freshness_internal.next_id(),
    PRIMARY KEY (class_id, at, id)
);
COMMENT ON TABLE freshness.queue_read IS 'internal: the reads in each source''s demand window';

-- Append-only. replan takes the rows out, and learns from them.
CREATE TABLE freshness.queue_gap (
    class_id integer NOT NULL,
    gaps     bytea,  -- only in rows of release 0.1.0, whose items have already counted them
    id       bigint NOT NULL DEFAULT freshness_internal.next_id(),
    events   bytea,
    PRIMARY KEY (class_id, id)
) USING heap;
ALTER TABLE freshness.queue_gap ALTER gaps SET STORAGE EXTERNAL, ALTER events SET STORAGE EXTERNAL;
COMMENT ON TABLE freshness.queue_gap IS 'internal: the changes that polls have found since the last replan';

-- These two hold what release 0.1.0 had learnt, until a replan moves it to the learner's store.
CREATE TABLE freshness.queue_tally (
    class_id integer,
    week     bigint,
    tally    freshness.profile_tally NOT NULL,
    PRIMARY KEY (class_id, week)
);
COMMENT ON TABLE freshness.queue_tally IS 'internal: what release 0.1.0 learnt each field class''s rhythm from';

CREATE TABLE freshness.queue_feed (
    class_id   integer PRIMARY KEY,
    mean_rate  float8,
    shape      float8,  -- of the gamma distribution of its items' rates
    profile    freshness.profile
) USING heap;
COMMENT ON TABLE freshness.queue_feed IS 'internal: each field class''s prior and rhythm, as release 0.1.0 left them';
