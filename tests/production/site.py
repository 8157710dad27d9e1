"""The site of site.sql: building it, reading all that it holds, and checking that a copy of it still works."""

import json
from pathlib import Path

SCRIPT = Path(__file__).with_suffix(".sql")
AT = "2026-03-02 00:00+00"
DUTIES = ("policy", "queue", "monitor")


def build(db):
    db.psql(SCRIPT.read_text())


def relations(db, kinds, schemas=("freshness", "public", "Far away")):
    sql = """select format('%%I.%%I', nspname, relname) from pg_class c join pg_namespace n on n.oid = relnamespace
             where relkind::text = any (%s) and nspname = any (%s) order by 1"""
    return db.column(sql, list(kinds), list(schemas))


def contents(db, kinds="rS"):
    """Every row of every table, and where each sequence stands."""
    found = {}
    for table in relations(db, set(kinds) & {"r"}):
        found[table] = sorted(db.column(f"select t::text from {table} t"))
    for sequence in relations(db, set(kinds) & {"S"}):
        found[sequence] = db.rows(f"select last_value, is_called from {sequence}")
    return found


def offer(sku, version, supplier="acme", **more):
    return {"supplier": supplier, "sku": sku, "price": 100 + version, "units": 1, "source_version": version} | more


def ingest(db, *rows, table="offer", at=AT):
    return db.column("select outcome from freshness.ingest(%s, %s, at => %s)", table, json.dumps(rows), at)


def carry_on(db):
    """Writes that come out right only if guards, tombstones, horizons, policy, leases and sequences all came along."""
    assert db.rows("select * from freshness.check_guards()") == []
    logged = db.value("select count(*) from freshness.change_log where target = 'offer'::regclass")
    assert logged >= 40
    assert ingest(db, offer("sku-1", 5), offer("sku-4", 6), offer("sku-9", 49)) == ["stale"] * 3
    assert ingest(db, offer("sku-1", 7, units=2)) == ["updated"]
    assert db.value("select count(*) from freshness.change_log where target = 'offer'::regclass") == logged + 1
    assert ingest(db, offer("sku-9", 51)) == ["revived"]
    assert ingest(db, offer("sku-8", 1, "globex", source_as_of="2026-03-01 08:30+00")) == ["deleted"]
    stock = [{"id": 1, "units": 0, "source_version": 4}, {"id": 3, "units": 0, "source_version": 6}]
    assert ingest(db, *stock, table='"Far away".stock') == ["stale", "updated"]
    db.fails("23R02", "truncate offer cascade")
    db.fails("23R01", "insert into reservation values ('acme', 'sku-2')")
    assert db.value("select freshness.note_sequence('globex', 4)") == "late"

    assert db.value("select freshness.budget('price', 'listing', at => %s)::text", AT) == "01:30:00"
    assert db.value("select freshness.budget('fuel', 'listing', 'frozen', at => %s)::text", AT) == "16:00:00"
    db.fails("22023", "select freshness.budget('descriptive', 'listing')")
    db.fails("22023", "select freshness.budget('price', 'fleet')")

    free = db.column("select key from freshness.claim('globex', 10, at => %s)", AT)
    assert sorted(free + db.column("select key from lease")) == ["sku-1", "sku-2", "sku-3", "sku-4"]
    assert db.column("select freshness.complete(ticket, 200, true, at => %s) from lease", AT) == [True, True]
    assert db.column("select etag from freshness.queue where source = 'acme'") == ["v4"] * 4
    assert db.value("select count(*) from freshness.claim('acme', 10, at => %s)", AT) == 4
    db.run("select freshness.set_source('initech', 1, at => %s)", AT)
    assert db.value("select freshness.track('initech', '{a,b}', 'price', at => %s)", AT) == 2

    assert db.rows("select * from freshness.maintain(%s) where problem is not null", AT) == []
    assert db.row("select samples from freshness.age_report_at(%s)", AT) == (4,)
    assert (
        db.value("select freshness.polls(freshness.rollup(hazard_summary)) from summary, generate_series(1, 2)") == 400
    )
