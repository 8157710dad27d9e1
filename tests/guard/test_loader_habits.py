"""Ways of writing that are right on an unguarded table. Each ends as it would there, or fails."""

import pytest

KEEP = """absent => 'keep', fields => '{"price": ["price"], "availability": ["units"]}'"""
FIELDS = KEEP.split(", ", 1)[1]
UPSERT = """insert into t (id, price, source_version) values (1, %s, %s)
            on conflict (id) do update set price = excluded.price, source_version = excluded.source_version"""
PATCH = """insert into t (id, price, units, source_version) values (1, %s, %s, %s) on conflict (id) do update
           set price = coalesce(excluded.price, t.price), units = coalesce(excluded.units, t.units),
               source_version = excluded.source_version"""
MERGE = """merge into t using (select 'delete' as op) s on t.id = 1
           when matched and op = 'delete' then update set tombstoned = true, source_version = 2
           when matched then update set price = 5, source_version = 2"""
STOCK = "select units, freshness.evaluate_row(t, 'availability', 'reservation') from t where id = 1"


def table(db, arguments=FIELDS, version="bigint"):
    db.run(f"""create table t (id int primary key, price int default 0, units int default 0, valid_until timestamptz,
               source_version {version} not null, source_as_of timestamptz, class_versions jsonb,
               observed_at timestamptz not null default now(), tombstoned boolean not null default false)""")
    db.run(f"select freshness.guard('t', {arguments})")


def live(db):
    return db.rows("select price, source_version from t where not tombstoned")


def test_a_replayed_merge_delete_stays_dead(db):
    table(db)
    db.run(UPSERT, 1, 1)
    db.run(MERGE)
    db.run(MERGE)
    assert live(db) == [] and db.rows("table freshness.rejected_writes") == []
    db.run(f"select freshness.guard('t', {FIELDS}, polled => true)")
    db.fails("23R02", MERGE)


def test_a_filtered_upsert_revives(db):
    table(db)
    db.run(UPSERT, 1, 1)
    db.run("update t set tombstoned = true, source_version = 2")
    db.run(UPSERT + " where t.price is distinct from excluded.price", 1, 3)
    assert live(db) == [(1, 3)]


def test_an_upsert_does_not_build_on_a_dead_row(db):
    table(db)
    db.run(UPSERT, 1, 1)
    db.run("delete from t")
    db.run(UPSERT.replace("price = excluded.price", "price = t.price + excluded.price"), 5, 2)
    assert live(db) == [(5, 2)]


@pytest.mark.parametrize("sweep", ["delete from t", "update t set tombstoned = true"])
def test_a_sweep_by_observed_at_fails_once_a_write_has_not_moved_it(db, sweep):
    table(db)
    db.run(UPSERT, 1, 1)
    db.run(UPSERT + ", observed_at = excluded.observed_at", 1, 1)
    assert "polled" in db.fails("23R02", f"{sweep} where observed_at < now()").message_hint
    db.fails("23R02", f"{sweep} where observed_at < now() returning id")
    db.run(f"{sweep} where id in (select id from t where observed_at < now()) returning id, observed_at")
    assert live(db) == []


def test_a_move_by_delete_returning_fails(db):
    table(db)
    db.run(UPSERT, 1, 1)
    move = "with x as ({} returning *) insert into t (id, price, source_version) select 2, price, 2 from x"
    db.fails("23R02", move.format("delete from t"))
    db.run("with x as (delete from t returning 1) select count(*) from x")
    assert live(db) == []


def test_a_reload_with_a_renamed_column_fails(db):
    table(db)
    db.run(UPSERT, 7, 1)
    reload = """delete from t; select freshness.ingest('t', '{"id": 1, "cost": 7, "source_version": 2}')"""
    assert "price" in db.fails("22004", reload).message_primary
    assert live(db) == [(7, 1)]


@pytest.mark.parametrize(
    ("version", "dead", "assigned", "rows"),
    [(6, True, "price", []), (2, True, "tombstoned", [(1, 5)]), (2, False, "observed_at", [(1, 5)])],
)
def test_an_offered_version_counts_though_set_leaves_it_out(db, version, dead, assigned, rows):
    table(db)
    db.run(UPSERT, 1, 5)
    db.run(f"""insert into t (id, price, source_version, tombstoned) values (1, 1, {version}, {dead})
               on conflict (id) do update set {assigned} = excluded.{assigned}""")
    assert live(db) == rows and db.value("select sum(confirmed) from freshness.write_stats") == 0


@pytest.mark.parametrize("order", [1, -1])
def test_an_offered_epoch_counts_though_set_leaves_it_out(db, order):
    db.run("""create table t (id int primary key, price int, era int not null, source_version bigint not null,
              observed_at timestamptz not null default now(), tombstoned boolean not null default false);
              select freshness.guard('t', epoch => 'era')""")
    upsert = """insert into t values (1, %s, %s, %s)
                on conflict (id) do update set price = excluded.price, source_version = excluded.source_version"""
    for write in [(5, 1, 100), (6, 2, 1)][::order]:
        db.run(upsert, *write)
    assert db.row("select price, era, source_version from t") == (6, 2, 1)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 1, 0)])
def test_coalesce_is_a_patch(db, order):
    table(db, KEEP)
    for number in order:
        db.run(PATCH, *[(100, 9, 1), (120, None, 3), (None, 0, 2)][number])
    assert live(db) == [(120, 3)] and db.row(STOCK) == (0, "serve")


def test_a_copied_row_keeps_the_age_of_each_class(db):
    table(db, KEEP)
    db.run("insert into t (id, units, source_version, observed_at) values (1, 9, 1, now() - interval '9 days')")
    db.run(PATCH, 120, None, 3)
    db.run("""create table copy as table t; set local freshness.repair = 'reload'; truncate t""")
    db.run("insert into t table copy")
    assert db.row(STOCK) == (9, "revalidate_first")
    db.run(PATCH, None, 0, 2)
    assert live(db) == [(120, 3)] and db.row(STOCK) == (0, "serve")


def test_a_late_coalesce_patch_disputes_without_keep(db):
    table(db)
    for patch in (100, 9, 1), (120, None, 3), (None, 0, 2):
        db.run(PATCH, *patch)
    assert db.row(STOCK) == (9, "revalidate_first")


@pytest.mark.parametrize("arguments", ["polled => true", "version => 'observed_at', local => '{source_version}'"])
def test_now_comes_after_what_its_transaction_stamped(db, arguments):
    table(db, arguments)
    db.run("alter table t alter source_version set default 1")
    first = """select freshness.ingest('t', '{"id": 1, "price": 1, "source_version": 1, "class_versions": null}');"""
    db.run(first + UPSERT % (2, 1))
    assert live(db) == [(2, 1)]


def test_a_look_beats_a_message_from_a_fast_clock(db):
    table(db)
    db.run("insert into t (id, price, source_version, source_as_of) values (1, 1, 1, now() + interval '50 s')")
    db.run("""select freshness.ingest('t', '{"id": 1, "price": 2, "source_version": 1}', look => true)""")
    assert live(db) == [(2, 1)]


def test_a_replayed_delete_keeps_a_patched_rows_expiry(db):
    table(db, KEEP)
    db.run("insert into t (id, price, valid_until, source_version) values (1, 1, '2020-01-01', 3)")
    for statement in (
        "update t set units = 2, source_version = 4",
        "delete from t",
        "update t set units = 2, source_version = 4 where id = 1",
    ):
        db.run(statement)
    assert db.rows("select valid_until < now() from t where not tombstoned") == [(True,)]


@pytest.mark.parametrize("conflict", ["", "on conflict (id) do update set source_version = excluded.source_version"])
def test_a_put_from_the_future_takes_back_its_delete(db, conflict):
    table(db, version="timestamptz")
    put = "insert into t (id, price, source_version) values (1, {}, now() + interval '{} min')"
    db.run(put.format(1, 0))
    db.run(f"delete from t; {put.format(2, 2)} {conflict}")
    assert [price for price, _ in live(db)] == [1]


def test_a_late_tombstone_takes_back_its_delete(db):
    table(db)
    db.run(UPSERT, 10, 5)
    db.run("delete from t; insert into t (id, source_version, tombstoned) values (1, 2, true)")
    assert live(db) == [(10, 5)]


def test_a_default_that_was_sent_is_not_lost_in_the_call_that_loads_the_library(db):
    table(db, KEEP)
    db.run("""create function put(n int, v int) returns void language plpgsql as $$ begin
              insert into t (id, units, source_version) values (1, n, v)
              on conflict (id) do update set units = excluded.units, source_version = excluded.source_version;
              end $$""")
    fresh = db.connect()
    fresh.run("select put(0, 5)")
    fresh.run("select put(9, 3)")
    assert db.row(STOCK) == (0, "serve")


def test_ten_digits_are_no_year(db):
    table(db)
    db.fails("22008", "insert into t (id, source_version, valid_until) values (1, 1, '1724651015')")
    db.run("insert into t (id, source_version, valid_until) values (1, 1, '9999-12-31 23:59-12')")
    db.run(
        """create table u (id int primary key, ends timestamptz[], last date, source_version int8,
                          observed_at timestamptz, tombstoned bool)"""
    )
    db.run("select freshness.guard('u', absent => 'default')")
    for field in '"ends": [1724651015]', '"last": "1724651015Z"':
        db.fails("22008", f"""select freshness.ingest('u', '{{"id": 1, "source_version": 1, {field}}}')""")


@pytest.mark.parametrize("policy", ["tenant = current_user", "mine(t)"])
def test_a_policy_may_read_a_generated_column_or_the_whole_row(db, policy):
    db.run("""create table t (id int primary key, doc jsonb, price int,
              tenant text generated always as (doc ->> 't') stored,
              source_version bigint not null, observed_at timestamptz not null default now(), tombstoned boolean)""")
    db.run("create function mine(t) returns boolean return ($1).tenant = current_user")
    db.run(f"alter table t enable row level security; create policy own on t using ({policy})")
    db.run("select freshness.guard('t')")
    db.run("""insert into t (id, doc, price, source_version, tombstoned) values (1, '{"t": "a"}', 1, 1, false)""")
    db.run("""update t set doc = '{"t": "b"}', source_version = 2""")
    assert db.value("select count(*) from freshness.handover") == 1
