"""Running out of memory is error 53200, and never restarts the server."""

import pytest

from tests.guard.offers import ingest, put

ROW = "jsonb_build_object('supplier', 'a', 'sku', g::text, 'price', 1, 'units', 1, 'source_version', 1)"


def limit(db, megabytes):
    """Lets a connection's process grow by this much."""
    size = db.value("select substring(pg_read_file('/proc/self/status') from 'VmSize:\\s*(\\d+)')::bigint * 1024")
    command = f"prlimit --pid {db.connection.info.backend_pid} --as={size + (megabytes << 20)}"
    db.run(f"copy (select where false) to program '{command}'")


@pytest.mark.parametrize("megabytes", [30, 45, 60])
def test_a_batch_that_does_not_fit_fails_and_the_connection_goes_on(offers, megabytes):
    offers.run(f"create table batch as select jsonb_agg({ROW}) as rows from generate_series(1, 200000) g")
    writer = offers.connect()
    ingest(writer, put(1))
    limit(writer, megabytes)
    writer.fails("53200", "select count(*) from batch, freshness.ingest('offer', rows)")
    assert ingest(writer, put(2)) == ["updated"]


@pytest.mark.parametrize("megabytes", [60, 150])
def test_an_allocation_that_fails_outright_ends_at_most_its_connection(db, megabytes):
    db.run("""create table page (id int primary key, body text, source_version int, observed_at timestamptz,
                                 tombstoned bool);
              select freshness.guard('page'); insert into page values (1, repeat('x', 100000000), 1)""")
    writer = db.connect()
    writer.run("select from freshness.guards")
    limit(writer, megabytes)
    writer.fails("53200", "update page set tombstoned = true")
    assert db.value("select count(*) from page where tombstoned is not true") == 1
