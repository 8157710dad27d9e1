-- Building a hazard_summary. It is its aggregates' own state, so they run in parallel and on shards.

CREATE FUNCTION freshness_internal.hazard_step(state freshness.hazard_summary, gap interval, changed boolean)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_step_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.hazard_step IS 'internal: adds a poll to a summary';

CREATE FUNCTION freshness_internal.hazard_combine(state freshness.hazard_summary, other freshness.hazard_summary)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness_internal.hazard_combine IS 'internal: adds one summary to another';

CREATE FUNCTION freshness_internal.hazard_final(state freshness.hazard_summary) RETURNS float8
    AS 'MODULE_PATHNAME', 'hazard_final_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness_internal.hazard_final IS 'internal: the final function of hazard';

CREATE AGGREGATE freshness.hazard_agg(gap interval, changed boolean) (
    SFUNC = freshness_internal.hazard_step, STYPE = freshness.hazard_summary, SSPACE = 128, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.hazard_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard_agg(interval, boolean) IS 'summarises polls, one a row';

CREATE AGGREGATE freshness.hazard(gap interval, changed boolean) (
    SFUNC = freshness_internal.hazard_step, STYPE = freshness.hazard_summary, SSPACE = 128, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.hazard_combine, FINALFUNC = freshness_internal.hazard_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard(interval, boolean) IS 'the smoothed change rate of polls, one a row';

CREATE AGGREGATE freshness.rollup(freshness.hazard_summary) (
    SFUNC = freshness_internal.hazard_combine, STYPE = freshness.hazard_summary, SSPACE = 256, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.hazard_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.rollup(freshness.hazard_summary) IS 'the summary of all the polls of several summaries';

CREATE FUNCTION freshness.hazard_from_polls(polls bigint, changes bigint, gap interval)
    RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_from_polls_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.hazard_from_polls IS 'summarises evenly spaced polls';

CREATE FUNCTION freshness.hazard_from_events(changes bigint, exposure interval) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_from_events_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.hazard_from_events IS 'summarises a time in which every change was seen';

-- Raw readings arrive in any order, so this one keeps its group's rows until the end.

CREATE FUNCTION freshness_internal.samples_step(state internal, observed_at timestamptz, value anyelement) RETURNS internal
    AS 'MODULE_PATHNAME', 'samples_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.samples_step(internal, timestamptz, anyelement) IS 'internal: keeps a reading';

CREATE FUNCTION freshness_internal.samples_step(state internal, observed_at timestamptz, value anyelement, harm text)
    RETURNS internal
    AS 'MODULE_PATHNAME', 'harm_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.samples_step(internal, timestamptz, anyelement, text) IS 'internal: keeps a reading';

CREATE FUNCTION freshness_internal.samples_final(state internal) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'samples_final_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness_internal.samples_final IS 'internal: sorts readings and summarises them';

CREATE AGGREGATE freshness.hazard_from_samples(observed_at timestamptz, value anyelement) (
    SFUNC = freshness_internal.samples_step, STYPE = internal, SSPACE = 512, FINALFUNC = freshness_internal.samples_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard_from_samples(timestamptz, anyelement)
    IS 'summarises one item''s raw readings, in any order';

CREATE AGGREGATE freshness.hazard_from_samples(observed_at timestamptz, value anyelement, harm text) (
    SFUNC = freshness_internal.samples_step, STYPE = internal, SSPACE = 512, FINALFUNC = freshness_internal.samples_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.hazard_from_samples(timestamptz, anyelement, text)
    IS 'summarises one item''s raw readings, counting only the moves that harm: any, rise, fall or to_zero';

-- Asking it questions.

CREATE FUNCTION freshness.polls(s freshness.hazard_summary) RETURNS bigint
    AS 'MODULE_PATHNAME', 'polls_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.polls IS 'the number of polls in a summary';

CREATE FUNCTION freshness.changes(s freshness.hazard_summary) RETURNS bigint
    AS 'MODULE_PATHNAME', 'changes_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.changes IS 'the number of changed polls and events in a summary';

CREATE FUNCTION freshness.exposure(s freshness.hazard_summary) RETURNS interval
    AS 'MODULE_PATHNAME', 'exposure_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.exposure IS 'the time that a summary covers';

CREATE FUNCTION freshness.saturated(s freshness.hazard_summary) RETURNS boolean
    AS 'MODULE_PATHNAME', 'saturated_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.saturated IS 'whether every poll found a change, so that the rate has no upper bound';

CREATE FUNCTION freshness.rate(s freshness.hazard_summary, method text = 'smoothed') RETURNS float8
    AS 'MODULE_PATHNAME', 'rate_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.rate(freshness.hazard_summary, text)
    IS 'changes per second, by the method smoothed, mle, cho or naive';

CREATE FUNCTION freshness.rate_bounds(
    s freshness.hazard_summary, confidence float8 = 0.95, OUT low float8, OUT high float8
) AS 'MODULE_PATHNAME', 'rate_bounds_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 50;
COMMENT ON FUNCTION freshness.rate_bounds IS 'a confidence interval for the change rate';
