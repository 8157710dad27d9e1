"""What a role may do with no grant, and with each duty. Every test covers every function and view."""

import re
from contextlib import closing

import psycopg
import pytest

from tests.production.calls import answers, attempt, calls, errors
from tests.production.site import DUTIES, contents, ingest, offer, relations

# Keys and sources of the site that no call is given as an argument.
PRIVATE = re.compile(r"sku-[2-9]|globex")
READING = {"at_risk", "forecast", "request_refresh", "row_history"}
ON_THE_TABLE = READING | {"confirm", "ingest", "ingest_table", "promote_snapshot", "set_watermark"}
FOR_OWNERS = {
    "guard",
    "guard_commitment",
    "learn",
    "purge_tombstones",
    "unguard",
    "set_harm",
    "set_endpoint",
    "drop_endpoint",
}
FOR_SUPERUSERS = {"grant_duty", "revoke_duty"}
# These go by the caller's right to an older function, so that a duty granted under 0.1.0 covers them.
FOR_WORKERS = {"claim_requests", "complete_request", "complete_requests", "next_request_in"}
AUDITS = {"audit_sample", "record_audit"}


@pytest.fixture
def plain(site):
    """A role that can read only the two tables that calls take their arguments from."""
    plain = site.connect("plain")
    site.run("grant select on single, summary to plain")
    return plain


def refused(db):
    """The names of the public functions and views that fail, as they must, for want of a privilege."""
    failed = errors(answers(db, calls(db)))
    assert {name: error for name, error in failed.items() if not error.startswith("42501")} == {}
    return {call.name for call in calls(db) if call.signature in failed}


def granted_by(db, *duties):
    sql = "select split_part(object, '.', 2) from freshness.duty_object where duty = any (%s)"
    granted = set(db.column(sql, list(duties))) & {call.name for call in calls(db)}
    return granted | FOR_WORKERS if "queue" in duties else granted


def test_anyone_may_use_all_that_takes_no_duty_and_no_table(site, plain):
    assert refused(plain) == granted_by(site, *DUTIES) | ON_THE_TABLE | FOR_OWNERS | FOR_SUPERUSERS


@pytest.mark.parametrize("duty", DUTIES)
def test_a_duty_opens_its_own_objects_and_no_others(site, plain, duty):
    before = refused(plain)
    site.run("select freshness.grant_duty(%s, 'plain')", duty)
    assert before - refused(plain) - {"request_refresh"} == granted_by(site, duty) - AUDITS
    site.run("grant select on offer, mirror to plain")
    assert before - refused(plain) == granted_by(site, duty) | READING
    site.run("revoke select on offer, mirror from plain")
    site.run("select freshness.revoke_duty(%s, 'plain')", duty)
    assert refused(plain) == before


def test_writing_takes_table_privileges_and_guarding_takes_ownership(site, plain):
    site.run("grant all on offer, mirror, reservation, staging to plain")
    assert refused(plain) & (ON_THE_TABLE | FOR_OWNERS) == FOR_OWNERS
    plain.run("set freshness.repair = 'not mine'")
    plain.fails("42501", "update offer set source_version = 0")
    plain.run("reset freshness.repair")
    site.run(";".join(f"alter table {name} owner to plain" for name in ("offer", "reservation", "mirror")))
    assert refused(plain) & FOR_OWNERS == {"set_endpoint"}
    site.run("select freshness.grant_duty('queue', 'plain')")
    assert refused(plain) & FOR_OWNERS == set()


def test_revoking_one_duty_leaves_another_whole(site, plain):
    site.run("select freshness.grant_duty('monitor', 'plain')")
    before = refused(plain)
    site.run("select freshness.grant_duty('queue', 'plain')")
    site.run("select freshness.revoke_duty('Queue', 'plain')")
    assert refused(plain) == before
    assert plain.rows("select duty, role::text from freshness.duties") == [("monitor", "plain")]


def test_a_wrong_duty_or_role_is_refused(db):
    assert "monitor, policy, queue" in db.fails("22023", "select freshness.grant_duty('x', 'postgres')").message_hint
    db.fails("42704", "select freshness.revoke_duty('queue', null)")


def test_no_call_lets_a_plain_role_read_or_write_the_sites_data(site, plain):
    """Internal functions too, and committed."""
    before = contents(site)
    for call in calls(site, internal=True):
        try:
            said = str(plain.rows(call.sql))
        except psycopg.Error as error:
            assert error.sqlstate != "XX000", f"{call.sql}: {error}"
            said = f"{error} {error.diag.message_detail}"
        assert not PRIVATE.search(said), call.sql
    assert contents(site) == before


def test_no_duty_can_write_a_table_directly_or_run_an_internal_definer(site, plain):
    site.run("select freshness.grant_duty(duty, 'plain') from unnest(%s::text[]) duty", list(DUTIES))
    may = "select has_table_privilege(%s, 'insert, update, delete, truncate, references, trigger')"
    assert [name for name in relations(site, "rv", ["freshness"]) if plain.value(may, name)] == []
    may = "select has_sequence_privilege(%s, 'usage, update')"
    assert [name for name in relations(site, "S", ["freshness"]) if plain.value(may, name)] == []
    assert not plain.value("select has_schema_privilege('freshness', 'create')")
    definers = """select proname from pg_proc where pronamespace = 'freshness'::regnamespace and prosecdef
                  and has_function_privilege(%s, oid, 'execute') and obj_description(oid, 'pg_proc') like %s"""
    assert site.column(definers, "plain", "internal:%") == []
    assert site.column(definers, "public", "%") == ["check_guards"]


def test_rejections_reach_a_plain_writer_as_they_reach_the_owner(site, plain):
    site.run("grant select, insert, update, delete, truncate on offer, reservation, staging to plain")
    ahead = offer("sku-3", 9, observed_at="2100-01-01")
    assert ingest(plain, offer("sku-1", 2), offer("sku-2", 6, source_as_of="2026-01-01"), ahead, offer("sku-9", 3)) == [
        *("stale", "conflict", "future", "stale")
    ]
    assert plain.value("select count(*) from freshness.rejected_writes") == 3
    assert plain.rows("select * from freshness.promote_snapshot('offer', 'staging', '2026-01-01', 'globex')")[0][0] == (
        "refused"
    )
    for sql in (
        "update offer set price = 0",
        "truncate offer cascade",
        "insert into reservation values ('acme', 'sku-1')",
    ):
        with pytest.raises(psycopg.Error) as owners:
            site.run(sql)
        assert plain.fails(owners.value.sqlstate, sql).message_primary == owners.value.diag.message_primary


# Wherever a table's owner can put code. The planner itself calls an immutable function whose arguments are constants.
OWNERS_CODE = """
    create function public.witness(integer) returns boolean immutable language plpgsql as $$
    begin
      raise notice 'ran as %', current_user;
      return true;
    end $$;
    create domain public.checked as text check (public.witness(length(value)));
    alter table offer alter note type public.checked, alter units set default public.witness(1)::int,
                      add check (public.witness(1)), enable row level security, force row level security;
    create index on offer (price) where public.witness(1);
    create policy everyone on offer using (public.witness(1));
    select freshness.unguard('offer');
    select freshness.guard('offer', source_column => 'supplier',
                           fields => '{"price": ["price"], "availability": ["units"]}');
"""


def test_a_table_owners_code_never_runs_with_the_extensions_rights(site, plain):
    site.run("grant create on schema public to plain; grant all on staging to plain")
    site.run("alter table offer owner to plain; alter table reservation owner to plain")
    site.run("select freshness.grant_duty(duty, 'plain') from unnest(%s::text[]) duty", list(DUTIES))
    plain.run(OWNERS_CODE)
    ran_as = {}
    for call in calls(site):
        # PostgreSQL keeps what it has folded, so each call gets a new connection.
        if call.writes or "regclass" in call.signature or call.name in ("check_guards", "report", "alarms"):
            with closing(site.connect("plain")) as fresh:
                attempt(fresh, call)
                ran_as |= {notice: call.name for notice in fresh.notices if notice.startswith("ran as")}
    assert ran_as.keys() == {"ran as plain"}, ran_as


def test_a_callers_cast_runs_with_its_own_rights(site, plain):
    site.run("select freshness.grant_duty('monitor', 'plain')")
    plain.run("""
        create type pg_temp.own as (number integer);
        create function pg_temp.witness(pg_temp.own) returns freshness_internal.known_feed language plpgsql as $$
          begin raise exception 'ran as %', current_user; end $$;
        create cast (pg_temp.own as freshness_internal.known_feed) with function pg_temp.witness as implicit""")
    for call in "watched_health(row(1)::pg_temp.own, now())", "watched_hours(row(1)::pg_temp.own, now(), '1 day')":
        assert plain.fails("P0001", f"select freshness_internal.{call}").message_primary == "ran as plain"


# Shadows each of PostgreSQL's functions, operators and common types, and each table, with one that fails or is empty.
SHADOWS = """
    create schema shadow;
    set check_function_bodies = off;
    do $$
    declare
      one record;
    begin
      for one in select proname, oidvectortypes(proargtypes) as arguments, prorettype::regtype as result from pg_proc
                 where pronamespace = 'pg_catalog'::regnamespace loop
        begin
          execute format('create function shadow.%I(%s) returns %s language plpgsql as %L',
                         one.proname, one.arguments, one.result, 'begin raise ''diverted''; end');
        exception when feature_not_supported or invalid_function_definition then null;
        end;
      end loop;
      for one in select oprname, oprleft::regtype, oprright::regtype, proname
                 from pg_operator join pg_proc p on p.oid = oprcode
                 where oprnamespace = 'pg_catalog'::regnamespace and oprkind = 'b' loop
        begin
          execute format('create operator shadow.%s (leftarg = %s, rightarg = %s, function = shadow.%I)',
                         one.oprname, one.oprleft, one.oprright, one.proname);
        exception when undefined_function then null;
        end;
      end loop;
      for one in select relname from pg_class where relkind in ('r', 'v')
                 and relnamespace::regnamespace::text in ('pg_catalog', 'freshness', 'public') group by 1 loop
        execute format('create table pg_temp.%I ()', one.relname);
      end loop;
    end
    $$;
    select format('create domain pg_temp.%I as pg_catalog.point', name)
    from unnest('{text,jsonb,json,name,oid,regclass,regproc,int2,int4,int8,float8,bool,timestamptz,interval}'
                ::text[]) name
"""


def test_nothing_is_diverted_by_search_path_or_a_temporary_table(site):
    every = calls(site)
    # A new connection has cached nothing.
    shadowed = site.connect()
    script, domains = SHADOWS.rsplit(";", 1)
    shadowed.run(script)
    shadowed.run(";".join(shadowed.column(domains)))
    shadowed.run("set search_path = shadow, pg_temp, pg_catalog, public")
    assert "diverted" in str(shadowed.fails("P0001", "select 1 = 1").message_primary)
    site.run("set search_path = ''")
    expected = answers(site, every)
    assert answers(shadowed, every) == expected
    assert errors(expected) == {}
    writes = [
        "insert into public.offer values ('acme', 'sku-9', 1, 1, null, 60, null, '2026-03-02')",
        "update public.offer set price = 1, source_version = 70, observed_at = '2026-03-02'",
        "delete from public.offer",
    ]
    assert [shadowed.run(sql) for sql in writes][:2] == [1, 7]
    assert site.value("select count(*) from public.offer where not tombstoned") == 0
    shadowed.fails("23R01", "insert into public.reservation values ('acme', 'sku-1')")


@pytest.mark.parametrize("schema", ["authorization plain", "; grant create on schema freshness to public"])
def test_a_schema_that_others_control_is_refused(empty_db, schema):
    empty_db.connect("plain")
    empty_db.run(f"create schema freshness {schema}")
    empty_db.fails("42501", "create extension pg_freshness")
