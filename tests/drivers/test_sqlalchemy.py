"""An ORM's saves and deletes of guarded rows, and the functions as SQLAlchemy expressions."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import BigInteger, DateTime, MetaData, func, literal, select
from sqlalchemy.dialects.postgresql import ENUM, JSONB, insert
from sqlalchemy.exc import DBAPIError, SAWarning
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from sqlalchemy.orm.exc import StaleDataError

from tests.guard.offers import delete, ingest, put, state, t

VERDICT = ENUM("serve", "serve_labelled", "revalidate_first", "refuse", name="verdict", schema="freshness")


class Base(DeclarativeBase):
    type_annotation_map = {datetime: DateTime(timezone=True)}


class Offer(Base):
    __tablename__ = "offer"
    supplier: Mapped[str] = mapped_column(primary_key=True)
    sku: Mapped[str] = mapped_column(primary_key=True)
    price: Mapped[int]
    units: Mapped[int | None]
    note: Mapped[str | None]
    source_version: Mapped[int] = mapped_column(BigInteger)
    source_as_of: Mapped[datetime | None]
    observed_at: Mapped[datetime]
    valid_until: Mapped[datetime | None]
    tombstoned: Mapped[bool] = mapped_column(default=False)


class LockedOffer(Base):
    """The same table, saved only if its version is still the one that was loaded."""

    __table__ = Offer.__table__
    __mapper_args__ = {"version_id_col": __table__.c.source_version, "version_id_generator": False}


@pytest.fixture
def session(offers, engine):
    ingest(offers, put(5))
    with Session(engine) as session:
        yield session


def save(session, offer, **changes):
    with session.no_autoflush:
        for name, value in changes.items():
            setattr(offer, name, value)
    session.commit()


@pytest.mark.parametrize("model", [Offer, LockedOffer])
def test_a_local_edit_and_a_newer_version_are_saved(offers, session, model):
    offer = session.get(model, ("a", "k"))
    save(session, offer, note="mine")
    assert state(offers) == (5, 100, t(1000))
    save(session, offer, price=90, source_version=6, observed_at=t(2000))
    assert state(offers) == (6, 90, t(2000)) and offer.note == "mine"


def test_a_feed_edit_needs_a_version(offers, session):
    with pytest.raises(DBAPIError) as raised:
        save(session, session.get(Offer, ("a", "k")), price=90)
    assert raised.value.orig.sqlstate == "23R02"


def test_an_older_version_is_dropped(offers, session):
    save(session, session.get(Offer, ("a", "k")), price=90, source_version=4)
    assert state(offers)[:2] == (5, 100)


def test_a_partial_save_is_not_laid_over_a_version_that_came_meanwhile(offers, session):
    offer = session.get(LockedOffer, ("a", "k"))
    ingest(offers, put(6, price=200))
    with pytest.raises(StaleDataError):
        save(session, offer, price=100, units=9, source_version=7)
    assert state(offers)[:2] == (6, 200)


def test_a_delete_leaves_a_tombstone_that_a_newer_version_revives(offers, session):
    session.delete(session.get(Offer, ("a", "k")))
    with pytest.warns(SAWarning, match="0 were matched"):
        session.commit()
    assert state(offers)[:2] == (5, None)
    again = {"supplier": "a", "sku": "k", "price": 1, "source_version": 6, "observed_at": t(2000)}
    session.add(Offer(**again))
    session.commit()
    assert state(offers)[:2] == (6, 1)


def test_an_insert_older_than_an_unseen_delete_stays_dead(offers, session):
    ingest(offers, delete(9, sku="gone"))
    session.add(Offer(supplier="a", sku="gone", price=1, source_version=8, observed_at=t(0)))
    session.commit()
    assert offers.column("select sku from offer where not tombstoned") == ["k"]


def test_an_insert_from_the_future_is_dropped_and_fails_if_it_must_return_a_row(offers, session):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    row = {"supplier": "a", "sku": "new", "price": 1, "source_version": 1, "observed_at": tomorrow}
    session.add(Offer(**row))
    session.commit()
    with pytest.raises(DBAPIError, match="cannot return a row"):
        session.execute(insert(Offer).values(row).returning(Offer.sku))
    assert offers.column("select sku from offer") == ["k"]


def test_a_bulk_upsert_returns_every_row(offers, session):
    statement = insert(Offer)
    fed = {name: statement.excluded[name] for name in ("price", "units", "source_version", "observed_at")}
    statement = statement.on_conflict_do_update(index_elements=["supplier", "sku"], set_=fed).returning(Offer.sku)
    rows = [put(4, observed_at=t(0)), put(1, sku="new", observed_at=t(0))]
    assert session.scalars(statement, rows).all() == ["k", "new"]


def test_functions_as_expressions(session):
    row = {"supplier": "a", "sku": "k", "price": 1, "units": 1, "source_version": 6}
    written = func.freshness.ingest("offer", literal([row], JSONB)).table_valued("key", "outcome")
    assert session.execute(select(written)).all() == [({"supplier": "a", "sku": "k"}, "updated")]
    verdict = func.freshness.evaluate_row(Offer.__table__.table_valued(), "price", "quote", type_=VERDICT)
    assert session.execute(select(Offer.sku, verdict)).all() == [("k", "serve")]
    assert session.scalars(select(Offer.sku).where(verdict <= "serve_labelled")).all() == ["k"]
    old = datetime.now(UTC) - timedelta(hours=2)
    assert session.scalar(select(func.freshness.evaluate(old, timedelta(hours=1), False))) == "serve_labelled"


def test_a_guarded_table_reflects_as_an_ordinary_one(offers, engine):
    metadata = MetaData()
    metadata.reflect(engine)
    assert list(metadata.tables) == ["offer"]
    assert metadata.tables["offer"].columns.keys() == Offer.__table__.columns.keys()
