"""Results computed in 50-digit arithmetic, and the paper's own, through SQL."""

import json

import pytest

from tests.cluster import ROOT


def vectors(name):
    return [json.loads(line) for line in (ROOT / "tests" / "vectors" / name).read_text().splitlines()]


@pytest.mark.parametrize("case", vectors("allocation.jsonl"), ids=lambda case: f"{case['name']}, {case['objective']}")
def test_allocation(shared_db, case):
    arguments = "rate, %s, weight, %s, min_rate, max_rate, cost"
    rows = shared_db.rows(
        f"""select freshness.allocate({arguments}) over (), freshness.shadow_price({arguments}) over ()
            from jsonb_to_recordset(%s)
                 as item(rate float8, weight float8, min_rate float8, max_rate float8, cost float8)""",
        *[case["capacity"], case["objective"]] * 2,
        json.dumps(case["items"]),
    )
    expected = [(rate, case["shadow_price"]) for rate in case["refresh_rates"]]
    assert rows == [pytest.approx(row, rel=1e-10, abs=0) for row in expected]


@pytest.mark.parametrize("case", vectors("expected.jsonl"), ids=lambda case: f"{case['policy']}, {case['rate']}")
def test_expected(shared_db, case):
    row = shared_db.row(
        "select freshness.expected_freshness(%s, %s, %s), freshness.expected_lag(%s, %s, %s)",
        *[case["rate"], case["refresh_rate"], case["policy"]] * 2,
    )
    assert row == pytest.approx((case["freshness"], case["age"]), rel=1e-13, abs=0)


EXAMPLE_4 = "select rate, freshness.allocate(rate, 5, objective => %s) over () as polls from generate_series(1, 5) rate"


@pytest.mark.parametrize(
    ("objective", "polls"), [("freshness", [1.15, 1.36, 1.35, 1.14, 0.0]), ("age", [0.83, 0.97, 1.03, 1.07, 1.09])]
)
def test_the_papers_example_4(shared_db, objective, polls):
    """Table 5 of Cho and Garcia-Molina, which prints the first age-optimal rate, 0.8349, as 0.84."""
    assert [round(rate, 2) for _, rate in shared_db.rows(EXAMPLE_4, objective)] == polls


def test_example_4_ranks_the_optimum_then_uniform_then_proportional(shared_db):
    mean = f"select avg(freshness.expected_freshness(rate, polls)) from ({EXAMPLE_4}) plan"
    means = [round(shared_db.value(mean, rule), 3) for rule in ("freshness", "uniform", "proportional")]
    assert means == [0.374, 0.365, 0.317]
