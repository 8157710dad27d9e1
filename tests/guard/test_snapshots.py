"""promote_snapshot."""

import random

import pytest

from tests.guard.offers import GUARD, TABLE, delete, dumps, ingest, put, snapshot, stage, state, t, upsert

CATALOGUE = [put(5, sku=f"sku-{n}") for n in range(6000)]


def live(db):
    return db.value("select count(*) from offer where not tombstoned")


@pytest.mark.parametrize(
    ("rows", "as_of", "cause"),
    [
        ([], 20, "tombstone 6000 of 6000"),
        (CATALOGUE[:4200], 20, "tombstone 1800 of 6000"),
        ([row | {"sku": row["sku"].upper()} for row in CATALOGUE], 20, "tombstone 6000 of 6000"),
        (CATALOGUE + [put(1, sku=f"new-{n}") for n in range(301)], 20, "from 6000 to 6301"),
        ([row | {"source_version": 1} for row in CATALOGUE], 20, "backwards"),
        (CATALOGUE, 9, "older than the last"),
    ],
    ids=["empty", "short", "other case", "long", "reset", "old"],
)
def test_a_doubtful_snapshot_is_refused_whole(offers, rows, as_of, cause):
    assert snapshot(offers, CATALOGUE, 10, 0.05) == {"inserted": 6000}
    assert snapshot(offers, rows, as_of, 0.05) == {"refused": len(rows)}
    assert offers.row("select count(*), bool_or(tombstoned), max(source_as_of) from offer") == (6000, False, t(10))
    assert cause in offers.notices[-1]
    assert cause in offers.value("select refusal from freshness.snapshot_log where refusal is not null")


def test_one_row_may_always_go_and_other_sources_are_untouched(offers):
    ingest(offers, put(1), put(1, sku="b"), put(1, supplier="z"), at=1)
    assert snapshot(offers, [put(1, sku="b")], 10, 0.0) == {"deleted": 1, "confirmed": 1}
    assert offers.rows("select supplier, sku from offer where not tombstoned order by 1") == [("a", "b"), ("z", "k")]


def test_a_dry_run_reports_and_changes_nothing(offers):
    ingest(offers, put(1), at=1)
    assert snapshot(offers, [put(1, sku="b")], 10, dry_run=True) == {"deleted": 1, "inserted": 1}
    assert offers.column("select sku from offer where not tombstoned") == ["k"]
    assert offers.rows("select * from freshness.snapshot_log") == []
    assert ingest(offers, put(1, dated=5, sku="c")) == ["inserted"]


def test_a_key_created_after_the_snapshot_was_taken_lives(offers):
    ingest(offers, put(1, dated=11))
    snapshot(offers, [], 10)
    assert live(offers) == 1


@pytest.mark.parametrize("dated", [None, 1])
@pytest.mark.parametrize("purge", [False, True])
def test_an_item_that_misses_one_snapshot_lives_again(offers, dated, purge):
    snapshot(offers, [put(5, dated=dated)], 10)
    assert snapshot(offers, [], 20) == {"deleted": 1} and state(offers) == (5, None, t(20))
    if purge:
        offers.run("select freshness.purge_tombstones('offer', '0')")
    assert snapshot(offers, [put(5, dated=dated)], 30) == {"revived": 1}
    assert ingest(offers, delete(5, dated=25)) == ["conflict"] and live(offers) == 1


@pytest.mark.parametrize("write", [ingest, upsert])
def test_a_late_write_for_a_key_that_the_snapshot_lacked_is_a_tombstone(offers, write):
    ingest(offers, put(1, dated=1), put(1, dated=1, sku="held"))
    snapshot(offers, [put(1, dated=1, sku="held")], 10)
    for sku in "k", "unseen", "held":
        write(offers, put(2, 7, dated=5, sku=sku))
    assert [state(offers, sku) for sku in ("k", "unseen", "held")] == [(2, None, t(10)), (2, None, t(10)), (2, 7, t(5))]
    write(offers, put(3, dated=11))
    assert state(offers) == (3, 100, t(11))


def test_a_snapshot_rewrites_no_tombstone_and_still_speaks_for_it(offers):
    ingest(offers, put(1), at=1)
    snapshot(offers, [], 10)
    place = offers.value("select ctid::text from offer")
    assert snapshot(offers, [], 20) == {} and offers.value("select ctid::text from offer") == place
    assert ingest(offers, put(1, 7, dated=15), put(2, dated=16)) == ["conflict", "deleted"]
    assert ingest(offers, put(2, dated=21)) == ["revived"]


@pytest.mark.parametrize("purge", [False, True])
def test_a_snapshot_does_not_speak_for_a_tombstone_whose_key_it_held(offers, purge):
    ingest(offers, put(1, dated=1), delete(5, dated=2))
    snapshot(offers, [], 5)
    if purge:
        offers.run("select freshness.purge_tombstones('offer', '0')")
    for as_of in 10, 20:
        assert snapshot(offers, [put(3), put(3)], as_of) == {"stale": 2}
    assert ingest(offers, put(6, dated=4), put(7, dated=6)) == ["deleted", "revived"]


def test_a_dry_run_needs_no_write_at_all(offers):
    snapshot(offers, CATALOGUE, 10)
    offers.run("delete from offer where sku = 'sku-1'")
    stage(offers, [*CATALOGUE[:-2], put(6, 1, sku="sku-2"), put(1, sku="new")])
    offers.run("begin read only")
    sql = "select * from freshness.promote_snapshot('offer', 'staging', now(), 'a', dry_run => true)"
    assert dict(offers.rows(sql)) == {"confirmed": 5997, "deleted": 2, "inserted": 1, "revived": 1, "updated": 1}
    assert offers.value("select pg_current_xact_id_if_assigned()") is None
    offers.run("rollback; update staging set price = null where sku = 'new'")
    assert "row 6000" in offers.fails("23502", sql).message_primary


def test_a_short_file_is_refused_before_any_row_is_written(offers):
    snapshot(offers, CATALOGUE, 10)
    size = offers.value("select pg_relation_size('offer')")
    assert snapshot(offers, CATALOGUE[:100], 20, 0.05) == {"refused": 100}
    assert offers.value("select pg_relation_size('offer')") == size
    assert snapshot(offers, CATALOGUE + CATALOGUE[:1000], 20, 0.05) == {"confirmed": 6000, "duplicate": 1000}


@pytest.mark.parametrize("option", ["", "absent => 'keep',", "tombstone => '',"])
def test_a_dry_run_gives_what_the_snapshot_then_does(db, option):
    db.run(f"{TABLE}; alter table offer add class_versions jsonb; {GUARD.replace('fields', option + 'fields')}")
    db.run("create temp table staging (like offer); alter table staging drop observed_at, alter price drop not null")
    db.run("alter table staging alter tombstoned drop not null")
    rng = random.Random(1)

    def rows(now):
        def one():
            version, dated, sku = now // 8 + rng.randrange(3), rng.choice([None, now - 3, now]), rng.choice("abcdef")
            is_delete = rng.random() < 0.25 and "tombstone" not in option
            return delete(version, dated, sku) if is_delete else put(version, rng.randrange(2), dated, sku)

        return [one() for _ in range(rng.randrange(7))]

    for now in range(100):
        ingest(db, *rows(now), at=now)
        db.run(rng.choice(["select freshness.purge_tombstones('offer', '0')", "select", "select"]))
        db.run("truncate staging")
        db.run("insert into staging select * from jsonb_populate_recordset(null::staging, %s)", dumps(rows(now)))
        sql = "select * from freshness.promote_snapshot('offer', 'staging', %s, 'a', 0.7, %s, %s)"
        as_of = t(now - rng.randrange(3))
        assert db.rows(sql, as_of, True, t(now)) == db.rows(sql, as_of, False, t(now)), now


def test_a_transaction_may_write_and_promote_any_number_of_sources(offers):
    stage(offers, [put(2)])
    offers.run("""begin; insert into offer select g, 'k', 1, 1, null, 1, null, now() from generate_series(1, 20000) g;
                  select freshness.promote_snapshot('offer', 'staging', now(), g::text) from generate_series(1, 3) g""")
    assert offers.value("select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()") < 64
    assert offers.value("select count(*) from offer where source_version = 2") == 3


def test_repair_follows_a_version_reset(offers):
    snapshot(offers, CATALOGUE[:10], 10)
    with offers.connection.transaction():
        offers.run("set local freshness.repair = 'the supplier restarted its counter'")
        assert snapshot(offers, [row | {"source_version": 1} for row in CATALOGUE[:9]], 20) == {
            "updated": 9,
            "deleted": 1,
        }
    assert ingest(offers, put(2, sku="sku-0")) == ["updated"]


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ("now()", "22004"),
        ("now() + '1 hour', 'a'", "22023"),
        ("'-infinity', 'a'", "22023"),
        ("now(), 'a', 'NaN'", "22023"),
        ("now(), 'b'", "22023"),
    ],
)
def test_bad_arguments(offers, arguments, sqlstate):
    stage(offers, [put(1)])
    offers.run("alter table staging add supplier text default 'a'")
    assert offers.fails(sqlstate, f"select freshness.promote_snapshot('offer', 'staging', {arguments})").message_hint


def test_every_connection_learns_of_a_snapshot_and_of_its_rollback(offers):
    other = offers.connect()
    assert [ingest(db, put(1, dated=1, sku=sku)) for db, sku in ((offers, "a"), (other, "b"))] == [["inserted"]] * 2
    offers.run("begin")
    snapshot(offers, [], 10)
    assert ingest(offers, put(1, dated=1, sku="c")) == ["deleted"]
    offers.run("rollback")
    assert ingest(offers, put(1, dated=1, sku="c")) == ["inserted"]
    other.run("begin; select from offer")
    snapshot(offers, [], 10)
    assert ingest(other, put(1, dated=1, sku="d")) == ["deleted"]
