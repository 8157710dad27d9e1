-- A feed's rhythm, and what a rate means with and without one.

-- STABLE, because it reads the connection's time zone.
CREATE FUNCTION freshness_internal.profile_step(
    state freshness.profile_tally, since timestamptz, until timestamptz, changed boolean
) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_step_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness_internal.profile_step(freshness.profile_tally, timestamptz, timestamptz, boolean)
    IS 'internal: adds a gap to a tally';

CREATE FUNCTION freshness_internal.profile_step(
    state freshness.profile_tally, since timestamptz, until timestamptz, changed boolean, time_zone text
) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'zoned_profile_step_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness_internal.profile_step(freshness.profile_tally, timestamptz, timestamptz, boolean, text)
    IS 'internal: adds a gap to a tally';

CREATE FUNCTION freshness_internal.profile_combine(state freshness.profile_tally, other freshness.profile_tally)
    RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_combine_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness_internal.profile_combine IS 'internal: adds one tally to another';

CREATE FUNCTION freshness_internal.profile_final(state freshness.profile_tally) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'profile_final_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 500;
COMMENT ON FUNCTION freshness_internal.profile_final IS 'internal: the profile that a tally shows';

CREATE AGGREGATE freshness.profile_agg(since timestamptz, until timestamptz, changed boolean) (
    SFUNC = freshness_internal.profile_step, STYPE = freshness.profile_tally, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.profile_combine, FINALFUNC = freshness_internal.profile_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.profile_agg(timestamptz, timestamptz, boolean)
    IS 'learns a feed''s rhythm from the gaps between its polls, in the connection''s time zone';

CREATE AGGREGATE freshness.profile_agg(since timestamptz, until timestamptz, changed boolean, time_zone text) (
    SFUNC = freshness_internal.profile_step, STYPE = freshness.profile_tally, SSPACE = 8192, INITCOND = '{"v1":{}}',
    COMBINEFUNC = freshness_internal.profile_combine, FINALFUNC = freshness_internal.profile_final, PARALLEL = SAFE
);
COMMENT ON AGGREGATE freshness.profile_agg(timestamptz, timestamptz, boolean, text)
    IS 'learns a feed''s rhythm from the gaps between its polls, in a time zone';

CREATE FUNCTION freshness.profile_weights(profile freshness.profile)
    RETURNS TABLE (isodow integer, hour integer, weight float8)
    AS 'MODULE_PATHNAME', 'profile_weights_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 100 ROWS 168;
COMMENT ON FUNCTION freshness.profile_weights IS 'a profile''s weight for each hour of the local week';

CREATE FUNCTION freshness.profile_time_zone(profile freshness.profile) RETURNS text
    AS 'MODULE_PATHNAME', 'profile_time_zone_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.profile_time_zone IS 'the time zone that a profile''s hours are in';

CREATE FUNCTION freshness.p_changed(rate float8, age interval) RETURNS float8
    AS 'MODULE_PATHNAME', 'p_changed_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.p_changed(float8, interval) IS 'the chance that a value of this age has changed';

CREATE FUNCTION freshness.p_changed(rate float8, since timestamptz, until timestamptz, profile freshness.profile)
    RETURNS float8
    AS 'MODULE_PATHNAME', 'p_changed_between_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.p_changed(float8, timestamptz, timestamptz, freshness.profile)
    IS 'the chance that a value changes between two instants, in a feed with this rhythm';

CREATE FUNCTION freshness.budget_for(rate float8, tolerance float8) RETURNS interval
    AS 'MODULE_PATHNAME', 'budget_for_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness.budget_for(float8, float8)
    IS 'the age at which the chance that a value has changed reaches a tolerance';

CREATE FUNCTION freshness.budget_for(rate float8, tolerance float8, since timestamptz, profile freshness.profile)
    RETURNS interval
    AS 'MODULE_PATHNAME', 'budget_from_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 3;
COMMENT ON FUNCTION freshness.budget_for(float8, float8, timestamptz, freshness.profile)
    IS 'the same age for a value observed at an instant, in a feed with this rhythm';
