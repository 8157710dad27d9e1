"""What the worker and the database together make of a source that misbehaves."""

import gzip
import json
import time
import zlib
from email.utils import formatdate

import pytest

from tests.cluster import wait_until
from tests.worker.mirror import BRISK
from tests.worker.mocks import Prices, Reply

LIMIT = 32 << 20


def offer(cents):
    return {"price": {"amount": cents}}


@pytest.fixture
def prices(mirror):
    """Five offers that have been fetched once."""
    prices = mirror.prices()
    mirror.once()
    assert mirror.cents() == prices.cents
    return prices


@pytest.fixture
def answer(mirror, prices):
    """Has the source give these replies for sku-1, and returns the worker's log."""

    def answer(*replies, arguments=()):
        prices.next_faults.extend(replies)
        mirror.refresh("sku-1")
        log = mirror.once(*arguments)
        assert not prices.next_faults
        return log

    return answer


def row(mirror):
    return mirror.db.row("select cents, observed_at, tombstoned from offer where sku = 'sku-1'")


def test_a_304_confirms_the_row(mirror, prices, answer):
    cents, seen, _ = row(mirror)
    answer(None)
    assert prices.statuses[304] == 1 and row(mirror)[0] == cents and row(mirror)[1] > seen


def test_an_etag_goes_back_byte_for_byte(prices, answer):
    answer(Reply(200, offer(7), {"ETag": '"\xe5\xc3\xa5"'}))
    answer(None)
    assert prices.requests[-1].headers["If-None-Match"] == '"\xe5\xc3\xa5"'


def test_a_304_for_another_etag_confirms_nothing(mirror, prices, answer):
    before, asked = row(mirror), len(prices.requests)
    prices.fault = Reply(503)
    answer(Reply(304, headers={"ETag": '"other"'}))
    assert row(mirror) == before
    answer(None)
    assert prices.requests[asked].headers["If-None-Match"] and not prices.requests[-1].headers["If-None-Match"]


@pytest.mark.parametrize("header", ["Age", "Date"])
def test_an_old_copy_from_a_cache_does_not_overwrite_a_newer_value(mirror, answer, header):
    before, old = row(mirror), {"Age": 3600, "Date": formatdate(time.time() - 3600, usegmt=True)}
    answer(Reply(200, offer(7), {header: old[header]}))
    assert row(mirror) == before


def test_a_cached_copy_is_as_old_as_the_cache_says(mirror):
    mirror.prices().fault = Reply(200, offer(7), {"Age": 3590})
    mirror.once()
    assert set(mirror.db.column("select freshness.label_row(o) from offer o")) == {"1 hour ago"}


def test_a_203_stores_its_row_with_its_etag(mirror, prices, answer):
    answer(Reply(203, offer(7), {"ETag": '"v203"'}))
    assert row(mirror)[0] == 7
    answer(None)
    assert prices.requests[-1].headers["If-None-Match"] == '"v203"'


@pytest.mark.parametrize(
    "reply",
    [Reply(202, offer(7)), Reply(204), Reply(206, offer(7), {"Content-Range": "bytes 0-23/900"})],
    ids=lambda reply: reply.status,
)
def test_a_success_without_the_whole_content_writes_nothing(mirror, prices, answer, reply):
    before, reply.headers["ETag"] = row(mirror), '"partial"'
    prices.fault = Reply(503)
    answer(reply)
    assert row(mirror) == before
    answer(None)
    assert prices.requests[-1].headers["If-None-Match"] != '"partial"'


@pytest.mark.parametrize("status", [404, 410])
def test_an_item_that_is_gone_is_deleted_and_let_go(mirror, prices, status):
    prices.fault = lambda request: Reply(status) if request.path.endswith("sku-1") else None
    mirror.refresh(*prices.cents)
    mirror.start()
    del prices.cents["sku-1"]
    mirror.converges(prices)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_followed_as_a_request_of_its_own(mirror, prices, answer, status):
    answer(Reply(status, headers={"Location": "/moved/sku-1"}), Reply(200, offer(7)))
    assert prices.requests[-1].path == "/moved/sku-1" and row(mirror)[0] == 7


def test_a_loop_of_redirects_ends(mirror, prices, answer):
    prices.fault = lambda request: Reply(302, headers={"Location": f"/again/{len(prices.requests)}"})
    answer()
    assert set(mirror.problems()) == {"the redirects loop, or are more than 5"}
    begun = [request for request in prices.requests if request.target.startswith("/offers/")]
    assert len(prices.requests) <= 6 * len(begun)


BAD = {
    "html": Reply(200, "<html>"),
    "cut short": Reply(200, '{"price": {"amou'),
    "empty": Reply(200),
    "a bad value": Reply(200, offer("much")),
    "a broken constraint": Reply(200, offer(-1)),
    "nested too deep": Reply(200, "[" * 100_000 + "]" * 100_000),
    "bad gzip": Reply(200, "plain", {"Content-Encoding": "gzip"}),
    "gzip cut short": Reply(200, gzip.compress(json.dumps(offer(7)).encode())[:-6], {"Content-Encoding": "gzip"}),
    "less than its length": Reply(None, 'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"price": {"amount": 7}}'),
    "not HTTP": Reply(None, "SSH-2.0\r\n"),
    "no answer": Reply(None),
}


@pytest.mark.parametrize("reply", BAD.values(), ids=BAD)
def test_a_bad_answer_fails_alone_and_is_kept_to_be_read(mirror, prices, reply):
    before = row(mirror)
    prices.cents = {sku: cents + 1 for sku, cents in prices.cents.items()}
    prices.fault = lambda request: reply if request.path.endswith("sku-1") else None
    mirror.refresh(*prices.cents)
    log = mirror.once()
    assert row(mirror) == before and mirror.cents() == prices.cents | {"sku-1": before[0]}
    assert mirror.db.column("select url from freshness.failed_requests") == [f"{prices.origin}/offers/sku-1"]
    assert f"WARN  acme: GET {prices.origin}/offers/sku-1 failed: " in log


def test_a_body_that_stays_bad_raises_an_alarm(mirror, answer):
    for _ in range(3):
        answer(Reply(200, "<html>"))
    assert mirror.db.value("select body from freshness.failed_requests") == "<html>"
    assert "requests_failing" in mirror.alarms()


NAMED = '{"price": {"amount": 7}, "name": "Blåbær"}'
ENCODED = {
    "a BOM": Reply(200, b"\xef\xbb\xbf" + NAMED.encode()),
    "an escaped NUL": Reply(200, NAMED.replace("Bl", "B\\u0000l")),
    "a raw NUL": Reply(200, NAMED.replace("Bl", "B\0l") + "\0"),
    "UTF-16": Reply(200, NAMED.encode("utf-16")),
    "Latin-1": Reply(200, NAMED.encode("latin-1"), {"Content-Type": 'application/json; charset="ISO-8859-1"'}),
    "UTF-8 called Latin-1": Reply(200, NAMED, {"Content-Type": "text/plain;charset=iso-8859-1"}),
    "deflate": Reply(200, zlib.compress(NAMED.encode()), {"Content-Encoding": "deflate"}),
    "chunks": Reply(None, f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2c\r\n{NAMED}\r\n0\r\n\r\n"),
}


@pytest.mark.parametrize("reply", ENCODED.values(), ids=ENCODED)
def test_an_encoding_does_not_stop_a_feed(mirror, reply):
    mirror.source("acme", prices := Prices()).fault = reply
    mirror.db.run("""
        create table item (sku text primary key, name text, observed_at timestamptz not null, tombstoned boolean);
        select freshness.guard('item', version => 'observed_at')""")
    mirror.call("set_endpoint", "item", "acme", f"{prices.origin}/offers/{{sku}}")
    for _ in range(2):
        mirror.call("request_refresh", "item", '{"sku": "a"}')
        assert "WARN" not in mirror.once()
    assert mirror.db.column("select name from item") == ["Blåbær"] and len(prices.requests) == 2


def test_the_body_limit_applies_after_decompression(mirror, answer):
    def padded(length):
        return Reply(
            200, gzip.compress(json.dumps(offer(length)).encode().ljust(length), 1), {"Content-Encoding": "gzip"}
        )

    answer(padded(LIMIT))
    assert row(mirror)[0] == LIMIT
    answer(padded(LIMIT + 1))
    assert row(mirror)[0] == LIMIT and "32" in mirror.problems()[0]


def test_a_request_that_hangs_times_out(mirror, prices, answer):
    prices.fault = prices.hang
    assert "timed out after 300ms" in answer(arguments=["--timeout=300ms"])
    assert "timed out after 300ms" in mirror.db.value("select problem || body from freshness.failed_requests")


def test_a_source_that_refuses_connections_is_named_in_the_log(mirror):
    mirror.prices().stop()
    assert "Connection refused" in mirror.once()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (lambda: {"Retry-After": 2}, 429),
        (lambda: {"Retry-After": int(time.time()) + 3}, 429),
        (lambda: {"Retry-After": formatdate(time.time() + 3, usegmt=True)}, 503),
        (lambda: {"RateLimit": '"default";r=0;t=2'}, 200),
        (lambda: {"RateLimit-Remaining": 0, "RateLimit-Reset": 2}, 200),
    ],
    ids=["seconds", "a Unix time", "a date", "RateLimit", "RateLimit-Reset"],
)
def test_a_pause_is_kept_and_then_work_goes_on(mirror, headers, status):
    prices = mirror.prices()
    prices.next_faults.append(lambda request: Reply(status, prices.offer(request.path.split("/")[-1]), headers()))
    mirror.start("--concurrency=1")
    mirror.converges(prices)
    assert prices.requests[1].at - prices.requests[0].at > 1.9


def test_a_retry_after_of_zero_still_backs_off(mirror):
    prices = mirror.prices(mock=Prices(100))
    prices.fault = Reply(429, headers={"Retry-After": 0})
    mirror.start("--concurrency=1")
    wait_until(lambda: len(prices.requests) >= 3)
    assert prices.requests[2].at - prices.requests[0].at > 1


def test_a_long_pause_raises_an_alarm(mirror, answer):
    answer(Reply(429, headers={"Retry-After": 86400}))
    assert "source_paused" in mirror.alarms()


def test_a_few_forbidden_items_never_open_the_breaker(mirror):
    prices = mirror.prices(mock=Prices(40), **BRISK)
    worker = mirror.start()
    mirror.converges(prices)
    prices.fault = lambda request: Reply(403) if request.path.endswith(("-1", "-2", "-3")) else None
    for _ in range(8):
        refused = prices.statuses[403]
        mirror.refresh("sku-1", "sku-2", "sku-3")
        wait_until(lambda refused=refused: mirror.is_down() or prices.statuses[403] >= refused + 3)
        assert not mirror.is_down()
    assert "status 403" in worker.stop() and mirror.cents() == prices.cents


@pytest.mark.parametrize(
    "reply",
    [Reply(404), Reply(400), Reply(401), Reply(503), Reply(301, headers={"Location": "/login"}), Reply(200, "<html>")],
    ids=lambda reply: reply.status,
)
def test_one_answer_to_everything_opens_the_breaker_and_deletes_next_to_nothing(mirror, reply):
    prices = mirror.prices(mock=Prices(100), **BRISK)
    mirror.start()
    mirror.converges(prices)
    prices.fault = reply
    wait_until(mirror.is_down)
    assert len(mirror.cents()) >= 95

    prices.fault, prices.cents = None, {sku: cents + 1 for sku, cents in prices.cents.items()}
    wait_until(lambda: len(mirror.cents().items() & prices.cents.items()) >= 95 and not mirror.is_down())
