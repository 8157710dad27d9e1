"""Each frozen release updates to this version: its catalog then equals a fresh one, and its data still reads."""

import hashlib
import json
from contextlib import closing
from pathlib import Path

import pytest

from scripts.update_script import update_script
from tests.production.calls import answers, calls, errors
from tests.production.releases import RELEASED, SAMPLES, SCRIPTS, VERSION, built_script, script_name, stored_forms
from tests.production.site import DUTIES, carry_on

FROZEN = sorted(script.stem.split("--")[1] for script in SCRIPTS.glob("*.sql"))


def offer_script(cluster, name, text):
    """Adds a script to the cluster's private copy of the installation."""
    (Path(cluster.tool("pg_config", "--sharedir").strip()) / "extension" / name).write_text(text)


def catalog(db):
    """The extension's members, what it has dumps include, and every definition, comment and grant. Destroys it."""
    extension = "(select oid from pg_extension where extname = 'pg_freshness')"
    members = f"from pg_depend where deptype = 'e' and refobjid = {extension}"
    lines = db.column(f"select pg_describe_object(classid, objid, 0) {members} order by 1")
    lines += db.column("""select format('dumps %s %s', relation::regclass, condition)
                          from pg_extension, unnest(extconfig, extcondition) c (relation, condition) order by 1""")
    # Once they are no longer members, pg_dump spells the objects out.
    db.run(f"delete {members}; delete from pg_init_privs where privtype = 'e'")
    dump = db.cluster.tool("pg_dump", "-d", db.dsn, "--schema-only", "--schema=freshness|freshness_internal")
    return lines + [line for line in dump.splitlines() if not line.startswith(("\\restrict", "\\unrestrict"))]


def install(db, version):
    if version != VERSION:
        offer_script(db.cluster, script_name(version), (SCRIPTS / script_name(version)).read_text())
    db.run(f"create extension pg_freshness version '{version}'")


@pytest.mark.parametrize("version", RELEASED)
def test_a_release_stays_as_it_was_frozen(version):
    files = [SCRIPTS / script_name(version), *sorted((SAMPLES / version).iterdir())]
    assert hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest() == RELEASED[version]


def test_the_update_script_is_current():
    path, text = update_script(VERSION, built_script())
    assert path.read_text() == text, "Run `make update-script`."


@pytest.mark.parametrize("version", FROZEN)
def test_an_updated_catalog_equals_a_fresh_one(db, empty_db, version):
    install(empty_db, version)
    empty_db.run("alter extension pg_freshness update")
    assert catalog(empty_db) == catalog(db)


@pytest.mark.parametrize("version", FROZEN)
def test_old_data_reads_and_writes_go_on(empty_db, version):
    install(empty_db, version)
    empty_db.psql((SAMPLES / version / "dump.sql").read_text())
    empty_db.run("alter extension pg_freshness update")
    assert errors(answers(empty_db, calls(empty_db))) == {}
    carry_on(empty_db)

    expected = stored_forms(empty_db)
    for name, forms in json.loads((SAMPLES / version / "types.json").read_text()).items():
        empty_db.run(f"create function {name}(bytea) returns freshness.{name} language internal as 'byteasend'")
        oid = empty_db.value("select %s::regtype::oid", f"freshness.{name}")
        sent = empty_db.connection.pgconn.exec_params(b"select $1::text", [bytes.fromhex(forms["binary"])], [oid], [1])
        assert sent.get_value(0, 0).decode() == expected[name]["text"]
        assert empty_db.value(f"select {name}(%s)::text", bytes.fromhex(forms["disk"])) == expected[name]["text"]
        assert empty_db.value(f"select %s::freshness.{name}::text", forms["text"]) == expected[name]["text"]
        assert json.loads(forms["text"]).items() <= json.loads(expected[name]["text"]).items()


def test_grants_and_views_on_the_age_report_outlive_its_new_column(empty_db):
    install(empty_db, "0.1.0")
    watcher = empty_db.connect("watcher")
    empty_db.run("select freshness.grant_duty('monitor', 'watcher')")
    empty_db.run("create view mine as select * from freshness.age_report_at() union all table freshness.age_report")
    empty_db.run("alter extension pg_freshness update")
    watcher.run("select freshness.log_read('price', 'quote', '1 s', '1 h', 1)")
    assert watcher.rows("select samples, source from freshness.age_report") == [(1, None)]
    assert empty_db.column("select samples from mine") == [1, 1]
    dump = empty_db.cluster.tool("pg_dump", "-d", empty_db.dsn, "--schema-only")
    granted = [line for line in dump.splitlines() if line.startswith("GRANT") and "age_report" in line]
    assert len(granted) == 2 and all(line.endswith("TO watcher;") for line in granted)


# How a make-believe earlier release differed, and the step that an update from it needs.
REHEARSAL = [
    ("ALTER FUNCTION freshness.as_of COST 7;", "ALTER FUNCTION freshness.as_of COST {cost};"),
    ("REVOKE SELECT ON freshness.guards FROM PUBLIC;", "GRANT SELECT ON freshness.guards TO PUBLIC;"),
    ("DROP INDEX freshness.rejected_entry_key;", "{index};"),
    (
        "SELECT pg_extension_config_dump('freshness.stream', 'WHERE false');",
        "SELECT pg_extension_config_dump('freshness.stream', '');",
    ),
]


@pytest.mark.parametrize("forgotten", [None, *range(len(REHEARSAL))])
def test_a_rehearsed_update_matches_only_if_it_forgets_nothing(db, empty_db, forgotten):
    cost, index = db.row("""select procost, pg_get_indexdef('freshness.rejected_entry_key'::regclass)
                            from pg_proc where oid = 'freshness.as_of'::regproc""")
    steps = [step.format(cost=cost, index=index) for number, (_, step) in enumerate(REHEARSAL) if number != forgotten]
    offer_script(db.cluster, script_name("old"), built_script() + "\n".join(change for change, _ in REHEARSAL))
    offer_script(db.cluster, script_name(f"old--{VERSION}"), "\n".join(steps))
    empty_db.run("create extension pg_freshness version 'old'")
    with closing(empty_db.connect()) as other:
        other.run("alter extension pg_freshness update")
    assert (catalog(empty_db) == catalog(db)) == (forgotten is None)


@pytest.mark.parametrize("version", FROZEN)
def test_an_old_dump_restores_into_this_version_with_its_duties(cluster, empty_db, version):
    install(empty_db, version)
    empty_db.psql((SAMPLES / version / "dump.sql").read_text())
    empty_db.run(f"create role old_hand_{empty_db.name}")
    for duty in DUTIES:
        empty_db.run("select freshness.grant_duty(%s, %s)", duty, f"old_hand_{empty_db.name}")
    empty_db.run(f"create database restored_{empty_db.name}")
    with closing(cluster.connect(f"restored_{empty_db.name}")) as restored:
        restored.psql(cluster.tool("pg_dump", "-d", empty_db.dsn))
        assert restored.value("select extversion from pg_extension where extname = 'pg_freshness'") == VERSION
        assert sorted(restored.column("select duty from freshness.duties")) == sorted(DUTIES)
        carry_on(restored)
