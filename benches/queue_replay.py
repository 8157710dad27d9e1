"""Replays a trace through the queue, and asks how many requests other schedules need for the same freshness.

POLLS_PER_DAY sets the allowance per item. No groups are declared.
"""

import json
import os
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import numpy as np

from benches.harness import Bench
from benches.queue_plot import plot
from benches.queue_rivals import DAY, HISTORY_DAYS, HOUR, TICK, Score, Stage, curves, needed, poisson_trace
from benches.trace import MISSING, Trace, read_trace, timestamp
from tests.cluster import ROOT, Db

NEEDS_TRACE = True
ITEMS = 1_600
GROUPS = "^([^:]*):"
NO_GROUPS = "^$"
REPLAN_EVERY = 6 * HOUR
# What uniform polling, and the best of the others, must need over the queue.
TARGETS = {
    ("queensland-fuel", 2.0): (2.3, 2.0),
    ("oslo-bikes", 12.0): (None, 1.18),
    ("course-seats", 2.0): (None, 1.7),
    ("legal-pages", 2.0): (None, 2.4),
}


def stage_of(trace: Trace, most: int) -> Stage:
    """The items that the history shows from its first day, thinned by whole groups to about `most`."""
    seen = np.flatnonzero(trace.code_at(np.arange(len(trace.items)), trace.polls[0] + DAY) != MISSING)
    _, group = np.unique([trace.items[item].split(":")[0] for item in seen], return_inverse=True)
    stage = Stage(trace, seen[group % max(1, round(len(seen) / most)) == 0])
    if trace.polls[-1] < stage.start + DAY:
        raise SystemExit(f"{trace.name} is too short: the replay needs more than {HISTORY_DAYS + 1} days")
    return stage


def replay(
    db: Db, stage: Stage, per_day: float, history: bool = True, scrambled: bool = False, **settings: object
) -> Score:
    """Runs the queue as a worker would, on nothing but the history and its own polls."""
    keys = [stage.trace.items[item] for item in stage.items]
    if scrambled:
        keys = [sha256(key.encode()).hexdigest()[:16] for key in keys]
    index, copy, start = {key: n for n, key in enumerate(keys)}, stage.history[:, -1].copy(), timestamp(stage.start)
    settings = {"requests_per_second": 1e6, "requests_per_day": per_day * len(keys), "at": start} | settings
    db.run(
        f"select freshness.set_source('feed', {', '.join(f'{name} => %s' for name in settings)})", *settings.values()
    )
    db.run("select freshness.track('feed', %s, 'value', at => %s)", keys, start)
    if history:
        hours = [json.dumps((np.flatnonzero(np.diff(row)) + 1).tolist()) for row in stage.history]
        db.run(
            """select freshness.note_history('feed', key, 'value', polls, array(
                   select polls[hour::int + 1] from jsonb_array_elements(hours::jsonb) hour), %s)
               from unnest(%s::text[], %s::text[]) u (key, hours), cast(%s as timestamptz[]) polls""",
            *(start, keys, hours, [timestamp(time) for time in stage.history_times]),
        )
    items: list[int] = []
    ticks: list[int] = []
    for tick, now in enumerate(map(timestamp, stage.ticks)):
        if tick * TICK % REPLAN_EVERY == 0:
            db.run("select freshness.replan('feed', %s)", now)
            db.run(
                "vacuum freshness.queue_agenda, freshness.queue_report, freshness.queue_gap, freshness.learnt_bucket"
            )
        while claimed := db.rows("select ticket, key from freshness.claim('feed', 10000, at => %s)", now):
            polled = [index[key] for _, key in claimed]
            changed = (stage.codes[polled, tick] != copy[polled]).tolist()
            copy[polled] = stage.codes[polled, tick]
            results = [{"ticket": t, "status": 200, "changed": c} for (t, _), c in zip(claimed, changed, strict=True)]
            db.run("select freshness.complete_many(%s, %s)", json.dumps(results), now)
            items += polled
            ticks += [tick] * len(polled)
    db.run("select freshness.drop_source('feed')")
    return stage.score(np.array(items), np.array(ticks))


def compare(
    bench: Bench, name: str, ours: Score, rivals: Mapping[str, list[Score]], targets: tuple[float | None, float | None]
) -> None:
    """Prints one run, and the requests that the rivals need over its own."""
    print(f"   {name}: {ours.requests:.2f} polls a day, freshness {ours.freshness:.4f}, peak {ours.peak:.1f} x mean")
    ratios = {rival: needed(curve, ours.freshness) / ours.requests for rival, curve in rivals.items()}
    bench.report("   uniform needs", ratios.pop("uniform"), at_least=targets[0])
    if ratios:
        bench.report(
            f"   the best other ({min(ratios, key=ratios.__getitem__)}) needs", min(ratios.values()), targets[1]
        )


def headline(bench: Bench, stage: Stage, per_day: float, rivals: Mapping[str, list[Score]]) -> None:
    """The queue at three allowances, every rival beside it, and the plot."""
    ours = [replay(bench.db, stage, per_day * factor) for factor in (0.75, 1, 2)]
    compare(bench, "the queue", ours[1], rivals, TARGETS.get((stage.trace.name, per_day), (None, None)))
    for name, curve in rivals.items():
        like = min(curve, key=lambda score: abs(score.requests - per_day))
        ratio = needed(curve, ours[1].freshness) / ours[1].requests
        print(f"      {name:<24} needs {ratio:5.2f} x; at {like.requests:.2f} a day, ", end="")
        print(f"freshness {like.freshness:.4f}, peak {like.peak:.1f} x mean")
    path = Path(ROOT, "target", f"queue-{stage.trace.name}.svg")
    path.write_text(plot(stage.trace.name, {"pg_freshness": ours, **rivals}))
    print(f"   the plot is in {path}")


def run(bench: Bench) -> None:
    assert bench.trace
    db, stage = bench.db, stage_of(read_trace(bench.trace).filled(), bench.rows(ITEMS))
    changes_per_day = float((np.diff(stage.history) != 0).mean()) * 24
    per_day = float(os.environ.get("POLLS_PER_DAY", 2 if changes_per_day < 2 else 12))
    print(f"   {len(stage.items)} items, {len(stage.ticks) * TICK // DAY} days, {per_day:g} polls per item a day")
    rivals = curves(db, stage, per_day)
    if bench.wants("headline"):
        headline(bench, stage, per_day, rivals)

    ideas: dict[str, tuple[bool, dict[str, object]]] = {
        "no groups at all": (False, {"group_pattern": NO_GROUPS}),
        "keys that say nothing": (True, {}),
    }
    if any(":" in item for item in stage.trace.items):
        ideas["groups declared"] = (False, {"group_pattern": GROUPS})
    for name, (scrambled, settings) in ideas.items():
        if bench.wants(f"ideas: {name}"):
            compare(bench, name, replay(db, stage, per_day, True, scrambled, **settings), rivals, (None, None))

    def capped(items: int, headroom: float) -> dict[str, object]:
        rate = headroom * per_day * items / DAY
        return {"requests_per_second": rate, "burst": rate * TICK + 1}

    hardships: dict[str, tuple[bool, dict[str, object]]] = {
        "no history": (False, {}),
        "a hard cap at the mean rate": (True, capped(len(stage.items), 1) | {"requests_per_day": None}),
        "a hard cap at 1.5 times the mean rate": (True, capped(len(stage.items), 1.5)),
        "a hard cap at 3 times the mean rate": (True, capped(len(stage.items), 3)),
    }
    for name, (history, settings) in hardships.items():
        if bench.wants(f"hardship: {name}"):
            compare(bench, name, replay(db, stage, per_day, history, False, **settings), rivals, (0.97, None))

    for name, spread in {"no rhythm, equal rates": 0.0, "no rhythm, unequal rates": 1.0}.items():
        if bench.wants(f"synthetic: {name}"):
            rates = changes_per_day * np.random.default_rng(3).lognormal(-(spread**2) / 2, spread, bench.rows(500))
            feed = Stage(poisson_trace(rates, 2 * HISTORY_DAYS + 1), np.arange(len(rates)))
            compare(bench, name, replay(db, feed, per_day), curves(db, feed, per_day, True), (0.97, None))
