"""The change log, who may read and write it, and stream sequences."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import wait_until
from tests.guard.offers import GUARD, TABLE, delete, dumps, ingest, put, snapshot, stage, state, stats, t


def test_the_log_grows_only_on_change(offers):
    ingest(
        offers,
        put(1, dated=1),
        put(2, dated=2),
        put(2, dated=3),
        put(3, 150, dated=4),
        put(1, 5),
        delete(4, dated=5),
        at=9,
    )
    log = (
        "select source, field_class, outcome, old_value, new_value, "
        "previous_as_of, source_as_of, observed_at, look from freshness.change_log"
    )
    assert offers.rows(f"{log} order by source_as_of, field_class") == [
        ("a", "price", "updated", {"price": 100}, {"price": 150}, t(3), t(4), t(9), False),
        ("a", "availability", "deleted", {"units": 1}, None, t(4), t(5), t(9), False),
        ("a", "price", "deleted", {"price": 150}, None, t(4), t(5), t(9), False),
    ]
    assert offers.value("select count(*) from offer o join freshness.change_log l on l.key = freshness.row_key(o)") == 3


def test_the_log_can_be_off(db):
    db.run(f"{TABLE}; {GUARD.replace('source_column', 'log_changes => false, source_column')}")
    ingest(db, put(1), put(2, 5))
    assert db.value("select count(token) from freshness.recent_write") == 0 and stats(db) == {
        "inserted": 1,
        "updated": 1,
    }


def test_counting_blocks_no_other_writer(offers):
    other = offers.connect()
    ingest(offers, put(5), put(5, sku="b"))
    with offers.connection.transaction():
        ingest(offers, put(1))
        other.run("set lock_timeout = '5s'")
        ingest(other, put(1, sku="b"))
    assert stats(offers)["stale"] == 2


def test_plain_privileges_are_enough_and_are_needed(offers):
    writer, deleter, stranger = offers.connect("writer"), offers.connect("deleter"), offers.connect("stranger")
    offers.run("grant select, insert, update on offer to writer; grant delete on offer to deleter")
    assert ingest(writer, put(1), put(2, 5), delete(1, sku="x")) == ["inserted", "updated", "deleted"]
    assert snapshot(writer, [put(2, 5)], 1000) == {"duplicate": 1}
    deleter.run("delete from offer")
    assert state(offers)[:2] == (2, None)
    for function in "ingest", "confirm":
        stranger.fails("42501", f"select freshness.{function}('offer', %s)", dumps(delete(9, sku="y")))
    stage(stranger, [])
    stranger.fails("42501", "select freshness.promote_snapshot('offer', 'staging', now(), 'z')")
    for call in (
        "guard('offer')",
        "unguard('offer')",
        "purge_tombstones('offer', '0')",
        "note_sequence('s', 1)",
    ):
        writer.fails("42501", f"select freshness.{call}")
    writer.fails("42501", "select freshness_internal.forget_guard(1)")
    writer.fails("42501", "select * from freshness.change_entry")
    for view in "change_log", "write_stats", "snapshot_log":
        assert writer.rows(f"select from freshness.{view}") and not stranger.rows(f"select from freshness.{view}")
    offers.run("grant select (supplier, sku, units) on offer to stranger")
    assert stranger.rows("select from freshness.change_log") == []


@pytest.fixture
def tenant(offers):
    tenant = offers.connect("tenant")
    offers.run("""grant all on offer to tenant; alter table offer enable row level security;
                  create policy own on offer using (supplier = 'a')""")
    for supplier in "ab":
        ingest(offers, *[row | {"supplier": supplier} for row in (put(1), put(2, 5), put(2, 6))], at=1)
    return tenant


def test_row_level_security_covers_the_record(tenant):
    for view in "change_log", "rejected_writes":
        assert tenant.column(f"select distinct source from freshness.{view}") == ["a"]
    assert tenant.rows("select from freshness.write_stats") == []


def test_row_level_security_covers_what_the_guard_takes_for_itself(offers, tenant):
    assert ingest(tenant, delete(9, sku="x"), put(9, observed_at="2141-01-01Z")) == ["deleted", "future"]
    for row in delete(9, sku="x"), delete(9), put(9, observed_at="2141-01-01Z"):
        tenant.fails("42501", "select freshness.ingest('offer', %s)", dumps(row | {"supplier": "b"}))
    tenant.fails("42501", "select freshness.confirm('offer', %s)", dumps(put(1, sku="none", supplier="b")))
    assert snapshot(tenant, [put(2, 6)], 10) == {"confirmed": 1}
    tenant.run("truncate staging")
    for source in "b", "unused":
        tenant.fails("42501", "select freshness.promote_snapshot('offer', 'staging', now(), %s)", source)
    tenant.run("delete from offer")
    assert offers.column("select supplier from offer where tombstoned") == ["a"]


def test_a_copied_trigger_opens_no_records(offers):
    ingest(offers, put(1), put(2, 5))
    copier = offers.connect("copier")
    offers.run("create schema mine authorization copier")
    trigger = copier.value(
        "select pg_get_triggerdef(oid) from pg_trigger where tgfoid = 'freshness.guard_row'::regproc"
    )
    copier.run(f"set search_path = mine; {TABLE}; {trigger.replace('public.offer', 'mine.offer')}")
    copier.fails("55000", "select freshness.ingest('offer', %s)", dumps(delete(9, sku="x")))
    assert copier.rows("select from freshness.change_log") == []
    assert "copied" in offers.column("select problem from freshness.check_guards()")[0]
    copier.run(GUARD)
    assert ingest(copier, put(1)) == ["inserted"] and copier.rows("select from freshness.change_log") == []


def test_gaps_are_ranges_and_late_arrivals_close_them(db):
    def note(*numbers):
        return [db.value("select freshness.note_sequence('s', %s)", number) for number in numbers]

    gaps = "select first_missing, last_missing from freshness.stream_gaps order by 1"
    assert note(10, 11, 10**12, 11, 20, 20, 8) == ["next", "next", "gap", "duplicate", "late", "duplicate", "late"]
    assert db.rows(gaps) == [(9, 9), (12, 19), (21, 10**12 - 1)]
    assert note(2**63 - 1, -(2**63)) == ["gap", "late"]
    db.run("select freshness.forget_stream('s')")
    numbers = random.Random(1).sample(range(60), 60)
    assert "duplicate" not in note(*numbers) and db.rows(gaps) == []
    assert set(note(*numbers)) == {"duplicate"}


def test_a_stream_noted_often_in_one_transaction_follows_its_savepoints(db):
    def note(first, last, stream="s"):
        sql = "select freshness.note_sequence(%s, n) from generate_series(%s::bigint, %s) n"
        return set(db.column(sql, stream, first, last))

    db.run("begin")
    assert note(1, 3000) == note(1, 5, "other") == {"next"}
    db.run("savepoint a")
    assert note(3001, 6000) == {"next"}
    db.run("rollback to a")
    assert note(3001, 3001) == {"next"} and note(3000, 3001) == {"duplicate"}
    db.run("truncate freshness.stream")
    assert note(7, 8) == {"next"}
    db.run("select freshness.forget_stream('s')")
    assert note(7, 8) == {"next"} and note(10, 10) == {"gap"}
    db.run("commit")
    assert db.rows("select stream, first_missing, high_water from freshness.stream_gaps") == [("s", 9, 10)]
    db.fails("54000", "select freshness.note_sequence(repeat('x', 2001), 1)")


def test_an_insert_that_loses_a_race_to_a_tombstone_is_counted_once(offers):
    inserter = offers.connect()
    slow = """insert into offer (supplier, sku, price, source_version, observed_at)
              select 'a', sku, 1, 1, now() from (values ('other', 0), ('k', 1)) v (sku, n)
              where n = 0 or pg_advisory_xact_lock(1) is not null"""
    offers.run("select pg_advisory_lock(1)")
    with ThreadPoolExecutor(1) as pool:
        inserted = pool.submit(inserter.run, slow)
        wait_until(lambda: offers.rows("select from pg_locks where locktype = 'advisory' and not granted"))
        ingest(offers, delete(3))
        offers.run("select pg_advisory_unlock(1)")
        inserted.result()
    assert state(offers)[:2] == (3, None)
    assert stats(offers) == {"inserted": 1, "deleted": 1, "stale": 1}
