-- Mirrors the API at :url. The times are seconds, where a real source's would be minutes or hours.

set client_min_messages = warning;
create extension if not exists pg_freshness;

create table tyre (
  sku text primary key, cents integer not null, units integer not null,
  observed_at timestamptz not null, source_as_of timestamptz, tombstoned boolean not null default false);

select from freshness.guard('tyre', version => 'observed_at', fields => '{"price": ["cents"], "availability": ["units"]}') \gset
select from freshness.set_source('acme', requests_per_second => 5, burst => 2, min_interval => '2 s', max_interval => '3 s',
                                 breaker_window => '2 s', breaker_min_calls => 4, breaker_cooldown => '1 s') \gset
select from freshness.set_endpoint('tyre', 'acme', :'url', batch => 20,
                                   rows => '$.data[*]', columns => '{"cents": "$.price.amount"}') \gset
