"""A numbered stream with a watermark, whose messages come late, twice or never, and whose snapshots come late too."""

import json
import random

import pytest

from tests.timed import Timed
from tests.truth import KEYS, Source, check_ages


class Consumer(Timed):
    def __init__(self, db):
        super().__init__(db)
        self.applied = set()

    def receive(self, at, number, sent_at, row):
        """A message with no row is a heartbeat, which repeats the last number."""
        with self.db.connection.transaction():
            if row:
                self.call("ingest", "offer", json.dumps(row | {"source_as_of": str(self.time(sent_at))}), at=at)
                self.call("note_sequence", "deltas", number, at=at)
                self.applied.add(number)
            if number in self.applied:
                self.call("set_watermark", "offer", self.time(sent_at), stream="deltas", at=at)

    def promote(self, at, as_of, rows, staging="staging"):
        self.db.run("truncate staging")
        self.db.run("insert into staging select * from jsonb_populate_recordset(null::staging, %s)", json.dumps(rows))
        self.call("promote_snapshot", "offer", staging, self.time(as_of), max_change=10.0, at=at)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("absent", ["error", "keep"])
def test_no_value_is_older_than_its_watermark_says(db, absent, seed):
    db.run(f"""
        set synchronous_commit = off;
        create table staging (sku text, cents int, units int, source_version bigint);
        create view prices as select sku, cents, source_version from staging;
        create table offer (like staging, primary key (sku), source_as_of timestamptz, observed_at timestamptz not null,
                            tombstoned boolean not null default false, class_versions jsonb);
        select freshness.guard('offer', absent => '{absent}',
                               fields => '{{"price": ["cents"], "availability": ["units"]}}')""")
    rng, consumer = random.Random(seed), Consumer(db)
    source, in_flight, vouched = Source(rng), [], 0
    consumer.receive(0, source.version, 0, source.since(KEYS[-1], 0)[0])
    consumer.promote(0, 0, source.live(KEYS, 0))
    for now in range(300, 90_000, 300):
        row = None
        if rng.random() < 0.6:
            key = rng.choice(KEYS)
            before, row = source.since(key, now)[0], source.change(key, now, may_delete=True)
            unchanged = [name for name in ("cents", "units") if absent == "keep" and before.get(name) == row.get(name)]
            row = {name: row[name] for name in row if name not in unchanged} | {"tombstoned": "cents" not in row}
        for delay in rng.choice([[1]] * 40 + [[400], [400], [2_000], [1, 3_000], []]):
            in_flight.append((now + delay, consumer.receive, source.version, now, row))
        if rng.random() < 0.07:
            snapshot = now + 1, source.live(KEYS, now), rng.choice(["staging", "prices"][: 1 + (absent == "keep")])
            in_flight.append((now + rng.choice([2, 1_000]), consumer.promote, *snapshot))
        for at, deliver, *arguments in sorted(in_flight, key=lambda flying: flying[0]):
            if now <= at < now + 300:
                deliver(at, *arguments)
                check_ages(consumer, source, at)
        if now % 1_800 == 0:
            consumer.call("maintain", at=now + 299)
        lifted = """select from offer o, freshness.assess_row(o, 'price', 'listing', at => %s) a
                    where a.as_of > o.observed_at"""
        vouched += bool(db.rows(lifted, consumer.time(now + 299)))
    assert vouched > 10
