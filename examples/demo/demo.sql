-- The main job, on history (supplier, sku, at, price): what the source really did, up to now.

create extension if not exists pg_freshness;
set client_min_messages = warning;

\echo
\echo '== 1. Guard a table'

create table offer (
  supplier text, sku text, price numeric,
  source_version bigint not null, source_as_of timestamptz, observed_at timestamptz not null,
  valid_until timestamptz, tombstoned boolean not null default false,
  primary key (supplier, sku));
select freshness.guard('offer', source_column => 'supplier') as guarded \gset

\echo 'A late message is dropped, a replay is harmless, and a delete leaves a tombstone that blocks older versions.'
begin;
select what, outcome, stored_version
from (values ('price 149, version 2', '{"price": 149, "source_version": 2}'),
             ('price 159, version 1, late', '{"price": 159, "source_version": 1}'),
             ('version 2 again', '{"price": 149, "source_version": 2}'),
             ('delete, version 4', '{"tombstoned": true, "source_version": 4}'),
             ('price 139, version 3, late', '{"price": 139, "source_version": 3}'),
             ('price 129, version 5', '{"price": 129, "source_version": 5}')) m (what, message),
     freshness.ingest('offer', message::jsonb || '{"supplier": "north", "sku": "225/45R17"}');
rollback;

\echo '== 2. Feed it, in order and out of order'

-- The feed has told us of everything up to an hour ago.
select now() - interval '1 hour' as cut \gset
create table message as
select supplier, sku, price, price is null as tombstoned, freshness.version_from(at) as source_version,
       at as source_as_of, at + interval '2 s' as observed_at
from history where at < :'cut';

create table in_order as
select outcome, count(*)
from (select jsonb_agg(m order by source_as_of) as batch, max(observed_at) as at
      from message m group by date_bin('15 min', observed_at, '2000-01-01Z') order by at) b,
     freshness.ingest('offer', batch, at => at)
group by outcome;

create table offer_shuffled (like offer including all);
select freshness.guard('offer_shuffled', source_column => 'supplier', log_changes => false) as guarded \gset
create table shuffled as
select * from (table message union all select * from message where random() < 0.1) m order by random();

select outcome, i.count as in_order, s.count as shuffled_with_a_tenth_repeated
from in_order i full join freshness.ingest_table('offer_shuffled', 'shuffled') s using (outcome) order by outcome;

select count(*) as rows, count(*) filter (where o.tombstoned) as tombstones,
       count(*) filter (where o::text is distinct from s::text) as rows_that_differ
from offer o full join offer_shuffled s using (supplier, sku) \gset
\echo :rows rows, :tombstones of them tombstones. Rows that differ between the two tables: :rows_that_differ
select :rows_that_differ > 0 as diverged \gset
\if :diverged
  do $$ begin raise exception 'the two deliveries left different tables'; end $$;
\endif
drop table offer_shuffled, shuffled, in_order;

-- Deltas are silent about values that did not change. The consumer has applied them all, and says so.
select count(freshness.set_watermark('offer', :'cut', supplier, since => since)) as watermarks
from (select supplier, min(source_as_of) as since from message group by supplier) s \gset

\echo
\echo '== 3. Learn how fast each price changes'

select count(*) as steps from freshness.maintain() \gset
create view item as
select o.supplier, o.sku, r.rate
from offer o join freshness.rates r on r.target = 'offer'::regclass and r.key = freshness.row_key(o) where not o.tombstoned;

select supplier, sku, round((rate * 86400)::numeric, 2) as changes_a_day,
       date_trunc('second', freshness.budget_for(rate, 0.10)) as "good for, at 10% risk",
       date_trunc('second', freshness.budget_for(rate, 0.01)) as "at 1%"
from (select *, rank() over (order by rate, supplier, sku) as rank, count(*) over () as items from item) i
where rank in (1, items / 2, items) order by rate;

\echo '== 4. Judge one row for two decisions'

select sku, price, decision, a.verdict, date_trunc('second', a.budget) as budget, a.origin, a.label
from (select * from item order by abs(rate - 1 / 86400.0), supplier, sku limit 1) i join offer o using (supplier, sku),
     unnest(array['listing', 'reservation']) decision,
     freshness.assess_row(o, 'price', decision) a;

select date_trunc('second', age) as age, freshness.label(now() - age, at => now()) as relative,
       freshness.label(now() - age, 'within', now()) as within, freshness.label(now() - age, 'exact', now()) as exact
from unnest(array['20 s', '372 s', '59 min 59 s']::interval[]) age;

\echo '== 5. Plan the refreshes: two requests an item a day, and a tenth of the items read twenty times as often'

create view plan as
select supplier, sku, rate, weight, 2 / 86400.0 as uniform,
       freshness.allocate(rate, items * 2 / 86400.0, weight) over (partition by supplier) as planned
from (select *, count(*) over (partition by supplier) as items,
             case when get_byte(sha256(convert_to(sku, 'UTF8')), 0) < 26 then 20 else 1 end as weight
      from item) i;

select policy, round((100 * sum(weight * (1 - freshness.expected_freshness(rate, refresh))) / sum(weight))::numeric, 1)
               as "% of reads that are wrong"
from plan, lateral (values ('uniform polling', uniform), ('planned', planned)) p (policy, refresh)
group by policy order by 2 desc;

\echo '== 6. Check the copy against the source: how often is a value wrong while inside its budget?'

create table truth as select distinct on (supplier, sku) supplier, sku, price from history order by supplier, sku, at desc;

select freshness.samples(s) as samples, round((100 * freshness.drift_rate(s))::numeric, 1) as "drift, %",
       round((100 * (freshness.drift_bounds(s)).high)::numeric, 1) as "at most, %", 10 as "tolerance, %"
from (select freshness.drift_agg(o.price is distinct from t.price, freshness.evaluate_row(o, 'price', 'listing') = 'serve') as s
      from offer o join truth t using (supplier, sku) where not o.tombstoned) d;

-- The same check as a standing audit, with some reads to log, for the report.
select count(*) as audited
from freshness.record_audit('offer', (
  select jsonb_agg(a.ticket || jsonb_build_object('price', t.price, 'tombstoned', t.price is null))
  from freshness.audit_sample('offer', 300) a
  join truth t on t.supplier = a.key ->> 'supplier' and t.sku = a.key ->> 'sku')) \gset

select count(freshness.note_read(o, 'price', decision, sample => 1)) as logged
from offer o, unnest(array['listing', 'reservation']) decision where not o.tombstoned \gset
select count(*) as steps from freshness.maintain() \gset

select freshness.report() \g (format=unaligned tuples_only) :report
\echo 'The report is in' :report
