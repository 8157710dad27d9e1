"""Hot standbys and logical subscribers."""

from contextlib import closing

import pytest

from tests.cluster import Cluster, wait_until
from tests.production.calls import answers, calls, errors
from tests.production.site import AT, carry_on, contents, ingest, offer, relations

# Volatile, but they store nothing on a standby.
HARMLESS = {"next_request_in", "audit_sample", "backoff", "jitter", "log_read", "note_read"}


@pytest.fixture
def standby(own_site):
    cluster = Cluster()
    try:
        cluster.control("stage")
        cluster.tool("pg_basebackup", "-d", own_site.dsn, "-D", cluster.data, "-R", "-N", "-c", "fast", as_server=True)
        cluster.configure({"unix_socket_directories": cluster.directory})
        cluster.control("start")
        with closing(cluster.connect()) as db:
            yield db
    finally:
        cluster.remove()


def catch_up(primary, standby):
    position = primary.value("select pg_current_wal_lsn()::text")
    wait_until(lambda: standby.value("select pg_last_wal_replay_lsn() >= %s", position))


def test_every_read_works_on_a_standby_and_every_write_is_refused(own_site, standby):
    reads = [call for call in calls(own_site) if not call.writes or call.name in HARMLESS]
    writes = [call for call in calls(own_site) if call not in reads]
    before = answers(standby, reads)
    assert errors(before) == {}
    assert before == answers(own_site, reads)
    refusals = {name: str(answer)[:5] for name, answer in answers(standby, writes).items()}
    assert refusals == dict.fromkeys(refusals, "25006")

    # The same connection, with its caches warm, follows the primary.
    carry_on(own_site)
    own_site.run("select freshness.set_budget('price', 'listing', '1 minute')")
    catch_up(own_site, standby)
    assert before != answers(standby, reads) == answers(own_site, reads)


def test_a_promoted_standby_carries_on(own_site, standby):
    catch_up(own_site, standby)
    own_site.cluster.control("stop", "immediate")
    assert standby.value("select pg_promote()")
    carry_on(standby)


def test_a_subscriber_finds_every_row_by_index(db):
    """It would scan a table that has no key once for each row that is updated or deleted."""
    keyless = """select oid::regclass::text from pg_class
                 where relnamespace = 'freshness'::regnamespace and relkind = 'r' and relnatts > 0
                   and oid not in (select indrelid from pg_index where indisprimary or indisreplident)"""
    assert db.column(keyless) == []


def test_a_logical_subscriber_ends_equal_and_can_take_over(own_site, empty_db):
    """The procedure of docs/operations.md."""
    publisher, subscriber = own_site, empty_db

    def equal():
        return contents(subscriber, "r") == contents(publisher, "r")

    publisher.run("create publication everything for all tables")
    subscriber.psql(publisher.cluster.tool("pg_dump", "-d", publisher.dsn, "--schema-only", "--no-publications"))
    subscriber.run(f"create subscription everything connection '{publisher.dsn}' publication everything")
    try:
        wait_until(lambda: subscriber.value("select bool_and(srsubstate = 'r') from pg_subscription_rel"), 120)
        assert equal()

        # Every function that writes, committed, and so every kind of change to every table.
        carry_on(publisher)
        last = [
            "drop_endpoint",
            "untrack",
            "forget_stream",
            "drop_source",
            "drop_tier",
            "drop_decision",
            "drop_field_class",
        ]
        for call in sorted(calls(publisher), key=lambda call: last.index(call.name) if call.name in last else -1):
            if call.writes and call.name not in ("guard", "unguard"):
                publisher.run(call.sql)
        publisher.run("select freshness.set_retention(log, shortest) from freshness.retention")
        assert publisher.value("select sum(rows) from freshness.maintain() where step = 'prune'") > 0
        wait_until(equal)

        # A table guarded later takes the publisher's id, if its guard is made after the publisher's has arrived.
        for db in subscriber, publisher:
            db.run("create table later (like single including all)")
        publisher.run("""select freshness.guard('later', fields => '{"price": ["price"]}')""")
        ingest(publisher, {"supplier": "acme", "sku": "gone", "source_version": 9, "tombstoned": True}, table="later")
        wait_until(equal)
        subscriber.run("""select freshness.guard('later', fields => '{"price": ["price"]}')""")
        assert equal()
        assert subscriber.rows("select * from freshness.check_guards()") == []
    finally:
        subscriber.run("drop subscription everything")

    for sequence in relations(publisher, "S"):
        subscriber.run("select setval(%s, %s)", sequence, publisher.value(f"select last_value from {sequence}"))
    assert ingest(subscriber, offer("gone", 8), table="later") == ["stale"]
    assert ingest(subscriber, offer("sku-9", 50), offer("sku-9", 52)) == ["stale", "updated"]
    assert subscriber.value("select freshness.track('initech', '{a,c}', 'price', at => %s)", AT) == 1
