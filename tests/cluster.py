"""Throw-away clusters and connections to them, for tests and benchmarks."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

ROOT = Path(__file__).resolve().parent.parent
SCRIPT = ROOT / "pgrx-test-config" / "cluster"

ENDINGS = (signal.SIGTERM, signal.SIGHUP)


def interrupt(*_: object) -> None:
    """Ends the run as Ctrl-C does, so that its servers are removed. A repeated signal must not cut that short."""
    for ending in ENDINGS:
        signal.signal(ending, lambda *_: None)
    raise KeyboardInterrupt


# A server has a session of its own, so it outlives a process that just dies. What nohup ignores stays ignored.
for ending in ENDINGS:
    if signal.getsignal(ending) == signal.SIG_DFL:
        signal.signal(ending, interrupt)


class Db:
    """One connection in autocommit. Parameters are %s, as in psycopg."""

    def __init__(self, cluster: "Cluster", name: str, user: str = "postgres", port: int = 5432) -> None:
        self.cluster, self.name, self.port = cluster, name, port
        self.dsn = f"host={cluster.directory} port={port} dbname={name} user={user}"
        self.connection = psycopg.connect(self.dsn, autocommit=True, prepare_threshold=None, client_encoding="UTF8")
        self.notices: list[str] = []
        self.connection.add_notice_handler(lambda notice: self.notices.append(notice.message_primary or ""))
        self._others: list[Db] = []

    def run(self, sql: str, *params: Any) -> int:
        """Runs one statement, or several without parameters, and returns the row count."""
        return self.connection.execute(sql, params or None).rowcount

    def rows(self, sql: str, *params: Any) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, params or None).fetchall()

    def row(self, sql: str, *params: Any) -> tuple[Any, ...]:
        (row,) = self.rows(sql, *params)
        return row

    def column(self, sql: str, *params: Any) -> list[Any]:
        return [value for (value,) in self.rows(sql, *params)]

    def value(self, sql: str, *params: Any) -> Any:
        (value,) = self.row(sql, *params)
        return value

    def fails(self, sqlstate: str, sql: str, *params: Any) -> psycopg.errors.Diagnostic:
        """Asserts that the statement fails with this SQLSTATE, and returns the error's fields."""
        try:
            self.run(sql, *params)
        except psycopg.Error as error:
            assert error.sqlstate == sqlstate, f"{error.sqlstate}: {error}"
            return error.diag
        raise AssertionError(f"no error from: {sql}")

    def connect(self, user: str = "postgres") -> "Db":
        """Another connection to this database, closed with this one. A new user is a plain role."""
        if not self.rows("select from pg_roles where rolname = %s", user):
            self.run(f'create role "{user}" login')
        self._others.append(Db(self.cluster, self.name, user, self.port))
        return self._others[-1]

    def psql(self, script: str, *options: str) -> str:
        """Runs a psql script, stopping at its first error, and returns what it printed."""
        return self.cluster.tool("psql", "-X", "-q", "-v", "ON_ERROR_STOP=1", "-d", self.dsn, *options, stdin=script)

    def close(self) -> None:
        for other in self._others:
            other.close()
        self.connection.close()


class Cluster:
    """A cluster with a private copy of the server's programs, and a socket in its own directory."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="pg_freshness.", dir="/tmp"))
        self.data = self.directory / "data"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PG") or k == "PG_CONFIG"}
        self.environment |= {"PGHOST": str(self.directory), "PGUSER": "postgres", **(environment or {})}

    def control(self, action: str, *arguments: str) -> None:
        """stage, init, start or stop."""
        subprocess.run([SCRIPT, action, self.directory, *arguments], check=True, env=self.environment)

    def configure(self, settings: Mapping[str, object]) -> None:
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def tool(self, program: str, *arguments: str | Path, stdin: str | None = None, as_server: bool = False) -> str:
        """Runs one of this server's programs, and returns what it printed."""
        command: list[str | Path] = [SCRIPT, "as"] if as_server else []
        command += [self.directory / "bin" / program, *arguments]
        environment = self.environment | {"WORK_DIR": str(self.directory)}
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, f"{program} failed:\n{done.stderr[-3000:]}\n{done.stdout[-1000:]}"
        return done.stdout

    def connect(self, name: str = "postgres", user: str = "postgres") -> Db:
        return Db(self, name, user)

    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def remove(self) -> None:
        try:
            self.control("stop", "immediate")
        finally:
            shutil.rmtree(self.directory)


@contextmanager
def running(
    settings: Mapping[str, object] | None = None, environment: Mapping[str, str] | None = None
) -> Iterator[Cluster]:
    """A started cluster, removed afterwards. `environment` may name another PG_CONFIG and EXTENSION_DIR."""
    cluster = Cluster(environment)
    try:
        cluster.control("init")
        cluster.configure(settings or {})
        cluster.control("start")
        yield cluster
    finally:
        cluster.remove()


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    """Polls until the condition holds. The limit only ends a test that would otherwise hang."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
