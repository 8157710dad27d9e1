"""A whole source, page by page."""

import pytest

HOUR, DAY = 3_600, 86_400
URL = "https://acme.test/offers?per_page=20"


def page(numbers, cents=100):
    return [{"sku": f"k{number}", "cents": cents, "units": 5} for number in numbers]


def test_pages_are_followed_and_promoted_together(mirror):
    mirror.table(40).endpoint(URL)
    link = '<https://acme.test/offers?page=9>; rel="last"; title="a, <b>", </offers?a=1,2&page=2>; rel="prefetch NEXT"'
    assert mirror.answer(0, body=page(range(20), 7), link=link, etag='"1"') == {"staged": 20}
    assert mirror.row("cents") == 100
    (request,) = mirror.claim(5)
    assert request[2:] == ("https://acme.test/offers?a=1,2&page=2", {}, [])
    outcomes = mirror.complete(request, 5, body=page(range(21, 41)), etag='"2"')
    assert outcomes == {"updated": 39, "inserted": 1, "deleted": 1}
    assert (mirror.row("observed_at"), mirror.row("observed_at", "k30"), mirror.item("polled_at", "")) == (0, 5, 0)
    assert mirror.claim(10) == [] and mirror.claim(DAY)[0][2:] == (URL, {}, [])
    assert mirror.db.value("select count(*) from freshness.endpoint_page") == 0


@pytest.mark.parametrize(
    ("cursor", "parameter", "url"),
    [("a b&c", "after", URL + "&after=a%20b%26c"), ("/p2", None, "https://acme.test/p2")],
)
def test_a_cursor_in_the_body_gives_the_next_page(mirror, cursor, parameter, url):
    mirror.table().endpoint(URL, rows="$.data[*]", next_page="$.next", page_parameter=parameter)
    mirror.answer(0, body={"data": page([0]), "next": cursor})
    (request,) = mirror.claim(0)
    assert request.url == url
    assert mirror.complete(request, 0, body={"data": [], "next": cursor}) == {"inserted": 1}


@pytest.mark.parametrize(
    "answer",
    [
        {"status": 404},
        {"status": 204},
        {"status": 206, "body": {"data": page([98])}},
        {"body": {"error": "try later"}},
        {"body": {"data": [{"sku": "k98", "cents": "dear", "units": 1}]}},
        {"body": {"data": page([98])}, "link": "<https://other.test/3>; rel=next"},
        {"body": {"data": page([98])}, "link": f"<{URL}&page=2>; rel=next"},
    ],
)
def test_a_listing_that_fails_part_way_changes_nothing_and_starts_again(mirror, answer):
    mirror.table(100).endpoint(URL, rows="$.data[*]")
    mirror.answer(0, body={"data": page(range(98), 7)}, link=f"<{URL}&page=2>; rel=next")
    assert mirror.answer(0, **answer) == {"failed": 1}
    assert mirror.live() == 100 and mirror.row("cents") == 100 and mirror.claim(600)[0].url == URL


def test_a_page_that_found_the_source_down_is_asked_for_again(mirror):
    mirror.table().endpoint(URL)
    mirror.answer(0, body=page([0]), link="</2>; rel=next")
    mirror.answer(0, 503)
    (request,) = mirror.claim(2)
    assert request.url == "https://acme.test/2" and mirror.complete(request, 2, body=page([1])) == {"inserted": 2}


def test_pages_that_go_round_are_noticed(mirror):
    mirror.table().endpoint(URL)
    outcomes = [mirror.answer(0, body=page([0]), link=f"</{number % 3}>; rel=next") for number in range(6)]
    assert outcomes[-1] == {"failed": 1} and "loop" in mirror.problems()[0]


def test_a_listing_that_would_delete_too_much_is_refused(mirror):
    mirror.table(100).endpoint(URL)
    assert mirror.answer(0, body=page(range(50), 7), etag='"a"') == {"updated": 50, "refused": 1}
    assert mirror.live() == 100 and "max_change" in mirror.problems()[0]
    mirror.endpoint(URL, max_change=1, at=10)
    assert mirror.answer(10, body=page(range(50))) == {"updated": 50, "deleted": 50}


def test_a_listing_may_grow(mirror):
    mirror.table(9).endpoint(URL)
    assert mirror.answer(0, body=page(range(100)))["inserted"] == 91


def test_a_listing_that_is_refused_three_times_is_an_outage(mirror):
    mirror.table(20).endpoint(URL)
    for at in (0, 600, HOUR):
        assert mirror.status("breaker") == "closed" and mirror.answer(at, 404) == {"failed": 1}
    assert mirror.status("breaker") == "open" and mirror.live() == 20


def test_a_304_confirms_a_listing_of_one_page(mirror):
    mirror.table(3).endpoint(URL)
    mirror.answer(0, body=page(range(3)), etag='"a"')
    assert mirror.answer(DAY, 304) == {"confirmed": 3} and mirror.row("observed_at") == DAY


def test_a_cached_listing_neither_overwrites_nor_deletes(mirror):
    mirror.table().endpoint(URL, max_change=1)
    mirror.answer(0, body=page(range(3)))
    assert mirror.answer(DAY, body=page([0], 7), age=str(2 * DAY)) == {"stale": 1} and mirror.live() == 3


def test_a_refresh_during_a_listing_has_it_fetched_again(mirror):
    mirror.table(2).endpoint(URL)
    mirror.answer(0, body=page([0]), link="</2>; rel=next")
    mirror.refresh(1, "k0")
    mirror.answer(2, body=page([1]))
    assert mirror.answer(3, body=page(range(2))) == {"updated": 2} and mirror.claim(4) == []


def test_a_snapshot_by_another_path_counts_as_a_poll(mirror):
    mirror.table(1, min_interval="1 hour", max_interval="1 hour").endpoint(URL)
    mirror.answer(0, body=page([0]))
    mirror.db.run("create table staging as select sku, cents, units from offer")
    mirror.call("promote_snapshot", "offer", "staging", mirror.time(3000), at=3000)
    assert mirror.claim(HOUR + 100) == [] and len(mirror.claim(3000 + HOUR)) == 1


def test_a_listing_finds_the_keys_that_another_class_asks_for(mirror):
    mirror.table(guard="version => 'observed_at', absent => 'keep'", columns=", class_versions jsonb")
    mirror.endpoint(URL, field_classes=["price"]).endpoint(
        "https://acme.test/stock/{sku}", field_classes=["Availability"]
    )
    mirror.answer(0, body=page([0], 7))
    assert mirror.row("cents, units") == (7, None)
    mirror.answer(1, body={"units": 3, "cents": 999})
    assert mirror.row("cents, units") == (7, 3) and mirror.claim(2) == []


@pytest.mark.parametrize("path", ["$.states", "$.states[*]"])
def test_a_row_may_be_an_array(mirror, path):
    columns = '{"sku": "$[0]", "cents": "$[1]", "units": "$[2]"}'
    mirror.table().endpoint("https://acme.test/states", rows=path, columns=columns)
    assert mirror.answer(0, body={"states": [["k0", 7, 8], ["k1", 9, None]]}) == {"inserted": 2}
    assert mirror.row("cents, units") == (7, 8)


def test_a_link_with_single_quotes_and_dots_is_followed(mirror):
    mirror.table().endpoint("https://acme.test/v1/offers")
    mirror.answer(0, body=[{"sku": "k0", "cents": 1, "units": 1}], Link="<../v2/./offers?page=2>; rel='next'")
    assert [request.url for request in mirror.claim(0)] == ["https://acme.test/v2/offers?page=2"]
