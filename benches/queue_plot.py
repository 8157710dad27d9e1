"""Freshness against requests, as an SVG picture."""

import math
from collections.abc import Mapping
from html import escape

from benches.queue_rivals import Score

COLOURS = ["#000000", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
LEFT, RIGHT, TOP, BOTTOM = 64, 520, 40, 340


def plot(title: str, curves: Mapping[str, list[Score]]) -> str:
    """One line a policy, on a logarithmic axis of requests. The first policy stands out, and sets the range."""
    first = next(iter(curves.values()))
    least, most = first[0].requests / 1.5, first[-1].requests * 2.5
    shown = {name: [score for score in curve if least <= score.requests <= most] for name, curve in curves.items()}
    values = [score.freshness for curve in shown.values() for score in curve]
    step = 0.02 if max(values) - min(values) < 0.2 else 0.1
    low, high = math.floor(min(values) / step), math.floor(max(values) / step) + 1

    def x(requests: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(requests / least) / math.log(most / least), 1)

    def y(freshness: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (freshness / step - low) / (high - low), 1)

    def text(left: float, top: float, words: str, anchor: str, colour: str = "#333") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 390" font-family="sans-serif" font-size="13">',
        '<rect width="720" height="390" fill="white"/>',
        text(LEFT, 24, f"{title}: share of the time that a copy is current", "start"),
        text((LEFT + RIGHT) / 2, BOTTOM + 40, "requests per item a day", "middle"),
    ]
    for level in (step * n for n in range(low, high + 1)):
        parts.append(f'<path d="M{LEFT} {y(level)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y(level) + 4, f"{level:.2f}", "end"))
    for mark in (2.0**n for n in range(math.ceil(math.log2(least)), math.floor(math.log2(most)) + 1)):
        parts.append(f'<path d="M{x(mark)} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(text(x(mark), BOTTOM + 18, f"{mark:g}", "middle"))
    for n, ((name, curve), colour) in enumerate(zip(shown.items(), COLOURS, strict=True)):
        points = " ".join(f"{x(score.requests)},{y(score.freshness)}" for score in curve)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{1.5 if n else 3}"/>')
        parts.append(text(RIGHT + 16, TOP + 14 + 20 * n, name, "start", colour))
    return "\n".join([*parts, "</svg>\n"])
