-- Sequence numbers of delta streams. A stream is the range seen so far, less its gaps.

CREATE FUNCTION freshness.note_sequence(stream text, sequence bigint, at timestamptz DEFAULT NULL) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    seen freshness.stream;
    gap  freshness.stream_gap;
BEGIN
    at := coalesce(at, clock_timestamp());
    IF stream IS NULL OR sequence IS NULL THEN
        RAISE EXCEPTION '% must not be null', CASE WHEN stream IS NULL THEN 'stream' ELSE 'sequence' END
            USING ERRCODE = 'null_value_not_allowed', HINT = 'Pass the stream''s name and the message''s sequence number.';
    ELSIF NOT isfinite(at) THEN
        RAISE EXCEPTION 'at must be finite, not %', at
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Leave it out to use the clock.';
    END IF;

    UPDATE freshness.stream s SET high_water = sequence, noted_at = greatest(s.noted_at, at)
    WHERE s.stream = stream AND s.high_water = sequence::numeric - 1;
    IF NOT FOUND THEN
        INSERT INTO freshness.stream VALUES (stream, sequence, sequence, at) ON CONFLICT DO NOTHING;
    END IF;
    IF FOUND THEN
        RETURN 'next';
    END IF;

    SELECT * INTO seen FROM freshness.stream s WHERE s.stream = stream FOR UPDATE;
    IF sequence NOT BETWEEN seen.low_water AND seen.high_water THEN
        INSERT INTO freshness.stream_gap
        SELECT stream, below + 1, above - 1, at
        FROM least(sequence, seen.high_water) below, greatest(sequence, seen.low_water) above WHERE below + 1 < above;
        UPDATE freshness.stream s
        SET low_water = least(s.low_water, sequence), high_water = greatest(s.high_water, sequence),
            noted_at = greatest(s.noted_at, at)
        WHERE s.stream = stream;
        RETURN CASE WHEN sequence < seen.low_water THEN 'late' WHEN sequence - 1 = seen.high_water THEN 'next' ELSE 'gap' END;
    END IF;

    DELETE FROM freshness.stream_gap g
    WHERE g.stream = stream AND g.last_missing >= sequence
      AND g.first_missing = (SELECT max(n.first_missing) FROM freshness.stream_gap n
                             WHERE n.stream = stream AND n.first_missing <= sequence)
    RETURNING * INTO gap;
    IF NOT FOUND THEN
        RETURN 'duplicate';
    END IF;
    INSERT INTO freshness.stream_gap
    SELECT stream, part.first, part.last, gap.opened_at
    FROM (VALUES (gap.first_missing, sequence - 1), (sequence + 1, gap.last_missing)) part (first, last)
    WHERE part.first <= part.last;
    -- Writing the stream's row makes a concurrent REPEATABLE READ caller fail rather than miss this.
    UPDATE freshness.stream s SET noted_at = greatest(s.noted_at, at) WHERE s.stream = stream;
    RETURN 'late';
END
$$;
COMMENT ON FUNCTION freshness.note_sequence IS 'notes a stream''s sequence number, and says next, gap, late or duplicate';

CREATE FUNCTION freshness.forget_stream(stream text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    DELETE FROM freshness.stream s WHERE s.stream = forget_stream.stream;
    DELETE FROM freshness.stream_gap g WHERE g.stream = forget_stream.stream;
END;
COMMENT ON FUNCTION freshness.forget_stream IS 'forgets a stream and its gaps, after a resync or a sequence reset';

CREATE VIEW freshness.stream_gaps AS
SELECT g.stream, g.first_missing, g.last_missing, g.last_missing::numeric - g.first_missing + 1 AS missing, g.opened_at,
       s.high_water
FROM freshness.stream_gap g JOIN freshness.stream s USING (stream);
COMMENT ON VIEW freshness.stream_gaps IS 'each range of sequence numbers that has not arrived';

SELECT freshness.reserve('queue', 'FUNCTION freshness.note_sequence', 'FUNCTION freshness.forget_stream',
                         'TABLE freshness.stream_gaps');
SELECT freshness.reserve('monitor', 'TABLE freshness.stream_gaps', 'TABLE freshness.stream');
