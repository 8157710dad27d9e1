"""What the queue learns, and when it polls."""

import json
import random
from collections import Counter

import pytest

HOUR, DAY = 3_600, 86_400
MORNINGS = json.dumps({"v1": {"time_zone": "UTC", "weights": [100 if hour == 9 else 1 for hour in range(24)]}})


def work(queue, since, until, step, answer=lambda claimed: {"changed": False}, replan_every=None):
    """The (time, key) of each poll by a worker that wakes every `step` seconds."""
    polls = []
    for at in range(since, until, step):
        if replan_every and at % replan_every == 0:
            queue.replan(at)
        while keys := queue.poll(at, answer):
            polls += [(at, key) for key in keys]
    return polls


def known_rates(queue, per_day):
    queue.track(list(per_day))
    for key, rate in per_day.items():
        summary = "freshness.hazard_from_events(%s, '1000 days')"
        queue.db.run(f"select freshness.note_hazard('acme', %s, 'price', {summary})", key, round(rate * 1000))


def test_new_items_are_usable_at_once_and_in_the_order_given(queue):
    queue.source(1, burst=2)
    assert queue.track(["c", "b", "c", "a"]) == 3
    assert sorted(queue.poll(0)) == ["b", "c"] and queue.poll(1) == ["a"]
    assert queue.track(["a", "d"], weight=5, at=2) == 1
    assert (queue.item("weight", "a"), queue.poll(2), queue.status("items")) == (5, ["d"], 4)


def test_untracking_voids_tickets_and_dropping_leaves_nothing(queue):
    queue.source()
    queue.track(3)
    (claimed,) = queue.claim(0, 1)
    assert queue.db.value("select freshness.untrack('acme', '{k0,k1,other}', 'price')") == 2
    assert not queue.complete(claimed, 200, 1)
    work(queue, 100, 500, 100, replan_every=200)
    assert queue.status("items") == 1
    queue.call("note_reads", "acme", ["k2"], "price")
    queue.db.run("select freshness.drop_source('acme')")
    tables = queue.db.column("select tablename from pg_tables where schemaname = 'freshness' and tablename ~ '^queue'")
    assert tables and not [table for table in tables if queue.db.rows(f"table freshness.{table}")]
    assert not queue.db.rows("select from freshness.learnt_bucket union all select from freshness.learnt_rate")


def test_40000_items_tracked_at_one_instant_do_not_fall_due_together(queue):
    def busiest(bucket):
        count = "select count(*) from freshness.queue group by date_bin(%s, due_at, '2000-01-01')"
        return queue.db.value(f"select max(count) from ({count}) counts", bucket)

    queue.source(100, requests_per_day=80_000)
    queue.track(40_000)
    assert busiest("1 second") <= 200
    queue.source(1e6, requests_per_day=80_000)
    assert len(queue.poll(400)) == 40_000
    assert busiest("1 hour") < 1.15 * 40_000 / 12


def test_a_larger_allowance_brings_new_items_forward(queue):
    queue.source(0.001)
    queue.track(200)
    queue.replan(0)
    queue.source(100, burst=200)
    assert len(queue.poll(60)) == 200


def test_an_item_unchanged_for_years_is_never_due_in_the_past(queue):
    queue.source(requests_per_day=10)
    queue.track(1)
    queue.call("note_history", "acme", "k0", "price", [queue.time(-day * DAY) for day in range(400, 1400)], None)
    assert queue.item("due_at") > 0
    for at in range(DAY, 20 * 365 * DAY, 365 * DAY):
        queue.replan(at)
        assert queue.poll(at, latency=30) == ["k0"]
        assert queue.item("due_at") > at + 30 and queue.claim(at + 30) == []


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"max_interval": "1 hour", "requests_per_day": 24 * 21},
        {"min_interval": "1 hour"},
        {"requests_per_day": 24 * 20},
    ],
)
def test_latency_does_not_make_hourly_polls_two_hourly(queue, settings, planned):
    queue.source(**settings)
    queue.track(20)
    draws, polls = random.Random(1), 0
    for hour in range(72):
        if planned and hour % 3 == 1:
            queue.replan(hour * HOUR)
        polls += len(queue.poll(hour * HOUR + draws.uniform(0, 3), latency=20))
    assert polls > 0.93 * 20 * 72


def test_it_spends_the_allowance_as_the_solver_would(queue):
    queue.source(requests_per_day=200, max_interval="30 days", half_life="100 years")
    rates = {f"{rate} {copy}": rate for rate in (0.1, 1, 3, 400) for copy in range(10)}
    known_rates(queue, rates)
    draws, last = random.Random(1), dict.fromkeys(rates, 0)

    def answer(claimed):
        gap, last[claimed.key] = (now - last[claimed.key]) / DAY, now
        return {"changed": draws.expovariate(rates[claimed.key]) < gap}

    counts = Counter()
    queue.replan(0)
    for now in range(0, 11 * DAY, 900):
        counts.update(rates[key] for key in queue.poll(now, answer) if now >= DAY)
    solved = "select rate::float8, freshness.allocate(rate, 20) over () from unnest('{0.1,1,3,400}'::numeric[]) rate"
    for rate, refresh_rate in queue.db.rows(solved):
        assert counts[rate] / 100 == pytest.approx(refresh_rate, rel=0.12, abs=0.1), rate


def test_it_learns_rates_from_its_own_polls(queue):
    queue.source(requests_per_day=240)
    queue.track(20)
    draws = random.Random(1)
    polls = work(queue, 0, 6 * DAY, 1800, lambda row: {"changed": row.key == "k0" and draws.random() < 0.3}, 6 * HOUR)
    counts = Counter(key for at, key in polls if at >= 4 * DAY)
    assert counts["k0"] > 2 * counts["k1"]
    assert queue.item("rate") > 10 * queue.item("rate", "k1")


def test_static_hopeless_and_weightless_items_wait_no_longer_than_max_interval(queue):
    queue.source(requests_per_day=60, max_interval="6 hours", profile=MORNINGS)
    known_rates(queue, {"static": 0, "hopeless": 5000, "weightless": 1, "usual": 2})
    queue.track(["weightless"], weight=0)
    polls = work(queue, 0, 3 * DAY, 900, lambda row: {"changed": row.key == "hopeless"}, DAY)
    for key in ("static", "hopeless", "weightless"):
        times = [at for at, polled in polls if polled == key] + [3 * DAY]
        assert 3 * HOUR < max(later - earlier for earlier, later in zip(times, times[1:], strict=False)) <= 6 * HOUR


def test_the_allowance_wins_over_max_interval_and_the_shortfall_shows(queue):
    queue.source(requests_per_day=50)
    queue.track(50)
    assert queue.status("short_since") is None
    queue.track(100, at=60)
    assert (queue.status("short_since"), queue.status("needed_per_day")) == (60, 100)
    polls = work(queue, 0, 4 * DAY, HOUR, replan_every=DAY)
    assert set(Counter(key for _, key in polls).values()) == {2}
    assert queue.status("short_since") == 60
    queue.source(requests_per_day=100, at=4 * DAY)
    assert queue.status("short_since") is None


def test_demand_counts_for_a_trailing_window(queue):
    queue.source(requests_per_day=100, demand_window="12 hours")
    queue.track(20)
    work(queue, 0, DAY, HOUR, replan_every=6 * HOUR)
    for at in (DAY - 20, DAY - 10):
        queue.call("note_reads", "acme", ["k0"] * 200 + ["k1", "untracked"], "price", at=at)
        queue.replan(at)
    assert [queue.item("reads", key) for key in ("k0", "k1", "k2")] == [400, 2, 0]
    counts = Counter(key for _, key in work(queue, DAY, DAY + 12 * HOUR, 600))
    assert counts["k0"] > 5 * max(1, counts["k2"])
    queue.replan(DAY + 12 * HOUR)
    assert queue.item("reads") == 0 and not queue.db.rows("table freshness.queue_read")


@pytest.mark.parametrize("pinned", [True, False])
def test_polls_come_just_after_the_busy_hour(queue, pinned):
    queue.source(requests_per_day=46, max_interval="3 days", profile=MORNINGS if pinned else None)
    queue.track(40)
    draws, hours = random.Random(1), [queue.time(-hour * HOUR) for hour in range(28 * 24)]
    for number in range(40):
        changes = [time for time in hours if time.hour == 10 and draws.random() < 0.4]
        queue.call("note_history", "acme", f"k{number}", "price", hours, changes)
    polls = work(queue, 0, 8 * DAY, 900, lambda row: {"changed": draws.random() < 0.4}, DAY)
    times = [at % DAY / HOUR for at, _ in polls if at >= 3 * DAY]
    assert sum(9.5 <= time <= 11.25 for time in times) > 0.8 * len(times) > 100
    assert len(set(times)) > 3, "they are jittered"


def test_a_replan_that_learns_nothing_writes_no_item(queue):
    queue.source(requests_per_day=400, profile=MORNINGS)
    queue.track(100)
    work(queue, 0, 2 * DAY, HOUR, replan_every=DAY)
    queue.replan(2 * DAY)
    before = queue.db.rows("select ctid::text from freshness.queue_item")
    assert queue.replan(2 * DAY) == 0
    assert queue.db.rows("select ctid::text from freshness.queue_item") == before


def test_a_change_prompts_its_group_for_as_long_as_that_pays(queue):
    queue.source(requests_per_day=40, group_pattern="^([^:]*):")
    known_rates(queue, {"shop:lead": 1.2, "shop:along": 1, "shop:apart": 1, "other:x": 1})
    polled, prompted = dict.fromkeys(["shop:lead", "shop:along"], 0), Counter()

    def answer(claimed):
        if claimed.key not in polled:
            return {"changed": False}
        last, polled[claimed.key] = polled[claimed.key], now
        return {"changed": last // (20 * HOUR) != now // (20 * HOUR)}

    for now in range(0, 14 * DAY, 1800):
        if now % DAY == 0:
            queue.replan(now)
        queue.poll(now, answer)
        prompted.update(queue.poll(now, answer))
    assert queue.item("leader", "shop:along") == "shop:lead"
    assert prompted["shop:along"] >= 12 and 1 <= prompted["shop:apart"] <= 5 and prompted["other:x"] == 0


def test_the_tables_do_not_grow_over_a_long_run(queue):
    def size():
        queue.db.run("vacuum")
        sizes = "select sum(pg_total_relation_size(oid)) from pg_class where relname ~ '^queue' and relkind = 'r'"
        return int(queue.db.value(sizes))

    queue.source(min_interval="1 hour", max_interval="1 hour")
    queue.track(300)
    sizes = []
    for day in range(12):
        queue.call("note_reads", "acme", ["k1"], "price", at=day * DAY)
        work(queue, day * DAY, (day + 1) * DAY, HOUR, lambda row: {"changed": row.ticket % 3 == 0}, DAY)
        sizes.append(size())
    assert sizes[-1] < 1.15 * sizes[4]
    assert queue.db.value("select count(*) from freshness.queue_agenda") < 310


def test_it_finds_the_items_that_change_together_whatever_their_keys(queue):
    draws, hours = random.Random(2), [queue.time(-hour * HOUR) for hour in range(28 * 24)]
    shops = [[time for time in hours if draws.random() < 0.015] for _ in range(20)]
    shop_of = {f"k{number}": shop for number, shop in enumerate(draws.sample(list(range(20)) * 3 + [None] * 40, 100))}
    queue.source(requests_per_day=200)
    queue.track(list(shop_of))
    for key, shop in shop_of.items():
        changes = [time for time in hours if draws.random() < 0.015] if shop is None else shops[shop]
        queue.call("note_history", "acme", key, "price", hours, changes)
    queue.replan(0)
    pairs = queue.db.rows("select key, leader from freshness.queue where leader is not null")
    right = [key for key, leader in pairs if shop_of[key] is not None and shop_of[key] == shop_of[leader]]
    assert len(right) >= 36 and len(pairs) - len(right) <= 2


def test_a_source_that_publishes_hourly_is_polled_just_after_it(queue):
    queue.source(requests_per_day=300, min_interval="10 minutes")
    queue.track(5)
    draws, values, copies, late = random.Random(1), Counter(), Counter(), []

    def answer(claimed):
        changed, copies[claimed.key] = copies[claimed.key] != values[claimed.key], values[claimed.key]
        late.extend([(now - 1200) % HOUR] * (changed and now > 2 * DAY))
        return {"changed": changed}

    for now in range(0, 3 * DAY, 120):
        if now % HOUR == 1200:
            values.update(f"k{number}" for number in range(5) if draws.random() < 0.4)
        if now % (6 * HOUR) == 0:
            queue.replan(now)
        queue.poll(now, answer)
    assert len(late) > 30 and sum(late) / len(late) < 450, "at any other minute, the mean would be half of a gap of 24"


def test_the_queue_and_learn_give_the_same_rates_for_the_same_polls(queue):
    queue.db.run("""set time zone 'UTC'; create table offer (sku text primary key, price int, observed_at timestamptz);
                    select freshness.guard('offer', 'observed_at', tombstone => '')""")
    queue.source(requests_per_day=100)
    queue.track(30)
    draws, polls = random.Random(1), [queue.time(hour * HOUR) for hour in range(-14 * 24, 1, 3)]
    changes = {f"k{number}": [time for time in polls[1:] if draws.random() < number / 80] for number in range(30)}
    upsert = """insert into offer select *, %s from unnest(%s::text[], %s::int[])
                on conflict (sku) do update set price = excluded.price, observed_at = excluded.observed_at"""
    for poll in polls:
        queue.db.run(upsert, poll, list(changes), [sum(time <= poll for time in times) for times in changes.values()])
    for key, times in changes.items():
        queue.call("note_history", "acme", key, "price", polls, times or None)
    queue.replan(0)
    queue.call("learn", "offer")
    ratios = "select q.rate / r.rate from freshness.queue q join freshness.rates r on r.key ->> 'sku' = q.key"
    assert queue.db.column(ratios) == pytest.approx([1] * 30, rel=0.03)


@pytest.mark.parametrize("pattern", [None, ":(.*)"])
def test_a_replan_in_shares_plans_what_a_whole_one_does(db, pattern):
    at = "timestamptz '2026-10-01Z'"
    db.run(f"select freshness.set_source('s', 1e5, requests_per_day => 4e4, group_pattern => %s, at => {at})", pattern)
    db.run(f"""select freshness.track('s', array_agg(n % 3 || ':' || n / 3), 'price', at => {at})
               from generate_series(1, 9000) n""")
    for hour in (1, 9):
        db.run(f"""select freshness.complete_many(jsonb_agg(jsonb_build_object(
                       'ticket', ticket, 'status', 200, 'changed', hashtext(key) % 4 = 0)), {at} + '{hour} h')
                   from freshness.claim('s', 10000, at => {at} + '{hour} h')""")
    plan = "select price, sum(rate), count(leader) from freshness.queue_source, freshness.queue_item group by 1"
    db.run(f"begin; select freshness.replan('s', {at} + '10 h')")
    whole = db.row(plan)
    db.run("rollback")
    # A deadline that has passed allows the smallest share.
    shares = 1
    while not db.value(f"select is_done from freshness_internal.replan_share('s', {at} + '10 h', now())"):
        shares += 1
    assert shares > 8 and db.row(plan) == pytest.approx(whole, rel=0.1)
    assert db.row("select (select count(*) from freshness.queue_gap), count(*) from freshness.unfinished_run") == (0, 0)
