"""A plausible call of every function and view, made from the catalog so that a new one cannot be left out."""

from dataclasses import dataclass

import psycopg

from tests.production.site import AT

ROW = '{"supplier": "acme", "sku": "sku-1", "price": 7, "units": 1, "source_version": 8}'
KEY = '{"supplier": "acme", "sku": "sku-1"}'
EARLIER = "2026-03-01 23:00+00"
BY_NAME = {
    **dict.fromkeys(["at", "until"], AT),
    **dict.fromkeys(["source", "name", "stream"], "acme"),
    **dict.fromkeys(["target", "offers"], "public.offer"),
    **dict.fromkeys(["tolerance", "target_freshness", "fraction", "p_wrong"], "0.1"),
    **dict.fromkeys(["rate", "refresh_rate"], "0.001"),
    "alarm": "maintenance",
    "decision": "listing",
    "duty": "policy",
    "field_class": "price",
    "harm": "rise",
    "keep": "50 days",
    "key": "sku-1",
    "log": "audits",
    "results": '[{"ticket": 1, "status": 304}]',
    "role": "pg_monitor",
    "rows": ROW,
    "staging": "public.staging",
    "status": "304",
    "time_zone": "Europe/Oslo",
}
BY_TYPE = {
    **dict.fromkeys(["int4", "int8", "float8", "anyelement", "anycompatible"], "1"),
    **dict.fromkeys(["_text", "_name"], "{sku-1}"),
    **dict.fromkeys(["_int8", "_float8"], "{1,2,3}"),
    **dict.fromkeys(["jsonb", "_jsonb", "_drift_summary"], "{}"),
    "_time": "{06:00}",
    "_timestamptz": f'{{"{EARLIER}"}}',
    "bool": "true",
    "finding": "drift",
    "interval": "1 hour",
    "regclass": "public.offer",
    "text": "acme",
    "varchar": "acme",
    "timestamptz": EARLIER,
    "tstzrange": "[2026-12-24,2026-12-27)",
}
# Where plausible arguments do not follow from names and types.
SPECIAL = {
    "complete_requests": f"'{{1}}', '{{304}}', at => '{AT}'",
    "drop_endpoint": "'public.mirror', 'hooli'",
    "forecast": f"'public.offer', '{{100, 200}}', 'acme', at => '{AT}'",
    "guard": """'public.offer', source_column => 'supplier', fields => '{"price": ["price", "units"]}'""",
    "guard_commitment": "'public.reservation', 'public.offer', 'price', 'quote'",
    "ingest_table": "'public.offer', 'public.single'",
    "promote_snapshot": f"'public.offer', 'public.staging', '{EARLIER}', 'globex', at => '{AT}'",
    "request_refresh": f"""'public.mirror', '{{"id": 1}}', '{AT}'""",
    "row_history": f"'public.offer', '{KEY}'",
    "set_endpoint": f"'public.offer', 'globex', 'https://api.example/{{sku}}', at => '{AT}'",
    "set_harm": "'public.offer', 'units', 'listing', 'fall'",
    "set_field_class": "'acme', '1 hour'",
    "set_watermark": f"'public.offer', '{EARLIER}', 'acme', at => '{AT}'",
}
NEEDS_CITUS = {"prepare_citus"}
FUNCTIONS = """
    select p.oid, p.oid::regprocedure::text, proname, prokind, provolatile = 'v',
           obj_description(p.oid, 'pg_proc') like 'internal:%', pronargs - pronargdefaults,
           array(select array[coalesce(proargnames[n], ''), typnamespace::regnamespace::text, typname, typtype::text]
                 from unnest(proargtypes) with ordinality a (type, n) join pg_type t on t.oid = a.type order by n)
    from pg_proc p
    where pronamespace in ('freshness'::regnamespace, to_regnamespace('freshness_internal'))
      and prorettype <> 'trigger'::regtype
      and not proargtypes::oid[] && '{internal,cstring}'::regtype[]::oid[]
    order by 2
"""
VIEWS = """select oid, oid::regclass::text, relname, obj_description(oid, 'pg_class') like 'internal:%' from pg_class
           where relnamespace in ('freshness'::regnamespace, to_regnamespace('freshness_internal'))
             and relkind in ('r', 'v') order by 2"""


@dataclass(frozen=True)
class Call:
    oid: int
    signature: str
    name: str
    sql: str
    internal: bool
    writes: bool = False
    is_function: bool = True


def argument(name, schema, type_name, kind):
    """Spelt without an operator or an unqualified name, so that it means the same under any search_path."""
    if type_name == "record":
        return "o"
    if schema == "freshness" and kind == "b" and not type_name.startswith("_"):
        return f"s.{type_name}"
    if name in ("guard_id", "id"):
        return "(select pg_catalog.max(g.guard_id) from freshness.guards g)"
    value = BY_NAME.get(name) if (name, type_name) not in [("key", "jsonb"), ("name", "int8")] else None
    value = value or BY_TYPE.get(type_name)
    spelt = "int4" if type_name.startswith("any") else type_name
    return f"""{f"'{value}'" if value else "null"}::{schema}.{spelt}"""


def calls(db, internal=False):
    """Each query returns text, and reads only the tables `single` and `summary` for its arguments."""
    found = []
    for oid, signature, name, kind, writes, is_internal, required, arguments in db.rows(FUNCTIONS):
        given = [argument(*one) for one in arguments[:required]]
        given += [f"at => {argument(*one)}" for one in arguments[required:] if one[0] == "at"]
        call = f"{signature.split('(')[0]}({SPECIAL.get(name) or ', '.join(given)}){' over ()' * (kind == 'w')}"
        sql = f"select ({call})::pg_catalog.text from public.single o, public.summary s"
        found.append(Call(oid, signature, name, sql, is_internal, writes))
    for oid, signature, name, is_internal in db.rows(VIEWS):
        found.append(
            Call(oid, signature, name, f"select v::pg_catalog.text from {signature} v", is_internal, False, False)
        )
    if not db.value("select pg_catalog.to_regclass('public.mirror')"):  # the sample of 0.1.0 has no endpoint
        found = [call for call in found if "public.mirror" not in call.sql]
    return [call for call in found if internal or not (call.internal or call.name in NEEDS_CITUS)]


def attempt(db, call):
    """The call's sorted rows, or its error. Whatever it wrote is rolled back."""
    try:
        with db.connection.transaction(force_rollback=True):
            return sorted(db.column(call.sql), key=str)
    except psycopg.Error as error:
        return error


def answers(db, some_calls):
    """What each call gives, as far as that is repeatable: views read the clock, and writers may draw at random."""
    found = {}
    for call in some_calls:
        rows = attempt(db, call)
        if isinstance(rows, psycopg.Error):
            found[call.signature] = f"{rows.sqlstate}: {rows}"
        else:
            found[call.signature] = rows if call.is_function and not call.writes else len(rows)
    return found


def errors(answered):
    return {signature: answer for signature, answer in answered.items() if isinstance(answer, str)}
