-- A real history from standard input (observed_at,item,value), moved forward so that it ends now.

create temp table trace (observed_at timestamptz, item text, value numeric);
\copy trace from pstdin (format csv, header)

create table history as
select 'trace' as supplier, item as sku, observed_at + shift as at, value as price
from trace, (select make_interval(secs => extract(epoch from now() - max(observed_at))) as shift from trace) s;
