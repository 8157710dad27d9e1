"""Whether a plain `evaluate_row` keeps its promise on a real feed.

The trace is polled into a guarded table, and `maintain` runs every six hours. From the 29th day, for random items and
times before its next run, we find the greatest age at which a value seen then is served, and see whether it differs at
that age. That share over the tolerance is 1 for a promise exactly kept. Gaps in the trace are filled forward.

HARM, such as `rise` or `any:4`, sets a harm for the decisions, and counts only that.
"""

import os

import numpy as np
from numpy.typing import NDArray

from benches.harness import Bench
from benches.trace import ANY_CHANGE, MISSING, Harm, Trace, read_trace, timestamp

NEEDS_TRACE = True
DAY, HISTORY_DAYS = 86_400, 28
MAINTAIN_EVERY = 6 * 3_600
TOLERANCES = (0.01, 0.03, 0.10)
PAIRS = 500_000
# Most pages never change, and two in five changes are undone.
LEAST_OVERALL = {"legal-pages": 0.5}
Floats = NDArray[np.float64]
HARM = Harm.parse(os.environ.get("HARM", "any"))

POLL = """
    insert into offer select item, code, %s from unnest(%b::int[], %b::float8[]) poll(item, code)
    on conflict (item) do update set code = excluded.code, observed_at = excluded.observed_at
"""
# Bisects on the logarithm of the age, from a tenth of a second to over a year.
BUDGETS = """
    with recursive search (place, seen, low, step) as (
        select place, row(item, code, to_timestamp(since))::offer, -2.3::float8, 10::float8
        from unnest(%b::int[], %b::float8[], %b::float8[]) with ordinality p(item, code, since, place)
        union all
        select place, seen, low + step * (freshness.evaluate_row(seen, 'code', %s,
                   at => (seen).observed_at + make_interval(secs => exp(low + step))) = 'serve')::int, step / 2
        from search where step > 0.004)
    select exp(low + step) from search where step <= 0.004 order by place
"""
RATES = "select (key -> 'item')::int, rate from freshness.rates"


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
    wrong = HARM.hurts(trace, trace.code_at(item, since), trace.code_at(item, since + budget))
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
        create table offer (item int primary key, code float8, observed_at timestamptz not null) with (fillfactor = 40);
        select freshness.guard('offer', version => 'observed_at', tombstone => '')""")
    for tolerance in TOLERANCES:
        bench.db.run("select freshness.set_decision(%s, %s, false)", f"within {tolerance}", tolerance)
        set_harm = "select freshness.set_harm('offer', 'code', %s, %s, %s::numeric)"
        bench.db.run(set_harm, f"within {tolerance}", HARM.direction, HARM.threshold)
    numbers = np.arange(len(trace.values), dtype=float) if HARM == ANY_CHANGE else trace.numbers
    times, random = poll_times(trace), np.random.default_rng(1)
    gap = times[1] - times[0]
    a_day, a_run = round(DAY / gap), round(MAINTAIN_EVERY / gap)
    pairs = max(1, bench.rows(PAIRS) * a_run // (len(times) - (HISTORY_DAYS + 1) * a_day))
    codes = trace.code_at(np.arange(len(trace.items))[:, None], times)
    found: dict[tuple[str, float], list[Floats]] = {}
    for poll, at in enumerate(times[: len(times) - a_day]):
        present = np.flatnonzero(codes[:, poll] != MISSING)
        bench.db.run(POLL, timestamp(at), present.tolist(), numbers[codes[present, poll]].tolist())
        if poll % a_run:
            continue
        bench.db.run("select freshness.maintain(%s)", timestamp(at))
        bench.db.run("vacuum offer, freshness.learnt_rate, freshness.learnt_bucket")
        if poll < HISTORY_DAYS * a_day:
            continue
        item, since = random.choice(present, pairs), at + MAINTAIN_EVERY * random.random(pairs)
        rates = dict(bench.db.rows(RATES))
        rate = np.array([rates[one] for one in item], dtype=float)
        held = numbers[trace.code_at(item, since)].tolist()
        for tolerance in TOLERANCES:
            budget = np.array(bench.db.column(BUDGETS, item.tolist(), held, since.tolist(), f"within {tolerance}"))
            found.setdefault(("ours", tolerance), []).append(outcomes(trace, item, since, rate, budget))
            own, budget = articles_budgets(codes[:, poll - HISTORY_DAYS * a_day : poll + 1], gap, tolerance)
            found.setdefault(("article", tolerance), []).append(outcomes(trace, item, since, own[item], budget[item]))
        if poll % (7 * a_day) == 0:
            check = bench.db.value("select wrong_over_promised from freshness.bucket_rates")
            print(f"   day {poll // a_day} of {len(times) // a_day}; its own check reads {check or 0:.2f}", flush=True)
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
        overall, hour, decile, _ = results["ours", tolerance]
        least = LEAST_OVERALL.get(trace.name, 0.75)
        bench.report(f"{trace.name}, {tolerance:.0%}: overall", overall, at_least=least, at_most=1.1)
        bench.report(f"{trace.name}, {tolerance:.0%}: worst hour", hour, at_most=1.35)
        bench.report(f"{trace.name}, {tolerance:.0%}: worst rate decile", decile, at_most=1.35)
