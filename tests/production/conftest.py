from contextlib import closing

import pytest

from tests.cluster import running
from tests.production.site import build


@pytest.fixture
def site(db):
    """The site of site.sql, on the shared server."""
    build(db)
    return db


@pytest.fixture
def own_site():
    """The same on a server of its own, which can be killed, copied or upgraded."""
    with running({"wal_level": "logical"}) as cluster, closing(cluster.connect()) as db:
        db.run("create extension pg_freshness")
        build(db)
        yield db
