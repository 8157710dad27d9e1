"""An error inside the library reaches the client whole, and leaves the transaction as any other would."""

from contextlib import closing

import psycopg
import pytest

OFFER = """
    create table offer (
        sku text primary key, price int, units int, source_version bigint not null, observed_at timestamptz not null,
        synced_at timestamptz, tombstoned boolean not null default false, x bigint default 0, y bigint default 0);
    select freshness.guard('offer', fields => '{"price": ["price", "units"]}');
"""
STAGING = """
    create table staging as
    select md5(n::text) as sku, n as price, 1 as units, 1 as source_version from generate_series(1, 30000) n;
    create table done (step text);
"""
PROMOTE = "perform freshness.promote_snapshot('offer', 'staging', now())"
FAULTS = {
    "the sort runs out of disk": ("53400", "set work_mem = '64kB'; set temp_file_limit = '64kB'"),
    "a constraint fails": ("23514", "alter table offer add check (price < 20000)"),
    "a value does not parse": ("22P02", "alter table staging alter units type text using 'many'"),
    "a column is missing": ("42703", "alter table staging drop sku"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_handler_rolls_back_its_whole_block_when_a_snapshot_fails(db, fault):
    sqlstate, setup = FAULTS[fault]
    db.run(OFFER + STAGING + setup)
    db.run(f"""
        do $$ begin
            insert into done values ('before');
            begin
                insert into done values ('inside');
                {PROMOTE};
            exception when others then
                insert into done values (sqlstate);
            end;
        end $$""")
    assert db.column("select step from done") == ["before", sqlstate]
    assert db.value("select count(*) from offer") == 0
    assert db.notices == []


READS = [
    "freshness.evaluate_row({}, 'price', 'reservation')",
    "freshness.assess_row({}, 'price', 'reservation')",
    "freshness.label_row({})",
    "freshness.rate_row({}, 'price')",
    "freshness.row_key({})",
]


def outcome(db, read):
    """The SQLSTATE of reading a row that was put aside before one of its columns grew, if that fails."""
    try:
        with db.connection.transaction(force_rollback=True):
            db.run(f"""
                do $$ declare kept offer[] := array(select o from offer o); begin
                    alter table offer alter price type bigint;
                    perform freshness.guard('offer', fields => '{{"price": ["price", "units"]}}');
                    perform {read.format("kept[1]")};
                end $$""")
    except psycopg.Error as error:
        return error.sqlstate
    return None


@pytest.mark.parametrize("read", READS)
def test_a_row_from_before_its_table_was_altered_is_refused_as_postgresql_refuses_it(db, read):
    db.run(OFFER + "insert into offer values ('A', 1, 1, 1, now() - interval '30 days', now())")
    checks_versions = db.rows("select from pg_settings where name = 'composite_type_mismatch'")
    expected = outcome(db, "({}).observed_at")
    assert expected == ("22P07" if checks_versions else None)
    assert outcome(db, read) == expected


@pytest.fixture(scope="module", params=["UTF8", "LATIN1"])
def encoded(request, cluster):
    """A guarded table whose names are not ASCII, in a database of each encoding."""
    name = f"errors_{request.param.lower()}"
    with closing(cluster.connect()) as admin:
        admin.run(f"create database {name} template template0 encoding '{request.param}'")
    with closing(cluster.connect(name)) as db:
        db.run("""
            create extension pg_freshness;
            create table "vare_æ" ("nøkkel" text primary key, "blå" int constraint "må_være_få" check ("blå" < 10),
                source_version bigint not null, observed_at timestamptz not null, tombstoned boolean default false);
            select freshness.guard('"vare_æ"')""")
        yield db


def test_text_crosses_in_the_encoding_of_the_database(encoded):
    ingest = """select * from freshness.ingest('"vare_æ"', '{"nøkkel": "på", "blå": 1, "source_version": 1}')"""
    assert encoded.rows(ingest) == [({"nøkkel": "på"}, "inserted", "1")]
    assert encoded.value("select freshness_internal.fold_name('blå')") == "blå"
    assert '"grønn"' in encoded.fails("22023", "select freshness.budget('grønn', 'listing')").message_primary


def test_an_error_from_a_query_inside_arrives_whole(encoded):
    ingest = """perform freshness.ingest('"vare_æ"', '{"nøkkel": "å", "blå": 11, "source_version": 1}')"""
    error = encoded.fails("23514", f"do $$ begin {ingest}; end $$")
    assert (error.table_name, error.constraint_name) == ("vare_æ", "må_være_få")
    assert error.message_primary.startswith("row 1: ")
    assert "(å, 11," in error.message_detail
    assert error.context.count('SQL statement "INSERT INTO') == error.context.count("inline_code_block") == 1


def test_our_own_error_keeps_its_sqlstate_through_nested_calls(db):
    db.run(f"""{OFFER}
        insert into offer values ('A', 1, 1, 1, now());
        create function edit_by_hand() returns trigger language plpgsql as $$
            begin update offer set price = 2 where sku = 'A'; return null; end $$;
        create trigger edit after insert on offer for each row execute function edit_by_hand()""")
    row = '{"sku": "B", "price": 1, "units": 1, "source_version": 1}'
    error = db.fails("23R02", "select freshness.ingest('offer', %s)", row)
    assert error.message_detail and error.message_hint
    assert error.context.count("edit_by_hand()") == 1


def test_handled_errors_leave_no_memory_behind(db):
    used = "select sum(total_bytes) from pg_backend_memory_contexts"
    fail = """do $$ begin for n in 1..3000 loop
                  begin perform freshness.ingest('offer', '{"sku": "A", "price": "x", "source_version": 1}');
                  exception when invalid_text_representation then null; end;
              end loop; end $$"""
    db.run(f"{OFFER} begin; {fail}")
    before = db.value(used)
    db.run(fail)
    assert db.value(used) - before < 3000 * 100
