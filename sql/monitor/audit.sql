-- The two functions that read a user's table run with the caller's rights, and build their query from the guard.

CREATE FUNCTION freshness_internal.guard_of(target regclass) RETURNS freshness.guards
LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 1000 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard freshness.guards;
BEGIN
    PERFORM freshness_internal.require_undistributed(target, 'audit or monitor feeds');
    SELECT * INTO guard FROM freshness.guards g WHERE g.target = guard_of.target;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'table % is not guarded', coalesce(target::text, 'null')
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call freshness.guard on it first.';
    ELSIF guard.problem IS NOT NULL THEN
        RAISE EXCEPTION 'the guard on table % is broken: %', target, guard.problem
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'See freshness.check_guards().';
    END IF;
    RETURN guard;
END
$$;
COMMENT ON FUNCTION freshness_internal.guard_of IS 'internal: a table''s row of guards, or an error';

CREATE FUNCTION freshness_internal.column_types(target regclass, columns name[])
RETURNS TABLE (name name, place integer, type text)
LANGUAGE sql STABLE PARALLEL SAFE COST 500 ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
    -- A domain's base type, since a reading may lack a column that the domain requires.
    SELECT a.attname, array_position(columns, a.attname), format_type(base.type, base.typmod)
    FROM pg_attribute a JOIN pg_type d ON d.oid = a.atttypid,
    LATERAL (SELECT coalesce(nullif(d.typbasetype, 0), d.oid), greatest(d.typtypmod, a.atttypmod)) base (type, typmod)
    WHERE a.attrelid = target AND a.attname = ANY (columns)
$$;
COMMENT ON FUNCTION freshness_internal.column_types IS 'internal: how to declare some of a table''s columns';

CREATE FUNCTION freshness_internal.stored_row(target regclass, OUT is_live text, OUT observed_at text)
AS 'MODULE_PATHNAME', 'stored_row_wrapper' LANGUAGE c STABLE STRICT COST 1000;
COMMENT ON FUNCTION freshness_internal.stored_row IS 'internal: the SQL for the presence and the time of a guarded table''s row t';

-- The planner cannot tell how many keys have reads, and a nested loop would scan them all for each row.
CREATE FUNCTION freshness.audit_sample(
    target regclass, size integer, reads_from regclass DEFAULT NULL, hot integer DEFAULT 50,
    recent interval DEFAULT '1 hour', at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (key jsonb, stratum text, reads float8, weight float8, ticket jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off AS $$
DECLARE
    guard freshness.guards := freshness_internal.guard_of(target);
    stored record := freshness_internal.stored_row(target);
    until timestamptz := freshness_internal.instant(at, statement_timestamp());
    since timestamptz := until - freshness_internal.duration(coalesce(recent, '1 hour'), 'recent');
    item  name[] := array_remove(guard.key, guard.source_column);
    keys  record;
    demand text;
    reads_column text := 'd.reads';
BEGIN
    IF size IS NULL OR size NOT BETWEEN 0 AND 1000000 OR hot < 0 THEN
        RAISE EXCEPTION 'cannot sample % rows, with % counted as hot', coalesce(size::text, 'null'), hot
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass a size from 0 to 1000000, and a hot of 0 or more.';
    END IF;
    SELECT string_agg(format('t.%I::%s AS k%s', name, type, place), ', ') AS taken,
           string_agg(format('k%s', place), ', ') AS listed, string_agg(place::text, ', ') AS places,
           string_agg(format('%L, k%s', name, place), ', ') AS named,
           string_agg(format('%I %s', name, type), ', ') AS typed,
           string_agg(format('t.%I::%s = d.k%s', name, type, place), ' AND ') AS demand_match,
           string_agg(format('t.%I::%s = n.k%s', name, type, place), ' AND ') AS noted_match,
           string_agg(format('t.%I::%s = w.k%s', name, type, place), ' AND ') AS written_match
    INTO keys FROM freshness_internal.column_types(target, guard.key);

    IF reads_from IS NOT NULL THEN
        IF (SELECT count(*) FROM freshness_internal.column_types(reads_from, guard.key || name 'reads')) <= cardinality(guard.key) THEN
            RAISE EXCEPTION '% lacks a column that reads_from needs', reads_from USING ERRCODE = 'undefined_column',
                HINT = format('Give it the columns %s and reads.', array_to_string(guard.key, ', '));
        END IF;
        demand := format('(SELECT %s, sum(t.reads::float8) AS reads FROM %s t GROUP BY %s) d ON %s',
                         keys.taken, reads_from, keys.places, keys.demand_match);
    ELSE
        -- The queue knows an item by its source and one text key.
        demand := format('(SELECT %s AS source, key, sum(reads) AS reads FROM freshness.queue WHERE reads > 0 GROUP BY 1, 2) d ON %s',
            CASE WHEN guard.source_column IS NULL THEN 'true' ELSE 'source' END,
            CASE WHEN cardinality(item) <> 1 THEN 'false'
                 ELSE format('d.key = t.%I::text COLLATE "C"', item[1])
                      || coalesce(' AND d.source = t.' || quote_ident(guard.source_column) || '::text COLLATE "C"', '') END);
        -- What note_read saw of a tracked item is in the queue's count too, so the two are not added.
        demand := demand || format(
            ' LEFT JOIN (SELECT %s, sum(freshness_internal.decayed(n.reads, n.at, $5)) AS reads
                         FROM freshness_internal.demand n, jsonb_to_record(n.key) t (%s) WHERE n.guard_id = $6 GROUP BY %s) n ON %s',
            keys.taken, keys.typed, keys.places, keys.noted_match);
        reads_column := 'greatest(d.reads, n.reads)';
    END IF;

    -- Strata take turns in proportion to their shares, so what a small one cannot use goes to the others.
    RETURN QUERY EXECUTE format($query$
        WITH written AS (
            SELECT DISTINCT %1$s
            FROM (SELECT c.key FROM freshness.change_log c WHERE c.target = $1 AND c.observed_at BETWEEN $4 AND $5
                  ORDER BY c.observed_at DESC LIMIT 10 * $2) c, jsonb_to_record(c.key) t (%4$s)),
        live AS MATERIALIZED (
            SELECT %1$s, least(greatest(nullif(%10$s, 'NaN'), 0), 1e12) AS reads, w.k1 IS NOT NULL OR %8$s AS written
            FROM %5$s t LEFT JOIN %6$s LEFT JOIN written w ON %7$s WHERE %9$s),
        known AS (
            SELECT %2$s, reads,
                   CASE WHEN reads > 0 AND row_number() OVER (ORDER BY reads DESC, %2$s) <= $3 THEN 'hot'
                        WHEN written THEN 'recent' ELSE 'warm' END AS stratum
            FROM live WHERE reads > 0 OR written),
        pool AS (
            SELECT *, count(*) OVER (PARTITION BY stratum) AS population FROM known
            UNION ALL
            (SELECT %2$s, reads, 'cold', (SELECT count(*) FROM live WHERE reads = 0 AND NOT written)
             FROM live WHERE reads = 0 AND NOT written ORDER BY random() LIMIT $2)),
        picked AS (
            SELECT * FROM pool JOIN (VALUES ('hot', 0.4), ('warm', 0.25), ('recent', 0.2), ('cold', 0.15)) s (stratum, share)
                USING (stratum)
            ORDER BY (row_number() OVER (PARTITION BY stratum ORDER BY random()) - 1) / share, share DESC LIMIT $2)
        SELECT key, stratum, reads, weight,
               key || jsonb_build_object('_audit', jsonb_build_object('stratum', stratum, 'weight', weight))
        FROM (SELECT jsonb_build_object(%3$s) AS key, stratum, share, reads,
                     least((reads + 1) * population / count(*) OVER (PARTITION BY stratum), 1e15) AS weight
              FROM picked) p
        ORDER BY share DESC, reads DESC, key
        $query$,
        keys.taken, keys.listed, keys.named, keys.typed, target, demand, keys.written_match,
        CASE WHEN guard.log_changes OR guard.polled THEN 'false'
             ELSE format('(%s BETWEEN $4 AND $5) IS TRUE', stored.observed_at) END,
        stored.is_live, reads_column)
    USING target, size, coalesce(hot, 50), since, until, guard.guard_id;
END
$$;
COMMENT ON FUNCTION freshness.audit_sample IS 'picks rows to fetch afresh: the most read, the recently written, and the rest';

CREATE FUNCTION freshness_internal.audit_readings(target regclass, rows jsonb) RETURNS TABLE (number bigint, reading jsonb, is_gone boolean)
AS 'MODULE_PATHNAME', 'audit_readings_wrapper' LANGUAGE c STABLE COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.audit_readings IS 'internal: record_audit''s rows as the table spells them, or an error that names a bad one';

CREATE FUNCTION freshness_internal.has_high_water(target regclass) RETURNS boolean
AS 'MODULE_PATHNAME', 'has_high_water_wrapper' LANGUAGE c STABLE STRICT COST 1000;
COMMENT ON FUNCTION freshness_internal.has_high_water IS 'internal: whether a source''s highest stored version is its stream''s high water';

CREATE FUNCTION freshness_internal.audit_finding(
    differs boolean, hurts boolean, cached_epoch anyelement, true_epoch anyelement,
    cached_version anycompatible, true_version anycompatible, high_water anycompatible)
RETURNS freshness.finding
AS 'MODULE_PATHNAME', 'audit_finding_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness_internal.audit_finding IS 'internal: sorts an audit sample; NULL if the copy is newer than the reading';

CREATE FUNCTION freshness_internal.audit_forecast(p_wrong float8, tolerance float8) RETURNS float8
AS 'MODULE_PATHNAME', 'audit_forecast_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.audit_forecast IS 'internal: the chance of being wrong that an audit sample is held to';

CREATE FUNCTION freshness.store_audit(target regclass, samples jsonb, at timestamptz) RETURNS void
AS 'MODULE_PATHNAME', 'store_audit_wrapper' LANGUAGE c STRICT COST 10000;
COMMENT ON FUNCTION freshness.store_audit IS 'internal: keeps record_audit''s findings, for a caller who may read the table';

CREATE FUNCTION freshness.record_audit(
    target regclass, rows jsonb, decision text DEFAULT 'listing', high_water text DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    guard    freshness.guards := freshness_internal.guard_of(target);
    columns  name[] := guard.key || guard.version || guard.epoch || guard.source_column
        || ARRAY(SELECT jsonb_array_elements_text(f.value)::name FROM jsonb_each(guard.fields) f);
    version_type text := (SELECT c.type FROM freshness_internal.column_types(target, ARRAY[guard.version]) c);
    stream   name[] := array_remove(ARRAY[guard.source_column, guard.epoch], NULL);  -- within which versions are ordered
    stored   record := freshness_internal.stored_row(target);
    readings jsonb[];
    gone     boolean[];
    samples  jsonb;
BEGIN
    SELECT array_agg(r.reading ORDER BY r.number), array_agg(r.is_gone ORDER BY r.number) INTO readings, gone
    FROM freshness_internal.audit_readings(target, rows) r;
    at := freshness_internal.instant(at, clock_timestamp());
    IF high_water IS NULL AND freshness_internal.has_high_water(target) THEN
        high_water := 'stored';
    END IF;

    EXECUTE format($query$
        WITH mark AS MATERIALIZED (
            SELECT jsonb_object_agg(stream, version) AS marks
            FROM (SELECT ROW(%6$s)::text AS stream, max(t.%4$I) AS version FROM %1$s t GROUP BY 1) m),
        pair AS MATERIALIZED (
            SELECT e.place, e.reading, to_jsonb(t.*) AS stored, to_jsonb(r.*) AS fresh, c.key AS field_class, c.value AS columns,
                   freshness.assess_row(t.*, c.key, $3, coalesce(e.reading #>> '{_audit,tier}', 'warm'),
                                        (e.reading #>> '{_audit,rate}')::float8, at => $4) AS assessment,
                   e.gone, %9$s AS is_live, %10$s AS observed_at, %7$s,
                   t.%4$I AS cached_version, r.%4$I AS true_version, ROW(%8$s)::text AS stream
            FROM unnest($1, $6) WITH ORDINALITY e (reading, gone, place)
            CROSS JOIN jsonb_to_record(e.reading) r (%2$s)
            LEFT JOIN %1$s t ON %3$s
            CROSS JOIN jsonb_each($2) c
            WHERE e.gone OR e.reading ?| ARRAY(SELECT jsonb_array_elements_text(c.value)))
        SELECT jsonb_agg(jsonb_build_object(
            'key', k.key, 'copy', hashtextextended(k.key::text, (extract(epoch FROM (assessment).as_of) * 1e6)::bigint),
            'source', coalesce(stored, fresh) ->> $8, 'field_class', field_class,
            'stratum', coalesce(reading #>> '{_audit,stratum}', 'other'),
            'weight', coalesce((reading #>> '{_audit,weight}')::float8, 1),
            'in_budget', (assessment).state = 'fresh', 'p_wrong', freshness_internal.audit_forecast((assessment).p_wrong, $9),
            'served', served, 'actual', actual,
            -- Finding the high water scans the table, so it waits for a wrong value.
            'finding', freshness_internal.audit_finding(
                served IS DISTINCT FROM actual,
                CASE WHEN served <> actual THEN freshness_internal.is_harmful($11, field_class, $3, stored, stored || actual) ELSE true END,
                cached_epoch, true_epoch, cached_version, true_version,
                (CASE WHEN served IS NOT DISTINCT FROM actual THEN NULL
                      -- A watermark has vouched for the row past the time of this change.
                      WHEN (assessment).as_of > observed_at AND (reading ->> $10)::timestamptz <= (assessment).as_of
                          THEN true_version::text
                      WHEN lower($5) = 'stored' THEN (SELECT marks FROM mark) ->> stream ELSE $5 END)::%5$s))
            ORDER BY place, field_class)
        FROM pair,
        LATERAL (SELECT jsonb_object_agg(k, coalesce(stored, fresh) -> k) FROM unnest($7) k) k (key),
        LATERAL (SELECT jsonb_object_agg(c, stored -> c) FILTER (WHERE stored IS NOT NULL AND is_live),
                        jsonb_object_agg(c, fresh -> c) FILTER (WHERE NOT gone)
                 FROM jsonb_array_elements_text(columns) c WHERE gone OR reading ? c) v (served, actual)
        $query$,
        target,
        (SELECT string_agg(format('%I %s', c.name, c.type), ', ') FROM freshness_internal.column_types(target, columns) c),
        (SELECT string_agg(format('t.%1$I::%2$s = r.%1$I', c.name, c.type), ' AND ') FROM freshness_internal.column_types(target, guard.key) c),
        guard.version, version_type, (SELECT string_agg(format('t.%I', c), ', ') FROM unnest(stream) c),
        coalesce((SELECT format('t.%1$I::%2$s AS cached_epoch, r.%1$I AS true_epoch', c.name, c.type)
                  FROM freshness_internal.column_types(target, ARRAY[guard.epoch]) c), '0 AS cached_epoch, 0 AS true_epoch'),
        (SELECT string_agg(format('coalesce(t.%1$I, r.%1$I)', c), ', ') FROM unnest(stream) c),
        stored.is_live, stored.observed_at)
    INTO samples
    USING readings, guard.fields, coalesce(decision, 'listing'), at, high_water, gone, guard.key::text[], guard.source_column::text,
          (SELECT d.tolerance FROM freshness.decisions d WHERE d.name = freshness_internal.fold_name(coalesce(decision, 'listing'))),
          CASE WHEN guard.time_zone IS NULL THEN guard.source_as_of::text END, target;

    PERFORM freshness.store_audit(target, samples, at);
    RETURN QUERY SELECT * FROM jsonb_to_recordset(samples)
        s (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb);
END
$$;
COMMENT ON FUNCTION freshness.record_audit IS 'compares fresh readings with what is being served, and records each finding';

SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.audit_sample', 'FUNCTION freshness.record_audit', 'FUNCTION freshness.store_audit');
