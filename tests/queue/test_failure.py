"""Leases, retries, absence and the breaker."""

import json
from collections import Counter

import pytest

HOUR = 3_600


def answering(status, **more):
    return lambda claimed: {"status": status} | more


def tripped(queue, **settings):
    """A source whose breaker opened at time 0."""
    queue.source(**settings)
    queue.track(10)
    queue.poll(0, answering(503))
    assert queue.down(0)


def test_an_expired_lease_returns_its_item_and_voids_its_ticket(queue):
    queue.source()
    queue.track(1)
    (first,) = queue.claim(0, lease="10 s")
    assert queue.claim(9) == []
    (second,) = queue.claim(10)
    assert not queue.complete(first, 200, 11, etag="old")
    assert queue.complete(second, 200, 12, etag="new")
    before = queue.db.rows("table freshness.queue_item")
    assert not queue.complete(second, 404, 13)
    assert queue.db.rows("table freshness.queue_item") == before
    assert queue.item("etag") == "new"


def test_a_late_answer_counts_if_nobody_has_claimed_the_item_since(queue):
    queue.source()
    queue.track(1)
    assert queue.complete(queue.claim(0, lease="1 s")[0], 200, 30)
    assert queue.claim(30) == []


def test_a_ticket_twice_in_one_batch_counts_once(queue):
    queue.source()
    queue.track(1)
    result = {"ticket": queue.claim(0)[0].ticket, "status": 500}
    assert queue.call("complete_many", json.dumps([result, result, {"ticket": 0}, {"ticket": -(2**63)}])) == [(1,)]
    assert queue.item("failures") == 1


def test_unfinished_leases_come_back_whatever_the_batch_size(queue):
    queue.source()
    queue.track(500)
    claimed = queue.claim(0)
    queue.call("complete_many", json.dumps([{"ticket": row.ticket, "status": 200} for row in claimed[::2]]), at=50)
    again = [row.key for _ in range(40) for row in queue.claim(60, 7)]
    assert sorted(again) == sorted(row.key for row in claimed[1::2])


def test_retries_use_full_jitter_until_the_deadline(queue):
    queue.source(breaker_min_calls=10**6, retry_deadline="20 s")
    queue.track(400)
    queue.poll(0, answering(None))
    waits = queue.db.column("select extract(epoch from due_at - %s)::float8 from freshness.queue", queue.time(0))
    assert 0 < min(waits) < 0.05 and 0.95 < max(waits) <= 1
    tries = Counter(key for at in range(1, 21) for key in queue.poll(at, answering(None)))
    assert min(tries.values()) >= 3 and max(tries.values()) <= 12
    assert queue.claim(100) == []
    assert len(queue.poll(300)) == 400
    assert queue.db.value("select max(failures) from freshness.queue") == 0


@pytest.mark.parametrize("status", [404, 410])
def test_absence_is_cached_for_a_shorter_time(queue, status):
    queue.source(min_interval="12 hours", absence_ttl="10 minutes")
    queue.track(1)
    queue.poll(0, answering(status))
    assert queue.item("absent_until") == 600
    assert queue.claim(500) == []
    assert queue.poll(600) == ["k0"]
    assert queue.item("absent_until") is None
    assert queue.item("due_at") > 11 * HOUR


@pytest.mark.parametrize("status", [None, 400, 401, 403, 408, 429, 500, 503])
def test_a_failure_is_never_absence_nor_a_poll(queue, status):
    queue.source()
    queue.track(1)
    queue.poll(0, answering(status))
    assert (queue.item("absent_until"), queue.item("polled_at")) == (None, None)


def test_absent_items_cannot_crowd_out_the_rest(queue):
    queue.source(requests_per_day=24_000, min_interval="12 hours", absence_ttl="1 minute")
    queue.track(100)
    queue.poll(0, answering(404))
    queue.replan(1)
    queue.poll(60, answering(404))
    assert queue.claim(HOUR) == []


@pytest.mark.parametrize("status", [401, 403])
def test_denial_counts_against_the_source_and_not_the_item(queue, status):
    queue.source()
    queue.track(10)
    queue.poll(0, answering(status))
    assert queue.down(0)
    assert queue.status("last_failure_status") == status
    assert queue.db.value("select max(failures) from freshness.queue") == 0


@pytest.mark.parametrize("answer", [answering(404), answering(400), answering(429, retry_after=1)])
def test_a_supplier_that_answers_is_not_down(queue, answer):
    queue.source()
    queue.track(50)
    queue.poll(0, answer)
    assert not queue.down(0)


def test_the_breaker_trips_on_the_rate_in_a_rolling_window(queue):
    queue.source(breaker_window="1 minute")
    queue.track(1000)
    claimed = queue.claim(0, lease="1 hour")

    def finish(rows, status, at):
        queue.call("complete_many", json.dumps([{"ticket": row.ticket, "status": status} for row in rows]), at=at)

    finish(claimed[:800], 200, 0)
    finish(claimed[800:900], 500, 1)
    assert not queue.down(1), "100 failures in 900 calls"
    finish(claimed[900:909], 500, 100)
    assert not queue.down(100), "too few calls in the window"
    finish(claimed[909:910], 500, 110)
    assert queue.down(110) and not queue.down(109)
    assert (queue.status("breaker"), queue.status("down_since")) == ("open", 110)


def test_it_half_opens_with_one_probe(queue):
    tripped(queue)
    assert (queue.claim(29), queue.acquire(10)) == ([], 20)
    (probe,) = queue.claim(30)
    assert probe.probe and queue.claim(31) == [] and queue.acquire(31) > 0
    assert queue.down(31) and queue.status("breaker") == "half-open"
    queue.complete(probe, None, 32)
    assert queue.claim(60) == [] and queue.status("down_since") == 0
    (probe,) = queue.claim(64)
    queue.complete(probe, 200, 65)
    assert not queue.down(65)
    assert [row.probe for row in queue.claim(400) if row.key != probe.key] == [False] * 9


@pytest.mark.parametrize("settings", [{}, {"probe_key": "health"}])
def test_a_probe_that_never_comes_back_is_replaced(queue, settings):
    tripped(queue, **settings)
    (lost,) = queue.claim(30, lease="30 days")
    (probe,) = queue.claim(330)
    queue.complete(lost, 500, 331)
    assert queue.complete(probe, 200, 332)
    assert not queue.complete(probe, 500, 333)
    assert not queue.down(333)


def test_the_user_may_choose_the_probe(queue):
    tripped(queue, probe_key="health", probe_field_class="descriptive")
    assert queue.claim(30)[0][1:] == ("health", "descriptive", None, None, True)


def test_the_probe_is_a_healthy_item_even_if_none_is_due(queue):
    queue.source(min_interval="12 hours")
    queue.track(["sound"], at=-HOUR)
    queue.poll(-HOUR)
    queue.track(10)
    queue.poll(0, answering(500))
    assert queue.poll(30) == ["sound"]
    assert not queue.down(30)


def test_a_breaker_with_nothing_to_probe_closes(queue):
    tripped(queue)
    queue.db.run("select freshness.untrack('acme', array_agg(key), 'price') from freshness.queue")
    assert queue.claim(30) == [] and not queue.down(30)


def test_upstream_down_is_never_answered_from_an_old_snapshot(queue):
    tripped(queue)
    queue.db.run("""
        create function answers() returns setof boolean language plpgsql as $$ begin
            for turn in 1..2 loop
                return next freshness.upstream_down('acme');
                perform freshness.reset_source('acme');
            end loop;
        end $$""")
    assert queue.db.column("select answers()") == [True, False]


def test_a_supplier_slower_than_the_lease_is_still_heard(queue):
    queue.source()
    queue.track(11)
    late = queue.claim(0)
    assert len(queue.claim(60)) == 11
    assert not queue.complete(late[0], 429, 90, retry_after="3600")
    assert queue.claim(120) == [] and queue.status("paused_until") == 90 + HOUR
    assert not any(queue.complete(late[1], None, 91) for _ in range(25)) and not queue.down(91), "each counts once"
    assert not any(queue.complete(row, None, 91) for row in late)
    assert queue.down(91)


def test_an_old_failure_says_nothing_once_its_item_has_been_answered(queue):
    queue.source()
    queue.track(1)
    (late,) = queue.claim(0)
    queue.poll(60)
    assert not queue.complete(late, 429, 90, retry_after="3600") and queue.status("paused_until") is None


def test_a_reset_lifts_a_pause_from_the_items_too(queue):
    queue.source()
    queue.track(2)
    queue.poll(0, answering(503, retry_after=604800))
    assert queue.claim(HOUR) == []
    queue.call("reset_source", "acme", at=HOUR)
    assert len(queue.claim(HOUR)) == 2


@pytest.mark.parametrize("status", [200, 404, 500, "lost"])
def test_a_call_dated_far_ahead_strands_no_item(queue, status):
    queue.source(max_interval="1 hour")
    queue.track(2)
    queue.claim(1e9) if status == "lost" else queue.poll(1e9, answering(status))
    queue.call("reset_source", "acme", at=10)
    assert queue.replan(10) == 2
    assert sorted(queue.poll(HOUR)) == ["k0", "k1"] and queue.item("polled_at") == HOUR


def test_a_shorter_max_interval_reaches_absent_items(queue):
    queue.source(max_interval="30 days", min_interval="20 days", absence_ttl="20 days")
    queue.track(1)
    queue.poll(0, answering(404))
    queue.source(max_interval="1 hour")
    queue.replan(0)
    assert queue.poll(HOUR) == ["k0"]


def test_a_plan_dated_in_the_past_forgets_nothing(queue):
    queue.source()
    queue.track(1)
    queue.poll(0)
    queue.replan(-1e8)
    assert queue.item("polled_at") == 0
