"""Dropping and renaming guarded tables, and removing the extension."""

from tests.production.calls import answers, calls, errors
from tests.production.site import AT, carry_on, contents, ingest, offer, relations

OFFERS_GUARD = "select guard_id from freshness.guards where target = 'offer'::regclass"
USERS_TRIGGERS = """select tgname from pg_trigger join pg_class c on c.oid = tgrelid
                    where not tgisinternal and relnamespace <> 'freshness'::regnamespace"""


def records_of(db, guard):
    """The tables that hold anything of one guard."""
    tables = db.column("""select c.oid::regclass::text from pg_class c join pg_attribute a on a.attrelid = c.oid
                          where relnamespace = 'freshness'::regnamespace and relkind = 'r' and attname = 'guard_id'""")
    return [table for table in tables if db.rows(f"select from {table} where guard_id = %s", guard)]


def users_rows(db):
    return {table: rows for table, rows in contents(db).items() if not table.startswith("freshness.")}


def test_a_renamed_table_keeps_its_guard_and_its_old_name_inherits_nothing(site):
    site.run('alter table offer rename to moved; alter table moved set schema "Far away"')
    site.run('create table offer (like "Far away".moved including all)')
    site.run("""select freshness.guard('offer', source_column => 'supplier', fields => '{"price": ["price"]}')""")
    assert records_of(site, site.value(OFFERS_GUARD)) == ["freshness.guard_claim"]
    assert ingest(site, offer("sku-9", 1)) == ["inserted"]
    assert ingest(site, offer("sku-9", 1), table='"Far away".moved') == ["stale"]
    site.run('drop table offer; alter table "Far away".moved set schema public; alter table moved rename to offer')
    carry_on(site)


def test_a_dropped_table_breaks_nothing_and_maintain_forgets_it(site):
    guard, table = site.value(OFFERS_GUARD), site.value("select 'offer'::regclass::oid::text")
    site.run("drop table offer cascade")
    views = [call for call in calls(site) if not call.is_function]
    assert errors(answers(site, [call for call in calls(site) if call in views or call.name == "report"])) == {}
    assert [view.name for view in views if any(row.startswith(f"({table},") for row in site.column(view.sql))] == []
    assert site.rows("select * from freshness.check_guards()") == []
    site.run("insert into reservation values ('acme', 'sku-1')")
    assert records_of(site, guard) != []
    assert site.rows("select * from freshness.maintain(%s) where problem is not null", AT) == []
    assert records_of(site, guard) == []


def test_unguard_leaves_ordinary_tables_and_no_records(site):
    before, guard = users_rows(site), site.value(OFFERS_GUARD)
    site.run("select freshness.unguard('reservation'), freshness.unguard(target) from freshness.guards")
    assert users_rows(site) == before
    assert records_of(site, guard) == []
    assert site.rows(USERS_TRIGGERS) == []
    assert site.run("delete from offer") == len(before["public.offer"])


def test_drop_extension_names_what_depends_on_it_and_leaves_tables_whole(site):
    before = users_rows(site)
    in_the_way = site.fails("2BP01", "drop extension pg_freshness").message_detail
    assert "on table offer" in in_the_way
    assert "column hazard_summary of table summary" in in_the_way

    # CASCADE would drop the columns of the extension's types, so the procedure turns them into text first.
    types = site.column("select attname from pg_attribute where attrelid = 'summary'::regclass and attnum > 1")
    site.run(f"alter table summary {', '.join(f'alter {name} type text' for name in types)}")
    site.run("drop extension pg_freshness cascade")
    assert users_rows(site) == before
    assert relations(site, "rvS", ["freshness"]) == []
    assert site.rows(USERS_TRIGGERS) == []
    assert site.run("update offer set source_version = 0") == len(before["public.offer"])

    # This connection still has the library loaded, and whatever it had cached.
    site.run("create extension pg_freshness")
    site.run(
        f"alter table summary {', '.join(f'alter {n} type freshness.{n} using {n}::freshness.{n}' for n in types)}"
    )
    assert users_rows(site)["public.summary"] == before["public.summary"]
    site.run("""select freshness.guard('offer', fields => '{"price": ["price"]}')""")
    assert ingest(site, offer("sku-9", 1)) == ["inserted"]
    assert site.value("select freshness.evaluate(now(), 'descriptive', 'fleet')") == "serve"
