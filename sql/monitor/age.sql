CREATE TYPE freshness.age_summary;
CREATE FUNCTION freshness_internal.age_summary_in(cstring) RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_summary_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.age_summary_in IS 'internal: text input';
CREATE FUNCTION freshness_internal.age_summary_out(freshness.age_summary) RETURNS cstring
AS 'MODULE_PATHNAME', 'age_summary_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.age_summary_out IS 'internal: text output';
CREATE FUNCTION freshness_internal.age_summary_recv(internal) RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_summary_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.age_summary_recv IS 'internal: binary input';
CREATE FUNCTION freshness_internal.age_summary_send(freshness.age_summary) RETURNS bytea
AS 'MODULE_PATHNAME', 'age_summary_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.age_summary_send IS 'internal: binary output';
CREATE TYPE freshness.age_summary (
    INPUT = freshness_internal.age_summary_in, OUTPUT = freshness_internal.age_summary_out,
    RECEIVE = freshness_internal.age_summary_recv, SEND = freshness_internal.age_summary_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.age_summary IS 'the ages of values when they were read, and how many were over budget';

CREATE FUNCTION freshness_internal.age_step(state freshness.age_summary, age interval, budget interval)
RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.age_step IS 'internal: adds a read to a summary';

CREATE FUNCTION freshness_internal.age_combine(state freshness.age_summary, other freshness.age_summary)
RETURNS freshness.age_summary
AS 'MODULE_PATHNAME', 'age_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness_internal.age_combine IS 'internal: adds one summary to another';

CREATE AGGREGATE freshness.age_agg(age interval, budget interval) (
    SFUNC = freshness_internal.age_step, STYPE = freshness.age_summary, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.age_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.age_agg(interval, interval) IS
    'summarises reads, one a row; an unknown age breaks its budget';

CREATE AGGREGATE freshness.rollup(freshness.age_summary) (
    SFUNC = freshness_internal.age_combine, STYPE = freshness.age_summary, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.age_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.rollup(freshness.age_summary) IS
    'the summary of all the reads of several summaries';

CREATE FUNCTION freshness.age_percentile(s freshness.age_summary, fraction float8) RETURNS interval
AS 'MODULE_PATHNAME', 'age_percentile_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.age_percentile IS 'a percentile of the known ages, to within 1%';

CREATE FUNCTION freshness.violation_rate(s freshness.age_summary) RETURNS float8
AS 'MODULE_PATHNAME', 'violation_rate_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.violation_rate IS 'the exact share of reads that were over budget';

CREATE FUNCTION freshness.samples(s freshness.age_summary) RETURNS bigint
AS 'MODULE_PATHNAME', 'age_samples_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.samples(freshness.age_summary) IS 'the number of reads';

CREATE FUNCTION freshness.age_histogram(s freshness.age_summary)
RETURNS TABLE (low interval, high interval, samples bigint)
AS 'MODULE_PATHNAME', 'age_histogram_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 ROWS 20;
COMMENT ON FUNCTION freshness.age_histogram IS 'the number of ages from low up to high, on a log scale';
