"""Every public function, view and trigger path, ranked by its time over the best hand-written alternative.

The inputs are unlike those of the other benchmarks: skewed long keys, wide rows, 200 sources, and partitions. A case
with no alternative is set against the bare scan. Each runs on one row, on a typical size and on ten times that.
"""

import re
import time
from dataclasses import dataclass
from functools import partial

from benches.harness import Bench
from benches.survey_cases import BARE_WRITES, READS, SETUP, UPKEEP, WRITES


@dataclass
class Result:
    name: str
    hand_written: bool
    simple: float
    prepared: float
    typical: float
    large: float
    growth: float


def best(bench: Bench, statements: list[str], repeat: int = 1, prepare: bool = False, rounds: int = 3) -> list[float]:
    """Each statement's best time, turn by turn. What it writes is rolled back and vacuumed away."""
    times = [float("inf")] * len(statements)
    for _ in range(rounds):
        for place, sql in enumerate(statements):
            with bench.db.connection.transaction(force_rollback=True):
                start = bench.clock()
                for _ in range(repeat):
                    bench.db.connection.execute(sql, prepare=prepare)
                times[place] = min(times[place], bench.clock() - start)
                wrote = bench.db.value("select pg_current_xact_id_if_assigned() is not null")
            if wrote and repeat == 1:
                bench.db.run("vacuum")
    return times


def measure(bench: Bench, name: str, ours: str, other: str | None, size: int, rounds: int = 7) -> Result:
    def pair(rows: int) -> list[str]:
        bare = "select count(observed_at) from {rows}"
        return [
            sql.replace("{rows}", f"(select * from sample where n <= {rows}) r").replace("{n}", str(rows))
            for sql in (ours, other or bare)
        ]

    simple, prepared = best(bench, pair(1), 50), best(bench, pair(1), 50, prepare=True)
    typical, large = best(bench, pair(size), rounds=rounds), best(bench, pair(10 * size), rounds=rounds)
    ratios = [times[0] / times[1] for times in (simple, prepared, typical, large)]
    return Result(name, other is not None, ratios[0], ratios[1], ratios[2], ratios[3], large[0] / typical[0])


def rank(title: str, results: list[Result]) -> None:
    print(f"\n   {title:<44}{'1, simple':>11}{'1, prepared':>13}{'typical':>9}{'10 times':>10}{'growth':>8}")
    for r in sorted(results, key=lambda result: -result.large):
        print(f"   {r.name:<44}{r.simple:11.2f}{r.prepared:13.2f}{r.typical:9.2f}{r.large:10.2f}{r.growth:8.1f}")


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
    cases = " ".join([*(ours for ours, _ in (READS | WRITES).values()), *UPKEEP])
    public = """select proname from pg_proc where pronamespace = 'freshness'::regnamespace
                and obj_description(oid) !~ '^internal'
                union select relname from pg_class where relnamespace = 'freshness'::regnamespace and relkind = 'v'
                and obj_description(oid) !~ '^internal' order by 1"""
    return [name for name in bench.db.column(public) if not re.search(rf"freshness\.{name}\b", cases)]


def run(bench: Bench) -> None:
    size = bench.rows(5_000)
    bench.db.connection.prepare_threshold = 1_000_000
    bench.db.psql(SETUP.replace("{n}", str(10 * size)))
    results = [measure(bench, name, *READS[name], size) for name in filter(bench.wants, READS)]
    results += [measure(bench, name, *WRITES[name], size // 5, 3) for name in filter(bench.wants, WRITES)]
    bare = [measure(bench, name, *BARE_WRITES[name], size // 5, 3) for name in filter(bench.wants, BARE_WRITES)]
    rank("ours over the hand-written alternative", [result for result in results if result.hand_written])
    rank("ours over the bare write", bare)
    rank("ours over the bare scan", [result for result in results if not result.hand_written])

    print(f"\n   views and upkeep, on {10 * size:,} items")
    times = {sql: best(bench, [sql], rounds=1)[0] for sql in filter(bench.wants, UPKEEP)}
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
    parallel = [measure(bench, name, *READS[name], size) for name in ("evaluate by policy", "hazard_agg", "age_agg")]
    rank("with a parallel worker allowed", parallel)
    if missed := not_timed(bench):
        print(f"\n   not timed: {', '.join(missed)}")
