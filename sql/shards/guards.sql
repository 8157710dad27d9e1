-- Guards on distributed tables. Citus copies the triggers to every shard, and moves a shard with its rows alone. So a
-- shard keeps nothing beside it that a later write depends on: no row-less tombstone and no snapshot horizon.

-- Citus asks for this before it puts any trigger on a distributed table. The guard's never read another shard.
ALTER FUNCTION freshness_internal.create_guard_triggers SET citus.enable_unsafe_triggers = on;
ALTER FUNCTION freshness_internal.drop_guard_triggers SET citus.enable_unsafe_triggers = on;

CREATE FUNCTION freshness_internal.sharding_problem(target regclass, id bigint, OUT problem text, OUT fix text)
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
COMMENT ON FUNCTION freshness_internal.sharding_problem IS 'internal: why a Citus table''s guard cannot work on its shards, if it cannot';

CREATE FUNCTION freshness_internal.vouch(target regclass, id bigint, OUT holds boolean, OUT problem text, OUT fix text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT (SELECT k.target IS NOT DISTINCT FROM vouch.target FROM freshness_internal.live_claims k WHERE k.guard_id = id), p.*
    FROM freshness_internal.sharding_problem(target, id) p;
END;
COMMENT ON FUNCTION freshness_internal.vouch IS 'internal: whether a Citus table holds a guard''s id on this node; NULL if no table does';

CREATE FUNCTION freshness_internal.take_claim(target regclass, id bigint, keep_records boolean) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshness_internal.forget_guard(id) FROM freshness.guard_claim k
    WHERE k.guard_id = id AND NOT keep_records AND id NOT IN (SELECT guard_id FROM freshness_internal.live_claims);
    INSERT INTO freshness.guard_claim VALUES (id, target) ON CONFLICT (guard_id) DO UPDATE SET target = excluded.target
    WHERE id NOT IN (SELECT guard_id FROM freshness_internal.live_claims);
END;
COMMENT ON FUNCTION freshness_internal.take_claim IS 'internal: claims a guard''s id on this node, unless a table that exists holds it';

-- A shard writes under the claim of its distributed table, which must have the same owner. One transaction reaches a
-- node over many connections, which would wait for each other for ever. So this takes no lock on that table, and a
-- node's first claim, which the coordinator must vouch for, is committed apart.
CREATE FUNCTION freshness_internal.admit_shard(shard bigint, owner oid, id bigint) RETURNS boolean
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
COMMENT ON FUNCTION freshness_internal.admit_shard IS 'internal: whether a shard may write the records of the guard that its trigger names';

CREATE FUNCTION freshness_internal.forget_elsewhere(target regclass) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT freshness_internal.run_on('others', format(
        'SELECT count(freshness_internal.forget_guard(guard_id)) FROM freshness.guard_claim WHERE target = to_regclass(%L)', target));
END;
COMMENT ON FUNCTION freshness_internal.forget_elsewhere IS 'internal: forgets a table''s guard on the other Citus nodes';

REVOKE ALL ON FUNCTION freshness_internal.sharding_problem, freshness_internal.vouch, freshness_internal.take_claim, freshness_internal.admit_shard,
    freshness_internal.forget_elsewhere FROM PUBLIC;
