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

CREATE FUNCTION freshness.audit_sample(
    target regclass, size integer, reads_from regclass DEFAULT NULL, hot integer DEFAULT 50,
    recent interval DEFAULT '1 hour', at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (key jsonb, stratum text, reads float8, weight float8, ticket jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    guard freshness.guards := freshness_internal.guard_of(target);
    until timestamptz := freshness_internal.instant(at, statement_timestamp());
    since timestamptz := until - freshness_internal.duration(coalesce(recent, '1 hour'), 'recent');
    item  name[] := array_remove(guard.key, guard.source_column);
    keys  record;
    demand text;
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
    END IF;

    -- Strata take turns in proportion to their shares, so what a small one cannot use goes to the others.
    RETURN QUERY EXECUTE format($query$
        WITH written AS (
            SELECT DISTINCT %1$s
            FROM (SELECT c.key FROM freshness.change_log c WHERE c.target = $1 AND c.observed_at BETWEEN $4 AND $5
                  ORDER BY c.observed_at DESC LIMIT 10 * $2) c, jsonb_to_record(c.key) t (%4$s)),
        live AS MATERIALIZED (
            SELECT %1$s, least(greatest(nullif(d.reads, 'NaN'), 0), 1e12) AS reads, w.k1 IS NOT NULL OR %8$s AS written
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
             ELSE format('(t.%I BETWEEN $4 AND $5) IS TRUE', guard.observed_at) END,
        coalesce('t.' || quote_ident(guard.tombstone) || ' IS NOT TRUE', 'true'))
    USING target, size, coalesce(hot, 50), since, until;
END
$$;
COMMENT ON FUNCTION freshness.audit_sample IS 'picks rows to fetch afresh: the most read, the recently written, and the rest';

CREATE FUNCTION freshness_internal.readings(target regclass, rows jsonb) RETURNS TABLE (number bigint, reading jsonb)
AS 'MODULE_PATHNAME', 'freshness_readings' LANGUAGE c STABLE COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness_internal.readings IS 'internal: record_audit''s rows as the table spells them, or an error that names a bad one';

CREATE FUNCTION freshness_internal.store_audit(target regclass, samples jsonb, at timestamptz) RETURNS void
AS 'MODULE_PATHNAME', 'freshness_store_audit' LANGUAGE c STRICT COST 10000;
COMMENT ON FUNCTION freshness_internal.store_audit IS 'internal: keeps record_audit''s findings, for a caller who may read the table';

CREATE FUNCTION freshness.record_audit(
    target regclass, rows jsonb, decision text DEFAULT 'listing', high_water text DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb)
LANGUAGE plpgsql COST 100000 ROWS 100 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    guard    freshness.guards := freshness_internal.guard_of(target);
    readings jsonb := (SELECT coalesce(jsonb_agg(r.reading ORDER BY r.number), '[]') FROM freshness_internal.readings(target, rows) r);
    columns  name[] := guard.key || guard.version || guard.epoch || guard.source_column
        || ARRAY(SELECT jsonb_array_elements_text(f.value)::name FROM jsonb_each(guard.fields) f);
    version_type text := (SELECT c.type FROM freshness_internal.column_types(target, ARRAY[guard.version]) c);
    stream   name[] := array_remove(ARRAY[guard.source_column, guard.epoch], NULL);  -- within which versions are ordered
    samples  jsonb;
BEGIN
    at := freshness_internal.instant(at, clock_timestamp());
    -- Times and log positions are ordered across rows. A number may be each row's own counter, so it is not trusted.
    IF high_water IS NULL AND NOT guard.polled AND version_type ~ '^(timestamp|pg_lsn)' THEN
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
                   (e.reading ->> $6)::boolean IS TRUE AS gone, %7$s AS epoch_step,
                   t.%4$I AS cached_version, r.%4$I AS true_version, ROW(%8$s)::text AS stream
            FROM jsonb_array_elements($1) WITH ORDINALITY e (reading, place)
            CROSS JOIN jsonb_to_record(e.reading) r (%2$s)
            LEFT JOIN %1$s t ON %3$s
            CROSS JOIN jsonb_each($2) c
            WHERE (e.reading ->> $6)::boolean OR e.reading ?| ARRAY(SELECT jsonb_array_elements_text(c.value)))
        SELECT jsonb_agg(jsonb_build_object(
            'key', k.key, 'copy', hashtextextended(k.key::text, (extract(epoch FROM (assessment).as_of) * 1e6)::bigint),
            'source', coalesce(stored, fresh) ->> $8, 'field_class', field_class,
            'stratum', coalesce(reading #>> '{_audit,stratum}', 'other'),
            'weight', coalesce((reading #>> '{_audit,weight}')::float8, 1),
            'in_budget', (assessment).state = 'fresh', 'p_wrong', least((assessment).p_wrong, $10), 'served', served, 'actual', actual,
            'finding', CASE
                WHEN epoch_step < 0 OR epoch_step = 0 AND true_version < cached_version THEN NULL
                WHEN served IS NOT DISTINCT FROM actual THEN 'correct'
                WHEN epoch_step > 0 THEN 'drift'
                ELSE freshness.classify(true, cached_version, true_version,
                         (CASE WHEN lower($5) = 'stored' THEN (SELECT marks FROM mark) ->> stream ELSE $5 END)::%5$s) END)
            ORDER BY place, field_class)
        FROM pair,
        LATERAL (SELECT jsonb_object_agg(k, coalesce(stored, fresh) -> k) FROM unnest($7) k) k (key),
        LATERAL (SELECT jsonb_object_agg(c, stored -> c) FILTER (WHERE stored IS NOT NULL AND (stored ->> $9)::boolean IS NOT TRUE),
                        jsonb_object_agg(c, fresh -> c) FILTER (WHERE NOT gone)
                 FROM jsonb_array_elements_text(columns) c WHERE gone OR reading ? c) v (served, actual)
        $query$,
        target,
        (SELECT string_agg(format('%I %s', c.name, c.type), ', ') FROM freshness_internal.column_types(target, columns) c),
        (SELECT string_agg(format('t.%1$I::%2$s = r.%1$I', c.name, c.type), ' AND ') FROM freshness_internal.column_types(target, guard.key) c),
        guard.version, version_type, (SELECT string_agg(format('t.%I', c), ', ') FROM unnest(stream) c),
        CASE WHEN guard.epoch IS NULL THEN '0'
             ELSE format('CASE WHEN r.%1$I > t.%1$I THEN 1 WHEN r.%1$I < t.%1$I THEN -1 ELSE 0 END', guard.epoch) END,
        (SELECT string_agg(format('coalesce(t.%1$I, r.%1$I)', c), ', ') FROM unnest(stream) c))
    INTO samples
    USING readings, guard.fields, coalesce(decision, 'listing'), at, high_water, coalesce(guard.tombstone, 'tombstoned')::text,
          guard.key::text[], guard.source_column::text, guard.tombstone::text,
          -- A pinned budget can be so long that the model expects worse than the decision tolerates. That excuses nothing.
          (SELECT d.tolerance FROM freshness.decisions d WHERE d.name = freshness_internal.fold_name(coalesce(decision, 'listing')));

    PERFORM freshness_internal.store_audit(target, samples, at);
    RETURN QUERY SELECT * FROM jsonb_to_recordset(samples)
        s (key jsonb, field_class text, finding freshness.finding, in_budget boolean, served jsonb, actual jsonb);
END
$$;
COMMENT ON FUNCTION freshness.record_audit IS 'compares fresh readings with what is being served, and records each finding';

SELECT freshness_internal.reserve('monitor', 'FUNCTION freshness.audit_sample', 'FUNCTION freshness.record_audit', 'FUNCTION freshness_internal.store_audit');
