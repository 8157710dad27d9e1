"""`to_sql`, into a guarded table and into a staging table."""

import pandas
import pytest
from sqlalchemy import URL, create_engine

from tests.clients.feed import FIRST, GUARD, LATE, SECOND, TABLE, changes, lost_guards, prices


@pytest.fixture
def to_sql(db):
    db.run(TABLE + GUARD.format(table="offer"))
    server = {"host": str(db.cluster.directory)}
    engine = create_engine(URL.create("postgresql+psycopg", "postgres", database=db.name, query=server))

    def to_sql(rows, table, if_exists):
        pandas.DataFrame(rows).to_sql(table, engine, if_exists=if_exists, index=False)

    to_sql(FIRST, "offer", "append")
    yield to_sql
    engine.dispose()


def test_a_frame_goes_through_a_staging_table(db, to_sql):
    # One missing price makes pandas send them all as floats.
    for batch in [*SECOND, {"sku": "E", "price": None, "version": 1}], LATE:
        to_sql(batch, "staging", "replace")
        db.run("select freshness.ingest_table('offer', 'staging')")
    assert prices(db, "offer") == {"A": 110, "B": 200, "C": 330, "D": 400, "E": None}


def test_an_append_of_a_live_key_fails_as_without_a_guard(db, to_sql):
    with pytest.raises(pandas.errors.DatabaseError, match="duplicate key"):
        to_sql(SECOND, "offer", "append")
    assert prices(db, "offer") == {"A": 100, "B": 200, "C": 300}


def test_delete_rows_reloads_the_table_and_keeps_what_is_newer(db, to_sql):
    to_sql(SECOND, "offer", "delete_rows")
    assert prices(db, "offer") == {"A": 110, "B": 200, "D": 400}
    assert changes(db) == [("A", 100, 110), ("C", 300, None)]
    to_sql(LATE, "offer", "delete_rows")
    assert prices(db, "offer") == {"A": 110, "C": 330}


def test_replace_drops_the_guard_and_raises_the_alarm(db, to_sql):
    to_sql(SECOND, "offer", "replace")
    assert lost_guards(db) == (1, 1)
