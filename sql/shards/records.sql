-- A write is recorded on the node that took it. So each view of writes adds the other nodes' rows to its
-- node_<view>. Without Citus the two are the same.

CREATE FUNCTION freshness_internal.distributed_guards() RETURNS TABLE (target regclass)
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        RETURN QUERY SELECT g.target::regclass FROM freshness_internal.guard_list() g WHERE freshness_internal.is_distributed(g.target);
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.distributed_guards IS 'internal: the Citus tables that have a guard';

-- Each node applies the view's own rules to the current user.
CREATE FUNCTION freshness_internal.gather(view name, target regclass, totals boolean DEFAULT false) RETURNS SETOF json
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
COMMENT ON FUNCTION freshness_internal.gather IS 'internal: a table''s rows in a view on each of the other Citus nodes';

CREATE VIEW freshness.change_log AS
TABLE freshness.node_change_log
UNION ALL
SELECT d.target, e.* FROM freshness_internal.distributed_guards() d, freshness_internal.gather('node_change_log', d.target) part,
    pg_catalog.json_to_recordset(part) e (source text, key jsonb, field_class text, outcome text, old_value jsonb,
        new_value jsonb, version text, observed_at timestamptz, source_as_of timestamptz, previous_as_of timestamptz,
        look boolean);
COMMENT ON VIEW freshness.change_log IS 'each change of a field class, with its old and new values';

CREATE VIEW freshness.rejected_writes AS
TABLE freshness.node_rejected_writes
UNION ALL
SELECT d.target, e.* FROM freshness_internal.distributed_guards() d, freshness_internal.gather('node_rejected_writes', d.target) part,
    pg_catalog.json_to_recordset(part) e (source text, key jsonb, outcome text, version text, stored_version text,
        payload jsonb, at timestamptz);
COMMENT ON VIEW freshness.rejected_writes IS 'each write that lost a conflict, or was from the future';

CREATE VIEW freshness.repair_log AS
TABLE freshness.node_repair_log
UNION ALL
SELECT d.target, e.* FROM freshness_internal.distributed_guards() d, freshness_internal.gather('node_repair_log', d.target, totals => true) part,
    pg_catalog.json_to_recordset(part) e (at timestamptz, role text, reason text, operation text, rows bigint);
COMMENT ON VIEW freshness.repair_log IS 'each statement that stepped round a guard: who, why and how many rows';

CREATE VIEW freshness.write_stats AS
SELECT target, source, sum(inserted)::bigint AS inserted, sum(updated)::bigint AS updated, sum(deleted)::bigint AS deleted,
       sum(revived)::bigint AS revived, sum(confirmed)::bigint AS confirmed, sum(duplicate)::bigint AS duplicate,
       sum(stale)::bigint AS stale, sum(conflict)::bigint AS conflict, sum(future)::bigint AS future,
       sum(mismatch)::bigint AS mismatch, sum(clamped)::bigint AS clamped, sum(repaired)::bigint AS repaired,
       max(last_write) AS last_write
FROM (TABLE freshness.node_write_stats
      UNION ALL
      SELECT d.target, s.* FROM freshness_internal.distributed_guards() d, freshness_internal.gather('node_write_stats', d.target, totals => true) part,
          pg_catalog.json_to_recordset(part) s (source text, inserted bigint, updated bigint, deleted bigint, revived bigint,
              confirmed bigint, duplicate bigint, stale bigint, conflict bigint, future bigint, mismatch bigint,
              clamped bigint, repaired bigint, last_write timestamptz)) nodes
GROUP BY target, source;
COMMENT ON VIEW freshness.write_stats IS 'how many writes had each outcome, by table and source';

GRANT SELECT ON freshness.change_log, freshness.rejected_writes, freshness.repair_log, freshness.write_stats TO PUBLIC;
