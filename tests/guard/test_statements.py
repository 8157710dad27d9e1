"""Each statement answers its client as it would with no guard, or fails."""

import pytest

from tests.guard.offers import delete, dumps, ingest, put, state, stats, t

COLUMNS = "offer (supplier, sku, price, source_version, observed_at)"
CONFLICT = "on conflict (supplier, sku) do update set price = excluded.price, source_version = excluded.source_version"


def rows(*versions, time="now()"):
    return ", ".join(f"('a', '{sku}', 7, {version}, {time})" for sku, version in versions)


@pytest.mark.parametrize("wrap", ["{}", "with back as ({}) table back"])
@pytest.mark.parametrize("new_connection", [False, True])
def test_returning_has_a_row_for_each_row_offered(offers, wrap, new_connection):
    ingest(offers, put(5, sku="late"), put(5, 7, sku="same"), put(1, sku="dead"), delete(5, sku="dead"))
    ingest(offers, delete(5, sku="rowless"))
    offered = rows(("late", 4), ("same", 5), ("dead", 4), ("rowless", 4), ("new", 1))
    sql = f"insert into {COLUMNS} values {offered} {CONFLICT} returning sku, source_version, tombstoned"
    assert (offers.connect() if new_connection else offers).rows(wrap.format(sql)) == [
        ("late", 5, False),
        ("same", 5, False),
        ("dead", 5, True),
        ("rowless", 5, True),
        ("new", 1, False),
    ]
    assert stats(offers) == {"inserted": 4, "deleted": 2, "stale": 3, "duplicate": 1}
    assert ingest(offers, put(4, sku="rowless"), put(6, sku="rowless")) == ["stale", "revived"]


@pytest.mark.parametrize("new_connection", [False, True])
def test_a_function_gets_its_row_too(offers, new_connection):
    ingest(offers, put(5))
    (offers.connect() if new_connection else offers).run(f"""do $$ declare kept int; begin
        insert into {COLUMNS} values {rows(("k", 4))} {CONFLICT} returning price into strict kept;
        assert kept = 100; end $$""")


def test_a_write_from_the_future_returns_the_stored_row_or_fails(offers):
    ingest(offers, put(5))
    sql = f"insert into {COLUMNS} values {{}} {CONFLICT}, observed_at = excluded.observed_at returning price"
    assert offers.column(sql.format(rows(("k", 6), time="'2141-01-01'"))) == [100]
    assert "future" in offers.fails("23R02", sql.format(rows(("new", 6), time="'2141-01-01'"))).message_primary


def test_an_insert_of_a_tombstoned_key_keeps_what_refers_to_it(db):
    db.run("""create table orders (id serial primary key, ext text not null unique, total int, note text,
                v int not null, observed_at timestamptz not null default now(), deleted_at timestamptz);
              create table line (order_id int references orders on delete cascade);
              select freshness.guard('orders', 'v', key => '{ext}', tombstone => 'deleted_at', local => '{note}');
              insert into orders (ext, total, note, v) values ('a', 1, 'mine', 1), ('b', 1, 'mine', 5);
              insert into line values (1), (2); delete from orders""")
    back = db.rows("""insert into orders (ext, total, v) values ('a', 2, 2), ('b', 2, 2), ('c', 2, 2)
                      returning id, total, note, deleted_at is null""")
    assert back == [(1, 2, "mine", True), (2, 1, "mine", False), (5, 2, None, True)]
    assert db.value("select count(*) from line join orders on id = order_id") == 2
    db.fails("23505", "insert into orders (ext, total, v) values ('a', 3, 3)")
    db.psql("copy orders (ext, total, note, v) from stdin csv;\nb,9,theirs,6\n\\.\n")
    assert db.row("select id, total, note, deleted_at from orders where ext = 'b'") == (2, 9, "theirs", None)


def test_a_revival_that_is_skipped_cannot_lose_the_tombstone(offers):
    offers.run("create unique index on offer (price) where not tombstoned")
    ingest(offers, put(1, 7, sku="other"), put(1), delete(2))
    insert = f"insert into {COLUMNS} values {rows(('k', 3))} on conflict {{}} do nothing"
    assert offers.run(insert.format("")) == 0
    offers.fails("23505", insert.format("(supplier, sku)"))
    offers.fails("23R02", insert.format("(price) where not tombstoned"))
    assert state(offers)[:2] == (2, None)
    ingest(offers, delete(2, sku="other"))
    assert offers.run(insert.format("")) == 1
    assert state(offers)[:2] == (3, 7) and stats(offers) == {"inserted": 2, "deleted": 2, "revived": 1}


def test_an_insert_cannot_take_a_tombstone_that_policies_hide(offers):
    tenant = offers.connect("tenant")
    offers.run("""grant all on offer to tenant; alter table offer enable row level security;
                  create policy own on offer using (note = 'tenant')""")
    ingest(offers, put(1), delete(2))
    tenant.fails("23505", "insert into offer values ('a', 'k', 1, 1, 'tenant', 3, null, now())")


def test_what_an_upsert_leaves_out_of_set_is_as_it_offered_it(offers):
    ingest(offers, put(1), put(1, sku="old"), put(1, sku="back"), delete(2, sku="back"))
    sql = f"""insert into offer (supplier, sku, price, units, source_version, observed_at, valid_until, tombstoned)
              values ('a', 'k', 1, 1, 3, now(), null, true), ('a', 'old', 1, 1, 3, %s, %s, false),
                     ('a', 'back', 1, 9, 3, now(), null, false) {CONFLICT}"""
    offers.run(sql, t(5), t(6))
    assert state(offers)[:2] == (3, None)
    assert offers.row("select observed_at, valid_until from offer where sku = 'old'") == (t(5), t(6))
    assert offers.row("select units, tombstoned from offer where sku = 'back'") == (9, False)


@pytest.mark.parametrize("arguments", ["polled => true", "'observed_at', local => '{source_version}'"])
def test_a_polled_write_with_no_time_is_a_look_made_now(db, arguments):
    db.run(f"""create table page (id int primary key, body text, source_version int default 1,
                 observed_at timestamptz not null, tombstoned boolean);
               select freshness.guard('page', {arguments});
               insert into page values (1, 'a', 1, now() - interval '3 days'),
                                       (2, 'a', 1, now() - interval '3 days')""")
    db.run("""insert into page (id, body) values (1, 'a'), (2, 'b'), (3, 'c')
              on conflict (id) do update set body = excluded.body, source_version = excluded.source_version""")
    assert db.column("select body || freshness.label_row(p) from page p order by 1") == [f"{b}just now" for b in "abc"]


MERGE = """merge into offer using (select %s as op, %s as p, %s as v) s on sku = 'k'
           when matched and op = 'delete' then update set tombstoned = true, source_version = v
           when matched and op = 'note' then update set note = 'seen'
           when matched then update set price = p, source_version = v"""


def test_merge_tells_its_actions_apart_or_is_refused(offers):
    ingest(offers, put(1))
    for action, after in (("note", 0, 0), (1, 100)), (("delete", 0, 2), (2, None)), (("put", 30, 3), (3, 30)):
        assert offers.run(MERGE, *action) == 1 and state(offers)[:2] == after
    offers.run(MERGE, "delete", 0, 4)
    assert "tombstoned" in offers.fails("23R02", MERGE, "put", 30, 5).message_primary


def test_a_guard_says_what_it_took_each_column_for(db):
    db.run("""create table t (id serial primary key, ext text not null unique, price int, note text, v int not null,
                observed_at timestamptz, tombstoned boolean)""")
    db.run("select freshness.guard('t', 'v', key => '{ext}', local => '{note}')")
    assert db.notices == [
        'guarding "t"; key: ext; bookkeeping: version v, observed_at, tombstone tombstoned; '
        "feed columns: price; local columns: id, note"
    ]
    db.fails("42703", "select freshness.guard('t', 'v', local => '{nope}')")
    db.fails("22023", "select freshness.guard('t', 'v', local => '{v}')")


@pytest.mark.parametrize("index", ["create unique index on offer (price) where not tombstoned",
                                   "alter table offer add exclude (price with =) where (not tombstoned)"])  # fmt: skip
def test_a_batch_that_is_valid_in_its_own_order_succeeds(offers, index):
    offers.run(index)
    keys = range(1, 1300)
    ingest(offers, *[put(1, n, sku=f"{n:04}") for n in keys])
    moves = [put(2, n + 1, sku=f"{n:04}") for n in reversed(keys)]
    assert ingest(offers, *moves, delete(3, sku="0001"), put(1, 2, sku="0000"), put(2, 1, sku="0001"))[-4:] == [
        "updated",
        "deleted",
        "inserted",
        "stale",
    ]
    assert stats(offers) == {"inserted": 1300, "updated": 1299, "deleted": 1, "stale": 1}
    error = offers.fails("23505" if "unique" in index else "23P01", "select freshness.ingest('offer', %s)",
                         dumps([put(5, 0, sku="z"), put(5, 0, sku="y")]))  # fmt: skip
    assert error.message_primary.startswith("row 2")


def test_a_snapshot_frees_a_unique_value_before_it_is_taken(offers):
    offers.run("create unique index on offer (price) where not tombstoned")
    ingest(offers, put(1, sku="z"), at=1)
    offers.run("create temp table staging as select 'b' as sku, 100 as price, 1 as units, 1 as source_version")
    promoted = offers.rows("select * from freshness.promote_snapshot('offer', 'staging', now(), 'a')")
    assert dict(promoted) == {"inserted": 1, "deleted": 1}


def test_a_child_may_sort_before_its_parent(db):
    db.run("""create table node (id int primary key, parent int references node, v int, observed_at timestamptz);
              select freshness.guard('node', 'v', tombstone => '');
              create temp table staging as select n as id, nullif(n + 1, 2001) as parent, 1 as v
              from generate_series(2000, 1, -1) n""")
    assert db.rows("select * from freshness.ingest_table('node', 'staging')") == [("inserted", 2000)]


IGNORING_CASE = {
    "collation": """create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        create unique index on offer (supplier, sku collate blind)""",
    "operator class": """create function cmp(a text, b text) returns int immutable return bttextcmp(lower(a), lower(b));
        create function eq(a text, b text) returns bool immutable return lower(a) = lower(b);
        create operator === (leftarg = text, rightarg = text, function = eq);
        create operator class blind for type text using btree as operator 3 ===, function 1 cmp;
        create unique index on offer (supplier, sku blind)""",
}


@pytest.mark.parametrize("by", IGNORING_CASE)
def test_a_looser_unique_index_does_not_let_one_key_write_another(offers, by):
    if by == "collation" and not offers.rows("select from pg_collation where collprovider = 'i' and oid > 1000"):
        pytest.skip("a server built without ICU has no such collation")
    offers.run(IGNORING_CASE[by])
    ingest(offers, put(1))
    offers.fails("23R02", "select freshness.ingest('offer', %s)", dumps(put(2, 7, sku="K")))
    offers.fails("23R02", f"insert into {COLUMNS} values {rows(('K', 2))} {CONFLICT}")
    assert state(offers)[:2] == (1, 100)
