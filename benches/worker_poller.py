"""The poller that an expert would write for one API: aiohttp on uvloop, orjson, and batched upserts with psycopg.

It has no queue, no shared allowance and no guard: it reads every key, and writes a plain table behind the requests.
"""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime

import aiohttp
import orjson
import psycopg
import uvloop

TABLE = (
    """create table polled (sku text primary key, cents integer, units integer, etag text, observed_at timestamptz)"""
)
UPSERT = """
    insert into polled select * from unnest(%b::text[], %b::int[], %b::int[], %b::text[], %b::timestamptz[])
    on conflict (sku) do update set (cents, units, etag, observed_at)
      = (excluded.cents, excluded.units, excluded.etag, excluded.observed_at)
    where polled.observed_at is null or polled.observed_at < excluded.observed_at
"""
CONFIRM = (
    """update polled set observed_at = at from unnest(%b::text[], %b::timestamptz[]) u (key, at) where sku = key"""
)
FLUSH_SECONDS = 0.05


class Poller:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.changed: list[tuple[object, ...]] = []
        self.unchanged: list[tuple[object, ...]] = []

    async def fetch(self, http: aiohttp.ClientSession, items: Iterator[tuple[str, str | None]]) -> None:
        for sku, etag in items:
            asked = datetime.now(UTC)
            async with http.get(
                f"{self.origin}/offers/{sku}", headers={"If-None-Match": etag} if etag else None
            ) as got:
                if got.status == 304:
                    self.unchanged.append((sku, asked))
                elif got.status == 200:
                    offer = orjson.loads(await got.read())
                    self.changed.append((sku, offer["price"]["amount"], offer["units"], got.headers.get("ETag"), asked))

    async def flush(self, db: psycopg.AsyncConnection) -> None:
        batches, self.changed, self.unchanged = {UPSERT: self.changed, CONFIRM: self.unchanged}, [], []
        for sql, rows in batches.items():
            if rows:
                await db.execute(sql, [list(column) for column in zip(*rows, strict=True)])

    async def run(self, dsn: str, concurrency: int) -> None:
        connector, cookies = aiohttp.TCPConnector(limit=concurrency), aiohttp.DummyCookieJar()
        async with (
            await psycopg.AsyncConnection.connect(dsn, autocommit=True) as db,
            aiohttp.ClientSession(connector=connector, cookie_jar=cookies) as http,
        ):
            items = iter(await (await db.execute("select sku, etag from polled")).fetchall())
            fetching = asyncio.gather(*(self.fetch(http, items) for _ in range(concurrency)))
            while not fetching.done():
                await asyncio.wait([fetching], timeout=FLUSH_SECONDS)
                await self.flush(db)
            await fetching
            await self.flush(db)


def poll(dsn: str, origin: str, concurrency: int) -> None:
    """Polls each key of the table once."""
    uvloop.run(Poller(origin).run(dsn, concurrency))
