"""next_poll, jitter, backoff and priority."""

import json
from datetime import timedelta

import pytest

MORNINGS = json.dumps({"v1": {"time_zone": "Europe/Oslo", "weights": [60 if hour == 9 else 1 for hour in range(24)]}})
POLLS = """
    with recursive poll (at) as (
        select '2026-03-01 00:00Z'::timestamptz
        union all select freshness.next_poll(at, %s / 86400.0, %s / 86400.0, %s) from poll where at < '2026-06-09')
    select extract(hour from at at time zone 'Europe/Oslo')::int from poll offset 1
"""


def test_next_poll_without_a_profile(shared_db):
    gap = "select (freshness.next_poll('2026-01-01', %s) - '2026-01-01')::text"
    assert shared_db.value(gap, 1 / 600) == "00:10:00"
    assert shared_db.value(gap, float("inf")) == "00:00:00"
    assert shared_db.value(gap, None) is None
    assert shared_db.value("select freshness.next_poll(now(), 0, 1, %s) = 'infinity'", MORNINGS)
    assert shared_db.value("select freshness.next_poll('-infinity', 1, 1, %s) = '-infinity'", MORNINGS)


def test_next_poll_follows_the_busy_hour_across_a_clock_change(shared_db):
    assert shared_db.column(POLLS, 1, 0.5, MORNINGS).count(10) >= 95


@pytest.mark.parametrize("per_day", [0.4, 2.5, 10, 100])
@pytest.mark.parametrize("rate", [None, 3])
def test_next_poll_keeps_to_the_refresh_rate(shared_db, per_day, rate):
    assert len(shared_db.column(POLLS, per_day, rate, MORNINGS)) / 100 == pytest.approx(per_day, rel=0.12)


@pytest.mark.parametrize(
    ("call", "low", "high"),
    [
        ("jitter('100 s')", 85, 115),
        ("jitter('100 s', 1)", 0, 200),
        ("backoff(0)", 0, 0.5),
        ("backoff(3)", 0, 4),
        ("backoff(2147483647, null, null)", 0, 60),
    ],
)
def test_draws_fill_their_range(shared_db, call, low, high):
    shared_db.run("select setseed(0.5)")
    draws = [
        span / timedelta(seconds=1)
        for span in shared_db.column(f"select freshness.{call} from generate_series(1, 2000)")
    ]
    margin = (high - low) / 50
    assert low <= min(draws) < low + margin and high - margin < max(draws) <= high
    assert sum(draws) / len(draws) == pytest.approx((low + high) / 2, abs=margin)


def test_priority(shared_db):
    priority = "select freshness.priority(%s, 0.5, %s, %s)"
    assert shared_db.value(priority, 8, "30 min", "20 min") == 6
    assert shared_db.value(priority, 8, "1 s", "0") == float("inf")
    assert shared_db.value(priority, 0, "1 s", "0") == shared_db.value(priority, 8, "-1 s", "1 s") == 0
