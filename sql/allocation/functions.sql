-- Allocation: how to share a refresh capacity among items, and what a refresh rate buys.

CREATE FUNCTION freshness.allocate(
    rate float8, capacity float8, weight float8 DEFAULT 1, objective text DEFAULT 'freshness',
    min_rate float8 DEFAULT 0, max_rate float8 DEFAULT 'Infinity', cost float8 DEFAULT 1) RETURNS float8
AS 'MODULE_PATHNAME', 'allocate_wrapper' LANGUAGE c WINDOW IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.allocate IS 'the row''s refresh rate in the best use of its partition''s capacity';

CREATE FUNCTION freshness.shadow_price(
    rate float8, capacity float8, weight float8 DEFAULT 1, objective text DEFAULT 'freshness',
    min_rate float8 DEFAULT 0, max_rate float8 DEFAULT 'Infinity', cost float8 DEFAULT 1) RETURNS float8
AS 'MODULE_PATHNAME', 'shadow_price_wrapper' LANGUAGE c WINDOW IMMUTABLE PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness.shadow_price IS 'what one more unit of capacity would gain the partition''s weighted sum';

CREATE FUNCTION freshness.expected_freshness(rate float8, refresh_rate float8, policy text DEFAULT 'fixed')
RETURNS float8 AS 'MODULE_PATHNAME', 'expected_freshness_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.expected_freshness IS 'the share of time for which a polled copy equals its source';

CREATE FUNCTION freshness.expected_lag(rate float8, refresh_rate float8, policy text DEFAULT 'fixed')
RETURNS float8 AS 'MODULE_PATHNAME', 'expected_lag_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 2;
COMMENT ON FUNCTION freshness.expected_lag IS 'the mean time since the first change that a polled copy has missed';

-- The answer depends on every row, so the state is the rows themselves, and there is no partial result to combine.
CREATE FUNCTION freshness_internal.required_capacity_step(internal, rate float8, target_freshness float8) RETURNS internal
AS 'MODULE_PATHNAME', 'required_capacity_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.required_capacity_step(internal, float8, float8) IS 'internal: keeps one item';

CREATE FUNCTION freshness_internal.required_capacity_step(internal, rate float8, target_freshness float8, weight float8)
RETURNS internal AS 'MODULE_PATHNAME', 'weighted_capacity_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.required_capacity_step(internal, float8, float8, float8) IS 'internal: keeps one item';

CREATE FUNCTION freshness_internal.required_capacity_final(internal) RETURNS float8
AS 'MODULE_PATHNAME', 'required_capacity_final_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100;
COMMENT ON FUNCTION freshness_internal.required_capacity_final IS 'internal: sizes the capacity for the items kept';

CREATE AGGREGATE freshness.required_capacity(rate float8, target_freshness float8) (
    SFUNC = freshness_internal.required_capacity_step, STYPE = internal, SSPACE = 8192,
    FINALFUNC = freshness_internal.required_capacity_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE freshness.required_capacity(float8, float8)
    IS 'the least capacity at which allocate reaches a mean freshness';

CREATE AGGREGATE freshness.required_capacity(rate float8, target_freshness float8, weight float8) (
    SFUNC = freshness_internal.required_capacity_step, STYPE = internal, SSPACE = 8192,
    FINALFUNC = freshness_internal.required_capacity_final, PARALLEL = SAFE);
COMMENT ON AGGREGATE freshness.required_capacity(float8, float8, float8)
    IS 'the least capacity at which allocate reaches a weighted mean freshness';
