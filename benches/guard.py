"""Guarded writes against the hand-written upsert, and against a generic PL/pgSQL guard and log."""

import re
from functools import partial

from benches.harness import Bench, Work

TABLE = """
    create table {name} (
      supplier_id text, sku text, price_cents integer not null, available_units integer,
      source_version bigint not null, source_as_of timestamptz, observed_at timestamptz not null,
      valid_until timestamptz, tombstoned boolean not null default false, primary key (supplier_id, sku))
"""
FIELDS = '{"price": ["price_cents"], "availability": ["available_units"]}'
COLUMNS = "supplier_id, sku, price_cents, available_units, source_version, source_as_of, observed_at"
CONFLICT = """on conflict (supplier_id, sku) do update
    set price_cents = excluded.price_cents, available_units = excluded.available_units,
        source_version = excluded.source_version, source_as_of = excluded.source_as_of,
        observed_at = excluded.observed_at"""
NEWER = "where excluded.source_version > existing.source_version"

# One trigger function for any table, as an audit trigger is usually written. It does less than the guard: no
# tombstones, dates or counts.
GENERIC = f"""
    create table generic_log (target regclass, source text, key jsonb, field_class text, old_value jsonb,
        new_value jsonb, observed_at timestamptz, source_as_of timestamptz, previous_as_of timestamptz);
    create index on generic_log (target, observed_at);
    create function generic_guard() returns trigger language plpgsql as $$
    declare
        o jsonb := to_jsonb(old);
        n jsonb := to_jsonb(new);
        c text;
    begin
        if (n -> tg_argv[0]) <= (o -> tg_argv[0]) then
            return null;
        end if;
        foreach c in array tg_argv[3:] loop
            if n -> c <> o -> c then
                insert into generic_log values (tg_relid, n ->> tg_argv[1],
                    jsonb_build_object(tg_argv[1], n -> tg_argv[1], tg_argv[2], n -> tg_argv[2]), c, o -> c, n -> c,
                    new.observed_at, new.source_as_of, least(old.observed_at, old.source_as_of));
            end if;
        end loop;
        return new;
    end $$;
    {TABLE.format(name="generic")};
    create trigger guard before update on generic for each row
    execute function generic_guard('source_version', 'supplier_id', 'sku', 'price_cents', 'available_units');
"""
# The rules of patches, written for this one table: each class keeps its version and its date.
PATCHES = f"""
    {TABLE.format(name="patched")}; alter table patched add class_versions jsonb;
    create table patched_by_hand (like patched including all);
    select freshness.guard('patched', source_column => 'supplier_id', fields => '{FIELDS}', absent => 'keep',
                           log_changes => false);
    create function take_patch() returns trigger language plpgsql as $$
    declare
        own jsonb := jsonb_build_array(new.source_version, least(new.observed_at, new.source_as_of));
        price bigint;
        stock bigint;
    begin
        if new.observed_at > clock_timestamp() + interval '1 minute' then
            return null;
        elsif tg_op = 'INSERT' then
            new.class_versions := jsonb_strip_nulls(jsonb_build_object(
                'price', case when new.price_cents is not null then own end,
                'availability', case when new.available_units is not null then own end));
            return new;
        end if;
        price := old.class_versions -> 'price' -> 0;
        stock := old.class_versions -> 'availability' -> 0;
        if new.price_cents is not null and (price is null or new.source_version > price) then
            new.class_versions := new.class_versions || jsonb_build_object('price', own);
        else
            new.price_cents := old.price_cents;
        end if;
        if new.available_units is not null and (stock is null or new.source_version > stock) then
            new.class_versions := new.class_versions || jsonb_build_object('availability', own);
        else
            new.available_units := old.available_units;
        end if;
        if new.source_version > old.source_version then
            new.tombstoned := false;
        elsif old.tombstoned or new.class_versions = old.class_versions then
            return null;
        else
            new.source_version := old.source_version;
            new.source_as_of := old.source_as_of;
            new.observed_at := old.observed_at;
        end if;
        return new;
    end $$;
    create trigger take_patch before insert or update on patched_by_hand for each row execute function take_patch();
"""
ROWS = 300_000
TABLES = ("plain", "unlogged_guard", "logged_guard", "generic")


def rows(count: int, version: str, price: str) -> str:
    return f"""select 'supplier-' || g % 3 as supplier_id, 'sku-' || g as sku, {price} as price_cents,
               4 as available_units, {version} as source_version, now() - g * interval '1 us' as source_as_of,
               now() as observed_at from generate_series(1, {count}) g"""


def upsert(table: str, source: str) -> str:
    return f"insert into {table} as existing ({COLUMNS}) {source} {CONFLICT} {NEWER if table == 'plain' else ''}"


def reset(bench: Bench, filled: bool = True) -> None:
    """Puts every table back as it was before the feed."""
    bench.db.run("begin; set local freshness.repair = 'benchmark'")
    bench.db.run(f"truncate {', '.join(TABLES)}, generic_log, freshness.log_block, freshness.recent_write")
    for table in TABLES if filled else ():
        bench.db.run(f"insert into {table} ({COLUMNS}) select * from stored")
    bench.db.run("commit")
    bench.db.run("checkpoint")


def bulk(bench: Bench) -> None:
    cases: dict[str, Work] = {table: upsert(table, "select * from feed") for table in TABLES}
    best = bench.times(cases, rounds=3, before=partial(reset, bench))
    bench.report("bulk upsert, log off, over hand-written", best["unlogged_guard"] / best["plain"], at_most=1.2)
    bench.report("generic PL/pgSQL guard and log over ours, log on", best["generic"] / best["logged_guard"], at_least=2)
    best = bench.times({name: cases[name] for name in TABLES[:2]}, rounds=3, before=partial(reset, bench, False))
    bench.report("bulk upsert of new keys, log off, over hand-written", best["unlogged_guard"] / best["plain"])


def patches(bench: Bench) -> None:
    """Each message brings the price alone. By hand, a null stands for a column that was not sent."""
    bench.db.run(PATCHES)
    tables, columns = ("patched", "patched_by_hand", "plain"), COLUMNS.replace("available_units, ", "")

    def fill() -> None:
        bench.db.run(f"begin; set local freshness.repair = 'benchmark'; truncate {', '.join(tables)}; commit")
        for table in tables:
            bench.db.run(f"insert into {table} ({COLUMNS}) select * from stored")
        bench.db.run("checkpoint")

    conflict = {"patched": CONFLICT.replace("available_units = excluded.available_units,", ""), tables[1]: CONFLICT}
    conflict["plain"] = f"{conflict['patched']} {NEWER}"
    cases: dict[str, Work] = {
        table: f"insert into {table} as existing ({columns}) select {columns} from feed {conflict[table]}"
        for table in tables
    }
    best = bench.times(cases, rounds=3, before=fill)
    bench.report("patches by a PL/pgSQL trigger over ours", best["patched_by_hand"] / best["patched"], at_least=2)
    bench.report("the same trigger over the upsert with no trigger", best["patched_by_hand"] / best["plain"])


def ingest(bench: Bench) -> None:
    bench.db.run("""create table batches as select jsonb_agg(to_jsonb(f) - 'n') as batch
                    from (select *, (row_number() over () - 1) / 1000 as n from feed) f group by n""")
    populate = upsert("generic", f"select {COLUMNS} from jsonb_populate_recordset(null::generic, b)")
    loop = "do $$ declare b jsonb; begin for b in select batch from batches loop {}; end loop; end $$"
    cases: dict[str, Work] = {
        "ingest": loop.format("perform from freshness.ingest('logged_guard', b)"),
        "jsonb_populate_recordset": loop.format(populate),
    }
    best = bench.times(cases, rounds=3, before=partial(reset, bench))
    bench.report(
        "generic triggers over ingest, 1,000-row batches", best["jsonb_populate_recordset"] / best["ingest"], at_least=2
    )


def single(bench: Bench) -> None:
    count = bench.rows(ROWS)
    reset(bench)
    bench.db.run("create sequence versions start 10 cache 100")
    values = "values ('supplier-' || :g::int % 3, 'sku-' || :g::int, :g::int, 4, nextval('versions'), now(), now())"
    for mode in "simple", "prepared":
        best = dict.fromkeys(TABLES[:2], 0.0)
        for table in TABLES[:2] * 5:
            script = f"\\set g random(1, {count})\n{upsert(table, values)};"
            options = "-n", "-c8", "-j1", "-T2", "-M", mode, "-f", "-", bench.db.dsn
            printed = bench.db.cluster.tool("pgbench", *options, stdin=script)
            best[table] = max(best[table], float(re.findall(r"tps = ([\d.]+)", printed)[0]))
        print(f"   transactions a second: {best}")
        bench.report(
            f"single-row upserts, 8 clients, {mode}, share of unguarded",
            best["unlogged_guard"] / best["plain"],
            at_least=0.85,
        )


def snapshots(bench: Bench) -> None:
    best: list[float] = []
    for count in bench.rows(500_000), bench.rows(5_000_000):
        reset(bench, filled=False)
        bench.db.run(f"drop table if exists staging; create table staging as {rows(count, '1', '100')}")
        bench.db.run("alter table staging drop supplier_id, drop source_as_of, drop observed_at")
        promote = "select * from freshness.promote_snapshot('logged_guard', 'staging', now(), 'a')"
        bench.db.run(promote)
        bench.db.run("update staging set source_version = 2, price_cents = 101 where sku like '%7'")
        bench.db.run("delete from staging where sku like '%00'")
        best += bench.times({f"snapshot of {count:,} rows": f"begin; {promote}; rollback"}, 2, "vacuum").values()
    bench.report("snapshot of ten times the rows", best[1] / best[0], at_most=12)


def run(bench: Bench) -> None:
    count = bench.rows(ROWS)
    bench.db.run(GENERIC)
    for table in TABLES[:3]:
        bench.db.run(TABLE.format(name=table))
    for table, log in ("unlogged_guard", False), ("logged_guard", True):
        bench.db.run(
            "select freshness.guard(%s, source_column => 'supplier_id', fields => %s, log_changes => %s)",
            table,
            FIELDS,
            log,
        )
    # One message in five is late; the others change the price.
    bench.db.run(f"create table stored as {rows(count, '5', '100')}")
    bench.db.run(f"create table feed as {rows(count, 'case when g % 5 = 0 then 4 else 6 end', '101 + g % 50')}")
    bench.db.run("vacuum analyze")
    for part in bulk, patches, ingest, single, snapshots:
        if bench.wants(part.__name__):
            part(bench)
