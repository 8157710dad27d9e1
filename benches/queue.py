"""Claim plus complete in batches of 100: against PL/pgSQL, at 500 times the items, and over a long run."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benches.harness import Bench
from tests.cluster import Db

START = datetime(2026, 1, 5, tzinfo=UTC)
BATCH, BATCHES = 100, 100
GAP = timedelta(hours=12)
DAYTIME = json.dumps({"v1": {"time_zone": "UTC", "weights": [6 if 7 <= hour < 16 else 1 for hour in range(24)]}})
# One answer in five is new content. The loop runs in the server, so that no client's time counts; building the
# results counts on both sides.
WORK = """
    create procedure work_{schema}(source text, step interval, inout at timestamptz) language plpgsql as $$
    declare
        done bigint := 0;
    begin
        while done < {items} loop
            at := at + step;
            done := done + (
                select {schema}.complete_many(coalesce(jsonb_agg(case
                    when random() < 0.8 then jsonb_build_object('ticket', ticket, 'status', 304)
                    else jsonb_build_object('ticket', ticket, 'status', 200, 'etag', '"' || ticket || '"',
                                            'content_hash', sha256(int8send(ticket))) end), '[]'), at)
                from {schema}.claim(source, 100, '1 minute', at));
            commit;
        end loop;
    end $$
"""


class Worker:
    """Works one source, on a clock that runs fast enough to leave a whole batch due."""

    def __init__(self, db: Db, schema: str, source: str, items: int) -> None:
        self.db, self.call, self.source = db, f"call work_{schema}(%s, %s, %s)", source
        self.now, self.step = START + GAP, 4 * GAP * BATCH / items

    def __call__(self) -> None:
        self.now = self.db.value(self.call, self.source, self.step, self.now)


def fill(db: Db, source: str, items: int, profile: str | None) -> Worker:
    """A planned source in its steady state: copies of an item with four weeks' history, due in random order."""
    declare = "select freshness.set_source(%s, 1e9, profile => %s, requests_per_day => %s, at => %s)"
    db.run(declare, source, profile, 2.1 * items, START)
    db.run("select freshness.track(%s, '{first}', 'price', at => %s)", source, START)
    hours = [START - timedelta(hours=hour) for hour in range(672)]
    db.run("select freshness.note_history(%s, 'first', 'price', %s, %s, %s)", source, hours, hours[::55], START)
    db.run(
        """with new as (
               insert into freshness.queue_item (source_id, class_id, weight, due_at, rate, polled_at, anchor,
                                                 fetched_at, key, etag, content_hash, history)
               select source_id, class_id, 1, polled + '12 hours', rate, polled, polled, polled, 'sku-' || n,
                      '"' || n * 1048576 || '"', sha256(int8send(n)), history
               from (select * from freshness.queue_item order by item_id desc limit 1) first,
                    (select n, %s - random() * interval '12 hours' as polled from generate_series(2, %s::bigint) n) t
               returning due_at, item_id, source_id)
           insert into freshness.queue_agenda select * from new order by due_at""",
        *(START, items),
    )
    db.run("select freshness.replan(%s, %s)", source, START - GAP)
    # The quota has set the price. It must not also cut a batch short.
    db.run("update freshness.queue_source set requests_per_day = 1e12 where name = %s", source)
    db.run("vacuum analyze")
    return Worker(db, "freshness", source, items)


def fill_by_hand(db: Db, items: int) -> Worker:
    """The same items for the PL/pgSQL queue."""
    db.run(Path(__file__).with_name("queue_plpgsql.sql").read_text())
    db.run("insert into source values (1, 'hand', 1e9, 1e9, 1e12, 4500, 0, %s, %s, 0, null, %s, 0, 0)", *[START] * 3)
    db.run(
        """insert into item (id, source_id, weight, reads, due_at, polled_at, rate, changes, seconds, recent_changes,
                             recent_seconds, key, field_class, etag, content_hash)
           select n, 1, 1, 0, polled + '12 hours', polled, 5e-6, 9, 1.8e6, 1, 2e5, 'sku-' || n, 'price',
                  '"' || n * 1048576 || '"', sha256(int8send(n))
           from (select n, %s - random() * interval '12 hours' as polled from generate_series(1, %s::bigint) n) t""",
        *(START, items),
    )
    db.run("vacuum analyze item, source")
    return Worker(db, "public", "hand", items)


def run(bench: Bench) -> None:
    db, few, usual, many = bench.db, 10_000, bench.rows(100_000), bench.rows(5_000_000)
    vacuum = "vacuum freshness.queue_agenda, freshness.queue_report"
    for schema in ("freshness", "public"):
        db.run(WORK.format(schema=schema, items=BATCH * BATCHES))
    print(f"   each time is for {BATCH * BATCHES:,} items")
    if bench.wants("plpgsql"):
        cases = {
            "PL/pgSQL": fill_by_hand(db, usual),
            "even gaps": fill(db, "even", usual, None),
            "timed by a rhythm": fill(db, "timed", usual, DAYTIME),
        }
        times = bench.times(cases, rounds=10, before=f"{vacuum}, item")
        bench.report("PL/pgSQL over ours, even gaps", times["PL/pgSQL"] / times["even gaps"], at_least=2)
        bench.report("PL/pgSQL (even gaps) over ours, timed", times["PL/pgSQL"] / times["timed by a rhythm"])
        db.run("select freshness.drop_source(source) from freshness.sources")

    if bench.wants("bloat"):
        worker, sizes = fill(db, "long", few, DAYTIME), []
        size = (
            "select sum(pg_total_relation_size(oid))::float8 from pg_class where relname ~ '^queue' and relkind = 'r'"
        )
        db.run("vacuum full freshness.queue_item, freshness.queue_agenda, freshness.queue_gap")
        for _ in range(60):
            worker()
            db.run("delete from freshness.queue_gap")  # as a replan does
            db.run(f"{vacuum}, freshness.queue_gap, freshness.queue_item")
            sizes.append(db.value(size))
        print(f"   {sizes[-1] / few:.0f} bytes an item")
        bench.report("size after 60 polls of each item, over that after 10", sizes[-1] / sizes[9], at_most=1.1)
        db.run("select freshness.drop_source('long')")

    if bench.wants("growth"):
        sized = {f"{items:,} items": fill(db, str(items), items, DAYTIME) for items in (many, few)}
        large, small = bench.times(sized, before=vacuum).values()
        bench.report("growth of the time per item", large / small, at_most=2)
        bench.times({f"replan, {many:,} items": f"select freshness.replan('{many}', '{START}')"}, rounds=1)
