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
