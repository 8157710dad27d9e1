"""A row whose endpoint's breaker is open is judged as its source being down, with no argument from the caller."""

import pytest

SETUP = """
    create table t (shop text, sku text, units int, source_as_of timestamptz, observed_at timestamptz not null,
                    valid_until timestamptz, tombstoned boolean not null default false, primary key (shop, sku));
    select freshness.guard('t', version => 'observed_at', source_column => 'shop',
                           fields => '{"availability": ["units"]}');
    insert into t select shop, n, 1, null, now() - interval '20 s'
    from unnest('{a,b}'::text[]) shop, generate_series(1, 30) n;
    select freshness.set_source(shop, requests_per_second => 1000),
           freshness.set_endpoint('t', shop, 'https://shop.example/{sku}')
    from unnest('{a,b}'::text[]) shop;
    select freshness.request_refresh('t', jsonb_agg(freshness.row_key(t))) from t where shop = 'a'"""
REASONS = "select distinct shop, reason from {} o, freshness.assess_row(o, 'Availability', 'listing'{}) order by 1"


@pytest.fixture
def down(db):
    db.run(SETUP)
    db.run(f"prepare reasons as {REASONS.format('t', '')}")
    assert db.rows("execute reasons") == [("a", None), ("b", None)]
    for ticket in db.column("select ticket from freshness.claim_requests(30, 'a')"):
        db.run("select freshness.complete_request(%s, 503)", ticket)
    assert db.value("select freshness.upstream_down('a')")
    return db


def test_only_its_own_sources_rows_are_down_by_every_path(down):
    assert down.rows("execute reasons") == [("a", "upstream-down"), ("b", None)]
    noted = "select distinct shop, freshness.note_read(t, 'availability', 'listing')::text from t order by 1"
    assert down.rows(noted) == [("a", "refuse"), ("b", "serve")]
    keyless = "(select shop, source_as_of, observed_at, valid_until, tombstoned from t offset 0)"
    assert down.rows(REASONS.format(keyless, "")) == [("a", "upstream-down"), ("b", "upstream-down")]
    explain = "select e.* from t, freshness.explain_row(t, 'availability', 'quote') e where (shop, sku) = ('a', '1')"
    facts = dict(down.rows(explain))
    assert "breaker opened" in facts["source"] and "answer again" in facts["to serve"]

    down.run("create table booking (shop text, sku text, foreign key (shop, sku) references t)")
    down.run("select freshness.guard_commitment('booking', 't', 'availability', 'reservation')")
    assert "upstream-down" in down.fails("23R01", "insert into booking values ('a', '1')").message_primary
    down.run("insert into booking values ('b', '1')")


def test_the_callers_word_wins_and_an_earlier_instant_is_not_affected(down):
    for arguments in ", upstream_down => false", ", at => observed_at":
        assert down.rows(REASONS.format("t", arguments)) == [("a", None), ("b", None)]
    assert {reason for _, reason in down.rows(REASONS.format("t", ", upstream_down => true"))} == {"upstream-down"}
