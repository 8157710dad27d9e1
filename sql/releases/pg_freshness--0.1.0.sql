\echo Use "CREATE EXTENSION pg_freshness" to load this file. \quit

-- Whoever may create objects in the schema could plant an overload that the extension's own calls would find.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
               WHERE n.nspname = 'freshness' AND NOT r.rolsuper) THEN
        RAISE EXCEPTION 'schema "freshness" already exists and is not owned by a superuser'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Rename that schema, or give it to a superuser.';
    END IF;
    IF EXISTS (SELECT FROM pg_catalog.pg_namespace n, pg_catalog.aclexplode(n.nspacl) a
               WHERE n.nspname = 'freshness' AND a.privilege_type = 'CREATE'
                 AND a.grantee NOT IN (SELECT r.oid FROM pg_catalog.pg_roles r WHERE r.rolsuper)) THEN
        RAISE EXCEPTION 'roles other than superusers may create objects in schema "freshness"'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Rename that schema, or revoke CREATE on it.';
    END IF;
END
$$;

GRANT USAGE ON SCHEMA freshness TO PUBLIC;
COMMENT ON SCHEMA freshness IS 'everything in the pg_freshness extension';
-- A duty is a set of objects that a role is granted together. Roles belong to the whole cluster, so the extension
-- creates none of its own.

-- A view of constants, which reserve() rewrites. A table's rows would be published with the users' own, and collide
-- on a subscriber. An object is spelt as GRANT names it: 'FUNCTION freshness.claim', 'TABLE freshness.queue'.
CREATE VIEW freshness.duty_object (duty, object) AS SELECT NULL::text, NULL::text WHERE false;
COMMENT ON VIEW freshness.duty_object IS 'internal: the objects that each duty grants';

CREATE VIEW freshness.duties AS
SELECT d.duty, a.grantee::regrole AS role
FROM freshness.duty_object d
LEFT JOIN pg_catalog.pg_class c
    ON c.relnamespace = 'freshness'::regnamespace AND d.object = 'TABLE freshness.' || c.relname
LEFT JOIN pg_catalog.pg_proc p
    ON p.pronamespace = 'freshness'::regnamespace AND d.object = 'FUNCTION freshness.' || p.proname,
pg_catalog.aclexplode(coalesce(c.relacl, p.proacl)) a
WHERE a.privilege_type IN ('SELECT', 'EXECUTE') AND a.grantee NOT IN (0, a.grantor)
GROUP BY d.duty, a.grantee
HAVING count(DISTINCT d.object) = (SELECT count(*) FROM freshness.duty_object o WHERE o.duty = d.duty);
COMMENT ON VIEW freshness.duties IS 'the roles that have been granted each duty';
GRANT SELECT ON freshness.duty_object, freshness.duties TO PUBLIC;

CREATE FUNCTION freshness.reserve(duty text, VARIADIC objects text[]) RETURNS void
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
REVOKE ALL ON FUNCTION freshness.reserve FROM PUBLIC;
COMMENT ON FUNCTION freshness.reserve IS 'internal: puts objects under a duty, for install and update scripts';

CREATE FUNCTION freshness.duty_privileges(duty text, role regrole) RETURNS SETOF text
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles r WHERE r.oid = role) THEN
        RAISE EXCEPTION 'role % does not exist', coalesce(role::text, 'null')
            USING ERRCODE = 'undefined_object', HINT = 'Name the role that is to have the duty.';
    END IF;
    RETURN QUERY
        SELECT CASE WHEN d.object LIKE 'TABLE %' THEN 'SELECT ON ' ELSE 'EXECUTE ON ' END || d.object
        FROM freshness.duty_object d WHERE d.duty = lower(duty_privileges.duty);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'unknown duty "%"', duty USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(DISTINCT d.duty, ', ')) FROM freshness.duty_object d);
    END IF;
END
$$;
COMMENT ON FUNCTION freshness.duty_privileges IS 'internal: checks a duty and a role, and lists what the duty grants';

CREATE FUNCTION freshness.grant_duty(duty text, role regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    FOR privilege IN SELECT freshness.duty_privileges(duty, role) LOOP
        EXECUTE format('GRANT %s TO %s', privilege, role);
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION freshness.grant_duty FROM PUBLIC;
COMMENT ON FUNCTION freshness.grant_duty IS 'lets a role change policy, work the queue or read monitoring';

CREATE FUNCTION freshness.revoke_duty(duty text, role regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    -- Duties overlap, and what another of the role's duties needs must stay.
    FOR privilege IN
        SELECT freshness.duty_privileges(duty, role)
        EXCEPT
        SELECT freshness.duty_privileges(d.duty, d.role) FROM freshness.duties d
        WHERE d.role = revoke_duty.role AND d.duty <> lower(revoke_duty.duty)
    LOOP
        EXECUTE format('REVOKE %s FROM %s', privilege, role);
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION freshness.revoke_duty FROM PUBLIC;
COMMENT ON FUNCTION freshness.revoke_duty IS 'takes back what grant_duty gave';
-- What guards keep beside their tables. Rows belong to a guard's id, which is random and lives in its trigger, so
-- a new table never inherits an old one's records. Only the guard writes here; users read through the views.

CREATE TABLE freshness.guard_claim (
    guard_id bigint PRIMARY KEY,
    target   regclass NOT NULL
);
COMMENT ON TABLE freshness.guard_claim IS 'internal: which table each guard''s id belongs to';

CREATE TABLE freshness.change_entry (
    guard_id       bigint NOT NULL,
    observed_at    timestamptz NOT NULL,
    source_as_of   timestamptz,
    previous_as_of timestamptz,  -- when the old value was last known good; NULL for a first sighting
    look           boolean NOT NULL,  -- found by a look (somewhere in the gap), or brought by a message (an event)
    outcome        text NOT NULL,  -- inserted, updated, deleted or revived
    source         text,  -- NULL without a source_column
    key            jsonb NOT NULL,
    field_class    text,  -- NULL for a first sighting, which only says since when the item is watched
    old_value      jsonb,
    new_value      jsonb,
    version        text NOT NULL
);
CREATE INDEX change_entry_time ON freshness.change_entry (guard_id, observed_at);
COMMENT ON TABLE freshness.change_entry IS 'internal: the entries behind change_log, and first sightings';

-- Append-only, a row for each statement and source, so writers never wait on a counter. Sum it to read it.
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
    source    text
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
    payload        jsonb NOT NULL
);
COMMENT ON TABLE freshness.rejected_entry IS 'internal: the entries behind rejected_writes';

CREATE TABLE freshness.repair_entry (
    guard_id  bigint NOT NULL,
    at        timestamptz NOT NULL,
    role      text NOT NULL,
    reason    text NOT NULL,
    operation text NOT NULL,
    rows      bigint NOT NULL
);
COMMENT ON TABLE freshness.repair_entry IS 'internal: the entries behind repair_log';

CREATE TABLE freshness.tombstone (
    guard_id bigint NOT NULL,
    key      text COLLATE "C" NOT NULL,  -- the key's one spelling: a JSON array of its columns
    epoch    text,
    version  text NOT NULL,
    as_of    timestamptz NOT NULL,
    PRIMARY KEY (guard_id, key)
);
COMMENT ON TABLE freshness.tombstone IS 'internal: tombstones that have no row in their table';

-- Every snapshot stamps the tombstones that it lacks, so by their dates none would ever be old enough to purge.
CREATE TABLE freshness.stamp (
    guard_id   bigint NOT NULL,
    key        text COLLATE "C" NOT NULL,
    source     text COLLATE "C" NOT NULL,
    dead_since timestamptz NOT NULL,
    stamped    timestamptz NOT NULL,  -- the entry holds while the row still has this date
    PRIMARY KEY (guard_id, key)
);
COMMENT ON TABLE freshness.stamp IS 'internal: when each tombstone that snapshots keep stamping first died';

CREATE TABLE freshness.snapshot_horizon (
    guard_id bigint NOT NULL,
    source   text COLLATE "C" NOT NULL,  -- '' without a source_column
    as_of    timestamptz NOT NULL,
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
    refusal   text  -- the cause; NULL if the snapshot was promoted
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
-- Upkeep of what guards keep. The guard calls these as the extension's owner.

CREATE VIEW freshness.live_claims AS
SELECT k.guard_id, k.target FROM freshness.guard_claim k JOIN pg_catalog.pg_class c ON c.oid = k.target;
COMMENT ON VIEW freshness.live_claims IS 'internal: the claims whose tables still exist';

CREATE FUNCTION freshness.forget_guard(id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    records regclass;
BEGIN
    FOR records IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'guard_id'
        WHERE c.relnamespace = 'freshness'::regnamespace AND c.relkind = 'r' ORDER BY c.relname
    LOOP
        EXECUTE format('DELETE FROM %s WHERE guard_id = $1', records) USING id;
    END LOOP;
END
$$;
COMMENT ON FUNCTION freshness.forget_guard IS 'internal: deletes a guard''s rows from every table that has a guard_id';

-- A table that lost only its trigger keeps its records: a restore loads them first, and guard() takes them up again.
CREATE FUNCTION freshness.forget_orphans() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT freshness.forget_guard(guard_id) FROM freshness.guard_claim
    WHERE guard_id NOT IN (SELECT guard_id FROM freshness.live_claims);
END;
COMMENT ON FUNCTION freshness.forget_orphans IS 'internal: forgets the guards of dropped tables';

CREATE FUNCTION freshness.forget_keys(id bigint, keys jsonb[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    records regclass;
BEGIN
    FOR records IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relnamespace = 'freshness'::regnamespace AND c.relkind = 'r'
          AND (a.attname = 'guard_id' OR a.attname = 'key' AND a.atttypid = 'jsonb'::regtype)
        GROUP BY c.oid HAVING count(*) = 2
    LOOP
        EXECUTE format('DELETE FROM %s WHERE guard_id = $1 AND key %s', records,
                       CASE WHEN keys IS NULL THEN 'IS NOT NULL' ELSE 'IN (SELECT unnest($2))' END) USING id, keys;
    END LOOP;
    IF keys IS NULL THEN
        DELETE FROM freshness.tombstone WHERE guard_id = id;
        DELETE FROM freshness.stamp WHERE guard_id = id;
        DELETE FROM freshness.snapshot_horizon WHERE guard_id = id;
    END IF;
END
$$;
COMMENT ON FUNCTION freshness.forget_keys IS 'internal: erases what is recorded of some keys, or with NULL of all';

CREATE FUNCTION freshness.rename_keys(id bigint, old_names text[], new_names text[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    UPDATE freshness.change_entry
    SET key = (SELECT jsonb_object_agg(n.new, key -> n.old) FROM unnest(old_names, new_names) n (old, new))
    WHERE guard_id = id;
    UPDATE freshness.rejected_entry
    SET key = (SELECT jsonb_object_agg(n.new, key -> n.old) FROM unnest(old_names, new_names) n (old, new))
    WHERE guard_id = id;
END;
COMMENT ON FUNCTION freshness.rename_keys IS 'internal: respells logged keys after their columns were renamed';

CREATE FUNCTION freshness.note_snapshot(id bigint, of_source text, at timestamptz, taken timestamptz, held bigint,
                                        live_before bigint, refusal text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    INSERT INTO freshness.snapshot_entry VALUES (id, at, taken, held, live_before, nullif(of_source, ''), refusal);
    INSERT INTO freshness.snapshot_horizon SELECT id, of_source, taken WHERE refusal IS NULL
    ON CONFLICT (guard_id, source) DO UPDATE SET as_of = excluded.as_of;
    DELETE FROM freshness.stamp WHERE guard_id = id AND source = of_source AND stamped < taken AND refusal IS NULL;
END;
COMMENT ON FUNCTION freshness.note_snapshot IS 'internal: logs a snapshot, and moves its source''s horizon unless it was refused';

REVOKE ALL ON FUNCTION freshness.forget_guard, freshness.forget_orphans, freshness.forget_keys, freshness.rename_keys,
    freshness.note_snapshot FROM PUBLIC;
-- The guard's triggers. These functions run as their caller, and do nothing that it could not do by hand.

CREATE FUNCTION freshness.guard_row() RETURNS trigger
AS 'MODULE_PATHNAME', 'freshness_guard_row' LANGUAGE c;
COMMENT ON FUNCTION freshness.guard_row IS 'internal: decides each write; its argument is the guard''s settings';

CREATE FUNCTION freshness.guard_inserted() RETURNS trigger
AS 'MODULE_PATHNAME', 'freshness_guard_inserted' LANGUAGE c;
COMMENT ON FUNCTION freshness.guard_inserted IS 'internal: records a new row, and settles its race with a tombstone';

CREATE FUNCTION freshness.guard_statement() RETURNS trigger
AS 'MODULE_PATHNAME', 'freshness_guard_statement' LANGUAGE c;
COMMENT ON FUNCTION freshness.guard_statement IS 'internal: appends a statement''s log and counts, and refuses TRUNCATE';

CREATE FUNCTION freshness.at_row(number bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_at_row' LANGUAGE c STRICT;
COMMENT ON FUNCTION freshness.at_row IS 'internal: tells the triggers which row of a batch comes next';

-- Triggers fire in name order, so the one that decides is named to come last. Partitions inherit the row triggers.
CREATE VIEW freshness.guard_trigger_kinds (name, function, events, for_each) AS VALUES
    ('zz_freshness_guard'::name, 'guard_row', 'BEFORE INSERT OR UPDATE OR DELETE', 'ROW'),
    ('freshness_guard_inserted', 'guard_inserted', 'AFTER INSERT', 'ROW'),
    ('freshness_guard_flush', 'guard_statement', 'AFTER INSERT OR UPDATE OR DELETE', 'STATEMENT'),
    ('freshness_guard_truncate', 'guard_statement', 'BEFORE TRUNCATE', 'STATEMENT');
COMMENT ON VIEW freshness.guard_trigger_kinds IS 'internal: the triggers that make up a guard';
GRANT SELECT ON freshness.guard_trigger_kinds TO PUBLIC;

CREATE FUNCTION freshness.with_partitions(target regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE PARALLEL SAFE ROWS 3
BEGIN ATOMIC
    SELECT target UNION SELECT relid FROM pg_catalog.pg_partition_tree(target);
END;
COMMENT ON FUNCTION freshness.with_partitions IS 'internal: a table and all of its partitions';

CREATE FUNCTION freshness.uses_inheritance(target regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (SELECT FROM pg_catalog.pg_inherits i JOIN pg_catalog.pg_class c ON c.oid = i.inhrelid
               WHERE target IN (i.inhparent, i.inhrelid) AND NOT c.relispartition);
COMMENT ON FUNCTION freshness.uses_inheritance IS 'internal: whether a table has a parent or a child, other than by partitioning';

CREATE FUNCTION freshness.check_guardable(target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    other regclass;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = target AND c.relkind IN ('r', 'p')
                                            AND c.relnamespace <> 'freshness'::regnamespace) THEN
        RAISE EXCEPTION 'cannot guard %: it is not a table of yours', target
            USING ERRCODE = 'wrong_object_type', HINT = 'Guard the table that holds the rows, on the server that holds it.';
    END IF;
    IF EXISTS (SELECT FROM freshness.with_partitions(target) part JOIN pg_foreign_table f ON f.ftrelid = part) THEN
        RAISE EXCEPTION 'cannot guard %: it has foreign partitions', target
            USING ERRCODE = 'wrong_object_type', HINT = 'Guard each table that holds the rows, on the server that holds it.';
    END IF;
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', target);
    IF freshness.uses_inheritance(target) THEN
        RAISE EXCEPTION 'cannot guard %: it uses table inheritance', target
            USING ERRCODE = 'invalid_table_definition', HINT = 'No key is unique across child tables. Use partitioning.';
    END IF;
    SELECT t.tgrelid INTO other FROM pg_trigger t
    WHERE t.tgfoid = 'freshness.guard_row'::regproc AND t.tgparentid = 0 AND t.tgrelid <> target
      AND t.tgrelid IN (SELECT freshness.with_partitions(target) UNION SELECT pg_partition_ancestors(target));
    IF FOUND THEN
        RAISE EXCEPTION 'cannot guard %: % is already guarded', target, other
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'One guard covers a table and all of its partitions.';
    END IF;
END
$$;
COMMENT ON FUNCTION freshness.check_guardable IS 'internal: locks a table, and refuses one that no guard could make safe';

CREATE FUNCTION freshness.create_guard_triggers(target regclass, settings text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s EXECUTE FUNCTION freshness.%I(%s)',
                      k.name, k.events, part, k.for_each, k.function,
                      CASE k.function WHEN 'guard_row' THEN quote_literal(settings) END)
        FROM freshness.with_partitions(target) part, freshness.guard_trigger_kinds k
        WHERE part = target OR k.for_each = 'STATEMENT'
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;
COMMENT ON FUNCTION freshness.create_guard_triggers IS 'internal: creates or replaces a guard''s triggers';

CREATE FUNCTION freshness.drop_guard_triggers(target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('DROP TRIGGER %I ON %s', t.tgname, part)
        FROM freshness.with_partitions(target) part JOIN pg_trigger t ON t.tgrelid = part JOIN pg_proc p ON p.oid = t.tgfoid
        WHERE p.pronamespace = 'freshness'::regnamespace AND (t.tgparentid = 0 OR part = target)
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;
COMMENT ON FUNCTION freshness.drop_guard_triggers IS 'internal: drops the extension''s triggers from a table';

CREATE FUNCTION freshness.unreferenced_condition(target regclass) RETURNS text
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
          AND c.confrelid IN (SELECT freshness.with_partitions(target) UNION SELECT pg_partition_ancestors(target))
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
COMMENT ON FUNCTION freshness.unreferenced_condition IS 'internal: SQL that holds when no foreign key refers to row t';
CREATE FUNCTION freshness.guard(
    target regclass, version text DEFAULT 'source_version', source_column text DEFAULT NULL, fields jsonb DEFAULT NULL,
    polled boolean DEFAULT false, key name[] DEFAULT NULL, epoch text DEFAULT NULL,
    observed_at text DEFAULT 'observed_at', source_as_of text DEFAULT 'source_as_of',
    valid_until text DEFAULT 'valid_until', tombstone text DEFAULT 'tombstoned', log_changes boolean DEFAULT true)
RETURNS void AS 'MODULE_PATHNAME', 'freshness_guard' LANGUAGE c COST 10000;
COMMENT ON FUNCTION freshness.guard IS 'makes writes to a table converge under any delivery order';

CREATE FUNCTION freshness.unguard(target regclass)
RETURNS void AS 'MODULE_PATHNAME', 'freshness_unguard' LANGUAGE c COST 10000;
COMMENT ON FUNCTION freshness.unguard IS 'removes a table''s guard and commitment checks, and forgets its records';

CREATE FUNCTION freshness.ingest(target regclass, rows jsonb, look boolean DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, outcome text, stored_version text)
AS 'MODULE_PATHNAME', 'freshness_ingest' LANGUAGE c COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness.ingest IS 'writes a JSON object or an array of them, and returns each row''s outcome in order';

CREATE FUNCTION freshness.ingest_table(target regclass, staging regclass, look boolean DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (outcome text, count bigint)
AS 'MODULE_PATHNAME', 'freshness_ingest_table' LANGUAGE c COST 100000 ROWS 4;
COMMENT ON FUNCTION freshness.ingest_table IS 'writes every row of a staging table, and counts the outcomes';

CREATE FUNCTION freshness.confirm(target regclass, rows jsonb, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, outcome text, stored_version text)
AS 'MODULE_PATHNAME', 'freshness_confirm' LANGUAGE c COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness.confirm IS 'restarts the age of rows that the source says are unchanged, as with a 304';

CREATE FUNCTION freshness.promote_snapshot(
    target regclass, staging regclass, as_of timestamptz, source text DEFAULT NULL, max_change float8 DEFAULT 0.05,
    dry_run boolean DEFAULT false, at timestamptz DEFAULT NULL)
RETURNS TABLE (outcome text, count bigint)
AS 'MODULE_PATHNAME', 'freshness_promote_snapshot' LANGUAGE c COST 100000 ROWS 4;
COMMENT ON FUNCTION freshness.promote_snapshot IS 'applies a full copy of one source, and tombstones what it lacks';

CREATE FUNCTION freshness.purge_tombstones(target regclass, older_than interval)
RETURNS bigint AS 'MODULE_PATHNAME', 'freshness_purge_tombstones' LANGUAGE c COST 100000;
COMMENT ON FUNCTION freshness.purge_tombstones IS 'moves old tombstones out of a table; they still block older versions';

-- It reads the clock only to refuse, but so it cannot be IMMUTABLE.
CREATE FUNCTION freshness.version_from(as_of timestamptz, counter integer DEFAULT 0)
RETURNS bigint AS 'MODULE_PATHNAME', 'freshness_version_from' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.version_from IS 'makes a version from a source''s time, and a counter from 0 to 999';

CREATE FUNCTION freshness.row_key(offer record)
RETURNS jsonb AS 'MODULE_PATHNAME', 'freshness_row_key' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.row_key IS 'a guarded row''s key, as change_log and rates spell it';
-- Sequence numbers of delta streams. A stream is the range seen so far, less its gaps.

CREATE FUNCTION freshness.note_sequence(stream text, sequence bigint, at timestamptz DEFAULT NULL) RETURNS text
AS 'MODULE_PATHNAME', 'freshness_note_sequence' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.note_sequence IS 'notes a stream''s sequence number, and says next, gap, late or duplicate';

CREATE FUNCTION freshness.forget_stream(stream text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    DELETE FROM freshness.stream s WHERE s.stream = forget_stream.stream;
    DELETE FROM freshness.stream_gap g WHERE g.stream = forget_stream.stream;
END;
COMMENT ON FUNCTION freshness.forget_stream IS 'forgets a stream and its gaps, after a resync or a sequence reset';

CREATE VIEW freshness.stream_gaps AS
SELECT g.stream, g.first_missing, g.last_missing, g.last_missing::numeric - g.first_missing + 1 AS missing, g.opened_at,
       s.high_water
FROM freshness.stream_gap g JOIN freshness.stream s USING (stream);
COMMENT ON VIEW freshness.stream_gaps IS 'each range of sequence numbers that has not arrived';

SELECT freshness.reserve('queue', 'FUNCTION freshness.note_sequence', 'FUNCTION freshness.forget_stream',
                         'TABLE freshness.stream_gaps');
SELECT freshness.reserve('monitor', 'TABLE freshness.stream_gaps', 'TABLE freshness.stream');
-- What guards have recorded. A role sees the entries of rows that it could read in the table itself, and the totals
-- of tables that it could read whole. The monitor duty sees all totals.

CREATE FUNCTION freshness.guard_list()
RETURNS TABLE (guard_id bigint, target oid, since timestamptz, settings jsonb, problem text, fix text)
AS 'MODULE_PATHNAME', 'freshness_guard_list' LANGUAGE c STABLE PARALLEL RESTRICTED COST 1000 ROWS 5;
COMMENT ON FUNCTION freshness.guard_list IS 'internal: each guard''s settings, read from its trigger';

CREATE FUNCTION freshness.may_read(guard_id bigint, key jsonb) RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_may_read' LANGUAGE c STABLE PARALLEL RESTRICTED COST 5;
COMMENT ON FUNCTION freshness.may_read IS 'internal: whether the current user could read that row, or with NULL every row';

CREATE FUNCTION freshness.may_read_totals(guard_id bigint) RETURNS boolean
LANGUAGE sql STABLE PARALLEL RESTRICTED
RETURN freshness.may_read(guard_id, NULL) OR pg_catalog.has_table_privilege('freshness.stream'::regclass, 'select');
COMMENT ON FUNCTION freshness.may_read_totals IS 'internal: whether the current user could read the whole table, or has the monitor duty';

CREATE VIEW freshness.guards AS
SELECT g.guard_id, g.target::regclass, g.since, s.*, g.problem
FROM freshness.guard_list() g,
     pg_catalog.jsonb_to_record(g.settings) s (key name[], version name, epoch name, source_column name, observed_at name,
         source_as_of name, valid_until name, tombstone name, fields jsonb, polled boolean, log_changes boolean)
WHERE g.guard_id IS NOT NULL;
COMMENT ON VIEW freshness.guards IS 'each guarded table and its settings';

CREATE VIEW freshness.change_log WITH (security_barrier) AS
SELECT k.target, e.source, e.key, e.field_class, e.outcome, e.old_value, e.new_value, e.version, e.observed_at,
       e.source_as_of, e.previous_as_of, e.look
FROM freshness.change_entry e JOIN freshness.guard_claim k USING (guard_id)
WHERE e.field_class IS NOT NULL AND freshness.may_read(e.guard_id, e.key);
COMMENT ON VIEW freshness.change_log IS 'each change of a field class, with its old and new values';

CREATE VIEW freshness.rejected_writes WITH (security_barrier) AS
SELECT k.target, e.source, e.key, e.outcome, e.version, e.stored_version, e.payload, e.at
FROM freshness.rejected_entry e JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness.may_read(e.guard_id, e.key);
COMMENT ON VIEW freshness.rejected_writes IS 'each write that was dropped as a conflict or for being from the future';

CREATE VIEW freshness.write_stats WITH (security_barrier) AS
SELECT k.target, c.source, sum(c.inserted)::bigint AS inserted, sum(c.updated)::bigint AS updated,
       sum(c.deleted)::bigint AS deleted, sum(c.revived)::bigint AS revived, sum(c.confirmed)::bigint AS confirmed,
       sum(c.duplicate)::bigint AS duplicate, sum(c.stale)::bigint AS stale, sum(c.conflict)::bigint AS conflict,
       sum(c.future)::bigint AS future, sum(c.mismatch)::bigint AS mismatch, sum(c.clamped)::bigint AS clamped,
       sum(c.repaired)::bigint AS repaired, max(c.at) AS last_write
FROM freshness.write_count c JOIN freshness.live_claims k USING (guard_id)
WHERE freshness.may_read_totals(k.guard_id)
GROUP BY k.target, c.source;
COMMENT ON VIEW freshness.write_stats IS 'how many writes had each outcome, by table and source';

CREATE VIEW freshness.snapshot_log WITH (security_barrier) AS
SELECT k.target, e.source, e.at, e.as_of, e.rows, e.live_rows, e.refusal
FROM freshness.snapshot_entry e JOIN freshness.live_claims k USING (guard_id)
WHERE freshness.may_read_totals(k.guard_id);
COMMENT ON VIEW freshness.snapshot_log IS 'each snapshot, and why it was refused if it was';

CREATE VIEW freshness.repair_log WITH (security_barrier) AS
SELECT k.target, e.at, e.role, e.reason, e.operation, e.rows
FROM freshness.repair_entry e JOIN freshness.live_claims k USING (guard_id)
WHERE freshness.may_read_totals(k.guard_id);
COMMENT ON VIEW freshness.repair_log IS 'each statement that stepped round a guard: who, why and how many rows';

GRANT SELECT ON freshness.guards, freshness.change_log, freshness.rejected_writes, freshness.write_stats,
    freshness.snapshot_log, freshness.repair_log TO PUBLIC;

CREATE FUNCTION freshness.check_guards() RETURNS TABLE (target regclass, problem text, fix text)
LANGUAGE sql STABLE SECURITY DEFINER PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    WITH listed AS (SELECT g.target::regclass, g.problem, g.fix FROM freshness.guard_list() g),
    part AS (SELECT l.target, p AS relation FROM listed l, freshness.with_partitions(l.target) p),
    again (fix) AS (VALUES ('Call freshness.guard() on the table again, with the same arguments.'))
    SELECT l.target, l.problem, l.fix FROM listed l WHERE l.problem IS NOT NULL
    UNION ALL
    SELECT k.target, 'its guard''s trigger was dropped', again.fix
    FROM freshness.guard_claim k JOIN pg_class c ON c.oid = k.target, again
    WHERE c.relpersistence <> 't' AND k.target NOT IN (SELECT l.target FROM listed l)
    UNION ALL
    SELECT p.target, CASE WHEN p.relation = p.target THEN format('trigger %s is missing', string_agg(k.name, ', ' ORDER BY k.name))
                          ELSE format('partition %s is not protected from TRUNCATE', p.relation) END, again.fix
    FROM part p, freshness.guard_trigger_kinds k, again
    WHERE NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = p.relation AND t.tgname = k.name)
      AND (p.relation = p.target OR k.events = 'BEFORE TRUNCATE')
    GROUP BY p.target, p.relation, again.fix
    UNION ALL
    SELECT p.target, format('trigger %I is disabled on %s', t.tgname, p.relation),
           again.fix
    FROM part p JOIN pg_trigger t ON t.tgrelid = p.relation JOIN freshness.guard_trigger_kinds k ON k.name = t.tgname, again
    WHERE t.tgenabled NOT IN ('O', 'A')
    UNION ALL
    -- Bits 0 and 1 of tgtype are FOR EACH ROW and BEFORE.
    SELECT p.target, format('trigger %I on %s fires after the guard and could undo its decision', t.tgname, p.relation),
           format('ALTER TRIGGER %I ON %s RENAME TO %I;', t.tgname, p.relation, 'a_' || t.tgname)
    FROM part p JOIN pg_trigger t ON t.tgrelid = p.relation JOIN freshness.guard_trigger_kinds k ON k.function = 'guard_row'
    WHERE t.tgtype & 3 = 3 AND t.tgname > k.name AND t.tgenabled <> 'D' AND (t.tgparentid = 0 OR p.relation = p.target)
    UNION ALL
    SELECT t.tgrelid::regclass, format('commitment trigger %I is disabled', t.tgname),
           format('ALTER TABLE %s ENABLE TRIGGER %I;', t.tgrelid::regclass, t.tgname)
    FROM pg_trigger t JOIN pg_proc f ON f.oid = t.tgfoid
    WHERE f.pronamespace = 'freshness'::regnamespace AND f.proname = 'check_commitment' AND t.tgenabled NOT IN ('O', 'A')
    UNION ALL
    SELECT l.target, 'it uses table inheritance, so its key is not unique', 'Undo it with ALTER TABLE ... NO INHERIT.'
    FROM listed l WHERE freshness.uses_inheritance(l.target)
    ORDER BY 1, 2;
END;
COMMENT ON FUNCTION freshness.check_guards IS 'what keeps any guard from working, and how to fix it; no rows when all is well';
-- The summary types. Each prints as JSON under a format tag, and one validator checks its text and binary input.

CREATE TYPE freshness.hazard_summary;
CREATE FUNCTION freshness.hazard_summary_in(cstring) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'freshness_hazard_summary_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.hazard_summary_in IS 'internal: text input';
CREATE FUNCTION freshness.hazard_summary_out(freshness.hazard_summary) RETURNS cstring
    AS 'MODULE_PATHNAME', 'freshness_hazard_summary_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.hazard_summary_out IS 'internal: text output';
CREATE FUNCTION freshness.hazard_summary_recv(internal) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'freshness_hazard_summary_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.hazard_summary_recv IS 'internal: binary input';
CREATE FUNCTION freshness.hazard_summary_send(freshness.hazard_summary) RETURNS bytea
    AS 'MODULE_PATHNAME', 'freshness_hazard_summary_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.hazard_summary_send IS 'internal: binary output';
CREATE TYPE freshness.hazard_summary (
    INPUT = freshness.hazard_summary_in, OUTPUT = freshness.hazard_summary_out,
    RECEIVE = freshness.hazard_summary_recv, SEND = freshness.hazard_summary_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.hazard_summary IS 'a history of polls and events, from which a change rate is estimated';

CREATE TYPE freshness.prior;
CREATE FUNCTION freshness.prior_in(cstring) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'freshness_prior_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.prior_in IS 'internal: text input';
CREATE FUNCTION freshness.prior_out(freshness.prior) RETURNS cstring
    AS 'MODULE_PATHNAME', 'freshness_prior_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.prior_out IS 'internal: text output';
CREATE FUNCTION freshness.prior_recv(internal) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'freshness_prior_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.prior_recv IS 'internal: binary input';
CREATE FUNCTION freshness.prior_send(freshness.prior) RETURNS bytea
    AS 'MODULE_PATHNAME', 'freshness_prior_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.prior_send IS 'internal: binary output';
CREATE TYPE freshness.prior (
    INPUT = freshness.prior_in, OUTPUT = freshness.prior_out,
    RECEIVE = freshness.prior_recv, SEND = freshness.prior_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.prior IS 'the change rates of a bucket of items, toward which one item''s rate is shrunk';

CREATE TYPE freshness.profile;
CREATE FUNCTION freshness.profile_in(cstring) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'freshness_profile_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_in IS 'internal: text input';
CREATE FUNCTION freshness.profile_out(freshness.profile) RETURNS cstring
    AS 'MODULE_PATHNAME', 'freshness_profile_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_out IS 'internal: text output';
CREATE FUNCTION freshness.profile_recv(internal) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'freshness_profile_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_recv IS 'internal: binary input';
CREATE FUNCTION freshness.profile_send(freshness.profile) RETURNS bytea
    AS 'MODULE_PATHNAME', 'freshness_profile_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_send IS 'internal: binary output';
CREATE TYPE freshness.profile (
    INPUT = freshness.profile_in, OUTPUT = freshness.profile_out,
    RECEIVE = freshness.profile_recv, SEND = freshness.profile_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.profile IS 'a feed''s rhythm: a weight for each hour of the local week, with mean 1';

CREATE TYPE freshness.profile_tally;
CREATE FUNCTION freshness.profile_tally_in(cstring) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'freshness_profile_tally_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_tally_in IS 'internal: text input';
CREATE FUNCTION freshness.profile_tally_out(freshness.profile_tally) RETURNS cstring
    AS 'MODULE_PATHNAME', 'freshness_profile_tally_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_tally_out IS 'internal: text output';
CREATE FUNCTION freshness.profile_tally_recv(internal) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'freshness_profile_tally_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_tally_recv IS 'internal: binary input';
CREATE FUNCTION freshness.profile_tally_send(freshness.profile_tally) RETURNS bytea
    AS 'MODULE_PATHNAME', 'freshness_profile_tally_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_tally_send IS 'internal: binary output';
CREATE TYPE freshness.profile_tally (
    INPUT = freshness.profile_tally_in, OUTPUT = freshness.profile_tally_out,
    RECEIVE = freshness.profile_tally_recv, SEND = freshness.profile_tally_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.profile_tally IS 'internal: the state of profile_agg';
-- Building a hazard_summary. It is its aggregates' own state, so they run in parallel and on shards.

CREATE FUNCTION freshness.hazard_step(state freshness.hazard_summary, gap interval, changed boolean)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'freshness_hazard_step' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.hazard_step IS 'internal: adds a poll to a summary';

CREATE FUNCTION freshness.hazard_combine(state freshness.hazard_summary, other freshness.hazard_summary)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'freshness_hazard_combine' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.hazard_combine IS 'internal: adds one summary to another';

CREATE FUNCTION freshness.hazard_final(state freshness.hazard_summary) RETURNS float8
    AS 'MODULE_PATHNAME', 'freshness_rate' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.hazard_final IS 'internal: the final function of hazard';

CREATE AGGREGATE freshness.hazard_agg(gap interval, changed boolean) (
    SFUNC = freshness.hazard_step, STYPE = freshness.hazard_summary, SSPACE = 128, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.hazard_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard_agg(interval, boolean) IS 'summarises polls, one a row';

CREATE AGGREGATE freshness.hazard(gap interval, changed boolean) (
    SFUNC = freshness.hazard_step, STYPE = freshness.hazard_summary, SSPACE = 128, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.hazard_combine, FINALFUNC = freshness.hazard_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard(interval, boolean) IS 'the smoothed change rate of polls, one a row';

CREATE AGGREGATE freshness.rollup(freshness.hazard_summary) (
    SFUNC = freshness.hazard_combine, STYPE = freshness.hazard_summary, SSPACE = 256, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.hazard_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.rollup(freshness.hazard_summary) IS 'the summary of all the polls of several summaries';

CREATE FUNCTION freshness.hazard_from_polls(polls bigint, changes bigint, gap interval)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'freshness_hazard_from_polls' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.hazard_from_polls IS 'summarises evenly spaced polls';

CREATE FUNCTION freshness.hazard_from_events(changes bigint, exposure interval) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'freshness_hazard_from_events' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.hazard_from_events IS 'summarises a time in which every change was seen';

-- Raw readings arrive in any order, so this one keeps its group's rows until the end.

CREATE FUNCTION freshness.samples_step(state internal, observed_at timestamptz, value anyelement) RETURNS internal
    AS 'MODULE_PATHNAME', 'freshness_samples_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.samples_step(internal, timestamptz, anyelement) IS 'internal: keeps a reading';

CREATE FUNCTION freshness.samples_step(state internal, observed_at timestamptz, value anyelement, harm text)
    RETURNS internal
    AS 'MODULE_PATHNAME', 'freshness_samples_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.samples_step(internal, timestamptz, anyelement, text) IS 'internal: keeps a reading';

CREATE FUNCTION freshness.samples_final(state internal) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'freshness_samples_final' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.samples_final IS 'internal: sorts readings and summarises them';

CREATE AGGREGATE freshness.hazard_from_samples(observed_at timestamptz, value anyelement) (
    SFUNC = freshness.samples_step, STYPE = internal, SSPACE = 512, FINALFUNC = freshness.samples_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard_from_samples(timestamptz, anyelement)
    IS 'summarises one item''s raw readings, in any order';

CREATE AGGREGATE freshness.hazard_from_samples(observed_at timestamptz, value anyelement, harm text) (
    SFUNC = freshness.samples_step, STYPE = internal, SSPACE = 512, FINALFUNC = freshness.samples_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard_from_samples(timestamptz, anyelement, text)
    IS 'summarises one item''s raw readings, counting only the moves that harm: any, rise, fall or to_zero';

-- Asking it questions.

CREATE FUNCTION freshness.polls(s freshness.hazard_summary) RETURNS bigint
    AS 'MODULE_PATHNAME', 'freshness_polls' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.polls IS 'the number of polls in a summary';

CREATE FUNCTION freshness.changes(s freshness.hazard_summary) RETURNS bigint
    AS 'MODULE_PATHNAME', 'freshness_changes' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.changes IS 'the number of changed polls and events in a summary';

CREATE FUNCTION freshness.exposure(s freshness.hazard_summary) RETURNS interval
    AS 'MODULE_PATHNAME', 'freshness_exposure' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.exposure IS 'the time that a summary covers';

CREATE FUNCTION freshness.saturated(s freshness.hazard_summary) RETURNS boolean
    AS 'MODULE_PATHNAME', 'freshness_saturated' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.saturated IS 'whether every poll found a change, so that the rate has no upper bound';

CREATE FUNCTION freshness.rate(s freshness.hazard_summary, method text = 'smoothed') RETURNS float8
    AS 'MODULE_PATHNAME', 'freshness_rate' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.rate(freshness.hazard_summary, text)
    IS 'changes per second, by the method smoothed, mle, cho or naive';

CREATE FUNCTION freshness.rate_bounds(
    s freshness.hazard_summary, confidence float8 = 0.95, OUT low float8, OUT high float8
) AS 'MODULE_PATHNAME', 'freshness_rate_bounds' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 50;
COMMENT ON FUNCTION freshness.rate_bounds IS 'a confidence interval for the change rate';
-- Shrinking an item's rate toward its bucket's.

CREATE FUNCTION freshness.prior_step(state freshness.prior, item freshness.hazard_summary) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'freshness_prior_step' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION freshness.prior_step IS 'internal: adds an item to a prior';

CREATE FUNCTION freshness.prior_combine(state freshness.prior, other freshness.prior) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'freshness_prior_combine' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.prior_combine IS 'internal: adds one prior to another';

CREATE AGGREGATE freshness.prior_agg(freshness.hazard_summary) (
    SFUNC = freshness.prior_step, STYPE = freshness.prior, SSPACE = 48, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.prior_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.prior_agg(freshness.hazard_summary) IS 'fits a prior to a bucket of items, one a row';

CREATE FUNCTION freshness.rate(s freshness.hazard_summary, prior freshness.prior) RETURNS float8
    AS 'MODULE_PATHNAME', 'freshness_shrunk_rate' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.rate(freshness.hazard_summary, freshness.prior)
    IS 'changes per second, shrunk toward the item''s bucket';
-- A feed's rhythm, and what a rate means with and without one.

-- STABLE, because it reads the connection's time zone.
CREATE FUNCTION freshness.profile_step(
    state freshness.profile_tally, since timestamptz, until timestamptz, changed boolean
) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'freshness_profile_step' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.profile_step(freshness.profile_tally, timestamptz, timestamptz, boolean)
    IS 'internal: adds a gap to a tally';

CREATE FUNCTION freshness.profile_step(
    state freshness.profile_tally, since timestamptz, until timestamptz, changed boolean, time_zone text
) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'freshness_profile_step' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.profile_step(freshness.profile_tally, timestamptz, timestamptz, boolean, text)
    IS 'internal: adds a gap to a tally';

CREATE FUNCTION freshness.profile_combine(state freshness.profile_tally, other freshness.profile_tally)
    RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'freshness_profile_combine' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.profile_combine IS 'internal: adds one tally to another';

CREATE FUNCTION freshness.profile_final(state freshness.profile_tally) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'freshness_profile_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness.profile_final IS 'internal: the profile that a tally shows';

CREATE AGGREGATE freshness.profile_agg(since timestamptz, until timestamptz, changed boolean) (
    SFUNC = freshness.profile_step, STYPE = freshness.profile_tally, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.profile_combine, FINALFUNC = freshness.profile_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.profile_agg(timestamptz, timestamptz, boolean)
    IS 'learns a feed''s rhythm from the gaps between its polls, in the connection''s time zone';

CREATE AGGREGATE freshness.profile_agg(since timestamptz, until timestamptz, changed boolean, time_zone text) (
    SFUNC = freshness.profile_step, STYPE = freshness.profile_tally, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.profile_combine, FINALFUNC = freshness.profile_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.profile_agg(timestamptz, timestamptz, boolean, text)
    IS 'learns a feed''s rhythm from the gaps between its polls, in a time zone';

CREATE FUNCTION freshness.profile_weights(profile freshness.profile)
    RETURNS TABLE (isodow integer, hour integer, weight float8)
    AS 'MODULE_PATHNAME', 'freshness_profile_weights' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 ROWS 168;
COMMENT ON FUNCTION freshness.profile_weights IS 'a profile''s weight for each hour of the local week';

CREATE FUNCTION freshness.profile_time_zone(profile freshness.profile) RETURNS text
    AS 'MODULE_PATHNAME', 'freshness_profile_time_zone' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_time_zone IS 'the time zone that a profile''s hours are in';

CREATE FUNCTION freshness.p_changed(rate float8, age interval) RETURNS float8
    AS 'MODULE_PATHNAME', 'freshness_p_changed' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.p_changed(float8, interval) IS 'the chance that a value of this age has changed';

CREATE FUNCTION freshness.p_changed(rate float8, since timestamptz, until timestamptz, profile freshness.profile)
    RETURNS float8
    AS 'MODULE_PATHNAME', 'freshness_p_changed_between' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.p_changed(float8, timestamptz, timestamptz, freshness.profile)
    IS 'the chance that a value changes between two instants, in a feed with this rhythm';

CREATE FUNCTION freshness.budget_for(rate float8, tolerance float8) RETURNS interval
    AS 'MODULE_PATHNAME', 'freshness_budget_for' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.budget_for(float8, float8)
    IS 'the age at which the chance that a value has changed reaches a tolerance';

CREATE FUNCTION freshness.budget_for(rate float8, tolerance float8, since timestamptz, profile freshness.profile)
    RETURNS interval
    AS 'MODULE_PATHNAME', 'freshness_budget_from' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.budget_for(float8, float8, timestamptz, freshness.profile)
    IS 'the same age for a value observed at an instant, in a feed with this rhythm';
-- What learn found. Each run replaces its guard's rows. Users read them through the views and rate_row.

CREATE TABLE freshness.learning (
    guard_id  bigint PRIMARY KEY,
    learnt_at timestamptz NOT NULL,
    time_zone text  -- the last one that learn was given, for runs that name none
);
COMMENT ON TABLE freshness.learning IS 'internal: each guard''s last run of learn, whose lock keeps two runs apart';

-- Rates are NULL if no item of the field class has been watched yet. A hash index takes sources of any length.
CREATE TABLE freshness.learnt_bucket (
    guard_id    bigint,
    bucket      bigint,
    items       bigint NOT NULL,
    rate        float8,
    low         float8,
    high        float8,
    source      text NOT NULL,  -- '' without a source_column
    field_class text NOT NULL,
    profile     freshness.profile NOT NULL,
    PRIMARY KEY (guard_id, bucket)
);
CREATE INDEX learnt_bucket_source ON freshness.learnt_bucket USING hash (source);
COMMENT ON TABLE freshness.learnt_bucket IS 'internal: the entries behind bucket_rates';

-- Each run takes new bucket numbers and writes in the order of the hashes, so it only appends to the index.
CREATE TABLE freshness.learnt_rate (
    guard_id  bigint,
    bucket    bigint,
    key_hash  bigint,
    item      bigint,  -- tells apart keys with one hash
    rate      float8,
    low       float8,
    high      float8,
    saturated boolean NOT NULL,
    key       jsonb NOT NULL,
    PRIMARY KEY (guard_id, bucket, key_hash, item)
);
COMMENT ON TABLE freshness.learnt_rate IS 'internal: the entries behind rates';

CREATE FUNCTION freshness.learn(
    target regclass, history interval = '28 days', at timestamptz = NULL, time_zone text = NULL
) RETURNS bigint
    AS 'MODULE_PATHNAME', 'freshness_learn' LANGUAGE c VOLATILE PARALLEL UNSAFE COST 1000000;
COMMENT ON FUNCTION freshness.learn
    IS 'learns each item''s change rates from a guarded table''s log, and returns their number';

CREATE FUNCTION freshness.forget_rates(id bigint, classes text[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    WITH gone AS (DELETE FROM freshness.learnt_bucket
                  WHERE guard_id = id AND (classes IS NULL OR field_class = ANY (classes)) RETURNING bucket)
    DELETE FROM freshness.learnt_rate r USING gone WHERE (r.guard_id, r.bucket) = (id, gone.bucket);
END;
COMMENT ON FUNCTION freshness.forget_rates IS 'internal: forgets what was learnt of some field classes, or with NULL of all';
REVOKE ALL ON FUNCTION freshness.forget_rates FROM PUBLIC;

CREATE VIEW freshness.rates WITH (security_barrier) AS
SELECT k.target, nullif(b.source, '') AS source, r.key, b.field_class, r.rate, r.low, r.high, r.saturated, b.profile
FROM freshness.learnt_rate r JOIN freshness.learnt_bucket b USING (guard_id, bucket)
     JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness.may_read(r.guard_id, r.key);
COMMENT ON VIEW freshness.rates IS 'the change rate of each item and field class, as learn last found it';

CREATE VIEW freshness.bucket_rates WITH (security_barrier) AS
SELECT k.target, nullif(b.source, '') AS source, b.field_class, b.items, b.rate, b.low, b.high, b.profile, l.learnt_at
FROM freshness.learnt_bucket b JOIN freshness.learning l USING (guard_id) JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness.may_read(b.guard_id, NULL);
COMMENT ON VIEW freshness.bucket_rates IS 'the mean change rate and the rhythm of each source and field class';

GRANT SELECT ON freshness.rates, freshness.bucket_rates TO PUBLIC;

-- A condition on key cannot pass the view's security barrier to reach the index, so one row is looked up here.
CREATE FUNCTION freshness.rate_row(
    offer record, field_class text,
    OUT rate float8, OUT low float8, OUT high float8, OUT saturated boolean, OUT profile freshness.profile
) AS 'MODULE_PATHNAME', 'freshness_rate_row' LANGUAGE c STABLE PARALLEL RESTRICTED COST 2000;
COMMENT ON FUNCTION freshness.rate_row
    IS 'one guarded row''s learnt rate; its bucket''s, if the row is newer than the last learn';
-- The shipped policy lives in the library. This table holds only what users changed, drops of shipped entries
-- included, so it starts empty and a restore has nothing to collide with. It needs no trigger: readers notice a
-- change from the rows themselves, however they got there.
CREATE TABLE freshness.policy_edit (
    entry text COLLATE "C" PRIMARY KEY,
    edit  json NOT NULL
);
COMMENT ON TABLE freshness.policy_edit IS 'internal: how the policy differs from the shipped one';

CREATE FUNCTION freshness.set_field_class(name text, ten_percent_age interval DEFAULT NULL, rate float8 DEFAULT NULL)
RETURNS void
AS 'MODULE_PATHNAME', 'freshness_set_field_class' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_field_class IS
    'defines or changes a field class, by the age at which 1 value in 10 has changed or by changes per second';

CREATE FUNCTION freshness.set_decision(name text, tolerance float8, binding boolean, cliff float8 DEFAULT 4)
RETURNS void
AS 'MODULE_PATHNAME', 'freshness_set_decision' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_decision IS
    'defines or changes a decision, by the risk of a wrong value that it accepts';

CREATE FUNCTION freshness.set_tier(name text, multiplier float8)
RETURNS void
AS 'MODULE_PATHNAME', 'freshness_set_tier' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_tier IS 'defines or changes a tier, which multiplies budgets';

CREATE FUNCTION freshness.set_budget(field_class text, decision text, max_age interval)
RETURNS void
AS 'MODULE_PATHNAME', 'freshness_set_budget' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_budget IS 'pins the budget of one field class and decision; NULL unpins it';

CREATE FUNCTION freshness.set_surge(field_class text, during tstzrange, factor float8)
RETURNS void
AS 'MODULE_PATHNAME', 'freshness_set_surge' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_surge IS 'declares that a field class changes factor times as fast during a period';

CREATE FUNCTION freshness.drop_field_class(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_drop_field_class' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_field_class IS
    'drops a field class with its pins and surges; false if there was none';

CREATE FUNCTION freshness.drop_decision(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_drop_decision' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_decision IS 'drops a decision with its pins; false if there was none';

CREATE FUNCTION freshness.drop_tier(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_drop_tier' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_tier IS 'drops a tier; false if there was none';

CREATE FUNCTION freshness.drop_surge(field_class text, during tstzrange DEFAULT NULL)
RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_drop_surge' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_surge IS
    'drops a field class''s surge over exactly this period, or all its surges; false if there was none';

SELECT freshness.reserve('policy',
    'FUNCTION freshness.set_field_class', 'FUNCTION freshness.set_decision', 'FUNCTION freshness.set_tier',
    'FUNCTION freshness.set_budget', 'FUNCTION freshness.set_surge', 'FUNCTION freshness.drop_field_class',
    'FUNCTION freshness.drop_decision', 'FUNCTION freshness.drop_tier', 'FUNCTION freshness.drop_surge');
-- The policy as verdicts see it. Anyone may read it, as anyone may evaluate.

CREATE FUNCTION freshness.list_field_classes()
RETURNS TABLE (name text, ten_percent_age interval, rate float8, shipped boolean)
AS 'MODULE_PATHNAME', 'freshness_list_field_classes' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness.list_field_classes IS 'internal: the rows of field_classes';

CREATE VIEW freshness.field_classes AS SELECT * FROM freshness.list_field_classes();
COMMENT ON VIEW freshness.field_classes IS 'the field classes, and how fast each changes';

CREATE FUNCTION freshness.list_decisions()
RETURNS TABLE (name text, tolerance float8, binding boolean, cliff float8, shipped boolean)
AS 'MODULE_PATHNAME', 'freshness_list_decisions' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness.list_decisions IS 'internal: the rows of decisions';

CREATE VIEW freshness.decisions AS SELECT * FROM freshness.list_decisions();
COMMENT ON VIEW freshness.decisions IS 'the decisions, and the risk that each accepts';

CREATE FUNCTION freshness.list_tiers()
RETURNS TABLE (name text, multiplier float8, shipped boolean)
AS 'MODULE_PATHNAME', 'freshness_list_tiers' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness.list_tiers IS 'internal: the rows of tiers';

CREATE VIEW freshness.tiers AS SELECT * FROM freshness.list_tiers();
COMMENT ON VIEW freshness.tiers IS 'the tiers, and what each does to a budget';

CREATE FUNCTION freshness.list_surges()
RETURNS TABLE (field_class text, since timestamptz, until timestamptz, factor float8)
AS 'MODULE_PATHNAME', 'freshness_list_surges' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness.list_surges IS 'internal: the rows of surges';

CREATE VIEW freshness.surges AS
SELECT field_class,
       tstzrange(nullif(since, '-infinity'), nullif(until, 'infinity')) AS during,
       factor
FROM freshness.list_surges();
COMMENT ON VIEW freshness.surges IS 'the known spikes in change rates';

CREATE FUNCTION freshness.list_budgets()
RETURNS TABLE (
    field_class text, decision text, budget interval, origin text, binding boolean, cliff float8, tolerance float8,
    rate float8)
AS 'MODULE_PATHNAME', 'freshness_list_budgets' LANGUAGE c STABLE PARALLEL SAFE ROWS 100;
COMMENT ON FUNCTION freshness.list_budgets IS 'internal: the rows of budgets';

CREATE VIEW freshness.budgets AS SELECT * FROM freshness.list_budgets();
COMMENT ON VIEW freshness.budgets IS
    'every pair of field class and decision, its budget outside surges and before tiers, and where it came from';

GRANT SELECT ON freshness.field_classes, freshness.decisions, freshness.tiers, freshness.surges, freshness.budgets
    TO PUBLIC;
CREATE TYPE freshness.verdict AS ENUM ('serve', 'serve_labelled', 'revalidate_first', 'refuse');
COMMENT ON TYPE freshness.verdict IS
    'what may be done with a value, best to worst: max() is the verdict of a composite';

CREATE TYPE freshness.assessment AS (
    verdict         freshness.verdict,
    state           text,
    reason          text,
    as_of           timestamptz,
    age             interval,
    budget          interval,
    budget_violated boolean,
    p_wrong         float8,
    label           text
);
COMMENT ON TYPE freshness.assessment IS 'a verdict with the facts behind it';

CREATE FUNCTION freshness.evaluate(
    observed_at timestamptz, budget interval, binding boolean, at timestamptz DEFAULT statement_timestamp(),
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL, cliff float8 DEFAULT 4)
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'freshness_evaluate_explicit' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness.evaluate(timestamptz, interval, boolean, timestamptz, timestamptz, timestamptz, float8) IS
    'whether a value may be used, against a given budget';

CREATE FUNCTION freshness.evaluate(
    observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'freshness_evaluate' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.evaluate(
    timestamptz, text, text, timestamptz, timestamptz, text, float8, freshness.profile, boolean, timestamptz) IS
    'whether a value may be used for a decision, by the policy';

CREATE FUNCTION freshness.assess(
    observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'freshness_assess' LANGUAGE c STABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.assess IS 'a value''s verdict, with its reason, age, budget, risk and label';

CREATE FUNCTION freshness.answer(
    value anycompatible, source text, observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS jsonb
AS 'MODULE_PATHNAME', 'freshness_answer' LANGUAGE c STABLE PARALLEL SAFE COST 200;
COMMENT ON FUNCTION freshness.answer IS 'a value and its freshness as JSON, for an API response';

CREATE FUNCTION freshness.budget(
    field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    at timestamptz DEFAULT statement_timestamp())
RETURNS interval
AS 'MODULE_PATHNAME', 'freshness_budget' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.budget IS 'the greatest age at which a value is still fresh for a decision';
CREATE FUNCTION freshness.as_of(observed_at timestamptz, source_as_of timestamptz)
RETURNS timestamptz
AS 'MODULE_PATHNAME', 'freshness_as_of' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness.as_of IS 'when a value was last known to be true; NULL if it was never observed';

-- The state is the oldest time so far in microseconds, and NULL once a NULL was seen. It starts at a number that is
-- no timestamp. Being a plain bigint, it can be sent between parallel workers and between shards.
CREATE FUNCTION freshness.oldest_step(bigint, timestamptz) RETURNS bigint
AS 'MODULE_PATHNAME', 'freshness_oldest_step' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness.oldest_step IS 'internal: the transition function of oldest';

CREATE FUNCTION freshness.oldest_combine(bigint, bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'freshness_oldest_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness.oldest_combine IS 'internal: the combine function of oldest';

CREATE FUNCTION freshness.oldest_final(bigint) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'freshness_oldest_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness.oldest_final IS 'internal: the final function of oldest';

CREATE AGGREGATE freshness.oldest(timestamptz) (
    STYPE = bigint, INITCOND = '9223372036854775806',
    SFUNC = freshness.oldest_step, COMBINEFUNC = freshness.oldest_combine, FINALFUNC = freshness.oldest_final,
    PARALLEL = SAFE);
COMMENT ON AGGREGATE freshness.oldest(timestamptz) IS 'the earliest time; NULL if any input is NULL, unlike min()';

CREATE FUNCTION freshness.label(
    as_of timestamptz, style text DEFAULT 'relative', at timestamptz DEFAULT statement_timestamp(),
    time_zone text DEFAULT NULL)
RETURNS text
AS 'MODULE_PATHNAME', 'freshness_label' LANGUAGE c STABLE PARALLEL SAFE COST 4;
COMMENT ON FUNCTION freshness.label IS 'an age in words, rounded toward older';

CREATE FUNCTION freshness.next_publication(after timestamptz, times time[], time_zone text)
RETURNS timestamptz
AS 'MODULE_PATHNAME', 'freshness_next_publication' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 25;
COMMENT ON FUNCTION freshness.next_publication IS
    'when a source that publishes at these local times next does so, to pass as valid_until';
-- Building a whole row costs more than judging it. So where the planner can see the row's columns, it replaces each
-- _row function by its _columns twin, which takes just the four that matter.
CREATE FUNCTION freshness.row_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'freshness_row_support' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.row_support IS 'internal: planner support for the _row functions';

CREATE FUNCTION freshness.evaluate_row(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'freshness_evaluate_row' LANGUAGE c STABLE PARALLEL SAFE COST 10 SUPPORT freshness.row_support;
COMMENT ON FUNCTION freshness.evaluate_row IS 'whether a row may be used for a decision, by the policy';

CREATE FUNCTION freshness.evaluate_columns(
    observed_at timestamptz, source_as_of timestamptz, valid_until timestamptz, tombstoned boolean,
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz)
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'freshness_evaluate_columns' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.evaluate_columns IS 'internal: evaluate_row as the planner rewrites it';

CREATE FUNCTION freshness.assess_row(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'freshness_assess_row' LANGUAGE c STABLE PARALLEL SAFE COST 25 SUPPORT freshness.row_support;
COMMENT ON FUNCTION freshness.assess_row IS 'a row''s verdict, with its reason, age, budget, risk and label';

CREATE FUNCTION freshness.assess_columns(
    observed_at timestamptz, source_as_of timestamptz, valid_until timestamptz, tombstoned boolean,
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz)
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'freshness_assess_columns' LANGUAGE c STABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.assess_columns IS 'internal: assess_row as the planner rewrites it';

CREATE FUNCTION freshness.label_row(
    offer record, style text DEFAULT 'relative', at timestamptz DEFAULT statement_timestamp(),
    time_zone text DEFAULT NULL)
RETURNS text
AS 'MODULE_PATHNAME', 'freshness_label_row' LANGUAGE c STABLE PARALLEL SAFE COST 10 SUPPORT freshness.row_support;
COMMENT ON FUNCTION freshness.label_row IS 'a row''s age in words, rounded toward older';

CREATE FUNCTION freshness.label_columns(
    observed_at timestamptz, source_as_of timestamptz, valid_until timestamptz, tombstoned boolean,
    style text, at timestamptz, time_zone text)
RETURNS text
AS 'MODULE_PATHNAME', 'freshness_label_columns' LANGUAGE c STABLE PARALLEL SAFE COST 4;
COMMENT ON FUNCTION freshness.label_columns IS 'internal: label_row as the planner rewrites it';
CREATE FUNCTION freshness.check_commitment() RETURNS trigger
AS 'MODULE_PATHNAME', 'freshness_check_commitment' LANGUAGE c;
COMMENT ON FUNCTION freshness.check_commitment IS 'internal: the trigger that guard_commitment installs';

CREATE FUNCTION freshness.fold_name(name text) RETURNS text
AS 'MODULE_PATHNAME', 'freshness_fold_name' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.fold_name IS 'internal: a name as the policy spells it, whatever the locale';

-- The check is a constraint trigger because that kind can name a second table. PostgreSQL then keeps the link
-- through renames and dumps, and the trigger follows whichever foreign keys join the two when it fires.
CREATE FUNCTION freshness.guard_commitment(target regclass, offers regclass, field_class text, decision text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    encoding   CONSTANT name := getdatabaseencoding();
    class_part CONSTANT bytea := convert_to(freshness.fold_name(field_class), encoding) || '\x00'::bytea;
    existing   record;
    number     integer := 0;
    new_name   name;
BEGIN
    IF target IS NULL OR offers IS NULL THEN
        RAISE EXCEPTION '% must not be null', CASE WHEN target IS NULL THEN 'target' ELSE 'offers' END
            USING ERRCODE = 'null_value_not_allowed', HINT = 'Name the table of commitments, then the guarded table.';
    END IF;
    PERFORM freshness.require_undistributed(part, 'check commitments') FROM unnest(ARRAY[target, offers]) part;
    PERFORM freshness.budget(field_class, decision);  -- refuses a name that the policy lacks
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
           AND existing.tgargs = class_part || convert_to(freshness.fold_name(decision), encoding) || '\x00'::bytea THEN
            RETURN;
        END IF;
        EXECUTE format('DROP TRIGGER %I ON %s', existing.tgname, target);
    END LOOP;

    -- Triggers fire in order of name. The capital puts this one before the foreign key's "RI_ConstraintTrigger", so
    -- that an offer that was never seen raises the same error as a stale one.
    LOOP
        number := number + 1;
        new_name := 'Freshness_commitment_' || number;
        EXIT WHEN NOT EXISTS (SELECT FROM freshness.with_partitions(target) part JOIN pg_trigger t ON t.tgrelid = part
                              WHERE t.tgname = new_name);
    END LOOP;
    EXECUTE format(
        'CREATE CONSTRAINT TRIGGER %I AFTER INSERT OR UPDATE ON %s FROM %s '
        'FOR EACH ROW EXECUTE FUNCTION freshness.check_commitment(%L, %L)',
        new_name, target, offers, freshness.fold_name(field_class), freshness.fold_name(decision));
END
$$;
COMMENT ON FUNCTION freshness.guard_commitment IS 'lets rows of target point only at offers whose verdict is serve';
-- Allocation: how to share a refresh capacity among items, and what a refresh rate buys.

CREATE FUNCTION freshness.allocate(
    rate float8, capacity float8, weight float8 DEFAULT 1, objective text DEFAULT 'freshness',
    min_rate float8 DEFAULT 0, max_rate float8 DEFAULT 'Infinity', cost float8 DEFAULT 1) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_allocate' LANGUAGE c WINDOW IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.allocate IS 'the row''s refresh rate in the best use of its partition''s capacity';

CREATE FUNCTION freshness.shadow_price(
    rate float8, capacity float8, weight float8 DEFAULT 1, objective text DEFAULT 'freshness',
    min_rate float8 DEFAULT 0, max_rate float8 DEFAULT 'Infinity', cost float8 DEFAULT 1) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_shadow_price' LANGUAGE c WINDOW IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.shadow_price IS 'what one more unit of capacity would gain the partition''s weighted sum';

CREATE FUNCTION freshness.expected_freshness(rate float8, refresh_rate float8, policy text DEFAULT 'fixed')
RETURNS float8 AS 'MODULE_PATHNAME', 'freshness_expected_freshness' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.expected_freshness IS 'the share of time for which a polled copy equals its source';

CREATE FUNCTION freshness.expected_lag(rate float8, refresh_rate float8, policy text DEFAULT 'fixed')
RETURNS float8 AS 'MODULE_PATHNAME', 'freshness_expected_lag' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.expected_lag IS 'the mean time since the first change that a polled copy has missed';

-- The answer depends on every row, so the state is the rows themselves, and there is no partial result to combine.
CREATE FUNCTION freshness.required_capacity_step(internal, rate float8, target_freshness float8) RETURNS internal
AS 'MODULE_PATHNAME', 'freshness_required_capacity_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.required_capacity_step(internal, float8, float8) IS 'internal: keeps one item';

CREATE FUNCTION freshness.required_capacity_step(internal, rate float8, target_freshness float8, weight float8)
RETURNS internal AS 'MODULE_PATHNAME', 'freshness_required_capacity_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.required_capacity_step(internal, float8, float8, float8) IS 'internal: keeps one item';

CREATE FUNCTION freshness.required_capacity_final(internal) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_required_capacity_final' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION freshness.required_capacity_final IS 'internal: sizes the capacity for the items kept';

CREATE AGGREGATE freshness.required_capacity(rate float8, target_freshness float8) (
    SFUNC = freshness.required_capacity_step, STYPE = internal, SSPACE = 8192,
    FINALFUNC = freshness.required_capacity_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE freshness.required_capacity(float8, float8)
    IS 'the least capacity at which allocate reaches a mean freshness';

CREATE AGGREGATE freshness.required_capacity(rate float8, target_freshness float8, weight float8) (
    SFUNC = freshness.required_capacity_step, STYPE = internal, SSPACE = 8192,
    FINALFUNC = freshness.required_capacity_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE freshness.required_capacity(float8, float8, float8)
    IS 'the least capacity at which allocate reaches a weighted mean freshness';
-- The queue's state. Each table has one kind of writer, so that workers seldom wait for each other. src/pg/queue/
-- reads and writes most of these directly, by column position: add columns at the end.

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
    lapsed_at          timestamptz  -- the latest
) USING heap WITH (fillfactor = 10);
COMMENT ON TABLE freshness.queue_gate IS 'internal: each source''s token bucket, daily quota and breaker';

-- Inserted by track; changed only under the gate's lock.
CREATE TABLE freshness.queue_class (
    class_id    integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source_id   integer NOT NULL,
    field_class text COLLATE "C" NOT NULL,
    items       bigint NOT NULL DEFAULT 0,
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
    modified     boolean NOT NULL DEFAULT false
) USING heap WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX queue_report_source ON freshness.queue_report (source_id);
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
    others    bigint[]
) USING heap WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX queue_agenda_order ON freshness.queue_agenda (source_id, due_at, item_id);
COMMENT ON TABLE freshness.queue_agenda IS 'internal: items in the order in which they fall due';

-- Append-only, so that readers never wait on a counter. replan sums the rows up and drops the old ones.
CREATE TABLE freshness.queue_read (
    class_id integer NOT NULL,
    at       timestamptz NOT NULL,
    keys     text[] COLLATE "C" NOT NULL,
    counts   bigint[]  -- NULL: one read each
);
CREATE INDEX queue_read_class ON freshness.queue_read (class_id, at);
COMMENT ON TABLE freshness.queue_read IS 'internal: the reads in each source''s demand window';

-- Append-only. replan moves the rows into queue_tally.
CREATE TABLE freshness.queue_gap (
    class_id integer NOT NULL,
    gaps     bytea NOT NULL
) USING heap;
ALTER TABLE freshness.queue_gap ALTER gaps SET STORAGE EXTERNAL;
COMMENT ON TABLE freshness.queue_gap IS 'internal: the gaps between polls since the last replan';

-- Written by replan. A row a week, so that old weeks can be dropped.
CREATE TABLE freshness.queue_tally (
    class_id integer,
    week     bigint,
    tally    freshness.profile_tally NOT NULL,
    PRIMARY KEY (class_id, week)
);
COMMENT ON TABLE freshness.queue_tally IS 'internal: what each field class''s rhythm is learnt from';

-- Written by replan.
CREATE TABLE freshness.queue_feed (
    class_id   integer PRIMARY KEY,
    mean_rate  float8,
    shape      float8,  -- of the gamma distribution of its items' rates
    profile    freshness.profile
) USING heap;
COMMENT ON TABLE freshness.queue_feed IS 'internal: each field class''s prior and learnt rhythm';
CREATE VIEW freshness.sources AS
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
       s.breaker_threshold, s.breaker_window, s.breaker_min_calls, s.breaker_cooldown, s.probe_key, s.probe_field_class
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
           coalesce(sum(n.items * coalesce((SELECT e.value::float8 FROM jsonb_each(s.costs) e
                                            WHERE lower(e.key COLLATE "C") = c.field_class LIMIT 1), 1)), 0)
               * 86400 / extract(epoch FROM s.max_interval)::float8
    FROM freshness.queue_class c,
    LATERAL (
        SELECT c.items + coalesce(sum(r.items), 0) FROM freshness.queue_report r
        WHERE r.source_id = s.source_id AND r.class_id = c.class_id
    ) n (items)
    WHERE c.source_id = s.source_id
) load (items, per_day);
COMMENT ON VIEW freshness.sources IS 'each source''s breaker, allowance and settings';

CREATE VIEW freshness.queue AS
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
JOIN freshness.queue_source s ON s.source_id = c.source_id;
COMMENT ON VIEW freshness.queue IS 'each tracked item: when it falls due, and what is known of it';

CREATE VIEW freshness.queue_rates AS
SELECT s.name AS source, c.field_class, f.mean_rate, coalesce(s.profile, f.profile) AS profile
FROM freshness.queue_source s
JOIN freshness.queue_class c USING (source_id)
LEFT JOIN freshness.queue_feed f USING (class_id);
COMMENT ON VIEW freshness.queue_rates IS 'the mean rate and the rhythm that the queue plans each field class by';

SELECT freshness.reserve(duty, 'TABLE freshness.sources', 'TABLE freshness.queue', 'TABLE freshness.queue_rates')
FROM unnest('{queue,monitor}'::text[]) duty;
-- Declaring, resetting and dropping a source.

CREATE FUNCTION freshness.queue_check(name text, at timestamptz) RETURNS void
    AS 'MODULE_PATHNAME', 'freshness_queue_check' LANGUAGE c COST 200;
REVOKE ALL ON FUNCTION freshness.queue_check FROM PUBLIC;
COMMENT ON FUNCTION freshness.queue_check IS 'internal: checks a time, and that a source exists and can be worked';

CREATE FUNCTION freshness.set_source(
    name text, requests_per_second float8, burst float8 DEFAULT NULL, requests_per_day float8 DEFAULT NULL,
    max_interval interval DEFAULT '24 hours', min_interval interval DEFAULT NULL, reserve float8 DEFAULT 0,
    costs jsonb DEFAULT '{}', time_zone text DEFAULT 'UTC', profile freshness.profile DEFAULT NULL,
    group_pattern text DEFAULT NULL, half_life interval DEFAULT '28 days', demand_window interval DEFAULT '24 hours',
    absence_ttl interval DEFAULT NULL, max_conditional integer DEFAULT 20, retry_deadline interval DEFAULT '1 minute',
    breaker_threshold float8 DEFAULT 0.5, breaker_window interval DEFAULT '5 minutes',
    breaker_min_calls integer DEFAULT 10, breaker_cooldown interval DEFAULT '30 seconds',
    probe_key text DEFAULT NULL, probe_field_class text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
        IF old.planned_at IS NOT NULL THEN
            PERFORM freshness.replan(name, at);
        END IF;
    END IF;
    PERFORM freshness.queue_check(name, at);
END
$$;
COMMENT ON FUNCTION freshness.set_source IS 'declares a supplier and its allowance, or replaces all its settings';

CREATE FUNCTION freshness.reset_source(name text, at timestamptz DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'freshness_reset_source' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.reset_source
    IS 'closes a source''s breaker, lifts its pause, and sets its bucket''s clock back to at';

CREATE FUNCTION freshness.drop_source(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    id integer;
    classes integer[];
BEGIN
    PERFORM freshness.queue_check(name, NULL);
    DELETE FROM freshness.queue_source s WHERE s.name = drop_source.name RETURNING s.source_id INTO id;
    classes := ARRAY(SELECT class_id FROM freshness.queue_class WHERE source_id = id);
    -- Items before the gate, as complete locks them; what workers append, last.
    DELETE FROM freshness.queue_item WHERE class_id = ANY (classes);
    DELETE FROM freshness.queue_gate WHERE source_id = id;
    DELETE FROM freshness.queue_class WHERE source_id = id;
    DELETE FROM freshness.queue_feed WHERE class_id = ANY (classes);
    DELETE FROM freshness.queue_tally WHERE class_id = ANY (classes);
    DELETE FROM freshness.queue_read WHERE class_id = ANY (classes);
    DELETE FROM freshness.queue_gap WHERE class_id = ANY (classes);
    DELETE FROM freshness.queue_report WHERE source_id = id;
    DELETE FROM freshness.queue_agenda WHERE source_id = id;
END
$$;
COMMENT ON FUNCTION freshness.drop_source IS 'forgets a source and all its items';

SELECT freshness.reserve('queue', 'FUNCTION freshness.set_source', 'FUNCTION freshness.reset_source',
    'FUNCTION freshness.drop_source');
-- Telling the queue what to keep fresh.

CREATE FUNCTION freshness.track(
    source text, keys text[], field_class text, weight float8 DEFAULT 1, at timestamptz DEFAULT NULL
)
    RETURNS bigint AS 'MODULE_PATHNAME', 'freshness_track'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp COST 5000;
COMMENT ON FUNCTION freshness.track IS 'adds items to the queue, or sets their weight; returns how many were new';

CREATE FUNCTION freshness.untrack(source text, keys text[], field_class text)
    RETURNS bigint AS 'MODULE_PATHNAME', 'freshness_untrack'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp COST 5000;
COMMENT ON FUNCTION freshness.untrack IS 'takes items off the queue; returns how many there were';

CREATE FUNCTION freshness.note_reads(source text, keys text[], field_class text, at timestamptz DEFAULT NULL)
    RETURNS void AS 'MODULE_PATHNAME', 'freshness_note_reads' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.note_reads IS 'counts a read of each key toward its demand';

CREATE FUNCTION freshness.note_history(
    source text, key text, field_class text, polls timestamptz[], changes timestamptz[], at timestamptz DEFAULT NULL
) RETURNS void AS 'MODULE_PATHNAME', 'freshness_note_history' LANGUAGE c COST 5000;
COMMENT ON FUNCTION freshness.note_history
    IS 'starts an item from its past polls, and those of them that found a change';

CREATE FUNCTION freshness.note_hazard(source text, key text, field_class text, summary freshness.hazard_summary)
    RETURNS void AS 'MODULE_PATHNAME', 'freshness_note_hazard' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.note_hazard IS 'starts an item from a summary of its past';

CREATE FUNCTION freshness.replan(source text, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'freshness_replan'
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off COST 1000000;
COMMENT ON FUNCTION freshness.replan
    IS 'learns from polls and reads, and shares the allowance out anew; returns how many items moved';

-- Working it.

CREATE FUNCTION freshness.claim(
    source text, max_items integer, lease interval DEFAULT '1 minute', at timestamptz DEFAULT NULL
)
    RETURNS TABLE (ticket bigint, key text, field_class text, etag text, last_modified text, probe boolean)
    AS 'MODULE_PATHNAME', 'freshness_claim' LANGUAGE c COST 5000 ROWS 100;
COMMENT ON FUNCTION freshness.claim IS 'leases the items to fetch now, and takes their tokens';

CREATE FUNCTION freshness.complete(
    ticket bigint, status integer, changed boolean DEFAULT NULL, content_hash bytea DEFAULT NULL,
    etag text DEFAULT NULL, last_modified text DEFAULT NULL, retry_after text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS boolean AS 'MODULE_PATHNAME', 'freshness_complete' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.complete IS 'reports what a request brought; false if the ticket is no longer out';

CREATE FUNCTION freshness.complete_many(results jsonb, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'freshness_complete_many' LANGUAGE c COST 10000;
COMMENT ON FUNCTION freshness.complete_many
    IS 'complete for an array of objects; returns how many tickets were still out';

CREATE FUNCTION freshness.acquire(source text, cost float8 DEFAULT 1, at timestamptz DEFAULT NULL)
    RETURNS interval AS 'MODULE_PATHNAME', 'freshness_acquire' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.acquire
    IS 'takes tokens for a request of your own and returns 0, or returns how long to wait';

CREATE FUNCTION freshness.upstream_down(source text, at timestamptz DEFAULT NULL)
    RETURNS boolean AS 'MODULE_PATHNAME', 'freshness_upstream_down' LANGUAGE c STABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION freshness.upstream_down IS 'whether a source''s breaker is open or half-open';

SELECT freshness.reserve('queue', 'FUNCTION freshness.' || name)
FROM unnest('{track, untrack, note_reads, note_history, note_hazard, replan, claim, complete, complete_many, acquire,
              upstream_down}'::text[]) name;
SELECT freshness.reserve('monitor', 'FUNCTION freshness.upstream_down');

-- What anyone may use.

CREATE FUNCTION freshness.canonical_json(payload jsonb, ignore text[]) RETURNS bytea
    AS 'MODULE_PATHNAME', 'freshness_canonical_json' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 50;
COMMENT ON FUNCTION freshness.canonical_json IS 'internal: the bytes that content_hash digests';

CREATE FUNCTION freshness.content_hash(payload jsonb, ignore text[] DEFAULT '{}') RETURNS bytea
    LANGUAGE sql IMMUTABLE PARALLEL SAFE COST 100
    RETURN pg_catalog.sha256(freshness.canonical_json(payload, coalesce(ignore, '{}')));
COMMENT ON FUNCTION freshness.content_hash IS 'a digest of JSON that ignores key order and the named volatile fields';

-- The cost is for a mix: an even gap costs 1, and a timed one some thousands.
CREATE FUNCTION freshness.next_poll(
    last_poll timestamptz, refresh_rate float8, rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL
) RETURNS timestamptz AS 'MODULE_PATHNAME', 'freshness_next_poll' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness.next_poll
    IS 'when to poll next at a refresh rate: after an even gap, or timed by a profile';

-- PARALLEL RESTRICTED, as random() is.
CREATE FUNCTION freshness.jitter(span interval, spread float8 DEFAULT 0.15) RETURNS interval
    AS 'MODULE_PATHNAME', 'freshness_jitter' LANGUAGE c PARALLEL RESTRICTED;
COMMENT ON FUNCTION freshness.jitter IS 'a span, moved at random by up to a share of itself';

CREATE FUNCTION freshness.backoff(
    attempt integer, base interval DEFAULT '0.5 s', cap interval DEFAULT '60 s'
) RETURNS interval
    AS 'MODULE_PATHNAME', 'freshness_backoff' LANGUAGE c PARALLEL RESTRICTED;
COMMENT ON FUNCTION freshness.backoff IS 'a random wait under min(cap, base * 2 ^ attempt)';

CREATE FUNCTION freshness.priority(demand float8, rate float8, age interval, budget interval) RETURNS float8
    AS 'MODULE_PATHNAME', 'freshness_priority' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.priority IS 'demand * rate * age / budget; the queue itself does not use it';
CREATE TYPE freshness.finding AS ENUM ('correct', 'drift', 'loss', 'transform');
COMMENT ON TYPE freshness.finding IS 'why a served value was wrong, if it was';

CREATE FUNCTION freshness.classify(wrong boolean, cached_version anycompatible, true_version anycompatible,
                                   high_water anycompatible DEFAULT NULL)
RETURNS freshness.finding
AS 'MODULE_PATHNAME', 'freshness_classify' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.classify IS 'sorts an audit sample: correct, drift, loss or transform';

CREATE TYPE freshness.drift_summary;
CREATE FUNCTION freshness.drift_summary_in(cstring) RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'freshness_drift_summary_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.drift_summary_in IS 'internal: text input';
CREATE FUNCTION freshness.drift_summary_out(freshness.drift_summary) RETURNS cstring
AS 'MODULE_PATHNAME', 'freshness_drift_summary_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.drift_summary_out IS 'internal: text output';
CREATE FUNCTION freshness.drift_summary_recv(internal) RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'freshness_drift_summary_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.drift_summary_recv IS 'internal: binary input';
CREATE FUNCTION freshness.drift_summary_send(freshness.drift_summary) RETURNS bytea
AS 'MODULE_PATHNAME', 'freshness_drift_summary_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.drift_summary_send IS 'internal: binary output';
CREATE TYPE freshness.drift_summary (
    INPUT = freshness.drift_summary_in, OUTPUT = freshness.drift_summary_out,
    RECEIVE = freshness.drift_summary_recv, SEND = freshness.drift_summary_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.drift_summary IS 'audit samples, from which a drift rate and its bounds are estimated';

CREATE FUNCTION freshness.drift_step(state freshness.drift_summary, wrong boolean, in_budget boolean)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'freshness_drift_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.drift_step IS 'internal: adds a sample to a summary';

CREATE FUNCTION freshness.finding_step(state freshness.drift_summary, finding freshness.finding, in_budget boolean,
                                       p_wrong float8, weight float8)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'freshness_finding_step' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.finding_step IS 'internal: adds a weighted sample to a summary';

CREATE FUNCTION freshness.drift_combine(state freshness.drift_summary, other freshness.drift_summary)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'freshness_drift_combine' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.drift_combine IS 'internal: adds one summary to another';

CREATE AGGREGATE freshness.drift_agg(wrong boolean, in_budget boolean) (
    SFUNC = freshness.drift_step, STYPE = freshness.drift_summary, SSPACE = 280, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.drift_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.drift_agg(boolean, boolean) IS
    'summarises audit samples, one a row';

CREATE AGGREGATE freshness.drift_agg(finding freshness.finding, in_budget boolean, p_wrong float8, weight float8) (
    SFUNC = freshness.finding_step, STYPE = freshness.drift_summary, SSPACE = 280, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.drift_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.drift_agg(freshness.finding, boolean, float8, float8) IS
    'summarises audit samples, each with its cause, its forecast and its weight';

CREATE AGGREGATE freshness.rollup(freshness.drift_summary) (
    SFUNC = freshness.drift_combine, STYPE = freshness.drift_summary, SSPACE = 280, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.drift_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.rollup(freshness.drift_summary) IS
    'the summary of all the samples of several summaries';

CREATE FUNCTION freshness.drift_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_drift_rate' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.drift_rate IS 'the share of in-budget samples that were wrong, whatever the cause';

CREATE FUNCTION freshness.expected_drift(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_expected_drift' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.expected_drift IS 'the drift rate that the samples'' p_wrong forecast';

CREATE FUNCTION freshness.loss_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_loss_rate' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.loss_rate IS 'the part of drift_rate that is due to lost updates';

CREATE FUNCTION freshness.transform_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_transform_rate' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.transform_rate IS
    'the part of drift_rate that is due to a wrong value at the right version';

CREATE FUNCTION freshness.samples(s freshness.drift_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'freshness_drift_samples' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.samples(freshness.drift_summary) IS 'the number of samples, in budget or not';

CREATE FUNCTION freshness.in_budget_samples(s freshness.drift_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'freshness_in_budget_samples' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.in_budget_samples IS 'the number of samples behind drift_rate';

CREATE FUNCTION freshness.drift_bounds(s freshness.drift_summary, confidence float8 DEFAULT 0.95,
                                       OUT low float8, OUT high float8)
AS 'MODULE_PATHNAME', 'freshness_drift_bounds' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION freshness.drift_bounds IS 'a confidence interval for drift_rate, which allows for weights';

CREATE FUNCTION freshness.drift_exceeds(s freshness.drift_summary, tolerance float8 DEFAULT NULL,
                                        confidence float8 DEFAULT 0.95)
RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_drift_exceeds' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION freshness.drift_exceeds IS
    'whether the lower bound is above the tolerance, or without one, above expected_drift';
CREATE TYPE freshness.age_summary;
CREATE FUNCTION freshness.age_summary_in(cstring) RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'freshness_age_summary_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.age_summary_in IS 'internal: text input';
CREATE FUNCTION freshness.age_summary_out(freshness.age_summary) RETURNS cstring
AS 'MODULE_PATHNAME', 'freshness_age_summary_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.age_summary_out IS 'internal: text output';
CREATE FUNCTION freshness.age_summary_recv(internal) RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'freshness_age_summary_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.age_summary_recv IS 'internal: binary input';
CREATE FUNCTION freshness.age_summary_send(freshness.age_summary) RETURNS bytea
AS 'MODULE_PATHNAME', 'freshness_age_summary_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.age_summary_send IS 'internal: binary output';
CREATE TYPE freshness.age_summary (
    INPUT = freshness.age_summary_in, OUTPUT = freshness.age_summary_out,
    RECEIVE = freshness.age_summary_recv, SEND = freshness.age_summary_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.age_summary IS 'the ages of values when they were read, and how many were over budget';

CREATE FUNCTION freshness.age_step(state freshness.age_summary, age interval, budget interval)
RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'freshness_age_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.age_step IS 'internal: adds a read to a summary';

CREATE FUNCTION freshness.age_combine(state freshness.age_summary, other freshness.age_summary)
RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'freshness_age_combine' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.age_combine IS 'internal: adds one summary to another';

CREATE AGGREGATE freshness.age_agg(age interval, budget interval) (
    SFUNC = freshness.age_step, STYPE = freshness.age_summary, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.age_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.age_agg(interval, interval) IS
    'summarises reads, one a row; an unknown age breaks its budget';

CREATE AGGREGATE freshness.rollup(freshness.age_summary) (
    SFUNC = freshness.age_combine, STYPE = freshness.age_summary, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness.age_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.rollup(freshness.age_summary) IS
    'the summary of all the reads of several summaries';

CREATE FUNCTION freshness.age_percentile(s freshness.age_summary, fraction float8) RETURNS interval
AS 'MODULE_PATHNAME', 'freshness_age_percentile' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.age_percentile IS 'a percentile of the known ages, to within 1%';

CREATE FUNCTION freshness.violation_rate(s freshness.age_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'freshness_violation_rate' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.violation_rate IS 'the exact share of reads that were over budget';

CREATE FUNCTION freshness.samples(s freshness.age_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'freshness_age_samples' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.samples(freshness.age_summary) IS 'the number of reads';

CREATE FUNCTION freshness.age_histogram(s freshness.age_summary)
RETURNS TABLE (low interval, high interval, samples bigint)
AS 'MODULE_PATHNAME', 'freshness_age_histogram' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 ROWS 20;
COMMENT ON FUNCTION freshness.age_histogram IS 'the number of ages from low up to high, on a log scale';
-- How monitoring checks its arguments, and spells times, shares and names.

CREATE FUNCTION freshness.slot_of(at timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_bin('15 minutes', at, timestamptz '2000-01-01 00:00+00');
COMMENT ON FUNCTION freshness.slot_of IS 'internal: the start of the quarter hour that holds an instant';

-- Cut short, since a source too long for an index would stop every roll-up.
CREATE FUNCTION freshness.source_key(source text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(left(source, 500), '');
COMMENT ON FUNCTION freshness.source_key IS 'internal: a source as monitoring stores it; empty for none';

CREATE FUNCTION freshness.instant(at timestamptz, fallback timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF at NOT BETWEEN '0001-01-01 00:00+00' AND '10000-01-01 00:00+00' THEN
        RAISE EXCEPTION 'time % is out of range for monitoring', at
            USING ERRCODE = 'datetime_field_overflow', HINT = 'Pass a time in the years 1 to 9999.';
    END IF;
    RETURN coalesce(at, fallback);
END
$$;
COMMENT ON FUNCTION freshness.instant IS 'internal: checks an "at" argument, and fills in its default';

CREATE FUNCTION freshness.duration(value interval, name text) RETURNS interval
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value <= '0' OR value > '100 years' THEN
        RAISE EXCEPTION '% "%" is out of range', name, value
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass an interval above zero, of at most 100 years.';
    END IF;
    RETURN make_interval(secs => extract(epoch FROM value) - extract(year FROM value) * 5.25 * 86400);
END
$$;
COMMENT ON FUNCTION freshness.duration IS 'internal: checks an interval, and gives it in hours: a day is 24, a month 720';

CREATE FUNCTION freshness.percent(share float8) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN round(100 * share::numeric, 1)::text || '%';
COMMENT ON FUNCTION freshness.percent IS 'internal: a share as an alarm spells it';

CREATE FUNCTION freshness.spell(span interval) RETURNS text
AS 'MODULE_PATHNAME', 'freshness_spell' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.spell IS 'internal: a duration as an alarm spells it';

CREATE FUNCTION freshness.subject(target regclass, source text, part text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp  -- so that the table is always qualified
RETURN concat_ws(' / ', target, nullif(source, ''), nullif(part, ''));
COMMENT ON FUNCTION freshness.subject IS 'internal: the name of what an alarm or a picture is about';
-- What monitoring remembers. Counts are kept by the quarter hour, a "slot".

-- A feed is listed here whether or not it has slots, so a dead one is still judged.
CREATE TABLE freshness.feed (
    guard_id   bigint,
    source     text COLLATE "C",
    first_seen timestamptz NOT NULL,
    PRIMARY KEY (guard_id, source)
);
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

-- maintain leaves two rows of a feed in write_count: its sums at -infinity, and zeros at the time of its last write.
-- Any other row is not rolled up yet.
CREATE VIEW freshness.pending_slots AS
SELECT guard_id, freshness.slot_of(at) AS slot, max(at) AS last_write, max(at) FILTER (WHERE changed > 0) AS last_change,
       sum(writes::float8) AS writes, sum(changed::float8) AS changed, sum(confirmed::float8) AS confirmed,
       sum((stale + conflict + future)::float8) AS dropped, sum(clamped::float8) AS clamped,
       sum(lagged::float8) AS lagged, sum(lag) AS lag, freshness.source_key(source) COLLATE "C" AS source
FROM freshness.write_count,
LATERAL (SELECT inserted + updated + deleted + revived + confirmed + duplicate + stale + conflict + future + mismatch) w (writes)
WHERE isfinite(at) AND writes + repaired > 0
GROUP BY 1, 2, 12;
COMMENT ON VIEW freshness.pending_slots IS 'internal: the writes since the last maintain, in the shape of feed_slot';

CREATE TABLE freshness.read_entry (
    at          timestamptz NOT NULL,
    age         interval,
    budget      interval NOT NULL,
    sample      float8 NOT NULL,
    field_class text COLLATE "C" NOT NULL,
    decision    text COLLATE "C" NOT NULL
);
COMMENT ON TABLE freshness.read_entry IS 'internal: the reads that log_read sampled since the last maintain';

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
    PRIMARY KEY (field_class, decision, slot)
);
CREATE INDEX read_slot_time ON freshness.read_slot (slot);
COMMENT ON TABLE freshness.read_slot IS 'internal: sampled reads, as maintain rolled them up';

CREATE VIEW freshness.pending_reads AS
SELECT freshness.slot_of(at) AS slot, sum(1 / sample) AS reads, count(*)::float8 AS samples,
       round(freshness.violation_rate(freshness.age_agg(age, budget)) * count(*)) AS violations,
       min(budget) AS min_budget, max(budget) AS max_budget, field_class, decision,
       freshness.age_agg(age, budget) AS summary
FROM freshness.read_entry
GROUP BY 1, field_class, decision;
COMMENT ON VIEW freshness.pending_reads IS 'internal: the reads since the last maintain, in the shape of read_slot';

CREATE VIEW freshness.read_slots AS TABLE freshness.read_slot UNION ALL TABLE freshness.pending_reads;
COMMENT ON VIEW freshness.read_slots IS 'internal: all sampled reads, rolled up or not';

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
    actual      jsonb
);
CREATE INDEX audit_entry_time ON freshness.audit_entry (at);
COMMENT ON TABLE freshness.audit_entry IS 'internal: the samples behind drift_report and audit_log';

CREATE TABLE freshness.alarm_episode (
    guard_id   bigint,  -- NULL for an alarm that is not about a guarded table
    since      timestamptz NOT NULL,
    raised_at  timestamptz NOT NULL,
    cleared_at timestamptz NOT NULL DEFAULT 'infinity',
    alarm      text COLLATE "C" NOT NULL,
    source     text COLLATE "C" NOT NULL,
    part       text COLLATE "C" NOT NULL,
    problem    text NOT NULL
);
CREATE INDEX alarm_episode_subject ON freshness.alarm_episode (alarm, source, cleared_at);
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
    at       timestamptz NOT NULL,
    problems text[] NOT NULL
);
CREATE INDEX maintenance_run_time ON freshness.maintenance_run (at);
COMMENT ON TABLE freshness.maintenance_run IS 'internal: when maintain ran, and which of its steps failed';

CREATE TABLE freshness.listed_guard (guard_id bigint PRIMARY KEY);
COMMENT ON TABLE freshness.listed_guard IS 'internal: the guards whose sources maintain has listed';

-- Any role could hold an advisory lock for ever, and autovacuum locks any table that has rows. This one stays empty.
CREATE TABLE freshness.maintenance_lock ();
COMMENT ON TABLE freshness.maintenance_lock IS 'internal: locked while maintain runs';

CREATE TYPE freshness.symptom AS (
    alarm    text,
    guard_id bigint,
    source   text,  -- '' for none
    part     text,  -- what else tells it from others of its kind; '' for nothing
    since    timestamptz,
    problem  text
);
COMMENT ON TYPE freshness.symptom IS 'internal: what one check found wrong';

-- A short incident that is over stays in the baseline: medians shrug it off, and if it was a false alarm, leaving
-- it out would repeat it every week.
CREATE FUNCTION freshness.incidents(alarm text, guard_id bigint, source text, part text, at timestamptz,
                                    OUT spans timestamptz[], OUT open_since timestamptz)
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 500 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT coalesce(array_agg(ARRAY[e.since, least(e.cleared_at, at)]), '{}'), min(e.since) FILTER (WHERE e.cleared_at > at)
    INTO spans, open_since
    FROM freshness.alarm_episode e
    WHERE (e.alarm, e.source, e.part) = (incidents.alarm, incidents.source, incidents.part)
      AND e.guard_id IS NOT DISTINCT FROM incidents.guard_id AND e.raised_at <= at
      AND (e.cleared_at > at OR e.cleared_at > e.since + interval '24 hours');
END
$$;
COMMENT ON FUNCTION freshness.incidents IS 'internal: the starts and ends of the periods that an alarm''s baseline leaves out';

CREATE FUNCTION freshness.baseline_start(at timestamptz, open_since timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN least(at, open_since) - interval '868 hours';  -- five weeks, a day and four hours
COMMENT ON FUNCTION freshness.baseline_start IS 'internal: how far back a baseline reaches';
CREATE FUNCTION freshness.log_read(field_class text, decision text, age interval, budget interval,
                                   sample float8 DEFAULT 0.01, at timestamptz DEFAULT NULL)
RETURNS void
AS 'MODULE_PATHNAME', 'freshness_log_read' LANGUAGE c COST 5;
COMMENT ON FUNCTION freshness.log_read IS
    'records the age of a value as it was read, for a random share of calls; does nothing where writes are impossible';

CREATE FUNCTION freshness.age_report_at(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (field_class text, decision text, reads bigint, samples bigint, p50 interval, p90 interval, p99 interval,
               min_budget interval, max_budget interval, violation_rate float8, summary freshness.age_summary)
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER COST 10000 ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := freshness.instant(at, statement_timestamp());
    since timestamptz := freshness.slot_of(until - freshness.duration(coalesce(period, '7 days'), 'period'));
BEGIN
    RETURN QUERY
    SELECT r.field_class COLLATE "default", r.decision COLLATE "default", least(r.reads, 9e18)::bigint,
           freshness.samples(r.summary), freshness.age_percentile(r.summary, 0.5),
           freshness.age_percentile(r.summary, 0.9), freshness.age_percentile(r.summary, 0.99),
           r.min_budget, r.max_budget, freshness.violation_rate(r.summary), r.summary
    FROM (SELECT s.field_class, s.decision, sum(s.reads) AS reads, min(s.min_budget) AS min_budget,
                 max(s.max_budget) AS max_budget, freshness.rollup(s.summary) AS summary
          FROM freshness.read_slots s WHERE s.slot BETWEEN since AND until GROUP BY 1, 2) r
    ORDER BY 10 DESC, 1, 2;
END
$$;
COMMENT ON FUNCTION freshness.age_report_at IS 'age_report for any period';

CREATE VIEW freshness.age_report AS SELECT * FROM freshness.age_report_at();
COMMENT ON VIEW freshness.age_report IS 'how old values were when read, over the last 7 days, by field class and decision';

CREATE FUNCTION freshness.judge_rise(
    slots timestamptz[], parts float8[], wholes float8[], known_from timestamptz, incidents timestamptz[],
    is_share boolean, harmless float8, at timestamptz,
    OUT since timestamptz, OUT seen float8, OUT usual float8)
AS 'MODULE_PATHNAME', 'freshness_judge_rise' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION freshness.judge_rise IS 'internal: the last hour''s level, if it is well above that of like hours';

CREATE FUNCTION freshness.read_symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH pending AS MATERIALIZED (TABLE freshness.pending_reads),
    suspect AS (
        SELECT s.field_class, s.decision, s.field_class || ' for ' || s.decision AS part
        FROM (TABLE freshness.read_slot UNION ALL TABLE pending) s
        WHERE s.slot BETWEEN at - interval '75 minutes' AND at AND s.violations > 0
        GROUP BY 1, 2)
    SELECT 'budget_violations', NULL::bigint, '', p.part, r.since,
           format('%s of the last hour''s reads were over budget; %s is usual.',
                  freshness.percent(r.seen), freshness.percent(r.usual))
    FROM suspect p,
    LATERAL freshness.incidents('budget_violations', NULL, '', p.part, at) i,
    LATERAL (SELECT array_agg(s.slot), array_agg(s.violations), array_agg(s.samples), min(s.slot)
             FROM (TABLE freshness.read_slot UNION ALL TABLE pending) s
             WHERE (s.field_class, s.decision) = (p.field_class, p.decision)
               AND s.slot BETWEEN freshness.baseline_start(at, i.open_since) AND at) h (slots, violations, samples, first),
    LATERAL freshness.judge_rise(h.slots, h.violations, h.samples, h.first, i.spans, true, 0.05, at) r
    WHERE r.since IS NOT NULL
$$;
COMMENT ON FUNCTION freshness.read_symptoms IS 'internal: the check on budget violations';

REVOKE ALL ON FUNCTION freshness.judge_rise FROM PUBLIC;
SELECT freshness.reserve('monitor', 'FUNCTION freshness.log_read', 'FUNCTION freshness.age_report_at', 'TABLE freshness.age_report');
-- The two functions that read a user's table run with the caller's rights, and build their query from the guard.

CREATE FUNCTION freshness.guard_of(target regclass) RETURNS freshness.guards
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard freshness.guards;
BEGIN
    PERFORM freshness.require_undistributed(target, 'audit or monitor feeds');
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
COMMENT ON FUNCTION freshness.guard_of IS 'internal: a table''s row of guards, or an error';

CREATE FUNCTION freshness.column_types(target regclass, columns name[])
RETURNS TABLE (name name, place integer, type text)
LANGUAGE sql STABLE PARALLEL SAFE COST 500 ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
    -- A domain's base type, since a reading may lack a column that the domain requires.
    SELECT a.attname, array_position(columns, a.attname), format_type(base.type, base.typmod)
    FROM pg_attribute a JOIN pg_type d ON d.oid = a.atttypid,
    LATERAL (SELECT coalesce(nullif(d.typbasetype, 0), d.oid), greatest(d.typtypmod, a.atttypmod)) base (type, typmod)
    WHERE a.attrelid = target AND a.attname = ANY (columns)
$$;
COMMENT ON FUNCTION freshness.column_types IS 'internal: how to declare some of a table''s columns';

CREATE FUNCTION freshness.audit_sample(
    target regclass, size integer, reads_from regclass DEFAULT NULL, hot integer DEFAULT 50,
    recent interval DEFAULT '1 hour', at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (key jsonb, stratum text, reads float8, weight float8, ticket jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    guard freshness.guards := freshness.guard_of(target);
    until timestamptz := freshness.instant(at, statement_timestamp());
    since timestamptz := until - freshness.duration(coalesce(recent, '1 hour'), 'recent');
    item  name[] := array_remove(guard.key, guard.source_column);
    keys  record;
    demand text;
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
           string_agg(format('t.%I::%s = w.k%s', name, type, place), ' AND ') AS written_match
    INTO keys FROM freshness.column_types(target, guard.key);

    IF reads_from IS NOT NULL THEN
        IF (SELECT count(*) FROM freshness.column_types(reads_from, guard.key || name 'reads')) <= cardinality(guard.key) THEN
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
    END IF;

    -- Strata take turns in proportion to their shares, so what a small one cannot use goes to the others.
    RETURN QUERY EXECUTE format($query$
        WITH written AS (
            SELECT DISTINCT %1$s
            FROM (SELECT c.key FROM freshness.change_log c WHERE c.target = $1 AND c.observed_at BETWEEN $4 AND $5
                  ORDER BY c.observed_at DESC LIMIT 10 * $2) c, jsonb_to_record(c.key) t (%4$s)),
        live AS MATERIALIZED (
            SELECT %1$s, least(greatest(nullif(d.reads, 'NaN'), 0), 1e12) AS reads, w.k1 IS NOT NULL OR %8$s AS written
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
             ELSE format('(t.%I BETWEEN $4 AND $5) IS TRUE', guard.observed_at) END,
        coalesce('t.' || quote_ident(guard.tombstone) || ' IS NOT TRUE', 'true'))
    USING target, size, coalesce(hot, 50), since, until;
END
$$;
COMMENT ON FUNCTION freshness.audit_sample IS 'picks rows to fetch afresh: the most read, the recently written, and the rest';

CREATE FUNCTION freshness.readings(target regclass, rows jsonb) RETURNS TABLE (number bigint, reading jsonb)
AS 'MODULE_PATHNAME', 'freshness_readings' LANGUAGE c STABLE COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness.readings IS 'internal: record_audit''s rows as the table spells them, or an error that names a bad one';

CREATE FUNCTION freshness.store_audit(target regclass, samples jsonb, at timestamptz) RETURNS void
AS 'MODULE_PATHNAME', 'freshness_store_audit' LANGUAGE c STRICT COST 10000;
COMMENT ON FUNCTION freshness.store_audit IS 'internal: keeps record_audit''s findings, for a caller who may read the table';

CREATE FUNCTION freshness.record_audit(
    target regclass, rows jsonb, decision text DEFAULT 'listing', high_water text DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    guard    freshness.guards := freshness.guard_of(target);
    readings jsonb := (SELECT coalesce(jsonb_agg(r.reading ORDER BY r.number), '[]') FROM freshness.readings(target, rows) r);
    columns  name[] := guard.key || guard.version || guard.epoch || guard.source_column
        || ARRAY(SELECT jsonb_array_elements_text(f.value)::name FROM jsonb_each(guard.fields) f);
    version_type text := (SELECT c.type FROM freshness.column_types(target, ARRAY[guard.version]) c);
    stream   name[] := array_remove(ARRAY[guard.source_column, guard.epoch], NULL);  -- within which versions are ordered
    samples  jsonb;
BEGIN
    at := freshness.instant(at, clock_timestamp());
    -- Times and log positions are ordered across rows. A number may be each row's own counter, so it is not trusted.
    IF high_water IS NULL AND NOT guard.polled AND version_type ~ '^(timestamp|pg_lsn)' THEN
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
                   (e.reading ->> $6)::boolean IS TRUE AS gone, %7$s AS epoch_step,
                   t.%4$I AS cached_version, r.%4$I AS true_version, ROW(%8$s)::text AS stream
            FROM jsonb_array_elements($1) WITH ORDINALITY e (reading, place)
            CROSS JOIN jsonb_to_record(e.reading) r (%2$s)
            LEFT JOIN %1$s t ON %3$s
            CROSS JOIN jsonb_each($2) c
            WHERE (e.reading ->> $6)::boolean OR e.reading ?| ARRAY(SELECT jsonb_array_elements_text(c.value)))
        SELECT jsonb_agg(jsonb_build_object(
            'key', k.key, 'copy', hashtextextended(k.key::text, (extract(epoch FROM (assessment).as_of) * 1e6)::bigint),
            'source', coalesce(stored, fresh) ->> $8, 'field_class', field_class,
            'stratum', coalesce(reading #>> '{_audit,stratum}', 'other'),
            'weight', coalesce((reading #>> '{_audit,weight}')::float8, 1),
            'in_budget', (assessment).state = 'fresh', 'p_wrong', least((assessment).p_wrong, $10), 'served', served, 'actual', actual,
            'finding', CASE
                WHEN epoch_step < 0 OR epoch_step = 0 AND true_version < cached_version THEN NULL
                WHEN served IS NOT DISTINCT FROM actual THEN 'correct'
                WHEN epoch_step > 0 THEN 'drift'
                ELSE freshness.classify(true, cached_version, true_version,
                         (CASE WHEN lower($5) = 'stored' THEN (SELECT marks FROM mark) ->> stream ELSE $5 END)::%5$s) END)
            ORDER BY place, field_class)
        FROM pair,
        LATERAL (SELECT jsonb_object_agg(k, coalesce(stored, fresh) -> k) FROM unnest($7) k) k (key),
        LATERAL (SELECT jsonb_object_agg(c, stored -> c) FILTER (WHERE stored IS NOT NULL AND (stored ->> $9)::boolean IS NOT TRUE),
                        jsonb_object_agg(c, fresh -> c) FILTER (WHERE NOT gone)
                 FROM jsonb_array_elements_text(columns) c WHERE gone OR reading ? c) v (served, actual)
        $query$,
        target,
        (SELECT string_agg(format('%I %s', c.name, c.type), ', ') FROM freshness.column_types(target, columns) c),
        (SELECT string_agg(format('t.%1$I::%2$s = r.%1$I', c.name, c.type), ' AND ') FROM freshness.column_types(target, guard.key) c),
        guard.version, version_type, (SELECT string_agg(format('t.%I', c), ', ') FROM unnest(stream) c),
        CASE WHEN guard.epoch IS NULL THEN '0'
             ELSE format('CASE WHEN r.%1$I > t.%1$I THEN 1 WHEN r.%1$I < t.%1$I THEN -1 ELSE 0 END', guard.epoch) END,
        (SELECT string_agg(format('coalesce(t.%1$I, r.%1$I)', c), ', ') FROM unnest(stream) c))
    INTO samples
    USING readings, guard.fields, coalesce(decision, 'listing'), at, high_water, coalesce(guard.tombstone, 'tombstoned')::text,
          guard.key::text[], guard.source_column::text, guard.tombstone::text,
          -- A pinned budget can be so long that the model expects worse than the decision tolerates. That excuses nothing.
          (SELECT d.tolerance FROM freshness.decisions d WHERE d.name = freshness.fold_name(coalesce(decision, 'listing')));

    PERFORM freshness.store_audit(target, samples, at);
    RETURN QUERY SELECT * FROM jsonb_to_recordset(samples)
        s (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb);
END
$$;
COMMENT ON FUNCTION freshness.record_audit IS 'compares fresh readings with what is being served, and records each finding';

SELECT freshness.reserve('monitor', 'FUNCTION freshness.audit_sample', 'FUNCTION freshness.record_audit', 'FUNCTION freshness.store_audit');
-- Ten audits of one cached copy are one sample, not ten: if it is wrong, it is wrong each time. The latest stands
-- for them all, with their weight.
CREATE FUNCTION freshness.audit_samples(since timestamptz, until timestamptz) RETURNS SETOF freshness.audit_entry
LANGUAGE sql STABLE PARALLEL SAFE ROWS 5000
BEGIN ATOMIC
    SELECT DISTINCT ON (copy, guard_id, field_class, stratum, in_budget)
           guard_id, at, copy, p_wrong,
           least(sum(weight) OVER (PARTITION BY copy, guard_id, field_class, stratum, in_budget), 1e15),
           finding, in_budget, source, field_class, stratum, key, served, actual
    FROM freshness.audit_entry
    WHERE at > since AND at <= until
    ORDER BY copy, guard_id, field_class, stratum, in_budget, at DESC, finding DESC;
END;
COMMENT ON FUNCTION freshness.audit_samples IS 'internal: a period''s audit samples, one for each cached copy';

CREATE FUNCTION freshness.drift_report_at(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (target regclass, source text, field_class text, stratum text, samples bigint, in_budget_samples bigint,
               drift_rate float8, low float8, high float8, expected float8, exceeds boolean, loss_rate float8,
               transform_rate float8, summary freshness.drift_summary)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := freshness.instant(at, statement_timestamp());
    since timestamptz := until - freshness.duration(coalesce(period, '7 days'), 'period');
BEGIN
    RETURN QUERY
    SELECT g.target, nullif(a.source, '') COLLATE "default", a.field_class COLLATE "default", a.stratum COLLATE "default",
           freshness.samples(a.summary), freshness.in_budget_samples(a.summary), freshness.drift_rate(a.summary),
           b.low, b.high, freshness.expected_drift(a.summary), freshness.drift_exceeds(a.summary),
           freshness.loss_rate(a.summary), freshness.transform_rate(a.summary), a.summary
    FROM (SELECT s.guard_id, s.source, s.field_class, s.stratum,
                 freshness.drift_agg(s.finding, s.in_budget, s.p_wrong, s.weight) AS summary
          FROM freshness.audit_samples(since, until) s GROUP BY 1, 2, 3, 4) a
    JOIN freshness.guards g USING (guard_id), LATERAL freshness.drift_bounds(a.summary) b
    ORDER BY g.target::text, 2, 3, array_position('{hot,warm,recent,cold}', a.stratum), 4;
END
$$;
COMMENT ON FUNCTION freshness.drift_report_at IS 'drift_report for any period';

CREATE VIEW freshness.drift_report AS SELECT * FROM freshness.drift_report_at();
COMMENT ON VIEW freshness.drift_report IS 'how often audited values were wrong inside their budget, over the last 7 days, by stratum';

CREATE VIEW freshness.audit_log WITH (security_barrier) AS
SELECT g.target, nullif(a.source, '') AS source, a.key, a.field_class, a.stratum, a.at, a.finding, a.in_budget, a.served, a.actual
FROM freshness.audit_entry a JOIN freshness.guards g USING (guard_id)
WHERE a.key IS NOT NULL AND freshness.may_read(a.guard_id, a.key);
COMMENT ON VIEW freshness.audit_log IS 'the wrong values that audits found, in rows that the reader may see';

CREATE FUNCTION freshness.judge_drift(audits freshness.drift_summary[],
                                      OUT latest integer, OUT samples bigint, OUT rate float8, OUT expected float8)
AS 'MODULE_PATHNAME', 'freshness_judge_drift' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION freshness.judge_drift IS 'internal: the latest audits, given newest first, if they are above their forecast';

CREATE FUNCTION freshness.audit_symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    -- Two days, so that a daily audit that runs late does not clear its own alarm. Weights would only blunt the test
    -- of whether the model holds.
    WITH slot AS (
        SELECT s.guard_id, s.source, s.field_class, s.stratum, min(s.at) AS first, max(s.at) AS last,
               freshness.drift_agg(s.finding, s.in_budget, s.p_wrong, 1) AS summary, count(*) AS samples,
               count(*) FILTER (WHERE s.finding = 'loss') AS lost, count(*) FILTER (WHERE s.finding = 'transform') AS garbled,
               max(max(s.at)) OVER (PARTITION BY s.guard_id, s.source, s.field_class) AS last_audit
        FROM freshness.audit_samples($1 - interval '48 hours', $1) s
        GROUP BY 1, 2, 3, 4, freshness.slot_of(s.at))
    SELECT 'drift', a.guard_id, a.source, a.field_class || ', ' || a.stratum, a.starts[b.latest],
           format('%s of %s audited values were wrong inside their budget; the model expects %s.',
                  freshness.percent(b.rate), b.samples, freshness.percent(b.expected))
    FROM (SELECT guard_id, source, field_class, stratum,
                 array_agg(first ORDER BY first DESC) AS starts, array_agg(summary ORDER BY first DESC) AS audits
          FROM slot GROUP BY 1, 2, 3, 4) a,
    LATERAL freshness.judge_drift(a.audits) b
    WHERE b.latest IS NOT NULL
    UNION ALL
    SELECT k.alarm, guard_id, source, field_class, min(first) FILTER (WHERE k.found > 0),
           format(k.problem, sum(k.found), sum(samples))
    FROM slot, LATERAL (VALUES
        ('loss', lost, '%s of %s audited values missed an update that the stream has passed.'),
        ('transform', garbled, '%s of %s audited values differ from the source at the same version.')) k (alarm, found, problem)
    WHERE last > last_audit - interval '1 hour'
    GROUP BY k.alarm, k.problem, guard_id, source, field_class
    HAVING sum(k.found) > 0
$$;
COMMENT ON FUNCTION freshness.audit_symptoms IS 'internal: the checks on drift, loss and transforms';

SELECT freshness.reserve('monitor', 'FUNCTION freshness.drift_report_at', 'TABLE freshness.drift_report', 'TABLE freshness.audit_log');
-- A feed is one source of one guarded table.

CREATE FUNCTION freshness.silence(seen bigint, history bigint[], confidence float8 DEFAULT 0.999,
                                  OUT expected float8, OUT floor bigint, OUT silent boolean)
AS 'MODULE_PATHNAME', 'freshness_silence' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness.silence IS 'whether a count of changes is too low, given those of like periods';

CREATE FUNCTION freshness.judge_silence(
    slots timestamptz[], changed float8[], known_from timestamptz, incidents timestamptz[],
    judged_at timestamptz, raised_at timestamptz, cleared_at timestamptz, at timestamptz,
    OUT state text, OUT since timestamptz, OUT window_start timestamptz, OUT seen float8, OUT expected float8, OUT floor float8)
AS 'MODULE_PATHNAME', 'freshness_judge_silence' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION freshness.judge_silence IS 'internal: a feed''s latest changes against those of like times';

CREATE FUNCTION freshness.like_periods(
    slots timestamptz[], changed float8[], known_from timestamptz, incidents timestamptz[], starts timestamptz[], hours integer)
RETURNS TABLE (start timestamptz, seen float8, usual float8)
AS 'MODULE_PATHNAME', 'freshness_like_periods' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5000 ROWS 10;
COMMENT ON FUNCTION freshness.like_periods IS 'internal: a feed''s changes in some periods, beside those of like periods';

CREATE FUNCTION freshness.mean_lag(seconds float8) RETURNS interval
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN make_interval(secs => least(greatest(seconds, 0), 1e12));
COMMENT ON FUNCTION freshness.mean_lag IS 'internal: a lag in seconds as an interval, however absurd the source''s clock';

CREATE FUNCTION freshness.slots_of(guard_id bigint, source text, pending freshness.feed_slot[], since timestamptz, until timestamptz)
RETURNS SETOF freshness.feed_slot
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT * FROM freshness.feed_slot s WHERE s.guard_id = $1 AND s.source = $2 COLLATE "C" AND s.slot BETWEEN since AND until
    UNION ALL
    SELECT * FROM unnest(pending) s WHERE s.slot BETWEEN since AND until;
END;
COMMENT ON FUNCTION freshness.slots_of IS 'internal: a feed''s slots in a period, with those not yet rolled up';

-- Starts from the guards and the feeds that are known, not from the writes: a dead feed has none.
CREATE FUNCTION freshness.feed_histories(since timestamptz, until timestamptz)
RETURNS TABLE (guard_id bigint, target regclass, source text, first_seen timestamptz, last_change timestamptz,
               slots timestamptz[], changed float8[], known_from timestamptz, incidents timestamptz[],
               open_since timestamptz, pending freshness.feed_slot[])
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dead_since timestamptz;
BEGIN
    FOR guard_id, target, source, first_seen, last_change, pending IN
        SELECT g.guard_id, g.target, coalesce(f.source, ''), coalesce(f.first_seen, g.since), f.last_change, f.pending
        FROM freshness.guards g LEFT JOIN (
            SELECT coalesce(f.guard_id, p.guard_id), coalesce(f.source, p.source), least(f.first_seen, p.first_seen),
                   p.last_change, p.slots
            FROM freshness.feed f FULL JOIN (
                SELECT p.guard_id, p.source, min(p.slot) AS first_seen, max(p.last_change) AS last_change,
                       array_agg(ROW(p.*)::freshness.feed_slot) AS slots
                FROM freshness.pending_slots p WHERE p.slot <= until GROUP BY 1, 2) p
            ON (f.guard_id, f.source) = (p.guard_id, p.source)
        ) f (guard_id, source, first_seen, last_change, pending) ON f.guard_id = g.guard_id
        WHERE coalesce(f.first_seen, g.since) <= until AND NOT freshness.is_distributed(g.target)
          AND (f.guard_id IS NOT NULL OR g.guard_id NOT IN (SELECT o.guard_id FROM freshness.forgotten_feed o))
    LOOP
        last_change := greatest(last_change, (
            SELECT s.last_change FROM freshness.feed_slot s
            WHERE (s.guard_id, s.source) = (feed_histories.guard_id, feed_histories.source) AND s.slot <= until AND s.changed > 0
            ORDER BY s.slot DESC LIMIT 1));
        SELECT * INTO incidents, open_since FROM freshness.incidents('silence', guard_id, source, '', until);
        -- A week with no change stays out of the baseline even if maintain was not there to see it.
        dead_since := CASE WHEN last_change < until - interval '168 hours' THEN last_change + interval '2 hours' END;
        IF dead_since IS NOT NULL THEN
            incidents := incidents || ARRAY[[dead_since, until]];
        END IF;
        known_from := greatest(first_seen, freshness.baseline_start(since, least(open_since, dead_since)));
        SELECT coalesce(array_agg(s.slot), '{}'), coalesce(array_agg(s.changed), '{}') INTO slots, changed
        FROM freshness.slots_of(guard_id, source, pending, known_from, until) s;
        RETURN NEXT;
    END LOOP;
END
$$;
COMMENT ON FUNCTION freshness.feed_histories IS 'internal: each feed''s changes by slot, with the baseline for a period';

CREATE FUNCTION freshness.feed_states(at timestamptz)
RETURNS TABLE (guard_id bigint, target regclass, source text, first_seen timestamptz, last_change timestamptz,
               pending freshness.feed_slot[], state text, since timestamptz, window_start timestamptz, seen float8,
               expected float8, floor float8, stillborn boolean, usual_day float8, day freshness.feed_slot)
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT h.guard_id, h.target, h.source, h.first_seen, h.last_change, h.pending,
           CASE WHEN stillborn THEN 'silent' ELSE j.state END,
           CASE WHEN stillborn OR j.state = 'silent' AND h.last_change < at - interval '168 hours'
                THEN coalesce(h.last_change, h.first_seen) ELSE coalesce(h.open_since, j.since) END,
           j.window_start, j.seen, j.expected, j.floor, stillborn, l.usual, d.day
    FROM freshness.feed_histories(at, at) h,
    (SELECT max(m.at) FROM freshness.maintenance_run m WHERE m.at <= $1) run (judged_at),
    LATERAL (SELECT min(e.raised_at) FILTER (WHERE e.cleared_at > at), max(e.cleared_at) FILTER (WHERE e.cleared_at <= at)
             FROM freshness.alarm_episode e
             WHERE (e.alarm, e.source, e.guard_id) = ('silence', h.source, h.guard_id) AND e.raised_at <= at
            ) e (raised_at, cleared_at),
    LATERAL freshness.judge_silence(h.slots, h.changed, h.known_from, h.incidents, run.judged_at, e.raised_at, e.cleared_at, at) j,
    LATERAL freshness.like_periods(h.slots, h.changed, h.known_from, h.incidents, ARRAY[at - interval '24 hours'], 24) l,
    -- A feed that never got going has no rhythm to fall short of. One loaded on a Friday gets the weekend's grace.
    LATERAL (SELECT CASE WHEN h.last_change IS NULL THEN at > h.first_seen + interval '24 hours'
                         ELSE h.last_change < h.first_seen + interval '24 hours' AND at > h.last_change + interval '84 hours'
                    END) s (stillborn),
    LATERAL (SELECT ROW(h.guard_id, min(s.slot), max(s.last_write), max(s.last_change), sum(s.writes), sum(s.changed),
                        sum(s.confirmed), sum(s.dropped), sum(s.clamped), sum(s.lagged), sum(s.lag), h.source)::freshness.feed_slot
             FROM freshness.slots_of(h.guard_id, h.source, h.pending, freshness.slot_of(at) - interval '24 hours', at) s) d (day)
$$;
COMMENT ON FUNCTION freshness.feed_states IS 'internal: each feed''s pulse, and its last day as one slot';

CREATE FUNCTION freshness.feed_health_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (target regclass, source text, state text, last_change timestamptz, window_start timestamptz, seen bigint,
               expected bigint, floor bigint, writes bigint, changes bigint, usual_changes bigint, confirmed bigint,
               dropped bigint, clamped bigint, lag interval)
LANGUAGE sql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT target, nullif(source, ''), state, last_change, window_start, seen, expected, floor,
           coalesce((day).writes, 0), coalesce((day).changed, 0), usual_day, coalesce((day).confirmed, 0),
           coalesce((day).dropped, 0), coalesce((day).clamped, 0), freshness.mean_lag((day).lag / nullif((day).lagged, 0))
    FROM freshness.feed_states(freshness.instant(at, statement_timestamp()))
    ORDER BY state <> 'silent', target::text, source
$$;
COMMENT ON FUNCTION freshness.feed_health_at IS 'feed_health at any time';

CREATE VIEW freshness.feed_health AS SELECT * FROM freshness.feed_health_at();
COMMENT ON VIEW freshness.feed_health IS 'whether each source of each guarded table is alive, and its last day''s writes';

CREATE FUNCTION freshness.feed_rhythm(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days')
RETURNS TABLE (target regclass, source text, hour timestamptz, changes bigint, usual bigint)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    until timestamptz := date_trunc('hour', freshness.instant(at, statement_timestamp()), 'UTC');
    since timestamptz := date_trunc('hour', until - freshness.duration(coalesce(period, '7 days'), 'period'), 'UTC');
BEGIN
    RETURN QUERY
    SELECT h.target, nullif(h.source, ''), l.start, l.seen::bigint, l.usual::bigint
    FROM freshness.feed_histories(since, until) h,
    LATERAL freshness.like_periods(h.slots, h.changed, h.known_from, h.incidents,
        ARRAY(SELECT generate_series(greatest(since, date_trunc('hour', h.first_seen, 'UTC')), until - interval '1 hour', '1 hour')), 1) l;
END
$$;
COMMENT ON FUNCTION freshness.feed_rhythm IS 'each feed''s changes in each whole hour of a period, beside the usual number';

CREATE FUNCTION freshness.feed_symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH f AS MATERIALIZED (SELECT * FROM freshness.feed_states(at)),
    -- Only a feed that is past the harmless level has its history read.
    suspect AS MATERIALIZED (
        SELECT f.guard_id, f.source, f.first_seen, f.pending, k.alarm, k.harmless
        FROM f, LATERAL freshness.slots_of(f.guard_id, f.source, f.pending, at - interval '75 minutes', at) s,
        LATERAL (VALUES ('stale_writes', s.dropped, s.writes, 0.02), ('clamps', s.clamped, s.writes, 0.001),
                        ('pipeline_lag', s.lag, s.lagged, 60)) k (alarm, part, whole, harmless)
        GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(k.part) > k.harmless * sum(k.whole))
    SELECT 'silence', guard_id, source, '', since,
           CASE WHEN stillborn AND last_change IS NULL THEN 'The feed has never brought a change.'
                WHEN stillborn THEN 'The feed has brought no change since its first day.'
                ELSE format('%s %s in the last %s, where like times had about %s.', seen,
                            CASE WHEN seen = 1 THEN 'change' ELSE 'changes' END,
                            freshness.spell(at - window_start), round(expected))
                     || CASE WHEN last_change < window_start
                             THEN format(' The last change was %s ago.', freshness.spell(at - last_change)) ELSE '' END END
    FROM f WHERE state = 'silent'
    UNION ALL
    SELECT 'only_304s', guard_id, source, '', coalesce(last_change, first_seen),
           format('%s confirmations and no change in the last day.', (day).confirmed)
    FROM f
    WHERE (day).confirmed >= 10 AND (day).changed = 0 AND first_seen <= at - interval '24 hours' AND coalesce(usual_day >= 10, true)
    UNION ALL
    SELECT p.alarm, p.guard_id, p.source, '', r.since,
           CASE p.alarm
           WHEN 'pipeline_lag' THEN format('Messages took %s to arrive in the last hour; %s is usual.',
                                           freshness.spell(freshness.mean_lag(r.seen)), freshness.spell(freshness.mean_lag(r.usual)))
           ELSE format('%s of the last hour''s writes %s; %s is usual.', freshness.percent(r.seen),
                       CASE p.alarm WHEN 'clamps' THEN 'were dated in the future' ELSE 'were dropped as stale, conflicting or future' END,
                       freshness.percent(r.usual)) END
    FROM suspect p,
    LATERAL freshness.incidents(p.alarm, p.guard_id, p.source, '', at) i,
    LATERAL (SELECT array_agg(s.slot),
                    array_agg(CASE p.alarm WHEN 'pipeline_lag' THEN s.lag WHEN 'clamps' THEN s.clamped ELSE s.dropped END),
                    array_agg(CASE p.alarm WHEN 'pipeline_lag' THEN s.lagged ELSE s.writes END), min(s.slot)
             FROM freshness.slots_of(p.guard_id, p.source, p.pending, freshness.baseline_start(at, i.open_since), at) s
            ) h (slots, parts, wholes, first),
    LATERAL freshness.judge_rise(h.slots, h.parts, h.wholes, h.first, i.spans, p.alarm <> 'pipeline_lag', p.harmless, at) r
    WHERE r.since IS NOT NULL
$$;
COMMENT ON FUNCTION freshness.feed_symptoms IS 'internal: the checks on silence, 304s, stale writes, clamps and lag';

REVOKE ALL ON FUNCTION freshness.judge_silence, freshness.like_periods FROM PUBLIC;
SELECT freshness.reserve('monitor', 'FUNCTION freshness.feed_health_at', 'TABLE freshness.feed_health', 'FUNCTION freshness.feed_rhythm');
-- The checks on the queue's sources. They read its present state, whatever the time asked for.

CREATE FUNCTION freshness.unclaimed_since(source text, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s        freshness.queue_source := (SELECT q FROM freshness.queue_source q WHERE q.name = source);
    g        freshness.queue_gate := (SELECT q FROM freshness.queue_gate q WHERE q.source_id = s.source_id);
    -- A worker may wake only once an hour, unless max_interval says that it must not.
    deadline timestamptz := at - least(greatest(s.max_interval, '10 minutes'), '90 minutes');
    -- The dearest request, and the tokens that a claim of it needs.
    cost     float8 := greatest(1, (SELECT max(value::float8) FROM jsonb_each(s.costs)));
    needed   float8 := least(s.burst, cost + s.reserve * s.burst);
    refill   interval := make_interval(secs => least(needed / s.requests_per_second, 1e9));
    since    timestamptz := (freshness.incidents('workers_stopped', NULL, freshness.source_key(source), '', at)).open_since;
BEGIN
    -- Only a worker ends an open alarm: replan puts overdue items off, and midnight or a new setting mends nothing.
    IF g.claimed_at <= since THEN
        RETURN since;
    END IF;

    SELECT a.due_at INTO since FROM freshness.queue_agenda a
    WHERE a.source_id = s.source_id AND a.due_at <= deadline
      AND EXISTS (SELECT FROM freshness.queue_item i WHERE i.item_id = ANY (a.item_id || a.others) AND i.due_at = a.due_at OFFSET 0)
    ORDER BY a.due_at LIMIT 1;
    IF NOT FOUND OR g.tokens + greatest(extract(epoch FROM at) - extract(epoch FROM g.refilled_at), 0) * s.requests_per_second < needed THEN
        RETURN NULL;
    END IF;
    since := greatest(since, s.set_at, g.paused_until, CASE
        WHEN g.spent_today + cost > s.requests_per_day OR g.claimed_today + cost > s.requests_per_day * (1 - s.reserve)
        THEN g.day_ends_at
        -- Whether yesterday's quota ran out is forgotten.
        WHEN s.requests_per_day IS NOT NULL AND g.claimed_today = 0 THEN g.day_ends_at - interval '24 hours' END);
    IF since > deadline THEN
        RETURN NULL;
    END IF;
    since := greatest(since, g.claimed_at + refill);
    RETURN CASE WHEN since <= deadline THEN since END;
END
$$;
COMMENT ON FUNCTION freshness.unclaimed_since IS 'internal: since when a source''s workers could have claimed and have not, if that is too long';

CREATE FUNCTION freshness.queue_symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH s AS MATERIALIZED (SELECT freshness.source_key(source) AS name, * FROM freshness.sources)
    SELECT 'breaker_open', NULL::bigint, name, '', down_since,
           format('The breaker is %s; the last failure was %s.', breaker, coalesce('status ' || last_failure_status, 'no answer'))
           || CASE WHEN greatest(next_probe_at, paused_until) < at - interval '90 minutes'
                   THEN format(' No worker has sent the probe that was due %s ago.', freshness.spell(at - next_probe_at)) ELSE '' END
    FROM s WHERE down_since <= at
    UNION ALL
    SELECT 'allowance', NULL, name, '', least(short_since, at),
           format('Polling each item once in max_interval takes %s requests a day; the allowance gives %s.',
                  ceil(needed_per_day), floor(allowance_per_day))
    FROM s WHERE short_since IS NOT NULL
    UNION ALL
    SELECT 'only_304s', NULL, name, '', not_modified_since, format('The last %s answers were all 304 Not Modified.', not_modified)
    FROM s WHERE not_modified_since <= at - interval '24 hours' AND not_modified >= 10
    UNION ALL
    SELECT 'workers_stopped', NULL, name, '', since,
           format('Items have been due for %s, with allowance to spare, and no worker has claimed any.', freshness.spell(at - since))
    FROM (SELECT * FROM s WHERE items > 0 AND down_since IS NULL OFFSET 0) s, LATERAL freshness.unclaimed_since(source, at) since
    WHERE since IS NOT NULL
    UNION ALL
    SELECT 'leases_lapsing', NULL, s.name, '', g.lapsed_since,
           format('For %s, leases have run out and no request has been completed in time.', freshness.spell(g.lapsed_at - g.lapsed_since))
    FROM freshness.queue_gate g JOIN freshness.queue_source q USING (source_id) JOIN s ON s.source = q.name
    WHERE s.items > 0 AND g.lapsed_at >= g.lapsed_since + interval '10 minutes' AND g.lapsed_since <= at
      AND NOT EXISTS (SELECT FROM freshness.queue_report r WHERE r.source_id = g.source_id AND r.answers > 0)
$$;
COMMENT ON FUNCTION freshness.queue_symptoms IS 'internal: the checks on breakers, allowances, 304s, workers and leases';

REVOKE ALL ON FUNCTION freshness.unclaimed_since FROM PUBLIC;
CREATE INDEX snapshot_entry_feed ON freshness.snapshot_entry (guard_id, source, at);
CREATE INDEX snapshot_entry_refused ON freshness.snapshot_entry (at) WHERE refusal IS NOT NULL;

CREATE FUNCTION freshness.promoted_snapshots(guard_id bigint, source text, since timestamptz, until timestamptz, most integer)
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
COMMENT ON FUNCTION freshness.promoted_snapshots IS 'internal: a feed''s latest promoted snapshots in a period';

CREATE FUNCTION freshness.snapshot_symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL SAFE COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    WITH feed AS (
        SELECT h.guard_id, h.source, s.*
        FROM freshness.snapshot_horizon h
        LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (h.guard_id, freshness.source_key(h.source)),
        LATERAL (SELECT max(p.at), (array_agg(p.rows ORDER BY p.at DESC))[1], (array_agg(p.live_rows ORDER BY p.at DESC))[1],
                        count(p.gap), percentile_disc(0.5) WITHIN GROUP (ORDER BY p.gap DESC)
                 FROM (SELECT *, e.at - lag(e.at) OVER (ORDER BY e.at) AS gap
                       FROM freshness.promoted_snapshots(h.guard_id, h.source, '-infinity', $1, 21) e
                       WHERE e.at > coalesce(o.last_snapshot, '-infinity')) p
                ) s (last, rows, live_rows, gaps, gap))
    SELECT 'snapshot_refused', r.guard_id, freshness.source_key(r.source), '', min(r.at),
           'The latest snapshot was refused: ' || rtrim((array_agg(r.refusal ORDER BY r.at DESC))[1], '.') || '.'
    FROM freshness.snapshot_entry r LEFT JOIN feed f ON (f.guard_id, f.source) = (r.guard_id, coalesce(r.source, ''))
    LEFT JOIN freshness.forgotten_feed o ON (o.guard_id, o.source) = (r.guard_id, freshness.source_key(r.source))
    WHERE r.refusal IS NOT NULL AND r.at <= $1 AND r.at > greatest(f.last, o.last_snapshot, '-infinity')
    GROUP BY 2, 3
    UNION ALL
    -- Page sizes and export limits: thousands, and powers of two give or take a header. Hundreds, if the count fell.
    SELECT 'round_snapshot', guard_id, freshness.source_key(source), '', last,
           format('The latest snapshot had exactly %s rows.', rows)
    FROM feed
    WHERE rows >= 1000 AND (rows % 1000 = 0 OR rows & (rows - 1) = 0 OR rows & (rows + 1) = 0)
       OR rows IN (100, 200, 250, 500) AND live_rows > rows
    UNION ALL
    -- A pause that came at the same time last week, such as a weekend's, is part of the timetable.
    SELECT 'snapshot_overdue', guard_id, freshness.source_key(source), '', last + gap,
           format('The last snapshot came %s ago; they usually come every %s.', freshness.spell(at - last), freshness.spell(gap))
    FROM feed, LATERAL (SELECT greatest(gap / 2, '1 hour'), last - interval '168 hours') g (grace, week_before)
    WHERE gaps >= 2 AND at - last > gap + grace
      AND (NOT EXISTS (SELECT FROM freshness.promoted_snapshots(guard_id, source, '-infinity', week_before + grace, 1))
           OR EXISTS (SELECT FROM freshness.promoted_snapshots(
               guard_id, source, week_before + grace, at - interval '168 hours' - grace / 2, 1))
           OR at - last > interval '168 hours')
$$;
COMMENT ON FUNCTION freshness.snapshot_symptoms IS 'internal: the checks on refused, round and overdue snapshots';
CREATE VIEW freshness.alarm_kinds (alarm, severity, owner, advice) AS VALUES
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
    ('workers_stopped', 'critical', 'pipeline',
     'Check that the source''s workers are running, can connect, and commit their claims.'),
    ('leases_lapsing', 'critical', 'pipeline',
     'Check that the workers call complete and commit. If the source is slow, claim fewer items or ask for a longer lease.'),
    ('maintenance', 'critical', 'database',
     'Run SELECT * FROM freshness.maintain() every five minutes from cron or pg_cron, and read what it returns.'),
    ('budget_violations', 'warning', 'pipeline',
     'Refresh what is read more often: check the workers and the allowance. Or loosen the budget.'),
    ('open_gap', 'warning', 'pipeline', 'Replay the ranges in freshness.stream_gaps, or load a snapshot and call forget_stream.'),
    ('pipeline_lag', 'warning', 'pipeline', 'Look for a backlog between the source and the table; add consumers.'),
    ('stale_writes', 'warning', 'pipeline',
     'Look for a consumer that lags or replays, or for a version reset. See freshness.write_stats and rejected_writes.'),
    ('clamps', 'warning', 'source', 'Check the source''s clock, and the time zone in which its times are read.'),
    ('only_304s', 'warning', 'source', 'Fetch a few items without validators, and see whether the content has moved.'),
    ('round_snapshot', 'warning', 'pipeline', 'Check whether a page size or an export limit cut the snapshot short.'),
    ('snapshot_overdue', 'warning', 'pipeline', 'Check the job that fetches and promotes the snapshot.'),
    ('unwatched', 'warning', 'database', 'Watch last_write in freshness.write_stats yourself, then mute this alarm.'),
    ('allowance', 'warning', 'policy', 'Get a larger allowance, track fewer items, or lengthen max_interval.');
COMMENT ON VIEW freshness.alarm_kinds IS 'every alarm that can be raised: how urgent it is, whose problem, and what to try';
GRANT SELECT ON freshness.alarm_kinds TO PUBLIC;

CREATE FUNCTION freshness.standing_symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 10000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    -- A minute's grace, for messages that are merely out of order.
    SELECT 'open_gap', NULL::bigint, freshness.source_key(stream), '', min(opened_at),
           format('Sequence numbers missing: %s, the first being %s.', sum(last_missing::numeric - first_missing + 1), min(first_missing))
    FROM freshness.stream_gap WHERE opened_at <= at - interval '1 minute' GROUP BY 3
    UNION ALL
    SELECT 'unwatched', guard_id, '', '', least(since, at), 'No alarm judges the feeds of a table that Citus distributes.'
    FROM freshness.guards WHERE freshness.is_distributed(target)
    UNION ALL
    SELECT 'broken_guard', g.guard_id, '', CASE WHEN g.guard_id IS NULL THEN c.target::text ELSE '' END, at,
           string_agg(format('%s. Fix: %s', rtrim(c.problem, '.'), c.fix), ' ')
    FROM freshness.check_guards() c LEFT JOIN freshness.guards g USING (target) GROUP BY g.guard_id, c.target
$$;
COMMENT ON FUNCTION freshness.standing_symptoms IS 'internal: the checks on streams and guards, which keep no history';

CREATE FUNCTION freshness.upkeep_symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 1000 ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'maintenance', NULL::bigint, '', 'maintain', coalesce(r.at, least(work.since, $1)),
           CASE WHEN r.at IS NULL THEN 'maintain has never run.'
                WHEN late THEN format('maintain last ran %s ago.', freshness.spell($1 - r.at))
                ELSE format('maintain failed to %s.', array_to_string(r.problems, '; to ')) END
    FROM (SELECT least((SELECT min(since) FROM freshness.guards), (SELECT min(set_at) FROM freshness.queue_source),
                       (SELECT e.at FROM freshness.read_entry e LIMIT 1))) work (since)
    LEFT JOIN (SELECT * FROM freshness.maintenance_run m WHERE m.at <= $1 + interval '1 minute' ORDER BY m.at DESC LIMIT 1) r ON true,
    LATERAL (SELECT work.since IS NOT NULL AND coalesce(r.at < $1 - interval '90 minutes', true)) l (late)
    WHERE late OR r.problems <> '{}'
$$;
COMMENT ON FUNCTION freshness.upkeep_symptoms IS 'internal: the check that maintain runs, and succeeds';

CREATE FUNCTION freshness.symptoms(at timestamptz) RETURNS SETOF freshness.symptom
LANGUAGE sql STABLE PARALLEL RESTRICTED COST 100000 ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT s.alarm, s.guard_id, s.source, s.part, coalesce(i.open_since, s.since), s.problem
    FROM (SELECT * FROM freshness.feed_symptoms(at) UNION ALL SELECT * FROM freshness.audit_symptoms(at)
          UNION ALL SELECT * FROM freshness.read_symptoms(at) UNION ALL SELECT * FROM freshness.snapshot_symptoms(at)
          UNION ALL SELECT * FROM freshness.queue_symptoms(at) UNION ALL SELECT * FROM freshness.standing_symptoms(at)
          UNION ALL SELECT * FROM freshness.upkeep_symptoms(at)) s,
    LATERAL freshness.incidents(s.alarm, s.guard_id, s.source, s.part, at) i
    WHERE s.guard_id IS NULL OR s.guard_id IN (SELECT guard_id FROM freshness.guards)
$$;
COMMENT ON FUNCTION freshness.symptoms IS 'internal: every check, each dated from the start of its episode';

CREATE FUNCTION freshness.alarms_at(at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (alarm text, severity text, subject text, since timestamptz, problem text, owner text, advice text,
               target regclass, source text)
LANGUAGE sql STABLE PARALLEL RESTRICTED SECURITY DEFINER COST 10000 ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT s.alarm, k.severity, n.subject, s.since, s.problem,
           -- While a feed is silent, its drift is no fault of the policy.
           CASE WHEN s.alarm = 'drift' AND s.is_silent THEN 'source' ELSE k.owner END,
           k.advice, g.target, nullif(s.source, '')
    FROM freshness.instant(at, statement_timestamp()) now,
    LATERAL (SELECT *, bool_or(alarm = 'silence') OVER (PARTITION BY guard_id, source) AS is_silent FROM freshness.symptoms(now)) s
    JOIN freshness.alarm_kinds k USING (alarm) LEFT JOIN freshness.guards g USING (guard_id),
    LATERAL freshness.subject(g.target, s.source, s.part) n (subject)
    WHERE NOT EXISTS (SELECT FROM freshness.alarm_mute m WHERE m.alarm = s.alarm AND m.subject IN ('', n.subject) AND m.until > now)
      -- The queue keeps no counts by time. A run of 304s that also came a week ago, and ended by itself, is a weekend.
      AND NOT (s.alarm = 'only_304s' AND s.guard_id IS NULL AND EXISTS (
          SELECT FROM freshness.alarm_episode e
          WHERE (e.alarm, e.source) = (s.alarm, s.source) AND e.guard_id IS NULL AND e.cleared_at < s.since
            AND now - interval '168 hours' BETWEEN e.since AND e.cleared_at + interval '2 hours'))
    ORDER BY k.severity, s.since, s.alarm, n.subject
$$;
COMMENT ON FUNCTION freshness.alarms_at IS 'alarms at any time';

CREATE VIEW freshness.alarms AS SELECT * FROM freshness.alarms_at();
COMMENT ON VIEW freshness.alarms IS 'what is wrong now, since when, whose problem it is and what to try; no rows when all is well';

CREATE VIEW freshness.alarm_history AS
SELECT e.alarm, k.severity, freshness.subject(g.target, e.source, e.part) AS subject, e.since, e.raised_at,
       nullif(e.cleared_at, 'infinity') AS cleared_at, e.problem, g.target, nullif(e.source, '') AS source
FROM freshness.alarm_episode e JOIN freshness.alarm_kinds k USING (alarm) LEFT JOIN freshness.guards g USING (guard_id)
WHERE e.guard_id IS NULL OR g.guard_id IS NOT NULL;
COMMENT ON VIEW freshness.alarm_history IS 'each alarm that maintain saw, muted or not, and when it cleared';

SELECT freshness.reserve('monitor', 'FUNCTION freshness.alarms_at', 'TABLE freshness.alarms', 'TABLE freshness.alarm_history');
-- Hiding alarms.

CREATE VIEW freshness.alarm_subjects AS
WITH thing (alarms, guard_id, source, part) AS (
    SELECT '{silence,stale_writes,clamps,pipeline_lag,only_304s,snapshot_refused,snapshot_overdue,round_snapshot}'::text[],
           g.guard_id, f.source, ''
    FROM freshness.guards g LEFT JOIN (
        SELECT guard_id, source FROM freshness.feed UNION SELECT guard_id, source FROM freshness.pending_slots
        UNION SELECT guard_id, freshness.source_key(source) FROM freshness.snapshot_entry WHERE refusal IS NOT NULL) f USING (guard_id)
    UNION ALL
    SELECT k.alarms, a.guard_id, a.source, k.part
    FROM (SELECT DISTINCT guard_id, source, field_class, stratum FROM freshness.audit_entry
          WHERE at > statement_timestamp() - interval '7 days') a,
    LATERAL (VALUES ('{drift}'::text[], a.field_class || ', ' || a.stratum), ('{loss,transform}', a.field_class)) k (alarms, part)
    UNION ALL
    SELECT DISTINCT '{budget_violations}'::text[], NULL::bigint, '', field_class || ' for ' || decision FROM freshness.read_slots
    WHERE slot > statement_timestamp() - interval '7 days'
    UNION ALL
    SELECT '{breaker_open,workers_stopped,leases_lapsing,allowance,only_304s}', NULL, freshness.source_key(name), '' FROM freshness.queue_source
    UNION ALL
    SELECT '{open_gap}', NULL, freshness.source_key(stream), '' FROM freshness.stream
    UNION ALL
    SELECT '{broken_guard,unwatched}', guard_id, '', '' FROM freshness.guards
    UNION ALL
    SELECT '{maintenance}', NULL, '', 'maintain'
    UNION ALL
    SELECT DISTINCT ARRAY[alarm], guard_id, source, part FROM freshness.alarm_episode)
SELECT unnest(t.alarms) AS alarm, freshness.subject(g.target, t.source, t.part) AS subject
FROM thing t LEFT JOIN freshness.guards g USING (guard_id) WHERE t.guard_id IS NULL OR g.guard_id IS NOT NULL;
COMMENT ON VIEW freshness.alarm_subjects IS 'internal: what each alarm could be about, or has been';

CREATE VIEW freshness.muted_alarms AS
SELECT alarm, nullif(subject, '') AS subject, nullif(until, 'infinity') AS until,
       subject = '' OR (alarm, subject) IN (TABLE freshness.alarm_subjects) AS known
FROM freshness.alarm_mute WHERE until > statement_timestamp();
COMMENT ON VIEW freshness.muted_alarms IS 'the mutes in force, and whether each names a subject that exists';

CREATE FUNCTION freshness.mute_alarm(alarm text, subject text DEFAULT NULL, until timestamptz DEFAULT 'infinity') RETURNS void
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
    ELSIF subject IS NOT NULL AND (alarm, subject) NOT IN (TABLE freshness.alarm_subjects) AND NOT EXISTS (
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
COMMENT ON FUNCTION freshness.mute_alarm IS 'hides an alarm, for one subject or for all, until a time; a past time shows it again';

SELECT freshness.reserve('monitor', 'TABLE freshness.muted_alarms');
SELECT freshness.reserve('policy', 'FUNCTION freshness.mute_alarm');
-- Each roll-up is one statement, so one snapshot: what it deletes is just what it adds, whatever commits meanwhile.
CREATE FUNCTION freshness.roll_up_writes() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH pending AS MATERIALIZED (TABLE freshness.pending_slots),
    slots AS (
        INSERT INTO freshness.feed_slot AS s TABLE pending
        ON CONFLICT (guard_id, source, slot) DO UPDATE
        SET last_write = greatest(s.last_write, excluded.last_write), last_change = greatest(s.last_change, excluded.last_change),
            writes = s.writes + excluded.writes, changed = s.changed + excluded.changed,
            confirmed = s.confirmed + excluded.confirmed, dropped = s.dropped + excluded.dropped,
            clamped = s.clamped + excluded.clamped, lagged = s.lagged + excluded.lagged, lag = s.lag + excluded.lag),
    feeds AS (
        INSERT INTO freshness.feed AS f SELECT guard_id, source, min(slot) FROM pending GROUP BY 1, 2
        ON CONFLICT (guard_id, source) DO UPDATE SET first_seen = excluded.first_seen WHERE excluded.first_seen < f.first_seen),
    taken AS (
        DELETE FROM freshness.write_count
        WHERE (guard_id, freshness.source_key(source)) IN (SELECT guard_id, source FROM pending) RETURNING *),
    totals AS (
        INSERT INTO freshness.write_count (guard_id, source, at, inserted, updated, deleted, revived, confirmed, duplicate,
                                           stale, conflict, future, mismatch, clamped, repaired, changed, lagged, lag)
        SELECT guard_id, source, '-infinity', sum(inserted), sum(updated), sum(deleted), sum(revived), sum(confirmed),
               sum(duplicate), sum(stale), sum(conflict), sum(future), sum(mismatch), sum(clamped), sum(repaired),
               sum(changed), sum(lagged), sum(lag)
        FROM taken GROUP BY guard_id, source
        UNION ALL
        SELECT guard_id, source, max(at), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 FROM taken GROUP BY guard_id, source)
    SELECT coalesce(sum(writes), 0)::bigint FROM pending
$$;
COMMENT ON FUNCTION freshness.roll_up_writes IS 'internal: adds write_count to the feeds'' slots, and leaves its sums';

CREATE FUNCTION freshness.roll_up_reads() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH slots AS (
        INSERT INTO freshness.read_slot AS s TABLE freshness.pending_reads
        ON CONFLICT (field_class, decision, slot) DO UPDATE
        SET reads = s.reads + excluded.reads, samples = s.samples + excluded.samples,
            violations = s.violations + excluded.violations, min_budget = least(s.min_budget, excluded.min_budget),
            max_budget = greatest(s.max_budget, excluded.max_budget),
            summary = (SELECT freshness.rollup(part) FROM unnest(ARRAY[s.summary, excluded.summary]) part)),
    taken AS (DELETE FROM freshness.read_entry RETURNING 1)
    SELECT count(*) FROM taken
$$;
COMMENT ON FUNCTION freshness.roll_up_reads IS 'internal: moves sampled reads into their slots';

CREATE FUNCTION freshness.live_sources(target regclass) RETURNS text[]
AS 'MODULE_PATHNAME', 'freshness_live_sources' LANGUAGE c STABLE STRICT COST 1000000;
COMMENT ON FUNCTION freshness.live_sources IS 'internal: the sources of a table''s live rows, read as its owner';

-- A source whose rows are older than the guard, and which never writes again, would otherwise not be known to exist.
CREATE FUNCTION freshness.list_sources(target regclass) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH guard AS (SELECT * FROM freshness.guard_of(target)),
    listed AS (INSERT INTO freshness.listed_guard SELECT guard_id FROM guard),
    added AS (
        INSERT INTO freshness.feed
        SELECT guard_id, freshness.source_key(source), since FROM guard, unnest(freshness.live_sources(target)) source
        ON CONFLICT DO NOTHING RETURNING 1)
    SELECT count(*) FROM added
$$;
COMMENT ON FUNCTION freshness.list_sources IS 'internal: adds the sources in a newly guarded table to the feeds';

CREATE FUNCTION freshness.note_alarms(at timestamptz) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH found AS MATERIALIZED (SELECT * FROM freshness.symptoms(at) WHERE alarm <> 'maintenance'),
    cleared AS (
        UPDATE freshness.alarm_episode e SET cleared_at = at
        WHERE cleared_at = 'infinity' AND raised_at <= at AND (alarm, coalesce(guard_id, 0), source, part) NOT IN (
            SELECT alarm, coalesce(guard_id, 0), source, part FROM found)),
    raised AS (
        INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, problem)
        SELECT alarm, guard_id, source, part, since, at, problem FROM found
        WHERE (alarm, coalesce(guard_id, 0), source, part) NOT IN (
            SELECT alarm, coalesce(guard_id, 0), source, part FROM freshness.alarm_episode WHERE cleared_at > at))
    SELECT count(*) FROM found
$$;
COMMENT ON FUNCTION freshness.note_alarms IS 'internal: opens an episode for each new alarm, and closes those that are over';

CREATE FUNCTION freshness.maintain(at timestamptz DEFAULT NULL)
RETURNS TABLE (step text, subject text, rows bigint, problem text)
LANGUAGE plpgsql SECURITY DEFINER COST 1000000 ROWS 20
SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    problems text[] := '{}';
BEGIN
    at := freshness.instant(at, clock_timestamp());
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

    -- Replanning comes last: the items that it locks stay locked until the commit.
    FOR step, subject IN
        -- A broken guard has its own alarm, and a temporary table is not ours to read.
        WITH sound AS (SELECT g.* FROM freshness.guards g JOIN pg_class c ON c.oid = g.target
                       WHERE g.problem IS NULL AND c.relpersistence <> 't' AND NOT freshness.is_distributed(g.target))
        SELECT s.step, s.subject FROM (
            VALUES (1, 'forget', 'dropped guards'), (2, 'roll up', 'writes'), (2, 'roll up', 'reads'), (4, 'note', 'alarms')
            UNION ALL
            SELECT 3, 'list sources', g.target::text FROM sound g
            WHERE g.guard_id NOT IN (SELECT guard_id FROM freshness.listed_guard)
            UNION ALL
            SELECT 5, 'prune', log FROM freshness.logs
            UNION ALL
            SELECT 6, 'learn', g.target::text FROM sound g LEFT JOIN freshness.learning u USING (guard_id)
            WHERE g.log_changes AND (u.learnt_at BETWEEN at - interval '6 hours' AND at) IS NOT TRUE
            UNION ALL
            SELECT 7, 'replan', s.source COLLATE "default" FROM freshness.sources s
            WHERE (s.planned_at BETWEEN at - interval '1 hour' AND at) IS NOT TRUE
        ) s (turn, step, subject) ORDER BY s.turn, s.subject
    LOOP
        rows := NULL;
        problem := NULL;
        -- One step's failure must not stop the others.
        BEGIN
            CASE step
            WHEN 'forget' THEN PERFORM freshness.forget_orphans();
            WHEN 'roll up' THEN rows := CASE subject WHEN 'reads' THEN freshness.roll_up_reads() ELSE freshness.roll_up_writes() END;
            WHEN 'list sources' THEN rows := freshness.list_sources(subject::regclass);
            WHEN 'note' THEN rows := freshness.note_alarms(at);
            WHEN 'prune' THEN rows := freshness.prune(subject, at);
            WHEN 'learn' THEN
                -- Pruned days would pass for days without a change.
                rows := freshness.learn(subject::regclass, least(r.keep, '28 days'), at) FROM freshness.retention r WHERE r.log = 'changes';
            WHEN 'replan' THEN rows := freshness.replan(subject, at);
            END CASE;
        EXCEPTION WHEN OTHERS THEN
            problem := SQLERRM;
            problems := problems || format('%s %s: %s', step, subject, problem);
            RAISE WARNING 'maintain failed to % %: %', step, subject, problem;
        END;
        RETURN NEXT;
    END LOOP;
    DELETE FROM freshness.maintenance_run m WHERE m.at = maintain.at;
    INSERT INTO freshness.maintenance_run VALUES (at, problems);
END
$$;
COMMENT ON FUNCTION freshness.maintain IS 'rolls up, notes alarms, prunes, learns and replans; run it every five minutes';

CREATE FUNCTION freshness.forget_feed(target regclass, source text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard bigint := (freshness.guard_of(target)).guard_id;
    name  text := freshness.source_key(source);
    last_snapshot timestamptz := (
        SELECT max(e.at) FROM freshness.snapshot_entry e WHERE (e.guard_id, freshness.source_key(e.source)) = (guard, name));
BEGIN
    LOCK freshness.maintenance_lock IN EXCLUSIVE MODE;
    PERFORM freshness.roll_up_writes();
    DELETE FROM freshness.feed_slot s WHERE (s.guard_id, s.source) = (guard, name);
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
COMMENT ON FUNCTION freshness.forget_feed IS 'forgets a feed''s rhythm and snapshots, when it is retired or has changed for good; false if there was none';

REVOKE ALL ON FUNCTION freshness.roll_up_writes, freshness.roll_up_reads, freshness.list_sources, freshness.note_alarms,
    freshness.live_sources FROM PUBLIC;
SELECT freshness.reserve('policy', 'FUNCTION freshness.maintain', 'FUNCTION freshness.forget_feed');
CREATE FUNCTION freshness.draw_report(facts text) RETURNS text
AS 'MODULE_PATHNAME', 'freshness_draw_report' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10000;
COMMENT ON FUNCTION freshness.draw_report IS 'internal: report''s facts, given as JSON, as a page';

CREATE FUNCTION freshness.report(at timestamptz DEFAULT statement_timestamp(), period interval DEFAULT '7 days') RETURNS text
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 100000 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    at := freshness.instant(at, statement_timestamp());
    period := freshness.duration(coalesce(period, '7 days'), 'period');
    RETURN freshness.draw_report(json_build_object(
        'database', current_database(), 'at', extract(epoch FROM at), 'period', extract(epoch FROM period),
        'mutes', (SELECT count(*) FROM freshness.muted_alarms), 'sources', (SELECT count(*) FROM freshness.sources),
        'alarms', ARRAY(
            SELECT json_build_object('alarm', alarm, 'severity', severity, 'subject', subject, 'problem', problem, 'owner', owner,
                                     'advice', advice, 'since', CASE WHEN isfinite(since) THEN extract(epoch FROM since) END)
            FROM freshness.alarms_at(at)),
        'feeds', ARRAY(
            SELECT json_build_object('name', freshness.subject(f.target, f.source, ''), 'state', state,
                                     'last_change', extract(epoch FROM last_change), 'hours', coalesce(hours, '[]'))
            FROM freshness.feed_health_at(at) WITH ORDINALITY f LEFT JOIN (
                SELECT target, source, json_agg(json_build_object(
                           'at', extract(epoch FROM hour), 'seen', changes, 'usual', usual) ORDER BY hour) AS hours
                FROM freshness.feed_rhythm(at, least(period, '42 days')) GROUP BY 1, 2) r
            ON (r.target, coalesce(r.source, '')) = (f.target, coalesce(f.source, ''))
            ORDER BY ordinality),
        'drift', ARRAY(
            SELECT json_build_object('name', freshness.subject(target, source, field_class), 'stratum', stratum,
                                     'samples', in_budget_samples, 'rate', drift_rate, 'low', low, 'high', high,
                                     'expected', expected, 'exceeds', exceeds)
            FROM freshness.drift_report_at(at, period) WITH ORDINALITY WHERE drift_rate IS NOT NULL
            ORDER BY bool_or(exceeds IS TRUE) OVER (PARTITION BY target, source, field_class) DESC, ordinality),
        'ages', ARRAY(
            SELECT json_build_object(
                'name', field_class || ' for ' || decision, 'samples', samples, 'violation_rate', violation_rate,
                'p50', extract(epoch FROM p50), 'p99', extract(epoch FROM p99),
                'budgets', ARRAY[extract(epoch FROM min_budget), extract(epoch FROM max_budget)],
                'bars', ARRAY(SELECT ARRAY[extract(epoch FROM h.low), extract(epoch FROM h.high), h.samples]
                              FROM freshness.age_histogram(summary) h))
            FROM freshness.age_report_at(at, period)))::text);
END
$$;
COMMENT ON FUNCTION freshness.report IS 'one self-contained HTML page: alarms, feed rhythm, drift and ages';

SELECT freshness.reserve('monitor', 'FUNCTION freshness.report');
CREATE VIEW freshness.logs (log, relation, time_column, usual, shortest) AS VALUES
    ('changes', 'change_entry', 'observed_at', interval '90 days', interval '1 day'),
    ('rejected_writes', 'rejected_entry', 'at', '30 days', '1 hour'),
    ('repairs', 'repair_entry', 'at', '400 days', '1 hour'),
    ('snapshots', 'snapshot_entry', 'at', '400 days', '14 days'),
    ('feeds', 'feed_slot', 'slot', '90 days', '42 days'),
    ('reads', 'read_slot', 'slot', '90 days', '1 day'),
    ('audits', 'audit_entry', 'at', '90 days', '2 days'),
    ('alarms', 'alarm_episode', 'cleared_at', '400 days', '42 days'),
    ('maintenance', 'maintenance_run', 'at', '30 days', '1 day');
COMMENT ON VIEW freshness.logs IS 'internal: what maintain prunes, and the least of it that the alarms need';

CREATE VIEW freshness.retention AS
SELECT log, coalesce(e.keep, l.usual) AS keep, l.shortest FROM freshness.logs l LEFT JOIN freshness.retention_edit e USING (log);
COMMENT ON VIEW freshness.retention IS 'how long maintain keeps each log';
GRANT SELECT ON freshness.retention TO PUBLIC;

CREATE FUNCTION freshness.set_retention(log text, keep interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shortest interval := (SELECT l.shortest FROM freshness.logs l WHERE l.log = lower(set_retention.log));
BEGIN
    IF shortest IS NULL THEN
        RAISE EXCEPTION 'unknown log "%"', log USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(l.log, ', ')) FROM freshness.logs l);
    ELSIF keep IS NULL THEN
        DELETE FROM freshness.retention_edit e WHERE e.log = lower(set_retention.log);
    ELSIF freshness.duration(keep, 'retention') < shortest THEN
        RAISE EXCEPTION 'retention "%" is too short for log "%"', keep, log
            USING ERRCODE = 'invalid_parameter_value', HINT = format('Keep at least %s.', shortest);
    ELSE
        INSERT INTO freshness.retention_edit VALUES (lower(log), keep)
        ON CONFLICT ON CONSTRAINT retention_edit_pkey DO UPDATE SET keep = excluded.keep;
    END IF;
END
$$;
COMMENT ON FUNCTION freshness.set_retention IS 'sets how long maintain keeps a log; NULL restores the default';

CREATE FUNCTION freshness.prune(log text, at timestamptz) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry record;
    pruned bigint;
BEGIN
    SELECT l.relation, l.time_column, r.keep INTO entry
    FROM freshness.logs l JOIN freshness.retention r USING (log) WHERE l.log = prune.log;
    EXECUTE format('DELETE FROM freshness.%I t WHERE t.%I < $1 AND %s', entry.relation, entry.time_column, CASE log
        -- Naming the guards lets the index find the old entries.
        WHEN 'changes' THEN 'guard_id = ANY (ARRAY(SELECT guard_id FROM freshness.guard_claim))'
        -- The baseline of an open alarm stays, however old.
        WHEN 'feeds' THEN '(guard_id, source) IN (SELECT guard_id, source FROM freshness.feed) AND NOT EXISTS (
            SELECT FROM freshness.alarm_episode e WHERE (e.guard_id, e.source) = (t.guard_id, t.source)
            AND e.cleared_at = ''infinity'' AND t.slot BETWEEN freshness.baseline_start(e.since, NULL) AND e.raised_at)'
        WHEN 'snapshots' THEN 'NOT EXISTS (
            SELECT FROM freshness.alarm_episode e WHERE (e.guard_id, e.source) = (t.guard_id, freshness.source_key(t.source))
            AND e.alarm ~ ''snapshot'' AND e.cleared_at = ''infinity'' AND t.at <= e.raised_at)'
        ELSE 'true' END)
    USING at - freshness.duration(entry.keep, 'retention');
    GET DIAGNOSTICS pruned = ROW_COUNT;
    RETURN pruned;
END
$$;
COMMENT ON FUNCTION freshness.prune IS 'internal: deletes what a log holds past its retention';

REVOKE ALL ON FUNCTION freshness.prune FROM PUBLIC;
SELECT freshness.reserve('policy', 'FUNCTION freshness.set_retention');
-- Citus's nodes. Its catalog is named only in PL/pgSQL, which looks nothing up until it runs.

CREATE FUNCTION freshness.is_distributed(target regclass) RETURNS boolean
AS 'MODULE_PATHNAME', 'freshness_is_distributed' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.is_distributed IS 'internal: whether Citus keeps a table''s rows in shards';

CREATE FUNCTION freshness.require_undistributed(target regclass, action text) RETURNS void
AS 'MODULE_PATHNAME', 'freshness_require_undistributed' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.require_undistributed IS 'internal: refuses an action that does not work on a Citus table';

CREATE FUNCTION freshness.require_coordinator(action text) RETURNS void
AS 'MODULE_PATHNAME', 'freshness_require_coordinator' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.require_coordinator IS 'internal: refuses an action on a Citus worker';

-- Each command runs as the current user, in a transaction of its own.
CREATE FUNCTION freshness.run_on(nodes text, command text) RETURNS SETOF text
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
COMMENT ON FUNCTION freshness.run_on IS 'internal: runs a command on the coordinator, this node or the others; any failure is an error';

CREATE FUNCTION freshness.prepare_citus() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_node') IS NULL THEN
        RAISE EXCEPTION 'Citus is not installed in database "%"', current_database()
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Other servers, postgres_fdw shards too, need no preparing.';
    END IF;
    PERFORM freshness.require_coordinator('prepare the cluster');
    IF NOT EXISTS (SELECT FROM pg_dist_node n WHERE n.groupid = 0) THEN
        RAISE EXCEPTION 'the coordinator is not among the Citus nodes'
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call citus_set_coordinator_host() first.';
    END IF;
    IF NOT freshness.is_distributed('freshness.policy_edit') THEN
        PERFORM create_reference_table('freshness.policy_edit');
    END IF;
    -- Without this, shards would not hear of SET LOCAL freshness.repair, and would quietly drop what it writes.
    EXECUTE format('ALTER DATABASE %I SET citus.propagate_set_commands = local', current_database());
    PERFORM set_config('citus.propagate_set_commands', 'local', false);
END
$$;
REVOKE ALL ON FUNCTION freshness.prepare_citus FROM PUBLIC;
COMMENT ON FUNCTION freshness.prepare_citus IS 'makes every Citus node judge by the coordinator''s policy';

-- A second copy of a source would double its allowance, and a second copy of a stream would be full of gaps.
CREATE FUNCTION freshness.keep_on_coordinator() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshness.require_coordinator(TG_ARGV[0]);
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION freshness.keep_on_coordinator IS 'internal: keeps a table empty on Citus workers';

CREATE TRIGGER keep_on_coordinator BEFORE INSERT ON freshness.queue_source
FOR EACH STATEMENT EXECUTE FUNCTION freshness.keep_on_coordinator('use the refresh queue');
CREATE TRIGGER keep_on_coordinator BEFORE INSERT ON freshness.stream
FOR EACH STATEMENT EXECUTE FUNCTION freshness.keep_on_coordinator('note a sequence number');
-- Guards on distributed tables. Citus copies the triggers to every shard, and moves a shard with its rows alone. So a
-- shard keeps nothing beside it that a later write depends on: no row-less tombstone and no snapshot horizon.

-- Citus asks for this before it puts any trigger on a distributed table. The guard's never read another shard.
ALTER FUNCTION freshness.create_guard_triggers SET citus.enable_unsafe_triggers = on;
ALTER FUNCTION freshness.drop_guard_triggers SET citus.enable_unsafe_triggers = on;

CREATE FUNCTION freshness.sharding_problem(target regclass, id bigint, OUT problem text, OUT fix text)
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
COMMENT ON FUNCTION freshness.sharding_problem IS 'internal: why a Citus table''s guard cannot work on its shards, if it cannot';

CREATE FUNCTION freshness.vouch(target regclass, id bigint, OUT holds boolean, OUT problem text, OUT fix text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT (SELECT k.target IS NOT DISTINCT FROM vouch.target FROM freshness.live_claims k WHERE k.guard_id = id), p.*
    FROM freshness.sharding_problem(target, id) p;
END;
COMMENT ON FUNCTION freshness.vouch IS 'internal: whether a Citus table holds a guard''s id on this node; NULL if no table does';

CREATE FUNCTION freshness.take_claim(target regclass, id bigint, keep_records boolean) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshness.forget_guard(id) FROM freshness.guard_claim k
    WHERE k.guard_id = id AND NOT keep_records AND id NOT IN (SELECT guard_id FROM freshness.live_claims);
    INSERT INTO freshness.guard_claim VALUES (id, target) ON CONFLICT (guard_id) DO UPDATE SET target = excluded.target
    WHERE id NOT IN (SELECT guard_id FROM freshness.live_claims);
END;
COMMENT ON FUNCTION freshness.take_claim IS 'internal: claims a guard''s id on this node, unless a table that exists holds it';

-- A shard writes under the claim of its distributed table, which must have the same owner. One transaction reaches a
-- node over many connections, which would wait for each other for ever. So this takes no lock on that table, and a
-- node's first claim, which the coordinator must vouch for, is committed apart.
CREATE FUNCTION freshness.admit_shard(shard bigint, owner oid, id bigint) RETURNS boolean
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
    SELECT * INTO word FROM freshness.vouch(target, id);
    ask := word.holds IS NULL AND word.problem IS NULL;
    IF ask THEN
        SELECT w.* INTO word
        FROM freshness.run_on('coordinator', format('SELECT to_json(freshness.vouch(to_regclass(%L), %s))', target, id)) reply,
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
        PERFORM freshness.run_on('this', format('SELECT freshness.take_claim(%s, %s, %L)', target::oid, id, word.holds IS TRUE));
    END IF;
    RETURN word.holds IS NOT FALSE;
END
$$;
COMMENT ON FUNCTION freshness.admit_shard IS 'internal: whether a shard may write the records of the guard that its trigger names';

CREATE FUNCTION freshness.forget_elsewhere(target regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT freshness.run_on('others', format(
        'SELECT count(freshness.forget_guard(guard_id)) FROM freshness.guard_claim WHERE target = to_regclass(%L)', target));
END;
COMMENT ON FUNCTION freshness.forget_elsewhere IS 'internal: forgets a table''s guard on the other Citus nodes';

REVOKE ALL ON FUNCTION freshness.sharding_problem, freshness.vouch, freshness.take_claim, freshness.admit_shard,
    freshness.forget_elsewhere FROM PUBLIC;
-- A write is recorded on the node that took it. So each of the guard's views of writes becomes node_<view>, and
-- under its old name shows the other nodes' rows as well. Without Citus the two are the same.

CREATE FUNCTION freshness.distributed_guards() RETURNS TABLE (target regclass)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        RETURN QUERY SELECT g.target::regclass FROM freshness.guard_list() g WHERE freshness.is_distributed(g.target);
    END IF;
END
$$;
COMMENT ON FUNCTION freshness.distributed_guards IS 'internal: the Citus tables that have a guard';

-- Each node applies the view's own rules to the current user.
CREATE FUNCTION freshness.gather(view name, target regclass, totals boolean DEFAULT false) RETURNS SETOF json
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED ROWS 2 COST 100 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    by_duty boolean := totals AND has_table_privilege('freshness.stream', 'select')
                       AND (row_security_active(target) OR NOT has_table_privilege(target, 'select'));
BEGIN
    IF EXISTS (SELECT FROM freshness.run_on('others', format(
                   'SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = %L AND backend_xid IS NOT NULL)',
                   'citus_internal gpid=' || citus_backend_gpid())) writing WHERE writing::boolean) THEN
        RAISE EXCEPTION 'cannot read the record of distributed table % in a transaction that has written to a worker', target
            USING ERRCODE = 'feature_not_supported', HINT = 'Commit first.';
    END IF;
    -- A node that had not granted the duty would show nothing. Naming one of the duty's tables makes it fail instead.
    RETURN QUERY SELECT nullif(reply, '')::json FROM freshness.run_on('others', format(
        'SELECT json_agg(v) FROM freshness.%I v WHERE v.target = to_regclass(%L) %s', view, target,
        CASE WHEN by_duty THEN 'AND (SELECT count(*) FROM freshness.stream) >= 0' END)) reply;
END
$$;
COMMENT ON FUNCTION freshness.gather IS 'internal: a table''s rows in a view on each of the other Citus nodes';

ALTER VIEW freshness.change_log RENAME TO node_change_log;
CREATE VIEW freshness.change_log AS
TABLE freshness.node_change_log
UNION ALL
SELECT d.target, e.* FROM freshness.distributed_guards() d, freshness.gather('node_change_log', d.target) part,
    pg_catalog.json_to_recordset(part) e (source text, key jsonb, field_class text, outcome text, old_value jsonb,
        new_value jsonb, version text, observed_at timestamptz, source_as_of timestamptz, previous_as_of timestamptz,
        look boolean);

ALTER VIEW freshness.rejected_writes RENAME TO node_rejected_writes;
CREATE VIEW freshness.rejected_writes AS
TABLE freshness.node_rejected_writes
UNION ALL
SELECT d.target, e.* FROM freshness.distributed_guards() d, freshness.gather('node_rejected_writes', d.target) part,
    pg_catalog.json_to_recordset(part) e (source text, key jsonb, outcome text, version text, stored_version text,
        payload jsonb, at timestamptz);

ALTER VIEW freshness.repair_log RENAME TO node_repair_log;
CREATE VIEW freshness.repair_log AS
TABLE freshness.node_repair_log
UNION ALL
SELECT d.target, e.* FROM freshness.distributed_guards() d, freshness.gather('node_repair_log', d.target, totals => true) part,
    pg_catalog.json_to_recordset(part) e (at timestamptz, role text, reason text, operation text, rows bigint);

ALTER VIEW freshness.write_stats RENAME TO node_write_stats;
CREATE VIEW freshness.write_stats AS
SELECT target, source, sum(inserted)::bigint AS inserted, sum(updated)::bigint AS updated, sum(deleted)::bigint AS deleted,
       sum(revived)::bigint AS revived, sum(confirmed)::bigint AS confirmed, sum(duplicate)::bigint AS duplicate,
       sum(stale)::bigint AS stale, sum(conflict)::bigint AS conflict, sum(future)::bigint AS future,
       sum(mismatch)::bigint AS mismatch, sum(clamped)::bigint AS clamped, sum(repaired)::bigint AS repaired,
       max(last_write) AS last_write
FROM (TABLE freshness.node_write_stats
      UNION ALL
      SELECT d.target, s.* FROM freshness.distributed_guards() d, freshness.gather('node_write_stats', d.target, totals => true) part,
          pg_catalog.json_to_recordset(part) s (source text, inserted bigint, updated bigint, deleted bigint, revived bigint,
              confirmed bigint, duplicate bigint, stale bigint, conflict bigint, future bigint, mismatch bigint,
              clamped bigint, repaired bigint, last_write timestamptz)) nodes
GROUP BY target, source;

DO $$
DECLARE
    view text;
BEGIN
    FOREACH view IN ARRAY '{change_log,rejected_writes,repair_log,write_stats}'::text[] LOOP
        EXECUTE format('COMMENT ON VIEW freshness.%I IS %L', view, obj_description(('freshness.node_' || view)::regclass, 'pg_class'));
        EXECUTE format('COMMENT ON VIEW freshness.%I IS %L', 'node_' || view, 'the part of ' || view || ' that this server holds');
        EXECUTE format('GRANT SELECT ON freshness.%I TO PUBLIC', view);
    END LOOP;
END
$$;
-- Runs last. pg_dump skips an extension's tables and sequences unless they are registered, and a table with no key
-- cannot be updated in a database that publishes all tables unless it has a replica identity.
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
