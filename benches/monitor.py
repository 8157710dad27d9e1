"""The two aggregates against their alternatives, the alarms against feeds and history, and upkeep against writes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from benches.harness import Bench
from tests.cluster import Db

OFFER = """
    create extension pg_freshness;
    create table offer (supplier text, sku int, units int, source_version bigint not null,
                        observed_at timestamptz not null, tombstoned boolean not null default false,
                        primary key (supplier, sku));
    select freshness.guard('offer', source_column => 'supplier', fields => '{"availability": ["units"]}');
"""

# Of ten feeds, four write every quarter of an hour, three hourly, two in office hours and one daily. One in a hundred
# stopped yesterday, and a third always lag by five minutes.
# Each has 20 rows, and a daily snapshot, audit of five rows and sample of reads.
HISTORY = """
    create view feeds as
    select guard_id, 's' || feed as source, feed from freshness.guards, generate_series(1, {feeds}) feed;
    create view days as select generate_series(now() - interval '{days} days', now(), '1 day') as at;
    insert into offer select source, sku, 1, 1, now() from feeds, generate_series(1, 20) sku;
    insert into freshness.feed select guard_id, source, now() - interval '{days} days' from feeds;
    insert into freshness.feed_slot
    select guard_id, slot, slot, slot, 200, 50 + floor(random() * 100), 50, 1, 0,
           100, 100 * case feed % 3 when 0 then 300 else 3 end, source
    from generate_series(freshness_internal.slot_of(now()) - interval '{days} days', now(), '15 minutes') slot, feeds
    where case when feed % 10 < 4 then true
               when feed % 10 < 7 then date_part('minute', slot) = 0
               when feed % 10 < 9 then date_part('isodow', slot) < 6 and date_part('hour', slot) between 9 and 16
               else slot::time = '06:00' end
      and (feed % 100 <> 1 or slot < now() - interval '1 day')
    order by slot;
    insert into freshness.audit_entry
    select guard_id, at, random() * 1e15, 0.05, 1,
           case when random() < 0.04 then 'drift' else 'correct' end::freshness.finding,
           true, source, 'availability', 'hot' from days, feeds, generate_series(1, 5);
    insert into freshness.snapshot_entry select guard_id, at, at, 20, 20, source from days, feeds;
    insert into freshness.snapshot_horizon select guard_id, source, now() from feeds;
    insert into freshness.read_slot
    select freshness_internal.slot_of(at), 1e4, 100, 1, '1 h', '1 h', 'availability', 'listing',
           (select freshness.age_agg('1 min', '1 h')), source
    from days, feeds;
"""

# As many one-row statements as asked for, spread over the three hours before a time.
WRITES = """
    create sequence version;
    create procedure write(count int, until timestamptz) language plpgsql as $$
    begin
        for n in 1..count loop
            insert into offer
            select 's' || n % 10, n % 5000, version, version, until - interval '3 hours' * (count - n) / count
            from nextval('version') version
            on conflict (supplier, sku) do update
            set (units, source_version, observed_at) = (excluded.units, excluded.source_version, excluded.observed_at);
            if n % 1000 = 0 then commit; end if;
        end loop;
    end $$;
"""
STORED = """
    select sum(pg_total_relation_size(oid))::float8 from pg_class
    where relnamespace = 'freshness'::regnamespace and relkind = 'r'"""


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


@contextmanager
def database(bench: Bench, name: str) -> Iterator[Bench]:
    """The same benchmark, in a new database with the table `offer`."""
    bench.db.run(f"create database {name}")
    with closing(bench.db.cluster.connect(name)) as db:
        db.run(OFFER)
        yield replace(bench, db=db)


def catch_up(db: Db, at: datetime | None = None) -> None:
    """Calls maintain until it leaves nothing for the next call."""
    while "postpone" in db.column("select step from freshness.maintain(%s)", at):
        pass


def fill(bench: Bench, feeds: int, days: int) -> None:
    bench.db.run(HISTORY.format(feeds=bench.rows(feeds), days=days))
    bench.db.run("analyze")
    catch_up(bench.db)
    bench.db.run("vacuum analyze")


def history(bench: Bench) -> None:
    """Four weeks of history against forty."""
    took: list[float] = []
    for days in (28, 280):
        with database(bench, f"history_{days}") as site:
            site.db.run("select freshness.set_retention(log, '400 days') from freshness.retention")
            fill(site, 20, days)
            took += site.times({f"alarms, {days} days": "table freshness.alarms"}, rounds=15).values()
    bench.report("alarms at ten times the history", took[1] / took[0], at_most=2)


def feeds(bench: Bench) -> None:
    """A thousand feeds with six weeks of history, beside one scan of their counts."""
    with database(bench, "feeds") as site:
        fill(site, 1000, 42)
        took = site.times(
            {
                "scan": "select sum(changed) from freshness.feed_slot",
                "alarms": "table freshness.alarms",
                "one feed": "select * from freshness.feed_health where target = 'offer'::regclass and source = 's10'",
                "all feeds": "table freshness.feed_health",
                "report": "select freshness.report()",
                "maintain": "select freshness.maintain()",
            }
        )
    bench.report("alarms, in seconds", took["alarms"], at_most=0.2)
    bench.report("one feed's health, in ms", 1000 * took["one feed"], at_most=10)
    bench.report("report(), in seconds", took["report"], at_most=1)
    bench.report("alarms / one scan of the counts", took["alarms"] / took["scan"])


def upkeep(bench: Bench) -> None:
    """Three days of writes under a retention of one, with maintain and VACUUM after each three hours."""
    count, sizes, took = bench.rows(20_000), [], []
    with database(bench, "upkeep") as site:
        site.db.run(WRITES + "select freshness.set_retention('changes', '1 day')")
        for step in range(24):
            at = datetime.now(UTC) - timedelta(hours=3 * (23 - step))
            site.db.run("call write(%s, %s)", count, at)
            start = site.clock()
            catch_up(site.db, at)
            took.append(site.clock() - start)
            site.db.run("vacuum analyze")
            sizes.append(site.db.value(STORED))
    bench.report(
        "maintain's seconds for each 1,000 writes, pruning as many", 1000 * sum(took[12:]) / 12 / count, at_most=0.1
    )
    bench.report("size after three days / after a day and a half", sizes[-1] / sizes[11], at_most=1.1)


def run(bench: Bench) -> None:
    """Runs the parts that are wanted."""
    for part in (aggregates, history, feeds, upkeep):
        if bench.wants(part.__name__):
            part(bench)
