"""examples/poller against an HTTP supplier on loopback that changes, loses items, throttles, hangs and goes down."""

import json
import os
import shlex
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.cluster import ROOT, wait_until

EXAMPLE = ROOT / "examples" / "poller"
RATE, BURST = 40, 5


class Supplier(ThreadingHTTPServer):
    def __init__(self, prices):
        super().__init__(("127.0.0.1", 0), Handler)
        self.prices, self.faults, self.down = prices, [], False
        self.arrivals, self.served, self.stopping = [], Counter(), threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        supplier, fault = self.server, None
        supplier.arrivals.append(time.time())
        with suppress(IndexError):
            fault = supplier.faults.pop()
        price = supplier.prices.get(unquote(self.path[1:]))
        etag = f'W/"{price}"'
        if fault == "hang":
            supplier.served["hang"] += 1
            supplier.stopping.wait()
        elif fault == "throttle":
            self.reply(429, {"Retry-After": "1"})
        elif fault == "garbage":
            self.reply(200, {"ETag": etag}, "<html>")
        elif supplier.down:
            self.reply(503)
        elif price is None:
            self.reply(404)
        elif self.headers["If-None-Match"] == etag:
            self.reply(304, {"ETag": etag})
        else:
            body = {"price_cents": price, "available_units": 4, "request_id": len(supplier.arrivals)}
            self.reply(200, {"ETag": etag}, json.dumps(body))

    def reply(self, status, headers=(), body=""):
        self.server.served[status] += 1
        self.send_response(status)
        for name, value in dict(headers, **{"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def supplier():
    with Supplier({f"tyre {number}/55 R16?": 1000 + number for number in range(20)}) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.stopping.set()
        server.shutdown()


@contextmanager
def pollers(db, supplier):
    """Two processes of three workers each, as a role that has only what the docs grant."""
    target = ROOT / "target" / "poller"
    cargo = shlex.split(os.environ.get("CARGO", "cargo"))
    subprocess.run([*cargo, "build", "--quiet", "--locked", "--target-dir", target], cwd=EXAMPLE, check=True)
    dsn = db.connect("poller").dsn
    db.run("select freshness.grant_duty('queue', 'poller'); grant select, insert, update on offer to poller")
    command = [target / "debug" / "poller", dsn, "acme", f"http://127.0.0.1:{supplier.server_port}", "3", "1"]
    # With no environment, no proxy setting can send a request anywhere else.
    started = time.time()
    processes = [subprocess.Popen(command, env={}) for _ in range(2)]
    try:
        yield started, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_table_converges_within_the_allowance(db, supplier):
    def converged():
        return dict(db.rows("select sku, price_cents from offer where not tombstoned")) == supplier.prices

    def down():
        return db.value("select freshness.upstream_down('acme')")

    db.run((EXAMPLE / "schema.sql").read_text())
    db.run(
        """select freshness.set_source('acme', %s, %s, min_interval => '0.2 s', max_interval => '2 s',
                                       breaker_window => '3 s', breaker_cooldown => '0.3 s')""",
        *(RATE, BURST),
    )
    first, second, *others = supplier.prices
    db.run("select freshness.track('acme', %s, 'price')", [first, second, "not yet", *others])
    with pollers(db, supplier) as (started, processes):
        wait_until(converged)
        seen = db.value("select max(observed_at) from offer where not tombstoned")
        wait_until(lambda: db.value("select min(observed_at) from offer where not tombstoned") > seen)

        supplier.faults += ["hang", "hang", "garbage", "throttle"]
        supplier.prices |= {first: 1, "not yet": 2}
        del supplier.prices[second]
        wait_until(lambda: not supplier.faults and converged())

        supplier.down = True
        wait_until(down)
        supplier.prices = {sku: price + 7 for sku, price in supplier.prices.items()} | {second: 3}
        processes[0].kill()
        supplier.down = False
        wait_until(lambda: converged() and not down())

    assert all(supplier.served[kind] for kind in (200, 304, 404, 429, 503, "hang"))
    # A request can arrive late but never early, so this bound holds however slow the machine is.
    for count, arrival in enumerate(sorted(supplier.arrivals), 1):
        assert count <= BURST + RATE * (arrival - started)
