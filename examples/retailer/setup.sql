-- One table holds all three suppliers. Those that send no version stay at version 0, where the later reading wins.
create table offer (
    supplier text, sku text, cents integer, units integer, source_version bigint not null default 0,
    source_as_of timestamptz, observed_at timestamptz not null, tombstoned boolean not null default false,
    class_versions jsonb, primary key (supplier, sku));
select freshness.guard('offer', source_column => 'supplier', absent => 'keep',
                       fields => '{"price": ["cents"], "availability": ["units"]}');

-- The supplier with an API.
select freshness.set_source('prairie', requests_per_second => 2, requests_per_day => 5000);
select freshness.set_endpoint('offer', 'prairie', 'https://api.prairie.example/offers?skus={sku}', batch => 100,
                              rows => '$.data[*]', columns => '{"cents": "$.price.amount"}');

-- Checkout. Tyres sell in fours, so only a fall below four hurts a reservation.
create table reservation (supplier text not null, sku text not null, foreign key (supplier, sku) references offer);
select freshness.guard_commitment('reservation', 'offer', 'availability', 'reservation');
select freshness.set_harm('offer', 'units', 'reservation', 'fall', threshold => 4);
