"""A small guarded table, and ways to play its history."""

from datetime import UTC, datetime, timedelta

from psycopg.types.json import Jsonb

MONDAY = datetime(2024, 9, 2, tzinfo=UTC)
OFFICE_HOURS = "case when extract(isodow from at) < 6 and extract(hour from at) between 9 and 16 then 100 else 0 end"

TABLE = """
    set time zone 'UTC';
    create table offer (
        supplier text, sku integer, price numeric(8, 2), units integer, source_version bigint not null,
        source_as_of timestamptz, observed_at timestamptz not null, tombstoned boolean not null default false,
        primary key (supplier, sku));
    create sequence version start 10;
"""
GUARD = """
    select freshness.guard('offer', source_column => 'supplier', fields =>
        '{"price": ["price"], "availability": ["units"]}')"""


def day(days, hours=0, minutes=0):
    """A time, counted from the start of a Monday."""
    return MONDAY + timedelta(days=days, hours=hours, minutes=minutes)


def offer(sku, version=1, **values):
    return {"supplier": "acme", "sku": sku, "price": 10, "units": 4, "source_version": version} | values


def ingest(db, rows, at=None):
    db.run("select count(*) from freshness.ingest('offer', %s, at => %s)", Jsonb(rows), at)


def play(db, since, until, changes, supplier="acme", step="1 hour", lag="0"):
    """Delivers `changes`, an SQL expression of `at`, at each step."""
    db.run(
        f"""select count(*) from generate_series(%s::timestamptz, %s::timestamptz - interval '1 s', %s) at,
            freshness.ingest('offer', at => at, rows => (
                select coalesce(jsonb_agg(jsonb_build_object(
                    'supplier', %s::text, 'sku', sku, 'price', 10, 'units', nextval('version'),
                    'source_version', nextval('version'), 'source_as_of', at - %s::interval)), '[]')
                from generate_series(1, {changes}) sku))""",
        *(since, until, step, supplier, lag),
    )


def maintain(db, at=None):
    failures = db.rows("select * from freshness.maintain(%s) where problem is not null", at)
    assert not failures, failures


def alarms(db, at=None):
    """Each alarm's `since`, by name and subject, leaving out the one about maintain."""
    found = db.rows("select alarm, subject, since from freshness.alarms_at(%s) where alarm <> 'maintenance'", at)
    return {(alarm, subject): since for alarm, subject, since in found}
