-- The same, never guarded.
select sku, price, version, loaded_at as observed_at, coalesce(gone, false) as tombstoned
from public.batch
