"""Learning a rhythm, and using it in local time."""

import json
from datetime import timedelta

import numpy as np
import pytest

NIGHTLY = json.dumps({"v1": {"time_zone": "Europe/Oslo", "weights": [1, 1, 1, 23] + [1] * 20}})


def learnt(db, changed, gap="interval '1 h'", weeks=4, items=30, zone="Europe/Oslo"):
    """The weights by day and hour. Polls span the spring change of clocks; `changed` may use `since` and `local`."""
    db.run("select setseed(0.3)")
    weights = db.column(f"""
        select weight from freshness.profile_weights((
            select freshness.profile_agg(since, since + {gap}, {changed}, '{zone}')
            from generate_series(1, {items}) item,
                 generate_series(timestamptz '2026-03-15 23:00Z',
                                 timestamptz '2026-03-15 22:59Z' + {weeks * 168} * interval '1 h',
                                 {gap}) since,
                 timezone('{zone}', since) local)) order by isodow, hour""")
    assert np.mean(weights) == pytest.approx(1)
    return np.array(weights).reshape(7, 24)


@pytest.mark.parametrize("zone", ["Europe/Oslo", "America/New_York", "UTC"])
def test_a_nightly_job_is_one_local_hour_and_no_hour_is_free_of_risk(shared_db, zone):
    weights = learnt(shared_db, "extract(hour from local) = 5 and random() < 0.5", zone=zone)
    assert weights[:, 5].mean() > 22
    assert weights.min() >= 0.0099


def test_a_weekend_is_learnt_once_it_has_repeated(shared_db):
    changed = "random() < case when extract(isodow from local) > 5 then 0.02 else 0.2 end"
    days = learnt(shared_db, changed).mean(axis=1)
    assert days[5:].mean() / days[:5].mean() == pytest.approx(np.log(0.98) / np.log(0.8), rel=0.25)
    assert np.ptp(learnt(shared_db, changed, weeks=1).mean(axis=1)) < 0.001


def test_one_wild_day_is_not_a_weekly_rhythm(shared_db):
    days = learnt(shared_db, "random() < case when local::date = '2026-03-25' then 0.6 else 0.05 end").mean(axis=1)
    assert days.max() < 1.25


def test_noise_is_not_a_rhythm(shared_db):
    assert np.ptp(learnt(shared_db, "random() < 0.05", items=1)) < 0.8
    assert np.ptp(learnt(shared_db, "false")) == 0


def test_a_change_is_spread_over_its_gap(shared_db):
    hours = learnt(shared_db, "extract(hour from local) = 5 and random() < 0.5", "interval '6 h'", zone="UTC").mean(
        axis=0
    )
    assert hours[5:11] == pytest.approx([4] * 6, rel=0.05)
    assert np.ptp(learnt(shared_db, "random() < 0.5", "interval '24 h'", zone="UTC").mean(axis=0)) < 0.05


def test_sparse_night_polls_do_not_make_the_night_look_quiet(shared_db):
    weights = shared_db.column("""
        select weight from freshness.profile_weights((
            select freshness.profile_agg(since, until, random() < freshness.p_changed(4e-5, until - since), 'UTC')
            from setseed(0.2), generate_series(1, 100), generate_series(0, 27) d, generate_series(0, 12) h,
                 lateral (select timestamptz '2026-01-05 08:00Z' + (24 * d + h) * interval '1 h') s(since),
                 lateral (select since + case when h = 12 then 12 else 1 end * interval '1 h') u(until)))""")
    assert weights == pytest.approx([1] * 168, abs=0.2)


def test_the_default_zone_is_the_connections_and_stays_with_the_profile(shared_db):
    db = shared_db.connect()
    for zone, name in (("'asia/kolkata'", "Asia/Kolkata"), ("-7", "<-07>+07")):
        db.run(f"set time zone {zone}")
        made = "select freshness.profile_agg(now(), now() + '1 h', true) from generate_series(1, 2)"
        assert shared_db.value("select freshness.profile_time_zone(%s)", db.value(made)) == name


def test_null_rows_are_skipped(shared_db):
    assert shared_db.value("select freshness.profile_agg(null, now(), true, 'UTC')") is None


@pytest.mark.parametrize("day, utc_hour", [("2026-03-28", 2), ("2026-03-29", 1), ("2026-10-25", 2), ("2400-07-01", 1)])
def test_risk_and_budget_follow_daylight_saving(shared_db, day, utc_hour):
    since = f"{day} 0{utc_hour}:00Z"
    risk, budget = shared_db.row(
        """select freshness.p_changed(1e-6, since, since + '1 h', p),
           freshness.budget_for(1e-6, 1 - exp(-0.0216), since, p)
           from (select %s::timestamptz since, %s::freshness.profile p) x""",
        since,
        NIGHTLY,
    )
    assert risk == pytest.approx(-np.expm1(-12 * 3600e-6), rel=1e-4)
    assert budget.total_seconds() == pytest.approx(1800, rel=1e-4)


def test_budget_inverts_risk_over_any_span(shared_db):
    worst = shared_db.value(
        """select max(abs(freshness.p_changed(r, since, since + freshness.budget_for(r, 0.1, since, p), p) - 0.1))
           from (select 10 ^ -(2 + 8 * random()) r,
               now() + random() * interval '400 days' since, %s::freshness.profile p
                 from setseed(0), generate_series(1, 500)) x""",
        NIGHTLY,
    )
    assert worst < 1e-6


def test_the_ends_of_time_and_a_missing_profile(shared_db):
    century = timedelta(days=36_525)
    assert shared_db.row(
        """select freshness.p_changed(1e-9, '-infinity', now(), p), freshness.p_changed(1, now(), '-infinity', p),
                  freshness.p_changed(1, '4713-01-01 BC', '4713-01-03 BC', p), freshness.budget_for(0, 0.1, now(), p),
                  freshness.budget_for(0, 0.1, '294276-01-01', p), freshness.budget_for(1e-3, 0.1, null, p),
                  freshness.budget_for(1e-3, 0.1, now(), null) = freshness.budget_for(1e-3, 0.1)
           from (select %s::freshness.profile p) x""",
        NIGHTLY,
    ) == (1, 0, 1, century, century, None, True)


@pytest.mark.parametrize(
    "sqlstate, arguments",
    [
        ("22023", "now(), now() - interval '1 s', true"),
        ("22003", "'-infinity', now(), true"),
        ("22023", "now(), now(), true, 'Mars/Olympus'"),
        ("22023", "now(), now(), true, ''"),
        ("22023", "now(), now(), true, (array['UTC', 'Europe/Oslo'])[i]"),
    ],
)
def test_nonsense_is_refused(shared_db, sqlstate, arguments):
    sql = f"select freshness.profile_agg({arguments}) from generate_series(1, 2) i"
    assert shared_db.fails(sqlstate, sql).message_hint
