"""Feeds that come in loads, and stalls between rare runs of maintain."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.monitor.feeds import alarms, day, ingest, maintain, offer, play

SILENCE = ("silence", "public.offer / acme")
EPISODES = "select since, raised_at, cleared_at from freshness.alarm_history where alarm = 'silence' order by 1"


def first_of(month):
    return datetime(2023 + month // 12, month % 12 + 1, 1, 6, tzinfo=UTC)


def load(db, at):
    play(db, at, at + timedelta(minutes=40), "20", step="15 minutes")


@pytest.mark.parametrize(("months", "loads", "within"), [(1, 3, 8), (1, 7, 6), (3, 3, 14)])
def test_a_slow_feed_is_silent_only_once_it_misses_a_load(offers, months, loads, within):
    offers.run("select freshness.set_retention('feeds', '42 days')")
    for number in range(loads):
        load(offers, first_of(months * number))
        maintain(offers, first_of(months * number) + timedelta(days=4))
        maintain(offers, first_of(months * (number + 1)) - timedelta(minutes=1))
    assert offers.rows(EPISODES) == []
    due = first_of(months * loads)
    assert offers.value("select state from freshness.feed_health_at(%s)", due) == "alive"
    assert alarms(offers, due + timedelta(days=within)) == {SILENCE: due}

    # By the second time, every load is far older than the retention.
    for days in (within, 200):
        maintain(offers, due + timedelta(days=days))
        problem = offers.value("select problem from freshness.alarms_at(%s)", due + timedelta(days=days))
        assert problem.startswith(f"The load that was due at {due:%F %H:%M} UTC is missing. Loads come every")
    load(offers, due + timedelta(days=201))
    assert alarms(offers, due + timedelta(days=201, hours=1)) == {}


def test_a_last_change_outlasts_its_slot(offers):
    load(offers, first_of(0))
    maintain(offers, first_of(0) + timedelta(days=95))
    assert offers.value("select count(*) from freshness.feed_slot") == 0
    last_change = offers.value("select last_change from freshness.feed_health_at(%s)", first_of(4))
    assert last_change == first_of(0) + timedelta(minutes=30)


@pytest.mark.parametrize(("rows", "problem"), [(5, None), (50, "Loads have come since 2023-06-01 06:00 UTC, and")])
def test_a_load_that_changes_nothing_is_not_missing(offers, rows, problem):
    for month in range(7):
        ingest(offers, [offer(sku, month, units=min(month, 4)) for sku in range(rows)], first_of(month))
    problems = "select left(problem, 47) from freshness.alarms_at(%s) where alarm = 'silence'"
    for _ in range(2):
        assert offers.column(problems, first_of(6) + timedelta(days=20)) == ([problem] if problem else [])
        maintain(offers, first_of(6) + timedelta(days=20))
    assert SILENCE in alarms(offers, first_of(7) + timedelta(days=10))


def test_a_feed_that_is_polled_daily_and_changes_monthly_still_misses_its_change(offers):
    for days in range(165):
        at = first_of(0) + timedelta(days=days)
        ingest(offers, offer(1, days, units=min(at.month, 5)), at)
    assert alarms(offers, at)[SILENCE] == first_of(5)


def test_a_small_load_on_business_days_rests_at_weekends(offers):
    play(offers, day(0, 6), day(19), "case when extract(isodow from at) < 6 then 3 else 0 end", step="1 day")
    states = """
        select distinct state from generate_series(%s::timestamptz, %s, '5 hours') at, freshness.feed_health_at(at)"""
    assert "silent" not in offers.column(states, day(0, 6), day(21, 7))
    assert alarms(offers, day(21, 9)) == {SILENCE: day(21, 6)}


@pytest.mark.parametrize("hours", [6, 24])
def test_a_stall_that_is_over_by_the_next_maintain_is_still_recorded(offers, hours):
    play(offers, day(0), day(30, 1), "40")
    maintain(offers, day(30))
    play(offers, day(30, 4), day(32), "40")
    for hour in range(hours, 49, hours):
        maintain(offers, day(30, hour))
    ((since, raised_at, cleared_at),) = offers.rows(EPISODES)
    assert since == day(30, 1) < raised_at <= day(30, 3) and day(30, 4) <= cleared_at <= day(30, 5)


def test_a_late_write_into_a_packed_week_is_counted_once(offers):
    play(offers, day(0), day(10), "2")
    maintain(offers, day(10))
    play(offers, day(1), day(1, 1), "5")
    changes = "select sum(changes) from freshness.feed_rhythm(%s, '10 days')"
    for _ in range(2):
        assert offers.value(changes, day(10)) == 2 * 240 + 5
        maintain(offers, day(10))


def test_a_condition_on_the_source_judges_that_feed_alone(offers):
    for supplier in ("acme", "bolt", "crux"):
        play(offers, day(0), day(1), "2", supplier=supplier)
    plan = offers.column("explain (analyze, costs off, timing off) table freshness.feed_health")
    assert any("watched_health" in line and "loops=3" in line for line in plan)
    plan = offers.column("""
        explain (analyze, costs off, timing off)
        select * from freshness.feed_health where target = 'offer'::regclass and source = 'bolt'""")
    assert any("watched_health" in line and "loops=1" in line for line in plan)
