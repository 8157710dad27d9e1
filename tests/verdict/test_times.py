"""Labels, as_of, oldest and next_publication."""

from datetime import UTC, datetime

import pytest

AT = "2026-10-15 12:00Z"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.run("set timezone = 'UTC'")
    return shared_db


@pytest.mark.parametrize(
    ("age", "relative", "within", "exact"),
    [
        ("-60 s -1 us", "at an unknown time", None, None),
        ("-60 s", "just now", "minute", "0 seconds"),
        ("0", "just now", "minute", "0 seconds"),
        ("1 us", "just now", "minute", "1 second"),
        ("1 s 1 us", "just now", "minute", "2 seconds"),
        ("60 s -1 us", "just now", "minute", "1 minute"),
        ("60 s", "1 minute ago", "minute", "1 minute"),
        ("60 s 1 us", "2 minutes ago", "2 minutes", "1 minute 1 second"),
        ("6 min 12 s", "7 minutes ago", "7 minutes", "6 minutes 12 seconds"),
        ("20 min", "20 minutes ago", "20 minutes", "20 minutes"),
        ("59 min", "59 minutes ago", "59 minutes", "59 minutes"),
        ("59 min 1 us", "1 hour ago", "hour", "59 minutes 1 second"),
        ("59 min 59 s", "1 hour ago", "hour", "59 minutes 59 seconds"),
        ("1 h", "1 hour ago", "hour", "1 hour"),
        ("1 h 1 us", "2 hours ago", "2 hours", "1 hour 1 second"),
        ("23 h", "23 hours ago", "23 hours", "23 hours"),
        ("23 h 1 us", "24 hours ago", "24 hours", "23 hours 1 second"),
        ("24 h -1 us", "24 hours ago", "24 hours", "1 day"),
        ("24 h", "on 2026-10-14", "24 hours", "1 day"),
        ("24 h 1 us", "on 2026-10-14", "2 days", "1 day 1 second"),
        ("50 h 3 min", "on 2026-10-13", "3 days", "2 days 2 hours 3 minutes"),
    ],
)
def test_both_sides_of_every_boundary(db, age, relative, within, exact):
    sql = """select freshness.label(%s::timestamptz - %s::interval, style, %s)
             from unnest('{relative,Within,EXACT}'::text[]) style"""
    expected = [relative, f"within the last {within}", f"{exact} ago"] if within else [relative] * 3
    assert db.column(sql, AT, age, AT) == expected


@pytest.mark.parametrize("style", ["relative", "within", "exact", None])
def test_times_that_are_not_times(db, style):
    sql = "select freshness.label(t, %s) from unnest('{null,-infinity,infinity}'::timestamptz[]) t"
    assert db.column(sql, style) == ["never", "never", "at an unknown time"]


@pytest.mark.parametrize("zone", ["UTC", "America/Edmonton", "Pacific/Apia", "Asia/Kathmandu", "<+13>-13"])
def test_dates_agree_with_postgresql_over_all_of_time(db, zone):
    wrong, count = db.row(
        """select count(*) filter (where freshness.label(t, at => 'infinity', time_zone => zone)
                                         <> 'on ' || (t at time zone zone)::date), count(*)
           from cast(%s as text) zone,
                (select generate_series(timestamptz '4713-01-01 BC', '294175-01-01', '97 years 43 days 7 h')
                 union all select generate_series(timestamptz '2011-01-01', '2012-03-01', '101 min')
                 union all select generate_series(timestamptz '0001-12-30 BC', '0001-01-02', '5 h')) times(t)""",
        zone,
    )
    assert wrong == 0 < count


def test_a_date_is_in_the_connections_zone_and_always_iso(db):
    with db.connection.transaction():
        db.run("set local timezone = 'Asia/Tokyo'; set local datestyle = 'German'")
        assert db.value("select freshness.label('2020-10-14 20:00Z')") == "on 2020-10-15"


def test_label_refuses_bad_arguments_whatever_the_age(db):
    assert (
        db.fails("22023", "select freshness.label(null, 'vague')").message_hint
        == "Use one of: relative, within, exact."
    )
    db.fails("22023", "select freshness.label(now(), time_zone => 'Mars/Olympus')")
    db.fails("22004", "select freshness.label(now(), at => null)")


def test_as_of(db):
    early, late = datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)
    pairs = [(early, late), (late, early), (early, None), (None, early)]
    assert [db.value("select freshness.as_of(%s, %s)", *pair) for pair in pairs] == [early, early, early, None]


@pytest.mark.parametrize(
    ("times", "oldest"),
    [
        ("{2021-01-01,2020-01-01,infinity}", "2020-01-01 00:00:00+00"),
        ("{null,2020-01-01}", None),
        ("{2020-01-01,null,2019-01-01}", None),
        ("{-infinity,null}", None),
        ("{infinity}", "infinity"),
        ("{2020-01-01,-infinity}", "-infinity"),
        ("{}", None),
    ],
)
def test_oldest_does_not_skip_what_was_never_observed(db, times, oldest):
    assert db.value("select freshness.oldest(t)::text from unnest(%s::timestamptz[]) t", times) == oldest


def test_oldest_in_parallel_with_idle_workers(db):
    with db.connection.transaction(force_rollback=True):
        db.run("""create table seen as select n, to_timestamp(nullif(n, 30000)) t from generate_series(1, 50000) n;
                  set local parallel_setup_cost = 0; set local min_parallel_table_scan_size = 0;
                  set local max_parallel_workers_per_gather = 2""")
        sql = "select extract(epoch from freshness.oldest(t) filter (where n = 7)), freshness.oldest(t) from seen"
        assert "Partial Aggregate" in "".join(db.column(f"explain {sql}"))
        assert db.row(sql) == (7, None)


@pytest.mark.parametrize(
    ("after", "times", "zone", "expected"),
    [
        ("2026-10-14 05:59:59Z", "{18:00,06:00}", "UTC", "2026-10-14 06:00Z"),
        ("2026-10-14 06:00Z", "{18:00,06:00}", "UTC", "2026-10-14 18:00Z"),
        ("2026-10-14 18:00Z", "{18:00,06:00}", "UTC", "2026-10-15 06:00Z"),
        ("2026-10-14 00:00Z", "{24:00}", "UTC", "2026-10-15 00:00Z"),
        ("2026-03-28 06:00+01", "{06:00}", "Europe/Oslo", "2026-03-29 06:00+02"),
        ("2026-03-29 00:00+01", "{02:30}", "Europe/Oslo", "2026-03-29 03:30+02"),
        ("2026-10-25 00:00+02", "{02:30}", "Europe/Oslo", "2026-10-25 02:30+02"),
        ("2026-10-25 02:30+02", "{02:30}", "Europe/Oslo", "2026-10-25 02:30+01"),
        ("2011-12-29 12:00-10", "{06:00}", "Pacific/Apia", "2011-12-31 06:00+14"),
        ("294276-12-31 23:00Z", "{06:00}", "UTC", "infinity"),
        ("4714-11-24 00:00Z BC", "{06:00}", "UTC", "4714-11-24 06:00Z BC"),
        ("infinity", "{06:00}", "UTC", "infinity"),
        ("-infinity", "{06:00}", "UTC", "-infinity"),
        (None, "{06:00}", "UTC", None),
        (AT, None, None, None),
        (AT, "{}", "UTC", None),
    ],
)
def test_next_publication(db, after, times, zone, expected):
    found, wanted = db.row(
        "select freshness.next_publication(%s, %s, %s)::text, %s::timestamptz::text", after, times, zone, expected
    )
    assert found == wanted


@pytest.mark.parametrize("zone", ["America/Edmonton", "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Kiritimati"])
def test_next_publication_agrees_with_at_time_zone(db, zone):
    wrong, count = db.row(
        """select count(*) filter (where freshness.next_publication(t, times, zone) is distinct from
                      (select min(p) from generate_series(0, 1) d, unnest(times) x,
                              timezone(zone, (t at time zone zone)::date + d + x) p where p > t)), count(*)
           from cast(%s as text) zone, cast('{04:00,21:15}' as time[]) times,
                generate_series(timestamptz '2018-01-01', '2019-01-01', '173 min') t""",
        zone,
    )
    assert wrong == 0 < count


def test_next_publication_refuses_to_guess(db):
    db.fails("22004", "select freshness.next_publication(now(), '{06:00}', null)")
    db.fails("22004", "select freshness.next_publication(now(), '{06:00,null}', 'UTC')")
    db.fails("22023", "select freshness.next_publication(now(), '{06:00}', 'Mars/Olympus')")
    db.fails("54000", "select freshness.next_publication(now(), array_fill(time '06:00', '{86401}'), 'UTC')")
