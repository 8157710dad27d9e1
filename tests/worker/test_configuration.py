"""A bad configuration gets a clear error that gives no secret away, and the samples and manuals are true."""

import re
import subprocess

import pytest

from tests.cluster import ROOT
from tests.worker.certificates import Authority
from tests.worker.process import PROGRAM, Worker

DIST = ROOT / "worker" / "dist"
ACME = '[origins."https://acme.example"]\n'
BAD = [
    ("", "no origin is listed"),
    (f"concurency = 3\n{ACME}", "line 1: unknown field `concurency`, expected one of `database`"),
    (f"concurrency = 0\n{ACME}", "concurrency must be from 1 to 10000, not 0"),
    (f"\ntimeout = 30\n{ACME}", 'line 2: expected a time with its unit, such as "30s"'),
    (f'timeout = "0s"\n{ACME}', "timeout must be from 1ms to 1h, not 0s"),
    (f'maintain = "1000years"\n{ACME}', "maintain must be from 1ms to 1day"),
    ('[origins."acme.example"]', "an origin must be http:// or https://"),
    ('[origins."file:///tmp"]', "an origin must be http:// or https://"),
    ('[origins."https://*.acme.example"]', "has a wildcard"),
    ('[origins."https://acme.example/v1?key=HUSH-HUSH"]', "no login, path or query; write https://acme.example"),
    ('[origins."https://me:HUSH-HUSH@acme.example"]', "no login, path or query"),
    (f'{ACME}[origins."HTTPS://acme.example:443/"]', "https://acme.example is listed twice"),
    (f'{ACME}headers.Authorization = "Bearer HUSH-HUSH"', "header Authorization: this looks like a credential"),
    (f'{ACME}query.api_key = "HUSH-HUSH"', "parameter api_key: this looks like a credential"),
    (f'{ACME}query.k = {{ secret = "HUSH" }}', "at least 8 characters"),
    (f'{ACME}query.k = {{ secret = "HUSH\\nHUSH" }}', "one line of printable ASCII"),
    (f'{ACME}query.k = {{ secret = "HUSH-HUSH", env = "A" }}', "exactly one of env, file, secret and public"),
    (f'{ACME}query.k = {{ secrett = "HUSH-HUSH" }}', "line 2: expected a string, or a table with env"),
    (f'{ACME}query.k = {{ secret = "HUSH-HUSH }}', "line 2: "),
    (f"{ACME}query.k = {{ secret = HUSH-HUSH }}", "line 2: "),
    (f'{ACME}headers = "Authorization: HUSH-HUSH"', "line 2: invalid type: string, expected a map"),
    (f'{ACME}headers."Authorization: HUSH-HUSH" = ""', "a header's name has a character that is not allowed"),
    (
        f'{ACME}query.k = {{ env = "ABSENT" }}',
        "origin https://acme.example: parameter k: the environment variable ABSENT",
    ),
    (f'{ACME}query.k = {{ file = "absent" }}', "absent: No such file"),
    (f'{ACME}ca_file = "worker-0.toml"', "holds no certificate"),
    (f'{ACME}proxy = "socks5://me:HUSH-HUSH@proxy.example"', "the proxy must be an http:// or https:// URL"),
    (f'database = "password=HUSH HUSH"\n{ACME}', "database: expected keyword=value"),
    (f'database = "postgres://me:HUSH/HUSH@db.example"\n{ACME}', "must be percent-encoded"),
    (f'database = "port=many"\n{ACME}', 'invalid port "many"'),
    (f'database = "require_auth=md5"\n{ACME}', '"require_auth" is not supported'),
    (f'database = "sslmode=verify-full"\n{ACME}', "needs a root certificate"),
]


@pytest.mark.parametrize(("config", "error"), BAD, ids=[error for _, error in BAD])
def test_a_bad_configuration(tmp_path, config, error):
    with Worker(tmp_path, "--check", config=config, PGHOST=str(tmp_path)) as worker:
        log = worker.ends(2)
    assert error in log and "HUSH" not in log and log.count("\n") == 1


def test_the_samples_examples_are_valid(shared_db, tmp_path):
    config = re.sub(r"^# (?!database|listen_database)", "", (DIST / "worker.toml").read_text(), flags=re.M)
    (tmp_path / "acme.key").write_text("0123456789")
    Authority(tmp_path, "acme-ca").certificate.rename(tmp_path / "acme-ca.pem")
    with Worker(tmp_path, "--check", "-d", shared_db.dsn, config=config, ACME_TOKEN="t" * 3000) as worker:
        assert "ready" in worker.ends()


def test_the_manuals_have_every_option():
    options = set(re.findall(r"--\w+", subprocess.run([PROGRAM, "--help"], capture_output=True, text=True).stdout))
    assert set(re.findall(r"--\w+", (DIST / "pg-freshness-worker.1").read_text().replace("\\-", "-"))) == options
    assert options - set(re.findall(r"--\w+", (ROOT / "docs" / "worker.md").read_text())) <= {"--help", "--version"}
