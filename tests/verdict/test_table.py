"""The verdict table, cell by cell, through every function that applies it."""

import json
from datetime import UTC, datetime, timedelta

import pytest

AT = datetime(2026, 10, 14, 12, tzinfo=UTC)
TICK, MINUTE = timedelta(microseconds=1), timedelta(minutes=1)
BUDGET = 20 * MINUTE

SERVE = ("serve", "serve", "fresh", None)
LABELLED = ("revalidate_first", "serve_labelled", "stale", "over-budget")
TOO_OLD = ("revalidate_first", "refuse", "stale", "over-budget")
EXPIRED = ("revalidate_first", "revalidate_first", "stale", "expired")


def unknown(reason):
    return ("revalidate_first", "refuse", "unknown", reason)


# The facts, then the verdict when binding, the verdict when not, the state and the reason.
# A cell's facts also meet later rules where they can, which pins the order of the rules.
CELLS = [
    ({"observed_at": None, "source_as_of": AT, "valid_until": AT - TICK}, unknown("never-observed")),
    ({"observed_at": None, "upstream_down": True}, unknown("never-observed")),
    ({"observed_at": AT, "upstream_down": True}, unknown("upstream-down")),
    ({"observed_at": AT + 2 * MINUTE, "valid_until": AT - TICK, "upstream_down": True}, unknown("upstream-down")),
    ({"observed_at": AT + MINUTE + TICK}, unknown("clock-skew")),
    ({"observed_at": AT + MINUTE + TICK, "source_as_of": AT, "valid_until": AT - TICK}, unknown("clock-skew")),
    ({"observed_at": AT + MINUTE}, SERVE),
    ({"observed_at": AT, "valid_until": AT - TICK}, EXPIRED),
    ({"observed_at": AT - 9 * BUDGET, "valid_until": AT - TICK}, EXPIRED),
    ({"observed_at": AT, "valid_until": AT}, SERVE),
    ({"observed_at": AT - BUDGET}, SERVE),
    ({"observed_at": AT - BUDGET - TICK}, LABELLED),
    ({"observed_at": AT - BUDGET - TICK, "valid_until": AT + BUDGET}, LABELLED),
    ({"observed_at": AT, "source_as_of": AT - BUDGET - TICK}, LABELLED),
    ({"observed_at": AT - BUDGET - TICK, "source_as_of": AT + BUDGET}, LABELLED),
    ({"observed_at": AT - 4 * BUDGET}, LABELLED),
    ({"observed_at": AT - 4 * BUDGET - TICK}, TOO_OLD),
]


@pytest.fixture(scope="module")
def db(shared_db):
    """Adds a binding decision with the listing's budget."""
    shared_db.run("select freshness.set_decision('promise', 0.1, true)")
    return shared_db


@pytest.mark.parametrize("binding", [True, False])
@pytest.mark.parametrize(("facts", "expected"), CELLS)
def test_cell(db, facts, expected, binding):
    verdict, state, reason = expected[0 if binding else 1], *expected[2:]
    observed_at, source_as_of, valid_until = map(facts.get, ("observed_at", "source_as_of", "valid_until"))
    down, decision = facts.get("upstream_down", False), "promise" if binding else "listing"
    arguments = "%s, 'availability', %s, %s, %s, upstream_down => %s, at => %s"
    values = (observed_at, decision, source_as_of, valid_until, down, AT)

    assert db.value(f"select freshness.evaluate({arguments})", *values) == verdict
    assert db.row(f"select verdict, state, reason from freshness.assess({arguments})", *values) == (
        verdict,
        state,
        reason,
    )
    answer = db.value(f"select freshness.answer(4, 'acme', {arguments})", *values)
    assert [answer["freshness"].get(key) for key in ("verdict", "state", "reason")] == [verdict, state, reason]
    assert (answer["data"] is None) == (state == "unknown")
    if not down:
        explicit = "select freshness.evaluate(%s, %s, %s, %s, %s, %s)"
        assert db.value(explicit, observed_at, BUDGET, binding, AT, source_as_of, valid_until) == verdict


def test_the_worst_verdict_is_the_greatest(db):
    verdicts = db.column("select unnest(enum_range(null::freshness.verdict))")
    assert verdicts == ["serve", "serve_labelled", "revalidate_first", "refuse"]


@pytest.mark.parametrize(
    ("age", "budget", "cliff", "verdict"),
    [
        ("2 h", "1 h", "2", "serve_labelled"),
        ("2 h 1 us", "1 h", "2", "refuse"),
        ("1 h 1 us", "1 h", "1", "refuse"),
        ("4 h", "1 h", None, "serve_labelled"),
        ("4 h 1 us", "1 h", None, "refuse"),
        ("0", "0", "4", "serve"),
        ("1 us", "0", "4", "refuse"),
        ("1000 h", "0", "Infinity", "serve_labelled"),
        ("720 h", "1 month", "1", "serve"),
        ("720 h 1 us", "1 month", "1", "refuse"),
    ],
)
def test_cliffs_and_odd_budgets(db, age, budget, cliff, verdict):
    sql = "select freshness.evaluate(%s - %s::interval, %s::interval, false, %s, cliff => %s)"
    assert db.value(sql, AT, age, budget, AT, cliff) == verdict


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "named"),
    [
        ("now(), null::interval, true", "22004", "budget"),
        ("now(), '1 h', null::boolean", "22004", "binding"),
        ("now(), '1 h', true, null", "22004", "at"),
        ("null, null::text, 'listing'", "22004", "field_class"),
        ("null, 'price', null", "22004", "decision"),
        ("null, 'price', 'listing', at => null", "22004", "at"),
        ("now(), '-1 s', true", "22023", "-1"),
        ("now(), '1 h', true, cliff => 0.5", "22023", "0.5"),
        ("now(), '1 h', true, cliff => 'NaN'", "22023", "NaN"),
        ("null, 'price', 'listing', rate => -1", "22023", "-1"),
        ("null, 'price', 'listing', rate => 'NaN'", "22023", "NaN"),
        ("null, 'prize', 'listing'", "22023", '"prize"'),
        ("null, 'price', 'list'", "22023", '"list"'),
        ("null, 'price', 'listing', tier => 'tepid', rate => 1", "22023", '"tepid"'),
    ],
)
def test_a_verdict_is_never_null_or_a_guess(db, arguments, sqlstate, named):
    assert named in db.fails(sqlstate, f"select freshness.evaluate({arguments})").message_primary


def test_null_means_the_default(db):
    sql = """select freshness.evaluate(now() - interval '21 min', 'availability', 'listing',
                                       null, null, null, null, null, null)"""
    assert db.value(sql) == "serve_labelled"


def test_at_is_the_statement_not_the_transaction(db):
    with db.connection.transaction():
        db.run("select pg_sleep(0.01)")
        assert db.value("select freshness.evaluate(now(), '5 ms', true)") == "revalidate_first"
        assert db.value("select (freshness.assess(now(), 'price', 'listing')).age") >= timedelta(milliseconds=10)


def test_assessment_in_full(db):
    row = db.row("select * from freshness.assess(%s, 'availability', 'listing', %s, at => %s)", AT, AT - 2 * BUDGET, AT)
    expected = ("serve_labelled", "stale", "over-budget", AT - 2 * BUDGET, 2 * BUDGET, BUDGET, True)
    assert row == (*expected, pytest.approx(1 - 0.9**2), "40 minutes ago", "class")


def test_no_observation_has_no_age(db):
    row = db.row(
        "select as_of, age, budget_violated, p_wrong, label from freshness.assess(null, 'price', 'listing', now())"
    )
    assert row == (None, None, True, None, "never")


def test_a_future_time_has_no_negative_age(db):
    sql = "select age, budget_violated, p_wrong, label from freshness.assess(%s, 'price', 'listing', at => %s)"
    assert db.row(sql, AT + MINUTE, AT) == (timedelta(0), False, 0, "just now")
    assert db.row(sql, AT + MINUTE + TICK, AT) == (None, True, None, "at an unknown time")


@pytest.mark.parametrize("zone", ["UTC", "America/Edmonton", "Australia/Lord_Howe", "Pacific/Kiritimati"])
def test_a_day_is_24_hours_in_every_zone(db, zone):
    with db.connection.transaction():
        db.run(f"set local timezone = '{zone}'")
        for change in ("2026-03-08 18:00Z", "2026-11-01 18:00Z", "2026-10-04 00:00Z"):
            sql = """select freshness.evaluate(t - age, '1 day', true, t),
                            freshness.evaluate(t - age, 'lead_time', 'promise', at => t),
                            t - freshness.budget('lead_time', 'promise') = t - interval '24 h'
                     from cast(%s as timestamptz) t, cast(%s as interval) age"""
            assert db.row(sql, change, "24 h") == ("serve", "serve", True)
            assert db.row(sql, change, "24 h 1 us") == ("revalidate_first", "revalidate_first", True)


def test_the_ends_of_time_neither_overflow_nor_look_fresh(db):
    with db.connection.transaction(force_rollback=True):
        db.run(
            "select freshness.set_surge('price', '(,)', 1e300), freshness.set_surge('price', '[2000-01-01,)', 1e300)"
        )
        rows = db.rows(
            """
            with ends(t) as (select unnest('{-infinity, 4714-11-24 00:00Z BC, 2026-01-01,
                                        294276-12-31 23:59:59.999999Z, infinity}'::timestamptz[]))
            select o.t = a.t and isfinite(o.t), v.verdict::text,
                   freshness.answer(1, '', o.t, class, 'listing', at => a.t) #>> '{freshness,verdict}',
                   v.budget >= '0' and coalesce(v.age >= '0' and v.p_wrong between 0 and 1, true),
                   freshness.evaluate(o.t, '178000000 years', true, a.t)::text, isfinite(o.t) and isfinite(a.t)
            from ends o, ends a, unnest('{price, lead_time}'::text[]) class,
                 unnest('{0, -0, 1e-320, Infinity, null}'::float8[]) rate,
                 unnest(array[null, %s::freshness.profile]) profile,
                 freshness.assess(o.t, class, 'listing', rate => rate, profile => profile, at => a.t) v""",
            json.dumps({"v1": {"time_zone": "Europe/Oslo", "weights": list(range(1, 25))}}),
        )
    assert len(rows) == 500
    for same_instant, verdict, answered, sane, endless, finite in rows:
        assert verdict == answered == ("serve" if same_instant else "refuse")
        assert sane
        assert finite or endless == "revalidate_first"


def test_infinite_expiry(db):
    sql = "select freshness.evaluate(now(), 'price', 'listing', valid_until => %s)"
    assert [db.value(sql, end) for end in ("infinity", "-infinity")] == ["serve", "revalidate_first"]


def test_answer_is_the_wire_form_in_utc(db):
    with db.connection.transaction():
        db.run("set local timezone = 'Asia/Tokyo'; set local datestyle = 'German'")
        sql = "select freshness.answer(%s::int, 'ac\"me', %s, 'Availability', 'listing', %s, %s, at => %s)"
        assert db.value(sql, 4, AT, AT - 1.5 * timedelta(seconds=1), AT + MINUTE, AT) == {
            "data": {
                "value": 4,
                "fieldClass": "availability",
                "source": 'ac"me',
                "observedAt": "2026-10-14T12:00:00Z",
                "sourceAsOf": "2026-10-14T11:59:58.500Z",
                "validUntil": "2026-10-14T12:01:00Z",
            },
            "freshness": {
                "state": "fresh",
                "verdict": "serve",
                "ageSeconds": 1.5,
                "budgetSeconds": 1200,
                "label": "just now",
            },
        }
        assert db.value(sql, None, AT, None, None, AT)["data"].keys() == {"value", "fieldClass", "source", "observedAt"}
        never = {"state": "unknown", "verdict": "refuse", "reason": "never-observed"}
        assert db.value(sql, 4, None, None, None, AT) == {"data": None, "freshness": never}


@pytest.mark.parametrize(
    "value",
    [
        "12345678901234567890.1234567890",
        "'a\\é'::text",
        "array[1, null]",
        "row(1, 'x')",
        """'{"a": []}'::jsonb""",
        "false",
    ],
)
def test_answer_keeps_any_value_exactly(db, value):
    assert db.value(
        f"select freshness.answer({value}, 's', now(), 'price', 'listing') #> '{{data,value}}' = to_jsonb({value})"
    )
