-- The supplier publishes no version, so the time of each reading serves as one.
create table offer (
  sku             text primary key,
  price_cents     integer not null,
  available_units integer,
  observed_at     timestamptz not null,
  tombstoned      boolean not null default false
);

select freshness.guard('offer', version => 'observed_at');
