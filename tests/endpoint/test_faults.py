"""Whose fault an answer is, and the limits that a source announces."""

from email.utils import format_datetime

import pytest

HOUR, DAY = 3_600, 86_400
ROW = {"cents": 100, "units": 5}


def number(request):
    return int(request.keys[0]["sku"][1:])


@pytest.mark.parametrize("most", [1, 200])
@pytest.mark.parametrize(
    "answer",
    [
        (404, None),
        (410, None),
        (400, None),
        (403, None),
        (301, None),
        (301, None, {"location": "/login"}),
        (200, "<html>"),
    ],
)
def test_a_source_that_refuses_everything_is_down_and_loses_next_to_nothing(mirror, answer, most):
    mirror.table(200).endpoint().poll(0)
    for at in range(DAY, DAY + 70):
        mirror.poll(at, lambda request: answer, most)
    for at in range(DAY + 70, DAY + 3 * HOUR, 300):
        assert mirror.status("breaker") != "closed"
        assert sum(mirror.poll(at, lambda request: answer, most).values()) <= 1
    assert mirror.live() >= 197 and mirror.status("last_failure_status") == answer[0]
    for at in range(DAY + 3 * HOUR, 3 * DAY, 12 * HOUR):
        mirror.poll(at)
    assert mirror.status("breaker") == "closed" and mirror.live() == 200


@pytest.mark.parametrize("status", [403, 400, 404])
def test_a_few_bad_items_side_by_side_never_open_the_breaker(mirror, status):
    mirror.table(200).endpoint()
    bad = sorted(range(200), key=lambda number: f"k{number}")[:15]
    for at in [0, 5, 30, 300, 900, HOUR, DAY, DAY + HOUR, 2 * DAY]:
        for request in mirror.claim(at):
            mirror.complete(request, at, *((status, None) if number(request) in bad else (200, ROW)))
            assert mirror.status("breaker") == "closed"
    assert mirror.live() == (185 if status == 404 else 200)


def test_copies_from_a_cache_do_not_vouch_for_an_origin_that_refuses_everything(mirror):
    mirror.table(100).endpoint().poll(0)
    for at in range(DAY, DAY + 1200, 60):
        cached = (200, ROW, {"age": at - DAY + 300})
        mirror.poll(at, lambda request, cached=cached: (404, None) if number(request) % 10 else cached)
    assert mirror.live() >= 97 and mirror.status("breaker") != "closed"


def test_a_healthy_key_is_asked_for_to_settle_a_doubt(mirror):
    mirror.table(50, min_interval="2 hours").endpoint().poll(0)
    mirror.refresh(100, *[f"k{number}" for number in range(6)])
    for at in range(100, 110):
        mirror.poll(at, lambda request: (404, None) if number(request) < 6 else (200, ROW))
    assert mirror.live() == 44 and mirror.status("spent_today") <= 66


def test_forbidden_neighbours_that_are_claimed_one_by_one_leave_the_breaker_closed(mirror):
    mirror.table(100).endpoint()
    for _ in range(60):
        mirror.poll(0, lambda request: (403, None) if request.keys[0]["sku"] < "k3" else (200, ROW), most=1)
        assert mirror.status("breaker") == "closed"


def test_rows_that_an_outage_deleted_come_back_however_long_it_lasts(mirror):
    mirror.table(5, max_interval="10 minutes").endpoint()
    for at in range(0, 2 * HOUR, 120):
        mirror.poll(at, lambda request, at=at: (404, None) if at < HOUR else (200, ROW))
    assert mirror.live() == 5


def test_many_keys_that_really_went_are_deleted_in_the_end(mirror):
    mirror.table(100, max_interval="1 hour").endpoint()
    for at in range(0, 6 * HOUR, 600):
        mirror.poll(at, lambda request: (404, None) if request.keys[0]["sku"] < "k5" else (200, ROW))
    assert mirror.db.value("select bool_and(tombstoned = (sku < 'k5')) from offer")


def test_a_broken_path_deletes_nothing_while_the_sources_other_paths_work(mirror):
    mirror.table(50, guard="version => 'observed_at', absent => 'keep'", columns=", class_versions jsonb")
    mirror.endpoint("https://acme.test/p/{sku}", field_classes=["price"])
    mirror.endpoint("https://acme.test/s/{sku}", field_classes=["availability"])
    for at in range(0, 2 * DAY, 6 * HOUR):
        mirror.poll(at, lambda request: (404, None) if "/s/" in request.url else (200, ROW))
    assert mirror.live() >= 47


def test_keys_that_never_existed_are_no_outage(mirror):
    mirror.table().endpoint().refresh(0, *[f"junk{number}" for number in range(60)])
    assert mirror.poll(0, lambda request: (404, None)) == {"missing": 60}
    assert mirror.status("breaker") == "closed" and mirror.db.value("select count(*) from offer") == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"X-RateLimit-Remaining": "3", "X-RateLimit-Reset": "1767571300"},
        {"x-rate-limit-remaining": 3, "x-rate-limit-reset": 1767571300000},
        {"RateLimit-Remaining": "3", "RateLimit-Reset": "100"},
        {"X-RateLimit-Remaining": "900, 3", "X-RateLimit-Reset": "5000, 100", "Age": "1"},
        {"RateLimit": "limit=50, remaining=3, reset=100"},
        {"RateLimit": '"day";r=900;t=8000, "a,b";r=3;t=100'},
        {"x-ratelimit-remaining": "3", "x-ratelimit-reset": "1577836900", "date": "Wed, 01 Jan 2020 00:00:00 GMT"},
    ],
)
def test_a_quota_is_kept_to_and_requests_in_flight_count(mirror, headers):
    mirror.table(20).endpoint()
    first, _ = mirror.claim(0, 2)
    mirror.complete(first, 0, body=ROW, **headers)
    assert len(mirror.claim(1, lease="1 hour")) == 2 and mirror.claim(99) == []
    assert mirror.call("acquire", "acme", at=99)[0][0].total_seconds() == 1
    assert len(mirror.claim(100)) == 17


def test_a_cached_answers_quota_is_ignored(mirror):
    mirror.table(2).endpoint()
    mirror.complete(mirror.claim(0, 1)[0], 0, body=ROW, age="500", ratelimit_remaining="0", ratelimit_reset="100")
    assert len(mirror.claim(1)) == 1


@pytest.mark.parametrize("headers", [{"retry-after": "90"}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "90"}])
def test_a_throttling_403_pauses_and_blames_no_one(mirror, headers):
    mirror.table(30).endpoint()
    assert mirror.poll(0, lambda request: (403, None, headers)) == {"deferred": 30}
    assert (mirror.status("breaker"), mirror.status("paused_until"), mirror.item("failures")) == ("closed", 90, 0)
    assert mirror.claim(89) == [] and len(mirror.claim(90)) == 30


@pytest.mark.parametrize("headers", [{}, {"x-ratelimit-remaining": "-1"}])
def test_a_429_waits_for_its_reset(mirror, headers):
    mirror.table(1).endpoint().answer(0, 429, x_ratelimit_reset="30", **headers)
    assert mirror.status("paused_until") == 30


def test_retry_after_may_be_a_date_by_a_clock_that_is_wrong(mirror):
    mirror.table(1).endpoint()
    date, until = (format_datetime(mirror.time(at), usegmt=True) for at in (DAY, DAY + 30))
    mirror.answer(0, 503, date=date, retry_after=until)
    assert mirror.status("paused_until") == 30


def test_a_request_that_was_not_sent_is_no_ones_fault(mirror):
    requests = mirror.table(20).endpoint().claim(0)
    mirror.call("complete_requests", [request.ticket for request in requests], [0] * 20)
    assert len(mirror.claim(0)) == 20 and mirror.item("failures") == 0


SHAPES = {
    "listing": (20, "https://acme.test/offers", 1),
    "few keys": (4, "https://acme.test/offers/{sku}", 1),
    "one batch": (30, "https://acme.test/offers?skus={sku}", 50),
}


@pytest.mark.parametrize(
    ("shape", "answer"),
    [
        *((shape, (status, None)) for shape in SHAPES for status in (503, 401, 404)),
        ("one batch", (200, [])),
        *((shape, (200, "<html>")) for shape in SHAPES),
    ],
)
def test_a_small_source_is_known_to_be_down_and_its_rows_do_not_wait_once_it_is_back(mirror, shape, answer):
    rows, url, batch = SHAPES[shape]
    mirror.table(rows).endpoint(url, batch=batch)
    everything = [{"sku": f"k{number}"} for number in range(rows)]

    def served(request):
        return 200, [key | ROW for key in request.keys or everything]

    mirror.poll(0, served)
    for at in range(600, 8 * HOUR, 300):
        mirror.poll(at, lambda request: answer)
    assert mirror.status("breaker") != "closed"
    for at in range(8 * HOUR, 9 * HOUR, 120):
        mirror.poll(at, served)
    assert mirror.status("breaker") == "closed" and mirror.live() == rows
    assert mirror.db.value("select min(observed_at) from offer") >= mirror.time(8 * HOUR)


def test_a_key_that_fails_for_good_beside_healthy_ones_backs_off_and_is_no_outage(mirror):
    mirror.table(5).endpoint().poll(0)
    failed = 0
    for at in range(600, DAY, 600):
        failed += mirror.poll(at, lambda request: (200, ROW) if number(request) else (500, None))["failed"]
        assert mirror.status("breaker") == "closed"
    assert failed <= 10


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"X-RateLimit-Requests-Remaining": "0", "X-RateLimit-Requests-Reset": "600"}, 600),
        ({"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "1m0s"}, 60),
        ({"X-RateLimit-Remaining-Minute": "7", "X-RateLimit-Remaining-Second": "0"}, 1),
        ({"X-RateLimit-Remaining-Day": "0", "X-RateLimit-Remaining-Second": "0"}, 60),
    ],
)
def test_a_quota_under_a_gateways_own_names_is_kept_to(mirror, headers, wait):
    mirror.table(2).endpoint()
    mirror.complete(*mirror.claim(0, 1), 0, 200, ROW, **headers)
    assert mirror.keys(wait - 0.1) == [] and "k1" in mirror.keys(wait)
