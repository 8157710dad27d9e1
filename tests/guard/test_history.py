"""row_history."""

import pytest

from tests.guard.offers import GUARD, TABLE, confirm, delete, dumps, ingest, put, t

KEY = dumps({"supplier": "a", "sku": "k"})
NOW = "now"


def prices(db, during=None):
    """Each span of the price, and each rejected write: value, since, until, outcome and version."""
    sql = """select value -> 'price', since, until, is_current, outcome, version
             from freshness.row_history('offer', %s, %s) where field_class is distinct from 'availability'"""
    return [
        (value, since, NOW if holds else until, *rest)
        for value, since, until, holds, *rest in db.rows(sql, KEY, during)
    ]


def repair(db, sql):
    db.run(f"begin; set local freshness.repair = 'by hand'; {sql}; commit")


@pytest.fixture
def lived(offers):
    for minute, write in enumerate([put(1, 10), put(2, 20, dated=9), put(2, 21, dated=1), delete(3), put(4, 40)]):
        ingest(offers, write, at=10 * minute)
    return offers


def test_values_have_their_spans_and_rejected_writes_their_times(lived):
    assert prices(lived) == [
        (10, t(0), t(10), "inserted", "1"),
        (20, t(10), t(30), "updated", "2"),
        (21, t(20), t(20), "conflict", "2"),
        (None, t(30), t(40), "deleted", "3"),
        (40, t(40), NOW, "revived", "4"),
    ]
    assert [row[0] for row in prices(lived, f"[{t(10)},{t(10)}]")] == [20]
    assert [row[0] for row in prices(lived, f"[{t(15)},{t(30)})")] == [20, 21]
    assert prices(lived, f"(,{t(0)})") == prices(lived, "empty") == []


def test_spans_do_not_overlap_when_a_higher_version_was_observed_earlier(offers):
    for version, minute in (1, 1), (2, 5), (3, 3), (4, 4):
        ingest(offers, put(version, version), at=minute)
    assert [row[:3] for row in prices(offers)] == [(1, t(1), t(5)), (2, t(5), t(5)), (3, t(5), t(5)), (4, t(5), NOW)]


def test_only_recorded_ages_are_given(lived):
    confirm(lived, 4, 50)
    confirm(lived, 4, 60)
    ages = """select source, source_as_of, last_as_of from freshness.row_history('offer', %s)
              where field_class = 'price' and value is not null"""
    assert lived.rows(ages, KEY) == [("a", None, t(0)), ("a", t(9), t(9)), ("a", None, t(60))]


def test_a_start_that_is_not_in_the_log_is_null(db):
    db.run(f"{TABLE}; insert into offer values ('a', 'k', 5, 1, null, 1, null, '{t(0)}'); {GUARD}")
    assert prices(db) == [(5, None, NOW, None, "1")]
    ingest(db, put(2, 6), at=10)
    ingest(db, put(3, 7), at=100)
    assert prices(db)[0] == (5, None, t(10), None, None)
    db.run("select freshness_internal.prune_changes(%s, 100)", t(50))
    assert prices(db) == [(6, None, t(100), None, None), (7, t(100), NOW, "updated", "3")]


def test_a_value_that_came_past_the_guard_is_not_dated_back(offers):
    ingest(offers, put(1, 10), at=0)
    repair(offers, "update offer set price = 11")
    replaced, (value, since, *rest) = prices(offers)
    assert replaced == (None, t(0), since, "inserted", "1")
    assert (value, *rest) == (11, NOW, "repaired", "1") and since > t(1000)
    assert offers.rows("table freshness.change_log") == []
    offers.run("set session_replication_role = replica; update offer set price = 12; reset all")
    assert prices(offers) == [(12, None, NOW, None, "1"), replaced, (11, since, None, "repaired", "1")]
    repair(offers, "delete from offer")
    assert prices(offers) == []


def test_a_time_without_a_log_is_not_claimed(offers):
    ingest(offers, put(1, 10), at=0)
    offers.run(GUARD.replace("fields", "log_changes => false, fields"))
    ingest(offers, put(2, 20), at=10)
    assert prices(offers) == [(20, None, NOW, None, "2")]
    offers.run(GUARD)
    assert prices(offers) == [(20, None, NOW, None, "2")]


def test_a_class_of_patches_begins_when_it_is_first_sent(db):
    db.run(f"{TABLE}; alter table offer add class_versions jsonb, alter price drop not null")
    db.run(GUARD.replace("fields", "absent => 'keep', fields"))
    ingest(db, {"supplier": "a", "sku": "k", "units": 1, "source_version": 1}, at=0)
    assert prices(db) == []
    ingest(db, {"supplier": "a", "sku": "k", "price": 5, "source_version": 2}, at=10)
    assert prices(db) == [(5, t(10), NOW, "inserted", "2")]


def test_it_shows_nothing_past_privileges_policies_or_a_handover(lived):
    tenant = lived.connect("tenant")
    tenant.fails("42501", "select freshness.row_history('offer', %s)", KEY)
    lived.run("""grant select on offer to tenant; alter table offer enable row level security;
                 create policy own on offer using (note = 'mine')""")
    assert prices(tenant) == []
    lived.run("update offer set note = 'mine'")
    assert prices(tenant) == [(40, None, NOW, None, "4")]
    ingest(lived, put(5, 50), at=60)
    assert prices(tenant) == [(40, None, t(60), None, None), (50, t(60), NOW, "updated", "5")]


@pytest.mark.parametrize(("key", "sqlstate"), [('{"sku": "k"}', "22023"), ("[1]", "22023"), (None, "22004")])
def test_a_bad_key_is_refused(offers, key, sqlstate):
    assert offers.fails(sqlstate, "select freshness.row_history('offer', %s)", key).message_hint


def test_a_first_sighting_comes_first_among_imported_entries_of_one_time(offers):
    ingest(offers, put(2, 2), at=5)
    offers.run("truncate freshness.recent_write, freshness.log_block")
    entry = "insert into freshness.change_entry select guard_id, %s, null, null, false, %s, 'a', %s, %s, %s, %s, %s"
    for rest in (
        ("updated", KEY, "price", '{"price": 1}', '{"price": 2}', "2"),
        ("inserted", KEY, None, None, None, "1"),
    ):
        offers.run(f"{entry} from freshness.guards", t(5), *rest)
    assert [(value, outcome) for value, _, _, outcome, _ in prices(offers)] == [(1, "inserted"), (2, "updated")]
