DROP FUNCTION freshness.guard;

-- Every table has a primary key.
CREATE FUNCTION freshness_internal.next_id() RETURNS bigint
AS 'MODULE_PATHNAME', 'next_id_wrapper' LANGUAGE c;
ALTER TABLE freshness.rejected_entry ADD logged_at timestamptz;
ALTER TABLE freshness.snapshot_horizon ADD unsure_before timestamptz;
DO $$
DECLARE
    records text;
BEGIN
    FOREACH records IN ARRAY '{write_count, rejected_entry, repair_entry, snapshot_entry}'::text[] LOOP
        EXECUTE format('ALTER TABLE freshness.%I ADD id bigint DEFAULT freshness_internal.next_id(),
                        ADD PRIMARY KEY (guard_id, at, id), REPLICA IDENTITY DEFAULT', records);
    END LOOP;
END
$$;
DROP INDEX freshness.change_entry_time;
