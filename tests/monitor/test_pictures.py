"""The stalled-feed example, and what the report, the dashboard and the exporter make of it."""

import json
import re
import socket
import subprocess
from contextlib import closing, suppress
from html.parser import HTMLParser
from http.client import HTTPConnection

import pytest
from psycopg.types.json import Jsonb

from tests.cluster import ROOT, wait_until
from tests.monitor.feeds import ingest, maintain, offer

EXAMPLES = ROOT / "examples" / "monitoring"


class Page(HTMLParser):
    """A page's tags, attributes and text."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def incident(shared_db):
    shared_db.psql((EXAMPLES / "incident.sql").read_text())
    shared_db.connect("watcher")
    shared_db.run("select freshness.grant_duty('monitor', 'watcher')")
    return shared_db


def test_a_stall_in_a_demand_spike_fires_silence_and_hot_drift_and_both_clear(incident):
    def raised(hour):
        query = """
            select alarm, subject, extract(epoch from since - yesterday(0)) / 3600
            from freshness.alarms_at(yesterday(%s))"""
        return {(alarm, subject): since for alarm, subject, since in incident.rows(query, hour)}

    stalled = "public.supplier_offer / northgate"
    assert raised(4) == {}
    during = raised(11)
    assert 4 <= during["silence", stalled] <= 4.5
    assert ("drift", f"{stalled} / availability, hot") in during
    assert all(subject.startswith(stalled) for _, subject in during)
    with incident.connection.transaction(force_rollback=True):
        incident.run("call load_snapshots(yesterday(11.1)); call play(yesterday(11), yesterday(18), demand => 3)")
        assert raised(18) == {}
        assert incident.value("select bool_and(cleared_at is not null) from freshness.alarm_history")


def test_muting_the_silence_does_not_blame_its_drift_on_the_policy(incident):
    with incident.connection.transaction(force_rollback=True):
        incident.run("select freshness.mute_alarm('silence')")
        owners = incident.column("select owner from freshness.alarms_at(yesterday(11)) where alarm = 'drift'")
    assert set(owners) == {"source"}


def test_a_report_does_not_pass_muted_alarms_off_as_none(offers):
    offers.run("select freshness.mute_alarm('maintenance')")
    text = Page(offers.value("select freshness.report()")).text
    assert "No alarms, 1 mute" in text and "freshness.muted_alarms" in text


def test_a_queue_alone_is_something_watched(db):
    db.run("select freshness.set_source('acme', 1)")
    maintain(db)
    assert "No alarms" in Page(db.value("select freshness.report()")).text


def test_the_report_is_one_self_contained_page(incident):
    html = incident.value("select freshness.report(yesterday(11))")
    page = Page(html)
    strata = incident.value("select count(drift_rate) from freshness.drift_report_at(yesterday(11))")
    pictures = [html.count(f'aria-label="{name}') for name in ("Changes an hour", "Drift rate", "Reads by age")]
    assert pictures == [2, strata, 5] and "present allowance" in page.text
    assert not page.attributes & {"src", "href"} and not re.search(r"url\(|NaN|\binf\b", html)
    assert incident.value("select problem from freshness.alarms_at(yesterday(11)) limit 1") in page.text


def test_the_riskiest_rows_are_shown_only_to_a_role_that_may_read_them(offers):
    ingest(offers, [offer(1), offer(2, supplier="bolt")])
    watcher = offers.connect("watcher")
    offers.run("select freshness.grant_duty('monitor', 'watcher')")

    def keys():
        return set(re.findall(r"sku (\d), supplier", watcher.value("select freshness.report()")))

    assert keys() == set()
    offers.run("grant select on offer to watcher")
    assert keys() == {"1", "2"}
    offers.run("alter table offer enable row level security; create policy own on offer using (supplier = 'acme')")
    assert keys() == {"1"}


def test_a_locked_table_does_not_hold_up_the_report(offers):
    ingest(offers, offer(1))
    offers.run("select freshness.set_source('acme', 1)")
    offers.connect().run("begin; lock offer")
    assert "Not read: canceling statement due to lock timeout" in Page(offers.value("select freshness.report()")).text


def test_an_empty_report_says_how_to_start(db):
    assert "Nothing is watched yet" in Page(db.value("select freshness.report()")).text


def test_names_stay_text_and_extreme_ages_stay_numbers(offers):
    name = '<script>alert("é")</script>\'&amp;'
    ingest(offers, offer(1, supplier=name))
    reading = offer(1, supplier=name, units=9, _audit={"stratum": name})
    offers.run("select freshness.record_audit('offer', %s)", Jsonb(reading))
    for index, (age, budget) in enumerate(
        [(None, "1 h"), ("0", "0"), ("290000 years", "-1 h"), ("1 us", "9000000 years")]
    ):
        offers.run("select freshness.log_read(%s, %s, %s, %s, 1)", name, str(index), age, budget)
    html = offers.value("select freshness.report(now() + '2 hours')")
    page = Page(html)
    assert "script" not in page.tags and page.text.count(name) >= 10
    assert not re.search(r"NaN|\binf\b", html)


def test_every_query_of_the_dashboard_runs(incident):
    watcher = incident.connect("watcher")
    times = incident.row("""select to_json(now() - interval '7 days') #>> '{}', to_json(now()) #>> '{}'""")
    incident.run("select freshness.set_source('northgate', 2)")
    for panel in json.loads((EXAMPLES / "grafana-dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["rawSql"].replace("$__timeFrom()", f"'{times[0]}'").replace("$__timeTo()", f"'{times[1]}'")
            result = watcher.connection.execute(query)
            assert result.fetchall(), panel["title"]
            assert (result.description[0].name == "time") == (target["format"] == "time_series")


def scrape(port):
    with closing(HTTPConnection("127.0.0.1", port)) as connection, suppress(ConnectionError):
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
    return ""


def test_the_real_exporter_serves_an_alarm_and_then_drops_it(offers, tmp_path):
    offers.connect("freshness_monitor")
    ingest(offers, offer(1))
    offers.run("select freshness.record_audit('offer', %s)", Jsonb(offer(1)))
    offers.run(
        """
            select freshness.grant_duty('monitor', 'freshness_monitor'),
                freshness.log_read('price', 'quote', null, '1 h', 1)"""
    )
    offers.run("select freshness.set_source('acme', 1)")
    offers.run("select freshness.set_endpoint('offer', 'acme', 'https://acme.test/offers/{sku}')")
    shipped = (EXAMPLES / "sql-exporter.yml").read_text()
    config, replaced = re.subn(r"/app\?host=[^&]+", f"/{offers.name}?host={offers.cluster.directory}", shipped)
    assert replaced == 1
    (tmp_path / "config.yml").write_text(config.replace("interval: 1m", "interval: 200ms"))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [
        "prometheus-sql-exporter",
        "-config.file",
        tmp_path / "config.yml",
        "-web.listen-address",
        f"127.0.0.1:{port}",
    ]
    with subprocess.Popen(command, env=offers.cluster.environment) as exporter:
        try:
            names = re.findall(r"name: (freshness_\w+)", shipped)
            wait_until(lambda: all(f"\nsql_{name}{{" in scrape(port) for name in names))
            metrics = "".join(line for line in scrape(port).splitlines(keepends=True) if "sql_freshness" in line)
            subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
            assert 'alarm="maintenance"' in metrics and 'alarm=""' in metrics
            assert re.search(r'^sql_freshness_feed{col="changes".*source="acme".*} 1$', metrics, re.M)
            maintain(offers)
            wait_until(lambda: 'alarm="maintenance"' not in scrape(port))
            assert exporter.poll() is None
        finally:
            exporter.terminate()


def test_the_alert_rules():
    subprocess.run(["promtool", "check", "rules", EXAMPLES / "alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", ROOT / "tests" / "monitor" / "alerts_test.yml"], check=True)
