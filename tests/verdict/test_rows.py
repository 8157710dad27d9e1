"""The _row forms, both as the planner rewrites them and when they are handed a whole row."""

import pytest

AT = "timestamptz '2026-10-14 12:00Z'"
OFFERS = f"""
    create table offer (
        junk int, sku text primary key, units int, source_version bigint not null default 1,
        seen timestamptz(3) not null, dated timestamptz, expires timestamptz, gone boolean not null default false);
    alter table offer drop junk;
    insert into offer (sku, seen, dated, expires, gone) values
        ('fresh', {AT}, null, null, false), ('late', {AT}, {AT} - interval '30 min', null, false),
        ('old', {AT} - interval '2 h', null, null, false), ('expired', {AT}, null, {AT} - interval '1 s', false),
        ('gone', {AT} + interval '1 h', null, {AT} - interval '1 s', true);
    select freshness.guard('offer', observed_at => 'seen', source_as_of => 'dated', valid_until => 'expires',
                           tombstone => 'gone');
    create view usual as
        select sku, gone tombstoned, expires valid_until, dated source_as_of, seen observed_at from offer;
    create function all_offers() returns setof offer language sql as 'table offer';
    create table wanted as select sku from offer union all select 'missing'"""

EXPECTED = {
    "fresh": ("serve", "serve", None, "just now"),
    "late": ("serve_labelled", "revalidate_first", "over-budget", "30 minutes ago"),
    "old": ("refuse", "revalidate_first", "over-budget", "2 hours ago"),
    "expired": ("revalidate_first", "revalidate_first", "expired", "just now"),
    "gone": ("refuse", "refuse", "tombstoned", "at an unknown time"),
    "missing": ("refuse", "revalidate_first", "never-observed", "never"),
}


@pytest.fixture(scope="module")
def offers(shared_db):
    shared_db.run(OFFERS)
    return shared_db


def judged(row):
    return f"""freshness.evaluate_row({row}, 'availability', 'listing', at => {AT}),
               freshness.evaluate_row({row}, 'availability', 'reservation', at => {AT}),
               (freshness.assess_row({row}, 'availability', 'listing', at => {AT})).reason,
               freshness.label_row({row}, at => {AT})"""


# coalesce() hides the row's columns from the planner.
@pytest.mark.parametrize("row", ["o", "coalesce(o)"])
@pytest.mark.parametrize(
    "source",
    ["offer", "usual", "(table usual)", "(table usual offset 0)", "all_offers()"],
)
def test_every_kind_of_row_gets_the_same_verdicts(offers, source, row):
    sql = f"select sku, {judged(row)} from wanted left join {source} o using (sku)"
    assert {sku: tuple(rest) for sku, *rest in offers.rows(sql)} == EXPECTED
    sql = f"select sku, {judged(row)} from {source} o"
    assert {sku: tuple(rest) for sku, *rest in offers.rows(sql)} | {"missing": EXPECTED["missing"]} == EXPECTED


@pytest.mark.parametrize("source", ["offer", "usual", "(table usual)"])
def test_the_planner_passes_columns_instead_of_the_row(offers, source):
    plan = "".join(offers.column(f"explain verbose select {judged('o')} from {source} o"))
    assert plan.count("_columns(") == 4
    assert "_row(" not in plan


def test_the_other_arguments_survive_the_rewrite(offers):
    arguments = f"'price', 'listing', 'cold', 1e-3, upstream_down => down, at => {AT}"
    rows = offers.rows(f"""
        select freshness.assess_row(o, {arguments})::text,
               freshness.assess(seen, 'price', 'listing', dated, expires, 'cold', 1e-3, null, down, {AT})::text
        from offer o, unnest('{{t,f}}'::bool[]) down where not gone""")
    assert len({ours for ours, _ in rows}) == 7
    assert all(ours == plain for ours, plain in rows)
    label = f"""select freshness.label_row(o, 'relative', {AT} + '2 days', 'Pacific/Kiritimati')
                from offer o where sku = 'fresh'"""
    assert offers.value(label) == "on 2026-10-15"


@pytest.mark.parametrize(
    "query",
    [
        "select {verdict} from offer o group by o",
        "select {verdict} from offer o group by rollup (o)",
        "select {verdict} from offer o group by 1",
        "select (select {verdict}) from offer o",
        "select max({verdict}) over (order by sku) from offer o",
        "select v from offer o, lateral {verdict} v",
        "select {verdict} from offer o full join wanted w using (sku) where {verdict} > 'serve'",
        "with changed as (update offer o set sku = sku returning {verdict}) table changed",
    ],
)
def test_the_rewrite_changes_no_result(offers, query):
    rewritten, whole = (
        sorted(
            offers.column(query.format(verdict=f"freshness.evaluate_row({row}, 'availability', 'listing', at => {AT})"))
        )
        for row in ("o", "coalesce(o)")
    )
    assert rewritten == whole != []


@pytest.mark.parametrize("row", ["o", "coalesce(o)"])
@pytest.mark.parametrize(
    ("columns", "sqlstate", "named"),
    [
        ("source_as_of, valid_until, tombstoned", "42703", "observed_at"),
        ("observed_at, valid_until, tombstoned", "42703", "source_as_of"),
        ("observed_at, source_as_of, tombstoned", "42703", "valid_until"),
        ("observed_at, source_as_of, valid_until", "42703", "tombstoned"),
        ("observed_at::timestamp, source_as_of, valid_until, tombstoned", "42804", "observed_at"),
        ("observed_at, source_as_of, valid_until::date, tombstoned", "42804", "valid_until"),
        ("observed_at, source_as_of, valid_until, tombstoned::int", "42804", "tombstoned"),
        ("*, now() observed_at", "42702", "observed_at"),
    ],
)
def test_an_unguarded_row_needs_all_four_columns(offers, row, columns, sqlstate, named):
    error = offers.fails(sqlstate, f"select freshness.label_row({row}) from (select {columns} from usual) o")
    assert f'"{named}"' in error.message_primary
    assert error.message_hint


def test_domains_null_rows_and_rows_of_changing_type(db):
    db.run("""
        create domain moment as timestamptz;
        create table a (observed_at moment, source_as_of moment, valid_until moment, tombstoned boolean);
        create table b (tombstoned boolean, valid_until timestamptz, source_as_of timestamptz, observed_at timestamptz);
        insert into a values (now(), null, null, null);
        insert into b values (true, null, null, now())""")
    assert db.value("select freshness.evaluate_row(a, 'price', 'quote') from a") == "serve"
    assert db.value("select freshness.evaluate_row(null::a, 'price', 'quote')") == "revalidate_first"
    db.run("""create function pick(n int) returns record stable language plpgsql as $$
              begin if n = 1 then return (select b from b); else return (select a from a); end if; end $$""")
    sql = "select freshness.evaluate_row(pick(n), 'price', 'quote') from generate_series(0, 2) n"
    assert db.column(sql) == ["serve", "refuse", "serve"]


def test_a_guarded_table_may_lack_columns_and_be_partitioned(db):
    db.run("""
        create table poll (id int primary key, price int, observed_at timestamptz not null) partition by list (id);
        create table poll_1 (observed_at timestamptz not null, price int, id int not null);
        alter table poll attach partition poll_1 for values in (1);
        select freshness.guard('poll', version => 'observed_at', tombstone => '');
        insert into poll values (1, 5, now() - interval '7 h')""")
    for table in ("poll", "poll_1"):
        sql = f"select freshness.evaluate_row(o, 'price', 'listing'), freshness.label_row(coalesce(o)) from {table} o"
        assert db.row(sql) == ("serve_labelled", "8 hours ago")


def test_kept_plans_follow_a_change_of_guard(db):
    db.run("""
        create table t (id int primary key, source_version int not null, observed_at timestamptz not null,
                        checked_at timestamptz not null);
        insert into t values (1, 1, now(), now() - interval '2 h');
        select freshness.guard('t', fields => '{}', tombstone => '');
        create function whole(o t) returns text stable language plpgsql as
            $$ begin return freshness.label_row(o); end $$;
        create function hidden() returns setof t language plpgsql as $$ begin return query table t; end $$;
        prepare look as select freshness.label_row(t), whole(t) from t;
        prepare indirect as select freshness.label_row(o) from hidden() o""")
    with db.connection.transaction():
        assert (*db.row("execute look"), db.value("execute indirect")) == ("just now",) * 3
        db.run("select freshness.guard('t', fields => '{}', tombstone => '', observed_at => 'checked_at')")
        assert (*db.row("execute look"), db.value("execute indirect")) == ("3 hours ago",) * 3
    db.run("alter table t rename checked_at to other")
    db.fails("55000", "execute look")


def test_a_plain_role_needs_only_to_read_the_row(offers):
    reader = offers.connect("row_reader")
    sql = f"select {judged('o')} from offer o where sku = 'late'"
    offers.run("grant select (sku) on offer to row_reader")
    reader.fails("42501", sql)
    offers.run("grant select on offer to row_reader")
    reader.run("""set default_transaction_read_only = on; set parallel_setup_cost = 0; set parallel_tuple_cost = 0;
                  set min_parallel_table_scan_size = 0; set parallel_leader_participation = off;
                  set enable_indexscan = off; set enable_bitmapscan = off""")
    for query in (sql, sql.replace("(o,", "(coalesce(o),")):
        assert "Gather" in "".join(reader.column(f"explain {query}"))
        assert reader.row(query) == EXPECTED["late"]
