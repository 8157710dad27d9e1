"""Policy, verdicts, aggregates and allocation on Citus, against one server."""

import pytest

from tests.guard.offers import TABLE
from tests.shards.citus import DISTRIBUTE
from tests.shards.workload import (
    ALLOCATION,
    AT,
    EXPLICIT,
    POLL,
    SUMMARIES,
    VERDICTS,
    answer,
    deliver,
    feed,
    guarded,
    plan,
)

BUDGETS = "select distinct freshness.budget('availability', case when price > 0 then 'listing' end)::text from offer"


def sent(db, sql):
    """The query of one shard."""
    return next(line for line in plan(db, sql).splitlines() if "Query: " in line)


@pytest.fixture
def both(citus, db):
    for server in (citus.guarded(), guarded(db)):
        deliver(server, feed())
    return citus.db, db


def test_verdicts_aggregates_and_allocation_run_on_the_workers_and_match(both):
    many, one = both
    for server in both:
        server.run("select freshness.set_budget('availability', 'listing', '10 minutes')")
    grouped = [f"select supplier, {summary} from offer group by 1" for summary in SUMMARIES]
    keys = "select freshness.row_key(o) from offer o"
    for sql in [VERDICTS, f"{VERDICTS} where supplier = 's1'", keys, ALLOCATION, *grouped]:
        assert "freshness." in sent(many, sql)
        assert answer(many, sql) == answer(one, sql) != []
    for summary in SUMMARIES:
        for sql in (f"select {summary} from offer", f"select units, {summary} from offer group by 1"):
            assert answer(many, sql) == answer(one, sql)
    assert "worker_partial_agg" in sent(many, f"select freshness.hazard({POLL}) from offer")
    worst = f"select max(v) from (select distinct {EXPLICIT} as v from offer) verdicts"
    assert many.value(worst) == one.value(f"select max({EXPLICIT}) from offer")
    across = ALLOCATION.replace("partition by supplier", "")
    assert answer(many, across) == answer(one, across)
    many.fails("0A000", f"select freshness.profile_agg(observed_at, {AT}, true) from offer")


def test_a_guards_own_column_names_reach_the_workers(citus):
    db = citus.db
    db.run("create table offer (supplier text primary key, v int, seen timestamptz, gone boolean)")
    db.run(DISTRIBUTE)
    db.run("select freshness.guard('offer', 'v', observed_at => 'seen', tombstone => 'gone')")
    db.run("insert into offer values ('a', 1, now(), false), ('b', 1, now(), true)")
    sql = "select freshness.evaluate_row(o, 'price', 'listing') from offer o {} order by supplier"
    assert db.column(sql.format("")) == ["serve", "refuse"]
    assert db.column(sql.format("where supplier = 'b'")) == ["refuse"]


def test_workers_refuse_to_judge_until_the_cluster_is_prepared(unprepared):
    db = unprepared.db
    db.run(TABLE)
    db.run(DISTRIBUTE)
    deliver(db, feed(count=40))
    db.run("select freshness.set_budget('availability', 'listing', '7 minutes')")
    assert "prepare_citus" in db.fails("55000", BUDGETS).message_hint
    unprepared.first.fails("0A000", "select freshness.prepare_citus()")
    for _ in range(2):
        db.run("select freshness.prepare_citus()")
        assert db.column(BUDGETS) == ["00:07:00"]


def test_every_policy_change_holds_on_every_worker_at_once(citus):
    db = citus.guarded()
    deliver(db, feed(count=40))
    reader = db.connect()
    for minutes in range(1, 6):
        db.run("select freshness.set_budget('availability', 'listing', make_interval(mins => %s))", minutes)
        assert reader.column(BUDGETS) == citus.first.column(BUDGETS) == [f"00:0{minutes}:00"]
    with db.connection.transaction(force_rollback=True):
        db.run("select freshness.set_budget('availability', 'listing', '9 minutes')")
        assert db.column(BUDGETS) == ["00:09:00"]
        assert reader.column(BUDGETS) == ["00:05:00"]
    assert db.column(BUDGETS) == ["00:05:00"]


def test_a_worker_that_is_added_later_gets_the_policy(unprepared):
    db = unprepared.db
    db.run("select freshness.prepare_citus()")
    deliver(unprepared.guarded(), feed(count=40))
    db.run("select freshness.set_budget('availability', 'listing', '7 minutes')")
    unprepared.add(unprepared.second)
    unprepared.second.fails("55000", "select freshness.budget('availability', 'listing')")
    db.run("select replicate_reference_tables('block_writes')")
    unprepared.move("s1", unprepared.second)
    assert db.column(BUDGETS) == ["00:07:00"]
    deliver(db, feed(seed=2, count=40))


def test_the_queue_and_the_streams_stay_on_the_coordinator(citus):
    db = citus.guarded()
    deliver(db, feed(count=10))
    db.run("select freshness.set_source('s1', 10), freshness.track('s1', '{k}', 'price')")
    assert db.column("select key from freshness.claim('s1', 5)") == ["k"]
    assert db.value("select freshness.note_sequence('feed', 1)") == "next"
    for call in ["upstream_down(supplier)", "log_read('price', 'listing', now() - observed_at, '1 hour', 1)"]:
        assert "Citus worker" in db.fails("0A000", f"select freshness.{call} from offer").message_primary
    noted = "freshness.note_read(o, 'price', 'listing', sample => 1) = freshness.evaluate_row(o, 'price', 'listing')"
    assert set(db.column(f"select {noted} from offer o")) == {True}
    assert [node.rows("table freshness.age_report") for node in (db, citus.first)] == [[], []]
    for call in ["set_source('s1', 10)", "claim('s1', 5)", "acquire('s1')", "note_sequence('feed', 2)"]:
        citus.first.fails("0A000", f"select freshness.{call}")
