"""allocate against SciPy, and as its input grows, splits into partitions or is cancelled."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from psycopg.errors import QueryCanceled
from scipy.optimize import brentq
from scipy.special import lambertw

from benches.harness import Bench
from tests.cluster import ROOT

Floats = NDArray[np.float64]

OBJECTIVES = ["freshness", "age", "freshness_poisson", "harmonic", "uniform", "proportional"]
POLLS_PER_ITEM = 1.0


def freshness_demand(y: Floats) -> Floats:
    """Polls per change at an item's own price y, with evenly spaced polls."""
    polls, fed = np.zeros_like(y), y < 1
    polls[fed] = -1 / (1 + lambertw((y[fed] - 1) / np.e, -1).real)
    return polls


DEMAND: dict[str, Callable[[Floats], Floats]] = {
    "freshness": freshness_demand,
    "freshness_poisson": lambda y: np.maximum(1 / np.sqrt(y) - 1, 0),
    "harmonic": lambda y: np.sqrt(0.25 + 1 / y) - 0.5,
}


def scipy_price(rates: Floats, weights: Floats, capacity: float, objective: str) -> float:
    """Brent's method on the price's logarithm, in a tight bracket, with no price measured twice."""
    markups, seen = rates / weights, dict[float, float]()

    def excess(log_price: float) -> float:
        if log_price not in seen:
            seen[log_price] = float(np.log((rates * DEMAND[objective](np.exp(log_price) * markups)).sum() / capacity))
        return seen[log_price]

    # No item buys more than 1 / sqrt(y) polls per change.
    high = 2 * float(np.log(np.sqrt(rates * weights).sum() / capacity))
    while excess(high - 2) < 0:
        high -= 2
    return float(np.exp(brentq(excess, high - 2, high, xtol=1e-10)))


def solver_alone(rates: Floats, weights: Floats, capacity: float, objective: str) -> tuple[float, float]:
    """Seconds and shadow price from allocation.rs, which is built apart as it leaves PostgreSQL out."""
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([rates, weights]).astype("<f8").tofile(file.name)
        cargo = [*shlex.split(os.environ.get("CARGO", "cargo")), "bench", "-q", "--locked", "--bench", "allocation"]
        command = [*cargo, "--target-dir", "target/solver", "--", file.name, str(capacity), objective]
        seconds, price = map(float, subprocess.check_output(command, cwd=ROOT).split())
    print(f"   {'the solver alone, ' + objective:<66} {seconds * 1000:10.2f} ms", flush=True)
    return seconds, price


def load(bench: Bench, table: str, count: int) -> None:
    """Log-normal rates and weights, in groups of ten, with costs and bounds for the query that uses them all."""
    normal = "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
    bench.db.run(f"""
        select setseed(0.6);
        create unlogged table {table} as
        select n / 10 as part, exp(1.5 * {normal}) as rate, exp({normal}) as weight,
               0.1 * random() as min_rate, 2 + 8 * random() as max_rate, 0.5 + random() as cost
        from generate_series(0, {count - 1}) n""")
    bench.db.run(f"vacuum (freeze, analyze) {table}")


def plan(table: str, items: int, more: str = "", window: str = "") -> str:
    """The whole query, for partitions of `items` rows."""
    call = f"freshness.allocate(rate, {items * POLLS_PER_ITEM}, weight{more})"
    return f"select sum(polls) from (select {call} over ({window}) as polls from {table}) plan"


def against_scipy(bench: Bench, count: int) -> None:
    rates, weights = np.array(bench.db.rows("select rate, weight from item")).T.copy()
    problem = (rates, weights, count * POLLS_PER_ITEM)
    times = bench.times(
        {f"SciPy, {name}": partial(scipy_price, *problem, name) for name in DEMAND}
        | {name: plan("item", count, f", '{name}'") for name in OBJECTIVES}
        | {"bare window": "select sum(n) from (select sum(rate * weight) over () as n from item) bare"}
        | {"required_capacity": "select freshness.required_capacity(rate, 0.8, weight) from item"}
        | {"bare aggregate": "select sum(rate * weight) from item"},
        rounds=3,
    )
    bench.report("SciPy's solve over the whole query", times["SciPy, freshness"] / times["freshness"], at_least=4)
    bench.report("the query over a bare window sum", times["freshness"] / times["bare window"])
    slowest = max(times[name] for name in OBJECTIVES[1:])
    bench.report("slowest other objective over freshness", slowest / times["freshness"], at_most=2)
    bench.report("required_capacity over a bare sum", times["required_capacity"] / times["bare aggregate"])

    alone = {name: solver_alone(*problem, name) for name in OBJECTIVES}
    for name in DEMAND:
        seconds, price = alone[name]
        assert abs(price / scipy_price(*problem, name) - 1) < 1e-8, f"SciPy and the solver disagree on {name}"
        target = 25 if name == "freshness" else None
        bench.report(f"SciPy's solve over the solver alone, {name}", times[f"SciPy, {name}"] / seconds, at_least=target)
    slowest = max(alone[name][0] for name in OBJECTIVES[1:])
    bench.report("slowest other objective over freshness, solver alone", slowest / alone["freshness"][0], at_most=2)


def partitions(bench: Bench, count: int) -> None:
    split = plan("item", 10, window="partition by part")
    times = bench.times({"one partition": plan("item", count), "partitions of ten": split})
    bench.report("partitions of ten over one", times["partitions of ten"] / times["one partition"], at_most=3)


def peak_bytes(bench: Bench, sql: str) -> int:
    """How far a query lifts a new backend's peak of virtual memory, which no allocation escapes."""
    with closing(bench.db.connect()) as db:
        status = Path(f"/proc/{db.connection.info.backend_pid}/status")
        db.run("set jit = off; select freshness.allocate(1, 1) over ()")
        before = int(status.read_text().split("VmSize:")[1].split()[0])
        db.run(sql)
        return (int(status.read_text().split("VmPeak:")[1].split()[0]) - before) * 1024


def cancel_delay(bench: Bench, sql: str, after: float) -> float:
    """How long a query outlives a timeout. One that finishes first is tried again with a shorter one."""
    with closing(bench.db.connect()) as db:
        db.run(f"set statement_timeout = {max(1, round(after * 1000))}")
        start = time.perf_counter()
        try:
            db.run(sql)
        except QueryCanceled:
            return time.perf_counter() - start - after
    return cancel_delay(bench, sql, after * 0.9)


def growth(bench: Bench, count: int) -> None:
    load(bench, "many", 10 * count)
    large = plan("many", 10 * count)
    times = bench.times({"usual size": plan("item", count), "ten times the size": large}, rounds=3)
    bench.report("ten times the items, time", times["ten times the size"] / times["usual size"], at_most=12)
    bench.report("bytes an item", peak_bytes(bench, large) / (10 * count), at_most=64)
    full = plan("many", 10 * count, ", 'freshness', min_rate, max_rate, cost")
    bench.report("bytes an item, with costs and bounds", peak_bytes(bench, full) / (10 * count), at_most=64)
    delays = [cancel_delay(bench, large, times["ten times the size"] * step / 12) for step in range(1, 12)]
    bench.report("longest wait for a cancel, of 11 across the query, seconds", max(delays), at_most=1)


def run(bench: Bench) -> None:
    count = bench.rows(1_000_000)
    load(bench, "item", count)
    for part in (against_scipy, partitions, growth):
        if bench.wants(part.__name__):
            part(bench, count)
