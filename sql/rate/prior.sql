-- Shrinking an item's rate toward its bucket's.

CREATE FUNCTION freshness_internal.prior_step(state freshness.prior, item freshness.hazard_summary) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_step_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 5;
COMMENT ON FUNCTION freshness_internal.prior_step IS 'internal: adds an item to a prior';

CREATE FUNCTION freshness_internal.prior_combine(state freshness.prior, other freshness.prior) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.prior_combine IS 'internal: adds one prior to another';

CREATE AGGREGATE freshness.prior_agg(freshness.hazard_summary) (
    SFUNC = freshness_internal.prior_step, STYPE = freshness.prior, SSPACE = 48, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.prior_combine, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.prior_agg(freshness.hazard_summary) IS 'fits a prior to a bucket of items, one a row';

CREATE FUNCTION freshness.rate(s freshness.hazard_summary, prior freshness.prior) RETURNS float8
    AS 'MODULE_PATHNAME', 'shrunk_rate_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.rate(freshness.hazard_summary, freshness.prior)
    IS 'changes per second, shrunk toward the item''s bucket';
