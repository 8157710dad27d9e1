"""hazard_from_samples: raw readings of any type, in any order."""

import itertools

import pytest

AT = "timestamptz '2026-01-01' + hour * interval '1 h'"


def counts(db, values, harm="any", hours=None, cast="int"):
    """Polls and changes among readings an hour apart."""
    return db.row(
        f"""select freshness.polls(s), freshness.changes(s) from (
              select freshness.hazard_from_samples({AT}, value::{cast}, %s) s
              from unnest(%s::int[], %s::text[]) r(hour, value)) summary""",
        harm,
        hours or list(range(len(values))),
        [None if value is None else str(value) for value in values],
    )


@pytest.mark.parametrize("cast", ["int", "float8", "numeric", "text", "jsonb", "numeric::text::char(3)"])
def test_it_equals_the_lag_query(shared_db, cast):
    shared_db.run(f"""
        drop table if exists reading; select setseed(0.1);
        create table reading as
        select i % 20 item, timestamptz '2026-01-01' + (i + random()) * interval '1 min' as at,
               nullif(floor(random() * 4), 0)::text::{cast} v
        from generate_series(1, 3000) i order by random()""")
    assert shared_db.rows("select freshness.hazard_from_samples(at, v) from reading group by item order by item") == (
        shared_db.rows("""
            select freshness.hazard_agg(gap, changed) from (
                select item, at - lag(at) over w gap, v is distinct from lag(v) over w changed
                from reading window w as (partition by item order by at)) p
            group by item order by item""")
    )


@pytest.mark.parametrize("cast", ["smallint", "bigint", "real", "numeric", "money"])
def test_one_sided_hazards(shared_db, cast):
    stock = [5, 9, 9, 2, 0, 0, 10, 11, -1]
    found = {harm: counts(shared_db, stock, harm, cast=cast) for harm in ("any", "RISE", "fall", "to_zero", None)}
    assert found == {"any": (8, 6), "RISE": (8, 3), "fall": (8, 3), "to_zero": (6, 2), None: (8, 6)}


def test_null_is_a_value_with_no_direction(shared_db):
    found = [counts(shared_db, [1, None, None, 1], harm) for harm in ("any", "rise", "fall", "to_zero")]
    assert found == [(3, 2), (3, 2), (3, 2), (1, 1)]


def test_values_compare_as_their_type_does(shared_db):
    assert counts(shared_db, ["1.0", "1.00", "NaN", "NaN"], cast="numeric") == (3, 1)
    assert counts(shared_db, ["0", "-0", "NaN", "NaN"], cast="float8") == (3, 1)
    assert counts(shared_db, ["1 day", "24:00", "1:00"], cast="interval") == (2, 1)
    assert counts(shared_db, ["[1]", "[1]", "[2]"], cast="json") == (2, 1)
    assert counts(shared_db, ["t", "t", "f", "f"], "to_zero", cast="bool") == (2, 1)
    assert counts(shared_db, ["a" * 9000, "a" * 9000, "b"], cast="text") == (2, 1)
    rows = (
        f"select freshness.changes(freshness.hazard_from_samples({AT}, (1, hour / 2))) from generate_series(0, 5) hour"
    )
    assert shared_db.value(rows) == 2


@pytest.mark.parametrize("harm", ["any", "rise", "fall", "to_zero"])
def test_repeated_timestamps_give_one_result_in_any_order(shared_db, harm):
    readings = [(0, 1), (1, 1), (1, 0), (1, None), (2, 1)]
    orders = (zip(*order, strict=True) for order in itertools.permutations(readings))
    found = {counts(shared_db, values, harm, list(hours)) for hours, values in orders}
    assert found == {(2, 1)}


def test_a_repeated_row_is_one_reading(shared_db):
    assert counts(shared_db, [1, 1, 2, 2, 7], hours=[0, 0, 1, 1, None]) == (1, 1)


def test_no_rows_and_windows(shared_db):
    polls = f"freshness.polls(freshness.hazard_from_samples({AT}, hour::text) %s)"
    assert shared_db.value(f"select {polls % ''} from generate_series(1, 0) hour") == 0
    running = f"select {polls % 'over (order by hour desc)'} from generate_series(1, 9) hour"
    assert shared_db.column(running) == list(range(9))


@pytest.mark.parametrize(
    "sqlstate, arguments",
    [
        ("22023", "now(), i, 'down'"),
        ("22023", "now(), i, (array['rise', 'fall'])[i]"),
        ("42804", "now(), i::text, 'to_zero'"),
        ("42804", "now(), to_json(i), 'rise'"),
        ("22003", "'infinity', i"),
    ],
)
def test_nonsense_is_refused(shared_db, sqlstate, arguments):
    sql = f"select freshness.hazard_from_samples({arguments}) from generate_series(1, 2) i"
    assert shared_db.fails(sqlstate, sql).message_hint
