-- A watermark is a consumer's word that it has applied every change that one source made in a period.

CREATE TABLE freshness.watermark (
    guard_id      bigint NOT NULL,
    source        text COLLATE "C" NOT NULL,  -- '' without a source_column
    stream        text,
    since         timestamptz NOT NULL,
    as_of         timestamptz NOT NULL,
    advanced_at   timestamptz NOT NULL,
    longest_pause interval NOT NULL,
    mark_numbers  bigint[] NOT NULL,  -- the claims that a gap may hold it back to: the stream's high water, and as_of
    mark_times    timestamptz[] NOT NULL,
    marked_in     bigint NOT NULL,  -- the transaction that made the last of them
    PRIMARY KEY (guard_id, source)
) WITH (fillfactor = 50);
COMMENT ON TABLE freshness.watermark IS 'internal: what set_watermark has been told of each feed';

CREATE FUNCTION freshness.set_watermark(
    target regclass, as_of timestamptz, source text DEFAULT NULL, stream text DEFAULT NULL, since timestamptz DEFAULT NULL,
    at timestamptz DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'set_watermark_wrapper' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.set_watermark IS 'says that every change up to a time has been applied, so that unchanged rows stay fresh';

-- The snapshot has locked writers out, and one of them may hold a gap, so it must not wait for any.
CREATE FUNCTION freshness_internal.close_gaps(id bigint, of_source text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    DELETE FROM freshness.stream_gap WHERE (stream, first_missing) IN (
        SELECT g.stream, g.first_missing FROM freshness.stream_gap g
        WHERE g.stream = (SELECT w.stream FROM freshness.watermark w WHERE w.guard_id = id AND w.source = of_source)
          AND NOT EXISTS (SELECT FROM freshness.watermark w LEFT JOIN freshness.snapshot_horizon h USING (guard_id, source)
                          WHERE w.stream = g.stream AND (h.as_of >= g.opened_at) IS NOT TRUE)
        FOR UPDATE OF g SKIP LOCKED);
END;
COMMENT ON FUNCTION freshness_internal.close_gaps IS 'internal: forgets the gaps of a feed''s stream that each of its feeds has had a snapshot since';
REVOKE ALL ON FUNCTION freshness_internal.close_gaps FROM PUBLIC;

-- A watermark does not count while its feed has an open episode of loss. maintain would open it only minutes later,
-- and will close it as it does any other.
CREATE FUNCTION freshness_internal.suspend_watermark(id bigint, of_source text, of_class text, at timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO freshness.alarm_episode (alarm, guard_id, source, part, since, raised_at, problem)
    SELECT 'loss', id, of_source, of_class, at, at, 'A value missed an update that the stream has passed.'
    WHERE EXISTS (SELECT FROM freshness.watermark w WHERE w.guard_id = id AND freshness_internal.source_key(w.source) = of_source)
      AND NOT EXISTS (SELECT FROM freshness.alarm_episode e
                      WHERE (e.alarm, e.source, e.cleared_at, e.guard_id, e.part) = ('loss', of_source, 'infinity', id, of_class))
    ON CONFLICT DO NOTHING;
END
$$;
COMMENT ON FUNCTION freshness_internal.suspend_watermark IS 'internal: opens a feed''s episode of loss, if it has a watermark';
REVOKE ALL ON FUNCTION freshness_internal.suspend_watermark FROM PUBLIC;
