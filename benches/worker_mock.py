"""A supplier that costs little beside its clients: a process of its own, which parses no more than it must."""

import asyncio
import multiprocessing
import socket
from email.utils import formatdate
from pathlib import Path
from typing import cast

import uvloop

BODY = b'{"sku": "sku-%d", "price": {"amount": %d, "currency": "EUR"}, "units": %d, "name": "Touring 205/55 R16 91V"}'
HEAD = b"HTTP/1.1 %s\r\nDate: %s\r\nContent-Type: application/json\r\n%s"


class Supplier:
    """Serves /offers/sku-N. In each round one offer in five changes."""

    def __init__(self, has_etags: bool) -> None:
        self.has_etags, self.date = has_etags, b""
        self.round, self.served = multiprocessing.RawValue("q"), multiprocessing.RawValue("q")
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
            serve = multiprocessing.get_context("fork").Process
            self.process = serve(target=lambda: uvloop.run(self.serve(listener)), daemon=True)
            self.process.start()

    def cents(self, number: int) -> int:
        return 1000 + (number + int(self.round.value)) // 5

    def answer(self, request: bytes) -> bytes:
        self.served.value += 1
        number = int(request[len(b"GET /offers/sku-") : request.index(b" HTTP/")])
        cents = self.cents(number)
        etag = b'ETag: "%d"\r\n' % cents if self.has_etags else b""
        if etag and etag[len(b"ETag") :] in request:
            return HEAD % (b"304 Not Modified", self.date, etag) + b"\r\n"
        body = BODY % (number, cents, number % 40)
        return HEAD % (b"200 OK", self.date, etag) + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)

    async def serve(self, listener: socket.socket) -> None:
        await asyncio.get_running_loop().create_server(lambda: Connection(self), sock=listener, backlog=1024)
        while True:
            self.date = formatdate(usegmt=True).encode()
            await asyncio.sleep(0.05)

    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def close(self) -> None:
        self.process.kill()
        self.process.join()


class Connection(asyncio.Protocol):
    def __init__(self, supplier: Supplier) -> None:
        self.supplier, self.request = supplier, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.request += data
        if self.request.endswith(b"\r\n\r\n"):
            self.transport.write(self.supplier.answer(self.request))
            self.request = b""
