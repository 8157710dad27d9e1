"""log_read, maintain, retention and who may call what."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from psycopg.types.json import Jsonb

from tests.cluster import ROOT, Cluster, running, wait_until
from tests.monitor.feeds import GUARD, TABLE, day, ingest, maintain, offer, play

VIEWS = ["alarms", "alarm_history", "drift_report", "age_report", "feed_health", "audit_log", "muted_alarms"]
READS = [*(f"table freshness.{view}" for view in VIEWS), "select freshness.report()", "select freshness.feed_rhythm()"]
LOG = "select freshness.log_read('price', 'quote', '1 minute', '1 hour', 1)"


def test_log_read_samples_and_the_report_scales_up(db):
    db.run(
        "select setseed(0); select freshness.log_read('price', 'quote', '1 min', '1 h') from generate_series(1, 100000)"
    )
    reads, samples = db.row("select reads, samples from freshness.age_report")
    assert 900 < samples < 1100 and reads == samples * 100
    db.fails("22023", "select freshness.log_read('price', 'quote', '1 min', '1 h', 5)")
    db.fails("22004", "select freshness.log_read('price', 'quote', '1 min', null, 0)")
    db.fails("54000", "select freshness.log_read(repeat('p', 5000), 'quote', '1 min', '1 h', 0)")


def test_log_read_does_nothing_in_a_read_only_transaction(db):
    db.run(f"begin read only; {LOG}; commit")
    assert db.rows("table freshness.age_report") == []


def test_a_standby_logs_nothing_and_reads_everything(offers):
    ingest(offers, offer(1))
    offers.run(LOG + "; checkpoint")
    standby = Cluster()
    try:
        standby.control("stage")
        source = ("-h", offers.cluster.directory)
        standby.tool("pg_basebackup", *source, "-D", standby.data, "-R", "-N", "-c", "fast", as_server=True)
        standby.configure({"unix_socket_directories": standby.directory})
        standby.control("start")
        with closing(standby.connect(offers.name)) as replica:
            replica.run(LOG)
            noted = "select freshness.note_read(o, 'price', 'listing', sample => 1)::text from offer o"
            assert replica.value(noted) == "serve"
            assert replica.row("select pg_is_in_recovery(), samples from freshness.age_report") == (True, 1)
            assert replica.value("select count(*) from freshness.audit_sample('offer', 5)") == 1
            for query in READS:
                replica.run(query)
    finally:
        standby.remove()


def test_rolling_up_changes_no_figure(offers):
    figures = """
        select (select array_agg(s::text) from freshness.write_stats s), array_agg(r::text)
        from freshness.age_report r"""
    for _ in range(3):
        play(offers, day(0), day(1), "5", lag="3 s")
        offers.run(
            """
                select freshness.log_read('price', 'quote', random() * '2 h'::interval, '1 h', 1)
                from generate_series(1, 99)"""
        )
        before = offers.row(figures)
        maintain(offers)
        assert offers.row(figures) == before
    assert offers.row("select (select count(*) from freshness.write_count), count(*) from freshness.read_entry") == (
        2,
        0,
    )


def test_maintain_learns_and_replans_when_they_are_due(offers):
    play(offers, day(0), day(2), "5")
    offers.run("select freshness.set_source('acme', 1), freshness.track('acme', '{1}', 'price', at => %s)", day(0))
    steps = "select step from freshness.maintain(%s) where step in ('learn', 'replan') and problem is null"
    assert offers.column(steps, day(2)) == ["learn", "replan"]
    assert offers.value("select max(rate) from freshness.rates") == pytest.approx(1 / 3600, rel=0.2)
    assert offers.column(steps, day(2, 0, 5)) == []
    assert offers.column(steps, day(2, 2)) == ["learn", "replan"]


def test_retention(offers):
    play(offers, day(0), day(10), "1", step="1 day")
    oldest = "select min(observed_at) from freshness.change_log"
    offers.run("select freshness.set_retention('Changes', '3 days')")
    maintain(offers, day(10))
    assert offers.value(oldest) == day(7)
    offers.run("select freshness.set_retention('changes', null)")
    maintain(offers, day(96))
    assert offers.value(oldest) == day(7)
    assert "audits" in offers.fails("22023", "select freshness.set_retention('all', '1 day')").message_hint
    offers.fails("22023", "select freshness.set_retention('feeds', '1 day')")
    offers.fails("22008", "select freshness.maintain('infinity')")


def test_every_log_is_pruned(offers):
    ingest(offers, [offer(1), offer(1, units=9), offer(2)])
    offers.run("select freshness.record_audit('offer', %s)", Jsonb(offer(1)))
    offers.run(f"""{LOG}; create table staging as table offer;
        select freshness.promote_snapshot('offer', 'staging', now(), 'acme');
        select freshness.note_sequence('s', n, now() - interval '1 h') from unnest('{{1,3}}'::bigint[]) n""")
    offers.run("begin; set local freshness.repair = 'test'; update offer set units = 1; commit")
    maintain(offers)
    offers.run("select freshness.note_sequence('s', 2)")
    maintain(offers)
    offers.fails("22023", "select freshness.maintain(now() + '500 days')")
    for relation, column in offers.rows("select relation, time_column from freshness_internal.logs"):
        offers.run(f"update freshness.{relation} set {column} = {column} - interval '500 days'")
    pruned = "select subject from freshness.maintain() where step = 'prune' and rows > 0"
    assert set(offers.column(pruned)) >= set(offers.column("select log from freshness.retention")) - {"feeds"}


def test_a_second_maintain_skips_and_writers_do_not_wait(offers):
    ingest(offers, offer(1))
    other, writer = offers.connect(), offers.connect()
    other.run("set lock_timeout = '1ms'")
    writer.run("begin")
    ingest(writer, offer(2))
    offers.run("begin")
    maintain(offers)
    assert other.column("select step from freshness.maintain()") == ["skip"]
    ingest(other, offer(1, 2, units=1))
    other.run(LOG)
    offers.run("commit")
    writer.run("commit")
    maintain(offers)
    assert offers.value("select changes from freshness.feed_health") == 3


def test_no_write_is_lost_or_doubled_by_racing_roll_ups(offers):
    def write(db, first):
        for sku in range(first, first + 150):
            ingest(db, offer(sku))
            db.run(LOG)

    def roll_up(db, writers):
        while not all(writer.done() for writer in writers):
            maintain(db)

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, offers.connect(), first) for first in (0, 1000)]
        for job in [*writers, *(pool.submit(roll_up, offers.connect(), writers) for _ in range(2))]:
            job.result()
    assert offers.row("select changes, samples from freshness.feed_health, freshness.age_report") == (300, 300)


def test_a_failed_step_spares_the_others_and_alarms(offers):
    ingest(offers, offer(1))
    offers.run(LOG + "; alter table freshness.read_slot add check (false)")
    assert offers.rows("select step, subject from freshness.maintain() where problem is not null") == [
        ("roll up", "reads")
    ]
    assert offers.value("select count(*) from freshness.feed_slot") == 1
    assert offers.value("select problem from freshness.alarms").startswith("maintain failed to roll up reads")


def test_a_dropped_table_leaves_nothing(offers):
    play(offers, day(0), day(9), "60")
    maintain(offers, day(10))
    offers.run("drop table offer")
    assert offers.rows("table freshness.alarms") == offers.rows("table freshness.alarm_history") == []
    maintain(offers)
    assert offers.value("select count(*) from freshness.feed_slot") == 0


def test_maintain_reads_a_table_with_its_owners_rights(db):
    db.connect("tenant")
    db.run("grant create on schema public to tenant")
    db.connect("tenant").run(f"""{TABLE} {GUARD};
        create function who() returns int immutable language plpgsql as $$ begin raise notice '%',
            current_user; return 1; end $$;
        create index on offer (sku) where sku > who()""")
    maintain(db)
    assert set(db.notices) == {"tenant"}


def test_temporary_and_broken_guards_do_not_fail_maintain(offers):
    offers.connect().run("create temporary table scratch (like offer including all); select freshness.guard('scratch')")
    offers.run("alter table offer rename units to stock")
    maintain(offers)
    assert offers.column("select alarm from freshness.alarms") == ["broken_guard"]
    offers.fails("55000", "select freshness.audit_sample('offer', 1)")


def test_an_open_alarm_and_its_baseline_survive_a_dump(offers, empty_db):
    play(offers, day(0), day(9), "60")
    offers.run(f"select freshness.set_retention('reads', '2 days'), freshness.mute_alarm('drift'); {LOG}")
    offers.run("select freshness.record_audit('offer', %s)", Jsonb(offer(1, 10**9)))
    maintain(offers, day(10))
    empty_db.psql(offers.cluster.tool("pg_dump", "-d", offers.dsn))
    for view in (
        "alarm_history",
        "age_report",
        "drift_report",
        "muted_alarms",
        "retention",
        "feed_health_at('2024-12-01Z')",
    ):
        query = f"set time zone 'UTC'; select * from freshness.{view}"
        assert empty_db.psql(query) == offers.psql(query) and "(0 rows)" not in offers.psql(query)


def test_roles(offers):
    ingest(offers, [offer(1), offer(1, supplier="bolt")])
    offers.run(
        "select freshness.record_audit('offer', %s)", Jsonb([offer(1, units=9), offer(1, supplier="bolt", units=9)])
    )
    watcher = offers.connect("watcher")
    audits = ["select freshness.audit_sample('offer', 1)", """select freshness.record_audit('offer', '[]')"""]
    upkeep = ["maintain()", "set_retention('reads', '2 days')", "mute_alarm('drift')", "forget_feed('offer')"]
    for query in [*READS, LOG]:
        watcher.fails("42501", query)
    offers.run("select freshness.grant_duty('monitor', 'watcher')")
    for query in [*READS, LOG]:
        watcher.run(query)
    for query in [
        *audits,
        "select freshness.store_audit('offer', '[]', now())",
        *(f"select freshness.{call}" for call in upkeep),
    ]:
        watcher.fails("42501", query)
    assert watcher.rows("table freshness.audit_log") == []

    offers.run("""
        grant select on offer to watcher; alter table offer enable row level security;
        create policy own on offer using (supplier = 'acme'); select freshness.grant_duty('policy', 'watcher')""")
    assert watcher.column("select source from freshness.audit_log") == ["acme"]
    assert watcher.column("select key ->> 'supplier' from freshness.audit_sample('offer', 5)") == ["acme"]
    for query in [*audits, *(f"select freshness.{call}" for call in upkeep)]:
        watcher.run(query)


@pytest.mark.debian_modules
def test_the_documented_pg_cron_line():
    (line,) = re.findall(r"^select cron\.schedule\(.*;$", (ROOT / "docs" / "monitor-upkeep.md").read_text(), re.M)
    settings = {"shared_preload_libraries": "pg_cron", "cron.use_background_workers": "on"}
    with running(settings) as cluster, closing(cluster.connect()) as db:
        db.run("create extension pg_freshness; create extension pg_cron;" + TABLE + GUARD)
        db.run(line)
        # pg_cron counts in whole minutes, but runs an @reboot job at once.
        db.run("select cron.alter_job(jobid, schedule => '@reboot') from cron.job")
        cluster.control("stop")
        cluster.control("start")
        with closing(cluster.connect()) as restarted:
            wait_until(
                lambda: restarted.rows("select from cron.job_run_details where status in ('succeeded', 'failed')"), 90
            )
            assert restarted.column("select status from cron.job_run_details") == ["succeeded"]
            assert restarted.rows("table freshness.alarms") == []
