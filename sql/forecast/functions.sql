-- What an allowance would buy.

CREATE FUNCTION freshness.forecast(
    target regclass, requests_per_day float8[], source text = NULL, decision text = 'listing', at timestamptz = NULL
) RETURNS TABLE (requests_per_day float8, wrong float8, served float8, uniform_wrong float8, requests_needed float8,
                 warning text)
    AS 'MODULE_PATHNAME', 'forecast_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 1000000 ROWS 5;
COMMENT ON FUNCTION freshness.forecast
    IS 'the shares of reads that would be wrong and served at each allowance, by replaying a guarded table''s history';
