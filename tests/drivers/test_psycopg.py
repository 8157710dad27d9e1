"""Bound parameters, prepared statements and both wire formats."""

import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.guard.offers import ingest, put, t

HOUR, MINUTE = timedelta(hours=1), timedelta(minutes=1)
ROW = {"supplier": "a", "sku": "k", "price": 100, "units": 1, "source_version": 1}

# psycopg sends a small int as smallint, a float as float8, a Decimal as numeric, and str and None with no type.
CALLS = [
    ("evaluate(%s, %s, %s, %s)", (t(0), HOUR, False, t(61)), "serve_labelled"),
    ("evaluate(%s, %s, %s, %s, cliff => %s)", (t(0), "1 hour", False, t(121), 2), "refuse"),
    ("evaluate(%s, %s, %s)", (None, HOUR, True), "revalidate_first"),
    ("evaluate(%s, %s, %s)", (None, "price", "listing"), "refuse"),
    ("evaluate(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s)", (t(0), "price", "quote", *[None] * 6, t(1)), "serve"),
    ("evaluate(%s, %s, %s, rate => %s, at => %s)", (t(0), "price", "listing", 1, t(1)), "refuse"),
    ("answer(%s, %s, %s, %s, %s, at => %s) #>> '{data,value}'", (4, "a", t(0), "price", "quote", t(1)), "4"),
    ("answer(%s, %s, %s, %s, %s, at => %s) #>> '{data,value}'", ("x", "a", t(0), "price", "quote", t(1)), "x"),
    ("budget(%s, %s, %s, %s)", ("availability", "listing", None, None), 20 * MINUTE),
    ("label(%s, %s, %s, %s)", (t(0), None, t(2), None), "2 minutes ago"),
    ("next_publication(%s, %s, %s)", (t(0), [t(90).time()], "UTC"), t(90)),
    ("version_from(%s, %s)", (datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), 7), 1_000_000_007),
    ("rate(freshness.hazard_from_events(%s, %s), %s)", (60, MINUTE, "naive"), 1),
    ("rate(freshness.hazard_from_events(%s, %s), %s)", (0, MINUTE, None), 0.5 / 60),
    ("p_changed(%s, %s)", (0, HOUR), 0),
    ("p_changed(%s, %s, %s, %s)", (0.0, t(0), t(1), None), 0),
    ("budget_for(%s, %s)", (Decimal("0.5"), 0), timedelta(0)),
    ("allocate(%s, %s, %s, %s) over ()", (1, 10, None, "age"), 10),
    ("expected_freshness(%s, %s, %s)", (1, 1.0, "poisson"), 0.5),
    ("next_poll(%s, %s, %s, %s)", (t(0), 1 / 60, None, None), t(1)),
    ("backoff(%s, %s, %s) <= '2 h'", (1, HOUR, 9 * HOUR), True),
    ("content_hash(%s, %s) = freshness.content_hash('{}')", (Jsonb({"id": 1}), ["id"]), True),
    ("content_hash(%s, %s) = freshness.content_hash('{}')", ("{}", []), True),
    ("classify(%s, %s, %s, %s)", (True, 1, 70_000, 2**40), "loss"),
    ("classify(%s, %s, %s, %s)", (True, t(0), t(1), None), "drift"),
    ("samples(freshness.drift_agg(%s, %s))", (True, None), 1),
    ("samples(freshness.drift_agg(%s, %s, %s, %s))", ("loss", True, None, 2), 1),
    ("violation_rate(freshness.age_agg(%s, %s))", (HOUR, MINUTE), 1),
    ("silence(%s, %s) is not null", (0, [900, 1000, 1100]), True),
    ("track(%s, %s, %s, %s)", ("a", ["1", "2"], "price", 2), 2),
    ("acquire(%s, %s)", ("a", 1), timedelta(0)),
    ("complete(%s, %s, %s, %s)", (1, None, None, b"\x00"), False),
    ("note_sequence(%s, %s)", ("a", 1), "next"),
    ("purge_tombstones(%s, %s)", ("offer", HOUR), 0),
    ("learn(%s, %s, %s)", ("offer", 24 * HOUR, None), 0),
]


def text_of(value):
    """psycopg leaves a binary enum as bytes."""
    return value.decode() if isinstance(value, bytes) else value


@pytest.mark.parametrize("binary", [False, True])
def test_python_values_pick_the_right_function(offers, binary):
    offers.run("select freshness.set_source(%s, %s, max_interval => %s, costs => %s)", "a", 5, HOUR, Jsonb({}))
    offers.connection.prepare_threshold = 0
    for call, arguments, expected in CALLS:
        (value,) = offers.connection.execute(f"select freshness.{call}", arguments, binary=binary).fetchone()
        assert text_of(value) == (pytest.approx(expected) if isinstance(expected, float) else expected), call


@pytest.mark.parametrize("name_type", ["text", "varchar"])
def test_names_may_come_typed_as_strings(offers, name_type):
    offers.connect("worker")
    offers.run(f"select freshness.grant_duty(%s::{name_type}, %s::{name_type}::regrole)", "queue", "worker")
    assert offers.value("select has_table_privilege('worker', 'freshness.queue', 'select')")
    sql = f"select outcome from freshness.ingest(%s::{name_type}, %s)"
    assert offers.value(sql, "offer", Jsonb(ROW)) == "inserted"


def test_with_no_types_at_all_evaluate_means_the_policy(db):
    arguments = "2026-03-01 00:00Z", "1 hour", "false"
    assert "1 hour" in db.fails("22023", "select freshness.evaluate(%s, %s, %s)", *arguments).message_primary
    assert db.value("select freshness.evaluate(%s, %s::interval, %s)", *arguments) == "refuse"


def test_a_prepared_statement_follows_the_clock_the_policy_and_the_guard(offers):
    offers.connection.prepare_threshold = 0
    offers.run("set plan_cache_mode = force_generic_plan")
    offers.run("select freshness.ingest('offer', %s)", Jsonb(ROW))
    offers.run("alter table offer add checked timestamptz default '2020-01-01'")
    other = offers.connect()

    def judge():
        sql = (
            "select a.age, freshness.evaluate_row(o, %s, %s) from offer o, freshness.assess_row(o, 'price', 'quote') a"
        )
        return offers.row(sql, "price", "listing")

    first, second = judge(), judge()
    assert first[0] < second[0] and second[1] == "serve"
    other.run("select freshness.set_budget('price', 'listing', '0')")
    assert judge()[1] == "refuse"
    other.run("select freshness.set_budget('price', 'listing', null)")
    assert judge()[1] == "serve"
    other.run("select freshness.guard('offer', observed_at => 'checked')")
    assert judge()[1] == "refuse"


def test_a_pipeline_of_prepared_upserts_is_guarded_and_logged(offers):
    offers.connection.prepare_threshold = 0
    offers.connection.cursor().executemany(
        """insert into offer (supplier, sku, price, source_version, observed_at) values ('a', 'k', %s, %s, now())
           on conflict (supplier, sku) do update
           set price = excluded.price, source_version = excluded.source_version, observed_at = excluded.observed_at""",
        [(version * 10, version) for version in (1, 3, 2, 70_000, 4)],
    )
    assert offers.value("select price from offer") == 700_000
    assert offers.row("select inserted, updated, stale from freshness.write_stats") == (1, 2, 2)


def test_binary_copy_is_guarded(offers):
    ingest(offers, put(5, tombstoned=True, price=None))
    columns = "supplier, sku, price, source_version, observed_at"
    with offers.connection.cursor().copy(f"copy offer ({columns}) from stdin (format binary)") as copy:
        copy.set_types(["text", "text", "int4", "int8", "timestamptz"])
        copy.write_row(("a", "k", 1, 4, t(0)))
        copy.write_row(("a", "new", 1, 4, t(0)))
    assert offers.column("select sku from offer where not tombstoned") == ["new"]


@pytest.mark.parametrize("binary", [False, True])
def test_every_view_loads_into_python(offers, binary):
    """Python has no infinite time, so no view may use one to mean 'never'."""
    ingest(offers, put(1), put(2, 5), put(2, 6))
    offers.run("""
        select freshness.set_source(name, 10, max_interval => '1 hour') from unnest('{a, idle}'::text[]) name;
        select freshness.track('a', '{1,2,3,4,5,6}', 'price'), freshness.track('a', '{7}', 'price', weight => 0);
        select freshness.complete(ticket, ('{200,304,404,503}'::int[])[key::int], true)
        from freshness.claim('a', 5) where key < '5';
        select freshness.mute_alarm('clamps'), freshness.log_read('price', 'quote', null, '1 hour', sample => 1);
        select freshness.note_sequence('a', n) from unnest('{1,5}'::int[]) n;
        select freshness.record_audit('offer', '{"supplier": "a", "sku": "k", "price": 1}');
        select freshness.maintain()
    """)
    views = offers.column("""select oid::regclass::text from pg_class where relnamespace = 'freshness'::regnamespace
                             and relkind = 'v' and obj_description(oid) not like 'internal:%'""")
    found = {view: offers.connection.execute(f"table {view}", binary=binary).fetchall() for view in views}
    assert len(found["freshness.queue"]) == 7 and len(found["freshness.muted_alarms"]) == 1


def test_a_summary_can_be_read_and_bound_again(db):
    text = db.value("select freshness.hazard_from_events(60, '1 minute')")
    assert db.value("select freshness.rate(%s, %s)", text, "naive") == 1


def test_rows_from_a_csv_reader_load_as_they_are(offers):
    file = (
        "Supplier,SKU,price,units,source_version,valid_until,tombstoned\r\na,k, 149.0 , ,7,,\r\na,007,5,2.00,1,,0\r\n"
    )
    offers.run("select freshness.ingest('offer', %s)", Jsonb(list(csv.DictReader(io.StringIO(file)))))
    assert offers.rows("select sku, price, units from offer order by 1") == [("007", 5, 2), ("k", 149, None)]


def test_an_empty_string_is_null_unless_its_column_needs_a_value(db):
    db.run(
        """create table page (id int primary key, t text not null, b bytea, v text, f float8, u uuid,
                              observed_at timestamptz not null)"""
    )
    db.run("select freshness.guard('page', 'observed_at', tombstone => '')")
    db.run("select freshness.ingest('page', %s)", Jsonb({"id": 1} | dict.fromkeys("tbvfu", "")))
    assert db.row("select t, b, v, f, u from page") == ("", None, None, None, None)


def test_a_whole_float_fits_an_integer_column(offers):
    offers.run("select freshness.ingest('offer', %s)", Jsonb(ROW | {"price": 149.0, "source_version": 7.0}))
    assert offers.row("select price, source_version from offer") == (149, 7)


@pytest.mark.parametrize("price", [149.5, "1.000", ".0", "1.0.0"])
def test_nothing_is_rounded_or_guessed_to_fit_an_integer_column(offers, price):
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match=f'row 1, column "price", value "{price}"'):
        offers.run("select freshness.ingest('offer', %s)", Jsonb(ROW | {"price": price}))
