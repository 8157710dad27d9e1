"""What the change log costs in WAL and on disk, and how quickly it is searched."""

from benches.guard import FIELDS, TABLE, rows, upsert
from benches.harness import Bench

SIZE = """select sum(pg_total_relation_size(oid)) from pg_class
          where relnamespace = 'freshness'::regnamespace and relkind = 'r'"""
SETTLE = """do $$ begin
                while exists (select from freshness_internal.take_counts(50000)) loop commit; end loop;
            end $$"""
KEYS = 100_000


def wal(bench: Bench, sql: str) -> int:
    start = bench.db.value("select pg_current_wal_insert_lsn()")
    bench.db.run(sql)
    return int(bench.db.value("select pg_current_wal_insert_lsn() - %s::pg_lsn", start))


def one_by_one(table: str, writes: int, first: int) -> str:
    """Upserts of scattered keys, each in its own transaction and each changing both classes."""
    values = f"""values ('supplier-' || g % 3, 'sku-' || g, 10000 + n, n % 1000 + 5, {first} + n,
                         clock_timestamp() - interval '2 s', clock_timestamp())"""
    return f"""do $$ declare g int; begin for n in 1..{writes} loop
                   g := 1 + (n::bigint + {first}) * 7919 % {writes // 2}; {upsert(table, values)}; commit;
               end loop; end $$"""


def singles(bench: Bench) -> None:
    """No checkpoint falls in the run, so these are the bytes of WAL without images of whole pages."""
    db, writes = bench.db, bench.rows(100_000)
    db.run("set synchronous_commit = off")
    for table in "plain", "logged":
        db.run(upsert(table, rows(writes // 2, "1", "100")))
    bare = wal(bench, one_by_one("plain", writes, 10)) / writes
    db.run(SETTLE)
    before = db.value(SIZE)
    guarded = wal(bench, one_by_one("logged", writes, 10)) / writes
    recent = float(db.value(SIZE) - before) / writes
    upkeep = (wal(bench, SETTLE) + wal(bench, "vacuum freshness.recent_write, freshness.log_block")) / writes
    db.run("reindex table freshness.recent_write")
    print(f"   bytes of WAL a write: {bare:.0f} bare, {guarded:.0f} guarded, {upkeep:.0f} more in upkeep and vacuum")
    bench.report("WAL of a one-row upsert of two classes, over bare", guarded / bare, at_most=2.5)
    bench.report("the same with its later packing and vacuum", (guarded + upkeep) / bare)
    bench.report("bytes a write, until maintain packs it", recent)
    bench.report("bytes a change, once packed", float(db.value(SIZE) - before) / writes / 2, at_most=100)


def searches(bench: Bench) -> None:
    db, keys = bench.db, bench.rows(KEYS)
    db.run("begin; set local freshness.repair = 'benchmark'; truncate logged; commit")
    db.run("truncate freshness.log_block, freshness.recent_write")
    db.run(upsert("logged", rows(keys, "1", "100")))
    before, written = db.value(SIZE), 0
    for version in range(2, 52):
        written += wal(bench, upsert("logged", rows(keys, str(version), f"10000 + {version}")))
        db.run("vacuum logged")
    print(f"   {50 * keys:,} changes of one class; {written / 50 / keys:.0f} bytes of WAL each, with the table's own")
    bench.report("bytes a change in bulk, with its indexes", float(db.value(SIZE) - before) / 50 / keys, at_most=100)

    log = "select * from freshness.change_log where target = 'logged'::regclass"
    key = """'{"supplier_id": "supplier-1", "sku": "sku-1"}'"""
    cases = {
        "one key's entries": f"{log} and key = {key}",
        "one key's history": f"select * from freshness.row_history('logged', {key})",
        "the latest ten": f"{log} order by observed_at desc limit 10",
    }
    db.run("""create role tenant; grant select on logged to tenant; alter table logged enable row level security;
              create policy own on logged using (supplier_id = 'supplier-1')""")
    cases |= {f"{name}, under row-level security": f"set role tenant; {sql}; reset role" for name, sql in cases.items()}
    cases["erasing one row"] = """begin; set local freshness.repair = 'benchmark';
                                  delete from logged where (supplier_id, sku) = ('supplier-1', 'sku-1'); rollback"""
    bench.report("the slowest of these, in ms", 1000 * max(bench.times(cases).values()), at_most=50)
    bench.times({"counting every entry": "select count(*) from freshness.change_log"}, rounds=1)
    bench.times({"pruning every entry": "select freshness_internal.prune_changes('infinity', 2000000000)"}, rounds=1)


def local_edits(bench: Bench) -> None:
    """An edit of a local column is noted for later row policies, unless the column holds a time."""
    db, count = bench.db, bench.rows(20_000)
    db.run(f"{TABLE.format(name='edited')}; alter table edited add views bigint, add saved_at timestamptz")
    db.run("select freshness.guard('edited', local => '{views, saved_at}'); set synchronous_commit = off")
    db.run(upsert("edited", rows(count, "1", "100")))
    edits = {"noted": "views = coalesce(views, 0) + 1", "not noted": "saved_at = clock_timestamp()"}
    shapes = {
        "in bulk": "update edited set {}",
        "row by row": f"""do $$ begin for g in 1..{count} loop
            update edited set {{}} where (supplier_id, sku) = ('supplier-' || g % 3, 'sku-' || g); commit;
            end loop; end $$""",
    }
    for shape, sql in shapes.items():
        best = bench.times({name: sql.format(edit) for name, edit in edits.items()}, before="vacuum edited")
        bench.report(f"local edits {shape}, noted over not noted", best["noted"] / best["not noted"])


def run(bench: Bench) -> None:
    bench.db.run(f"{TABLE.format(name='plain')}; {TABLE.format(name='logged')}")
    bench.db.run("select freshness.guard('logged', source_column => 'supplier_id', fields => %s)", FIELDS)
    for part in singles, searches, local_edits:
        if bench.wants(part.__name__):
            part(bench)
