"""The throw-away cluster itself."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.cluster import ROOT, SCRIPT, wait_until

WAITING_TEST = """
import os, pathlib

def test_waits(db):
    pathlib.Path(os.environ["NOTE"]).write_text(str(db.cluster.directory))
    db.run("select pg_sleep(100)")
"""


def is_running(process):
    """A zombie has no command line."""
    with suppress(OSError):
        return bool(Path(f"/proc/{process}/cmdline").read_bytes())
    return False


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_run_that_is_told_to_end_removes_its_server(tmp_path, ending):
    note, test = tmp_path / "note", tmp_path / "test_waiting.py"
    test.write_text(WAITING_TEST)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-p", "no:cacheprovider", test]
    unignore = partial(signal.signal, ending, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"NOTE": str(note)}, preexec_fn=unignore) as run:
        wait_until(lambda: note.exists() and note.read_text())
        directory = Path(note.read_text())
        postmaster = int((directory / "data" / "postmaster.pid").read_text().split()[0])
        assert is_running(postmaster)
        run.send_signal(ending)
    try:
        assert run.returncode != 0 and not directory.exists()
        wait_until(lambda: not is_running(postmaster), 10)
    finally:
        if directory.exists():
            subprocess.run([SCRIPT, "stop", directory, "immediate"], check=True)
            shutil.rmtree(directory)
