"""A source's history, delivered in any order, batching and repetition, leaves the table that the history implies.

The model knows nothing of outcomes: it takes the latest thing that was said of each key.
"""

import itertools
import random

import pytest

from tests.guard.offers import confirm, delete, ingest, put, snapshot, t, upsert

KEYS = "abcd"


def history(rng):
    """Messages, snapshots and 304s from a source that sometimes fails to send a change, or to bump its version."""
    truth, versions, events = {}, dict.fromkeys(KEYS, 0), []
    for now in range(1, 25):
        key, kind = rng.choice(KEYS), rng.random()
        if kind < 0.65:
            versions[key] += versions[key] == 0 or rng.random() < 0.8
            if rng.random() < 0.7:
                truth[key] = put(versions[key], rng.randrange(3), sku=key)
            else:
                truth.pop(key, None)
            if rng.random() < 0.85:
                events.append(("write", now, truth.get(key, delete(versions[key], sku=key)) | {"source_as_of": t(now)}))
        elif kind < 0.85:
            events.append(("snapshot", now, list(truth.values())))
        elif key in truth:
            events.append(("confirm", now, truth[key]))
    return events


def expected(events):
    """The live rows, and the highest version said of each key. A 304 counts only if it was acknowledged."""
    latest, versions = {}, {}
    for kind, now, what in sorted(events, key=lambda event: event[1]):
        if kind == "snapshot":
            latest = {}
        for row in what if kind == "snapshot" else [what]:
            versions[row["sku"]] = row["source_version"]
            latest[row["sku"]] = None if row.get("tombstoned") else (row["source_version"], row["price"], t(now))
    return {key: row for key, row in latest.items() if row}, versions


def deliver(db, rng, events):
    """Returns the events that the table was given: an older snapshot is refused, and a 304 may come too early."""
    given = []
    queue = [event for event in events for _ in range(rng.choice([1, 1, 2, 3]))]
    rng.shuffle(queue)
    for kind, run in itertools.groupby(queue, key=lambda event: event[0]):
        run = list(run)
        if kind == "write" and rng.random() < 0.5:
            ingest(db, *[row for _, _, row in run])
            given += run
            continue
        for event in run:
            _, now, what = event
            if kind == "write":
                upsert(db, what)
            elif kind == "snapshot":
                if "refused" in snapshot(db, what, now):
                    continue
            else:
                # A worker asks about the value that it holds.
                holds = db.rows("select from offer where sku = %s and price = %s", what["sku"], what["price"])
                if not holds or confirm(db, what["source_version"], now, what["sku"]) == "mismatch":
                    continue
            given.append(event)
        if rng.random() < 0.15:
            db.run("select freshness.purge_tombstones('offer', '0')")
    return given


@pytest.mark.parametrize("stubs", [False, True], ids=["row-less tombstones", "stub rows"])
def test_every_delivery_converges(offers, stubs):
    if stubs:
        offers.run("alter table offer alter price drop not null")
    for seed in range(150):
        rng = random.Random(seed)
        offers.run("begin")
        live, versions = expected(deliver(offers, rng, history(rng)))
        rows = offers.rows(
            "select sku, source_version, price, least(observed_at, source_as_of) from offer where not tombstoned"
        )
        assert {key: tuple(rest) for key, *rest in rows} == live, seed
        known = offers.rows(
            "select sku, source_version from offer "
            "union all select key::jsonb->>1, version::bigint from freshness.tombstone"
        )
        assert sorted(known) == sorted(versions.items()), seed
        offers.run("rollback")


def test_undated_messages_converge_in_every_order(offers):
    writes = [put(1, 10), put(2, 20), delete(3), put(4, 40), delete(5)]
    for size, final in (4, [(4, 40)]), (5, []):
        for number, order in enumerate(itertools.permutations(writes[:size])):
            sku = f"{size}-{number}"
            for write in order:
                upsert(offers, write | {"sku": sku})
            assert (
                offers.rows("select source_version, price from offer where sku = %s and not tombstoned", sku) == final
            )
