"""guard_commitment. Its races are in commitment.spec."""

import json

import pytest

SCHEMA = """
    create table offer (
        supplier text, sku text, units int, source_version bigint not null default 1, source_as_of timestamptz,
        observed_at timestamptz not null, valid_until timestamptz, tombstoned boolean not null default false,
        primary key (supplier, sku));
    insert into offer (supplier, sku, observed_at, source_as_of, valid_until, tombstoned) values
        ('acme', 'fresh', now(), null, null, false), ('acme', 'also', now(), null, null, false),
        ('acme', 'stale', now(), now() - interval '10 min', null, false),
        ('acme', 'expired', now(), null, now(), false), ('acme', 'gone', now(), null, null, true),
        ('acme', 'ahead', now() + interval '1 h', null, null, false);
    select freshness.guard('offer');
    create table booking (id serial primary key, item varchar(20), seller text default 'acme', note text,
                          constraint points foreign key (seller, item) references offer);
    select freshness.guard_commitment('booking', 'offer', 'availability', 'reservation')"""
BOOK = "insert into booking (item) values (%s)"


@pytest.fixture
def db(db):
    db.run(SCHEMA)
    return db


def checks(db):
    return db.column(
        "select pg_get_triggerdef(oid) from pg_trigger where tgfoid = 'freshness.check_commitment'::regproc"
    )


def test_only_an_offer_that_is_served_can_be_booked(db):
    db.run(BOOK, "fresh")
    for sku, reason in {
        "stale": "over-budget",
        "expired": "expired",
        "gone": "tombstoned",
        "ahead": "clock-skew",
    }.items():
        assert json.loads(db.fails("23R01", BOOK, sku).message_detail)["reason"] == reason
        db.fails("23R01", "update booking set item = %s", sku)
    db.run("update booking set item = 'also'")
    assert db.column("select item from booking") == ["also"]


def test_a_never_seen_offer_cannot_be_booked(db):
    db.fails("23R01", BOOK, "unheard of")
    db.run("alter table booking alter constraint points deferrable initially deferred")
    assert json.loads(db.fails("23R01", BOOK, "unheard of").message_detail)["reason"] == "never-observed"


def test_the_error_lets_an_application_revalidate_and_retry(db):
    error = db.fails("23R01", BOOK, "stale")
    assert "over-budget (age 10 minutes " in error.message_primary
    assert error.message_primary.endswith("budget 1 minute 55 seconds)")
    detail = json.loads(error.message_detail)
    assert 600 < detail.pop("ageSeconds") < 700
    assert detail == {
        "fieldClass": "availability",
        "decision": "reservation",
        "budgetSeconds": pytest.approx(114.468, abs=1e-3),
        "reason": "over-budget",
        "key": {"supplier": "acme", "sku": "stale"},
    }
    db.run("select freshness.confirm('offer', %s)", json.dumps([detail["key"] | {"source_version": 1}]))
    db.run(BOOK, "stale")


def test_the_error_gives_a_short_budget_in_fractions(db):
    db.run("select freshness.set_budget('availability', 'reservation', '12 ms')")
    assert db.fails("23R01", BOOK, "stale").message_primary.endswith("budget 0.012 seconds)")


def test_a_booking_outlives_its_offer_and_may_have_none(db):
    db.run(BOOK, "fresh")
    db.run(BOOK, None)
    db.run("delete from offer where sku = 'fresh'")
    assert db.run("update booking set note = 'paid', item = item, seller = seller") == 2
    db.fails("23R01", "update booking set item = 'fresh'")


def test_the_wall_clock_counts_not_the_transactions_or_the_statements(db):
    db.run("select freshness.set_budget('availability', 'reservation', '50 ms')")
    db.fails(
        "23R01",
        """do $$ begin
               insert into offer (supplier, sku, observed_at) values ('acme', 'new', statement_timestamp());
               perform pg_sleep(0.06);
               insert into booking (item) values ('new');
           end $$""",
    )


def test_an_old_snapshot_does_not_keep_an_old_policy(db):
    late = db.connect()
    late.run("begin isolation level repeatable read; select 1")
    db.run("select freshness.set_budget('availability', 'reservation', '0')")
    late.fails("23R01", BOOK, "fresh")


def test_no_way_of_writing_gets_round_it(db):
    db.run(BOOK, "fresh")
    db.fails(
        "23R01",
        "insert into booking (id, item) values (1, 'stale') on conflict (id) do update set item = excluded.item",
    )
    db.fails(
        "23R01", "merge into booking using (select) s on false when not matched then insert (item) values ('stale')"
    )
    with pytest.raises(AssertionError, match="cannot commit"):
        db.psql("copy booking (item) from stdin;\nstale\n\\.\n")
    db.run("""create function divert() returns trigger language plpgsql as
                  $$ begin new.item := 'stale'; return new; end $$;
              create trigger zz before insert or update on booking for each row execute function divert()""")
    db.fails("23R01", BOOK, "fresh")
    db.fails("23R01", "update booking set note = 'x'")


def test_a_retry_of_a_booking_already_made_is_harmless(db):
    db.run(BOOK, "fresh")
    db.run("delete from offer where sku = 'fresh'")
    assert db.run("insert into booking (id, item) values (1, 'fresh') on conflict do nothing") == 0


def test_every_foreign_key_and_every_class_is_checked(db):
    db.run("alter table booking add spare text, add foreign key (seller, spare) references offer")
    db.fails("23R01", "insert into booking (item, spare) values ('fresh', 'stale')")
    db.run("select freshness.guard_commitment('booking', 'offer', 'Availability', 'listing')")
    db.run(BOOK, "stale")
    db.run(
        """select freshness.set_budget('price', 'quote', '5 min'),
                  freshness.guard_commitment('booking', 'offer', 'price', 'quote')"""
    )
    assert json.loads(db.fails("23R01", BOOK, "stale").message_detail)["fieldClass"] == "price"
    assert len(checks(db)) == 2


def test_it_is_idempotent_and_unguard_removes_it(db):
    before = checks(db)
    db.run("alter table booking disable trigger user")
    for _ in range(2):
        db.run("select freshness.guard_commitment('booking', 'offer', 'AVAILABILITY', 'Reservation')")
    assert checks(db) == before
    db.fails("23R01", BOOK, "stale")
    db.run("select freshness.unguard('booking')")
    assert checks(db) == []
    db.run(BOOK, "stale")


def test_it_follows_renames_and_a_restore(db, empty_db):
    db.run("""create schema "a b"; alter table offer set schema "a b"; alter table "a b".offer rename to "Of""fer";
              alter table booking rename seller to "sel ler"; alter table booking rename constraint points to refers""")
    empty_db.psql(db.cluster.tool("pg_dump", "-d", db.dsn))
    for copy in (db, empty_db):
        copy.run(BOOK, "fresh")
        copy.fails("23R01", BOOK, "stale")


def test_it_fails_closed(db):
    db.run("select freshness.drop_decision('reservation')")
    db.fails("22023", BOOK, "fresh")
    db.run("alter table booking drop constraint points")
    db.fails("55000", BOOK, "fresh")


def test_partitions_on_both_sides(db):
    db.run("""
        create table stock (id bigint primary key, units int, seen timestamptz not null) partition by hash (id);
        create table stock_0 partition of stock for values with (modulus 2, remainder 0);
        create table stock_1 partition of stock for values with (modulus 2, remainder 1);
        select freshness.guard('stock', version => 'seen', observed_at => 'seen', tombstone => '');
        insert into stock values (1, 4, now()), (2, 4, now() - interval '1 h');
        create table hold (region int, id int references stock) partition by list (region);
        select freshness.guard_commitment('hold', 'stock', 'availability', 'reservation');
        create table hold_1 (id int, region int);
        alter table hold attach partition hold_1 for values in (1)""")
    for table in ("hold", "hold_1"):
        db.run(f"insert into {table} (region, id) values (1, 1)")
        db.fails("23R01", f"insert into {table} (region, id) values (1, 2)")


def test_a_clerk_needs_no_right_on_offers_and_learns_only_what_it_may_read(db):
    clerk = db.connect("clerk")
    db.run("grant insert on booking to clerk; grant usage on booking_id_seq to clerk")
    clerk.run(BOOK, "fresh")

    def told(sku):
        error = clerk.fails("23R01", BOOK, sku)
        assert ("age" in error.message_primary) == ("ageSeconds" in error.message_detail)
        return "ageSeconds" in error.message_detail

    assert not told("stale")
    db.run("grant select on offer to clerk")
    assert told("stale")
    db.run("alter table offer enable row level security; create policy some_rows on offer using (sku = 'gone')")
    assert (told("stale"), told("gone")) == (False, True)
    clerk.run(BOOK, "fresh")
    clerk.fails("42501", "select freshness.guard_commitment('booking', 'offer', 'availability', 'listing')")


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ("null, 'offer', 'price', 'quote'", "22004"),
        ("'booking', 'offer', 'price', null", "22004"),
        ("'booking', 'offer', 'prize', 'quote'", "22023"),
        ("'offer', 'booking', 'price', 'quote'", "55000"),
        ("'offer', 'offer', 'price', 'quote'", "42P16"),
        ("0, 'offer', 'price', 'quote'", "42P16"),
    ],
)
def test_bad_arguments(db, arguments, sqlstate):
    assert db.fails(sqlstate, f"select freshness.guard_commitment({arguments})").message_hint


def test_the_trigger_checks_how_it_was_fired(db):
    db.run(
        """create trigger wrong before insert on booking
           for each row execute function freshness.check_commitment('a', 'b')"""
    )
    db.fails("39P01", BOOK, "fresh")


def test_names_are_folded_as_the_policy_folds_them(db):
    db.run("select freshness.unguard('booking'), freshness.set_field_class('öl', '1 h')")
    for field_class, decision in ("ÖL", "reservation"), ("öl", "quote"):
        db.run("select freshness.guard_commitment('booking', 'offer', %s, %s)", field_class, decision)
    assert [check.endswith("('öl', 'quote')") for check in checks(db)] == [True]


def test_a_transaction_may_withdraw_what_it_has_just_booked(db):
    db.run("insert into booking (item) values ('fresh'); delete from offer where sku = 'fresh'")
    assert db.column("select item from booking") == ["fresh"]


def test_a_write_that_expires_the_offer_before_the_commit_stops_it(db):
    db.run("begin; insert into booking (item) values ('fresh'), ('also')")
    db.connect().run("update offer set source_version = 2, observed_at = now(), valid_until = now() where sku = 'also'")
    detail = json.loads(db.fails("23R01", "commit").message_detail)
    assert (detail["reason"], detail["key"]) == ("expired", {"supplier": "acme", "sku": "also"})


@pytest.mark.parametrize(
    ("kind", "key"),
    [("char(9)", "'a'"), ("numeric", "1.50"), ("timestamp", "'2026-03-01 10:00:00.5'"), ("bytea", r"'\x00ff'")],
)
def test_the_commit_finds_its_offer_whatever_the_key(db, kind, key):
    db.run(f"""
        create table odd (k {kind} primary key, observed_at timestamptz not null, tombstoned boolean not null);
        select freshness.guard('odd', version => 'observed_at'); insert into odd values ({key}, now(), false);
        create table hold (k {kind} references odd);
        select freshness.guard_commitment('hold', 'odd', 'price', 'quote')""")
    db.run(f"begin; insert into hold values ({key})")
    db.connect().run("update odd set tombstoned = true, observed_at = now()")
    db.fails("23R01", "commit")


def test_orders_and_batches_do_not_deadlock(db, tmp_path):
    db.run("insert into offer (supplier, sku, observed_at) select 'acme', n, now() from generate_series(1, 12) n")
    db.run("create sequence version start 2")
    line = "insert into booking (item) values ((1 + floor(random() * 12))::text);\n"
    (tmp_path / "order").write_text(f"begin;\n{line * 4}commit;\n")
    (tmp_path / "batch").write_text("""
        select freshness.ingest('offer', jsonb_agg(jsonb_build_object(
            'supplier', 'acme', 'sku', n::text, 'units', n, 'source_version', version)))
        from generate_series(1, 12) n, nextval('version') version;""")
    scripts = ["-f", f"{tmp_path}/order@3", "-f", f"{tmp_path}/batch"]
    assert "failed transactions: 0 " in db.cluster.tool("pgbench", "-n", "-c", "6", "-t", "60", *scripts, db.dsn)
