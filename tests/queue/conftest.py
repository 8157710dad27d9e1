"""A source named acme, worked at stated times."""

import json
from collections import namedtuple

import pytest

from tests.timed import Timed

Claimed = namedtuple("Claimed", "ticket key field_class etag last_modified probe")


class Queue(Timed):
    def source(self, requests_per_second=1000, **settings):
        self.call("set_source", "acme", requests_per_second, **settings)

    def track(self, keys, field_class="price", **options):
        keys = [f"k{number}" for number in range(keys)] if isinstance(keys, int) else keys
        return self.call("track", "acme", keys, field_class, **options)[0][0]

    def claim(self, at, most=100_000, **options):
        return [Claimed(*row) for row in self.call("claim", "acme", most, at=at, **options)]

    def complete(self, claimed, status, at, **answer):
        return self.call("complete", claimed.ticket, status, at=at, **answer)[0][0]

    def poll(self, at, answer=lambda claimed: {"changed": False}, latency=0):
        """Claims all that is due, answers it (200 unless told), and returns the keys."""
        claimed = self.claim(at)
        if claimed:
            results = [{"ticket": row.ticket, "status": 200} | answer(row) for row in claimed]
            assert self.call("complete_many", json.dumps(results), at=at + latency) == [(len(claimed),)]
        return [row.key for row in claimed]

    def acquire(self, at, cost=1):
        return self.call("acquire", "acme", cost, at=at)[0][0].total_seconds()

    def replan(self, at):
        return self.call("replan", "acme", at=at)[0][0]

    def down(self, at):
        return self.call("upstream_down", "acme", at=at)[0][0]


@pytest.fixture
def queue(db):
    db.run("set synchronous_commit = off")
    return Queue(db)
