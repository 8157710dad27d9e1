-- A duty is a set of objects that a role is granted together. Roles belong to the whole cluster, so the extension
-- creates none of its own.

-- A view of constants, which reserve() rewrites. A table's rows would be published with the users' own, and collide
-- on a subscriber. An object is spelt as GRANT names it: 'FUNCTION freshness.claim', 'TABLE freshness.queue'.
CREATE VIEW freshness.duty_object (duty, object) AS SELECT NULL::text, NULL::text WHERE false;
COMMENT ON VIEW freshness.duty_object IS 'the objects that each duty grants';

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

CREATE FUNCTION freshness_internal.reserve(duty text, VARIADIC objects text[]) RETURNS void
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
REVOKE ALL ON FUNCTION freshness_internal.reserve FROM PUBLIC;
COMMENT ON FUNCTION freshness_internal.reserve IS 'internal: puts objects under a duty, for install and update scripts';

CREATE FUNCTION freshness_internal.duty_privileges(duty text, role regrole) RETURNS SETOF text
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles r WHERE r.oid = role) THEN
        RAISE EXCEPTION 'role % does not exist', coalesce(role::text, 'null')
            USING ERRCODE = 'undefined_object', HINT = 'Name the role that is to have the duty.';
    END IF;
    RETURN QUERY
        SELECT coalesce('EXECUTE ON FUNCTION ' || p.oid::regprocedure, 'SELECT ON ' || d.object)
        FROM freshness.duty_object d LEFT JOIN pg_proc p
            ON p.pronamespace = 'freshness'::regnamespace AND d.object = 'FUNCTION freshness.' || p.proname AND p.proacl IS NOT NULL
        WHERE d.duty = lower(duty_privileges.duty);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'unknown duty "%"', duty USING ERRCODE = 'invalid_parameter_value',
            HINT = (SELECT format('Use one of: %s.', string_agg(DISTINCT d.duty, ', ')) FROM freshness.duty_object d);
    END IF;
END
$$;
COMMENT ON FUNCTION freshness_internal.duty_privileges IS 'internal: checks a duty and a role, and lists what the duty grants';

CREATE FUNCTION freshness.grant_duty(duty text, role regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    FOR privilege IN SELECT freshness_internal.duty_privileges(duty, role) LOOP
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
        SELECT freshness_internal.duty_privileges(duty, role)
        EXCEPT
        SELECT freshness_internal.duty_privileges(d.duty, d.role) FROM freshness.duties d
        WHERE d.role = revoke_duty.role AND d.duty <> lower(revoke_duty.duty)
    LOOP
        EXECUTE format('REVOKE %s FROM %s', privilege, role);
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION freshness.revoke_duty FROM PUBLIC;
COMMENT ON FUNCTION freshness.revoke_duty IS 'takes back what grant_duty gave';
