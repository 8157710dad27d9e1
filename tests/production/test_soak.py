"""Batches, snapshots, purges, orders, readers, workers and maintain, all at once and for several suppliers.

Nothing deadlocks, the end state matches a model, and no backend's memory grows. `make soak` runs it for ten minutes.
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

from tests.cluster import running, wait_until
from tests.worker.mirror import Mirror
from tests.worker.mocks import Mock, Reply

SECONDS = float(os.environ.get("SOAK_SECONDS", 20))
KEYS = 300
MAX_GROWTH_KB = 2048
START = datetime.now(UTC) - timedelta(hours=6)
SETUP = f"""
    create extension pg_freshness; create extension amcheck;
    create table offer (
      supplier text, sku integer, price integer not null, source_version bigint not null, source_as_of timestamptz,
      observed_at timestamptz not null, valid_until timestamptz, tombstoned boolean not null default false,
      kind text default 'tyre', primary key (supplier, sku));
    create table order_line (supplier text, sku integer, foreign key (supplier, sku) references offer);
    create index on order_line (supplier, sku);
    select freshness.guard('offer', source_column => 'supplier',
                           fields => '{{"price": ["price"], "descriptive": ["kind"]}}');
    select freshness.set_field_class('descriptive', '30 days', learn => false);
    select freshness.guard_commitment('order_line', 'offer', 'descriptive', 'listing');
    select freshness.set_source('polled', 1000, max_interval => '2 s', min_interval => '0.2 s', demand_window => '5 s');
    select freshness.track('polled', array_agg(n::text), 'price') from generate_series(0, {KEYS - 1}) n;
"""
UPSERT = """
    insert into offer select supplier, sku, price, source_version, source_as_of, now(), null, tombstoned
    from jsonb_populate_record(null::offer, %s)
    on conflict (supplier, sku) do update set (price, source_version, source_as_of, observed_at, tombstoned)
      = (excluded.price, excluded.source_version, excluded.source_as_of, excluded.observed_at, excluded.tombstoned)
"""
ENDPOINTS = {
    "by key": ("/one/{sku}", {}),
    "batched": ("/some?skus={sku}", {"rows": "$[*]", "batch": 20}),
    "paged": ("/all", {"rows": "$[*]", "max_change": 1.0}),
}


def truth(supplier, sku, version):
    """What the supplier says of a key at a version. A version is also a time."""
    draw = hash((sku, version // 40))
    row = {"supplier": supplier, "sku": sku, "price": draw % 1000, "tombstoned": draw % 7 == 0}
    return row | {"source_version": version, "source_as_of": (START + timedelta(milliseconds=version)).isoformat()}


class Model:
    """The highest version that was committed for each key decides its row."""

    def __init__(self):
        self.lock, self.version = threading.Lock(), 100
        self.latest, self.sent, self.tickets, self.orders = {}, Counter(), Counter(), 0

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


class Api(Mock):
    """A supplier that the real worker polls. Only its listing drops keys, and one request in fifty fails."""

    def __init__(self, model, supplier):
        super().__init__()
        self.model, self.supplier, rng = model, supplier, random.Random(supplier)
        self.fault = lambda _: (
            rng.choice([Reply(503), Reply(None), Reply(200, "<html>")]) if rng.random() < 0.02 else None
        )

    def offers(self, skus):
        rows = (truth(self.supplier, int(sku), self.model.version) for sku in skus)
        listed = (row for row in rows if self.supplier != "paged" or not row["tombstoned"])
        return [{column: row[column] for column in ("sku", "price", "source_version")} for row in listed]

    def answer(self, request):
        if request.path == "/all":
            first = int(request.query.get("from", 0))
            link = {"Link": f'</all?from={first + 100}>; rel="next"'} if first + 100 < KEYS else {}
            return Reply(200, self.offers(range(first, first + 100)), link)
        if request.path == "/some":
            return Reply(200, self.offers(request.query["skus"].split(",")))
        return Reply(200, self.offers([request.path.removeprefix("/one/")])[0])

    def serve(self, mirror):
        path, settings = ENDPOINTS[self.supplier]
        mirror.source(self.supplier, self, 100, 20, min_interval="0.5 s", max_interval="5 s", breaker_cooldown="1 s")
        mirror.call("set_endpoint", "offer", self.supplier, self.origin + path, **settings)
        mirror.refresh(*range(KEYS), source=self.supplier)
        return self

    def is_mirrored(self, mirror):
        """Asks again for whatever still differs."""
        sql = "select sku, price from offer where supplier = %s and not tombstoned"
        expected = {(offer["sku"], offer["price"]) for offer in self.offers(range(KEYS))}
        if differing := expected ^ set(mirror.db.rows(sql, self.supplier)):
            mirror.refresh(*{sku for sku, _ in differing}, source=self.supplier)
            time.sleep(0.5)
        return not differing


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


def promote(db, model, supplier):
    """Returns the rows that the snapshot stands for."""
    version = model.tick()
    rows = [truth(supplier, sku, version) for sku in range(KEYS)]
    db.run("create temp table if not exists staging (sku integer, price integer, source_version bigint)")
    db.run("truncate staging")
    db.run(
        "insert into staging select * from jsonb_populate_recordset(null::staging, %s)",
        json.dumps([row for row in rows if not row["tombstoned"]]),
    )
    sql = "select outcome from freshness.promote_snapshot('offer', 'staging', %s, %s, 'Infinity')"
    return [] if "refused" in db.column(sql, rows[0]["source_as_of"], supplier) else rows


def snapshot_writer(db, model, _rng):
    """Batches write to its supplier too."""
    model.committed(promote(db, model, "listed"))
    time.sleep(0.1)


def loader(db, model, rng):
    """Each loader has a supplier of its own, whose deltas and snapshot it applies in one transaction."""
    supplier = f"loaded by {db.connection.info.backend_pid}"
    deltas = [truth(supplier, rng.randrange(KEYS), model.tick()) for _ in range(10)]
    with db.connection.transaction():
        db.run("select freshness.ingest('offer', %s)", json.dumps(deltas))
        listed = promote(db, model, supplier)
    model.committed(deltas + listed)
    time.sleep(0.1)


def shopper(db, model, rng):
    """An order of four lines, in no order of keys. An offer that has gone meanwhile refuses it."""
    lines = db.rows("select supplier, sku from offer where not tombstoned order by random() limit 4")
    try:
        with db.connection.transaction():
            db.run("delete from order_line")
            db.run(
                "insert into order_line select * from unnest(%s::text[], %s::int[])",
                *map(list, zip(*lines, strict=True)),
            )
            model.orders += 1
    except psycopg.Error as error:
        if error.sqlstate not in ("23R01", "23503"):
            raise
    supplier = rng.choice(list(ENDPOINTS))
    db.run(
        "select freshness.request_refresh('offer', %s)", json.dumps({"supplier": supplier, "sku": rng.randrange(KEYS)})
    )
    time.sleep(0.02)


def purger(db, _model, _rng):
    db.run("select freshness.purge_tombstones('offer', '0')")
    time.sleep(0.1)


def poller(db, model, rng):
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
    db.run("select count(freshness.note_read(o, 'price', 'quote', sample => 0.01)) from offer o where not tombstoned")
    db.run("select freshness.log_read('price', 'quote', '1 s', '1 h', 1)")
    db.run(f"table freshness.{rng.choice(['alarms', 'queue', 'sources', 'write_stats', 'feed_health', 'rates'])}")


def keeper(db, _model, rng):
    db.run("select freshness.set_budget('price', 'quote', make_interval(secs => %s))", rng.randint(1, 999))
    db.run("select freshness.replan('polled')")
    db.run("select freshness.learn('offer', '5 s')")
    assert db.rows("select * from freshness.maintain() where problem !~ 'lock timeout'") == []
    time.sleep(0.2)


ACTORS = [batch_writer, loader, poller] * 2 + [plain_writer, snapshot_writer, shopper, purger, reader, keeper]


def succeeds(step, *arguments):
    """A serialization failure is a fair answer. Deadlocks are counted at the end, the workers' among them."""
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


def test_a_mixed_workload(tmp_path):
    settings = {"deadlock_timeout": "50ms", "autovacuum_naptime": "5s"}
    # glibc gives freed memory back in steps of megabytes. If it never does, a backend's size is a high-water mark.
    with running(settings, {"MALLOC_TRIM_THRESHOLD_": str(2**30)}) as cluster, closing(cluster.connect()) as db:
        db.run(SETUP)
        model, stop = Model(), threading.Event()
        with Mirror(db, tmp_path) as mirror:
            apis = [Api(model, supplier).serve(mirror) for supplier in ENDPOINTS]
            db.run("select freshness.grant_duty('policy', 'fetcher')")
            workers = [mirror.start("--maintain=1s", "--timeout=5s") for _ in range(2)]
            wait_until(lambda: db.value("select count(*) from offer") >= 4)
            with ThreadPoolExecutor(len(ACTORS)) as threads:
                runs = [
                    threads.submit(act, db.connect(), actor, model, seed, stop) for seed, actor in enumerate(ACTORS)
                ]
                stop.wait(SECONDS / 2)
                workers.pop().kill()
                workers.append(mirror.start("--timeout=5s"))
                stop.wait(SECONDS / 2)
                stop.set()
            memories = [run.result() for run in runs]
            model.version += 100
            wait_until(lambda: all([api.is_mirrored(mirror) for api in apis]))
            for worker in workers:
                assert not re.findall(r".*(?:ERROR|could not|WARN  maintain).*", worker.stop())
        mirror.check_allowances()
        assert not re.findall(r"deadlock detected.*(?:\n.*){9}", cluster.log())[:3]
        assert db.value("select deadlocks from pg_stat_database where datname = current_database()") == 0
        assert model.orders > 0

        live = """select supplier, sku, price, source_version from offer
                  where not tombstoned and supplier <> all (%s) order by 1, 2"""
        assert db.rows(live, list(ENDPOINTS)) == model.live_rows()
        counted = """select source, inserted + updated + deleted + revived + confirmed + duplicate + stale
                     from freshness.write_stats where source in ('pushed', 'polled')"""
        assert dict(db.rows(counted)) == {source: model.sent[source] for source in ("pushed", "polled")}
        assert set(model.tickets.values()) == {1}
        assert db.row("select count(*), count(leased_until) from freshness.queue where source = 'polled'") == (KEYS, 0)
        assert db.value("select count(*) from freshness.claim('polled', 9999, at => now() + '1 hour')") == KEYS
        cluster.tool("pg_amcheck", "--heapallindexed", "--schema=freshness", "--schema=public", "postgres")

    # Caches fill in the first half, if it has enough steps to reach every path. In the long run it always has.
    for actor, memory in zip(ACTORS, memories, strict=True):
        quarter = max(len(memory) // 4, 1)
        early, late = max(memory[: 2 * quarter]), statistics.median(memory[-quarter:])
        print(f"{actor.__name__:16} {len(memory):7} steps  {early:7.0f} kB, then {late:7.0f} kB")
        assert late - early < MAX_GROWTH_KB * (1 if len(memory) >= 100 else 5), actor.__name__
