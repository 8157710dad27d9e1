CREATE TYPE freshness.finding AS ENUM ('correct', 'drift', 'loss', 'transform');
COMMENT ON TYPE freshness.finding IS 'why a served value was wrong, if it was';

CREATE FUNCTION freshness.classify(wrong boolean, cached_version anycompatible, true_version anycompatible,
                                   high_water anycompatible DEFAULT NULL)
RETURNS freshness.finding
AS 'MODULE_PATHNAME', 'classify_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.classify IS 'sorts an audit sample: correct, drift, loss or transform';

CREATE TYPE freshness.drift_summary;
CREATE FUNCTION freshness_internal.drift_summary_in(cstring) RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_summary_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.drift_summary_in IS 'internal: text input';
CREATE FUNCTION freshness_internal.drift_summary_out(freshness.drift_summary) RETURNS cstring
AS 'MODULE_PATHNAME', 'drift_summary_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.drift_summary_out IS 'internal: text output';
CREATE FUNCTION freshness_internal.drift_summary_recv(internal) RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_summary_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.drift_summary_recv IS 'internal: binary input';
CREATE FUNCTION freshness_internal.drift_summary_send(freshness.drift_summary) RETURNS bytea
AS 'MODULE_PATHNAME', 'drift_summary_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.drift_summary_send IS 'internal: binary output';
CREATE TYPE freshness.drift_summary (
    INPUT = freshness_internal.drift_summary_in, OUTPUT = freshness_internal.drift_summary_out,
    RECEIVE = freshness_internal.drift_summary_recv, SEND = freshness_internal.drift_summary_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.drift_summary IS 'audit samples, from which a drift rate and its bounds are estimated';

CREATE FUNCTION freshness_internal.drift_step(state freshness.drift_summary, wrong boolean, in_budget boolean)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.drift_step IS 'internal: adds a sample to a summary';

CREATE FUNCTION freshness_internal.finding_step(state freshness.drift_summary, finding freshness.finding, in_budget boolean,
                                       p_wrong float8, weight float8)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'finding_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness_internal.finding_step IS 'internal: adds a weighted sample to a summary';

CREATE FUNCTION freshness_internal.drift_combine(state freshness.drift_summary, other freshness.drift_summary)
RETURNS freshness.drift_summary
AS 'MODULE_PATHNAME', 'drift_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness_internal.drift_combine IS 'internal: adds one summary to another';

CREATE AGGREGATE freshness.drift_agg(wrong boolean, in_budget boolean) (
    SFUNC = freshness_internal.drift_step, STYPE = freshness.drift_summary, SSPACE = 280, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.drift_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.drift_agg(boolean, boolean) IS
    'summarises audit samples, one a row';

CREATE AGGREGATE freshness.drift_agg(finding freshness.finding, in_budget boolean, p_wrong float8, weight float8) (
    SFUNC = freshness_internal.finding_step, STYPE = freshness.drift_summary, SSPACE = 280, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.drift_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.drift_agg(freshness.finding, boolean, float8, float8) IS
    'summarises audit samples, each with its cause, its forecast and its weight';

CREATE AGGREGATE freshness.rollup(freshness.drift_summary) (
    SFUNC = freshness_internal.drift_combine, STYPE = freshness.drift_summary, SSPACE = 280, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.drift_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.rollup(freshness.drift_summary) IS
    'the summary of all the samples of several summaries';

CREATE FUNCTION freshness.drift_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'drift_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.drift_rate IS 'the share of in-budget samples that were wrong, whatever the cause';

CREATE FUNCTION freshness.expected_drift(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'expected_drift_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.expected_drift IS 'the drift rate that the samples'' p_wrong forecast';

CREATE FUNCTION freshness.loss_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'loss_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.loss_rate IS 'the part of drift_rate that is due to lost updates';

CREATE FUNCTION freshness.transform_rate(s freshness.drift_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'transform_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.transform_rate IS
    'the part of drift_rate that is due to a wrong value at the right version';

CREATE FUNCTION freshness.samples(s freshness.drift_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'drift_samples_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.samples(freshness.drift_summary) IS 'the number of samples, in budget or not';

CREATE FUNCTION freshness.in_budget_samples(s freshness.drift_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'in_budget_samples_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.in_budget_samples IS 'the number of samples behind drift_rate';

CREATE FUNCTION freshness.drift_bounds(s freshness.drift_summary, confidence float8 DEFAULT 0.95,
                                       OUT low float8, OUT high float8)
AS 'MODULE_PATHNAME', 'drift_bounds_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION freshness.drift_bounds IS 'a confidence interval for drift_rate, which allows for weights';

CREATE FUNCTION freshness.drift_exceeds(s freshness.drift_summary, tolerance float8 DEFAULT NULL,
                                        confidence float8 DEFAULT 0.95)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drift_exceeds_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION freshness.drift_exceeds IS
    'whether the lower bound is above the tolerance, or without one, above expected_drift';
