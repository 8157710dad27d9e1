"""Speed of the rate aggregates against hand-written SQL, and how `learn` scales."""

from benches.harness import Bench

ROWS, ITEMS = 2_000_000, 100_000
# Polls arrive in time order, so an item's rows are scattered. Gaps are jittered, and rates differ a hundredfold.
POLLS = """
    drop table if exists poll; select setseed(0.1);
    create table poll as
    select item, gap, random() < 1 - exp(-extract(epoch from gap) * 1e-5 * 100 ^ (item %% 100 / 100.0)) as changed
    from (select i %% %(items)d as item, (900 + 600 * random()) * interval '1 s' as gap
        from generate_series(1, %(rows)d) i) p
"""
READINGS = """
    drop table if exists reading; select setseed(0.1);
    create table reading as
    select i %% %(items)d as item, observed_at, price, price / 100.0 as amount
    from generate_series(1, %(rows)d) i,
         lateral (select timestamptz '2026-01-01' + (i / %(items)d + random()) * interval '20 min' as observed_at,
                         1000 + (i / %(items)d + i %% 7) / 5 as price) r
"""
NAIVE = """
    -ln(greatest(1 - count(*) filter (where changed)::float8 / count(*), 1e-9)) / date_part('epoch', avg(gap))
"""
# The same smoothed likelihood by Newton's method, from the same starting point, over the changed gaps alone.
SOLVER = """
    create or replace function solve(gaps float8[], quiet float8, unchanged bigint) returns float8
    language plpgsql immutable parallel safe as $$
    declare
        half float8 := quiet / nullif(unchanged, 0);
        total float8 := 0; rate float8; score float8; slope float8; odds float8; gap float8;
    begin
        if half is null then half := (select min(g) from unnest(gaps) g); end if;
        gaps := coalesce(gaps, '{}');
        quiet := coalesce(quiet, 0) + half / 2;
        foreach gap in array gaps loop total := total + gap; end loop;
        rate := (cardinality(gaps) + 0.5) / (quiet + (total + half / 2) / 2);
        loop
            odds := 1 / (exp(least(rate * half, 700)) - 1);
            score := half * odds / 2 - quiet;
            slope := half * half * odds * (1 + odds) / 2;
            foreach gap in array gaps loop
                odds := 1 / (exp(least(rate * gap, 700)) - 1);
                score := score + gap * odds;
                slope := slope + gap * gap * odds * (1 + odds);
            end loop;
            rate := rate + score / slope;
            exit when abs(score / slope) < 1e-4 * rate;
        end loop;
        return rate;
    end $$
"""
GAPS = "array_agg(date_part('epoch', gap)) filter (where changed)"
QUIET = "date_part('epoch', sum(gap) filter (where not changed))"
UNCHANGED = "count(*) filter (where not changed)"
SOLVED = f"solve({GAPS}, {QUIET}, {UNCHANGED})"
INPUTS = f"{GAPS} as gaps, {QUIET} as quiet, {UNCHANGED} as unchanged"


def load(bench: Bench, script: str, table: str) -> None:
    """Makes a table, frozen and cached."""
    bench.db.run(script % {"rows": bench.rows(ROWS), "items": bench.rows(ITEMS)})
    bench.db.run(f"vacuum (freeze, analyze) {table}")


def per_item(rate: str, source: str = "poll") -> str:
    """A query that computes every item's rate, and returns one row."""
    return f"select sum(rate) from (select {rate} as rate from {source} group by item) rates"


def aggregate(bench: Bench) -> None:
    """hazard_agg over a whole table, and by item."""
    load(bench, POLLS, "poll")
    whole = bench.times(
        {
            "count(*)": "select count(*) from poll",
            "count of the column": "select count(changed) from poll",
            "hazard_agg": "select freshness.hazard_agg(gap, changed) from poll",
        },
        rounds=9,
    )
    bench.report("hazard_agg over count of the column", whole["hazard_agg"] / whole["count of the column"], at_most=1.3)
    bench.report("hazard_agg over count(*), which reads no column", whole["hazard_agg"] / whole["count(*)"])

    bench.db.run(SOLVER)
    ours = "freshness.rate(freshness.hazard_agg(gap, changed))"
    apart = bench.db.value(f"select max(d) from (select abs({ours} / {SOLVED} - 1) d from poll group by item) r")
    assert apart < 1e-3, f"the two solvers differ by {apart}"
    for work_mem in ("4MB", "256MB"):
        bench.db.run(f"set work_mem = '{work_mem}'")
        rates = {"count alone": "count(changed)", "naive formula": NAIVE, "PL/pgSQL": SOLVED, "ours": ours}
        grouped = bench.times({name: per_item(rate) for name, rate in rates.items()})
        where = f"by item, work_mem {work_mem}"
        bench.report(f"{where}: ours over the naive formula", grouped["ours"] / grouped["naive formula"], at_most=1.5)
        bench.report(f"{where}: PL/pgSQL over ours", grouped["PL/pgSQL"] / grouped["ours"])
        bench.report(f"{where}: PL/pgSQL over count alone, the ceiling", grouped["PL/pgSQL"] / grouped["count alone"])
    bench.db.run("reset work_mem")

    bench.db.run(f"create table item as select freshness.hazard_agg(gap, changed) s, {INPUTS} from poll group by item")
    bench.db.run("vacuum (freeze, analyze) item")
    solves = {"PL/pgSQL": "solve(gaps, quiet, unchanged)", "rate": "freshness.rate(s)"}
    stored = bench.times({name: f"select sum({solve}) from item" for name, solve in solves.items()})
    bench.report("from stored summaries: PL/pgSQL over rate", stored["PL/pgSQL"] / stored["rate"])


def samples(bench: Bench) -> None:
    """hazard_from_samples against the window query that it replaces."""
    load(bench, READINGS, "reading")
    for work_mem in ("4MB", "256MB"):
        bench.db.run(f"set work_mem = '{work_mem}'")
        for column, kind in (("price", "integer"), ("amount", "numeric")):
            lagged = f"""(select item, observed_at - lag(observed_at) over w as gap,
                                 {column} is distinct from lag({column}) over w as changed
                          from reading window w as (partition by item order by observed_at)) poll"""
            ours = f"freshness.rate(freshness.hazard_from_samples(observed_at, {column}))"
            cases = {"lag()": per_item("freshness.hazard(gap, changed)", lagged), "ours": per_item(ours, "reading")}
            times = bench.times(cases, rounds=3)
            what = f"{kind}, work_mem {work_mem}: lag() over hazard_from_samples"
            bench.report(what, times["lag()"] / times["ours"], at_least=2)
    bench.db.run("reset work_mem")


def learn(bench: Bench) -> None:
    """learn on two polled tables, one ten times the other, with about three changes an item."""
    sizes = {"small": bench.rows(ITEMS), "large": bench.rows(10 * ITEMS)}
    for table, items in sizes.items():
        bench.db.run(f"""
            create table {table} (supplier int, sku int, price int, observed_at timestamptz,
                primary key (supplier, sku))
                with (fillfactor = 45);
            select freshness.guard('{table}', 'observed_at', source_column => 'supplier', tombstone => '');
            insert into {table} select i % 10, i, 0, '2026-01-01' from generate_series(1, {items}) i""")
        for _ in range(7):
            bench.db.run(f"""update {table} set observed_at = observed_at + (3 + random()) * interval '1 day',
                                                price = price + (random() < sku % 97 / 113.0)::int""")
    cases = {
        f"learn, {items:,} items": f"select freshness.learn('{table}', at => '2026-01-29')"
        for table, items in sizes.items()
    }

    def forget() -> None:
        bench.db.run("truncate freshness.learning, freshness.learnt_bucket, freshness.learnt_rate")
        bench.db.run("vacuum analyze")

    small, large = bench.times(cases, rounds=2, before=forget).values()
    bench.report("learn at ten times the items", large / small, at_most=12)
    again = "select freshness.learn('small', at => '2026-01-29')"
    bench.db.run(again)
    (second,) = bench.times({"learn again, with nothing new": again}, rounds=3).values()
    bench.report("the first run over a later one", small / second)


def long_log(bench: Bench) -> None:
    """learn on four million changes of 20,000 items, and then on an hour's more."""
    changes, items = bench.rows(4_000_000), bench.rows(20_000)
    log = f"""
        insert into freshness.change_entry (guard_id, observed_at, look, outcome, key, field_class, version)
        select guard_id, timestamptz '2026-01-01' + n * interval '27 days' / {changes}, false, 'updated',
               jsonb_build_object('sku', floor(random() * {items})::int), 'price', '1'
        from freshness.guard_claim, generate_series(%s::int, %s::int) n where target = 'busy'::regclass;"""
    bench.db.run(f"""
        create table busy (sku int primary key, price int, observed_at timestamptz);
        select freshness.guard('busy', 'observed_at', tombstone => '');
        insert into busy select i - 1, 0, '2026-01-01' from generate_series(1, {items}) i""")
    peak = r"select substring(pg_read_file('/proc/self/status') from 'VmPeak:\s*(\d+)')::float8 / 1024"
    times = []
    for first, last, at in ((1, changes, "2026-01-28"), (changes + 1, changes + changes // 648, "2026-01-28 01:00")):
        bench.db.run(log, first, last)
        bench.db.run(f"update busy set observed_at = '{at}'")
        bench.db.run("analyze freshness.log_block")
        before, started = bench.db.value(peak), bench.clock()
        bench.db.run(f"select freshness.learn('busy', at => '{at}')")
        times.append(bench.clock() - started)
        grown = bench.db.value(peak) - before
        print(f"   {last - first + 1:,} new changes: {times[-1]:.2f} s, and the peak memory grew by {grown:.0f} MB")
    bench.report("the first run over the next", times[0] / times[1])


def run(bench: Bench) -> None:
    for part in (aggregate, samples, learn, long_log):
        if bench.wants(part.__name__):
            part(bench)
