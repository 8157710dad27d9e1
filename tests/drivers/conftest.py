import pytest
from sqlalchemy import URL, create_engine

from tests.guard.offers import GUARD, TABLE


@pytest.fixture
def offers(db):
    db.run(TABLE)
    db.run(GUARD)
    return db


@pytest.fixture
def engine(db):
    engine = create_engine(
        URL.create("postgresql+psycopg", "postgres", database=db.name, query={"host": str(db.cluster.directory)})
    )
    yield engine
    engine.dispose()
