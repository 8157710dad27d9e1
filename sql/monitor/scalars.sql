-- How monitoring checks its arguments, and spells times and names.

CREATE FUNCTION freshness_internal.slot_of(at timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date_bin('15 minutes', at, timestamptz '2000-01-01 00:00+00');
COMMENT ON FUNCTION freshness_internal.slot_of IS 'internal: the start of the quarter hour that holds an instant';

-- Cut short, since a source too long for an index would stop every roll-up.
CREATE FUNCTION freshness_internal.source_key(source text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(left(source, 500), '');
COMMENT ON FUNCTION freshness_internal.source_key IS 'internal: a source as monitoring stores it; empty for none';

CREATE FUNCTION freshness_internal.instant(at timestamptz, fallback timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF at NOT BETWEEN '0001-01-01 00:00+00' AND '10000-01-01 00:00+00' THEN
        RAISE EXCEPTION 'time % is out of range for monitoring', at
            USING ERRCODE = 'datetime_field_overflow', HINT = 'Pass a time in the years 1 to 9999.';
    END IF;
    RETURN coalesce(at, fallback);
END
$$;
COMMENT ON FUNCTION freshness_internal.instant IS 'internal: checks an "at" argument, and fills in its default';

CREATE FUNCTION freshness_internal.duration(value interval, name text) RETURNS interval
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value <= '0' OR value > '100 years' THEN
        RAISE EXCEPTION '% "%" is out of range', name, value
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass an interval above zero, of at most 100 years.';
    END IF;
    RETURN make_interval(secs => extract(epoch FROM value) - extract(year FROM value) * 5.25 * 86400);
END
$$;
COMMENT ON FUNCTION freshness_internal.duration IS 'internal: checks an interval, and gives it in hours: a day is 24, a month 720';

CREATE FUNCTION freshness_internal.subject(target regclass, source text, part text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp  -- so that the table is always qualified
RETURN concat_ws(' / ', target, nullif(source, ''), nullif(part, ''));
COMMENT ON FUNCTION freshness_internal.subject IS 'internal: the name of what an alarm or a picture is about';
