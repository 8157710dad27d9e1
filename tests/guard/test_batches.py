"""ingest and ingest_table: what they accept, what they say of bad rows, and two of them at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.guard.offers import delete, dumps, ingest, put, stage, state, stats, t


def test_each_row_is_answered_in_order(offers):
    rows = [put(2, sku="z"), put(1, sku="a", extra=[1]), put(1, sku="z"), put(3, sku="z")]
    sql = "select key->>'sku', outcome, stored_version from freshness.ingest('offer', %s)"
    assert offers.rows(sql, dumps(rows)) == [
        ("z", "inserted", "2"), ("a", "inserted", "1"), ("z", "stale", "2"), ("z", "updated", "3"),
    ]  # fmt: skip
    assert offers.column("select outcome from freshness.ingest('offer', %s)", dumps(put(1))) == ["inserted"]
    assert ingest(offers) == []


def test_many_rows_and_many_versions_of_one_key(offers):
    rows = [put(1, sku=f"s{n}") for n in range(2500)] + [put(n, n) for n in range(1, 1501)]
    assert ingest(offers, *rows) == ["inserted"] * 2501 + ["updated"] * 1499
    assert offers.value("select count(*) from freshness.change_log") == 1499


def test_field_names_match_without_regard_to_case(offers):
    assert ingest(offers, {name.upper(): value for name, value in put(1).items()}, put(2, 5, Price="junk")) == [
        "inserted",
        "updated",
    ]


@pytest.mark.parametrize("heading", ["Source As Of", "sourceAsOf", "\ufeffsource_as_of", "SOURCE-AS-OF"])
def test_a_date_under_another_spelling_is_not_lost(offers, heading):
    row = put(1, dated=5)
    ingest(offers, {heading: row.pop("source_as_of")} | row)
    assert state(offers)[2] == t(5)


def test_a_spreadsheets_empty_row_and_a_data_frames_flag(offers):
    rows = [put(1, tombstoned=0.0), dict.fromkeys(put(1), " "), {"sku": None}, put(1, sku="b", tombstoned="1.0")]
    assert ingest(offers, *rows) == ["inserted", "skipped", "skipped", "deleted"]


def test_a_missing_column_is_shown_beside_those_that_came(offers):
    error = offers.fails("22004", "select freshness.ingest('offer', %s)", dumps({"supplier;sku": "a;k"}))
    assert error.message_detail == 'The row has: "supplier;sku".'


@pytest.mark.parametrize(
    ("bad", "sqlstate", "words"),
    [
        (put(1, "12,50"), "22P02", ["row 2", '"price"', "12,50"]),
        (put(1, 10**12), "22003", ["row 2", '"price"', "1000000000000"]),
        (put(1, {"a": 1}), "22P02", ["row 2", '"price"']),
        (put(1, None), "23502", ["row 2", '"price"']),
        (put(None), "22004", ["row 2", '"source_version"', "null"]),
        (put(1, valid_until="soon"), "22007", ["row 2", '"valid_until"', "soon"]),
        ({"supplier": "a", "sku": "k", "source_version": 1, "price": 1}, "22004", ["row 2", '"units"', "missing"]),
        ({"supplier": "a", "source_version": 1}, "22004", ["row 2", '"sku"', "missing"]),
        (7, "22023", ["row 2", "7"]),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_applied(offers, bad, sqlstate, words):
    error = offers.fails(
        sqlstate, "select * from freshness.ingest('offer', %s)", dumps([put(1, sku="a"), bad, put(1, sku="z")])
    )
    assert all(word in error.message_primary for word in words), error.message_primary
    assert offers.value("select (select count(*) from offer) + (select count(*) from freshness.write_stats)") == 0


def test_a_constraint_error_keeps_its_fields(offers):
    offers.run("alter table offer add constraint positive check (price > 0)")
    assert (
        offers.fails("23514", "select freshness.ingest('offer', %s)", dumps(put(1, -1))).constraint_name == "positive"
    )


def test_an_all_text_staging_table_straight_from_copy(offers):
    offers.psql(
        'create table raw ("SKU" text, " Price " text, units text, supplier text, '
        "source_version text, tombstoned text, junk text);\n"
        "copy raw from stdin (format csv, header, delimiter ';');\n"
        'h\nk; 100 ;"";a;2;;x\n;;;;;;\nk;90;1;a;1;No;\nx;;;a;4;TRUE;\n\\.\n'
    )
    assert dict(offers.rows("select * from freshness.ingest_table('offer', 'raw')")) == {
        "inserted": 1,
        "stale": 1,
        "deleted": 1,
    }
    assert offers.row("select price, units from offer") == (100, None)
    offers.run("insert into raw values ('y', '$5', '1', 'a', '1')")
    assert (
        'row 5, column "price", value "$5"'
        in offers.fails("22P02", "select freshness.ingest_table('offer', 'raw')").message_primary
    )
    offers.run("alter table raw drop source_version")
    offers.fails("42703", "select freshness.ingest_table('offer', 'raw')")


def test_a_staging_table_larger_than_work_mem(offers):
    stage(offers, [put(n % 3, sku=f"s{n % 4000}") for n in range(12000)])
    offers.run("alter table staging add supplier text default 'a'; set work_mem = 64")
    assert sum(offers.column("select count from freshness.ingest_table('offer', 'staging')")) == 12000
    assert offers.rows("select source_version, count(*) from offer group by 1") == [(2, 4000)]


def test_a_rolled_back_write_leaves_no_record(offers):
    offers.run("begin")
    ingest(offers, put(1))
    offers.run("savepoint s")
    offers.fails("22012", "update offer set source_version = 2, price = 5 returning 1 / (price - 5)")
    offers.run("rollback to s; commit")
    assert stats(offers) == {"inserted": 1} and offers.rows("select * from freshness.change_log") == []


@pytest.mark.parametrize("deletes", [False, True])
def test_batches_in_opposite_orders_do_not_deadlock(offers, deletes):
    connections = offers.connect(), offers.connect()
    ingest(offers, put(0, sku="!"))
    with ThreadPoolExecutor(2) as pool:
        for turn in range(12):
            # Both begin with one stored key, or one's delete could meet the other's insert within microseconds.
            keys = ["!"] * deletes + [f"{turn // 2}-{n}" for n in range(400)]
            first = [put(2 * turn + 1, sku=key) for key in keys]
            second = [(delete if deletes else put)(2 * turn + 2, sku=key) for key in reversed(keys)]
            list(pool.map(lambda db, rows: ingest(db, *rows), connections, (first, second)))
    assert offers.value("select count(*) from offer where not tombstoned and sku <> '!'") == (0 if deletes else 2400)
    assert state(offers, "!")[0] == (24 if deletes else 0)
