SELECT freshness_internal.note_guarded_names(NULL);

-- The table's trigger takes each row that is inserted into the new log.
INSERT INTO freshness.change_entry SELECT * FROM freshness.change_entry ORDER BY guard_id, observed_at, ctid;
TRUNCATE freshness.change_entry;
ALTER TABLE freshness.change_entry ADD id bigint DEFAULT freshness_internal.next_id() PRIMARY KEY, REPLICA IDENTITY DEFAULT;
