"""One table, one disorderly feed and one set of questions, to put to one server and to many."""

import random
from datetime import timedelta

from tests.guard.offers import COLUMNS, GUARD, START, TABLE

SUPPLIERS = [f"s{number}" for number in range(8)]
AT = "timestamptz '2026-03-01 02:00+00'"
UPSERT = f"on conflict (supplier, sku) do update set {', '.join(f'{c} = excluded.{c}' for c in COLUMNS[2:])}"

AGE = f"{AT} - observed_at"
POLL = f"{AGE}, price % 2 = 0"
EXPLICIT = f"freshness.evaluate(observed_at, interval '20 minutes', false, {AT}, source_as_of, valid_until)"
# Every aggregate, through something that reads it.
SUMMARIES = [
    "freshness.oldest(observed_at)",
    "freshness.oldest(source_as_of)",
    f"freshness.hazard({POLL})",
    f"freshness.rate(freshness.hazard_agg({POLL}), 'mle')",
    f"freshness.rate(null, freshness.prior_agg(freshness.hazard_from_polls(100, price % 50, {AGE})))",
    "freshness.polls(freshness.hazard_from_samples(observed_at, price))",
    f"""freshness.budget_for(0.001, 0.1, {AT},
                             freshness.profile_agg(observed_at, {AT}, price % 2 = 0, 'Europe/Oslo'))""",
    "freshness.drift_rate(freshness.drift_agg(price % 3 = 0, units > 1))",
    f"freshness.age_percentile(freshness.age_agg({AGE}, '20 minutes'), 0.9)",
    "freshness.required_capacity(price / 1e5, 0.8)",
]
ALLOCATION = """select supplier, sku, freshness.allocate(price / 1e5, 0.05) over (partition by supplier)
                from offer where not tombstoned"""
VERDICTS = f"""select supplier, sku, freshness.evaluate_row(o, 'availability', 'listing', at => {AT}),
                      (freshness.assess_row(o, 'price', 'quote', at => {AT})).reason,
                      freshness.label_row(o, at => {AT}) from offer o"""


def guarded(db):
    db.run(TABLE)
    db.run(GUARD)
    return db


def feed(seed=1, count=600):
    """Writes in no order, with replays, conflicts and deletes. Each is a tuple of COLUMNS."""
    draw = random.Random(seed)
    for _ in range(count):
        observed = START + timedelta(seconds=draw.randrange(3600, 7000))
        dated = draw.choice([None, observed - timedelta(seconds=draw.randrange(600))])
        key = draw.choice(SUPPLIERS), f"k{draw.randrange(15)}"
        values = draw.choice([100, 101, 135, 222]), draw.choice([1, 2])
        yield *key, *values, draw.randrange(1, 6), dated, observed, None, draw.random() < 0.15


def deliver(db, writes):
    sql = f"insert into offer ({', '.join(COLUMNS)}) values ({', '.join(['%s'] * len(COLUMNS))}) {UPSERT}"
    for write in writes:
        db.run(sql, *write)


def answer(db, sql):
    """A query's rows in a fixed order. Sums that are taken in another order differ in their last digits."""
    rounded = (tuple(float(f"{v:.9g}") if isinstance(v, float) else v for v in row) for row in db.rows(sql))
    return sorted(rounded, key=repr)


def plan(db, sql):
    return "\n".join(db.column(f"explain (verbose, costs off) {sql}"))
