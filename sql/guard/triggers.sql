-- The guard's triggers. These functions run as their caller, and do nothing that it could not do by hand.

CREATE FUNCTION freshness.guard_row() RETURNS trigger
AS 'MODULE_PATHNAME', 'guard_row_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.guard_row IS 'internal: decides each write; its argument is the guard''s settings';

CREATE FUNCTION freshness.guard_inserted() RETURNS trigger
AS 'MODULE_PATHNAME', 'guard_inserted_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.guard_inserted IS 'internal: records a new row, and settles its race with a tombstone';

CREATE FUNCTION freshness.guard_statement() RETURNS trigger
AS 'MODULE_PATHNAME', 'guard_statement_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.guard_statement IS 'internal: appends a statement''s log and counts, and refuses TRUNCATE';

CREATE FUNCTION freshness_internal.at_row(number bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'at_row_wrapper' LANGUAGE c STRICT;
COMMENT ON FUNCTION freshness_internal.at_row IS 'internal: tells the triggers which row of a batch comes next';

CREATE FUNCTION freshness_internal.join_source(target oid, source "any") RETURNS boolean
AS 'MODULE_PATHNAME', 'join_source_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness_internal.join_source IS 'internal: has an UPDATE or a DELETE wait for its source''s snapshot before it locks a row';

-- Triggers fire in name order, so the one that decides is named to come last. Partitions inherit the row triggers.
CREATE VIEW freshness_internal.guard_trigger_kinds (name, function, events, for_each) AS VALUES
    ('zz_freshness_guard'::name, 'guard_row', 'BEFORE INSERT OR UPDATE OR DELETE', 'ROW'),
    ('freshness_guard_inserted', 'guard_inserted', 'AFTER INSERT', 'ROW'),
    ('freshness_guard_flush', 'guard_statement', 'AFTER INSERT OR UPDATE OR DELETE', 'STATEMENT'),
    ('freshness_guard_truncate', 'guard_statement', 'BEFORE TRUNCATE', 'STATEMENT');
COMMENT ON VIEW freshness_internal.guard_trigger_kinds IS 'internal: the triggers that make up a guard';
GRANT SELECT ON freshness_internal.guard_trigger_kinds TO PUBLIC;

CREATE FUNCTION freshness_internal.with_partitions(target regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE PARALLEL SAFE ROWS 3
BEGIN ATOMIC
    SELECT target UNION SELECT relid FROM pg_catalog.pg_partition_tree(target);
END;
COMMENT ON FUNCTION freshness_internal.with_partitions IS 'internal: a table and all of its partitions';

CREATE FUNCTION freshness_internal.listed_partitions(target regclass) RETURNS SETOF regclass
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

CREATE FUNCTION freshness_internal.uses_inheritance(target regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (SELECT FROM pg_catalog.pg_inherits i JOIN pg_catalog.pg_class c ON c.oid = i.inhrelid
               WHERE target IN (i.inhparent, i.inhrelid) AND NOT c.relispartition);
COMMENT ON FUNCTION freshness_internal.uses_inheritance IS 'internal: whether a table has a parent or a child, other than by partitioning';

CREATE FUNCTION freshness_internal.guard_constraints(target regclass, key text[], written text[])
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

CREATE FUNCTION freshness_internal.silent_trigger(target regclass) RETURNS text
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

CREATE FUNCTION freshness_internal.check_guardable(target regclass) RETURNS void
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
COMMENT ON FUNCTION freshness_internal.check_guardable IS 'internal: locks a table, and refuses one that no guard could make safe';

CREATE FUNCTION freshness_internal.create_guard_triggers(target regclass, settings text) RETURNS void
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
COMMENT ON FUNCTION freshness_internal.create_guard_triggers IS 'internal: creates or replaces a guard''s triggers';

CREATE FUNCTION freshness_internal.drop_guard_triggers(target regclass) RETURNS void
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
COMMENT ON FUNCTION freshness_internal.drop_guard_triggers IS 'internal: drops the extension''s triggers from a table';

CREATE FUNCTION freshness_internal.unreferenced_condition(target regclass) RETURNS text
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
COMMENT ON FUNCTION freshness_internal.unreferenced_condition IS 'internal: SQL that holds when no foreign key refers to row t';
