"""Where versions cannot decide, arrival does, and the row is disputed until a look or a higher version."""

import pytest

from tests.guard.offers import confirm, delete, doubts, ingest, put, snapshot, state, stats, t, upsert

BOTH = ["price", "availability"]
INSERT = """insert into offer (supplier, sku, price, units, source_version, observed_at)
            values ('a', 'k', %s, 1, %s, now())"""


def test_only_the_class_that_differs_is_disputed(offers):
    offers.run("create table cart (supplier text, sku text, foreign key (supplier, sku) references offer)")
    offers.run("select freshness.guard_commitment('cart', 'offer', 'price', 'quote')")
    ingest(offers, put(1), put(1, 7), at=None)
    verdicts = """select freshness.evaluate_row(o, 'price', 'quote'), freshness.evaluate_row(o, 'price', 'listing'),
                         freshness.evaluate_row(o, 'availability', 'reservation') from {}"""
    # The planner takes a table's alias apart. A row that is a value is passed whole.
    for rows in "offer o", "(select offer as o from offer offset 0) whole":
        assert offers.row(verdicts.format(rows)) == ("revalidate_first", "serve_labelled", "serve")
    assert "disputed" in offers.fails("23R01", "insert into cart values ('a', 'k')").message_primary


@pytest.mark.parametrize(
    "settle",
    [
        lambda db: ingest(db, put(2, 7)),
        lambda db: upsert(db, put(2, 7)),
        lambda db: ingest(db, put(1, 7, dated=5), look=True),
        lambda db: ingest(db, put(1, 8, dated=4), look=True),
        lambda db: snapshot(db, [put(1, 7, dated=5)], 20),
        lambda db: confirm(db, 1, 30),
    ],
)
def test_a_look_or_a_higher_version_settles(offers, settle):
    ingest(offers, put(1, dated=5), put(1, 7, dated=5), at=10)
    assert ingest(offers, put(1, 7), put(0)) == ["duplicate", "stale"] and doubts(offers) == ["price"]
    settle(offers)
    assert doubts(offers) == [] and offers.rows("table freshness.dispute") == []


def test_a_replayed_tie_makes_the_row_no_younger(offers):
    ingest(offers, put(1), put(1, 7), at=10)
    assert ingest(offers, put(1), put(1, 7), at=900) == ["updated", "updated"]
    assert state(offers) == (1, 7, t(10))


def test_a_dispute_is_rolled_back_with_its_write(offers):
    ingest(offers, put(1))
    with offers.connection.transaction(force_rollback=True):
        upsert(offers, put(1, 7))
        assert doubts(offers) == ["price"]
    assert doubts(offers) == []


def test_a_late_patch_disputes_its_class_until_that_class_is_written(offers):
    ingest(offers, put(1))
    for change in "price = 7, source_version = 3", "units = 0, source_version = 2", "price = 8, source_version = 4":
        assert offers.run(f"update offer set {change}") == 1
    assert doubts(offers) == ["availability"]
    offers.run("update offer set units = 2, source_version = 5")
    upsert(offers, put(2, 99))
    assert doubts(offers) == []


@pytest.mark.parametrize("purge", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda db: ingest(db, put(5, dated=1)),
        lambda db: upsert(db, put(5)),
        lambda db: db.run(INSERT, 100, 5),
        lambda db: db.run(f"{INSERT} on conflict do nothing", 100, 5),
        lambda db: db.run(
            f"""{INSERT} on conflict (supplier, sku) do update set price = excluded.price,
                source_version = excluded.source_version where excluded.source_version > offer.source_version""",
            100,
            5,
        ),
    ],
)
def test_a_put_after_an_unversioned_delete_revives_the_row_disputed(offers, write, purge):
    ingest(offers, put(5, dated=1))
    offers.run("delete from offer")
    if purge:
        assert offers.value("select freshness.purge_tombstones('offer', '0')") == 1
    assert ingest(offers, put(4)) == ["stale"]
    write(offers)
    assert state(offers)[:2] == (5, 100) and doubts(offers) == BOTH
    assert stats(offers) == {"inserted": 1, "deleted": 1, "stale": 1, "revived": 1}
    assert offers.rows("select from freshness.unversioned_delete union all select from freshness.tombstone") == []


@pytest.mark.parametrize("end", [lambda db: ingest(db, delete(5)), lambda db: snapshot(db, [], 100)])
def test_a_sure_delete_keeps_its_tombstone_and_the_put_is_recorded(offers, end):
    ingest(offers, put(5), at=10)
    end(offers)
    assert ingest(offers, put(5)) == ["conflict"] and state(offers)[1] is None
    assert offers.column("select outcome from freshness.rejected_writes") == ["conflict"]


def test_an_older_snapshot_does_not_undo_a_delete(offers):
    ingest(offers, put(5), at=10)
    offers.run("delete from offer")
    assert snapshot(offers, [put(5)], 100) == {"duplicate": 1}


@pytest.mark.parametrize("write", [lambda db, v, p: db.run(INSERT, p, v), lambda db, v, p: ingest(db, put(v, p))])
@pytest.mark.parametrize(
    ("version", "price", "after", "outcome"),
    [(5, 100, (5, 100), "duplicate"), (4, 1, (5, 100), "stale"), (6, 7, (6, 7), "updated"), (5, 7, (5, 7), "updated")],
)
def test_in_one_transaction_a_delete_and_a_put_are_just_that_put(offers, write, version, price, after, outcome):
    ingest(offers, put(5, dated=1, valid_until=t(9)), at=10)
    offers.run("update offer set note = 'mine'")
    before = offers.row("table offer")
    with offers.connection.transaction():
        offers.run("delete from offer")
        write(offers, version, price)
    assert state(offers)[:2] == after and stats(offers) == {"inserted": 1, outcome: 1}
    assert (offers.row("table offer") == before) == (outcome != "updated")
    assert offers.column("select outcome from freshness.change_log") == ["updated"] * (outcome == "updated")
    assert doubts(offers) == ["price"] * ((version, price) == (5, 7))
    assert offers.value("select note from offer") == "mine"


def test_a_reload_logs_only_what_went_and_survives_a_savepoint(offers):
    ingest(offers, *[put(1, sku=str(n)) for n in range(700)])
    with offers.connection.transaction():
        offers.run("delete from offer")
        with offers.connection.transaction(force_rollback=True):
            ingest(offers, put(1, sku="0"))
        ingest(offers, *[put(1, sku=str(n)) for n in range(1, 700)])
    assert offers.rows("select key ->> 'sku', outcome from freshness.change_log") == [("0", "deleted")] * 2
    assert offers.value("select count(*) from offer where not tombstoned") == 699


@pytest.mark.parametrize("dated", [None, 7])
@pytest.mark.parametrize("step", [1, -1])
def test_a_source_transaction_that_shifts_every_key(offers, step, dated):
    """An UPDATE of each key to the next comes as deletes and puts, all at one log position."""
    keys = range(1, 1500)
    ingest(offers, *[put(1, n, sku=str(n)) for n in keys], at=1)
    shift = [row for n in keys[::-step] for row in (delete(2, dated, str(n)), put(2, n, dated, str(n + step)))]
    for _ in "once", "and replayed":
        ingest(offers, *shift)
        assert dict(offers.rows("select sku::int, price from offer where not tombstoned")) == {
            n + step: n for n in keys
        }


@pytest.mark.parametrize(("version", "after"), [(4, (5, 100)), (6, (6, None))])
def test_a_loader_may_delete_and_then_insert_a_tombstone(offers, version, after):
    ingest(offers, put(5))
    with offers.connection.transaction():
        offers.run("delete from offer")
        offers.run("insert into offer (supplier, sku, source_version, tombstoned) values ('a', 'k', %s, true)", version)
    assert state(offers)[:2] == after
