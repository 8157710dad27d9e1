CREATE FUNCTION freshness.guard(
    target regclass, version text DEFAULT 'source_version', source_column text DEFAULT NULL, fields jsonb DEFAULT NULL,
    polled boolean DEFAULT false, key name[] DEFAULT NULL, epoch text DEFAULT NULL,
    observed_at text DEFAULT 'observed_at', source_as_of text DEFAULT 'source_as_of',
    valid_until text DEFAULT 'valid_until', tombstone text DEFAULT 'tombstoned', log_changes boolean DEFAULT true,
    absent text DEFAULT 'error', local name[] DEFAULT NULL, time_zone text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'guard_wrapper' LANGUAGE c COST 10000;
COMMENT ON FUNCTION freshness.guard IS 'makes writes to a table converge under any delivery order';

CREATE FUNCTION freshness.unguard(target regclass)
RETURNS void AS 'MODULE_PATHNAME', 'unguard_wrapper' LANGUAGE c COST 10000;
COMMENT ON FUNCTION freshness.unguard IS 'removes a table''s guard and commitment checks, and forgets its records';

CREATE FUNCTION freshness.ingest(target regclass, rows jsonb, look boolean DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, outcome text, stored_version text)
AS 'MODULE_PATHNAME', 'ingest_wrapper' LANGUAGE c COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness.ingest IS 'writes a JSON object or an array of them, and returns each row''s outcome in order';

CREATE FUNCTION freshness.ingest_table(target regclass, staging regclass, look boolean DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS TABLE (outcome text, count bigint)
AS 'MODULE_PATHNAME', 'ingest_table_wrapper' LANGUAGE c COST 100000 ROWS 4;
COMMENT ON FUNCTION freshness.ingest_table IS 'writes every row of a staging table, and counts the outcomes';

CREATE FUNCTION freshness.confirm(target regclass, rows jsonb, at timestamptz DEFAULT NULL)
RETURNS TABLE (key jsonb, outcome text, stored_version text)
AS 'MODULE_PATHNAME', 'confirm_wrapper' LANGUAGE c COST 10000 ROWS 100;
COMMENT ON FUNCTION freshness.confirm IS 'restarts the age of rows that the source says are unchanged, as with a 304';

CREATE FUNCTION freshness.promote_snapshot(
    target regclass, staging regclass, as_of timestamptz, source text DEFAULT NULL, max_change float8 DEFAULT 0.05,
    dry_run boolean DEFAULT false, at timestamptz DEFAULT NULL)
RETURNS TABLE (outcome text, count bigint)
AS 'MODULE_PATHNAME', 'promote_snapshot_wrapper' LANGUAGE c COST 100000 ROWS 4;
COMMENT ON FUNCTION freshness.promote_snapshot IS 'applies a full copy of one source, and tombstones what it lacks';

CREATE FUNCTION freshness.purge_tombstones(target regclass, older_than interval)
RETURNS bigint AS 'MODULE_PATHNAME', 'purge_tombstones_wrapper' LANGUAGE c COST 100000;
COMMENT ON FUNCTION freshness.purge_tombstones IS 'moves old tombstones out of a table; they still block older versions';

-- It reads the clock only to refuse, but so it cannot be IMMUTABLE.
CREATE FUNCTION freshness.version_from(as_of timestamptz, counter integer DEFAULT 0)
RETURNS bigint AS 'MODULE_PATHNAME', 'version_from_wrapper' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION freshness.version_from IS 'makes a version from a source''s time, and a counter from 0 to 999';

CREATE FUNCTION freshness.row_key(offer record)
RETURNS jsonb AS 'MODULE_PATHNAME', 'row_key_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION freshness.row_key IS 'a guarded row''s key, as change_log and rates spell it';
