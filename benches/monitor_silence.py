"""Replays a trace as a feed, counting false silence alarms and the injected stalls that are caught."""

import json
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from benches.harness import Bench
from benches.trace import MISSING, Trace, read_trace, timestamp

NEEDS_TRACE = True

HOUR, WEEK = 3600, 7 * 24 * 3600
STEP = 900
SILENT = "select state = 'silent' from freshness.feed_health_at(%s)"
COPY = """
    create table copy (item int primary key, value int, source_version bigint not null,
                       observed_at timestamptz not null, tombstoned boolean not null default false);
    select freshness.guard('copy', log_changes => false)"""

# Each stall has a feed of its own, whose counts are the trace's without the stall's. They are rolled up already.
STALLED_FEEDS = """
    with feeds as (
        select guard_id, place::text as source, start, start + length as stop
        from freshness.guards, unnest(%s::timestamptz[], %s::interval[]) with ordinality s (start, length, place)),
    slots as (
        insert into freshness.feed_slot
        select guard_id, slot, slot, slot, changes, changes, 0, 0, 0, 0, 0, source
        from feeds, unnest(%s::timestamptz[], %s::float8[]) s (slot, changes) where slot < start or slot >= stop
        returning *)
    insert into freshness.feed select guard_id, source, min(slot) from slots group by 1, 2"""
RECORDED = """
    select distinct source from freshness.alarm_history h,
        unnest(%s::timestamptz[], %s::interval[]) with ordinality s (start, length, place)
    where alarm = 'silence' and source = place::text
      and since < start + length and coalesce(cleared_at > start, true)"""


def deliveries(trace: Trace) -> list[list[dict[str, object]]]:
    """What each poll found changed, as rows for ingest."""
    rows: list[list[dict[str, object]]] = [[] for _ in trace.polls]
    for item, poll, code in zip(
        trace.change_item.tolist(), trace.change_poll.tolist(), trace.change_code.tolist(), strict=True
    ):
        rows[poll].append({"item": item, "value": code, "source_version": poll, "tombstoned": code == MISSING})
    return rows


def busy_hours(trace: Trace) -> NDArray[np.bool_]:
    """For each hour of the week, whether it has more changes than the mean hour."""
    times = trace.change_time[trace.change_poll > 0]
    counts = np.bincount((times // HOUR % 168).astype(np.int64), minlength=168)
    return np.asarray(counts > counts.mean())


def every_quarter(bench: Bench, trace: Trace) -> None:
    """Judges the feed every quarter of an hour, from the trace's first poll to its last."""
    db = bench.db
    db.run(COPY)
    rows, busy, first = deliveries(trace), busy_hours(trace), trace.polls[0]
    chance = np.random.default_rng(8)
    stalls: list[tuple[float, bool]] = []
    silent = False
    # A stall starts at a random moment of a step, two hours before it is looked for.
    for start in np.arange(first // STEP * STEP, trace.polls[-1] - STEP, STEP):
        stall = start + chance.uniform(0, STEP)
        before, during, after = np.searchsorted(trace.polls, [start, stall, start + STEP])
        for poll in range(before, after + 1):
            if poll == during and all(busy[int((stall + hours * HOUR) // HOUR % 168)] for hours in (0, 1, 2)):
                stalls.append((stall, db.value(SILENT, timestamp(stall + 2 * HOUR))))
            if poll < after:
                db.run(
                    "select count(*) from freshness.ingest('copy', %s, at => %s)",
                    json.dumps(rows[poll]),
                    timestamp(trace.polls[poll]),
                )
        # maintain would only roll up at the other steps, which changes no verdict.
        was_silent, silent = silent, db.value(SILENT, timestamp(start + STEP))
        if silent or was_silent or start % (6 * HOUR) == 0:
            db.run("select freshness.maintain(%s)", timestamp(start + STEP))
            db.run("vacuum freshness.write_count")

    raised = db.column("select raised_at from freshness.alarm_history where alarm = 'silence' order by 1")
    for time in raised:
        following = np.searchsorted(trace.polls, time.timestamp())
        print(
            f"   alarm at {time:%F %H:%M}, between polls {np.diff(trace.polls)[following - 1] / 60:.0f} minutes apart"
        )
    bench.report(
        f"{trace.name}: silence alarms in four weeks", len(raised) * 4 * WEEK / (trace.polls[-1] - first), at_most=1
    )
    for name, early in (("in the first four weeks", True), ("after them", False)):
        caught = [found for stall, found in stalls if (stall < first + 4 * WEEK) == early]
        if caught:
            bench.report(
                f"% of {len(caught)} busy-hour stalls caught in two hours, {name}", 100 * float(np.mean(caught))
            )


def schedules(bench: Bench, trace: Trace) -> None:
    """Stalls of 3 to 48 hours in the trace's sixth week, with maintain run every half hour, 6 hours or 24."""
    chance, count = np.random.default_rng(8), bench.rows(256)
    week = trace.polls[0] // STEP * STEP + 5 * WEEK
    starts = [timestamp(week + STEP * place) for place in chance.integers(0, WEEK // STEP, count)]
    lengths = [f"{hours} hours" for hours in chance.choice([3, 6, 12, 48], count)]
    times = trace.change_time[trace.change_time < week + 2 * WEEK]
    slots, changes = np.unique(times // STEP * STEP, return_counts=True)
    recorded = {}
    for hours in (0.5, 6, 24):
        name = f"every_{hours * 60:.0f}"
        bench.db.run(f"create database {name}")
        with closing(bench.db.cluster.connect(name)) as db:
            db.run("create extension pg_freshness;" + COPY)
            db.run(STALLED_FEEDS, starts, lengths, [timestamp(slot) for slot in slots], changes.tolist())
            db.run("analyze")
            # The counts go past each time that is judged, so a slot is judged when it is all but over.
            for at in np.arange(week, week + WEEK + 73 * HOUR, hours * HOUR):
                db.run("select freshness.maintain(%s)", timestamp(at + STEP - 1))
            recorded[hours] = set(db.column(RECORDED, starts, lengths))
    bench.report(f"stalls of {count} that raise an alarm when judged every half hour", len(recorded[0.5]))
    for hours in (6, 24):
        bench.report(f"of those, lost when judged every {hours} hours", len(recorded[0.5] - recorded[hours]), at_most=0)


def run(bench: Bench) -> None:
    """Runs the parts that are wanted."""
    assert bench.trace is not None
    trace = read_trace(bench.trace)
    for part in (every_quarter, schedules):
        if bench.wants(part.__name__):
            part(bench, trace)
