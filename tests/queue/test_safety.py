"""Bad input, extreme settings, roles, read-only transactions and dumps."""

import itertools
import json

import pytest

BAD_CALLS = {
    "22023": [
        "set_source('', 1)",
        "set_source('s', 0)",
        "set_source('s', 'NaN')",
        "set_source('s', 1, burst => 0.5)",
        "set_source('s', 1, max_interval => '-1 day')",
        "set_source('s', 1, min_interval => '2 days')",
        "set_source('s', 1, time_zone => 'Mars/Olympus')",
        """set_source('s', 1, costs => '{"price": 2}')""",
        """set_source('s', 1, costs => '{"price": "1"}')""",
        "set_source('s', 1, at => 'infinity')",
        "track('acme', '{a}', 'price', -1)",
        "track('acme', '{a}', 'price', 'Infinity')",
        "claim('acme', -1)",
        "claim('acme', 1, '0')",
        "claim('acme', 1, at => '-infinity')",
        "acquire('acme', 'NaN')",
        "acquire('acme', 1001)",
        "complete(1, 42)",
        "complete(1, 200, content_hash => repeat('x', 1000)::bytea)",
        "complete_many('[1]')",
        """complete_many('[{"ticket": 1, "stauts": 200}]')""",
        """complete_many('[{"ticket": 1.5}]')""",
        """complete_many('[{"ticket": 1, "changed": "yes"}]')""",
        "note_history('acme', 'k0', 'price', '{infinity}', null)",
        "note_history('acme', 'k0', 'price', '{9000-01-01}', null)",
        "next_poll(now(), -1)",
        "next_poll(now(), 1, 'NaN')",
        "jitter('1 s', 2)",
        "backoff(-1)",
        "priority('NaN', 1, '1 s', '1 s')",
    ],
    "22004": [
        "set_source(null, 1)",
        "track('acme', '{a,NULL}', 'price')",
        "track('acme', null, 'price')",
        "complete_many('[{}]')",
    ],
    "22007": ["""complete_many('[{"ticket": 1, "at": "noonish"}]')"""],
    "2201B": ["set_source('s', 1, group_pattern => '(')"],
    "42704": [
        "claim('nobody', 1)",
        "upstream_down('nobody')",
        "drop_source('nobody')",
        "note_history('acme', 'x', 'price', '{2020-01-01}', null)",
    ],
    "54000": ["track('acme', array[repeat('x', 3000)], 'price')"],
}


def test_bad_input_gets_a_clear_error_and_changes_nothing(queue):
    queue.source()
    queue.track(1)
    for sqlstate, calls in BAD_CALLS.items():
        for call in calls:
            error = queue.db.fails(sqlstate, f"select freshness.{call}")
            assert error.message_hint or sqlstate in ("22007", "2201B"), call
    assert queue.db.rows("select source, items from freshness.sources") == [("acme", 1)]


def test_one_bad_result_fails_its_whole_batch(queue):
    queue.source()
    queue.track(1)
    (claimed,) = queue.claim(0)
    good = claimed._asdict() | {"ticket": str(claimed.ticket), "status": 200, "at": "2026-01-05T00:00:05Z"}
    error = queue.db.fails(
        "22023", "select freshness.complete_many(%s)", json.dumps([good, {"ticket": 1, "status": 0}])
    )
    assert "result 2" in error.message_detail
    assert queue.db.value("select freshness.complete_many(%s)", json.dumps([good])) == 1
    assert 5 < queue.item("due_at") < 200


def test_extreme_settings_still_give_a_schedule(queue):
    spike = json.dumps({"v1": {"time_zone": "UTC", "weights": [1e9] + [1] * 167}})
    allowances = [(1e-9, None), (1e9, None), (1e9, 12), (1e9, 1e5)]
    intervals = [("1 ms", "0.1 s"), ("1 ms", "366 days"), ("366 days", "366 days"), ("5 hours", "7 hours")]
    for (rate, per_day), (shortest, longest), profile in itertools.product(allowances, intervals, [None, spike]):
        limits = {"min_interval": shortest, "max_interval": longest, "half_life": "1 hour", "group_pattern": "^k"}
        queue.source(rate, burst=1e9, requests_per_day=per_day, profile=profile, **limits)
        for number, weight in enumerate([0, 1e-300, 1, 1e12]):
            queue.track([f"k{number}", f"x{number}"], weight=weight)
        for at in (0, 0.001, 100, -5, 1e5, 4e7, 8e7, 1e11):
            queue.replan(at)
            for key in queue.poll(at, lambda claimed: {"changed": claimed.key < "l"}):
                assert queue.item("due_at", key) >= at and 0 < queue.item("rate", key) < 1e9
        queue.db.run("select freshness.drop_source('acme')")


def test_working_the_queue_takes_the_duty(queue):
    queue.source()
    worker = queue.db.connect("queue_worker")
    for statement in (
        "claim('acme', 1)",
        "complete(1, 200)",
        "acquire('acme')",
        "set_source('s', 1)",
        "replan('acme')",
    ):
        worker.fails("42501", f"select freshness.{statement}")
    worker.fails("42501", "table freshness.queue")
    assert worker.value("select length(freshness.content_hash('1'))") == 32

    queue.db.run("select freshness.grant_duty('queue', 'queue_worker')")
    worker.run("create temporary table queue_item (); set search_path = pg_temp")
    mine = type(queue)(worker)
    mine.source(5)
    mine.track(["'; drop table x; --"])
    assert mine.poll(0) == ["'; drop table x; --"] and mine.replan(1) >= 0 and not mine.down(1)
    worker.fails("42501", "delete from freshness.queue_item")


def test_a_read_only_transaction_reads_and_does_not_write(queue):
    queue.source()
    queue.track(1)
    queue.db.run("set default_transaction_read_only = on")
    assert not queue.down(0) and queue.status("items") == 1
    for call in ("claim('acme', 1)", "complete(1, 200)", "acquire('acme')", "note_reads('acme', '{k0}', 'price')"):
        queue.db.fails("25006", f"select freshness.{call}")


def test_an_index_that_somebody_adds_is_kept_up(queue):
    queue.source()
    queue.track(3)
    queue.db.run("create index on freshness.queue_item (lower(etag)) where last_status = 200; set enable_seqscan = off")
    queue.poll(0, lambda claimed: {"etag": claimed.key.upper()})
    find = "select key from freshness.queue_item where lower(etag) = 'k1' and last_status = 200"
    assert queue.db.column(find) == ["k1"] and "lower_idx" in str(queue.db.column(f"explain {find}"))


@pytest.mark.parametrize("level", ["read committed", "repeatable read", "serializable"])
def test_a_whole_cycle_fits_in_one_transaction(queue, level):
    queue.db.run(f"begin isolation level {level}")
    queue.source(min_interval="1 minute", max_interval="1 minute")
    queue.track(3)
    queue.track(3, weight=2)
    assert [(len(queue.poll(at)), queue.replan(at)) for at in (0, 1, 60)] == [(3, 0), (0, 0), (3, 0)]
    queue.db.run("commit")


def test_a_restored_queue_goes_on_where_it_was(queue, empty_db):
    queue.source(1, burst=10, requests_per_day=100)
    queue.track(10)
    for at in range(0, 40_000, 2000):
        queue.poll(at, lambda claimed: {"changed": claimed.ticket % 2 == 0, "etag": "a"})
    queue.replan(40_000)
    (held,) = queue.claim(60_000, 1)
    empty_db.psql(queue.db.cluster.tool("pg_dump", queue.db.dsn))
    restored = type(queue)(empty_db)
    for each in (queue, restored):
        assert each.complete(held, 200, 60_001) and each.track(["new"], at=60_001) == 1
    assert restored.claim(200_000) == queue.claim(200_000) != []


def test_an_empty_claim_can_be_completed_like_any_other(queue):
    queue.source()
    sql = "select freshness.complete_many(jsonb_agg(to_jsonb(c) || %s)) from freshness.claim('acme', 10) c"
    assert queue.db.value(sql, json.dumps({"status": 304})) == 0


def test_a_field_class_is_one_class_in_any_letter_case(queue):
    queue.source(1, burst=3, costs=json.dumps({"PRICE": 3}))
    assert (queue.track(2, "Price"), queue.track(2, "price")) == (2, 0)
    assert queue.status("needed_per_day") == 6
    assert [claimed.field_class for claimed in queue.claim(0)] == ["price"]
    assert queue.db.value("select freshness.untrack('acme', '{k0, k1}', 'pRICE')") == 2
