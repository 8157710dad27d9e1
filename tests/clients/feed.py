"""A supplier's prices, as the batches that a loader is handed."""


def offers(*rows):
    return [{"sku": sku, "price": price, "version": version} for sku, price, version in rows]


FIRST = offers(("A", 100, 1), ("B", 200, 1), ("C", 300, 1))
# One row changes, one comes again as it was, and one is new.
SECOND = offers(("A", 110, 2), ("B", 200, 1), ("D", 400, 2))
# Two changes of B carry one version, as they do when it is a time in whole seconds.
THIRD = offers(("A", 120, 3), ("B", 210, 3))
FOURTH = offers(("B", 220, 3))
# A is from before SECOND; C is newer.
LATE = offers(("A", 100, 1), ("C", 330, 4))

# In the source's order, with the tail delivered twice.
REPLAYED = [SECOND, THIRD, FOURTH, SECOND, THIRD, FOURTH]
AFTER_REPLAYED = {"A": 120, "B": 220, "C": 300, "D": 400}

TABLE = """create table offer (sku text primary key, price integer, version bigint not null,
               observed_at timestamptz not null default now(), tombstoned boolean not null default false);"""
GUARD = """select freshness.guard('{table}', version => 'version', key => '{{sku}}',
                                  fields => '{{"price": ["price"]}}')"""


def prices(db, table):
    """The live rows. A twin need not have a tombstone column."""
    return dict(db.rows(f"select sku, price from {table} t where to_jsonb(t) ->> 'tombstoned' is distinct from 'true'"))


def verdicts(db, table):
    """For a binding decision."""
    return dict(db.rows(f"select sku, freshness.evaluate_row(t, 'price', 'quote')::text from {table} t"))


def changes(db):
    return db.rows("""select key ->> 'sku', (old_value ->> 'price')::int, (new_value ->> 'price')::int
                      from freshness.change_log order by observed_at, 1""")


def lost_guards(db):
    """How many problems check_guards lists, and how many broken_guard alarms there are, once maintain has run."""
    db.run("select freshness.maintain()")
    return db.row("""select (select count(*) from freshness.check_guards()),
                            (select count(*) from freshness.alarms where alarm = 'broken_guard')""")
