-- Upkeep of what guards keep. The guard calls these as the extension's owner.

CREATE VIEW freshness_internal.live_claims AS
SELECT k.guard_id, k.target FROM freshness.guard_claim k JOIN pg_catalog.pg_class c ON c.oid = k.target;
COMMENT ON VIEW freshness_internal.live_claims IS 'internal: the claims whose tables still exist';

CREATE FUNCTION freshness_internal.forget_guard(id bigint) RETURNS void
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
COMMENT ON FUNCTION freshness_internal.forget_guard IS 'internal: deletes a guard''s rows from every table that has a guard_id';

-- A name is forgotten after 30 days with no table.
CREATE FUNCTION freshness_internal.note_guarded_names(target regclass) RETURNS void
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

CREATE FUNCTION freshness_internal.forget_guarded_names(target regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    DELETE FROM freshness.guarded_name g USING pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = target AND (g.schema_name, g.table_name) = (n.nspname, c.relname);
END;
COMMENT ON FUNCTION freshness_internal.forget_guarded_names IS 'internal: lets a table''s name be without a guard';

-- A table that lost only its trigger keeps its records: a restore loads them first, and guard() takes them up again.
CREATE FUNCTION freshness_internal.forget_orphans() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT freshness_internal.forget_guard(guard_id) FROM freshness.guard_claim
    WHERE guard_id NOT IN (SELECT guard_id FROM freshness_internal.live_claims);
    SELECT freshness_internal.note_guarded_names(NULL);
END;
COMMENT ON FUNCTION freshness_internal.forget_orphans IS 'internal: forgets the guards of dropped tables';

CREATE FUNCTION freshness_internal.forget_keys(id bigint, keys jsonb[]) RETURNS void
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

-- These two are called many times in a transaction whose tables grow meanwhile, so a plan must not count on a small one.
CREATE FUNCTION freshness_internal.end_deletions(id bigint, keys text[], undone boolean[]) RETURNS void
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

CREATE FUNCTION freshness_internal.set_disputes(id bigint, disputes jsonb) RETURNS void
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

CREATE FUNCTION freshness_internal.rename_keys(id bigint, old_names text[], new_names text[]) RETURNS void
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
COMMENT ON FUNCTION freshness_internal.rename_keys IS 'internal: respells logged keys after their columns were renamed';

CREATE FUNCTION freshness_internal.note_snapshot(id bigint, of_source text, at timestamptz, taken timestamptz, held bigint,
                                        live_before bigint, refusal text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    INSERT INTO freshness.snapshot_entry (guard_id, at, as_of, rows, live_rows, source, refusal)
    VALUES (id, at, taken, held, live_before, nullif(of_source, ''), refusal);
    INSERT INTO freshness.snapshot_horizon SELECT id, of_source, taken WHERE refusal IS NULL
    ON CONFLICT (guard_id, source) DO UPDATE SET as_of = excluded.as_of;
    DELETE FROM freshness.stamp WHERE guard_id = id AND source = of_source AND stamped < taken AND refusal IS NULL;
END;
COMMENT ON FUNCTION freshness_internal.note_snapshot IS 'internal: logs a snapshot, and moves its source''s horizon unless it was refused';

REVOKE ALL ON FUNCTION freshness_internal.forget_guard, freshness_internal.forget_orphans, freshness_internal.forget_keys, freshness_internal.rename_keys,
    freshness_internal.note_snapshot FROM PUBLIC;
