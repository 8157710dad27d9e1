"""The manual's worker in Python works."""

import re
import subprocess
import sys

from tests.cluster import ROOT
from tests.worker.mirror import BRISK
from tests.worker.mocks import Prices, Reply


def test_a_worker_in_a_dozen_lines(mirror):
    (program,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "worker.md").read_text(), re.M | re.S)
    assert len(program.splitlines()) <= 12
    by_key = mirror.prices(**BRISK)
    listed = mirror.prices("listing", Prices(50), name="globex")
    by_key.next_faults += [Reply(None), Reply(200, b"\xff\0"), Reply(503)]
    environment = {"PGHOST": mirror.db.cluster.directory, "PGDATABASE": mirror.db.name, "PGUSER": "fetcher"}
    worker = subprocess.Popen([sys.executable, "-c", program, by_key.origin, listed.origin], env=environment)
    mirror.callback(worker.wait)
    mirror.callback(worker.kill)
    mirror.converges(listed, "globex")
    mirror.converges(by_key)
    by_key.cents["sku-1"] = 7
    mirror.converges(by_key)
    assert not by_key.next_faults
