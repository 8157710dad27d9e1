"""maintain works in shares: no timeout, lock or endless step keeps it from the rest."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from tests.cluster import wait_until
from tests.monitor.feeds import day, ingest, maintain, offer, play

STEPS = "select step, subject, rows, problem from freshness.maintain(%s)"


def slow_down(db, table, event, seconds, condition="true", each="row"):
    """Makes a step slow on any machine, by a trigger on a table that it writes."""
    db.run(f"""
        create function public.dawdle() returns trigger language plpgsql as $$
            begin perform pg_sleep({seconds}); return null; end $$;
        create trigger dawdle after {event} on freshness.{table} for each {each} when ({condition})
            execute function public.dawdle()""")


def add_sources(db, *names):
    for name in names:
        db.run("select freshness.set_source(%s, 1), freshness.track(%s, '{1}', 'price')", name, name)


def problems(db):
    return {(step, subject): problem for step, subject, _, problem in db.rows(STEPS, None) if problem}


def test_a_step_longer_than_the_timeout_gets_done_and_starves_no_other(offers):
    offers.run("""
        insert into freshness.maintenance_run (at, problems)
        select now() - interval '60 days' - n * interval '1 s', '{}' from generate_series(1, 6000) n""")
    slow_down(offers, "maintenance_run", "delete", 0.001, "extract(second from old.at)::int % 5 = 0")
    ingest(offers, offer(1))
    add_sources(offers, "acme")
    offers.run("set statement_timeout = '1500ms'; set plan_cache_mode = auto")
    calls = [offers.rows(STEPS, None)]
    assert calls[0][-1][0] == "postpone"
    while calls[-1][-1][0] == "postpone":
        calls.append(offers.rows(STEPS, None))
        assert len(calls) < 100
    done = [row for call in calls for row in call]
    assert sum(rows or 0 for step, subject, rows, _ in done if subject == "maintenance") == 6000
    assert {"learn", "replan", "note", "list sources"} <= {step for step, _, rows, _ in done if rows is not None}
    assert offers.rows("table freshness.alarms") == []


def test_an_endless_step_is_cancelled_and_reported_and_spares_other_sources(db):
    add_sources(db, "a", "b", "c")
    slow_down(db, "queue_source", "update", 1000, "new.name = 'a'")
    db.run("set statement_timeout = '2s'")
    wait_until(lambda: ("replan", "a") in problems(db))
    wait_until(lambda: db.column("select source from freshness.sources where planned_at is null") == ["a"])
    assert "failed to replan a: it was cancelled after" in db.value("select problem from freshness.alarms")
    db.run("drop function dawdle cascade")
    wait_until(lambda: not problems(db))
    assert db.rows("table freshness.alarms") == []


def test_a_backtracking_pattern_stops_only_its_own_source(db):
    """set_source may refuse the pattern now, but an earlier release stored it."""
    add_sources(db, "a", "b")
    db.run("select freshness.track('a', array[repeat('a', 200) || 'b'], 'price')")
    db.run(
        r"update freshness.queue_source set group_pattern = '^(a*)(a*)(a*)(a*)(a*)(a*)\1\2\3\4\5\6$' where name = 'a'"
    )
    db.run("update freshness.queue_item set key = repeat('a', 201) where length(key) > 1")
    db.run("set statement_timeout = '2s'")
    wait_until(lambda: list(problems(db)) == [("replan", "a")])
    assert db.column("select source from freshness.sources where planned_at is not null") == ["b"]


def test_a_cancel_request_still_ends_the_call(db):
    add_sources(db, "a")
    slow_down(db, "queue_source", "update", 1000)
    other = db.connect()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(maintain, db)
        wait_until(
            lambda: other.rows("select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'PgSleep'")
        )
        with pytest.raises(psycopg.errors.QueryCanceled):
            call.result()
    db.run("drop function dawdle cascade")
    maintain(db)


def test_a_step_that_always_meets_a_lock_alarms_after_three_hours(offers):
    ingest(offers, offer(1), day(0))
    holder = offers.connect()
    holder.run("begin; lock freshness.learning in exclusive mode")
    alarm = "select problem from freshness.alarms_at(%s) where alarm = 'maintenance'"
    for hour in range(1, 6):
        maintain(offers, day(0, hour))
        assert len(offers.rows(alarm, day(0, hour))) == (hour == 5)
    assert offers.value(alarm, day(0, 5)).endswith("It left 1 step, such as: learn public.offer.")
    holder.run("commit")
    maintain(offers, day(0, 6))
    assert offers.rows(alarm, day(0, 6)) == []


def test_many_shares_add_up_to_the_same_figures(offers):
    offers.run("""
        insert into offer select 's' || n % 7, n, 1, 1, 1, null, now() from generate_series(1, 20000) n;
        select freshness.note_read(o, 'price', 'listing', sample => 1) from offer o where sku <= 3500""")
    play(offers, day(0), day(0) + timedelta(minutes=3500), "1", step="1 minute")
    figures = """
        select (select array_agg(s::text order by source) from freshness.write_stats s),
               (select array_agg(r::text) from freshness.age_report r),
               (select array_agg(h::text) from freshness.feed_health_at(%s) h),
               (select round(sum(reads)) from freshness_internal.demand)"""
    before = offers.row(figures, day(2))
    maintain(offers)
    assert offers.row(figures, day(2)) == before
    assert offers.row("select (select count(*) from freshness.read_entry), count(*) from freshness.demand_entry") == (
        0,
        0,
    )


def test_sources_are_listed_from_every_page_of_every_partition(db):
    db.run("""
        create table offer (supplier text, sku int, pad text, source_version bigint not null,
                            observed_at timestamptz not null, primary key (supplier, sku)) partition by hash (sku);
        create table even partition of offer for values with (modulus 2, remainder 0);
        create table odd partition of offer for values with (modulus 2, remainder 1);
        insert into offer select 's' || n / 100, n, repeat('x', 1000), 1, now() from generate_series(0, 4999) n;
        select freshness.guard('offer', source_column => 'supplier', tombstone => '')""")
    assert db.value("select rows from freshness.maintain() where step = 'list sources'") == 50
    assert db.rows("select from freshness.maintain() where step = 'list sources'") == []


def test_alarms_are_noted_and_cleared_for_every_feed_however_the_shares_fall(offers):
    def load(at, condition):
        rows = f"""
            select jsonb_agg(jsonb_build_object(
                'supplier', n, 'sku', 1, 'price', 1, 'units', {at.day}, 'source_version', {at.day}))
            from generate_series(1, 70) n where {condition}"""
        offers.run(f"select count(*) from freshness.ingest('offer', ({rows}), at => %s)", at)

    silent = "select source::int from freshness.alarm_history where cleared_at is null order by 1"
    for today in range(9):
        load(day(today), "true")
    for today, step in ((9, 2), (10, 3)):
        load(day(today), f"mod(n, {step}) > 0")
        maintain(offers, day(today, 12))
        assert offers.column(silent) == list(range(step, 71, step))
