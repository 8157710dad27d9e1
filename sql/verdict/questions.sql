-- Why a row has its verdict, and which rows are most likely being read wrong.

CREATE FUNCTION freshness.explain_row(
    offer record, field_class text, decision text, at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (fact text, value text)
AS 'MODULE_PATHNAME', 'explain_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 200 ROWS 12 SUPPORT freshness_internal.row_support;
COMMENT ON FUNCTION freshness.explain_row IS 'each fact that goes into a row''s verdict, and what would make it serve';

CREATE FUNCTION freshness_internal.explain_columns(
    field_class text, decision text, at timestamptz, target regclass, VARIADIC columns "any")
RETURNS TABLE (fact text, value text)
AS 'MODULE_PATHNAME', 'explain_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 200 ROWS 12;
COMMENT ON FUNCTION freshness_internal.explain_columns IS 'internal: explain_row as the planner rewrites it';

-- It runs with the caller's rights. The planner cannot tell how many keys have reads, and a nested loop would scan them
-- all for each row.
CREATE FUNCTION freshness.at_risk(
    target regclass, decision text DEFAULT 'listing', max_rows integer DEFAULT 100, at timestamptz DEFAULT statement_timestamp())
RETURNS TABLE (key jsonb, source text, field_class text, reads float8, p_wrong float8, wrong_reads float8,
               verdict freshness.verdict, reason text, as_of timestamptz, age interval, budget interval)
AS 'MODULE_PATHNAME', 'at_risk_wrapper' LANGUAGE c STABLE COST 1000000 ROWS 100
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off;
COMMENT ON FUNCTION freshness.at_risk IS 'the values that are most likely being read wrong, by reads times risk';
