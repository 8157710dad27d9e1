"""What allocate and shadow_price answer, at the edges of their arguments and of floating point."""

import itertools
from math import exp, inf, isfinite, nan

import psycopg
import pytest
from pytest import approx

OBJECTIVES = ["freshness", "age", "freshness_poisson", "harmonic", "uniform", "proportional"]


def query(function, rate, capacity, **arguments):
    """SQL and parameters. A list is a column, and anything else a constant."""
    arguments = {"rate": rate, "capacity": capacity, **arguments}
    types = {name: "text" if name == "objective" else "float8" for name in arguments}
    columns = {name: values for name, values in arguments.items() if isinstance(values, list)}
    constants = [value for name, value in arguments.items() if name not in columns]
    call = ", ".join(f"{name} => {name if name in columns else '%s::' + types[name]}" for name in arguments)
    arrays = ", ".join(f"%s::{types[name]}[]" for name in columns)
    values = [[None if value is None else str(value) for value in column] for column in columns.values()]
    sql = f"select freshness.{function}({call}) over () from unnest({arrays}) item({', '.join(columns)})"
    return sql, *constants, *values


@pytest.fixture
def allocate(shared_db):
    return lambda *rest, **named: shared_db.column(*query("allocate", *rest, **named))


@pytest.fixture
def price(shared_db):
    return lambda *rest, **named: shared_db.column(*query("shadow_price", *rest, **named))


@pytest.mark.parametrize("objective", OBJECTIVES)
class TestEveryObjective:
    def test_saturated_equal_items_share_equally(self, allocate, objective):
        assert allocate([1000] * 3, 3, objective=objective) == [1, 1, 1]

    @pytest.mark.parametrize("rate", [1e-12, 1, 1e6])
    def test_one_item_takes_everything(self, allocate, objective, rate):
        assert allocate([rate], 3, objective=objective, cost=2) == approx([1.5], rel=1e-15)

    @pytest.mark.parametrize("share", [1e-6, 1, 1e6])
    def test_eighteen_decades_of_rates_spend_the_capacity(self, allocate, objective, share):
        rates = [10.0**power for power in range(-12, 7)]
        plan = allocate(rates, sum(rates) * share, objective=objective)
        assert sum(plan) == approx(sum(rates) * share, rel=1e-13)
        assert plan[0] > 0
        scaled = allocate([rate * 86400 for rate in reversed(rates)], sum(rates) * share * 86400, objective=objective)
        assert [rate / 86400 for rate in reversed(scaled)] == approx(plan, rel=1e-9, abs=0)

    def test_rate_or_weight_zero_gets_its_floor(self, allocate, objective):
        assert allocate([0, 0], 5, objective=objective) == [0, 0]
        assert allocate([1, 2], 5, weight=0, min_rate=0.5, objective=objective) == [0.5, 0.5]
        assert allocate([0, 1, 2], 5, weight=[1, 0, 1], min_rate=1, objective=objective) == approx([1, 1, 3])

    def test_floors_may_take_the_whole_capacity(self, allocate, objective):
        assert allocate([1, 2], 0, objective=objective) == [0, 0]
        assert allocate([1, 2, 3], 0.3, min_rate=0.1, objective=objective) == [0.1] * 3

    def test_ceilings_may_leave_capacity_over(self, allocate, objective):
        assert allocate([1, 2, 0], 100, max_rate=[3, 4, 5], objective=objective) == [3, 4, 0]
        assert allocate([1, 2], inf, max_rate=[3, None], objective=objective) == [3, inf]

    def test_a_null_rate_gives_null_and_takes_nothing(self, allocate, objective):
        plan = allocate([None, 1, None, 1], [None, 4, 4, 4], min_rate=[9, 0, 9, 0], objective=objective)
        assert plan == [None, approx(2), None, approx(2)]
        assert allocate([None], 4, objective=objective) == [None]


def test_null_options_mean_their_defaults(allocate):
    nulls = dict.fromkeys(["weight", "objective", "min_rate", "max_rate", "cost"])
    assert allocate([1, 2, 5], 3, **nulls) == allocate([1, 2, 5], 3)
    assert allocate([1, 2, 5], 3, objective=["FRESHNESS", None, "Freshness"]) == allocate([1, 2, 5], 3)


def test_baselines_ignore_weights_and_respect_costs_and_bounds(allocate, price):
    common = {"weight": [1, 50, 2], "cost": [1, 1, 2], "max_rate": [None, None, 1]}
    assert allocate([1, 3, 9], 10, objective="uniform", **common) == approx([4, 4, 1])
    assert allocate([1, 3, 9], 10, objective="proportional", **common) == approx([2, 6, 1])
    assert price([1, 3], 10, objective="uniform") == price([1, 3], 10, objective="proportional") == [None, None]


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_only_the_ratios_of_weights_matter(allocate, price, unit):
    assert allocate([1, 2], 3, weight=[unit, 3 * unit]) == approx(allocate([1, 2], 3, weight=[1, 3]))
    assert allocate([1, 2, 0], 3, weight=[unit, 3 * unit, 1e308])[:2] == approx(allocate([1, 2], 3, weight=[1, 3]))
    assert price([1, 2], 3, weight=[unit, 3 * unit])[0] / unit == approx(price([1, 2], 3, weight=[1, 3])[0])


def test_the_price_at_a_corner_is_the_gain_from_more_capacity(price):
    assert price([2, 4], 0) == [0.5, 0.5]
    assert price([2, 4], 0, objective="age") == [inf, inf]
    assert price([1], 1, min_rate=1) == approx([1 - 2 * exp(-1)])
    assert price([1, 100], 1, max_rate=1) == approx([0.01, 0.01])
    assert price([1, 2], 2, max_rate=1) == price([0, 0], 2) == [0, 0]


def test_a_null_rate_has_no_price(price):
    assert price([2, None], 0) == [0.5, None]


@pytest.mark.parametrize(
    ("sqlstate", "message", "arguments"),
    [
        *[
            ("22023", f"{name} must be finite and not negative, not {shown}", {name: [1, value]})
            for name in ("rate", "weight", "min_rate")
            for value, shown in ((-1, "-1"), (nan, "NaN"), (inf, "Infinity"))
        ],
        ("22023", "cost must be finite and greater than zero, not 0", {"cost": [1, 0]}),
        ("22023", "max_rate must be at least min_rate (2), not 1", {"min_rate": 2, "max_rate": 1}),
        ("22023", "max_rate must be at least min_rate (0), not NaN", {"max_rate": nan}),
        ("22023", "the floors take 6, which exceeds the capacity 5", {"min_rate": 1, "cost": 3}),
        ("22023", "capacity must be zero or more, not -1", {"capacity": -1}),
        ("22023", "capacity must be zero or more, not NaN", {"capacity": nan}),
        ("22004", "capacity must not be null", {"capacity": None}),
        ("22023", "capacity must be the same in every row, but is both 5 and 6", {"capacity": [5, 6]}),
        ("22023", 'but is both "age" and "harmonic"', {"objective": ["age", "harmonic"]}),
        ("22023", 'unknown objective "fresh"', {"objective": "fresh"}),
        ("22023", 'unknown objective "fresh"', {"objective": "fresh", "rate": [None]}),
        ("22003", "rate 1e-300 is out of range", {"rate": [1, 1e-300]}),
        ("22003", "capacity 1e300 is out of range", {"capacity": 1e300}),
    ],
)
def test_bad_input_is_named(shared_db, sqlstate, message, arguments):
    for function in ("allocate", "shadow_price"):
        error = shared_db.fails(sqlstate, *query(function, **{"rate": [1, 2], "capacity": 5, **arguments}))
        assert message in error.message_primary
        assert error.message_hint


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_extremes_give_a_feasible_plan_or_a_refusal(allocate, objective):
    sizes, bounds = [1e-30, 1, 1e30], [(0, inf), (5e-324, 1e-300), (1e-30, 1.7e308), (1e300, inf)]
    solved = 0
    for rate, capacity, cost, weight, (low, high) in itertools.product(sizes, sizes, sizes, [5e-324, 1.7e308], bounds):
        columns = {"weight": [weight, 1], "cost": [cost, 1], "min_rate": [low, 0], "max_rate": [high, inf]}
        try:
            first, second = allocate([rate, 1], capacity, objective=objective, **columns)
        except psycopg.errors.InvalidParameterValue:
            assert low * cost > capacity
            continue
        assert low <= first <= high and second >= 0 and isfinite(first)
        assert first * cost + second == approx(capacity, rel=1e-12, abs=0)
        solved += 1
    assert solved > 100
