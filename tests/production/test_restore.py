"""Dumps and pg_upgrade keep everything, and writes go on correctly afterwards."""

import os
from contextlib import closing

import pytest

from tests.cluster import Cluster, running
from tests.production.calls import answers, calls, errors
from tests.production.site import DUTIES, build, carry_on, contents, ingest, offer, relations

GRANTS = "select duty, role::text from freshness.duties order by 1, 2"
# PostgreSQL 15.20 gives every table's columns an option that 18.6 refuses, with or without this extension.
FORGET_COLUMN_VERSIONS = """
    update pg_attribute set attoptions = (select array_agg(o) from unnest(attoptions) o where o !~ '^pg_attver=')
    where attoptions is not null and attrelid >= 16384
"""


def grant_duties(db):
    for duty in DUTIES:
        db.connect(f"{duty}_role").close()
        db.run("select freshness.grant_duty(%s, %s)", duty, f"{duty}_role")
    assert len(db.rows(GRANTS)) == len(DUTIES)


def test_the_site_fills_every_table_and_sequence(site):
    """Or the other tests would not notice that one was lost."""
    held = contents(site)
    filled_by_old_dumps = {"freshness.change_entry", "freshness.queue_feed", "freshness.queue_tally"}
    used_only_by_a_run = {"freshness.maintenance_lock", "freshness.noted_feed", "freshness.unfinished_run"}
    empty = filled_by_old_dumps | used_only_by_a_run | {"public.reservation"}
    assert {name for name, rows in held.items() if not rows} == empty
    assert all(held[sequence][0][1] for sequence in relations(site, "S"))


def test_every_function_and_view_can_be_called(site):
    assert errors(answers(site, calls(site))) == {}


@pytest.mark.parametrize(
    ("dump", "restore"),
    [(["-Fp"], None), (["-Fp", "--column-inserts"], None), (["-Fc"], ["-1"]), (["-Fd", "-j", "4"], ["-j", "4"])],
    ids=["plain", "inserts", "custom", "parallel"],
)
def test_dump_and_restore(site, empty_db, tmp_path, dump, restore):
    grant_duties(site)
    backup = site.connect("backup")
    site.run("grant pg_read_all_data to backup")
    site.cluster.tool("pg_dump", "-d", backup.dsn, "-f", tmp_path / "dump", *dump)
    if restore:
        site.cluster.tool("pg_restore", "-d", empty_db.dsn, "--exit-on-error", *restore, tmp_path / "dump")
    else:
        empty_db.psql((tmp_path / "dump").read_text())
    assert contents(empty_db) == contents(site)
    assert empty_db.rows(GRANTS) == site.rows(GRANTS)
    carry_on(empty_db)


def test_schema_and_data_restored_apart(site, empty_db):
    empty_db.psql(site.cluster.tool("pg_dump", "-d", site.dsn, "--schema-only"))
    empty_db.psql(site.cluster.tool("pg_dump", "-d", site.dsn, "--data-only", "--disable-triggers"))
    assert contents(empty_db) == contents(site)
    carry_on(empty_db)


def test_a_clean_restore_over_a_database_that_has_moved_on(site, tmp_path):
    before = contents(site)
    site.cluster.tool("pg_dump", "-d", site.dsn, "-Fc", "-f", tmp_path / "dump")
    carry_on(site)
    site.run('drop schema "Far away" cascade')  # pg_restore cannot clean the key of any partition
    site.cluster.tool("pg_restore", "-d", site.dsn, "--clean", "--if-exists", "--exit-on-error", tmp_path / "dump")
    assert contents(site) == before
    carry_on(site)


def test_a_dump_of_some_tables_gives_working_guards_without_their_records(site, empty_db):
    empty_db.run("create extension pg_freshness")
    empty_db.psql(site.cluster.tool("pg_dump", "-d", site.dsn, "--table=offer"))
    assert ingest(empty_db, offer("sku-1", 5), offer("sku-9", 1)) == ["stale", "inserted"]
    assert empty_db.rows("select * from freshness.check_guards()") == []


def test_records_of_dropped_and_temporary_tables_stay_behind(site, empty_db):
    before = contents(site)
    for kind in "", "temporary":
        site.run(f"create {kind} table passing (like offer including all)")
        site.run("select freshness.guard('passing')")
        ingest(site, offer("a", 1, note=None), offer("b", 9, tombstoned=True), table="passing")
        if not kind:
            site.run("drop table passing")
    empty_db.psql(site.cluster.tool("pg_dump", "-d", site.dsn))
    # Only the dropped table's name is kept, in case another takes it.
    assert empty_db.run("delete from freshness.guarded_name where table_name = 'passing'") == 1
    assert contents(empty_db) == before


def test_pg_upgrade():
    """From the major version of `make test-server FROM=15`, or else from this one."""
    older = {name: os.environ.get(f"OLD_{name}", os.environ[name]) for name in ("PG_CONFIG", "EXTENSION_DIR")}
    new = Cluster()
    try:
        with running(environment=older) as old:
            with closing(old.connect()) as db:
                db.run("create extension pg_freshness")
                build(db)
                grant_duties(db)
                before, grants = contents(db), db.rows(GRANTS)
                if "OLD_PG_CONFIG" in os.environ:
                    db.run(FORGET_COLUMN_VERSIONS)
            old.control("stop")
            new.control("init")
            directories = ["-b", old.directory / "bin", "-B", new.directory / "bin", "-d", old.data, "-D", new.data]
            try:
                new.tool("pg_upgrade", *directories, "--no-sync", as_server=True)
            finally:
                # It keeps its logs only if it failed.
                for log in new.data.glob("pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log"):
                    print(log.read_text()[-4000:])
        new.control("start")
        with closing(new.connect()) as db:
            assert contents(db) == before
            assert db.rows(GRANTS) == grants
            assert errors(answers(db, calls(db))) == {}
            before = contents(db)  # those calls drew on sequences
            # An upgraded database must still be one that can be dumped.
            db.run("create database restored")
            with closing(new.connect("restored")) as restored:
                restored.psql(new.tool("pg_dump", "-d", db.dsn))
                assert contents(restored) == before
                assert restored.rows(GRANTS) == grants
            carry_on(db)
    finally:
        new.remove()
