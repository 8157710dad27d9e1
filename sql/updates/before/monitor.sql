-- Monitoring's rules are now in the library.
DROP FUNCTION freshness_internal.feed_histories, freshness_internal.feed_states, freshness_internal.incidents,
    freshness_internal.judge_drift, freshness_internal.judge_rise, freshness_internal.judge_silence,
    freshness_internal.like_periods, freshness_internal.percent, freshness_internal.readings, freshness_internal.spell,
    freshness_internal.unclaimed_since, freshness_internal.upkeep_symptoms;

-- Reads have a source.
ALTER TABLE freshness.read_entry ADD source text COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE freshness.read_slot ADD source text COLLATE "C" DEFAULT '',
    DROP CONSTRAINT read_slot_pkey, ADD PRIMARY KEY (field_class, decision, slot, source);

-- No command adds a column to a function's result, and to drop the function would take users' grants and views with it.
UPDATE pg_catalog.pg_proc
SET proallargtypes = proallargtypes || 'pg_catalog.text'::pg_catalog.regtype::pg_catalog.oid,
    proargmodes = proargmodes || 't'::pg_catalog."char", proargnames = proargnames || 'source'::pg_catalog.text
WHERE oid = 'freshness.age_report_at(timestamptz, interval)'::pg_catalog.regprocedure;
