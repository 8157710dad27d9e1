"""note_read: its verdict, and what its sample feeds."""

from datetime import timedelta
from math import exp

import pytest

from tests.monitor.feeds import GUARD, alarms, day, ingest, maintain, offer

# The planner takes the first apart, and passes the second whole.
ROWS = ["o", "coalesce(o)"]


@pytest.fixture
def shop(offers):
    """Three offers of acme's and one of globex's, all as of Monday midnight."""
    ingest(offers, [offer(1), offer(2), offer(3), offer(1, supplier="globex")], day(0))
    return offers


def read(db, where="true", at=None, times=1, sample=1, row="o", field_class="availability"):
    query = f"""select freshness.note_read({row}, %s, 'listing', at => %s, sample => %s)::text
                from offer o, generate_series(1, %s) where {where}"""
    return db.column(query, field_class, at or day(0, 0, 1), sample, times)


def ages(db, at=None):
    query = "select source, reads, violation_rate from freshness.age_report_at(%s) order by 1"
    return db.rows(query, at or day(1))


def demand(db, at=None):
    """What an audit takes each key's reads to be."""
    query = """select key ->> 'supplier', (key ->> 'sku')::int, reads
               from freshness.audit_sample('offer', 1000, at => %s) where reads > 0"""
    return {(supplier, sku): reads for supplier, sku, reads in db.rows(query, at or day(0, 0, 1))}


def keys_kept(db):
    return db.value("select (select count(*) from freshness.demand_entry) + count(*) from freshness.demand_total")


def polled(db, count=3, per_day=None):
    """The queue tracks acme's first skus, polled them at midnight, and will not again for hours."""
    db.run(
        """select freshness.set_source('acme', 10, burst => 1000, requests_per_day => %s, reserve => 0,
                                       min_interval => '12 hours', at => %s)""",
        *(per_day, day(0)),
    )
    keys = [str(sku) for sku in range(1, count + 1)]
    db.run("select freshness.track('acme', %s, 'availability', at => %s)", keys, day(0))
    complete = "select freshness.complete(ticket, 200, at => %s) from freshness.claim('acme', 1000, at => %s)"
    assert db.run(complete, day(0), day(0)) == count


def refreshed(db, at, min_interval="1 minute"):
    """The keys that can be claimed after the step of maintain, with no new plan to move them."""
    db.run("update freshness.queue_source set planned_at = %s, min_interval = %s", at, min_interval)
    maintain(db, at)
    return sorted(db.column("select key::int from freshness.claim('acme', 1000, '1 day', at => %s)", at))


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("sample", [0, 0.5, 1])
def test_the_verdict_is_that_of_evaluate_row(shop, row, sample):
    ingest(shop, offer(2, units=9), day(0))
    shop.run("delete from offer where sku = 3")
    shop.run("select freshness.set_watermark('offer', %s, 'globex', since => %s, at => %s)", day(1), day(0), day(1))
    arguments = f"{row}, class, decision, tier, rate, upstream_down => down, at => at"
    pairs = shop.rows(
        f"""select distinct freshness.note_read({arguments}, sample => %s)::text,
                   freshness.evaluate_row({arguments})::text
            from generate_series(1, 4) n left join offer o on sku = n,
                 unnest('{{price,Availability}}'::text[]) class, unnest('{{listing,reservation}}'::text[]) decision,
                 unnest('{{hot,NULL}}'::text[]) tier, unnest('{{1e-7,NULL}}'::float8[]) rate,
                 unnest('{{t,f}}'::bool[]) down, unnest(%s::timestamptz[] || '{{infinity,-infinity}}') at""",
        *(sample, [day(-1), day(0), day(0, 0, 30), day(1), day(90)]),
    )
    assert len(pairs) == 4 and all(noted == evaluated for noted, evaluated in pairs)
    maintain(shop)


def test_the_planner_passes_columns(shop):
    plan = shop.column("explain (verbose) select freshness.note_read(o, 'price', 'listing') from offer o")
    assert "note_read_columns" in " ".join(plan)


@pytest.mark.parametrize("row", ROWS)
def test_ages_are_reported_by_source_and_apart_from_log_reads(shop, row):
    read(shop, row=row)
    read(shop, "supplier = 'acme'", day(0, 1), row=row, field_class="Availability")
    shop.run("select freshness.log_read('availability', 'listing', '1 s', '1 h', 1, %s)", day(0, 1))
    expected = [("acme", 6, 0.5), ("globex", 1, 0), (None, 1, 0)]
    assert ages(shop) == expected
    maintain(shop, day(0, 2))
    assert ages(shop) == expected
    assert "availability for listing from globex" in shop.value("select freshness.report(%s)", day(1))


def test_a_sample_is_scaled_up(shop):
    polled(shop)
    shop.run("select setseed(0)")
    read(shop, "supplier = 'acme' and sku = 1", times=100_000, sample=None)
    assert shop.value("select count(*) from freshness.read_entry") == pytest.approx(1000, rel=0.1)
    shop.run("select freshness.replan('acme', %s)", day(0, 0, 2))
    reads = ages(shop)[0][1]
    assert reads == pytest.approx(100_000, rel=0.1)
    assert reads == demand(shop)["acme", 1] == shop.value("select sum(reads) from freshness.queue")


def test_violations_are_raised_for_each_source(shop):
    shop.run(
        """select count(freshness.note_read(o, 'availability', 'listing', at => at, sample => 1,
                                            rate => case when at < %s then 1e-12 else 1 end))
           from offer o, generate_series(%s::timestamptz, %s, '1 minute') at""",
        *(day(3), day(0), day(3, 2)),
    )
    maintain(shop, day(3, 2))
    raised = "select subject from freshness.alarms_at(%s) where alarm = 'budget_violations'"
    assert shop.column(raised, day(3, 2)) == ["acme / availability for listing", "globex / availability for listing"]
    assert ("budget_violations", "acme / availability for listing") not in alarms(shop, day(2))


def test_a_row_with_no_guard_gives_only_its_age(db):
    db.run("""create table offer as select 1 as sku, timestamptz '2024-09-02Z' as observed_at,
              null::timestamptz as source_as_of, null::timestamptz as valid_until, false as tombstoned""")
    assert read(db) == ["serve"]
    assert (ages(db), keys_kept(db)) == ([(None, 1, 0)], 0)


def test_audits_use_demand_which_decays_and_is_dropped(shop):
    read(shop, "supplier = 'acme' and sku = 2", times=5)
    maintain(shop, day(0, 0, 1))
    read(shop, "supplier = 'acme' and sku = 2", times=2, field_class="price")
    read(shop, "supplier = 'globex'")
    assert demand(shop) == {("acme", 2): 7, ("globex", 1): 1}
    read(shop, "supplier = 'acme' and sku = 2", day(1, 0, 1), times=3)
    expected = pytest.approx({("acme", 2): 3 + 7 * exp(-1), ("globex", 1): exp(-1)})
    assert demand(shop, day(1, 0, 1)) == expected
    maintain(shop, day(1, 0, 1))
    assert (demand(shop, day(1, 0, 1)), keys_kept(shop)) == (expected, 3)
    maintain(shop, day(8))
    assert keys_kept(shop) == 1


def test_a_tracked_item_gets_the_demand_and_audits_count_it_once(shop):
    polled(shop, 2)
    read(shop, times=4)
    read(shop, "sku = 3", field_class="price")
    maintain(shop, day(0, 0, 1))
    assert shop.rows("select key, reads from freshness.queue order by 1") == [("1", 4), ("2", 4)]
    assert demand(shop) == {("acme", 1): 4, ("acme", 2): 4, ("acme", 3): 5, ("globex", 1): 4}
    assert sorted(shop.column("select unnest(keys) from freshness.queue_read")) == ["1", "2"]


def test_a_read_over_budget_or_disputed_brings_the_poll_forward(shop):
    polled(shop)
    ingest(shop, offer(3, units=9), day(0))
    read(shop)
    read(shop, "supplier = 'globex'", day(0, 0, 30))
    assert refreshed(shop, day(0, 0, 31)) == [3]
    read(shop, "sku = 2", day(0, 1))
    assert refreshed(shop, day(0, 1, 1), min_interval="2 hours") == []
    assert refreshed(shop, day(0, 1, 2)) == [2]


def test_a_poll_after_the_read_answers_it(shop):
    polled(shop)
    read(shop, "sku = 2", day(0, 1))
    at = day(0, 1, 1)
    assert refreshed(shop, at) == [2]
    ticket = "select item_id << 20 | turn from freshness.queue_item where key = '2'"
    assert shop.value(f"select freshness.complete(({ticket}), 200, at => %s)", at)
    shop.run("update freshness.queue_item set due_at = %s where key = '2'", day(1))
    shop.run("update freshness.queue_source set planned_at = %s", at)
    step = "select rows from freshness.maintain(%s) where step = 'refresh'"
    assert shop.value(step, day(0, 1, 10)) == 0


def test_readers_get_a_tenth_of_the_allowance_for_the_most_read(shop):
    ingest(shop, [offer(sku) for sku in range(4, 41)], day(0))
    polled(shop, 40, per_day=8640)
    shop.run("update freshness.queue_source set planned_at = %s", day(0))
    read(shop, "sku > 0", day(0, 1))
    read(shop, "sku in (7, 17, 27)", day(0, 1))
    at = day(0, 1) + timedelta(seconds=1)
    assert refreshed(shop, at) == [7, 17, 27]
    assert len(refreshed(shop, at + timedelta(minutes=10))) == 6


def test_nothing_is_recorded_in_a_read_only_transaction(shop):
    shop.run("set default_transaction_read_only = on")
    assert read(shop) == ["serve"] * 4
    assert (ages(shop), keys_kept(shop)) == ([], 0)


def test_readers_wait_neither_for_each_other_nor_for_maintain(shop):
    polled(shop)
    other = shop.connect()
    other.run("set lock_timeout = '10 s'")
    with shop.connection.transaction():
        read(shop, at=day(0, 1))
        maintain(shop, day(0, 1))
        read(other, at=day(0, 1))
    assert demand(shop, day(0, 1))["globex", 1] == 2


@pytest.mark.parametrize("row", ROWS)
def test_recording_takes_the_right_to_log_reads(shop, row):
    app = shop.connect("app")
    shop.run("grant select on offer to app")
    assert read(app, row=row) == read(app, row=row) == ["serve"] * 4
    assert app.notices == ["note_read records nothing for this role"]
    assert (ages(shop), keys_kept(shop)) == ([], 0)
    shop.run("grant execute on function freshness.log_read to app")
    read(app, row=row)
    assert keys_kept(shop) == 4
    assert app.rows("table freshness_internal.demand") == []


def test_only_stored_rows_that_the_role_can_see_are_recorded_or_shown(shop):
    app = shop.connect("app")
    shop.run("""grant select on offer to app; select freshness.grant_duty('monitor', 'app');
                alter table offer enable row level security; create policy own on offer using (supplier = 'acme')""")
    hidden = shop.value("select o::text from offer o where supplier = 'globex'")
    own = app.value("select o::text from offer o where sku = 1")
    for text in (hidden, own.replace("acme,1", "acme,99"), own.replace("2024", "2023"), None):
        app.run("select freshness.note_read(%s::offer, 'price', 'listing', sample => 1)", text)
    app.run(
        "select freshness.note_read(o, 'price', 'listing', sample => 1) from (select) s left join offer o on sku = 9"
    )
    assert (shop.rows("table freshness.read_entry"), keys_kept(shop)) == ([], 0)
    app.run("select freshness.note_read(%s::offer, 'price', 'listing', at => %s, sample => 1)", own, day(0, 0, 1))
    read(shop, "supplier = 'globex'")
    assert demand(app) == {("acme", 1): 1}
    assert app.column("select key from freshness_internal.demand") == [{"supplier": "acme", "sku": 1}]


def test_erasing_a_key_or_dropping_its_table_forgets_its_reads(shop):
    read(shop)
    maintain(shop, day(0, 1))
    read(shop)
    shop.run("begin; set local freshness.repair = 'erasure'; delete from offer where sku = 1; commit")
    assert keys_kept(shop) == 4
    shop.run("drop table offer")
    maintain(shop, day(0, 2))
    assert keys_kept(shop) == 0


def test_demand_follows_a_renamed_key(shop):
    read(shop, "sku = 2")
    maintain(shop, day(0, 0, 1))
    shop.run("alter table offer rename sku to item;" + GUARD)
    read(shop, "item = 2")
    hot = "select key, reads from freshness.audit_sample('offer', 9, at => %s) where reads > 0"
    assert shop.rows(hot, day(0, 0, 1)) == [({"supplier": "acme", "item": 2}, 2)]


@pytest.mark.parametrize("row", ROWS)
def test_bad_input_is_refused_whether_sampled_or_not(shop, row):
    for sample in ("2", "-1", "'NaN'"):
        call = f"select freshness.note_read({row}, 'price', 'listing', sample => {sample}) from offer o"
        assert "sample" in shop.fails("22023", call).message_primary
    shop.fails("22023", f"select freshness.note_read({row}, 'prize', 'listing', sample => 0) from offer o")
    shop.fails("22004", f"select freshness.note_read({row}, 'price', null, sample => 0) from offer o")
