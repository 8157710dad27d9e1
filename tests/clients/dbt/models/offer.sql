-- dbt writes every column of the table, so the model gives the guard's too.
select sku, price, version, loaded_at as observed_at, coalesce(gone, false) as tombstoned
from public.batch
