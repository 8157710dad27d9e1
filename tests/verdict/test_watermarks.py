"""A watermark keeps unchanged rows fresh, for as long as nothing says that the stream has lost a message."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import wait_until

AS_OF = """select sku, extract(epoch from a.as_of - '2026-03-01Z')::int / 60
           from t, freshness.assess_row(t, 'availability', 'listing', at => '2026-03-02Z') a order by sku"""


def minute(number):
    return f"timestamptz '2026-03-01Z' + interval '{number} min'"


def put(db, sku, at, units=1, version=1, shop="a", dead=False):
    db.run(f"""insert into t values ('{shop}', '{sku}', {units}, {version}, {minute(at)}, {dead})
               on conflict (shop, sku) do update set (units, source_version, observed_at)
               = (excluded.units, excluded.source_version, excluded.observed_at)""")


def mark(db, at, more=""):
    db.run(f"select freshness.set_watermark('t', {minute(at)}, 'a', at => {minute(at)}{more})")


def note(db, number, at):
    db.run(f"select freshness.note_sequence('s', {number}, {minute(at)})")


def snapshot(db, at, units, version):
    db.run(
        f"drop table if exists staging; create table staging as select 'k' sku, {units} units, {version} source_version"
    )
    db.run(f"select freshness.promote_snapshot('t', 'staging', {minute(at)}, 'a', 1, at => {minute(at)})")


def alarms(db, at):
    return db.column(f"select alarm from freshness.alarms_at({minute(at)})")


@pytest.fixture
def feed(db):
    db.run("""create table t (shop text, sku text, units int, source_version bigint not null,
              observed_at timestamptz not null, tombstoned boolean not null default false, primary key (shop, sku))""")
    db.run("""select freshness.guard('t', source_column => 'shop', fields => '{"availability": ["units"]}')""")
    put(db, "k", 10)
    return db


def test_it_vouches_for_live_rows_of_its_source_that_were_right_since_it_began(feed):
    put(feed, "early", 5)
    put(feed, "gone", 20, dead=True)
    put(feed, "later", 70)
    put(feed, "other", 20, shop="b")
    versions = feed.rows("select xmin::text from t")
    for at in 10, 60, 30:
        mark(feed, at)
    assert dict(feed.rows(AS_OF)) == {"early": 5, "gone": 20, "k": 60, "later": 70, "other": 20}
    assert feed.rows("select xmin::text from t") == versions
    label = f"select freshness.label_row(t, at => {minute(65)}) from t where sku = 'k'"
    assert feed.value(label) == "5 minutes ago"
    mark(feed, 61, f", since => {minute(0)}")
    assert dict(feed.rows(AS_OF))["early"] == 61


def test_the_loser_of_a_race_to_set_the_first_does_not_move_it_back(feed):
    first, second = feed.connect(), feed.connect()
    first.run("begin")
    mark(first, 60, f", since => {minute(0)}")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(mark, second, 30)
        wait_until(lambda: feed.rows("select from pg_locks where not granted"))
        first.run("commit")
        waiting.result()
    assert feed.rows(AS_OF) == [("k", 60)]


def test_a_claim_that_is_rolled_back_to_a_savepoint_leaves_the_one_before(feed):
    feed.run("begin")
    for number, at in (1, 20), (2, 30):
        note(feed, number, at)
        mark(feed, at, f", stream => 's', since => {minute(0)}")
    feed.run("savepoint s")
    note(feed, 3, 90)
    mark(feed, 90)
    feed.run("rollback to s")
    mark(feed, 40)
    assert feed.rows(AS_OF) == [("k", 40)]
    note(feed, 4, 50)
    mark(feed, 50)
    assert feed.rows(AS_OF) == [("k", 10)]


def test_a_commitment_goes_by_it(feed):
    feed.run("create table booking (shop text, sku text, foreign key (shop, sku) references t)")
    feed.run("select freshness.guard_commitment('booking', 't', 'availability', 'reservation')")
    mark(feed, 10)
    feed.fails("23R01", "insert into booking values ('a', 'k')")
    feed.run("select freshness.set_watermark('t', now(), 'a')")
    feed.run("insert into booking values ('a', 'k')")


def test_a_copy_of_a_row_that_has_since_changed_gains_nothing(feed):
    feed.run("create table kept as select t from t")
    put(feed, "k", 20, units=0, version=2)
    mark(feed, 60, f", since => {minute(0)}")
    assert feed.value(f"select freshness.label_row(t, at => {minute(65)}) from kept") == "55 minutes ago"


def test_a_reader_never_sees_it_ahead_of_the_rows(feed):
    mark(feed, 10)
    reader = feed.connect()
    reader.run("begin isolation level repeatable read; select from t")
    put(feed, "k", 20, units=0, version=2)
    mark(feed, 60)
    assert reader.rows(AS_OF) == [("k", 10)] and feed.rows(AS_OF) == [("k", 60)]


@pytest.mark.parametrize("mend", ["message", "snapshot"])
def test_a_gap_holds_it_back(feed, mend):
    note(feed, 1, 10)
    mark(feed, 10, ", stream => 's'")
    mark(feed, 20)
    note(feed, 3, 30)
    mark(feed, 40)
    assert feed.rows(AS_OF) == [("k", 20)]
    if mend == "message":
        note(feed, 2, 45)
    else:
        snapshot(feed, 45, 7, 2)
        assert feed.column("select finding::text from freshness.audit_log") == ["loss"]
        feed.run("delete from freshness.audit_entry; delete from freshness.alarm_episode")
    mark(feed, 50)
    assert feed.rows(AS_OF) == [("k", 50)] and feed.rows("table freshness.stream_gaps") == []


def test_a_snapshot_that_leaves_a_class_out_does_not_mend_its_gap(feed):
    feed.run("""alter table t add cents int, add class_versions jsonb;
                select freshness.guard('t', source_column => 'shop', absent => 'keep',
                                       fields => '{"availability": ["units"], "price": ["cents"]}');
                create table prices as select 'k' sku, null::int cents, 2 source_version""")
    note(feed, 1, 10)
    mark(feed, 10, ", stream => 's'")
    note(feed, 3, 30)
    feed.run(f"select freshness.promote_snapshot('t', 'prices', {minute(45)}, 'a', at => {minute(45)})")
    mark(feed, 50)
    assert feed.rows(AS_OF) == [("k", 10)] and feed.rows("table freshness.stream_gaps") == []
    assert feed.column("select field_class from freshness.audit_entry") == ["price"]
    put(feed, "k", 55, version=4)
    mark(feed, 60)
    assert feed.rows(AS_OF) == [("k", 60)]


def test_what_a_snapshot_had_to_mend_is_loss_and_suspends_it(feed):
    mark(feed, 10)
    mark(feed, 30)
    snapshot(feed, 20, 1, 1)
    assert "loss" not in alarms(feed, 31)
    snapshot(feed, 25, 7, 2)
    assert feed.rows(AS_OF) == [("k", 25)]
    feed.run(f"select freshness.maintain({minute(31)})")
    mark(feed, 40)
    assert "loss" in alarms(feed, 31) and feed.rows(AS_OF) == [("k", 25)]
    assert feed.value("select count(*) from freshness.alarm_history where alarm = 'loss'") == 1


@pytest.mark.parametrize("messages", [[(3, 30)], [(2, 25), (4, 30)], [(2, 25), (4, 30), (5, 35)]])
def test_a_claim_made_before_its_number_is_noted_does_not_pass_the_gap(feed, messages):
    note(feed, 1, 10)
    mark(feed, 20, f", stream => 's', since => {minute(0)}")
    with feed.connection.transaction():
        for number, at in messages:
            mark(feed, at)
            note(feed, number, at)
    mark(feed, 40)
    assert feed.rows(AS_OF) == [("k", 20)]
    note(feed, messages[0][0] + (-1 if len(messages) == 1 else 1), 45)
    assert feed.rows(AS_OF) == [("k", 40)]


def test_a_misspelt_stream_does_not_slip_past_a_gap(feed):
    misspelt = "select freshness.set_watermark('t', now(), 'a', stream => 'ss')"
    note(feed, 1, 10)
    assert '"ss"' in feed.fails("22023", misspelt).message_primary
    mark(feed, 10, ", stream => 's'")
    feed.fails("22023", misspelt)


@pytest.mark.parametrize("first", ["", ", stream => 'ss'"])
def test_claims_made_under_no_stream_or_a_wrong_one_do_not_pass_its_gap(feed, first):
    mark(feed, 40, f", since => {minute(0)}{first}")
    note(feed, 1, 10)
    note(feed, 3, 30)
    if first:
        feed.fails("22023", "select freshness.set_watermark('t', now(), 'a')")
    mark(feed, 50, ", stream => 's'")
    assert feed.rows(AS_OF) == [("k", 10)]


def test_it_does_not_vouch_for_a_column_that_was_added_or_a_row_that_was_put_back(feed):
    put(feed, "k", 11, units=0, version=2)
    feed.run(f"select freshness.set_watermark('t', now(), 'a', since => {minute(0)})")
    feed.run("alter table t add days int default 0")
    feed.run("""select freshness.guard('t', source_column => 'shop',
                                       fields => '{"availability": ["units"], "lead_time": ["days"]}')""")
    verdicts = "select freshness.evaluate_row(t, c, 'quote') from t, unnest('{availability,lead_time}'::text[]) c"
    assert feed.column(verdicts) == ["serve", "revalidate_first"]
    feed.run("set local freshness.repair = 'restore'; update t set units = 1, source_version = 1")
    assert feed.column(verdicts) == ["revalidate_first"] * 2


def test_an_audit_that_proves_it_false_is_loss(feed):
    feed.run("alter table t add source_as_of timestamptz")
    feed.run("""select freshness.guard('t', source_column => 'shop', fields => '{"availability": ["units"]}')""")
    mark(feed, 30, f", since => {minute(0)}")
    audit = """select finding::text from freshness.record_audit('t', at => {}, rows => jsonb_build_object(
               'shop', 'a', 'sku', 'k', 'units', 0, 'source_version', 2, 'source_as_of', {}))"""
    assert [feed.value(audit.format(minute(40), minute(changed))) for changed in (35, 25)] == ["drift", "loss"]


def test_forgetting_an_open_gap_does_not_lift_it(feed):
    note(feed, 1, 10)
    mark(feed, 10, ", stream => 's'")
    note(feed, 3, 30)
    mark(feed, 40)
    feed.run("select freshness.forget_stream('s')")
    mark(feed, 50)
    assert feed.rows(AS_OF) == [("k", 10)]


def test_a_change_after_it_is_no_loss(feed):
    mark(feed, 10)
    snapshot(feed, 20, 7, 2)
    assert feed.rows("table freshness.audit_log") == []


def test_an_alarm_says_when_it_stops(feed):
    for at in 10, 11, 12:
        mark(feed, at)
    assert "watermark_stalled" not in alarms(feed, 20) and "watermark_stalled" in alarms(feed, 30)
    feed.run("select freshness.forget_feed('t', 'a')")
    assert "watermark_stalled" not in alarms(feed, 30)


def test_bad_claims_are_refused(feed):
    for arguments in "now() + interval '5 min', 'a'", "'infinity', 'a'", "now(), 'a', since => now() + interval '1 s'":
        feed.fails("22023", f"select freshness.set_watermark('t', {arguments})")
    assert "source" in feed.fails("22004", "select freshness.set_watermark('t', now())").message_primary
    role = f"reader_{feed.name}"
    feed.run(f"create role {role}; grant select on t to {role}; set role {role}")
    feed.fails("42501", "select freshness.set_watermark('t', now(), 'a')")


def test_it_does_not_vouch_for_the_rows_of_a_child_table(feed):
    mark(feed, 60, f", since => {minute(0)}")
    feed.run(f"prepare ages as {AS_OF}; execute ages; create table child () inherits (t)")
    feed.run(f"insert into child values ('a', 'other', 1, 1, {minute(10)}, false)")
    assert feed.rows("execute ages") == [("k", 60), ("other", 10)]
    whole = f"select freshness.label_row(coalesce(t), at => {minute(65)}) from t order by sku"
    assert feed.column(whole) == ["5 minutes ago", "55 minutes ago"]
