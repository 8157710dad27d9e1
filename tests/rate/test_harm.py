"""Harm from end to end: learnt from the log, and used by verdicts and by an endpoint's queue."""

import numpy as np
import pytest

END = "timestamptz '2026-03-16 00:00Z'"
OFFER = """
    set time zone 'UTC'; select setseed(0.1);
    create table offer (sku int primary key, units {kind}, note int default 0, observed_at timestamptz not null,
                        tombstoned bool not null default false);
    select freshness.guard('offer', version => 'observed_at', fields => '{{"availability": ["units", "note"]}}');
    insert into offer (sku, units, observed_at)
    select sku, sku % 40, {end} - interval '14 days' from generate_series(1, 120) sku"""
HARM = "select freshness.set_harm('offer', 'units', 'reservation', 'fall', 4)"
# In minutes, for each of some values.
BUDGETS = f"""
    select avg(extract(epoch from (freshness.assess_row(
        jsonb_populate_record(o, jsonb_build_object('units', value)), 'availability', %s,
        at => {END})).budget))::float8 / 60
    from offer o, unnest(%s::text[]) with ordinality v (value, place) group by place order by place"""


def walk(db, kind="int", days=14, note="note"):
    """Stock that goes up or down by one about four times a day."""
    db.run(OFFER.format(kind=kind, end=END))
    db.run(f"""do $$ declare t timestamptz; begin
        for t in select generate_series({END} - interval '{days} days' + '2 h', {END}, '2 h') loop
            update offer set observed_at = t, note = {note},
                units = abs(units + (random() < 0.28)::int * sign(random() - 0.5)::int);
        end loop; end $$""")


def budgets(db, *values, decision="reservation"):
    db.run(f"select freshness.learn('offer', at => {END})")
    return np.array(db.column(BUDGETS, decision, [value and str(value) for value in values]), dtype=float)


@pytest.mark.parametrize("kind", ["int", "numeric(8, 2)", "real"])
def test_a_harm_set_today_is_learnt_from_the_log(db, kind):
    walk(db, kind)
    [any_change], [listing] = budgets(db, 30), budgets(db, 30, decision="listing")
    db.run(HARM)
    at_threshold, near, far, under = budgets(db, 4, 6, 30, 2) / any_change
    assert 1.2 < at_threshold < 3 and near > 3 * at_threshold and far > 2 * near
    assert budgets(db, 10**5) / any_change > 3 * at_threshold
    # No fall can harm a value that is already under the threshold, but it still ages.
    assert 10 < under < 1000
    unknown = [None] + ([] if kind == "int" else ["NaN"])
    assert budgets(db, *unknown) == pytest.approx(any_change, rel=0.05)
    assert budgets(db, 30, decision="listing") == pytest.approx(listing, rel=0.05)
    db.run("select freshness.set_harm('offer', 'units', 'reservation')")
    assert db.column(BUDGETS, "reservation", ["30"]) == pytest.approx([any_change], rel=0.05)


@pytest.mark.parametrize("old, new", [("units", "stock"), ("note", "remark")])
def test_what_was_learnt_of_a_harm_outlasts_a_rename(db, old, new):
    walk(db)
    db.run(HARM)
    before = budgets(db, 4, 30)
    db.run(f"alter table offer rename {old} to {new}")
    fields = '{"availability": ["units", "note"]}'.replace(old, new)
    db.run("select freshness.guard('offer', version => 'observed_at', fields => %s)", fields)
    db.run(f"select freshness.learn('offer', at => {END})")
    assert db.column(BUDGETS.replace(old, new), "reservation", ["4", "30"]) == pytest.approx(before, rel=0.05)


def test_with_too_little_evidence_any_change_counts(db):
    walk(db)
    db.run("delete from offer where sku > 1; select freshness.purge_tombstones('offer', '0')")
    db.run(HARM)
    db.run(f"select freshness.learn('offer', '2 days', {END})")
    with_harm = db.column(BUDGETS, "reservation", ["1"])
    db.run("select freshness.set_harm('offer', 'units', 'reservation')")
    assert db.column(BUDGETS, "reservation", ["1"]) == with_harm


def test_changes_of_a_column_with_no_rule_still_count(db):
    walk(db, note="note + (random() < 0.28)::int")
    [any_change] = budgets(db, 30)
    db.run(HARM)
    assert 1.3 < budgets(db, 30)[0] / any_change < 2.5


def test_an_endpoint_polls_values_near_the_threshold_most(db):
    walk(db)
    db.run(f"""{HARM}, freshness.learn('offer', at => {END});
               select freshness.set_source('shop', 500, requests_per_day => 480, at => {END});
               select freshness.set_endpoint('offer', 'shop', 'https://shop.example/{{sku}}',
                                             decision => 'reservation', at => {END})""")
    polls = dict.fromkeys(range(1, 121), 0)
    for hour in range(0, 36):
        at = f"{END} + interval '{hour} h'"
        if hour % 12 == 0:
            db.run(f"select freshness.maintain({at})")
        for ticket, sku in db.rows(
            f"select ticket, (keys -> 0 -> 'sku')::int from freshness.claim_requests(500, at => {at})"
        ):
            db.run(f"""select freshness.complete_request({ticket}, 200, null,
                           json_build_object('units', units, 'note', note)::text, {at})
                       from offer where sku = {sku}""")
            polls[sku] += 1
    units = dict(db.rows("select sku, units from offer"))
    near, far = (np.mean([polls[sku] for sku in polls if units[sku] in some]) for some in ((4, 5), range(20, 99)))
    assert near > 4 * far
