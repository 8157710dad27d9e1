"""Replays a trace through an endpoint in batches of 20, and asks how many uniform batches reach the same freshness.

POLLS_PER_DAY sets the allowance: as many requests as would poll each item that often, in full batches.
"""

import json
import os
from dataclasses import replace

import numpy as np

from benches.harness import Bench
from benches.queue_replay import ITEMS, REPLAN_EVERY, stage_of
from benches.queue_rivals import DAY, TICK, Score, Stage, curves, needed
from benches.trace import read_trace, timestamp
from tests.cluster import Db

NEEDS_TRACE = True
BATCH = 20
TARGETS = {("queensland-fuel", 2.0): 2.3}
TABLE = """
    create table copy (item text primary key, value integer, observed_at timestamptz not null, tombstoned boolean);
    select freshness.guard('copy', version => 'observed_at', fields => '{"price": ["value"]}')
"""
LOOK = """select count(*) from freshness.ingest('copy', (
              select jsonb_agg(u) from unnest(%b::text[], %b::integer[]) u (item, value)), look => true, at => %s)"""


def replay(db: Db, stage: Stage, per_day: float) -> Score:
    """The table has the history's hourly looks. From then on it has only the answers to its own requests."""
    keys = [stage.trace.items[item] for item in stage.items]
    index, start = {key: n for n, key in enumerate(keys)}, timestamp(stage.start)
    db.run(TABLE)
    for time, values in zip(stage.history_times, stage.history.T, strict=True):
        db.run(LOOK, keys, values.tolist(), timestamp(time))
    db.run(
        "select freshness.set_source('feed', 1e6, requests_per_day => %s, at => %s)", per_day * len(keys) / BATCH, start
    )
    url = "https://feed.example/?items={item}"
    db.run(
        "select freshness.set_endpoint('copy', 'feed', %s, batch => %s, rows => '$[*]', at => %s)", url, BATCH, start
    )

    polls: list[tuple[int, int]] = []
    requests = 0
    for tick, now in enumerate(map(timestamp, stage.ticks)):
        if tick * TICK % REPLAN_EVERY == 0:
            assert not db.rows("select * from freshness.maintain(%s) where problem is not null", now)
            db.run("vacuum freshness.queue_agenda, freshness.queue_report")
        for ticket, asked in db.rows("select ticket, keys from freshness.claim_requests(1000, at => %s)", now):
            items = [index[key["item"]] for key in asked]
            body = json.dumps([{"item": keys[item], "value": int(stage.codes[item, tick])} for item in items])
            db.run("select freshness.complete_request(%s, 200, null, %s, %s)", ticket, body, now)
            polls += [(item, tick) for item in items]
            requests += 1
    assert (
        dict(db.rows("select item, value from copy")).items() >= {keys[i]: stage.codes[i, t] for i, t in polls}.items()
    )
    print(f"   {requests:,} requests, of {len(polls) / requests:.1f} keys on average")
    # A request counts as a full batch, however few keys it had.
    score = stage.score(*np.array(polls).T)
    return replace(score, requests=score.requests * requests * BATCH / len(polls))


def run(bench: Bench) -> None:
    assert bench.trace
    stage = stage_of(read_trace(bench.trace).filled(), bench.rows(ITEMS))
    per_day = float(os.environ.get("POLLS_PER_DAY", 2))
    print(f"   {len(stage.items)} items, {len(stage.ticks) * TICK // DAY} days, {per_day:g} polls per item a day")
    ours = replay(bench.db, stage, per_day)
    print(
        f"   the endpoint: {ours.requests:.2f} polls a day, freshness {ours.freshness:.4f}, peak {ours.peak:.1f} x mean"
    )
    # Full batches in rotation poll each item at even gaps, as uniform polling does.
    uniform = curves(bench.db, stage, per_day, only_uniform=True)["uniform"]
    target = TARGETS.get((stage.trace.name, per_day))
    bench.report("uniform batches need", needed(uniform, ours.freshness) / ours.requests, at_least=target)
