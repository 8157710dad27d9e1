"""Many keys in one request."""

import random

HOUR, DAY = 3_600, 86_400
URL = "https://acme.test/offers?skus={sku}"


def skus(request):
    return [key["sku"] for key in request.keys]


def prices(request, cents=lambda sku: 100):
    return 200, [{"sku": sku, "cents": cents(sku), "units": 5} for sku in skus(request)]


def test_a_batch_costs_one_token(mirror):
    mirror.table(250).endpoint(URL, batch=100)
    requests = mirror.claim(0)
    assert [len(request.keys) for request in requests] == [100, 100, 50] and mirror.status("spent_today") == 3
    assert requests[0].url == "https://acme.test/offers?skus=" + ",".join(skus(requests[0]))
    assert len({sku for request in requests for sku in skus(request)}) == 250
    assert mirror.complete(requests[2], 0, *prices(requests[2])) == {"updated": 50}
    assert len(mirror.keys(61)) >= 200, "leases that ran out come back"


def test_a_key_that_the_answer_lacks_is_counted_and_one_not_asked_for_is_ignored(mirror):
    mirror.table(3).endpoint(URL, batch=10)
    body = [{"sku": sku, "cents": 7, "units": 1} for sku in ["k0", "k1", "intruder"]] + [
        None,
        {"sku": "k2", "error": "?"},
    ]
    assert mirror.answer(0, body=body) == {"updated": 2, "missing": 1}
    assert mirror.live() == 3 and mirror.row("observed_at", "k2") == -HOUR


def test_an_error_in_place_of_the_rows_is_a_failure(mirror):
    mirror.table(3).endpoint(URL, batch=10, rows="$.data[*]")
    assert mirror.answer(0, body={"error": "token expired"}) == {"failed": 3} and "nothing at" in mirror.problems()[0]


def test_a_delete_while_a_batch_is_out_loses_neither_the_answer_nor_a_revived_row(mirror):
    (request,) = mirror.table(3).endpoint(URL, batch=10).claim(10)
    mirror.ingest(5, sku="k0", tombstoned=True)
    mirror.ingest(15, sku="k1", tombstoned=True)
    assert mirror.claim(16) == [] and mirror.call("next_request_in", at=16)[0][0]
    assert mirror.complete(request, 17, *prices(request)) == {"revived": 1, "stale": 1, "updated": 1}
    assert sorted(mirror.keys(DAY)) == ["k0", "k2"]


def test_a_404_for_a_batch_deletes_nothing(mirror):
    mirror.table(1).endpoint(URL, batch=10)
    assert mirror.answer(0, 404) == {"failed": 1} and mirror.live() == 1


def test_a_key_that_spoils_its_batch_is_found_and_kept_apart(mirror):
    mirror.table(64).endpoint(URL, batch=64)
    for at in range(0, 30, 2):
        mirror.poll(at, lambda request: prices(request, lambda sku: "dear" if sku == "k37" else 1))
    assert mirror.db.column("select sku from offer where cents <> 1") == ["k37"]
    assert mirror.status("breaker") == "closed" and len(mirror.problems()) == 1
    assert sorted(len(request.keys) for request in mirror.claim(2 * DAY)) == [1, 63]


def test_a_key_that_makes_the_source_fail_does_not_starve_its_batch(mirror):
    mirror.table(32).endpoint(URL, batch=32)
    for at in range(0, 600, 10):
        mirror.poll(at, lambda request: (500, None) if "k5" in skus(request) else prices(request, lambda sku: 1))
    assert mirror.db.column("select sku from offer where cents <> 1") == ["k5"]


def test_a_batch_that_found_the_source_down_is_retried_whole(mirror):
    mirror.table(20).endpoint(URL, batch=20)
    mirror.answer(0, 503)
    assert [len(request.keys) for at in range(1, 11) for request in mirror.claim(at / 10)] == [20]


def test_a_redirected_batch_keeps_its_keys(mirror):
    mirror.table(6).endpoint(URL, batch=3)
    first, _ = mirror.claim(0)
    mirror.complete(first, 0, 308, location="/v2?page=x")
    (again,) = mirror.claim(0)
    assert (again.url, again.keys) == ("https://acme.test/v2?page=x", first.keys)
    assert mirror.complete(again, 0, *prices(again)) == {"updated": 3}


def test_a_batch_is_filled_with_the_keys_that_gain_most(mirror):
    mirror.table(6, requests_per_day=4).endpoint(URL, batch=3)
    mirror.poll(0, prices)
    for sku in ["k1", "k2", "k4"]:
        mirror.ingest(HOUR, sku=sku, cents=100, units=5)
    mirror.refresh(HOUR + 100, "k0")
    assert sorted(mirror.keys(HOUR + 100)) == ["k0", "k3", "k5"]


def test_a_url_stays_short_enough_to_send(mirror):
    mirror.table().endpoint(URL, batch=100)
    mirror.refresh(0, *[f"{number:0300}" for number in range(100)])
    requests = mirror.claim(0)
    assert max(len(request.url) for request in requests) <= 8000 and sum(len(r.keys) for r in requests) == 100


def test_a_daily_quota_lasts_the_day(mirror):
    random.seed(1)
    mirror.table(30, requests_per_day=48).endpoint(URL, batch=100)
    times = [
        at
        for at in range(0, DAY, 300)
        if mirror.poll(at, lambda request: prices(request, lambda sku: random.randrange(10**6)))
    ]
    assert 30 <= len(times) <= 48 and times[-1] > DAY - 2 * HOUR
