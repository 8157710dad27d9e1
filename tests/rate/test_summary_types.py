"""The summary types: exact forms, validation, and states that split and combine in any way."""

import json
import random

import psycopg
import pytest

MAKERS = {
    "hazard_summary": "select freshness.hazard_agg(gap, changed) from poll",
    "prior": """select freshness.prior_agg(s) from (select freshness.hazard_agg(gap, changed) s
                from poll group by item) i""",
    "profile": "select freshness.profile_agg(at - gap, at, changed, 'Europe/Oslo') from poll",
    "profile_tally": """select freshness_internal.profile_step(
        '{"v1":{}}', '2026-01-01', '2026-01-09 03:20', true, 'UTC')""",
}
# What must not crash on any value that passes the validator.
USES = {
    "hazard_summary": """select freshness.rate(v), freshness.rate(v, 'mle'), freshness.rate(v, 'cho'),
                         freshness.rate_bounds(v),
                         (select freshness.rollup(w)::text::freshness.hazard_summary from unnest(array[v, v]) w),
                         (select freshness.rate(v, freshness.prior_agg(w)) from unnest(array[v, v]) w)""",
    "prior": "select freshness.rate(freshness.hazard_from_polls(9, 3, '1 h'), v), freshness.rate(null, v)",
    "profile": """select freshness.budget_for(1e-5, 0.1, now(), v),
                  freshness.p_changed(1e-5, now(), now() + '9 days', v)""",
    "profile_tally": """select freshness_internal.profile_final(
        freshness_internal.profile_combine(v, v))::text::freshness.profile""",
}
PARALLEL = """set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;
              set max_parallel_workers_per_gather = 3"""


@pytest.fixture(scope="module")
def polls(shared_db):
    shared_db.run("""
        select setseed(0.5);
        create table poll as
        select i % 97 item, gap, timestamptz '2026-03-01' + i * interval '2 min' as at,
               random() < freshness.p_changed(1e-5 * (1 + i % 97), gap) changed
        from (select i, exp(random() * 14) * interval '1 s' gap from generate_series(1, 30000) i) g;
        analyze poll""")
    return shared_db


def receive(db, name, value):
    """Loads bytes into table `received` through the type's binary input."""
    db.run(f"drop table if exists received; create temp table received (v freshness.{name})")
    with db.connection.cursor().copy("copy received from stdin (format binary)") as copy:
        copy.set_types(["bytea"])
        copy.write_row([value])


@pytest.mark.parametrize("name", MAKERS)
def test_text_json_and_binary_forms_lose_nothing(polls, name):
    text, binary = polls.row(f"select v::text, freshness_internal.{name}_send(v) from ({MAKERS[name]}) made(v)")
    assert list(json.loads(text)) == ["v1"]
    assert polls.value(f"select freshness_internal.{name}_send(%s::freshness.{name})", text) == binary
    assert polls.value(f"select freshness_internal.{name}_send(%s::jsonb::text::freshness.{name})", text) == binary
    receive(polls, name, binary)
    assert polls.value("select v::text from received") == text


@pytest.mark.parametrize("name", MAKERS)
def test_damaged_bytes_are_refused_or_harmless(polls, name):
    good = polls.value(f"select freshness_internal.{name}_send(v) from ({MAKERS[name]}) made(v)")
    chance, refused = random.Random(name), 0
    for _ in range(120):
        damaged = bytearray(good[: chance.choice([len(good)] * 5 + [chance.randrange(len(good))])])
        for _ in range(chance.choice([1, 1, 3]) if damaged else 0):
            damaged[chance.randrange(min(len(damaged), chance.choice([100, 10_000])))] = chance.choice([0, 1, 64, 255])
        try:
            receive(polls, name, bytes(damaged))
            polls.run(f"{USES[name]} from received")
        except psycopg.Error as error:
            assert error.sqlstate in ("22P03", "22023", "22003", "54000"), error
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    "name, text",
    [
        ("hazard_summary", ""),
        ("hazard_summary", '{"v2":{}}'),
        ("hazard_summary", '{"v1":{"polls":-1}}'),
        ("hazard_summary", '{"v1":{"poles":1}}'),
        ("hazard_summary", '{"v1":{"polls":1,"changed_polls":2}}'),
        ("hazard_summary", '{"v1":{"unchanged_us":5}}'),
        ("hazard_summary", '{"v1":{"polls":1,"changed_polls":1,"changed_us":1,"shortest_us":1,"bins":[[0,1,9,0,0]]}}'),
        ("hazard_summary", "[" * 100_000),
        ("prior", '{"v1":{"items":2,"seconds":-1}}'),
        ("prior", '{"v1":{"items":2}}'),
        ("profile", '{"v1":{"time_zone":"UTC","weights":[1,2]}}'),
        ("profile", json.dumps({"v1": {"time_zone": "UTC", "weights": [0] + [1] * 23}})),
        ("profile", json.dumps({"v1": {"time_zone": "", "weights": [1] * 24}})),
        ("profile_tally", '{"v1":{"time_zone":"UTC","cells":[1]}}'),
    ],
    ids=lambda value: value[:40],
)
def test_bad_text_is_refused(shared_db, name, text):
    error = shared_db.fails("22P02", f"select %s::freshness.{name}", text)
    assert name in error.message_primary and error.message_detail


def test_any_split_gives_the_identical_summary(polls):
    whole = polls.value("select freshness.hazard_agg(gap, changed)::text from poll")
    for split in ("item", "changed", "floor(ln(extract(epoch from gap)))", "floor(random() * 5000)"):
        parts = f"select freshness.hazard_agg(gap, changed order by random()) s from poll group by {split}"
        assert polls.value(f"select freshness.rollup(s order by random())::text from ({parts}) parts") == whole


@pytest.mark.parametrize("name", ["hazard_summary", "profile"])
def test_a_parallel_plan_gives_the_identical_value(polls, name):
    polls.run("set max_parallel_workers_per_gather = 0")
    serial = polls.value(MAKERS[name])
    eager = polls.connect()
    eager.run(PARALLEL)
    assert "Partial Aggregate" in "".join(eager.column(f"explain {MAKERS[name]}"))
    assert eager.value(MAKERS[name]) == serial


def test_a_prior_is_fitted_in_parallel(polls):
    polls.run("create table item as select freshness.hazard_agg(gap, changed) s from poll group by item, at::date")
    ask = "select freshness.rate(freshness.hazard_from_polls(9, 0, '1 h'), freshness.prior_agg(s)) from item"
    eager = polls.connect()
    eager.run(PARALLEL)
    assert "Partial Aggregate" in "".join(eager.column(f"explain {ask}"))
    assert eager.value(ask) == pytest.approx(polls.value(ask), rel=1e-12)


def test_a_summary_stays_under_2_kb(shared_db):
    sizes = shared_db.column("""
        select max(pg_column_size(s)) from (
            select freshness.rollup(freshness.hazard_from_polls(10000000, 9999999, 1.003 ^ i * interval '1 us'))
                over (order by i) s
            from generate_series(1, 12600) i) running""")
    assert 1500 < sizes[0] < 2000


def test_a_state_changed_in_place_is_never_a_stored_value(polls):
    polls.run("create table kept as select freshness.hazard_agg(gap, changed) s from poll")
    before = polls.value("select s::text from kept")
    polls.run(
        "select freshness_internal.hazard_step(s, '1 s', false), freshness_internal.hazard_combine(s, s) from kept"
    )
    polls.run("select freshness.rollup(s) from kept, generate_series(1, 3)")
    assert polls.value("select s::text from kept") == before


def test_windows_and_spilled_groups(polls):
    running = """select freshness.polls(s) from (select freshness.hazard_agg(gap, changed)
                 over (order by at rows 2 preceding) s
                 from poll order by at limit 5) w"""
    assert polls.column(running) == [1, 2, 3, 3, 3]
    grouped = "select item, at::date, freshness.hazard_agg(gap, changed)::text from poll group by 1, 2"
    tight = polls.connect()
    tight.run("set work_mem = '64kB'; set enable_sort = off")
    assert sorted(tight.rows(grouped)) == sorted(polls.rows(grouped))
