"""audit_sample, record_audit, and the drift that they report."""

from collections import Counter

import pytest
from psycopg.types.json import Jsonb

from tests.monitor.feeds import alarms, day, ingest, maintain, offer


def audit(db, rows, at=None, table="offer", high_water=None):
    query = "select field_class, finding::text from freshness.record_audit(%s, %s, high_water => %s, at => %s)"
    return db.rows(query, table, Jsonb(rows), high_water, at or day(0, 0, 1))


def units(sku, version, value):
    return {"supplier": "acme", "sku": sku, "source_version": version, "units": value}


@pytest.fixture
def catalogue(offers):
    """2,000 offers. The first 500 are read, the first ones most; the last 30 were just written."""
    ingest(offers, [offer(sku) for sku in range(1, 2001)], day(0))
    ingest(offers, [offer(sku, 2, units=5) for sku in range(1971, 2001)], day(0, 3))
    offers.run(
        """
            create view demand as select supplier, sku, 5000 / sku as reads from offer
            where sku <= 500; select setseed(0.1)"""
    )
    return offers


def sample(db, size, at, reads_from="demand"):
    query = (
        "select (key ->> 'sku')::int, stratum, weight, ticket from freshness.audit_sample('offer', %s, %s, at => %s)"
    )
    return db.rows(query, size, reads_from, at)


def test_a_sample_is_stratified_by_reads_and_takes_recent_writes(catalogue):
    rows = sample(catalogue, 100, day(0, 3, 5))
    assert Counter(row[1] for row in rows) == {"hot": 40, "warm": 25, "recent": 20, "cold": 15}
    skus = {"hot": range(1, 51), "warm": range(51, 501), "cold": range(501, 1971), "recent": range(1971, 2001)}
    assert all(sku in skus[stratum] for sku, stratum, _, _ in rows)
    assert sum(weight for _, stratum, weight, _ in rows if stratum == "cold") == pytest.approx(1470)
    assert rows != sample(catalogue, 100, day(0, 3, 5))


def test_a_sample_has_its_size_with_no_repeats_and_no_tombstones(catalogue):
    catalogue.run("delete from offer where sku = 1")
    for size in (0, 1, 700, 5000):
        skus = [row[0] for row in sample(catalogue, size, day(0, 3, 5))]
        assert len(skus) == len(set(skus) - {1}) == min(size, 1999)


def test_reads_come_from_the_queue_by_default(catalogue):
    catalogue.run("""
        select freshness.set_source('acme', 10);
        select freshness.track('acme', '{7,8,9}', 'availability');
        select freshness.note_reads('acme', '{7,7,9}', 'availability');
        select freshness.replan('acme')""")
    assert [row[0] for row in sample(catalogue, 10, None, None) if row[1] == "hot"] == [7, 9]


def test_six_percent_on_the_top_fifty_does_not_hide_in_the_whole(catalogue):
    wrong = {10, 20, 30, 600, 700, 800, 900, 1000}
    rows = [ticket | {"units": 9 if sku in wrong else 4} for sku, _, _, ticket in sample(catalogue, 2000, day(0, 0, 1))]
    assert sum(finding == "drift" for _, finding in audit(catalogue, [row for row in rows if row["sku"] <= 1970])) == 8
    report = "select stratum, drift_rate, low, high from freshness.drift_report_at(%s) where in_budget_samples > 0"
    rates = {stratum: bounds for stratum, *bounds in catalogue.rows(report, day(0, 1))}
    reads = {sku: 5000 // sku + 1 for sku in range(1, 51)}
    assert rates["hot"][0] == pytest.approx(sum(reads[sku] for sku in (10, 20, 30)) / sum(reads.values()))
    assert rates["hot"][1] < 0.06 < rates["hot"][2]
    assert rates["warm"][0] == 0


@pytest.mark.parametrize(
    ("reading", "finding"),
    [
        (units(1, 5, 4), "correct"),
        (units(1, 6, "4"), "correct"),
        (units(1, 5, 9), "transform"),
        (units(1, 5, None), "transform"),
        (units(2, 7, None), "correct"),
        (units(2, 7, 0), "transform"),
        (units(1, 6, 9), "loss"),
        (units(1, 8, 9), "drift"),
        (units(1, None, 9), "drift"),
        (units(3, 6, 9), "loss"),
        (units(1, 4, 9), None),
    ],
)
def test_findings(offers, reading, finding):
    ingest(offers, [offer(1, 5), offer(2, 7, units=None), offer(1, 99, supplier="bolt")], day(0))
    assert audit(offers, reading, high_water="stored") == [("availability", finding)]
    assert offers.value("select count(*) from freshness.audit_log") == (finding not in ("correct", None))


def test_presence_types_and_high_water(offers):
    ingest(offers, [offer(1, 5), offer(2, 7)], day(0))
    gone = {"supplier": "acme", "sku": 1, "tombstoned": True}
    assert audit(offers, gone) == [("availability", "drift"), ("price", "drift")]
    assert audit(offers, gone | {"sku": 3}) == [("availability", "correct"), ("price", "correct")]
    assert audit(offers, {"supplier": "acme", "sku": "1", "price": "10.001", "extra": 1}) == [("price", "correct")]
    assert audit(offers, units(1, 6, 9)) == [("availability", "drift")]
    assert audit(offers, units(1, 60, 9), high_water="60") == [("availability", "loss")]
    assert audit(offers, []) == []


def test_awkward_tables(db):
    db.run("""
        create type letter as enum ('A', 'B');
        create domain grade as letter;
        create domain amount as integer not null;
        create table "T; é" ("t" grade, "k'1%s" date, r amount, e json, era integer not null, at timestamptz not null,
                             observed_at timestamptz not null, primary key ("t", "k'1%s"));
        select freshness.guard('"T; é"', 'at', epoch => 'era', tombstone => '', fields =>
            '{"price": ["r"], "descriptive": ["e"]}');
        insert into "T; é" values ('A', '2024-01-01', 1, '{"a": 1}', 1, '2024-01-01Z', now()),
                                  ('B', '2024-01-01', 1, '{}', 1, '2024-03-01Z', now())""")
    key = db.value("""select key from freshness.audit_sample('"T; é"', 2) order by key ->> 't' limit 1""")
    for reading, finding in [
        ({"e": {"a": 1.0}}, ("descriptive", "correct")),
        ({"r": 2, "at": "2024-02-01Z"}, ("price", "loss")),
        ({"r": 2, "at": "2024-01-01Z", "era": 2}, ("price", "drift")),
        ({"r": 2, "at": "2024-02-01Z", "era": 0}, ("price", None)),
    ]:
        assert audit(db, key | reading, table='"T; é"') == [finding]


@pytest.mark.parametrize(
    ("sqlstate", "rows"),
    [
        ("22023", None),
        ("22023", [1]),
        ("22023", {"sku": 1, "units": 1}),
        ("22023", {"supplier": "acme", "sku": 1, "unitz": 1}),
        ("22023", units(1, 1, 4) | {"_audit": {"weight": -1}}),
        ("22P02", units(1, 1, "four")),
    ],
)
def test_a_bad_reading_stores_nothing(offers, sqlstate, rows):
    ingest(offers, offer(1))
    offers.fails(sqlstate, "select freshness.record_audit('offer', %s)", Jsonb([units(1, 1, 4), rows]))
    assert offers.rows("table freshness.drift_report") == []


def test_bad_arguments(catalogue):
    catalogue.fails("55000", "select freshness.audit_sample('demand', 5)")
    catalogue.fails("22023", "select freshness.audit_sample('offer', -1)")
    catalogue.fails("42703", "select freshness.audit_sample('offer', 5, 'offer')")


def test_one_wrong_copy_audited_often_is_one_sample(offers):
    ingest(offers, [offer(sku) for sku in range(10)], day(0))
    for second in range(40):
        audit(offers, [units(sku, 2, 4 + (sku == 0)) for sku in range(10)], day(0, 0, 5 + second / 60))
    assert offers.row("select samples, drift_rate from freshness.drift_report_at(%s)", day(0, 1)) == (10, 0.1)
    assert alarms(offers, day(0, 1)) == {}


def test_a_long_pin_does_not_excuse_drift_above_the_tolerance(offers):
    offers.run("select freshness.set_budget('availability', 'listing', '12 hours')")
    ingest(offers, [offer(sku) for sku in range(100)], day(0))
    audit(offers, [units(sku, 2, 4 + (sku < 40)) for sku in range(100)], day(0, 9))
    assert alarms(offers, day(0, 9)) == {("drift", "public.offer / acme / availability, other"): day(0, 9)}


def test_loss_and_transform_have_their_own_alarms_until_a_clean_audit(offers):
    ingest(offers, [offer(1, 5), offer(2, 7)], day(0))
    audit(offers, [units(1, 6, 9), units(2, 7, 9)], day(0, 5), high_water="stored")
    maintain(offers, day(0, 5))
    subject = "public.offer / acme / availability"
    assert alarms(offers, day(0, 20)) == {("loss", subject): day(0, 5), ("transform", subject): day(0, 5)}
    ingest(offers, [offer(1, 8), offer(2, 8)], day(0, 21))
    audit(offers, [units(1, 8, 4), units(2, 8, 4)], day(0, 21))
    assert alarms(offers, day(0, 21)) == {}


def test_readings_are_read_as_ingest_reads_rows(catalogue):
    saved = [{"Supplier": "acme", "SKU": "1971.0", "Units": "5.0"}, {"sku": ""}, units(1972, "", "")]
    assert audit(catalogue, saved, day(0, 3, 1)) == [("availability", "correct"), ("availability", "drift")]
    bad = Jsonb([units(1, 1, 1), units(2, 1, "many")])
    error = catalogue.fails("22P02", "select freshness.record_audit('offer', %s)", bad)
    assert error.message_primary.startswith('row 2, column "units", value "many"')


def test_a_table_with_no_tombstone_column_can_be_told_that_an_item_is_gone(db):
    db.run("""create table plain (k int primary key, price int, observed_at timestamptz);
              select freshness.guard('plain', 'observed_at', tombstone => '');
              insert into plain values (1, 1, now())""")
    rows = [{"k": 1, "Tombstoned": "True"}, {"k": 1, "price": 1, "tombstoned": ""}]
    assert db.column("select finding::text from freshness.record_audit('plain', %s)", Jsonb(rows)) == [
        "drift",
        "correct",
    ]


def test_a_change_that_does_not_hurt_the_decision_is_not_wrong_for_it(offers):
    offers.run("select freshness.set_harm('offer', 'units', 'reservation', 'fall', threshold => 4)")
    ingest(offers, [offer(sku, units=200) for sku in range(1, 6)], day(0))
    gone = {"supplier": "acme", "sku": 5, "tombstoned": True}
    readings = Jsonb([units(1, 2, 199), units(2, 2, 3), units(3, 2, None), units(4, 1, 400), gone])
    query = "select finding::text from freshness.record_audit('offer', %s, %s, at => %s) where field_class <> 'price'"
    assert offers.column(query, readings, "reservation", day(0)) == ["correct", "drift", "drift", "transform", "drift"]
    assert offers.column(query, readings, "listing", day(0)) == ["drift", "drift", "drift", "transform", "drift"]


def test_wrong_values_that_have_left_their_budget_still_show(offers):
    ingest(offers, [offer(sku) for sku in range(100)], day(0))
    ingest(offers, [offer(sku, 2) for sku in range(91, 100)], day(2))
    audit(offers, [units(sku, 2, 4 + (sku < 91)) for sku in range(100)], day(2))
    assert offers.row("select drift_rate, wrong_rate from freshness.drift_report_at(%s)", day(2)) == (0, 0.91)
    assert "<b>91.0%</b> of all audited values" in offers.value("select freshness.report(%s)", day(2))


def test_a_loss_suspends_the_watermark_before_maintain_runs(offers):
    ingest(offers, [offer(1, 5), offer(2, 7)], day(0))
    offers.run("select freshness.set_watermark('offer', %s, 'acme', since => %s, at => %s)", day(1), day(0), day(1))
    verdict = "select freshness.evaluate_row(o, 'availability', 'listing', at => %s)::text from offer o where sku = 2"
    assert offers.value(verdict, day(1)) == "serve"
    audit(offers, units(1, 6, 9), day(1), high_water="stored")
    assert offers.value(verdict, day(1)) != "serve"
