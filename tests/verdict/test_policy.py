"""Budgets, and the setters that change them."""

import json
import math
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

AT = datetime(2026, 10, 14, 12, tzinfo=UTC)
TOLERANCES = {"listing": 0.1, "quote": 0.03, "reservation": 0.01, "fleet": 0.005}
TEN_PERCENT_AGES = {"price": 21_600, "availability": 1_200, "lead_time": 86_400, "descriptive": 2_592_000}


@pytest.fixture
def db(shared_db):
    """Each test's edits are rolled back."""
    with shared_db.connection.transaction(force_rollback=True):
        yield shared_db


def budget(db, arguments, *params):
    return db.value(f"select freshness.budget({arguments})", *params).total_seconds()


def fails(db, sqlstate, call):
    with db.connection.transaction(force_rollback=True):
        return db.fails(sqlstate, f"select freshness.{call}")


def test_shipped_budgets(db):
    rows = db.rows("select field_class, decision, budget, origin, binding, cliff from freshness.budgets")
    assert len(rows) == 16
    for field_class, decision, span, *rest in rows:
        expected = TEN_PERCENT_AGES[field_class] * math.log(1 - TOLERANCES[decision]) / math.log(0.9)
        assert span.total_seconds() == pytest.approx(expected, abs=1e-6)
        assert budget(db, "%s, %s", field_class, decision) == span.total_seconds()
        assert rest == ["derived", decision != "listing", 4]
    assert {name: budget(db, "%s, 'listing'", name) for name in TEN_PERCENT_AGES} == TEN_PERCENT_AGES
    assert round(budget(db, "'availability', 'reservation'")) == 114


def test_a_tier_lengthens_only_what_is_not_binding(db):
    assert [budget(db, "'availability', 'listing', %s", tier) for tier in ("hot", "warm", "cold")] == [300, 1200, 4800]
    warm = budget(db, "'availability', 'quote'")
    assert [budget(db, "'availability', 'quote', %s", tier) for tier in ("hot", "cold")] == [
        pytest.approx(warm / 4),
        warm,
    ]


def test_an_own_rate_replaces_class_and_tier(db):
    for tier in ("hot", "cold"):
        assert round(budget(db, "'price', 'listing', %s, 6.95e-5", tier)) == 1516
        assert round(budget(db, "'price', 'reservation', %s, 6.95e-5", tier)) == 145
    assert budget(db, "'price', 'listing', rate => 0") == 36_525 * 86_400
    assert budget(db, "'price', 'listing', rate => 'Infinity'") == 0


def test_nothing_lifts_a_budget_above_its_pin(db):
    db.run("select freshness.set_budget('price', 'listing', '10 min')")
    db.run("select freshness.set_surge('price', '[2020-01-01,2020-02-01)', 0.5)")
    for lift in ("'warm'", "'cold'", "rate => 1e-9", "rate => 0", "at => '2020-01-15'"):
        assert budget(db, f"'price', 'listing', {lift}") == 600
    assert budget(db, "'price', 'listing', 'hot'") == 150
    assert budget(db, "'price', 'listing', rate => 0.01") == pytest.approx(10.536, abs=1e-3)
    assert db.rows("select field_class, decision from freshness.budgets where origin = 'pinned'") == [
        ("price", "listing")
    ]
    db.run("select freshness.set_budget('price', 'listing', '2 days')")
    assert budget(db, "'price', 'listing'") == 172_800
    db.run("select freshness.set_budget('price', 'listing', null)")
    assert budget(db, "'price', 'listing'") == 21_600


def test_a_surge_counts_for_the_part_of_a_values_life_inside_it(db):
    db.run("select freshness.set_surge('availability', tstzrange(%s, %s), 4)", AT, AT + timedelta(hours=1))
    expected = {0: 20, 2: 14, 5: 5, 60: 5, 68: 11, 80: 20}
    for minutes, budget_minutes in expected.items():
        assert budget(db, "'availability', 'listing', at => %s", AT + timedelta(minutes=minutes)) == 60 * budget_minutes
    middle = AT + timedelta(minutes=30)
    assert budget(db, "'price', 'listing', at => %s", middle) == 21_600
    assert round(budget(db, "'availability', 'listing', rate => 6.95e-5, at => %s", middle)) == 1516 / 4
    db.run("select freshness.set_surge('availability', tstzrange(%s, null), 2)", AT)
    assert budget(db, "'availability', 'listing', at => %s", middle) == 150
    assert db.column("select upper_inf(during) from freshness.surges") == [False, True]
    assert db.value("select freshness.drop_surge('availability', tstzrange(%s, null))", AT)
    assert budget(db, "'availability', 'listing', at => %s", middle) == 300
    assert [db.value("select freshness.drop_surge('availability')") for _ in range(2)] == [True, False]


def nightly(zone):
    """The hour from 03:00 changes at 12 times the mean rate, and the others at 12/23 of it."""
    return json.dumps({"v1": {"time_zone": zone, "weights": [23 if hour == 3 else 1 for hour in range(24)]}})


def test_a_profile_shortens_budgets_in_busy_hours_and_stretches_them_in_quiet_ones(db):
    arguments = "'availability', 'listing', profile => %s, at => %s"
    assert budget(db, arguments, nightly("Europe/Oslo"), "2026-10-14 03:30+02") == pytest.approx(100, rel=1e-4)
    assert budget(db, arguments, nightly("Europe/Oslo"), "2026-12-14 03:30+01") == pytest.approx(100, rel=1e-4)
    assert budget(db, arguments, nightly("UTC"), "2026-10-14 03:30+02") == pytest.approx(2300, rel=1e-4)
    verdict = "select freshness.evaluate(%s, 'availability', 'listing', profile => %s, at => '2026-10-14 04:30Z')"
    assert db.value(verdict, "2026-10-14 04:00Z", nightly("UTC")) == "serve"
    assert db.value(verdict, "2026-10-14 03:58Z", nightly("UTC")) == "serve_labelled"


def test_a_value_at_its_budget_is_wrong_as_often_as_the_tolerance(db):
    db.run("select freshness.set_surge('price', '[2026-10-24 20:00Z,2026-10-25 09:00Z)', 3)")
    risks = db.rows(
        """select a.p_wrong, a.verdict,
                  freshness.evaluate(a.as_of - interval '1 us', 'price', 'quote', null, null, null, rate, p, false, t)
           from generate_series(timestamptz '2026-10-24', '2026-10-27', '47 min') t, cast(%s as freshness.profile) p,
                unnest('{null, 1e-4, 1e-8}'::float8[]) rate,
                freshness.assess(t - freshness.budget('price', 'quote', null, rate, p, t),
                                 'price', 'quote', null, null, null, rate, p, false, t) a""",
        nightly("Europe/Oslo"),
    )
    assert risks == [(pytest.approx(0.03, rel=1e-6), "serve", "revalidate_first")] * 276


def test_names_ignore_case_and_a_wrong_one_lists_the_right_ones(db):
    db.run("select freshness.set_field_class('Größe; drop', '1 h'), freshness.set_field_class('PRICE', rate => 0.001)")
    assert budget(db, "'GRÖßE; DROP', 'Listing', 'HOT'") == 900
    assert db.rows("select name from freshness.field_classes where not shipped") == [("größe; drop",), ("price",)]
    assert (
        fails(db, "22023", "budget('price', 'browse')").message_hint
        == "Use one of: fleet, listing, quote, reservation."
    )


def test_a_decision_brings_its_own_cliff(db):
    db.run(
        "select freshness.set_decision('map', 0.1, false, 'Infinity'), freshness.set_decision('tile', 0.1, false, 1)"
    )
    sql = "select freshness.evaluate(now() - %s::interval, 'availability', %s)"
    assert (db.value(sql, "9 years", "map"), db.value(sql, "21 min", "tile")) == ("serve_labelled", "refuse")


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        *[(f"set_decision('d', '{bad}', true)", "22023") for bad in (0, 1, -0.1, 3, "NaN", "Infinity")],
        *[(f"set_decision('d', 0.1, true, '{bad}')", "22023") for bad in (0.9, "NaN", "-Infinity")],
        *[(f"set_tier('t', '{bad}')", "22023") for bad in (0, -1, "NaN", "Infinity")],
        *[(f"set_field_class('c', rate => '{bad}')", "22023") for bad in (0, -1, "NaN", "Infinity")],
        *[(f"set_field_class('c', '{bad}')", "22023") for bad in ("0", "-1 h", "178000000 years")],
        *[(f"set_budget('price', 'quote', '{bad}')", "22023") for bad in ("-1 us", "178000000 years")],
        *[(f"set_surge('price', '(,)', '{bad}')", "22023") for bad in (0, -1, "NaN", "Infinity")],
        ("set_field_class('c')", "22023"),
        ("set_field_class('c', '1 h', 0.1)", "22023"),
        ("set_tier('', 1)", "22023"),
        ("set_tier('hot ', 1)", "22023"),
        ("set_tier(repeat('x', 256), 1)", "54000"),
        ("set_budget('prize', 'quote', '1 h')", "22023"),
        ("set_budget('price', 'quota', null)", "22023"),
        ("set_surge('prize', '(,)', 2)", "22023"),
        ("set_surge('price', 'empty', 2)", "22023"),
        ("drop_surge('prize')", "22023"),
        ("set_surge('price', null, 2)", "22004"),
        ("set_decision('d', 0.1, null)", "22004"),
        ("set_tier(null, 1)", "22004"),
        ("drop_tier(null)", "22004"),
    ],
)
def test_setters_refuse_nonsense(db, call, sqlstate):
    assert fails(db, sqlstate, call).message_hint


def test_dropping_takes_pins_and_surges_along(db):
    db.run("select freshness.set_budget('price', 'quote', '1 s'), freshness.set_budget('lead_time', 'fleet', '1 s')")
    db.run("select freshness.set_budget('lead_time', 'quote', '1 s'), freshness.set_surge('price', '(,)', 2)")
    assert db.row("select freshness.drop_field_class('Price'), freshness.drop_decision('fleet')") == (True, True)
    assert "price" not in fails(db, "22023", "budget('price', 'quote')").message_hint
    db.run("select freshness.set_field_class('price', '1 h'), freshness.set_decision('fleet', 0.1, true)")
    assert db.rows("select field_class, decision from freshness.budgets where origin = 'pinned'") == [
        ("lead_time", "quote")
    ]
    assert budget(db, "'price', 'listing'") == 3600


def test_dropping_what_was_added_leaves_nothing_stored(db):
    db.run("select freshness.set_tier('icy', 9)")
    assert [db.value("select freshness.drop_tier('icy')") for _ in range(2)] == [True, False]
    assert db.notices[-1] == 'tier "icy" does not exist, skipping'
    assert db.rows("select from freshness.policy_edit") == []


def test_without_the_default_tier(db):
    db.run("select freshness.drop_tier('warm')")
    assert fails(db, "22023", "budget('price', 'listing', 'icy')").message_hint == "Use one of: cold, hot."
    assert budget(db, "'price', 'listing'") == budget(db, "'price', 'listing', null") == 21_600


def test_a_damaged_edit_fails_closed(db):
    db.run("""insert into freshness.policy_edit values ('x', '{"tier": {"name": "warm", "multiplier": -1}}')""")
    fails(db, "22023", "budget('price', 'listing')")
    db.run("""update freshness.policy_edit set edit = '{"tear": 1}'""")
    fails(db, "55000", "budget('price', 'listing')")


def test_names_in_a_database_that_is_not_utf8(cluster):
    with closing(cluster.connect()) as admin:
        admin.run("create database policy_latin1 template template0 encoding 'LATIN1'")
    with closing(cluster.connect("policy_latin1")) as db:
        db.run("create extension pg_freshness; select freshness.set_field_class('Øl', '1 h')")
        assert budget(db, "'ØL', 'listing'") == 3600
        assert db.column("select name from freshness.field_classes where not shipped") == ["øl"]
