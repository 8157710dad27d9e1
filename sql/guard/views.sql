-- What guards have recorded. A role sees the entries of rows that it could read in the table itself, and the totals
-- of tables that it could read whole. The monitor duty sees all totals.

CREATE FUNCTION freshness_internal.guard_list()
RETURNS TABLE (guard_id bigint, target oid, since timestamptz, settings jsonb, problem text, fix text)
AS 'MODULE_PATHNAME', 'guard_list_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 1000 ROWS 5;
COMMENT ON FUNCTION freshness_internal.guard_list IS 'internal: each guard''s settings, read from its trigger';

CREATE FUNCTION freshness_internal.may_read(guard_id bigint, key jsonb) RETURNS boolean
AS 'MODULE_PATHNAME', 'may_read_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 5;
COMMENT ON FUNCTION freshness_internal.may_read IS 'internal: whether the current user could read that row, or with NULL every row';

CREATE FUNCTION freshness_internal.may_read_entry(guard_id bigint, key jsonb, source text, logged_at timestamptz) RETURNS boolean
AS 'MODULE_PATHNAME', 'may_read_entry_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 5;
COMMENT ON FUNCTION freshness_internal.may_read_entry IS 'internal: whether the current user could read that row, and it has not changed hands since';

CREATE FUNCTION freshness_internal.may_read_totals(guard_id bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'may_read_totals_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 5;
COMMENT ON FUNCTION freshness_internal.may_read_totals IS 'internal: whether the current user could read the whole table, or has the monitor duty';

CREATE VIEW freshness.guards AS
SELECT g.guard_id, g.target::regclass, g.since, s.*, g.problem, g.settings ->> 'when_absent' AS absent, more.*
FROM freshness_internal.guard_list() g,
     pg_catalog.jsonb_to_record(g.settings) s (key name[], version name, epoch name, source_column name, observed_at name,
         source_as_of name, valid_until name, tombstone name, fields jsonb, polled boolean, log_changes boolean),
     pg_catalog.jsonb_to_record(g.settings) more (local name[], time_zone text)
WHERE g.guard_id IS NOT NULL;
COMMENT ON VIEW freshness.guards IS 'each guarded table and its settings';

CREATE VIEW freshness.node_change_log AS TABLE freshness_internal.readable_change;
COMMENT ON VIEW freshness.node_change_log IS 'the part of change_log that this server holds';

CREATE VIEW freshness.node_rejected_writes WITH (security_barrier) AS
SELECT k.target, e.source, e.key, e.outcome, e.version, e.stored_version, e.payload, e.at
FROM freshness.rejected_entry e JOIN freshness.guard_claim k USING (guard_id)
WHERE freshness_internal.may_read_entry(e.guard_id, e.key, e.source, e.logged_at);
COMMENT ON VIEW freshness.node_rejected_writes IS 'the part of rejected_writes that this server holds';

CREATE VIEW freshness.node_write_stats WITH (security_barrier) AS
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

CREATE VIEW freshness.snapshot_log WITH (security_barrier) AS
SELECT k.target, e.source, e.at, e.as_of, e.rows, e.live_rows, e.refusal
FROM freshness.snapshot_entry e JOIN freshness_internal.live_claims k USING (guard_id)
WHERE freshness_internal.may_read_totals(k.guard_id);
COMMENT ON VIEW freshness.snapshot_log IS 'each snapshot, and why it was refused if it was';

CREATE VIEW freshness.node_repair_log WITH (security_barrier) AS
SELECT k.target, e.at, e.role, e.reason, e.operation, e.rows
FROM freshness.repair_entry e JOIN freshness_internal.live_claims k USING (guard_id)
WHERE freshness_internal.may_read_totals(k.guard_id);
COMMENT ON VIEW freshness.node_repair_log IS 'the part of repair_log that this server holds';

GRANT SELECT ON freshness.guards, freshness.node_change_log, freshness.node_rejected_writes, freshness.node_write_stats,
    freshness.snapshot_log, freshness.node_repair_log TO PUBLIC;

CREATE FUNCTION freshness.check_guards() RETURNS TABLE (target regclass, problem text, fix text)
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
COMMENT ON FUNCTION freshness.check_guards IS 'what keeps any guard from working, and how to fix it; no rows when all is well';
