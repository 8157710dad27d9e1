-- Four weeks of made-up tyre prices from two made-up suppliers, ending now. Prices move in working hours, some ten
-- times as often as others, and now and then a size is withdrawn (a NULL price) until its next change.

select setseed(0.42) as seeded \gset

create table history as
with item as (
  select supplier, format('%s/%sR%s', width, aspect, rim) as sku, 60 + width / 3 + 4 * rim as usual_price,
         0.004 * exp(3.5 * random()) as chance_a_quarter_hour
  from unnest(array['north', 'west']) supplier, generate_series(185, 275, 10) width,
       generate_series(45, 65, 5) aspect, generate_series(16, 19) rim
), change as (
  select item.*, at + random() * interval '15 min' as at, false as first
  from item, generate_series(now() - interval '672 hours', now() - interval '15 min', '15 min') at
  where random() < chance_a_quarter_hour * case when extract(hour from at at time zone 'UTC') between 7 and 18
                                                then 0.3 else 0.06 end
  union all
  select item.*, now() - interval '673 hours', true from item
)
select supplier, sku, at,
       case when first or random() > 0.02 then round((usual_price * (0.9 + 0.2 * random()))::numeric, 2) end as price
from change;
