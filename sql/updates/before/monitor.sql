-- Monitoring's rules are now in the library.
DROP FUNCTION freshness_internal.feed_histories, freshness_internal.feed_states, freshness_internal.incidents,
    freshness_internal.judge_drift, freshness_internal.judge_rise, freshness_internal.judge_silence,
    freshness_internal.like_periods, freshness_internal.percent, freshness_internal.readings, freshness_internal.spell,
    freshness_internal.unclaimed_since, freshness_internal.upkeep_symptoms;

-- maintain works in shares, and records how far it got.
DROP FUNCTION freshness_internal.roll_up_writes, freshness_internal.roll_up_reads, freshness_internal.list_sources,
    freshness_internal.live_sources, freshness_internal.note_alarms, freshness_internal.prune;
DROP INDEX freshness.maintenance_run_time;
ALTER TABLE freshness.maintenance_run ADD PRIMARY KEY (at), REPLICA IDENTITY DEFAULT, ADD postponed bigint NOT NULL DEFAULT 0,
    ADD first_postponed text, ADD was_led boolean NOT NULL DEFAULT false, ADD noted_alarms boolean NOT NULL DEFAULT true;
ALTER TABLE freshness.maintenance_lock ADD id boolean PRIMARY KEY, REPLICA IDENTITY DEFAULT;
ALTER TABLE freshness.listed_guard ADD next_page bigint;
ALTER TABLE freshness.feed ADD unpacked_from timestamptz NOT NULL DEFAULT '-infinity', SET (fillfactor = 40);

-- Every table has a primary key.
DROP INDEX freshness.audit_entry_time;
ALTER TABLE freshness.audit_entry ADD id bigint DEFAULT freshness_internal.next_id(), ADD PRIMARY KEY (at, id), REPLICA IDENTITY DEFAULT;
ALTER TABLE freshness.alarm_episode ADD episode_id bigint DEFAULT freshness_internal.next_id() PRIMARY KEY, REPLICA IDENTITY DEFAULT;

-- Reads have a source.
ALTER TABLE freshness.read_entry ADD source text COLLATE "C" NOT NULL DEFAULT '',
    ADD id bigint DEFAULT freshness_internal.next_id() PRIMARY KEY, REPLICA IDENTITY DEFAULT,
    SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
ALTER TABLE freshness.read_slot ADD source text COLLATE "C" DEFAULT '',
    DROP CONSTRAINT read_slot_pkey, ADD PRIMARY KEY (field_class, decision, source, slot);

-- No command adds a column to a function's result, and to drop the function would take users' grants and views with it.
UPDATE pg_catalog.pg_proc
SET proallargtypes = proallargtypes || 'pg_catalog.text'::pg_catalog.regtype::pg_catalog.oid,
    proargmodes = proargmodes || 't'::pg_catalog."char", proargnames = proargnames || 'source'::pg_catalog.text
WHERE oid = 'freshness.age_report_at(timestamptz, interval)'::pg_catalog.regprocedure;
UPDATE pg_catalog.pg_proc
SET proallargtypes = proallargtypes || pg_catalog.array_fill('pg_catalog.float8'::pg_catalog.regtype::pg_catalog.oid, '{2}'),
    proargmodes = proargmodes || '{t,t}'::pg_catalog."char"[], proargnames = proargnames || '{wrong_rate,weight}'::pg_catalog.text[]
WHERE oid = 'freshness.drift_report_at(timestamptz, interval)'::pg_catalog.regprocedure;
