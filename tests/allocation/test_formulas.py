"""required_capacity, and the edges of expected_freshness and expected_lag."""

from math import exp, inf, nan

import pytest
from pytest import approx


def expected(db, *arguments):
    call = "(%s::float8, %s::float8, %s)"
    return db.row(f"select freshness.expected_freshness{call}, freshness.expected_lag{call}", *arguments * 2)


@pytest.mark.parametrize("policy", ["fixed", "random", "poisson"])
def test_the_limits_of_the_formulas(shared_db, policy):
    assert expected(shared_db, 0, 0, policy) == expected(shared_db, 1, inf, policy) == (1, 0)
    assert expected(shared_db, 1, 0, policy) == expected(shared_db, 1, -0.0, policy) == (0, inf)
    assert expected(shared_db, inf, 2, policy) == approx(expected(shared_db, 1e300, 2, policy), abs=1e-299)
    assert expected(shared_db, 5e-324, 1e308, policy) == (1, 0)
    assert expected(shared_db, None, 1, policy) == expected(shared_db, 1, None, policy) == (None, None)


def test_policies_are_named_in_any_case_and_default_to_fixed(shared_db):
    assert expected(shared_db, 1, 1, None) == expected(shared_db, 1, 1, "Fixed")
    assert shared_db.value("select freshness.expected_freshness(1, 1)") == approx(1 - exp(-1))
    error = shared_db.fails("22023", "select freshness.expected_lag(1, 1, 'even')")
    assert error.message_hint == "Use one of: fixed, random, poisson."


@pytest.mark.parametrize("arguments", [(-1, 1), (nan, 1), (1, -1), (1, nan)])
def test_the_formulas_refuse_what_is_no_rate(shared_db, arguments):
    for function in ("expected_freshness", "expected_lag"):
        shared_db.fails("22023", f"select freshness.{function}(%s, %s)", *arguments)


def required(db, rows, target):
    sql = f"select freshness.required_capacity(rate, %s, weight) from (values {rows}) item(rate, weight)"
    return db.value(sql, target)


@pytest.mark.parametrize("target", [0.001, 0.5, 0.9, 0.999999])
def test_the_plan_at_the_required_capacity_has_the_target_freshness(shared_db, target):
    reached = """
        with item as (select exp(n / 100.0)::float8 as rate, 7 + mod(n, 7) as weight from generate_series(-500, 500) n),
        need as (select freshness.required_capacity(rate, %s, weight) as capacity from item)
        select sum(weight * freshness.expected_freshness(rate, polls)) / sum(weight)
        from (select *, freshness.allocate(rate, capacity, weight) over () as polls from item, need) plan"""
    freshness = shared_db.value(reached, target)
    assert (freshness, 1 - freshness) == approx((target, 1 - target), rel=1e-8, abs=0)


def test_required_capacity_in_cases_with_a_closed_form(shared_db):
    assert shared_db.value("select freshness.required_capacity(7, 1 - exp(-1))") == approx(7, rel=1e-11)
    assert required(shared_db, "(1000, 1), (1000, null), (1000, 1), (null, 5)", 0.001) == approx(3, rel=1e-11)
    assert required(shared_db, "(0, 3), (1, 1)", 0.75) == 0
    assert required(shared_db, "(0, 1), (1, 1)", 1 - exp(-1) / 2) == approx(1, rel=1e-11)
    assert required(shared_db, "(1, 1)", 0) == required(shared_db, "(0, 1), (1, 0)", 1) == 0
    assert required(shared_db, "(1, 1)", 1) == inf


@pytest.mark.parametrize("rate", [1e-30, 1, 1e30])
def test_required_capacity_at_extreme_targets(shared_db, rate):
    """Freshness tends to polls per change at one end, and staleness to half the changes per poll at the other."""
    assert required(shared_db, f"({rate}, 1)", 1e-200) == approx(rate * 1e-200, rel=1e-9, abs=0)
    assert required(shared_db, f"({rate}, 1)", 1 - 2**-53) == approx(rate * 2**52, rel=1e-9, abs=0)


def test_required_capacity_of_no_items_is_null(shared_db):
    assert shared_db.value("select freshness.required_capacity(1, 0.5) where false") is None
    assert shared_db.value("select freshness.required_capacity(null, 0.5)") is None


def test_required_capacity_by_group_and_as_a_running_total(shared_db):
    items = "from generate_series(1, 3) n, generate_series(1, n)"
    each = "freshness.required_capacity(1, 1 - exp(-1))"
    assert shared_db.column(f"select {each} {items} group by n order by n") == approx([1, 2, 3])
    assert shared_db.column(f"select {each} over (rows 3 preceding) {items}") == approx([1, 2, 3, 4, 4, 4])


@pytest.mark.parametrize(
    ("sqlstate", "arguments"),
    [
        ("22023", "1, 95"),
        ("22023", "1, 'NaN'"),
        ("22004", "1, null"),
        ("22023", "1, n / 10.0"),
        ("22023", "-1, 0.5"),
        ("22023", "'Infinity', 0.5"),
        ("22023", "1, 0.5, -1"),
    ],
)
def test_required_capacity_refuses_bad_input(shared_db, sqlstate, arguments):
    error = shared_db.fails(sqlstate, f"select freshness.required_capacity({arguments}) from generate_series(1, 2) n")
    assert error.message_hint
