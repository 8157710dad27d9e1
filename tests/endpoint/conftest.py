"""A table of offers, whose endpoint is answered at stated times."""

import json
from collections import Counter, namedtuple

import pytest

from tests.timed import Timed

Request = namedtuple("Request", "ticket source url headers keys")


class Mirror(Timed):
    def table(self, rows=0, guard="version => 'observed_at'", columns="", **source):
        """Offers k0, k1, … that were observed an hour before the start."""
        self.db.run(f"""
            create table offer (sku text primary key, cents int, units int, observed_at timestamptz not null,
                                tombstoned boolean not null default false {columns});
            select freshness.guard('offer', {guard}, fields => '{{"price": ["cents"], "availability": ["units"]}}')""")
        self.call("set_source", "acme", source.pop("requests_per_second", 1000), **source)
        self.db.run(
            "insert into offer select 'k' || n, 100, 5, %s from generate_series(0, %s - 1) n", self.time(-3600), rows
        )
        return self

    def endpoint(self, url="https://acme.test/offers/{sku}", **settings):
        self.call("set_endpoint", "offer", "acme", url, **settings)
        return self

    def claim(self, at, most=100_000, **options):
        return [Request(*row) for row in self.call("claim_requests", most, at=at, **options)]

    def keys(self, at, most=100_000):
        return [key["sku"] for request in self.claim(at, most) for key in request.keys]

    def complete(self, request, at, status=200, body=None, **headers):
        headers = json.dumps({name.replace("_", "-"): value for name, value in headers.items()})
        body = body if body is None or isinstance(body, str) else json.dumps(body)
        return dict(self.call("complete_request", request.ticket, status, headers, body, at=at))

    def answer(self, at, status=200, body=None, **headers):
        """Answers the one request that is due."""
        (request,) = self.claim(at)
        return self.complete(request, at, status, body, **headers)

    def poll(self, at, answer=lambda request: (200, {"cents": 100, "units": 5}), most=100_000):
        """Answers all that is due, one by one, and sums the outcomes."""
        outcomes = Counter()
        for request in self.claim(at, most):
            status, body, *headers = answer(request)
            outcomes.update(self.complete(request, at, status, body, **dict(*headers)))
        return outcomes

    def refresh(self, at, *skus):
        return self.call("request_refresh", "offer", json.dumps([{"sku": sku} for sku in skus]), at=at)[0][0]

    def ingest(self, at, look=True, **row):
        self.call("ingest", "offer", json.dumps(row), look, at=at)

    def row(self, columns, sku="k0"):
        values = tuple(map(self.plain, self.db.rows(f"select {columns} from offer where sku = %s", sku)[0]))
        return values if len(values) > 1 else values[0]

    def live(self):
        return self.db.value("select count(*) from offer where not tombstoned")

    def problems(self):
        return self.db.column("select problem from freshness.failed_requests where is_failing order by url")


@pytest.fixture
def mirror(db):
    db.run("set synchronous_commit = off")
    return Mirror(db)
