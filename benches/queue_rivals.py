"""The stage on which schedules are compared, and the schedules that the queue is compared with."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from benches.trace import ANY_CHANGE, Harm, Trace
from tests.cluster import Db

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

HOUR = 3_600
DAY = 86_400
TICK = 300
"""Every policy polls on ticks this many seconds apart."""
HISTORY_DAYS = 28
OBJECTIVES = {
    "uniform": "uniform",
    "proportional": "proportional",
    "the paper's optimum": "freshness",
    "LambdaCrawl, binary": "freshness_poisson",
    "LambdaCrawl, harmonic": "harmonic",
}


@dataclass(frozen=True)
class Score:
    requests: float
    """Per item and day."""
    freshness: float
    peak: float
    """The busiest hour's requests over the mean hour's."""


@dataclass(frozen=True)
class Stage:
    """Some items of a trace. All copies are current at `start`, when the history ends."""

    trace: Trace
    items: Ints
    harm: Harm = ANY_CHANGE

    @cached_property
    def history_times(self) -> Floats:
        first = np.ceil(self.trace.polls[0] / HOUR) * HOUR
        return np.asarray(first + HOUR * np.arange(HISTORY_DAYS * 24 + 1), dtype=np.float64)

    @cached_property
    def history(self) -> Ints:
        """Each item's value at each hourly poll."""
        return self.trace.code_at(self.items[:, None], self.history_times)

    @property
    def start(self) -> float:
        return float(self.history_times[-1])

    @cached_property
    def ticks(self) -> Floats:
        days = (self.trace.polls[-1] - self.start) // DAY
        return np.arange(self.start, self.start + days * DAY, TICK, dtype=np.float64)

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        """What a poll finds, by item and tick."""
        return np.array([self.trace.code_at(item, self.ticks) for item in self.items], dtype=np.int32)

    def score(self, item: Ints, tick: Ints) -> Score:
        """Rates a set of polls by the exact share of (item, time) at which the copy equals the trace."""
        trace, count, span = self.trace, len(self.items), len(self.ticks) * TICK
        moves = np.isin(trace.change_item, self.items) & (trace.change_time > self.start)
        moves &= trace.change_time < self.start + span
        # Every instant at which a copy or a value may change, in order within each item.
        who = np.concatenate([np.arange(count), item, np.searchsorted(self.items, trace.change_item[moves])])
        when = np.concatenate([np.zeros(count), tick * TICK, trace.change_time[moves] - self.start])
        order = np.argsort(who * span + when, kind="stable")
        who, when, is_poll = who[order], when[order], order < count + len(item)
        truth = trace.code_at(self.items[who], self.start + when)
        copy = truth[np.maximum.accumulate(np.where(is_poll, np.arange(len(who)), 0))]
        lasts = np.diff(who * span + when, append=count * span)
        hourly = np.bincount(tick * TICK // HOUR, minlength=span // HOUR)
        freshness = float(lasts[~self.harm.hurts(trace, copy, truth)].sum()) / (count * span)
        return Score(len(item) / count / (span / DAY), freshness, float(hourly.max() / hourly.mean()))


def allocated(db: Db, stage: Stage, objective: str, per_day: float) -> Score:
    """Evenly spaced polls at random phases, at the rates that an objective gives for the history's shrunk rates."""
    changes = stage.harm.hurts(stage.trace, stage.history[:, :-1], stage.history[:, 1:]).sum(axis=1)
    rates = db.column(
        """with item as (select n, freshness.hazard_from_polls(%s, changes, '1 hour') as s
                         from unnest(%s::bigint[]) with ordinality u (changes, n))
           select freshness.allocate(freshness.rate(s, (select freshness.prior_agg(s) from item)), %s,
                                     objective => %s, max_rate => %s) over ()
           from item order by n""",
        *(HISTORY_DAYS * 24, changes.tolist(), per_day * len(changes) / DAY, objective, 1 / TICK),
    )
    per_tick, phase = np.array(rates) * TICK, np.random.default_rng(1).random(len(rates))
    counts = ((len(stage.ticks) - 1) * per_tick + phase).astype(np.int64)
    item = np.repeat(np.arange(len(rates)), counts)
    turn = np.arange(len(item)) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    return stage.score(item, np.ceil((turn - phase[item]) / per_tick[item]).astype(np.int64))


def nutch(stage: Stage, per_day: float) -> Score:
    """Nutch's adaptive rule. It takes no budget, so its bounds are set a factor of 3 either side of that gap."""
    shortest, longest = DAY / per_day / 3, 3 * DAY / per_day
    count = len(stage.items)
    gap, due, copy = np.full(count, DAY / per_day), np.zeros(count), stage.history[:, 0].copy()

    def poll(now: float, values: NDArray[np.integer]) -> Ints:
        ready = np.flatnonzero(due <= now)
        was_wrong = stage.harm.hurts(stage.trace, copy[ready], values[ready])
        gap[ready] = np.clip(gap[ready] * np.where(was_wrong, 0.8, 1.4), shortest, longest)
        due[ready], copy[ready] = now + gap[ready], values[ready]
        return ready

    for now, values in zip(stage.history_times, stage.history.T, strict=True):
        poll(now, values)
    due[:], copy[:] = stage.start + gap * np.random.default_rng(1).random(count), stage.history[:, -1]
    polled = [poll(now, values) for now, values in zip(stage.ticks, stage.codes.T, strict=True)]
    return stage.score(np.concatenate(polled), np.repeat(np.arange(len(polled)), [len(each) for each in polled]))


def curves(db: Db, stage: Stage, per_day: float, only_uniform: bool = False) -> dict[str, list[Score]]:
    """Each rival's scores over a range of budgets round `per_day`."""
    budgets = [budget for step in range(-4, 10) if (budget := per_day * 2 ** (step / 3)) <= DAY / TICK]
    names = ["uniform"] if only_uniform else OBJECTIVES
    scores = {name: [allocated(db, stage, OBJECTIVES[name], budget) for budget in budgets] for name in names}
    return scores if only_uniform else scores | {"Nutch": [nutch(stage, budget) for budget in budgets]}


def needed(curve: list[Score], freshness: float) -> float:
    """The requests at which a rival first reaches a freshness; the most that it was given, if it never does."""
    reached = np.maximum.accumulate([-np.log(max(1 - score.freshness, 1e-12)) for score in curve])
    requests = np.log([score.requests for score in curve])
    return float(np.exp(np.interp(-np.log(max(1 - freshness, 1e-12)), reached, requests)))


def poisson_trace(rates: Floats, days: int) -> Trace:
    """A feed with no rhythm, whose items change at these rates a day."""
    random = np.random.default_rng(2)
    polls = 1_700_000_000 + 60 * np.arange(days * 1_440, dtype=np.float64)
    each = [np.union1d([0], random.integers(len(polls), size=random.poisson(rate * days))) for rate in rates]
    item = np.repeat(np.arange(len(rates)), [len(changes) for changes in each])
    code = np.concatenate([np.arange(len(changes)) for changes in each])
    names = [str(number) for number in range(max(len(rates), code.max() + 1))]
    return Trace("no-rhythm", names[: len(rates)], names, polls, item, np.concatenate(each), code)
