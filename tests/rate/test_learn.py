"""learn, on simulated feeds whose true rates are known."""

import threading

import numpy as np
import pytest

from tests.cluster import wait_until
from tests.production.releases import SAMPLES
from tests.production.test_releases import install

DAY = 86_400
START, END = "timestamptz '2026-03-02 00:00Z'", "2026-03-30 00:00Z"
OFFER = """
    set time zone 'UTC'; select setseed(0.4);
    create table offer (supplier text, sku int, price int default 0, stock int default 0, daily float8,
        source_version bigint default 1, observed_at timestamptz, tombstoned bool not null default false,
        primary key (supplier, sku));
    select freshness.guard('offer', source_column => 'supplier', polled => {polled},
                           fields => '{{"price": ["price"], "stock": ["stock"]}}')"""


def guard(db, polled=True):
    db.run(OFFER.format(polled=polled))


def add(db, supplier, items, daily, at=START, first=1):
    """`daily` is an item's true number of price changes a day."""
    db.run(f"""insert into offer (supplier, sku, daily, observed_at)
               select '{supplier}', sku, {daily}, {at} from generate_series({first}, {first + items - 1}) sku""")


def poll(db, every_hours, days=(0, 28), pace="1"):
    """Polls a polled table. `pace` may use `t`, the time of the poll.

    Draws go by key: the heap's order depends on when pages are pruned, so the seed would not fix the feed.
    """
    db.run(f"""do $$ declare t timestamptz; begin
        for t in select generate_series({START} + '{days[0]} days {every_hours} h', {START} + '{days[1]} days',
            '{every_hours} h') loop
            update offer set observed_at = t, source_version = source_version + 1,
                price = price + (draw < freshness.p_changed(daily * {pace} / 86400, t - observed_at))::int
            from (select supplier, sku, random() from offer where not tombstoned and observed_at < t
                  order by supplier, sku) due (of_supplier, of_sku, draw)
            where (supplier, sku) = (of_supplier, of_sku);
            commit;
        end loop; end $$""")


def deliver(db, items, daily, look_every_hours=None, pushed="true", days=28):
    """Poisson changes, sent as messages for the `pushed` skus and found by looks for the rest."""
    random, rates = np.random.default_rng(2), dict(db.rows("select sku, daily from offer"))
    assert len(rates) == items and np.mean(list(rates.values())) == pytest.approx(daily, rel=0.2)
    changes = [(sku, at) for sku, rate in rates.items() for at in random.uniform(0, days, random.poisson(rate * days))]
    db.run(
        f"""create table truth as select sku, {START} + day * interval '24 h' as at,
                   row_number() over (partition by sku order by day) as n
            from unnest(%s::int[], %s::float8[]) c(sku, day)""",
        *map(list, zip(*changes, strict=True)),
    )
    row = "'supplier', 'a', 'sku', sku, 'stock', 0, 'price', n, 'source_version', n + 1"
    for n in db.column("select distinct n from truth order by 1"):
        db.run(f"""select freshness.ingest('offer',
                   coalesce(jsonb_agg(jsonb_build_object({row}, 'observed_at', at)), '[]'))
                   from truth where n = {n} and {pushed}""")
    for hour in range(look_every_hours or 10**6, days * 24 + 1, look_every_hours or 1):
        at = f"{START} + interval '{hour} h'"
        db.run(f"""select freshness.ingest('offer', jsonb_agg(jsonb_build_object({row})), look => true, at => {at})
                   from (select sku, count(at) n
                         from offer left join (select * from truth where at <= {at}) t using (sku)
                         where not ({pushed}) group by sku) now""")


def learnt(db, where="true", at=END):
    """Per item, in changes a day: the true rate of its price, the learnt rate, and its bounds."""
    db.run("select freshness.learn('offer', at => %s)", at)
    rows = db.rows(f"""select daily, rate * {DAY}, low * {DAY}, high * {DAY}
                       from offer o join freshness.rates r on r.key = freshness.row_key(o) and field_class = 'price'
                       where {where} order by supplier, sku""")
    return np.array(rows, dtype=float).T


def assert_recovered(truth, rate, low, high):
    assert rate.mean() == pytest.approx(truth.mean(), rel=0.06)
    assert np.corrcoef(truth, rate)[0, 1] > 0.9
    assert ((low <= truth) & (truth <= high)).mean() >= 0.93
    assert ((low < rate) & (rate < high)).all()


@pytest.mark.parametrize("every_hours", [3, 24])
def test_a_polled_table(db, every_hours):
    guard(db)
    add(db, "a", 1200, "0.1 * 20 ^ random()")
    poll(db, every_hours)
    truth, rate, low, high = learnt(db)
    assert rate.mean() == pytest.approx(truth.mean(), rel=0.06)
    assert ((low <= truth) & (truth <= high)).mean() >= 0.93
    # An item that changed at every poll is overrated on purpose.
    saturated = np.array(
        db.column("select saturated from freshness.rates where field_class = 'price' order by key -> 'sku'")
    )
    assert np.corrcoef(truth[~saturated], rate[~saturated])[0, 1] > 0.85
    assert saturated.mean() < 0.01 and (rate > truth)[saturated].all()
    assert 0 < db.value(f"select max(rate) * {DAY} from freshness.rates where field_class = 'stock'") < 0.001


def test_a_pushed_table(db):
    guard(db, polled=False)
    add(db, "a", 300, "0.1 * 20 ^ random()")
    deliver(db, 300, 0.63)
    assert_recovered(*learnt(db))


def test_a_mix_of_messages_and_looks(db):
    guard(db, polled=False)
    add(db, "a", 400, "0.1 * 20 ^ random()")
    deliver(db, 400, 0.63, look_every_hours=12, pushed="sku > 200")
    assert_recovered(*learnt(db, "sku > 200"))
    assert_recovered(*learnt(db, "sku <= 200"))


def test_a_stalled_stream_does_not_look_static(db):
    guard(db, polled=False)
    add(db, "a", 200, "1")
    deliver(db, 200, 1, days=20)
    assert learnt(db)[1].mean() == pytest.approx(1, rel=0.06)


def batch(db, day, price, items=200):
    """A message for every item, all at once. `day` counts from START."""
    row = f"'supplier', 'a', 'sku', sku, 'stock', 0, 'price', {price}, 'source_version', {price}"
    db.run(f"""select freshness.ingest('offer', jsonb_agg(jsonb_build_object({row})), at => {START} + '{day} days')
               from generate_series(1, {items}) sku""")


def daily_rate(db, day=None, field_class="price"):
    """What learn makes of the bucket on that day, or now."""
    db.run(f"select freshness.learn('offer', at => {START} + %s::float8 * interval '1 day')", day)
    return db.value(f"select rate * {DAY} from freshness.bucket_rates where field_class = %s", field_class)


def test_a_dead_feed_never_looks_static_nor_does_one_that_comes_back(db):
    guard(db, polled=False)
    batch(db, 0, 1)
    assert daily_rate(db, 2) is None
    for day in range(1, 15):
        batch(db, day, day + 1)
    assert daily_rate(db, 15) == pytest.approx(1, rel=0.1)
    assert all(0.9 < daily_rate(db, day + 0.5) < 1.1 for day in range(15, 60))
    for day in range(60, 66):
        batch(db, day, day)
        assert (daily_rate(db, day + 0.2) or 1) > 0.8
    assert daily_rate(db, 65.2) == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("maintained", [False, True])
def test_edits_by_hand_do_not_make_a_dead_feed_look_static(db, maintained):
    """Without maintain's silence alarm, only the window can tell a trickle from the feed."""
    guard(db, polled=False)
    batch(db, 0, 1)
    db.run(f"update offer set tombstoned = true, observed_at = {START} + '20 hours' where sku = 200")
    assert daily_rate(db, 1) is None
    for day in range(1, 70):
        if day < 20 or maintained or day % 5 == 0:
            batch(db, day, day + 1, items=199 if day < 20 else 1)
        if maintained:
            db.run(f"select freshness.maintain({START} + '{day} days 1 hour')")
        assert (daily_rate(db, day + 0.1) or 1) > 0.2, day


def test_an_outage_of_a_weekday_feed(db):
    guard(db, polled=False)
    for day in [day for day in range(23) if day % 7 < 5] + [32]:
        batch(db, day + 0.4, day + 1)
    assert daily_rate(db, 32.5) > 0.6


def test_a_fortnightly_batch_is_no_stall_and_no_rush(db):
    guard(db, polled=False)
    for fortnight in range(6):
        for minute in range(5):
            batch(db, 14 * fortnight + minute / 1440, 10 * fortnight + minute + 1, items=20)
    assert all(1 < daily_rate(db, day) / (5 / 14) < 5 for day in (42.1, 45, 56.1, 60, 80))


def test_a_weekly_batch_is_no_stall(db):
    guard(db, polled=False)
    for week in range(6):
        batch(db, 7 * week, week + 1)
    assert daily_rate(db, 37.5) == pytest.approx(1 / 7, rel=0.15)


def replay_until_now(db):
    """Two weeks in which every price changes daily."""
    db.run("""create table offer (sku int primary key, cents int, observed_at timestamptz, source_version int,
                                  tombstoned bool); select freshness.guard('offer')""")
    for day in range(14):
        db.run(f"""select freshness.ingest('offer', jsonb_agg(jsonb_build_object('sku', sku, 'cents', {day},
                   'source_version', {day})), at => now() - interval '{15 - day} days')
                   from generate_series(1, 50) sku""")
    assert daily_rate(db, field_class="cents") == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    "migration",
    [
        "alter table offer rename cents to price; select freshness.guard('offer')",
        "alter table offer add price int",
        "alter table offer add price int; select freshness.guard('offer')",
    ],
)
def test_a_class_that_the_log_never_had_has_no_rate(db, migration):
    replay_until_now(db)
    db.run(migration)
    assert daily_rate(db) is None


def test_a_named_class_keeps_its_history_through_a_rename_and_not_through_a_gain(db):
    replay_until_now(db)
    again = "select freshness.guard('offer', fields => %s)"
    db.run("alter table offer rename cents to price")
    db.run(again, '{"cents": ["price"]}')
    assert daily_rate(db, field_class="cents") == pytest.approx(1, rel=0.1)
    db.run("alter table offer add tax int")
    db.run(again, '{"cents": ["price", "tax"]}')
    assert db.rows("table freshness.rates") == [] and daily_rate(db, field_class="cents") is None


def test_a_renamed_key_has_no_rate_until_the_next_run(db):
    replay_until_now(db)
    db.run("alter table offer rename sku to item; select freshness.guard('offer')")
    assert db.value("select count((freshness.rate_row(o, 'cents')).rate) from offer o") == 0
    assert daily_rate(db, field_class="cents") == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    "pause",
    [
        "select freshness.guard('offer', log_changes => false)",
        "drop trigger zz_freshness_guard on offer",
        "alter table offer disable trigger user",
    ],
)
def test_time_with_no_log_is_not_quiet(db, pause):
    replay_until_now(db)
    db.run(pause)
    db.run("update offer set cents = 99, source_version = 99, observed_at = now(); select freshness.guard('offer')")
    assert daily_rate(db, field_class="cents") is None


@pytest.mark.parametrize(
    "migration",
    [
        "alter table offer alter sku type text; select freshness.guard('offer', 'observed_at')",
        "alter table offer add shop int default 1, drop constraint offer_pkey, add primary key (shop, sku);"
        "select freshness.guard('offer', 'observed_at')",
        "begin; set local freshness.repair = 'renumber'; update offer set sku = -sku; commit",
    ],
)
def test_rows_under_new_keys_do_not_look_static(db, migration):
    db.run("""create table offer (sku int primary key, price int, observed_at timestamptz, tombstoned bool);
              select freshness.guard('offer', 'observed_at');
              insert into offer select sku, 0, now() from generate_series(1, 50) sku""")
    for _ in range(5):
        db.run("update offer set price = price + mod(sku, 2), observed_at = now()")
    assert daily_rate(db) > 1000
    db.run(migration)
    assert daily_rate(db) is None


def test_one_backdated_row_does_not_date_the_whole_log(db):
    db.run("""create table offer (sku int primary key, price int, observed_at timestamptz, tombstoned bool);
              insert into offer select sku, 1, now() - interval '1 hour' from generate_series(1, 200) sku;
              select freshness.guard('offer', 'observed_at')""")
    db.run("update offer set price = 1 + mod(sku, 2), observed_at = clock_timestamp()")
    before = daily_rate(db)
    db.run("insert into offer values (0, 1, now() - interval '60 days')")
    assert daily_rate(db) == pytest.approx(before, rel=0.2) and before > 10


def test_time_since_the_last_poll_is_not_evidence(db):
    guard(db)
    add(db, "a", 200, "1")
    poll(db, 6, days=(0, 7))
    assert learnt(db)[1].mean() == pytest.approx(1, rel=0.08)


@pytest.mark.parametrize("factor, days", [(4, 1), (4, 3), (4, 10), (0.25, 7)])
def test_it_follows_a_shift_of_pace(db, factor, days):
    guard(db)
    add(db, "a", 1200, "0.3 + random()")
    poll(db, 6, days=(0, 28 - days))
    add(db, "a", 400, "0.3 + random()", at=f"{START} + '{28 - days} days'", first=1201)
    poll(db, 6, days=(28 - days, 28), pace=str(factor))
    for items in ("sku <= 1200", "sku > 1200"):
        truth, rate, _, _ = learnt(db, items)
        assert rate.mean() == pytest.approx(truth.mean() * factor, rel=0.2)
    flatness = "select max(abs(weight - 1)) from freshness.bucket_rates, freshness.profile_weights(profile)"
    assert db.value(flatness) < 0.25


def test_sources_are_buckets_and_no_history_gets_the_buckets_rate(db):
    guard(db)
    add(db, "slow", 100, "0.2")
    add(db, "fast", 100, "2")
    poll(db, 6)
    for supplier in ("slow", "fast", "new"):
        add(db, supplier, 1, "0", at=f"'{END}'", first=999)
    fast, new, slow = learnt(db, "sku = 999")[1]
    assert (fast, slow) == pytest.approx((2, 0.2), rel=0.12) and slow < new < fast
    add(db, "fast", 1, "0", at=f"'{END}'", first=1000)
    add(db, "newer", 1, "0", at=f"'{END}'", first=1000)
    later = f"select (freshness.rate_row(o, 'Price')).rate * {DAY} from offer o where sku = 1000 order by supplier"
    assert db.column(later) == [pytest.approx(fast, rel=1e-4), None]
    assert db.value("""select bool_and(freshness.rate_row(o, field_class)::text
                                       = (rate, low, high, saturated, profile)::text)
                       from offer o join freshness.rates on key = freshness.row_key(o)""")


def test_the_rhythm_is_learnt_in_local_time_and_the_zone_is_remembered(db):
    guard(db)
    add(db, "a", 40, "1", at=f"{START} + '14 days'")
    poll(db, 1, days=(14, 42), pace="24 * (extract(hour from t at time zone 'Europe/Oslo') = 6)::int")
    db.run("select freshness.learn('offer', at => '2026-04-01', time_zone => 'europe/oslo')")
    assert learnt(db, at="2026-04-13")[1].mean() == pytest.approx(1, rel=0.1)
    assert db.row("""select freshness.profile_time_zone(profile), avg(weight) > 22
                     from freshness.bucket_rates, freshness.profile_weights(profile)
                     where field_class = 'price' and hour = 5 group by 1""") == ("Europe/Oslo", True)


def test_saturated_and_deleted_items(db):
    guard(db)
    add(db, "a", 3, "(array[600, 1, 1])[sku]")
    poll(db, 6, days=(0, 7))
    db.run("delete from offer where sku = 3")
    assert db.value("select freshness.learn('offer', at => %s)", END) == 4
    assert db.rows("""select source, key, saturated, high = 'infinity', rate < 'infinity' from freshness.rates
                      where field_class = 'price' order by key""") == [
        ("a", {"supplier": "a", "sku": 1}, True, True, True),
        ("a", {"supplier": "a", "sku": 2}, False, False, True),
    ]


def test_history_and_at_choose_the_window(db):
    guard(db)
    add(db, "a", 200, "1")
    poll(db, 6, days=(0, 10))
    then = learnt(db, at="2026-03-12")
    poll(db, 6, days=(10, 28), pace="3")
    # Going back from a later run starts afresh, as the first did.
    learnt(db)
    assert learnt(db, at="2026-03-12") == pytest.approx(then)
    mean = f"select rate * {DAY} from freshness.bucket_rates where field_class = 'price'"
    for history in ("36 hours", "1000 years"):
        db.run("select freshness.learn('offer', %s, %s)", history, END)
        assert db.value(mean) == pytest.approx(3, rel=0.12)
    db.run("select freshness.learn('offer', at => '2020-01-01')")
    assert db.value(mean) is None


def test_rows_older_than_the_log_are_watched_only_since_it_began(db):
    guard(db)
    add(db, "a", 200, "1")
    poll(db, 6)
    db.run(f"select freshness_internal.prune_changes({START} + '21 days', 1000000000)")
    assert learnt(db)[1].mean() == pytest.approx(1, rel=0.1)


def test_odd_tables(db):
    db.run("""
        create table "Tÿre s" (gone int, "Kéy" numeric primary key, v text, observed_at timestamptz)
            partition by hash ("Kéy");
        create table part partition of "Tÿre s" for values with (modulus 1, remainder 0);
        alter table "Tÿre s" drop gone;
        select freshness.guard('"Tÿre s"', 'observed_at', tombstone => '')""")
    learn = """select freshness.learn('"Tÿre s"', null, null)"""
    assert db.value(learn) == 0
    db.run("""insert into "Tÿre s" values (1.50, 'a', now() - interval '2 h'), (2, 'a', '-infinity')""")
    db.run("""update "Tÿre s" set v = 'b', observed_at = now() - interval '1 h'""")
    assert db.value(learn) == 2
    assert db.value("""select source is null and saturated from freshness.rates where key = '{"Kéy": 1.5}'""")
    db.fails("42809", "select freshness.learn('part')")
    db.run("""select freshness.unguard('"Tÿre s"')""")
    assert db.value("select count(*) from freshness.learnt_rate") == 0


def test_a_role_sees_only_the_rates_of_rows_that_it_can_read(db):
    owner, reader, stranger = (db.connect(role) for role in ("rate_owner", "rate_reader", "rate_stranger"))
    db.run("grant create on schema public to rate_owner")
    guard(owner)
    add(owner, "a", 2, "1")
    add(owner, "b", 3, "1")
    poll(owner, 24)
    owner.run("""grant select on offer to rate_reader;
                 alter table offer enable row level security, force row level security;
                 create policy only_a on offer using (supplier = 'a')""")
    assert owner.value("select freshness.learn('offer', at => %s)", END) == 10
    reader.fails("42501", "select freshness.learn('offer')")
    reader.fails("42501", "select from freshness.learnt_rate")
    seen = """select (select count(*) from freshness.rates), (select count(*) from freshness.bucket_rates),
                     (select count((freshness.rate_row(json_populate_record(null::offer, key::json), 'price')).rate)
                      from unnest(array['{"supplier":"a","sku":1}', '{"supplier":"b","sku":1}']) key)"""
    assert [role.row(seen) for role in (db, reader, stranger)] == [(10, 4, 2), (4, 0, 1), (0, 0, 0)]


def test_two_runs_at_once_take_turns(db):
    guard(db)
    add(db, "a", 5, "1")
    first, second, counts = db.connect(), db.connect(), []
    first.run("begin; select freshness.learn('offer')")
    thread = threading.Thread(target=lambda: counts.append(second.value("select freshness.learn('offer')")))
    thread.start()
    wait_until(lambda: db.rows("select from pg_locks where not granted"))
    first.run("commit")
    thread.join()
    assert counts == [10] and db.value("select count(*) from freshness.rates") == 10


def test_a_large_table_reports_progress(db):
    guard(db)
    add(db, "a", 10, "1")
    db.run("select freshness.learn('offer', at => %s)", END)
    assert not [notice for notice in db.notices if "learning" in notice]
    add(db, "b", 50_000, "1")
    db.run("select freshness.learn('offer', at => %s)", END)
    assert 'learning "offer": rows read: 50000' in db.notices


def test_nonsense_is_refused(db):
    guard(db)
    add(db, "a", 1, "1")
    db.run("""create table plain (k int primary key, v int, observed_at timestamptz);
              create table unlogged (like plain including all);
              select freshness.guard('unlogged', 'observed_at', tombstone => '', log_changes => false)""")
    for sqlstate, call in [
        ("22004", "learn(null)"),
        ("55000", "learn('plain')"),
        ("55000", "learn('unlogged')"),
        ("22023", "learn('offer', '-1 day')"),
        ("22008", "learn('offer', at => 'infinity')"),
        ("22023", "learn('offer', time_zone => 'Mars')"),
        ("22023", "rate_row(o, 'colour') from offer o"),
        ("42809", "rate_row(row(1), 'price')"),
    ]:
        assert db.fails(sqlstate, f"select freshness.{call}").message_hint


def test_a_frozen_source_lowers_no_rate(db):
    guard(db)
    add(db, "a", 100, "4")
    poll(db, 2, days=(0, 14))
    before = daily_rate(db, 14)
    for day in (14, 14.25, 15, 18):
        poll(db, 2, days=(day, day + 3), pace="0")
        assert daily_rate(db, day + 3) == pytest.approx(before, rel=0.1)


def test_a_run_reads_only_what_the_log_has_gained(db):
    guard(db)
    add(db, "a", 200, "0.1 * 20 ^ random()")
    for day in range(0, 28, 2):
        poll(db, 6, days=(day, day + 2))
        daily_rate(db, day + 2)
        db.run("truncate freshness.log_block, freshness.recent_write")
    truth, rate, _, _ = learnt(db)
    assert rate.mean() == pytest.approx(truth.mean(), rel=0.1) and np.corrcoef(truth, rate)[0, 1] > 0.85


def test_a_run_with_nothing_new_counts_nothing_twice_and_rewrites_no_item(db):
    guard(db)
    add(db, "a", 100, "2")
    poll(db, 1, days=(0, 3))
    rates = [daily_rate(db, 3) for _ in range(2)]
    places = db.rows("select ctid::text from freshness.learnt_rate")
    rates += [daily_rate(db, 3) for _ in range(5)]
    assert rates == pytest.approx([rates[0]] * 7, rel=0.02)
    assert db.rows("select ctid::text from freshness.learnt_rate") == places


def test_a_source_whose_writes_come_late_is_still_learnt(db):
    guard(db)
    add(db, "early", 50, "1")
    add(db, "late", 100, "1")
    for hour in range(6, 10 * 24, 6):
        db.run(f"""update offer set source_version = source_version + 1, price = price + (random() < 0.22)::int,
                       observed_at = {START} + interval '{hour} h' + (supplier = 'early')::int * interval '1 day'""")
        db.run(f"select freshness.learn('offer', at => {START} + interval '{hour + 24} h')")
    rates = f"select rate * {DAY} from freshness.bucket_rates where (source, field_class) = ('late', 'price')"
    assert db.value(rates) == pytest.approx(1, rel=0.15)


def test_rows_and_sources_that_go_take_their_rates_along(db):
    db.run("""create table offer (supplier text, sku int primary key, price int, observed_at timestamptz);
              select freshness.guard('offer', 'observed_at', source_column => 'supplier', tombstone => '');
              insert into offer select 's' || mod(sku, 2), sku, 0, now() from generate_series(1, 40) sku""")
    assert db.value("select freshness.learn('offer')") == 40
    db.run("begin; set local freshness.repair = 'tidy'; delete from offer where supplier = 's1' or sku > 10; commit")
    assert db.value("select freshness.learn('offer')") == 5
    assert db.row("select count(*), count(distinct bucket) from freshness.learnt_rate") == (5, 1)
    assert db.column("select source from freshness.bucket_rates") == ["s0"]


def test_a_broken_promise_shows_and_is_corrected_for(db):
    guard(db)
    add(db, "a", 200, "1")
    check = "select wrong_over_promised from freshness.bucket_rates where field_class = 'price'"
    for day in range(10):
        poll(db, 3, days=(day, day + 1))
        daily_rate(db, day + 1)
        assert day > 0 or db.value(check) is None
    assert 0.8 < db.value(check) < 1.05
    poll(db, 3, days=(10, 11), pace="5")
    assert daily_rate(db, 11) > 4 and db.value(check) > 1.3
    assert db.value("select wrong_over_promised from freshness.feed_health") == db.value(check)
    assert f"wrong {db.value(check):.2f} times as often" in db.value("select freshness.report()")


@pytest.mark.parametrize("items", [1, 2_000])
def test_memory_does_not_follow_the_log(db, items):
    def peak_megabytes(entries):
        db.run(f"""
            truncate freshness.log_block, freshness.recent_write; delete from freshness.learning;
            insert into freshness.change_entry (guard_id, observed_at, look, outcome, source, key, field_class, version)
            select guard_id, {START} + n * interval '27 days' / {entries}, false, 'updated', 'a',
                   jsonb_build_object('supplier', 'a', 'sku', 1 + mod(n, {items})), 'price', '1'
            from freshness.guard_claim, generate_series(1, {entries}) n""")
        other = db.connect()
        other.run("select freshness.learn('offer', at => %s)", END)
        assert other.value(f"select rate * {DAY} from freshness.bucket_rates where field_class = 'price'") == (
            pytest.approx(entries / items / 27, rel=0.2)
        )
        status = other.value("select pg_read_file('/proc/self/status')")
        return int(status.split("VmPeak:")[1].split()[0]) / 1024

    guard(db, polled=False)
    add(db, "a", items, "1")
    assert peak_megabytes(500_000) < peak_megabytes(250_000) + 8


def test_a_class_that_patches_never_bring_has_no_rate(db):
    db.run("""create table offer (sku int primary key, price int, stock int, size int, source_version int,
                                  observed_at timestamptz, tombstoned bool, class_versions jsonb);
              select freshness.guard('offer', absent => 'keep',
                                     fields => '{"price": ["price"], "stock": ["stock"], "size": ["size"]}')""")
    for day in range(10):
        patch = f"'sku', sku, 'price', {day}, 'source_version', {day + 1}" + (", 'stock', 1" if day == 0 else "")
        db.run(f"""select freshness.ingest('offer', jsonb_agg(jsonb_build_object({patch})),
                                           at => {START} + '{day} days')
                   from generate_series(1, 50) sku""")
    assert [daily_rate(db, 9.5, name) for name in ("price", "stock", "size")] == [pytest.approx(1, rel=0.1), None, None]


def test_what_release_0_1_0_learnt_is_kept(empty_db):
    db = empty_db
    install(db, "0.1.0")
    db.psql((SAMPLES / "0.1.0" / "dump.sql").read_text())
    rates = "select rate from freshness.learnt_rate where rate is not null order by 1"
    stored, polled = (
        db.column(rates),
        dict(db.rows("select item_id, rate from freshness.queue_item where class_id = 1")),
    )
    db.run("alter extension pg_freshness update")
    assert stored and set(stored) <= set(db.column("select rate from freshness.rates"))
    assert db.value("select (freshness.rate_row(o, 'price')).rate from offer o where not tombstoned limit 1") in stored
    db.run("select freshness.replan('acme', '2026-03-01 12:00Z')")
    assert dict(db.rows("select item_id, rate from freshness.queue_item where class_id = 1")) == pytest.approx(
        polled, rel=0.3
    )
    assert db.value("select count(*) from freshness.queue_feed where class_id = 1") == 0


def test_a_run_in_shares_learns_what_a_whole_one_does(db):
    guard(db)
    add(db, "big", 1500, "0.1 * 20 ^ random()")
    for source in ("a", "z"):
        add(db, source, 30, "1")
    rates = "select rate from freshness.rates where field_class = 'price' order by key"
    # A deadline that has passed allows the smallest share.
    share = f"select * from freshness_internal.learn_share('offer', '28 days', {START} + %s::interval, now())"

    def in_shares(day):
        shares = [db.row(share, f"{day} days")]
        while not shares[-1][1]:
            assert db.value("select count(*) from freshness.unfinished_run") == 1
            shares.append(db.row(share, f"{day} days"))
        assert len(shares) > 3 and sum(rows for rows, _ in shares) == 2 * db.value("select count(*) from offer")
        return np.array(db.column(rates))

    for days in ((0, 6), (6, 7)):
        poll(db, 12, days=days)
        db.run("begin")
        db.run(f"select freshness.learn('offer', at => {START} + '{days[1]} days')")
        whole = np.array(db.column(rates))
        db.run("rollback")
        assert in_shares(days[1]) == pytest.approx(whole, rel=0.25)
        assert np.mean(db.column(rates)) == pytest.approx(whole.mean(), rel=0.03)
    assert db.value("select count(*) from freshness.unfinished_run") == 0


def test_changes_that_are_dated_long_before_they_are_written_are_learnt(db):
    guard(db)
    add(db, "a", 100, "1")
    for hour in range(6, 10 * 24, 6):
        db.run(f"""update offer set source_version = source_version + 1, price = price + (random() < 0.22)::int,
                       observed_at = {START} + interval '{hour} h' + (sku = 1)::int * interval '1 day'""")
        db.run(f"select freshness.learn('offer', at => {START} + interval '{hour + 24} h')")
    assert daily_rate(db, 11) == pytest.approx(1, rel=0.2)


def test_heartbeats_of_a_frozen_stream_lower_no_rate(db):
    guard(db, polled=False)
    add(db, "a", 100, "1")
    deliver(db, 100, 1, days=10)
    for day in (10, 11, 14, 25):
        db.run(f"""select freshness.set_watermark('offer', {START} + '{day} days', 'a', since => {START},
                                                  at => {START} + '{day} days')""")
        assert daily_rate(db, day) == pytest.approx(1, rel=0.15)


def test_items_that_freeze_while_others_go_on_keep_their_rates(db):
    guard(db)
    add(db, "a", 150, "3")
    poll(db, 2, days=(0, 10))
    for day in range(10, 20):
        daily_rate(db, day)
        poll(db, 2, days=(day, day + 1), pace="(sku % 5 = 0)::int")
    assert learnt(db, "sku % 5 > 0", "2026-03-22 00:00Z")[1].mean() == pytest.approx(3, rel=0.3)
