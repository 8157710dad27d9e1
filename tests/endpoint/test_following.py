"""The queue follows the table, its readers, and `request_refresh`."""

import json
from collections import Counter

HOUR, DAY = 3_600, 86_400
ROW = {"cents": 100, "units": 5}
HOURLY = {"min_interval": "1 hour", "max_interval": "1 hour"}


def maintain(mirror, at):
    assert [row for row in mirror.call("maintain", at=at) if row[3]] == []


def test_new_rows_are_polled_and_tombstones_let_go(mirror):
    mirror.table(3).endpoint()
    mirror.db.run("insert into offer values ('new', 1, 1, '2026-01-01'); delete from offer where sku in ('k0', 'k1')")
    mirror.db.run("begin; insert into offer values ('undone', 1, 1, '2026-01-01'); rollback")
    assert sorted(mirror.keys(0)) == ["k2", "new"] and mirror.status("items") == 2
    mirror.db.run("insert into offer values ('k1', 1, 1, clock_timestamp())")
    assert mirror.keys(1) == ["k1"]


def test_a_look_by_another_path_counts_as_a_poll(mirror):
    mirror.table(2, **HOURLY).endpoint().poll(0)
    mirror.ingest(3000, sku="k0", **ROW)
    assert mirror.keys(HOUR) == ["k1"] and mirror.item("polled_at") == 3000
    assert "k0" in mirror.keys(3000 + HOUR)


def test_a_look_at_one_class_is_no_poll_of_another(mirror):
    mirror.table(1, guard="version => 'observed_at', absent => 'keep'", columns=", class_versions jsonb", **HOURLY)
    mirror.endpoint(field_classes=["price"]).poll(0)
    mirror.ingest(3000, sku="k0", units=1)
    assert mirror.keys(HOUR) == ["k0"]


def test_an_endpoint_follows_only_its_own_sources_rows(mirror):
    mirror.call("set_source", "acme", 100)
    mirror.db.run("""
        create table offer (supplier text, sku text, cents int, units int, source_version bigint not null default 0,
                            observed_at timestamptz not null, tombstoned boolean not null default false,
                            class_versions jsonb, primary key (supplier, sku)) partition by list (supplier);
        create table acme partition of offer for values in ('acme'); create table rest partition of offer default;
        select freshness.guard('offer', source_column => 'supplier', absent => 'keep')""")
    mirror.endpoint("https://acme.test/?skus={sku}", batch=10)
    mirror.db.run("insert into acme (supplier, sku, observed_at) values ('acme', 'a', '2026-01-01')")
    mirror.db.run("insert into offer (supplier, sku, observed_at) values ('other', 'b', '2026-01-01')")
    keys = [{"supplier": "other", "sku": "b"}, {"supplier": "acme", "sku": "c"}]
    assert [mirror.call("request_refresh", "offer", json.dumps(key))[0][0] for key in keys] == [0, 1]
    assert mirror.answer(0, body=[{"sku": sku, "cents": 1} for sku in "abc"]) == {"updated": 1, "inserted": 1}
    assert mirror.db.rows("select supplier, sku from offer where cents = 1 order by 2") == [
        ("acme", "a"),
        ("acme", "c"),
    ]


def test_a_requested_key_comes_before_a_backlog(mirror):
    mirror.table(50).endpoint()
    assert mirror.refresh(500, "k40", "new") == 2
    first = mirror.claim(500, 2)
    assert {request.keys[0]["sku"] for request in first} == {"k40", "new"}
    assert [mirror.complete(request, 500, body=ROW) for request in first] == [{"updated": 1}, {"inserted": 1}]
    assert len(mirror.claim(501)) == 49


def test_an_answer_already_on_its_way_does_not_meet_a_request(mirror):
    (request,) = mirror.table(1).endpoint().claim(0)
    mirror.refresh(1, "k0")
    assert mirror.claim(1) == []
    mirror.complete(request, 2, body=ROW)
    assert mirror.answer(2, body=ROW) == {"updated": 1} and mirror.claim(3) == []


def test_writers_and_workers_never_wait_for_each_other(mirror):
    mirror.table(2).endpoint()
    other = mirror.db.connect()
    other.run("set lock_timeout = '1s'")
    mirror.db.run("begin")
    assert mirror.keys(0, 1) == ["k0"]
    other.run("delete from offer; select freshness.request_refresh('offer', '{\"sku\": \"new\"}')")
    assert other.rows("select from freshness.claim_requests(10)") == []
    mirror.db.run("commit")
    assert mirror.keys(10**9) == ["new"]


def test_a_locked_table_holds_up_no_claim(mirror):
    mirror.table(1).endpoint().db.run("set lock_timeout = '1s'")
    other = mirror.db.connect()
    other.run("begin; lock offer")
    assert mirror.claim(0) == []
    other.run("commit")
    assert mirror.keys(2) == ["k0"]


def read(mirror, at, sku, times=1):
    mirror.db.run(
        "select freshness.note_read(o, 'price', 'reservation', at => %s, sample => 1)"
        " from offer o, generate_series(1, %s) where sku = %s",
        *(mirror.time(at), times, sku),
    )


def test_a_row_that_is_read_over_budget_comes_first(mirror):
    mirror.table(50).endpoint().poll(0)
    read(mirror, 2 * DAY, "k31")
    assert mirror.keys(2 * DAY, 1) == ["k31"]


def test_a_disputed_row_that_is_read_is_polled_at_once(mirror):
    mirror.table(3, guard="version => 'v'", columns=", v int not null default 0").endpoint()
    mirror.poll(0, lambda request: (200, ROW | {"v": 1}))
    mirror.ingest(10, look=False, sku="k1", cents=7, units=5, v=1)
    assert mirror.keys(10) == []
    read(mirror, 10, "k1")
    assert mirror.keys(10) == ["k1"]


def test_reads_are_demand(mirror):
    mirror.table(2).endpoint().poll(0)
    read(mirror, 1, "k1", 40)
    maintain(mirror, 2)
    assert (mirror.item("reads", "k0"), mirror.item("reads", "k1")) == (0, 40)


def test_a_change_reaches_the_learner_once(mirror):
    mirror.table(1).endpoint()
    for day in range(3):
        mirror.answer(day * DAY, body={"cents": day, "units": 5})
    assert mirror.db.rows("select (select count(*) from freshness.change_log), count(*) from freshness.queue_gap") == [
        (3, 0)
    ]


def test_maintain_finds_rows_that_no_trigger_saw(mirror):
    mirror.table(3).endpoint()
    mirror.db.run("""
        set session_replication_role = replica;
        insert into offer select 'n' || n, 1, 1, '2026-01-01' from generate_series(1, 2500) n;
        update offer set tombstoned = true where sku = 'k1';
        reset session_replication_role""")
    maintain(mirror, DAY + HOUR)
    assert mirror.status("items") == 2502 and mirror.item("count(*)", "k1") == 0


def test_one_claim_serves_sources_in_turn(mirror):
    mirror.db.run("""
        create table offer (shop text, sku int, cents int, observed_at timestamptz not null,
                            tombstoned boolean not null default false, primary key (shop, sku));
        select freshness.guard('offer', version => 'observed_at', source_column => 'shop');
        insert into offer select 's' || s, n, 1, '2026-01-01' from generate_series(0, 29) s, generate_series(1, 10) n
        union all select 's0', n, 1, timestamptz '2026-01-01' from generate_series(11, 500) n""")
    for shop in range(30):
        mirror.call("set_source", f"s{shop}", 1000)
        mirror.call("set_endpoint", "offer", f"s{shop}", f"https://s{shop}.test/{{sku}}", at=-shop)
    served = Counter(request.source for _ in range(9) for request in mirror.claim(0, 7))
    assert len(served) == 30 and max(served.values()) == 3 and min(served.values()) == 2
    assert {request.source for request in mirror.claim(0, 3, origins=["HTTPS://s4.test:443/"])} == {"s4"}
    assert len(mirror.claim(0, 600)) == 600, "what small sources leave goes to the large one"


def test_a_worker_is_told_how_long_to_sleep(mirror):
    def wait(at, **options):
        span = mirror.call("next_request_in", at=at, **options)[0][0]
        return span and span.total_seconds()

    assert wait(0) is None
    mirror.table(2, requests_per_second=0.25, **HOURLY).endpoint()
    assert not wait(0) and wait(0, origins=["https://other.test"]) is None
    mirror.poll(0)
    assert wait(1) == wait(1, source="acme") == wait(1, due_by=mirror.time(0)) == 3
    mirror.poll(4)
    mirror.claim(100)
    assert 3400 < wait(100) <= 3500 and wait(100, due_by=mirror.time(100)) is None
