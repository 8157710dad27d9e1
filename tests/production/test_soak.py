"""Eight writers, readers and workers at once. The end state matches a model, and no backend's memory grows.

`make soak` runs it for ten minutes.
"""

import json
import os
import random
import re
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg

from tests.cluster import running

SECONDS = float(os.environ.get("SOAK_SECONDS", 20))
KEYS = 300
MAX_GROWTH_KB = 2048
START = datetime(2026, 1, 1, tzinfo=UTC)
SETUP = f"""
    create extension pg_freshness; create extension amcheck;
    create table offer (
      supplier text, sku integer, price integer not null, source_version bigint not null, source_as_of timestamptz,
      observed_at timestamptz not null, valid_until timestamptz, tombstoned boolean not null default false,
      primary key (supplier, sku));
    create table staging (sku integer, price integer, source_version bigint);
    select freshness.guard('offer', source_column => 'supplier');
    select freshness.set_source('polled', 1000, max_interval => '2 s', min_interval => '0.2 s', demand_window => '5 s');
    select freshness.track('polled', array_agg(n::text), 'price') from generate_series(0, {KEYS - 1}) n;
"""
UPSERT = """
    insert into offer select supplier, sku, price, source_version, source_as_of, now(), null, tombstoned
    from jsonb_populate_record(null::offer, %s)
    on conflict (supplier, sku) do update set (price, source_version, source_as_of, observed_at, tombstoned)
      = (excluded.price, excluded.source_version, excluded.source_as_of, excluded.observed_at, excluded.tombstoned)
"""


def truth(supplier, sku, version):
    """What the supplier says of a key at a version. A version is also a time."""
    draw = hash((sku, version // 40))
    row = {"supplier": supplier, "sku": sku, "price": draw % 1000, "tombstoned": draw % 7 == 0}
    return row | {"source_version": version, "source_as_of": (START + timedelta(milliseconds=version)).isoformat()}


class Model:
    """The highest version that was committed for each key decides its row."""

    def __init__(self):
        self.lock, self.version = threading.Lock(), 100
        self.latest, self.sent, self.tickets = {}, Counter(), Counter()

    def tick(self):
        with self.lock:
            self.version += 1
            return self.version

    def committed(self, rows):
        with self.lock:
            for row in rows:
                key = row["supplier"], row["sku"]
                self.latest[key] = max(self.latest.get(key, 0), row["source_version"])
                self.sent[row["supplier"]] += 1

    def live_rows(self):
        rows = (truth(*key, version) for key, version in self.latest.items())
        return sorted((r["supplier"], r["sku"], r["price"], r["source_version"]) for r in rows if not r["tombstoned"])


def message(model, rng):
    """Often late or repeated."""
    return truth(rng.choice(["pushed", "listed"]), rng.randrange(KEYS), model.tick() - rng.randrange(100))


def batch_writer(db, model, rng):
    rows = [message(model, rng) for _ in range(rng.randint(1, 40))]
    undo = rng.random() < 0.1
    with db.connection.transaction(force_rollback=undo):
        db.run(f"set transaction isolation level {rng.choice(['read committed', 'repeatable read', 'serializable'])}")
        db.run("select freshness.ingest('offer', %s)", json.dumps(rows))
    if not undo:
        model.committed(rows)


def plain_writer(db, model, rng):
    """It also errs, since an error must free what the call held."""
    row = message(model, rng)
    db.run(UPSERT, json.dumps(row))
    model.committed([row])
    db.fails("22P02", "select freshness.ingest('offer', %s)", json.dumps([row, row | {"price": "x" * 1000}]))


def snapshot_writer(db, model, _rng):
    version = model.tick()
    rows = [truth("listed", sku, version) for sku in range(KEYS)]
    db.run("truncate staging")
    db.run(
        "insert into staging select * from jsonb_populate_recordset(null::staging, %s)",
        json.dumps([row for row in rows if not row["tombstoned"]]),
    )
    sql = "select outcome from freshness.promote_snapshot('offer', 'staging', %s, 'listed', 'Infinity')"
    if "refused" not in db.column(sql, rows[0]["source_as_of"]):
        model.committed(rows)
    time.sleep(0.1)


def worker(db, model, rng):
    for ticket, key in db.rows("select ticket, key from freshness.claim('polled', 10, '1 hour')"):
        row = truth("polled", int(key), model.tick())
        with model.lock:
            model.tickets[ticket] += 1
        while not succeeds(finish, db, ticket, row, rng.random() < 0.3):
            pass
        model.committed([row])
    time.sleep(0.01)


def finish(db, ticket, row, changed):
    with db.connection.transaction():
        db.run("select freshness.ingest('offer', %s, look => true)", json.dumps(row))
        assert db.value("select freshness.complete(%s, 200, %s)", ticket, changed)


def reader(db, _model, rng):
    """No reader ever sees a price that does not go with its version."""
    rows = db.rows("""select supplier, sku, source_version, price, freshness.assess_row(o, 'price', 'quote')
                      from offer o where not tombstoned""")
    assert all(truth(supplier, sku, version)["price"] == price for supplier, sku, version, price, _ in rows)
    db.run("""select freshness.age_agg(now() - observed_at, '1 s'), freshness.drift_agg(price = 0, true),
                     freshness.hazard_from_samples(observed_at, price), max(freshness.label_row(o))
              from offer o group by supplier""")
    db.run("select freshness.allocate(price + 1, 50) over (partition by supplier) from offer")
    db.run("select freshness.note_reads('polled', array[%s::text], 'price')", rng.randrange(KEYS))
    db.run("select freshness.log_read('price', 'quote', '1 s', '1 h', 1)")
    db.run(f"table freshness.{rng.choice(['alarms', 'queue', 'sources', 'write_stats', 'feed_health', 'rates'])}")


def keeper(db, _model, rng):
    db.run("select freshness.set_budget('price', 'quote', make_interval(secs => %s))", rng.randint(1, 999))
    db.run("select freshness.purge_tombstones('offer', '0')")
    db.run("select freshness.replan('polled')")
    db.run("select freshness.learn('offer', '5 s')")
    assert db.rows("select * from freshness.maintain() where problem !~ 'deadlock|lock timeout'") == []
    time.sleep(0.2)


ACTORS = [batch_writer, batch_writer, plain_writer, snapshot_writer, worker, worker, reader, keeper]


def succeeds(step, *arguments):
    """A deadlock or a serialization failure is a fair answer."""
    try:
        step(*arguments)
    except (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure):
        return False
    return True


def act(db, actor, model, seed, stop):
    """Returns how many steps succeeded, and the backend's private memory after each, in kB."""
    rng, status = random.Random(seed), Path(f"/proc/{db.connection.info.backend_pid}/status")
    memory = []
    try:
        while not stop.is_set():
            if succeeds(actor, db, model, rng):
                memory.append(int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1]))
    finally:
        stop.set()
    return memory


def test_a_mixed_workload():
    settings = {"deadlock_timeout": "50ms", "autovacuum_naptime": "5s"}
    # glibc gives freed memory back in steps of megabytes. If it never does, a backend's size is a high-water mark.
    with running(settings, {"MALLOC_TRIM_THRESHOLD_": str(2**30)}) as cluster, closing(cluster.connect()) as db:
        db.run(SETUP)
        model, stop = Model(), threading.Event()
        with ThreadPoolExecutor(len(ACTORS)) as threads:
            runs = [threads.submit(act, db.connect(), actor, model, seed, stop) for seed, actor in enumerate(ACTORS)]
            stop.wait(SECONDS)
            stop.set()
        memories = [run.result() for run in runs]

        live = "select supplier, sku, price, source_version from offer where not tombstoned order by 1, 2"
        assert db.rows(live) == model.live_rows()
        counted = """select source, inserted + updated + deleted + revived + confirmed + duplicate + stale
                     from freshness.write_stats where source <> 'listed'"""
        assert dict(db.rows(counted)) == {source: model.sent[source] for source in ("pushed", "polled")}
        assert set(model.tickets.values()) == {1}
        assert db.row("select count(*), count(leased_until) from freshness.queue") == (KEYS, 0)
        assert db.value("select count(*) from freshness.claim('polled', 9999, at => now() + '1 hour')") == KEYS
        cluster.tool("pg_amcheck", "--heapallindexed", "--schema=freshness", "--schema=public", "postgres")

    # Caches fill in the first half.
    for actor, memory in zip(ACTORS, memories, strict=True):
        quarter = max(len(memory) // 4, 1)
        early, late = max(memory[: 2 * quarter]), statistics.median(memory[-quarter:])
        print(f"{actor.__name__:16} {len(memory):7} steps  {early:7.0f} kB, then {late:7.0f} kB")
        assert late - early < MAX_GROWTH_KB, actor.__name__
