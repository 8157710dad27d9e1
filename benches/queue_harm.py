"""Replays a trace through an endpoint that plans for a harm, beside rivals that are given the same harm. It also checks
what `forecast` said beforehand.

HARM, such as `any:4`, is the harm; `any` counts every change. POLLS_PER_DAY sets the allowance per item, and FACTORS
the multiples of it that are replayed.
"""

import json
import os
from dataclasses import replace

import numpy as np

from benches.harness import Bench
from benches.queue_replay import ITEMS, REPLAN_EVERY, compare, stage_of
from benches.queue_rivals import TICK, Score, Stage, curves
from benches.trace import ANY_CHANGE, MISSING, Harm, read_trace, timestamp
from tests.cluster import Db

NEEDS_TRACE = True
TABLE = """
    create table copy (item text primary key, value float8, observed_at timestamptz not null, tombstoned boolean);
    select freshness.guard('copy', version => 'observed_at', fields => '{"price": ["value"]}')
"""
LOOK = """insert into copy select *, %s from unnest(%b::text[], %b::float8[])
          on conflict (item) do update set value = excluded.value, observed_at = excluded.observed_at"""
COMPLETE = """select count(*) from cast(%s as timestamptz) at, unnest(%b::bigint[], %b::text[]) u (ticket, body),
              freshness.complete_request(ticket, 200, null, body, at)"""


def replay(db: Db, stage: Stage, per_day: float) -> tuple[Score, float]:
    """The queue's score, and the wrong share that was forecast from the history's hourly looks."""
    keys = np.array(stage.trace.items)[stage.items]
    index, start, allowance = {key: n for n, key in enumerate(keys)}, timestamp(stage.start), per_day * len(keys)
    numbers = np.arange(len(stage.trace.values), dtype=float) if stage.harm == ANY_CHANGE else stage.trace.numbers
    db.run(TABLE)
    for time, codes in zip(stage.history_times, stage.history.T, strict=True):
        db.run(LOOK, timestamp(time), keys[codes != MISSING].tolist(), numbers[codes[codes != MISSING]].tolist())
    set_harm = "select freshness.set_harm('copy', 'value', 'listing', %s, %s::numeric)"
    db.run(set_harm, stage.harm.direction, stage.harm.threshold)
    foretold = db.value("select wrong from freshness.forecast('copy', array[%s::float8], at => %s)", allowance, start)
    db.run("select freshness.learn('copy', at => %s)", start)
    db.run("select freshness.set_source('feed', 1e6, requests_per_day => %s, at => %s)", allowance, start)
    db.run("select freshness.set_endpoint('copy', 'feed', 'https://feed.example/{item}', at => %s)", start)

    polls: list[tuple[int, int]] = []
    for tick, now in enumerate(map(timestamp, stage.ticks)):
        if tick * TICK % REPLAN_EVERY == 0:
            assert not db.rows("select * from freshness.maintain(%s) where problem is not null", now)
            db.run("vacuum freshness.queue_agenda, freshness.queue_report")
        while claimed := db.rows("select ticket, keys from freshness.claim_requests(1000, at => %s)", now):
            items = [index[asked[0]["item"]] for _, asked in claimed]
            bodies = [json.dumps({"value": value}) for value in numbers[stage.codes[items, tick]].tolist()]
            db.run(COMPLETE, now, [ticket for ticket, _ in claimed], bodies)
            polls += [(item, tick) for item in items]
    db.run("select freshness.drop_endpoint('copy', 'feed'); select freshness.drop_source('feed'); drop table copy")
    return stage.score(*np.array(polls).T), foretold


def run(bench: Bench) -> None:
    assert bench.trace
    stage = stage_of(read_trace(bench.trace).filled(), bench.rows(ITEMS))
    stage = replace(stage, harm=Harm.parse(os.environ.get("HARM", "any:1")))
    per_day = float(os.environ.get("POLLS_PER_DAY", 2))
    rivals = curves(bench.db, stage, per_day)
    for factor in map(float, os.environ.get("FACTORS", "0.5 1 2").split()):
        ours, foretold = replay(bench.db, stage, per_day * factor)
        compare(bench, f"{factor:g} times the allowance", ours, rivals, (None, 1.0))
        bench.report("   forecast over the replayed wrong share", foretold / (1 - ours.freshness), 0.75, 1.25)
