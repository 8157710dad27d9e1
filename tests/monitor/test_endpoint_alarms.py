"""The alarms on an endpoint's refused answers, and on a pause that its source orders."""

import pytest

from tests.endpoint.conftest import Mirror

GOOD = {"cents": 100, "units": 5}


@pytest.fixture
def mirror(db):
    return Mirror(db).table(rows=1, max_interval="5 minutes").endpoint()


def raised(mirror, at, alarm):
    query = "select subject, problem from freshness.alarms_at(%s) where alarm = %s"
    return mirror.db.rows(query, mirror.time(at), alarm)


@pytest.mark.parametrize("body", ["<html>secret</html>", {"cents": "secret", "units": 5}])
def test_bad_answers_alarm_if_they_go_on(mirror, body):
    for attempt in range(1, 4):
        assert raised(mirror, 3600 * attempt, "requests_failing") == []
        assert mirror.answer(3600 * attempt, body=body) == {"failed": 1}
    ((subject, problem),) = raised(mirror, 3 * 3600, "requests_failing")
    assert subject == "public.offer" and problem.endswith("1 item have been refused, up to 3 times in a row.")
    mirror.answer(24 * 3600, body=GOOD)
    assert raised(mirror, 24 * 3600, "requests_failing") == []


def test_an_endpoint_that_no_longer_fits_its_table(mirror):
    assert raised(mirror, 0, "broken_endpoint") == []
    mirror.db.run("alter table offer disable trigger freshness_endpoint")
    assert "freshness_endpoint" in raised(mirror, 0, "broken_endpoint")[0][1]


@pytest.mark.parametrize(("seconds", "alarms"), [(3600, 0), (7200, 1)])
def test_a_long_pause_alarms_until_it_is_over(mirror, seconds, alarms):
    mirror.answer(3600, 429, Retry_After=str(seconds))
    assert len(raised(mirror, 3601, "source_paused")) == alarms
    assert raised(mirror, 3600 + 2 * seconds, "source_paused") == []


def test_short_pauses_add_up_while_nothing_is_served(mirror):
    for at in (3600, 6600, 9600):
        mirror.answer(at, 429, Retry_After="1800")
    assert [subject for subject, _ in raised(mirror, 9601, "source_paused")] == ["acme"]


def test_a_locked_table_with_an_endpoint_holds_up_neither_alarms_nor_maintain(mirror):
    mirror.db.connect().run("begin; lock offer")
    mirror.db.run("set lock_timeout = '1ms'")
    assert raised(mirror, 0, "broken_endpoint") == []
    assert mirror.db.rows("select rows is not null, problem from freshness.maintain() where step = 'note'") == [
        (True, None)
    ]


def test_content_that_is_never_ready_alarms_after_an_hour(mirror):
    for at in range(0, 3600, 600):
        assert mirror.answer(at, 202) == {"deferred": 1}
        assert raised(mirror, at, "requests_failing") == []
    mirror.answer(3600, 202)
    assert len(raised(mirror, 3600, "requests_failing")) == 1


def test_a_listing_that_the_queue_puts_off_is_not_overdue(db):
    mirror = Mirror(db).table(rows=1).endpoint("https://acme.test/offers")
    for at in range(0, 3000, 600):
        assert mirror.answer(at, body=[{"sku": "k0", **GOOD}]) == {"updated": 1}
    assert raised(mirror, 4 * 3600, "snapshot_overdue") == []
    db.run("select freshness.drop_endpoint('offer', 'acme')")
    assert len(raised(mirror, 4 * 3600, "snapshot_overdue")) == 1
