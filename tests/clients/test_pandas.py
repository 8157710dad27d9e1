"""`to_sql`, into a guarded table and into a staging table."""

import re

import pandas
import pytest
from sqlalchemy import URL, create_engine

from tests.clients.feed import FIRST, GUARD, LATE, SECOND, TABLE, changes, lost_guards, prices
from tests.cluster import ROOT

FILE = "sku,price,version\n007,100,1\n010,,1\n"
INGEST = "select freshness.ingest_table('offer', 'staging')"


@pytest.fixture
def engine(db):
    db.run(TABLE + GUARD.format(table="offer"))
    server = {"host": str(db.cluster.directory)}
    engine = create_engine(URL.create("postgresql+psycopg", "postgres", database=db.name, query=server))
    yield engine
    engine.dispose()


@pytest.fixture
def stage(engine, tmp_path, monkeypatch):
    """Stages a file by the manual's recipe."""
    (recipe,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs" / "drivers.md").read_text(), re.M | re.S)
    monkeypatch.chdir(tmp_path)

    def stage(text):
        (tmp_path / "offers.csv").write_text(text)
        exec(recipe, {"pandas": pandas, "engine": engine})

    return stage


@pytest.fixture
def to_sql(engine):
    def to_sql(rows, table, if_exists):
        pandas.DataFrame(rows).to_sql(table, engine, if_exists=if_exists, index=False)

    to_sql(FIRST, "offer", "append")
    return to_sql


@pytest.mark.parametrize("text", [FILE, FILE.replace("\n", "\n\n") + ",,\n", FILE.replace(",", " , ")])
def test_a_file_gives_the_clean_result(db, stage, text):
    stage(text)
    db.run(INGEST)
    assert prices(db, "offer") == {"007": 100, "010": None}


@pytest.mark.parametrize(
    ("text", "sqlstate", "remedy"),
    [
        (FILE.replace(",", ";"), "42703", "semicolons"),
        (FILE.replace(",", "\t"), "42703", "tabs"),
        ("Price list,,\n" + FILE, "42703", "title"),
        (FILE.replace("100", "NaN"), "22P02", "leave the cell empty"),
        (FILE + "011,50,1\nTotal,150,3\n", "22P04", "Remove it"),
    ],
)
def test_a_file_in_doubt_names_its_remedy(db, stage, text, sqlstate, remedy):
    stage(text)
    assert remedy in db.fails(sqlstate, INGEST).message_hint


def test_a_frame_goes_through_a_staging_table(db, to_sql):
    # One missing price makes pandas send them all as floats.
    for batch in [*SECOND, {"sku": "E", "price": None, "version": 1}], LATE:
        to_sql(batch, "staging", "replace")
        db.run(INGEST)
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
