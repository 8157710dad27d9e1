"""Files as they come: each gives the clean result, or an error that names the cause and the remedy."""

import csv
import io
import re

import pytest

from tests.cluster import ROOT
from tests.guard.offers import dumps

CLEAN = 'SKU,Name,Price,Ends\nA,"Tyre, ""big""",149.5,2026-02-01\nB,"Two\nlines",99,2026-03-13\n'
ROWS = [("A", 'Tyre, "big"', "149.5", "2026-02-01"), ("B", "Two\nlines", "99", "2026-03-13")]
SNAPSHOTS = ROOT / "docs" / "snapshots.md"
PROMOTE = "select * from freshness.promote_snapshot('item', 'staging', clock_timestamp())"


@pytest.fixture
def items(db):
    """A table for a source with no versions, which has had the clean file."""
    db.run("""create table item (sku text primary key, name text, price numeric, ends date,
                                 observed_at timestamptz not null, source_version bigint not null default 0,
                                 tombstoned boolean not null default false);
              select freshness.guard('item')""")
    assert promote(db, CLEAN) == {"inserted": 2} and stored(db) == ROWS
    return db


def stage(db, text):
    db.run("drop table if exists staging")
    db.run("create temp table staging as select %s::text as file", text)


def promote(db, text):
    stage(db, text)
    return dict(db.rows(PROMOTE))


def stored(db):
    return db.rows("select sku, name, price::text, ends::text from item where not tombstoned order by 1")


def separated(separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


UNTIDY = [
    *map(separated, ";\t|"),
    "Price list, March\n\n" + CLEAN,
    "\ufeffsep=;\r\n" + separated(";"),
    CLEAN.replace("\nB", "\n\n,,,\n  \nB") + "\n\n",
    CLEAN.replace("A,", " A\u00a0,").replace("B,", '"B ",'),
    CLEAN.rstrip(),
]


@pytest.mark.parametrize("text", UNTIDY)
def test_a_file_gives_the_clean_result(items, text):
    assert promote(items, text) == {"confirmed": 2} and stored(items) == ROWS


def copy(db, text, path):
    """Promotes a file by the manual's recipe for COPY."""
    (recipe,) = re.findall(r"^```text\n(create temp table line .*?)^```", SNAPSHOTS.read_text(), re.M | re.S)
    path.write_text(text, newline="")
    db.psql(recipe.replace("offers.csv", str(path)) + PROMOTE)


# COPY takes one kind of line end in a file.
@pytest.mark.parametrize("text", [text.replace("\r", "") for text in UNTIDY])
def test_copy_gives_the_clean_result(items, text, tmp_path):
    copy(items, text.replace("149.5", "150"), tmp_path / "file")
    assert stored(items) == [("A", 'Tyre, "big"', "150", "2026-02-01"), ROWS[1]]


def test_copy_does_not_take_inch_marks_for_quotes(items, tmp_path):
    copy(items, 'sku,name,price,ends\r\nA,Rim 17",1,\r\nB,Rim 18",2,\r\n', tmp_path / "file")
    assert stored(items) == [("A", 'Rim 17"', "1", None), ("B", 'Rim 18"', "2", None)]


@pytest.mark.parametrize(
    ("text", "sqlstate", "cause", "remedy"),
    [
        (CLEAN.replace("149.5", "NaN"), "22P02", 'row 2, column "price", value "NaN"', "empty"),
        (separated(";").replace("149.5", "149,5"), "22P02", '"149,5"', "decimal point"),
        (CLEAN.replace(",99,", ",99,5,"), "22P04", "line 3 of the file has 5 cells", "decimal comma"),
        (CLEAN[:-12], "22P04", "3 cells under 4 headings", "cut short"),
        (CLEAN.replace('lines"', "lines"), "22P04", "never closed", "quote"),
        (CLEAN.replace("2026-02-01", "01/02/2026"), "22007", '"01/02/2026"', "DMY"),
        (CLEAN.replace("2026-03-13", "13.03.2026"), "22008", '"13.03.2026"', "DMY"),
        (CLEAN + CLEAN, "22P04", "row 5 holds the file's headings", "Skip"),
        (CLEAN + ",Total,248.5,\n", "22004", '"sku" is blank', "total"),
        (CLEAN + "Total,,248.5,\n", "22P04", "row 5 looks like a row of totals", "Remove"),
        (CLEAN + "Sum:,all,248.5,2026-03-13\n,,,\n", "22P04", "row 5 looks like a row of totals", "Remove"),
        (CLEAN + "Total,2 items,,\n", "22P04", "row 5 looks like a row of totals", "Remove"),
        ("sku,name,price,price,ends\nA,x,1,2,\n", "42702", 'could be column "price"', "only one"),
        (CLEAN.replace("2026-03-13", "2026-03-32"), "22008", '"2026-03-32"', "2026-01-31"),
        (CLEAN.replace("2026-02-01", "46054"), "22007", '"46054"', "2026-01-31"),
        (CLEAN.replace("SKU", "Code"), "42703", 'headings with "sku"', "Name"),
        ("", "42703", "no line of headings", "Name"),
    ],
)
def test_a_file_in_doubt_names_its_cause_and_remedy(items, text, sqlstate, cause, remedy):
    stage(items, text)
    error = items.fails(sqlstate, PROMOTE)
    assert cause in error.message_primary and remedy.lower() in error.message_hint.lower()


def test_day_first_dates_are_read_once_that_is_said(items):
    items.run("set datestyle = 'ISO, DMY'")
    assert promote(items, CLEAN.replace("2026-02-01", "01/02/2026").replace("2026-03-13", "13.3.26")) == {
        "confirmed": 2
    }


@pytest.mark.parametrize(
    ("text", "remedy"), [(separated(";"), "semicolons"), (separated("\t"), "tabs"), ("Price list\n" + CLEAN, "title")]
)
def test_a_file_that_another_reader_misread_is_recognised(items, text, remedy):
    rows = list(csv.DictReader(io.StringIO(text)))
    assert remedy in items.fails("22004", "select freshness.ingest('item', %s, true)", dumps(rows)).message_hint
    header, *lines = csv.reader(io.StringIO(text))
    items.run(f'drop table staging; create table staging ("{header[0]}" text, other text)')
    items.run("insert into staging select unnest(%s::text[])", [line[0] for line in lines])
    assert remedy in items.fails("42703", PROMOTE).message_hint


def test_typed_columns_and_json_are_cleaned_and_checked_too(items):
    items.run("drop table staging; create table staging as select sku || ' ' as sku, name, price, ends from item")
    assert dict(items.rows(PROMOTE)) == {"confirmed": 2}
    items.run("update staging set price = 'NaN'")
    items.fails("22P02", PROMOTE)
    assert items.value("""select key from freshness.confirm('item', '{"sku": " A"}')""") == {"sku": "A"}


def test_totals_are_refused_in_a_column_for_each_heading(items):
    items.run("""drop table staging; create table staging as select sku, name, price, ends from item;
                 insert into staging (sku, price) values ('TOTAL', 248.5)""")
    for call in PROMOTE, "select freshness.ingest_table('item', 'staging', true)":
        assert "row 3 looks like a row of totals" in items.fails("22P04", call).message_primary


@pytest.mark.parametrize(
    "text", [CLEAN + "Total,Oil,12,2026-01-01\n", CLEAN.replace("\nB", "\nTotal,,149.5,\nB")], ids=["full", "not last"]
)
def test_a_real_row_may_be_called_total(items, text):
    assert promote(items, text) == {"confirmed": 2, "inserted": 1}


def test_a_stored_key_keeps_its_spaces(items):
    items.run(
        "insert into item (sku, name, price, ends, observed_at) values ('C ', 'x', 1, '2026-01-01', '2026-01-01')"
    )
    assert promote(items, CLEAN + "C ,x,1,2026-01-01") == {"confirmed": 3}


def test_only_a_look_takes_the_default_version(items):
    row = dumps({"sku": "A", "name": "x", "price": 1, "ends": None})
    assert "look => true" in items.fails("22004", "select freshness.ingest('item', %s)", row).message_hint
    assert items.value("select outcome from freshness.ingest('item', %s, look => true)", row) == "updated"
    assert promote(items, CLEAN) == {"updated": 1, "confirmed": 1}
    items.run("alter table item alter source_version drop default")
    assert "constant default" in items.fails("42703", PROMOTE).message_hint
