"""The worker mirrors sources shaped like GitHub's paged API, a GBFS feed and a batch price API."""

import json
import time

import pytest

from tests.cluster import wait_until
from tests.worker.mirror import BRISK, SHAPES
from tests.worker.mocks import Gbfs, GitHub, Prices, Reply

TOKEN = "ghp_16C7e42F292c6912E7710c838347Ae178B4a"


class Issues:
    """GitHub's 95 issues, in ten pages."""

    def __init__(self, mirror, **settings):
        self.mirror, self.github = mirror, mirror.source("github", GitHub(95, TOKEN), **settings)
        mirror.db.run("""
            create table issue (number integer primary key, title text, author text, observed_at timestamptz not null,
                                tombstoned boolean not null default false);
            select freshness.guard('issue', version => 'observed_at',
                                   fields => '{"descriptive": ["title", "author"]}')""")
        url = f"{self.github.origin}/repos/octocat/hello/issues?per_page=10"
        mirror.call("set_endpoint", "issue", "github", url, rows="$[*]", columns='{"author": "$.user.login"}')
        self.config = f"""[origins."{self.github.origin}"]
                          headers.Authorization = {{ prefix = "Bearer ", secret = "{TOKEN}" }}"""

    def fetch(self):
        self.mirror.call("request_refresh", "issue", '{"number": 1}')
        return self.mirror.once(config=self.config)

    def titles(self):
        return dict(self.mirror.db.rows("select number, title from issue where not tombstoned and author = 'octocat'"))


def test_a_paged_listing_is_a_snapshot(mirror):
    issues = Issues(mirror)
    issues.fetch()
    assert issues.titles() == issues.github.titles and len(issues.github.requests) == 10

    # The first page stays as it was, so its ETag says nothing of the others.
    issues.github.titles |= {50: "Edited", 96: "New"}
    del issues.github.titles[77]
    issues.fetch()
    assert issues.titles() == issues.github.titles


@pytest.mark.parametrize(
    "fault",
    [Reply(502), Reply(404), Reply(200, "<html>"), Reply(200, {"message": "Try again"}), Reply(None), Reply(204)],
    ids=["502", "404", "html", "another shape", "reset", "204"],
)
def test_a_listing_that_fails_part_way_deletes_nothing(mirror, fault):
    issues = Issues(mirror, **BRISK)
    # The last page has one issue. Without it, the listing would be within max_change.
    issues.github.titles.update({n: f"Issue {n}" for n in range(96, 102)})
    issues.fetch()
    before = issues.titles()
    issues.github.fault = lambda request: fault if request.query.get("page") == "11" else None
    issues.fetch()
    assert issues.titles() == before and len(before) == 101

    issues.github.fault = None
    del issues.github.titles[3]
    mirror.start(config=issues.config)
    wait_until(lambda: issues.titles() == issues.github.titles)


def test_a_listing_whose_token_expired_deletes_nothing(mirror):
    issues = Issues(mirror)
    issues.fetch()
    issues.github.token = "another"
    assert "status 404" in issues.fetch()
    assert issues.titles() == issues.github.titles


def test_the_remaining_count_on_a_success_is_obeyed(mirror):
    issues = Issues(mirror)
    issues.github.remaining, issues.github.reset = 4, int(time.time()) + 3
    mirror.start(config=issues.config)
    wait_until(lambda: issues.titles() == issues.github.titles)
    assert issues.github.statuses[403] == 0


def test_a_throttling_403_pauses_the_source_until_its_reset(mirror):
    issues = Issues(mirror)
    issues.github.remaining, issues.github.reset = 0, int(time.time()) + 3
    mirror.start(config=issues.config)
    wait_until(lambda: issues.titles() == issues.github.titles)
    assert issues.github.statuses[403] <= 1 and not mirror.is_down("github")


def test_two_feeds_share_a_table(mirror):
    gbfs = mirror.source("oslo", Gbfs(60))
    mirror.db.run("""
        create table station (station_id text primary key, name text, num_bikes_available integer, class_versions jsonb,
                              observed_at timestamptz not null, tombstoned boolean not null default false);
        select freshness.guard('station', version => 'observed_at', absent => 'keep',
                               fields => '{"descriptive": ["name"], "availability": ["num_bikes_available"]}')""")
    for feed, field_class in ("station_information", "descriptive"), ("station_status", "availability"):
        url = f"{gbfs.origin}/{feed}.json"
        mirror.call("set_endpoint", "station", "oslo", url, [field_class], rows="$.data.stations[*]")

    def stations():
        rows = mirror.db.rows("select station_id, name, num_bikes_available from station where not tombstoned")
        return {key: {"name": name, "num_bikes_available": bikes} for key, name, bikes in rows}

    mirror.once()
    assert stations() == gbfs.stations and len(gbfs.requests) == 2

    gbfs.stations["5"]["num_bikes_available"] = 0
    del gbfs.stations["6"]
    mirror.call("request_refresh", "station", json.dumps({"station_id": "5"}))
    mirror.once()
    assert stations() == gbfs.stations


def test_a_batch_costs_one_token_and_the_days_quota_holds(mirror):
    prices = mirror.prices("batch", Prices(200), requests_per_day=7)
    mirror.once()
    assert [len(request.query["skus"].split(",")) for request in prices.requests] == [20] * 7
    assert len(mirror.cents()) == 140 and mirror.cents().items() <= prices.cents.items()


def test_a_key_that_a_batch_lacks_is_kept_and_not_refreshed(mirror):
    prices = mirror.prices("batch")
    mirror.once()
    seen = mirror.db.value("select observed_at from offer where sku = 'sku-1'")
    del prices.cents["sku-1"]
    mirror.refresh("sku-1", "sku-2")
    assert "1 missing" in mirror.once()
    assert mirror.db.row("select observed_at, tombstoned from offer where sku = 'sku-1'") == (seen, False)


def test_a_key_stays_one_path_segment(mirror):
    odd = ["225/45 R17", "a?b=c#d", "50%", "%2F", "æ+ø&å", "@host/", "a,b", "../up", "\\x"]
    prices = Prices(0)
    prices.cents = {sku: number for number, sku in enumerate(odd)}
    mirror.prices(mock=prices)
    mirror.once()
    assert mirror.cents() == prices.cents
    assert all(request.target.count("/") == 2 and "?" not in request.target for request in prices.requests)


def test_a_key_of_dots_is_not_taken_for_another_resource(mirror):
    prices = mirror.prices()
    prices.fault = lambda request: None if "sku-" in request.path else Reply(200, {"price": {"amount": 1}})
    mirror.db.run("insert into offer select 'acme', unnest('{.,..}'::text[]), 7, now() - interval '2 days'")
    mirror.once()
    assert mirror.cents() == prices.cents | {".": 7, "..": 7} and len(prices.requests) == 5


@pytest.mark.parametrize("shape", SHAPES)
def test_the_table_follows_the_source_within_the_allowance(mirror, shape):
    prices = mirror.prices(shape, Prices(50), rate=60, burst=5, **BRISK)
    mirror.start(), mirror.start()
    mirror.converges(prices)
    prices.cents = {sku: cents + 7 for sku, cents in prices.cents.items()}
    mirror.converges(prices)
    prices.cents["new"] = 5
    mirror.db.run("insert into offer values ('acme', 'new', 1, now() - interval '1 day')")
    mirror.converges(prices)
