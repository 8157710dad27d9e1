"""Behind PgBouncer in transaction mode, where each transaction may meet another backend and share it with others."""

import pytest

from tests.pooler import pooled
from tests.production.calls import answers, calls, errors
from tests.production.site import AT, carry_on, ingest, offer


@pytest.fixture
def clients(site):
    with pooled(site, "postgres") as clients:
        yield clients


def test_every_function_answers_as_it_does_directly(site, clients):
    expected = answers(site, calls(site))
    assert errors(expected) == {}
    assert answers(clients[0], calls(site)) == expected
    carry_on(clients[0])


def test_no_call_leaves_a_backend_with_session_state(site, clients):
    state = """select (select jsonb_object_agg(name, setting) from pg_settings where source = 'session'),
                      (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
                      (select count(*) from pg_prepared_statements), (select count(*) from pg_listening_channels()),
                      (select count(*) from pg_cursors where is_holdable), pg_my_temp_schema()::int"""
    before = clients[0].row(state)
    for call in calls(site):
        if not call.name.startswith(("drop_", "unguard")):
            clients[0].run(call.sql)
    assert [clients[0].row(state) for _ in clients] == [before] * len(clients)


def test_what_one_client_does_reaches_the_next_as_it_should(clients):
    one, two, _ = clients
    for minutes in range(1, 5):
        one.run("select freshness.set_budget('price', 'listing', make_interval(mins => %s))", minutes)
        budgets = {two.value("select freshness.budget('price', 'listing', at => %s)", AT).seconds for _ in clients}
        assert budgets == {60 * minutes}

    one.run("begin; set local freshness.repair = 'only now'; update offer set price = 1; commit")
    for _ in clients:
        two.fails("23R02", "update offer set price = 2")

    one.run("begin")
    ingest(one, offer("sku-7", 1))
    one.run("rollback")
    for version in range(7, 10):
        ingest(two, offer("sku-1", version))
    assert two.rows("select from freshness.change_log where key ->> 'sku' = 'sku-7'") == []

    tickets = one.column("select ticket from freshness.claim('acme', 4, at => %s)", AT)
    assert [two.value("select freshness.complete(%s, 304, at => %s)", ticket, AT) for ticket in tickets] == [True] * 4
