CREATE TYPE freshness.verdict AS ENUM ('serve', 'serve_labelled', 'revalidate_first', 'refuse');
COMMENT ON TYPE freshness.verdict IS
    'what may be done with a value, best to worst: max() is the verdict of a composite';

CREATE TYPE freshness.assessment AS (
    verdict         freshness.verdict,
    state           text,
    reason          text,
    as_of           timestamptz,
    age             interval,
    budget          interval,
    budget_violated boolean,
    p_wrong         float8,
    label           text,
    origin          text
);
COMMENT ON TYPE freshness.assessment IS 'a verdict with the facts behind it';

CREATE FUNCTION freshness.evaluate(
    observed_at timestamptz, budget interval, binding boolean, at timestamptz DEFAULT statement_timestamp(),
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL, cliff float8 DEFAULT 4)
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_explicit_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness.evaluate(timestamptz, interval, boolean, timestamptz, timestamptz, timestamptz, float8) IS
    'whether a value may be used, against a given budget';

CREATE FUNCTION freshness.evaluate(
    observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.verdict
AS 'MODULE_PATHNAME', 'evaluate_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.evaluate(
    timestamptz, text, text, timestamptz, timestamptz, text, float8, freshness.profile, boolean, timestamptz) IS
    'whether a value may be used for a decision, by the policy';

CREATE FUNCTION freshness.assess(
    observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS freshness.assessment
AS 'MODULE_PATHNAME', 'assess_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.assess IS 'a value''s verdict, with its reason, age, budget, risk and label';

CREATE FUNCTION freshness.answer(
    value anycompatible, source text, observed_at timestamptz, field_class text, decision text,
    source_as_of timestamptz DEFAULT NULL, valid_until timestamptz DEFAULT NULL,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    upstream_down boolean DEFAULT false, at timestamptz DEFAULT statement_timestamp())
RETURNS jsonb
AS 'MODULE_PATHNAME', 'answer_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 200;
COMMENT ON FUNCTION freshness.answer IS 'a value and its freshness as JSON, for an API response';

CREATE FUNCTION freshness.budget(
    field_class text, decision text,
    tier text DEFAULT 'warm', rate float8 DEFAULT NULL, profile freshness.profile DEFAULT NULL,
    at timestamptz DEFAULT statement_timestamp())
RETURNS interval
AS 'MODULE_PATHNAME', 'budget_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.budget IS 'the greatest age at which a value is still fresh for a decision';
