-- learn builds on its last run, and the queue shares its store.
ALTER TABLE freshness.learning ADD history interval, ADD log_began timestamptz, ADD run bigint, ADD log_mark bytea;
ALTER TABLE freshness.learnt_bucket ADD pace float8 NOT NULL DEFAULT 1, ADD wrong_over_promised float8,
    ADD read_until timestamptz, ADD forecast bytea, ADD state bytea, ADD peak_rate float8;
ALTER TABLE freshness.learnt_rate ADD outlook bigint, ADD record bytea, SET (fillfactor = 85);
ALTER TABLE freshness.queue_gap ADD events bytea, ALTER gaps DROP NOT NULL;
