"""examples/retailer, as the shop's programs would run it."""

import json
import random
import re
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.cluster import ROOT

EXAMPLE = ROOT / "examples" / "retailer"
SKUS = [f"T{number}" for number in range(60)]


def code(name):
    return [line for line in (EXAMPLE / name).read_text().splitlines() if line and not line.startswith("--")]


class Shop:
    """Runs the example's named queries, and plays the suppliers."""

    def __init__(self, db):
        self.db, self.now, self.number = db, datetime.now(UTC), 0
        self.stock = dict.fromkeys(SKUS, (8, 0))  # northgate's units and version
        _, *parts = re.split(r"^-- name: (\w+)\n", (EXAMPLE / "queries.sql").read_text(), flags=re.M)
        self.queries = dict(zip(parts[::2], parts[1::2], strict=True))
        db.psql((EXAMPLE / "setup.sql").read_text())

    def run(self, name, **values):
        sql = re.sub(r":(\w+)", r"%(\1)s", re.sub(r"--.*", "", self.queries[name]))
        with self.db.connection.transaction():
            cursors = [self.db.connection.execute(part, values) for part in sql.split(";") if part.strip()]
            return cursors[-1].fetchall() if cursors[-1].description else None

    def ago(self, **span):
        return self.now - timedelta(**span)

    def load(self, supplier, made_at, text):
        return dict(self.run("file", text=text, supplier=supplier, made_at=made_at, received_at=made_at))

    def snapshot(self, made_at):
        lines = [f"{sku},9900,{units},{version}\n" for sku, (units, version) in self.stock.items()]
        return self.load("northgate", made_at, "sku,cents,units,source_version\n" + "".join(lines))

    def sell(self, sku, units, at, delivered=True):
        self.number += 1
        self.stock[sku] = (units, self.number)
        patch = {"supplier": "northgate", "sku": sku, "units": units, "source_version": self.number}
        if delivered:
            self.run("message", patch=Jsonb(patch), number=self.number, sent_at=at, received_at=at)

    def work(self, units):
        """One round of a worker, against an API that has this many of everything. Gives the keys of each request."""
        requests = self.db.rows("select ticket, keys from freshness.claim_requests(10)")
        for ticket, keys in requests:
            data = [{"sku": key["sku"], "units": units, "price": {"amount": 10500}} for key in keys]
            self.db.run("select freshness.complete_request(%s, 200, body => %s)", ticket, json.dumps({"data": data}))
        return [[key["sku"] for key in keys] for _, keys in requests]

    def listing(self, sku):
        return {supplier: (units, verdict) for supplier, _, units, verdict, _ in self.run("listing", sku=sku)}

    def refused_checkout(self, supplier, sku):
        with pytest.raises(psycopg.Error) as refusal:
            self.run("checkout", supplier=supplier, sku=sku)
        assert refusal.value.sqlstate == "23R01"
        return json.loads(refusal.value.diag.message_detail)


@pytest.fixture
def shop(db):
    return Shop(db)


def test_it_takes_under_thirty_lines_and_no_glue():
    lines = code("setup.sql") + code("queries.sql")
    assert len(lines) < 30
    assert re.findall(r"create (?!temp)(\w+ \w+)", " ".join(lines)) == ["table offer", "table reservation"]


def test_three_suppliers_fill_one_listing(shop):
    assert shop.snapshot(shop.ago(hours=9)) == {"inserted": 60}
    shop.sell("T1", 5, shop.now)
    assert shop.load("cobb", shop.ago(hours=30), "SKU,Cents,Units\nT1,9000,7\n") == {"inserted": 1}
    assert shop.load("cobb", shop.ago(hours=6), "Cobb & Sons\n\nSKU;Cents;Units\nT1 ;9100;2\n") == {"updated": 1}
    assert shop.load("cobb", shop.ago(hours=30), "SKU,Cents,Units\nT1,9000,7\n") == {"refused": 1}
    shop.run("revalidate", key=Jsonb({"supplier": "prairie", "sku": "T1"}))
    assert shop.work(units=6) == [["T1"]]

    assert shop.listing("T1") == {"cobb": (2, "refuse"), "northgate": (5, "serve"), "prairie": (6, "serve")}
    assert shop.db.value("select cents from offer where (supplier, sku) = ('northgate', 'T1')") == 9900


def test_a_stale_checkout_is_revalidated(shop):
    shop.load("prairie", shop.ago(hours=1), "sku,cents,units\nT1,10500,6\n")
    shop.run("revalidate", key=Jsonb(shop.refused_checkout("prairie", "T1")["key"]))
    assert shop.work(units=5) == [["T1"]]
    shop.run("checkout", supplier="prairie", sku="T1")
    assert shop.db.rows("select units from reservation join offer using (supplier, sku)") == [(5,)]


def test_a_lost_message_stops_the_stream_vouching_for_quiet_rows(shop):
    shop.sell("T1", 7, shop.ago(hours=3))
    shop.sell("T2", 7, shop.ago(hours=2))
    shop.sell("T2", 6, shop.ago(seconds=20))
    shop.run("checkout", supplier="northgate", sku="T1")

    shop.db.run("select freshness.set_budget('availability', 'reservation', '10 seconds')")
    shop.sell("T1", 0, shop.ago(seconds=5), delivered=False)
    shop.sell("T2", 5, datetime.now(UTC))
    assert shop.refused_checkout("northgate", "T1")["reason"] == "over-budget"
    shop.run("checkout", supplier="northgate", sku="T2")


def test_a_stalled_stream_is_not_served_as_fresh_and_raises_alarms(shop):
    draw = random.Random(1)
    shop.snapshot(shop.ago(days=9))
    for minutes in range(8 * 24 * 60, 0, -6):
        stalled = minutes < 7 * 60
        for _ in range(3 if stalled else 1):
            shop.sell(draw.choice(SKUS), draw.randrange(12), shop.ago(minutes=minutes), delivered=not stalled)
        if minutes == 9 * 60:
            assert sum(shop.snapshot(shop.ago(minutes=minutes)).values()) == 60
    shop.run("revalidate", key=Jsonb({"supplier": "prairie", "sku": "T1"}))
    shop.work(units=6)
    shop.db.run("select from freshness.maintain()")

    assert "serve" not in {shop.listing(sku)["northgate"][1] for sku in SKUS}
    shop.refused_checkout("northgate", "T1")
    shop.run("checkout", supplier="prairie", sku="T1")

    truth = {sku: {"units": units, "source_version": version} for sku, (units, version) in shop.stock.items()}
    readings = [ticket | truth[key["sku"]] for key, ticket in shop.run("pick_audit") if key["supplier"] == "northgate"]
    assert shop.run("record_audit", readings=Jsonb(readings)).count(("drift",)) > 40
    alarms = shop.run("on_call")
    assert {"silence", "watermark_stalled"} <= {alarm for alarm, _, _ in alarms}
    assert all("northgate" in subject for _, subject, _ in alarms)

    shop.snapshot(datetime.now(UTC))
    assert {sku: shop.listing(sku)["northgate"] for sku in SKUS} == {
        sku: (units, "serve") for sku, (units, _) in shop.stock.items()
    }
