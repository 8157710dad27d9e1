"""Times, blanks and keys as sources really send them."""

import csv
import io
import json
from contextlib import closing
from datetime import UTC, date, datetime

import pytest

from tests.guard.offers import delete, ingest, put, snapshot, state, t

INGEST = "select outcome from freshness.ingest('t', %s)"
BOOKS = "source_version bigint not null, observed_at timestamptz not null default now(), tombstoned boolean"
INSTANT = datetime(2024, 8, 26, 5, 43, 35, tzinfo=UTC)


@pytest.mark.parametrize("given", [1724651015, "1724651015", 1724651015.0, "2024-08-26T05:43:35Z"])
def test_ten_digits_are_unix_seconds(db, given):
    db.run(f"create table t (id int primary key, a timestamptz, b timestamp, c date, {BOOKS})")
    db.run("select freshness.guard('t'); set timezone = 'Asia/Tokyo'")
    db.run(INGEST, json.dumps({"id": 1, "a": given, "b": given, "c": given, "source_version": 1}))
    db.run(f"create temp table s as select 2 as id, {given!r} as a, null as b, 20240826 as c, 1 as source_version")
    db.run("select freshness.ingest_table('t', 's')")
    day = date(2024, 8, 26)
    assert db.rows("select a, b, c from t order by id") == [
        (INSTANT, INSTANT.replace(tzinfo=None), day),
        (INSTANT, None, day),
    ]


@pytest.mark.parametrize("given", [1724651015000, "1724651015000", "2026101408", 1e300])
def test_a_number_that_may_be_something_else_is_refused(offers, given):
    error = offers.fails("22008", "select freshness.ingest('offer', %s)", json.dumps(put(1) | {"source_as_of": given}))
    assert 'column "source_as_of"' in error.message_primary and "ISO 8601" in error.message_hint


def test_an_absurd_time_does_not_refresh_a_row(offers):
    ingest(offers, put(1, dated=1), at=1)
    offers.run("update offer set source_version = 2, source_as_of = '1724651015', observed_at = now()")
    offers.run("update offer set source_as_of = 'infinity', observed_at = now()")
    assert state(offers) == (1, 100, t(1))
    assert offers.column("select outcome from freshness.rejected_writes") == ["future"] * 2


def test_a_snapshot_cannot_be_dated_in_the_real_future(offers):
    assert snapshot(offers, [put(1)], 1) == {"inserted": 1}
    offers.fails(
        "22023", "select freshness.promote_snapshot('offer', 'staging', '2172-01-01', 'a', at => '2172-01-01')"
    )


def test_timestamp_columns_are_read_in_the_guards_zone(db):
    db.run("""create table t (id int primary key, price int, updated_at timestamp not null,
                observed_at timestamp not null, valid_until timestamp, deleted_at timestamp);
              set timezone = 'America/Lima'""")
    guard = "select freshness.guard('t', 'updated_at', tombstone => 'deleted_at', time_zone => %s)"
    assert "time_zone" in db.fails("42804", guard, None).message_hint
    db.fails("22023", guard, "Mars/Olympus")
    db.run(guard, "Asia/Tokyo")
    times = ["2024-08-26T07:43:35+02:00", "2024-08-26 14:43:35", 1724651015]
    db.run(INGEST, json.dumps([{"id": n, "price": 1, "updated_at": time} for n, time in enumerate(times)]))
    assert db.column("select distinct updated_at::text from t") == ["2024-08-26 14:43:35"]
    db.run("update t set valid_until = now() at time zone 'Asia/Tokyo' - interval '1 s' where id = 1")
    db.run("delete from t where id = 2")
    reasons = "select (freshness.assess_row(t, 'price', 'quote')).reason, freshness.label_row(t) from t order by id"
    assert (
        db.rows(reasons)[:2] == [(None, "just now"), ("expired", "just now")] and db.rows(reasons)[2][0] == "tombstoned"
    )
    assert db.value("select now() at time zone 'Asia/Tokyo' - deleted_at between '0' and '1 min' from t where id = 2")
    assert db.value("select count(*) from freshness.audit_sample('t', 9)") == 2
    assert db.value("select freshness.purge_tombstones('t', '0')") == 1
    assert db.rows("select * from freshness.maintain() where problem is not null") == []


@pytest.mark.parametrize("blank", ["", " ", None])
def test_a_blank_key_is_refused(offers, blank):
    error = offers.fails("22004", "select freshness.ingest('offer', %s)", json.dumps([put(1), put(1, sku=blank)]))
    assert error.message_primary.startswith('row 2: column "sku" is')


def test_an_empty_cell_is_the_same_through_a_csv_reader_and_through_copy(db):
    file = 'id,name,title,n,extra,source_version\n1,,,,,1\n2,"","","","",1\n'
    db.run(f"create table t (id int primary key, name text, title text not null, n int, extra jsonb, {BOOKS})")
    db.run("select freshness.guard('t')")
    db.run("create table s (id text, name text, title text, n text, extra text, source_version text)")
    db.psql(f"copy s from stdin (format csv, header match);\n{file}\\.\n")
    db.run(INGEST, json.dumps(list(csv.DictReader(io.StringIO(file)))))
    assert db.rows("select name, title, n, extra is null from t") == [(None, "", None, True)] * 2
    assert db.rows("select * from freshness.ingest_table('t', 's')") == [("duplicate", 2)]


def test_a_key_that_just_fits_its_index_can_be_deleted_stamped_and_purged(db):
    db.run(f"create table t (url text primary key, price int not null, {BOOKS}); select freshness.guard('t')")
    url = db.value("select string_agg(md5(n::text), '') from generate_series(1, 84) n")
    row = json.dumps({"url": url, "price": 1, "source_version": 2})
    db.run(INGEST, row)
    db.run("delete from t; create temp table s (like t)")
    for _ in range(2):
        db.run("select freshness.promote_snapshot('t', 's', now())")
    assert db.value("select freshness.purge_tombstones('t', '0')") == 1
    assert db.column(INGEST, row) == ["conflict"]


def test_a_long_key_that_an_earlier_release_stored_in_full_still_blocks(offers):
    ingest(offers, delete(5))
    sku = "x" * 2100
    offers.run("update freshness.tombstone set key = %s", json.dumps(["a", sku], separators=(",", ":")))
    assert ingest(offers, put(4, sku=sku), delete(6, sku=sku), put(7, sku=sku)) == ["stale", "deleted", "revived"]
    assert offers.rows("table freshness.tombstone") == []


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "WIN1252"])
@pytest.mark.parametrize("repair", ["", "bad bytes"])
def test_a_value_that_is_not_utf8_can_be_replaced(db, encoding, repair):
    name = f"{db.name}_bytes"
    db.run(f"create database {name} template template0 encoding '{encoding}'")
    with closing(db.cluster.connect(name)) as other:
        other.run(f"""create extension pg_freshness; create table t (id int primary key, name text, {BOOKS});
                      insert into t values (1, e'caf\\x81', 1), (2, e'caf\\x81', 1); select freshness.guard('t');
                      set freshness.repair = '{repair}'""")
        assert other.column(INGEST, '{"id": 1, "name": "cafe", "source_version": 2}') == ["updated"]
        other.run("update t set name = 'cafe', source_version = 2 where id = 2")
        assert other.column("select name from t") == ["cafe"] * 2
    db.run(f"drop database {name} with (force)")


HANDOVERS = [
    "delete from t; select freshness.purge_tombstones('t', '0'); insert into t values (1, 'second', 3, 3)",
    "delete from t; commit; insert into t values (1, 'second', 3, 3)",
    "update t set tenant = 'second', price = 3, source_version = 3",
]


@pytest.mark.parametrize("handover", HANDOVERS)
@pytest.mark.parametrize("arguments", ["", ", source_column => 'tenant'"])
@pytest.mark.parametrize("policies_come_later", [False, True])
def test_a_key_that_changes_hands_does_not_show_its_past(db, handover, arguments, policies_come_later):
    second = db.connect("second")
    db.run(f"""create table t (id int primary key, tenant text, price int, {BOOKS});
               select freshness.guard('t'{arguments});
               alter table t enable row level security; create policy own on t using (tenant = current_user);
               grant all on t to second; insert into t values (1, 'first', 111, 1)""")
    if policies_come_later:
        db.run("alter table t disable row level security")
    db.run("update t set price = 222, source_version = 2; update t set price = 333, source_version = 2")
    db.run(handover)
    db.run("alter table t enable row level security")
    second.run("update t set price = 4, source_version = 4")
    assert second.rows("select old_value, new_value from freshness.change_log where version = '4'") == [
        ({"price": 3}, {"price": 4})
    ]
    seen = second.column(
        "select l::text from freshness.change_log l union all select r::text from freshness.rejected_writes r"
    )
    assert not [
        entry for entry in seen if any(f": {price}}}" in entry or f": {price}," in entry for price in (111, 222, 333))
    ]


def test_a_handover_stays_hidden_if_its_column_is_renamed_before_there_are_policies(db):
    second = db.connect("second")
    db.run(f"create table t (id int primary key, owner text, price int, {BOOKS}); select freshness.guard('t')")
    db.run("insert into t values (1, 'first', 111, 1)")
    for version, change in enumerate(["price = 222", "owner = 'second', price = 3", "price = 4"], 2):
        db.run(f"update t set {change}, source_version = {version}")
    db.run("""alter table t rename owner to tenant; select freshness.guard('t'); grant select on t to second;
              alter table t enable row level security; create policy own on t using (tenant = current_user)""")
    assert second.rows("select old_value, new_value from freshness.change_log") == [({"price": 3}, {"price": 4})]
