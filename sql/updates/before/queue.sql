-- What endpoints and the rules on faults keep.
ALTER TABLE freshness.queue_gate ADD paused_since timestamptz, ADD requests bigint NOT NULL DEFAULT 0,
    ADD last_request bigint, ADD quota_until timestamptz, ADD refused_requests integer NOT NULL DEFAULT 0,
    ADD refused_items integer NOT NULL DEFAULT 0, ADD refused_since timestamptz;
ALTER TABLE freshness.queue_class ADD of_endpoint boolean NOT NULL DEFAULT false, ADD refusals integer NOT NULL DEFAULT 0,
    ADD refused_since timestamptz, ADD faulted_at timestamptz, ADD served_at timestamptz, ADD batched_at timestamptz;
ALTER TABLE freshness.queue_item ADD of_endpoint boolean NOT NULL DEFAULT false,
    ADD request_number bigint NOT NULL DEFAULT 0, ADD absent_since timestamptz, ADD wanted_at timestamptz,
    ADD key_hash bigint, ADD progress bytea;

-- Every table has a primary key, for a subscriber to find its rows by.
DROP INDEX freshness.queue_report_source, freshness.queue_agenda_order, freshness.queue_read_class;
ALTER TABLE freshness.queue_report ADD served_at timestamptz, ADD last_request bigint, ADD quota_until timestamptz,
    ADD id bigint NOT NULL DEFAULT freshness_internal.next_id(), ADD PRIMARY KEY (source_id, id), REPLICA IDENTITY DEFAULT;
ALTER TABLE freshness.queue_agenda ADD lane integer NOT NULL DEFAULT 0,
    ADD id bigint NOT NULL DEFAULT freshness_internal.next_id(),
    ADD CONSTRAINT queue_agenda_order PRIMARY KEY (source_id, lane, due_at, item_id, id), REPLICA IDENTITY DEFAULT;
ALTER TABLE freshness.queue_read ADD id bigint NOT NULL DEFAULT freshness_internal.next_id(),
    ADD PRIMARY KEY (class_id, at, id), REPLICA IDENTITY DEFAULT;
ALTER TABLE freshness.queue_gap ADD id bigint NOT NULL DEFAULT freshness_internal.next_id(),
    ADD PRIMARY KEY (class_id, id), REPLICA IDENTITY DEFAULT;
