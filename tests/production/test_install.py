"""Installed away from the checkout, from each package and from a clone, the extension runs the demo's SQL."""

import json
import os
import shutil
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster import ROOT, running
from tests.production.releases import VERSION

CARGO_DIRECTORY = os.environ["BUILD_TARGET_DIR"]


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A clone of the last commit after `make package`. To save minutes, it is lent the compiled dependencies."""
    clone = tmp_path_factory.mktemp("install") / "clone"
    run("git", "clone", "--quiet", ROOT.as_uri(), clone)
    ours = shutil.ignore_patterns("incremental", "*pg_freshness*", "allocation-*")
    shutil.copytree(ROOT / CARGO_DIRECTORY / "debug", clone / CARGO_DIRECTORY / "debug", ignore=ours)
    make(clone, "package", f"PG_CONFIG={os.environ['PG_CONFIG']}")
    yield clone
    shutil.rmtree(clone)


def make(clone, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    run("make", "-C", clone, "PROFILE=dev", *arguments, env=environment)


def package(clone, pattern):
    (found,) = (clone / "target" / "package").glob(pattern)
    return found


@pytest.fixture
def bare():
    """A server that lacks the extension."""
    with running(environment={"EXTENSION_DIR": ""}) as cluster, closing(cluster.connect()) as db:
        assert db.rows("select from pg_available_extensions where name = 'pg_freshness'") == []
        yield db


def runs_the_demo(db):
    path = f"{db.cluster.directory / 'bin'}:{os.environ['PATH']}"
    settings = {"PATH": path, "PGDATABASE": db.name, "REPORT": str(db.cluster.directory / "report.html")}
    run(ROOT / "examples" / "demo" / "run", env=db.cluster.environment | settings)
    assert db.value("select extversion from pg_extension where extname = 'pg_freshness'") == VERSION
    assert db.value("select count(*) from freshness.change_log") > 0


def test_from_a_clone(clone, bare):
    make(clone, "install", f"PG_CONFIG={os.environ['PG_CONFIG']}", f"DESTDIR={bare.cluster.directory / 'root'}")
    runs_the_demo(bare)


def test_from_the_tarball(clone, bare, tmp_path):
    run("tar", "-xf", package(clone, "*.tar.gz"), "-C", tmp_path, "--strip-components=1")
    run(tmp_path / "install", bare.cluster.directory / "bin" / "pg_config")
    runs_the_demo(bare)

    (tmp_path / "PG_VERSION").write_text("14\n")
    with pytest.raises(AssertionError, match="This build is for PostgreSQL 14"):
        run(tmp_path / "install", bare.cluster.directory / "bin" / "pg_config")


@pytest.mark.debian_modules
def test_from_the_deb(clone, bare):
    deb, root = package(clone, "*.deb"), bare.cluster.directory / "root"
    major = bare.connection.info.server_version // 10000
    assert run("dpkg-deb", "--field", deb, "Depends").startswith(f"postgresql-{major}, libc6 (>= 2.")
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", f"--log={root}/dpkg.log", "--force-not-root,depends,bad-path"]
    run(*dpkg, "--install", deb)
    runs_the_demo(bare)
    run(*dpkg, "--purge", f"postgresql-{major}-pg-freshness")
    assert list(root.rglob("pg_freshness*")) == []


def test_the_pgxn_archive(clone):
    with zipfile.ZipFile(package(clone, "*.zip")) as archive:
        top, names = f"pg_freshness-{VERSION}/", archive.namelist()
        meta = json.loads(archive.read(f"{top}META.json"))
    assert len(names) == len(set(names))
    assert {"name", "abstract", "maintainer", "license", "meta-spec"} <= meta.keys()
    provided = meta["provides"]["pg_freshness"]
    assert meta["version"] == provided["version"] == VERSION
    assert {top + name for name in (provided["file"], provided["docfile"], "Makefile", "Cargo.lock")} <= set(names)


def test_the_version_is_written_in_one_place():
    """Lock files, the changelog and frozen releases only record it."""
    records = [":!*Cargo.lock", ":!CHANGELOG.md", ":!sql/releases", ":!sql/updates", ":!examples/*/Cargo.toml"]
    naming = run("git", "-C", ROOT, "grep", "-lwF", VERSION, "--", *records)
    assert [Path(name) for name in naming.split()] == [Path("Cargo.toml")]
