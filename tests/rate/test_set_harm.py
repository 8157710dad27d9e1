"""set_harm's rules: what it accepts, and which moves they count."""

import json

import pytest

OFFER = """
    create domain quantity as smallint;
    create table offer (sku text primary key, units quantity, cents numeric, weight real, currency text, note int,
                        observed_at timestamptz not null, tombstoned bool not null default false);
    select freshness.guard('offer', version => 'observed_at',
        fields => '{"availability": ["units"], "price": ["cents", "currency"], "static": ["weight"]}')"""
HARMS = 'select "column"::text, decision, harm, threshold::text, margin from freshness.harms order by 1, 2'


@pytest.fixture
def offer(db):
    db.run(OFFER)
    return db


def hurts(db, field_class, held, actual, decision="reservation"):
    rows = [None if row is None else json.dumps(row) for row in (held, actual)]
    return db.value("select freshness_internal.is_harmful('offer', %s, %s, %s, %s)", field_class, decision, *rows)


def test_a_rule_is_replaced_and_removed(offer):
    offer.run("select freshness.set_harm('offer', 'units', 'Reservation', 'FALL', 4)")
    offer.run("select freshness.set_harm('offer', 'cents', 'quote', 'rise', margin => 0.02)")
    assert offer.rows(HARMS) == [("cents", "quote", "rise", None, 0.02), ("units", "reservation", "fall", "4", 0)]
    offer.run(
        """select freshness.set_harm('offer', "column" => 'units', decision => 'reservation', threshold => 0.1)"""
    )
    offer.run("select freshness.set_harm('offer', 'cents', 'quote')")
    assert offer.rows(HARMS) == [("units", "reservation", "any", "0.1", 0)]
    offer.run("select freshness.unguard('offer')")
    assert offer.value("select count(*) from freshness.harm_entry") == 0


@pytest.mark.parametrize(
    "sqlstate, arguments",
    [
        ("42703", "'nothing', 'quote', 'rise'"),
        ("22023", "'note', 'quote', 'rise'"),
        ("22023", "'sku', 'quote', 'rise'"),
        ("42804", "'currency', 'quote', 'rise'"),
        ("22023", "'units', 'guess', 'rise'"),
        ("22023", "'units', 'quote', 'up'"),
        ("22023", "'units', 'quote', 'rise', 'NaN'"),
        ("22023", "'units', 'quote', 'rise', 1e999"),
        ("22023", "'units', 'quote', margin => -0.1"),
        ("22023", "'units', 'quote', margin => 'NaN'"),
        ("22004", "null, 'quote'"),
        ("22004", "'units', null"),
    ],
)
def test_a_bad_rule_is_refused(offer, sqlstate, arguments):
    offer.fails(sqlstate, f"select freshness.set_harm('offer', {arguments})")


def test_only_the_owner_of_a_guarded_table_sets_a_rule(offer):
    offer.run("create table plain (units int); select freshness.set_harm('offer', 'units', 'quote', 'fall')")
    offer.fails("55000", "select freshness.set_harm('plain', 'units', 'quote', 'fall')")
    offer.run("set role pg_monitor")
    offer.fails("42501", "select freshness.set_harm('offer', 'units', 'quote', 'rise')")
    assert offer.rows(HARMS) == []


def test_a_rule_follows_a_renamed_column_and_not_one_that_takes_a_dropped_ones_place(offer):
    offer.run("""
        select freshness.set_harm('offer', 'units', 'reservation', 'fall', 4),
               freshness.set_harm('offer', 'cents', 'quote', 'rise'),
               freshness.set_harm('offer', 'weight', 'quote', 'rise');
        alter table offer rename units to stock; alter table offer rename cents to price;
        alter table offer drop weight, add height real; select freshness.guard('offer', version => 'observed_at')""")
    assert offer.rows(HARMS) == [("price", "quote", "rise", None, 0), ("stock", "reservation", "fall", "4", 0)]
    assert not hurts(offer, "stock", {"stock": 200}, {"stock": 199})


def test_a_rule_does_not_move_to_the_column_that_has_its_number_after_a_restore(offer, empty_db):
    offer.run("""alter table offer drop units; select freshness.guard('offer', version => 'observed_at');
                 select freshness.set_harm('offer', 'cents', 'quote', 'rise')""")
    empty_db.psql(offer.cluster.tool("pg_dump", "-d", offer.dsn))
    empty_db.run("""alter table offer drop cents; alter table offer rename weight to mass;
                    select freshness.guard('offer', version => 'observed_at')""")
    assert empty_db.rows(HARMS) == []


def test_which_moves_hurt(offer):
    offer.run("select freshness.set_harm('offer', 'units', 'reservation', 'fall', 4)")
    moves = {(200, 199): False, (4, 3): True, (3, 4): False, (3, 0): False, (9, None): True, (None, None): False}
    assert {move: hurts(offer, "availability", *({"units": units} for units in move)) for move in moves} == moves
    assert hurts(offer, "availability", {"units": 200}, None)
    assert hurts(offer, "availability", {"units": 200}, {"units": 199}, decision="listing")


def test_any_change_of_a_column_with_no_rule_hurts(offer):
    offer.run("select freshness.set_harm('offer', 'cents', 'reservation', 'rise', margin => 0.1)")
    held = {"cents": 100, "currency": "EUR"}
    assert not hurts(offer, "price", held, {"cents": 109.9, "currency": "EUR"})
    assert hurts(offer, "price", held, {"cents": 110, "currency": "EUR"})
    assert hurts(offer, "price", held, {"cents": "NaN", "currency": "EUR"})
    assert hurts(offer, "price", held, {"cents": 90, "currency": "GBP"})
    assert not hurts(offer, "price", held, {"cents": 100.0, "currency": "EUR"}, decision="listing")
