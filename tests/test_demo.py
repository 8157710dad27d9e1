"""The demo runs, on its own feed, on a trace, and with a live supplier."""

import gzip
import re
import subprocess

from tests.cluster import ROOT


def demo(db, tmp_path, *arguments):
    environment = db.cluster.environment | {"PGDATABASE": db.name, "REPORT": str(tmp_path / "report.html")}
    environment["PATH"] = f"{db.cluster.directory / 'bin'}:{environment['PATH']}"
    return subprocess.run([ROOT / "examples/demo/run", *arguments], env=environment, capture_output=True, text=True)


def test_the_tyre_feed(empty_db, tmp_path):
    done = demo(empty_db, tmp_path)
    assert done.returncode == 0, done.stderr
    for shown in "stale", "revived", "two tables: 0", "serve", "revalidate_first", "7 minutes ago", "learnt", "drift":
        assert shown in done.stdout
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_the_live_supplier(empty_db, tmp_path):
    done = demo(empty_db, tmp_path, "--live")
    assert done.returncode == 0, done.stderr
    story = ["200 rows", "reservation: revalidate_first", "reservation: serve", "open after status 503", "is back"]
    assert re.search(".*".join(story), done.stdout, re.S), done.stdout


def test_a_trace(empty_db, tmp_path):
    assert "changes.csv.gz" in demo(empty_db, tmp_path, tmp_path).stderr
    rows = [f"2020-01-{day:02}T0{item}:00:00Z,{item},{day % 5 or ''}" for day in range(1, 29) for item in range(9)]
    (tmp_path / "changes.csv.gz").write_bytes(gzip.compress("\n".join(["observed_at,item,value", *rows]).encode()))
    done = demo(empty_db, tmp_path, tmp_path)
    assert done.returncode == 0 and "two tables: 0" in done.stdout, done.stderr
