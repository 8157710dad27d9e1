-- Runs last. pg_dump skips an extension's tables and sequences unless they are registered, and a table with no key
-- cannot be updated in a database that publishes all tables unless it has a replica identity.
DO $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT c.oid::regclass AS relation,
               c.relkind = 'r' AND NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisprimary) AS keyless
        FROM pg_class c
        WHERE c.relnamespace = 'freshness'::regnamespace AND c.relkind IN ('r', 'S') AND c.relname <> 'duty_object'
        ORDER BY c.relname
    LOOP
        PERFORM pg_extension_config_dump(member.relation, '');
        IF member.keyless THEN
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', member.relation);
        END IF;
    END LOOP;
END
$$;
