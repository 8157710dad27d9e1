"""allocate among the rest of SQL: partitions, frames, spills, rescans, parameters, roles and cancellation."""

import pytest
from pytest import approx

COLUMNS = "rate, capacity, weight, objective, min_rate, max_rate, cost"


@pytest.fixture(scope="module")
def items(shared_db):
    shared_db.run("""
        select setseed(0.6);
        create table item as
        select id, id % 3 as source, case when id % 1000 > 0 then exp(6 * random() - 3) end as rate,
               (1000 * (1 + id % 3))::numeric as capacity, round(random()::numeric, 3) as weight,
               (array['freshness', 'age', 'harmonic'])[1 + id % 3]::varchar as objective,
               0.01 * random() as min_rate, 0.5 + random() as max_rate, 1 + id % 2 as cost
        from generate_series(1, 30000) id;
        analyze item;
        grant select on item to public""")
    return shared_db


def plan(db, window="partition by source", where="true"):
    rows = db.rows(f"select id, freshness.allocate({COLUMNS}) over ({window}) from item where {where}")
    return {id: polls for id, polls in rows if polls is not None}


def test_each_partition_is_its_own_problem(items):
    apart = {id: rate for source in range(3) for id, rate in plan(items, "", f"source = {source}").items()}
    assert plan(items) == approx(apart, rel=1e-9)
    spent = f"""select sum(cost * polls) from (
                    select *, freshness.allocate({COLUMNS}) over (partition by source) as polls from item) plan
                group by source order by source"""
    assert items.column(spent) == approx([1000, 2000, 3000], rel=1e-12)


def test_order_and_frame_do_not_matter(items):
    framed = plan(items, "partition by source order by rate desc rows between 1 preceding and current row")
    assert framed == approx(plan(items), rel=1e-9)


def test_a_spilled_partition_gives_the_same_plan_beside_other_window_functions(items):
    sql = f"""select id, lag(id) over w, freshness.allocate({COLUMNS}) over w, sum(cost) over w,
                     freshness.shadow_price({COLUMNS}) over w, freshness.allocate(rate, 7) over w, rate
              from item window w as (partition by source order by id)"""
    small, large = items.connect(), items.connect()
    small.run("set work_mem = '64kB'")
    large.run("set work_mem = '256MB'")
    rows = small.rows(sql)
    assert rows == large.rows(sql)
    assert all((polls is None) == (rate is None) and before in (None, id - 3) for id, before, polls, *_, rate in rows)


def test_compiled_expressions_and_parallel_workers_give_the_same_plan(items):
    other = items.connect()
    setting = "debug_parallel_query" if items.connection.info.server_version >= 160000 else "force_parallel_mode"
    other.run(f"set jit = on; set jit_above_cost = 0; set max_parallel_workers_per_gather = 2; set {setting} = on")
    assert plan(other) == approx(plan(items), rel=1e-9)


def test_a_plain_role_may_plan_in_a_read_only_transaction_with_no_search_path(items):
    reader = items.connect("planner")
    reader.run("set default_transaction_read_only = on; set search_path = ''")
    sql = "select freshness.allocate(rate, 2) over () from public.item where id = 1"
    assert reader.value(sql) == approx(2)
    assert reader.value("select freshness.required_capacity(rate, 0.5) from public.item") > 0


def test_a_rescan_solves_again(shared_db):
    sql = """select (select sum(polls) from (
                 select freshness.allocate(rate, capacity) over () as polls from generate_series(1, 5) rate) plan)
             from generate_series(1, 3) capacity"""
    assert shared_db.column(sql) == approx([1, 2, 3])


def test_a_cached_plan_sees_new_parameters(db):
    db.run("""set plan_cache_mode = force_generic_plan;
              create function last_share(capacity float8, objective text) returns float8 language plpgsql as $$
              begin
                  return (select freshness.allocate(rate, capacity, objective => objective) over ()
                          from unnest(array[1, 3]) rate offset 1);
              end $$""")
    sql = "select last_share(4, 'uniform'), last_share(8, 'proportional'), last_share(0.1, null)"
    assert db.row(sql) == approx((2, 6, 0))


def test_arguments_may_be_subqueries_aggregates_or_all_constant(shared_db):
    sql = """select freshness.allocate(count(*), (select 6), cost => (select key + 1), objective => 'uniform') over ()
             from (select n % 3 as key from generate_series(1, 9) n) grouped group by key"""
    assert shared_db.column(sql) == approx([1, 1, 1])
    assert shared_db.column("select freshness.allocate(1, 6) over () from generate_series(1, 3)") == approx([2, 2, 2])
    assert shared_db.column("select freshness.allocate(1, 6) over () where false") == []


def test_a_volatile_argument_is_evaluated_once_a_row(db):
    db.run("create sequence calls")
    db.run("select freshness.allocate(n, 1, nextval('calls')) over () from generate_series(1, 100) n")
    assert db.value("select currval('calls')") == 100


def test_an_error_in_an_argument_reaches_the_client_whole(db):
    db.run("""create function weigh(n integer) returns float8 language plpgsql as $$
              begin
                  if n = 300 then raise 'no weight' using errcode = 'ZZ001', hint = 'Weigh it.'; end if;
                  return n;
              end $$""")
    error = db.fails("ZZ001", "select freshness.allocate(n, 1, weigh(n)) over () from generate_series(1, 500) n")
    assert error.message_hint == "Weigh it." and "weigh(integer)" in error.context


def test_a_timeout_stops_it_and_leaves_the_connection_usable(db):
    db.run("set statement_timeout = '100ms'")
    db.fails("57014", "select freshness.allocate(n, 1) over () from (select generate_series(1, 50000000) n) item")
    db.run("reset statement_timeout")
    assert db.value("select freshness.allocate(1, 1) over ()") == approx(1)


def test_memory_is_returned_after_success_and_after_failure(db):
    def resident():
        status = db.value("select pg_read_file('/proc/self/status')")
        return int(status.split("RssAnon:")[1].split()[0]) * 1024

    def work(times):
        for _ in range(times):
            db.run("select freshness.allocate(n, 1, n::numeric) over () from generate_series(1, 50000) n limit 1")
            db.fails("22023", "select freshness.allocate(50000 - n, 1) over () from generate_series(1, 50001) n")
            db.fails("22023", "select freshness.required_capacity(50000 - n, 0.5) from generate_series(1, 50001) n")
        return resident()

    # Each round would leak 400 kB or more.
    before = work(3)
    assert work(25) - before < 5_000_000
