-- Building a whole row costs more than judging it. So where the planner can see the row's columns, it replaces each
-- _row function by its _columns twin, which takes just those that matter.
CREATE FUNCTION freshness_internal.row_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'row_support_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.row_support IS 'internal: planner support for the _row functions';

CREATE FUNCTION freshness.evaluate_row(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT NULL, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 10 SUPPORT freshness_internal.row_support;
COMMENT ON FUNCTION freshness.evaluate_row IS 'whether a row may be used for a decision, by the policy';

CREATE FUNCTION freshness_internal.evaluate_columns(
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz, target regclass, VARIADIC columns "any")
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness_internal.evaluate_columns IS 'internal: evaluate_row as the planner rewrites it';

CREATE FUNCTION freshness.assess_row(
    offer record, field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT NULL, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'assess_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 25 SUPPORT freshness_internal.row_support;
COMMENT ON FUNCTION freshness.assess_row IS 'a row''s verdict, with its reason, age, budget, risk and label';

CREATE FUNCTION freshness_internal.assess_columns(
    field_class text, decision text, tier text, rate float8, profile freshness.profile, upstream_down boolean,
    at timestamptz, target regclass, VARIADIC columns "any")
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'assess_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness_internal.assess_columns IS 'internal: assess_row as the planner rewrites it';

CREATE FUNCTION freshness.label_row(
    offer record, style text DEFAULT 'relative', at timestamptz DEFAULT statement_timestamp(),
    time_zone text DEFAULT NULL)
RETURNS text
AS 'MODULE_PATHNAME', 'label_row_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 10 SUPPORT freshness_internal.row_support;
COMMENT ON FUNCTION freshness.label_row IS 'a row''s age in words, rounded toward older';

CREATE FUNCTION freshness_internal.label_columns(
    style text, at timestamptz, time_zone text, target regclass, VARIADIC columns "any")
RETURNS text
AS 'MODULE_PATHNAME', 'label_columns_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 4;
COMMENT ON FUNCTION freshness_internal.label_columns IS 'internal: label_row as the planner rewrites it';
