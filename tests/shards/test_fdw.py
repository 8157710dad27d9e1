"""A table sharded by supplier over two servers through postgres_fdw, against the same table on one."""

from contextlib import closing

import pytest

from tests.cluster import running
from tests.guard.offers import GUARD, TABLE
from tests.shards.workload import (
    ALLOCATION,
    AT,
    EXPLICIT,
    POLL,
    SUMMARIES,
    SUPPLIERS,
    VERDICTS,
    answer,
    deliver,
    feed,
    guarded,
    plan,
)

HALVES = SUPPLIERS[:4], SUPPLIERS[4:]


@pytest.fixture(scope="module")
def one(shared_db):
    deliver(guarded(shared_db), feed())
    # A dispute is known only to the server that holds the row.
    assert shared_db.run("delete from freshness.dispute") > 0
    return shared_db


@pytest.fixture(scope="module")
def shards():
    with running() as east, running() as west, closing(east.connect()) as first, closing(west.connect()) as second:
        for shard, suppliers in zip((first, second), HALVES, strict=True):
            shard.run("create extension pg_freshness")
            deliver(guarded(shard), (write for write in feed() if write[0] in suppliers))
        yield first, second


@pytest.fixture
def front(db, shards):
    """The server that holds no rows. Whatever a test writes through it is rolled back."""
    db.run("create extension postgres_fdw; set enable_partitionwise_aggregate = on")
    db.run(TABLE.replace(",\n      primary key (supplier, sku))", ") partition by list (supplier)"))
    for number, (shard, suppliers) in enumerate(zip(shards, HALVES, strict=True)):
        db.run(f"""
            create server shard_{number} foreign data wrapper postgres_fdw
                options (host '{shard.cluster.directory}', port '5432', dbname 'postgres', extensions 'pg_freshness');
            create user mapping for postgres server shard_{number};
            create foreign table offer_{number} partition of offer for values in {tuple(suppliers)}
                server shard_{number} options (table_name 'offer')""")
    return db


def sent(front, sql):
    """The statement that each shard is sent."""
    remote = [line for line in plan(front, sql).splitlines() if "Remote SQL" in line]
    assert len(remote) == 2
    return remote


def test_verdicts_are_computed_on_the_shards(front, one):
    sql = f"select supplier, {EXPLICIT}, count(*) from offer group by 1, 2"
    assert all("freshness.evaluate(" in remote and "GROUP BY" in remote for remote in sent(front, sql))
    assert answer(front, sql) == answer(one, sql)
    assert {verdict for _, verdict, _ in front.rows(sql)} == {"serve", "serve_labelled"}


def test_the_policy_and_the_clock_reach_the_shards_as_parameters(front, one):
    sql = """select supplier, sku from offer where not tombstoned and freshness.evaluate(
                 observed_at, (select freshness.budget('availability', 'listing')), false, (select {}),
                 source_as_of, valid_until) = 'serve'"""
    assert all("freshness.evaluate(" in remote for remote in sent(front, sql.format("statement_timestamp()")))
    by_policy = f"""select supplier, sku from offer o
                    where freshness.evaluate_row(o, 'availability', 'listing', at => {AT}) = 'serve'"""
    shipped = answer(front, sql.format(AT))
    assert shipped == answer(one, by_policy) != []
    front.run("select freshness.set_budget('availability', 'listing', '5 minutes')")
    assert answer(front, sql.format(AT)) == answer(front, by_policy) != shipped


def test_verdicts_by_policy_never_use_a_shards_policy(front, shards, one):
    shards[0].run("select freshness.set_budget('availability', 'listing', '1 year')")
    sql = f"{VERDICTS} where freshness.evaluate(observed_at, 'availability', 'listing', at => {AT}) <> 'serve'"
    assert not any("freshness." in remote for remote in sent(front, sql))
    assert answer(front, sql) == answer(one, sql) != []


def test_summaries_are_computed_on_the_shards(front, one):
    for summary in [*SUMMARIES, f"max({EXPLICIT})"]:
        sql = f"select supplier, {summary} from offer group by supplier"
        # postgres_fdw sends no call whose only text is a constant, such as a time zone.
        if "profile_agg" not in summary:
            assert all("freshness." in remote and "GROUP BY" in remote for remote in sent(front, sql)), summary
        assert answer(front, sql) == answer(one, sql)
        assert answer(front, f"select {summary} from offer") == answer(one, f"select {summary} from offer")


def test_the_shards_summaries_roll_up_to_the_whole(front, one):
    sql = f"""select freshness.rate(freshness.rollup(s))
              from (select freshness.hazard_agg({POLL}) as s from offer group by supplier) suppliers"""
    assert all("freshness.hazard_agg(" in remote for remote in sent(front, sql))
    assert answer(front, sql) == answer(one, f"select freshness.hazard({POLL}) from offer")


def test_allocation_matches(front, one):
    assert answer(front, ALLOCATION) == answer(one, ALLOCATION)


def test_a_profile_is_not_learnt_in_the_shards_time_zone(front):
    front.run("set timezone = 'Asia/Tokyo'")
    error = front.fails("0A000", f"select freshness.profile_agg(observed_at, {AT}, true) from offer_0")
    assert "time zone" in error.message_primary


def test_plain_writes_meet_the_shards_guard(front):
    row = "supplier = 's0' and sku = 'new'"
    with front.connection.transaction(force_rollback=True):
        front.run(f"insert into offer values ('s0', 'new', 1, 1, null, 5, null, {AT}, null, false)")
        assert front.run(f"update offer set price = 2, source_version = 4 where {row}") == 1
        assert front.value(f"select price from offer where {row}") == 1
        assert front.run(f"update offer set price = 3, source_version = 6 where {row}") == 1
        front.run(f"delete from offer where {row}")
        assert front.row(f"select price, source_version, tombstoned from offer where {row}") == (3, 6, True)
    front.fails("23R02", "update offer set price = price + 1 where not tombstoned")
    front.fails("23R02", "truncate offer")


@pytest.mark.parametrize("table", ["offer", "offer_0"])
def test_what_needs_the_guard_is_refused(front, table):
    assert "server that holds it" in front.fails("42809", GUARD.replace("'offer'", f"'{table}'")).message_hint
    for call in [
        "ingest('{0}', '[]')",
        "ingest_table('{0}', '{0}')",
        "confirm('{0}', '[]')",
        "promote_snapshot('{0}', '{0}', now(), 's0')",
        "purge_tombstones('{0}', '1 day')",
        "learn('{0}')",
    ]:
        front.fails("55000" if table == "offer" else "42809", f"select freshness.{call.format(table)}")
    front.fails("55000", f"select freshness.guard_commitment('offer', '{table}', 'price', 'quote')")


def test_preparing_citus_needs_citus(db):
    assert "Citus is not installed" in db.fails("55000", "select freshness.prepare_citus()").message_primary
    db.connect("visitor").fails("42501", "select freshness.prepare_citus()")
