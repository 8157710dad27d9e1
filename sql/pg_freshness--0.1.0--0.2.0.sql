-- Written by make update-script.
\echo Use "ALTER EXTENSION pg_freshness UPDATE TO '0.2.0'" to load this file. \quit

-- Internal functions and views move to a schema of their own.
CREATE SCHEMA freshness_internal;

DO $$
DECLARE
    functions name[] := '{
        admit_shard, age_combine, age_step, age_summary_in, age_summary_out, age_summary_recv, age_summary_send,
        assess_columns, at_row, audit_samples, audit_symptoms, baseline_start, canonical_json, check_guardable,
        column_types, create_guard_triggers, distributed_guards, draw_report, drift_combine, drift_step,
        drift_summary_in, drift_summary_out, drift_summary_recv, drift_summary_send, drop_guard_triggers, duration,
        duty_privileges, evaluate_columns, feed_histories, feed_states, feed_symptoms, finding_step, fold_name,
        forget_elsewhere, forget_guard, forget_keys, forget_orphans, forget_rates, gather, guard_list, guard_of,
        hazard_combine, hazard_final, hazard_step, hazard_summary_in, hazard_summary_out, hazard_summary_recv,
        hazard_summary_send, incidents, instant, is_distributed, judge_drift, judge_rise, judge_silence,
        keep_on_coordinator, label_columns, like_periods, list_budgets, list_decisions, list_field_classes,
        list_sources, list_surges, list_tiers, live_sources, may_read, may_read_totals, mean_lag, note_alarms,
        note_snapshot, oldest_combine, oldest_final, oldest_step, percent, prior_combine, prior_in, prior_out,
        prior_recv, prior_send, prior_step, profile_combine, profile_final, profile_in, profile_out, profile_recv,
        profile_send, profile_step, profile_tally_in, profile_tally_out, profile_tally_recv, profile_tally_send,
        promoted_snapshots, prune, queue_check, queue_symptoms, read_symptoms, readings, rename_keys,
        require_coordinator, require_undistributed, required_capacity_final, required_capacity_step, reserve,
        roll_up_reads, roll_up_writes, row_support, run_on, samples_final, samples_step, sharding_problem, slot_of,
        slots_of, snapshot_symptoms, source_key, spell, standing_symptoms, subject, symptoms,
        take_claim, unclaimed_since, unreferenced_condition, upkeep_symptoms, uses_inheritance, vouch,
        with_partitions}';
    views name[] := '{
        alarm_subjects, guard_trigger_kinds, live_claims, logs, pending_reads, pending_slots,
        read_slots}';
    command text;
BEGIN
    FOR command IN
        SELECT format('ALTER FUNCTION %s', oid::regprocedure) FROM pg_proc
        WHERE pronamespace = 'freshness'::regnamespace AND proname = ANY (functions)
        UNION ALL
        SELECT format('ALTER VIEW freshness.%I', unnest(views))
    LOOP
        EXECUTE command || ' SET SCHEMA freshness_internal';
    END LOOP;
END
$$;
ALTER TYPE freshness.symptom SET SCHEMA freshness_internal;

DROP FUNCTION freshness.guard;

-- Every table has a primary key.
CREATE FUNCTION freshness_internal.next_id() RETURNS bigint
AS 'MODULE_PATHNAME', 'next_id_wrapper' LANGUAGE c;
ALTER TABLE freshness.rejected_entry ADD logged_at timestamptz;
ALTER TABLE freshness.snapshot_horizon ADD unsure_before timestamptz;
DO $$
DECLARE
    records text;
BEGIN
    FOREACH records IN ARRAY '{write_count, rejected_entry, repair_entry, snapshot_entry}'::text[] LOOP
        EXECUTE format('ALTER TABLE freshness.%I ADD id bigint DEFAULT freshness_internal.next_id(),
                        ADD PRIMARY KEY (guard_id, at, id), REPLICA IDENTITY DEFAULT', records);
    END LOOP;
END
$$;
DROP INDEX freshness.change_entry_time;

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

-- learn builds on its last run, and the queue shares its store.
ALTER TABLE freshness.learning ADD history interval, ADD log_began timestamptz, ADD run bigint, ADD log_mark bytea;
ALTER TABLE freshness.learnt_bucket ADD pace float8 NOT NULL DEFAULT 1, ADD wrong_over_promised float8,
    ADD read_until timestamptz, ADD forecast bytea, ADD state bytea, ADD peak_rate float8;
ALTER TABLE freshness.learnt_rate ADD outlook bigint, ADD record bytea, SET (fillfactor = 85);
ALTER TABLE freshness.queue_gap ADD events bytea, ALTER gaps DROP NOT NULL;

DROP FUNCTION freshness_internal.evaluate_columns, freshness_internal.assess_columns, freshness_internal.label_columns;
ALTER TYPE freshness.assessment ADD ATTRIBUTE origin text;

COMMENT ON SCHEMA freshness IS 'the pg_freshness extension, and what it stores';
GRANT USAGE ON SCHEMA freshness_internal TO PUBLIC;
COMMENT ON SCHEMA freshness_internal IS 'the workings of pg_freshness, which any release may change';
COMMENT ON VIEW freshness.duty_object IS 'the objects that each duty grants';
CREATE OR REPLACE FUNCTION freshness_internal.reserve(duty text, VARIADIC objects text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders regrole[] := ARRAY(SELECT d.role FROM freshness.duties d WHERE d.duty = reserve.duty);
    listed  text;
    object  text;
BEGIN
    SELECT string_agg(format('(%L, %L)', l.duty, l.name), ', ' ORDER BY l.duty COLLATE "C", l.name COLLATE "C") INTO listed
    FROM (TABLE freshness.duty_object UNION SELECT reserve.duty, unnest(objects)) l (duty, name);
    EXECUTE 'CREATE OR REPLACE VIEW freshness.duty_object (duty, object) AS VALUES ' || listed;
    FOREACH object IN ARRAY objects LOOP
        EXECUTE format('REVOKE ALL ON %s FROM PUBLIC', object);
    END LOOP;
    -- In an update script, a grant would pass for the extension's own and be left out of dumps.
    IF holders <> '{}' THEN
        RAISE WARNING 'duty "%" has grown, so its holders lack part of it: %', duty, array_to_string(holders, ', ')
            USING HINT = 'Call freshness.grant_duty() again for each.';
    END IF;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.duty_privileges(duty text, role regrole) RETURNS SETOF text
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles r WHERE r.oid = role) THEN
        RAISE EXCEPTION 'role % does not exist', coalesce(role::text, 'null')
            USING ERRCODE = 'undefined_object', HINT = 'Name the role that is to have the duty.';
    END IF;
    RETURN QUERY
        SELECT coalesce('EXECUTE ON FUNCTION ' || p.oid::regprocedure, 'SELECT ON ' || d.object)
        FROM freshness.duty_object d LEFT JOIN pg_proc p
            ON p.pronamespace = 'freshness'::regnamespace AND d.object = 'FUNCTION freshness.' || p.proname AND p.proacl IS NOT NULL
        WHERE d.duty = lower(duty_privileges.duty);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'unknown duty "%"', duty USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(DISTINCT d.duty, ', ')) FROM freshness.duty_object d);
    END IF;
END
$$;
CREATE OR REPLACE FUNCTION freshness.grant_duty(duty text, role regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    FOR privilege IN SELECT freshness_internal.duty_privileges(duty, role) LOOP
        EXECUTE format('GRANT %s TO %s', privilege, role);
    END LOOP;
END
$$;
CREATE OR REPLACE FUNCTION freshness.revoke_duty(duty text, role regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    -- Duties overlap, and what another of the role's duties needs must stay.
    FOR privilege IN
        SELECT freshness_internal.duty_privileges(duty, role)
        EXCEPT
        SELECT freshness_internal.duty_privileges(d.duty, d.role) FROM freshness.duties d
        WHERE d.role = revoke_duty.role AND d.duty <> lower(revoke_duty.duty)
    LOOP
        EXECUTE format('REVOKE %s FROM %s', privilege, role);
    END LOOP;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.next_id() RETURNS bigint
AS 'MODULE_PATHNAME', 'next_id_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.next_id IS 'internal: a number for a primary key, from the clock and the connection';
CREATE TABLE freshness.guarded_name (
    schema_name name,
    table_name  name,
    seen_at     timestamptz NOT NULL,  -- when a table last had the name, to within a day
    PRIMARY KEY (schema_name, table_name)
);
COMMENT ON TABLE freshness.guarded_name IS 'internal: the names that guarded tables have had';
COMMENT ON TABLE freshness.change_entry IS 'internal: takes in the change log of an earlier release, and stays empty';
CREATE INDEX rejected_entry_key ON freshness.rejected_entry (pg_catalog.jsonb_hash(key));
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
CREATE TABLE freshness.unlogged_edit (
    guard_id    bigint NOT NULL,
    column_name text COLLATE "C" NOT NULL,
    at          timestamptz NOT NULL,
    id          bigint NOT NULL,
    PRIMARY KEY (guard_id, column_name, at, id)
);
COMMENT ON TABLE freshness.unlogged_edit IS 'internal: when a column may have changed in some row, with no log entry and no policy that read it';
COMMENT ON TABLE freshness.stamp IS 'internal: the keys that a snapshot held, but whose tombstones outranked it';
CREATE TABLE freshness.recent_write (
    guard_id bigint,
    last_at  timestamptz,
    id       bigint,
    token    integer,  -- NULL if the row holds only counts
    block    bytea NOT NULL,
    PRIMARY KEY (guard_id, last_at, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX recent_write_token ON freshness.recent_write (token) WHERE token IS NOT NULL;
COMMENT ON TABLE freshness.recent_write IS 'internal: each statement''s counts and odd log entries, until maintain packs them';
CREATE TABLE freshness.log_block (
    guard_id bigint,
    last_at  timestamptz,  -- no entry was observed later, nor five minutes earlier
    id       bigint,
    tokens   smallint[] NOT NULL,  -- one for each entry
    block    bytea NOT NULL,
    PRIMARY KEY (guard_id, last_at, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX log_block_tokens ON freshness.log_block USING gin (tokens) WITH (gin_pending_list_limit = 1024);
COMMENT ON TABLE freshness.log_block IS 'internal: the entries behind change_log, and first sightings';
CREATE TABLE freshness.log_layout (
    guard_id    bigint,
    layout      integer,
    id          bigint DEFAULT freshness_internal.next_id(),
    key_columns text[] NOT NULL,
    classes     jsonb NOT NULL,
    PRIMARY KEY (guard_id, layout, id)
);
COMMENT ON TABLE freshness.log_layout IS 'internal: the names of the columns whose values the change log holds';
CREATE OR REPLACE FUNCTION freshness_internal.import_change() RETURNS trigger
AS 'MODULE_PATHNAME', 'import_change_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.import_change IS 'internal: takes a row of change_entry into the log instead';
CREATE OR REPLACE TRIGGER import_change BEFORE INSERT ON freshness.change_entry
FOR EACH ROW EXECUTE FUNCTION freshness_internal.import_change();
CREATE OR REPLACE TRIGGER import_flush AFTER INSERT ON freshness.change_entry
FOR EACH STATEMENT EXECUTE FUNCTION freshness_internal.import_change();
ALTER TABLE freshness.change_entry ENABLE ALWAYS TRIGGER import_change, ENABLE ALWAYS TRIGGER import_flush;
CREATE OR REPLACE FUNCTION freshness_internal.log_page(guard bigint, past_at timestamptz, past_id bigint, bound timestamptz,
                                            newest_first boolean, size integer)
RETURNS TABLE (last_at timestamptz, id bigint, block bytea) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    IF newest_first THEN
        RETURN QUERY
        (SELECT b.last_at, b.id, b.block FROM freshness.log_block b
         WHERE b.guard_id = guard AND (b.last_at, b.id) < (past_at, past_id) AND b.last_at >= bound ORDER BY 1 DESC, 2 DESC)
        UNION ALL
        (SELECT w.last_at, w.id, w.block FROM freshness.recent_write w
         WHERE w.guard_id = guard AND (w.last_at, w.id) < (past_at, past_id) AND w.last_at >= bound
           AND num_nulls(w.token) = 0 ORDER BY 1 DESC, 2 DESC)
        ORDER BY 1 DESC, 2 DESC LIMIT size;
    ELSE
        RETURN QUERY
        (SELECT b.last_at, b.id, b.block FROM freshness.log_block b
         WHERE b.guard_id = guard AND (b.last_at, b.id) > (past_at, past_id) AND b.last_at <= bound ORDER BY 1, 2)
        UNION ALL
        (SELECT w.last_at, w.id, w.block FROM freshness.recent_write w
         WHERE w.guard_id = guard AND (w.last_at, w.id) > (past_at, past_id) AND w.last_at <= bound
           AND num_nulls(w.token) = 0 ORDER BY 1, 2)
        ORDER BY 1, 2 LIMIT size;
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.log_page IS 'internal: a guard''s next blocks, in the order of their times';
CREATE OR REPLACE FUNCTION freshness_internal.recent_with(guard bigint, wanted integer[])
RETURNS TABLE (last_at timestamptz, id bigint, block bytea) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT w.last_at, w.id, w.block FROM freshness.recent_write w WHERE w.token = ANY (wanted) AND (w.guard_id = guard) IS TRUE;
END
$$;
COMMENT ON FUNCTION freshness_internal.recent_with IS 'internal: a guard''s recent writes that have any of these tokens';
CREATE OR REPLACE FUNCTION freshness_internal.blocks_with(guard bigint, wanted smallint[])
RETURNS TABLE (last_at timestamptz, id bigint, block bytea) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT b.last_at, b.id, b.block FROM freshness.log_block b WHERE b.tokens && wanted AND (b.guard_id = guard) IS TRUE;
END
$$;
COMMENT ON FUNCTION freshness_internal.blocks_with IS 'internal: a guard''s blocks that have any of these tokens';
CREATE OR REPLACE FUNCTION freshness_internal.settle_writes(max_rows integer) RETURNS bigint
AS 'MODULE_PATHNAME', 'settle_writes_wrapper' LANGUAGE c STRICT;
COMMENT ON FUNCTION freshness_internal.settle_writes IS 'internal: moves recent writes into log_block and write_count';
CREATE OR REPLACE FUNCTION freshness_internal.prune_changes(before timestamptz, max_rows integer) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    guard  bigint;
    pruned bigint := 0;
    gone   bigint;
BEGIN
    -- A restore that ran with the triggers off leaves its rows there.
    WITH left_behind AS (DELETE FROM freshness.change_entry WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM freshness.change_entry ORDER BY id LIMIT max_rows FOR UPDATE SKIP LOCKED)) RETURNING *)
    INSERT INTO freshness.change_entry TABLE left_behind;
    FOR guard IN SELECT k.guard_id FROM freshness.guard_claim k LOOP
        IF EXISTS (SELECT FROM freshness.recent_write w WHERE w.guard_id = guard AND w.last_at < before) THEN
            PERFORM freshness_internal.settle_writes(max_rows);
        END IF;
        -- A full block has about 50 entries.
        WHILE pruned < max_rows LOOP
            WITH old AS (DELETE FROM freshness.log_block WHERE ctid = ANY (ARRAY(
                SELECT b.ctid FROM freshness.log_block b WHERE b.guard_id = guard AND b.last_at < before
                ORDER BY b.last_at LIMIT least((max_rows - pruned) / 50 + 1, 10000) FOR UPDATE SKIP LOCKED)) RETURNING tokens)
            SELECT sum(cardinality(tokens)) INTO gone FROM old;
            EXIT WHEN gone IS NULL;
            pruned := pruned + gone;
        END LOOP;
    END LOOP;
    RETURN pruned;
END
$$;
COMMENT ON FUNCTION freshness_internal.prune_changes IS 'internal: deletes about max_rows of the entries that are older than a time';
REVOKE ALL ON FUNCTION freshness_internal.import_change, freshness_internal.log_page, freshness_internal.recent_with,
    freshness_internal.blocks_with, freshness_internal.settle_writes, freshness_internal.prune_changes FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.change_log_handler() RETURNS fdw_handler
AS 'MODULE_PATHNAME', 'change_log_handler_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.change_log_handler IS 'internal: plans and runs scans of the change log';
CREATE FOREIGN DATA WRAPPER pg_freshness_log HANDLER freshness_internal.change_log_handler;
COMMENT ON FOREIGN DATA WRAPPER pg_freshness_log IS 'internal: reads this database''s change log';
CREATE SERVER pg_freshness_log FOREIGN DATA WRAPPER pg_freshness_log;
COMMENT ON SERVER pg_freshness_log IS 'internal: this database''s change log';
CREATE FOREIGN TABLE freshness_internal.readable_change (
    target regclass, source text, key jsonb, field_class text, outcome text, old_value jsonb, new_value jsonb, version text,
    observed_at timestamptz, source_as_of timestamptz, previous_as_of timestamptz, look boolean
) SERVER pg_freshness_log;
COMMENT ON FOREIGN TABLE freshness_internal.readable_change IS 'internal: the entries of the change log that the current user may read';
CREATE OR REPLACE FUNCTION freshness_internal.recent_counts(guard bigint) RETURNS SETOF freshness.write_count
AS 'MODULE_PATHNAME', 'recent_counts_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 1000 ROWS 50;
COMMENT ON FUNCTION freshness_internal.recent_counts IS 'internal: the counts in recent_write that the current user may read, by the minute';
CREATE OR REPLACE FUNCTION freshness_internal.is_pending(c freshness.write_count) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN isfinite(c.at) AND (c.inserted | c.updated | c.deleted | c.revived | c.confirmed | c.duplicate | c.stale
                           | c.conflict | c.future | c.mismatch | c.clamped | c.repaired | c.changed) <> 0;
COMMENT ON FUNCTION freshness_internal.is_pending IS 'internal: whether a row of write_count is not one of its feed''s lasting two';
CREATE OR REPLACE FUNCTION freshness_internal.pending_counts(guard bigint DEFAULT NULL) RETURNS SETOF freshness.write_count
LANGUAGE sql STABLE PARALLEL RESTRICTED ROWS 100
BEGIN ATOMIC
    SELECT * FROM freshness_internal.recent_counts(guard)
    UNION ALL
    SELECT * FROM freshness.write_count c WHERE (guard IS NULL OR c.guard_id = guard) AND freshness_internal.is_pending(c);
END;
COMMENT ON FUNCTION freshness_internal.pending_counts IS 'internal: the counts that take_counts has not yet taken';
CREATE OR REPLACE FUNCTION freshness_internal.take_counts(max_rows integer) RETURNS SETOF freshness.write_count
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT freshness_internal.settle_writes(max_rows);
    WITH taken AS (
        DELETE FROM freshness.write_count WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM freshness.write_count c WHERE freshness_internal.is_pending(c) LIMIT max_rows FOR UPDATE SKIP LOCKED))
        RETURNING *),
    lasting AS (
        DELETE FROM freshness.write_count c
        WHERE NOT freshness_internal.is_pending(c) AND (c.guard_id, coalesce(c.source, '')) IN (SELECT guard_id, coalesce(source, '') FROM taken)
        RETURNING *),
    parts AS (TABLE taken UNION ALL TABLE lasting),
    totals AS (
        INSERT INTO freshness.write_count (guard_id, source, at, inserted, updated, deleted, revived, confirmed, duplicate,
                                           stale, conflict, future, mismatch, clamped, repaired, changed, lagged, lag)
        SELECT guard_id, source, '-infinity', sum(inserted), sum(updated), sum(deleted), sum(revived), sum(confirmed),
               sum(duplicate), sum(stale), sum(conflict), sum(future), sum(mismatch), sum(clamped), sum(repaired),
               sum(changed), sum(lagged), sum(lag)
        FROM parts GROUP BY guard_id, source
        UNION ALL
        SELECT guard_id, source, max(at), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 FROM parts GROUP BY guard_id, source)
    TABLE taken
$$;
COMMENT ON FUNCTION freshness_internal.take_counts IS 'internal: adds pending counts to their feeds'' sums, and returns them';
REVOKE ALL ON FUNCTION freshness_internal.pending_counts, freshness_internal.take_counts FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.forget_guard(id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    records regclass;
BEGIN
    FOR records IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'guard_id'
        WHERE c.relnamespace = 'freshness'::regnamespace AND c.relkind = 'r'
        -- Upkeep may be moving rows from that one to others.
        ORDER BY c.relname <> 'recent_write', c.relname
    LOOP
        EXECUTE format('DELETE FROM %s WHERE guard_id = $1', records) USING id;
    END LOOP;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.note_guarded_names(target regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    INSERT INTO freshness.guarded_name
    SELECT n.nspname, c.relname, now()
    FROM freshness.guard_claim k JOIN pg_class c ON c.oid = k.target JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relpersistence <> 't' AND k.target = coalesce(note_guarded_names.target, k.target)
    ON CONFLICT DO NOTHING;
    UPDATE freshness.guarded_name g SET seen_at = now()
    WHERE note_guarded_names.target IS NULL AND g.seen_at < now() - interval '1 day'
      AND to_regclass(format('%I.%I', g.schema_name, g.table_name)) IS NOT NULL;
    DELETE FROM freshness.guarded_name g
    WHERE note_guarded_names.target IS NULL AND g.seen_at < now() - interval '30 days';
END;
COMMENT ON FUNCTION freshness_internal.note_guarded_names IS 'internal: notes a guarded table''s name, or with NULL tends them all';
CREATE OR REPLACE FUNCTION freshness_internal.forget_guarded_names(target regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    DELETE FROM freshness.guarded_name g USING pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = target AND (g.schema_name, g.table_name) = (n.nspname, c.relname);
END;
COMMENT ON FUNCTION freshness_internal.forget_guarded_names IS 'internal: lets a table''s name be without a guard';
CREATE OR REPLACE FUNCTION freshness_internal.forget_orphans() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT freshness_internal.forget_guard(guard_id) FROM freshness.guard_claim
    WHERE guard_id NOT IN (SELECT guard_id FROM freshness_internal.live_claims);
    SELECT freshness_internal.note_guarded_names(NULL);
END;
CREATE OR REPLACE FUNCTION freshness_internal.forget_keys(id bigint, keys jsonb[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    records regclass;
BEGIN
    DELETE FROM freshness.rejected_entry e USING unnest(keys) k (key)
    WHERE jsonb_hash(e.key) = jsonb_hash(k.key) AND (e.guard_id = id AND e.key = k.key) IS TRUE;
    FOR records IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relnamespace = 'freshness'::regnamespace AND c.relkind = 'r' AND (c.relname <> 'rejected_entry' OR keys IS NULL)
          AND (a.attname = 'guard_id' OR a.attname = 'key' AND a.atttypid = 'jsonb'::regtype)
        GROUP BY c.oid HAVING count(*) = 2 ORDER BY min(c.relname::text COLLATE "C")
    LOOP
        EXECUTE format('DELETE FROM %s WHERE guard_id = $1 AND key %s', records,
                       CASE WHEN keys IS NULL THEN 'IS NOT NULL' ELSE 'IN (SELECT unnest($2))' END) USING id, keys;
    END LOOP;
    IF keys IS NULL THEN
        DELETE FROM freshness.log_block WHERE guard_id = id;
        DELETE FROM freshness.tombstone WHERE guard_id = id;
        DELETE FROM freshness.unversioned_delete WHERE guard_id = id;
        DELETE FROM freshness.dispute WHERE guard_id = id;
        DELETE FROM freshness.handover WHERE guard_id = id;
        DELETE FROM freshness.watermark WHERE guard_id = id;
        DELETE FROM freshness.stamp WHERE guard_id = id;
        DELETE FROM freshness.snapshot_horizon WHERE guard_id = id;
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.forget_keys IS 'internal: erases what is recorded of some keys outside the change log, or with NULL all of all keys';
CREATE OR REPLACE FUNCTION freshness_internal.end_deletions(id bigint, keys text[], undone boolean[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    places tid[];
BEGIN
    WITH ended AS (DELETE FROM freshness.unversioned_delete d WHERE d.guard_id = id AND d.key = ANY (keys) RETURNING d.*)
    SELECT array_agg(ended.entry) INTO places FROM ended JOIN unnest(keys, undone) k (key, undo) USING (key) WHERE k.undo;
    DELETE FROM freshness.recent_write w WHERE w.ctid = ANY (places) AND (w.guard_id = id) IS TRUE;
END
$$;
COMMENT ON FUNCTION freshness_internal.end_deletions IS 'internal: forgets unversioned deletes, and unlogs those that were undone';
CREATE OR REPLACE FUNCTION freshness_internal.set_disputes(id bigint, disputes jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    DELETE FROM freshness.dispute d
    WHERE d.guard_id = id AND d.key = ANY (ARRAY(SELECT e.key FROM jsonb_each(disputes) e WHERE e.value = '[]'));
    INSERT INTO freshness.dispute SELECT id, e.key, e.value FROM jsonb_each(disputes) e WHERE e.value <> '[]'
    ON CONFLICT (guard_id, key) DO UPDATE SET columns = excluded.columns;
END
$$;
COMMENT ON FUNCTION freshness_internal.set_disputes IS 'internal: sets the disputed columns of each key in an object';
REVOKE ALL ON FUNCTION freshness_internal.end_deletions, freshness_internal.set_disputes,
    freshness_internal.note_guarded_names, freshness_internal.forget_guarded_names FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.rename_keys(id bigint, old_names text[], new_names text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    records text;
BEGIN
    UPDATE freshness.log_layout l SET key_columns = ARRAY(
        SELECT coalesce(new_names[array_position(old_names, c.name)], c.name)
        FROM unnest(l.key_columns) WITH ORDINALITY c (name, place) ORDER BY c.place)
    WHERE l.guard_id = rename_keys.id;
    FOREACH records IN ARRAY '{rejected_entry, demand_entry, demand_total}'::text[] LOOP
        EXECUTE format('UPDATE freshness.%I SET key = (SELECT jsonb_object_agg(n.new, key -> n.old) FROM unnest($2, $3) n (old, new))
                        WHERE guard_id = $1', records) USING id, old_names, new_names;
    END LOOP;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.note_snapshot(id bigint, of_source text, at timestamptz, taken timestamptz, held bigint,
                                        live_before bigint, refusal text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    INSERT INTO freshness.snapshot_entry (guard_id, at, as_of, rows, live_rows, source, refusal)
    VALUES (id, at, taken, held, live_before, nullif(of_source, ''), refusal);
    INSERT INTO freshness.snapshot_horizon SELECT id, of_source, taken WHERE refusal IS NULL
    ON CONFLICT (guard_id, source) DO UPDATE SET as_of = excluded.as_of;
    DELETE FROM freshness.stamp WHERE guard_id = id AND source = of_source AND stamped < taken AND refusal IS NULL;
END;
CREATE OR REPLACE FUNCTION freshness.guard_row() RETURNS trigger
AS 'MODULE_PATHNAME', 'guard_row_wrapper' LANGUAGE c;
CREATE OR REPLACE FUNCTION freshness.guard_inserted() RETURNS trigger
AS 'MODULE_PATHNAME', 'guard_inserted_wrapper' LANGUAGE c;
CREATE OR REPLACE FUNCTION freshness.guard_statement() RETURNS trigger
AS 'MODULE_PATHNAME', 'guard_statement_wrapper' LANGUAGE c;
CREATE OR REPLACE FUNCTION freshness_internal.at_row(number bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'at_row_wrapper' LANGUAGE c STRICT;
CREATE OR REPLACE FUNCTION freshness_internal.join_source(target oid, source "any") RETURNS boolean
AS 'MODULE_PATHNAME', 'join_source_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.join_source IS 'internal: has an UPDATE or a DELETE wait for its source''s snapshot before it locks a row';
CREATE OR REPLACE FUNCTION freshness_internal.with_partitions(target regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE PARALLEL SAFE ROWS 3
BEGIN ATOMIC
    SELECT target UNION SELECT relid FROM pg_catalog.pg_partition_tree(target);
END;
CREATE OR REPLACE FUNCTION freshness_internal.listed_partitions(target regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE PARALLEL SAFE ROWS 3
BEGIN ATOMIC
    WITH RECURSIVE part (oid) AS (
        SELECT target::oid
        UNION ALL
        SELECT c.oid FROM part JOIN pg_catalog.pg_inherits i ON i.inhparent = part.oid
        JOIN pg_catalog.pg_class c ON c.oid = i.inhrelid AND c.relispartition)
    SELECT oid::regclass FROM part;
END;
COMMENT ON FUNCTION freshness_internal.listed_partitions IS 'internal: as with_partitions, but by the statement''s snapshot and with no lock';
CREATE OR REPLACE FUNCTION freshness_internal.uses_inheritance(target regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (SELECT FROM pg_catalog.pg_inherits i JOIN pg_catalog.pg_class c ON c.oid = i.inhrelid
               WHERE target IN (i.inhparent, i.inhrelid) AND NOT c.relispartition);
CREATE OR REPLACE FUNCTION freshness_internal.guard_constraints(target regclass, key text[], written text[])
RETURNS TABLE (order_matters boolean, surrogates text[], referenced text[], policy_columns text[])
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1 SET search_path = pg_catalog, pg_temp SET jit = off
BEGIN ATOMIC
    WITH part (oid) AS (SELECT freshness_internal.listed_partitions(target)::oid),
    named AS NOT MATERIALIZED (SELECT attrelid, attnum, attname::text AS name, attidentity, attgenerated FROM pg_attribute
                               WHERE attnum > 0 AND NOT attisdropped)
    SELECT EXISTS (
               -- Rows of two keys cannot collide in an index that has the whole key, compared exactly.
               SELECT FROM part JOIN pg_index i ON i.indrelid = part.oid,
               LATERAL (SELECT count(DISTINCT a.name) FILTER (WHERE a.name = ANY (key) AND c.collisdeterministic IS NOT FALSE
                                                                AND o.opcdefault),
                               bool_or(a.name IS NULL OR a.name = ANY (written) OR a.attgenerated <> '')
                        FROM unnest(i.indkey[0:i.indnkeyatts - 1], i.indcollation, i.indclass) k (attnum, collation_oid, class_oid)
                        LEFT JOIN pg_opclass o ON o.oid = k.class_oid
                        LEFT JOIN named a ON (a.attrelid, a.attnum) = (i.indrelid, k.attnum)
                        LEFT JOIN pg_collation c ON c.oid = k.collation_oid) own (of_key, is_written)
               WHERE i.indisexclusion OR i.indisunique AND own.of_key < cardinality(key) AND (own.is_written OR i.indpred IS NOT NULL))
           OR EXISTS (SELECT FROM pg_constraint c WHERE c.conrelid = target AND c.confrelid = target),
           ARRAY(SELECT a.name FROM named a
                 WHERE a.attrelid = target
                   AND (pg_get_serial_sequence(target::text, a.name) IS NOT NULL
                        OR a.attnum = ANY ((SELECT conkey FROM pg_constraint WHERE conrelid = target AND contype = 'p')::int2[]))
                 ORDER BY a.attnum),
           ARRAY(SELECT DISTINCT a.name FROM part JOIN pg_constraint c ON c.confrelid = part.oid
                 JOIN named a ON a.attrelid = c.confrelid AND a.attnum = ANY (c.confkey)),
           -- A generated column counts as those that it is made from. A whole row leaves no trace in pg_depend.
           (SELECT ARRAY(SELECT DISTINCT a.name FROM pg_policy p
                         JOIN named a ON a.attrelid = target
                         LEFT JOIN pg_depend d ON (d.classid, d.objid, d.refobjid) = ('pg_policy'::regclass, p.oid, target)
                         LEFT JOIN pg_attrdef g ON (g.adrelid, g.adnum) = (target, d.refobjsubid)
                         LEFT JOIN pg_depend base ON (base.classid, base.objid, base.refobjid) = ('pg_attrdef'::regclass, g.oid, target)
                         WHERE p.polrelid = target AND p.polcmd IN ('*', 'r')
                           AND (a.attnum IN (d.refobjsubid, base.refobjsubid) OR p.polqual::text LIKE '%:varattno 0 %'))
            FROM pg_class c WHERE c.oid = target AND c.relrowsecurity);
END;
COMMENT ON FUNCTION freshness_internal.guard_constraints IS 'internal: a table''s other unique indexes, foreign keys and policies, as they bear on its guard';
CREATE OR REPLACE FUNCTION freshness_internal.silent_trigger(target regclass) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT CASE WHEN t.tgenabled = 'O' THEN 'session_replication_role is replica'
                ELSE format('trigger %I is %s on %s', k.name, CASE WHEN t.oid IS NULL THEN 'missing' ELSE 'disabled' END, part) END
    FROM freshness_internal.with_partitions(target) part CROSS JOIN freshness_internal.guard_trigger_kinds k
    LEFT JOIN pg_trigger t ON t.tgrelid = part AND t.tgfoid = format('freshness.%I', k.function)::regproc
    WHERE k.for_each = 'ROW' AND t.tgenabled IS DISTINCT FROM 'A'
      AND t.tgenabled::text IS DISTINCT FROM CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END
    LIMIT 1;
END;
COMMENT ON FUNCTION freshness_internal.silent_trigger IS 'internal: why one of a guard''s row triggers would not fire now; NULL if all would';
REVOKE ALL ON FUNCTION freshness_internal.guard_constraints, freshness_internal.silent_trigger FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.check_guardable(target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    other regclass;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = target AND c.relkind IN ('r', 'p')
                                            AND c.relnamespace <> 'freshness'::regnamespace) THEN
        RAISE EXCEPTION 'cannot guard %: it is not a table of yours', target
            USING ERRCODE = 'wrong_object_type', HINT = 'Guard the table that holds the rows, on the server that holds it.';
    END IF;
    IF EXISTS (SELECT FROM freshness_internal.with_partitions(target) part JOIN pg_foreign_table f ON f.ftrelid = part) THEN
        RAISE EXCEPTION 'cannot guard %: it has foreign partitions', target
            USING ERRCODE = 'wrong_object_type', HINT = 'Guard each table that holds the rows, on the server that holds it.';
    END IF;
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', target);
    IF freshness_internal.uses_inheritance(target) THEN
        RAISE EXCEPTION 'cannot guard %: it uses table inheritance', target
            USING ERRCODE = 'invalid_table_definition', HINT = 'No key is unique across child tables. Use partitioning.';
    END IF;
    SELECT t.tgrelid INTO other FROM pg_trigger t
    WHERE t.tgfoid = 'freshness.guard_row'::regproc AND t.tgparentid = 0 AND t.tgrelid <> target
      AND t.tgrelid IN (SELECT freshness_internal.with_partitions(target) UNION SELECT pg_partition_ancestors(target));
    IF FOUND THEN
        RAISE EXCEPTION 'cannot guard %: % is already guarded', target, other
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'One guard covers a table and all of its partitions.';
    END IF;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.create_guard_triggers(target regclass, settings text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s EXECUTE FUNCTION freshness.%I(%s)',
                      k.name, k.events, part, k.for_each, k.function,
                      CASE k.function WHEN 'guard_row' THEN quote_literal(settings) END)
        FROM freshness_internal.with_partitions(target) part, freshness_internal.guard_trigger_kinds k
        WHERE part = target OR k.for_each = 'STATEMENT'
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.drop_guard_triggers(target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('DROP TRIGGER %I ON %s', t.tgname, part)
        FROM freshness_internal.with_partitions(target) part JOIN pg_trigger t ON t.tgrelid = part JOIN pg_proc p ON p.oid = t.tgfoid
        WHERE p.pronamespace = 'freshness'::regnamespace AND (t.tgparentid = 0 OR part = target)
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.unreferenced_condition(target regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reference record;
    condition text := '';
BEGIN
    FOR reference IN
        SELECT c.conrelid::regclass AS referrer,
               string_agg(format('t.%I OPERATOR(%s.%s) r.%I', p.attname, o.oprnamespace::regnamespace, o.oprname, f.attname),
                          ' AND ') AS matches
        FROM pg_constraint c, unnest(c.confkey, c.conkey, c.conpfeqop) k (ours, theirs, equals), pg_attribute p,
             pg_attribute f, pg_operator o
        WHERE c.contype = 'f' AND c.conparentid = 0
          AND c.confrelid IN (SELECT freshness_internal.with_partitions(target) UNION SELECT pg_partition_ancestors(target))
          AND (p.attrelid, p.attnum) = (c.confrelid, k.ours) AND (f.attrelid, f.attnum) = (c.conrelid, k.theirs)
          AND o.oid = k.equals
        GROUP BY c.oid, c.conrelid
    LOOP
        IF row_security_active(reference.referrer) THEN
            RAISE EXCEPTION 'row-level security may hide rows of % that refer to tombstones', reference.referrer
                USING ERRCODE = 'insufficient_privilege', HINT = 'Purge as a role that can see all of that table.';
        END IF;
        condition := condition || format(' AND NOT EXISTS (SELECT FROM %s r WHERE %s)', reference.referrer, reference.matches);
    END LOOP;
    RETURN condition;
END
$$;
CREATE FUNCTION freshness.guard(
    target regclass, version text DEFAULT 'source_version', source_column text DEFAULT NULL, fields jsonb DEFAULT NULL,
    polled boolean DEFAULT false, key name[] DEFAULT NULL, epoch text DEFAULT NULL,
    observed_at text DEFAULT 'observed_at', source_as_of text DEFAULT 'source_as_of',
    valid_until text DEFAULT 'valid_until', tombstone text DEFAULT 'tombstoned', log_changes boolean DEFAULT true,
    absent text DEFAULT 'error', local name[] DEFAULT NULL, time_zone text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'guard_wrapper' LANGUAGE c COST 10000;
COMMENT ON FUNCTION freshness.guard IS 'makes writes to a table converge under any delivery order';
CREATE OR REPLACE FUNCTION freshness.unguard(target regclass)
RETURNS void AS 'MODULE_PATHNAME', 'unguard_wrapper' LANGUAGE c COST 10000;
CREATE OR REPLACE FUNCTION freshness.ingest(target regclass, rows jsonb, look boolean DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, outcome text, stored_version text)
AS 'MODULE_PATHNAME', 'ingest_wrapper' LANGUAGE c COST 10000 ROWS 100;
CREATE OR REPLACE FUNCTION freshness.ingest_table(target regclass, staging regclass, look boolean DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (outcome text, count bigint)
AS 'MODULE_PATHNAME', 'ingest_table_wrapper' LANGUAGE c COST 100000 ROWS 4;
CREATE OR REPLACE FUNCTION freshness.confirm(target regclass, rows jsonb, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, outcome text, stored_version text)
AS 'MODULE_PATHNAME', 'confirm_wrapper' LANGUAGE c COST 10000 ROWS 100;
CREATE OR REPLACE FUNCTION freshness.promote_snapshot(
    target regclass, staging regclass, as_of timestamptz, source text DEFAULT NULL, max_change float8 DEFAULT 0.05,
    dry_run boolean DEFAULT false, at timestamptz DEFAULT NULL)
RETURNS TABLE (outcome text, count bigint)
AS 'MODULE_PATHNAME', 'promote_snapshot_wrapper' LANGUAGE c COST 100000 ROWS 4;
CREATE OR REPLACE FUNCTION freshness.purge_tombstones(target regclass, older_than interval)
RETURNS bigint AS 'MODULE_PATHNAME', 'purge_tombstones_wrapper' LANGUAGE c COST 100000;
CREATE OR REPLACE FUNCTION freshness.version_from(as_of timestamptz, counter integer DEFAULT 0)
RETURNS bigint AS 'MODULE_PATHNAME', 'version_from_wrapper' LANGUAGE c STABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.row_key(offer record)
RETURNS jsonb AS 'MODULE_PATHNAME', 'row_key_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 20;
CREATE TABLE freshness.watermark (
    guard_id      bigint NOT NULL,
    source        text COLLATE "C" NOT NULL,  -- '' without a source_column
    stream        text,
    since         timestamptz NOT NULL,
    as_of         timestamptz NOT NULL,
    advanced_at   timestamptz NOT NULL,
    longest_pause interval NOT NULL,
    mark_numbers  bigint[] NOT NULL,  -- the claims that a gap may hold it back to: the stream's high water, and as_of
    mark_times    timestamptz[] NOT NULL,
    marked_in     bigint NOT NULL,  -- the transaction that made the last of them
    PRIMARY KEY (guard_id, source)
) WITH (fillfactor = 50);
COMMENT ON TABLE freshness.watermark IS 'internal: what set_watermark has been told of each feed';
CREATE OR REPLACE FUNCTION freshness.set_watermark(
    target regclass, as_of timestamptz, source text DEFAULT NULL, stream text DEFAULT NULL, since timestamptz DEFAULT NULL,
    at timestamptz DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'set_watermark_wrapper' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.set_watermark IS 'says that every change up to a time has been applied, so that unchanged rows stay fresh';
CREATE OR REPLACE FUNCTION freshness_internal.close_gaps(id bigint, of_source text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    DELETE FROM freshness.stream_gap WHERE (stream, first_missing) IN (
        SELECT g.stream, g.first_missing FROM freshness.stream_gap g
        WHERE g.stream = (SELECT w.stream FROM freshness.watermark w WHERE w.guard_id = id AND w.source = of_source)
          AND NOT EXISTS (SELECT FROM freshness.watermark w LEFT JOIN freshness.snapshot_horizon h USING (guard_id, source)
                          WHERE w.stream = g.stream AND (h.as_of >= g.opened_at) IS NOT TRUE)
        FOR UPDATE OF g SKIP LOCKED);
END;
COMMENT ON FUNCTION freshness_internal.close_gaps IS 'internal: forgets the gaps of a feed''s stream that each of its feeds has had a snapshot since';
REVOKE ALL ON FUNCTION freshness_internal.close_gaps FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.suspend_watermark(id bigint, of_source text, of_class text, at timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, problem)
    SELECT 'loss', id, of_source, of_class, at, at, 'A value missed an update that the stream has passed.'
    WHERE EXISTS (SELECT FROM freshness.watermark w WHERE w.guard_id = id AND freshness_internal.source_key(w.source) = of_source)
      AND NOT EXISTS (SELECT FROM freshness.alarm_episode e
                      WHERE (e.alarm, e.source, e.cleared_at, e.guard_id, e.part) = ('loss', of_source, 'infinity', id, of_class))
    ON CONFLICT DO NOTHING;
END
$$;
COMMENT ON FUNCTION freshness_internal.suspend_watermark IS 'internal: opens a feed''s episode of loss, if it has a watermark';
REVOKE ALL ON FUNCTION freshness_internal.suspend_watermark FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness.note_sequence(stream text, sequence bigint, at timestamptz DEFAULT NULL) RETURNS text
AS 'MODULE_PATHNAME', 'note_sequence_wrapper' LANGUAGE c COST 1000;
CREATE OR REPLACE FUNCTION freshness.forget_stream(stream text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    -- What a gap lost will never come, so a watermark that it was holding back must start again.
    DELETE FROM freshness.watermark w USING freshness.stream_gap g WHERE w.stream = forget_stream.stream AND g.stream = w.stream;
    DELETE FROM freshness.stream s WHERE s.stream = forget_stream.stream;
    DELETE FROM freshness.stream_gap g WHERE g.stream = forget_stream.stream;
END;
CREATE OR REPLACE FUNCTION freshness_internal.guard_list()
RETURNS TABLE (guard_id bigint, target oid, since timestamptz, settings jsonb, problem text, fix text)
AS 'MODULE_PATHNAME', 'guard_list_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 1000 ROWS 5;
CREATE OR REPLACE FUNCTION freshness_internal.may_read(guard_id bigint, key jsonb) RETURNS boolean
AS 'MODULE_PATHNAME', 'may_read_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 5;
CREATE OR REPLACE FUNCTION freshness_internal.may_read_entry(guard_id bigint, key jsonb, source text, logged_at timestamptz) RETURNS boolean
AS 'MODULE_PATHNAME', 'may_read_entry_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 5;
COMMENT ON FUNCTION freshness_internal.may_read_entry IS 'internal: whether the current user could read that row, and it has not changed hands since';
CREATE OR REPLACE FUNCTION freshness_internal.may_read_totals(guard_id bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'may_read_totals_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 5;
CREATE OR REPLACE VIEW freshness.guards AS
SELECT g.guard_id, g.target::regclass, g.since, s.*, g.problem, g.settings ->> 'when_absent' AS absent, more.*
FROM freshness_internal.guard_list() g,
     pg_catalog.jsonb_to_record(g.settings) s (key name[], version name, epoch name, source_column name, observed_at name,
         source_as_of name, valid_until name, tombstone name, fields jsonb, polled boolean, log_changes boolean),
     pg_catalog.jsonb_to_record(g.settings) more (local name[], time_zone text)
WHERE g.guard_id IS NOT NULL;
CREATE OR REPLACE VIEW freshness.node_change_log AS TABLE freshness_internal.readable_change;
COMMENT ON VIEW freshness.node_change_log IS 'the part of change_log that this server holds';
CREATE OR REPLACE VIEW freshness.node_rejected_writes WITH (security_barrier) AS
SELECT k.target, e.source, e.key, e.outcome, e.version, e.stored_version, e.payload, e.at
FROM freshness.rejected_entry e JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness_internal.may_read_entry(e.guard_id, e.key, e.source, e.logged_at);
COMMENT ON VIEW freshness.node_rejected_writes IS 'the part of rejected_writes that this server holds';
CREATE OR REPLACE VIEW freshness.node_write_stats WITH (security_barrier) AS
SELECT k.target, c.source, sum(c.inserted)::bigint AS inserted, sum(c.updated)::bigint AS updated,
       sum(c.deleted)::bigint AS deleted, sum(c.revived)::bigint AS revived, sum(c.confirmed)::bigint AS confirmed,
       sum(c.duplicate)::bigint AS duplicate, sum(c.stale)::bigint AS stale, sum(c.conflict)::bigint AS conflict,
       sum(c.future)::bigint AS future, sum(c.mismatch)::bigint AS mismatch, sum(c.clamped)::bigint AS clamped,
       sum(c.repaired)::bigint AS repaired, max(c.at) AS last_write
FROM (TABLE freshness.write_count UNION ALL SELECT * FROM freshness_internal.recent_counts(NULL)) c
JOIN freshness_internal.live_claims k USING (guard_id)
WHERE freshness_internal.may_read_totals(k.guard_id)
GROUP BY k.target, c.source;
COMMENT ON VIEW freshness.node_write_stats IS 'the part of write_stats that this server holds';
CREATE OR REPLACE VIEW freshness.node_repair_log WITH (security_barrier) AS
SELECT k.target, e.at, e.role, e.reason, e.operation, e.rows
FROM freshness.repair_entry e JOIN freshness_internal.live_claims k USING (guard_id)
WHERE freshness_internal.may_read_totals(k.guard_id);
COMMENT ON VIEW freshness.node_repair_log IS 'the part of repair_log that this server holds';
GRANT SELECT ON freshness.guards, freshness.node_change_log, freshness.node_rejected_writes, freshness.node_write_stats,
    freshness.snapshot_log, freshness.node_repair_log TO PUBLIC;
CREATE OR REPLACE FUNCTION freshness.check_guards() RETURNS TABLE (target regclass, problem text, fix text)
LANGUAGE sql STABLE SECURITY DEFINER PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp SET jit = off
BEGIN ATOMIC
    WITH listed AS (SELECT g.target::regclass, g.problem, g.fix FROM freshness_internal.guard_list() g),
    part AS (SELECT l.target, p AS relation FROM listed l, freshness_internal.listed_partitions(l.target) p),
    again (fix) AS (VALUES ('Call freshness.guard() on the table again, with the same arguments.'))
    SELECT l.target, l.problem, l.fix FROM listed l WHERE l.problem IS NOT NULL
    UNION ALL
    SELECT k.target, 'its guard''s trigger was dropped', again.fix
    FROM freshness.guard_claim k JOIN pg_class c ON c.oid = k.target, again
    WHERE c.relpersistence <> 't' AND k.target NOT IN (SELECT l.target FROM listed l)
    UNION ALL
    SELECT c.oid::regclass, 'it has taken the name of a guarded table, and has no guard',
           'Call freshness.guard() on it, or freshness.unguard() if it is to have none.'
    FROM freshness.guarded_name g JOIN pg_namespace n ON n.nspname = g.schema_name
    JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, g.table_name)
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid NOT IN (SELECT k.target FROM freshness.guard_claim k)
      AND NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgfoid = 'freshness.guard_row'::regproc)
    UNION ALL
    SELECT p.target, CASE WHEN p.relation = p.target THEN format('trigger %s is missing', string_agg(k.name, ', ' ORDER BY k.name))
                          ELSE format('partition %s is not protected from TRUNCATE', p.relation) END, again.fix
    FROM part p, freshness_internal.guard_trigger_kinds k, again
    WHERE NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = p.relation AND t.tgname = k.name)
      AND (p.relation = p.target OR k.events = 'BEFORE TRUNCATE')
    GROUP BY p.target, p.relation, again.fix
    UNION ALL
    SELECT p.target, format('trigger %I is disabled on %s', t.tgname, p.relation),
           again.fix
    FROM part p JOIN pg_trigger t ON t.tgrelid = p.relation JOIN freshness_internal.guard_trigger_kinds k ON k.name = t.tgname, again
    WHERE t.tgenabled NOT IN ('O', 'A')
    UNION ALL
    -- Bits 0 and 1 of tgtype are FOR EACH ROW and BEFORE.
    SELECT p.target, format('trigger %I on %s fires after the guard and could undo its decision', t.tgname, p.relation),
           format('ALTER TRIGGER %I ON %s RENAME TO %I;', t.tgname, p.relation, 'a_' || t.tgname)
    FROM part p JOIN pg_trigger t ON t.tgrelid = p.relation JOIN freshness_internal.guard_trigger_kinds k ON k.function = 'guard_row'
    WHERE t.tgtype & 3 = 3 AND t.tgname > k.name AND t.tgenabled <> 'D' AND (t.tgparentid = 0 OR p.relation = p.target)
    UNION ALL
    SELECT t.tgrelid::regclass, format('commitment trigger %I is disabled', t.tgname),
           format('ALTER TABLE %s ENABLE TRIGGER %I;', t.tgrelid::regclass, t.tgname)
    FROM pg_trigger t JOIN pg_proc f ON f.oid = t.tgfoid
    WHERE f.pronamespace = 'freshness'::regnamespace AND f.proname = 'check_commitment' AND t.tgenabled NOT IN ('O', 'A')
    UNION ALL
    SELECT l.target, 'it uses table inheritance, so its key is not unique', 'Undo it with ALTER TABLE ... NO INHERIT.'
    FROM listed l WHERE freshness_internal.uses_inheritance(l.target)
    ORDER BY 1, 2;
END;
CREATE OR REPLACE FUNCTION freshness_internal.key_history(target regclass, key jsonb)
RETURNS TABLE (field_class text, value jsonb, since timestamptz, until timestamptz, outcome text, version text, source text,
               source_as_of timestamptz, last_as_of timestamptz, look boolean)
AS 'MODULE_PATHNAME', 'key_history_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 10000 ROWS 20;
COMMENT ON FUNCTION freshness_internal.key_history IS 'internal: all of a key''s values and rejected writes that the current user may read';
CREATE OR REPLACE FUNCTION freshness.row_history(target regclass, key jsonb, during tstzrange DEFAULT NULL)
RETURNS TABLE (field_class text, value jsonb, since timestamptz, until timestamptz, outcome text, version text, source text,
               source_as_of timestamptz, last_as_of timestamptz, look boolean, is_current boolean)
LANGUAGE sql STABLE PARALLEL RESTRICTED ROWS 20
BEGIN ATOMIC
    SELECT h.field_class, h.value, h.since, nullif(h.until, 'infinity'), h.outcome, h.version, h.source, h.source_as_of,
           h.last_as_of, h.look, h.until IS NOT DISTINCT FROM 'infinity'
    FROM freshness_internal.key_history(target, key) WITH ORDINALITY h
    WHERE during IS NULL OR during && tstzrange(h.since, h.until, CASE WHEN h.since = h.until THEN '[]' ELSE '[)' END)
    ORDER BY h.since NULLS FIRST, h.ordinality;
END;
COMMENT ON FUNCTION freshness.row_history IS 'each value that a row has held, with its span, version and source, and its rejected writes';
CREATE OR REPLACE FUNCTION freshness_internal.hazard_summary_in(cstring) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_summary_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.hazard_summary_out(freshness.hazard_summary) RETURNS cstring
    AS 'MODULE_PATHNAME', 'hazard_summary_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.hazard_summary_recv(internal) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_summary_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.hazard_summary_send(freshness.hazard_summary) RETURNS bytea
    AS 'MODULE_PATHNAME', 'hazard_summary_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.prior_in(cstring) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.prior_out(freshness.prior) RETURNS cstring
    AS 'MODULE_PATHNAME', 'prior_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.prior_recv(internal) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.prior_send(freshness.prior) RETURNS bytea
    AS 'MODULE_PATHNAME', 'prior_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_in(cstring) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'profile_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_out(freshness.profile) RETURNS cstring
    AS 'MODULE_PATHNAME', 'profile_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_recv(internal) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'profile_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_send(freshness.profile) RETURNS bytea
    AS 'MODULE_PATHNAME', 'profile_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_tally_in(cstring) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_tally_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_tally_out(freshness.profile_tally) RETURNS cstring
    AS 'MODULE_PATHNAME', 'profile_tally_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_tally_recv(internal) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_tally_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.profile_tally_send(freshness.profile_tally) RETURNS bytea
    AS 'MODULE_PATHNAME', 'profile_tally_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.hazard_step(state freshness.hazard_summary, gap interval, changed boolean)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_step_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.hazard_combine(state freshness.hazard_summary, other freshness.hazard_summary)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness_internal.hazard_final(state freshness.hazard_summary) RETURNS float8
    AS 'MODULE_PATHNAME', 'hazard_final_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness.hazard_from_polls(polls bigint, changes bigint, gap interval)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_from_polls_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness.hazard_from_events(changes bigint, exposure interval) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_from_events_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness_internal.samples_step(state internal, observed_at timestamptz, value anyelement) RETURNS internal
    AS 'MODULE_PATHNAME', 'samples_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.samples_step(state internal, observed_at timestamptz, value anyelement, harm text)
    RETURNS internal
    AS 'MODULE_PATHNAME', 'harm_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.samples_final(state internal) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'samples_final_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 20;
CREATE OR REPLACE FUNCTION freshness.polls(s freshness.hazard_summary) RETURNS bigint
    AS 'MODULE_PATHNAME', 'polls_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.changes(s freshness.hazard_summary) RETURNS bigint
    AS 'MODULE_PATHNAME', 'changes_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.exposure(s freshness.hazard_summary) RETURNS interval
    AS 'MODULE_PATHNAME', 'exposure_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.saturated(s freshness.hazard_summary) RETURNS boolean
    AS 'MODULE_PATHNAME', 'saturated_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.rate(s freshness.hazard_summary, method text = 'smoothed') RETURNS float8
    AS 'MODULE_PATHNAME', 'rate_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness.rate_bounds(
    s freshness.hazard_summary, confidence float8 = 0.95, OUT low float8, OUT high float8
) AS 'MODULE_PATHNAME', 'rate_bounds_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 50;
CREATE OR REPLACE FUNCTION freshness_internal.prior_step(state freshness.prior, item freshness.hazard_summary) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_step_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
CREATE OR REPLACE FUNCTION freshness_internal.prior_combine(state freshness.prior, other freshness.prior) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.rate(s freshness.hazard_summary, prior freshness.prior) RETURNS float8
    AS 'MODULE_PATHNAME', 'shrunk_rate_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness_internal.profile_step(
    state freshness.profile_tally, since timestamptz, until timestamptz, changed boolean
) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_step_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness_internal.profile_step(
    state freshness.profile_tally, since timestamptz, until timestamptz, changed boolean, time_zone text
) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'zoned_profile_step_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness_internal.profile_combine(state freshness.profile_tally, other freshness.profile_tally)
    RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
CREATE OR REPLACE FUNCTION freshness_internal.profile_final(state freshness.profile_tally) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'profile_final_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
CREATE OR REPLACE FUNCTION freshness.profile_weights(profile freshness.profile)
    RETURNS TABLE (isodow integer, hour integer, weight float8)
    AS 'MODULE_PATHNAME', 'profile_weights_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 ROWS 168;
CREATE OR REPLACE FUNCTION freshness.profile_time_zone(profile freshness.profile) RETURNS text
    AS 'MODULE_PATHNAME', 'profile_time_zone_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.p_changed(rate float8, age interval) RETURNS float8
    AS 'MODULE_PATHNAME', 'p_changed_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.p_changed(rate float8, since timestamptz, until timestamptz, profile freshness.profile)
    RETURNS float8
    AS 'MODULE_PATHNAME', 'p_changed_between_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness.budget_for(rate float8, tolerance float8) RETURNS interval
    AS 'MODULE_PATHNAME', 'budget_for_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.budget_for(rate float8, tolerance float8, since timestamptz, profile freshness.profile)
    RETURNS interval
    AS 'MODULE_PATHNAME', 'budget_from_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
CREATE TABLE freshness.unfinished_run (
    guard_id  bigint,  -- 0 for replan
    source_id integer,  -- 0 for learn
    state     bytea NOT NULL,
    PRIMARY KEY (guard_id, source_id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20);
ALTER TABLE freshness.unfinished_run ALTER state SET STORAGE EXTERNAL;
COMMENT ON TABLE freshness.unfinished_run IS 'internal: how far a run of learn or replan has got, if maintain ran out of time for it';
ALTER TABLE freshness.learnt_bucket ALTER forecast SET STORAGE EXTERNAL, ALTER state SET STORAGE EXTERNAL;
CREATE OR REPLACE FUNCTION freshness.learn(
    target regclass, history interval = '28 days', at timestamptz = NULL, time_zone text = NULL
) RETURNS bigint
    AS 'MODULE_PATHNAME', 'learn_wrapper' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
CREATE OR REPLACE FUNCTION freshness_internal.learn_share(
    target regclass, history interval, at timestamptz, deadline timestamptz, OUT rows bigint, OUT is_done boolean
) AS 'MODULE_PATHNAME', 'learn_share_wrapper' LANGUAGE c STRICT VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION freshness_internal.learn_share IS 'internal: does as much of learn as there is time for, and keeps its place';
CREATE OR REPLACE FUNCTION freshness_internal.replan_share(
    source text, at timestamptz, deadline timestamptz, OUT rows bigint, OUT is_done boolean
) AS 'MODULE_PATHNAME', 'replan_share_wrapper' LANGUAGE c STRICT VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION freshness_internal.replan_share IS 'internal: does as much of replan as there is time for, and keeps its place';
REVOKE ALL ON FUNCTION freshness_internal.learn_share, freshness_internal.replan_share FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.forget_rates(id bigint, classes text[]) RETURNS void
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
CREATE OR REPLACE VIEW freshness.rates WITH (security_barrier) AS
SELECT k.target, nullif(b.source, '') AS source, r.key, b.field_class, coalesce(r.rate * b.pace, b.rate) AS rate,
       coalesce(r.low * b.pace, b.low) AS low, coalesce(r.high * b.pace, b.high) AS high, r.saturated, b.profile
FROM freshness.learnt_rate r JOIN freshness.learnt_bucket b USING (guard_id, bucket)
     JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness_internal.may_read(r.guard_id, r.key);
CREATE OR REPLACE VIEW freshness.bucket_rates WITH (security_barrier) AS
SELECT k.target, nullif(b.source, '') AS source, b.field_class, b.items, b.rate, b.low, b.high, b.profile, l.learnt_at,
       b.wrong_over_promised
FROM freshness.learnt_bucket b JOIN freshness.learning l USING (guard_id) JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness_internal.may_read(b.guard_id, NULL);
CREATE OR REPLACE FUNCTION freshness.rate_row(
    offer record, field_class text,
    OUT rate float8, OUT low float8, OUT high float8, OUT saturated boolean, OUT profile freshness.profile
) AS 'MODULE_PATHNAME', 'rate_row_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 2000;
CREATE TABLE freshness.harm_entry (
    guard_id  bigint,
    "column"  text COLLATE "C",
    decision  text COLLATE "C",  -- in lower case
    harm      text NOT NULL,
    threshold float8,
    margin    float8 NOT NULL,
    attrelid  oid NOT NULL,  -- by these guard knows the column after a rename; no regclass, since a restore voids both
    attnum    smallint NOT NULL,
    PRIMARY KEY (guard_id, "column", decision)
) USING heap;
COMMENT ON TABLE freshness.harm_entry IS 'internal: the entries behind harms';
CREATE OR REPLACE FUNCTION freshness.set_harm(
    target regclass, "column" name, decision text, harm text = 'any', threshold numeric = NULL, margin float8 = 0
) RETURNS void
    AS 'MODULE_PATHNAME', 'set_harm_wrapper' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION freshness.set_harm IS 'says which changes of a numeric column make a value wrong for a decision';
CREATE OR REPLACE VIEW freshness.harms WITH (security_barrier) AS
SELECT k.target, h."column"::name AS "column", h.decision, h.harm, h.threshold::text::numeric AS threshold, h.margin
FROM freshness.harm_entry h JOIN freshness.guard_claim k USING (guard_id)
WHERE pg_catalog.has_any_column_privilege(k.target, 'select')
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute a WHERE a.attrelid = k.target AND a.attname = h."column"::name);
COMMENT ON VIEW freshness.harms IS 'the rules that set_harm has set';
GRANT SELECT ON freshness.harms TO PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.is_harmful(target regclass, field_class text, decision text, held jsonb, actual jsonb)
RETURNS boolean
    AS 'MODULE_PATHNAME', 'is_harmful_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 200;
COMMENT ON FUNCTION freshness_internal.is_harmful
    IS 'internal: whether a row that holds some values is wrong for a decision, given the actual ones; NULL is no row';
CREATE OR REPLACE FUNCTION freshness.set_field_class(name text, ten_percent_age interval DEFAULT NULL, rate float8 DEFAULT NULL)
RETURNS void
AS 'MODULE_PATHNAME', 'set_field_class_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.set_decision(name text, tolerance float8, binding boolean, cliff float8 DEFAULT 4)
RETURNS void
AS 'MODULE_PATHNAME', 'set_decision_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.set_tier(name text, multiplier float8)
RETURNS void
AS 'MODULE_PATHNAME', 'set_tier_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.set_budget(field_class text, decision text, max_age interval)
RETURNS void
AS 'MODULE_PATHNAME', 'set_budget_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.set_surge(field_class text, during tstzrange, factor float8)
RETURNS void
AS 'MODULE_PATHNAME', 'set_surge_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.drop_field_class(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_field_class_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.drop_decision(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_decision_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.drop_tier(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_tier_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.drop_surge(field_class text, during tstzrange DEFAULT NULL)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_surge_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
CREATE OR REPLACE FUNCTION freshness.set_field_class(
    name varchar, ten_percent_age interval DEFAULT NULL, rate float8 DEFAULT NULL, learn boolean DEFAULT true)
RETURNS void AS 'MODULE_PATHNAME', 'set_field_class_learn_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.set_field_class(varchar, interval, float8, boolean) IS
    'defines or changes a field class, and says whether learnt rates take the place of its own';
CREATE OR REPLACE FUNCTION freshness_internal.field_class_list()
RETURNS TABLE (name text, ten_percent_age interval, rate float8, shipped boolean, learn boolean)
AS 'MODULE_PATHNAME', 'field_class_list_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness_internal.field_class_list IS 'internal: the rows of field_classes';
CREATE OR REPLACE VIEW freshness.field_classes AS SELECT * FROM freshness_internal.field_class_list();
CREATE OR REPLACE FUNCTION freshness_internal.list_decisions()
RETURNS TABLE (name text, tolerance float8, binding boolean, cliff float8, shipped boolean)
AS 'MODULE_PATHNAME', 'list_decisions_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
CREATE OR REPLACE FUNCTION freshness_internal.list_tiers()
RETURNS TABLE (name text, multiplier float8, shipped boolean)
AS 'MODULE_PATHNAME', 'list_tiers_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
CREATE OR REPLACE FUNCTION freshness_internal.list_surges()
RETURNS TABLE (field_class text, since timestamptz, until timestamptz, factor float8)
AS 'MODULE_PATHNAME', 'list_surges_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
CREATE OR REPLACE FUNCTION freshness_internal.list_budgets()
RETURNS TABLE (
    field_class text, decision text, budget interval, origin text, binding boolean, cliff float8, tolerance float8,
    rate float8)
AS 'MODULE_PATHNAME', 'list_budgets_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 100;
CREATE OR REPLACE FUNCTION freshness.evaluate(
    observed_at timestamptz, budget interval, binding boolean, at timestamptz DEFAULT statement_timestamp(),
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL, cliff float8 DEFAULT 4)
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_explicit_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
CREATE OR REPLACE FUNCTION freshness.evaluate(
    observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness.assess(
    observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'assess_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 20;
CREATE OR REPLACE FUNCTION freshness.answer(
    value anycompatible, source text, observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS jsonb
AS 'MODULE_PATHNAME', 'answer_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 200;
CREATE OR REPLACE FUNCTION freshness.budget(
    field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    at timestamptz DEFAULT statement_timestamp())
RETURNS interval
AS 'MODULE_PATHNAME', 'budget_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness.as_of(observed_at timestamptz, source_as_of timestamptz)
RETURNS timestamptz
AS 'MODULE_PATHNAME', 'as_of_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
CREATE OR REPLACE FUNCTION freshness_internal.oldest_step(bigint, timestamptz) RETURNS bigint
AS 'MODULE_PATHNAME', 'oldest_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
CREATE OR REPLACE FUNCTION freshness_internal.oldest_combine(bigint, bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'oldest_combine_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
CREATE OR REPLACE FUNCTION freshness_internal.oldest_final(bigint) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'oldest_final_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1;
CREATE OR REPLACE FUNCTION freshness.label(
    as_of timestamptz, style text DEFAULT 'relative', at timestamptz DEFAULT statement_timestamp(),
    time_zone text DEFAULT NULL)
RETURNS text
AS 'MODULE_PATHNAME', 'label_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 4;
CREATE OR REPLACE FUNCTION freshness.next_publication(after timestamptz, times time[], time_zone text)
RETURNS timestamptz
AS 'MODULE_PATHNAME', 'next_publication_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 25;
CREATE OR REPLACE FUNCTION freshness_internal.row_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'row_support_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.evaluate_row(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT NULL, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 10 SUPPORT freshness_internal.row_support;
CREATE FUNCTION freshness_internal.evaluate_columns(
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz, target regclass, VARIADIC columns "any")
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness_internal.evaluate_columns IS 'internal: evaluate_row as the planner rewrites it';
CREATE OR REPLACE FUNCTION freshness.assess_row(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT NULL, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'assess_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 25 SUPPORT freshness_internal.row_support;
CREATE FUNCTION freshness_internal.assess_columns(
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz, target regclass, VARIADIC columns "any")
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'assess_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness_internal.assess_columns IS 'internal: assess_row as the planner rewrites it';
CREATE OR REPLACE FUNCTION freshness.label_row(
    offer record, style text DEFAULT 'relative', at timestamptz DEFAULT statement_timestamp(),
    time_zone text DEFAULT NULL)
RETURNS text
AS 'MODULE_PATHNAME', 'label_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 10 SUPPORT freshness_internal.row_support;
CREATE FUNCTION freshness_internal.label_columns(
    style text, at timestamptz, time_zone text, target regclass, VARIADIC columns "any")
RETURNS text
AS 'MODULE_PATHNAME', 'label_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 4;
COMMENT ON FUNCTION freshness_internal.label_columns IS 'internal: label_row as the planner rewrites it';
CREATE OR REPLACE FUNCTION freshness.check_commitment() RETURNS trigger
AS 'MODULE_PATHNAME', 'check_commitment_wrapper' LANGUAGE c;
CREATE OR REPLACE FUNCTION freshness_internal.fold_name(name text) RETURNS text
AS 'MODULE_PATHNAME', 'fold_name_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness.guard_commitment(target regclass, offers regclass, field_class text, decision text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    encoding   CONSTANT name := getdatabaseencoding();
    class_part CONSTANT bytea := convert_to(freshness_internal.fold_name(field_class), encoding) || '\x00'::bytea;
    existing   record;
    number     integer := 0;
    new_name   name;
BEGIN
    IF target IS NULL OR offers IS NULL THEN
        RAISE EXCEPTION '% must not be null', CASE WHEN target IS NULL THEN 'target' ELSE 'offers' END
            USING ERRCODE = 'null_value_not_allowed', HINT = 'Name the table of commitments, then the guarded table.';
    END IF;
    PERFORM freshness_internal.require_undistributed(part, 'check commitments') FROM unnest(ARRAY[target, offers]) part;
    -- Each refuses a name that the policy lacks. A class that has been learnt need not be in it.
    IF EXISTS (SELECT FROM freshness.bucket_rates b
               WHERE b.target = offers AND b.field_class = freshness_internal.fold_name(guard_commitment.field_class)) THEN
        EXECUTE format('SELECT freshness.evaluate_row(o.*, $1, $2) FROM %s o LIMIT 1', offers) USING field_class, decision;
    ELSE
        PERFORM freshness.budget(field_class, decision);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = offers AND t.tgfoid = 'freshness.guard_row'::regproc) THEN
        RAISE EXCEPTION 'table % is not guarded', offers
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call freshness.guard() on it first.';
    END IF;
    IF NOT EXISTS (SELECT FROM pg_constraint c
                   WHERE c.contype = 'f' AND c.conrelid = target AND c.confrelid = offers) THEN
        RAISE EXCEPTION 'table % has no foreign key to %', target, offers
            USING ERRCODE = 'invalid_table_definition', HINT = 'Add one: it tells which offer a row commits to.';
    END IF;
    IF NOT pg_has_role((SELECT c.relowner FROM pg_class c WHERE c.oid = target), 'usage') THEN
        RAISE EXCEPTION 'must be owner of table %', target
            USING ERRCODE = 'insufficient_privilege', HINT = 'Run it as the role that runs your migrations.';
    END IF;
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', target);

    -- A table has one check for each table of offers and field class.
    FOR existing IN
        SELECT t.tgname, t.tgargs, t.tgenabled FROM pg_trigger t
        WHERE t.tgrelid = target AND t.tgconstrrelid = offers AND t.tgparentid = 0
          AND t.tgfoid = 'freshness.check_commitment'::regproc AND position(class_part IN t.tgargs) = 1
    LOOP
        IF existing.tgenabled IN ('O', 'A')
           AND existing.tgargs = class_part || convert_to(freshness_internal.fold_name(decision), encoding) || '\x00'::bytea THEN
            RETURN;
        END IF;
        EXECUTE format('DROP TRIGGER %I ON %s', existing.tgname, target);
    END LOOP;

    -- Triggers fire in order of name. The capital puts this one before the foreign key's "RI_ConstraintTrigger", so
    -- that an offer that was never seen raises the same error as a stale one.
    LOOP
        number := number + 1;
        new_name := 'Freshness_commitment_' || number;
        EXIT WHEN NOT EXISTS (SELECT FROM freshness_internal.with_partitions(target) part JOIN pg_trigger t ON t.tgrelid = part
                              WHERE t.tgname = new_name);
    END LOOP;
    EXECUTE format(
        'CREATE CONSTRAINT TRIGGER %I AFTER INSERT OR UPDATE ON %s FROM %s '
        'FOR EACH ROW EXECUTE FUNCTION freshness.check_commitment(%L, %L)',
        new_name, target, offers, freshness_internal.fold_name(field_class), freshness_internal.fold_name(decision));
END
$$;
CREATE OR REPLACE FUNCTION freshness.allocate(
    rate float8, capacity float8, weight float8 DEFAULT 1, objective text DEFAULT 'freshness',
    min_rate float8 DEFAULT 0, max_rate float8 DEFAULT 'Infinity', cost float8 DEFAULT 1) RETURNS float8
AS 'MODULE_PATHNAME', 'allocate_wrapper' LANGUAGE c WINDOW IMMUTABLE PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness.shadow_price(
    rate float8, capacity float8, weight float8 DEFAULT 1, objective text DEFAULT 'freshness',
    min_rate float8 DEFAULT 0, max_rate float8 DEFAULT 'Infinity', cost float8 DEFAULT 1) RETURNS float8
AS 'MODULE_PATHNAME', 'shadow_price_wrapper' LANGUAGE c WINDOW IMMUTABLE PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness.expected_freshness(rate float8, refresh_rate float8, policy text DEFAULT 'fixed')
RETURNS float8 AS 'MODULE_PATHNAME', 'expected_freshness_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness.expected_lag(rate float8, refresh_rate float8, policy text DEFAULT 'fixed')
RETURNS float8 AS 'MODULE_PATHNAME', 'expected_lag_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness_internal.required_capacity_step(internal, rate float8, target_freshness float8) RETURNS internal
AS 'MODULE_PATHNAME', 'required_capacity_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.required_capacity_step(internal, rate float8, target_freshness float8, weight float8)
RETURNS internal AS 'MODULE_PATHNAME', 'weighted_capacity_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.required_capacity_final(internal) RETURNS float8
AS 'MODULE_PATHNAME', 'required_capacity_final_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
ALTER TABLE freshness.queue_gap ALTER gaps SET STORAGE EXTERNAL, ALTER events SET STORAGE EXTERNAL;
COMMENT ON TABLE freshness.queue_gap IS 'internal: the changes that polls have found since the last replan';
COMMENT ON TABLE freshness.queue_tally IS 'internal: what release 0.1.0 learnt each field class''s rhythm from';
COMMENT ON TABLE freshness.queue_feed IS 'internal: each field class''s prior and rhythm, as release 0.1.0 left them';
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
CREATE OR REPLACE VIEW freshness.sources AS
SELECT s.name AS source,
       CASE WHEN g.opened_at IS NULL THEN 'closed' WHEN g.probe_ticket IS NULL THEN 'open' ELSE 'half-open' END
           AS breaker,
       g.opened_at AS down_since,
       g.probe_at AS next_probe_at,
       g.last_failure_at,
       g.last_failure AS last_failure_status,
       g.paused_until,
       load.items,
       allowance.per_day AS allowance_per_day,
       load.per_day AS needed_per_day,
       CASE WHEN load.per_day > allowance.per_day * (1 + 1e-9)
            THEN coalesce(g.short_since, greatest(s.set_at, pending.tracked_at)) END AS short_since,
       CASE WHEN NOT pending.modified THEN coalesce(g.not_modified_since, pending.not_modified_at) END
           AS not_modified_since,
       CASE WHEN pending.modified THEN 0 ELSE g.not_modified + pending.not_modified END AS not_modified,
       least(g.tokens, s.burst) AS tokens,
       g.spent_today,
       nullif(g.day_ends_at, '-infinity') AS day_ends_at,
       s.planned_at, s.price,
       s.requests_per_second, s.burst, s.requests_per_day, s.max_interval, s.min_interval, s.reserve, s.costs,
       s.time_zone, s.profile, s.group_pattern, s.half_life,
       s.demand_window, s.absence_ttl, s.max_conditional, s.retry_deadline,
       s.breaker_threshold, s.breaker_window, s.breaker_min_calls, s.breaker_cooldown, s.probe_key, s.probe_field_class,
       CASE WHEN g.paused_until IS NOT NULL THEN g.paused_since END AS paused_since
FROM freshness.queue_source s
JOIN freshness.queue_gate g USING (source_id),
LATERAL (SELECT least(s.requests_per_second * 86400, s.requests_per_day) * (1 - s.reserve)) allowance (per_day),
LATERAL (
    SELECT coalesce(bool_or(r.modified), false), coalesce(sum(r.not_modified), 0)::bigint,
           min(r.at) FILTER (WHERE r.not_modified > 0), max(r.at) FILTER (WHERE r.items > 0)
    FROM freshness.queue_report r WHERE r.source_id = s.source_id
) pending (modified, not_modified, not_modified_at, tracked_at),
LATERAL (
    SELECT coalesce(sum(n.items), 0)::bigint,
           coalesce(sum(n.items * coalesce(p.pages::float8 / least(p.batch, greatest(n.items, 1)),
                                           (SELECT e.value::float8 FROM jsonb_each(s.costs) e
                                            WHERE lower(e.key COLLATE "C") = c.field_class LIMIT 1), 1)), 0)
               * 86400 / extract(epoch FROM s.max_interval)::float8
    FROM freshness.queue_class c LEFT JOIN freshness.endpoint p USING (class_id),
    LATERAL (
        SELECT c.items + coalesce(sum(r.items), 0) FROM freshness.queue_report r
        WHERE r.source_id = s.source_id AND r.class_id = c.class_id
    ) n (items)
    WHERE c.source_id = s.source_id
) load (items, per_day);
CREATE OR REPLACE VIEW freshness.queue WITH (security_barrier) AS
SELECT s.name AS source, i.key, c.field_class,
       CASE WHEN i.due_at <= statement_timestamp() THEN 'due'
            WHEN i.claimed_at IS NOT NULL THEN 'leased'
            WHEN i.attempts > 0 THEN 'retrying'
            ELSE 'waiting' END AS state,
       i.due_at, i.polled_at,
       CASE WHEN i.claimed_at IS NOT NULL THEN i.due_at END AS leased_until,
       i.absent_until, i.weight, i.reads, i.rate, i.failures, i.last_status,
       i.etag, i.last_modified, NOT i.distrusted AS validators_trusted, i.content_hash,
       (SELECT l.key FROM freshness.queue_item l WHERE l.item_id = i.leader) AS leader
FROM freshness.queue_item i
JOIN freshness.queue_class c USING (class_id)
JOIN freshness.queue_source s ON s.source_id = c.source_id
WHERE NOT c.of_endpoint OR (SELECT has_function_privilege('freshness.claim'::text::regproc, 'EXECUTE'))
   OR freshness_internal.may_read((SELECT e.guard_id FROM freshness.endpoint e WHERE e.class_id = c.class_id), NULL);
CREATE OR REPLACE VIEW freshness.queue_rates AS
SELECT s.name AS source, c.field_class, coalesce(b.rate, f.mean_rate) AS mean_rate,
       coalesce(s.profile, b.profile, f.profile) AS profile, b.wrong_over_promised
FROM freshness.queue_source s
JOIN freshness.queue_class c USING (source_id)
LEFT JOIN freshness.queue_feed f USING (class_id)
LEFT JOIN freshness.learnt_bucket b ON (b.guard_id, b.bucket) = (0, c.class_id) AND b.rate IS NOT NULL;
CREATE OR REPLACE FUNCTION freshness_internal.oldest_due(source_id integer, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE COST 500
BEGIN ATOMIC
    SELECT min((SELECT a.due_at FROM freshness.queue_agenda a
                WHERE a.source_id = oldest_due.source_id AND a.lane = l.lane AND a.due_at <= oldest_due.at AND EXISTS (
                    SELECT FROM freshness.queue_item i WHERE i.item_id = ANY (a.item_id || a.others) AND i.due_at = a.due_at OFFSET 0)
                ORDER BY a.due_at LIMIT 1))
    FROM (SELECT 0 UNION ALL SELECT unnest(ARRAY[c.class_id, -c.class_id]) FROM freshness.queue_class c
          WHERE c.source_id = oldest_due.source_id AND c.of_endpoint) l (lane);
END;
REVOKE ALL ON FUNCTION freshness_internal.oldest_due FROM PUBLIC;
COMMENT ON FUNCTION freshness_internal.oldest_due IS 'internal: when the item of a source that has waited longest fell due';
CREATE OR REPLACE FUNCTION freshness_internal.queue_check(name text, at timestamptz) RETURNS void
    AS 'MODULE_PATHNAME', 'queue_check_wrapper' LANGUAGE c COST 200;
CREATE OR REPLACE FUNCTION freshness.set_source(
    name text, requests_per_second float8, burst float8 DEFAULT NULL, requests_per_day float8 DEFAULT NULL,
    max_interval interval DEFAULT '24 hours', min_interval interval DEFAULT NULL, reserve float8 DEFAULT 0,
    costs jsonb DEFAULT '{}', time_zone text DEFAULT 'UTC', profile freshness.profile DEFAULT NULL,
    group_pattern text DEFAULT NULL, half_life interval DEFAULT '28 days', demand_window interval DEFAULT '24 hours',
    absence_ttl interval DEFAULT NULL, max_conditional integer DEFAULT 20, retry_deadline interval DEFAULT '1 minute',
    breaker_threshold float8 DEFAULT 0.5, breaker_window interval DEFAULT '5 minutes',
    breaker_min_calls integer DEFAULT 10, breaker_cooldown interval DEFAULT '30 seconds',
    probe_key text DEFAULT NULL, probe_field_class text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    new freshness.queue_source;
    old freshness.queue_source;
    flaw record;
    unsettable CONSTANT text[] := '{source_id,set_at,planned_at,price,absence_interval}';
BEGIN
    IF name IS NULL OR requests_per_second IS NULL THEN
        RAISE EXCEPTION '% must not be null', CASE WHEN name IS NULL THEN 'name' ELSE 'requests_per_second' END
            USING ERRCODE = 'null_value_not_allowed', HINT = 'A source needs a name and a rate.';
    END IF;
    max_interval := coalesce(max_interval, '24 hours');
    new := ROW(
        0, name, requests_per_second, coalesce(burst, greatest(1, requests_per_second)),
        nullif(requests_per_day, 'Infinity'), max_interval,
        coalesce(min_interval, least('1 minute', max_interval)), coalesce(reserve, 0), coalesce(costs, '{}'),
        coalesce(time_zone, 'UTC'), group_pattern, coalesce(half_life, '28 days'), coalesce(demand_window, '24 hours'),
        coalesce(absence_ttl, least('1 hour', max_interval / 4)), coalesce(max_conditional, 20),
        coalesce(retry_deadline, '1 minute'), coalesce(breaker_threshold, 0.5), coalesce(breaker_window, '5 minutes'),
        coalesce(breaker_min_calls, 10), coalesce(breaker_cooldown, '30 seconds'), probe_key, probe_field_class,
        coalesce(at, clock_timestamp()), NULL, NULL, NULL, profile);

    -- NaN is above every number, so it fails each range.
    SELECT * INTO flaw FROM (VALUES
        ('name', '1 to 1000 bytes long', quote_literal(left(name, 80)), octet_length(name) BETWEEN 1 AND 1000),
        ('requests_per_second', 'from 1e-9 to 1e9', requests_per_second::text,
         requests_per_second BETWEEN 1e-9 AND 1e9),
        ('burst', 'from 1 to 1e9', new.burst::text, new.burst BETWEEN 1 AND 1e9),
        ('requests_per_day', 'from 1 to 1e15', requests_per_day::text, new.requests_per_day BETWEEN 1 AND 1e15),
        ('max_interval', 'from 0.1 seconds to 366 days', max_interval::text,
         max_interval BETWEEN '0.1 s' AND '366 days'),
        ('min_interval', 'from 1 millisecond to max_interval', min_interval::text,
         min_interval BETWEEN '1 ms' AND max_interval),
        ('reserve', 'from 0 to 0.99', reserve::text, reserve BETWEEN 0 AND 0.99),
        ('costs', 'an object', costs::text, jsonb_typeof(costs) = 'object'),
        ('half_life', 'from 1 hour to 100 years', half_life::text, half_life BETWEEN '1 hour' AND '100 years'),
        ('demand_window', 'from 1 second to 366 days', demand_window::text, demand_window BETWEEN '1 s' AND '366 days'),
        ('absence_ttl', 'from 1 millisecond to max_interval', absence_ttl::text,
         absence_ttl BETWEEN '1 ms' AND max_interval),
        ('max_conditional', 'from 0 to 1000000', max_conditional::text, max_conditional BETWEEN 0 AND 1000000),
        ('retry_deadline', 'from 0 to 366 days', retry_deadline::text, retry_deadline BETWEEN '0' AND '366 days'),
        ('breaker_threshold', 'from 0.001 to 1', breaker_threshold::text, breaker_threshold BETWEEN 0.001 AND 1),
        ('breaker_window', 'from 0.1 seconds to 30 days', breaker_window::text,
         breaker_window BETWEEN '0.1 s' AND '30 days'),
        ('breaker_min_calls', 'at least 1', breaker_min_calls::text, breaker_min_calls >= 1),
        ('breaker_cooldown', 'from 1 millisecond to 1 day', breaker_cooldown::text,
         breaker_cooldown BETWEEN '1 ms' AND '1 day')
    ) rules (argument, rule, value, holds) WHERE NOT holds LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION '% must be %, not %', flaw.argument, flaw.rule, left(flaw.value, 200)
            USING ERRCODE = 'invalid_parameter_value', HINT = format('Correct %s.', flaw.argument);
    END IF;
    PERFORM regexp_match('', group_pattern);

    -- Workers may all declare their source as they start, so the same settings again must cost and change nothing.
    SELECT * INTO old FROM freshness.queue_source s WHERE s.name = new.name;
    IF NOT FOUND THEN
        new.source_id := nextval('freshness.queue_source_source_id_seq');
        INSERT INTO freshness.queue_source OVERRIDING SYSTEM VALUE SELECT new.* ON CONFLICT DO NOTHING;
        IF FOUND THEN
            INSERT INTO freshness.queue_gate (source_id) VALUES (new.source_id);
        END IF;
        SELECT * INTO old FROM freshness.queue_source s WHERE s.name = new.name;
    END IF;
    IF to_jsonb(new) - unsettable <> to_jsonb(old) - unsettable THEN
        UPDATE freshness.queue_source s
        SET (requests_per_second, burst, requests_per_day, max_interval, min_interval, reserve, costs, time_zone,
             profile, group_pattern, half_life, demand_window, absence_ttl, max_conditional, retry_deadline,
             breaker_threshold, breaker_window, breaker_min_calls, breaker_cooldown, probe_key, probe_field_class,
             set_at)
          = (new.requests_per_second, new.burst, new.requests_per_day, new.max_interval, new.min_interval, new.reserve,
             new.costs, new.time_zone, new.profile, new.group_pattern, new.half_life, new.demand_window,
             new.absence_ttl, new.max_conditional, new.retry_deadline, new.breaker_threshold, new.breaker_window,
             new.breaker_min_calls, new.breaker_cooldown, new.probe_key, new.probe_field_class, new.set_at)
        WHERE s.source_id = old.source_id;
        INSERT INTO freshness.endpoint_wake (wake_at, due_at, class_id)
        SELECT new.set_at, new.set_at, c.class_id FROM freshness.queue_class c WHERE c.source_id = old.source_id AND c.of_endpoint;
        IF old.planned_at IS NOT NULL THEN
            PERFORM freshness.replan(name, at);
        END IF;
    END IF;
    PERFORM freshness_internal.queue_check(name, at);
END
$$;
CREATE OR REPLACE FUNCTION freshness.reset_source(name text, at timestamptz DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'reset_source_wrapper' LANGUAGE c COST 500;
CREATE OR REPLACE FUNCTION freshness_internal.drop_class(dropped integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    class freshness.queue_class;
BEGIN
    -- Items before the gate, as complete locks them; what workers append, last.
    DELETE FROM freshness.endpoint WHERE class_id = dropped;
    DELETE FROM freshness.queue_item WHERE class_id = dropped;
    PERFORM FROM freshness.queue_gate JOIN freshness.queue_class USING (source_id) WHERE class_id = dropped FOR NO KEY UPDATE OF queue_gate;
    DELETE FROM freshness.queue_class WHERE class_id = dropped RETURNING * INTO class;
    DELETE FROM freshness.learnt_bucket WHERE guard_id = 0 AND bucket = dropped;
    DELETE FROM freshness.learnt_rate WHERE guard_id = 0 AND bucket = dropped;
    DELETE FROM freshness.queue_feed WHERE class_id = dropped;
    DELETE FROM freshness.queue_tally WHERE class_id = dropped;
    DELETE FROM freshness.queue_read WHERE class_id = dropped;
    DELETE FROM freshness.queue_gap WHERE class_id = dropped;
    DELETE FROM freshness.queue_agenda WHERE source_id = class.source_id AND lane IN (dropped, -dropped);
    DELETE FROM freshness.endpoint_note WHERE class_id = dropped;
    DELETE FROM freshness.endpoint_wake WHERE class_id = dropped;
    DELETE FROM freshness.endpoint_page WHERE class_id = dropped;
    DELETE FROM freshness.endpoint_failure WHERE class_id = dropped;
END
$$;
REVOKE ALL ON FUNCTION freshness_internal.drop_class FROM PUBLIC;
COMMENT ON FUNCTION freshness_internal.drop_class IS 'internal: forgets a field class or an endpoint, and its items';
CREATE OR REPLACE FUNCTION freshness.drop_source(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped integer;
    target regclass;
BEGIN
    PERFORM freshness_internal.queue_check(name, NULL);
    DELETE FROM freshness.queue_source s WHERE s.name = drop_source.name RETURNING s.source_id INTO dropped;
    -- An endpoint is its table's owner's to drop.
    SELECT k.target INTO target FROM freshness.endpoint e JOIN freshness_internal.live_claims k USING (guard_id) WHERE e.source_id = dropped;
    IF FOUND THEN
        RAISE EXCEPTION 'cannot drop source "%": table % has an endpoint there', name, target
            USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Call freshness.drop_endpoint first.';
    END IF;
    -- Items before the gate, as complete locks them.
    DELETE FROM freshness.queue_item WHERE class_id = ANY (ARRAY(SELECT class_id FROM freshness.queue_class WHERE source_id = dropped));
    DELETE FROM freshness.queue_gate WHERE source_id = dropped;
    PERFORM freshness_internal.drop_class(class_id) FROM freshness.queue_class WHERE source_id = dropped;
    DELETE FROM freshness.queue_report WHERE source_id = dropped;
    DELETE FROM freshness.queue_agenda WHERE source_id = dropped;
END
$$;
CREATE OR REPLACE FUNCTION freshness.track(
    source text, keys text[], field_class text, weight float8 DEFAULT 1, at timestamptz DEFAULT NULL
)
    RETURNS bigint AS 'MODULE_PATHNAME', 'track_wrapper'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off COST 5000;
CREATE OR REPLACE FUNCTION freshness.untrack(source text, keys text[], field_class text)
    RETURNS bigint AS 'MODULE_PATHNAME', 'untrack_wrapper'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off COST 5000;
CREATE OR REPLACE FUNCTION freshness.note_reads(source text, keys text[], field_class text, at timestamptz DEFAULT NULL)
    RETURNS void AS 'MODULE_PATHNAME', 'note_reads_wrapper' LANGUAGE c COST 500;
CREATE OR REPLACE FUNCTION freshness.note_history(
    source text, key text, field_class text, polls timestamptz[], changes timestamptz[], at timestamptz DEFAULT NULL
) RETURNS void AS 'MODULE_PATHNAME', 'note_history_wrapper' LANGUAGE c COST 5000;
CREATE OR REPLACE FUNCTION freshness.note_hazard(source text, key text, field_class text, summary freshness.hazard_summary)
    RETURNS void AS 'MODULE_PATHNAME', 'note_hazard_wrapper' LANGUAGE c COST 1000;
CREATE OR REPLACE FUNCTION freshness.replan(source text, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'replan_wrapper'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off COST 1000000;
CREATE OR REPLACE FUNCTION freshness.claim(
    source text, max_items integer, lease interval DEFAULT '1 minute', at timestamptz DEFAULT NULL
)
    RETURNS TABLE (ticket bigint, key text, field_class text, etag text, last_modified text, probe boolean)
    AS 'MODULE_PATHNAME', 'claim_wrapper' LANGUAGE c COST 5000 ROWS 100;
CREATE OR REPLACE FUNCTION freshness.complete(
    ticket bigint, status integer, changed boolean DEFAULT NULL, content_hash bytea DEFAULT NULL,
    etag text DEFAULT NULL, last_modified text DEFAULT NULL, retry_after text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS boolean AS 'MODULE_PATHNAME', 'complete_wrapper' LANGUAGE c COST 1000;
CREATE OR REPLACE FUNCTION freshness.complete_many(results jsonb, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'complete_many_wrapper' LANGUAGE c COST 10000;
CREATE OR REPLACE FUNCTION freshness.acquire(source text, cost float8 DEFAULT 1, at timestamptz DEFAULT NULL)
    RETURNS interval AS 'MODULE_PATHNAME', 'acquire_wrapper' LANGUAGE c COST 500;
CREATE OR REPLACE FUNCTION freshness.upstream_down(source text, at timestamptz DEFAULT NULL)
    RETURNS boolean AS 'MODULE_PATHNAME', 'upstream_down_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 5;
CREATE OR REPLACE FUNCTION freshness_internal.canonical_json(payload jsonb, ignore text[]) RETURNS bytea
    AS 'MODULE_PATHNAME', 'canonical_json_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
CREATE OR REPLACE FUNCTION freshness.content_hash(payload jsonb, ignore text[] DEFAULT '{}') RETURNS bytea
    LANGUAGE sql IMMUTABLE PARALLEL SAFE COST 100
    RETURN pg_catalog.sha256(freshness_internal.canonical_json(payload, coalesce(ignore, '{}')));
CREATE OR REPLACE FUNCTION freshness.next_poll(
    last_poll timestamptz, refresh_rate float8, rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL
) RETURNS timestamptz AS 'MODULE_PATHNAME', 'next_poll_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
CREATE OR REPLACE FUNCTION freshness.jitter(span interval, spread float8 DEFAULT 0.15) RETURNS interval
    AS 'MODULE_PATHNAME', 'jitter_wrapper' LANGUAGE c PARALLEL RESTRICTED;
CREATE OR REPLACE FUNCTION freshness.backoff(
    attempt integer, base interval DEFAULT '0.5 s', cap interval DEFAULT '60 s'
) RETURNS interval
    AS 'MODULE_PATHNAME', 'backoff_wrapper' LANGUAGE c PARALLEL RESTRICTED;
CREATE OR REPLACE FUNCTION freshness.priority(demand float8, rate float8, age interval, budget interval) RETURNS float8
    AS 'MODULE_PATHNAME', 'priority_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.set_endpoint(
    target regclass, source text, url text, field_classes text[] DEFAULT NULL, rows jsonpath DEFAULT '$',
    columns jsonb DEFAULT NULL, batch integer DEFAULT 1, decision text DEFAULT 'listing', next_page jsonpath DEFAULT NULL,
    page_parameter text DEFAULT NULL, max_change float8 DEFAULT 0.05, at timestamptz DEFAULT NULL
) RETURNS void AS 'MODULE_PATHNAME', 'set_endpoint_wrapper' LANGUAGE c COST 100000;
COMMENT ON FUNCTION freshness.set_endpoint IS 'says where a guarded table''s rows come from, so that workers keep them fresh';
CREATE OR REPLACE FUNCTION freshness.drop_endpoint(target regclass, source text, field_classes text[] DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'drop_endpoint_wrapper' LANGUAGE c COST 100000;
COMMENT ON FUNCTION freshness.drop_endpoint IS 'stops polling a table''s rows at a source; returns how many endpoints there were';
CREATE OR REPLACE FUNCTION freshness.endpoint_row() RETURNS trigger AS 'MODULE_PATHNAME', 'endpoint_row_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.endpoint_row IS 'internal: tells a table''s endpoints of new rows, looks and deletes';
CREATE OR REPLACE FUNCTION freshness_internal.save_endpoint(INOUT class integer, label text, settings jsonb, OUT is_new boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    new freshness.endpoint := jsonb_populate_record(NULL::freshness.endpoint, settings);
    old freshness.endpoint;
    name text := lower(label COLLATE "C");
BEGIN
    PERFORM FROM freshness.queue_source s WHERE s.source_id = new.source_id FOR KEY SHARE;
    SELECT * INTO old FROM freshness.endpoint e WHERE e.class_id = class FOR UPDATE;
    is_new := old.key_columns IS DISTINCT FROM new.key_columns;
    IF is_new THEN
        PERFORM freshness_internal.drop_class(class) WHERE class IS NOT NULL;
        LOOP
            INSERT INTO freshness.queue_class (source_id, field_class, of_endpoint) VALUES (new.source_id, name, true)
            ON CONFLICT DO NOTHING RETURNING class_id INTO class;
            EXIT WHEN FOUND;
            name := name || '''';
        END LOOP;
    ELSIF to_jsonb(jsonb_populate_record(old, settings - 'set_at')) = to_jsonb(old) THEN
        RETURN;
    ELSE
        WITH voided AS (
            UPDATE freshness.queue_item i
            SET (etag, last_modified, progress, claimed_at, failing_since, wanted_at, attempts, failures, unheard) =
                (NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0), due_at = least(i.due_at, new.set_at)
            WHERE i.class_id = class RETURNING i.due_at, i.item_id
        ), struck AS (DELETE FROM freshness.queue_agenda a WHERE a.source_id = new.source_id AND a.lane IN (class, -class))
        INSERT INTO freshness.queue_agenda (due_at, item_id, source_id, lane) SELECT due_at, item_id, new.source_id, class FROM voided;
        DELETE FROM freshness.endpoint_page p WHERE p.class_id = class;
        INSERT INTO freshness.endpoint_wake (wake_at, due_at, class_id) VALUES (new.set_at, new.set_at, class);
    END IF;
    new := jsonb_populate_record(new, jsonb_build_object(
        'class_id', class, 'pages', coalesce(old.pages, 1), 'redirects_work', false, 'hurried_until', '-infinity', 'swept_at', new.set_at));
    INSERT INTO freshness.endpoint SELECT new.* ON CONFLICT (class_id) DO UPDATE
    SET (url, rows, columns, batch, decision, next_page, page_parameter, max_change, owner, search_path, set_at, origin, is_logged) =
        (new.url, new.rows, new.columns, new.batch, new.decision, new.next_page, new.page_parameter, new.max_change, new.owner,
         new.search_path, new.set_at, new.origin, new.is_logged);
END
$$;
COMMENT ON FUNCTION freshness_internal.save_endpoint IS 'internal: adds an endpoint, or replaces the settings of the one with this id';
CREATE OR REPLACE FUNCTION freshness_internal.endpoint_dropped() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshness_internal.drop_class(old.class_id);
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION freshness_internal.endpoint_dropped IS 'internal: forgets the items of an endpoint that was deleted';
CREATE OR REPLACE TRIGGER dropped AFTER DELETE ON freshness.endpoint FOR EACH ROW EXECUTE FUNCTION freshness_internal.endpoint_dropped();
CREATE OR REPLACE FUNCTION freshness.claim_requests(
    max_requests integer, source text DEFAULT NULL, lease interval DEFAULT '1 minute', at timestamptz DEFAULT NULL,
    origins text[] DEFAULT NULL
) RETURNS TABLE (ticket bigint, source text, url text, headers jsonb, keys jsonb)
    AS 'MODULE_PATHNAME', 'claim_requests_wrapper' LANGUAGE c COST 5000 ROWS 100;
COMMENT ON FUNCTION freshness.claim_requests IS 'leases the requests to send now, from all sources in turn, and takes their tokens';
CREATE OR REPLACE FUNCTION freshness.complete_request(
    ticket bigint, status integer, headers jsonb DEFAULT NULL, body text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS TABLE (outcome text, count bigint) AS 'MODULE_PATHNAME', 'complete_request_wrapper' LANGUAGE c COST 10000 ROWS 1;
COMMENT ON FUNCTION freshness.complete_request IS 'writes an answer to its table and to the queue, and counts the outcomes';
CREATE OR REPLACE FUNCTION freshness.complete_requests(
    tickets bigint[], statuses integer[], headers jsonb[] DEFAULT NULL, bodies bytea[] DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS TABLE (ticket bigint, outcome text, count bigint)
    AS 'MODULE_PATHNAME', 'complete_requests_wrapper' LANGUAGE c COST 100000 ROWS 100;
COMMENT ON FUNCTION freshness.complete_requests IS 'complete_request for many answers at once, with bodies as they came';
CREATE OR REPLACE FUNCTION freshness.next_request_in(
    source text DEFAULT NULL, at timestamptz DEFAULT NULL, origins text[] DEFAULT NULL, due_by timestamptz DEFAULT NULL
) RETURNS interval AS 'MODULE_PATHNAME', 'next_request_in_wrapper' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.next_request_in IS 'how long a worker may sleep before it claims again; NULL if nothing is scheduled';
CREATE OR REPLACE FUNCTION freshness.request_refresh(target regclass, keys jsonb, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'request_refresh_wrapper' LANGUAGE c COST 5000;
COMMENT ON FUNCTION freshness.request_refresh IS 'has these keys fetched ahead of the rest; returns how many have an endpoint';
CREATE OR REPLACE FUNCTION freshness_internal.unswept_endpoints(at timestamptz) RETURNS SETOF integer
LANGUAGE sql STABLE PARALLEL SAFE ROWS 10
BEGIN ATOMIC
    SELECT e.class_id FROM freshness.endpoint e
    WHERE e.key_columns <> '{}' AND (e.swept_key IS NOT NULL OR e.swept_at NOT BETWEEN at - interval '24 hours' AND at + interval '24 hours')
    ORDER BY e.swept_key IS NULL, e.swept_at;
END;
COMMENT ON FUNCTION freshness_internal.unswept_endpoints IS 'internal: the endpoints that are due to be compared with their tables';
CREATE OR REPLACE FUNCTION freshness_internal.forget_endpoints(at timestamptz) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    -- A dump leaves out the endpoints of dropped tables, but not their classes.
    SELECT freshness_internal.drop_class(c.class_id) FROM freshness.queue_class c
    WHERE c.of_endpoint AND NOT EXISTS (SELECT FROM freshness.endpoint e WHERE e.class_id = c.class_id);
    DELETE FROM freshness.endpoint_failure WHERE ctid = ANY (ARRAY(
        SELECT f.ctid FROM freshness.endpoint_failure f
        WHERE f.at < $1 - interval '7 days'
          AND NOT EXISTS (SELECT FROM freshness.queue_item i WHERE i.item_id = f.item_id AND i.attempts > 0)
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
$$;
COMMENT ON FUNCTION freshness_internal.forget_endpoints IS 'internal: forgets classes that have lost their endpoint, and old failures';
CREATE OR REPLACE FUNCTION freshness_internal.follow_tables(at timestamptz, most integer) RETURNS bigint
    AS 'MODULE_PATHNAME', 'follow_tables_wrapper' LANGUAGE c STRICT COST 100000;
COMMENT ON FUNCTION freshness_internal.follow_tables IS 'internal: one share of bringing the queue into line with the tables; under most when all is done';
REVOKE ALL ON FUNCTION freshness_internal.save_endpoint, freshness_internal.endpoint_dropped, freshness_internal.unswept_endpoints,
    freshness_internal.forget_endpoints, freshness_internal.follow_tables FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.endpoint_problem(class_id integer) RETURNS text
    AS 'MODULE_PATHNAME', 'endpoint_problem_wrapper' LANGUAGE c STRICT COST 200;
COMMENT ON FUNCTION freshness_internal.endpoint_problem IS 'internal: why an endpoint no longer fits its table; NULL if it does';
CREATE OR REPLACE VIEW freshness_internal.endpoint_states AS
SELECT e.*, k.target, s.name AS source,
       c.items + (SELECT coalesce(sum(r.items), 0)::bigint FROM freshness.queue_report r
                  WHERE r.source_id = e.source_id AND r.class_id = e.class_id) AS items,
       f.*,
       coalesce(freshness_internal.endpoint_problem(e.class_id), CASE WHEN NOT EXISTS (
           SELECT FROM pg_catalog.pg_trigger t
           WHERE t.tgrelid = k.target AND t.tgfoid = 'freshness.endpoint_row'::regproc AND t.tgenabled IN ('O', 'A')
       ) THEN 'trigger freshness_endpoint is missing or disabled' END) AS problem
FROM freshness.endpoint e
JOIN freshness_internal.live_claims k USING (guard_id)
JOIN freshness.queue_class c USING (class_id)
JOIN freshness.queue_source s ON s.source_id = e.source_id,
LATERAL (
    SELECT count(*) AS failing, min(i.failing_since) AS failing_since, coalesce(max(i.attempts), 0) AS failures,
           max(f.at) AS last_failure_at
    FROM freshness.endpoint_failure f JOIN freshness.queue_item i USING (item_id)
    WHERE f.class_id = e.class_id AND f.is_lasting AND i.attempts > 0 AND i.failing_since <= f.at
) f;
COMMENT ON VIEW freshness_internal.endpoint_states IS 'internal: each endpoint, and what its alarms go by';
CREATE OR REPLACE VIEW freshness.endpoints WITH (security_barrier) AS
SELECT e.target, e.source, e.url, e.origin, e.field_classes,
       CASE WHEN e.key_columns = '{}' THEN 'listing' WHEN e.batch > 1 THEN 'batch' ELSE 'key' END AS shape,
       e.rows, e.columns, e.batch, e.decision, e.next_page, e.page_parameter, e.max_change,
       e.items, e.failing, e.failing_since, e.failures, e.last_failure_at, e.problem
FROM freshness_internal.endpoint_states e
WHERE (SELECT has_function_privilege('freshness.upstream_down'::text::regproc, 'EXECUTE'))
   OR freshness_internal.may_read(e.guard_id, NULL);
COMMENT ON VIEW freshness.endpoints IS 'each endpoint''s settings, and whether its requests are failing';
CREATE OR REPLACE VIEW freshness.failed_requests WITH (security_barrier) AS
SELECT k.target, s.name AS source, f.at, f.url, f.status, f.problem, f.body,
       coalesce(i.attempts > 0 AND i.failing_since <= f.at, false) AS is_failing
FROM freshness.endpoint_failure f
JOIN freshness.endpoint e USING (class_id)
JOIN freshness_internal.live_claims k USING (guard_id)
JOIN freshness.queue_source s USING (source_id)
JOIN freshness.queue_item i USING (item_id)
WHERE freshness_internal.may_read(e.guard_id, NULL);
COMMENT ON VIEW freshness.failed_requests IS 'the last failed request for each key or listing, with the start of its body';
GRANT SELECT ON freshness.endpoints, freshness.failed_requests TO PUBLIC;
CREATE OR REPLACE FUNCTION freshness.forecast(
    target regclass, requests_per_day float8[], source text = NULL, decision text = 'listing', at timestamptz = NULL
) RETURNS TABLE (requests_per_day float8, wrong float8, served float8, uniform_wrong float8, requests_needed float8,
                 warning text)
    AS 'MODULE_PATHNAME', 'forecast_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 1000000 ROWS 5;
COMMENT ON FUNCTION freshness.forecast
    IS 'the shares of reads that would be wrong and served at each allowance, by replaying a guarded table''s history';
CREATE OR REPLACE FUNCTION freshness.classify(wrong boolean, cached_version anycompatible, true_version anycompatible,
                                   high_water anycompatible DEFAULT NULL)
RETURNS freshness.finding
AS 'MODULE_PATHNAME', 'classify_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
CREATE OR REPLACE FUNCTION freshness_internal.drift_summary_in(cstring) RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_summary_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.drift_summary_out(freshness.drift_summary) RETURNS cstring
AS 'MODULE_PATHNAME', 'drift_summary_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.drift_summary_recv(internal) RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_summary_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.drift_summary_send(freshness.drift_summary) RETURNS bytea
AS 'MODULE_PATHNAME', 'drift_summary_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.drift_step(state freshness.drift_summary, wrong boolean, in_budget boolean)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.finding_step(state freshness.drift_summary, finding freshness.finding, in_budget boolean,
                                       p_wrong float8, weight float8)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'finding_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness_internal.drift_combine(state freshness.drift_summary, other freshness.drift_summary)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness.drift_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'drift_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness.expected_drift(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'expected_drift_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness.loss_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'loss_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness.transform_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'transform_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
CREATE OR REPLACE FUNCTION freshness.samples(s freshness.drift_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'drift_samples_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.in_budget_samples(s freshness.drift_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'in_budget_samples_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.drift_bounds(s freshness.drift_summary, confidence float8 DEFAULT 0.95,
                                       OUT low float8, OUT high float8)
AS 'MODULE_PATHNAME', 'drift_bounds_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
CREATE OR REPLACE FUNCTION freshness.drift_exceeds(s freshness.drift_summary, tolerance float8 DEFAULT NULL,
                                        confidence float8 DEFAULT 0.95)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drift_exceeds_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
CREATE OR REPLACE FUNCTION freshness_internal.age_summary_in(cstring) RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_summary_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.age_summary_out(freshness.age_summary) RETURNS cstring
AS 'MODULE_PATHNAME', 'age_summary_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.age_summary_recv(internal) RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_summary_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.age_summary_send(freshness.age_summary) RETURNS bytea
AS 'MODULE_PATHNAME', 'age_summary_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.age_step(state freshness.age_summary, age interval, budget interval)
RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness_internal.age_combine(state freshness.age_summary, other freshness.age_summary)
RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
CREATE OR REPLACE FUNCTION freshness.age_percentile(s freshness.age_summary, fraction float8) RETURNS interval
AS 'MODULE_PATHNAME', 'age_percentile_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
CREATE OR REPLACE FUNCTION freshness.violation_rate(s freshness.age_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'violation_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.samples(s freshness.age_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'age_samples_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.age_histogram(s freshness.age_summary)
RETURNS TABLE (low interval, high interval, samples bigint)
AS 'MODULE_PATHNAME', 'age_histogram_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 ROWS 20;
CREATE OR REPLACE FUNCTION freshness_internal.slot_of(at timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_bin('15 minutes', at, timestamptz '2000-01-01 00:00+00');
CREATE OR REPLACE FUNCTION freshness_internal.source_key(source text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(left(source, 500), '');
CREATE OR REPLACE FUNCTION freshness_internal.instant(at timestamptz, fallback timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF at NOT BETWEEN '0001-01-01 00:00+00' AND '10000-01-01 00:00+00' THEN
        RAISE EXCEPTION 'time % is out of range for monitoring', at
            USING ERRCODE = 'datetime_field_overflow', HINT = 'Pass a time in the years 1 to 9999.';
    END IF;
    RETURN coalesce(at, fallback);
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.duration(value interval, name text) RETURNS interval
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value <= '0' OR value > '100 years' THEN
        RAISE EXCEPTION '% "%" is out of range', name, value
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass an interval above zero, of at most 100 years.';
    END IF;
    RETURN make_interval(secs => extract(epoch FROM value) - extract(year FROM value) * 5.25 * 86400);
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.subject(target regclass, source text, part text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp  -- so that the table is always qualified
RETURN concat_ws(' / ', target, nullif(source, ''), nullif(part, ''));
CREATE TABLE freshness.feed_week (
    guard_id    bigint,
    week        timestamptz,
    last_change timestamptz NOT NULL,
    source      text COLLATE "C",
    changes     bytea NOT NULL,
    PRIMARY KEY (guard_id, source, week)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);
COMMENT ON TABLE freshness.feed_week IS 'internal: each feed''s changes by slot, packed for each week that had any';
CREATE OR REPLACE VIEW freshness_internal.pending_slots AS
SELECT guard_id, freshness_internal.slot_of(at) AS slot, max(at) AS last_write, max(at) FILTER (WHERE changed > 0) AS last_change,
       sum(writes::float8) AS writes, sum(changed::float8) AS changed, sum(confirmed::float8) AS confirmed,
       sum((stale + conflict + future)::float8) AS dropped, sum(clamped::float8) AS clamped,
       sum(lagged::float8) AS lagged, sum(lag) AS lag, freshness_internal.source_key(source) COLLATE "C" AS source
FROM freshness_internal.pending_counts(),
LATERAL (SELECT inserted + updated + deleted + revived + confirmed + duplicate + stale + conflict + future + mismatch) w (writes)
WHERE writes + repaired > 0
GROUP BY 1, 2, 12;
COMMENT ON TABLE freshness.read_entry IS 'internal: the reads that log_read and note_read sampled since the last maintain';
CREATE OR REPLACE FUNCTION freshness_internal.sum_reads(before tid) RETURNS SETOF freshness.read_slot
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT freshness_internal.slot_of(at), sum(1 / sample), count(*)::float8,
           round(freshness.violation_rate(freshness.age_agg(age, budget)) * count(*)),
           min(budget), max(budget), field_class, decision, freshness.age_agg(age, budget), source
    FROM freshness.read_entry WHERE before IS NULL OR ctid < before
    GROUP BY 1, field_class, decision, source;
END;
COMMENT ON FUNCTION freshness_internal.sum_reads IS 'internal: the sampled reads before a place in their table, or with NULL all, by slot';
CREATE OR REPLACE VIEW freshness_internal.pending_reads AS SELECT * FROM freshness_internal.sum_reads(NULL);
CREATE OR REPLACE VIEW freshness_internal.read_slots AS
SELECT * FROM freshness.read_slot UNION ALL SELECT * FROM freshness_internal.pending_reads;
CREATE INDEX alarm_episode_feed ON freshness.alarm_episode (coalesce(guard_id, 0), source, alarm);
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
CREATE TABLE freshness.noted_feed (guard_id bigint, source text COLLATE "C", PRIMARY KEY (guard_id, source));
COMMENT ON TABLE freshness.noted_feed IS 'internal: the last feed whose alarms maintain noted, while others are still to do';
CREATE OR REPLACE FUNCTION freshness_internal.episodes(alarm text, guard_id bigint, source text, part text, at timestamptz)
RETURNS TABLE (episodes timestamptz[], open_since timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT coalesce(array_agg(ARRAY[e.since, e.raised_at, e.cleared_at]), '{}'), min(e.since) FILTER (WHERE e.cleared_at > at)
    FROM freshness.alarm_episode e
    WHERE coalesce(e.guard_id, 0) = coalesce($2, 0) AND e.source = $3 COLLATE "C" AND e.alarm = $1 COLLATE "C"
      AND e.part = $4 COLLATE "C" AND e.raised_at <= at;
END;
COMMENT ON FUNCTION freshness_internal.episodes IS 'internal: when an alarm began, was raised and was cleared, each time so far';
CREATE OR REPLACE FUNCTION freshness_internal.baseline_start(at timestamptz, open_since timestamptz) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'baseline_start_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OR REPLACE FUNCTION freshness.log_read(field_class text, decision text, age interval, budget interval,
                                   sample float8 DEFAULT 0.01, at timestamptz DEFAULT NULL)
RETURNS void
AS 'MODULE_PATHNAME', 'log_read_wrapper' LANGUAGE c COST 5;
CREATE OR REPLACE FUNCTION freshness.note_read(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT NULL, at timestamptz DEFAULT statement_timestamp(), sample float8 DEFAULT 0.01)
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'note_read_wrapper' LANGUAGE c COST 12 SUPPORT freshness_internal.row_support;
COMMENT ON FUNCTION freshness.note_read IS
    'evaluate_row, which also records a random share of calls for the age report, the audits and the queue';
CREATE OR REPLACE FUNCTION freshness_internal.note_read_columns(
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz, sample float8, target regclass, VARIADIC columns "any")
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'note_read_columns_wrapper' LANGUAGE c COST 5;
COMMENT ON FUNCTION freshness_internal.note_read_columns IS 'internal: note_read as the planner rewrites it';
CREATE OR REPLACE FUNCTION freshness.age_report_at(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (field_class text, decision text, reads bigint, samples bigint, p50 interval, p90 interval, p99 interval,
               min_budget interval, max_budget interval, violation_rate float8, summary freshness.age_summary, source text)
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER COST 10000 ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := freshness_internal.instant(at, statement_timestamp());
    since timestamptz := freshness_internal.slot_of(until - freshness_internal.duration(coalesce(period, '7 days'), 'period'));
BEGIN
    RETURN QUERY
    SELECT r.field_class COLLATE "default", r.decision COLLATE "default", least(r.reads, 9e18)::bigint,
           freshness.samples(r.summary), freshness.age_percentile(r.summary, 0.5),
           freshness.age_percentile(r.summary, 0.9), freshness.age_percentile(r.summary, 0.99),
           r.min_budget, r.max_budget, freshness.violation_rate(r.summary), r.summary, nullif(r.source, '') COLLATE "default"
    FROM (SELECT s.field_class, s.decision, s.source, sum(s.reads) AS reads, min(s.min_budget) AS min_budget,
                 max(s.max_budget) AS max_budget, freshness.rollup(s.summary) AS summary
          FROM freshness_internal.read_slots s WHERE s.slot BETWEEN since AND until GROUP BY 1, 2, 3) r
    ORDER BY 10 DESC, 1, 2, 12;
END
$$;
CREATE OR REPLACE VIEW freshness.age_report AS
SELECT field_class, decision, reads, samples, p50, p90, p99, min_budget, max_budget, violation_rate, summary, source
FROM freshness.age_report_at();
COMMENT ON VIEW freshness.age_report IS 'how old values were when read, over the last 7 days, by field class, decision and source';
CREATE OR REPLACE FUNCTION freshness_internal.like_hours(at timestamptz) RETURNS TABLE (first timestamptz, last timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 7
BEGIN ATOMIC
    SELECT now - interval '1 hour', now - interval '15 minutes'
    FROM (SELECT freshness_internal.slot_of(at) - days * interval '24 hours' FROM generate_series(1, 7) days) d (now);
END;
COMMENT ON FUNCTION freshness_internal.like_hours IS 'internal: the slots of the last whole hour, on each of the seven days before';
CREATE OR REPLACE FUNCTION freshness_internal.level_is_suspect(alarm text, part float8, whole float8, days float8[], episodes timestamptz[], at timestamptz)
RETURNS boolean
AS 'MODULE_PATHNAME', 'level_is_suspect_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.level_is_suspect IS 'internal: whether a level is high enough for its history to be worth reading';
CREATE OR REPLACE FUNCTION freshness_internal.check_level(
    alarm text, slots timestamptz[], parts float8[], wholes float8[], episodes timestamptz[], at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_level_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_level IS 'internal: the last hour''s level, if it is well above that of like hours';
CREATE OR REPLACE FUNCTION freshness_internal.read_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH pending AS MATERIALIZED (TABLE freshness_internal.pending_reads),
    high AS MATERIALIZED (
        SELECT s.field_class, s.decision, s.source, s.field_class || ' for ' || s.decision AS part,
               sum(s.violations) AS violations, sum(s.samples) AS samples
        FROM (TABLE freshness.read_slot UNION ALL TABLE pending) s
        WHERE s.slot BETWEEN freshness_internal.slot_of(at) - interval '1 hour' AND at GROUP BY 1, 2, 3
        HAVING freshness_internal.level_is_suspect('budget_violations', sum(s.violations), sum(s.samples), '{}', '{}', at)),
    suspect AS MATERIALIZED (
        SELECT p.*, e.* FROM high p, LATERAL freshness_internal.episodes('budget_violations', NULL, p.source, p.part, at) e
        WHERE freshness_internal.level_is_suspect('budget_violations', p.violations, p.samples, ARRAY(
            SELECT l.level FROM freshness_internal.like_hours(at) d, LATERAL (
                SELECT sum(s.violations) / sum(s.samples) FROM freshness.read_slot s
                WHERE (s.field_class, s.decision, s.source) = (p.field_class, p.decision, p.source) AND s.slot BETWEEN d.first AND d.last
                HAVING sum(s.samples) > 0) l (level)), e.episodes, at))
    SELECT c.alarm, NULL::bigint, p.source, p.part, c.since, c.problem
    FROM suspect p,
    LATERAL (SELECT array_agg(s.slot), array_agg(s.violations), array_agg(s.samples)
             FROM (TABLE freshness.read_slot UNION ALL TABLE pending) s
             WHERE (s.field_class, s.decision, s.source) = (p.field_class, p.decision, p.source)
               AND s.slot BETWEEN freshness_internal.baseline_start(at, p.open_since) AND at) h (slots, violations, samples),
    LATERAL freshness_internal.check_level('budget_violations', h.slots, h.violations, h.samples, p.episodes, at) c
$$;
COMMENT ON FUNCTION freshness_internal.read_symptoms IS 'internal: the check on budget violations, for each source';
REVOKE ALL ON FUNCTION freshness_internal.check_level, freshness_internal.level_is_suspect FROM PUBLIC;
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
CREATE OR REPLACE FUNCTION freshness_internal.decayed(reads float8, since timestamptz, until timestamptz) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN reads * exp(-least(greatest(date_part('epoch', until - since) / 86400, 0), 50));
COMMENT ON FUNCTION freshness_internal.decayed IS 'internal: what earlier reads count for at a later time';
CREATE OR REPLACE VIEW freshness_internal.demand WITH (security_barrier) AS
SELECT d.guard_id, d.key, d.reads, d.at, d.field_class
FROM (SELECT guard_id, key, source, reads, at, field_class FROM freshness.demand_entry
      UNION ALL
      SELECT guard_id, key, source, reads, read_at, field_class FROM freshness.demand_total) d
WHERE (SELECT has_function_privilege('freshness.audit_sample'::text::regproc, 'EXECUTE'))
  AND freshness_internal.may_read_entry(d.guard_id, d.key, d.source, d.at);
COMMENT ON VIEW freshness_internal.demand IS 'internal: the reads of the keys that the current user could read, if it may audit';
GRANT SELECT ON freshness_internal.demand TO PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.tracked_items(of_source text, of_key text, of_class text)
RETURNS TABLE (source_id integer, class_id integer, item_id bigint, polled_at timestamptz, due_at timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT s.source_id, c.class_id, i.item_id, i.polled_at, i.due_at
    FROM freshness.queue_source s JOIN freshness.queue_class c ON c.source_id = s.source_id
    JOIN freshness.queue_item i ON i.class_id = c.class_id
    WHERE (s.name = of_source OR of_source IS NULL) AND c.field_class = of_class AND i.key = of_key;
END;
COMMENT ON FUNCTION freshness_internal.tracked_items IS 'internal: the queue''s items for one field class of a guarded row';
CREATE OR REPLACE FUNCTION freshness_internal.refresh_overdue(at timestamptz) RETURNS bigint
AS 'MODULE_PATHNAME', 'refresh_overdue_wrapper' LANGUAGE c STRICT COST 100000;
COMMENT ON FUNCTION freshness_internal.refresh_overdue IS 'internal: makes items due that were read over budget';
REVOKE ALL ON FUNCTION freshness_internal.tracked_items, freshness_internal.refresh_overdue FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness.explain_row(
    offer record, field_class text, decision text, at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (fact text, value text)
AS 'MODULE_PATHNAME', 'explain_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 200 ROWS 12 SUPPORT freshness_internal.row_support;
COMMENT ON FUNCTION freshness.explain_row IS 'each fact that goes into a row''s verdict, and what would make it serve';
CREATE OR REPLACE FUNCTION freshness_internal.explain_columns(
    field_class text, decision text, at timestamptz, target regclass, VARIADIC columns "any")
RETURNS TABLE (fact text, value text)
AS 'MODULE_PATHNAME', 'explain_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 200 ROWS 12;
COMMENT ON FUNCTION freshness_internal.explain_columns IS 'internal: explain_row as the planner rewrites it';
CREATE OR REPLACE FUNCTION freshness.at_risk(
    target regclass, decision text DEFAULT 'listing', max_rows integer DEFAULT 100, at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (key jsonb, source text, field_class text, reads float8, p_wrong float8, wrong_reads float8,
               verdict freshness.verdict, reason text, as_of timestamptz, age interval, budget interval)
AS 'MODULE_PATHNAME', 'at_risk_wrapper' LANGUAGE c STABLE COST 1000000 ROWS 100
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off;
COMMENT ON FUNCTION freshness.at_risk IS 'the values that are most likely being read wrong, by reads times risk';
CREATE OR REPLACE FUNCTION freshness_internal.guard_of(target regclass) RETURNS freshness.guards
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard freshness.guards;
BEGIN
    PERFORM freshness_internal.require_undistributed(target, 'audit or monitor feeds');
    SELECT * INTO guard FROM freshness.guards g WHERE g.target = guard_of.target;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'table % is not guarded', coalesce(target::text, 'null')
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call freshness.guard on it first.';
    ELSIF guard.problem IS NOT NULL THEN
        RAISE EXCEPTION 'the guard on table % is broken: %', target, guard.problem
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'See freshness.check_guards().';
    END IF;
    RETURN guard;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.column_types(target regclass, columns name[])
RETURNS TABLE (name name, place integer, type text)
LANGUAGE sql STABLE PARALLEL SAFE COST 500 ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
    -- A domain's base type, since a reading may lack a column that the domain requires.
    SELECT a.attname, array_position(columns, a.attname), format_type(base.type, base.typmod)
    FROM pg_attribute a JOIN pg_type d ON d.oid = a.atttypid,
    LATERAL (SELECT coalesce(nullif(d.typbasetype, 0), d.oid), greatest(d.typtypmod, a.atttypmod)) base (type, typmod)
    WHERE a.attrelid = target AND a.attname = ANY (columns)
$$;
CREATE OR REPLACE FUNCTION freshness_internal.stored_row(target regclass, OUT is_live text, OUT observed_at text)
AS 'MODULE_PATHNAME', 'stored_row_wrapper' LANGUAGE c STABLE STRICT COST 1000;
COMMENT ON FUNCTION freshness_internal.stored_row IS 'internal: the SQL for the presence and the time of a guarded table''s row t';
CREATE OR REPLACE FUNCTION freshness.audit_sample(
    target regclass, size integer, reads_from regclass DEFAULT NULL, hot integer DEFAULT 50,
    recent interval DEFAULT '1 hour', at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (key jsonb, stratum text, reads float8, weight float8, ticket jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
DECLARE
    guard freshness.guards := freshness_internal.guard_of(target);
    stored record := freshness_internal.stored_row(target);
    until timestamptz := freshness_internal.instant(at, statement_timestamp());
    since timestamptz := until - freshness_internal.duration(coalesce(recent, '1 hour'), 'recent');
    item  name[] := array_remove(guard.key, guard.source_column);
    keys  record;
    demand text;
    reads_column text := 'd.reads';
BEGIN
    IF size IS NULL OR size NOT BETWEEN 0 AND 1000000 OR hot < 0 THEN
        RAISE EXCEPTION 'cannot sample % rows, with % counted as hot', coalesce(size::text, 'null'), hot
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass a size from 0 to 1000000, and a hot of 0 or more.';
    END IF;
    SELECT string_agg(format('t.%I::%s AS k%s', name, type, place), ', ') AS taken,
           string_agg(format('k%s', place), ', ') AS listed, string_agg(place::text, ', ') AS places,
           string_agg(format('%L, k%s', name, place), ', ') AS named,
           string_agg(format('%I %s', name, type), ', ') AS typed,
           string_agg(format('t.%I::%s = d.k%s', name, type, place), ' AND ') AS demand_match,
           string_agg(format('t.%I::%s = n.k%s', name, type, place), ' AND ') AS noted_match,
           string_agg(format('t.%I::%s = w.k%s', name, type, place), ' AND ') AS written_match
    INTO keys FROM freshness_internal.column_types(target, guard.key);

    IF reads_from IS NOT NULL THEN
        IF (SELECT count(*) FROM freshness_internal.column_types(reads_from, guard.key || name 'reads')) <= cardinality(guard.key) THEN
            RAISE EXCEPTION '% lacks a column that reads_from needs', reads_from USING ERRCODE = 'undefined_column',
                HINT = format('Give it the columns %s and reads.', array_to_string(guard.key, ', '));
        END IF;
        demand := format('(SELECT %s, sum(t.reads::float8) AS reads FROM %s t GROUP BY %s) d ON %s',
                         keys.taken, reads_from, keys.places, keys.demand_match);
    ELSE
        -- The queue knows an item by its source and one text key.
        demand := format('(SELECT %s AS source, key, sum(reads) AS reads FROM freshness.queue WHERE reads > 0 GROUP BY 1, 2) d ON %s',
            CASE WHEN guard.source_column IS NULL THEN 'true' ELSE 'source' END,
            CASE WHEN cardinality(item) <> 1 THEN 'false'
                 ELSE format('d.key = t.%I::text COLLATE "C"', item[1])
                      || coalesce(' AND d.source = t.' || quote_ident(guard.source_column) || '::text COLLATE "C"', '') END);
        -- What note_read saw of a tracked item is in the queue's count too, so the two are not added.
        demand := demand || format(
            ' LEFT JOIN (SELECT %s, sum(freshness_internal.decayed(n.reads, n.at, $5)) AS reads
                         FROM freshness_internal.demand n, jsonb_to_record(n.key) t (%s) WHERE n.guard_id = $6 GROUP BY %s) n ON %s',
            keys.taken, keys.typed, keys.places, keys.noted_match);
        reads_column := 'greatest(d.reads, n.reads)';
    END IF;

    -- Strata take turns in proportion to their shares, so what a small one cannot use goes to the others.
    RETURN QUERY EXECUTE format($query$
        WITH written AS (
            SELECT DISTINCT %1$s
            FROM (SELECT c.key FROM freshness.change_log c WHERE c.target = $1 AND c.observed_at BETWEEN $4 AND $5
                  ORDER BY c.observed_at DESC LIMIT 10 * $2) c, jsonb_to_record(c.key) t (%4$s)),
        live AS MATERIALIZED (
            SELECT %1$s, least(greatest(nullif(%10$s, 'NaN'), 0), 1e12) AS reads, w.k1 IS NOT NULL OR %8$s AS written
            FROM %5$s t LEFT JOIN %6$s LEFT JOIN written w ON %7$s WHERE %9$s),
        known AS (
            SELECT %2$s, reads,
                   CASE WHEN reads > 0 AND row_number() OVER (ORDER BY reads DESC, %2$s) <= $3 THEN 'hot'
                        WHEN written THEN 'recent' ELSE 'warm' END AS stratum
            FROM live WHERE reads > 0 OR written),
        pool AS (
            SELECT *, count(*) OVER (PARTITION BY stratum) AS population FROM known
            UNION ALL
            (SELECT %2$s, reads, 'cold', (SELECT count(*) FROM live WHERE reads = 0 AND NOT written)
             FROM live WHERE reads = 0 AND NOT written ORDER BY random() LIMIT $2)),
        picked AS (
            SELECT * FROM pool JOIN (VALUES ('hot', 0.4), ('warm', 0.25), ('recent', 0.2), ('cold', 0.15)) s (stratum, share)
                USING (stratum)
            ORDER BY (row_number() OVER (PARTITION BY stratum ORDER BY random()) - 1) / share, share DESC LIMIT $2)
        SELECT key, stratum, reads, weight,
               key || jsonb_build_object('_audit', jsonb_build_object('stratum', stratum, 'weight', weight))
        FROM (SELECT jsonb_build_object(%3$s) AS key, stratum, share, reads,
                     least((reads + 1) * population / count(*) OVER (PARTITION BY stratum), 1e15) AS weight
              FROM picked) p
        ORDER BY share DESC, reads DESC, key
        $query$,
        keys.taken, keys.listed, keys.named, keys.typed, target, demand, keys.written_match,
        CASE WHEN guard.log_changes OR guard.polled THEN 'false'
             ELSE format('(%s BETWEEN $4 AND $5) IS TRUE', stored.observed_at) END,
        stored.is_live, reads_column)
    USING target, size, coalesce(hot, 50), since, until, guard.guard_id;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.audit_readings(target regclass, rows jsonb) RETURNS TABLE (number bigint, reading jsonb, is_gone boolean)
AS 'MODULE_PATHNAME', 'audit_readings_wrapper' LANGUAGE c STABLE COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.audit_readings IS 'internal: record_audit''s rows as the table spells them, or an error that names a bad one';
CREATE OR REPLACE FUNCTION freshness_internal.has_high_water(target regclass) RETURNS boolean
AS 'MODULE_PATHNAME', 'has_high_water_wrapper' LANGUAGE c STABLE STRICT COST 1000;
COMMENT ON FUNCTION freshness_internal.has_high_water IS 'internal: whether a source''s highest stored version is its stream''s high water';
CREATE OR REPLACE FUNCTION freshness_internal.audit_finding(
    differs boolean, hurts boolean, cached_epoch anyelement, true_epoch anyelement,
    cached_version anycompatible, true_version anycompatible, high_water anycompatible)
RETURNS freshness.finding
AS 'MODULE_PATHNAME', 'audit_finding_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness_internal.audit_finding IS 'internal: sorts an audit sample; NULL if the copy is newer than the reading';
CREATE OR REPLACE FUNCTION freshness_internal.audit_forecast(p_wrong float8, tolerance float8) RETURNS float8
AS 'MODULE_PATHNAME', 'audit_forecast_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.audit_forecast IS 'internal: the chance of being wrong that an audit sample is held to';
CREATE OR REPLACE FUNCTION freshness.store_audit(target regclass, samples jsonb, at timestamptz) RETURNS void
AS 'MODULE_PATHNAME', 'store_audit_wrapper' LANGUAGE c STRICT COST 10000;
CREATE OR REPLACE FUNCTION freshness.record_audit(
    target regclass, rows jsonb, decision text DEFAULT 'listing', high_water text DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    guard    freshness.guards := freshness_internal.guard_of(target);
    columns  name[] := guard.key || guard.version || guard.epoch || guard.source_column
        || ARRAY(SELECT jsonb_array_elements_text(f.value)::name FROM jsonb_each(guard.fields) f);
    version_type text := (SELECT c.type FROM freshness_internal.column_types(target, ARRAY[guard.version]) c);
    stream   name[] := array_remove(ARRAY[guard.source_column, guard.epoch], NULL);  -- within which versions are ordered
    stored   record := freshness_internal.stored_row(target);
    readings jsonb[];
    gone     boolean[];
    samples  jsonb;
BEGIN
    SELECT array_agg(r.reading ORDER BY r.number), array_agg(r.is_gone ORDER BY r.number) INTO readings, gone
    FROM freshness_internal.audit_readings(target, rows) r;
    at := freshness_internal.instant(at, clock_timestamp());
    IF high_water IS NULL AND freshness_internal.has_high_water(target) THEN
        high_water := 'stored';
    END IF;

    EXECUTE format($query$
        WITH mark AS MATERIALIZED (
            SELECT jsonb_object_agg(stream, version) AS marks
            FROM (SELECT ROW(%6$s)::text AS stream, max(t.%4$I) AS version FROM %1$s t GROUP BY 1) m),
        pair AS MATERIALIZED (
            SELECT e.place, e.reading, to_jsonb(t.*) AS stored, to_jsonb(r.*) AS fresh, c.key AS field_class, c.value AS columns,
                   freshness.assess_row(t.*, c.key, $3, coalesce(e.reading #>> '{_audit,tier}', 'warm'),
                                        (e.reading #>> '{_audit,rate}')::float8, at => $4) AS assessment,
                   e.gone, %9$s AS is_live, %10$s AS observed_at, %7$s,
                   t.%4$I AS cached_version, r.%4$I AS true_version, ROW(%8$s)::text AS stream
            FROM unnest($1, $6) WITH ORDINALITY e (reading, gone, place)
            CROSS JOIN jsonb_to_record(e.reading) r (%2$s)
            LEFT JOIN %1$s t ON %3$s
            CROSS JOIN jsonb_each($2) c
            WHERE e.gone OR e.reading ?| ARRAY(SELECT jsonb_array_elements_text(c.value)))
        SELECT jsonb_agg(jsonb_build_object(
            'key', k.key, 'copy', hashtextextended(k.key::text, (extract(epoch FROM (assessment).as_of) * 1e6)::bigint),
            'source', coalesce(stored, fresh) ->> $8, 'field_class', field_class,
            'stratum', coalesce(reading #>> '{_audit,stratum}', 'other'),
            'weight', coalesce((reading #>> '{_audit,weight}')::float8, 1),
            'in_budget', (assessment).state = 'fresh', 'p_wrong', freshness_internal.audit_forecast((assessment).p_wrong, $9),
            'served', served, 'actual', actual,
            -- Finding the high water scans the table, so it waits for a wrong value.
            'finding', freshness_internal.audit_finding(
                served IS DISTINCT FROM actual,
                CASE WHEN served <> actual THEN freshness_internal.is_harmful($11, field_class, $3, stored, stored || actual) ELSE true END,
                cached_epoch, true_epoch, cached_version, true_version,
                (CASE WHEN served IS NOT DISTINCT FROM actual THEN NULL
                      -- A watermark has vouched for the row past the time of this change.
                      WHEN (assessment).as_of > observed_at AND (reading ->> $10)::timestamptz <= (assessment).as_of
                          THEN true_version::text
                      WHEN lower($5) = 'stored' THEN (SELECT marks FROM mark) ->> stream ELSE $5 END)::%5$s))
            ORDER BY place, field_class)
        FROM pair,
        LATERAL (SELECT jsonb_object_agg(k, coalesce(stored, fresh) -> k) FROM unnest($7) k) k (key),
        LATERAL (SELECT jsonb_object_agg(c, stored -> c) FILTER (WHERE stored IS NOT NULL AND is_live),
                        jsonb_object_agg(c, fresh -> c) FILTER (WHERE NOT gone)
                 FROM jsonb_array_elements_text(columns) c WHERE gone OR reading ? c) v (served, actual)
        $query$,
        target,
        (SELECT string_agg(format('%I %s', c.name, c.type), ', ') FROM freshness_internal.column_types(target, columns) c),
        (SELECT string_agg(format('t.%1$I::%2$s = r.%1$I', c.name, c.type), ' AND ') FROM freshness_internal.column_types(target, guard.key) c),
        guard.version, version_type, (SELECT string_agg(format('t.%I', c), ', ') FROM unnest(stream) c),
        coalesce((SELECT format('t.%1$I::%2$s AS cached_epoch, r.%1$I AS true_epoch', c.name, c.type)
                  FROM freshness_internal.column_types(target, ARRAY[guard.epoch]) c), '0 AS cached_epoch, 0 AS true_epoch'),
        (SELECT string_agg(format('coalesce(t.%1$I, r.%1$I)', c), ', ') FROM unnest(stream) c),
        stored.is_live, stored.observed_at)
    INTO samples
    USING readings, guard.fields, coalesce(decision, 'listing'), at, high_water, gone, guard.key::text[], guard.source_column::text,
          (SELECT d.tolerance FROM freshness.decisions d WHERE d.name = freshness_internal.fold_name(coalesce(decision, 'listing'))),
          CASE WHEN guard.time_zone IS NULL THEN guard.source_as_of::text END, target;

    PERFORM freshness.store_audit(target, samples, at);
    RETURN QUERY SELECT * FROM jsonb_to_recordset(samples)
        s (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb);
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.audit_samples(since timestamptz, until timestamptz) RETURNS SETOF freshness.audit_entry
LANGUAGE sql STABLE PARALLEL SAFE ROWS 5000
BEGIN ATOMIC
    SELECT DISTINCT ON (copy, guard_id, field_class, stratum, in_budget)
           guard_id, at, copy, p_wrong,
           least(sum(weight) OVER (PARTITION BY copy, guard_id, field_class, stratum, in_budget), 1e15),
           finding, in_budget, source, field_class, stratum, key, served, actual, id
    FROM freshness.audit_entry
    WHERE at > since AND at <= until
    ORDER BY copy, guard_id, field_class, stratum, in_budget, at DESC, finding DESC;
END;
CREATE OR REPLACE FUNCTION freshness.drift_report_at(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (target regclass, source text, field_class text, stratum text, samples bigint, in_budget_samples bigint,
               drift_rate float8, low float8, high float8, expected float8, exceeds boolean, loss_rate float8,
               transform_rate float8, summary freshness.drift_summary, wrong_rate float8, weight float8)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := freshness_internal.instant(at, statement_timestamp());
    since timestamptz := until - freshness_internal.duration(coalesce(period, '7 days'), 'period');
BEGIN
    RETURN QUERY
    SELECT g.target, nullif(a.source, '') COLLATE "default", a.field_class COLLATE "default", a.stratum COLLATE "default",
           freshness.samples(a.summary), freshness.in_budget_samples(a.summary), freshness.drift_rate(a.summary),
           b.low, b.high, freshness.expected_drift(a.summary), freshness.drift_exceeds(a.summary),
           freshness.loss_rate(a.summary), freshness.transform_rate(a.summary), a.summary, a.wrong / nullif(a.weight, 0), a.weight
    FROM (SELECT s.guard_id, s.source, s.field_class, s.stratum,
                 freshness.drift_agg(s.finding, s.in_budget, s.p_wrong, s.weight) AS summary,
                 -- A snapshot files only the values that it found wrong, so those are no sample.
                 coalesce(sum(s.weight) FILTER (WHERE s.stratum <> 'snapshot'), 0) AS weight,
                 coalesce(sum(s.weight) FILTER (WHERE s.finding <> 'correct'), 0) AS wrong
          FROM freshness_internal.audit_samples(since, until) s GROUP BY 1, 2, 3, 4) a
    JOIN freshness.guards g USING (guard_id), LATERAL freshness.drift_bounds(a.summary) b
    ORDER BY g.target::text, 2, 3, array_position('{hot,warm,recent,cold}', a.stratum), 4;
END
$$;
CREATE OR REPLACE VIEW freshness.drift_report AS
SELECT target, source, field_class, stratum, samples, in_budget_samples, drift_rate, low, high, expected, exceeds, loss_rate,
       transform_rate, summary, wrong_rate, weight
FROM freshness.drift_report_at();
COMMENT ON VIEW freshness.drift_report IS 'how often audited values were wrong, inside their budget and at any age, over the last 7 days, by stratum';
CREATE OR REPLACE FUNCTION freshness_internal.check_drift(starts timestamptz[], summaries freshness.drift_summary[])
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_drift_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_drift IS 'internal: the latest audits, given newest first, if they are above their forecast';
CREATE OR REPLACE FUNCTION freshness_internal.check_findings(
    starts timestamptz[], ends timestamptz[], samples bigint[], losses bigint[], transforms bigint[])
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_findings_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_findings IS 'internal: the losses and transforms that the latest audits found';
CREATE OR REPLACE FUNCTION freshness_internal.audit_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    -- Two days, so that a daily audit that runs late does not clear its own alarm. Weights would only blunt the test
    -- of whether the model holds.
    WITH slot AS (
        SELECT s.guard_id, s.source, s.field_class, s.stratum, min(s.at) AS first, max(s.at) AS last,
               freshness.drift_agg(s.finding, s.in_budget, s.p_wrong, 1) AS summary, count(*) AS samples,
               count(*) FILTER (WHERE s.finding = 'loss') AS losses, count(*) FILTER (WHERE s.finding = 'transform') AS transforms
        FROM freshness_internal.audit_samples($1 - interval '48 hours', $1) s
        GROUP BY 1, 2, 3, 4, freshness_internal.slot_of(s.at))
    SELECT c.alarm, a.guard_id, a.source, a.field_class || ', ' || a.stratum, c.since, c.problem
    FROM (SELECT guard_id, source, field_class, stratum,
                 array_agg(first ORDER BY first DESC) AS starts, array_agg(summary ORDER BY first DESC) AS summaries
          FROM slot GROUP BY 1, 2, 3, 4) a,
    LATERAL freshness_internal.check_drift(a.starts, a.summaries) c
    UNION ALL
    SELECT c.alarm, a.guard_id, a.source, a.field_class, c.since, c.problem
    FROM (SELECT guard_id, source, field_class, array_agg(first) AS starts, array_agg(last) AS ends,
                 array_agg(samples) AS samples, array_agg(losses) AS losses, array_agg(transforms) AS transforms
          FROM slot GROUP BY 1, 2, 3) a,
    LATERAL freshness_internal.check_findings(a.starts, a.ends, a.samples, a.losses, a.transforms) c
$$;
REVOKE ALL ON FUNCTION freshness_internal.check_drift, freshness_internal.check_findings FROM PUBLIC;
CREATE TYPE freshness_internal.known_feed AS (
    guard_id      bigint,
    target        regclass,
    source        text COLLATE "C",  -- '' for none
    first_seen    timestamptz,
    unpacked_from timestamptz,
    pending       freshness.feed_slot[]  -- its writes since the last maintain
);
COMMENT ON TYPE freshness_internal.known_feed IS 'internal: a feed, with what is not yet rolled up';
CREATE OR REPLACE FUNCTION freshness_internal.known_feeds(until timestamptz) RETURNS SETOF freshness_internal.known_feed
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 10000 ROWS 100
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    WITH watched AS MATERIALIZED (
        SELECT k.guard_id, k.target FROM freshness.guard_claim k
        WHERE k.target IN (SELECT t.tgrelid FROM pg_trigger t WHERE t.tgfoid = 'freshness.guard_row'::regproc)
          AND NOT freshness_internal.is_distributed(k.target)),
    feed AS MATERIALIZED (
        SELECT guard_id, source, least(f.first_seen, p.first_seen) AS first_seen, f.unpacked_from, p.slots
        FROM freshness.feed f FULL JOIN (
            SELECT p.guard_id, p.source, min(p.slot) AS first_seen, array_agg(ROW(p.*)::freshness.feed_slot) AS slots
            FROM freshness_internal.pending_slots p WHERE p.slot <= until GROUP BY 1, 2) p USING (guard_id, source)),
    bare AS MATERIALIZED (
        SELECT w.guard_id FROM watched w EXCEPT SELECT f.guard_id FROM feed f
        EXCEPT SELECT o.guard_id FROM freshness.forgotten_feed o)
    SELECT f.guard_id, w.target, f.source, f.first_seen, coalesce(f.unpacked_from, 'infinity'), f.slots
    FROM feed f JOIN watched w USING (guard_id) WHERE f.first_seen <= until
    UNION ALL
    SELECT g.guard_id, g.target, '', g.since, 'infinity', NULL
    FROM freshness.guards g WHERE EXISTS (TABLE bare) AND g.guard_id IN (TABLE bare) AND g.since <= until;
END
$$;
COMMENT ON FUNCTION freshness_internal.known_feeds IS 'internal: the feeds that had been seen by a time';
CREATE OR REPLACE FUNCTION freshness_internal.slots_of(guard_id bigint, source text, pending freshness.feed_slot[], since timestamptz, until timestamptz)
RETURNS SETOF freshness.feed_slot
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT * FROM freshness.feed_slot s WHERE s.guard_id = $1 AND s.source = $2 COLLATE "C" AND s.slot BETWEEN since AND until
    UNION ALL
    SELECT * FROM unnest(pending) s WHERE s.slot BETWEEN since AND until;
END;
CREATE OR REPLACE FUNCTION freshness_internal.level_slots(feed freshness_internal.known_feed, alarm text, since timestamptz, until timestamptz)
RETURNS TABLE (slot timestamptz, part float8, whole float8)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT s.slot, CASE alarm WHEN 'pipeline_lag' THEN s.lag WHEN 'clamps' THEN s.clamped ELSE s.dropped END,
           CASE alarm WHEN 'pipeline_lag' THEN s.lagged ELSE s.writes END
    FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, since, until) s;
END;
COMMENT ON FUNCTION freshness_internal.level_slots IS 'internal: the two totals in each slot whose ratio an alarm watches';
CREATE OR REPLACE FUNCTION freshness_internal.evidence_weeks() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN 8;
COMMENT ON FUNCTION freshness_internal.evidence_weeks IS 'internal: how many earlier weeks with changes a feed is judged by';
CREATE OR REPLACE FUNCTION freshness_internal.feed_history(feed freshness_internal.known_feed, since timestamptz, until timestamptz)
RETURNS TABLE (since timestamptz, until timestamptz, first_seen timestamptz, last_change timestamptz, weeks bytea[],
               unpacked_from timestamptz, slots timestamptz[], changed float8[], idle_slots timestamptz[],
               episodes timestamptz[])
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT $2, $3, (feed).first_seen, c.last_change, coalesce(w.weeks, '{}'), (feed).unpacked_from,
           coalesce(r.slots, '{}'), coalesce(r.changed, '{}'),
           -- The first of the slots since the last change that had writes: they may be loads that changed nothing.
           CASE WHEN c.last_change < $3 - interval '20 hours' THEN ARRAY(
               SELECT s.slot FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, c.last_change, $3) s
               ORDER BY 1 LIMIT 100) ELSE '{}' END,
           e.episodes
    FROM freshness_internal.episodes('silence', (feed).guard_id, (feed).source, '', $3) e,
    LATERAL (
        SELECT array_agg(w.changes), max(CASE WHEN freshness_internal.slot_of(w.last_change) <= $3 THEN w.last_change ELSE (
            SELECT max(s.last_change) FROM freshness.feed_slot s
            WHERE s.guard_id = (feed).guard_id AND s.source = (feed).source AND s.slot BETWEEN w.week AND $3) END)
        FROM (SELECT * FROM freshness.feed_week w
              WHERE w.guard_id = (feed).guard_id AND w.source = (feed).source AND w.week <= $3 ORDER BY w.week DESC
              LIMIT freshness_internal.evidence_weeks() + ceil(date_part('epoch', $3 - least($2, e.open_since)) / 604800)) w
    ) w (weeks, last_change),
    LATERAL (
        SELECT array_agg(s.slot), array_agg(s.changed), max(s.last_change)
        FROM (SELECT * FROM freshness_internal.slots_of((feed).guard_id, (feed).source, NULL, (feed).unpacked_from, $3)
              UNION ALL
              SELECT * FROM unnest((feed).pending) p WHERE p.slot <= $3) s
        WHERE s.changed > 0
    ) r (slots, changed, last_change),
    LATERAL (SELECT greatest(w.last_change, r.last_change)) c (last_change);
END;
COMMENT ON FUNCTION freshness_internal.feed_history IS 'internal: a feed''s changes by slot, with the baseline for a period';
CREATE OR REPLACE FUNCTION freshness_internal.feed_day(feed freshness_internal.known_feed, at timestamptz)
RETURNS TABLE (writes float8, changed float8, confirmed float8, dropped float8, clamped float8, lag float8)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT coalesce(sum(s.writes), 0), coalesce(sum(s.changed), 0), coalesce(sum(s.confirmed), 0),
           coalesce(sum(s.dropped), 0), coalesce(sum(s.clamped), 0), sum(s.lag) / nullif(sum(s.lagged), 0)
    FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, freshness_internal.slot_of(at) - interval '24 hours', at) s;
END;
COMMENT ON FUNCTION freshness_internal.feed_day IS 'internal: a feed''s writes in the last day, and their mean lag';
CREATE OR REPLACE FUNCTION freshness_internal.last_checked(at timestamptz) RETURNS TABLE (checked_at timestamptz)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT max(m.at) FROM freshness.maintenance_run m WHERE m.at <= $1 AND m.noted_alarms;
END;
COMMENT ON FUNCTION freshness_internal.last_checked IS 'internal: when maintain last recorded the alarms, as of a time';
CREATE OR REPLACE FUNCTION freshness.silence(seen bigint, history bigint[], confidence float8 DEFAULT 0.999,
                                  OUT expected float8, OUT floor bigint, OUT silent boolean)
AS 'MODULE_PATHNAME', 'silence_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
CREATE OR REPLACE FUNCTION freshness_internal.judge_feed(
    feed record, checked_at timestamptz,
    OUT state text, OUT window_start timestamptz, OUT seen float8, OUT expected float8, OUT floor float8, OUT usual_day float8)
AS 'MODULE_PATHNAME', 'judge_feed_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION freshness_internal.judge_feed IS 'internal: a feed''s latest changes against those of like times';
CREATE OR REPLACE FUNCTION freshness_internal.check_feed(feed record, confirmed float8, changed float8, checked_at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_feed_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_feed IS 'internal: a feed''s silence, or its day of confirmations and no change';
CREATE OR REPLACE FUNCTION freshness_internal.feed_hours(feed record)
RETURNS TABLE (hour timestamptz, seen float8, usual float8)
AS 'MODULE_PATHNAME', 'feed_hours_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.feed_hours IS 'internal: a feed''s changes in each hour, beside those of like hours';
CREATE OR REPLACE FUNCTION freshness_internal.passed_silences(feed record, checked_at timestamptz)
RETURNS TABLE (since timestamptz, raised_at timestamptz, cleared_at timestamptz, problem text)
AS 'MODULE_PATHNAME', 'passed_silences_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.passed_silences IS 'internal: a feed''s silences that have come and gone since the last check';
CREATE OR REPLACE FUNCTION freshness_internal.mean_lag(seconds float8) RETURNS interval
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN make_interval(secs => least(greatest(seconds, 0), 1e12));
CREATE TYPE freshness_internal.health AS (
    state text, last_change timestamptz, window_start timestamptz, seen bigint, expected bigint, floor bigint, writes bigint,
    changes bigint, usual_changes bigint, confirmed bigint, dropped bigint, clamped bigint, lag interval
);
COMMENT ON TYPE freshness_internal.health IS 'internal: what feed_health says of a feed';
CREATE OR REPLACE FUNCTION freshness_internal.health_of(feed freshness_internal.known_feed, at timestamptz) RETURNS freshness_internal.health
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10000
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now timestamptz := freshness_internal.instant(at, NULL);
    health freshness_internal.health;
BEGIN
    SELECT j.state, h.last_change, j.window_start, j.seen, j.expected, j.floor,
           d.writes, d.changed, j.usual_day, d.confirmed, d.dropped, d.clamped, freshness_internal.mean_lag(d.lag) INTO health
    FROM freshness_internal.last_checked(now) m, freshness_internal.feed_history(feed, now, now) h,
    LATERAL freshness_internal.judge_feed(h, m.checked_at) j, freshness_internal.feed_day(feed, now) d;
    RETURN health;
END
$$;
COMMENT ON FUNCTION freshness_internal.health_of IS 'internal: one feed''s health';
CREATE OR REPLACE FUNCTION freshness_internal.hours_of(feed freshness_internal.known_feed, at timestamptz, period interval)
RETURNS TABLE (hour timestamptz, changes bigint, usual bigint)
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10000 ROWS 100
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    until timestamptz := date_trunc('hour', freshness_internal.instant(at, NULL), 'UTC');
    since timestamptz := date_trunc('hour', until - freshness_internal.duration(period, 'period'), 'UTC');
BEGIN
    RETURN QUERY SELECT l.hour, l.seen::bigint, l.usual::bigint
    FROM freshness_internal.feed_history(feed, since, until) h, LATERAL freshness_internal.feed_hours(h) l;
END
$$;
COMMENT ON FUNCTION freshness_internal.hours_of IS 'internal: one feed''s rhythm';
CREATE OR REPLACE FUNCTION freshness_internal.watched_feeds(at timestamptz) RETURNS SETOF freshness_internal.known_feed
AS 'MODULE_PATHNAME', 'watched_feeds_wrapper' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 1000 ROWS 10;
COMMENT ON FUNCTION freshness_internal.watched_feeds IS 'internal: known_feeds, for a role that may call feed_health_at';
CREATE OR REPLACE FUNCTION freshness_internal.watched_health(feed freshness_internal.known_feed, at timestamptz)
RETURNS SETOF freshness_internal.health
AS 'MODULE_PATHNAME', 'watched_health_wrapper' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 1000 ROWS 1;
COMMENT ON FUNCTION freshness_internal.watched_health IS 'internal: health_of, for a role that may call feed_health_at';
CREATE OR REPLACE FUNCTION freshness_internal.watched_hours(feed freshness_internal.known_feed, at timestamptz, period interval)
RETURNS TABLE (hour timestamptz, changes bigint, usual bigint)
AS 'MODULE_PATHNAME', 'watched_hours_wrapper' LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 1000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.watched_hours IS 'internal: hours_of, for a role that may call feed_rhythm';
CREATE OR REPLACE FUNCTION freshness.feed_health_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (target regclass, source text, state text, last_change timestamptz, window_start timestamptz, seen bigint,
               expected bigint, floor bigint, writes bigint, changes bigint, usual_changes bigint, confirmed bigint,
               dropped bigint, clamped bigint, lag interval)
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 10
BEGIN ATOMIC
    SELECT f.target, nullif(f.source, '') COLLATE "default", h.*
    FROM freshness_internal.watched_feeds(freshness_internal.instant(at, statement_timestamp())) f,
    LATERAL freshness_internal.watched_health(f, coalesce(at, statement_timestamp())) h
    ORDER BY h.state <> 'silent', f.target::text, f.source;
END;
CREATE OR REPLACE VIEW freshness_internal.feed_promises WITH (security_barrier) AS
SELECT k.target, b.source, max(b.wrong_over_promised) AS wrong_over_promised
FROM freshness.learnt_bucket b JOIN freshness.guard_claim k USING (guard_id)
WHERE has_function_privilege('freshness.feed_health_at(pg_catalog.timestamptz)', 'EXECUTE') GROUP BY 1, 2;
COMMENT ON VIEW freshness_internal.feed_promises IS 'internal: how each feed''s worst field class has kept its promises';
GRANT SELECT ON freshness_internal.feed_promises TO PUBLIC;
CREATE OR REPLACE VIEW freshness.feed_health AS
SELECT h.*, (SELECT p.wrong_over_promised FROM freshness_internal.feed_promises p
             WHERE p.target = h.target AND p.source = coalesce(h.source, '')) AS wrong_over_promised
FROM freshness.feed_health_at() h;
CREATE OR REPLACE FUNCTION freshness.feed_rhythm(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (target regclass, source text, hour timestamptz, changes bigint, usual bigint)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 1000 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    at := freshness_internal.instant(at, statement_timestamp());
    period := freshness_internal.duration(coalesce(period, '7 days'), 'period');
    RETURN QUERY SELECT f.target, nullif(f.source, '') COLLATE "default", l.*
    FROM freshness_internal.known_feeds(at) f, LATERAL freshness_internal.hours_of(f, at, period) l;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.symptoms_of(feed freshness_internal.known_feed, checked_at timestamptz, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT c.* FROM freshness_internal.feed_history(feed, at, at) h
    -- The last day's counts matter only if it had no change.
    LEFT JOIN LATERAL (SELECT * FROM freshness_internal.feed_day(feed, at)
                       WHERE (h.last_change > at - interval '24 hours') IS NOT TRUE OFFSET 0) d ON true,
    LATERAL freshness_internal.check_feed(h, coalesce(d.confirmed, 0), coalesce(d.changed, 0), checked_at) c
    UNION ALL
    -- Only a feed that is past the harmless level, and then past that of the last days, has its history read.
    SELECT c.* FROM (
        SELECT p.alarm, e.* FROM (
            SELECT k.*
            FROM (SELECT sum(s.writes), sum(s.dropped), sum(s.clamped), sum(s.lagged), sum(s.lag)
                  FROM freshness_internal.slots_of((feed).guard_id, (feed).source, (feed).pending, freshness_internal.slot_of(at) - interval '1 hour', at) s
                 ) s (writes, dropped, clamped, lagged, lag),
            LATERAL (VALUES ('stale_writes', s.dropped, s.writes), ('clamps', s.clamped, s.writes),
                            ('pipeline_lag', s.lag, s.lagged)) k (alarm, part, whole)
            WHERE freshness_internal.level_is_suspect(k.alarm, k.part, k.whole, '{}', '{}', at) OFFSET 0) p,
        LATERAL freshness_internal.episodes(p.alarm, (feed).guard_id, (feed).source, '', at) e
        WHERE freshness_internal.level_is_suspect(p.alarm, p.part, p.whole, ARRAY(
            SELECT l.level FROM freshness_internal.like_hours(at) d, LATERAL (
                SELECT sum(s.part) / sum(s.whole) FROM freshness_internal.level_slots(feed, p.alarm, d.first, d.last) s
                HAVING sum(s.whole) > 0) l (level)), e.episodes, at) OFFSET 0) p,
    LATERAL (SELECT array_agg(s.slot), array_agg(s.part), array_agg(s.whole)
             FROM freshness_internal.level_slots(feed, p.alarm, freshness_internal.baseline_start(at, p.open_since), at) s
            ) h (slots, parts, wholes),
    LATERAL freshness_internal.check_level(p.alarm, h.slots, h.parts, h.wholes, p.episodes, at) c;
END;
COMMENT ON FUNCTION freshness_internal.symptoms_of IS 'internal: the checks on a feed''s silence, 304s, stale writes, clamps and lag';
CREATE OR REPLACE FUNCTION freshness_internal.feed_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.alarm, f.guard_id, f.source, '', c.since, c.problem
    FROM freshness_internal.last_checked(at) m, freshness_internal.known_feeds(at) f,
    LATERAL freshness_internal.symptoms_of(f, m.checked_at, at) c
$$;
COMMENT ON FUNCTION freshness_internal.feed_symptoms IS 'internal: the checks on every feed';
REVOKE ALL ON FUNCTION freshness_internal.judge_feed, freshness_internal.check_feed, freshness_internal.feed_hours,
    freshness_internal.passed_silences FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.check_source(source record, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_source_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_source IS 'internal: what is wrong with a source, given the row that queue_symptoms gathers';
CREATE OR REPLACE FUNCTION freshness_internal.queue_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH facts AS MATERIALIZED (
        SELECT s.*, q.set_at, g.refilled_at, g.claimed_at, g.claimed_today, g.lapsed_at,
               -- An answer that the gate has yet to hear of ends a run of lapses.
               CASE WHEN NOT EXISTS (SELECT FROM freshness.queue_report r WHERE r.source_id = q.source_id AND r.answers > 0)
                    THEN g.lapsed_since END AS lapsed_since,
               greatest(1, (SELECT max(value::float8) FROM jsonb_each(q.costs))) AS cost,
               freshness_internal.oldest_due(q.source_id, $1) AS due_at,
               (SELECT open_since FROM freshness_internal.episodes('workers_stopped', NULL, freshness_internal.source_key(q.name), '', $1)) AS stopped_since
        FROM freshness.sources s JOIN freshness.queue_source q ON q.name = s.source JOIN freshness.queue_gate g USING (source_id))
    SELECT c.alarm, NULL::bigint, freshness_internal.source_key(f.source), '', c.since, c.problem
    FROM facts f, LATERAL freshness_internal.check_source(f, at) c
$$;
COMMENT ON FUNCTION freshness_internal.queue_symptoms IS 'internal: the checks on breakers, pauses, allowances, 304s, workers and leases';
CREATE OR REPLACE FUNCTION freshness_internal.check_endpoint(endpoint record, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_endpoint_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_endpoint IS 'internal: what is wrong with a feed''s endpoints, given the row that endpoint_symptoms gathers';
CREATE OR REPLACE FUNCTION freshness_internal.endpoint_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH facts AS MATERIALIZED (
        SELECT guard_id, freshness_internal.source_key(source_value) AS source, sum(failing)::bigint AS failing,
               min(failing_since) AS failing_since, max(failures) AS failures, max(last_failure_at) AS last_failure_at,
               min(problem) AS problem
        FROM freshness_internal.endpoint_states GROUP BY 1, 2)
    SELECT c.alarm, f.guard_id, f.source, '', c.since, c.problem FROM facts f, LATERAL freshness_internal.check_endpoint(f, at) c
$$;
COMMENT ON FUNCTION freshness_internal.endpoint_symptoms IS 'internal: the checks on endpoints, and on the answers that they refuse';
REVOKE ALL ON FUNCTION freshness_internal.check_source, freshness_internal.check_endpoint FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.promoted_snapshots(guard_id bigint, source text, since timestamptz, until timestamptz, most integer)
RETURNS SETOF freshness.snapshot_entry
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    (SELECT * FROM freshness.snapshot_entry e
     WHERE e.guard_id = $1 AND e.source = $2 COLLATE "default" AND e.at BETWEEN since AND until AND e.refusal IS NULL
     ORDER BY e.at DESC LIMIT most)
    UNION ALL
    (SELECT * FROM freshness.snapshot_entry e
     WHERE e.guard_id = $1 AND e.source IS NULL AND $2 = '' AND e.at BETWEEN since AND until AND e.refusal IS NULL
     ORDER BY e.source DESC, e.at DESC LIMIT most);
END;
CREATE OR REPLACE FUNCTION freshness_internal.snapshots_around(guard_id bigint, source text, instant timestamptz)
RETURNS TABLE (before timestamptz, after timestamptz)
LANGUAGE sql STABLE STRICT PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    SELECT (SELECT max(p.at) FROM freshness_internal.promoted_snapshots($1, $2, '-infinity', instant - interval '1 microsecond', 1) p),
           coalesce((SELECT e.at FROM freshness.snapshot_entry e
                     WHERE e.guard_id = $1 AND e.source = $2 COLLATE "default" AND e.at >= instant AND e.refusal IS NULL
                     ORDER BY e.at LIMIT 1),
                    (SELECT e.at FROM freshness.snapshot_entry e
                     WHERE e.guard_id = $1 AND e.source IS NULL AND $2 = '' AND e.at >= instant AND e.refusal IS NULL
                     ORDER BY e.source, e.at LIMIT 1));
END;
COMMENT ON FUNCTION freshness_internal.snapshots_around IS 'internal: a feed''s last promoted snapshot before an instant, and its next';
CREATE OR REPLACE FUNCTION freshness_internal.snapshot_last_week(times timestamptz[], at timestamptz) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snapshot_last_week_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.snapshot_last_week IS 'internal: if a snapshot is late, an instant that the same pause would have held last week';
CREATE OR REPLACE FUNCTION freshness_internal.check_snapshots(
    times timestamptz[], rows bigint, live_rows bigint, paused_at timestamptz, resumed_at timestamptz, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_snapshots_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_snapshots IS 'internal: a feed''s latest snapshot, if it is round or the next is overdue';
CREATE OR REPLACE FUNCTION freshness_internal.snapshot_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH feed AS (
        SELECT h.guard_id, h.source, s.*
        FROM freshness.snapshot_horizon h
        LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (h.guard_id, freshness_internal.source_key(h.source)),
        LATERAL (SELECT array_agg(p.at ORDER BY p.at DESC), (array_agg(p.rows ORDER BY p.at DESC))[1],
                        (array_agg(p.live_rows ORDER BY p.at DESC))[1]
                 FROM freshness_internal.promoted_snapshots(h.guard_id, h.source, '-infinity', $1, 21) p
                 WHERE p.at > coalesce(o.last_snapshot, '-infinity')) s (times, rows, live_rows)
        WHERE s.times IS NOT NULL)
    SELECT 'snapshot_refused', r.guard_id, freshness_internal.source_key(r.source), '', min(r.at),
           'The latest snapshot was refused: ' || rtrim((array_agg(r.refusal ORDER BY r.at DESC))[1], '.') || '.'
    FROM freshness.snapshot_entry r LEFT JOIN feed f ON (f.guard_id, f.source) = (r.guard_id, coalesce(r.source, ''))
    LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (r.guard_id, freshness_internal.source_key(r.source))
    WHERE r.refusal IS NOT NULL AND r.at <= $1 AND r.at > greatest(f.times[1], o.last_snapshot, '-infinity')
    GROUP BY 2, 3
    UNION ALL
    SELECT c.alarm, f.guard_id, freshness_internal.source_key(f.source), '', c.since, c.problem
    FROM feed f, LATERAL freshness_internal.snapshot_last_week(f.times, $1) last_week
    LEFT JOIN LATERAL freshness_internal.snapshots_around(f.guard_id, f.source, last_week) w ON true,
    LATERAL freshness_internal.check_snapshots(f.times, f.rows, f.live_rows, w.before, w.after, $1) c
    -- The queue keeps no timetable for a listing, and has its own alarms.
    WHERE c.alarm <> 'snapshot_overdue'
       OR NOT EXISTS (SELECT FROM freshness.endpoint e WHERE (e.guard_id, e.source_value, e.key_columns) = (f.guard_id, f.source, '{}'))
$$;
REVOKE ALL ON FUNCTION freshness_internal.snapshot_last_week, freshness_internal.check_snapshots FROM PUBLIC;
CREATE OR REPLACE VIEW freshness.alarm_kinds (alarm, severity, owner, advice) AS VALUES
    ('silence', 'critical', 'source',
     'Check the consumer''s cursor, credentials and filters, then ask the source. Load a snapshot to catch up.'),
    ('drift', 'critical', 'policy',
     'If the feed is silent, mend that first. Else values move faster than the class''s rate: raise it, or declare a surge.'),
    ('loss', 'critical', 'pipeline',
     'Find where messages are dropped; freshness.audit_log has the keys. Replay them or load a snapshot.'),
    ('transform', 'critical', 'pipeline',
     'Compare served and actual in freshness.audit_log, and mend the mapping. Polling faster will not help.'),
    ('broken_guard', 'critical', 'database', 'Apply the fix that freshness.check_guards() gives.'),
    ('snapshot_refused', 'critical', 'source',
     'Check that the file is whole and current. If the change is real, promote it with a larger max_change.'),
    ('breaker_open', 'critical', 'source',
     'Check the source''s status and your credentials. The breaker closes by itself when a probe succeeds.'),
    ('source_paused', 'critical', 'source',
     'Check whether your quota is spent or shared, and lower the allowance to fit it. If the pause is a mistake, call reset_source.'),
    ('requests_failing', 'critical', 'pipeline',
     'Read the error and the body in freshness.failed_requests. Mend the endpoint''s paths or the table''s columns, or ask the source.'),
    ('broken_endpoint', 'critical', 'database', 'Read the problem in freshness.endpoints, and call set_endpoint again.'),
    ('workers_stopped', 'critical', 'pipeline',
     'Check that the source''s workers are running, can connect, and commit their claims.'),
    ('leases_lapsing', 'critical', 'pipeline',
     'Check that the workers call complete and commit. If the source is slow, claim fewer items or ask for a longer lease.'),
    ('maintenance', 'critical', 'database',
     'Run SELECT * FROM freshness.maintain() every five minutes from cron or pg_cron, and read what it returns.'),
    ('watermark_stalled', 'critical', 'pipeline',
     'Check that the consumer is running and calls set_watermark. If the feed is retired, call forget_feed.'),
    ('budget_violations', 'warning', 'pipeline',
     'Refresh what is read more often: check the workers and the allowance. Or loosen the budget.'),
    ('open_gap', 'warning', 'pipeline', 'Replay the ranges in freshness.stream_gaps, or load a snapshot. If no watermark names the stream, then call forget_stream.'),
    ('pipeline_lag', 'warning', 'pipeline', 'Look for a backlog between the source and the table; add consumers.'),
    ('stale_writes', 'warning', 'pipeline',
     'Look for a consumer that lags or replays, or for a version reset. See freshness.write_stats and rejected_writes.'),
    ('clamps', 'warning', 'source', 'Check the source''s clock, and the time zone in which its times are read.'),
    ('only_304s', 'warning', 'source', 'Fetch a few items without validators, and see whether the content has moved.'),
    ('round_snapshot', 'warning', 'pipeline', 'Check whether a page size or an export limit cut the snapshot short.'),
    ('snapshot_overdue', 'warning', 'pipeline', 'Check the job that fetches and promotes the snapshot.'),
    ('unwatched', 'warning', 'database', 'Watch last_write in freshness.write_stats yourself, then mute this alarm.'),
    ('allowance', 'warning', 'policy', 'Get a larger allowance, track fewer items, or lengthen max_interval.');
CREATE OR REPLACE FUNCTION freshness_internal.check_stream(opened_at timestamptz[], first_missing bigint[], last_missing bigint[], at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_stream_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_stream IS 'internal: a stream''s gaps, if they have been open too long';
CREATE OR REPLACE FUNCTION freshness_internal.check_watermark(as_of timestamptz, advanced_at timestamptz, longest_pause interval, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_watermark_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_watermark IS 'internal: a feed''s watermark, if it has stopped advancing';
REVOKE ALL ON FUNCTION freshness_internal.check_watermark FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.check_maintenance(facts record, at timestamptz)
RETURNS TABLE (alarm text, since timestamptz, problem text)
AS 'MODULE_PATHNAME', 'check_maintenance_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500 ROWS 1;
COMMENT ON FUNCTION freshness_internal.check_maintenance IS 'internal: the last run of maintain, if it failed, fell behind or was too long ago';
CREATE OR REPLACE FUNCTION freshness_internal.alarm_is_routine(alarm text, is_of_feed boolean, since timestamptz, episodes timestamptz[], at timestamptz)
RETURNS boolean
AS 'MODULE_PATHNAME', 'alarm_is_routine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.alarm_is_routine IS 'internal: whether a symptom is one that comes every week, and is not shown';
CREATE OR REPLACE FUNCTION freshness_internal.alarm_owner(alarm text, usual text, feed_is_silent boolean) RETURNS text
AS 'MODULE_PATHNAME', 'alarm_owner_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.alarm_owner IS 'internal: whose problem a symptom is';
CREATE OR REPLACE FUNCTION freshness_internal.standing_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.alarm, NULL::bigint, s.stream, '', c.since, c.problem
    FROM (SELECT freshness_internal.source_key(stream), array_agg(opened_at), array_agg(first_missing), array_agg(last_missing)
          FROM freshness.stream_gap GROUP BY 1) s (stream, opened_at, first_missing, last_missing),
    LATERAL freshness_internal.check_stream(s.opened_at, s.first_missing, s.last_missing, at) c
    UNION ALL
    SELECT c.alarm, w.guard_id, freshness_internal.source_key(w.source), '', c.since, c.problem
    FROM freshness.watermark w, LATERAL freshness_internal.check_watermark(w.as_of, w.advanced_at, w.longest_pause, at) c
    UNION ALL
    SELECT 'unwatched', guard_id, '', '', least(since, at), 'No alarm judges the feeds of a table that Citus distributes.'
    FROM freshness.guards WHERE freshness_internal.is_distributed(target)
    UNION ALL
    SELECT 'broken_guard', g.guard_id, '', CASE WHEN g.guard_id IS NULL THEN c.target::text ELSE '' END, at,
           string_agg(format('%s. Fix: %s', rtrim(c.problem, '.'), c.fix), ' ')
    FROM freshness.check_guards() c LEFT JOIN freshness.guards g USING (target) GROUP BY g.guard_id, c.target
$$;
CREATE OR REPLACE FUNCTION freshness_internal.maintenance_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 1000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH facts AS MATERIALIZED (
        SELECT work.needed_since, r.at AS run_at, r.problems, r.postponed, r.first_postponed, (
            SELECT min(m.at) FROM freshness.maintenance_run m WHERE m.at > coalesce((
                SELECT max(d.at) FROM freshness.maintenance_run d WHERE d.at <= r.at AND d.postponed = 0), '-infinity')) AS behind_since
        FROM (SELECT least((SELECT min(since) FROM freshness.guards), (SELECT min(set_at) FROM freshness.queue_source),
                           (SELECT e.at FROM freshness.read_entry e LIMIT 1))) work (needed_since)
        LEFT JOIN (SELECT * FROM freshness.maintenance_run m WHERE m.at <= $1 + interval '1 minute' ORDER BY m.at DESC LIMIT 1) r ON true)
    SELECT c.alarm, NULL::bigint, '', 'maintain', c.since, c.problem FROM facts f, LATERAL freshness_internal.check_maintenance(f, $1) c
$$;
COMMENT ON FUNCTION freshness_internal.maintenance_symptoms IS 'internal: the check that maintain runs, and succeeds';
CREATE OR REPLACE FUNCTION freshness_internal.other_symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 100000 ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM freshness_internal.audit_symptoms(at) UNION ALL SELECT * FROM freshness_internal.read_symptoms(at)
    UNION ALL SELECT * FROM freshness_internal.snapshot_symptoms(at) UNION ALL SELECT * FROM freshness_internal.queue_symptoms(at)
    UNION ALL SELECT * FROM freshness_internal.endpoint_symptoms(at) UNION ALL SELECT * FROM freshness_internal.standing_symptoms(at)
$$;
COMMENT ON FUNCTION freshness_internal.other_symptoms IS 'internal: the checks but for those on feeds and on maintain';
CREATE OR REPLACE FUNCTION freshness_internal.symptoms(at timestamptz) RETURNS SETOF freshness_internal.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 100000 ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT s.alarm, s.guard_id, s.source, s.part, coalesce(e.open_since, s.since), s.problem
    FROM (SELECT * FROM freshness_internal.feed_symptoms(at) UNION ALL SELECT * FROM freshness_internal.other_symptoms(at)
          UNION ALL SELECT * FROM freshness_internal.maintenance_symptoms(at)) s,
    LATERAL freshness_internal.episodes(s.alarm, s.guard_id, s.source, s.part, at) e
    WHERE s.guard_id IS NULL OR s.guard_id IN (SELECT guard_id FROM freshness.guards)
$$;
CREATE OR REPLACE FUNCTION freshness.alarms_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (alarm text, severity text, subject text, since timestamptz, problem text, owner text, advice text,
               target regclass, source text)
LANGUAGE sql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT s.alarm, k.severity, n.subject, s.since, s.problem,
           freshness_internal.alarm_owner(s.alarm, k.owner, s.is_silent), k.advice, g.target, nullif(s.source, '')
    FROM freshness_internal.instant(at, statement_timestamp()) now,
    LATERAL (SELECT *, bool_or(alarm = 'silence') OVER (PARTITION BY guard_id, source) AS is_silent FROM freshness_internal.symptoms(now)) s
    JOIN freshness.alarm_kinds k USING (alarm) LEFT JOIN freshness.guards g USING (guard_id),
    LATERAL freshness_internal.subject(g.target, s.source, s.part) n (subject)
    WHERE NOT EXISTS (SELECT FROM freshness.alarm_mute m WHERE m.alarm = s.alarm AND m.subject IN ('', n.subject) AND m.until > now)
      AND NOT freshness_internal.alarm_is_routine(s.alarm, s.guard_id IS NOT NULL, s.since, (
          SELECT episodes FROM freshness_internal.episodes(s.alarm, s.guard_id, s.source, s.part, now)), now)
    ORDER BY k.severity, s.since, s.alarm, n.subject
$$;
REVOKE ALL ON FUNCTION freshness_internal.check_stream, freshness_internal.check_maintenance,
    freshness_internal.alarm_is_routine, freshness_internal.alarm_owner FROM PUBLIC;
CREATE OR REPLACE VIEW freshness_internal.alarm_subjects AS
WITH thing (alarms, guard_id, source, part) AS (
    SELECT '{silence,stale_writes,clamps,pipeline_lag,only_304s,snapshot_refused,snapshot_overdue,round_snapshot}'::text[],
           g.guard_id, f.source, ''
    FROM freshness.guards g LEFT JOIN (
        SELECT guard_id, source FROM freshness.feed
        UNION SELECT k.guard_id, freshness_internal.source_key(w.source) FROM freshness.node_write_stats w JOIN freshness.guard_claim k USING (target)
        UNION SELECT guard_id, freshness_internal.source_key(source) FROM freshness.snapshot_entry WHERE refusal IS NOT NULL) f USING (guard_id)
    UNION ALL
    SELECT k.alarms, a.guard_id, a.source, k.part
    FROM (SELECT DISTINCT guard_id, source, field_class, stratum FROM freshness.audit_entry
          WHERE at > statement_timestamp() - interval '7 days') a,
    LATERAL (VALUES ('{drift}'::text[], a.field_class || ', ' || a.stratum), ('{loss,transform}', a.field_class)) k (alarms, part)
    UNION ALL
    SELECT DISTINCT '{budget_violations}'::text[], NULL::bigint, source, field_class || ' for ' || decision
    FROM (SELECT field_class, decision, source FROM freshness.read_slot WHERE slot > statement_timestamp() - interval '7 days'
          UNION ALL SELECT field_class, decision, source FROM freshness.read_entry) r
    UNION ALL
    SELECT '{breaker_open,source_paused,workers_stopped,leases_lapsing,allowance,only_304s}', NULL, freshness_internal.source_key(name), '' FROM freshness.queue_source
    UNION ALL
    SELECT '{requests_failing,broken_endpoint}', guard_id, freshness_internal.source_key(source_value), '' FROM freshness.endpoint
    UNION ALL
    SELECT '{open_gap}', NULL, freshness_internal.source_key(stream), '' FROM freshness.stream
    UNION ALL
    SELECT '{watermark_stalled}', guard_id, freshness_internal.source_key(source), '' FROM freshness.watermark
    UNION ALL
    SELECT '{broken_guard,unwatched}', guard_id, '', '' FROM freshness.guards
    UNION ALL
    SELECT '{maintenance}', NULL, '', 'maintain'
    UNION ALL
    SELECT DISTINCT ARRAY[alarm], guard_id, source, part FROM freshness.alarm_episode)
SELECT unnest(t.alarms) AS alarm, freshness_internal.subject(g.target, t.source, t.part) AS subject
FROM thing t LEFT JOIN freshness.guards g USING (guard_id) WHERE t.guard_id IS NULL OR g.guard_id IS NOT NULL;
CREATE OR REPLACE FUNCTION freshness.mute_alarm(alarm text, subject text DEFAULT NULL, until timestamptz DEFAULT 'infinity') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM freshness.alarm_kinds k WHERE k.alarm = lower(mute_alarm.alarm)) THEN
        RAISE EXCEPTION 'unknown alarm "%"', alarm USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(k.alarm, ', ' ORDER BY k.alarm)) FROM freshness.alarm_kinds k);
    ELSIF subject = '' THEN
        RAISE EXCEPTION 'subject "" is empty' USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass NULL to mute every subject.';
    END IF;
    alarm := lower(alarm);
    IF until <= statement_timestamp() AND subject IS NOT NULL
       AND EXISTS (SELECT FROM freshness.muted_alarms m WHERE m.alarm = mute_alarm.alarm AND m.subject IS NULL) THEN
        RAISE WARNING 'alarm "%" stays muted for "%"', alarm, subject USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = 'It is muted for every subject. Pass a NULL subject to end that.';
    -- Only a warning, since the subject may be yet to come. It lists none: this duty need not be allowed to see them.
    ELSIF subject IS NOT NULL AND (alarm, subject) NOT IN (TABLE freshness_internal.alarm_subjects) AND NOT EXISTS (
        SELECT FROM freshness.alarm_mute m
        WHERE (m.alarm, m.subject) = (mute_alarm.alarm, mute_alarm.subject) AND mute_alarm.until <= statement_timestamp()) THEN
        RAISE WARNING 'alarm "%" has no subject "%"', alarm, subject USING ERRCODE = 'undefined_object',
            DETAIL = 'The mute is kept, and hides nothing until there is one.',
            HINT = 'Spell the subject as freshness.alarms does. A feed is "schema.table / source".';
    END IF;
    INSERT INTO freshness.alarm_mute VALUES (alarm, coalesce(subject, ''), coalesce(until, 'infinity'))
    ON CONFLICT ON CONSTRAINT alarm_mute_pkey DO UPDATE SET until = excluded.until;
END
$$;
CREATE FUNCTION freshness_internal.roll_up_writes(size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH taken AS MATERIALIZED (SELECT * FROM freshness_internal.take_counts(size)),
    pending AS (
        SELECT guard_id, freshness_internal.slot_of(at) AS slot, max(at), max(at) FILTER (WHERE changed > 0),
               sum(writes::float8) AS writes, sum(changed::float8), sum(confirmed::float8), sum((stale + conflict + future)::float8),
               sum(clamped::float8), sum(lagged::float8), sum(lag), freshness_internal.source_key(source) COLLATE "C" AS source
        FROM taken,
        LATERAL (SELECT inserted + updated + deleted + revived + confirmed + duplicate + stale + conflict + future + mismatch) w (writes)
        WHERE writes + repaired > 0 GROUP BY 1, 2, 12),
    slots AS (
        INSERT INTO freshness.feed_slot AS s TABLE pending
        ON CONFLICT (guard_id, source, slot) DO UPDATE
        SET last_write = greatest(s.last_write, excluded.last_write), last_change = greatest(s.last_change, excluded.last_change),
            writes = s.writes + excluded.writes, changed = s.changed + excluded.changed,
            confirmed = s.confirmed + excluded.confirmed, dropped = s.dropped + excluded.dropped,
            clamped = s.clamped + excluded.clamped, lagged = s.lagged + excluded.lagged, lag = s.lag + excluded.lag),
    feeds AS (
        INSERT INTO freshness.feed AS f SELECT guard_id, source, min(slot), min(slot) FROM pending GROUP BY 1, 2
        ON CONFLICT (guard_id, source) DO UPDATE
        SET first_seen = least(f.first_seen, excluded.first_seen), unpacked_from = least(f.unpacked_from, excluded.unpacked_from))
    SELECT writes, writes + coalesce((SELECT sum(greatest(repaired, 1)) FROM taken), 0) < size
    FROM (SELECT coalesce(sum(writes), 0)::bigint FROM pending) p (writes)
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_writes IS 'internal: adds the latest writes to the feeds'' slots';
CREATE OR REPLACE FUNCTION freshness_internal.pack_week(old bytea, slots timestamptz[], changed float8[]) RETURNS bytea
AS 'MODULE_PATHNAME', 'pack_week_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness_internal.pack_week IS 'internal: a week''s packed changes, with the counts of some slots set anew';
CREATE OR REPLACE FUNCTION freshness_internal.pack_feeds(size integer, OUT is_done boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH unpacked AS MATERIALIZED (SELECT * FROM freshness.feed WHERE unpacked_from < 'infinity' LIMIT size / 500),
    weeks AS (
        INSERT INTO freshness.feed_week AS w
        SELECT f.guard_id, s.week, s.last_change, f.source, freshness_internal.pack_week((
            SELECT o.changes FROM freshness.feed_week o WHERE (o.guard_id, o.source, o.week) = (f.guard_id, f.source, s.week)), s.slots, s.changed)
        FROM unpacked f, LATERAL (
            SELECT date_bin('7 days', s.slot, '2000-01-01 00:00+00'), max(coalesce(s.last_change, s.slot)), array_agg(s.slot), array_agg(s.changed)
            FROM freshness.feed_slot s WHERE (s.guard_id, s.source) = (f.guard_id, f.source) AND s.slot >= f.unpacked_from AND s.changed > 0
            GROUP BY 1) s (week, last_change, slots, changed)
        ON CONFLICT (guard_id, source, week) DO UPDATE
        SET last_change = greatest(w.last_change, excluded.last_change), changes = excluded.changes),
    marked AS (
        UPDATE freshness.feed f SET unpacked_from = 'infinity' FROM unpacked u WHERE (f.guard_id, f.source) = (u.guard_id, u.source))
    SELECT count(*) < size / 500 FROM unpacked
$$;
COMMENT ON FUNCTION freshness_internal.pack_feeds IS 'internal: brings feed_week up to date with feed_slot';
CREATE FUNCTION freshness_internal.roll_up_reads(size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET synchronize_seqscans = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    next tid := (SELECT ctid FROM freshness.read_entry OFFSET size LIMIT 1);
BEGIN
    WITH slots AS (
        INSERT INTO freshness.read_slot AS s SELECT * FROM freshness_internal.sum_reads(next)
        ON CONFLICT (field_class, decision, source, slot) DO UPDATE
        SET reads = s.reads + excluded.reads, samples = s.samples + excluded.samples,
            violations = s.violations + excluded.violations, min_budget = least(s.min_budget, excluded.min_budget),
            max_budget = greatest(s.max_budget, excluded.max_budget),
            summary = (SELECT freshness.rollup(part) FROM unnest(ARRAY[s.summary, excluded.summary]) part)),
    taken AS (DELETE FROM freshness.read_entry WHERE next IS NULL OR ctid < next RETURNING 1)
    SELECT count(*), next IS NULL INTO rows, is_done FROM taken;
END
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_reads IS 'internal: moves sampled reads into their slots';
CREATE OR REPLACE FUNCTION freshness_internal.roll_up_demand(size integer, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET synchronize_seqscans = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    next tid := (SELECT ctid FROM freshness.demand_entry OFFSET size LIMIT 1);
BEGIN
    WITH taken AS (DELETE FROM freshness.demand_entry WHERE next IS NULL OR ctid < next RETURNING *)
    INSERT INTO freshness.demand_total AS d
    SELECT DISTINCT ON (guard_id, key_hash, field_class)
           guard_id, key_hash, read_at, sum(freshness_internal.decayed(reads, t.at, read_at)) OVER same,
           max(t.at) FILTER (WHERE is_overdue) OVER same, field_class, key, source, item
    FROM (SELECT *, max(taken.at) OVER (PARTITION BY guard_id, key_hash, field_class) AS read_at FROM taken) t
    WHERE guard_id IN (SELECT guard_id FROM freshness.guard_claim)
    WINDOW same AS (PARTITION BY guard_id, key_hash, field_class)
    ORDER BY guard_id, key_hash, field_class, t.at DESC
    ON CONFLICT (guard_id, key_hash, field_class) DO UPDATE
    SET reads = freshness_internal.decayed(d.reads, d.read_at, excluded.read_at)
              + freshness_internal.decayed(excluded.reads, excluded.read_at, d.read_at),
        read_at = greatest(d.read_at, excluded.read_at), overdue_at = greatest(d.overdue_at, excluded.overdue_at),
        key = excluded.key, source = excluded.source, item = excluded.item;
    is_done := next IS NULL;
END
$$;
COMMENT ON FUNCTION freshness_internal.roll_up_demand IS 'internal: adds sampled keys to their totals';
REVOKE ALL ON FUNCTION freshness_internal.roll_up_writes, freshness_internal.roll_up_reads FROM PUBLIC;
REVOKE ALL ON FUNCTION freshness_internal.pack_week, freshness_internal.pack_feeds, freshness_internal.roll_up_demand FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.forget_dropped(size integer, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped bigint[] := ARRAY(SELECT guard_id FROM freshness.guard_claim EXCEPT SELECT guard_id FROM freshness_internal.live_claims);
    records regclass;
BEGIN
    -- The bulk goes first, a share at a time. Until the claim goes, the rest is known to be a dropped table's.
    FOR records IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'guard_id'
        WHERE dropped <> '{}' AND c.relnamespace = 'freshness'::regnamespace AND c.relkind = 'r'
          AND c.relname NOT IN ('guard_claim', 'log_layout', 'endpoint')
    LOOP
        size := size - freshness_internal.delete_some(records, format('guard_id = ANY (%L)', dropped), NULL, size);
        EXIT WHEN size = 0;
    END LOOP;
    is_done := size > 0;
    IF is_done THEN
        PERFORM freshness_internal.forget_orphans();
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.forget_dropped IS 'internal: deletes the records of dropped tables';
CREATE OR REPLACE FUNCTION freshness_internal.sources_in_pages(target regclass, first bigint, "end" bigint) RETURNS text[]
AS 'MODULE_PATHNAME', 'sources_in_pages_wrapper' LANGUAGE c STABLE STRICT COST 1000000;
COMMENT ON FUNCTION freshness_internal.sources_in_pages IS 'internal: the sources of some of a table''s live rows, read as its owner';
CREATE FUNCTION freshness_internal.list_sources(target regclass, size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard freshness.guards := freshness_internal.guard_of(target);
    first bigint := coalesce((SELECT l.next_page FROM freshness.listed_guard l WHERE l.guard_id = guard.guard_id), 0);
    pages bigint[] := ARRAY(SELECT pg_relation_size(p) / current_setting('block_size')::integer FROM freshness_internal.with_partitions(target) p);
    next  bigint := first + greatest(size / 10 / cardinality(pages), 1);
BEGIN
    INSERT INTO freshness.feed
    SELECT guard.guard_id, freshness_internal.source_key(source), guard.since
    FROM unnest(freshness_internal.sources_in_pages(target, first, next)) source
    ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS rows = ROW_COUNT;
    is_done := guard.source_column IS NULL OR next >= ALL (pages);
    INSERT INTO freshness.listed_guard VALUES (guard.guard_id, CASE WHEN NOT is_done THEN next END)
    ON CONFLICT (guard_id) DO UPDATE SET next_page = excluded.next_page;
END
$$;
COMMENT ON FUNCTION freshness_internal.list_sources IS 'internal: adds the sources in a newly guarded table to the feeds';
CREATE OR REPLACE FUNCTION freshness_internal.is_of_feed(e freshness.alarm_episode) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN e.guard_id IS NOT NULL AND e.alarm IN ('silence', 'only_304s', 'stale_writes', 'clamps', 'pipeline_lag');
COMMENT ON FUNCTION freshness_internal.is_of_feed IS 'internal: whether an episode is of an alarm that symptoms_of raises';
CREATE OR REPLACE FUNCTION freshness_internal.note_symptoms(found freshness_internal.symptom[], checked bigint[], at timestamptz) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE freshness.alarm_episode e SET cleared_at = at
    WHERE episode_id = ANY (checked) AND raised_at <= at AND (alarm, coalesce(guard_id, 0), source, part) NOT IN (
        SELECT alarm, coalesce(guard_id, 0), source, part FROM unnest(found));
    INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, problem)
    SELECT alarm, guard_id, source, part, since, at, problem FROM unnest(found)
    WHERE (alarm, coalesce(guard_id, 0), source, part) NOT IN (
        SELECT alarm, coalesce(guard_id, 0), source, part FROM freshness.alarm_episode WHERE cleared_at > at);
    SELECT cardinality(found);
$$;
COMMENT ON FUNCTION freshness_internal.note_symptoms IS 'internal: opens an episode for each new alarm, and closes those that are over';
CREATE FUNCTION freshness_internal.note_alarms(at timestamptz, size integer, OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    checked timestamptz := (SELECT m.checked_at FROM freshness_internal.last_checked(at) m);
    after   freshness.noted_feed;
    feeds   freshness_internal.known_feed[];
    last    freshness_internal.known_feed;
BEGIN
    DELETE FROM freshness.noted_feed RETURNING * INTO after;
    feeds := ARRAY(SELECT f FROM freshness_internal.known_feeds(at) f
                   WHERE ((f.guard_id, f.source) > (after.guard_id, after.source)) IS NOT FALSE
                   ORDER BY f.guard_id, f.source LIMIT size / 100);
    is_done := cardinality(feeds) < size / 100;
    IF NOT is_done THEN
        last := feeds[cardinality(feeds)];
        INSERT INTO freshness.noted_feed VALUES (last.guard_id, last.source);
    END IF;

    -- No silence is over within half an hour.
    IF checked < at - interval '30 minutes' THEN
        INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, cleared_at, problem)
        SELECT 'silence', f.guard_id, f.source, '', p.*
        FROM unnest(feeds) f, LATERAL freshness_internal.feed_history(f, checked, at) h, LATERAL freshness_internal.passed_silences(h, checked) p;
    END IF;
    rows := freshness_internal.note_symptoms(
        ARRAY(SELECT (c.alarm, f.guard_id, f.source, '', c.since, c.problem)::freshness_internal.symptom
              FROM unnest(feeds) f, LATERAL freshness_internal.symptoms_of(f, checked, at) c),
        ARRAY(SELECT e.episode_id FROM freshness.alarm_episode e
              WHERE e.cleared_at = 'infinity' AND freshness_internal.is_of_feed(e)
                AND ((e.guard_id, e.source) > (after.guard_id, after.source)) IS NOT FALSE
                AND ((e.guard_id, e.source) <= (last.guard_id, last.source)) IS NOT FALSE), at);
    IF is_done THEN
        rows := rows + freshness_internal.note_symptoms(
            ARRAY(SELECT s FROM freshness_internal.other_symptoms(at) s
                  WHERE s.guard_id IS NULL OR s.guard_id IN (SELECT g.guard_id FROM freshness.guards g)),
            ARRAY(SELECT e.episode_id FROM freshness.alarm_episode e WHERE e.cleared_at = 'infinity' AND NOT freshness_internal.is_of_feed(e)), at);
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.note_alarms IS 'internal: brings the episodes of alarm_history up to date';
CREATE OR REPLACE FUNCTION freshness_internal.due_steps(at timestamptz) RETURNS TABLE (turn integer, step text, subject text)
LANGUAGE sql STABLE ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
    -- A broken guard has its own alarm, and a temporary table is not ours to read.
    WITH sound AS (SELECT g.* FROM freshness.guards g JOIN pg_class c ON c.oid = g.target
                   WHERE g.problem IS NULL AND c.relpersistence <> 't' AND NOT freshness_internal.is_distributed(g.target))
    VALUES (1, 'forget', 'dropped guards'), (2, 'roll up', 'writes'), (2, 'roll up', 'reads'), (4, 'note', 'alarms')
    UNION ALL
    SELECT 3, 'list sources', g.target::text FROM sound g
    WHERE g.guard_id NOT IN (SELECT guard_id FROM freshness.listed_guard WHERE next_page IS NULL)
    UNION ALL
    SELECT 5, 'prune', log FROM freshness.retention
    UNION ALL
    SELECT 6, 'learn', g.target::text FROM sound g LEFT JOIN freshness.learning u USING (guard_id)
    WHERE g.log_changes AND (u.learnt_at BETWEEN at - interval '55 minutes' AND at AND u.history IS NOT NULL) IS NOT TRUE
       OR g.log_changes AND EXISTS (SELECT FROM freshness.unfinished_run r WHERE r.guard_id = g.guard_id)
    UNION ALL
    SELECT 7, 'follow', 'endpoints' WHERE EXISTS (SELECT FROM freshness.queue_class WHERE of_endpoint)
    UNION ALL
    SELECT 8, 'replan', s.name COLLATE "default" FROM freshness.queue_source s
    WHERE (s.planned_at BETWEEN at - interval '1 hour' AND at) IS NOT TRUE
       OR EXISTS (SELECT FROM freshness.unfinished_run r WHERE (r.guard_id, r.source_id) = (0, s.source_id))
    UNION ALL
    SELECT 9, 'refresh', 'overdue reads' WHERE EXISTS (SELECT FROM freshness.queue_class) AND (
        EXISTS (SELECT FROM freshness.demand_entry d WHERE d.is_overdue)
        OR EXISTS (SELECT FROM freshness.demand_total d WHERE d.overdue_at >= at - interval '1 hour'))
$$;
COMMENT ON FUNCTION freshness_internal.due_steps IS 'internal: what maintain has to do, and in which order';
CREATE OR REPLACE FUNCTION freshness_internal.run_step(step text, subject text, at timestamptz, size integer, deadline timestamptz,
                                            OUT rows bigint, OUT is_done boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    is_done := true;
    CASE step
    WHEN 'forget' THEN
        is_done := freshness_internal.forget_dropped(size);
    WHEN 'roll up' THEN
        IF subject = 'reads' THEN
            SELECT * INTO rows, is_done FROM freshness_internal.roll_up_reads(size);
            is_done := freshness_internal.roll_up_demand(size) AND is_done;
        ELSE
            SELECT * INTO rows, is_done FROM freshness_internal.roll_up_writes(size);
            is_done := freshness_internal.pack_feeds(size) AND is_done;
        END IF;
    WHEN 'list sources' THEN
        SELECT * INTO rows, is_done FROM freshness_internal.list_sources(subject::regclass, size);
    WHEN 'note' THEN
        SELECT * INTO rows, is_done FROM freshness_internal.note_alarms(at, size);
    WHEN 'prune' THEN
        rows := freshness_internal.prune(subject, at, size);
        is_done := rows < size;
    WHEN 'learn' THEN
        -- Pruned days would pass for days without a change.
        SELECT s.* INTO rows, is_done
        FROM freshness.retention r, freshness_internal.learn_share(subject::regclass, least(r.keep, '28 days'), at, deadline) s
        WHERE r.log = 'changes';
    WHEN 'follow' THEN
        rows := freshness_internal.follow_tables(at, size);
        is_done := rows < size;
    WHEN 'replan' THEN
        SELECT * INTO rows, is_done FROM freshness_internal.replan_share(subject, at, deadline);
    WHEN 'refresh' THEN
        rows := freshness_internal.refresh_overdue(at);
    END CASE;
END
$$;
COMMENT ON FUNCTION freshness_internal.run_step IS 'internal: does one share of a step, and says whether that was all';
REVOKE ALL ON FUNCTION freshness_internal.list_sources, freshness_internal.note_alarms FROM PUBLIC;
REVOKE ALL ON FUNCTION freshness_internal.forget_dropped, freshness_internal.sources_in_pages, freshness_internal.note_symptoms,
    freshness_internal.due_steps, freshness_internal.run_step FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.run_steps(at timestamptz) RETURNS TABLE (step text, subject text, rows bigint, problem text)
AS 'MODULE_PATHNAME', 'run_steps_wrapper' LANGUAGE c STRICT COST 1000000 ROWS 20;
COMMENT ON FUNCTION freshness_internal.run_steps IS 'internal: shares one call''s time among the steps that are due';
CREATE OR REPLACE FUNCTION freshness.maintain(at timestamptz DEFAULT NULL)
RETURNS TABLE (step text, subject text, rows bigint, problem text)
LANGUAGE plpgsql SECURITY DEFINER COST 1000000 ROWS 20
SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '100ms' AS $$
BEGIN
    at := freshness_internal.instant(at, clock_timestamp());
    IF at > clock_timestamp() + interval '1 minute' THEN
        RAISE EXCEPTION 'cannot maintain as of %, which is in the future', at
            USING ERRCODE = 'invalid_parameter_value', DETAIL = 'It would prune records that are still wanted.',
                  HINT = 'Leave it out to use the clock. To look ahead, use freshness.alarms_at.';
    END IF;
    BEGIN
        LOCK freshness.maintenance_lock IN EXCLUSIVE MODE NOWAIT;
    EXCEPTION WHEN lock_not_available THEN
        RETURN QUERY VALUES ('skip', 'another maintain is running', NULL::bigint, NULL::text);
        RETURN;
    END;
    RETURN QUERY SELECT * FROM freshness_internal.run_steps(at);
END
$$;
COMMENT ON FUNCTION freshness.maintain IS 'does a bounded share of the upkeep: rolls up, notes alarms, prunes, learns and replans; run it every five minutes';
CREATE OR REPLACE FUNCTION freshness.forget_feed(target regclass, source text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard bigint := (freshness_internal.guard_of(target)).guard_id;
    name  text := freshness_internal.source_key(source);
    last_snapshot timestamptz := (
        SELECT max(e.at) FROM freshness.snapshot_entry e WHERE (e.guard_id, freshness_internal.source_key(e.source)) = (guard, name));
BEGIN
    LOCK freshness.maintenance_lock IN EXCLUSIVE MODE;
    WHILE NOT (freshness_internal.roll_up_writes(50000)).is_done LOOP
    END LOOP;
    DELETE FROM freshness.watermark w WHERE (w.guard_id, w.source) = (guard, coalesce(forget_feed.source, ''));
    DELETE FROM freshness.feed_slot s WHERE (s.guard_id, s.source) = (guard, name);
    DELETE FROM freshness.feed_week w WHERE (w.guard_id, w.source) = (guard, name);
    UPDATE freshness.alarm_episode e SET cleared_at = e.raised_at
    WHERE (e.guard_id, e.source) = (guard, name) AND e.cleared_at = 'infinity';
    DELETE FROM freshness.feed f WHERE (f.guard_id, f.source) = (guard, name);
    IF NOT FOUND AND last_snapshot IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO freshness.forgotten_feed VALUES (guard, name, coalesce(last_snapshot, '-infinity'))
    ON CONFLICT ON CONSTRAINT forgotten_feed_pkey DO UPDATE SET last_snapshot = excluded.last_snapshot;
    RETURN true;
END
$$;
REVOKE ALL ON FUNCTION freshness_internal.run_steps FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.draw_report(facts text) RETURNS text
AS 'MODULE_PATHNAME', 'draw_report_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10000;
CREATE OR REPLACE FUNCTION freshness_internal.report_feeds(at timestamptz, period interval, most integer) RETURNS json
LANGUAGE sql STABLE COST 100000 SET search_path = pg_catalog, pg_temp AS $$
    WITH feed AS MATERIALIZED (
        SELECT f AS known, h.state, h.last_change, row_number() OVER (ORDER BY h.state <> 'silent', f.target::text, f.source) AS place
        FROM freshness_internal.watched_feeds(at) f, LATERAL freshness_internal.watched_health(f, at) h)
    SELECT json_build_object('total', (SELECT count(*) FROM feed), 'entries', ARRAY(
        SELECT json_build_object(
            'name', freshness_internal.subject((known).target, (known).source, ''), 'state', state,
            'last_change', extract(epoch FROM last_change),
            'hours', ARRAY(SELECT json_build_object('at', date_part('epoch', hour), 'seen', changes, 'usual', usual)
                           FROM freshness_internal.watched_hours(known, at, least(period, '42 days'))),
            'wrong_over_promised', (SELECT p.wrong_over_promised FROM freshness_internal.feed_promises p
                                    WHERE p.target = (known).target AND p.source = (known).source COLLATE "default"))
        FROM feed WHERE place <= most ORDER BY place))
$$;
COMMENT ON FUNCTION freshness_internal.report_feeds IS 'internal: the report''s feeds, the silent ones first';
CREATE OR REPLACE FUNCTION freshness_internal.report_audits(at timestamptz, period interval, most integer) RETURNS json
LANGUAGE sql STABLE COST 100000 SET search_path = pg_catalog, pg_temp AS $$
    WITH class AS MATERIALIZED (
        SELECT target, source, field_class, bool_or(exceeds IS TRUE) AS exceeds, sum(wrong_rate * weight) / sum(weight) AS wrong_rate,
               json_agg(json_build_object(
                   'stratum', stratum, 'samples', samples, 'wrong_rate', wrong_rate, 'drift', CASE WHEN drift_rate IS NOT NULL THEN
                   json_build_object('samples', in_budget_samples, 'rate', drift_rate, 'low', low, 'high', high,
                                     'expected', expected, 'exceeds', exceeds IS TRUE) END) ORDER BY ordinality) AS strata
        FROM freshness.drift_report_at(at, period) WITH ORDINALITY WHERE wrong_rate IS NOT NULL GROUP BY 1, 2, 3)
    SELECT json_build_object('total', (SELECT count(*) FROM class), 'entries', ARRAY(
        SELECT json_build_object('name', freshness_internal.subject(target, source, field_class), 'wrong_rate', wrong_rate, 'strata', strata)
        FROM class ORDER BY exceeds DESC, wrong_rate DESC, target::text, source, field_class LIMIT most))
$$;
COMMENT ON FUNCTION freshness_internal.report_audits IS 'internal: the report''s audited field classes, the most wrong first';
CREATE OR REPLACE FUNCTION freshness_internal.report_ages(at timestamptz, period interval, most integer) RETURNS json
LANGUAGE sql STABLE COST 100000 SET search_path = pg_catalog, pg_temp AS $$
    WITH reads AS MATERIALIZED (SELECT * FROM freshness.age_report_at(at, period) WITH ORDINALITY)
    SELECT json_build_object('total', (SELECT count(*) FROM reads), 'entries', ARRAY(
        SELECT json_build_object(
            'name', field_class || ' for ' || decision || coalesce(' from ' || source, ''),
            'samples', samples, 'violation_rate', violation_rate,
            'p50', extract(epoch FROM p50), 'p99', extract(epoch FROM p99),
            'budgets', ARRAY[extract(epoch FROM min_budget), extract(epoch FROM max_budget)],
            'bars', ARRAY(SELECT ARRAY[extract(epoch FROM h.low), extract(epoch FROM h.high), h.samples]
                          FROM freshness.age_histogram(summary) h))
        FROM reads WHERE ordinality <= most ORDER BY ordinality))
$$;
COMMENT ON FUNCTION freshness_internal.report_ages IS 'internal: the report''s reads, those most over budget first';
CREATE OR REPLACE FUNCTION freshness_internal.report_risks(at timestamptz, urgent regclass[]) RETURNS json
LANGUAGE plpgsql STABLE COST 1000000 SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    tables regclass[] := ARRAY(
        SELECT g.target FROM freshness.guards g
        WHERE g.problem IS NULL AND has_any_column_privilege(g.target, 'SELECT') AND NOT freshness_internal.is_distributed(g.target)
        ORDER BY g.target <> ALL (urgent), g.target::text);
    enough  timestamptz := clock_timestamp() + interval '0.5 s';
    entries json[] := '{}';
    target  regclass;
BEGIN
    FOREACH target IN ARRAY tables[:12] LOOP
        BEGIN
            entries := entries || json_build_object('name', target::text, 'rows', ARRAY(
                SELECT json_build_object(
                    'key', (SELECT left(string_agg(k.key || ' ' || k.value, ', '), 200) FROM jsonb_each_text(r.key) k),
                    'field_class', r.field_class, 'reads', r.reads, 'p_wrong', r.p_wrong,
                    'verdict', r.verdict, 'age', extract(epoch FROM r.age), 'budget', extract(epoch FROM r.budget))
                FROM freshness.at_risk(target, max_rows => 8, at => at) r));
        EXCEPTION WHEN OTHERS THEN
            entries := entries || json_build_object('name', target::text, 'problem', SQLERRM);
        END;
        EXIT WHEN clock_timestamp() > enough;
    END LOOP;
    RETURN json_build_object('total', cardinality(tables), 'entries', entries);
END
$$;
COMMENT ON FUNCTION freshness_internal.report_risks IS 'internal: the riskiest rows of the tables that the caller may read';
CREATE OR REPLACE FUNCTION freshness_internal.report_forecasts(at timestamptz) RETURNS json
LANGUAGE plpgsql STABLE COST 1000000
SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' SET client_min_messages = error AS $$
DECLARE
    enough  timestamptz := clock_timestamp() + interval '0.5 s';
    entries json[] := '{}';
    total   bigint := 0;
    feed    record;
    name    text;
BEGIN
    FOR feed IN
        SELECT f.target, nullif(f.source, '') AS source, s.allowance_per_day AS allowance, count(*) OVER () AS total
        FROM (SELECT w.target, w.source, w.source FROM freshness_internal.watched_feeds(at) w
              UNION
              SELECT e.target, CASE WHEN g.source_column IS NULL THEN '' ELSE e.source END, e.source
              FROM freshness.endpoints e JOIN freshness.guards g USING (target)) f (target, source, allowance)
        JOIN freshness.sources s ON s.source = f.allowance
        WHERE has_table_privilege(f.target, 'SELECT') AND NOT row_security_active(f.target)
        ORDER BY s.items DESC, f.target::text, f.source LIMIT 12
    LOOP
        total := feed.total;
        name := freshness_internal.subject(feed.target, feed.source, '');
        BEGIN
            entries := entries || json_build_object('name', name, 'allowance', feed.allowance, 'points', ARRAY(
                SELECT to_json(p) FROM freshness.forecast(
                    feed.target, ARRAY(SELECT feed.allowance * 2 ^ (step / 4.0)::float8 FROM generate_series(-4, 4) step), feed.source, at => at) p));
        EXCEPTION WHEN OTHERS THEN
            entries := entries || json_build_object('name', name, 'allowance', feed.allowance, 'problem', SQLERRM);
        END;
        EXIT WHEN clock_timestamp() > enough;
    END LOOP;
    RETURN json_build_object('total', total, 'entries', entries);
END
$$;
COMMENT ON FUNCTION freshness_internal.report_forecasts IS 'internal: what half to twice their allowance would buy the feeds that have one';
CREATE OR REPLACE FUNCTION freshness.report(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days') RETURNS text
LANGUAGE plpgsql STABLE COST 100000 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    most   constant integer := 60;
    alarms freshness.alarms[];
BEGIN
    at := freshness_internal.instant(at, statement_timestamp());
    period := freshness_internal.duration(coalesce(period, '7 days'), 'period');
    alarms := ARRAY(SELECT ROW(a.*)::freshness.alarms FROM freshness.alarms_at(at) a);
    RETURN freshness_internal.draw_report(json_build_object(
        'database', current_database(), 'at', extract(epoch FROM at), 'period', extract(epoch FROM period),
        'mutes', (SELECT count(*) FROM freshness.muted_alarms), 'sources', (SELECT count(*) FROM freshness.sources),
        'alarms', json_build_object('total', cardinality(alarms), 'entries', ARRAY(
            SELECT json_build_object('alarm', alarm, 'severity', severity, 'subject', subject, 'problem', problem, 'owner', owner,
                                     'advice', advice, 'since', CASE WHEN isfinite(since) THEN extract(epoch FROM since) END)
            FROM unnest(alarms[:most]))),
        'feeds', freshness_internal.report_feeds(at, period, most),
        'audits', freshness_internal.report_audits(at, period, most),
        'risks', freshness_internal.report_risks(at, ARRAY(SELECT DISTINCT target FROM unnest(alarms) WHERE target IS NOT NULL)),
        'forecasts', freshness_internal.report_forecasts(at),
        'ages', freshness_internal.report_ages(at, period, most))::text);
END
$$;
COMMENT ON FUNCTION freshness.report IS 'one self-contained HTML page: alarms, feeds, audits, the riskiest rows, allowances and ages';
CREATE OR REPLACE VIEW freshness_internal.logs (log, relation, time_column, usual, shortest) AS VALUES
    ('changes', 'log_block', 'last_at', interval '90 days', interval '1 day'),
    ('rejected_writes', 'rejected_entry', 'at', '30 days', '1 hour'),
    ('repairs', 'repair_entry', 'at', '400 days', '1 hour'),
    ('snapshots', 'snapshot_entry', 'at', '400 days', '14 days'),
    ('feeds', 'feed_slot', 'slot', '90 days', '42 days'),
    ('reads', 'read_slot', 'slot', '90 days', '1 day'),
    ('audits', 'audit_entry', 'at', '90 days', '2 days'),
    ('alarms', 'alarm_episode', 'cleared_at', '400 days', '42 days'),
    ('maintenance', 'maintenance_run', 'at', '30 days', '1 day');
CREATE OR REPLACE FUNCTION freshness.set_retention(log text, keep interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shortest interval := (SELECT l.shortest FROM freshness_internal.logs l WHERE l.log = lower(set_retention.log));
BEGIN
    IF shortest IS NULL THEN
        RAISE EXCEPTION 'unknown log "%"', log USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(l.log, ', ')) FROM freshness_internal.logs l);
    ELSIF keep IS NULL THEN
        DELETE FROM freshness.retention_edit e WHERE e.log = lower(set_retention.log);
    ELSIF freshness_internal.duration(keep, 'retention') < shortest THEN
        RAISE EXCEPTION 'retention "%" is too short for log "%"', keep, log
            USING ERRCODE = 'invalid_parameter_value', HINT = format('Keep at least %s.', shortest);
    ELSE
        INSERT INTO freshness.retention_edit VALUES (lower(log), keep)
        ON CONFLICT ON CONSTRAINT retention_edit_pkey DO UPDATE SET keep = excluded.keep;
    END IF;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.delete_some(relation regclass, condition text, before timestamptz, most integer) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deleted integer;
BEGIN
    EXECUTE format('DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT t.ctid FROM %1$s t WHERE %2$s LIMIT $2))', relation, condition)
    USING before, most;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END
$$;
COMMENT ON FUNCTION freshness_internal.delete_some IS 'internal: deletes at most so many rows t that meet a condition, in which $1 is before';
CREATE OR REPLACE FUNCTION freshness_internal.prune_feeds(before timestamptz, most integer) RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH slots AS (
        DELETE FROM freshness.feed_slot WHERE ctid = ANY (ARRAY(
            SELECT s.ctid FROM freshness.feed f, LATERAL (
                SELECT s.ctid FROM freshness.feed_slot s
                WHERE (s.guard_id, s.source) = (f.guard_id, f.source) AND s.slot < least(before, f.unpacked_from) AND NOT EXISTS (
                    SELECT FROM freshness.alarm_episode e
                    WHERE (coalesce(e.guard_id, 0), e.source) = (f.guard_id, f.source) AND e.cleared_at = 'infinity'
                      AND s.slot BETWEEN freshness_internal.baseline_start(e.since, NULL) AND e.raised_at) OFFSET 0) s
            LIMIT most)) RETURNING 1),
    weeks AS (
        DELETE FROM freshness.feed_week WHERE ctid = ANY (ARRAY(
            SELECT w.ctid FROM freshness.feed f,
            LATERAL (SELECT w.ctid FROM freshness.feed_week w
                     WHERE (w.guard_id, w.source) = (f.guard_id, f.source) AND w.week < least(before, (
                         SELECT min(o.since) FROM freshness.alarm_episode o
                         WHERE (coalesce(o.guard_id, 0), o.source, o.alarm) = (f.guard_id, f.source, 'silence') AND o.cleared_at = 'infinity'))
                     ORDER BY w.week DESC OFFSET freshness_internal.evidence_weeks()) w
            LIMIT most)) RETURNING 1)
    SELECT (SELECT count(*) FROM slots) + (SELECT count(*) FROM weeks)
$$;
COMMENT ON FUNCTION freshness_internal.prune_feeds IS 'internal: deletes some of the feeds'' old counts';
CREATE FUNCTION freshness_internal.prune(log text, at timestamptz, most integer) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry  record;
    pruned bigint := 0;
BEGIN
    SELECT l.relation, l.time_column, at - freshness_internal.duration(r.keep, 'retention') AS before INTO entry
    FROM freshness_internal.logs l JOIN freshness.retention r USING (log) WHERE l.log = prune.log;
    IF log = 'changes' THEN
        RETURN freshness_internal.prune_changes(entry.before, most);
    ELSIF log = 'feeds' THEN
        RETURN freshness_internal.prune_feeds(entry.before, most);
    ELSIF log = 'reads' THEN
        -- A key's demand has faded to a thousandth within a week.
        pruned := freshness_internal.delete_some('freshness.demand_total', 'read_at < $1', at - interval '7 days', most);
    ELSIF log = 'rejected_writes' THEN
        pruned := freshness_internal.delete_some('freshness.unlogged_edit', 't.at < (SELECT max(e.at) FROM freshness.unlogged_edit e
            WHERE (e.guard_id, e.column_name) = (t.guard_id, t.column_name))', NULL, most);
    END IF;
    RETURN pruned + freshness_internal.delete_some(
        format('freshness.%I', entry.relation)::regclass,
        format('t.%I < $1', entry.time_column)
        -- Naming the guards lets an index find the old entries.
        || CASE WHEN log IN ('rejected_writes', 'repairs', 'snapshots')
                THEN ' AND guard_id = ANY (ARRAY(SELECT guard_id FROM freshness.guard_claim))' ELSE '' END
        || CASE log WHEN 'snapshots' THEN ' AND NOT EXISTS (
            SELECT FROM freshness.alarm_episode e WHERE (e.guard_id, e.source) = (t.guard_id, freshness_internal.source_key(t.source))
            AND e.alarm ~ ''snapshot'' AND e.cleared_at = ''infinity'' AND t.at <= e.raised_at)' ELSE '' END,
        entry.before, most);
END
$$;
COMMENT ON FUNCTION freshness_internal.prune IS 'internal: deletes some of what a log holds past its retention; under most if that was all';
REVOKE ALL ON FUNCTION freshness_internal.prune FROM PUBLIC;
REVOKE ALL ON FUNCTION freshness_internal.delete_some, freshness_internal.prune_feeds FROM PUBLIC;
CREATE OR REPLACE FUNCTION freshness_internal.is_distributed(target regclass) RETURNS boolean
AS 'MODULE_PATHNAME', 'is_distributed_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness_internal.require_undistributed(target regclass, action text) RETURNS void
AS 'MODULE_PATHNAME', 'require_undistributed_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness_internal.require_coordinator(action text) RETURNS void
AS 'MODULE_PATHNAME', 'require_coordinator_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
CREATE OR REPLACE FUNCTION freshness_internal.run_on(nodes text, command text) RETURNS SETOF text
LANGUAGE plpgsql ROWS 4 COST 100000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reply record;
BEGIN
    FOR reply IN
        SELECT r.*
        FROM (SELECT array_agg(n.nodename), array_agg(n.nodeport), array_agg(command)
              FROM pg_dist_node n, pg_dist_local_group here
              WHERE n.isactive AND n.noderole = 'primary'
                AND CASE nodes WHEN 'coordinator' THEN n.groupid = 0 WHEN 'this' THEN n.groupid = here.groupid
                               WHEN 'others' THEN n.groupid <> here.groupid END
             ) chosen (names, ports, commands), master_run_on_worker(names, ports, commands, true) r
    LOOP
        IF NOT reply.success THEN
            RAISE EXCEPTION 'Citus node %:% gave no answer', reply.node_name, reply.node_port
                USING ERRCODE = 'connection_exception', DETAIL = reply.result,
                      HINT = 'Every node must be up, and must give this role what the coordinator gives it.';
        END IF;
        RETURN NEXT reply.result;
    END LOOP;
END
$$;
CREATE OR REPLACE FUNCTION freshness.prepare_citus() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_node') IS NULL THEN
        RAISE EXCEPTION 'Citus is not installed in database "%"', current_database()
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Other servers, postgres_fdw shards too, need no preparing.';
    END IF;
    PERFORM freshness_internal.require_coordinator('prepare the cluster');
    IF NOT EXISTS (SELECT FROM pg_dist_node n WHERE n.groupid = 0) THEN
        RAISE EXCEPTION 'the coordinator is not among the Citus nodes'
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call citus_set_coordinator_host() first.';
    END IF;
    IF NOT freshness_internal.is_distributed('freshness.policy_edit') THEN
        PERFORM create_reference_table('freshness.policy_edit');
    END IF;
    -- Without this, shards would not hear of SET LOCAL freshness.repair, and would quietly drop what it writes.
    EXECUTE format('ALTER DATABASE %I SET citus.propagate_set_commands = local', current_database());
    PERFORM set_config('citus.propagate_set_commands', 'local', false);
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.keep_on_coordinator() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshness_internal.require_coordinator(TG_ARGV[0]);
    RETURN NULL;
END
$$;
ALTER FUNCTION freshness_internal.create_guard_triggers SET citus.enable_unsafe_triggers = on;
ALTER FUNCTION freshness_internal.drop_guard_triggers SET citus.enable_unsafe_triggers = on;
CREATE OR REPLACE FUNCTION freshness_internal.sharding_problem(target regclass, id bigint, OUT problem text, OUT fix text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_dist_partition p WHERE p.logicalrelid = target AND (p.repmodel <> 's' OR p.colocationid = 0)) THEN
        problem := 'it is a Citus reference, replicated or managed local table';
        fix := 'Guard a plain table, or a distributed one with citus.shard_replication_factor = 1.';
    ELSIF EXISTS (SELECT FROM freshness.tombstone t WHERE t.guard_id = id)
          OR EXISTS (SELECT FROM freshness.snapshot_horizon h WHERE h.guard_id = id) THEN
        problem := 'it was distributed with row-less tombstones or snapshots, which its shards cannot see';
        fix := 'Call freshness.unguard(), which forgets them, and then freshness.guard().';
    END IF;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.vouch(target regclass, id bigint, OUT holds boolean, OUT problem text, OUT fix text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT (SELECT k.target IS NOT DISTINCT FROM vouch.target FROM freshness_internal.live_claims k WHERE k.guard_id = id), p.*
    FROM freshness_internal.sharding_problem(target, id) p;
END;
CREATE OR REPLACE FUNCTION freshness_internal.take_claim(target regclass, id bigint, keep_records boolean) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshness_internal.forget_guard(id) FROM freshness.guard_claim k
    WHERE k.guard_id = id AND NOT keep_records AND id NOT IN (SELECT guard_id FROM freshness_internal.live_claims);
    INSERT INTO freshness.guard_claim VALUES (id, target) ON CONFLICT (guard_id) DO UPDATE SET target = excluded.target
    WHERE id NOT IN (SELECT guard_id FROM freshness_internal.live_claims);
END;
CREATE OR REPLACE FUNCTION freshness_internal.admit_shard(shard bigint, owner oid, id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass;
    word   record;
    ask    boolean;
BEGIN
    SELECT s.logicalrelid INTO target FROM pg_dist_shard s JOIN pg_class c ON c.oid = s.logicalrelid
    WHERE s.shardid = shard AND c.relowner = owner;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'cannot write to shard % of a guarded table while it is being distributed', shard
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Distribute the table while it is unguarded or empty, and commit before writing to it.';
    END IF;
    SELECT * INTO word FROM freshness_internal.vouch(target, id);
    ask := word.holds IS NULL AND word.problem IS NULL;
    IF ask THEN
        SELECT w.* INTO word
        FROM freshness_internal.run_on('coordinator', format('SELECT to_json(freshness_internal.vouch(to_regclass(%L), %s))', target, id)) reply,
             json_to_record(reply::json) w (holds boolean, problem text, fix text);
        IF NOT FOUND THEN
            RAISE EXCEPTION 'this Citus node cannot reach its coordinator'
                USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call freshness.prepare_citus() on the coordinator.';
        END IF;
    END IF;
    IF word.problem IS NOT NULL THEN
        RAISE EXCEPTION 'the guard on table % is broken: %', target, word.problem
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = word.fix;
    END IF;
    IF ask AND word.holds IS NOT FALSE THEN
        PERFORM freshness_internal.run_on('this', format('SELECT freshness_internal.take_claim(%s, %s, %L)', target::oid, id, word.holds IS TRUE));
    END IF;
    RETURN word.holds IS NOT FALSE;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.forget_elsewhere(target regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT freshness_internal.run_on('others', format(
        'SELECT count(freshness_internal.forget_guard(guard_id)) FROM freshness.guard_claim WHERE target = to_regclass(%L)', target));
END;
CREATE OR REPLACE FUNCTION freshness_internal.distributed_guards() RETURNS TABLE (target regclass)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        RETURN QUERY SELECT g.target::regclass FROM freshness_internal.guard_list() g WHERE freshness_internal.is_distributed(g.target);
    END IF;
END
$$;
CREATE OR REPLACE FUNCTION freshness_internal.gather(view name, target regclass, totals boolean DEFAULT false) RETURNS SETOF json
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED ROWS 2 COST 100 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    by_duty boolean := totals AND has_table_privilege('freshness.stream', 'select')
                       AND (row_security_active(target) OR NOT has_table_privilege(target, 'select'));
BEGIN
    IF EXISTS (SELECT FROM freshness_internal.run_on('others', format(
                   'SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = %L AND backend_xid IS NOT NULL)',
                   'citus_internal gpid=' || citus_backend_gpid())) writing WHERE writing::boolean) THEN
        RAISE EXCEPTION 'cannot read the record of distributed table % in a transaction that has written to a worker', target
            USING ERRCODE = 'feature_not_supported', HINT = 'Commit first.';
    END IF;
    -- A node that had not granted the duty would show nothing. Naming one of the duty's tables makes it fail instead.
    RETURN QUERY SELECT nullif(reply, '')::json FROM freshness_internal.run_on('others', format(
        'SELECT json_agg(v) FROM freshness.%I v WHERE v.target = to_regclass(%L) %s', view, target,
        CASE WHEN by_duty THEN 'AND (SELECT count(*) FROM freshness.stream) >= 0' END)) reply;
END
$$;
COMMENT ON VIEW freshness.rejected_writes IS 'each write that lost a conflict, or was from the future';
GRANT SELECT ON freshness.change_log, freshness.rejected_writes, freshness.repair_log, freshness.write_stats TO PUBLIC;
DO $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT c.oid::regclass AS relation,
               c.relkind = 'r' AND NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisprimary) AS keyless,
               EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attname = 'guard_id') AS of_guards
        FROM pg_class c
        WHERE c.relnamespace = 'freshness'::regnamespace AND c.relkind IN ('r', 'S')
        ORDER BY c.relname
    LOOP
        -- A dropped or temporary table's records stay behind: its OID could be another table's after a restore.
        PERFORM pg_extension_config_dump(member.relation, CASE WHEN member.of_guards
            THEN $where$WHERE guard_id IS NULL OR guard_id NOT IN (
                SELECT k.guard_id FROM freshness.guard_claim k LEFT JOIN pg_catalog.pg_class c ON c.oid = k.target
                WHERE c.oid IS NULL OR c.relpersistence = 't')$where$ ELSE '' END);
        IF member.keyless THEN
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', member.relation);
        END IF;
    END LOOP;
END
$$;

SELECT freshness_internal.note_guarded_names(NULL);

-- The table's trigger takes each row that is inserted into the new log.
INSERT INTO freshness.change_entry SELECT * FROM freshness.change_entry ORDER BY guard_id, observed_at, ctid;
TRUNCATE freshness.change_entry;
ALTER TABLE freshness.change_entry ADD id bigint DEFAULT freshness_internal.next_id() PRIMARY KEY, REPLICA IDENTITY DEFAULT;

DROP FUNCTION freshness_internal.list_field_classes;
