"""Guards on real tables: their shapes, their constraints, and what happens when they are altered."""

import pytest

from tests.guard.offers import GUARD, TABLE, delete, dumps, ingest, put, snapshot, state, stats, t, upsert

BOOKKEEPING = "observed_at timestamptz, tombstoned boolean"


def problems(db):
    return db.column("select problem from freshness.check_guards()")


@pytest.mark.parametrize(
    ("key_type", "key", "same_key"),
    [
        ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "A0EEBC999C0B4EF8BB6D6BB9BD380A11"),
        ("numeric", "1.50", "1.5"),
        ("smallint", -3, "-3"),
        ("char(5)", "ab", "ab  "),
        ("varchar(9)", 'é"\\', 'é"\\'),
        ("timestamptz", "2026-01-01 01:00+01", "2026-01-01 00:00Z"),
        ("date", "2026-01-02", "January 2, 2026"),
        ("bytea", "\\x61", "a"),
        ("mood", "glad", "glad"),
        ("code", "x", "x"),
    ],
)
def test_a_key_is_known_however_it_is_spelled(db, key_type, key, same_key):
    db.run("create type mood as enum ('glad'); create domain code as text check (value <> '')")
    db.run(f"create table t (k {key_type} primary key, x int not null, source_version int, {BOOKKEEPING})")
    db.run("select freshness.guard('t')")
    assert ingest(db, {"k": key, "source_version": 5, "tombstoned": True}, table="t") == ["deleted"]
    db.run("set timezone = 'Asia/Tokyo'; set bytea_output = escape; set datestyle = 'ISO, DMY'")
    rows = [{"k": same_key, "x": 1, "source_version": version} for version in (4, 6)]
    assert ingest(db, *rows, {"k": key, "source_version": 7, "tombstoned": True}, table="t") == [
        "stale",
        "revived",
        "deleted",
    ]


@pytest.mark.parametrize(
    ("version_type", "low", "high"),
    [("numeric", 9.5, "10.25"), ("pg_lsn", "7F/FF", "FFFFFFFF/0"), ("timestamptz", t(1), t(2)), ("smallint", -2, 1)],
)
def test_version_types(db, version_type, low, high):
    db.run(f"create table t (k int primary key, x int not null, source_version {version_type}, {BOOKKEEPING})")
    db.run("select freshness.guard('t')")
    rows = [{"k": 1, "x": 1, "source_version": version} for version in (low, high, low, high)]
    rows += [{"k": 2, "source_version": high, "tombstoned": True}, {"k": 2, "x": 1, "source_version": low}]
    assert ingest(db, *rows, table="t") == ["inserted", "updated", "stale", "duplicate", "deleted", "stale"]


def test_a_version_that_would_freeze_the_row_is_refused(db):
    db.run(f"create table t (k int primary key, source_version numeric, {BOOKKEEPING}); select freshness.guard('t')")
    for version in "NaN", "Infinity":
        db.fails("22023", "insert into t values (1, %s)", version)


def test_awkward_names_and_columns(db):
    db.run(
        '''create schema "Mön; drop"; create table "Mön; drop"."Öffer ""x""" (
             gone int, id bigint generated always as identity primary key, serial_no serial,
             "Ключ" text not null unique,
             "the price" numeric not null, doubled numeric not null generated always as ("the price" * 2) stored,
             doc json, tags text[], long text, seen timestamptz default clock_timestamp(), n int default 3,
             "v'" int, "at" timestamptz, "dead?" bool);
           alter table "Mön; drop"."Öffer ""x""" drop gone'''
    )
    table = '"Mön; drop"."Öffer ""x"""'
    db.run("select freshness.guard(%s, 'v''', key => '{Ключ}', observed_at => 'at', tombstone => 'dead?')", table)
    long = db.value("select string_agg(md5(g::text), '') from generate_series(1, 3000) g")
    row = {"Ключ": "ü", "the price": "1.0", "doc": {"a": [1]}, "tags": ["x", 'y"'], "long": long, "v'": 1}
    rows = (
        row,
        row | {"the price": "1.00"},
        row | {"v'": 2, "long": long + "!"},
        {"Ключ": "other", "v'": 1, "dead?": True},
    )
    assert ingest(db, *rows, table=table) == ["inserted", "duplicate", "updated", "deleted"]
    assert db.row(f"select id is not null, doubled, doc, tags, n from {table}") == (True, 2, {"a": [1]}, ["x", 'y"'], 3)
    assert db.rows("select field_class, new_value from freshness.change_log") == [("long", {"long": long + "!"})]
    db.run(f"delete from {table}")
    assert db.value("select freshness.purge_tombstones(%s, '0')", table) == 1


def test_partitions_attached_before_and_after(db):
    db.run(f"{TABLE} partition by list (supplier); create table a partition of offer for values in ('a')")
    db.run(GUARD)
    db.run("""create table b (tombstoned bool not null, valid_until timestamptz, observed_at timestamptz not null,
                note text, source_as_of timestamptz, source_version bigint not null, units int, price int not null,
                sku text not null, supplier text not null);
              alter table offer attach partition b for values in ('b')""")
    for supplier in "ab":
        rows = [
            row | {"supplier": supplier} for row in (put(2), put(1), delete(3), delete(3, sku="x"), put(2, sku="x"))
        ]
        assert ingest(db, *rows) == ["inserted", "stale", "deleted", "deleted", "stale"]
    assert db.run("update b set source_version = 4, price = 5 where sku = 'k'") == 1
    assert db.value("select revived from freshness.write_stats where source = 'b'") == 1
    db.run("delete from offer")
    assert db.value("select count(*) from offer where tombstoned") == 2
    db.fails("23R02", "truncate a")
    assert problems(db) == ["partition public.b is not protected from TRUNCATE"]
    db.run(GUARD)
    db.fails("23R02", "truncate b")
    assert problems(db) == []
    db.fails("55000", "select freshness.guard('a')")
    db.run("alter table offer detach partition b; update b set price = 1; truncate b")


def test_foreign_key_actions_go_through_and_the_dump_restores(offers, empty_db):
    offers.run("""create table supplier (id text primary key); insert into supplier values ('a'), ('b');
                  create table size (units int primary key); insert into size values (1);
                  alter table offer add foreign key (supplier) references supplier on delete cascade on update cascade,
                                    add foreign key (units) references size on delete set null""")
    ingest(offers, put(1), put(1, supplier="b"))
    offers.run("delete from supplier where id = 'a'; update supplier set id = 'c'; delete from size")
    assert offers.rows("select supplier, units, tombstoned from offer") == [("c", None, False)]
    empty_db.psql(offers.cluster.tool("pg_dump", offers.name))
    assert ingest(empty_db, put(0, supplier="c")) == ["stale"]
    assert problems(empty_db) == []


def test_purging_skips_referenced_rows(offers):
    offers.run("create table line (s text, k text, foreign key (s, k) references offer on delete cascade)")
    ingest(offers, put(1), put(1, sku="free"))
    offers.run("insert into line values ('a', 'k'); delete from offer")
    assert offers.value("select freshness.purge_tombstones('offer', '0')") == 1
    assert offers.column("select sku from offer union all select k from line") == ["k", "k"]


def test_a_local_column_that_is_not_null_does_not_stop_updates(offers):
    offers.run("alter table offer alter note set not null")
    offers.run(
        "insert into offer (supplier, sku, price, note, source_version, observed_at) "
        "values ('a', 'k', 1, 'mine', 1, %s)",
        t(0),
    )
    assert ingest(offers, put(2), delete(3)) == ["updated", "deleted"]
    assert offers.value("select note from offer") == "mine"


def test_a_poller_with_no_version_and_no_tombstones(db):
    db.run(
        "create table offer (supplier text, sku text, price int, observed_at timestamptz, primary key (supplier, sku))"
    )
    db.run("select freshness.guard('offer', 'observed_at', 'supplier', tombstone => '')")
    assert [ingest(db, put(0, price), at=at)[0] for price, at in [(1, 10), (1, 20), (2, 15), (2, 30)]] == [
        "inserted", "updated", "stale", "updated",
    ]  # fmt: skip
    assert db.rows("select look, previous_as_of, observed_at from freshness.change_log") == [(True, t(20), t(30))]
    assert db.value("select outcome from freshness.confirm('offer', %s, %s)", dumps(put(0)), t(40)) == "confirmed"
    assert snapshot(db, [put(0, sku="other")], as_of=50) == {"inserted": 1, "deleted": 1}
    assert ingest(db, put(0), at=45) == ["stale"]
    assert db.run("delete from offer") == 1


@pytest.mark.parametrize(
    ("table", "arguments", "sqlstate", "word"),
    [
        (f"(k int, source_version int, {BOOKKEEPING})", "", "42P16", "primary key"),
        (f"(k int primary key deferrable, source_version int, {BOOKKEEPING})", "", "42P16", "primary key"),
        (f"(k int unique, source_version int, {BOOKKEEPING})", ", key => '{k}'", "42P16", "NOT NULL"),
        (f"(k float8 primary key, source_version int, {BOOKKEEPING})", "", "42804", "double precision"),
        (f"(k int primary key, source_version text, {BOOKKEEPING})", "", "42804", "text"),
        (f"(k int primary key, source_version timestamp, {BOOKKEEPING})", "", "42804", "timestamptz"),
        ("(k int primary key, source_version int, observed_at timestamp, tombstoned bool)", "", "42804", "timestamptz"),
        ("(k int primary key, source_version int, observed_at timestamptz)", "", "42703", "tombstone => ''"),
        (f"(k int primary key, source_as_of timestamptz, {BOOKKEEPING})", ", 'source_as_of'", "22023", "version_from"),
        (
            f"(k int primary key, source_version int generated always as (k) stored, {BOOKKEEPING})",
            "",
            "42P16",
            "generated",
        ),
        (
            f"(k int primary key, source_version int, {BOOKKEEPING})",
            """, fields => '{"a": ["nope"]}'""",
            "42703",
            "nope",
        ),
        (f"(k int primary key, source_version int, {BOOKKEEPING})", """, fields => '{"a": ["k"]}'""", "22023", "both"),
        (f"(k int primary key, source_version int, {BOOKKEEPING})", ", fields => '[1]'", "22023", "fields"),
        (f"(k int primary key, source_version int, {BOOKKEEPING})", ", valid_until => 'expires'", "42703", "expires"),
        (
            f"(k int primary key, source_version int, {BOOKKEEPING}); create table c () inherits (t)",
            "",
            "42P16",
            "inheritance",
        ),
    ],
)
def test_a_shape_that_cannot_be_made_safe_is_refused(db, table, arguments, sqlstate, word):
    db.run(f"create table t {table}")
    error = db.fails(sqlstate, f"select freshness.guard('t'{arguments})")
    assert word in error.message_primary + error.message_hint


def test_guard_runs_twice_in_a_migration_and_unguard_leaves_a_plain_table(db):
    with db.connection.transaction():
        db.run(f"{TABLE}; {GUARD}")
        ingest(db, put(2), delete(2, sku="x"))
        db.run(GUARD)
        assert ingest(db, put(1), put(1, sku="x")) == ["stale", "stale"]
    db.run("select freshness.unguard('offer'); select freshness.unguard('offer')")
    assert upsert(db, put(1)) == db.run("delete from offer") == 1
    assert db.value("select count(*) from pg_trigger where tgrelid = 'offer'::regclass") == 0
    assert db.value("select count(*) from freshness.tombstone") == 0


@pytest.mark.parametrize(
    "change", ["rename price to cost", "drop units", "alter source_version type numeric", "drop constraint offer_pkey"]
)
def test_an_altered_table_fails_closed(offers, change):
    ingest(offers, put(5))
    offers.connect().run(f"alter table offer {change}")
    assert "freshness.guard()" in offers.fails("55000", "update offer set note = 'x'").message_hint
    assert "broken" in problems(offers)[0]


def test_guarding_again_after_a_rename_keeps_the_records(offers):
    ingest(offers, put(1), put(2, 5), delete(5, sku="x"))
    offers.run(f"alter table offer rename sku to code; {GUARD}")
    assert ingest(offers, put(4, code="x")) == ["stale"]
    assert offers.value("select key from freshness.change_log") == {"supplier": "a", "code": "k"}
    offers.run("alter table offer add other int")
    offers.fails("55000", GUARD.replace("source_column", "version => 'other', source_column"))


def test_a_column_added_to_a_guard_without_fields_is_a_feed_column(db):
    db.run(f"{TABLE}; select freshness.guard('offer'); alter table offer add colour text")
    ingest(db, put(2, note=None, colour="red"))
    db.fails("23R02", "update offer set colour = 'blue'")
    assert "colour" in db.value("select fields from freshness.guards")


def test_check_guards_finds_disabled_later_and_dropped_triggers(offers):
    offers.run("""create function undo() returns trigger language plpgsql as 'begin return old; end';
                  create trigger early before update on offer for each row execute function undo();
                  create trigger zzz before update on offer for each row execute function undo();
                  alter table offer disable trigger zz_freshness_guard""")
    assert len(problems(offers)) == 2
    for fix in offers.column("select fix from freshness.check_guards()"):
        offers.run(GUARD if fix.startswith("Call freshness.guard()") else fix)
    assert problems(offers) == []
    offers.run("drop trigger zz_freshness_guard on offer")
    assert problems(offers) == ["its guard's trigger was dropped"]


def test_a_new_table_inherits_nothing(offers):
    ingest(offers, put(1), put(2, 5), delete(5, sku="x"))
    offers.run(f"drop table offer; {TABLE}; {GUARD}")
    assert ingest(offers, put(1, sku="x")) == ["inserted"]
    assert offers.rows("select * from freshness.change_log") == [] and stats(offers) == {"inserted": 1}
    offers.run("select freshness_internal.forget_orphans()")
    assert offers.value("select count(*) from freshness.tombstone") == 0


def test_a_dump_of_the_schema_alone_gives_a_working_guard(offers, empty_db):
    empty_db.psql(offers.cluster.tool("pg_dump", "--schema-only", offers.name))
    assert ingest(empty_db, put(2), put(1), put(3, 5)) == ["inserted", "stale", "updated"]
    assert empty_db.value("select count(*) from freshness.change_log") == 1


def test_writes_by_users_triggers_are_ordinary_writes(offers):
    offers.run("""create function echo() returns trigger language plpgsql as $$ begin
                    insert into offer (supplier, sku, price, source_version, observed_at)
                    values ('a', 'echo', 1, 1, now()) on conflict do nothing;
                    return case when new.sku <> 'skip' then new end; end $$;
                  create trigger echo before insert on offer for each row
                  when (new.sku <> 'echo') execute function echo()""")
    assert ingest(offers, put(1, sku="skip"), put(1), put(0)) == ["skipped", "inserted", "stale"]
    assert state(offers, "echo")[:2] == (1, 1)


def test_an_expiry_is_never_ignored(db):
    db.run(f"create table t (k int primary key, source_version int, {BOOKKEEPING}); select freshness.guard('t')")
    db.run("alter table t add valid_until timestamptz default now() - interval '1 s'")
    db.fails("55000", "insert into t values (1, 1)")
    db.run("select freshness.guard('t')")
    db.run("select freshness.ingest('t', %s)", dumps({"k": 1, "source_version": 1}))
    assert db.value("select freshness.evaluate_row(t, 'price', 'listing') from t") == "revalidate_first"


def test_check_guards_finds_a_disabled_commitment(offers):
    offers.run("""create table hold (s text, k text, foreign key (s, k) references offer);
                  select freshness.guard_commitment('hold', 'offer', 'price', 'quote');
                  alter table hold disable trigger user""")
    assert problems(offers)
    for fix in offers.column("select fix from freshness.check_guards()"):
        offers.run(fix)
    assert problems(offers) == []


def test_a_unique_index_that_is_added_to_one_partition_counts_at_once(db):
    db.run("""create table item (region int, id int, code text, source_version int, observed_at timestamptz,
                                 tombstoned bool, primary key (region, id)) partition by list (region);
              create table first partition of item for values in (1); select freshness.guard('item')""")

    def write(*codes):
        rows = [{"region": 1, "id": id, "code": code, "source_version": version} for id, code, version in codes]
        return ingest(db, *rows, table="item")

    write((1, "a", 1), (2, "b", 1))
    db.connect().run("create unique index on first (code)")
    assert write((2, "c", 2), (1, "b", 2)) == ["updated", "updated"]
