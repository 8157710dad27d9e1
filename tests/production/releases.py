"""`make freeze`: keeps this version's SQL, its manual's examples and a sample of its data, to test later versions."""

import json
import os
import re
import sys
import tomllib
from contextlib import closing
from pathlib import Path

from tests.cluster import ROOT, running
from tests.manual import PAGES, examples_only
from tests.production.site import build

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
SCRIPTS = ROOT / "sql" / "releases"
SAMPLES = Path(__file__).parent / "releases"
MANUALS = Path(__file__).parent / "manuals"
# Each released version, and the SHA-256 of its frozen files.
RELEASED = {"0.1.0": "a5df994faae7fd6c8477d68e954277e1b74e8b764d3f707023f04353235f206a"}
# The dump is loaded where the extension already is, by any version of psql and of the server.
NOT_KEPT = re.compile(r"^(--.*|\\(un)?restrict .*|SET transaction_timeout.*|CREATE SCHEMA freshness;|)\n", re.M)


def script_name(version):
    return f"pg_freshness--{version}.sql"


def built_script():
    return (Path(os.environ["EXTENSION_DIR"]) / script_name(VERSION)).read_text()


def stored_forms(db):
    """Each type's value in the table `summary`: as text, as sent, and as it lies on disk, which pg_upgrade keeps."""
    forms = {}
    for name in db.column("select attname from pg_attribute where attrelid = 'summary'::regclass and attnum > 1"):
        db.run(
            f"create or replace function pg_temp.disk(freshness.{name}) returns bytea language internal as 'byteasend'"
        )
        text, sent, disk = db.row(
            f"select {name}::text, freshness_internal.{name}_send({name}), pg_temp.disk({name}) from summary"
        )
        forms[name] = {"text": text, "binary": sent.hex(), "disk": disk.hex()}
    return forms


def freeze():
    if VERSION in RELEASED:
        sys.exit(f"Version {VERSION} is released, so it stays as it was frozen. Raise the version in Cargo.toml.")
    with running() as cluster, closing(cluster.connect()) as db:
        db.run("create extension pg_freshness")
        build(db)
        dump = cluster.tool("pg_dump", "-d", db.dsn, "--no-owner", "--no-comments")
        forms = stored_forms(db)
    samples = SAMPLES / VERSION
    samples.mkdir(parents=True, exist_ok=True)
    SCRIPTS.mkdir(exist_ok=True)
    (SCRIPTS / script_name(VERSION)).write_text(built_script())
    (samples / "dump.sql").write_text(NOT_KEPT.sub("", dump))
    (samples / "types.json").write_text(json.dumps(forms, indent=1) + "\n")
    (MANUALS / f"{VERSION}.md").write_text(examples_only(PAGES))
    print(f"== froze {VERSION} in {SCRIPTS.relative_to(ROOT)} and {samples.relative_to(ROOT)}")


if __name__ == "__main__":
    freeze()
