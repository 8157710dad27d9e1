CREATE FUNCTION freshness.as_of(observed_at timestamptz, source_as_of timestamptz)
RETURNS timestamptz
AS 'MODULE_PATHNAME', 'as_of_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness.as_of IS 'when a value was last known to be true; NULL if it was never observed';

-- The state is the oldest time so far in microseconds, and NULL once a NULL was seen. It starts at a number that is
-- no timestamp. Being a plain bigint, it can be sent between parallel workers and between shards.
CREATE FUNCTION freshness_internal.oldest_step(bigint, timestamptz) RETURNS bigint
AS 'MODULE_PATHNAME', 'oldest_step_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness_internal.oldest_step IS 'internal: the transition function of oldest';

CREATE FUNCTION freshness_internal.oldest_combine(bigint, bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'oldest_combine_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness_internal.oldest_combine IS 'internal: the combine function of oldest';

CREATE FUNCTION freshness_internal.oldest_final(bigint) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'oldest_final_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 1;
COMMENT ON FUNCTION freshness_internal.oldest_final IS 'internal: the final function of oldest';

CREATE AGGREGATE freshness.oldest(timestamptz) (
    STYPE = bigint, INITCOND = '9223372036854775806',
    SFUNC = freshness_internal.oldest_step, COMBINEFUNC = freshness_internal.oldest_combine, FINALFUNC = freshness_internal.oldest_final,
    PARALLEL = SAFE);
COMMENT ON AGGREGATE freshness.oldest(timestamptz) IS 'the earliest time; NULL if any input is NULL, unlike min()';

CREATE FUNCTION freshness.label(
    as_of timestamptz, style text DEFAULT 'relative', at timestamptz DEFAULT statement_timestamp(),
    time_zone text DEFAULT NULL)
RETURNS text
AS 'MODULE_PATHNAME', 'label_wrapper' LANGUAGE c STABLE PARALLEL SAFE COST 4;
COMMENT ON FUNCTION freshness.label IS 'an age in words, rounded toward older';

CREATE FUNCTION freshness.next_publication(after timestamptz, times time[], time_zone text)
RETURNS timestamptz
AS 'MODULE_PATHNAME', 'next_publication_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 25;
COMMENT ON FUNCTION freshness.next_publication IS
    'when a source that publishes at these local times next does so, to pass as valid_until';
