"""The estimators, against reference results and an independent solver."""

import json
import math
from datetime import timedelta

import numpy as np
import pytest
from scipy.optimize import brentq

from tests.cluster import ROOT

VECTORS = [json.loads(line) for line in (ROOT / "tests/vectors/hazard.jsonl").read_text().splitlines()]
POLLS = "unnest(%s::float8[], %s::bool[]) p(seconds, changed)"
SUMMARY = f"(select freshness.hazard_agg(seconds * interval '1 s', changed) s from {POLLS}) summary"


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_vectors_by_rollup_and_row_by_row(shared_db, vector):
    runs = vector["gap_seconds_changed_count"]
    rows = [(float(gap), changed) for gap, changed, count in runs for _ in range(count)]
    questions = "freshness.rate(s, 'mle'), freshness.rate(s), s::text"
    by_row = shared_db.row(f"select {questions} from {SUMMARY}", *map(list, zip(*rows, strict=True)))
    by_rollup = shared_db.row(
        f"""select {questions} from (
              select freshness.rollup(freshness.hazard_from_polls(n, n * changed::int, gap * interval '1 s')) s
              from unnest(%s::int[], %s::bool[], %s::int[]) r(gap, changed, n)) summary""",
        *map(list, zip(*runs, strict=True)),
    )
    assert by_row == by_rollup
    assert by_row[:2] == pytest.approx((float(vector["mle"]), vector["smoothed"]), rel=1e-3)


def test_the_articles_budgets(shared_db):
    budgets = shared_db.row("""
        select extract(epoch from freshness.budget_for(rate, 0.10)),
               extract(epoch from freshness.budget_for(rate, 0.01))
        from freshness.rate(freshness.hazard_from_polls(1000, 80, '20 minutes'), 'mle') rate""")
    assert [round(budget) for budget in budgets] == [1516, 145]


@pytest.mark.parametrize("shortest, longest", [(1190, 1210), (60, 86_400), (1, 3e7), (1e-5, 1e10)])
@pytest.mark.parametrize("polls", [30, 300, 10_000])
def test_mle_is_within_a_thousandth_for_any_spread_of_gaps(shared_db, shortest, longest, polls):
    random = np.random.default_rng(polls)
    for _ in range(8):
        gaps = np.exp(random.uniform(math.log(shortest), math.log(longest), polls)).round(6)
        changed = random.random(polls) < -np.expm1(-gaps / random.choice(gaps) * random.uniform(0.1, 5))
        changed[np.argmin(gaps)], changed[np.argmax(gaps)] = False, True
        hit, quiet = gaps[changed], gaps[~changed].sum()

        def score(log_rate, hit=hit, quiet=quiet):
            return (hit / np.expm1(np.minimum(math.exp(log_rate) * hit, 700))).sum() - quiet

        mle = shared_db.value(f"select freshness.rate(s, 'mle') from {SUMMARY}", gaps.tolist(), changed.tolist())
        assert mle == pytest.approx(math.exp(brentq(score, -40, 20)), rel=1e-3)


def rates(db, summary):
    methods = "unnest(array['smoothed', 'MLE', 'cho', 'naive'])"
    return db.column(f"select freshness.rate({summary}, method) from {methods} method")


def test_closed_forms(shared_db):
    assert rates(shared_db, "freshness.hazard_from_polls(10, 3, '100 s')") == pytest.approx(
        [-math.log(7.5 / 11) / 100, -math.log(0.7) / 100, -math.log(7.5 / 10.5) / 100, 0.003], rel=1e-12
    )
    assert rates(shared_db, "freshness.hazard_from_events(4, '100 s')") == pytest.approx([0.045, 0.04, None, 0.04])
    assert rates(shared_db, "freshness.hazard_from_polls(0, 0, '1 s')") == [None] * 4
    assert rates(shared_db, "freshness.hazard_from_events(3, '0')") == [None] * 4


def test_events_and_polls_share_one_likelihood(shared_db):
    mle, cho, polls, changes, exposure = shared_db.row("""
        select freshness.rate(s, 'mle'), freshness.rate(s, 'cho'), freshness.polls(s), freshness.changes(s),
               freshness.exposure(s)
        from (select freshness.rollup(part) s
              from unnest(array[freshness.hazard_from_polls(5, 5, '100 s'),
                  freshness.hazard_from_events(2, '1000 s')]) part) x
    """)
    assert 5 * 100 / math.expm1(mle * 100) + 2 / mle == pytest.approx(1000)
    assert (cho, polls, changes, exposure) == (None, 5, 7, timedelta(seconds=1500))


def test_bounds_at_the_ends(shared_db):
    ask = """select low, high, freshness.saturated(s) from freshness.hazard_from_polls(%s, %s, '1 s') s,
             freshness.rate_bounds(s)"""
    low, high, saturated = shared_db.row(ask, 9, 9)
    assert (0.5 < low < 2, high, saturated) == (True, math.inf, True)
    low, high, saturated = shared_db.row(ask, 9, 0)
    assert (low, 0.3 < high < 0.5, saturated) == (0, True, False)
    assert shared_db.row(ask, 0, 0) == (None, None, False)


def test_bounds_widen_with_confidence_and_approach_the_normal_ones(shared_db):
    widths = shared_db.column("""
        select (high - low) * 1e6 / 2 / 1000
        from unnest(array[0.5, 0.95, null, 0.999]) c,
            freshness.rate_bounds(freshness.hazard_from_events(1000000, '1000000 s'), c)
    """)
    assert widths == pytest.approx([0.6745, 1.96, 1.96, 3.2905], abs=0.002)


def test_null_rows_are_skipped(shared_db):
    assert shared_db.row("""
        select freshness.polls(freshness.hazard_agg(gap, changed)),
               freshness.hazard(gap, changed) = freshness.rate(freshness.hazard_from_polls(2, 1, '1 h')),
               freshness.hazard(gap, changed) filter (where false)
        from (values (null::interval, true), ('1 h', null), ('1 h', true), ('1 h', false)) p(gap, changed)
    """) == (2, True, None)


def test_risk_and_budget(shared_db):
    assert shared_db.row("""
        select freshness.p_changed(1e-3, freshness.budget_for(1e-3, 0.03)), freshness.p_changed(0, '1000 years'),
               freshness.p_changed('infinity', '0'), freshness.p_changed('infinity', '1 s'),
                   freshness.p_changed(1, '-1 s')
    """) == pytest.approx((0.03, 0, 0, 1, 0))
    century = timedelta(days=36_525)
    assert shared_db.row("""
        select freshness.budget_for(0, 0.1), freshness.budget_for(1e-300, 0.1), freshness.budget_for(1, 1),
               freshness.budget_for('infinity', 0.1), freshness.budget_for(1, 0), freshness.budget_for(null, 0.1)
    """) == (century, century, century, timedelta(0), timedelta(0), None)


@pytest.mark.parametrize(
    "sqlstate, call, shown",
    [
        ("22023", "hazard_agg('-5 s', true)", "-5 seconds"),
        ("22003", "hazard_agg('2000 years', false)", "1000 years"),
        ("22023", "hazard_from_polls(3, 4, '1 s')", "(4)"),
        ("22023", "hazard_from_polls(-3, 0, '1 s')", "-3"),
        ("54000", "hazard_from_polls(9223372036854775807, 0, '1 s')", "at most"),
        ("54000", "rollup(freshness.hazard_from_events(1e12::bigint, '1 s')) from generate_series(1, 2)", "at most"),
        ("22023", "hazard_from_events(1, '-1 s')", "-1"),
        ("22008", "exposure(freshness.hazard_from_polls(1000000, 0, '900 years'))", "hours"),
        ("22023", "rate(freshness.hazard_from_events(1, '1 s'), 'best')", "best"),
        ("22023", "rate_bounds(freshness.hazard_from_events(1, '1 s'), 95)", "95"),
        ("22023", "rate_bounds(freshness.hazard_from_events(1, '1 s'), 'nan')", "NaN"),
        ("22023", "budget_for('nan', 0.1)", "NaN"),
        ("22023", "budget_for(1, 3)", "3"),
        ("22023", "p_changed(-1, '1 s')", "-1"),
    ],
)
def test_nonsense_is_refused(shared_db, sqlstate, call, shown):
    error = shared_db.fails(sqlstate, f"select freshness.{call}")
    assert shown in error.message_primary and error.message_hint
