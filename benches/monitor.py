"""The two aggregates against their alternatives, and the alarms against the length of the history."""

from contextlib import closing
from dataclasses import replace

from benches.harness import Bench

FEEDS = 20

# What maintain leaves of feeds that write all day, with their audits, reads, snapshots and change log.
HISTORY = """
    create extension pg_freshness;
    create table offer (supplier text, sku int, units int, source_version bigint not null,
                        observed_at timestamptz not null, tombstoned boolean not null default false,
                        primary key (supplier, sku));
    select freshness.guard('offer', source_column => 'supplier');
    create view slots as
    select guard_id, 's' || feed as source, feed, slot
    from freshness.guards, generate_series(1, {feeds}) feed,
         generate_series(freshness_internal.slot_of(now()) - interval '{days} days', now(), '15 minutes') slot
    order by slot;
    insert into freshness.feed select guard_id, source, min(slot) from slots group by 1, 2;
    insert into freshness.feed_slot
    select guard_id, slot, slot, slot, 200, 50 + floor(random() * 100), 50, 1, 0, 100, 300, source from slots;
    insert into freshness.change_entry
    select guard_id, slot, null, slot, false, 'updated', source, '{{}}', 'units', '1', '2', '1' from slots;
    insert into freshness.audit_entry
    select guard_id, slot, random() * 1e15, 0.05, 1,
           case when random() < 0.04 then 'drift' else 'correct' end::freshness.finding,
           true, source, 'price', 'hot' from slots, generate_series(1, 2);
    insert into freshness.snapshot_entry select guard_id, slot, slot, 1017, 1017, source from slots
    where extract(minute from slot) = 0;
    insert into freshness.snapshot_horizon select guard_id, source, max(slot) from slots group by 1, 2;
    insert into freshness.read_slot
    select slot, 1e4, 100, 1, '1 h', '1 h', 'price', 'd' || feed, (select freshness.age_agg('1 min', '1 h'))
    from slots where feed <= 4;
    insert into freshness.maintenance_run select slot, '{{}}' from slots where feed = 1;
    analyze;
"""


def aggregates(bench: Bench) -> None:
    """Each whole query, over the same cached table."""
    bench.db.run(f"""
        create extension tdigest;
        select setseed(0.8);
        create table sample as
        select finding <> 'correct' as wrong, random() < 0.9 as in_budget, finding::freshness.finding,
               random() / 10 as p_wrong, 1 + random() * 99 as weight,
               seconds, seconds * interval '1 second' as age, interval '20 minutes' as budget
        from (select -400 * ln(1 - random()) as seconds,
                     case when random() < 0.05 then 'drift' else 'correct' end as finding
              from generate_series(1, {bench.rows(2_000_000)})) s""")
    bench.db.run("vacuum (freeze, analyze) sample")
    queries = {
        "count": "count(wrong)",
        "drift_agg": "freshness.drift_agg(wrong, in_budget)",
        "drift_agg, weighted": "freshness.drift_agg(finding, in_budget, p_wrong, weight)",
        "the same sums in SQL": """
            count(*), sum(weight) filter (where in_budget), sum(weight * weight) filter (where in_budget),
            sum(weight * p_wrong) filter (where in_budget),
            sum(weight) filter (where in_budget and finding <> 'correct'),
            sum(weight * weight) filter (where in_budget and finding <> 'correct'),
            sum(weight) filter (where in_budget and finding = 'loss'),
            sum(weight) filter (where in_budget and finding = 'transform')""",
        "age_agg": "freshness.age_percentile(freshness.age_agg(age, budget), 0.99)",
        "percentile_disc": "percentile_disc(0.99) within group (order by age)",
        "tdigest": "tdigest_percentile(seconds, 100, 0.99)",
    }
    took = bench.times({name: f"select {query} from sample" for name, query in queries.items()})
    bench.report("drift_agg / count", took["drift_agg"] / took["count"], at_most=1.3)
    bench.report(
        "the same sums in SQL / weighted drift_agg", took["the same sums in SQL"] / took["drift_agg, weighted"]
    )
    bench.report("percentile_disc / age_agg", took["percentile_disc"] / took["age_agg"], at_least=2.5)
    bench.report("tdigest / age_agg", took["tdigest"] / took["age_agg"], at_least=1.6)


def alarms_time(bench: Bench, days: int) -> float:
    """The view's best time in a new database that holds this much history."""
    bench.db.run(f"create database history_{days}")
    with closing(bench.db.cluster.connect(f"history_{days}")) as db:
        db.run(HISTORY.format(feeds=bench.rows(FEEDS), days=days))
        (took,) = replace(bench, db=db).times({f"alarms, {days} days": "table freshness.alarms"}, rounds=15).values()
    return took


def alarms(bench: Bench) -> None:
    """Four weeks of history against forty."""
    short, long = alarms_time(bench, 28), alarms_time(bench, 280)
    bench.report("alarms at ten times the history", long / short, at_most=2)


def run(bench: Bench) -> None:
    """Runs the parts that are wanted."""
    for part in (aggregates, alarms):
        if bench.wants(part.__name__):
            part(bench)
