"""The Python in docs/drivers.md runs."""

import re

from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.ext.automap import automap_base
from sqlalchemy.orm import Session

from tests.cluster import ROOT

SPREADSHEET = "\ufeffSupplier_ID,SKU,price_cents,available_units,source_version\r\nacme,A,14900.0,,7\r\n,,,,\r\n\r\n"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def test_the_examples_load_judge_and_backfill(db, engine, tmp_path, monkeypatch):
    db.run(blocks("guard.md", "sql")[0])
    (tmp_path / "offers.csv").write_bytes(SPREADSHEET.encode())
    monkeypatch.chdir(tmp_path)
    base = automap_base()
    base.prepare(autoload_with=engine)
    with Session(engine) as session, session.begin():
        op = Operations(MigrationContext.configure(session.connection()))
        names = {"connection": db.connection, "session": session, "op": op, "Offer": base.classes.supplier_offer}
        exec("\n".join(blocks("drivers.md", "python")), names)
    assert names["written"] == [({"supplier_id": "acme", "sku": "A"}, "inserted", "6")]
    assert names["loaded"] == [("updated", 1)]
    assert names["listed"] == [("A", "serve")]
    assert db.row("select price_cents, available_units from supplier_offer") == (16390, None)
