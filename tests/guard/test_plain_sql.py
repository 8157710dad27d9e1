"""Plain SQL that looks like something it is not: a confirmation, a foreign key's action, or a repair."""

import pytest

from tests.guard.offers import GUARD, TABLE, confirm, delete, dumps, ingest, put, snapshot, state, stats, t


@pytest.fixture
def poller(db):
    db.run(f"{TABLE}; alter table offer drop source_version")
    db.run("select freshness.guard('offer', 'observed_at', 'supplier', '{\"price\": [\"price\"]}')")
    return db


@pytest.fixture
def writer(offers):
    role = f"writer_{offers.name}"
    offers.run(f"create role {role} login; grant all on offer to {role}; grant create on schema public to {role}")
    return offers.connect(role)


@pytest.mark.parametrize("assignment", ["source_as_of = null", "observed_at = observed_at - interval '1 minute'"])
def test_an_update_that_brings_no_news_does_not_restart_the_age(offers, assignment):
    ingest(offers, put(1, dated=10))
    assert offers.run(f"update offer set {assignment}") == 0
    assert state(offers) == (1, 100, t(10))


def test_a_row_that_was_never_observed_cannot_be_dated_in_the_future(offers):
    offers.run("alter table offer alter observed_at drop not null")
    offers.run("insert into offer values ('a', 'k', 100, 1, null, 1, now() + interval '15 hours')")
    assert confirm(offers, 1, at=20) == "confirmed"
    assert stats(offers)["clamped"] == 1


def test_a_pollers_confirmation_neither_revives_nor_unexpires(poller):
    ingest(poller, put(0, valid_until=t(15)), delete(0, sku="dead") | {"price": 1}, at=10)
    assert poller.run("update offer set observed_at = %s", t(20)) == 2
    assert poller.rows("select sku, observed_at, valid_until, tombstoned from offer order by 1") == [
        ("dead", t(10), None, True),
        ("k", t(20), t(15), False),
    ]


def test_a_pollers_late_304_does_not_confirm_a_newer_reading(poller):
    ingest(poller, put(0, 1), at=10)
    ingest(poller, put(0, 2), at=20)
    sql = "select outcome from freshness.confirm('offer', %s, %s)"
    assert poller.value(sql, dumps(put(0, observed_at=t(10))), t(30)) == "mismatch"
    assert poller.value(sql, dumps(put(0, observed_at=t(20))), t(40)) == "confirmed"
    assert poller.value("select observed_at from offer") == t(40)


def test_times_that_are_not_null_stop_no_confirmation_or_delete(offers):
    offers.run("alter table offer alter source_as_of set not null, alter valid_until set not null")
    offers.run("alter table offer alter price drop not null")
    ingest(offers, *(put(1, dated=10, sku=sku, valid_until=t(99)) for sku in ("k", "by_sql", "lacked", "by_feed")))
    assert confirm(offers, 1, at=20) == "confirmed"
    assert offers.row("select source_as_of, valid_until from offer where sku = 'k'") == (t(20), t(99))
    offers.run("delete from offer where sku = 'by_sql'")
    assert ingest(offers, delete(1, sku="by_feed"), delete(1, sku="unseen"), at=30) == ["deleted", "deleted"]
    assert ingest(offers, delete(1, sku="by_feed"), at=40) == ["duplicate"]
    offers.run("update offer set tombstoned = true, source_version = 2 where sku = 'k'")
    assert snapshot(offers, [], as_of=50) == {"deleted": 1}
    assert offers.column("select tombstoned from offer") == [True] * 5


@pytest.mark.parametrize("as_owner", [False, True])
def test_a_trigger_under_a_cascade_is_no_foreign_key_action(offers, writer, as_owner):
    ingest(offers, put(5), put(5, sku="deleted"))
    (offers if as_owner else writer).run("""
        create table parent (id int primary key); create table child (id int references parent on delete cascade);
        create function echo() returns trigger language plpgsql as $$ begin
          update offer set source_version = 1, price = 0; delete from offer where sku = 'deleted'; return old; end $$;
        create trigger echo before delete on child for each row execute function echo();
        insert into parent values (1); insert into child values (1); delete from parent""")
    assert [state(offers, sku)[:2] for sku in ("k", "deleted")] == [(5, 100), (5, None)]


def test_the_owners_trigger_under_a_cascade_leaves_a_tombstone(offers):
    offers.run("""
        create table supplier (id text primary key) partition by list (id);
        create table a partition of supplier for values in ('a'); create table rest partition of supplier default;
        insert into supplier values ('a'), ('b');
        alter table offer add foreign key (supplier) references supplier on delete cascade,
                          add maker text references supplier;
        create table contact (supplier text references supplier on delete cascade); insert into contact values ('b');
        create function echo() returns trigger language plpgsql as $$ begin
          delete from offer where supplier = 'a'; return old; end $$;
        create trigger echo before delete on contact for each row execute function echo()""")
    ingest(offers, put(5), put(5, supplier="b"))
    offers.run("delete from supplier where id = 'b'")
    assert offers.rows("select supplier, tombstoned from offer") == [("a", True)]


@pytest.mark.parametrize("security", ["no force", "force"])
def test_a_cascade_under_a_delete_leaves_no_orphans(offers, security):
    offers.run(f"""
        alter table offer {security} row level security;
        create table shelf (sku text primary key); insert into shelf values ('k');
        create table stock (sku text primary key references shelf on delete cascade, source_version int,
                            observed_at timestamptz, tombstoned bool);
        select freshness.guard('stock'); insert into stock values ('k', 1);
        create function unshelve() returns trigger language plpgsql as 'begin delete from shelf; return null; end';
        create trigger unshelve after update on offer for each row execute function unshelve()""")
    ingest(offers, put(1))
    offers.run("delete from offer")
    assert state(offers)[:2] == (1, None)
    assert offers.rows("select * from stock") == []


def test_foreign_key_actions_reach_partitions(db):
    db.run(f"""create table supplier (id text primary key); insert into supplier values ('a');
               {TABLE} partition by list (supplier);
               create table a partition of offer for values in ('a'); create table rest partition of offer default;
               alter table offer add foreign key (supplier) references supplier on delete cascade on update cascade;
               {GUARD}""")
    ingest(db, put(1))
    db.run("insert into supplier values ('z'); update supplier set id = translate(id, 'az', 'ba')")
    assert db.rows("select supplier, tombstoned from offer") == [("b", False)]
    db.run("delete from supplier")
    assert state(db) is None


def test_the_owners_function_does_not_lend_its_caller_a_repair(offers, writer):
    offers.run(
        "create function feed() returns void security definer language sql as 'update offer set source_version = 1'"
    )
    ingest(offers, put(5))
    writer.run("set freshness.repair = 'not mine to do'")
    writer.fails("42501", "select feed()")
    assert state(offers)[0] == 5


def test_a_merge_whose_actions_assign_the_same_columns(offers):
    ingest(offers, put(1), delete(2), put(1, sku="live"))
    offers.run("""merge into offer o using (values ('k', false), ('live', true)) s (sku, dead) on o.sku = s.sku
                  when matched and dead then update set source_version = 3, tombstoned = true
                  when matched then update set source_version = 3, tombstoned = false, price = 5""")
    assert [state(offers, sku)[:2] for sku in ("k", "live")] == [(3, 5), (3, None)]


def test_a_failed_insert_does_not_show_the_stored_row(offers, writer):
    ingest(offers, put(1, price=4711))
    offers.run("update offer set note = 'private'; alter table offer add check (units > 0)")
    offers.run(f"revoke select on offer from writer_{offers.name}")
    error = writer.fails("23502", "insert into offer values ('a', 'k', null, 0, null, 9, null, now(), null, true)")
    assert "4711" not in error.message_detail and "private" not in error.message_detail
