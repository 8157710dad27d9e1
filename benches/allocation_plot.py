"""Draws the plot on the allocation page from the extension's output, as target/allocation.svg."""

import matplotlib
from matplotlib.figure import Figure

from benches.harness import Bench
from tests.cluster import ROOT

# A line's label and colour, then the objective and floor behind it.
LINES = [
    ("freshness", "#0072b2", "freshness", 0),
    ("freshness, min_rate 1", "#56b4e9", "freshness", 1),
    ("age", "#d55e00", "age", 0),
    ("uniform", "#999999", "uniform", 0),
    ("proportional", "#009e73", "proportional", 0),
]

PLAN = """
    select rate, polls, freshness.expected_freshness(rate, polls), 24 * freshness.expected_lag(rate, polls)
    from (select rate, freshness.allocate(rate, 2000, objective => %s, min_rate => %s) over () as polls
          from generate_series(0, 999) n, lateral (select 0.1 * 1000 ^ (n / 999.0)::float8 as rate) item) plan
    order by rate"""


def run(bench: Bench) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    polls_axes, lag_axes = figure.subplots(1, 2)
    for label, colour, objective, floor in LINES:
        rates, polls, fresh, lag = zip(*bench.db.rows(PLAN, objective, floor), strict=True)
        polls_axes.plot(rates, polls, color=colour, label=f"{label}: {sum(fresh) / len(fresh):.0%} fresh")
        # An item that is never polled has an infinite lag: its line leaves by the top.
        lag_axes.plot(rates, [min(hours, 100) for hours in lag], color=colour)
    for axes, title, top in ((polls_axes, "polls a day", 6), (lag_axes, "expected lag, hours", 16)):
        axes.set(xscale="log", xlabel="changes a day", ylabel=title, ylim=(-top / 50, top))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(LINES), frameon=False, fontsize=8.5, columnspacing=1.2)
    path = ROOT / "target" / "allocation.svg"
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "allocation"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    print(f"   wrote {path.relative_to(ROOT)}")
