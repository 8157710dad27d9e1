"""What borrows PostgreSQL's memory cannot outlive it: the compiler refuses each function of misuse.rs."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.cluster import ROOT

MISUSE = Path(__file__).with_name("misuse.rs")
# The borrow checker's errors. "Lifetime may not live long enough" has no code.
BORROWS = {None, "E0499", "E0502", "E0505", "E0521", "E0597", "E0716"}


def test_the_compiler_refuses_each_misuse(shared_db):
    major = shared_db.connection.info.server_version // 10000
    cargo = [*shlex.split(os.environ.get("CARGO", "cargo")), "rustc", "--locked", "--lib", "--message-format=json"]
    environment = {
        "PGRX_PG_CONFIG_PATH": shutil.which(os.environ["PG_CONFIG"]),
        "CARGO_TARGET_DIR": os.environ["BUILD_TARGET_DIR"],
    }
    command = [*cargo, f"--features=pg{major}", "--", "--cfg=misuse"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    messages = [json.loads(line).get("message") for line in done.stdout.splitlines()]
    errors = [message for message in messages if message and message["level"] == "error" and message["spans"]]
    assert errors, done.stderr
    assert [error["rendered"] for error in errors if (error["code"] or {}).get("code") not in BORROWS] == []

    source = MISUSE.read_text()
    spans = [span for error in errors for span in error["spans"] if span["file_name"].endswith(MISUSE.name)]
    refused = {re.findall(r"^fn (\w+)", source[: span["byte_start"]], re.M)[-1] for span in spans if span["is_primary"]}
    assert refused == set(re.findall(r"^fn (\w+)", source, re.M))
