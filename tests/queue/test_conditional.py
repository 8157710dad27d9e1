"""Validators, telling a change, and content_hash."""

import pytest

DATE = "Sun, 04 Jan 2026 10:00:00 GMT"
HOUR = 3_600


@pytest.fixture
def hourly(queue):
    queue.source(min_interval="1 hour", max_interval="1 hour", max_conditional=2)
    queue.track(1)
    return queue


@pytest.mark.parametrize(
    ("etag", "sent"),
    [('W/"a b\\é" ', ('W/"a b\\é" ', None)), (None, (None, DATE)), ('"a"\r\nCookie: b', (None, DATE))],
)
def test_validators_come_back_byte_for_byte_and_the_etag_is_preferred(hourly, etag, sent):
    hourly.complete(hourly.claim(0)[0], 200, 0, etag=etag, last_modified=DATE)
    (again,) = hourly.claim(HOUR)
    assert (again.etag, again.last_modified) == sent
    hourly.complete(again, 304, HOUR)
    assert hourly.claim(2 * HOUR)[0][3:5] == sent


def test_a_server_that_says_304_for_ever_is_found_out(hourly):
    sent = []

    def stuck(content):
        def answer(claimed):
            sent.append(claimed.etag)
            return {"status": 304} if claimed.etag else {"etag": "same", "content_hash": content}

        return answer

    for hour in range(6):
        hourly.poll(hour * HOUR, stuck("before" if hour == 0 else "after"))
    assert sent == [None, "same", "same", None, None, None]
    assert not hourly.item("validators_trusted")
    hourly.poll(6 * HOUR, lambda claimed: {"etag": "mended"})
    assert hourly.claim(7 * HOUR)[0].etag == "mended"


def test_a_validator_is_also_checked_by_the_clock(queue):
    queue.source(min_interval="1 hour", max_interval="1 hour", max_conditional=1000)
    queue.track(1)
    queue.poll(0, lambda claimed: {"etag": "a"})
    assert queue.claim(3 * HOUR)[0].etag is None


def test_a_run_of_304s_outlasts_the_checks_and_ends_with_new_content(hourly):
    for hour in range(6):
        hourly.poll(hour * HOUR, lambda claimed: {"status": 304 if claimed.etag else 200, "etag": "a"})
    assert (hourly.status("not_modified_since"), hourly.status("not_modified")) == (HOUR, 4)
    for hour in (6, 7):
        hourly.poll(hour * HOUR, lambda claimed, hour=hour: {"etag": str(hour)})
    assert hourly.status("not_modified_since") is None


@pytest.mark.parametrize(
    ("first", "second", "changed"),
    [
        ({}, {"changed": True}, True),
        ({"content_hash": "\\x01"}, {"content_hash": "\\x02"}, True),
        ({"content_hash": "\\x01", "etag": "a"}, {"content_hash": "\\x01", "etag": "b"}, False),
        ({"content_hash": "\\x01"}, {"content_hash": "\\x02", "changed": False}, False),
        ({"etag": "a"}, {"etag": "b"}, True),
        ({"etag": "a"}, {"etag": "a"}, False),
        ({"etag": "a"}, {"status": 304}, False),
        ({}, {"status": 404}, True),
        ({"status": 404}, {}, True),
        ({"status": 404}, {"status": 410}, False),
        ({}, {}, None),
    ],
)
def test_what_counts_as_a_change(hourly, first, second, changed):
    hourly.poll(0, lambda claimed: first)
    hourly.poll(HOUR, lambda claimed: second)
    hourly.replan(HOUR)
    an_hour = hourly.db.value("select mean_rate * 3600 from freshness.queue_rates")
    assert (an_hour and an_hour > 1) == changed


@pytest.mark.parametrize(
    ("one", "other", "ignore", "same"),
    [
        ('{"a": 1, "b": [1, 2]}', '{"b": [1, 2.0], "a": 1.00}', [], True),
        ('{"a": 1, "id": 1, "b": [{"id": 2}]}', '{"a": 1, "b": [{"id": 3}]}', ["id"], True),
        ('{"id": 1, "a/b": {"id": 1}}', '{"id": 1, "a/b": {"id": 2}}', ["/a~1b/id"], True),
        ('{"id": 1, "a": {"id": 1}}', '{"id": 2, "a": {"id": 1}}', ["/a/id"], False),
        ('["id"]', "[]", ["id", ""], False),
        ("[1, 2]", "[2, 1]", [], False),
        ("[[1], 2]", "[[1, 2]]", [], False),
        ("10", "1", [], False),
        ("1", '"1"', [], False),
        ("9007199254740993", "9007199254740992", [], False),
        ('{"a": null}', "{}", [], False),
    ],
)
def test_content_hash(shared_db, one, other, ignore, same):
    sql = "select freshness.content_hash(%s, %s) = freshness.content_hash(%s, %s)"
    assert shared_db.value(sql, one, ignore, other, ignore) == same


def test_content_hash_keeps_its_value_and_takes_any_depth(shared_db):
    stored = "sha256('{:a\\000[#1.5\\000n))')"
    assert shared_db.value(f"""select freshness.content_hash('{{"a": [1.50, null]}}', null) = {stored}""")
    assert shared_db.value("select length(freshness.content_hash(%s))", "[" * 5000 + "]" * 5000) == 32
    assert shared_db.value("select freshness.content_hash(null)") is None
