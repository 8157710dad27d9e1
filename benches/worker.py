"""One worker's requests a second, one key a request, against an expert's asyncio poller.

Under --cpu a time is the CPU time of the client and its backends together.
"""

import os
import resource
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benches.harness import Bench
from benches.worker_mock import Supplier
from benches.worker_poller import TABLE, poll
from tests.cluster import Db, wait_until
from tests.worker.process import PROGRAM

CONCURRENCY = 256
ROUNDS = 3
OFFER = """
    create table offer (sku text primary key, cents integer, units integer, observed_at timestamptz not null,
                        source_as_of timestamptz, tombstoned boolean not null default false);
    select freshness.guard('offer', version => 'observed_at',
                           fields => '{"price": ["cents"], "availability": ["units"]}');
    select freshness.set_source('acme', 1e9, min_interval => '0.5 s', max_interval => '0.5 s')
"""
KEYS = "from (select 'sku-' || generate_series(1, %s::integer)) k (sku)"


@dataclass
class Cost:
    """Seconds for one request."""

    wall: float
    client: float
    database: float
    mock: float


def clocks(db: Db, supplier: Supplier) -> list[float]:
    """In the order of Cost. A backend's time is added to the postmaster's when it has gone."""
    wall, children = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    client = time.process_time() + children.ru_utime + children.ru_stime
    wait_until(lambda: db.value("select count(*) from pg_stat_activity where backend_type = 'client backend'") == 1)
    time.sleep(0.1)
    postmaster = (db.cluster.data / "postmaster.pid").read_text().split()[0]
    ticks = Path(f"/proc/{postmaster}/stat").read_text().split()[15:17]
    return [wall, client, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), supplier.cpu_seconds()]


def measure(db: Db, supplier: Supplier, table: str, work: Callable[[], object]) -> Cost:
    db.run("vacuum analyze")
    served, before = supplier.served.value, clocks(db, supplier)
    before[0] = time.perf_counter()
    work()
    spent = [end - start for start, end in zip(before, clocks(db, supplier), strict=True)]
    rows = db.rows(f"select substr(sku, 5)::integer, cents from {table}")
    assert rows and all(cents == supplier.cents(number) for number, cents in rows), f"{table} is wrong"
    return Cost(*(seconds / (supplier.served.value - served) for seconds in spent))


def compare(bench: Bench, name: str, supplier: Supplier) -> None:
    db, keys = bench.db, bench.rows(30_000)
    db.run(f"{OFFER}; {TABLE}")
    url, columns = f"{supplier.origin}/offers/{{sku}}", '{"cents": "$.price.amount"}'
    db.run("select freshness.set_endpoint('offer', 'acme', %s, columns => %s)", url, columns)
    db.run(f"select freshness.request_refresh('offer', jsonb_agg(k)) {KEYS}", keys)
    db.run(f"insert into polled select * {KEYS}", keys)
    worker = [str(PROGRAM), "--once", f"-j{CONCURRENCY}", "-d", db.dsn, "--allow", supplier.origin]
    clients: dict[str, tuple[str, Callable[[], object]]] = {
        "the worker": ("offer", lambda: subprocess.run(worker, check=True, capture_output=True)),
        "the asyncio poller": ("polled", lambda: poll(db.dsn, supplier.origin, CONCURRENCY)),
    }
    costs: dict[str, list[Cost]] = {client: [] for client in clients}
    # The first round fills the tables, and does not count.
    for supplier.round.value in range(1 + ROUNDS):
        for client, (table, work) in clients.items():
            costs[client].append(measure(db, supplier, table, work))
        time.sleep(0.5)

    def seconds(cost: Cost) -> float:
        return cost.client + cost.database if bench.cpu else cost.wall

    ours, theirs = (min(rounds[1:], key=seconds) for rounds in costs.values())
    for client, cost in zip(clients, (ours, theirs), strict=True):
        print(
            f"   {client:<20} {1 / cost.wall:7,.0f} a second; CPU µs a request: itself {cost.client * 1e6:.0f},", end=""
        )
        print(f" the database {cost.database * 1e6:.0f}, the mock {cost.mock * 1e6:.0f}")
    bench.report(
        f"the worker's requests a second over the poller's, {name}", seconds(theirs) / seconds(ours), at_least=2
    )
    db.run("select freshness.drop_endpoint('offer', 'acme'), freshness.drop_source('acme'), freshness.unguard('offer')")
    db.run("drop table offer, polled")


def run(bench: Bench) -> None:
    for name, has_etags in ("with ETags", True), ("all 200s", False):
        if bench.wants(name):
            with closing(Supplier(has_etags)) as supplier:
                compare(bench, name, supplier)
