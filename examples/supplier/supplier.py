"""A made-up tyre supplier on loopback, whose stock keeps moving. It prints its origin, and then serves

    GET /offers?skus=A,B    {"data": [{"sku": "A", "price": {"amount": 12900}, "units": 4}, ...]}

to anyone who has the token in ACME_TOKEN. SIGUSR1 starts an outage, and SIGUSR2 ends it.
"""

import json
import os
import random
import signal
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

SALES_PER_SECOND = 0.05


class Supplier(HTTPServer):
    is_down = False

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.started = time.monotonic()

    def offer(self, sku: str) -> dict[str, object]:
        """Each tyre sells at a pace of its own, and is restocked when it runs low."""
        tyre = random.Random(sku)
        sold = int(tyre.uniform(0, 40) + tyre.expovariate(1 / SALES_PER_SECOND) * (time.monotonic() - self.started))
        return {"sku": sku, "price": {"amount": 100 * tyre.randrange(80, 220)}, "units": 44 - sold % 40}


class Handler(BaseHTTPRequestHandler):
    server: Supplier

    def do_GET(self) -> None:
        if self.server.is_down:
            self.reply(503, {"error": "down for maintenance"})
        elif self.headers["Authorization"] != f"Bearer {os.environ['ACME_TOKEN']}":
            self.reply(401, {"error": "bad token"})
        else:
            skus = parse_qs(urlsplit(self.path).query).get("skus", [""])[0].split(",")
            self.reply(200, {"data": [self.server.offer(sku) for sku in skus]})

    def reply(self, status: int, body: object) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


supplier = Supplier()
signal.signal(signal.SIGUSR1, lambda *_: setattr(supplier, "is_down", True))
signal.signal(signal.SIGUSR2, lambda *_: setattr(supplier, "is_down", False))
print(f"http://127.0.0.1:{supplier.server_port}", flush=True)
supplier.serve_forever()
