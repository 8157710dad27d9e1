"""The table of outcomes, through ingest and through plain SQL, and the rules for UPDATE, DELETE and repair."""

import pytest

from tests.guard.offers import GUARD, confirm, delete, ingest, put, state, stats, t, upsert

LIVE, DEAD = [put(5, dated=10)], [put(5, dated=5), delete(5, dated=10)]
KEPT, KEPT_DEAD = (5, 100, t(10)), (5, None, t(10))


@pytest.mark.parametrize("plain_sql", [False, True])
@pytest.mark.parametrize(
    ("stored", "write", "outcome", "after"),
    [
        ([], put(1, dated=1), "inserted", (1, 100, t(1))),
        ([], delete(1), "deleted", None),
        (LIVE, put(6, 200), "updated", (6, 200, t(1000))),
        (LIVE, delete(6, dated=11), "deleted", (6, None, t(11))),
        (DEAD, put(6, 200, dated=11), "revived", (6, 200, t(11))),
        (LIVE, put(4, 200, dated=99), "stale", KEPT),
        (LIVE, delete(4), "stale", KEPT),
        (LIVE, put(5, dated=11), "confirmed", (5, 100, t(11))),
        (LIVE, put(5, 200, dated=11), "updated", (5, 200, t(11))),
        (LIVE, delete(5, dated=11), "deleted", (5, None, t(11))),
        (DEAD, put(5, dated=11), "revived", (5, 100, t(11))),
        (LIVE, delete(5, dated=10), "deleted", KEPT_DEAD),
        (LIVE, delete(5), "deleted", (5, None, t(1000))),
        (LIVE, delete(5, dated=9), "conflict", KEPT),
        (DEAD, delete(5, dated=10), "duplicate", KEPT_DEAD),
        (DEAD, put(5, dated=10), "conflict", KEPT_DEAD),
        (DEAD, put(5), "conflict", KEPT_DEAD),
        (DEAD, put(5, dated=9), "duplicate", KEPT_DEAD),
        (LIVE, put(5, dated=10), "duplicate", KEPT),
        (LIVE, put(5), "duplicate", KEPT),
        (LIVE, put(5, 200), "updated", (5, 200, t(10))),
        (LIVE, put(5, 200, dated=10), "updated", (5, 200, t(10))),
        (LIVE, put(5, 200, dated=9), "conflict", KEPT),
        (LIVE, put(6, dated=1000 + 25 * 60), "future", KEPT),
        (LIVE, put(6, observed_at="2141-01-01Z"), "future", KEPT),
    ],
)
def test_outcome(offers, plain_sql, stored, write, outcome, after):
    ingest(offers, *stored, at=500)
    offers.run("delete from freshness.recent_write")
    if plain_sql:
        upsert(offers, write)
    else:
        assert ingest(offers, write) == [outcome]
    assert (state(offers), stats(offers)) == (after, {outcome: 1})


def test_a_delete_before_its_put_leaves_the_key_dead(offers):
    assert ingest(offers, delete(3)) + ingest(offers, put(1)) == ["deleted", "stale"]
    assert upsert(offers, put(2)) == 0 and state(offers) is None
    assert ingest(offers, put(4)) == ["revived"]
    assert offers.value("select count(*) from freshness.tombstone") == 0


def test_an_unseen_key_gets_a_row_if_the_table_allows_one(offers):
    offers.run("alter table offer alter price drop not null")
    assert ingest(offers, delete(3, dated=1)) == ["deleted"]
    assert state(offers) == (3, None, t(1))


def test_a_purged_tombstone_still_blocks(offers):
    ingest(offers, put(1), delete(5), put(1, sku="young"))
    offers.run("delete from offer")
    assert offers.value("select freshness.purge_tombstones('offer', '1 day')") == 1
    assert offers.column("select sku from offer") == ["young"]
    assert ingest(offers, put(4), put(6)) == ["stale", "revived"]


def test_a_second_payload_stands_and_the_first_can_be_read_back(offers):
    ingest(offers, put(1), put(1), put(1, 999))
    assert stats(offers) == {"inserted": 1, "duplicate": 1, "updated": 1}
    rejected = "select outcome, key, version, stored_version, payload->'price' from freshness.rejected_writes"
    assert offers.rows(rejected) == [("conflict", {"supplier": "a", "sku": "k"}, "1", "1", 100)]


def test_a_late_304_or_a_replay_does_not_move_the_age(offers):
    ingest(offers, put(6), at=10)
    assert confirm(offers, 5, at=20) == "mismatch"
    assert ingest(offers, put(6), at=600) == ["duplicate"]
    assert state(offers) == (6, 100, t(10))


def test_confirm_advances_both_times_and_keeps_the_expiry(offers):
    ingest(offers, put(6, dated=1, valid_until=t(99)), put(1, sku="dead"), delete(2, sku="dead"), at=10)
    assert [confirm(offers, 6, at=20), confirm(offers, 6, at=15)] == ["confirmed", "duplicate"]
    assert offers.row("select source_as_of, observed_at, valid_until from offer where sku = 'k'") == (
        t(20),
        t(20),
        t(99),
    )
    assert [confirm(offers, 2, 30, "dead"), confirm(offers, 1, 30, "unknown")] == ["mismatch", "mismatch"]


def test_a_look_is_dated_by_its_arrival(offers):
    ingest(offers, put(1), at=10)
    assert ingest(offers, put(1), look=True, at=20) + ingest(offers, put(1, 7), look=True, at=30) == [
        "confirmed",
        "updated",
    ]
    assert state(offers) == (1, 7, t(30))


def test_a_version_from_the_future_does_not_freeze_the_row(db):
    db.run("create table t (k int primary key, v timestamptz, x int, observed_at timestamptz, tombstoned bool)")
    db.run("select freshness.guard('t', 'v')")
    rows = [{"k": 1, "v": v, "x": x} for x, v in enumerate([t(1), "2141-01-01Z", t(2)])]
    assert ingest(db, *rows, table="t") == ["inserted", "future", "updated"]
    assert db.run("update t set v = 'infinity', x = 9") == 1 and db.value("select x from t") == 2
    assert db.column("select outcome from freshness.rejected_writes") == ["future", "future"]
    assert "future" in db.fails("22023", "select freshness.version_from('2141-01-01')").message_primary


def test_version_from(shared_db):
    assert shared_db.value("select freshness.version_from('1970-01-01 00:00:01Z', 7)") == 1_000_000_007
    shared_db.fails("22003", "select freshness.version_from(now(), 1000)")
    shared_db.fails("22008", "select freshness.version_from('-infinity')")


@pytest.mark.parametrize("write", [lambda db, row, at: ingest(db, row, at=at), upsert])
def test_a_clamped_time_is_counted_and_its_replay_is_harmless(offers, write):
    write(offers, put(1, dated=1400), 10)
    write(offers, put(1, dated=1400), 300)
    assert offers.value("select source_as_of from offer") == t(10)
    assert stats(offers) == {"inserted": 1, "duplicate": 1, "clamped": 2}


@pytest.mark.parametrize("where", ["", "where excluded.source_version > existing.source_version"])
def test_the_usual_upsert_revives_and_resets_what_it_does_not_assign(offers, where):
    sql = f"""insert into offer as existing (supplier, sku, price, source_version, observed_at)
              values ('a', 'k', %s, %s, now()) on conflict (supplier, sku) do update
              set price = excluded.price, source_version = excluded.source_version,
                  observed_at = excluded.observed_at {where}"""
    ingest(offers, put(1, dated=1, valid_until=t(2)))
    offers.run("update offer set tombstoned = true")
    assert [offers.run(sql, 5, 3), offers.run(sql, 4, 2)] == [1, 0]
    assert offers.row("select price, tombstoned, source_as_of, valid_until from offer") == (5, False, None, None)


def test_merge_and_copy_follow_the_rules(offers):
    ingest(offers, put(5), delete(5, sku="gone"))
    offers.psql(
        "copy offer (supplier, sku, price, source_version, observed_at) from stdin csv;\n"
        "a,gone,1,4,now\na,new,1,1,now\n\\.\n"
    )
    offers.run("""merge into offer o using (values ('k', 4), ('new', 2)) s (sku, v) on o.sku = s.sku
                  when matched then update set price = 7, source_version = v""")
    assert offers.rows("select sku, price from offer order by 1") == [("k", 100), ("new", 7)]


def test_an_orm_saves_a_whole_row(offers):
    ingest(offers, put(5, dated=1))
    save = (
        "update offer set (price, units, note, source_version, source_as_of, observed_at, tombstoned) "
        "= (%s, 1, %s, %s, %s, %s, false)"
    )
    assert [offers.run(save, 100, "mine", 5, t(1), t(1000)) for _ in range(2)] == [1, 1]
    ingest(offers, put(6, 200, dated=2))
    assert offers.run(save, 100, "stale object", 5, t(1), t(1000)) == 1
    assert offers.row("select note, price, source_version from offer") == ("stale object", 200, 6)


@pytest.mark.parametrize(
    "change",
    [
        "price = 1",
        "sku = 'other'",
        "sku = 'other', source_version = 9",
        "valid_until = null",
        "valid_until = 'infinity'",
    ],
)
def test_an_update_that_cannot_be_ordered_is_an_error(offers, change):
    ingest(offers, put(5, valid_until=t(2000)))
    assert offers.fails("23R02", f"update offer set {change}").message_hint


def test_an_update_without_a_version_may_confirm_expire_or_tombstone(offers):
    ingest(offers, put(5, dated=1), at=10)
    assert [offers.run("update offer set observed_at = %s", t(at)) for at in (20, 15)] == [1, 0]
    assert state(offers) == (5, 100, t(20))
    assert offers.run("update offer set valid_until = now()") == offers.run("update offer set tombstoned = true") == 1
    offers.fails("23R02", "update offer set tombstoned = false")
    offers.fails("22004", "update offer set source_version = null where sku = 'k'")


def test_delete_tombstones_and_truncate_is_refused(offers):
    ingest(offers, put(5))
    offers.run("delete from offer")
    assert state(offers)[:2] == (5, None)
    assert ingest(offers, put(4)) == ["stale"]
    offers.fails("23R02", "truncate offer")


def test_an_epoch_outranks_the_version(offers):
    offers.run("alter table offer add epoch int")
    offers.run(GUARD.replace("source_column", "epoch => 'epoch', source_column"))
    rows = (
        put(900, epoch=1),
        put(1, epoch=2),
        put(901, epoch=1),
        delete(1, sku="x") | {"epoch": 2},
        put(5, sku="x", epoch=1),
    )
    assert ingest(offers, *rows) == ["inserted", "updated", "stale", "deleted", "stale"]


def test_repair_steps_round_the_guard_and_is_logged(offers):
    ingest(offers, put(10**15), put(10**15 + 1, 7), put(1, sku="erase"), put(2, 5, sku="erase"), delete(99, sku="x"))
    with offers.connection.transaction():
        offers.run("set local freshness.repair = 'reset'")
        offers.run("update offer set source_version = 1 where sku = 'k'")
        offers.run("delete from offer where sku = 'erase'")
        assert ingest(offers, put(1, sku="x")) == ["revived"]
    assert ingest(offers, put(2), put(1, sku="erase")) == ["updated", "inserted"]
    assert offers.value("select count(*) from freshness.change_log where key->>'sku' = 'erase'") == 0
    assert offers.rows("select role, reason, operation, rows from freshness.repair_log order by 3") == [
        ("postgres", "reset", operation, 1) for operation in ("delete", "insert", "update")
    ]


def test_repair_can_start_a_table_over(offers):
    ingest(offers, put(9), delete(9, sku="x"))
    offers.run("begin; set local freshness.repair = 'over'; truncate offer; commit")
    assert ingest(offers, put(1), put(1, sku="x")) == ["inserted", "inserted"]


def test_only_the_owner_may_repair(offers):
    ingest(offers, put(5))
    writer = offers.connect("writer")
    offers.run("grant all on offer to writer")
    writer.run("set freshness.repair = 'please'")
    for sql in "update offer set price = 1", "delete from offer", "truncate offer":
        writer.fails("42501", sql)
