"""Each of the other alarms is raised, dated and cleared."""

from datetime import timedelta

import pytest
from psycopg.types.json import Jsonb

from tests.monitor.feeds import OFFICE_HOURS, alarms, day, ingest, maintain, offer, play

ACME = "public.offer / acme"


def test_all_is_well_in_an_unused_database(db):
    assert db.rows("table freshness.alarms") == []


def test_stale_writes_alarm_unless_they_come_every_week(offers):
    play(offers, day(0), day(16, 2), "20")
    replay = [offer(sku) for sku in range(1, 21)]
    for at in (day(0, 3), day(7, 3), day(14, 3), day(15, 12)):
        ingest(offers, replay, at)
    maintain(offers, day(14))
    assert alarms(offers, day(14, 3, 5)) == {}
    assert alarms(offers, day(15, 12, 5)) == {("stale_writes", ACME): day(15, 12)}
    assert alarms(offers, day(15, 14)) == {}


@pytest.mark.parametrize(("alarm", "lag"), [("pipeline_lag", "20 minutes"), ("clamps", "-5 minutes")])
def test_a_rise_does_not_become_its_own_baseline(offers, alarm, lag):
    play(offers, day(0), day(8), "10", lag="50 s")
    assert alarms(offers, day(8)) == {}
    for today in range(8, 24):
        play(offers, day(today), day(today + 1), "10", lag=lag)
        maintain(offers, day(today + 1))
    assert alarms(offers, day(24)) == {(alarm, ACME): day(8)}
    play(offers, day(24), day(24, 2), "10", lag="50 s")
    maintain(offers, day(24, 2))
    assert offers.rows("select alarm, since, cleared_at from freshness.alarm_history") == [(alarm, day(8), day(24, 2))]


def test_a_new_feed_that_is_always_slow_has_no_lag_alarm(offers):
    for hour in range(0, 48, 4):
        play(offers, day(0, hour), day(0, hour + 4), "10", lag="30 minutes")
        maintain(offers, day(0, hour + 4))
    assert offers.column("select alarm from freshness.alarm_history") == []


def test_a_subject_from_the_history_mutes_its_alarm(offers):
    play(offers, day(0), day(0, 2), "60", lag="-5 minutes")
    maintain(offers, day(0, 2))
    assert list(alarms(offers, day(0, 2))) == [("clamps", ACME)]
    offers.run("select freshness.mute_alarm(alarm, subject) from freshness.alarm_history")
    assert alarms(offers, day(0, 2)) == {}


def test_nothing_but_304s_for_a_day_alarms_except_on_a_usual_weekend(offers):
    ingest(offers, [offer(0)], day(0))
    play(offers, day(0), day(15), OFFICE_HOURS)
    offers.run(
        "select count(*) from generate_series(%s::timestamptz, %s, '1 hour') at, freshness.confirm('offer', %s, at)",
        *(day(7), day(16), Jsonb([offer(0)])),
    )
    assert alarms(offers, day(13, 23)) == {}
    assert alarms(offers, day(16))[("only_304s", ACME)] == day(14, 16)


def log_reads(db, since, until, over):
    db.run(
        """select freshness.log_read('Price', 'quote', case when n <= %s then interval '2 h' else
            '1 min' end, '1 h', 1, at)
           from generate_series(%s::timestamptz, %s::timestamptz - interval '1 s', '1 hour') at,
               generate_series(1, 100) n""",
        *(over, since, until),
    )


def test_budget_violations_are_judged_against_their_own_history(db):
    log_reads(db, day(0), day(3), 10)
    maintain(db, day(3))
    assert alarms(db, day(3)) == {}
    log_reads(db, day(3), day(3, 2), 60)
    assert alarms(db, day(3, 2)) == {("budget_violations", "price for quote"): day(3)}
    log_reads(db, day(3, 2), day(3, 4), 10)
    assert alarms(db, day(3, 4)) == {}


def test_a_gap_alarms_until_it_is_filled(db):
    db.run("select freshness.note_sequence('deltas', n, %s) from unnest('{1,3}'::bigint[]) n", day(0))
    assert alarms(db, day(0)) == {}
    assert alarms(db, day(0, 0, 5)) == {("open_gap", "deltas"): day(0)}
    db.run("select freshness.note_sequence('deltas', 2, %s)", day(0, 0, 6))
    assert alarms(db, day(0, 0, 7)) == {}


def snapshot(db, rows, at):
    db.run(f"""
        drop table if exists staging;
        create table staging as select 'acme' as supplier, sku, 10 as price, {at.day} as units,
            {at.timestamp():.0f} as source_version
        from generate_series(1, {rows}) sku""")
    db.run("select freshness.promote_snapshot('offer', 'staging', %s, 'acme', at => %s)", at, at)


def snapshot_alarms(db, at):
    return {alarm: since for (alarm, _), since in alarms(db, at).items() if "snapshot" in alarm}


def test_round_and_refused_snapshots(offers):
    for today, rows, expected in [
        (0, 1013, {}),
        (1, 1000, {"round_snapshot": day(1)}),
        (2, 1017, {}),
        (3, 700, {"snapshot_refused": day(3)}),
        (3.25, 0, {"snapshot_refused": day(3)}),
        (4, 1017, {}),
    ]:
        snapshot(offers, rows, day(today))
        assert snapshot_alarms(offers, day(today)) == expected


def test_a_snapshot_is_overdue_unless_it_never_comes_at_weekends(offers):
    for today in (0, 1, 2, 3, 4, 7, 8, 9, 10, 11):
        snapshot(offers, 7, day(today, 2))
    assert snapshot_alarms(offers, day(14, 3)) == {}
    assert list(snapshot_alarms(offers, day(14, 12))) == ["snapshot_overdue"]
    assert list(snapshot_alarms(offers, day(90))) == ["snapshot_overdue"]
    snapshot(offers, 7, day(14, 13))
    assert snapshot_alarms(offers, day(14, 14)) == {}


def test_a_broken_guard(offers):
    offers.run("alter table offer disable trigger user")
    assert list(alarms(offers)) == [("broken_guard", "public.offer")]
    offers.run("alter table offer enable trigger user")
    assert alarms(offers) == {}


def test_maintain_not_running(offers):
    problems = "select problem from freshness.alarms_at(now() + %s) where alarm = 'maintenance'"
    assert offers.column(problems, timedelta(0)) == ["maintain has never run."]
    maintain(offers)
    assert offers.column(problems, timedelta(hours=1)) == []
    assert offers.column(problems, timedelta(hours=2, minutes=57)) == ["maintain last ran 3 h ago."]


def test_a_muted_alarm_comes_back(db):
    db.run(
        "select freshness.note_sequence(s, n, %s) from unnest('{a,b}'::text[]) s, unnest('{1,3}'::bigint[]) n", day(0)
    )
    db.run("select freshness.mute_alarm('OPEN_GAP', 'a', %s)", day(2))
    assert list(alarms(db, day(1))) == [("open_gap", "b")]
    assert len(alarms(db, day(3))) == 2
    db.run("select freshness.mute_alarm('open_gap')")
    assert alarms(db) == {}
    assert db.column("select subject from freshness.muted_alarms") == [None]
    assert "silence" in db.fails("22023", "select freshness.mute_alarm('quiet')").message_hint
