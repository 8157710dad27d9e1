"""The alarms on a queue's source."""

import pytest

from tests.monitor.feeds import alarms, day, maintain

STOPPED = ("workers_stopped", "acme")


def answer(db, since, until, status, step="10 minutes"):
    """A worker that gets one status for everything."""
    db.run(f"""do $$ declare at timestamptz; begin
        for at in select generate_series('{since}'::timestamptz, '{until}', '{step}') loop
            perform freshness.complete(ticket, {status}, changed => {status} = 200, etag => case
                when {status} = 200 then md5(at::text) end, at => at)
            from freshness.claim('acme', 100, at => at);
        end loop; end $$""")


def track(db, settings):
    db.run(f"select freshness.set_source('acme', {settings}, at => %s)", day(0))
    db.run("select freshness.track('acme', array(select generate_series(1, 50)::text), 'price', at => %s)", day(0))


def test_an_open_breaker(db):
    track(db, "10, 100, max_interval => '5 minutes'")
    answer(db, day(0), day(0, 1), 503)
    assert list(alarms(db, day(0, 1))) == [("breaker_open", "acme")]
    answer(db, day(0, 1, 10), day(0, 3), 200)
    assert alarms(db, day(0, 3)) == {}


def test_an_allowance_too_small(db):
    track(db, "10, requests_per_day => 20")
    assert list(alarms(db, day(0))) == [("allowance", "acme")]
    db.run("select freshness.set_source('acme', 10, requests_per_day => 2000)")
    assert alarms(db, day(0)) == {}


def test_a_day_of_304s_in_the_queue_alarms_once_if_it_is_weekly(db):
    track(db, "10, 100, max_interval => '6 hours', max_conditional => 1000")
    for week, expected in [(0, [("only_304s", "acme")]), (7, [])]:
        answer(db, day(week), day(week + 5), 200, "6 hours")
        answer(db, day(week + 5, 1), day(week + 6, 12), 304, "1 hour")
        maintain(db, day(week + 6, 12))
        assert list(alarms(db, day(week + 6, 12))) == expected
        answer(db, day(week + 7), day(week + 7, 6), 200, "1 hour")
        maintain(db, day(week + 7, 6))


def stopped(db, at):
    return alarms(db, at).get(STOPPED)


def acquire(db, at):
    db.run("select freshness.acquire('acme', at => %s)", at)


@pytest.mark.parametrize("acquiring", [False, True])
def test_stopped_workers_are_one_alarm_until_one_claims(db, acquiring):
    track(db, "10, 100, requests_per_day => 100000, max_interval => '30 minutes'")
    answer(db, day(0), day(0, 2), 200)
    assert stopped(db, day(0, 2, 25)) is None
    for hour in range(3, 30):
        if acquiring:
            acquire(db, day(0, hour))
        maintain(db, day(0, hour, 1))
        assert day(0, 2) < stopped(db, day(0, hour, 1)) < day(0, 2, 31)
    db.run("select freshness.set_source('acme', 20, at => %s)", day(0, 30))
    assert stopped(db, day(0, 30))
    db.run("select freshness.claim('acme', 1, at => %s)", day(0, 30))
    assert stopped(db, day(0, 30, 1)) is None
    maintain(db, day(0, 30, 1))
    assert db.rows("select alarm, cleared_at from freshness.alarm_history") == [(STOPPED[0], day(0, 30, 1))]


def test_a_new_source_gets_time_to_start_its_workers(db):
    db.run("select freshness.set_source('acme', 10, max_interval => '1 minute', at => %s)", day(1))
    db.run("select freshness.track('acme', '{a}', 'price', at => %s)", day(0))
    assert stopped(db, day(1, 0, 1)) is None
    assert stopped(db, day(1, 0, 11)) == day(1)


def test_an_emptied_source_needs_no_workers(db):
    track(db, "10, 100")
    db.run("select freshness.claim('acme', 100, at => %s)", day(0))
    maintain(db, day(1))
    assert stopped(db, day(1)) == day(0, 0, 1)
    db.run("select freshness.untrack('acme', array(select generate_series(1, 50)::text), 'price')")
    assert alarms(db, day(1)) == {}


def test_workers_may_wait_out_a_pause(db):
    track(db, "10, 100")
    db.run(
        """select freshness.complete(ticket, 429, retry_after => '36000', at => %s)
           from freshness.claim('acme', 1, at => %s)""",
        *(day(0), day(0)),
    )
    assert stopped(db, day(0, 11)) is None
    assert stopped(db, day(0, 12)) == day(0, 10)


@pytest.mark.parametrize("acquiring", [False, True])
def test_workers_may_wait_for_tomorrows_quota(db, acquiring):
    track(db, "10, 100, requests_per_day => 20, reserve => 0.5")
    answer(db, day(0), day(0), 200)
    assert stopped(db, day(0, 23)) is None
    if acquiring:
        acquire(db, day(1))
    assert stopped(db, day(1, 1)) is None
    assert day(1) <= stopped(db, day(1, 2)) < day(1, 0, 1)


def test_workers_may_wait_for_a_slow_bucket(db):
    track(db, "1 / 14400.0")
    answer(db, day(0, 12), day(0, 12), 200)
    assert stopped(db, day(0, 17)) is None
    assert stopped(db, day(0, 18)) is not None


def test_a_source_that_is_down_has_its_own_alarm_which_tells_of_missing_probes(db):
    track(db, "10, 100")
    answer(db, day(0), day(0), 503)
    problems = "select alarm, problem ~ 'No worker' from freshness.alarms_at(%s) where source = 'acme'"
    assert db.rows(problems, day(0, 1)) == [("breaker_open", False)]
    assert db.rows(problems, day(1)) == [("breaker_open", True)]


@pytest.mark.parametrize("status", [200, 400])
def test_an_hourly_worker_with_a_backlog_has_not_stopped(db, status):
    track(db, "0.01, 2")
    for hour in range(12):
        assert stopped(db, day(0, hour)) is None
        answer(db, day(0, hour), day(0, hour), status)
    assert db.value("select min(due_at) from freshness.queue") < day(0, 2)


@pytest.mark.parametrize("status", [200, 500])
def test_workers_that_claim_and_never_complete(db, status):
    def claim(minute):
        return db.column("select ticket from freshness.claim('acme', 100, at => %s)", day(0, 0, minute))

    track(db, "10, 100")
    assert claim(0) and claim(1) and alarms(db, day(0, 0, 20)) == {}, "one lost batch is no alarm"
    tickets = claim(20)
    assert alarms(db, day(0, 0, 20)) == {("leases_lapsing", "acme"): day(0, 0, 1)}
    db.run("select freshness.complete(%s, %s, at => %s)", tickets[0], status, day(0, 0, 20))
    assert alarms(db, day(0, 0, 20)) == {}
    assert claim(22) and alarms(db, day(0, 0, 22)) == {}
    assert claim(40) and alarms(db, day(0, 0, 40))
    db.run("select freshness.untrack('acme', array_agg(key), 'price') from freshness.queue")
    assert alarms(db, day(0, 0, 40)) == {}
