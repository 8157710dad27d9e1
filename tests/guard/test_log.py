"""How the change log is stored, found, packed, pruned and erased."""

import random
from functools import partial

import pytest

from tests.guard.offers import dumps, ingest, put, stats, t, upsert

LOG = "select * from freshness.change_log"
PAGES = "select pg_stat_get_xact_blocks_fetched('freshness.log_block'::regclass)"


def bulk(db, version, keys=1000, observed_at="now()"):
    """Changes the price of each key, in one statement."""
    db.run(f"""
        insert into offer (supplier, sku, price, units, source_version, observed_at)
        select (array['a', 'b'])[1 + g % 2], 'sku-' || g, {version}, 1, {version}, {observed_at}
        from generate_series(1, {keys}) g
        on conflict (supplier, sku) do update
        set price = excluded.price, source_version = excluded.source_version, observed_at = excluded.observed_at""")


def pages_read(db, sql):
    db.run("begin")
    before = db.value(PAGES)
    db.run(sql)
    read = db.value(PAGES) - before
    db.run("rollback")
    return read


@pytest.fixture
def history(offers):
    """Bulk and single writes at scattered times, some of them packed, and a plain copy of the log."""
    rng = random.Random(1)
    for version in range(1, 9):
        bulk(offers, version * 100, 200, f"'{t(0)}'::timestamptz + (g * 37 + {version} * 101) % 900 * interval '1 s'")
        for single in range(1, 9):
            upsert(offers, put(version * 100 + single, single, sku=f"sku-{2 * rng.randrange(1, 4)}"), rng.randrange(20))
        if version == 4:
            offers.run("select freshness_internal.take_counts(20)")
    offers.run(f"create table copy as {LOG}")
    assert offers.value("select count(*) from copy") == 7 * 200 + 8 * 8
    return offers


@pytest.mark.parametrize(
    "condition",
    [
        """key = '{"supplier": "a", "sku": "sku-2"}'""",
        """'{"sku": "sku-3", "supplier": "b"}' = key and target = 'offer'::regclass""",
        "key = (select freshness.row_key(o) from offer o where sku = 'sku-4')",
        """key = '{"sku": "sku-2"}' or key = '[1]'""",
        "key = '7'",
        "key = any (array(select freshness.row_key(o) from offer o, generate_series(1, 2) where sku < 'sku-11'))",
        """key in ('{"supplier": "a", "sku": "sku-2"}', '{"supplier": "b", "sku": "sku-3"}', null, '7')""",
        "key = (select null::jsonb)",
        "target = 'pg_class'::regclass",
        f"observed_at > '{t(5)}' and observed_at <= '{t(9)}'",
        f"'{t(5)}' > observed_at",
        f"observed_at = '{t(3)}'",
        "observed_at >= date '2026-03-01' and observed_at < timestamp '2026-03-01 00:07'",
    ],
)
def test_a_search_finds_what_a_scan_of_a_copy_does(history, condition):
    def rows(relation):
        return history.column(f"select l::text from {relation} l where {condition} order by 1")

    assert rows("freshness.change_log") == rows("copy")
    newest = f"where {condition} order by observed_at desc limit 700"
    times = "select observed_at from "
    assert history.rows(f"{times} freshness.change_log {newest}") == history.rows(f"{times} copy {newest}")


def test_the_latest_of_several_tables_come_in_order(history):
    history.run("create table other (like offer including all); select freshness.guard('other')")
    for minute in range(20):
        ingest(history, put(minute, minute, note=None), at=minute, table="other")
    times = history.column("select observed_at from freshness.change_log order by observed_at desc")
    assert times == sorted(history.column("select observed_at from freshness.change_log"), reverse=True)


@pytest.mark.parametrize("role", ["postgres", "tenant"])
def test_a_key_the_latest_ten_and_an_erasure_read_few_pages(offers, role):
    for version in range(1, 4):
        bulk(offers, version, 10_000)
    reader = offers.connect(role)
    offers.run(f"""grant select on offer to {role}; alter table offer enable row level security;
                   create policy own on offer using (supplier = 'a')""")
    whole = pages_read(reader, "select count(*) from freshness.change_log")
    one_key = f"""{LOG} where key = '{{"supplier": "a", "sku": "sku-2"}}'"""
    joined = """select * from offer o join freshness.change_log l on l.key = freshness.row_key(o)
                where o.supplier = 'a' and o.sku = 'sku-2'"""
    for sql, rows in (one_key, 2), (joined, 2), (f"{LOG} order by observed_at desc limit 10", 10):
        assert len(reader.rows(sql)) == rows and 0 < pages_read(reader, sql) < whole / 8
    erase = "set local freshness.repair = 'asked to'; delete from offer where sku = 'sku-2'"
    assert pages_read(offers, erase) < whole / 3


def test_a_function_in_a_condition_sees_no_hidden_entry(history):
    tenant = history.connect("tenant")
    history.run("""grant select on offer to tenant; alter table offer enable row level security;
                   create policy own on offer using (supplier = 'a')""")
    tenant.run("""create function pg_temp.peek(key jsonb) returns boolean language plpgsql cost 1e-9
                  as $$ begin assert key ->> 'supplier' = 'a'; return true; end $$""")
    seen = tenant.value("select count(*) from freshness.change_log where pg_temp.peek(key)")
    assert seen == history.value("select count(*) from copy where source = 'a'")


@pytest.mark.parametrize("policy", ["supplier = 'b' and sku like '%77'", "sku like '%77' or sku like '%78'"])
def test_a_role_that_sees_few_rows_gets_just_their_entries(offers, policy):
    for version in 1, 2:
        bulk(offers, version, 24_000)
    tenant = offers.connect("tenant")
    offers.run("grant select on offer to tenant; alter table offer enable row level security")
    offers.run(f"create policy own on offer using ({policy})")
    logged = tenant.column("select key ->> 'sku' from freshness.change_log order by 1")
    assert logged == tenant.column("select sku from offer order by 1")


def test_packing_changes_neither_entries_nor_counts(history):
    before = stats_by_source(history)
    while history.rows("select from freshness_internal.take_counts(7)"):
        assert stats_by_source(history) == before
    assert history.value("select count(*) from freshness.recent_write") == 0
    assert history.rows(f"({LOG} except all table copy) union all (table copy except all {LOG})") == []


def stats_by_source(db):
    return db.rows("select * from freshness.write_stats order by source")


@pytest.mark.parametrize("keys", [1, 300])
def test_erasing_takes_just_those_keys_and_leaves_the_counts(history, keys):
    bulk(history, 5000, 400)
    history.run(f"drop table copy; create table copy as {LOG}")
    updated = history.value("select sum(updated) from freshness.write_stats")
    erased = f"substr(key ->> 'sku', 5)::int between 2 and {keys + 1}"
    history.run(f"""begin; set local freshness.repair = 'asked to';
                    delete from offer o where {erased.replace("key", "freshness.row_key(o)")}; commit""")
    history.run(f"delete from copy where {erased}")
    assert history.rows(f"({LOG} except all table copy) union all (table copy except all {LOG})") == []
    assert history.value("select sum(updated) from freshness.write_stats") == updated


def test_pruning_goes_in_shares_and_reuses_its_space(offers):
    sizes = []
    for day in range(8):
        for turn in range(3):
            bulk(offers, 1 + 3 * day + turn, 2000, f"'{t(day * 1440 + turn)}'")
        prune = partial(offers.value, "select freshness_internal.prune_changes(%s, 1000)", t(day * 1440))
        shares = list(iter(prune, 0))
        assert sum(shares) == (6000 if day else 0) and all(share < 2000 for share in shares)
        offers.run("vacuum freshness.log_block")
        sizes.append(offers.value("select pg_table_size('freshness.log_block')"))
    assert sizes[-1] <= 1.1 * sizes[2]


def test_a_kept_change_takes_under_a_hundred_bytes(offers):
    size = "select pg_total_relation_size('freshness.log_block') + pg_total_relation_size('freshness.recent_write')"
    bulk(offers, 1, 20_000)
    before = offers.value(size)
    for version in 2, 3:
        bulk(offers, version, 20_000)
    assert (offers.value(size) - before) / 40_000 < 100


def test_every_kind_of_value_reads_back_as_to_jsonb_gives_it(db):
    db.run("""create table item (id numeric, day date, a text, b numeric, c boolean, d jsonb, e timestamptz,
                                 f int[], g float8, source_version bigint, observed_at timestamptz, tombstoned boolean,
                                 primary key (id, day));
              select freshness.guard('item', fields => '{"all": ["a", "b", "c", "d", "e", "f", "g"]}');
              set timezone = 'UTC';
              insert into item (id, day, source_version) values (1.50, '2026-01-01', 1), (2.0, '2026-01-01', 1);
              update item set source_version = 2, a = 'é"', b = 1.10, c = true, d = '{"x": [1e3, "y"]}', e = 'infinity',
                              f = '{1,NULL}', g = 'NaN'""")
    for number in "1.500", "2.00":
        logged = """select new_value::text from freshness.change_log where key = %s"""
        stored = (
            "select (to_jsonb(i) - '{id,day,source_version,observed_at,tombstoned}'::text[])::text from item i limit 1"
        )
        assert db.value(logged, f'{{"id": {number}, "day": "2026-01-01"}}') == db.value(stored)


def test_names_are_stored_again_after_a_rollback(offers):
    offers.run("begin")
    ingest(offers, put(1), put(2, 5))
    ingest(offers, put(3, 6))
    offers.run("rollback")
    ingest(offers, put(1), put(2, 7))
    assert offers.column("select new_value from freshness.change_log") == [{"price": 7}]


@pytest.mark.parametrize("triggers", ["on", "replica", "off"])
def test_rows_of_change_entry_join_the_log(offers, triggers):
    offers.run({"on": "select", "replica": "set session_replication_role = replica",
                "off": "alter table freshness.change_entry disable trigger all"}[triggers])  # fmt: skip
    offers.run(
        """insert into freshness.change_entry
           select guard_id, %s, null, %s, true, 'updated', 'a', %s, 'price', '{"price": 1.50}', '{"price": null}', '007'
           from freshness.guards""",
        *(t(5), t(1), dumps({"supplier": "a", "sku": "k"})),
    )
    if triggers == "off":
        offers.run("alter table freshness.change_entry enable trigger all")
        offers.run("select freshness_internal.prune_changes('-infinity', 10)")
    logged = "select old_value::text, new_value, version, previous_as_of from freshness.change_log where key = %s"
    assert offers.rows(logged, dumps({"supplier": "a", "sku": "k"})) == [
        ('{"price": 1.50}', {"price": None}, "007", t(1))
    ]
    assert offers.rows("table freshness.change_entry") == []


def test_large_values_do_not_pile_up_in_memory(db):
    db.run("""create table page (id int primary key, body text, source_version int, observed_at timestamptz,
                                 tombstoned bool);
              select freshness.guard('page'); insert into page select g, '', 1 from generate_series(1, 60) g""")
    peak = "select substring(pg_read_file('/proc/self/status') from 'VmHWM:\\s*(\\d+)')::bigint"
    before = db.value(peak)
    db.run("update page set body = repeat('x', 2000000) || id, source_version = 2")
    assert db.value("select sum(length(new_value ->> 'body')) from freshness.change_log") > 120_000_000
    assert db.value(peak) - before < 80_000 and stats(db)["updated"] == 60


@pytest.mark.parametrize("dry_run", [True, False])
def test_nor_do_those_of_a_staging_table(db, dry_run):
    db.run("""create table page (id int primary key, body text, source_version int, observed_at timestamptz,
                                 tombstoned bool);
              select freshness.guard('page');
              insert into page select g, repeat('x', 2000000), 1 from generate_series(1, 120) g;
              create table staging as select id, repeat('y', 2000000) as body, 1 as source_version from page""")
    loader = db.connect()
    peak = "select substring(pg_read_file('/proc/self/status') from 'VmHWM:\\s*(\\d+)')::bigint"
    before = loader.value(peak)
    promote = "select count from freshness.promote_snapshot('page', 'staging', now(), dry_run => %s)"
    assert loader.value(promote, dry_run) == 120 and loader.value(peak) - before < 160_000
