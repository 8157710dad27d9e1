"""Every public function, view and trigger path, ranked by its time over the best hand-written alternative.

The inputs are unlike those of the other benchmarks: skewed long keys, wide rows, 200 sources, and partitions. A case
with no alternative is set against the bare scan. Each runs on one row, on a typical size and on ten times that.
"""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benches.harness import Bench
from benches.survey_cases import BARE_WRITES, COLUMNS, EXPORT, FIELDS, READS, SHOP, TABLES, TIMED, UPKEEP, WRITES


@dataclass
class Result:
    name: str
    hand_written: bool
    # One row, simple and prepared; the typical size; ten times that.
    ratios: list[float]
    growth: float
    # Our seconds for one row, and for each of the most.
    one: float
    each: float


def once(bench: Bench, case: str, prepare: bool = False) -> float:
    """The time of a case, which is then rolled back."""
    untimed, _, sql = case.rpartition(TIMED)
    bench.db.run(f"begin; {untimed}")
    start = bench.clock()
    bench.db.connection.execute(sql, prepare=prepare)
    took = bench.clock() - start
    # Psycopg would forget its prepared statements if it saw this.
    bench.db.connection.pgconn.exec_(b"rollback")
    return took


def turns(bench: Bench, cases: list[str], most: int, prepare: bool = False) -> list[list[float]]:
    """Each case's times, turn by turn: two, and more for as long as a second allows."""
    times: list[list[float]] = []
    while len(times) < 2 or len(times) < most and sum(map(sum, times)) < 1:
        times.append([once(bench, case, prepare) for case in cases])
    return [list(column) for column in zip(*times, strict=True)]


def vacuum(bench: Bench) -> None:
    """Clears away what was rolled back."""
    bench.db.run("select pg_stat_force_next_flush()")
    dirty = bench.db.value(
        "select string_agg(relid::regclass::text, ', ') from pg_stat_user_tables where n_dead_tup > 0"
    )
    if dirty:
        bench.db.run(f"vacuum (index_cleanup on) {dirty}")


def measure(bench: Bench, name: str, ours: str, other: str | None, size: int) -> Result:
    def pair(rows: int) -> list[str]:
        bare = "select count(observed_at) from {rows}"
        return [
            sql.replace("{rows}", f"(select * from sample where n <= {rows}) r").replace("{n}", str(rows))
            for sql in (ours, other or bare)
        ]

    simple, prepared = ([median(times) for times in turns(bench, pair(1), 25, prepare)] for prepare in (False, True))
    typical, large = ([min(times) for times in turns(bench, pair(rows), 5)] for rows in (size, 10 * size))
    vacuum(bench)
    ratios = [times[0] / times[1] for times in (simple, prepared, typical, large)]
    return Result(name, other is not None, ratios, large[0] / typical[0], prepared[0], large[0] / (10 * size))


def rank(title: str, results: list[Result]) -> None:
    headings = ("1, simple", "1, prepared", "typical", "10 times", "growth", "µs for 1", "µs each")
    print(f"\n   {title:<40}" + "".join(f"{heading:>12}" for heading in headings))
    for r in sorted(results, key=lambda result: -result.ratios[-1]):
        figures = (*r.ratios, r.growth, r.one * 1e6, r.each * 1e6)
        print(f"   {r.name:<40}" + "".join(f"{figure:12.2f}" for figure in figures), flush=True)


def first_call(bench: Bench, sql: str) -> float:
    """The time of a statement on a new connection."""
    db = bench.db.connect()
    start = time.perf_counter()
    db.run(sql)
    took = time.perf_counter() - start
    db.close()
    return took


def not_timed(bench: Bench) -> list[str]:
    """Public functions and views that no case calls."""
    cases = " ".join([*(ours for ours, _ in (READS | TABLES | WRITES).values()), *UPKEEP])
    public = """select proname from pg_proc where pronamespace = 'freshness'::regnamespace
                and obj_description(oid) !~ '^internal'
                union select relname from pg_class where relnamespace = 'freshness'::regnamespace and relkind = 'v'
                and obj_description(oid) !~ '^internal' order by 1"""
    return [name for name in bench.db.column(public) if not re.search(rf"freshness\.{name}\b", cases)]


def set_up(bench: Bench, reads: int, writes: int) -> None:
    """Makes the tables for these typical sizes."""
    script = [Path(__file__).with_suffix(".sql").read_text()]
    for template, size in (SHOP, reads), (EXPORT, writes):
        script += [template.replace("{n}", str(rows)) for rows in (1, size, 10 * size)]
    variables = {"reads": 10 * reads, "writes": 10 * writes, "columns": COLUMNS, "fields": FIELDS}
    bench.db.psql("".join(script) + "vacuum analyze", *(f"--set={name}={value}" for name, value in variables.items()))


def run(bench: Bench) -> None:
    reads, writes = bench.rows(5_000), bench.rows(1_000)
    bench.db.connection.prepare_threshold = 1_000_000
    set_up(bench, reads, writes)

    def measured(cases: Mapping[str, tuple[str, str | None]], size: int) -> list[Result]:
        return [measure(bench, name, *cases[name], size) for name in filter(bench.wants, cases)]

    results, bare = measured(READS | TABLES, reads) + measured(WRITES, writes), measured(BARE_WRITES, writes)
    rank("ours over the hand-written alternative", [result for result in results if result.hand_written])
    rank("ours over the bare write", bare)
    rank("ours over the bare scan", [result for result in results if not result.hand_written])

    print(f"\n   views and upkeep, on {10 * reads:,} items")
    times = {sql: once(bench, sql) for sql in filter(bench.wants, UPKEEP)}
    for sql in sorted(times, key=lambda sql: -times[sql]):
        print(f"   {sql[:84]:<84}{times[sql] * 1000:11.1f} ms")

    first = partial(first_call, bench)
    verdict, read = (
        min(first(f"select {what} from sample where n = 1") for _ in range(9))
        for what in ("freshness.evaluate(observed_at, 'price', 'listing')", "observed_at")
    )
    bench.report("a new connection's first verdict, ms more than a bare read", (verdict - read) * 1000)
    bench.db.run(
        "set max_parallel_workers_per_gather = 1; set parallel_setup_cost = 0; set min_parallel_table_scan_size = 0"
    )
    parallel = measured({name: READS[name] for name in ("evaluate by policy", "hazard_agg", "age_agg")}, reads)
    rank("with a parallel worker allowed", parallel)
    if missed := not_timed(bench):
        print(f"\n   not timed: {', '.join(missed)}")
