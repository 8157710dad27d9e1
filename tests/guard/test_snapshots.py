"""promote_snapshot."""

import pytest

from tests.guard.offers import delete, ingest, put, snapshot, stage, state, t, upsert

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


def test_stamped_tombstones_are_purged_by_when_they_died(offers):
    ingest(offers, put(1), at=1)
    snapshot(offers, [], 10)
    for ago in "2 hours", "1 hour":
        offers.run("select freshness.promote_snapshot('offer', 'staging', now() - %s::interval, 'a')", ago)
    assert offers.value("select source_as_of > now() - interval '61 min' from offer")
    assert offers.value("select freshness.purge_tombstones('offer', '30 days')") == 1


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
