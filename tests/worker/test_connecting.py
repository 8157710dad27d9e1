"""The worker reaches the database whenever psql does with the same settings, and with the same encryption."""

import shutil
import socket
import subprocess
from contextlib import closing
from urllib.parse import quote

import pytest

from tests.cluster import running
from tests.pooler import PORT, pooled
from tests.worker.certificates import Authority
from tests.worker.mocks import Prices
from tests.worker.process import Worker

PASSWORD = "p:a\\ss' w@/d"
QUOTED = "'p:a\\\\ss\\' w@/d'"
ACCESS = """
local all postgres trust
local all all scram-sha-256
hostssl all certified 127.0.0.1/32 cert
hostssl all encrypted 127.0.0.1/32 trust
hostnossl all plain 127.0.0.1/32 trust
host all anyhow 127.0.0.1/32 trust
host all secret 127.0.0.1/32 scram-sha-256
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server that also listens on loopback, with a certificate for the name localhost. Yields what cases fill in."""
    files, port = tmp_path_factory.mktemp("certificates"), free_port()
    authority, _ = Authority(files, "ours"), Authority(files, "stranger")
    authority.issue("certified")
    with running() as cluster, socket.socket() as unused:
        with closing(cluster.connect()) as db:
            db.run(
                "create extension pg_freshness; create role fetcher; select freshness.grant_duty('queue', 'fetcher')"
            )
            for role in "certified", "encrypted", "plain", "anyhow", "secret":
                db.run(f"create role {role} login in role fetcher password $${PASSWORD}$$")
        cluster.control("stop")
        for file in [*authority.issue("localhost"), authority.certificate]:
            shutil.chown(shutil.copy(file, cluster.data), cluster.data.stat().st_uid)
        (cluster.data / "pg_hba.conf").write_text(ACCESS)
        tls = {
            "ssl": "on",
            "ssl_cert_file": "localhost.crt",
            "ssl_key_file": "localhost.key",
            "ssl_ca_file": "ours.crt",
        }
        cluster.configure(tls | {"listen_addresses": "127.0.0.1", "port": port, "log_connections": "on"})
        cluster.control("start")
        unused.bind(("127.0.0.1", 0))
        yield cluster, {"files": files, "port": port, "closed": unused.getsockname()[1], "socket": cluster.directory}


NAMED, BY_ADDRESS = "host=localhost hostaddr=127.0.0.1", "host=127.0.0.1"
OURS, STRANGERS = "sslrootcert={files}/ours.crt", "sslrootcert={files}/stranger.crt"
ESCAPED = PASSWORD.replace("\\", "\\\\").replace(":", "\\:")
# A connection string, more environment, files in the home directory, and what comes of them.
CASES = [
    *[(f"user=anyhow sslmode={mode}", {}, {}, "plain") for mode in ("disable", "allow")],
    *[(f"user=anyhow sslmode={mode}", {}, {}, "encrypted") for mode in ("prefer", "require")],
    ("user=anyhow", {}, {}, "encrypted"),
    ("user=encrypted sslmode=allow", {}, {}, "encrypted"),
    ("user=encrypted sslmode=disable", {}, {}, None),
    ("user=plain sslmode=prefer", {}, {}, "plain"),
    ("user=plain", {"PGSSLMODE": "require"}, {}, None),
    ("user=anyhow sslmode=verify-ca", {}, {}, None),
    ("user=anyhow sslmode=always", {}, {}, None),
    (f"user=anyhow sslmode=require {STRANGERS}", {}, {}, None),
    (f"user=anyhow sslmode=verify-ca {STRANGERS}", {"SSL_CERT_FILE": "{files}/ours.crt"}, {}, None),
    (f"user=anyhow sslmode=verify-ca {OURS} {BY_ADDRESS}", {}, {}, "encrypted"),
    (f"user=anyhow sslmode=verify-full {OURS} {BY_ADDRESS}", {}, {}, None),
    (f"user=anyhow sslmode=verify-full {OURS} {NAMED}", {}, {}, "encrypted"),
    (f"user=anyhow {NAMED}", {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": "{files}/ours.crt"}, {}, "encrypted"),
    ("user=certified", {}, {}, None),
    ("user=certified sslcert={files}/certified.crt sslkey={files}/certified.key", {}, {}, "encrypted"),
    ("user=secret", {}, {}, None),
    ("user=secret password=wrong", {"PGPASSWORD": PASSWORD}, {}, None),
    (f"user = secret password = {QUOTED} channel_binding=require", {}, {}, "encrypted"),
    (f"user=secret password={QUOTED} channel_binding=require sslmode=disable", {}, {}, None),
    ("postgres", {"PGUSER": "secret", "PGPASSWORD": PASSWORD, "PGDATABASE": "absent"}, {}, "encrypted"),
    ("host={socket} user=secret sslmode=require", {"PGPASSWORD": PASSWORD}, {}, "plain"),
    (
        "user=secret",
        {},
        {".pgpass": f"#*:*:*:*:no\n*:*:*:other:no\n127.0.0.1:{{port}}:*:secret:{ESCAPED}\n"},
        "encrypted",
    ),
    ("user=secret", {}, {".pgpass": f"*:*:other:*:{ESCAPED}\n"}, None),
    ("user=secret", {"PGPASSFILE": "{home}/open"}, {"open": f"*:*:*:*:{ESCAPED}"}, None),
    (
        "service=shop",
        {"PGUSER": "plain"},
        {".pg_service.conf": "[a]\nuser=x\n[shop]\n# Hi\nuser=encrypted\n"},
        "encrypted",
    ),
    ("user=anyhow", {"PGSERVICE": "absent"}, {}, None),
    ("user=anyhow host=127.0.0.1,127.0.0.1 port={closed},{port}", {}, {}, "encrypted"),
    (f"postgresql://secret:{quote(PASSWORD, safe='')}@127.0.0.1:{{port}}/postgres?sslmode=disable", {}, {}, "plain"),
    ("postgres://127.0.0.1:{closed},127.0.0.1:{port}?user=anyhow", {}, {}, "encrypted"),
    ("postgresql:///postgres?host={socket}&user=postgres", {}, {}, "plain"),
]


@pytest.mark.parametrize(("conninfo", "environment", "files", "expected"), CASES)
def test_it_connects_as_psql_does(server, tmp_path, conninfo, environment, files, expected):
    cluster, names = server
    environment = {"PGHOST": "127.0.0.1", "PGPORT": "{port}", "PGDATABASE": "postgres"} | environment
    environment = {name: value.format(home=tmp_path, **names) for name, value in environment.items()}
    conninfo = conninfo.format(**names)
    for name, text in files.items():
        (tmp_path / name).write_text(text.format(**names))
        (tmp_path / name).chmod(0o644 if name == "open" else 0o600)

    def outcome(status):
        last = cluster.log().rpartition("connection authorized")[2].splitlines()[0]
        return None if status else "encrypted" if "SSL enabled" in last else "plain"

    psql = [cluster.directory / "bin" / "psql", "-Xw", "-d", conninfo, "-c", "select"]
    assert outcome(subprocess.run(psql, env=environment | {"HOME": tmp_path}).returncode) == expected
    with Worker(tmp_path, "--check", "--allow=https://acme.example", "-d", conninfo, **environment) as worker:
        assert outcome(worker.process.wait()) == expected, worker.log
        assert "ss' w" not in worker.log and "panicked" not in worker.log


def test_through_a_pooler(mirror):
    prices, pool = mirror.prices(mock=Prices(100)), f"{mirror.dsn} port={PORT}"
    with pooled(mirror.db, "fetcher") as clients:
        workers = [mirror.start(database=pool), mirror.start(database=pool, config=f'listen_database = "{mirror.dsn}"')]
        mirror.converges(prices)
        workers[0].wait_for("pooler")
        assert "pooler" not in workers[1].stop()
        prices.cents["sku-1"] = 7
        mirror.refresh("sku-1")
        mirror.converges(prices)
        assert "could not" not in workers[0].stop()
        state = "select 1 from pg_listening_channels() union all select 1 from pg_prepared_statements"
        assert [client.rows(state) for client in clients] == [[]] * 3
