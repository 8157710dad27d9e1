"""Replays a trace through a guarded table, counting false silence alarms and the injected stalls that are caught."""

import json

import numpy as np
from numpy.typing import NDArray

from benches.harness import Bench
from benches.trace import MISSING, Trace, read_trace, timestamp

NEEDS_TRACE = True

HOUR, WEEK = 3600, 7 * 24 * 3600
STEP = 900
SILENT = "select state = 'silent' from freshness.feed_health_at(%s)"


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


def run(bench: Bench) -> None:
    """Judges the feed every quarter of an hour, from the trace's first poll to its last."""
    assert bench.trace is not None
    trace, db = read_trace(bench.trace), bench.db
    db.run("""
        create table copy (item int primary key, value int, source_version bigint not null,
            observed_at timestamptz not null,
                           tombstoned boolean not null default false);
        select freshness.guard('copy', log_changes => false)""")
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
