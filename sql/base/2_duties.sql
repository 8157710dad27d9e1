-- A duty is a set of objects that a role is granted together. Roles belong to the whole cluster, so the extension
-- creates none of its own.

CREATE TABLE freshness.duty_object (
    duty   text,
    object text,  -- as GRANT names it: 'FUNCTION freshness.claim', 'TABLE freshness.queue'
    PRIMARY KEY (duty, object)
);
COMMENT ON TABLE freshness.duty_object IS 'internal: the objects that each duty grants';
GRANT SELECT ON freshness.duty_object TO PUBLIC;

CREATE FUNCTION freshness.reserve(duty text, VARIADIC objects text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object text;
BEGIN
    FOREACH object IN ARRAY objects LOOP
        INSERT INTO freshness.duty_object VALUES (duty, object);
        EXECUTE format('REVOKE ALL ON %s FROM PUBLIC', object);
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION freshness.reserve FROM PUBLIC;
COMMENT ON FUNCTION freshness.reserve IS 'internal: puts objects under a duty, for install and upgrade scripts';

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
    FOR privilege IN SELECT freshness.duty_privileges(duty, role) LOOP
        EXECUTE format('REVOKE %s FROM %s', privilege, role);
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION freshness.revoke_duty FROM PUBLIC;
COMMENT ON FUNCTION freshness.revoke_duty IS 'takes back what grant_duty gave';
