"""mute_alarm hides what it is told to, and says when it names nothing."""

import pytest
from psycopg.types.json import Jsonb

from tests.monitor.feeds import alarms, day, ingest, maintain, offer, play

ACME = "public.offer / acme"


def test_a_subject_from_the_history_mutes_its_alarm(offers):
    play(offers, day(0), day(0, 2), "60", lag="-5 minutes")
    maintain(offers, day(0, 2))
    assert list(alarms(offers, day(0, 2))) == [("clamps", ACME)]
    offers.run("select freshness.mute_alarm(alarm, subject) from freshness.alarm_history")
    assert alarms(offers, day(0, 2)) == {}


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


@pytest.mark.parametrize(
    ("alarm", "right", "wrong"),
    [
        ("silence", ACME, "offer / acme"),
        ("clamps", ACME, "public.offer"),
        ("snapshot_overdue", ACME, "public.offer / Acme"),
        ("only_304s", "bolt", "acme"),
        ("only_304s", ACME, "public.offer / bolt"),
        ("workers_stopped", "bolt", ACME),
        ("open_gap", "deltas", "bolt"),
        ("broken_guard", "public.offer", "offer"),
        ("budget_violations", "price for quote", "price"),
        ("loss", f"{ACME} / price", ACME),
        ("drift", f"{ACME} / price, hot", f"{ACME} / price"),
        ("maintenance", "maintain", "maintenance"),
    ],
)
def test_a_mute_ahead_of_its_alarm_warns_only_of_a_subject_that_names_nothing(offers, alarm, right, wrong):
    ingest(offers, offer(1))
    offers.run("select freshness.record_audit('offer', %s)", Jsonb(offer(1, _audit={"stratum": "hot"})))
    offers.run("""select freshness.set_source('bolt', 1), freshness.note_sequence('deltas', 1),
                         freshness.log_read('price', 'quote', '1 min', '1 h', 1)""")
    offers.run("select freshness.mute_alarm(%s, %s), freshness.mute_alarm(%s)", alarm, right, alarm)
    assert offers.notices == []
    offers.run("select freshness.mute_alarm(%s, %s)", alarm, wrong)
    assert offers.notices == [f'alarm "{alarm}" has no subject "{wrong}"']
    assert dict(offers.rows("select subject, known from freshness.muted_alarms")) == {
        right: True,
        None: True,
        wrong: False,
    }
    for subject in (None, wrong):
        offers.run("select freshness.mute_alarm(%s, %s, now())", alarm, subject)
    assert len(offers.notices) == 1


def test_a_mute_for_a_feed_to_come_takes_hold_and_a_rename_shows(offers):
    offers.run("select freshness.mute_alarm('clamps', %s)", ACME)
    play(offers, day(0), day(0, 2), "60", lag="-5 minutes")
    assert alarms(offers, day(0, 2)) == {}
    assert offers.value("select known from freshness.muted_alarms")
    offers.run("alter table offer rename to deal")
    watcher = offers.connect("watcher")
    offers.run("select freshness.grant_duty('monitor', 'watcher')")
    assert watcher.value("select known from freshness.muted_alarms") is False


def test_an_empty_subject_does_not_mute_every_subject(db):
    assert "NULL" in db.fails("22023", "select freshness.mute_alarm('silence', '')").message_hint


def test_unmuting_one_subject_warns_if_all_are_muted(db):
    db.run("select freshness.set_source('acme', 1), freshness.mute_alarm('allowance')")
    db.run("select freshness.mute_alarm('allowance', 'acme', now())")
    assert db.notices == ['alarm "allowance" stays muted for "acme"']
