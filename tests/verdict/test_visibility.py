"""Who sees a policy change and when, and that edits survive being copied to another database."""

from contextlib import closing

import pytest

from tests.cluster import Cluster, running, wait_until

BUDGET = "extract(epoch from freshness.budget('availability', 'listing'))::int"
SHIPPED = 1200
MIGRATION = """
    select freshness.set_field_class('fuel', '90 min'), freshness.set_field_class('price', rate => 1e-5 / 3::float8),
           freshness.set_decision('map', 0.2, false, 'Infinity'), freshness.set_tier('hot', 0.1),
           freshness.set_budget('availability', 'listing', '7 s'), freshness.set_budget('fuel', 'map', null),
           freshness.set_surge('fuel', '[2026-12-24,)', 3),
           freshness.drop_field_class('descriptive'), freshness.drop_decision('fleet'), freshness.drop_tier('cold')"""


def pin(db, seconds):
    db.run("select freshness.set_budget('availability', 'listing', make_interval(secs => %s))", seconds)


def seen(db):
    return db.value(f"select {BUDGET}")


def policy(db):
    views = ("field_classes", "decisions", "tiers", "surges", "budgets")
    return [db.column(f"select v::text from freshness.{view} v") for view in views]


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_the_next_statement_sees_a_commit_even_inside_a_transaction(db, isolation):
    db.run(f"create function wrapped() returns int stable language plpgsql as $$ begin return {BUDGET}; end $$")
    reader = db.connect("reader")
    reader.run(f"prepare look as select {BUDGET}, wrapped(); set plan_cache_mode = force_generic_plan")
    reader.run(f"begin isolation level {isolation} read only")
    assert reader.row("execute look") == (SHIPPED, SHIPPED)
    for seconds in (1, 2):
        pin(db, seconds)
        assert reader.row("execute look") == (seconds, seconds)
    reader.run("commit")
    assert seen(reader) == 2


def test_an_old_transaction_that_commits_late_is_seen(db):
    """Its commit moves no bound of a snapshot: it only leaves the list of those running."""
    reader, editor = db.connect(), db.connect()
    editor.run("begin")
    pin(editor, 1)
    db.run("select pg_current_xact_id()")
    assert seen(reader) == SHIPPED
    editor.run("commit")
    assert seen(reader) == 1


def test_a_running_plpgsql_loop_sees_a_commit(db):
    looper = db.connect()
    loop = f"""set statement_timeout = '30 s';
               do $$ begin while {BUDGET} = {SHIPPED} loop
                   perform set_config('application_name', 'looping', false); end loop; end $$"""
    looper.connection.pgconn.send_query(loop.encode())
    wait_until(lambda: db.rows("select from pg_stat_activity where application_name = 'looping'"))
    pin(db, 1)
    assert [result.error_message for result in iter(looper.connection.pgconn.get_result, None)] == [b"", b""]


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_a_rollback_is_seen_by_nobody(db, isolation):
    other = db.connect()
    db.run(f"begin isolation level {isolation}")
    pin(db, 1)
    db.run("savepoint before")
    pin(db, 2)
    assert (seen(db), seen(other)) == (2, SHIPPED)
    db.run("rollback to before")
    assert seen(db) == 1
    db.run("rollback")
    assert (seen(db), seen(other)) == (SHIPPED, SHIPPED)


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_one_plpgsql_expression_follows_its_own_edits_and_their_rollback(db, isolation):
    db.run(f"""
        set default_transaction_isolation = '{isolation}';
        create function wrapped() returns int language plpgsql as $$ begin return {BUDGET}; end $$;
        create function history() returns int[] language plpgsql as $$
        declare found int[] := array[wrapped()];
        begin
            for n in 1..2 loop
                begin
                    perform freshness.set_budget('availability', 'listing', n * interval '1 s');
                    found := found || wrapped();
                    perform 1 / (2 - n);
                exception when division_by_zero then
                end;
                found := found || wrapped();
            end loop;
            return found;
        end $$""")
    assert db.value("select history()") == [SHIPPED, 1, 1, 2, 1]


def test_all_rows_of_a_statement_get_one_policy(db):
    reader = db.connect()
    db.run("select pg_advisory_lock(2)")
    reader.connection.pgconn.send_query(f"select pg_advisory_lock(n), {BUDGET} from generate_series(1, 3) n".encode())
    wait_until(lambda: db.rows("select from pg_locks where not granted"))
    pin(db, 1)
    db.run("select pg_advisory_unlock(2)")
    (result,) = iter(reader.connection.pgconn.get_result, None)
    assert [int(result.get_value(row, 1)) for row in range(3)] == [SHIPPED] * 3


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_parallel_workers_see_commits_and_the_leaders_own_edits(db, isolation):
    other = db.connect()
    db.run("""create table item as select 'availability' class from generate_series(1, 1000);
              set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;
              set parallel_leader_participation = off""")
    sql = "select extract(epoch from max(freshness.budget(class, 'listing'))) from item"
    db.run(f"begin isolation level {isolation}")
    assert "Workers Launched: 2" in "".join(db.column(f"explain analyze {sql}"))
    other.run("select freshness.set_field_class('availability', '5 s')")
    assert db.value(sql) == 5
    pin(db, 1)
    assert db.value(sql) == 1


def test_an_unpin_cannot_miss_a_pin_that_its_snapshot_lacks(db):
    late = db.connect()
    late.run("begin isolation level repeatable read; select 1")
    pin(db, 1)
    late.fails("40001", "select freshness.set_budget('availability', 'listing', null)")


def test_changing_policy_takes_the_duty(db):
    editor = db.connect("editor")
    for call in (
        "set_tier('hot', 1)",
        "set_budget('price', 'quote', null)",
        "drop_decision('quote')",
        "drop_surge('price')",
    ):
        editor.fails("42501", f"select freshness.{call}")
    assert policy(editor) == policy(db)
    db.run("select freshness.grant_duty('policy', 'editor')")
    editor.run("create temp table policy_edit (entry text primary key, edit json); set search_path = pg_temp")
    editor.run(MIGRATION)
    assert seen(db) == 7
    editor.fails("42501", "delete from freshness.policy_edit")


def test_a_migration_can_run_twice(db):
    db.run(MIGRATION)
    once = policy(db)
    db.run(MIGRATION)
    assert policy(db) == once


def test_a_recreated_extension_starts_from_the_shipped_policy(db):
    pin(db, 1)
    assert seen(db) == 1
    db.run("drop extension pg_freshness; create extension pg_freshness")
    assert seen(db) == SHIPPED
    assert db.value("select freshness.evaluate(now(), 'price', 'quote') = 'serve'")


@pytest.mark.parametrize("form", ["plain", "custom", "directory"])
def test_edits_and_drops_survive_dump_and_restore(db, empty_db, form, tmp_path):
    shipped = policy(db)
    db.run(MIGRATION)
    db.cluster.tool("pg_dump", "-d", db.dsn, "--format", form, "-f", tmp_path / "dump")
    if form == "plain":
        empty_db.psql((tmp_path / "dump").read_text())
    else:
        db.cluster.tool("pg_restore", "--exit-on-error", "-j", "2", "-d", empty_db.dsn, tmp_path / "dump")
    assert policy(empty_db) == policy(db) != shipped


@pytest.fixture(scope="module")
def primary():
    with running({"wal_level": "logical", "max_prepared_transactions": 1}) as cluster, closing(cluster.connect()) as db:
        db.run("create extension pg_freshness")
        yield db


def test_a_hot_standby_follows(primary):
    standby = Cluster()
    try:
        standby.control("stage")
        standby.tool("pg_basebackup", "-d", primary.dsn, "-D", standby.data, "-R", "-N", "-c", "fast", as_server=True)
        standby.configure({"unix_socket_directories": standby.directory})
        standby.control("start")
        with closing(standby.connect()) as reader:
            reader.run("begin")
            for seconds in (1, 2):
                pin(primary, seconds)
                position = primary.value("select pg_current_wal_lsn()::text")
                wait_until(lambda: reader.value("select pg_last_wal_replay_lsn() >= %s", position))  # noqa: B023
                assert seen(reader) == seconds
            assert (
                reader.value("select freshness.answer(1, 's', now(), 'price', 'quote') #>> '{freshness,state}'")
                == "fresh"
            )
    finally:
        standby.remove()


def test_a_prepared_transaction_counts_once_it_commits(primary):
    pin(primary, 3)
    primary.run("begin")
    pin(primary, 4)
    assert seen(primary) == 4
    primary.run("prepare transaction 'edit'")
    assert seen(primary) == 3
    primary.run("commit prepared 'edit'")
    assert seen(primary) == 4


def test_a_logical_subscriber_follows(primary, db):
    pin(primary, 5)
    primary.run("create publication policy for table freshness.policy_edit")
    assert seen(db) == SHIPPED
    db.run(f"create subscription policy connection '{primary.dsn}' publication policy")
    try:
        wait_until(lambda: seen(db) == 5)
        primary.run(MIGRATION)
        primary.run("select freshness.drop_surge('fuel')")
        wait_until(lambda: policy(db) == policy(primary))
    finally:
        db.run("drop subscription policy")


def test_under_a_citus_catalog_the_local_shard_is_read_or_nothing_is(db):
    """The two catalogs are stand-ins with Citus's names and columns."""
    db.run("""set allow_system_table_mods = on;
              create table pg_catalog.pg_dist_shard (logicalrelid regclass, shardid bigint);
              create table pg_catalog.pg_dist_local_group as select 0 groupid""")
    pin(db, 1)
    assert seen(db) == 1
    db.run("update pg_dist_local_group set groupid = 3")
    db.fails("55000", f"select {BUDGET}")
    db.run("insert into pg_dist_shard values ('freshness.policy_edit', 102008)")
    db.fails("55000", f"select {BUDGET}")
    db.run("create table freshness.policy_edit_102008 as table freshness.policy_edit; truncate freshness.policy_edit")
    assert seen(db) == 1
    db.run("delete from freshness.policy_edit_102008")
    assert seen(db) == SHIPPED
