-- name: message
-- For each patch on northgate's stream. All three run in one transaction.
select freshness.ingest('offer', :patch, at => :received_at);
select freshness.note_sequence('northgate', :number, at => :received_at);
select freshness.set_watermark('offer', :sent_at, 'northgate', stream => 'northgate', at => :received_at);

-- name: file
-- For northgate's nightly snapshot, and for cobb's daily spreadsheet. Check the outcome for 'refused'.
create temp table sheet on commit drop as select cast(:text as text) as file;
select * from freshness.promote_snapshot('offer', 'sheet', :made_at, :supplier, at => :received_at);

-- name: listing
select supplier, cents, units, freshness.note_read(o, 'availability', 'listing'), freshness.label_row(o)
from offer o where sku = :sku and not tombstoned order by cents;

-- name: checkout
-- Fails with SQLSTATE 23R01 if the stock count is too old to rely on.
insert into reservation values (:supplier, :sku);

-- name: revalidate
-- After that failure, with the key from the error's detail. Then try the checkout again.
select freshness.request_refresh('offer', :key);

-- name: pick_audit
select key, ticket from freshness.audit_sample('offer', 200);

-- name: record_audit
-- Each reading is a ticket, with what the supplier says of that row now.
select finding from freshness.record_audit('offer', :readings);

-- name: on_call
select alarm, subject, problem from freshness.alarms;
