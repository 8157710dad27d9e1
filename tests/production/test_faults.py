"""A backend or the whole server dies part-way through a write: nothing committed is lost, nothing is half applied."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from tests.cluster import running, wait_until
from tests.production.site import AT, build, carry_on, contents, ingest, offer

ROWS = 3000
BULK = f"""
    create table bulk (like single including all);
    select freshness.guard('bulk', source_column => 'supplier', fields => '{{"price": ["price"]}}');
    create table old as select 'a' as supplier, n::text as sku, n as price, 1 as source_version
      from generate_series(1, {ROWS}) n;
    create table new as select supplier, sku, -price as price, 2 as source_version from old where price % 100 <> 0;
    select freshness.ingest_table('bulk', 'old', at => '2026-03-01');
    select freshness.set_source('bulk', 1000, {ROWS}, at => '2026-03-01');
    select freshness.track('bulk', array_agg(sku), 'price', at => '2026-03-01') from old;
"""
# Each write, a lock that stops it after it has begun to write, and what it returns when run again.
WRITES = {
    "ingest": (
        f"""select outcome, count(*)
            from freshness.ingest('bulk', (select jsonb_agg(new) from new), at => '{AT}') group by 1""",
        "select from bulk where sku = '999' for update",
        [("updated", 2970)],
    ),
    "snapshot": (
        f"select * from freshness.promote_snapshot('bulk', 'new', '{AT}', 'a', at => '{AT}') order by 1",
        "select from bulk where sku = '999' for update",
        [("deleted", 30), ("updated", 2970)],
    ),
    "claim": (
        f"""select count(distinct key), count(pg_advisory_xact_lock_shared(1))
            from freshness.claim('bulk', {ROWS}, at => '{AT}')""",
        "select pg_advisory_xact_lock(1)",
        [(ROWS, ROWS)],
    ),
}


@pytest.fixture(scope="module")
def server():
    with running({"statement_timeout": "2min"}) as cluster:
        with closing(cluster.connect()) as db:
            db.run("create database site")
        with closing(cluster.connect("site")) as db:
            db.run("create extension pg_freshness; create extension amcheck")
            build(db)
            db.run(BULK)
        yield cluster


def is_up(cluster):
    with suppress(psycopg.OperationalError):
        cluster.connect().close()
        return True
    return False


def terminate(db, backend):
    assert db.value("select pg_terminate_backend(%s, 60000)", backend)


def kill_backend(db, backend):
    """The server then restarts, and recovers from its log."""
    restarts = db.cluster.log().count("reinitializing")
    os.kill(backend, signal.SIGKILL)
    wait_until(lambda: db.cluster.log().count("reinitializing") > restarts and is_up(db.cluster))


def kill_server(db, _backend):
    postmaster = int((db.cluster.data / "postmaster.pid").read_text().split()[0])
    processes = [postmaster, *db.column("select pid from pg_stat_activity")]
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    wait_until(lambda: not any(Path(f"/proc/{process}/exe").exists() for process in processes))
    # Where nothing reaps orphans, the dead postmaster's id would still seem to be in use.
    for lock in db.cluster.data / "postmaster.pid", db.cluster.directory / ".s.PGSQL.5432.lock":
        lock.unlink()
    db.cluster.control("start")


@pytest.mark.parametrize("fault", [terminate, kill_backend, kill_server], ids=lambda fault: fault.__name__)
@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_dies_leaves_nothing(server, write, fault):
    sql, obstacle, outcome = WRITES[write]
    name = f"{write}_{fault.__name__}"
    with closing(server.connect()) as admin:
        admin.run(f"create database {name} template site")
    with closing(server.connect(name)) as victim, ThreadPoolExecutor() as threads, closing(server.connect(name)) as db:
        blocker = db.connect()
        backend = victim.value("select pg_backend_pid()")
        blocker.run(f"begin; {obstacle}")
        start = db.value("select pg_current_wal_insert_lsn()::text")
        doomed = threads.submit(victim.run, sql)
        wait_until(lambda: doomed.done() or db.value("select pg_blocking_pids(%s) <> '{}'", backend))
        assert db.value("select pg_current_wal_insert_lsn() - %s::pg_lsn", start) > 50 * ROWS, "it wrote nothing"
        # This commit also flushes the victim's half of a write to the log.
        assert ingest(db, offer("sku-3", 7)) == ["updated"]
        committed = contents(db, "r")
        fault(db, backend)
        assert isinstance(doomed.exception(), psycopg.OperationalError)

    with closing(server.connect(name)) as db:
        assert contents(db, "r") == committed
        assert db.rows(sql) == outcome
        carry_on(db)
        server.tool("pg_amcheck", "--heapallindexed", "--schema=freshness", "--schema=public", name)


@pytest.mark.parametrize(
    "call",
    [
        "acquire('acme')",
        """ingest('single', '{"k": 1, "source_version": 2, "tombstoned": true}')""",
    ],
)
def test_a_wait_that_times_out_gives_postgresqls_own_error(call):
    with running({}, {"RUST_BACKTRACE": "1"}) as cluster, closing(cluster.connect()) as holder:
        holder.run("""create extension if not exists pg_freshness; select freshness.set_source('acme', 1);
            create table single (k int primary key, v int not null, source_version int, observed_at timestamptz,
                                 tombstoned bool); select freshness.guard('single')""")
        holder.run(f"begin; select freshness.{call}")
        waiter = holder.connect()
        waiter.run("set lock_timeout = '50ms'")
        error = waiter.fails("55P03", f"select freshness.{call}")
        assert (error.source_function, error.message_detail) == ("ProcessInterrupts", None)
