-- Sequence numbers of delta streams. A stream is the range seen so far, less its gaps.

CREATE FUNCTION freshness.note_sequence(stream text, sequence bigint, at timestamptz DEFAULT NULL) RETURNS text
AS 'MODULE_PATHNAME', 'note_sequence_wrapper' LANGUAGE c COST 1000;
COMMENT ON FUNCTION freshness.note_sequence IS 'notes a stream''s sequence number, and says next, gap, late or duplicate';

CREATE FUNCTION freshness.forget_stream(stream text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    -- What a gap lost will never come, so a watermark that it was holding back must start again.
    DELETE FROM freshness.watermark w USING freshness.stream_gap g WHERE w.stream = forget_stream.stream AND g.stream = w.stream;
    DELETE FROM freshness.stream s WHERE s.stream = forget_stream.stream;
    DELETE FROM freshness.stream_gap g WHERE g.stream = forget_stream.stream;
END;
COMMENT ON FUNCTION freshness.forget_stream IS 'forgets a stream and its gaps, after a resync or a sequence reset';

CREATE VIEW freshness.stream_gaps AS
SELECT g.stream, g.first_missing, g.last_missing, g.last_missing::numeric - g.first_missing + 1 AS missing, g.opened_at,
       s.high_water
FROM freshness.stream_gap g JOIN freshness.stream s USING (stream);
COMMENT ON VIEW freshness.stream_gaps IS 'each range of sequence numbers that has not arrived';

SELECT freshness_internal.reserve('queue', 'FUNCTION freshness.note_sequence', 'FUNCTION freshness.forget_stream',
                         'TABLE freshness.stream_gaps');
SELECT freshness_internal.reserve('monitor', 'TABLE freshness.stream_gaps', 'TABLE freshness.stream');
