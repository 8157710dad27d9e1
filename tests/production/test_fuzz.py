"""Seeded mutations of valid input, for each type and each other parser. FUZZ_ROUNDS=100000 searches for longer.

Input is refused with a proper error or accepted, and what is accepted can be printed, read back and used.
"""

import json
import os
import random
import struct
from collections import Counter

import psycopg
import pytest

from tests.production.calls import ROW, attempt, calls
from tests.production.site import AT, build

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 600))
NUMBERS = [
    0,
    1,
    -1,
    0.5,
    5e-324,
    1e-300,
    1e18,
    1e300,
    2**31,
    2**32,
    2**53,
    2**62,
    2**63 - 1,
    -(2**63),
    2**64 - 1,
    2**127,
]
ODD = [None, True, "", "NaN", "infinity", "-infinity", "'; --", "é" * 3000, [], {}, [[]], [None], *NUMBERS]
WORDS = [0, 1, 2**31, 2**32, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
WORDS += [int.from_bytes(struct.pack(">d", float(x))) for x in ("nan", "inf", "-1", "1e308", "5e-324")]


@pytest.fixture(scope="module")
def site(shared_db):
    build(shared_db)
    shared_db.run("set statement_timeout = '60s'")
    return shared_db


def mutate_json(value, rng):
    """Replaces, drops or repeats one part."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        is_number = isinstance(value, int | float) and rng.random() < 0.8
        return rng.choice([value + 1, value * 2, -value, *NUMBERS] if is_number else ODD)
    value, choice = value.copy(), rng.random()
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if choice < 0.1:
        del value[place]
    elif choice < 0.2 and isinstance(value, list):
        value.insert(place, rng.choice(value))
    else:
        value[place] = mutate_json(value[place], rng)
    return value


def mutate_bytes(data, rng):
    place = rng.randrange(len(data) + 1)
    # The binary forms have a tag of four bytes, and then words. Most of their rules are about the first few.
    word = 4 + 8 * rng.randrange(min(len(data) // 8 + 1, rng.choice([8, 1000])))
    return rng.choice(
        [
            data[:place],
            data[:place] + data[place + rng.choice([1, 8]) :],
            data[:place] + rng.randbytes(1) + data[place + 1 :],
            data[:place] + data[rng.randrange(len(data) + 1) :],
            *[data[:word] + rng.choice(WORDS).to_bytes(8) + data[word + 8 :]] * 3,
        ]
    )


def mutate_text(text, rng):
    if text[:1] in ("{", "[") and rng.random() < 0.85:
        value = json.loads(text)
        for _ in range(rng.choice([1, 1, 2, 3])):
            value = mutate_json(value, rng)
        return json.dumps(value)
    if rng.random() < 0.1:
        return str(rng.choice([*ODD, "[" * 100_000]))
    return mutate_bytes(text.encode(), rng).decode(errors="ignore").replace("\0", "")


def check(error, given):
    """Internal errors, timeouts and lost connections are faults."""
    assert error.sqlstate not in (None, "XX000", "57014"), f"{error}\ngiven: {given!r:.2000}"


def base_types(db):
    return db.rows("""select typname, oid from pg_type where typnamespace = 'freshness'::regnamespace
                      and typtype = 'b' and typcategory <> 'A' order by 1""")


@pytest.mark.parametrize("form", ["text", "binary"])
def test_the_input_of_every_type(site, form):
    every, pq = calls(site, internal=True), site.connection.pgconn
    for name, oid in base_types(site):
        rng, outcomes = random.Random(name), Counter()
        users = [call for call in every if f"s.{name}" in call.sql.replace(f"s.{name}_", "")]
        assert users
        text, data = site.row(f"select {name}::text, freshness_internal.{name}_send({name}) from summary")
        for _ in range(ROUNDS):
            given = mutate_text(text, rng).encode() if form == "text" else mutate_bytes(data, rng)
            with site.connection.transaction(force_rollback=True):
                store = f"update summary set {name} = $1".encode()
                result = pq.exec_params(store, [given], [oid], [form == "binary"])
                outcomes[result.error_field(ord("C"))] += 1
                if result.error_message:
                    assert result.error_field(ord("C"))[:2] == b"22", (result.error_message, given)
                    continue
                send = f"freshness_internal.{name}_send"
                again = f"{send}({name}) = {send}({name}::text::freshness.{name})"
                assert site.value(f"select {again} from summary"), given
                for call in rng.sample(users, min(len(users), 6)):
                    if isinstance(error := attempt(site, call), psycopg.Error):
                        check(error, (call.sql, given))
        assert 0 < outcomes[None] < ROUNDS, (name, outcomes)


TICKET = "(select min(ticket) from lease)"
RESULT = '[{"ticket": 0, "status": 200, "changed": true, "content_hash": "\\\\x01", "etag": "a", "retry_after": "1"}]'
AUDITED = json.dumps([json.loads(ROW) | {"_audit": {"stratum": "hot", "weight": 2, "tier": "hot", "rate": 0.1}}])
DATED = json.dumps([json.loads(ROW) | {"source_as_of": AT, "observed_at": AT, "valid_until": AT, "tombstoned": False}])
WRITE = f"select freshness.ingest('offer', '{ROW}'), freshness.evaluate_row(o, 'price', 'quote') from offer o"
# A valid input, or a query for one, and statements that read its mutation from the setting fuzz.input.
PARSERS = {
    "ingest": (DATED, "select freshness.ingest('offer', {}::jsonb)"),
    "confirm": (DATED, "select freshness.confirm('offer', {}::jsonb)"),
    "record_audit": (AUDITED, "select freshness.record_audit('offer', {}::jsonb); select freshness.report()"),
    "fields": (
        '{"price": ["price"], "stock": "units"}',
        f"select freshness.guard('offer', fields => {{}}::jsonb); {WRITE}",
    ),
    "guard settings": (
        "select encode(rtrim(tgargs, '\\x00'), 'escape') from pg_trigger "
        "where tgrelid = 'offer'::regclass and tgnargs = 1",
        f"select freshness_internal.create_guard_triggers('offer', {{}}); select freshness.check_guards(); {WRITE}",
    ),
    "policy edit": (
        "select edit::text from freshness.policy_edit where edit::text like '%quote%'",
        "update freshness.policy_edit set edit = {}::json where edit::text like '%quote%'; table freshness.budgets;"
        "select freshness.assess(now(), 'price', 'quote')",
    ),
    "complete_many": (
        f"select jsonb_set('{RESULT}', '{{0,ticket}}', to_jsonb({TICKET}))::text",
        "select freshness.complete_many({}::jsonb)",
    ),
    "retry_after date": (
        "Sun, 06 Nov 2094 08:49:37 GMT",
        f"select freshness.complete({TICKET}, 429, retry_after => {{}})",
    ),
    "retry_after seconds": ("120", f"select freshness.complete({TICKET}, 503, retry_after => {{}})"),
    "etag": ('W/"abc"', f"select freshness.complete({TICKET}, 200, true, etag => {{}}, last_modified => {{}})"),
    "costs": (
        '{"price": 2, "stock": 0.5}',
        "select freshness.set_source('acme', 1, 9, costs => {}::jsonb); select freshness.claim('acme', 9)",
    ),
    "report": (
        "create or replace function freshness_internal.draw_report(facts text) returns text return facts;"
        f"select freshness.report('{AT}')",
        "select freshness_internal.draw_report({})",
    ),
    "content_hash": (AUDITED, "select freshness.content_hash({}::jsonb, '{tier}')"),
    "time zone": (
        "Europe/Oslo",
        "select freshness.label('2020-01-01', time_zone => {}),freshness.next_publication(now(), '{06:00}', {})",
    ),
}


@pytest.mark.parametrize("parser", PARSERS)
def test_every_other_parser(site, parser):
    valid, sql = PARSERS[parser]
    if "select " in valid:
        *setup, query = valid.split(";")
        with site.connection.transaction(force_rollback=True):
            site.run(";".join(setup))
            valid = site.value(query)

    def feed(text):
        with site.connection.transaction(force_rollback=True):
            site.run("select set_config('fuzz.input', %s, true)", text)
            site.run(sql.replace("{}", "current_setting('fuzz.input')"))

    feed(valid)
    rng = random.Random(parser)
    for _ in range(ROUNDS // 3):
        given = mutate_text(valid, rng)
        try:
            feed(given)
        except psycopg.Error as error:
            check(error, given)


@pytest.mark.parametrize(("table", "column"), [("queue_item", "history"), ("queue_gap", "events")])
def test_the_queues_stored_bytes(site, table, column):
    """Only a superuser, or a damaged dump, could put these there."""
    valid = site.value(f"select {column} from freshness.{table} order by length({column}) desc nulls last limit 1")
    rng = random.Random(table)
    assert valid
    for _ in range(ROUNDS // 3):
        given = mutate_bytes(valid, rng)
        try:
            with site.connection.transaction(force_rollback=True):
                site.run(f"update freshness.{table} set {column} = %s", given)
                for ticket in site.column("select ticket from freshness.claim('acme', 9, at => %s)", AT):
                    site.run("select freshness.complete(%s, 200, true, at => %s)", ticket, AT)
                site.run("select freshness.replan('acme', %s)", AT)
        except psycopg.Error as error:
            check(error, given)
