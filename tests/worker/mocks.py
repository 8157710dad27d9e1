"""HTTP sources on loopback, shaped like real ones. Each keeps its requests, and fails as it is told to."""

import gzip
import json
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.utils import formatdate
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit


@dataclass
class Request:
    target: str
    headers: Message
    at: float

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


@dataclass
class Reply:
    """A body is bytes, text, or anything else as JSON. With no status, it is sent raw and the connection closed."""

    status: int | None = 200
    body: object = b""
    headers: dict = field(default_factory=dict)

    def content(self):
        text = self.body if isinstance(self.body, str | bytes) else json.dumps(self.body)
        return text.encode() if isinstance(text, str) else text


def validated(request, body, headers=()):
    """The body under its ETag, or 304."""
    headers = {"ETag": f'W/"{sha256(json.dumps(body).encode()).hexdigest()[:16]}"'} | dict(headers)
    return (
        Reply(304, b"", headers) if request.headers["If-None-Match"] == headers["ETag"] else Reply(200, body, headers)
    )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        reply = self.server.receive(Request(self.path, self.headers, time.time()))
        content = reply.content()
        if reply.status is None:
            self.close_connection = True
        else:
            self.send_response_only(reply.status)
            for name, value in (
                {"Date": formatdate(usegmt=True), "Content-Length": len(content)} | reply.headers
            ).items():
                self.send_header(name, value)
            self.end_headers()
        self.wfile.write(content)


class Mock(ThreadingHTTPServer):
    """A fault is a Reply, or a function that takes the request and returns one, or None to answer as usual."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests, self.statuses = [], Counter()
        # The first is for every request, and each of the others for one.
        self.fault, self.next_faults = None, deque()
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def receive(self, request):
        self.requests.append(request)
        fault = self.fault
        with suppress(IndexError):
            fault = self.next_faults.popleft()
        reply = (fault(request) if callable(fault) else fault) or self.answer(request)
        self.statuses[reply.status] += 1
        return reply

    def answer(self, request):
        return Reply(404)

    def hang(self, request):
        """A fault: the answer waits for `released`."""
        self.released.wait()

    def handle_error(self, request, client_address):
        """Workers are killed, time out, and refuse certificates."""
        with suppress(OSError):
            raise

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class Prices(Mock):
    """Offers by key at /offers/SKU, in batches at /offers?skus=A,B, and all of them by cursor at /catalogue."""

    PAGE = 20

    def __init__(self, count=5, tls=None):
        super().__init__(tls)
        self.cents = {f"sku-{number}": 1000 + number for number in range(count)}

    def offer(self, sku):
        return {"sku": sku, "price": {"amount": self.cents[sku], "currency": "EUR"}}

    def answer(self, request):
        if request.path == "/offers":
            skus = request.query["skus"].split(",")
            return Reply(200, {"data": [self.offer(sku) for sku in skus if sku in self.cents]})
        if request.path == "/catalogue":
            rest = [sku for sku in sorted(self.cents) if sku > request.query.get("after", "")]
            cursor = rest[self.PAGE - 1] if len(rest) > self.PAGE else None
            return Reply(200, {"data": [self.offer(sku) for sku in rest[: self.PAGE]], "next": cursor})
        sku = unquote(request.path.removeprefix("/offers/"))
        return validated(request, self.offer(sku)) if sku in self.cents else Reply(404, {"error": "no such offer"})


class GitHub(Mock):
    """A repository's issues, paged by Link, with GitHub's rate-limit headers. A bad token gets 404."""

    def __init__(self, count, token):
        super().__init__()
        self.titles = {number: f"Issue {number}" for number in range(1, count + 1)}
        self.token, self.remaining, self.reset = token, 5000, int(time.time()) + 3600

    def answer(self, request):
        if not request.headers["User-Agent"]:
            return Reply(403, "Request forbidden by administrative rules.")
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return Reply(404, {"message": "Not Found"})
        if time.time() >= self.reset:
            self.remaining, self.reset = 5000, int(time.time()) + 3600
        headers = {"X-RateLimit-Limit": 5000, "X-RateLimit-Remaining": max(self.remaining - 1, 0)}
        headers |= {"X-RateLimit-Reset": self.reset, "X-RateLimit-Resource": "core"}
        if self.remaining == 0:
            return Reply(403, {"message": "API rate limit exceeded"}, headers)
        self.remaining -= 1

        issues = [
            {"number": n, "title": title, "user": {"login": "octocat"}} for n, title in sorted(self.titles.items())
        ]
        page, size = int(request.query.get("page", 1)), int(request.query.get("per_page", 30))
        last = -(-len(issues) // size)
        pages = {"prev": page - 1, "next": page + 1, "last": last, "first": 1}
        url = f"{self.origin}/repositories/1300192/issues"
        links = [
            f'<{url}?{urlencode(request.query | {"page": n})}>; rel="{rel}"'
            for rel, n in pages.items()
            if 1 <= n <= last
        ]
        return validated(request, issues[(page - 1) * size : page * size], headers | {"Link": ", ".join(links)})


class Gbfs(Mock):
    """Two feeds of the General Bikeshare Feed Specification, version 2.3, compressed."""

    def __init__(self, count):
        super().__init__()
        self.stations = {str(n): {"name": f"Tøyen {n}", "num_bikes_available": n % 7} for n in range(count)}

    def feed(self, column):
        stations = [{"station_id": key, column: station[column]} for key, station in self.stations.items()]
        return {"last_updated": int(time.time()), "ttl": 10, "version": "2.3", "data": {"stations": stations}}

    def answer(self, request):
        column = {"/station_information.json": "name", "/station_status.json": "num_bikes_available"}[request.path]
        assert "gzip" in request.headers["Accept-Encoding"]
        body = json.dumps(self.feed(column), ensure_ascii=False).encode()
        return Reply(200, gzip.compress(body), {"Content-Encoding": "gzip", "Content-Type": "application/json"})
