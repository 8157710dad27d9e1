"""classify, drift_agg and age_agg: their answers, their roll-ups and their outer forms."""

from datetime import timedelta

import pytest
from scipy.stats import binomtest

DRIFT = "freshness.drift_agg(finding, in_budget, p_wrong, weight)"
AGES = "freshness.age_agg(age, budget)"


@pytest.fixture(scope="module")
def data(shared_db):
    shared_db.run("""
        select setseed(0.8);
        create table sample as
        select n, (enum_range(null::freshness.finding))[1 + (random() < 0.1)::int * (1 + n % 3)] as finding,
               random() < 0.9 as in_budget, random() / 5 as p_wrong, exp(random() * 20 - 10) as weight,
               exp(random() * 25 - 10) * interval '1 second' as age, interval '20 minutes' as budget
        from generate_series(1, 30000) n;
        analyze sample""")
    return shared_db


@pytest.mark.parametrize(
    ("arguments", "finding"),
    [
        ("false, 1, 2, 9", "correct"),
        ("true, 5, 5, 9", "transform"),
        ("true, 5, 9, 9", "loss"),
        ("true, null, 7, 9", "loss"),
        ("true, 5, 10, 9", "drift"),
        ("true, 5, 7", "drift"),
        ("true, 5, null, 9", "drift"),
        ("true, 5, 4, 9", "drift"),
        ("true, 5, 5.0, 9::bigint", "transform"),
        ("true, '0/1'::pg_lsn, '0/2', '1/0'", "loss"),
        ("true, now(), now() + '1 s', high_water => now()", "drift"),
        ("null, 5, 5", None),
    ],
)
def test_classify(shared_db, arguments, finding):
    assert shared_db.value(f"select freshness.classify({arguments})") == finding


def test_versions_must_have_an_order(shared_db):
    shared_db.fails("42804", "select freshness.classify(true, point '(1,1)', point '(1,2)')")


def test_drift_is_the_wrong_share_of_what_was_in_budget(shared_db):
    assert shared_db.row("""
        select freshness.drift_rate(s), freshness.samples(s), freshness.in_budget_samples(s),
               freshness.expected_drift(s), freshness.drift_exceeds(s)
        from (select freshness.drift_agg(wrong, in_budget) s
              from (values (true, true), (false, true), (false, true), (false, true),
                           (true, false), (true, null), (null, true)) v (wrong, in_budget)) s
    """) == (0.25, 6, 4, None, None)


def test_weighted_rates_match_plain_sql(data):
    assert data.row(f"""
        select freshness.drift_rate(s), freshness.loss_rate(s), freshness.transform_rate(s), freshness.expected_drift(s)
        from (select {DRIFT} s from sample) s
    """) == pytest.approx(
        data.row("""
            select sum(weight) filter (where finding <> 'correct') / sum(weight),
                   sum(weight) filter (where finding = 'loss') / sum(weight),
                   sum(weight) filter (where finding = 'transform') / sum(weight), sum(weight * p_wrong) / sum(weight)
            from sample where in_budget"""),
        rel=1e-12,
    )


@pytest.mark.parametrize(("wrong", "samples"), [(0, 1), (3, 50), (50, 50), (400, 100_000), (20_000, 100_000)])
def test_bounds_without_weights_are_clopper_pearson(shared_db, wrong, samples):
    query = "select (freshness.drift_bounds(freshness.drift_agg(n <= %s, true), 0.9)).* from generate_series(1, %s) n"
    exact = binomtest(wrong, samples).proportion_ci(0.9)
    assert shared_db.row(query, wrong, samples) == pytest.approx(tuple(exact), rel=1e-4)


def test_weights_widen_the_bounds_but_their_scale_does_not(shared_db):
    def bounds(weight):
        return shared_db.row(f"""
            select (freshness.drift_bounds(freshness.drift_agg(freshness.classify(n % 10 = 0, 1,
                2), true, null, {weight}))).*
            from generate_series(1, 1000) n""")

    assert bounds("1e-9") == pytest.approx(bounds("1e9"))
    assert bounds("1.0 / n")[1] > bounds("1")[1] + 0.03


def test_a_doubled_rate_exceeds_the_forecast_but_not_the_tolerance(shared_db):
    assert shared_db.row("""
        select freshness.drift_exceeds(s), freshness.drift_exceeds(s, 0.1), freshness.drift_exceeds(s, null, null)
        from (select freshness.drift_agg(freshness.classify(n % 10 = 0, 1, 2), true, 0.05, 1) s
              from generate_series(1, 1000) n) s
    """) == (True, False, True)


def test_percentiles_are_within_one_percent_and_violations_exact(data):
    fractions = [0.0, 0.001, 0.25, 0.5, 0.9, 0.99, 0.999, 1.0]
    ours = f"select freshness.age_percentile(s, f) from (select {AGES} s from sample) s, unnest(%s::float8[]) f"
    exact = "select unnest(percentile_disc(%s::float8[]) within group (order by age)) from sample"
    for estimate, truth in zip(data.column(ours, fractions), data.column(exact, fractions), strict=True):
        assert abs(estimate - truth) <= truth / 100
    assert data.value(
        f"select freshness.violation_rate({AGES}) = sum((age > budget)::int) / count(*)::float8 from sample"
    )
    assert data.value(f"""
        select bool_and(h.samples = (select count(*) from sample where age >= low and age < high))
            and sum(h.samples) = 30000
        from freshness.age_histogram((select {AGES} from sample)) h""")


def test_an_unknown_age_is_never_fresh(shared_db):
    assert shared_db.row("""
        select freshness.samples(s), freshness.violation_rate(s), freshness.age_percentile(s, 0),
            freshness.age_percentile(s, 1)
        from (select freshness.age_agg(age, '1 hour') s
              from unnest('{null, -61 s, 178000000 years, -60 s, 1 hour}'::interval[]) age) s
    """) == (5, 0.6, timedelta(0), timedelta(hours=1))


def test_no_rows_give_no_figures(data):
    assert data.row(f"""
        select freshness.samples({DRIFT}), freshness.samples({AGES}), freshness.drift_rate({DRIFT}),
               (freshness.drift_bounds({DRIFT})).high, freshness.age_percentile({AGES}, 0.5),
                   freshness.violation_rate({AGES})
        from sample where false
    """) == (0, 0, None, None, None, None)


@pytest.mark.parametrize("aggregate", [DRIFT, AGES, "freshness.drift_agg(finding <> 'correct', in_budget)"])
def test_a_roll_up_does_not_differ_with_the_grouping(data, aggregate):
    whole = data.value(f"select {aggregate}::text from sample")
    for grouping in ("n % 7", "n / 1000", "width_bucket(ln(extract(epoch from age) + 1), 0, 15, 9)"):
        parts = f"select {aggregate} s from sample group by {grouping} order by random()"
        assert data.value(f"select freshness.rollup(s)::text from ({parts}) parts") == whole
    running = f"select s::text from (select n, {aggregate} over (order by n / 10000) s from sample) w where n = 30000"
    assert data.value(running) == whole
    parallel = data.connect()
    parallel.run(
        "set parallel_setup_cost = 0; set min_parallel_table_scan_size = 0; set max_parallel_workers_per_gather = 2"
    )
    assert "Partial Aggregate" in str(parallel.rows(f"explain select {aggregate} from sample"))
    assert parallel.value(f"select {aggregate}::text from sample") == whole


@pytest.mark.parametrize(("aggregate", "name"), [(DRIFT, "drift_summary"), (AGES, "age_summary")])
def test_text_and_binary_forms_lose_nothing(data, aggregate, name):
    data.run(f"create table {name} as select {aggregate} s from sample")
    for form in ("text", "binary"):
        with data.connection.cursor().copy(f"copy (table {name} limit 1) to stdout (format {form})") as out:
            dump = b"".join(out)
        with data.connection.cursor().copy(f"copy {name} from stdin (format {form})") as into:
            into.write(dump)
    assert data.row(f"select count(*), count(distinct freshness_internal.{name}_send(s)) from {name}") == (3, 1)


@pytest.mark.parametrize(
    ("sqlstate", "query"),
    [
        ("22P02", """'{"v2":{}}'::freshness.drift_summary"""),
        ("22P02", """'{"v1":{"samples":1,"in_budget":2}}'::freshness.drift_summary"""),
        ("22P02", """'{"v1":{"samples":1,"in_budget":1,"weights":[[-1],[],[],[]]}}'::freshness.drift_summary"""),
        ("22P02", """'{"v1":{"samples":1}}'::freshness.age_summary"""),
        (
            "22P02",
            """'{"v1":{"samples":1,"youngest_us":5,"oldest_us":5,"buckets":[[900,1]]}}'::freshness.age_summary""",
        ),
        ("22023", "freshness.drift_agg('drift', true, 1.5, 1)"),
        ("22023", "freshness.drift_agg('drift', true, 0.5, -1)"),
        ("22023", "freshness.drift_agg('drift', true, 0.5, 'NaN')"),
        ("22023", "freshness.drift_agg('drift', false, 0.5, 'Infinity')"),
        ("22023", "freshness.drift_bounds(freshness.drift_agg(true, true), 1)"),
        ("22023", "freshness.drift_exceeds(freshness.drift_agg(true, true), 5)"),
        ("22023", "freshness.age_percentile(freshness.age_agg('1 s', '1 s'), 99)"),
        (
            "54000",
            """
                freshness.rollup('{"v1":{"samples":9223372036854775807}}'::freshness.drift_summary)
                from generate_series(1, 2)""",
        ),
    ],
)
def test_nonsense_is_refused(shared_db, sqlstate, query):
    assert shared_db.fails(sqlstate, f"select {query}").message_hint
