-- An endpoint is one class of a queue source, whose items are a guarded table's live rows. A listing is one item.

CREATE TABLE freshness.endpoint (
    class_id       integer PRIMARY KEY,
    guard_id       bigint NOT NULL,
    source_id      integer NOT NULL,
    source_value   text COLLATE "C" NOT NULL,  -- as the guard records it; '' without a source_column
    field_classes  text[],  -- NULL for all of the table's
    key_columns    text[] NOT NULL,  -- those in the url; none for a listing
    url            text NOT NULL,
    rows           text NOT NULL,
    columns        jsonb NOT NULL,
    batch          integer NOT NULL,
    decision       text NOT NULL,
    next_page      text,
    page_parameter text,
    max_change     float8 NOT NULL,
    owner          text NOT NULL,  -- of the table when it was set
    search_path    text NOT NULL,  -- for that owner's triggers
    set_at         timestamptz NOT NULL,
    pages          integer NOT NULL,  -- in the last listing
    redirects_work boolean NOT NULL,  -- whether the last redirect led to content
    hurried_until  timestamptz NOT NULL,  -- how far overdue reads have drawn on their share of the allowance
    swept_key      text[],  -- how far a comparison with the table has got; NULL between them
    swept_at       timestamptz NOT NULL,
    origin         text NOT NULL,
    is_logged      boolean NOT NULL  -- whether the learner hears of its items' changes from the table's log
) USING heap;
CREATE UNIQUE INDEX endpoint_guard ON freshness.endpoint (guard_id, source_value, class_id);
COMMENT ON TABLE freshness.endpoint IS 'internal: the settings behind endpoints';

-- Append-only. The next claim takes the rows out, and applies them to the queue.
CREATE TABLE freshness.endpoint_note (
    id       bigint,
    at       timestamptz,
    key_hash bigint,
    class_id integer NOT NULL,
    is_write boolean,  -- requests for a poll come before the news of writes
    news     text NOT NULL,
    key      text NOT NULL,
    PRIMARY KEY (is_write, id)
) USING heap WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
COMMENT ON TABLE freshness.endpoint_note IS 'internal: what the queue has yet to hear of its tables'' rows';

CREATE TABLE freshness.endpoint_wake (
    wake_at  timestamptz NOT NULL,
    due_at   timestamptz,  -- of its first request; NULL if that waits for more than a token
    id       bigint DEFAULT freshness_internal.next_id(),
    class_id integer,
    PRIMARY KEY (class_id, id)
) USING heap WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX endpoint_wake_order ON freshness.endpoint_wake (wake_at, id);
COMMENT ON TABLE freshness.endpoint_wake IS 'internal: endpoints in the order in which they have a request to make';

CREATE TABLE freshness.endpoint_page (
    item_id     bigint,
    produced_at timestamptz NOT NULL,
    class_id    integer,
    page        integer,
    rows        jsonb NOT NULL,
    PRIMARY KEY (class_id, item_id, page)
) USING heap WITH (fillfactor = 80);
COMMENT ON TABLE freshness.endpoint_page IS 'internal: the pages of unfinished listings, and the rows that a 304 would vouch for';

CREATE TABLE freshness.endpoint_failure (
    class_id   integer,
    item_id    bigint,
    at         timestamptz NOT NULL,
    status     integer,
    is_lasting boolean NOT NULL,  -- whether it raises an alarm if it goes on
    problem    text NOT NULL,
    url        text NOT NULL,
    body       text,
    PRIMARY KEY (class_id, item_id)
) USING heap;
COMMENT ON TABLE freshness.endpoint_failure IS 'internal: the last failed request of each item';
