"""The token bucket, the daily quota and Retry-After."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

DAY = 86_400


def test_acquire_takes_all_or_nothing(queue):
    queue.source(2, burst=5)
    assert queue.acquire(0, cost=4) == 0
    assert queue.acquire(0, cost=3) == 1
    assert queue.acquire(0) == 0
    assert queue.acquire(1.5, cost=3) == 0


def test_claims_and_acquire_share_one_bucket_with_costs(queue):
    queue.source(1, burst=10, costs='{"stock": 3}')
    queue.track(10, "stock")
    assert queue.acquire(0, cost=2) == 0
    assert len(queue.claim(0)) == 2
    assert queue.acquire(0, cost=3) == 1


def test_times_out_of_order_mint_no_tokens(queue):
    queue.source(2, burst=5)
    queue.track(500, at=-1000)
    draws = random.Random(1)
    times = [0] + [draws.uniform(0, 20) for _ in range(200)]
    granted = sum(len(queue.claim(at, 3)) if n % 2 else queue.acquire(at) == 0 for n, at in enumerate(times))
    assert 5 < granted <= 5 + 2 * max(times)


def test_declaring_a_source_again_mints_no_tokens(queue):
    queue.source(1, burst=2)
    assert queue.acquire(0, cost=2) == 0
    queue.source(1, burst=3)
    assert queue.acquire(0) == 1


def test_concurrent_workers_share_the_bucket_and_never_an_item(queue):
    queue.source(1e-6, burst=300)
    queue.track(200)
    queue.track(200, "stock")

    def work(db):
        worker = type(queue)(db)
        return [(row.key, row.field_class) for _ in range(20) for row in worker.claim(0, 4)]

    with ThreadPoolExecutor(6) as pool:
        claimed = sum(pool.map(work, [queue.db.connect() for _ in range(6)]), [])
    assert len(claimed) == len(set(claimed)) == 300


def test_a_rolled_back_claim_takes_nothing(queue):
    queue.source(1)
    queue.track(1)
    with queue.db.connection.transaction(force_rollback=True):
        assert len(queue.claim(0)) == 1
    assert len(queue.claim(0)) == 1


def test_the_quota_ends_at_local_midnight(queue):
    queue.source(100, requests_per_day=10, time_zone="Asia/Tokyo")
    queue.track(30)
    assert len(queue.claim(0, lease="3 days")) == 10
    assert queue.acquire(3600) == 14 * 3600
    assert queue.claim(15 * 3600 - 1) == []
    assert len(queue.claim(15 * 3600)) == 10
    assert queue.acquire(0) > 0, "going back a day opens no quota"


def test_the_day_of_a_clock_change_has_23_hours(queue):
    queue.source(100, requests_per_day=1, time_zone="Europe/Oslo")
    midnight = 83 * DAY - 3600  # 29 March 2026
    assert [queue.acquire(midnight), queue.acquire(midnight)] == [0, 23 * 3600]


def test_claims_leave_the_reserve_to_acquire(queue):
    queue.source(10, requests_per_day=20, reserve=0.2)
    queue.track(100)
    assert len(queue.claim(0)) == 8
    assert queue.acquire(0, cost=2) == 0
    assert sum(len(queue.claim(at)) for at in range(1, 10)) == 8
    assert queue.acquire(10, cost=2) == 0


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    "header", ["120", "Mon, 05 Jan 2026 00:02:00 GMT", "Monday, 05-Jan-26 00:02:00 GMT", "Mon Jan  5 00:02:00 2026"]
)
def test_retry_after_pauses_the_whole_source(queue, status, header):
    queue.source()
    queue.track(3)
    first, second = queue.claim(0, 2)
    queue.complete(first, status, 0, retry_after=header)
    queue.complete(second, status, 1, retry_after="5")
    assert queue.claim(119) == []
    assert queue.acquire(100) == 20
    assert len(queue.claim(122)) == 3


def test_a_429_with_no_usable_retry_after_empties_the_bucket(queue):
    queue.source(1, burst=10)
    queue.track(1)
    queue.complete(queue.claim(0)[0], 429, 0, retry_after="soon")
    assert queue.acquire(0) == 1


def test_reset_recovers_from_a_call_dated_far_ahead(queue):
    queue.source(1)
    assert queue.acquire(1000 * DAY) == 0
    assert queue.acquire(10) > 999 * DAY
    queue.call("reset_source", "acme", at=10)
    assert [queue.acquire(10), queue.acquire(11)] == [1, 0]


def test_a_bucket_of_one_request_keeps_its_reserve_by_time(queue):
    queue.source(1, reserve=0.5)
    queue.track(500)
    assert sum(len(queue.claim(at)) for at in range(100)) == 50
    assert queue.acquire(99.5) == 0 and queue.acquire(99.5) > 0


def test_callers_that_waited_for_the_gate_are_not_all_let_through(queue):
    queue.db.run("select freshness.set_source('acme', 10, burst => 1)")
    queue.db.run("begin; select freshness.acquire('acme')")
    others = [queue.db.connect() for _ in range(5)]
    ask = "select clock_timestamp() from freshness.acquire('acme') wait where wait = '0'"
    with ThreadPoolExecutor(5) as pool:
        asked = []
        for other in others:
            queue.db.run("select pg_sleep(0.11)")
            asked.append(pool.submit(other.column, ask))
        released = queue.db.value("select clock_timestamp()")
        queue.db.run("commit")
        granted = [time for future in asked for time in future.result()]
    assert 1 <= len(granted) <= 1 + 10 * (max(granted) - released).total_seconds()
