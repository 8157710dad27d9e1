"""Statements that do not know of tombstones end as they would in a table that has none."""

import pytest

from tests.guard.offers import GUARD, TABLE, delete, ingest, put

COLUMNS = "(supplier, sku, price, units, source_version, observed_at)"
VALUES = "s.supplier, s.sku, s.price, 1, s.version, now()"
MERGE = "merge into offer t using feed s on (t.supplier, t.sku) = (s.supplier, s.sku)"
INSERT = f"when not matched then insert {COLUMNS} values ({VALUES})"
UPDATE = "update set price = s.price, source_version = s.version, observed_at = now()"
COPY = f"insert into offer {COLUMNS} select {VALUES} from feed s"
FILLS = [
    f"{MERGE} {INSERT}",
    f"{MERGE} when matched then do nothing {INSERT}",
    f"{MERGE} when matched and t.price <> s.price then {UPDATE} {INSERT}",
    f"{MERGE} when matched and t.price = s.price then do nothing when matched then {UPDATE} {INSERT}",
    f"{COPY} where not exists (select from offer t where t.sku = s.sku)",
    f"{COPY} where sku not in (select sku from offer)",
    f"{COPY} left join offer t using (supplier, sku) where t.price is null",
    f"with done as ({COPY} where sku not in (select sku from offer)) select",
    f"{COPY} where not exists (select * from offer t where t.sku = s.sku)",
    f"{COPY} left join (select * from offer) t using (supplier, sku) where t.price is null",
    f"with have as (table offer) {COPY} where sku not in (select sku from have order by 1) on conflict do nothing",
    f"{COPY} where (select count(*) from offer t where t.sku = s.sku) = 0",
    f"{COPY} left join offer t using (supplier, sku) where t is null returning *",
    f"{COPY} where sku not in (select sku from offer) and not exists (select * from offer t where t.sku = s.sku)",
    f"""merge into offer using (select * from feed where sku not in (select sku from offer)) s on false {INSERT}""",
    f"{COPY} full join offer t using (supplier, sku) where t.price is null",
    f"""with feed as (select * from feed where sku not in (select sku from offer)), done as ({COPY} returning 1)
        select count(*) from done""",
    f"{COPY} left join offer t using (supplier, sku) where t.sku is null order by s.sku limit 100",
    f"""insert into offer {COLUMNS} select supplier, sku, max(s.price), 1, max(s.version), now()
        from feed s left join offer t using (supplier, sku) where t.price is null group by 1, 2""",
    f"""{COPY} where not exists (select * from offer t where t.sku = s.sku) and to_jsonb(s) is not null
        returning to_jsonb(offer), tombstoned""",
    f"""create view fenced with (security_barrier) as select * from offer where supplier = 'a';
        {COPY} where sku not in (select sku from fenced)""",
    *(
        f"""with noted as (update offer t set note = 'seen' from feed s where s.sku = t.sku returning t.sku)
            {COPY} where sku not in (select sku from {known})"""
        for known in ("noted", "offer")
    ),
]


def live(db):
    return db.rows("select sku, source_version from offer where not tombstoned order by 1")


@pytest.fixture
def deleted(offers):
    """Key "back" was deleted and has come back. The feed's row for "late" is older than its delete."""
    ingest(
        offers, put(1, sku="live"), put(1, sku="back"), put(1, sku="late"), delete(2, sku="back"), delete(9, sku="late")
    )
    offers.run("""create table feed as select 'a' as supplier, sku, 100 as price, 3 as version
                  from unnest(array['live', 'back', 'late', 'new']) sku""")
    return offers


@pytest.mark.parametrize("fill", FILLS)
def test_filling_in_what_is_missing_revives_a_key(deleted, fill):
    deleted.run(fill)
    assert live(deleted) == [("back", 3), ("live", 1), ("new", 3)]


@pytest.mark.parametrize("wrap", ["{}", "do $$ begin {}; end $$"])
@pytest.mark.parametrize("fill", [FILLS[0], FILLS[2], FILLS[4], FILLS[8], FILLS[9], *FILLS[-2:]])
def test_the_statement_that_loads_the_library_fails_instead(deleted, fill, wrap):
    other = deleted.connect()
    assert "tombstoned" in other.fails("23R02", wrap.format(fill)).message_hint
    other.run(wrap.format(fill))
    assert live(deleted) == [("back", 3), ("live", 1), ("new", 3)]


def test_it_goes_through_where_no_tombstone_can_mislead_it(deleted):
    deleted.connect().run(f"{MERGE} when matched and s.version > t.source_version then {UPDATE} {INSERT}")
    assert live(deleted) == [("back", 3), ("live", 3), ("new", 3)]
    deleted.run("select freshness.purge_tombstones('offer', '0')")
    deleted.connect().run(FILLS[0])


@pytest.mark.parametrize(
    ("condition", "rest"),
    [
        ("true", "insert into feed (sku) table noted"),
        ("not tombstoned", f"{COPY} where sku not in (table noted)"),
        ("sku = 'live'", f"{COPY} where sku not in (table noted)"),
    ],
)
def test_a_first_edit_goes_through_where_no_tombstone_keeps_a_key_out(deleted, condition, rest):
    deleted.connect().run(f"with noted as (update offer set note = 'seen' where {condition} returning sku) {rest}")
    assert deleted.value("select note from offer where sku = 'live'") == "seen"
    assert live(deleted) == ([("back", 3), ("live", 1), ("new", 3)] if COPY in rest else [("live", 1)])


def test_a_merge_by_version_puts_back_what_a_bare_delete_took(deleted):
    deleted.run("delete from offer where sku = 'live'; update feed set version = 1")
    deleted.run(f"{MERGE} when matched and s.version > t.source_version then {UPDATE} {INSERT}")
    assert live(deleted) == [("live", 1), ("new", 1)]


@pytest.mark.parametrize(
    "fill",
    [
        f"{MERGE} when matched and t.tombstoned then do nothing {INSERT}",
        f"{COPY} left join (select *, tombstoned as gone from offer) t using (supplier, sku) where gone is null",
        f"{COPY} where (select tombstoned from offer t where t.sku = s.sku) is null",
        f"{COPY} where not exists (select * from offer t where t.sku = s.sku and (tombstoned or price = 100))",
    ],
)
@pytest.mark.parametrize("new_connection", [False, True])
def test_a_statement_that_reads_the_tombstone_is_left_alone(deleted, fill, new_connection):
    (deleted.connect() if new_connection else deleted).run(fill)
    assert live(deleted) == [("live", 1), ("new", 3)]


@pytest.mark.parametrize(
    "highest",
    [
        "select max(source_version) from offer",
        "select max(source_version) from (select * from offer) o",
        "with o as (table offer) select source_version from o order by 1 desc limit 1",
        "select distinct max(source_version) over () from offer",
    ],
)
def test_the_highest_version_may_be_a_tombstones(deleted, highest):
    deleted.run(f"{COPY} where s.version > ({highest})")
    assert live(deleted) == [("live", 1)]


def test_an_update_finds_the_highest_version_too(deleted):
    deleted.run("update offer set source_version = (select max(source_version) + 1 from offer) where sku = 'live'")
    assert live(deleted) == [("live", 10)]


@pytest.mark.parametrize(
    "count",
    [
        "select count(*) from (select tombstoned from offer group by tombstoned) o",
        "select count(*) from (select sku, tombstoned from offer except select 'live', false) o",
        "select count(*) from (select * from offer) o where to_jsonb(o) ->> 'tombstoned' = 'true'",
    ],
)
def test_to_group_or_compare_by_the_tombstone_is_to_read_it(deleted, count):
    assert (
        deleted.value(f"insert into offer {COLUMNS} values ('a', 'new', ({count}), 1, 1, now()) returning price") == 2
    )


def test_a_cte_that_the_write_does_not_read_is_left_alone(deleted):
    assert deleted.value(f"with o as (table offer), done as ({COPY} where sku = 'new') select count(*) from o") == 3


@pytest.mark.parametrize("hidden", ["secret", "fenced"])
def test_a_policy_or_a_barrier_that_goes_by_a_tombstone_hides_as_much_from_a_write(deleted, hidden):
    alice, shown = deleted.connect("alice"), "sku not in (select sku from offer)"
    deleted.run(f"""create table secret as table feed; alter table secret enable row level security;
                    create policy unlisted on secret using ({shown});
                    create view fenced with (security_barrier) as select * from feed where {shown};
                    grant all on offer, secret, fenced to alice""")
    alice.run("update offer set note = 'the library is loaded'")
    copy = COPY.replace("feed", hidden).replace("s.sku", "s.sku || '2'")
    assert alice.column(f"{copy} returning sku") == ["new2"]


def test_an_update_and_an_insert_in_one_statement_revive_a_key_once(deleted):
    deleted.run(f"""with changed as (update offer t set price = s.price, source_version = s.version from feed s
                                     where t.sku = s.sku and t.source_version < s.version)
                    {COPY} where not exists (select from offer t where t.sku = s.sku)""")
    assert live(deleted) == [("back", 3), ("live", 3), ("new", 3)]


@pytest.mark.parametrize(
    ("rest", "revives"),
    [
        ("", False),
        ("where supplier = 'a'", False),
        ("where sku like '%a%' or sku > 'k' returning *", False),
        ("from (select distinct supplier, price from feed) s where s.price = t.price", False),
        ("where sku = 'back' or sku = 'live'", True),
        ("where supplier = 'a' and sku in ('back', 'live')", True),
        ("from feed s where (s.supplier, s.sku) = (t.supplier, t.sku)", True),
        ("where sku in (select sku from feed)", True),
        (", tombstoned = false", True),
        ("where sku in (select sku from offer where sku <> 'late' order by 1 limit 9)", False),
        ("where ctid in (select ctid from offer)", False),
        ("from offer o where o.sku = t.sku", False),
        (", tombstoned = false where sku in (select sku from offer)", True),
        ("from (select sku, max(source_version) from offer group by 1) o where o.sku = t.sku", False),
        ("where sku in ((select min(sku) from offer), 'live')", False),
        ("from offer o where o.sku = t.sku returning to_jsonb(o), t", False),
    ],
)
@pytest.mark.parametrize("off", ["hashjoin = off; set enable_mergejoin", "nestloop = off; set enable_indexscan"])
def test_an_update_revives_only_the_keys_that_it_names(deleted, rest, revives, off):
    deleted.run(f"set enable_{off} = off; update offer t set price = 5, source_version = 5 {rest}")
    assert live(deleted) == [("back", 5)] * revives + [("live", 5)]


@pytest.mark.parametrize(
    "sweep",
    [
        "delete from offer where observed_at < now() returning observed_at",
        "update offer set tombstoned = true where observed_at < now() returning *",
        "update offer t set tombstoned = true from clock_timestamp() began where observed_at < began returning t",
    ],
)
def test_a_sweep_by_observed_at_is_refused_whatever_it_returns(deleted, sweep):
    ingest(deleted, put(1, sku="live"))
    deleted.fails("23R02", sweep)
    assert deleted.run("update offer set tombstoned = true where sku = 'live' returning *") == 1


BUMP = "update offer set source_version = 5"
BUMPS_BY_ITSELF = [
    f"{BUMP} where sku in (select sku from offer order by sku limit 2 for update skip locked)",
    *(
        f"merge into offer t using {source} on t.sku = s.sku when matched then update set source_version = 5"
        for source in ("offer s", "(table offer) s", "feed s join offer o using (sku)")
    ),
]


@pytest.mark.parametrize(
    "bump",
    [
        *BUMPS_BY_ITSELF,
        "merge into offer t using (select) s on supplier = 'a' when matched then update set source_version = 5",
        f"with bumped as ({BUMP}) {COPY} where false",
    ],
)
def test_other_ways_to_update_every_row_pass_tombstones_over(deleted, bump):
    deleted.run(bump)
    assert live(deleted) == [("live", 5)]


@pytest.mark.parametrize("bump", BUMPS_BY_ITSELF)
def test_an_update_that_loads_the_library_fails_where_it_may_be_misled(deleted, bump):
    other = deleted.connect()
    assert "tombstoned" in other.fails("23R02", bump).message_hint
    other.run(bump)
    assert live(deleted) == [("live", 5)]
    deleted.connect().run(f"{BUMP} where sku in (select sku from feed)")
    assert live(deleted) == [("back", 5), ("live", 5)]


def test_two_updates_in_one_statement_do_not_revive_unasked(deleted):
    assert deleted.fails("23R02", f"with bumped as ({BUMP}) update offer set note = 'x' where false").message_hint


@pytest.mark.parametrize(("written", "read"), [("offer", "part"), ("part", "offer")])
def test_a_partition_and_its_parent_are_one_table(db, written, read):
    db.run(f"{TABLE} partition by list (supplier); create table part partition of offer default; {GUARD}")
    ingest(db, put(1, sku="live"), put(1, sku="back"), delete(2, sku="back"))
    bump = f"update {written} set source_version = 5 where sku in (select sku from {read})"
    fill = f"""insert into {written} {COLUMNS} select 'a', 'back', 1, 1, 3, now()
               where not exists (select from {read} where sku = 'back')"""
    for statement in bump, fill:
        db.connect().fails("23R02", statement)
        db.run(statement)
    assert live(db) == [("back", 3), ("live", 5)]


def test_a_local_edit_reaches_the_tombstones_that_its_subquery_finds(deleted):
    assert deleted.run("update offer set note = 'erased' where sku in (select sku from offer)") == 3


@pytest.mark.parametrize("condition", ["", "where not tombstoned"])
def test_a_view_of_every_column_is_written_as_the_table_is(deleted, condition):
    deleted.run(f"create view shown as select * from offer {condition}")
    deleted.run("update shown set price = 5, source_version = 2 where supplier = 'a'")
    assert live(deleted) == [("live", 2)]
    for _ in range(2):
        deleted.run(f"""{COPY.replace("offer", "shown")} on conflict (supplier, sku)
                        do update set price = excluded.price, source_version = excluded.source_version""")
    deleted.run("delete from shown where sku = 'new'")
    assert live(deleted) == [("back", 3), ("live", 3)]
    deleted.fails("23R02", "delete from shown where observed_at < now()")
