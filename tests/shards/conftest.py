"""A Citus coordinator and two workers, for the citus_*.py files. Only `make test-citus` names those."""

from contextlib import ExitStack, closing

import pytest

from tests.cluster import Cluster
from tests.shards.citus import Citus


def node(stack):
    """A server whose host name, to itself and to the other nodes, is the directory of its socket."""
    cluster = Cluster()
    stack.callback(cluster.remove)
    cluster.control("init")
    settings = {"local_hostname": cluster.directory, "enable_statistics_collection": "off", "shard_count": 6}
    cluster.configure({f"citus.{name}": value for name, value in settings.items()})
    cluster.configure({"shared_preload_libraries": "citus", "wal_level": "logical", "statement_timeout": "2min"})
    cluster.control("start")
    return cluster


@pytest.fixture(scope="session")
def citus_servers():
    with ExitStack() as stack:
        servers = [node(stack) for _ in range(3)]
        for server in servers:
            with closing(server.connect()) as admin:
                admin.run("create database with_citus")
            with closing(server.connect("with_citus")) as template:
                template.run("create extension citus")
        yield servers
        for server in servers:
            assert "terminated by signal" not in server.log(), server.log()[-3000:]


@pytest.fixture
def unprepared(citus_servers):
    """A new database on every node, with the extension, and with the first worker added."""
    with ExitStack() as stack:
        nodes = []
        for server in citus_servers:
            admin = stack.enter_context(closing(server.connect()))
            admin.run("create database sharded template with_citus")
            stack.callback(admin.run, "drop database sharded with (force)")
            nodes.append(stack.enter_context(closing(server.connect("sharded"))))
        citus = Citus(*nodes)
        citus.db.run("select citus_set_coordinator_host(%s, 5432)", str(citus.db.cluster.directory))
        citus.add(citus.first)
        citus.db.run("create extension pg_freshness")
        yield citus


@pytest.fixture
def citus(unprepared):
    """A prepared cluster of two workers."""
    unprepared.add(unprepared.second)
    unprepared.db.run("select freshness.prepare_citus()")
    return unprepared
