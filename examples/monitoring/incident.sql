-- A stalled feed, start to finish, on made-up data. Run it in an empty database:  psql -f incident.sql
--
-- Two suppliers push stock changes and send a nightly snapshot. Yesterday demand tripled, and at 04:00 UTC the stream
-- from northgate stalled. Every row was confirmed at 02:00, and the class has a fixed rate, so every row still looks fresh.

create extension if not exists pg_freshness;

create table supplier_offer (
    supplier_id text, sku integer, available_units integer,
    source_version bigint not null, source_as_of timestamptz, observed_at timestamptz not null,
    tombstoned boolean not null default false,
    primary key (supplier_id, sku));

-- What the suppliers really hold, and how often each offer is read.
create table truth as
select supplier_id, sku, 8 as available_units, 1::bigint as source_version
from unnest('{northgate,prairie}'::text[]) supplier_id, generate_series(1, 1500) sku;
alter table truth add primary key (supplier_id, sku);
create view offer_reads as select supplier_id, sku, 20000 / (sku + 20) as reads from truth where sku <= 400;

-- One quarter of an hour at the suppliers. Most happens by day, and to the offers that are read most.
create procedure trade(at timestamptz, demand float8, stalled text) language sql as $$
    with sold as (
        select supplier_id, 1 + floor(1500 * random() ^ 2)::integer as sku
        from unnest('{northgate,prairie}'::text[]) supplier_id,
             generate_series(1, (demand * (0.7 + 0.6 * random()) * (14 - 8 * cos((extract(epoch from at) / 86400 - 0.05) * 2 * pi())))::integer)
             as n (n)
        where supplier_id = 'northgate' or n % 3 > 0),
    changed as (
        update truth set available_units = (available_units + 11) % 24, source_version = source_version + 1
        where (supplier_id, sku) in (table sold) returning *)
    select count(*) from freshness.ingest('supplier_offer', at => at,
        rows => (select coalesce(jsonb_agg(c), '[]') from changed c where supplier_id is distinct from stalled))
$$;

create procedure load_snapshots(at timestamptz) language plpgsql as $$
declare
    supplier text;
begin
    foreach supplier in array '{northgate,prairie}'::text[] loop
        create temporary table staging as select * from truth where supplier_id = supplier;
        perform freshness.promote_snapshot('supplier_offer', 'staging', at, supplier, at => at);
        drop table staging;
    end loop;
end $$;

-- Fetch a sample afresh and compare; log some reads; do the upkeep.
create procedure watch(at timestamptz) language sql as $$
    select count(*) from freshness.record_audit('supplier_offer', at => at, rows => (
        select jsonb_agg(s.ticket || to_jsonb(t))
        from freshness.audit_sample('supplier_offer', 120, 'offer_reads', at => at) s
        join truth t on (t.supplier_id, t.sku) = (s.key ->> 'supplier_id', (s.key ->> 'sku')::integer)));
    select freshness.log_read(field_class, decision, freshness.budget(field_class, decision) * typical * -ln(1 - random()),
                              freshness.budget(field_class, decision), 1, at)
    from (values ('availability', 'listing', 0.25), ('price', 'listing', 0.2), ('price', 'quote', 0.28)) r (field_class, decision, typical),
         generate_series(1, 40);
    select count(*) from freshness.maintain(at);
$$;

create procedure play(since timestamptz, until timestamptz, demand float8 = 1, stalled text = null, watched boolean = true)
language plpgsql as $$
declare
    at timestamptz;
begin
    for at in select generate_series(since + '15 minutes', until, '15 minutes') loop
        call trade(at, demand, stalled);
        if watched and extract(epoch from at) % 86400 = 2 * 3600 then call load_snapshots(at); end if;
        if watched and extract(epoch from at) % 3600 = 0 then call watch(at); end if;
    end loop;
end $$;

create function yesterday(hours float8) returns timestamptz
return date_trunc('day', now(), 'UTC') + (hours - 24) * interval '1 hour';

do $$
begin
    perform setseed(0.4);
    perform freshness.guard('supplier_offer', source_column => 'supplier_id', fields => '{"availability": ["available_units"]}');
    perform freshness.set_field_class('availability', '12 hours', learn => false);
    call load_snapshots(yesterday(-21 * 24));
    call play(yesterday(-21 * 24), yesterday(0), watched => false);
    call play(yesterday(0), yesterday(4));
    call play(yesterday(4), yesterday(11), demand => 3, stalled => 'northgate');
    -- For the report: what is being read, and how many requests each supplier would allow if it had to be polled.
    perform freshness.note_read(o, 'availability', 'listing', at => yesterday(11), sample => 0.1)
    from supplier_offer o join offer_reads using (supplier_id, sku), generate_series(1, reads / 10);
    perform freshness.set_source(supplier, 1, requests_per_day => 6000) from unnest('{northgate,prairie}'::text[]) supplier;
end $$;

select alarm, subject, since, problem from freshness.alarms_at(yesterday(11));

-- The page:  psql -Atc 'select freshness.report(yesterday(11))' > report.html
-- Recovery:  call load_snapshots(yesterday(11.1)); call play(yesterday(11), yesterday(18), demand => 3);
