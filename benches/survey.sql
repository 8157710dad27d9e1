-- The survey's tables, and the hand-written alternatives that are more than a statement. :reads is the most rows that a
-- case reads, and :writes the most that one writes.
select setseed(0.7);
create table sample as
select n, 'supplier ' || floor(200 * random() ^ 3) as supplier, repeat('catalogue/', 6) || md5(n::text) as sku,
       round((random() * 500)::numeric, 2) as price, (random() * 9)::int as units, repeat(md5(n::text), 12) as about,
       1::bigint as source_version, seen - interval '3 s' as source_as_of, seen as observed_at,
       null::timestamptz as valid_until, false as tombstoned, now() - seen as age, random() < 0.1 as changed,
       exp(-14 + 6 * random()) as rate, 1 + 9 * random() as weight, (array['price', 'Lead_Time'])[1 + n % 2] as class
from (select n, now() - random() ^ 4 * interval '72 hours' as seen from generate_series(1, :reads) n) s;
create unique index on sample (n);
create table budget as select field_class, budget from freshness.budgets where decision = 'listing';

create table plain (supplier text, sku text, price numeric not null, units int, about text, source_version bigint not null,
  source_as_of timestamptz, observed_at timestamptz not null, valid_until timestamptz,
  tombstoned boolean not null default false, primary key (supplier, sku)) partition by hash (supplier);
create table offer (like plain including all) partition by hash (supplier);
create table by_hand (like plain including all) partition by hash (supplier);
create table mirror (like plain including all) partition by hash (supplier);
select format('create table %s_%s partition of %1$s for values with (modulus 4, remainder %2$s)', t, p)
from unnest(array['plain', 'offer', 'by_hand', 'mirror']) t, generate_series(0, 3) p \gexec
select freshness.guard(t, source_column => 'supplier', fields => :'fields') from unnest('{offer, mirror}'::regclass[]) t;
insert into plain (:columns) select :columns from sample;
insert into offer (:columns) select :columns from sample;
insert into by_hand (:columns) select :columns from sample;
select format('update %s set source_version = 2, price = price + 1, observed_at = now() where units < 3', t)
from unnest(array['plain', 'offer', 'by_hand']) t \gexec

-- A guard and a log for this one table. It keeps no counts, no rejected writes and no tombstones of unseen keys.
create table log (supplier text, sku text, field_class text, old_value text, new_value text, at timestamptz);
create index on log (at);
create function on_update() returns trigger language plpgsql as $$ begin
  if new.source_version < old.source_version then return null; end if;
  if new.tombstoned then
    insert into log values (old.supplier, old.sku, 'price', old.price, null, new.observed_at),
      (old.supplier, old.sku, 'units', old.units, null, new.observed_at), (old.supplier, old.sku, 'about', old.about, null, new.observed_at);
  end if;
  if new.price <> old.price then insert into log values (old.supplier, old.sku, 'price', old.price, new.price, new.observed_at); end if;
  if new.units is distinct from old.units then insert into log values (old.supplier, old.sku, 'units', old.units, new.units, new.observed_at); end if;
  if new.about is distinct from old.about then insert into log values (old.supplier, old.sku, 'about', old.about, new.about, new.observed_at); end if;
  return new; end $$;
create trigger on_update before update on by_hand for each row execute function on_update();
create function on_insert() returns trigger language plpgsql as $$ begin
  insert into log (supplier, sku, at) select supplier, sku, observed_at from added; return null; end $$;
create trigger on_insert after insert on by_hand referencing new table as added execute function on_insert();
create rule on_delete as on delete to by_hand do instead
  update by_hand set tombstoned = true, observed_at = now() where (supplier, sku) = (old.supplier, old.sku) and not tombstoned;

create table reservation (supplier text, sku text, foreign key (supplier, sku) references mirror);
create table loose_reservation (supplier text, sku text, foreign key (supplier, sku) references by_hand);
select freshness.set_decision('lax', 0.99, true), freshness.guard_commitment('reservation', 'mirror', 'descriptive', 'lax');
create function check_offer() returns trigger language plpgsql as $$ begin
  perform from by_hand o where (supplier, sku) = (new.supplier, new.sku) and not tombstoned
    and clock_timestamp() - least(observed_at, source_as_of) < '300 days' for share;
  if not found then raise exception 'stale'; end if; return new; end $$;
create trigger check_offer before insert on loose_reservation for each row execute function check_offer();
create table seen (stream text primary key, high_water bigint);
create table gap (stream text, first_missing bigint, last_missing bigint, primary key (stream, first_missing));
create function note_by_hand(name text, number bigint) returns text language plpgsql as $$ declare last bigint; begin
  select high_water into last from seen where stream = name for update;
  insert into seen values (name, number) on conflict (stream) do update set high_water = number where seen.high_water < number;
  if number > last + 1 then insert into gap values (name, last + 1, number - 1); return 'gap'; end if;
  return case when number <= last then 'late' else 'next' end; end $$;

create table summary as
select freshness.hazard_agg(age, changed) as hazard, freshness.drift_agg(changed, true) as drift,
       freshness.age_agg(age, '1 hour') as ages, freshness.profile_agg(observed_at, now(), changed) as profile
from sample where n <= 200;
create table prior as select freshness.prior_agg(freshness.hazard_from_polls(50, units, '1 hour')) as prior from sample;
select freshness.learn('offer');
select freshness.set_source('api', 1e6), freshness.track('api', array_agg(sku), 'price', at => now() - interval '2 days')
from sample;
select freshness.set_source(supplier, 1) from sample group by supplier;

-- Sources that are loaded whole, or polled. One row in five has changed at the source.
create table fetched as
select source as supplier, sku, price + (n % 5 = 0)::int as price, units, about, 1 + (n % 5 = 0)::int as source_version, n
from sample join (select unnest(array['keyed', 'batched']), :writes
                  union all select 'listed ' || size, size from unnest(array[1, :writes / 10, :writes]) size) s (source, size)
     on n <= size;
alter table fetched add primary key (supplier, sku);
select format('insert into %s (%s) select f.supplier, s.sku, s.price, s.units, s.about, 1, null, now() - interval ''3 days''
               from fetched f join sample s using (n)', t, :'columns')
from unnest(array['offer', 'by_hand', 'mirror']) t \gexec
select freshness.set_source(supplier, 1e6, at => now() - interval '2 days') from fetched group by supplier;
select freshness.set_endpoint('mirror', supplier,
         'https://api.example/offers' || case when supplier like 'listed%' then '' else '?sku={sku}' end,
         rows => '$.data[*]', batch => case supplier when 'batched' then 50 else 1 end, at => now() - interval '2 days')
from fetched group by supplier;
select freshness.request_refresh('mirror', jsonb_agg(jsonb_build_object('supplier', supplier, 'sku', sku))) from fetched;
select 'select from freshness.claim_requests(1, ''keyed'')' from generate_series(0, :writes / 500) \gexec

-- A poller by hand: an allowance, leases, and a gap that follows the changes. It has no breaker, and keeps no history.
create table allowance as select distinct supplier, 1e6::float8 as tokens, now() as filled_at from fetched;
create table poll (id bigint generated always as identity primary key, supplier text, sku text, due_at timestamptz,
  gap interval not null default '1 hour', etag text, unique (supplier, sku));
create index on poll (supplier, due_at);
insert into poll (supplier, sku, due_at) select supplier, sku, now() from fetched;
create table request (ticket bigint generated always as identity primary key, supplier text, items bigint[]);
create function claim_by_hand(most int, source text, batch int)
returns table (ticket bigint, url text, headers jsonb, keys jsonb) language plpgsql as $$ begin
  update allowance set tokens = least(1e6, tokens + date_part('epoch', now() - filled_at)) - most, filled_at = now()
  where supplier = source;
  return query with leased as (
    update poll set due_at = now() + '1 minute' where id = any (array(
      select id from poll where supplier = source and due_at <= now() order by due_at limit most * batch for update skip locked))
    returning id, supplier, sku, etag
  ), grouped as (
    select nextval('request_ticket_seq') as number, array_agg(id) as items, min(etag) as etag,
           string_agg(replace(sku, '/', '%2F'), ',') as skus, jsonb_agg(jsonb_build_object('supplier', supplier, 'sku', sku)) as asked
    from (select *, (row_number() over () - 1) / batch as part from leased) l group by part
  ), noted as (insert into request overriding system value select number, source, items from grouped)
  select number, 'https://api.example/offers?sku=' || skus, jsonb_strip_nulls(jsonb_build_object('If-None-Match', etag)), asked
  from grouped; end $$;
create function complete_by_hand(number bigint, headers jsonb, body text) returns void language plpgsql
set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
declare r request; begin
  delete from request where ticket = number returning * into strict r;
  with written as (
    insert into by_hand as o (supplier, sku, price, units, about, source_version, observed_at)
    select r.supplier, sku, price, units, about, source_version, now()
    from jsonb_populate_recordset(null::plain, body::jsonb -> 'data') order by sku
    on conflict (supplier, sku) do update set (price, units, about, source_version, observed_at) =
      (excluded.price, excluded.units, excluded.about, excluded.source_version, excluded.observed_at)
    returning sku, source_version)
  update poll p set etag = headers ->> 'ETag', due_at = now() + gap, gap = gap * case source_version when 1 then 1.2 else 0.5 end
  from written w where (p.supplier, p.sku) = (r.supplier, w.sku);
exception when data_exception then
  update poll set due_at = now() + gap where id = any (r.items); end $$;
create unlogged table response (ticket bigint, headers jsonb, body text);
create function body_for(keys jsonb) returns text language sql stable as $$
  select jsonb_build_object('data', jsonb_agg(to_jsonb(f) - 'n' - 'supplier'))::text
  from jsonb_to_recordset(keys) k (supplier text, sku text) join fetched f using (supplier, sku) $$;

-- Patches by hand: each class has a version and a date in columns of its own.
create table patched (like plain including all, class_versions jsonb);
select freshness.guard('patched', source_column => 'supplier', fields => :'fields', absent => 'keep');
create table patched_by_hand (like plain including all, price_version bigint, price_at timestamptz,
  units_version bigint, units_at timestamptz, about_version bigint, about_at timestamptz);
insert into patched (:columns) select :columns from sample where n <= :writes;
insert into patched_by_hand select :columns, null, false, 1, observed_at, 1, observed_at, 1, observed_at from sample where n <= :writes;
select format($f$create function on_patch() returns trigger language plpgsql as $$ begin %s
  if new.source_version < old.source_version then
    new.source_version := old.source_version; new.observed_at := old.observed_at; new.source_as_of := old.source_as_of;
  end if;
  return new; end $$ $f$, string_agg(replace('
  if new.@ is null or new.source_version <= old.@_version then new.@ := old.@; else
    new.@_version := new.source_version; new.@_at := least(new.observed_at, new.source_as_of);
    if new.@ is distinct from old.@ then insert into log values (old.supplier, old.sku, ''@'', old.@, new.@, new.observed_at); end if;
  end if;', '@', c), ''))
from unnest(array['price', 'units', 'about']) c \gexec
create trigger on_patch before update on patched_by_hand for each row execute function on_patch();

create table mark (supplier text primary key, as_of timestamptz);
create function mark_by_hand(source text, until timestamptz) returns void language plpgsql as $$ begin
  insert into mark select source, until where not exists (select from gap where stream = source)
  on conflict (supplier) do update set as_of = until where mark.as_of < until; end $$;
insert into mark select distinct supplier, now() - interval '2 hours' from sample;
create table read_log (supplier text, sku text, age interval, at timestamptz);
create table history as select supplier, sku, 'price' as field_class, jsonb_build_object('price', price) as value, observed_at as at
from (select supplier, sku, price, observed_at from sample union select supplier, sku, price, observed_at from plain) s;
create index on history (supplier, sku, at);
