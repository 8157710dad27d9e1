"""Starting, stopping, being killed, losing the database, and running beside other workers."""

import signal
import time
from collections import Counter
from contextlib import closing

import pytest

from tests.cluster import running, wait_until
from tests.worker.mirror import BRISK, Mirror
from tests.worker.mocks import Prices, Reply


def leased(db):
    return db.value("select count(leased_until) from freshness.queue")


def listens(db):
    return db.rows("select from pg_stat_activity where query ~* '^listen' and datname = current_database()")


def test_once_waits_for_the_allowance_and_fetches_each_key_once(mirror):
    prices = mirror.prices(mock=Prices(30), rate=20, burst=2)
    assert "30 requests: 30 inserted" in mirror.once()
    assert mirror.cents() == prices.cents and len(prices.requests) == 30
    assert "requests" not in mirror.once() and len(prices.requests) == 30


def test_once_ends_though_work_keeps_falling_due(mirror):
    prices = mirror.prices(mock=Prices(30), rate=20, burst=2, min_interval="0.1 s", max_interval="0.2 s")
    mirror.once()
    assert mirror.cents() == prices.cents


def test_once_ends_while_the_source_is_down(mirror):
    mirror.prices(mock=Prices(200)).fault = Reply(503)
    log = mirror.once()
    assert mirror.is_down() and log.count("status 503") == 10


def test_one_source_can_be_chosen(mirror):
    acme, globex = mirror.prices(), mirror.prices(name="globex")
    mirror.once("--source=globex")
    assert acme.requests == [] and mirror.cents("globex") == globex.cents


def test_workers_share_the_work(mirror):
    prices = mirror.prices(mock=Prices(300), rate=300, burst=10)
    for worker in [mirror.start("--once") for _ in range(3)]:
        worker.ends()
    assert mirror.cents() == prices.cents
    assert set(Counter(request.target for request in prices.requests).values()) == {1}


def test_it_claims_only_what_it_can_send_at_once(mirror):
    prices = mirror.prices(mock=Prices(30))
    prices.fault = prices.hang
    mirror.start("--concurrency=8")
    wait_until(lambda: len(prices.requests) == 8)
    mirror.refresh("sku-29")
    time.sleep(0.3)
    assert leased(mirror.db) == len(prices.requests) == 8
    prices.released.set()
    mirror.converges(prices)


def test_a_claim_that_comes_late_goes_back_unsent(mirror):
    prices, holder = mirror.prices(), mirror.db.connect()
    claim = "select from pg_stat_activity where wait_event_type = 'Lock' and now() - query_start > '1.1 s'"
    with holder.connection.transaction():
        holder.run("lock freshness.queue_agenda")
        worker = mirror.start()
        wait_until(lambda: mirror.db.rows(claim))
    worker.wait_for("4 of its requests go back unsent")
    mirror.converges(prices)
    assert len(prices.requests) == 5 and mirror.problems() == []


def test_an_origin_that_hangs_leaves_room_for_the_others(mirror):
    stuck = mirror.prices(mock=Prices(100))
    stuck.fault = stuck.hang
    other = mirror.prices(mock=Prices(100), name="globex")
    mirror.start("--concurrency=16", "--timeout=1h")
    mirror.converges(other, "globex")
    assert 1 < len(stuck.requests) < 16


def test_request_refresh_wakes_it(mirror):
    """Without the notification, each of these would wait for the next look, a second after the last."""
    prices = mirror.prices()
    mirror.start()
    mirror.converges(prices)
    wait_until(lambda: listens(mirror.db))

    def delay():
        prices.cents["sku-1"] += 1
        asked = time.time()
        mirror.refresh("sku-1")
        mirror.converges(prices)
        return prices.requests[-1].at - asked

    wait_until(lambda: all(delay() < 0.5 for _ in range(5)))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_records_the_open_requests_and_claims_no_more(mirror, ending):
    prices = mirror.prices(mock=Prices(10))
    prices.fault = prices.hang
    worker = mirror.start("--concurrency=4")
    wait_until(lambda: len(prices.requests) == 4)
    worker.process.send_signal(ending)
    worker.wait_for("stopping")
    prices.released.set()
    assert "4 requests: 4 inserted" in worker.ends()
    assert (len(mirror.cents()), len(prices.requests), leased(mirror.db)) == (4, 4, 0)


def test_a_second_signal_stops_it_at_once(mirror):
    prices = mirror.prices()
    prices.fault = prices.hang
    worker = mirror.start("--timeout=1h")
    wait_until(lambda: prices.requests)
    worker.process.terminate()
    worker.wait_for("stopping")
    worker.process.terminate()
    assert "leases run out" in worker.ends(1)


@pytest.mark.parametrize("shape", ["key", "batch", "listing"])
def test_killing_one_loses_nothing(mirror, shape):
    prices = mirror.prices(shape, Prices(50))
    prices.next_faults += [None, prices.hang]
    worker = mirror.start("--timeout=1s")
    wait_until(lambda: not prices.next_faults)
    worker.kill()
    mirror.start()
    mirror.converges(prices)


def test_it_outlasts_the_server_and_keeps_the_answers_that_it_has(tmp_path):
    with running() as cluster, closing(cluster.connect()) as db:
        db.run("create extension pg_freshness")
        with Mirror(db, tmp_path) as mirror:
            prices = mirror.prices()
            prices.fault = prices.hang
            cluster.control("stop")
            worker = mirror.start()
            worker.wait_for("could not start, and will keep trying")
            assert "could not connect" in mirror.start("--once").ends(1)
            cluster.control("start")

            wait_until(lambda: len(prices.requests) == 5)
            cluster.control("stop")
            prices.released.set()
            worker.wait_for("could not record answers")
            cluster.control("start")
            mirror.db = mirror.enter_context(closing(cluster.connect()))
            mirror.converges(prices)
            wait_until(lambda: listens(mirror.db))
            assert len(prices.requests) == 5

            prices.cents["sku-1"] = 7
            mirror.refresh("sku-1")
            mirror.converges(prices)
            assert "able to record answers again" in worker.stop()


def test_an_answer_that_the_database_cannot_take_stops_no_other(mirror):
    prices = mirror.prices(mock=Prices(20))
    mirror.db.run(f"""
        alter database {mirror.db.name} set statement_timeout = '1s';
        create function stall() returns trigger language plpgsql as 'begin perform pg_sleep(60); return new; end';
        create trigger a_stall before insert on offer for each row when (new.sku = 'sku-7') execute function stall()""")
    assert "statement timeout" in mirror.once()
    del prices.cents["sku-7"]
    assert mirror.cents() == prices.cents


def test_rows_that_an_application_has_locked_hold_up_no_other(mirror):
    prices, holder = mirror.prices(mock=Prices(20)), mirror.db.connect()
    mirror.once()
    locked = {sku: prices.cents[sku] for sku in ("sku-1", "sku-2", "sku-3", "sku-4")}
    with holder.connection.transaction():
        holder.run("select from offer where sku = any (%s) for update", list(locked))
        mirror.start("--concurrency=8", "--timeout=1h")
        for _ in range(2):
            prices.cents = {
                sku: cents + (sku not in locked or cents == locked[sku]) for sku, cents in prices.cents.items()
            }
            mirror.refresh(*prices.cents)
            wait_until(lambda: mirror.cents() == prices.cents | locked)
    mirror.converges(prices)
    assert mirror.problems() == []


def test_a_stricter_default_isolation_does_no_harm(mirror):
    prices = mirror.prices(mock=Prices(200), rate=1000)
    mirror.db.run(f"alter database {mirror.db.name} set default_transaction_isolation = 'serializable'")
    logs = [worker.ends() for worker in [mirror.start("--once") for _ in range(3)]]
    assert mirror.cents() == prices.cents and "serialize" not in "".join(logs)


def test_it_runs_maintain(mirror):
    prices = mirror.prices(**BRISK)
    mirror.db.run("select freshness.grant_duty('policy', 'fetcher')")
    assert "maintain is done" in mirror.once("--maintain", "--verbose")
    workers = [mirror.start("--maintain=100ms", "--verbose") for _ in range(2)]
    wait_until(lambda: all(worker.log.count("maintain is done") >= 2 for worker in workers))
    mirror.converges(prices)
    assert mirror.db.value("select planned_at from freshness.sources") is not None
    assert "WARN  maintain" not in "".join(worker.stop() for worker in workers)


def test_it_says_what_its_role_or_its_database_lacks(mirror):
    prices, stranger = mirror.prices(), mirror.db.connect("stranger")
    assert "sources to serve: 1" in mirror.start("--check").ends()
    assert "SELECT freshness.grant_duty('queue', 'stranger')" in mirror.start(database=stranger.dsn).ends(1)
    assert "SELECT freshness.grant_duty('policy', 'fetcher')" in mirror.start("--maintain").ends(1)
    assert "CREATE EXTENSION" in mirror.start(database=f"{mirror.dsn} dbname=template1").ends(1)
    assert '"absent" does not exist' in mirror.start(database=f"{mirror.dsn} dbname=absent").ends(1)
    assert prices.requests == []
