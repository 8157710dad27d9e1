import pytest

from tests.guard.offers import GUARD, TABLE


@pytest.fixture
def offers(db):
    db.run(TABLE)
    db.run(GUARD)
    return db
