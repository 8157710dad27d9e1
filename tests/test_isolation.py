"""Runs each tests/*/NAME.spec through PostgreSQL's isolation tester, and compares it with NAME.out."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.cluster import ROOT


@pytest.mark.parametrize(
    "spec", sorted(ROOT.glob("tests/*/*.spec")), ids=lambda spec: f"{spec.parent.name}/{spec.stem}"
)
def test_spec(db, spec):
    pgxs = subprocess.check_output([os.environ["PG_CONFIG"], "--pgxs"], text=True).strip()
    tester = Path(pgxs).parent.parent / "test" / "isolation" / "isolationtester"
    with spec.open() as source:
        done = subprocess.run(
            [tester, db.dsn], stdin=source, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    actual = "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())
    assert done.returncode == 0, actual
    saved = ROOT / "target" / "isolation" / f"{spec.stem}.out"
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.write_text(actual)
    assert actual == spec.with_suffix(".out").read_text(), f"the actual output is in {saved}"
