"""How long one supplier's writes take while another's snapshot is promoted."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benches.guard import FIELDS, TABLE, rows, upsert
from benches.harness import Bench

PAUSE = 0.002


def run(bench: Bench) -> None:
    db, count = bench.db, bench.rows(1_000_000)
    db.run(TABLE.format(name="offer"))
    db.run("select freshness.guard('offer', source_column => 'supplier_id', fields => %s)", FIELDS)
    db.run(f"create table staging as {rows(count, '1', '100')}")
    db.run("alter table staging drop supplier_id, drop source_as_of, drop observed_at")
    promote = "select * from freshness.promote_snapshot('offer', 'staging', now(), 'a', dry_run => %s)"
    db.run(promote, False)
    db.run("update staging set source_version = 2, price_cents = 101 where sku like '%7'")
    db.run("create sequence versions")
    write = upsert("offer", "values ('b', 'sku-' || %s, nextval('versions'), 4, currval('versions'), now(), now())")

    with closing(db.connect()) as other, ThreadPoolExecutor(1) as pool:

        def p99(what: str, is_done: Callable[[], bool]) -> float:
            """Of one-row upserts, each committed to disk."""
            times: list[float] = []
            while not is_done() or len(times) < 100:
                start = time.perf_counter()
                other.run(write, len(times) % 1000)
                times.append(1000 * (time.perf_counter() - start))
                time.sleep(PAUSE)
            figure = statistics.quantiles(times, n=100)[-1]
            print(f"   {what}: {len(times):,} writes, p99 {figure:.2f} ms, longest {max(times):.1f} ms")
            return figure

        usual = p99("alone", pool.submit(time.sleep, 5).done)
        for what, dry_run in ("a dry run", True), ("a snapshot", False):
            running = pool.submit(db.run, promote, dry_run)
            during = p99(f"during {what} of {count:,} rows", running.done)
            running.result()
            bench.report(f"another supplier's p99 during {what}, over its usual", during / usual, at_most=3)
