"""Each way to install, from a clone of the last commit, gives the same catalog and runs the demo's SQL."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster import ROOT, SCRIPT, running
from tests.production.releases import VERSION
from tests.production.test_releases import catalog

PG_CONFIG = os.environ["PG_CONFIG"]
COMPILED = ROOT / os.environ["BUILD_TARGET_DIR"]
# No build may call these.
INSTALLERS = ["apt", "apt-cache", "apt-get", "dpkg-query", "micromamba", "pip", "sudo"]


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:]
    return done.stdout


class Clone:
    """To save minutes, its builds use the dev profile and share a copy of the compiled dependencies."""

    def __init__(self, directory):
        self.path, self.calls = directory / "clone", directory / "calls"
        run("git", "clone", "--quiet", ROOT.as_uri(), self.path)
        ours = shutil.ignore_patterns("incremental", "*pg_freshness*", "allocation-*", "*.d")
        newer_major = COMPILED.name if COMPILED.name.startswith("pg") else ""
        shutil.copytree(COMPILED / "debug", directory / "compiled" / newer_major / "debug", ignore=ours)
        worker = (COMPILED.parent if newer_major else COMPILED) / "worker"
        shutil.copytree(worker / "debug", directory / "compiled" / "worker" / "debug", ignore=ours)
        for name in INSTALLERS:
            (directory / name).write_text(f'#!/bin/sh\necho "$0 $*" >>"{self.calls}"\nexit 1\n')
            (directory / name).chmod(0o755)
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")} | {
            "PATH": f"{directory}:{os.environ['PATH']}",
            "CARGO_TARGET_DIR": str(directory / "compiled"),
            "PROFILE": "dev",
        }

    def run(self, *command, **settings):
        try:
            return run(*command, cwd=self.path, env=self.environment | settings)
        finally:
            assert not self.calls.exists(), self.calls.read_text()

    def pgrx(self, *arguments):
        """PGRX_PG_CONFIG_PATH stands in for `cargo pgrx init`. pgrx's linker flag would recompile every dependency."""
        program = shutil.which("cargo-pgrx", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        settings = {"PGRX_PG_CONFIG_PATH": PG_CONFIG, "CARGO_PGRX_DISABLE_GC_SECTIONS_WORKAROUND": "1"}
        self.run(program, "pgrx", *arguments, **settings)

    def package(self, pattern):
        (found,) = (self.path / "target" / "package").glob(pattern)
        return found


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """After `make package`."""
    clone = Clone(tmp_path_factory.mktemp("install"))
    clone.run("make", "package")
    yield clone
    shutil.rmtree(clone.path.parent)


@pytest.fixture
def bare():
    """A server that lacks the extension."""
    with running(environment={"EXTENSION_DIR": ""}) as cluster, closing(cluster.connect()) as db:
        assert db.rows("select from pg_available_extensions where name = 'pg_freshness'") == []
        yield db


def root(db):
    """What stands for / in the server's private copy of the installation."""
    return db.cluster.directory / "root"


def pg_config(db):
    return db.cluster.directory / "bin" / "pg_config"


def has_the_worker(db):
    """It is beside the server's programs, and its unit says so."""
    programs, shared = (Path(run(pg_config(db), option).strip()) for option in ("--bindir", "--sharedir"))
    worker = programs / "pg-freshness-worker"
    assert run(worker, "--version") == f"pg-freshness-worker {VERSION}\n"
    (start,) = re.findall(r"^ExecStart=(\S+)", (shared / "pg_freshness" / f"{worker.name}.service").read_text(), re.M)
    assert Path(start) in (worker, "/" / worker.relative_to(root(db)))


def installation(db):
    """The control file, the update scripts, and the catalog of a new database that has the extension."""
    directory = Path(run(pg_config(db), "--sharedir").strip()) / "extension"
    files = [directory / "pg_freshness.control", *directory.glob("pg_freshness--*--*.sql")]
    db.run("create database fresh template template0")
    with closing(db.cluster.connect("fresh")) as fresh:
        fresh.run("create extension pg_freshness")
        return {file.name: file.read_text() for file in files}, catalog(fresh)


@pytest.fixture(scope="module")
def works(clone):
    """Checks a server against one that `make install` served, then runs the demo there."""
    with running(environment={"EXTENSION_DIR": ""}) as cluster, closing(cluster.connect()) as db:
        clone.run("make", "install", f"DESTDIR={root(db)}")
        expected = installation(db)
    assert expected[0].keys() == {"pg_freshness.control", *(file.name for file in clone.path.glob("sql/*--*--*.sql"))}

    def check(db):
        assert installation(db) == expected
        path = f"{db.cluster.directory / 'bin'}:{os.environ['PATH']}"
        settings = {"PATH": path, "PGDATABASE": db.name, "REPORT": str(db.cluster.directory / "report.html")}
        run(ROOT / "examples" / "demo" / "run", env=db.cluster.environment | settings)
        assert db.value("select extversion from pg_extension where extname = 'pg_freshness'") == VERSION
        assert db.value("select count(*) from freshness.change_log") > 0

    return check


def test_make_install_needs_cargo_only_if_the_sources_have_changed(clone, bare, works):
    install = ["make", "install", f"DESTDIR={root(bare)}", "CARGO=absent"]
    (clone.path / "sql" / "order").touch()
    with pytest.raises(AssertionError, match="cargo: install Rust"):
        clone.run(*install)
    clone.run("make")
    clone.run(*install)
    works(bare)
    has_the_worker(bare)
    clone.run("make", "uninstall", f"DESTDIR={root(bare)}")
    # A server from conda-forge lives under a folder of that name.
    above_the_server = pg_config(bare).resolve().parents
    assert [path for path in root(bare).resolve().rglob("pg[_-]freshness*") if path not in above_the_server] == []


@pytest.mark.parametrize("goal", [[], ["install"], ["package"]])
@pytest.mark.parametrize(("server", "named"), [("PG_CONFIG=/absent", "/absent"), ("PG=99", "/99/bin/pg_config")])
def test_a_build_names_what_it_lacks_and_installs_nothing(clone, tmp_path, goal, server, named):
    with pytest.raises(AssertionError, match=f"The build lacks:\n.*{named}: .*postgresql-server-dev"):
        clone.run("make", *goal, server, f"DESTDIR={tmp_path}")


def test_from_the_tarball(clone, bare, works):
    files, libraries = bare.cluster.directory / "unpacked", Path(run(pg_config(bare), "--pkglibdir").strip())
    files.mkdir()
    run("tar", "-xf", clone.package("*.tar.gz"), "-C", files, "--strip-components=1")
    libraries.chmod(0o555)
    with pytest.raises(AssertionError, match=f"{libraries} is not writable"):
        clone.run(SCRIPT, "as", files / "install", pg_config(bare))
    libraries.chmod(0o755)
    clone.run(files / "install", pg_config(bare))
    works(bare)
    has_the_worker(bare)

    (files / "PG_VERSION").write_text("14\n")
    with pytest.raises(AssertionError, match="This build is for PostgreSQL 14"):
        clone.run(files / "install", pg_config(bare))


@pytest.mark.debian_modules
def test_from_the_deb(clone, bare, works):
    deb, major = clone.package("postgresql-*.deb"), bare.connection.info.server_version // 10000
    run("lintian", "--fail-on", "error,warning", deb)
    assert run("dpkg-deb", "--field", deb, "Depends").startswith(f"postgresql-{major}, libc6 (>= 2.")
    (root(bare) / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root(bare)}", f"--log={root(bare)}/dpkg.log", "--force-not-root,depends,bad-path"]
    run(*dpkg, "--install", deb)
    works(bare)
    run(*dpkg, "--purge", f"postgresql-{major}-pg-freshness")
    assert list(root(bare).rglob("pg_freshness*")) == []


@pytest.mark.debian_modules
def test_the_workers_deb(clone, tmp_path):
    deb, files = clone.package("pg-freshness-worker_*.deb"), tmp_path / "root"
    run("lintian", "--fail-on", "error,warning", deb)
    (files / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={files}", f"--log={tmp_path}/log", "--force-not-root,depends,bad-path,script-chrootless"]
    run(*dpkg, "--install", deb)
    unit = (files / "usr/lib/systemd/system/pg-freshness-worker.service").read_text()
    program, option, configuration = re.search(r"^ExecStart=(.*)", unit, re.M)[1].split()
    with pytest.raises(AssertionError, match="no origin is listed"):
        run(f"{files}{program}", option, f"{files}{configuration}")
    run(*dpkg, "--purge", "pg-freshness-worker")
    assert list(files.rglob("pg-freshness*")) == []


@pytest.mark.debian_modules
def test_cargo_pgrx_install(clone, bare, works):
    clone.pgrx("install", "--pg-config", pg_config(bare))
    works(bare)


@pytest.mark.debian_modules
def test_cargo_pgrx_package(clone, bare, works):
    clone.pgrx("package", "--debug", "--pg-config", PG_CONFIG, "--out-dir", root(bare))
    works(bare)


@pytest.mark.debian_modules
def test_pgxn_install(clone, bare, works):
    """pgxn asks a user who is not root for a program to gain privileges with, though DESTDIR needs none."""
    assert f" {root(bare)}\n" in clone.run("make", "--dry-run", "install", DESTDIR=str(root(bare)))
    pgxn = ["pgxn", "install", "--pg_config", PG_CONFIG, "--sudo", "env", "--", clone.package("*.zip")]
    clone.run(*pgxn, DESTDIR=str(root(bare)))
    works(bare)
    has_the_worker(bare)


def test_the_pgxn_archive(clone):
    with zipfile.ZipFile(clone.package("*.zip")) as archive:
        top, names = f"pg_freshness-{VERSION}/", archive.namelist()
        meta = json.loads(archive.read(f"{top}META.json"))
    assert len(names) == len(set(names))
    assert {"name", "abstract", "maintainer", "license", "meta-spec"} <= meta.keys()
    provided = meta["provides"]["pg_freshness"]
    assert meta["version"] == provided["version"] == VERSION
    assert {top + name for name in (provided["file"], provided["docfile"], "Makefile", "Cargo.lock")} <= set(names)


def test_the_version_is_written_in_one_place():
    """Lock files, the changelog, frozen releases and update scripts only record it."""
    records = [":!*Cargo.lock", ":!CHANGELOG.md", ":!sql/releases", ":!sql/updates", ":!sql/*--*--*.sql"]
    records += [":!tests/clients/requirements.txt"]
    naming = run("git", "-C", ROOT, "grep", "-lwF", VERSION, "--", *records)
    assert [Path(name) for name in naming.split()] == [Path("Cargo.toml")]
