import pytest

from tests.monitor.feeds import GUARD, TABLE


@pytest.fixture
def offers(db):
    """A database with the guarded table `offer`."""
    db.run(TABLE + GUARD)
    return db
