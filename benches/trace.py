"""Reads a trace: a real polling history, kept in a folder outside the project.

polls.csv.gz    observed_at: every instant at which the whole feed was read.
changes.csv.gz  observed_at,item,value: each item's first sighting, and each poll at which it differed from the
                poll before. An empty value means that the item was missing from the feed.
"""

import csv
import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

MISSING = -1
"""The code of an item that is not in the feed."""


@dataclass(frozen=True)
class Trace:
    """Times are Unix seconds. An item is an index into `items`, and a value's code an index into `values`."""

    name: str
    items: list[str]
    values: list[str]
    polls: NDArray[np.float64]
    # One element a change, ordered by item and then by poll.
    change_item: NDArray[np.int64]
    change_poll: NDArray[np.int64]
    change_code: NDArray[np.int64]

    @property
    def change_time(self) -> NDArray[np.float64]:
        """When each change was seen."""
        return self.polls[self.change_poll]

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """Each code's value, for a trace of numbers. That of MISSING is NaN."""
        return np.array([*self.values, "nan"], dtype=np.float64)

    def code_at(self, item: ArrayLike, time: ArrayLike) -> NDArray[np.int64]:
        """What the last poll at or before `time` showed for `item`, or MISSING. The arguments broadcast."""
        items = np.asarray(item, dtype=np.int64)
        poll = np.searchsorted(self.polls, np.asarray(time, dtype=np.float64), side="right") - 1
        stride = len(self.polls)
        found = np.searchsorted(self.change_item * stride + self.change_poll, items * stride + poll, side="right") - 1
        return np.where((found >= 0) & (self.change_item[found] == items), self.change_code[found], MISSING)

    def filled(self) -> "Trace":
        """The same history with gaps filled forward: a missing item keeps its last value."""
        present = self._keeping(self.change_code != MISSING)
        moved = np.ones(len(present.change_item), dtype=np.bool_)
        moved[1:] = (np.diff(present.change_item) != 0) | (np.diff(present.change_code) != 0)
        return present._keeping(moved)

    def _keeping(self, keep: NDArray[np.bool_]) -> "Trace":
        """The same polls with only some of the changes."""
        changes = self.change_item[keep], self.change_poll[keep], self.change_code[keep]
        return Trace(self.name, self.items, self.values, self.polls, *changes)


@dataclass(frozen=True)
class Harm:
    """Which changes count, as `set_harm` has it."""

    direction: str = "any"
    threshold: float | None = None

    @staticmethod
    def parse(text: str) -> "Harm":
        """From `rise`, `any:4` and the like."""
        direction, _, threshold = text.partition(":")
        return Harm(direction, float(threshold) if threshold else None)

    def hurts(self, trace: Trace, held: ArrayLike, actual: ArrayLike) -> NDArray[np.bool_]:
        """Whether a copy that holds one code is wrong, given the actual one."""
        if self == Harm():
            return np.asarray(np.not_equal(held, actual))
        old, new = trace.numbers[np.asarray(held)], trace.numbers[np.asarray(actual)]
        moved = {"any": new != old, "rise": new > old, "fall": new < old}[self.direction]
        return np.asarray(
            moved if self.threshold is None else moved & ((old < self.threshold) != (new < self.threshold))
        )


ANY_CHANGE = Harm()


def timestamp(seconds: float) -> datetime:
    """A trace's time as a value for a timestamptz parameter."""
    return datetime.fromtimestamp(float(seconds), UTC)


def _seconds(text: str) -> float:
    """Parses an ISO 8601 time; one with no offset is in UTC."""
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _rows(path: Path) -> Iterator[dict[str, str]]:
    """The rows of a gzipped CSV file that has a header."""
    with gzip.open(path, "rt", encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)


def read_trace(folder: Path | str) -> Trace:
    """Loads a trace's folder, or exits with what is wrong with it."""
    folder = Path(folder)
    for name in ("polls.csv.gz", "changes.csv.gz"):
        if not (folder / name).is_file():
            raise SystemExit(f"{folder} is not a trace: it has no {name}")
    rows = list(_rows(folder / "changes.csv.gz"))
    if not rows:
        raise SystemExit(f"{folder} is not a trace: changes.csv.gz has no rows")
    times = np.array([_seconds(row["observed_at"]) for row in rows])
    polls = np.union1d([_seconds(row["observed_at"]) for row in _rows(folder / "polls.csv.gz")], times)
    items = sorted({row["item"] for row in rows})
    values = sorted({row["value"] for row in rows} - {""})
    item_index = {item: index for index, item in enumerate(items)}
    value_index = {value: index for index, value in enumerate(values)} | {"": MISSING}
    item = np.array([item_index[row["item"]] for row in rows], dtype=np.int64)
    code = np.array([value_index[row["value"]] for row in rows], dtype=np.int64)
    poll = np.searchsorted(polls, times).astype(np.int64)
    order = np.lexsort((poll, item))
    return Trace(folder.resolve().name, items, values, polls, item[order], poll[order], code[order])
