-- A small site that has used every feature, so that each of the extension's tables holds rows.
set timezone = 'UTC';

create table offer (
  scrap integer,  -- dropped below, so that columns have other numbers after a restore
  supplier text, sku text, price integer not null, units integer, note text,
  source_version bigint not null, source_as_of timestamptz, observed_at timestamptz not null,
  valid_until timestamptz, tombstoned boolean not null default false,
  primary key (supplier, sku));
alter table offer drop scrap;
create table reservation (supplier text, sku text, primary key (supplier, sku), foreign key (supplier, sku) references offer);
select freshness.guard('offer', source_column => 'supplier', fields => '{"price": ["price"], "availability": ["units"]}');
select freshness.guard_commitment('reservation', 'offer', 'availability', 'reservation');

create schema "Far away";
create table "Far away".stock (
  id integer primary key, units integer not null, source_version bigint not null, source_as_of timestamptz,
  observed_at timestamptz not null, valid_until timestamptz, tombstoned boolean not null default false
) partition by hash (id);
create table "Far away".even partition of "Far away".stock for values with (modulus 2, remainder 0);
create table "Far away".odd partition of "Far away".stock for values with (modulus 2, remainder 1);
select freshness.guard('"Far away".stock', fields => '{"availability": ["units"]}');
select freshness.ingest('"Far away".stock', jsonb_agg(jsonb_build_object('id', n, 'units', n, 'source_version', 5)),
                        at => '2026-03-01') from generate_series(1, 4) n;

-- One row, for the functions that take one.
create table single (like offer including all);
select freshness.guard('single', fields => '{"price": ["price"]}');
insert into single values ('acme', 'sku-1', 1, 1, null, 1, null, '2026-03-01 23:00');

-- Patches under row-level security, a local edit, and a DELETE with no version whose tombstone is purged.
create table "Far away".patched (
  id integer primary key, units integer, source_version bigint not null, observed_at timestamptz not null,
  tombstoned boolean, class_versions jsonb, note text);
alter table "Far away".patched enable row level security;
select freshness.guard('"Far away".patched', fields => '{"availability": ["units"]}', absent => 'keep');
insert into "Far away".patched values (1, 1, 1, '2026-03-01'), (2, 2, 1, '2026-03-01');
update "Far away".patched set note = 'fragile' where id = 1;
update "Far away".patched set tombstoned = true, observed_at = '2026-03-01 01:00' where id = 2;
select freshness.purge_tombstones('"Far away".patched', '0');
alter table "Far away".patched disable row level security;

-- Six rounds of messages. Every row ends at version 6, with price 106.
select freshness.ingest('offer', jsonb_agg(jsonb_build_object(
         'supplier', supplier, 'sku', 'sku-' || n, 'price', 100 + round, 'units', round / 3, 'source_version', round,
         'source_as_of', timestamptz '2026-03-01' + round * interval '1 hour')),
       at => timestamptz '2026-03-01 00:01' + round * interval '1 hour')
from generate_series(1, 6) round, generate_series(1, 4) n, unnest('{acme,globex}'::text[]) supplier
group by round order by round;

-- A conflict, a tombstone with no row, a tombstone in its row, and a repair.
select freshness.ingest('offer', '[
  {"supplier": "acme", "sku": "sku-2", "price": 1, "units": 1, "source_version": 6},
  {"supplier": "acme", "sku": "sku-9", "source_version": 50, "tombstoned": true},
  {"supplier": "acme", "sku": "sku-4", "source_version": 7, "tombstoned": true}]', at => '2026-03-01 07:00');
begin;
set local freshness.repair = 'a wrong count';
update offer set units = 9 where (supplier, sku) = ('acme', 'sku-3');
commit;

-- Two snapshots that lack sku-4, and hold sku-5 from before its delete.
select freshness.ingest('offer', '{"supplier": "globex", "sku": "sku-5", "source_version": 9, "tombstoned": true}', at => '2026-03-01 07:00');
create table staging as
select sku, price, units, source_version from offer where supplier = 'globex' and sku <> 'sku-4';
insert into staging values ('sku-5', 1, 1, 8);
alter table staging add primary key (sku);
select freshness.promote_snapshot('offer', 'staging', '2026-03-01 08:00', 'globex', at => '2026-03-01 08:01');
select freshness.promote_snapshot('offer', 'staging', '2026-03-01 09:00', 'globex', at => '2026-03-01 09:01');
select freshness.note_sequence('globex', n, '2026-03-01 09:00') from unnest('{1,2,7}'::bigint[]) n;
select freshness.set_watermark('offer', '2026-03-01 09:00', 'acme', at => '2026-03-01 09:00');

select freshness.set_field_class('fuel', '2 hours'), freshness.set_decision('quote', 0.02, true, 'Infinity'),
       freshness.set_tier('frozen', 8), freshness.set_budget('price', 'listing', '90 minutes'),
       freshness.set_surge('price', '[2026-11-27, 2026-11-28)', 5),
       freshness.drop_field_class('descriptive'), freshness.drop_decision('fleet');

-- Four rounds of polls with a plan after the third, and then two leases that are still out.
select freshness.set_source(name, 10, burst => 100, max_interval => '1 hour', at => '2026-03-01')
from unnest('{acme,globex}'::text[]) name;
select freshness.track(name, '{sku-1,sku-2,sku-3,sku-4}', 'price', at => '2026-03-01') from unnest('{acme,globex}'::text[]) name;
do $$
declare
  at timestamptz;
begin
  for round in 1..4 loop
    at := timestamptz '2026-03-01' + round * interval '2 hours';
    perform freshness.complete(ticket, 200, round % 2 = 0, etag => 'v' || round, at => at)
    from freshness.claim('acme', 10, at => at);
    perform freshness.note_reads('acme', '{sku-1,sku-2}', 'price', at);
    perform freshness.log_read('price', 'listing', round * interval '40 minutes', '90 minutes', 1, at);
    perform freshness.note_read(o, 'availability', 'listing', at => at + interval '2 days', sample => 1)
    from offer o where (supplier, sku) = ('acme', 'sku-2');
    if round = 3 then
      perform freshness.record_audit('offer', '[{"supplier": "acme", "sku": "sku-2", "price": 5, "source_version": 9}]', at => at);
      perform freshness.promote_snapshot('offer', 'staging', '2026-03-01 01:00', 'globex', at => at);
      perform freshness.maintain(at + interval '4 hours');
    end if;
  end loop;
end
$$;
create table lease as select ticket, key from freshness.claim('globex', 2, '10 days', '2026-03-01 12:00');
alter table lease add primary key (ticket);
select freshness.ingest('offer', '{"supplier": "retired", "sku": "x", "source_version": 1, "tombstoned": true}', at => '2026-03-01');
select freshness.forget_feed('offer', 'retired');
select freshness.set_retention('audits', '30 days'), freshness.mute_alarm('maintenance');

-- Two endpoints: one key has an answer, one has failed, and a listing is between its pages.
create table mirror (id integer primary key, units integer, observed_at timestamptz not null, tombstoned boolean not null default false);
create table catalogue (like mirror including all);
select freshness.guard(name, version => 'observed_at', fields => '{"availability": ["units"]}')
from unnest('{mirror,catalogue}'::regclass[]) name;
insert into catalogue values (1, 6, '2026-03-01');
select freshness.set_harm('mirror', 'units', 'listing', 'fall', 4);
select freshness.set_source('hooli', 10, burst => 100, at => '2026-03-01');
select freshness.set_endpoint('mirror', 'hooli', 'https://hooli.example/items/{id}', at => '2026-03-01'),
       freshness.set_endpoint('catalogue', 'hooli', 'https://hooli.example/items', at => '2026-03-01');
select freshness.request_refresh('mirror', '[{"id": 1}, {"id": 2}]', '2026-03-01 12:00');
select freshness.complete_request(ticket, 200, answer.headers::jsonb, answer.body, '2026-03-01 12:00')
from freshness.claim_requests(10, at => '2026-03-01 12:00')
join (values ('/items/1', '{"etag": "a"}', '{"units": 7}'), ('/items/2', '{}', '{"units": "many"}'),
             ('/items', '{"link": "</items?page=2>; rel=next"}', '[{"id": 1, "units": 7}]')) answer (path, headers, body)
  on url = 'https://hooli.example' || path;
select freshness.request_refresh('mirror', '{"id": 3}', '2026-03-01 12:01');

-- A value of each type. Its columns are named after the types.
create table summary as
with poll as (select n % 5 as item, timestamptz '2026-02-01' + n * interval '3 hours' as at,
                     (10 + n % 7 * 25) * interval '1 minute' as gap, n % 8 < 2 or n % 35 = 3 as changed
              from generate_series(1, 200) n)
select 1 as id,
       freshness.hazard_agg(gap, changed) as hazard_summary,
       (select freshness.prior_agg(s) from (select freshness.hazard_agg(gap, changed) from poll group by item) i (s)) as prior,
       freshness.profile_agg(at, at + gap, changed, 'Europe/Oslo') as profile,
       freshness_internal.profile_step('{"v1":{}}', '2026-02-01', '2026-02-09 03:20', true, 'UTC') as profile_tally,
       freshness.drift_agg(freshness.classify(changed, 1, item), item > 0, 0.05, 1 + item) as drift_summary,
       freshness.age_agg(gap, '2 hours') as age_summary
from poll;
alter table summary add primary key (id);
