"""Shrinking items toward their bucket."""

import numpy as np
import pytest

BUCKET = """
    with item as (select place, freshness.hazard_from_polls(polls, changes, '1 h') s
                  from unnest(%s::int[], %s::int[]) with ordinality i(polls, changes, place))
    select 3600 * freshness.rate(s, (select freshness.prior_agg(s) from item)), 3600 * freshness.rate(s)
    from item order by place"""


def hourly_rates(db, polls, changes):
    """The shrunk and the smoothed rate of each item."""
    return np.array(db.rows(BUCKET, [int(n) for n in polls], [int(n) for n in changes]), dtype=float).T


@pytest.mark.parametrize("shape", [0.7, 3, 1000])
def test_shrinking_beats_each_items_own_estimate_and_keeps_the_mean(shared_db, shape):
    random = np.random.default_rng(1)
    truth, polls = random.gamma(shape, 0.1 / shape, 3000), random.integers(1, 30, 3000)
    shrunk, own = hourly_rates(shared_db, polls, random.binomial(polls, -np.expm1(-truth)))
    assert np.mean((shrunk - truth) ** 2) < 0.5 * np.mean((own - truth) ** 2)
    assert shrunk.mean() == pytest.approx(truth.mean(), rel=0.06)


def test_a_long_history_outweighs_the_bucket_and_none_gets_its_mean(shared_db):
    shrunk, own = hourly_rates(shared_db, [100] * 50 + [100_000, 0], [5, 15] * 25 + [10_500, 0])
    assert shrunk[-2] == pytest.approx(own[-2], rel=0.001)
    assert shrunk[-1] == pytest.approx(-np.log(1 - 11_000 / 105_000), rel=0.001)


def test_one_fast_item_is_not_held_to_a_uniform_bucket(shared_db):
    shrunk, own = hourly_rates(shared_db, [500] * 20_001, [10] * 20_000 + [200])
    assert shrunk[-1] == pytest.approx(own[-1], rel=0.1)


def test_no_rate_is_zero_or_infinite(shared_db):
    for changes in ([0, 0, 0], [9, 9, 9], [0, 0, 9]):
        shrunk, _ = hourly_rates(shared_db, [9] * 3, changes)
        assert ((shrunk > 0.005) & (shrunk < 10)).all()


def test_without_a_bucket_an_item_stands_alone(shared_db):
    assert shared_db.row("""
        select freshness.rate(s, empty) = freshness.rate(s),
            freshness.rate(s, null::freshness.prior) = freshness.rate(s),
               freshness.rate(null, empty)
        from freshness.hazard_from_polls(9, 1, '1 h') s, (select freshness.prior_agg(null) empty) p
    """) == (True, True, None)
