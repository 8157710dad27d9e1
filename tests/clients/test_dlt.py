"""dlt creates the table, which is then given a key, the guard's columns and a guard."""

import dlt
import pytest
from dlt.pipeline.exceptions import PipelineStepFailed

from tests.clients.feed import (
    AFTER_REPLAYED,
    FIRST,
    GUARD,
    LATE,
    REPLAYED,
    SECOND,
    TABLE,
    changes,
    lost_guards,
    offers,
    prices,
    verdicts,
)

STRATEGIES = ["delete-insert", "upsert"]
PREPARE = """alter table shop.offer add primary key (sku), add observed_at timestamptz not null default now(),
                                    add tombstoned boolean not null default false;"""


@pytest.fixture
def start(db, tmp_path, monkeypatch):
    """Loads FIRST and guards the table. Returns what loads a batch into both tables."""
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path))
    # A job that the server refuses is not tried again.
    monkeypatch.setenv("LOAD__RAISE_ON_MAX_RETRIES", "1")

    def start(disposition, replace_strategy=None, file_format=None):
        server = f"postgresql://postgres:unused@localhost/{db.name}?host={db.cluster.directory}"
        destination = dlt.destinations.postgres(server, replace_strategy=replace_strategy)
        pipeline = dlt.pipeline("shop", pipelines_dir=str(tmp_path), destination=destination, dataset_name="shop")
        columns = {"gone": {"data_type": "bool", "hard_delete": True}}

        def load(rows, tables=("offer", "twin")):
            hints = {"primary_key": "sku", "write_disposition": disposition, "columns": columns}
            resources = [dlt.resource(rows, name=name, **hints) for name in tables]
            pipeline.run(resources, loader_file_format=file_format)

        load(FIRST)
        db.run(PREPARE + GUARD.format(table="shop.offer"))
        return load

    return start


def merge(strategy):
    return {"disposition": "merge", "strategy": strategy}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_merge_in_order_ends_as_without_a_guard(db, start, strategy):
    load = start(merge(strategy))
    for batch in REPLAYED:
        load(batch)
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == AFTER_REPLAYED
    assert verdicts(db, "shop.offer") == {"A": "serve", "B": "revalidate_first", "C": "serve", "D": "serve"}


@pytest.mark.parametrize("file_format", ["insert_values", "csv"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_merge_drops_a_late_row_and_logs_only_real_changes(db, start, strategy, file_format):
    load = start(merge(strategy), file_format=file_format)
    load(SECOND)
    load(LATE)
    assert prices(db, "shop.twin") == {"A": 100, "B": 200, "C": 330, "D": 400}
    assert prices(db, "shop.offer") == {"A": 110, "B": 200, "C": 330, "D": 400}
    assert changes(db) == [("A", 100, 110), ("C", 300, 330)]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_hard_delete_leaves_a_tombstone_until_the_item_is_back(db, start, strategy):
    load = start(merge(strategy))
    load(SECOND)
    load([{"sku": "A", "version": 3, "gone": True}])
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == {"B": 200, "C": 300, "D": 400}
    load(offers(("A", 100, 1)))
    assert "A" in prices(db, "shop.twin") and "A" not in prices(db, "shop.offer")
    load(offers(("A", 140, 4)))
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == {"A": 140, "B": 200, "C": 300, "D": 400}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_late_delete_is_dropped_if_it_comes_as_a_row_with_deleted_at(db, start, strategy):
    """dlt's hard delete is a DELETE, which carries no version."""
    load = start(merge(strategy))
    load([{"sku": "C", "version": 2, "deleted_at": "2026-01-01T00:00:00Z"}])
    db.run("""select freshness.guard('shop.offer', version => 'version', tombstone => 'deleted_at',
                                     fields => '{"price": ["price"]}')""")
    load(SECOND)
    load([{"sku": sku, "version": 1, "deleted_at": "2026-01-02T00:00:00Z"} for sku in "AB"])
    assert db.column("select sku from shop.twin where deleted_at is null order by 1") == ["D"]
    assert db.column("select sku from shop.offer where deleted_at is null order by 1") == ["A", "D"]


@pytest.mark.parametrize("strategy", ["truncate-and-insert", "insert-from-staging"])
def test_a_replace_that_truncates_fails_and_loses_nothing(db, start, strategy):
    load = start("replace", strategy)
    with pytest.raises(PipelineStepFailed, match="(?i)truncate"):
        load(SECOND)
    assert prices(db, "shop.offer") == {"A": 100, "B": 200, "C": 300}
    assert lost_guards(db) == (0, 0)


def test_a_replace_that_swaps_the_table_raises_the_alarm(db, start):
    load = start("replace", "staging-optimized")
    assert lost_guards(db) == (0, 0)
    load(SECOND)
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == {"A": 110, "B": 200, "D": 400}
    assert lost_guards(db) == (1, 1)
    db.run(PREPARE + GUARD.format(table="shop.offer"))
    assert lost_guards(db) == (0, 0)


def test_a_replaced_table_can_be_promoted_into_a_table_of_your_own(db, start):
    load = start("replace")
    db.run(TABLE + GUARD.format(table="offer"))
    for batch in FIRST, SECOND:
        load(batch, ["export"])
        db.run("select freshness.promote_snapshot('offer', 'shop.export', now(), max_change => 1)")
    assert prices(db, "offer") == {"A": 110, "B": 200, "D": 400}
    assert changes(db) == [("A", 100, 110), ("C", 300, None)]
