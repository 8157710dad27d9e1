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
COMMENT ON SCHEMA freshness IS 'the pg_freshness extension, and what it stores';

-- Tables, trigger functions and whatever a duty grants stay in freshness, since users' dumps name them.
CREATE SCHEMA freshness_internal;
GRANT USAGE ON SCHEMA freshness_internal TO PUBLIC;
COMMENT ON SCHEMA freshness_internal IS 'the workings of pg_freshness, which any release may change';
