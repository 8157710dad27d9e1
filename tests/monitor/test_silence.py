"""silence(), and the alarm that is built on it."""

from datetime import timedelta

import pytest

from tests.monitor.feeds import GUARD, OFFICE_HOURS, TABLE, alarms, day, ingest, maintain, offer, play

SILENCE = ("silence", "public.offer / acme")
BUSY_DAYS = "case when extract(hour from at) between 6 and 16 then 12 else 1 end"


@pytest.mark.parametrize(
    ("seen", "history", "silent"),
    [
        (11, [4000, 4100, 3900, 4050], True),
        (3700, [4000, 4100, 3900, 4050], False),
        (11, [4000] * 21 + [11] * 7, True),
        (None, [4000, None, 4100], True),
        (0, [0, 2, 0, 1], False),
        (0, [], False),
        (0, None, False),
        (0, [2**63 - 1], True),
    ],
)
def test_silence(shared_db, seen, history, silent):
    assert shared_db.value("select silent from freshness.silence(%s, %s::bigint[])", seen, history) is silent


def test_the_floor_is_the_lowest_count_that_passes(shared_db):
    query = "select * from freshness.silence(%s, '{900, 1000, 1100}', %s)"
    expected, floor, _ = shared_db.row(query, 0, None)
    assert expected == 1000
    assert [shared_db.row(query, seen, None)[2] for seen in (floor - 1, floor)] == [True, False]
    assert shared_db.row(query, 0, 0.9)[1] > floor
    shared_db.fails("22023", query, -1, None)
    shared_db.fails("22023", query, 0, 1)


@pytest.mark.parametrize("maintained", [True, False])
def test_a_wholly_dead_feed_alarms_though_it_has_no_rows(offers, maintained):
    play(offers, day(0), day(15), "60")
    play(offers, day(0), day(16), "60", supplier="bolt")
    assert alarms(offers, day(15)) == {}
    if maintained:
        maintain(offers, day(15, 2))
    assert alarms(offers, day(15, 2)) == {SILENCE: day(15)}
    if maintained:
        maintain(offers, day(200))
    assert day(14, 23) <= alarms(offers, day(200))[SILENCE] <= day(15)


def test_a_feed_that_never_wrote_alarms(db):
    db.run(
        TABLE
        + "insert into offer values ('ghost', 1, 1, 1, 1, null, now()), ('acme', 1, 1, 1, 1, null, now());"
        + GUARD
    )
    later = db.value("select now()") + timedelta(hours=25)
    assert alarms(db) == {}
    assert list(alarms(db, later)) == [("silence", "public.offer")]
    ingest(db, offer(2))
    maintain(db)
    assert list(alarms(db, later)) == [("silence", "public.offer / ghost")]


@pytest.mark.parametrize(("maintained", "days"), [(True, 38), (False, 8)])
def test_a_drop_from_4000_to_11_is_still_alarming_a_week_later(offers, maintained, days):
    play(offers, day(19 if maintained else 0), day(28), "1000", step="6 hours")
    for today in range(28, 28 + days):
        play(offers, day(today), day(today + 1), "11", step="1 day")
        if maintained:
            maintain(offers, day(today + 1))
        assert list(alarms(offers, day(today + 1))) == [SILENCE]
    assert alarms(offers, day(28 + days))[SILENCE] == day(28) or not maintained
    play(offers, day(28 + days), day(29 + days), "1000", step="6 hours")
    assert alarms(offers, day(29 + days)) == {}


def test_quiet_nights_and_weekends_wake_nobody_but_a_quiet_monday_does(offers):
    play(offers, day(0), day(21), OFFICE_HOURS)
    maintain(offers, day(21))
    states = """
        select distinct state from generate_series(%s::timestamptz, %s, '50 minutes') at,
            freshness.feed_health_at(at)"""
    assert set(offers.column(states, day(0), day(21, 9))) == {"learning", "quiet", "alive"}
    assert alarms(offers, day(21, 11)) == {SILENCE: day(21, 9)}


def test_a_feed_that_changed_for_good_can_be_forgotten(offers):
    play(offers, day(0), day(15), "60")
    play(offers, day(15), day(16), "1")
    play(offers, day(0), day(18), "1", supplier="bolt")
    maintain(offers, day(16))
    assert list(alarms(offers, day(16))) == [SILENCE]
    assert offers.row("select freshness.forget_feed('offer', 'acme'), freshness.forget_feed('offer', 'nobody')") == (
        True,
        False,
    )
    play(offers, day(16), day(18), "1")
    assert alarms(offers, day(18)) == {}


def test_feed_health_and_rhythm_are_the_same_before_and_after_a_roll_up(offers):
    play(offers, day(0), day(9), "30", lag="20 s")
    health = "select source, state, last_change, changes, usual_changes, lag from freshness.feed_health_at(%s)"
    rhythm = "select hour, changes, usual from freshness.feed_rhythm(%s, '2 hours')"
    for _ in range(2):
        assert offers.rows(health, day(9)) == [("acme", "alive", day(8, 23), 720, 720, timedelta(seconds=20))]
        assert offers.rows(rhythm, day(9)) == [(day(8, 22), 30, 30), (day(8, 23), 30, 30)]
        maintain(offers, day(9))


def test_a_stall_is_one_alarm_through_the_quiet_nights(offers):
    play(offers, day(0), day(30, 4), BUSY_DAYS)
    for quarter in range(4 * 48):
        maintain(offers, day(30, 4, 15 * quarter))
    assert offers.rows("select cleared_at from freshness.alarm_history where alarm = 'silence'") == [(None,)]


def episodes(db):
    return db.rows("select since, cleared_at from freshness.alarm_history where alarm = 'silence' order by raised_at")


@pytest.mark.parametrize("hours", [1, 6, 24])
def test_a_stall_in_a_feeds_first_week_is_one_alarm_at_any_schedule(offers, hours):
    play(offers, day(0), day(2, 4), BUSY_DAYS)
    for hour in range(2, 9 * 24, hours):
        maintain(offers, day(2, 4 + hour))
    assert [cleared_at for _, cleared_at in episodes(offers)] == [None]
    play(offers, day(11, 6), day(12, 6), BUSY_DAYS)
    assert alarms(offers, day(12, 6)) == {}


@pytest.mark.parametrize("hours", [1, 6])
def test_a_stall_that_ends_just_before_a_weekend_does_not_alarm_again(offers, hours):
    play(offers, day(0), day(28), OFFICE_HOURS)
    maintain(offers, day(28, 12))
    maintain(offers, day(32, 15))
    play(offers, day(32, 16), day(32, 17), "100")
    for hour in range(16, 72, hours):
        maintain(offers, day(32, hour, 5))
    ((_, cleared_at),) = episodes(offers)
    assert cleared_at == day(32, 16, 5)


def test_a_stall_that_shows_between_two_maintains_holds_through_the_night(offers):
    play(offers, day(0), day(30, 15), OFFICE_HOURS, step="15 minutes")
    maintain(offers, day(30, 15, 30))
    for hour in range(16, 36):
        if hour % 6 == 3:
            maintain(offers, day(30, hour, 30))
        assert SILENCE in alarms(offers, day(30, hour, 30)), hour
    assert episodes(offers) == [(day(30, 15), None)]


def test_changes_from_before_an_alarm_do_not_end_it(offers):
    """The stall is dated from a slow morning, so it holds the last burst."""
    play(offers, day(0), day(30, 6), "case when extract(hour from at) between 6 and 16 then 60 else 2 end")
    play(offers, day(30, 6), day(30, 14), "case extract(hour from at) when 13 then 60 else 6 end")
    for hour in range(16, 40, 3):
        maintain(offers, day(30, hour))
    assert episodes(offers) == [(day(30, 6), None)]
