"""explain_row and at_risk."""

import pytest

SETUP = """
    create table t (
        shop text, sku text, units int, cents int, note text, source_version bigint not null default 1,
        observed_at timestamptz not null, valid_until timestamptz, tombstoned boolean not null default false,
        primary key (shop, sku));
    select freshness.guard('t', source_column => 'shop',
                           fields => '{"availability": ["units"], "price": ["cents"], "remark": ["note"]}');
    insert into t (shop, sku, observed_at, valid_until, tombstoned) values
        ('a', 'fresh', now(), null, false), ('a', 'old', now() - interval '10 min', null, false),
        ('a', 'older', now() - interval '30 min', null, false), ('b', 'oldest', now() - interval '1 h', null, false),
        ('a', 'expired', now(), now(), false), ('a', 'gone', now() - interval '9 h', null, true),
        ('a', 'torn', now(), null, false);
    select freshness.ingest('t', '{"shop": "a", "sku": "torn", "units": 5, "source_version": 1}')"""
RANKED = "select key ->> 'sku' from freshness.at_risk('t'{}) where field_class = 'availability'"


@pytest.fixture
def db(db):
    db.run(SETUP)
    return db


def facts(db, sku, decision="reservation"):
    sql = """select e.* from (select %s sku) wanted left join t using (sku),
             freshness.explain_row(t, 'availability', %s) e"""
    return dict(db.rows(sql, sku, decision))


@pytest.mark.parametrize(
    ("sku", "fact", "words", "remedy"),
    [
        ("fresh", "budget from", "the class's rate", "nothing"),
        ("old", "age", "10 minutes", "at most 1 minute 55 seconds old, or accept a risk above 5.1%"),
        ("expired", "valid until", "Z", "later valid_until"),
        ("gone", "tombstone", "withdrawn", "offer the item again"),
        ("torn", "dispute", "disputed", "settle the dispute"),
        ("missing", "observed at", "never", "fetch the item"),
    ],
)
def test_it_names_the_fact_that_decides_and_the_remedy(db, sku, fact, words, remedy):
    found = facts(db, sku)
    assert words in found[fact] and remedy in found["to serve"]
    sql = """select verdict::text, coalesce(reason, 'fresh') from (select %s sku) wanted left join t using (sku),
             freshness.assess_row(t, 'availability', 'reservation')"""
    assert (found["verdict"], found["reason"]) == db.row(sql, sku)


def test_it_says_what_a_watermark_did_and_what_holds_it_back(db):
    db.run("select freshness.note_sequence('s', 1)")
    db.run("select freshness.set_watermark('t', now() - interval '5 min', 'a', 's', now() - interval '20 min')")
    assert "advance the watermark" in facts(db, "old")["to serve"]
    assert "vouches" in facts(db, "old")["watermark"] and "does not cover" in facts(db, "older")["watermark"]
    db.run("select freshness.note_sequence('s', 3), freshness.set_watermark('t', now(), 'a')")
    assert "held back" in facts(db, "old")["watermark"] and "close the stream's gap" in facts(db, "old")["to serve"]
    assert "watermark" not in facts(db, "oldest")


def test_it_names_a_pin_and_a_surge(db):
    db.run("select freshness.set_budget('availability', 'listing', '1 min')")
    db.run("select freshness.set_surge('availability', tstzrange(now() - interval '1 h', null), 3)")
    assert "lengthen the pin" in facts(db, "old", "listing")["to serve"]
    assert "3 times" in facts(db, "old")["surge"]


def test_it_can_be_called_in_the_select_list_and_checks_its_arguments(db):
    assert (
        db.column("select (freshness.explain_row(t, 'price', 'quote')).fact from t where sku = 'old'")[0] == "verdict"
    )
    for arguments in "'prize', 'quote'", "'price', 'qoute'", "'price', 'quote', 'infinity'":
        db.fails("22023", f"select freshness.explain_row(t, {arguments}) from t")


def test_with_no_reads_live_rows_are_ranked_by_risk(db):
    assert db.column(RANKED.format(""))[:4] == ["torn", "oldest", "older", "old"]
    assert "gone" not in db.column(RANKED.format(""))
    assert db.column(RANKED.format(", max_rows => 2")) == ["torn", "oldest"]
    assert db.column(RANKED.format(", max_rows => 0")) == []
    last = db.rows("select field_class, p_wrong, wrong_reads from freshness.at_risk('t') offset 12")
    assert last == [("remark", None, None)] * 6
    differing = """select count(*) from freshness.at_risk('t', 'quote', 12) r join t on key = freshness.row_key(t),
                   freshness.assess_row(t, field_class, 'quote') a
                   where (r.verdict, r.reason, r.as_of, r.age, r.budget, source)
                         is distinct from (a.verdict, a.reason, a.as_of, a.age, a.budget, shop)
                      or r.p_wrong <> a.p_wrong and sku <> 'torn'"""
    assert db.value(differing) == 0


def test_reads_put_a_less_risky_row_first(db):
    db.run("""select freshness.note_read(t, 'availability', 'listing', sample => 1)
              from t, generate_series(1, case sku when 'old' then 100 when 'oldest' then 2 else 0 end)""")
    for _ in range(2):
        first, second = db.rows(
            "select key ->> 'sku', reads, wrong_reads / p_wrong from freshness.at_risk('t', null, 2)"
        )
        assert first == ("old", pytest.approx(100, rel=0.01), pytest.approx(100, rel=0.01)) and second[0] == "oldest"
        db.run("select freshness.maintain()")


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("char(9)", "'a' || n"),
        ('text collate "C"', "'a' || n"),
        ("numeric(5, 2)", "n / 4.0"),
        ("timestamptz", "to_timestamp(n)"),
        ("bytea", "int4send(n)"),
        ("uuid", "md5(n::text)::uuid"),
    ],
)
def test_reads_find_their_row_whatever_the_key(db, kind, key):
    db.run(f"""
        create table odd ("k 0" {kind} primary key, r1 int, observed_at timestamptz not null);
        select freshness.guard('odd', version => 'observed_at', fields => '{{"price": ["r1"]}}', tombstone => '');
        insert into odd select {key}, n, now() - interval '1 h' from generate_series(1, 3) n;
        select freshness.note_read(o, 'price', 'listing', sample => 1) from odd o, generate_series(1, r1)""")
    ranked = "select r1, round(reads) from freshness.at_risk('odd') join odd o on key = freshness.row_key(o) order by 1"
    assert db.rows(ranked) == [(1, 1), (2, 2), (3, 3)]


def test_a_role_ranks_only_the_rows_that_it_may_read_and_sees_reads_only_if_it_may_audit(db):
    db.run("select freshness.note_read(t, 'availability', 'listing', sample => 1) from t")
    reader = db.connect("ranker")
    reader.fails("42501", RANKED.format(""))
    db.run("grant select on t to ranker; alter table t enable row level security")
    db.run("create policy own on t using (shop = 'b')")
    ask = "select key ->> 'sku', round(reads) from freshness.at_risk('t') where field_class = 'availability'"
    assert reader.rows(ask) == [("oldest", None)]
    db.run("select freshness.grant_duty('monitor', 'ranker')")
    assert reader.rows(ask) == [("oldest", 1)]


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ("null", "22004"),
        ("'pg_class'", "55000"),
        ("'t', 'qoute'", "22023"),
        ("'t', max_rows => -1", "22023"),
        ("'t', max_rows => 100001", "54000"),
        ("'t', at => null", "22004"),
    ],
)
def test_bad_arguments(db, arguments, sqlstate):
    assert db.fails(sqlstate, f"select freshness.at_risk({arguments})").message_hint
