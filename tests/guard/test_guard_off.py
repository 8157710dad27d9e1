"""A guard that is off fails closed, and one that has gone is missed."""

import pytest

from tests.guard.offers import GUARD, TABLE, delete, dumps, ingest, put, stage

CALLS = [
    f"ingest('offer', '{dumps(put(1, 7))}')",
    f"confirm('offer', '{dumps(put(5))}')",
    "ingest_table('offer', 'staging')",
    "promote_snapshot('offer', 'staging', now(), 'a')",
    "purge_tombstones('offer', '0')",
]


@pytest.mark.parametrize(
    "switch",
    [
        "set session_replication_role = replica",
        "alter table offer disable trigger user",
        "alter table offer disable trigger freshness_guard_inserted",
        "alter table offer enable replica trigger zz_freshness_guard",
        "alter table part disable trigger zz_freshness_guard",
    ],
)
def test_the_batch_functions_do_not_write(db, switch):
    db.run(f"{TABLE} partition by list (supplier); create table part partition of offer default; {GUARD}")
    ingest(db, put(5), put(1, sku="dead"), delete(2, sku="dead"))
    stage(db, [put(1, 7)])
    db.run("alter table staging add supplier text default 'a'")
    before = db.rows("table offer")
    db.run(switch)
    for call in CALLS:
        assert "is off" in db.fails("55000", f"select freshness.{call}").message_primary
    assert db.rows("table offer") == before


def test_triggers_that_always_fire_will_do(offers):
    offers.run("""alter table offer enable always trigger zz_freshness_guard,
                                    enable always trigger freshness_guard_inserted;
                  set session_replication_role = replica""")
    assert ingest(offers, put(2), put(1)) == ["inserted", "stale"]


SWAPS = [
    "create table next (like offer including all); alter table offer rename to old; alter table next rename to offer",
    f"drop table offer; select freshness.maintain(); {TABLE}",
    f"alter table offer rename to old; select freshness.maintain(); {TABLE}; drop table old",
]


@pytest.mark.parametrize("swap", SWAPS)
@pytest.mark.parametrize("remedy", [GUARD, "select freshness.unguard('offer')"])
def test_a_table_that_takes_a_guarded_name_is_reported(offers, swap, remedy):
    alarms = "select from freshness.alarms where alarm = 'broken_guard'"
    offers.run(swap)
    offers.run("select freshness.maintain()")
    assert offers.column("select target::text from freshness.check_guards()") == ["offer"] and offers.rows(alarms)
    offers.run(remedy)
    assert offers.rows("select from freshness.check_guards()") == offers.rows(alarms) == []


def test_a_guard_follows_a_rename_and_so_does_its_name(offers):
    offers.run("alter table offer rename to renamed; select freshness.maintain()")
    assert offers.rows("select from freshness.check_guards()") == []
    offers.run("drop table renamed; create table renamed ()")
    assert offers.column("select target::text from freshness.check_guards()") == ["renamed"]
