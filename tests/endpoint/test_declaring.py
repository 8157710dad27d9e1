"""Setting and dropping endpoints, who may, and what becomes of them when their tables change."""

import uuid
from contextlib import closing

import pytest

DAY = 86_400
ROW = {"cents": 120, "units": 5}
SET = "select freshness.set_endpoint('offer', 'acme', %s)"
URL = "'https://acme.test/{sku}'"


@pytest.fixture
def role(mirror):
    def create(duty=None, grants=None):
        name = f"role_{uuid.uuid4().hex}"
        mirror.db.run(f"create role {name}; grant create on schema public to {name}")
        if duty:
            mirror.db.run("select freshness.grant_duty(%s, %s)", duty, name)
        if grants:
            mirror.db.run(f"grant {grants} on offer to {name}")
        return name

    return create


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ("22023", "'https://{sku}.acme.test/'"),
        ("22023", "'https://acme.test{sku}'"),
        ("22023", "'https://user:secret@acme.test/{sku}'"),
        ("22023", "'file:///{sku}'"),
        ("22023", "'https://acme.test/{sku'"),
        ("42703", "'https://acme.test/{cents}'"),
        ("22023", "'https://acme.test/', batch => 5"),
        ("22023", URL + ", batch => 0"),
        ("22023", URL + ", next_page => '$.next'"),
        ("22023", URL + ", max_change => 'NaN'"),
        ("42704", URL + ", field_classes => '{colour}'"),
        ("55000", URL + ", field_classes => '{price}'"),
        ("22023", URL + ", decision => 'whim'"),
        ("42703", URL + """, columns => '{"colour": "$.c"}'"""),
        ("42601", URL + """, columns => '{"cents": "price..x"}'"""),
    ],
)
def test_an_endpoint_that_could_not_work_is_refused(mirror, code, arguments):
    mirror.table().db.fails(code, SET % arguments)


def test_the_same_settings_change_nothing_and_new_ones_void_what_is_under_way(mirror):
    first, second = mirror.table(2).endpoint().claim(0)
    mirror.endpoint(at=1)
    assert mirror.complete(first, 1, body=ROW, etag='"a"') == {"updated": 1}
    mirror.endpoint("https://acme.test/v2/{sku}", at=2)
    assert mirror.complete(second, 2, body=ROW) == {"expired": 0}
    assert sorted(request[2:4] for request in mirror.claim(2)) == [(f"https://acme.test/v2/k{n}", {}) for n in (0, 1)]
    mirror.endpoint("https://acme.test/all", at=3)
    assert [request.keys for request in mirror.claim(DAY)] == [[]] and mirror.status("items") == 1


@pytest.mark.parametrize(
    "command",
    ["select freshness.drop_endpoint('offer', 'acme')", "select freshness.unguard('offer')", "drop table offer"],
)
def test_an_endpoint_ends_with_its_table_or_its_guard(mirror, command):
    (request, _) = mirror.table(2).endpoint().claim(0)
    mirror.db.fails("2BP01", "select freshness.drop_source('acme')")
    mirror.db.run(command)
    assert "updated" not in mirror.complete(request, 1, body=ROW) and mirror.claim(DAY) == []
    mirror.call("maintain", at=DAY)
    assert mirror.db.value("select count(*) from pg_trigger where tgname = 'freshness_endpoint'") == 0
    assert mirror.db.rows("table freshness.queue_item") == [] == mirror.db.rows("table freshness.endpoints")


def test_a_renamed_table_is_followed_and_a_renamed_key_is_reported(mirror):
    mirror.table(1).endpoint().db.run(
        "create schema s; alter table offer set schema s; alter table s.offer rename to o"
    )
    assert mirror.answer(0, body=ROW) == {"updated": 1}
    mirror.db.run("alter table s.o rename sku to code; select freshness.guard('s.o', version => 'observed_at')")
    assert mirror.claim(DAY) == [] and '"sku"' in mirror.db.value("select problem from freshness.endpoints")
    mirror.call("set_endpoint", "s.o", "acme", "https://acme.test/{code}", at=DAY)
    assert mirror.claim(DAY)[0].keys == [{"code": "k0"}]


def test_setting_takes_ownership_and_the_duty(mirror, role):
    mirror.table()
    owner, worker = role(), role("queue", "all")
    mirror.db.run(f"alter table offer owner to {owner}")
    for name in (owner, worker):
        mirror.db.run(f"set role {name}")
        mirror.db.fails("42501", SET % URL)
    mirror.db.fails("42501", "select freshness.drop_endpoint('offer', 'acme')")
    mirror.db.run(f"reset role; select freshness.grant_duty('queue', '{owner}'); set role {owner}; {SET % URL}")


@pytest.mark.parametrize(
    "call", ["claim_requests(1)", "complete_request(1, 200)", "complete_requests('{1}', '{200}')", "next_request_in()"]
)
def test_working_takes_the_duty(mirror, role, call):
    mirror.table().db.run(f"set role {role('monitor', 'all')}")
    assert "grant_duty" in mirror.db.fails("42501", f"select freshness.{call}").message_hint


def test_answers_are_written_as_the_owner_whatever_the_worker_has_set(mirror, role):
    mirror.table(1)
    owner, worker = role("queue"), role("queue")
    mirror.db.run(f"""
        alter table offer owner to {owner}; alter table offer enable row level security; set role {owner};
        create table trail (who name);
        create function trace() returns trigger language plpgsql as
            $$ begin insert into trail values (current_user); return new; end $$;
        create constraint trigger trace after update on offer initially deferred
            for each row execute function trace()""")
    mirror.endpoint().db.run(f"set role {worker}; create temp table trail (who name); grant all on trail to public")
    assert mirror.answer(0, body=ROW | {"sku": "k0"}) == {"updated": 1}
    mirror.db.fails("42501", "table offer")
    mirror.db.run("reset role")
    assert mirror.db.column("table public.trail") == [owner]


def test_policies_that_are_forced_on_the_owner_hold(mirror, role):
    mirror.table(1).endpoint().db.run(f"""
        alter table offer owner to {role()}, enable row level security, force row level security;
        create policy cheap on offer using (true) with check (cents < 110)""")
    assert mirror.answer(0, body=ROW) == {"failed": 1} and "row-level security" in mirror.problems()[0]


def test_a_reader_may_refresh_only_rows_that_it_can_see(mirror, role):
    mirror.table(2).endpoint().poll(0)
    stranger, reader = role(), role(grants="select")
    refresh = """select freshness.request_refresh('offer', '{"sku": "%s"}')"""
    mirror.db.run("alter table offer enable row level security; create policy own on offer using (sku = 'k0')")
    mirror.db.run(f"set role {stranger}")
    mirror.db.fails("42501", refresh % "k0")
    mirror.db.run(f"set role {reader}; {refresh % 'k0'}")
    mirror.db.fails("42501", refresh % "k1")
    mirror.db.fails("42501", refresh % "new")
    mirror.db.run("reset role")
    assert mirror.keys(1) == ["k0"]


def test_keys_and_bodies_are_shown_only_to_those_who_could_read_them(mirror, role):
    mirror.table(1).endpoint().answer(0, body="secret")
    counts = {}
    for name, who in [("none", role()), ("monitor", role("monitor")), ("reader", role("monitor", "select"))]:
        mirror.db.run(f"set role {who}")
        views = ["endpoints", "failed_requests"] + ["queue"] * (name != "none")
        counts[name] = [mirror.db.value(f"select count(*) from freshness.{view}") for view in views]
    assert counts == {"none": [0, 0], "monitor": [1, 0, 0], "reader": [1, 1, 1]}


def test_an_endpoint_and_its_open_tickets_survive_a_dump(mirror, empty_db):
    mirror.table(2).endpoint().db.run("create table doomed (like offer including all)")
    mirror.db.run("select freshness.guard('doomed', version => 'observed_at')")
    mirror.call("set_endpoint", "doomed", "acme", "https://acme.test/all", at=10)
    (request,) = mirror.claim(0, 1)
    mirror.db.run("drop table doomed; insert into offer values ('new', 1, 1, '2026-01-01')")
    empty_db.psql(mirror.db.cluster.tool("pg_dump", "-d", mirror.db.dsn))
    mirror.db = empty_db
    assert mirror.complete(request, 1, body=ROW) == {"updated": 1}
    mirror.db.run("insert into offer values ('newer', 1, 1, '2026-01-01')")
    mirror.call("maintain", at=20)
    assert sorted(mirror.keys(20)) == ["k1", "new", "newer"] and mirror.status("items") == 4


def test_a_character_that_the_database_cannot_hold_fails_its_request_alone(mirror):
    name = f"latin_{uuid.uuid4().hex}"
    mirror.db.run(f"create database {name} encoding latin1 locale 'C' template template0")
    with closing(mirror.db.cluster.connect(name)) as mirror.db:
        mirror.db.run("create extension pg_freshness")
        tickets = [request.ticket for request in mirror.table(2).endpoint().claim(0)]
        bodies = [f'{{"cents": 1, "units": 1, "name": "{text}"}}'.encode() for text in "é€"]
        assert [row[1] for row in mirror.call("complete_requests", tickets, [200] * 2, None, bodies)] == [
            "updated",
            "failed",
        ]
