"""dbt builds an incremental model, which is then given a key and a guard. The project is in dbt/."""

import json
from pathlib import Path

import pytest
from dbt.cli.main import dbtRunner
from psycopg.types.json import Jsonb

from tests.clients.feed import (
    AFTER_REPLAYED,
    FIRST,
    GUARD,
    LATE,
    REPLAYED,
    SECOND,
    changes,
    lost_guards,
    offers,
    prices,
    verdicts,
)

PROJECT = str(Path(__file__).parent / "dbt")
PREPARE = "alter table shop.offer add primary key (sku);" + GUARD.format(table="shop.offer")


@pytest.fixture(params=["delete+insert", "merge"])
def run(request, db, tmp_path, monkeypatch):
    """Builds both models from FIRST and guards one. Returns what runs them on another batch."""
    monkeypatch.setenv("SHOP_SOCKET", str(db.cluster.directory))
    monkeypatch.setenv("SHOP_DATABASE", db.name)
    db.run("create table batch (sku text, price int, version bigint, gone boolean, loaded_at timestamptz)")
    command = ["run", "--quiet", "--project-dir", PROJECT, "--profiles-dir", PROJECT]
    command += ["--target-path", str(tmp_path), "--log-path", str(tmp_path)]
    command += ["--vars", json.dumps({"strategy": request.param})]

    def run(rows, *options):
        db.run("truncate batch")
        db.run("insert into batch select * from jsonb_populate_recordset(null::batch, %s)", Jsonb(rows))
        db.run("update batch set loaded_at = now()")
        outcome = dbtRunner().invoke([*command, *options])
        assert outcome.success, outcome.exception or [model.message for model in outcome.result]

    run(FIRST)
    db.run(PREPARE)
    return run


def test_runs_in_order_end_as_without_a_guard(db, run):
    for batch in REPLAYED:
        run(batch)
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == AFTER_REPLAYED
    assert verdicts(db, "shop.offer") == {"A": "serve", "B": "revalidate_first", "C": "serve", "D": "serve"}


def test_a_late_row_is_dropped_and_only_real_changes_are_logged(db, run):
    run(SECOND)
    run(LATE)
    assert prices(db, "shop.twin") == {"A": 100, "B": 200, "C": 330, "D": 400}
    assert prices(db, "shop.offer") == {"A": 110, "B": 200, "C": 330, "D": 400}
    assert changes(db) == [("A", 100, 110), ("C", 300, 330)]


def test_a_tombstone_from_the_model_outlasts_a_late_row(db, run):
    run([{"sku": "A", "version": 3, "gone": True}])
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == {"B": 200, "C": 300}
    run(offers(("A", 110, 2)))
    assert "A" in prices(db, "shop.twin") and "A" not in prices(db, "shop.offer")
    run(offers(("A", 140, 4)))
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == {"A": 140, "B": 200, "C": 300}


def test_a_full_refresh_raises_the_alarm_until_the_new_table_is_guarded(db, run):
    assert lost_guards(db) == (0, 0)
    run(SECOND, "--full-refresh")
    assert prices(db, "shop.offer") == prices(db, "shop.twin") == {"A": 110, "B": 200, "D": 400}
    assert lost_guards(db) == (1, 1)
    run(SECOND, "--full-refresh")
    assert lost_guards(db) == (1, 1)
    db.run(PREPARE)
    assert lost_guards(db) == (0, 0)
    run(LATE)
    assert prices(db, "shop.offer")["A"] == 110
