"""No argument makes a function crash, hang or raise an internal error.

Every function in the catalog is called with sane arguments, which must work, and then with nonsense in one argument at
a time, so that the others get the call past its checks. A new argument needs a sane value in nonsense.py.
"""

from dataclasses import dataclass

import psycopg
import pytest

from tests.nonsense import AFTERWARDS, JSONS, MEMBERS, NEED_CITUS, NONSENSE, OPTIONAL_MEMBERS, SANE, SCENE, quoted

# SQL cannot pass a value of type internal: such functions are reached through their aggregates.
FUNCTIONS = """
    select pronamespace::regnamespace::text, proname, prokind, provolatile = 'v', prorettype = 'trigger'::regtype,
           array(select array[coalesce(nullif(proargnames[n], ''), n::text), format_type(proargtypes[n - 1], null),
                              pg_get_function_arg_default(p.oid, n)]
                 from generate_series(1, pronargs) n)
    from pg_proc p
    where pronamespace in ('freshness'::regnamespace, 'freshness_internal'::regnamespace)
      and 'internal'::regtype <> all (proargtypes) and prorettype <> 'fdw_handler'::regtype
      and (has_function_privilege('public', oid, 'execute') or obj_description(oid) not like 'internal:%')
    order by 1, oid
"""
WRITES = "select relname, n_tup_ins + n_tup_upd from pg_stat_xact_user_tables where schemaname = 'freshness'"
POLYMORPHIC = {'"any"', "anyelement", "anycompatible", "record"}


@dataclass
class Argument:
    name: str
    type: str
    default: str | None

    def cast(self, value):
        return value if self.type in POLYMORPHIC else f"({value})::{self.type}"

    def sane(self, function):
        keys = f"{function}.{self.name}", f"{self.name} {self.type}"
        # A default that is not NULL beats the type's value. A NULL one would leave code unreached.
        default = None if (self.default or "").startswith("NULL") else self.default
        value = next(filter(None, [*map(SANE.get, keys), default, SANE.get(self.type), self.default]), None)
        assert value, f"no sane value for {keys[0]} of type {self.type}"
        return self.cast(value)

    def nonsense(self, db, sane):
        if self.type.endswith("[]"):
            values = ["'{}'", "'{null}'", f"{sane} || {sane}", f"array[{sane}, {sane}]"]
            values += [f"array_fill(({sane})[1], '{{2}}', '{{-5}}')"]
            values += [f"{sane} || ({value})::{self.type[:-2]}" for value in NONSENSE[self.type[:-2]]]
        elif self.type == "jsonb":
            values = [*JSONS, *self.with_odd_members(db, sane)]
        else:
            values = NONSENSE[self.type]
        if self.type == "interval" and db.connection.info.server_version >= 170000:
            values = [*values, "'infinity'", "'-infinity'"]
        return [self.cast(value) for value in ["null::integer" if "any" in self.type else "null", *values]]

    def with_odd_members(self, db, sane):
        found = db.value(f"select {sane}")
        place, members = ("0,", found[0]) if isinstance(found, list) else ("", found)
        paths = quoted(*(f"{{{place}{name}}}" for name in [*members, *OPTIONAL_MEMBERS.get(self.name, [])]))
        return [f"jsonb_set({sane}, {path}, {value})" for path in paths for value in MEMBERS]


@dataclass
class Function:
    schema: str
    name: str
    kind: str
    writes: bool
    is_trigger: bool
    arguments: list[Argument]

    @property
    def sane(self):
        return [argument.sane(self.name) for argument in self.arguments]

    def query(self, values):
        call = f"{self.schema}.{self.name}({', '.join(values)})"
        if self.kind == "f":
            return f"select {call}::text" if not self.is_trigger else f"select {call}"
        return f"select ({call} {'over ()' if self.kind == 'w' else ''})::text from generate_series(1, 3) line"

    def nonsense_queries(self, db):
        sane = self.sane
        yield self.query(sane)
        for place, argument in enumerate(self.arguments):
            for value in argument.nonsense(db, sane[place]):
                yield self.query([*sane[:place], value, *sane[place + 1 :]])
                if argument.type == "anycompatible":
                    yield self.query([value if a.type == argument.type else a.sane(self.name) for a in self.arguments])
                if self.kind != "f" and argument.type not in POLYMORPHIC:
                    among_sane_rows = f"case line when 2 then {value} else {sane[place]} end"
                    yield self.query([*sane[:place], among_sane_rows, *sane[place + 1 :]])


@pytest.fixture(scope="module")
def scene(shared_db):
    shared_db.run(SCENE)
    shared_db.run("set statement_timeout = '20 s'")
    return shared_db


def functions(db):
    return [Function(*row[:-1], [Argument(*each) for each in row[-1]]) for row in db.rows(FUNCTIONS)]


def error_of(db, query):
    try:
        db.run(query)
    except psycopg.Error as error:
        assert not db.connection.broken, f"the connection was lost in: {query}"
        return error
    return None


def outcome(db, function, query):
    """The call's error, and the error of what has to live with its writes. Nothing is kept."""
    with db.connection.transaction(force_rollback=True):
        before = set(db.rows(WRITES)) if function.writes else set()
        if (error := error_of(db, query)) or not function.writes:
            return error, None
        written = [table for table, _ in set(db.rows(WRITES)) - before]
        checks = [check for start, check in AFTERWARDS.items() if any(table.startswith(start) for table in written)]
        return None, error_of(db, ";".join(checks))


def test_sane_arguments_get_past_every_check(scene):
    callable_ones = [each for each in functions(scene) if not each.is_trigger and each.name not in NEED_CITUS]
    assert {"f", "a", "w"} == {function.kind for function in callable_ones}
    errors = {each.query(each.sane): outcome(scene, each, each.query(each.sane)) for each in callable_ones}
    assert not [f"{query}\n{found}" for query, found in errors.items() if any(found)]


@pytest.mark.parametrize("start", AFTERWARDS)
def test_a_write_is_followed_by_its_check(scene, monkeypatch, start):
    monkeypatch.setitem(AFTERWARDS, start, "select 1 / 0")
    writers = [each for each in functions(scene) if each.writes and not each.is_trigger]
    assert any(outcome(scene, each, each.query(each.sane))[1] for each in writers)


def test_nonsense_gets_an_answer_or_a_proper_error(scene):
    faults = []
    for function in functions(scene):
        for query in function.nonsense_queries(scene):
            error, later = outcome(scene, function, query)
            # An internal error, the timeout, or a lack of memory.
            if error and error.sqlstate[:2] in ("XX", "57", "53"):
                faults.append(f"{query}\n  gave {error.sqlstate}: {error}")
            if later:
                faults.append(f"{query}\n  was accepted, and later gave {later.sqlstate}: {later}")
    assert not faults, "\n".join(faults)
