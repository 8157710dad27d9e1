-- Citus's nodes. Its catalog is named only in PL/pgSQL, which looks nothing up until it runs.

CREATE FUNCTION freshness_internal.is_distributed(target regclass) RETURNS boolean
AS 'MODULE_PATHNAME', 'is_distributed_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness_internal.is_distributed IS 'internal: whether Citus keeps a table''s rows in shards';

CREATE FUNCTION freshness_internal.require_undistributed(target regclass, action text) RETURNS void
AS 'MODULE_PATHNAME', 'require_undistributed_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness_internal.require_undistributed IS 'internal: refuses an action that does not work on a Citus table';

CREATE FUNCTION freshness_internal.require_coordinator(action text) RETURNS void
AS 'MODULE_PATHNAME', 'require_coordinator_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness_internal.require_coordinator IS 'internal: refuses an action on a Citus worker';

-- Each command runs as the current user, in a transaction of its own.
CREATE FUNCTION freshness_internal.run_on(nodes text, command text) RETURNS SETOF text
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
COMMENT ON FUNCTION freshness_internal.run_on IS 'internal: runs a command on the coordinator, this node or the others; any failure is an error';

CREATE FUNCTION freshness.prepare_citus() RETURNS void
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
REVOKE ALL ON FUNCTION freshness.prepare_citus FROM PUBLIC;
COMMENT ON FUNCTION freshness.prepare_citus IS 'makes every Citus node judge by the coordinator''s policy';

-- A second copy of a source would double its allowance, and a second copy of a stream would be full of gaps.
CREATE FUNCTION freshness_internal.keep_on_coordinator() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshness_internal.require_coordinator(TG_ARGV[0]);
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION freshness_internal.keep_on_coordinator IS 'internal: keeps a table empty on Citus workers';

CREATE TRIGGER keep_on_coordinator BEFORE INSERT ON freshness.queue_source
FOR EACH STATEMENT EXECUTE FUNCTION freshness_internal.keep_on_coordinator('use the refresh queue');
CREATE TRIGGER keep_on_coordinator BEFORE INSERT ON freshness.stream
FOR EACH STATEMENT EXECUTE FUNCTION freshness_internal.keep_on_coordinator('note a sequence number');
