"""A guarded row is never judged better for having passed through a view, a UNION or a variable."""

import pytest

# By its class's rate, only "slow" is too old. By what is learnt, only "fast" is. "torn" is disputed, in table t alone.
TABLE = """
    create table {t} (
        shop text, sku text, units int, source_version bigint not null, source_as_of timestamptz,
        observed_at timestamptz not null, valid_until timestamptz, tombstoned boolean not null default false,
        primary key (shop, sku));
    select freshness.guard('{t}', source_column => 'shop', fields => '{{"availability": ["units"]}}');
    do $$ begin for poll in 0 .. 360 loop
      insert into {t} select '{t}', sku, units, poll, null, now() - age - (360 - poll) * interval '2 min'
      from (values ('fast', poll / 2, interval '90 s'), ('slow', 4, '120 s'), ('torn', 4, '0 s')) item (sku, units, age)
      on conflict (shop, sku) do update
      set (units, source_version, observed_at) = (excluded.units, excluded.source_version, excluded.observed_at);
    end loop; end $$;
    select freshness.learn('{t}')"""
TIMES = "observed_at, source_as_of, valid_until, tombstoned"
SETUP = f"""
    {TABLE.format(t="t")}; {TABLE.format(t="u")};
    select freshness.ingest('t', '{{"shop": "t", "sku": "torn", "units": 5, "source_version": 360}}',
                            at => (select observed_at from t where sku = 'torn'));
    create table plain as select sku as name, {TIMES} from t;
    create view keyless as select units, {TIMES} from t;
    create view both_tables as table t union all table u;
    create materialized view kept as table t;
    create materialized view kept_keyless as table keyless;
    create function untyped() returns table (shop text, sku text, observed_at timestamptz, source_as_of timestamptz,
                                             valid_until timestamptz, tombstoned boolean)
        language plpgsql as $$ begin return query select t.shop, t.sku, t.{TIMES.replace(", ", ", t.")} from t; end $$;
    create function served_by_record(query text, at timestamptz) returns setof timestamptz language plpgsql as $$
    declare r record;
    begin
        for r in execute query loop
            if freshness.evaluate_row(r, 'availability', 'reservation', at => at) = 'serve' then
                return next r.observed_at;
            end if;
        end loop;
    end $$"""
AT = "(select observed_at from t where sku = 'torn')"
NAMED = "select sku from t where observed_at in ({}) order by sku"


@pytest.fixture(scope="module")
def shop(shared_db):
    shared_db.run(SETUP)
    return shared_db


def served(db, rows, row="o"):
    """The items that are served, told apart by their times. evaluate_row, assess_row and explain_row must agree."""
    question = f"{row}, 'availability', 'reservation', at => timestamptz '{db.value(f'select {AT}::text')}'"
    queries = (
        f"{rows} o where freshness.evaluate_row({question}) = 'serve'",
        f"{rows} o, freshness.assess_row({question}) a where a.verdict = 'serve'",
        f"{rows} o, freshness.explain_row({question}) e where (e.fact, e.value) = ('verdict', 'serve')",
    )
    first, *others = (db.column(NAMED.format(f"select o.observed_at from {query}")) for query in queries)
    assert others == [first, first]
    return first


@pytest.mark.parametrize("row", ["o", "coalesce(o)"])
@pytest.mark.parametrize(
    "rows",
    [
        "t",
        "(table t union all table t)",
        "(table t union table t)",
        "(table t except table u)",
        "(select * from both_tables where shop = 't')",
        "kept",
        "untyped()",
        f"(select shop, sku, {TIMES} from t offset 0)",
        "(select shop, sku, observed_at, source_as_of, valid_until, tombstoned or units < 0 tombstoned from t)",
        f"(select * from (values ('t')) s (shop) left join (select shop, sku, {TIMES} from t) t using (shop))",
        "(with recursive r as (table t union all select * from r where false) table r)",
    ],
)
def test_a_row_that_has_its_key_is_judged_as_its_table_judges_it(shop, rows, row):
    assert served(shop, rows, row) == ["slow"]


def test_a_view_that_leaves_the_key_out_is_judged_as_its_table_where_the_planner_can_reach_it(shop):
    assert served(shop, "keyless") == ["slow"]
    assert served(shop, "(select observed_at, source_as_of, valid_until, false as tombstoned from t)") == ["slow"]


@pytest.mark.parametrize("row", ["o", "coalesce(o)"])
@pytest.mark.parametrize(
    "rows",
    [
        "kept_keyless",
        "(table keyless offset 0)",
        "(table keyless union all table keyless)",
        f"(select upper(sku) sku, shop, {TIMES} from t offset 0)",
        "(select min(observed_at) observed_at, min(source_as_of) source_as_of, min(valid_until) valid_until,"
        " bool_or(tombstoned) tombstoned from t group by sku)",
    ],
)
def test_a_row_that_may_be_any_is_judged_as_the_worst(shop, rows, row):
    assert served(shop, rows, row) == []


def test_the_worst_is_the_riskiest_items_budget_so_a_fresh_row_is_still_served(shop):
    ask = "select a.budget, a.verdict::text from {} o, freshness.assess_row(o, 'availability', 'quote', at => %s) a"
    at = shop.value("select max(observed_at) from u")
    least = min(budget for budget, _ in shop.rows(ask.format("u"), at))
    rows = shop.rows(ask.format(f"(select {TIMES} from u order by observed_at offset 0)"), at)
    assert rows == [(least, "revalidate_first"), (least, "revalidate_first"), (least, "serve")]


def test_each_table_of_a_union_keeps_its_own_disputes(shop):
    ask = "select shop from both_tables o, freshness.assess_row(o, 'availability', 'listing') where reason = 'disputed'"
    assert shop.column(ask) == ["t"]


def test_a_join_that_combines_two_times_takes_the_worse_of_both_rows(shop):
    rows = """(select a.shop, a.sku, least(a.observed_at, b.observed_at) observed_at, a.source_as_of, a.valid_until,
                      a.tombstoned
               from t a, t b where (a.sku, b.sku) = ('slow', 'fast'){})"""
    assert served(shop, rows.format("")) == served(shop, rows.format(" offset 0")) == []


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("table t", ["slow"]),
        (f"select shop, sku, {TIMES} from t", ["slow"]),
        ("table keyless", []),
        ("table plain", ["fast", "torn"]),
    ],
)
def test_a_record_variable(shop, query, expected):
    assert shop.column(NAMED.format(f"select served_by_record(%s, {AT})"), query) == expected


@pytest.mark.parametrize("row", ["o", "coalesce(o)"])
@pytest.mark.parametrize(
    "rows",
    [
        "plain",
        "(table plain union all table plain)",
        f"(select name, p.{TIMES.replace(', ', ', p.')} from plain p join t on name = sku offset 0)",
    ],
)
def test_an_unguarded_row_goes_by_its_class_beside_learnt_tables(shop, rows, row):
    assert served(shop, rows, row) == ["fast", "torn"]


def test_a_branch_of_made_up_keys_learns_nothing_of_hidden_ones(shop):
    reader = shop.connect("union_reader")
    shop.run("""grant select on u to union_reader; alter table u enable row level security;
                create policy seen on u using (sku = 'slow')""")
    for time in "now()", "null":
        ask = f"""select budget, origin, verdict
                  from (table u union all select 'u', %s, 1, 1, null, {time}, null, false) o,
                       freshness.assess_row(o, 'availability', 'quote') where units = 1"""
        assert reader.row(ask, "fast") == reader.row(ask, "no such key")
    ask = f"select distinct origin from (select {TIMES} from u offset 0) o, freshness.assess_row(o, %s, 'quote')"
    assert reader.column(ask, "availability") == ["class"]


def test_a_guarded_partition_is_known_through_its_unguarded_parent(db):
    db.run(TABLE.format(t="t") + "; create table parent (like t) partition by list (shop)")
    db.run("alter table parent attach partition t for values in ('t')")
    assert "fast" not in served(db, "parent")


def test_a_row_of_patches_without_class_versions_is_not_sure(db):
    db.run("""
        create table p (id int primary key, cents int, units int, source_version bigint not null, class_versions jsonb,
                        source_as_of timestamptz, observed_at timestamptz not null, valid_until timestamptz,
                        tombstoned boolean not null default false);
        select freshness.guard('p', fields => '{"price": ["cents"], "availability": ["units"]}', absent => 'keep');
        select freshness.ingest('p', '{"id": 1, "cents": 5, "source_version": 1}')""")
    for rows in f"(select id, {TIMES} from p)", f"(select id, {TIMES} from p offset 0)":
        verdict = db.value(f"select freshness.evaluate_row(o, 'availability', 'quote') from {rows} o")
        assert verdict == "revalidate_first"


@pytest.mark.parametrize(
    "arguments",
    [
        "null, 'not json'::text",
        """null, '{"usual": {"places": [1, 1, 1, 9]}, "suspects": [], "may_be_unguarded": true}'::text, now()""",
        """null, '{"usual": {"places": [1, 1, 1, 2]}, "may_be_unguarded": true, "suspects":
                   [{"table": 1259, "columns": []}]}'::text, now(), false""",
        "'t', now()",
        "'t', now(), 't'::text, 'a'::text, now(), 1::bigint, false, now(), 'units'::text",
    ],
)
def test_the_twin_checks_what_it_is_given(shop, arguments):
    shop.fails("22023", f"select freshness_internal.label_columns('relative', now(), null, {arguments})")


@pytest.mark.parametrize("row", ["o", "coalesce(o)"])
def test_parallel_workers_trace_and_look_up_too(shop, row):
    other = shop.connect()
    other.run("""set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;
                 set parallel_leader_participation = off; set enable_indexscan = off; set enable_bitmapscan = off""")
    sql = f"""select shop from (table t union all table u) o
              where (freshness.assess_row({row}, 'availability', 'listing')).reason = 'disputed'"""
    assert "Gather" in str(other.column(f"explain {sql}")) and other.column(sql) == ["t"]


@pytest.mark.parametrize(
    "query",
    [
        "select {verdict} from {rows} o",
        "select (select {verdict}) from {rows} o",
        "select {verdict} from {rows} o group by o",
        "select {verdict} from {rows} o group by rollup (o)",
        "select min({verdict}) from {rows} o group by observed_at",
        "select distinct on (observed_at) {verdict} from {rows} o",
        "select min({verdict}) over (partition by observed_at) from {rows} o",
        "select {verdict} from generate_series(0, 9) n left join {rows} o on n = units",
        "select {verdict} from generate_series(0, 9) n full join {rows} o on n = units",
        "select {verdict} from t, lateral (select * from {rows} r where r.observed_at = t.observed_at) o",
        f"select {{verdict}} from {{rows}} r, lateral (select r.{TIMES.replace(', ', ', r.')} offset 0) o",
        "with o as materialized (select * from {rows} r) select v from o, lateral {verdict} v",
        "with changed as (update t set sku = sku returning *) select {verdict} from changed o",
    ],
)
@pytest.mark.parametrize("rows", ["keyless", "kept", "(table t union all table t)"])
def test_no_shape_of_query_serves_the_fast_or_the_disputed_item(shop, query, rows):
    verdict = f"freshness.evaluate_row(o, 'availability', 'reservation', at => '{shop.value(f'select {AT}::text')}')"
    found = shop.column(query.format(rows=rows, verdict=verdict))
    assert found.count("serve") <= (2 if "union" in rows else 1) and len(found) >= 3
