"""Django's ORM on the app in shop/, whose second migration guards `Order`."""

import random
from contextlib import nullcontext
from datetime import timedelta

import django
import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

settings.configure(
    INSTALLED_APPS=["tests.clients.shop"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "USER": "postgres"}},
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
)
django.setup()
Order, Twin, Line = (apps.get_model("shop", name) for name in ("Order", "Twin", "Line"))


@pytest.fixture(autouse=True)
def migrated(db):
    connection.settings_dict |= {"HOST": str(db.cluster.directory), "NAME": db.name}
    call_command("migrate", verbosity=0)
    yield
    connection.close()


def states(model=Order):
    return dict(model.objects.values_list("ref", "state"))


def verdict(db, ref):
    return db.value("select freshness.evaluate_row(o, 'price', 'quote')::text from shop_order o where ref = %s", ref)


def age(db):
    """Makes every order a week old."""
    db.run("""begin; set local freshness.repair = 'time passes';
              update shop_order set observed_at = observed_at - interval '7 days'; commit""")


def upsert(model, rows, fields=("state", "version", "deleted_at")):
    orders = [model(ref=ref, state=state, version=version) for ref, state, version in rows]
    return model.objects.bulk_create(orders, update_conflicts=True, unique_fields=["ref"], update_fields=fields)


def test_the_migrations_leave_a_sound_guard_and_nothing_to_migrate(db):
    assert db.column("select target::text from freshness.guards") == ["shop_order"]
    assert db.rows("select * from freshness.check_guards()") == []
    call_command("makemigrations", check=True, dry_run=True, verbosity=0)


def test_a_save_of_a_newer_version_is_fresh_and_one_of_a_note_is_not(db):
    order = Order.objects.create(ref="A", state="open", version=1)
    age(db)
    order.note = "call back"
    order.save()
    assert verdict(db, "A") == "revalidate_first"
    order.state, order.version = "paid", 2
    order.save()
    assert verdict(db, "A") == "serve"
    assert Order.objects.values_list("state", "note").get() == ("paid", "call back")


@pytest.mark.parametrize("options", [{}, {"force_update": True}, {"update_fields": ["state", "version"]}])
def test_a_save_of_an_older_version_is_dropped_without_an_error(options):
    """Django takes a count of no rows for a row that is not there, and inserts it or raises an error."""
    for model in Order, Twin:
        order = model.objects.create(ref="A", state="paid", version=2)
        order.state, order.version = "open", 1
        order.save(**options)
    assert (states(), states(Twin)) == ({"A": "paid"}, {"A": "open"})


def test_a_note_saved_on_an_outdated_object_does_not_undo_the_feed():
    loaded = Order.objects.create(ref="A", state="open", version=1)
    upsert(Order, [("A", "paid", 2)])
    loaded.note = "call back"
    loaded.save()
    assert Order.objects.values_list("state", "version", "note").get() == ("paid", 2, "call back")


def test_a_save_of_other_values_at_the_same_version_stands_but_is_disputed(db):
    order = Order.objects.create(ref="A", state="open", version=1)
    order.state = "paid"
    order.save()
    assert states() == {"A": "paid"} and verdict(db, "A") == "revalidate_first"


def test_an_update_of_a_feed_column_needs_a_version():
    Order.objects.create(ref="A", state="open", version=1)
    with pytest.raises(IntegrityError) as raised:
        Order.objects.update(state="paid")
    assert raised.value.__cause__.sqlstate == "23R02"
    assert Order.objects.update(state="paid", version=2) == 1


def test_a_create_of_a_live_key_fails_as_without_a_guard():
    Order.objects.create(ref="A", state="open", version=1)
    with pytest.raises(IntegrityError, match="duplicate key"):
        Order.objects.create(ref="A", state="paid", version=2)


def test_delete_leaves_a_tombstone_and_create_revives_it_under_its_own_id(db):
    order = Order.objects.create(ref="A", state="paid", version=2)
    Line.objects.create(order=order, text="tyres")
    assert order.delete() == (1, {"shop.Line": 1})
    assert states() == {} and not Line.objects.exists()
    assert Order.with_deleted.get().deleted_at <= timezone.now() and verdict(db, "A") == "refuse"

    late = Order.objects.create(ref="A", state="open", version=1)
    assert states() == {} and late.pk == Order.with_deleted.get().pk
    again = Order.objects.create(ref="A", state="reopened", version=3)
    Line.objects.create(order=again, text="wheels")
    assert list(Line.objects.values_list("order__ref", "order__state")) == [("A", "reopened")]
    assert Order.objects.get().pk == again.pk and verdict(db, "A") == "serve"


def test_a_soft_delete_keeps_its_time_and_outlasts_a_late_save():
    when = timezone.now() - timedelta(hours=1)
    order = Order.objects.create(ref="A", state="open", version=1)
    outdated = Order.objects.get()
    order.deleted_at, order.version = when, 3
    order.save()
    outdated.state, outdated.version = "paid", 2
    outdated.save()
    assert Order.with_deleted.get().deleted_at == when
    order.deleted_at, order.version = None, 4
    order.save()
    assert states() == {"A": "open"}


@pytest.mark.parametrize("manager", ["objects", "with_deleted"])
def test_update_or_create(manager):
    def put(state, version):
        defaults = {"state": state, "version": version, "deleted_at": None}
        order, _ = getattr(Order, manager).update_or_create(ref="A", defaults=defaults)
        assert order.pk == Order.with_deleted.get().pk
        return states()

    assert put("paid", 2) == put("open", 1) == put("paid", 2) == {"A": "paid"}
    Order.objects.all().delete()
    assert put("open", 1) == {}
    assert put("reopened", 3) == {"A": "reopened"}


@pytest.mark.parametrize("fields", [("state", "version"), ("state", "version", "deleted_at")])
def test_bulk_create_gives_each_object_its_own_primary_key(fields):
    """Django pairs the returned keys with the objects by position, so a dropped write must still return its row."""
    upsert(Order, [(ref, "stored", 5) for ref in ("same", "late", "newer", "gone", "back")])
    Order.objects.filter(ref__in=["gone", "back"]).delete()
    batch = [("same", "stored", 5), ("late", "old", 2), ("gone", "old", 2), ("new", "first", 1)]
    batch += [("back", "again", 6), ("newer", "changed", 6)]
    Line.objects.bulk_create([Line(order=order, text=order.ref) for order in upsert(Order, batch, fields)])
    assert dict(Line.objects.values_list("text", "order__ref")) == {ref: ref for ref, _, _ in batch}
    assert states() == {"same": "stored", "late": "stored", "new": "first", "back": "again", "newer": "changed"}


def test_a_plain_bulk_create_over_tombstones_pairs_its_keys_too():
    upsert(Order, [("gone", "stored", 5), ("back", "stored", 5)])
    Order.objects.all().delete()
    batch = [("gone", 2), ("new", 1), ("back", 6)]
    made = Order.objects.bulk_create([Order(ref=ref, state="put", version=version) for ref, version in batch])
    assert {order.ref: order.pk for order in made} == dict(Order.with_deleted.values_list("ref", "pk"))
    assert states() == {"new": "put", "back": "put"}


def test_bulk_create_that_ignores_conflicts_brings_back_a_deleted_order():
    for model in Order, Twin:
        upsert(model, [("live", "stored", 5), ("back", "stored", 5)])
        model.objects.filter(ref="back").delete()
        orders = [model(ref=ref, state="put", version=6) for ref in ("live", "back", "new")]
        model.objects.bulk_create(orders, ignore_conflicts=True)
    assert states() == states(Twin) == {"live": "stored", "back": "put", "new": "put"}


def test_a_revived_order_keeps_the_lines_that_a_soft_delete_left():
    order = Order.objects.create(ref="A", state="open", version=1)
    Line.objects.create(order=order, text="tyres")
    Order.objects.update(deleted_at=timezone.now(), version=2)
    again = Order.objects.create(ref="A", state="reopened", version=3)
    assert [line.text for line in again.line_set.all()] == ["tyres"]


def test_a_late_order_whose_tombstone_was_purged_still_gets_a_key_of_its_own(db):
    upsert(Order, [("gone", "stored", 5)])
    Order.objects.all().delete()
    assert db.value("select freshness.purge_tombstones('shop_order', '0 s')") == 1
    made = upsert(Order, [("gone", "old", 2), ("new", "first", 1)])
    assert {order.ref: order.pk for order in made} == dict(Order.with_deleted.values_list("ref", "pk"))
    assert states() == {"new": "first"}


def test_bulk_update_judges_each_row():
    first, second = upsert(Order, [("A", "stored", 5), ("B", "stored", 5)])
    first.state, first.version, second.state, second.version = "old", 2, "changed", 6
    assert Order.objects.bulk_update([first, second], ["state", "version"]) == 2
    assert states() == {"A": "stored", "B": "changed"}


def apply(model, event):
    """One event, in one of the ways that a webhook's handler is written."""
    how, ref, state, version = event
    values = {"state": state, "version": version}
    if how == "delete":
        model.objects.filter(ref=ref).delete()
    elif how == "upsert":
        upsert(model, [(ref, state, version)])
    elif how == "update_or_create":
        model.objects.update_or_create(ref=ref, defaults=values)
    else:
        with transaction.atomic() if how == "recreate at once" else nullcontext():
            model.objects.filter(ref=ref).delete()
            model.objects.create(ref=ref, **values)


@pytest.mark.parametrize("seed", range(3))
def test_events_in_order_with_a_replayed_tail_end_as_without_a_guard(seed):
    chance = random.Random(seed)
    ways = ["delete", "upsert", "update_or_create", "recreate", "recreate at once"]
    for ref in map(str, range(40)):
        log, version = [], 1
        for number in range(chance.randint(2, 6)):
            version += chance.choice([0, 1, 1])
            log.append((chance.choice(ways), ref, f"state {number}", version))
        log += log[chance.randrange(len(log)) :]
        for event in log:
            apply(Order, event)
            apply(Twin, event)
        assert states().get(ref) == states(Twin).get(ref), log
    assert 0 < len(states()) < 40
