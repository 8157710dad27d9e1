"""How long `forecast` takes for a million rows, of which a tenth change each day."""

import time

from benches.harness import Bench

DAYS = 14
END = "timestamptz '2026-03-16Z'"


def run(bench: Bench) -> None:
    rows = bench.rows(1_000_000)
    bench.db.run(f"""
        create table offer (sku int primary key, units int, observed_at timestamptz not null, tombstoned boolean);
        select freshness.guard('offer', version => 'observed_at');
        insert into offer select sku, 0, {END} - interval '{DAYS} days' from generate_series(1, {rows}) sku""")
    for day in reversed(range(DAYS)):
        bench.db.run(
            f"""update offer set units = units + (random() < 0.1)::int, observed_at = {END} - interval '{day} days'"""
        )
        bench.db.run("vacuum analyze offer")
    began = time.monotonic()
    bench.db.run(f"select from freshness.forecast('offer', array[{rows}, {2 * rows}, {4 * rows}], at => {END})")
    bench.report(f"seconds for {rows:,} rows and three allowances", time.monotonic() - began, at_most=5)
