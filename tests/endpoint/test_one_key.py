"""A request for each key: what its answer writes, and how it is dated."""

import json
from email.utils import format_datetime

import pytest

HOUR, DAY = 3_600, 86_400
ROW = {"cents": 120, "units": 5}
COUNTED = {"guard": "version => 'v'", "columns": ", v bigint not null default 0, source_as_of timestamptz"}


def test_an_answer_is_written_and_its_item_rescheduled(mirror):
    mirror.table(1).endpoint(rows="$.data", columns='{"cents": "$.price.amount"}')
    (request,) = mirror.claim(0)
    assert request[1:] == ("acme", "https://acme.test/offers/k0", {}, [{"sku": "k0"}])
    body = {"data": {"price": {"amount": 120}, "Units": 4, "observed_at": "2031-01-01"}}
    assert mirror.complete(request, 2, body=body) == {"updated": 1}
    assert mirror.row("cents, units, observed_at") == (120, 4, 0)
    assert mirror.claim(10) == [] and mirror.item("polled_at") == 0
    assert mirror.complete(request, 3, body=body) == {"expired": 0}
    assert mirror.answer(DAY, body=body) == {"updated": 1}


@pytest.mark.parametrize("table", [{}, COUNTED])
@pytest.mark.parametrize("header", ["Age", "Date"])
def test_a_cached_copy_is_as_old_as_it_is(mirror, table, header):
    mirror.table(1, **table).endpoint()
    mirror.answer(0, body={"cents": 100, "units": 0})

    def produced(then, now):
        return {header: str(now - then) if header == "Age" else format_datetime(mirror.time(then), usegmt=True)}

    mirror.refresh(60, "k0")
    assert mirror.answer(60, body={"cents": 100, "units": 9}, etag='"old"', **produced(-1800, 60)).keys() <= {
        "stale",
        "conflict",
    }
    assert mirror.row("units, observed_at") == (0, 0) and mirror.item("etag") is None
    mirror.answer(DAY, body=ROW, **produced(DAY - 600, DAY))
    assert mirror.row("cents, observed_at") == (120, DAY - 600)


@pytest.mark.parametrize("status", [200, 203])
@pytest.mark.parametrize("table", [{}, COUNTED])
def test_a_304_vouches_for_the_content_that_came_with_its_validator(mirror, status, table):
    mirror.table(1, **table).endpoint()
    mirror.answer(0, status, ROW, ETag='"a"')
    (request,) = mirror.claim(DAY)
    assert request.headers == {"If-None-Match": '"a"'}
    mirror.ingest(DAY - 5, sku="k0", cents=7, units=7, v=0)
    mirror.complete(request, DAY, 304, etag='W/"a"')
    assert mirror.row("cents, observed_at") == (120, DAY)


@pytest.mark.parametrize("sent", [True, False])
def test_a_304_for_other_content_confirms_nothing(mirror, sent):
    mirror.table(1).endpoint()
    mirror.answer(0, body=ROW, **({"etag": '"a"'} if sent else {}))
    assert mirror.answer(DAY, 304, etag='"b"') == {"failed": 1}
    assert mirror.row("observed_at") == 0 and mirror.claim(DAY + 2)[0].headers == {}


@pytest.mark.parametrize(
    ("status", "body", "outcome"), [(202, ROW, "deferred"), (204, None, "failed"), (206, ROW, "failed")]
)
def test_a_success_with_no_whole_content_writes_nothing(mirror, status, body, outcome):
    mirror.table(1).endpoint()
    assert mirror.answer(0, status, body, etag='"a"') == {outcome: 1}
    assert mirror.row("cents, observed_at, tombstoned") == (100, -HOUR, False)
    assert mirror.claim(2)[0].headers == {}


def test_a_202_is_asked_for_again_when_it_says(mirror):
    mirror.table(1).endpoint()
    mirror.answer(0, 202, retry_after="40")
    assert mirror.claim(39) == [] and mirror.status("paused_until") is None and mirror.keys(40) == ["k0"]


@pytest.mark.parametrize("table", [{}, COUNTED])
def test_a_404_deletes_and_is_asked_for_ever_more_rarely_until_it_is_let_go(mirror, table):
    mirror.table(2, **table).endpoint()
    hours = []
    for hour in range(80):
        for request in mirror.claim(hour * HOUR):
            is_gone = request.keys == [{"sku": "k0"}]
            mirror.complete(request, hour * HOUR, 404 if is_gone else 200, ROW)
            hours += [hour] * is_gone
        assert mirror.row("tombstoned")
    assert hours[:4] == [0, 1, 3, 7] and len(hours) <= 7 and mirror.status("items") == 1


def test_a_key_that_comes_back_is_revived(mirror):
    mirror.table(1, **COUNTED).endpoint()
    mirror.answer(0, 410)
    assert mirror.answer(HOUR, body=ROW) == {"revived": 1}


def test_a_cached_404_does_not_delete_a_newer_row(mirror):
    mirror.table(1).endpoint()
    assert mirror.answer(0, 404, age="7200") == {"stale": 1}
    assert mirror.live() == 1 and mirror.item("absent_until") is None


@pytest.mark.parametrize(
    ("tombstone", "column", "live"), [("gone_at", ", gone_at timestamptz", "gone_at is null"), ("", "", "true")]
)
def test_a_404_deletes_under_any_kind_of_tombstone(mirror, tombstone, column, live):
    mirror.table(1, guard=f"version => 'observed_at', tombstone => '{tombstone}'", columns=column).endpoint()
    assert mirror.answer(0, 404) == {"deleted": 1}
    assert mirror.db.value(f"select count(*) from offer where {live}") == 0


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("<html>", "invalid input syntax for type json"),
        ("[" * 100_000, "stack depth"),
        ("", "no body"),
        ("x" * (2**25 + 1), "over the limit"),
        ('{"error": "try later"}', "none of the table's feed columns"),
        ('{"cents": "dear", "units": 1}', 'column "cents"'),
        ('{"cents": -1, "units": 1}', "check constraint"),
        ('{"sku": "other", "cents": 1, "units": 1}', 'for key "other"'),
        ('[{"cents": 1, "units": 1}, {"cents": 2, "units": 1}]', "which key"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_answer_fails_alone_and_is_kept(mirror, body, problem):
    mirror.table(5, columns=", check (cents > 0)").endpoint()
    requests = mirror.claim(0)
    bodies = [(body if request.keys == [{"sku": "k2"}] else json.dumps(ROW)).encode() for request in requests]
    rows = mirror.call("complete_requests", [request.ticket for request in requests], [200] * 5, None, bodies)
    assert [outcome for _, outcome, _ in rows] == ["updated", "updated", "failed", "updated", "updated"]
    ((url, kept, text),) = mirror.db.rows("select url, body, problem from freshness.failed_requests")
    assert (url, kept) == ("https://acme.test/offers/k2", body[:16384]) and problem in text
    assert mirror.keys(2) == ["k2"]


@pytest.mark.parametrize(("absent", "columns"), [("default", ""), ("keep", ", class_versions jsonb")])
def test_an_error_that_names_its_key_is_not_a_row(mirror, absent, columns):
    mirror.table(1, guard=f"version => 'observed_at', absent => '{absent}'", columns=columns).endpoint()
    assert mirror.answer(0, body={"sku": "k0", "error": "try later"}) == {"failed": 1}
    assert mirror.row("cents, observed_at") == (100, -HOUR)
    assert mirror.answer(5, body={"sku": "k0", "name": "tyre"}) == {"updated" if absent == "default" else "failed": 1}


def test_a_path_that_runs_into_a_null_or_an_empty_array_has_a_value(mirror):
    mirror.table(1, columns=", tags text[] default '{old}'")
    mirror.db.run("select freshness.guard('offer', version => 'observed_at')")
    mirror.endpoint(columns='{"cents": "$.price.amount", "tags": "$.tags[*].name"}')
    assert mirror.answer(0, body={"price": None, "error": "try later"}) == {"failed": 1}
    assert mirror.answer(5, body={"sku": {"id": 7}, "price": None, "tags": [], "units": 2}) == {"updated": 1}
    assert mirror.row("cents, units, tags") == (None, 2, [])


def test_odd_characters_do_not_stop_a_feed(mirror):
    mirror.table(1, columns=", name text")
    mirror.db.run("select freshness.guard('offer', version => 'observed_at')")
    (request,) = mirror.endpoint().claim(0)
    body = b'\xef\xbb\xbf{"cents": 1, "units": 1, "name": "a\x00b\\u0000c\\\\u0000\\ud83d\\ude00\\ud83d\xff"}'
    mirror.call("complete_requests", [request.ticket], [200], None, [body])
    assert mirror.row("name") == "abc\\u0000\U0001f600\ufffd\ufffd"


def test_keys_are_percent_encoded_and_dots_are_never_asked_for(mirror):
    mirror.table().endpoint()
    for sku in ["a/b?c#d,e é@x", "..", "."]:
        mirror.ingest(0, sku=sku, cents=1, units=1)
    assert [request.url for request in mirror.claim(0)] == ["https://acme.test/offers/a%2Fb%3Fc%23d%2Ce%20%C3%A9%40x"]


def test_a_key_of_several_columns_is_spelt_as_row_key_spells_it(mirror):
    mirror.call("set_source", "7", 10)
    mirror.db.run("""
        create table fare (line int, day date, n numeric, cents int, observed_at timestamptz not null,
                           tombstoned boolean not null default false, primary key (line, day, n));
        select freshness.guard('fare', version => 'observed_at', source_column => 'line');
        insert into fare values (7, '2026-03-01', 1.50, 1, '2020-01-01'), (8, '2026-03-01', 1, 1, '2020-01-01')""")
    mirror.call("set_endpoint", "fare", "7", "http://t.test:80/{line}/{day}?n={n}")
    (request,) = mirror.claim(0)
    assert request.url == "http://t.test/7/2026-03-01?n=1.5"
    assert request.keys == mirror.db.column("select freshness.row_key(f) from fare f where line = 7")
    assert mirror.complete(request, 0, body={"cents": 2, "line": 8}) == {"updated": 1}
    assert mirror.db.rows("select line, cents from fare order by 1") == [(7, 2), (8, 1)]


def test_a_redirect_is_a_new_request_and_a_permanent_one_is_remembered(mirror):
    mirror.table(1).endpoint()
    assert mirror.answer(0, 301, location="/v2/k0") == {"redirected": 1}
    assert mirror.answer(0, 307, location="k0.json") == {"redirected": 1}
    (request,) = mirror.claim(0)
    assert request.url == "https://acme.test/v2/k0.json" and mirror.status("spent_today") == 3
    assert mirror.complete(request, 0, body=ROW) == {"updated": 1}
    assert mirror.claim(DAY)[0].url == "https://acme.test/v2/k0"


@pytest.mark.parametrize("location", ["https://other.test/", "//other.test", "http://acme.test/", "k0"])
def test_a_redirect_never_leaves_the_origin_or_loops(mirror, location):
    mirror.table(1).endpoint()
    assert mirror.answer(0, 302, location=location) == {"failed": 1}
    assert mirror.claim(1) == [] and mirror.claim(HOUR)[0].url == "https://acme.test/offers/k0"


def test_each_kind_of_ticket_goes_back_to_its_own_function(mirror):
    (request,) = mirror.table(1).endpoint().claim(0)
    mirror.call("track", "acme", ["t"], "price")
    ((ticket, key, *_),) = mirror.call("claim", "acme", 10)
    assert key == "t"
    mirror.db.fails("42809", "select freshness.complete(%s, 200)", request.ticket)
    mirror.db.fails("42809", "select freshness.complete_request(%s, 200)", ticket)
