"""A database that mirrors mocks, and the workers between them."""

import json
import time
from contextlib import ExitStack

from tests.cluster import wait_until
from tests.worker.mocks import Prices
from tests.worker.process import Worker

OFFER = """
    create table offer (
      supplier text, sku text, cents integer not null check (cents >= 0), observed_at timestamptz not null,
      source_as_of timestamptz, tombstoned boolean not null default false, primary key (supplier, sku));
    select freshness.guard('offer', version => 'observed_at', source_column => 'supplier',
                           fields => '{"price": ["cents"]}');
"""
CENTS = '{"cents": "$.price.amount"}'
SHAPES = {
    "key": ("/offers/{sku}", {}),
    "batch": ("/offers?skus={sku}", {"batch": 20, "rows": "$.data[*]"}),
    "listing": ("/catalogue", {"rows": "$.data[*]", "next_page": "$.next", "page_parameter": "after"}),
}
# A source that is polled all the time, and whose breaker opens and closes in moments.
BRISK = {"min_interval": "0.2 s", "max_interval": "1 s", "breaker_window": "3 s", "breaker_cooldown": "0.2 s"}


class Mirror(ExitStack):
    def __init__(self, db, directory):
        super().__init__()
        self.db, self.directory, self.allowances, self.workers = db, directory, {}, []
        self.dsn = db.connect("fetcher").dsn
        db.run("select freshness.grant_duty('queue', 'fetcher')")

    def mock(self, mock):
        self.callback(mock.stop)
        return mock

    def call(self, function, *arguments, **named):
        places = ["%s"] * len(arguments) + [f"{name} => %s" for name in named]
        self.db.run(f"select freshness.{function}({', '.join(places)})", *arguments, *named.values())

    def source(self, name, mock, rate=200, burst=50, **settings):
        """Declares a source, whose origin the workers may then call."""
        self.allowances[self.mock(mock)] = time.time(), rate, burst
        self.call("set_source", name, rate, burst, **settings)
        return mock

    def prices(self, shape="key", mock=None, name="acme", **settings):
        """A price API as an endpoint of the table offer, with each of its keys due."""
        prices, (path, endpoint) = self.source(name, mock or Prices(), **settings), SHAPES[shape]
        if not self.db.value("select to_regclass('offer')"):
            self.db.run(OFFER)
        self.call("set_endpoint", "offer", name, prices.origin + path, columns=CENTS, **endpoint)
        self.refresh(*prices.cents, source=name)
        return prices

    def refresh(self, *skus, source="acme"):
        self.call("request_refresh", "offer", json.dumps([{"supplier": source, "sku": sku} for sku in skus]))

    def start(self, *arguments, config="", database=None, **environment):
        """A worker whose role has the queue duty and no other privilege."""
        allowed = [f"--allow={mock.origin}" for mock in self.allowances]
        arguments = f"--database={database or self.dsn}", *allowed, *arguments
        self.workers.append(self.enter_context(Worker(self.directory, *arguments, config=config, **environment)))
        return self.workers[-1]

    def once(self, *arguments, **options):
        return self.start("--once", *arguments, **options).ends()

    def cents(self, source="acme"):
        return dict(self.db.rows("select sku, cents from offer where supplier = %s and not tombstoned", source))

    def converges(self, prices, source="acme"):
        wait_until(lambda: self.cents(source) == prices.cents)

    def is_down(self, source="acme"):
        return self.db.value("select freshness.upstream_down(%s)", source)

    def problems(self):
        return self.db.column("select problem from freshness.failed_requests")

    def alarms(self):
        return self.db.column("select alarm from freshness.alarms")

    def check_allowances(self):
        """A request can arrive late but never early, so this bound holds however slow the machine is."""
        for mock, (since, rate, burst) in self.allowances.items():
            for count, at in enumerate(sorted(request.at for request in mock.requests), 1):
                assert count <= burst + rate * (at - since)
