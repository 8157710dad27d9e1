"""The library under the SQL of another version, as it is between installing the files and ALTER EXTENSION UPDATE."""

import json
from contextlib import closing

import psycopg
import pytest

from tests.cluster import Cluster, running
from tests.production.calls import answers, attempt, calls, errors
from tests.production.releases import RELEASED, SAMPLES, VERSION
from tests.production.site import carry_on
from tests.production.test_releases import install

WRITES = [
    "insert into offer select * from offer on conflict do nothing",
    "update offer set source_version = source_version + 1",
    "delete from offer",
    "truncate offer cascade",
    "insert into reservation (supplier, sku) select supplier, sku from offer",
]


def says_to_update(error):
    return error.sqlstate == "55000" and "ALTER EXTENSION pg_freshness UPDATE" in (error.message_hint or "")


def refusals(db):
    """The names of the calls that say to update. Any other must work, or be refused for a fault of its own."""
    failed = {call: error for call in calls(db, internal=True) if isinstance(error := attempt(db, call), psycopg.Error)}
    return {call.name for call, error in failed.items() if says_to_update(error.diag)}, {
        call.signature: f"{error.sqlstate}: {error}"
        for call, error in failed.items()
        if not says_to_update(error.diag) and (not call.internal or error.sqlstate.startswith("XX"))
        if call.name != "prepare_citus"
    }


@pytest.fixture(params=RELEASED)
def old(request, empty_db):
    """A release's sample under that release's SQL. Its triggers are made after its rows, as in any restore."""
    install(empty_db, request.param)
    empty_db.psql((SAMPLES / request.param / "dump.sql").read_text())
    return request.param, empty_db


def test_under_released_sql_a_call_works_or_says_to_update(old):
    _, db = old
    refused, broken = refusals(db)
    assert broken == {}
    assert {"ingest", "claim", "guards"} <= refused
    for write in WRITES:
        assert says_to_update(db.fails("55000", write)), write
    db.run("alter extension pg_freshness update")
    assert errors(answers(db, calls(db))) == {}
    carry_on(db)


def test_under_released_sql_the_data_can_be_dumped(old):
    version, db = old
    dump = db.cluster.tool("pg_dump", "-d", db.dsn)
    for name, forms in json.loads((SAMPLES / version / "types.json").read_text()).items():
        text = db.value(f"select {name}::text from summary")
        assert json.loads(forms["text"]).items() <= json.loads(text).items()
        assert text in dump
    with db.connection.cursor() as cursor:
        with cursor.copy("copy summary to stdout (format binary)") as copy:
            sent = b"".join(bytes(block) for block in copy)
        db.run("create table received (like summary)")
        with cursor.copy("copy received from stdin (format binary)") as copy:
            copy.write(sent)
    assert db.column("select r::text from received r") == db.column("select s::text from summary s")


@pytest.mark.parametrize("version", RELEASED)
def test_pg_upgrade_carries_released_sql_to_this_library(version):
    new = Cluster()
    try:
        with running() as old:
            with closing(old.connect()) as db:
                install(db, version)
                db.psql((SAMPLES / version / "dump.sql").read_text())
            old.control("stop")
            new.control("init")
            directories = ["-b", old.directory / "bin", "-B", new.directory / "bin", "-d", old.data, "-D", new.data]
            new.tool("pg_upgrade", *directories, "--no-sync", as_server=True)
        new.control("start")
        with closing(new.connect()) as db:
            db.run("alter extension pg_freshness update")
            assert errors(answers(db, calls(db))) == {}
            carry_on(db)
    finally:
        new.remove()


def test_the_tables_of_any_other_version_are_left_alone(site):
    site.run("update pg_extension set extversion = '9.9.9' where extname = 'pg_freshness'")
    with closing(site.connect()) as db:
        refused, broken = refusals(db)
        assert broken == {}
        assert {"ingest", "claim", "track", "learn", "set_tier", "budget", "note_sequence", "guards"} <= refused
        assert not {"p_changed", "hazard_agg", "label", "allocate"} & refused
        for write in WRITES:
            error = db.fails("55000", write)
            assert says_to_update(error), write
            assert VERSION in error.message_primary and "9.9.9" in error.message_primary
        site.run("update pg_extension set extversion = %s where extname = 'pg_freshness'", VERSION)
        carry_on(db)


def test_the_library_finds_its_columns_by_name(site):
    """An update adds columns at the end, and leaves gaps where it drops them, so their numbers differ by history."""
    expected = answers(site, calls(site))
    for table, column in [
        ("recent_write", "token"),
        ("queue_item", "due_at"),
        ("queue_gate", "tokens"),
        ("queue_source", "burst"),
        ("stream", "low_water"),
    ]:
        kind = site.value(f"select pg_typeof((null::freshness.{table}).{column})::text")
        site.run(f"""alter table freshness.{table} rename {column} to earlier;
                     alter table freshness.{table} alter earlier drop not null, add {column} {kind};
                     update freshness.{table} set {column} = earlier""")
    hot = [call for call in calls(site) if call.name in ("ingest", "claim", "complete", "acquire", "note_sequence")]
    assert answers(site, hot) == {call.signature: expected[call.signature] for call in hot}
    site.run("delete from freshness.recent_write; update offer set price = price + 1, source_version = 99")
    assert site.row("select count(earlier), count(*) > 0 from freshness.recent_write") == (0, True)


@pytest.mark.parametrize("change", ["rename token to other", "add extra int not null default 0"])
def test_a_table_that_was_altered_by_hand_is_reported(site, change):
    site.run(f"alter table freshness.recent_write {change}")
    assert "missing or unusable" in site.fails("55000", "update offer set source_version = 99").message_primary
