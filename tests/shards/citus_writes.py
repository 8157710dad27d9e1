"""Guards on distributed tables, against one server."""

import psycopg
import pytest

from tests.guard.offers import GUARD, TABLE, delete, put, state, t, upsert
from tests.shards.citus import DISTRIBUTE
from tests.shards.workload import AT, UPSERT, answer, deliver, feed, guarded

RECORD = [
    "table offer",
    "select *, target::text from freshness.change_log",
    "select source, key, outcome, version, stored_version, payload from freshness.rejected_writes",
    "select to_jsonb(s) - 'last_write' from freshness.write_stats s",
]
BULK = f"""insert into offer select 's' || n % 8, 'k' || n, n, 1, null, 9, null, {AT}, null, false
           from generate_series(1, 50) n {UPSERT}"""
UNSAFE_TRIGGERS = "set citus.enable_unsafe_triggers = on"
RESERVATION = "create table reservation (supplier text, sku text, foreign key (supplier, sku) references offer)"
COMMITMENT = "select freshness.guard_commitment('reservation', 'offer', 'price', 'quote')"


def assert_same(many, one):
    for sql in RECORD:
        assert answer(many, sql) == answer(one, sql) != []


@pytest.mark.parametrize("layout", ["workers", "coordinator too", "partitioned", "guarded first"])
def test_rows_and_records_match_one_server(citus, db, layout):
    if layout == "coordinator too":
        host = str(citus.db.cluster.directory)
        citus.db.run("select citus_set_node_property(%s, 5432, 'shouldhaveshards', true)", host)
    if layout == "guarded first":
        guarded(citus.db).run(f"{UNSAFE_TRIGGERS}; {DISTRIBUTE}")
    elif layout == "partitioned":
        citus.guarded(f"""{TABLE} partition by list (sku); create table low partition of offer for values in ('k1');
                          create table rest partition of offer default""")
    else:
        citus.guarded()
    for server in (citus.db, guarded(db)):
        server.run(BULK)
        deliver(server, feed())
        server.run(f"update offer set tombstoned = true, observed_at = {AT} where units = 2 and not tombstoned")
        server.psql("copy offer from stdin (format csv);\ns1,copied,1,1,,1,,2026-03-01,,f\n\\.\n")
    assert_same(citus.db, db)
    assert_same(citus.first, db)
    assert citus.db.rows("select * from freshness.check_guards()") == []
    assert citus.db.column("select target::text from freshness.guards") == ["offer"]


def test_the_first_write_may_reach_a_worker_over_many_connections(citus):
    db = citus.guarded()
    db.run("set citus.force_max_query_parallelization = on")
    with db.connection.transaction(force_rollback=True):
        db.run(BULK)
    with db.connection.transaction():
        db.run("alter table offer add column rating int")
        db.run(BULK)
    assert db.value("select sum(inserted) from freshness.write_stats") == 50


@pytest.mark.parametrize("mode", ["block_writes", "force_logical"])
def test_tombstones_move_with_their_shard(citus, mode):
    db = citus.guarded(TABLE.replace("price integer not null", "price integer check (price > 0)"))
    citus.move("a", citus.first)
    upsert(db, put(5, sku="seen"))
    db.run("delete from offer where sku = 'seen'")
    upsert(db, delete(5, sku="unseen"))
    citus.move("a", citus.second, mode)
    for sku in ("seen", "unseen"):
        assert upsert(db, put(4, sku=sku)) == 0
        assert state(db, sku)[:2] == (5, None)
    assert db.row("select inserted, deleted, stale from freshness.write_stats") == (1, 2, 2)


def test_a_tombstone_that_could_have_no_row_is_refused(citus):
    db = citus.guarded()
    upsert(db, put(1))
    upsert(db, delete(2))
    assert state(db) == (2, None, t(1000))
    sql = "insert into offer (supplier, sku, source_version, observed_at, tombstoned) values ('a', 'x', 1, now(), true)"
    assert '"price"' in db.fails("0A000", sql).message_hint


@pytest.mark.parametrize(
    "call",
    [
        """ingest('offer', '{"supplier": "a", "sku": "x", "source_version": 1, "tombstoned": true}')""",
        "promote_snapshot('offer', 'staging', now(), 'a')",
    ],
    ids=["tombstone", "snapshot"],
)
def test_a_table_distributed_with_state_beside_it_takes_no_writes(citus, call):
    db = guarded(citus.db)
    db.run(f"create table staging (like offer); select freshness.{call}")
    db.run(f"{UNSAFE_TRIGGERS}; {DISTRIBUTE}")
    assert "row-less tombstones or snapshots" in db.fails("55000", BULK).message_primary
    assert "unguard" in db.value("select fix from freshness.check_guards()")
    db.fails("0A000", GUARD)
    db.run(f"select freshness.unguard('offer'); {GUARD}")
    db.run(BULK)
    assert db.value("select sum(inserted) from freshness.write_stats") == 50


def test_a_table_with_rows_is_distributed_unguarded(citus):
    db = guarded(citus.db)
    db.run(BULK)
    db.run(UNSAFE_TRIGGERS)
    with pytest.raises(psycopg.Error, match="while it is being distributed"):  # Citus passes on only the message
        db.run(DISTRIBUTE)
    db.run(f"select freshness.unguard('offer'); {DISTRIBUTE}")
    db.run(GUARD)
    db.run(BULK)
    assert db.row("select sum(inserted), sum(duplicate) from freshness.write_stats") == (0, 50)


def test_replicated_tables_are_refused(citus):
    db = guarded(citus.db)
    db.run(f"{UNSAFE_TRIGGERS}; select create_reference_table('offer')")
    assert "reference" in db.fails("55000", BULK).message_primary
    db.fails("0A000", GUARD)


def test_a_copied_trigger_opens_no_records(citus):
    db = citus.guarded()
    db.run("create table copy (like offer including all); select create_distributed_table('copy', 'supplier')")
    sql = "select pg_get_triggerdef(oid) from pg_trigger where tgrelid = 'offer'::regclass and tgname ~ '^zz'"
    db.run(UNSAFE_TRIGGERS)
    db.run(db.value(sql).replace("public.offer", "public.copy"))
    for _ in ("before a worker knows the guard", "after"):
        assert "copied" in db.fails("55000", BULK.replace("into offer", "into copy")).message_primary
        db.run(BULK)
    assert db.column("select distinct target::text from freshness.write_stats") == ["offer"]


def test_each_role_sees_the_records_that_it_would_on_one_server(citus):
    owner, stranger, monitor = (citus.db.connect(role) for role in ("keeper", "stranger", "watcher"))
    citus.db.run("grant create on schema public to keeper; select freshness.grant_duty('monitor', 'watcher')")
    for sql in (TABLE, DISTRIBUTE, GUARD):
        owner.run(sql)
    deliver(owner, feed(count=100))
    for sql in RECORD[1:]:
        assert answer(owner, sql) == answer(citus.db, sql) != []
        assert stranger.rows(sql) == []
    citus.db.run("select run_command_on_workers($$select freshness.revoke_duty('monitor', 'watcher')$$)")
    assert "permission denied" in monitor.fails("08000", RECORD[3]).message_detail
    citus.db.run("select run_command_on_workers($$select freshness.grant_duty('monitor', 'watcher')$$)")
    assert answer(monitor, RECORD[3]) == answer(owner, RECORD[3])
    assert monitor.rows(RECORD[1]) == []
    owner.fails("42501", "select freshness_internal.take_claim('offer', 1, true)")


def test_the_record_is_whole_or_an_error(citus):
    db = citus.guarded()
    with db.connection.transaction(force_rollback=True):
        db.run(BULK)
        db.fails("0A000", "table freshness.write_stats")
    admin = citus.second.cluster.connect()
    admin.run("alter database sharded allow_connections false")
    admin.close()
    db.fails("08000", "table freshness.change_log")


def test_a_worker_that_has_taken_no_write_shows_the_whole_record(citus):
    db = citus.guarded()
    citus.move("a", citus.first)
    upsert(db, put(1))
    assert citus.second.value("select inserted from freshness.write_stats") == 1


def test_resharding_keeps_the_guard_and_starts_a_new_record(citus):
    db = citus.guarded()
    db.run(BULK)
    db.run("delete from offer")
    db.run(UNSAFE_TRIGGERS)
    db.run("select alter_distributed_table('offer', shard_count => 4)")
    db.run(BULK.replace("null, 9,", "null, 8,"))
    assert db.row("select count(*), bool_and(tombstoned) from offer") == (50, True)
    assert db.row("select sum(inserted), sum(stale) from freshness.write_stats") == (0, 50)


def test_upkeep_runs_on_every_node_and_alarms_say_what_they_miss(citus):
    db = citus.guarded()
    db.run(BULK)
    for node in (db, citus.first, citus.second):
        assert node.rows("select * from freshness.maintain() where problem is not null") == []
    assert db.value("select sum(inserted) from freshness.write_stats") == 50
    assert db.rows("select alarm, subject from freshness.alarms") == [("unwatched", "public.offer")]
    assert db.rows("table freshness.feed_health") == []


def test_repair_reaches_the_shards(citus):
    citus.guarded().run(BULK)
    for db in (citus.db, citus.db.connect()):
        with db.connection.transaction():
            db.run("set local freshness.repair = 'poisoned'")
            assert db.run("update offer set source_version = source_version - 1") == 50
    assert db.value("select sum(rows) from freshness.repair_log where reason = 'poisoned'") == 100
    for erase in ("delete from offer", "truncate offer"):
        with db.connection.transaction(force_rollback=True):
            db.run("set local freshness.repair = 'erase'")
            db.fails("0A000", erase)


def test_unguard_leaves_an_ordinary_table_and_no_records(citus):
    db = citus.guarded()
    deliver(db, feed(count=100))
    db.run("select freshness.unguard('offer')")
    for worker in (citus.first, citus.second):
        assert (
            worker.value("select (select count(*) from freshness.log_block) + count(*) from freshness.recent_write")
            == 0
        )
    db.run("delete from offer")
    assert db.rows("table offer") == []


def test_what_needs_one_server_is_refused(citus):
    db = citus.guarded()
    db.run(BULK)
    for call in [
        "ingest('offer', '[]')",
        "ingest_table('offer', 'offer')",
        "confirm('offer', '[]')",
        "promote_snapshot('offer', 'offer', now(), 'a')",
        "purge_tombstones('offer', '0')",
        "guard_commitment('offer', 'offer', 'price', 'quote')",
        "learn('offer')",
        "audit_sample('offer', 5)",
        "record_audit('offer', '[]')",
        "rate_row(o, 'price') from offer o",
    ]:
        for node in (db, citus.first):
            assert "distributed by Citus" in node.fails("0A000", f"select freshness.{call}").message_primary


def test_a_commitment_that_was_distributed_later_lets_nothing_through(citus):
    db = guarded(citus.db)
    db.run(f"{RESERVATION}; {COMMITMENT}; alter table reservation drop constraint reservation_supplier_sku_fkey")
    db.run(f"{UNSAFE_TRIGGERS}; {DISTRIBUTE}")
    db.run("select create_distributed_table('reservation', 'supplier')")
    db.run("alter table reservation add foreign key (supplier, sku) references offer")
    db.run(BULK)
    assert "commitments" in db.fails("0A000", "insert into reservation values ('s1', 'k1')").message_primary


def test_a_plain_table_on_the_coordinator_does_everything(citus):
    db = guarded(citus.db)
    row = '{"supplier": "a", "sku": "k", "price": 1, "units": 1, "source_version": 1}'
    assert db.value("select outcome from freshness.ingest('offer', %s)", row) == "inserted"
    db.run(f"{RESERVATION}; {COMMITMENT}; insert into reservation values ('a', 'k')")
    assert db.value("select inserted from freshness.write_stats") == 1
