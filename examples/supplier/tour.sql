-- Watches the mirror of mirror.sql, while the supplier and the worker run.

create procedure wait_until(condition text) language plpgsql as $$
declare
  holds boolean;
begin
  for attempt in 1..3000 loop
    execute 'select ' || condition into holds;
    if holds then return; end if;
    perform pg_sleep(0.02);
    commit;
  end loop;
  raise exception 'waited a minute for: %', condition;
end $$;

-- A procedure's statements all have one time, so these pass the clock's.
create function verdict(sku text, decision text) returns text language sql as $$
  select freshness.evaluate_row(t, 'availability', decision, at => clock_timestamp())::text from tyre t where t.sku = $1
$$;

create view progress as
select format('%s rows, %s stock changes caught, the oldest checked %s s ago', count(*),
              (select count(*) from freshness.change_log where target = 'tyre'::regclass),
              round(extract(epoch from clock_timestamp() - min(observed_at)), 1)) as line
from tyre;

\echo
\echo '== Mirror an API: a mock supplier allows 5 requests a second, and the worker asks for 20 tyres in each'

select count(freshness.request_refresh('tyre', jsonb_build_object('sku', format('%s/%sR%s', width, aspect, rim)))) as asked
from generate_series(185, 275, 10) width, generate_series(45, 65, 5) aspect, generate_series(16, 19) rim \gset

\pset tuples_only on
\pset format unaligned
call wait_until('count(*) > 0 from tyre');
table progress;
call wait_until('count(*) >= 120 from tyre');
table progress;
call wait_until('count(*) = 200 from tyre');
table progress;
select now() as full_at \gset
call wait_until(format('min(observed_at) > %L from tyre', :'full_at'));
table progress;

\echo
\echo '== Check out: here a reservation needs a stock count that is under a second old'

select from freshness.set_budget('availability', 'reservation', '1 s') \gset
create view checkout as
select format('%s: %s in stock, checked %s s ago; for a listing: %s; for a reservation: %s', sku, units,
              round(extract(epoch from clock_timestamp() - observed_at), 1),
              verdict(sku, 'listing'), verdict(sku, 'reservation')) as line
from tyre where sku = '225/45R17';

call wait_until($$verdict('225/45R17', 'reservation') = 'revalidate_first'$$);
table checkout;
\echo 'request_refresh puts it first in the queue, and wakes the worker.'
select from freshness.request_refresh('tyre', '{"sku": "225/45R17"}') \gset
call wait_until($$verdict('225/45R17', 'reservation') = 'serve'$$);
table checkout;

\echo
\echo '== An outage: the supplier answers 503 to everything'

\! kill -USR1 "$SUPPLIER_PID"
call wait_until($$freshness.upstream_down('acme', clock_timestamp())$$);
select format('The breaker is open after status %s, so only probes go out. No row is lost:', last_failure_status)
from freshness.sources where source = 'acme';
table progress;
call wait_until($$verdict('225/45R17', 'reservation') <> 'serve'$$);
table checkout;

\! kill -USR2 "$SUPPLIER_PID"
select now() as back_at \gset
call wait_until(format('min(observed_at) > %L from tyre', :'back_at'));
\echo 'The supplier is back. A probe closed the breaker, and every row has been checked again:'
table progress;
