-- Declaring, resetting and dropping a source.

CREATE FUNCTION freshness_internal.queue_check(name text, at timestamptz) RETURNS void
    AS 'MODULE_PATHNAME', 'queue_check_wrapper' LANGUAGE c COST 200;
REVOKE ALL ON FUNCTION freshness_internal.queue_check FROM PUBLIC;
COMMENT ON FUNCTION freshness_internal.queue_check IS 'internal: checks a time, and that a source exists and can be worked';

CREATE FUNCTION freshness.set_source(
    name text, requests_per_second float8, burst float8 DEFAULT NULL, requests_per_day float8 DEFAULT NULL,
    max_interval interval DEFAULT '24 hours', min_interval interval DEFAULT NULL, reserve float8 DEFAULT 0,
    costs jsonb DEFAULT '{}', time_zone text DEFAULT 'UTC', profile freshness.profile DEFAULT NULL,
    group_pattern text DEFAULT NULL, half_life interval DEFAULT '28 days', demand_window interval DEFAULT '24 hours',
    absence_ttl interval DEFAULT NULL, max_conditional integer DEFAULT 20, retry_deadline interval DEFAULT '1 minute',
    breaker_threshold float8 DEFAULT 0.5, breaker_window interval DEFAULT '5 minutes',
    breaker_min_calls integer DEFAULT 10, breaker_cooldown interval DEFAULT '30 seconds',
    probe_key text DEFAULT NULL, probe_field_class text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    new freshness.queue_source;
    old freshness.queue_source;
    flaw record;
    unsettable CONSTANT text[] := '{source_id,set_at,planned_at,price,absence_interval}';
BEGIN
    IF name IS NULL OR requests_per_second IS NULL THEN
        RAISE EXCEPTION '% must not be null', CASE WHEN name IS NULL THEN 'name' ELSE 'requests_per_second' END
            USING ERRCODE = 'null_value_not_allowed', HINT = 'A source needs a name and a rate.';
    END IF;
    max_interval := coalesce(max_interval, '24 hours');
    new := ROW(
        0, name, requests_per_second, coalesce(burst, greatest(1, requests_per_second)),
        nullif(requests_per_day, 'Infinity'), max_interval,
        coalesce(min_interval, least('1 minute', max_interval)), coalesce(reserve, 0), coalesce(costs, '{}'),
        coalesce(time_zone, 'UTC'), group_pattern, coalesce(half_life, '28 days'), coalesce(demand_window, '24 hours'),
        coalesce(absence_ttl, least('1 hour', max_interval / 4)), coalesce(max_conditional, 20),
        coalesce(retry_deadline, '1 minute'), coalesce(breaker_threshold, 0.5), coalesce(breaker_window, '5 minutes'),
        coalesce(breaker_min_calls, 10), coalesce(breaker_cooldown, '30 seconds'), probe_key, probe_field_class,
        coalesce(at, clock_timestamp()), NULL, NULL, NULL, profile);

    -- NaN is above every number, so it fails each range.
    SELECT * INTO flaw FROM (VALUES
        ('name', '1 to 1000 bytes long', quote_literal(left(name, 80)), octet_length(name) BETWEEN 1 AND 1000),
        ('requests_per_second', 'from 1e-9 to 1e9', requests_per_second::text,
         requests_per_second BETWEEN 1e-9 AND 1e9),
        ('burst', 'from 1 to 1e9', new.burst::text, new.burst BETWEEN 1 AND 1e9),
        ('requests_per_day', 'from 1 to 1e15', requests_per_day::text, new.requests_per_day BETWEEN 1 AND 1e15),
        ('max_interval', 'from 0.1 seconds to 366 days', max_interval::text,
         max_interval BETWEEN '0.1 s' AND '366 days'),
        ('min_interval', 'from 1 millisecond to max_interval', min_interval::text,
         min_interval BETWEEN '1 ms' AND max_interval),
        ('reserve', 'from 0 to 0.99', reserve::text, reserve BETWEEN 0 AND 0.99),
        ('costs', 'an object', costs::text, jsonb_typeof(costs) = 'object'),
        ('half_life', 'from 1 hour to 100 years', half_life::text, half_life BETWEEN '1 hour' AND '100 years'),
        ('demand_window', 'from 1 second to 366 days', demand_window::text, demand_window BETWEEN '1 s' AND '366 days'),
        ('absence_ttl', 'from 1 millisecond to max_interval', absence_ttl::text,
         absence_ttl BETWEEN '1 ms' AND max_interval),
        ('max_conditional', 'from 0 to 1000000', max_conditional::text, max_conditional BETWEEN 0 AND 1000000),
        ('retry_deadline', 'from 0 to 366 days', retry_deadline::text, retry_deadline BETWEEN '0' AND '366 days'),
        ('breaker_threshold', 'from 0.001 to 1', breaker_threshold::text, breaker_threshold BETWEEN 0.001 AND 1),
        ('breaker_window', 'from 0.1 seconds to 30 days', breaker_window::text,
         breaker_window BETWEEN '0.1 s' AND '30 days'),
        ('breaker_min_calls', 'at least 1', breaker_min_calls::text, breaker_min_calls >= 1),
        ('breaker_cooldown', 'from 1 millisecond to 1 day', breaker_cooldown::text,
         breaker_cooldown BETWEEN '1 ms' AND '1 day')
    ) rules (argument, rule, value, holds) WHERE NOT holds LIMIT 1;
    IF FOUND THEN
        RAISE EXCEPTION '% must be %, not %', flaw.argument, flaw.rule, left(flaw.value, 200)
            USING ERRCODE = 'invalid_parameter_value', HINT = format('Correct %s.', flaw.argument);
    END IF;
    PERFORM regexp_match('', group_pattern);

    -- Workers may all declare their source as they start, so the same settings again must cost and change nothing.
    SELECT * INTO old FROM freshness.queue_source s WHERE s.name = new.name;
    IF NOT FOUND THEN
        new.source_id := nextval('freshness.queue_source_source_id_seq');
        INSERT INTO freshness.queue_source OVERRIDING SYSTEM VALUE SELECT new.* ON CONFLICT DO NOTHING;
        IF FOUND THEN
            INSERT INTO freshness.queue_gate (source_id) VALUES (new.source_id);
        END IF;
        SELECT * INTO old FROM freshness.queue_source s WHERE s.name = new.name;
    END IF;
    IF to_jsonb(new) - unsettable <> to_jsonb(old) - unsettable THEN
        UPDATE freshness.queue_source s
        SET (requests_per_second, burst, requests_per_day, max_interval, min_interval, reserve, costs, time_zone,
             profile, group_pattern, half_life, demand_window, absence_ttl, max_conditional, retry_deadline,
             breaker_threshold, breaker_window, breaker_min_calls, breaker_cooldown, probe_key, probe_field_class,
             set_at)
          = (new.requests_per_second, new.burst, new.requests_per_day, new.max_interval, new.min_interval, new.reserve,
             new.costs, new.time_zone, new.profile, new.group_pattern, new.half_life, new.demand_window,
             new.absence_ttl, new.max_conditional, new.retry_deadline, new.breaker_threshold, new.breaker_window,
             new.breaker_min_calls, new.breaker_cooldown, new.probe_key, new.probe_field_class, new.set_at)
        WHERE s.source_id = old.source_id;
        INSERT INTO freshness.endpoint_wake (wake_at, due_at, class_id)
        SELECT new.set_at, new.set_at, c.class_id FROM freshness.queue_class c WHERE c.source_id = old.source_id AND c.of_endpoint;
        IF old.planned_at IS NOT NULL THEN
            PERFORM freshness.replan(name, at);
        END IF;
    END IF;
    PERFORM freshness_internal.queue_check(name, at);
END
$$;
COMMENT ON FUNCTION freshness.set_source IS 'declares a supplier and its allowance, or replaces all its settings';

CREATE FUNCTION freshness.reset_source(name text, at timestamptz DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'reset_source_wrapper' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.reset_source
    IS 'closes a source''s breaker, lifts its pause, and sets its bucket''s clock back to at';

CREATE FUNCTION freshness_internal.drop_class(dropped integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    class freshness.queue_class;
BEGIN
    -- Items before the gate, as complete locks them; what workers append, last.
    DELETE FROM freshness.endpoint WHERE class_id = dropped;
    DELETE FROM freshness.queue_item WHERE class_id = dropped;
    PERFORM FROM freshness.queue_gate JOIN freshness.queue_class USING (source_id) WHERE class_id = dropped FOR NO KEY UPDATE OF queue_gate;
    DELETE FROM freshness.queue_class WHERE class_id = dropped RETURNING * INTO class;
    DELETE FROM freshness.learnt_bucket WHERE guard_id = 0 AND bucket = dropped;
    DELETE FROM freshness.learnt_rate WHERE guard_id = 0 AND bucket = dropped;
    DELETE FROM freshness.queue_feed WHERE class_id = dropped;
    DELETE FROM freshness.queue_tally WHERE class_id = dropped;
    DELETE FROM freshness.queue_read WHERE class_id = dropped;
    DELETE FROM freshness.queue_gap WHERE class_id = dropped;
    DELETE FROM freshness.queue_agenda WHERE source_id = class.source_id AND lane IN (dropped, -dropped);
    DELETE FROM freshness.endpoint_note WHERE class_id = dropped;
    DELETE FROM freshness.endpoint_wake WHERE class_id = dropped;
    DELETE FROM freshness.endpoint_page WHERE class_id = dropped;
    DELETE FROM freshness.endpoint_failure WHERE class_id = dropped;
END
$$;
REVOKE ALL ON FUNCTION freshness_internal.drop_class FROM PUBLIC;
COMMENT ON FUNCTION freshness_internal.drop_class IS 'internal: forgets a field class or an endpoint, and its items';

CREATE FUNCTION freshness.drop_source(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped integer;
    target regclass;
BEGIN
    PERFORM freshness_internal.queue_check(name, NULL);
    DELETE FROM freshness.queue_source s WHERE s.name = drop_source.name RETURNING s.source_id INTO dropped;
    -- An endpoint is its table's owner's to drop.
    SELECT k.target INTO target FROM freshness.endpoint e JOIN freshness_internal.live_claims k USING (guard_id) WHERE e.source_id = dropped;
    IF FOUND THEN
        RAISE EXCEPTION 'cannot drop source "%": table % has an endpoint there', name, target
            USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Call freshness.drop_endpoint first.';
    END IF;
    -- Items before the gate, as complete locks them.
    DELETE FROM freshness.queue_item WHERE class_id = ANY (ARRAY(SELECT class_id FROM freshness.queue_class WHERE source_id = dropped));
    DELETE FROM freshness.queue_gate WHERE source_id = dropped;
    PERFORM freshness_internal.drop_class(class_id) FROM freshness.queue_class WHERE source_id = dropped;
    DELETE FROM freshness.queue_report WHERE source_id = dropped;
    DELETE FROM freshness.queue_agenda WHERE source_id = dropped;
END
$$;
COMMENT ON FUNCTION freshness.drop_source IS 'forgets a source and all its items';

SELECT freshness_internal.reserve('queue', 'FUNCTION freshness.set_source', 'FUNCTION freshness.reset_source',
    'FUNCTION freshness.drop_source');
