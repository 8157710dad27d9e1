"""Times alternatives turn by turn in one run, and prints each ratio beside its target."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.cluster import Db

# One process and cached data, so that a ratio compares code and not plans or disks. work_mem is the default.
SETTINGS = {"shared_buffers": "3GB", "max_parallel_workers_per_gather": 0, "autovacuum": "off", "max_wal_size": "16GB"}

Work = str | Callable[[], object]


@dataclass
class Bench:
    db: Db
    trace: Path | None
    only: str
    scale: float
    cpu: bool

    def wants(self, part: str) -> bool:
        """Whether --only lets this part run."""
        return self.only in part

    def rows(self, usual: int) -> int:
        """A row count, under --scale."""
        return max(1, round(usual * self.scale))

    def clock(self) -> float:
        """Wall time; under --cpu, the CPU time of the backend and of this process."""
        if not self.cpu:
            return time.perf_counter()
        backend = Path(f"/proc/{self.db.connection.info.backend_pid}/schedstat").read_text()
        return int(backend.split()[0]) / 1e9 + time.process_time()

    def do(self, work: Work) -> None:
        if isinstance(work, str):
            self.db.run(work)
        else:
            work()

    def times(self, cases: Mapping[str, Work], rounds: int = 5, before: Work | None = None) -> dict[str, float]:
        """Each case's best time in seconds. `before` runs, untimed, ahead of every turn."""
        best = dict.fromkeys(cases, float("inf"))
        for _ in range(rounds):
            for name, work in cases.items():
                if before is not None:
                    self.do(before)
                start = self.clock()
                self.do(work)
                best[name] = min(best[name], self.clock() - start)
        for name, seconds in best.items():
            print(f"   {name:<66} {seconds * 1000:10.2f} ms", flush=True)
        return best

    def report(self, what: str, figure: float, at_least: float | None = None, at_most: float | None = None) -> None:
        """Prints a figure, and whether it meets its target."""
        limits = (("at least", at_least), ("at most", at_most))
        bounds = [f"{word} {bound:g}" for word, bound in limits if bound is not None]
        met = (at_least is None or figure >= at_least) and (at_most is None or figure <= at_most)
        target = f"  target {' and '.join(bounds)}: {'met' if met else 'MISSED'}" if bounds else ""
        print(f"-> {what:<66} {figure:10.2f}{target}", flush=True)
