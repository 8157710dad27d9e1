"""The SQL is written by hand, and a declaration that does not match its Rust function would misread memory."""

import os
import re
from pathlib import Path

import pytest

from tests.signatures import signatures

DECLARATIONS = """
    select p.oid::regprocedure::text, prosrc, proisstrict, prokind = 'w', proretset, prorettype,
           proargtypes::oid[], coalesce(proargnames[:pronargs], '{}')
    from pg_proc p where probin = '$libdir/pg_freshness'
"""
# Whether a value of the declared type is what Rust takes it for.
FITS = """
    select case rust when 'any' then true when 'anyenum' then typtype = 'e'
                     when 'record' then typtype = 'c' or typname = 'record'
                     when 'oid' then typname in ('oid', 'regclass', 'regrole')
                     when 'text' then typname in ('text', 'varchar')
                     else t.oid = to_regtype(rust) end
    from pg_type t, lower(%s) rust where t.oid = %s
"""
# pgrx's own argument types, which answer a NULL with a panic.
NEVER_NULL = re.compile(r"bool|[if]\d+|Oid|&.*|(Range|Period|Vec|Array)\b.*")
# pgrx's own types that lose an error's SQLSTATE, or take no notice of the database's encoding.
UNFIT = re.compile(r"^Result<|^(\w*Result<|Option<)*(&('\w+)?str|String)\b")


@pytest.fixture(scope="module")
def rust():
    return signatures(Path(os.environ["EXTENSION_DIR"]) / "pg_freshness.so")


def mismatches(db, rust):
    db.run("set search_path = freshness, freshness_internal")
    for declared, symbol, strict, is_window, is_set, result, types, names in db.rows(DECLARATIONS):
        if not (function := rust.get(symbol)):
            yield declared, "symbol"
            continue
        given = [(name, kind) for name, kind in function.arguments if kind.sql]
        sources = " ".join(kind.source for _, kind in function.arguments)
        # A window function fetches its arguments itself, and checks their types as it does.
        window = re.search(r"\bWindowCall<", sources)
        checks = {
            "window": is_window == bool(window),
            "count": window or len(given) == len(types),
            "set": is_set == function.result.sql.startswith("setof "),
            "result": db.value(FITS, function.result.sql.removeprefix("setof "), result),
            "Rust result": not UNFIT.match(function.result.source),
        }
        for place, ((name, kind), type_oid) in enumerate(zip(given, types, strict=False)):
            checks[f"type of {name}"] = db.value(FITS, kind.sql, type_oid) and not UNFIT.match(kind.source)
            checks[f"place of {name}"] = name not in names or names.index(name) == place
            checks[f"null {name}"] = strict or not NEVER_NULL.fullmatch(kind.source)
        yield from ((declared, check) for check, passed in checks.items() if not passed)


def test_every_declaration_matches_its_rust_function(shared_db, rust):
    assert list(mismatches(shared_db, rust)) == []


def test_every_rust_function_is_declared(shared_db, rust):
    assert {symbol for _, symbol, *_ in shared_db.rows(DECLARATIONS)} == set(rust)


@pytest.mark.parametrize(
    "declaration, symbol, found",
    [
        ("(rate float8, age interval) returns float8 strict", "p_changed_wrapper", []),
        ("(rate float8, age interval) returns float8", "p_changed_wrapper", ["null rate"]),
        ("(rate float8, age text) returns float8 strict", "p_changed_wrapper", ["type of age"]),
        ("(rate float8) returns float8 strict", "p_changed_wrapper", ["count"]),
        ("(rate float8, age interval) returns text strict", "p_changed_wrapper", ["result"]),
        ("(rate float8, age interval) returns setof float8 strict", "p_changed_wrapper", ["set"]),
        ("(rate float8, age interval) returns float8 strict window", "p_changed_wrapper", ["window"]),
        ("(float8, rate float8) returns interval strict", "budget_for_wrapper", ["place of rate"]),
        ("(freshness.profile) returns bigint strict", "polls_wrapper", ["type of summary"]),
        ("() returns bigint", "freshness_polls", ["symbol"]),
    ],
)
def test_a_wrong_declaration_is_found(db, rust, declaration, symbol, found):
    db.run(f"create function wrong{declaration} language c as '$libdir/pg_freshness', '{symbol}'")
    assert [check for _, check in mismatches(db, rust)] == found
