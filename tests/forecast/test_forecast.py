"""forecast, on feeds whose behaviour under polling is known."""

import numpy as np
import pytest

END = "2026-03-30 00:00Z"
OFFER = """
    set time zone 'UTC'; select setseed(0.3);
    create table offer (supplier text, sku int, units int, observed_at timestamptz not null,
                        tombstoned bool not null default false, primary key (supplier, sku));
    select freshness.guard('offer', version => 'observed_at', source_column => 'supplier')"""
FORECAST = f"select * from freshness.forecast('offer', %s::float8[], %s, %s, '{END}')"


def poll(db, items, daily, every_hours=3, supplier="a", step="1", first="0", days=(0, 14)):
    """Each item changes `daily` times a day, and a poll that finds a change adds `step` to its units."""
    start = "timestamptz '2026-03-16'"
    db.run(f"""insert into offer select '{supplier}', sku, {first}, {start} from generate_series(1, {items}) sku
               on conflict do nothing""")
    db.run(f"""do $$ declare t timestamptz; begin
        for t in select generate_series({start} + '{days[0]} d {every_hours} h', {start} + '{days[1]} d',
                                        '{every_hours} h') loop
            update offer set observed_at = t,
                units = case when random() < 1 - exp(-{daily} * {every_hours} / 24.0) then units + {step} else units end
            where supplier = '{supplier}';
        end loop; end $$""")


def forecast(db, allowances, source=None, decision="listing"):
    """Columns: wrong, served, uniform_wrong, requests_needed."""
    rows = db.rows(FORECAST, allowances, source, decision)
    assert [row[0] for row in rows] == allowances
    return np.array([row[1:5] for row in rows]).T


def evenly_polled(changes_a_poll):
    """The share of time that a Poisson item is wrong."""
    return 1 + np.expm1(-np.asarray(changes_a_poll)) / changes_a_poll


@pytest.fixture
def offer(db):
    db.run(OFFER)
    return db


@pytest.mark.parametrize("every_hours", [1, 12])
def test_like_items_follow_the_formula_however_seldom_they_were_polled(offer, every_hours):
    poll(offer, 80, daily=2, every_hours=every_hours)
    polls = np.array([0.25, 1.5, 3, 6, 700])
    wrong, served, uniform, _ = forecast(offer, (80 * polls).tolist())
    assert uniform == pytest.approx(evenly_polled(2 / polls), rel=0.15)
    assert wrong == pytest.approx(uniform, rel=0.15)
    assert np.all(np.diff(served) > 0) and served[-1] > 0.9


def test_the_queue_beats_even_polling_on_unlike_items(offer):
    poll(offer, 100, daily="(case when sku % 10 = 0 then 3 else 0.01 end)")
    wrong, _, uniform, _ = forecast(offer, [400.0])
    assert wrong < 0.5 * uniform


def test_rows_that_never_change_are_never_wrong(offer):
    poll(offer, 100, daily="(case when sku <= 10 then 4 else 0 end)", days=(0, 7))
    assert forecast(offer, [1.0, 100.0])[2] == pytest.approx([0.1, 0.1 * evenly_polled(4)], rel=0.15)


def test_more_requests_never_do_worse(offer):
    poll(offer, 40, daily=1)
    allowances = [1e-300, *np.geomspace(1, 1e5, 60).tolist(), 1e300]
    wrong, served, uniform, _ = forecast(offer, allowances)
    assert np.all(np.diff(wrong) <= 0) and np.all(np.diff(uniform) <= 0) and np.all(np.diff(served) >= 0)
    assert wrong[0] == pytest.approx(1) and wrong[-1] > 0
    assert forecast(offer, allowances[25:26])[0] == wrong[25]
    assert offer.rows(FORECAST, [], None, None) == []


def test_it_warns_only_when_the_budgets_cannot_be_met(offer):
    poll(offer, 40, daily=1)
    warnings = offer.notices
    warnings.clear()
    tolerance = offer.value("select tolerance from freshness.decisions where name = 'listing'")
    [(*_, served, _, needed, warning)] = offer.rows(FORECAST, [4000], None, None)
    assert needed == pytest.approx(40 / -np.log1p(-tolerance), rel=0.25)
    assert (warning, warnings) == (None, []) and served > 0.95
    assert [row[-1] is None for row in offer.rows(FORECAST, [40, 80, 4000], None, None)] == [False, False, True]
    assert len(warnings) == 1 and warnings[0].startswith("80 requests a day cannot keep")
    offer.run("select freshness.set_field_class('units', '1 day'), freshness.set_budget('units', 'listing', '1 s')")
    assert "min_interval" in offer.row(FORECAST, [1e9], None, None)[-1]


def test_it_counts_only_harm(offer):
    poll(offer, 80, daily=4, first="sku % 40", step="(case when units = 0 or random() < 0.5 then 1 else -1 end)")
    offer.run("select freshness.set_harm('offer', 'units', 'reservation', threshold => 4)")
    [any_change], [served], _, _ = forecast(offer, [240.0])
    [wrong], [served_for_harm], [uniform], _ = forecast(offer, [240.0], decision="reservation")
    assert wrong < 0.6 * uniform and uniform < 0.1 * any_change and served_for_harm > 2 * served


def test_a_source_has_its_own_rows_and_settings(offer):
    poll(offer, 30, daily=4, supplier="fast")
    poll(offer, 30, daily=0.2, supplier="slow")
    fast, slow = (forecast(offer, [120.0], source)[2] for source in ("fast", "slow"))
    assert forecast(offer, [240.0])[2] == pytest.approx((fast + slow) / 2, rel=0.1) and fast > 8 * slow
    offer.run("select freshness.set_source('fast', requests_per_second => 1, reserve => 0.5)")
    assert forecast(offer, [240.0], "fast")[2] == fast
    offer.fails("55000", FORECAST, [100], "other", None)


def test_a_large_table_is_sampled_and_much_read_rows_count_for_more(offer):
    poll(offer, 3000, daily="(case when sku = 77 then 4 else 0.3 end)", every_hours=12)
    assert forecast(offer, [6000.0])[2] == pytest.approx(evenly_polled(0.15), rel=0.15)
    offer.run("select freshness.set_field_class('units', '1 day')")
    offer.run(
        f"select freshness.note_read(o, 'units', 'listing', sample => 1, at => '{END}') from offer o where sku = 77"
    )
    assert offer.run("update freshness.demand_entry set reads = 1e5") == 1
    wrong, _, uniform, _ = forecast(offer, [6000.0])
    assert uniform > 0.4 and wrong < 0.15


def test_a_source_that_froze_is_not_taken_for_a_calm_one(offer):
    poll(offer, 60, daily=2, days=(0, 7))
    poll(offer, 60, daily=0, days=(7, 14))
    assert forecast(offer, [180.0])[2] == pytest.approx(evenly_polled(2 / 3), rel=0.15)


def test_it_tells_nothing_to_a_role_that_cannot_read_every_row(offer):
    poll(offer, 10, daily=1)
    offer.run("grant select on offer to pg_monitor; set role pg_monitor; set default_transaction_read_only = on")
    assert forecast(offer, [20.0])[0] > 0
    offer.run("reset all; reset role")
    offer.run("""alter table offer enable row level security; create policy few on offer using (sku < 3);
                 set role pg_monitor""")
    offer.fails("42501", FORECAST, [20], None, None)
    offer.run("set role pg_signal_backend")
    offer.fails("42501", FORECAST, [20], None, None)


def test_bad_input_is_refused(offer):
    offer.fails("55000", FORECAST, [10], None, None)
    offer.run(f"insert into offer values ('a', 1, 1, '{END}')")
    offer.fails("55000", FORECAST, [10], None, None)
    for allowance in (0.0, -1.0, float("nan"), float("inf")):
        offer.fails("22023", FORECAST, [10.0, allowance], None, None)
    offer.fails("22004", FORECAST, [10, None], None, None)
    offer.fails("22004", FORECAST, None, None, None)
    offer.fails("22023", FORECAST, [10], None, "guess")
    offer.fails("54000", FORECAST, [10] * 10_001, None, None)
