"""Real clients against guarded tables, each beside an unguarded twin. `make test-clients` runs these."""

import os

import pytest

# Set before any client is imported.
os.environ |= {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "RUNTIME__DLTHUB_TELEMETRY": "false"}


@pytest.fixture(autouse=True)
def only_our_server(cluster, monkeypatch):
    """A client that loses its settings falls back on libpq's, which must not lead to the machine's own server."""
    for name in "PGHOSTADDR", "PGPORT", "PGSERVICE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PGHOST", str(cluster.directory))
