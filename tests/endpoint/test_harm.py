"""The queue plans for the harm of its endpoint's decision, by what the table's log has taught."""

import json
import random

HOUR, DAY = 3_600, 86_400


def test_a_stock_that_is_near_running_out_is_polled_more_than_a_large_one(mirror):
    draws = random.Random(1)
    mirror.table(requests_per_day=240, max_interval="4 days")
    mirror.db.run("select freshness.set_harm('offer', 'units', 'reservation', 'fall', threshold => 4)")

    def stock(sku):
        """Every row changes as often as every other, and by as much."""
        return {"sku": sku, "cents": 100, "units": draws.randrange(2, 8) + (500 if sku.startswith("large") else 0)}

    rows = {sku: stock(sku) for sku in [f"{size}{number}" for size in ("small", "large") for number in range(30)]}
    for at in range(-14 * DAY, 0, 4 * HOUR):
        rows |= {sku: stock(sku) for sku in rows if draws.random() < 0.15}
        mirror.call("ingest", "offer", json.dumps(list(rows.values())), at=at)
    mirror.endpoint(decision="reservation").call("learn", "offer")
    mirror.poll(
        0, lambda request: (200, rows[request.keys[0]["sku"]] | {"units": 504 if "large" in request.url else 4})
    )
    mirror.call("replan", "acme", at=1)
    gap = "select avg(due_at - polled_at) from freshness.queue where key like %s"
    assert mirror.db.value(gap, "large%") > 2 * mirror.db.value(gap, "small%")
