"""An error inside the library leaves the transaction as an error in plain SQL would."""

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
