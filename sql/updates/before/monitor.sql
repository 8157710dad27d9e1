-- Monitoring's rules are now in the library.
DROP FUNCTION freshness_internal.feed_histories, freshness_internal.feed_states, freshness_internal.incidents,
    freshness_internal.judge_drift, freshness_internal.judge_rise, freshness_internal.judge_silence,
    freshness_internal.like_periods, freshness_internal.percent, freshness_internal.readings, freshness_internal.spell,
    freshness_internal.unclaimed_since, freshness_internal.upkeep_symptoms;
