"""An item's fault or its source's, and the HTTP rules that `complete` shares with endpoints."""

import itertools

import pytest

from tests.timed import START

HOUR, DAY = 3_600, 86_400
HOURLY = {"min_interval": "1 hour", "max_interval": "1 hour"}


@pytest.mark.parametrize("status", [400, 401, 403, 404, 500])
def test_items_that_go_bad_for_good_never_open_the_breaker_of_a_slow_source(queue, status):
    queue.source(requests_per_day=2400)
    queue.track(100)
    queue.poll(0)
    for at in range(0, 3 * HOUR, 20):
        queue.poll(at, lambda claimed: {"status": status if int(claimed.key[1:]) % 25 == 0 else 200})
        assert not queue.down(at)
    assert queue.item("last_status") == status


@pytest.mark.parametrize("status", [301, 400, 403, 404, 410])
def test_a_source_that_suddenly_refuses_everything_is_down_until_it_serves_again(queue, status):
    queue.source(**HOURLY)
    queue.track(100)
    queue.poll(0)
    queue.poll(HOUR, lambda claimed: {"status": status})
    assert queue.down(HOUR) and queue.status("last_failure_status") == status
    assert len(queue.poll(HOUR + 30, lambda claimed: {"status": status})) == 1 and queue.down(HOUR + 30)
    queue.poll(HOUR + 90)
    assert not queue.down(HOUR + 90)


def test_a_gone_item_is_asked_for_ever_more_rarely_until_it_is_back(queue):
    queue.source(min_interval="1 day")
    queue.track(1)
    hours = [hour for hour in range(100) if queue.poll(hour * HOUR, lambda claimed: {"status": 410})]
    gaps = [later - earlier for earlier, later in itertools.pairwise(hours)]
    assert gaps[:3] == [1, 2, 4] and 21 <= gaps[-1] <= 24
    queue.poll(6 * DAY)
    queue.poll(7 * DAY, lambda claimed: {"status": 410})
    assert queue.poll(7 * DAY + HOUR) == ["k0"]


@pytest.mark.parametrize(("named", "sent", "polled"), [('"b"', None, 0), ('W/"a"', '"a"', HOUR), (None, '"a"', HOUR)])
def test_a_304_counts_only_for_the_stored_etag(queue, named, sent, polled):
    queue.source(**HOURLY)
    queue.track(1)
    queue.poll(0, lambda claimed: {"etag": '"a"'})
    queue.poll(HOUR, lambda claimed: {"status": 304, "etag": named})
    assert queue.item("polled_at") == polled and queue.claim(2 * HOUR)[0].etag == sent


@pytest.mark.parametrize("status", [202, 204, 206])
def test_no_validator_is_stored_without_its_content(queue, status):
    queue.source()
    queue.track(1)
    queue.poll(0, lambda claimed: {"status": status, "etag": '"a"'})
    assert queue.item("etag") is None and queue.item("polled_at") == (0 if status == 204 else None)


@pytest.mark.parametrize("status", [403, 429, 503])
@pytest.mark.parametrize("unit", [1, 1000])
def test_retry_after_may_be_a_unix_time(queue, status, unit):
    queue.source()
    queue.track(1)
    queue.poll(0, lambda claimed: {"status": status, "retry_after": int(START.timestamp() + 75) * unit})
    assert queue.claim(74) == [] and len(queue.claim(75)) == 1


def test_retry_after_of_zero_still_backs_off(queue):
    queue.source()
    queue.track(1000)
    seconds = []
    for at in range(300):
        for claimed in queue.claim(at, 1):
            queue.complete(claimed, 429, at, retry_after="0")
            seconds.append(at)
    assert seconds[:6] == [0, 1, 2, 4, 8, 16] and len(seconds) <= 10 and queue.status("paused_since") == 0
