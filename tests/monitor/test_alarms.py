"""Each of the other alarms is raised, dated and cleared."""

from datetime import timedelta

import pytest
from psycopg.types.json import Jsonb

from tests.cluster import ROOT
from tests.monitor.feeds import GUARD, OFFICE_HOURS, alarms, day, ingest, maintain, offer, play

ACME = "public.offer / acme"


def test_all_is_well_in_an_unused_database(db):
    assert db.rows("table freshness.alarms") == []


def test_every_alarm_is_documented_and_has_subjects_to_mute(db):
    guide, reference = ((ROOT / "docs" / page).read_text() for page in ("monitor.md", "reference/monitor.md"))
    subjects = db.value("select pg_get_viewdef('freshness_internal.alarm_subjects')")
    for alarm, severity, owner in db.rows("select alarm, severity, owner from freshness.alarm_kinds"):
        assert f"| `{alarm}` | {severity}, {owner}" in guide and f"`{alarm}`" in reference
        assert alarm in subjects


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


def test_one_very_late_message_is_no_backlog(offers):
    play(offers, day(0), day(3), "3", step="15 minutes", lag="50 s")
    ingest(offers, offer(99, source_as_of=day(1).isoformat()), day(3, 0, -5))
    assert alarms(offers, day(3)) == {}
    play(offers, day(3), day(3, 1), "3", step="15 minutes", lag="20 minutes")
    assert list(alarms(offers, day(3, 1))) == [("pipeline_lag", ACME)]


def test_a_new_feed_that_is_always_slow_has_no_lag_alarm(offers):
    for hour in range(0, 48, 4):
        play(offers, day(0, hour), day(0, hour + 4), "10", lag="30 minutes")
        maintain(offers, day(0, hour + 4))
    assert offers.column("select alarm from freshness.alarm_history") == []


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


def test_a_short_gap_after_the_first_load_sets_no_timetable(offers):
    for at in day(0, 20), day(1, 2), day(2, 2):
        snapshot(offers, 7, at)
    assert snapshot_alarms(offers, day(3, 1)) == {}


def test_trial_runs_set_no_timetable_for_a_slow_feed(offers):
    for at in day(0, 14), day(0, 15), day(0, 16), day(1, 10), day(13, 6), day(43, 6):
        snapshot(offers, 7, at)
    assert snapshot_alarms(offers, day(72)) == {}
    assert list(snapshot_alarms(offers, day(90))) == ["snapshot_overdue"]


def test_a_broken_guard(offers):
    offers.run("alter table offer disable trigger user")
    assert list(alarms(offers)) == [("broken_guard", "public.offer")]
    offers.run(GUARD)
    assert alarms(offers) == {}


def test_maintain_not_running(offers):
    problems = "select problem from freshness.alarms_at(now() + %s) where alarm = 'maintenance'"
    assert offers.column(problems, timedelta(0)) == ["maintain has never run."]
    maintain(offers)
    assert offers.column(problems, timedelta(hours=1)) == []
    assert offers.column(problems, timedelta(hours=2, minutes=57)) == ["maintain last ran 3 h ago."]


def test_a_retired_supplier_can_be_forgotten_with_its_snapshots(offers):
    for today in range(4):
        snapshot(offers, 7, day(today, 2))
    snapshot(offers, 0, day(4, 2))
    maintain(offers, day(6))
    assert set(snapshot_alarms(offers, day(6))) == {"snapshot_overdue", "snapshot_refused"}
    assert offers.value("select freshness.forget_feed('offer', 'acme')")
    assert alarms(offers, day(6)) == alarms(offers, offers.value("select now() + '2 days'")) == {}
    snapshot(offers, 0, day(7))
    assert snapshot_alarms(offers, day(7)) == {"snapshot_refused": day(7)}


def test_pruning_ends_no_snapshot_alarm(offers):
    offers.run("select freshness.set_retention('snapshots', '14 days')")
    for today in range(4):
        snapshot(offers, 7, day(today, 2))
    snapshot(offers, 0, day(4, 2))
    maintain(offers, day(6))
    maintain(offers, day(30))
    assert set(snapshot_alarms(offers, day(30))) == {"snapshot_overdue", "snapshot_refused"}


def test_an_alarm_that_stays_open_keeps_its_baseline_and_no_more(offers):
    play(offers, day(0), day(8), "10", step="6 hours")
    play(offers, day(8), day(200), "10", step="6 hours", lag="-5 minutes")
    maintain(offers, day(8, 1))
    offers.run(
        "select freshness.set_retention('feeds', '42 days'), freshness_internal.prune('feeds', %s, 1000)", day(200)
    )
    assert offers.value("select count(*) from freshness.feed_slot") == 4 * 8 + 1 + 4 * 42
    assert alarms(offers, day(199, 18))["clamps", ACME] == day(8)


def test_reads_that_were_always_over_budget_do_not_become_usual(db):
    for today in range(4):
        for hour in (0, 12):
            log_reads(db, day(today, hour), day(today, hour + 12), 100)
            maintain(db, day(today, hour + 12))
    assert alarms(db, day(4)) == {("budget_violations", "price for quote"): day(0)}


def test_one_sources_violations_are_not_diluted_by_the_others(offers):
    ingest(offers, [offer(1)], day(0))
    ingest(offers, [offer(1, supplier="bolt")], day(3))
    offers.run(
        """select freshness.note_read(o, 'price', 'listing', at => %s, sample => 1)
           from offer o, generate_series(1, case supplier when 'acme' then 20 else 1000 end)""",
        day(3),
    )
    found = [subject for alarm, subject in alarms(offers, day(3)) if alarm == "budget_violations"]
    assert found == ["acme / price for listing"]
