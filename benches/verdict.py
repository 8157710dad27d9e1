"""Verdicts and labels against the SQL that they replace, in bulk and one row at a time."""

import re
from contextlib import closing
from dataclasses import replace
from functools import partial
from statistics import median

from benches.harness import Bench
from tests.cluster import Db

SETUP = """
select setseed(0.4);
create table offer (
    id bigint primary key, price_cents integer not null, source_version bigint not null,
    observed_at timestamptz not null, source_as_of timestamptz, valid_until timestamptz, tombstoned boolean not null,
    field_class text not null, tier text not null);
-- Ages are log-uniform from ten seconds to a week. A third of the rows have a source_as_of, a tenth a valid_until.
insert into offer
select id, 100 * random(), 1, seen,
       case when random() < 0.33 then seen - random() * interval '5 min' end,
       case when random() < 0.1 then seen + random() * interval '12 h' end, random() < 0.02,
       ('{{price,availability,lead_time,descriptive}}'::text[])[1 + floor(4 * random())],
       ('{{hot,warm,cold}}'::text[])[1 + floor(3 * random())]
from (select id, now() - interval '10 s' * 60480 ^ random() seen from generate_series(1, {rows}) id) ages;
select freshness.guard('offer', fields => '{{"price": ["price_cents"]}}', log_changes => false);

-- The baselines' policy is worked out in advance, so they do one look-up and no arithmetic on intervals.
create table policy as
select b.field_class, b.decision, t.name tier, b.binding, budget, budget * b.cliff cliff
from (select field_class, decision, binding, cliff from freshness.budgets) b, freshness.tiers t,
     freshness.budget(b.field_class, b.decision, t.name) budget;
alter table policy add primary key (field_class, decision, tier);

create function by_lookup(observed_at timestamptz, class text, use text, source_as_of timestamptz,
                          valid_until timestamptz, level text, at timestamptz)
returns freshness.verdict language plpgsql stable as $$
declare p record;
begin
    select budget, cliff, binding into strict p from policy
    where field_class = class and decision = use and tier = level;
    return {lookup_rule};
end $$;
"""


def rule(at: str, budget: str, cliff: str, binding: str, first: str = "") -> str:
    """The verdict table as a CASE."""
    unusable = f"case when {binding} then 'revalidate_first' else 'refuse' end::freshness.verdict"
    age = f"{at} - least(observed_at, source_as_of)"
    return f"""case {first} when observed_at is null or observed_at - {at} > interval '60 s' then {unusable}
                    when {at} > valid_until then 'revalidate_first' when {age} <= {budget} then 'serve'
                    when {binding} then 'revalidate_first' when {age} <= {cliff} then 'serve_labelled'
                    else 'refuse' end"""


def inline_label(at: str) -> str:
    """The relative style as a CASE. date_part gives a float8, which is much cheaper than extract's numeric."""
    age = f"{at} - observed_at"
    return f"""case when observed_at is null then 'never' when {age} < interval '-60 s' then 'at an unknown time'
                    when {age} < interval '60 s' then 'just now' when {age} = interval '60 s' then '1 minute ago'
                    when {age} <= interval '59 min' then ceil(date_part('epoch', {age}) / 60)::int || ' minutes ago'
                    when {age} <= interval '1 h' then '1 hour ago'
                    when {age} < interval '24 h' then ceil(date_part('epoch', {age}) / 3600)::int || ' hours ago'
                    else 'on ' || to_char(observed_at, 'YYYY-MM-DD') end"""


def bulk(bench: Bench) -> None:
    """Whole queries over the table. Each baseline must first give our answer on every row."""
    at = f"timestamptz '{bench.db.value('select now()::text')}'"
    joined = "offer o join policy p using (field_class, tier) where p.decision = 'listing'"
    arguments = "observed_at, field_class, 'listing', source_as_of, valid_until, tier"
    noted = f"o, field_class, 'listing', tier, at => {at}"
    cases = {
        "bare scan": ("observed_at", "offer"),
        "explicit evaluate": (
            f"freshness.evaluate(observed_at, '20 min', false, {at}, source_as_of, valid_until)",
            "offer",
        ),
        "inline CASE": (rule(at, "interval '20 min'", "interval '80 min'", "false"), "offer"),
        "evaluate by policy": (f"freshness.evaluate({arguments}, at => {at})", "offer"),
        "CASE joined to a policy table": (rule(at, "p.budget", "p.cliff", "p.binding"), joined),
        "PL/pgSQL with a look-up": (f"by_lookup({arguments}, {at})", "offer"),
        "evaluate_row": (f"freshness.evaluate_row(o, field_class, 'listing', tier, at => {at})", "offer o"),
        "note_read, unsampled": (f"freshness.note_read({noted}, sample => 0)", "offer o"),
        "note_read": (f"freshness.note_read({noted})", "offer o"),
        "that join, with tombstones": (
            rule(at, "p.budget", "p.cliff", "p.binding", "when tombstoned then 'refuse'"),
            joined,
        ),
        "label": (f"freshness.label(observed_at, at => {at})", "offer"),
        "inline label": (inline_label(at), "offer"),
    }
    ratios = [
        ("inline CASE", "explicit evaluate", 2.0),
        ("CASE joined to a policy table", "evaluate by policy", 2.5),
        ("PL/pgSQL with a look-up", "evaluate by policy", 20.0),
        ("that join, with tombstones", "evaluate_row", 2.0),
        ("inline label", "label", 3.0),
    ]
    for baseline, ours, _ in ratios:
        differs = f"select count(*) filter (where {cases[baseline][0]} is distinct from {cases[ours][0]})"
        assert bench.db.value(f"{differs} from {cases[baseline][1]}") == 0, baseline
    times = bench.times({name: f"select count({what}) from {source}" for name, (what, source) in cases.items()})
    for baseline, ours, target in ratios:
        bench.report(f"{baseline} / {ours}", times[baseline] / times[ours], at_least=target)
    for ours in ("note_read, unsampled", "note_read"):
        bench.report(f"{ours} / evaluate_row", times[ours] / times["evaluate_row"])
    for ours in ("explicit evaluate", "evaluate by policy", "evaluate_row", "label"):
        bench.report(f"{ours} / bare scan", times[ours] / times["bare scan"])


def others(bench: Bench) -> None:
    """The functions that have no target, against the bare scan."""
    profile = """(select freshness.profile_agg(observed_at - interval '1 h', observed_at, id % 2 = 0, 'Europe/Oslo')
                  from offer where id < 9999)"""
    cases = {
        "bare scan": "count(observed_at)",
        "min": "min(observed_at)",
        "oldest": "freshness.oldest(observed_at)",
        "evaluate with a rate and a profile": (
            f"count(freshness.evaluate(observed_at, field_class, 'listing', rate => 1e-4, profile => {profile}))"
        ),
        "evaluate_row, not rewritten": "count(freshness.evaluate_row(coalesce(o), field_class, 'listing'))",
        "assess_row": "count(freshness.assess_row(o, field_class, 'listing'))",
        "answer": "count(freshness.answer(price_cents, 'acme', observed_at, field_class, 'listing'))",
        "next_publication": "count(freshness.next_publication(observed_at, '{06:00,18:00}', 'Europe/Oslo'))",
    }
    times = bench.times({name: f"select {what} from offer o" for name, what in cases.items()}, rounds=2)
    for name in list(cases)[1:]:
        bench.report(f"{name} / bare scan", times[name] / times["bare scan"])


def transactions_per_second(
    bench: Bench, columns: str, protocol: str, rows: int, table: str = "offer", reads: int = 4000
) -> float:
    """One pgbench client that reads a random row by its key."""
    script = f"\\set id random(1, {rows})\nselect price_cents, {columns} from {table} o where id = :id;\n"
    options = ["-n", "-M", protocol, "-t", str(reads), "-f", "-", bench.db.dsn]
    found = re.search(r"tps = ([\d.]+)", bench.db.cluster.tool("pgbench", *options, stdin=script))
    assert found
    return float(found[1])


def one_row(bench: Bench, rows: int) -> None:
    """Short turns, so that each ratio is of two runs on a machine in the same state."""
    verdicts = {
        "evaluate": "freshness.evaluate(observed_at, field_class, 'listing', source_as_of, valid_until, tier)",
        "evaluate_row": "freshness.evaluate_row(o, field_class, 'listing', tier)",
    }
    for_comparison = {
        "evaluate, no defaults": verdicts["evaluate"][:-1] + ", null, null, false, statement_timestamp())",
        "an inline CASE": rule("statement_timestamp()", "interval '20 min'", "interval '80 min'", "false"),
    }
    for protocol in ("prepared", "simple"):
        for name, verdict in (verdicts | for_comparison).items():
            shares = [
                transactions_per_second(bench, verdict, protocol, rows)
                / transactions_per_second(bench, "observed_at", protocol, rows)
                for _ in range(11)
            ]
            target = 0.9 if name in verdicts else None
            bench.report(f"pgbench, {protocol}: rate with {name} / without", median(shares), at_least=target)


def commitments(bench: Bench, rows: int) -> None:
    """Inserts that point at a fresh offer, with our check, with a hand-written one and with none."""
    bench.db.run("""
        select freshness.set_decision('promise', 0.5, true);
        create table unchecked (id bigint references offer);
        create table checked (id bigint references offer);
        create table by_hand (id bigint references offer);
        select freshness.guard_commitment('checked', 'offer', 'descriptive', 'promise');
        insert into policy values ('descriptive', 'promise', 'warm', true, '100 days', '400 days')""")
    verdict = rule("clock_timestamp()", "p.budget", "p.cliff", "p.binding", "when tombstoned then 'refuse'")
    bench.db.run(f"""
        create function check_by_hand() returns trigger language plpgsql as $$ begin
            if (select {verdict} from offer o, policy p
                where o.id = new.id and (p.field_class, p.decision, p.tier) = ('descriptive', 'promise', 'warm')
                for share of o) is distinct from 'serve' then
                raise 'stale';
            end if;
            return null;
        end $$;
        create trigger fresh after insert on by_hand for each row execute function check_by_hand()""")
    fresh = f"select id from offer where id <= {rows // 40} and not tombstoned and valid_until is null"
    tables = ("unchecked", "checked", "by_hand")
    times = bench.times({table: f"insert into {table} {fresh}" for table in tables}, rounds=3)
    bench.report("commitments: PL/pgSQL trigger / guard_commitment", times["by_hand"] / times["checked"])
    bench.report("commitments: guard_commitment / the foreign key alone", times["checked"] / times["unchecked"])


LEARNT = """
create table stock (id bigint primary key, price_cents integer not null, source_version bigint not null,
    observed_at timestamptz not null, source_as_of timestamptz, valid_until timestamptz, tombstoned boolean not null);
select freshness.guard('stock', fields => '{{"price": ["price_cents"]}}');
insert into stock select id, 0, 0, now() - interval '8 days', null, null, false from generate_series(1, {rows}) id;
do $$ begin for day in 1 .. 7 loop
    update stock set price_cents = day, source_version = day, tombstoned = random() < 0.02,
        observed_at = now() - (9 - day - random()) * interval '1 day' + interval '20 h'
    where random() < 0.3 * (hashint8(id) % 100 / 100.0) ^ 2;
end loop; end $$;
select freshness.set_watermark('stock', now() - interval '4 h', since => now() - interval '9 days');
"""


def first_scan(db: Db, sql: str) -> None:
    with closing(db.connect()) as new:
        new.run(f"set work_mem = '256MB'; {sql}")


def questions(bench: Bench, at: str) -> None:
    """at_risk against the query that a user would write with assess_row, and explain_row against assess_row."""
    db = bench.db
    db.run("""select count(freshness.note_read(o, 'price', 'listing', sample => 1))
              from stock o, generate_series(1, id % 7) where id % 100 = 0""")
    db.run(f"""create table item_reads as
               select (key ->> 'id')::bigint as id, sum(freshness_internal.decayed(reads, at, {at})) as reads
               from freshness_internal.demand group by 1""")
    db.run("alter table item_reads add primary key (id); analyze item_reads")
    risk = f"(freshness.assess_row(o, 'price', 'listing', at => {at})).p_wrong"
    ours = f"select (key ->> 'id')::bigint, p_wrong, wrong_reads from freshness.at_risk('stock', at => {at})"
    by_hand = f"""select id, risk, coalesce(reads, 0) * risk as wrong_reads
                  from (select id, {risk} as risk from stock o where not tombstoned offset 0) o
                       left join item_reads using (id)
                  order by 3 desc, 2 desc limit 100"""
    assert [row[2] for row in db.rows(ours)] == [row[2] for row in db.rows(by_hand)]
    some = "select count(*) from stock o, freshness.{}_row(o, 'price', 'listing') where id <= 20000"
    times = bench.times(
        {
            "bare scan": "select count(observed_at) from stock",
            "at_risk": ours,
            "ORDER BY reads × assess_row's risk": by_hand,
            "assess_row, 20,000 rows": some.format("assess"),
            "explain_row, 20,000 rows": some.format("explain"),
        },
        rounds=3,
    )
    bench.report(
        "that ORDER BY / at_risk", times["ORDER BY reads × assess_row's risk"] / times["at_risk"], at_least=2.0
    )
    bench.report("at_risk / bare scan", times["at_risk"] / times["bare scan"])
    bench.report("explain_row / assess_row", times["explain_row, 20,000 rows"] / times["assess_row, 20,000 rows"])


def learnt_scans(bench: Bench, rows: int, at: str, ages: str) -> None:
    """The baseline is handed each item's budget for this instant."""
    db = bench.db
    db.run(f"""drop table if exists item_budget; create table item_budget as select id, a.budget, a.budget * 4 as cliff
               from stock o, freshness.assess_row(o, 'price', 'listing', at => {at}) a where a.origin = 'learnt'""")
    db.run("alter table item_budget add primary key (id)")
    db.run("vacuum (freeze, analyze) item_budget")
    mark = db.value("select as_of::text from freshness.watermark")
    by_case = rule(at, "b.budget", "b.cliff", "false", "when tombstoned then 'refuse'").replace(
        "least(observed_at, source_as_of)", f"greatest(least(observed_at, source_as_of), '{mark}')"
    )
    ours, joined = f"freshness.evaluate_row(o, 'price', 'listing', at => {at})", "stock o join item_budget b using (id)"
    assert db.value(f"select count(*) filter (where {by_case} = {ours}) from {joined}") == rows
    scans = {"evaluate_row": f"select count({ours}) from stock o", "the join": f"select count({by_case}) from {joined}"}
    our_time, their_time = bench.times(scans).values()
    bench.report(f"{ages}: CASE joined to per-item budgets / evaluate_row", their_time / our_time, at_least=2.0)
    firsts = {f"a new connection, {name}": partial(first_scan, db, sql) for name, sql in scans.items()}
    our_first, their_first = replace(bench, cpu=False).times(firsts, rounds=3).values()
    bench.report(f"{ages}: the same on a new connection", their_first / our_first, at_least=2.0)


def learnt_reads(bench: Bench, rows: int, at: str, ages: str) -> None:
    verdict = f"freshness.evaluate_row(o, 'price', 'listing', at => {at})"
    for reads, rounds in (4_000, 11), (rows // 4, 3):
        rate = partial(transactions_per_second, bench, protocol="prepared", rows=rows, table="stock", reads=reads)
        share = median(rate(verdict) / rate("observed_at") for _ in range(rounds))
        bench.report(f"{ages}: pgbench, prepared, {reads} reads, with evaluate_row / without", share, at_least=0.9)
    with closing(bench.db.connect()) as new:
        new.run(f"begin; select {verdict} from stock o where id = 1")
        fetched = new.value("select pg_stat_get_xact_tuples_fetched('freshness.learnt_rate_pkey'::regclass)")
    bench.report(f"{ages}: learnt rates that a new connection's first verdict reads", fetched, at_most=1)


def learnt(bench: Bench, rows: int) -> None:
    """Rows with learnt rates, under a watermark that is within every budget, and under one that is over many."""
    db = bench.db
    db.run(LEARNT.format(rows=rows))
    db.run("select freshness.learn('stock'); set work_mem = '256MB'")
    db.run("vacuum (full, freeze, analyze) stock")
    now = f"timestamptz '{db.value('select now()::text')}'"
    for ages, later in ("4 hours old", "0"), ("a day old", "20 h"):
        at = f"timestamptz '{db.value('select (now() + %s::interval)::text', later)}'"
        learnt_scans(bench, rows, at, ages)
        learnt_reads(bench, rows, at, ages)
    questions(bench, now)
    db.run("reset work_mem")


def run(bench: Bench) -> None:
    rows = bench.rows(2_000_000)
    if bench.wants("learnt"):
        learnt(bench, rows // 2)
    if bench.only == "learnt":
        return
    bench.db.run(SETUP.format(rows=rows, lookup_rule=rule("at", "p.budget", "p.cliff", "p.binding")))
    bench.db.run("vacuum (freeze, analyze) offer, policy")
    if bench.wants("bulk"):
        bulk(bench)
    if bench.wants("others"):
        others(bench)
    if bench.wants("one row"):
        one_row(bench, rows)
    if bench.wants("commitments"):
        commitments(bench, rows)
