CREATE FUNCTION freshness_internal.key_history(target regclass, key jsonb)
RETURNS TABLE (field_class text, value jsonb, since timestamptz, until timestamptz, outcome text, version text, source text,
               source_as_of timestamptz, last_as_of timestamptz, look boolean)
AS 'MODULE_PATHNAME', 'key_history_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 10000 ROWS 20;
COMMENT ON FUNCTION freshness_internal.key_history IS 'internal: all of a key''s values and rejected writes that the current user may read';

CREATE FUNCTION freshness.row_history(target regclass, key jsonb, during tstzrange DEFAULT NULL)
RETURNS TABLE (field_class text, value jsonb, since timestamptz, until timestamptz, outcome text, version text, source text,
               source_as_of timestamptz, last_as_of timestamptz, look boolean, is_current boolean)
LANGUAGE sql STABLE PARALLEL RESTRICTED ROWS 20
BEGIN ATOMIC
    SELECT h.field_class, h.value, h.since, nullif(h.until, 'infinity'), h.outcome, h.version, h.source, h.source_as_of,
           h.last_as_of, h.look, h.until IS NOT DISTINCT FROM 'infinity'
    FROM freshness_internal.key_history(target, key) WITH ORDINALITY h
    WHERE during IS NULL OR during && tstzrange(h.since, h.until, CASE WHEN h.since = h.until THEN '[]' ELSE '[)' END)
    ORDER BY h.since NULLS FIRST, h.ordinality;
END;
COMMENT ON FUNCTION freshness.row_history IS 'each value that a row has held, with its span, version and source, and its rejected writes';
