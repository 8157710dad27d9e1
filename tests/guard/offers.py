"""The table that most guard tests write to, and shorthands for writing to it."""

import json
from datetime import UTC, datetime, timedelta

TABLE = """
    create table offer (
      supplier text, sku text, price integer not null, units integer, note text,
      source_version bigint not null, source_as_of timestamptz, observed_at timestamptz not null,
      valid_until timestamptz, tombstoned boolean not null default false,
      primary key (supplier, sku))
"""
GUARD = """select freshness.guard('offer', source_column => 'supplier',
                                 fields => '{"price": ["price"], "availability": ["units"]}')"""
COLUMNS = ["supplier", "sku", "price", "units", "source_version",
           "source_as_of", "observed_at", "valid_until", "tombstoned"]  # fmt: skip
START = datetime(2026, 3, 1, tzinfo=UTC)


def t(minutes):
    return None if minutes is None else START + timedelta(minutes=minutes)


def put(version, price=100, dated=None, sku="k", **more):
    return {
        "supplier": "a",
        "sku": sku,
        "price": price,
        "units": 1,
        "source_version": version,
        "source_as_of": t(dated),
    } | more


def delete(version, dated=None, sku="k"):
    return {"supplier": "a", "sku": sku, "source_version": version, "source_as_of": t(dated), "tombstoned": True}


def dumps(value):
    return json.dumps(value, default=str)


def ingest(db, *rows, look=None, at=1000, table="offer"):
    return db.column("select outcome from freshness.ingest(%s, %s, %s, %s)", table, dumps(rows), look, t(at))


def confirm(db, version, at, sku="k"):
    row = {"supplier": "a", "sku": sku, "source_version": version}
    return db.value("select outcome from freshness.confirm('offer', %s, %s)", dumps(row), t(at))


def upsert(db, row, at=1000):
    """The same write in plain SQL. Returns the row count."""
    row = {"observed_at": t(at), "tombstoned": False} | row
    assign = ", ".join(f"{column} = excluded.{column}" for column in COLUMNS[2:])
    sql = f"insert into offer ({', '.join(COLUMNS)}) values ({', '.join(['%s'] * len(COLUMNS))})"
    return db.run(f"{sql} on conflict (supplier, sku) do update set {assign}", *map(row.get, COLUMNS))


def stage(db, rows):
    db.run("drop table if exists staging")
    db.run(
        """create temp table staging as select * from jsonb_to_recordset(%s)
           r (sku text, price int, units int, source_version bigint, source_as_of timestamptz)""",
        dumps(rows),
    )


def snapshot(db, rows, as_of, max_change=float("inf"), at=1000, dry_run=False):
    stage(db, rows)
    sql = "select * from freshness.promote_snapshot('offer', 'staging', %s, 'a', %s, %s, %s)"
    return dict(db.rows(sql, t(as_of), max_change, dry_run, t(at)))


def state(db, sku="k"):
    """(version, price or None if dead, as_of), or None if the key has no row."""
    sql = """select source_version, case when not tombstoned then price end, least(observed_at, source_as_of)
             from offer where sku = %s"""
    return next(iter(db.rows(sql, sku)), None)


def stats(db):
    row = db.value("select to_jsonb(s) - '{target,source,last_write}'::text[] from freshness.write_stats s")
    return {name: count for name, count in row.items() if count}


def doubts(db, sku="k"):
    """The classes of a row that are disputed."""
    sql = """select class from offer o, unnest('{price,availability}'::text[]) class
             where sku = %s
               and (freshness.assess_row(o, class, 'listing', rate => 0, at => observed_at)).reason = 'disputed'"""
    return db.column(sql, sku)
