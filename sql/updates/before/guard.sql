DROP FUNCTION freshness.guard;
ALTER TABLE freshness.change_entry ADD logged_at timestamptz;
ALTER TABLE freshness.rejected_entry ADD logged_at timestamptz;
