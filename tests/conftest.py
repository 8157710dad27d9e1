"""One server for the whole run, and a new database for each test."""

import itertools
import os
from contextlib import closing

import pytest

from tests.cluster import running

NAMES = (f"test_{number}" for number in itertools.count())


def pytest_collection_modifyitems(config, items):
    """pg_cron and tdigest exist for the distribution's PostgreSQL alone, so their tests belong to its run."""
    if not os.environ["PG_CONFIG"].startswith("/usr/lib/postgresql/"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("debian_modules")])
        items[:] = [item for item in items if not item.get_closest_marker("debian_modules")]


@pytest.fixture(scope="session")
def cluster():
    with running() as cluster:
        with closing(cluster.connect()) as admin:
            admin.run("create database with_extension")
        with closing(cluster.connect("with_extension")) as template:
            template.run("create extension pg_freshness")
        yield cluster
        assert "terminated by signal" not in cluster.log(), cluster.log()[-3000:]


def database(cluster, template):
    name = next(NAMES)
    with closing(cluster.connect()) as admin:
        admin.run(f"create database {name} template {template}")
    with closing(cluster.connect(name)) as db:
        yield db
    with closing(cluster.connect()) as admin:
        admin.run(f"drop database {name} with (force)")


@pytest.fixture
def db(cluster):
    """A superuser's connection to a new database that has the extension."""
    yield from database(cluster, "with_extension")


@pytest.fixture(scope="module")
def shared_db(cluster):
    """As `db`, but one for a whole module: quicker, for tests that store nothing."""
    yield from database(cluster, "with_extension")


@pytest.fixture
def empty_db(cluster):
    """As `db`, without the extension."""
    yield from database(cluster, "template0")
