"""Whether budgets keep their promise on a real feed.

The trace is polled into a guarded table. Each day from the 29th, `learn` runs with its defaults. For random items
and times in the next day, we see whether the value differs one budget later. That share over the tolerance is 1 for
a promise exactly kept. Gaps in the trace are filled forward.
"""

import numpy as np
from numpy.typing import NDArray

from benches.harness import Bench
from benches.trace import MISSING, Trace, read_trace, timestamp

NEEDS_TRACE = True
DAY, HISTORY_DAYS = 86_400, 28
TOLERANCES = (0.10, 0.03)
PAIRS_A_DAY = 20_000
Floats = NDArray[np.float64]

POLL = """
    insert into offer select item, code, %s from unnest(%b::int[], %b::int[]) poll(item, code)
    on conflict (item) do update set code = excluded.code, observed_at = excluded.observed_at
"""
BUDGETS = """
    select r.rate, extract(epoch from freshness.budget_for(r.rate, %s, to_timestamp(p.since), r.profile))::float8
    from unnest(%b::int[], %b::float8[]) with ordinality p(item, since, place)
    join freshness.rates r on (r.key -> 'item')::int = p.item order by place
"""


def poll_times(trace: Trace) -> Floats:
    """Hourly; or every 20 minutes for a fast feed, where hourly polls would find a tenth of the items changed."""
    hours = (trace.polls[-1] - trace.polls[0]) / 3600
    step = 1200 if len(trace.change_item) / len(trace.items) / hours > 0.1 else 3600
    return np.arange(trace.polls[0], trace.polls[-1], step)


def articles_budgets(codes: NDArray[np.int64], gap: float, tolerance: float) -> tuple[Floats, Floats]:
    """Each item's rate and budget by -ln(1 - changes / polls) / gap. No change gives an endless budget."""
    watched = codes[:, :-1] != MISSING
    polls = np.maximum(watched.sum(axis=1), 1)
    changes = (watched & (codes[:, 1:] != codes[:, :-1])).sum(axis=1)
    rate = -np.log1p(-np.minimum(changes, polls - 0.5) / polls) / gap
    return rate, np.divide(-np.log1p(-tolerance), rate, out=np.full(len(rate), np.inf), where=rate > 0)


def outcomes(trace: Trace, item: NDArray[np.int64], since: Floats, rate: Floats, budget: Floats) -> Floats:
    """Rows: whether the value was wrong, the hour, the rate, the budget, and whether it ends within the trace."""
    wrong = trace.code_at(item, since) != trace.code_at(item, since + budget)
    return np.stack([wrong, since // 3600 % 24, rate, budget, since + budget <= trace.polls[-1]])


def figures(rows: Floats, tolerance: float) -> tuple[float, float, float, float]:
    """Wrong over promised: overall, in the worst hour and in the worst decile of rates; and the median budget."""
    # An endless budget is a promise too, and by the trace's end it has been broken at least this often.
    wrong, hour, rate, _, _ = rows[:, (rows[4] == 1) | np.isinf(rows[3])]
    decile = np.argsort(np.argsort(rate, kind="stable")) * 10 // len(rate)
    worst_hour, worst_decile = (max(wrong[group == one].mean() for one in np.unique(group)) for group in (hour, decile))
    return wrong.mean() / tolerance, worst_hour / tolerance, worst_decile / tolerance, float(np.median(rows[3]))


def replay(bench: Bench, trace: Trace) -> dict[tuple[str, float], list[Floats]]:
    """Each day's outcomes, by estimator and tolerance."""
    bench.db.run("""
        create table offer (item int primary key, code int, observed_at timestamptz not null) with (fillfactor = 40);
        select freshness.guard('offer', version => 'observed_at', tombstone => '')""")
    times, random = poll_times(trace), np.random.default_rng(1)
    gap = times[1] - times[0]
    a_day = round(DAY / gap)
    codes = trace.code_at(np.arange(len(trace.items))[:, None], times)
    found: dict[tuple[str, float], list[Floats]] = {}
    for poll, at in enumerate(times[: len(times) - a_day]):
        present = np.flatnonzero(codes[:, poll] != MISSING)
        bench.db.run(POLL, timestamp(at), present.tolist(), codes[present, poll].tolist())
        day, part = divmod(poll, a_day)
        if part or day < HISTORY_DAYS:
            continue
        bench.db.run("select freshness.learn('offer', at => %s)", timestamp(at))
        bench.db.run("vacuum analyze offer, freshness.learnt_rate, freshness.learnt_bucket")
        pairs = bench.rows(PAIRS_A_DAY)
        item, since = random.choice(present, pairs), at + DAY * random.random(pairs)
        for tolerance in TOLERANCES:
            rate, budget = np.array(bench.db.rows(BUDGETS, tolerance, item.tolist(), since.tolist()), dtype=float).T
            found.setdefault(("learn", tolerance), []).append(outcomes(trace, item, since, rate, budget))
            rate, budget = articles_budgets(codes[:, poll - HISTORY_DAYS * a_day : poll + 1], gap, tolerance)
            found.setdefault(("article", tolerance), []).append(outcomes(trace, item, since, rate[item], budget[item]))
        if day % 7 == 0:
            print(f"   day {day} of {len(times) // a_day}, polling every {gap / 60:.0f} minutes", flush=True)
    return found


def run(bench: Bench) -> None:
    assert bench.trace is not None
    trace = read_trace(bench.trace).filled()
    if trace.polls[-1] - trace.polls[0] < (HISTORY_DAYS + 2) * DAY:
        raise SystemExit(f"{trace.name} is too short: it must span {HISTORY_DAYS + 2} days")
    results = {case: figures(np.hstack(days), case[1]) for case, days in replay(bench, trace).items()}
    print(f"   {'wrong over promised':<28} {'all':>8} {'worst hour':>12} {'worst decile':>14} {'median budget':>16}")
    for (name, tolerance), (overall, hour, decile, budget) in results.items():
        print(f"   {f'{name}, {tolerance:.0%}':<28} {overall:8.2f} {hour:12.2f} {decile:14.2f} {budget / 60:12.1f} min")
    for tolerance in TOLERANCES:
        overall, hour, decile, _ = results["learn", tolerance]
        bench.report(f"{trace.name}, {tolerance:.0%}: overall", overall, at_least=0.7, at_most=1.1)
        bench.report(f"{trace.name}, {tolerance:.0%}: worst hour", hour, at_most=1.35)
        bench.report(f"{trace.name}, {tolerance:.0%}: worst rate decile", decile, at_most=1.5)
