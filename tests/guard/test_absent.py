"""What a missing column means: an error, its default, or that it has not changed."""

import itertools
import json
import random

import pytest

from tests.guard.offers import dumps, t

TABLE = """
    create table item (id int primary key, cents int, currency text, units int not null default 0, v bigint not null,
      source_as_of timestamptz, observed_at timestamptz not null default now(), valid_until timestamptz,
      tombstoned boolean not null default false, class_versions jsonb)
"""
GUARD = """select freshness.guard('item', version => 'v', absent => %s,
                                 fields => '{"price": ["cents", "currency"], "availability": ["units"]}')"""
WHOLE = {"cents": 100, "currency": "EUR", "units": 7}


def guard(db, absent):
    db.run(TABLE)
    db.run(GUARD, absent)
    return db


@pytest.fixture
def patches(db):
    return guard(db, "keep")


def ingest(db, v, at=1000, look=None, **row):
    sql = "select outcome from freshness.ingest('item', %s, %s, %s)"
    return db.value(sql, dumps({"id": 1, "v": v} | row), look, t(at))


def upsert(db, v, at=1000, **row):
    row = {"id": 1, "v": v, "observed_at": t(at)} | row
    assign = ", ".join(f"{name} = excluded.{name}" for name in row if name != "id")
    marks = ", ".join(["%s"] * len(row))
    db.run(
        f"insert into item ({', '.join(row)}) values ({marks}) on conflict (id) do update set {assign}", *row.values()
    )


def stored(db, key=1):
    return next(iter(db.rows("select cents, currency, units, v from item where id = %s and not tombstoned", key)), None)


def ages(db, key=1):
    sql = """select (freshness.assess_row(i, 'price', 'listing', at => %s)).as_of,
                    (freshness.assess_row(i, 'availability', 'listing', at => %s)).as_of from item i where id = %s"""
    return db.row(sql, t(1000), t(1000), key)


def test_by_default_a_missing_column_fails_unless_nothing_is_lost(db):
    guard(db, None)
    missing = "select freshness.ingest('item', %s)"
    assert '"cents" is missing' in db.fails("22004", missing, '{"id": 1, "v": 1, "currency": null}').message_primary
    assert [ingest(db, 1, cents=1, currency=None), ingest(db, 2, cents=2)] == ["inserted", "updated"]
    ingest(db, 3, **WHOLE)
    error = db.fails("22004", missing, '{"id": 1, "v": 4, "cents": 1, "currency": "EUR", "qty": 7}')
    assert error.message_primary == 'row 1: column "units" is missing' and "absent =>" in error.message_hint
    assert ingest(db, 5, tombstoned=True) == "deleted" and ingest(db, 6, cents=1, currency="X") == "revived"
    assert stored(db) == (1, "X", 0, 6)


def test_a_source_may_leave_out_zeros_and_nulls(db):
    guard(db, "Default")
    assert [ingest(db, 1, **WHOLE), ingest(db, 2, cents=5)] == ["inserted", "updated"]
    assert stored(db) == (5, None, 0, 2)


def test_the_arguments_are_checked(db):
    db.run(TABLE.replace(", class_versions jsonb", ""))
    assert "error, default, keep" in db.fails("22023", GUARD, "patch").message_hint
    assert "class_versions jsonb" in db.fails("42703", GUARD, "keep").message_hint
    db.run("alter table item add class_versions jsonb")
    db.run(GUARD, "keep")
    assert db.value("select absent from freshness.guards") == "keep"
    assert "absent => 'keep'" in db.fails("55000", GUARD, None).message_hint


@pytest.mark.parametrize("write", [ingest, upsert])
def test_each_class_has_its_own_version_and_age(patches, write):
    write(patches, 3, at=30, cents=120)
    reason = "select (freshness.assess_row(i, 'availability', 'listing', at => %s)).reason from item i"
    assert ages(patches) == (t(30), None) and patches.value(reason, t(30)) == "never-observed"
    write(patches, 2, at=40, units=0)
    write(patches, 1, at=50, **WHOLE)
    assert stored(patches) == (120, "EUR", 0, 3) and ages(patches) == (t(30), t(40))
    write(patches, 4, at=60, units=5)
    assert ages(patches) == (t(30), t(60))
    assert patches.value("select freshness.label_row(i, at => %s) from item i", t(60)) == "30 minutes ago"
    logged = "select field_class, new_value, version, observed_at, previous_as_of from freshness.change_log order by 4"
    assert patches.rows(logged) == [
        ("price", {"cents": 120, "currency": "EUR"}, "1", t(50), t(30)),
        ("availability", {"units": 5}, "4", t(60), t(40)),
    ]


@pytest.mark.parametrize("write", [ingest, upsert])
def test_patches_and_deletes_converge_in_every_order(patches, write):
    rng, key = random.Random(5), itertools.count(1)
    for _ in range(6):
        writes, truth = [], None
        for v in 1, 2, 9, 10:
            sent = {
                name: rng.choice([None, v]) if name == "cents" else v
                for name in rng.sample([*WHOLE], rng.randint(1, 2))
            }
            sent = (
                {"tombstoned": True}
                if rng.random() < 0.25
                else sent | ({"currency": str(v)} if "currency" in sent else {})
            )
            writes.append((v, sent | {"source_as_of": t(v)}))
            truth = None if "tombstoned" in sent else (truth or {"cents": None, "currency": None, "units": 0}) | sent
        ends = set()
        for order in itertools.permutations(writes):
            number = next(key)
            for v, sent in [*order, rng.choice(order)]:
                write(patches, v, id=number, **sent)
            ends.add((stored(patches, number), truth and ages(patches, number)))
        assert len(ends) == 1 and ends.pop()[0] == (truth and (*truth.values(), 10)), writes


def test_rows_that_are_older_than_the_patches_were_written_whole(db):
    guard(db, "error")
    ingest(db, 5, at=10, **WHOLE)
    db.run(GUARD, "keep")
    assert [ingest(db, 4, units=1), ingest(db, 6, at=20, units=2)] == ["stale", "updated"]
    assert stored(db) == (100, "EUR", 2, 6) and ages(db) == (t(10), t(20))


def test_an_update_is_a_patch_and_cannot_forge_class_versions(patches):
    ingest(patches, 1, at=10, **WHOLE)
    for change in "cents = 1, v = 3", "units = 0, v = 2, class_versions = '{}'", "cents = 2, v = 2":
        assert patches.run(f"update item set {change}, observed_at = %s", t(20)) == 1
    patches.run("update item set class_versions = null")
    assert stored(patches) == (1, "EUR", 0, 3) and ingest(patches, 2, currency="NOK") == "updated"


def test_a_patch_need_not_bring_a_required_column(patches):
    patches.run("alter table item alter cents set not null")
    ingest(patches, 1, **WHOLE)
    ingest(patches, 2, units=1)
    upsert(patches, 3, currency="NOK")
    assert stored(patches) == (100, "NOK", 1, 3)


def test_confirm_vouches_for_the_classes_at_that_version(patches):
    ingest(patches, 1, at=10, **WHOLE)
    ingest(patches, 2, at=20, units=1)
    sql = "select outcome from freshness.confirm('item', %s, %s)"
    outcomes = [patches.value(sql, json.dumps({"id": 1, "v": v}), t(at)) for v, at in [(2, 30), (3, 40), (2, 25)]]
    assert outcomes == ["confirmed", "mismatch", "duplicate"] and ages(patches) == (t(10), t(30))
    assert patches.value(sql, '{"id": 1, "v": 1}', t(50)) == "confirmed" and ages(patches) == (t(50), t(30))


def test_a_snapshot_of_one_class_leaves_the_other(patches):
    ingest(patches, 1, at=10, **WHOLE)
    ingest(patches, 1, at=10, id=2, **WHOLE)
    patches.run("create temp table stock as select 1 as id, 7 as units, 1 as v")
    promoted = patches.rows("select * from freshness.promote_snapshot('item', 'stock', %s, at => %s)", t(50), t(60))
    assert dict(promoted) == {"confirmed": 1, "deleted": 1}
    assert stored(patches) == (100, "EUR", 7, 1) and ages(patches) == (t(10), t(50))


def test_an_expiry_outlives_a_patch_that_does_not_mention_it(patches):
    ingest(patches, 1, valid_until=t(5), **WHOLE)
    ingest(patches, 2, units=1)
    assert patches.value("select valid_until from item") == t(5)
    ingest(patches, 3, valid_until=None)
    assert patches.value("select valid_until from item") is None


def test_a_tie_disputes_its_own_class(patches):
    ingest(patches, 1, cents=1)
    assert [ingest(patches, 1, units=1), ingest(patches, 1, units=2)] == ["updated", "updated"]
    sql = """select class from item i, unnest('{price,availability}'::text[]) class
             where (freshness.assess_row(i, class, 'listing', at => %s)).reason = 'disputed'"""
    ingest(patches, 2, cents=2)
    assert patches.column(sql, t(1000)) == ["availability"]
    assert ingest(patches, 1, look=True, units=2) == "confirmed" and patches.column(sql, t(1000)) == []


def test_a_repair_that_lowers_the_version_lowers_the_classes(patches):
    ingest(patches, 10**15, **WHOLE)
    patches.run("begin; set local freshness.repair = 'a test message'; update item set v = 1; commit")
    assert ingest(patches, 2, units=1) == "updated" and stored(patches) == (100, "EUR", 1, 2)
