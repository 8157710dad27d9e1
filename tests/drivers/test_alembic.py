"""Migrations that create, alter and drop a guarded table."""

import io
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations

from tests.guard.offers import GUARD, ingest, put, state


@contextmanager
def migration(engine):
    with engine.begin() as connection:
        yield Operations(MigrationContext.configure(connection))


def create(op):
    op.execute("create extension if not exists pg_freshness")
    op.create_table(
        "offer",
        sa.Column("supplier", sa.String(40), primary_key=True),
        sa.Column("sku", sa.String(40), primary_key=True),
        sa.Column("price", sa.Integer, nullable=False),
        sa.Column("units", sa.Integer),
        sa.Column("source_version", sa.Integer, nullable=False),
        sa.Column("source_as_of", sa.DateTime(timezone=True)),
        sa.Column("observed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("tombstoned", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.execute(GUARD)


@pytest.fixture
def migrated(db, engine):
    with migration(engine) as op:
        create(op)
    ingest(db, put(1))
    return db


def test_an_offline_script_runs_in_psql(empty_db):
    script = io.StringIO()
    options = {"as_sql": True, "output_buffer": script}
    create(Operations(MigrationContext.configure(dialect_name="postgresql", opts=options)))
    empty_db.psql(script.getvalue(), "--single-transaction")
    assert ingest(empty_db, put(2), put(1)) == ["inserted", "stale"]


def test_columns_change_in_one_transaction_with_the_guard(migrated, engine):
    with migration(engine) as op:
        op.alter_column("offer", "price", new_column_name="cents")
        op.alter_column("offer", "source_version", type_=sa.BigInteger)
        op.alter_column("offer", "sku", type_=sa.Text)
        op.execute(GUARD.replace('["price"]', '["cents"]'))
    assert ingest(migrated, put(2**40, cents=5), put(2, cents=6)) == ["updated", "stale"]
    assert migrated.rows("select * from freshness.check_guards()") == []


def test_a_backfill_binds_its_reason_and_ends_with_the_transaction(migrated, engine):
    with migration(engine) as op:
        op.execute(sa.select(sa.func.set_config("freshness.repair", "prices are now in cents", True)))
        op.execute("update offer set price = price * 100")
    assert state(migrated)[:2] == (1, 10_000)
    assert migrated.column("select reason from freshness.repair_log") == ["prices are now in cents"]
    with pytest.raises(sa.exc.DBAPIError, match="price"), migration(engine) as op:
        op.execute("update offer set price = 1")


def test_an_empty_reason_ends_a_repair(migrated, engine):
    with pytest.raises(sa.exc.DBAPIError, match="without a version"), migration(engine) as op:
        for reason in "a backfill", "":
            op.execute(sa.select(sa.func.set_config("freshness.repair", reason, True)))
        op.execute("update offer set price = 1")


def test_a_downgrade_leaves_nothing(migrated, engine):
    with migration(engine) as op:
        op.drop_table("offer")
        op.execute("drop extension pg_freshness")
    with migration(engine) as op:
        create(op)
    assert ingest(migrated, put(1)) == ["inserted"]


def test_autogenerate_leaves_the_extension_alone(migrated, engine):
    def include_name(name, type_, parent_names):
        return (type_, name) != ("schema", "freshness")

    metadata = sa.MetaData()
    metadata.reflect(engine)
    with engine.connect() as connection:
        for options in {}, {"include_schemas": True, "include_name": include_name}:
            assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
