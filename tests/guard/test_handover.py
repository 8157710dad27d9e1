"""A key that changed hands before any policy said whose it was."""

import pytest

from .test_values import BOOKS

POLICY = "alter table t enable row level security; create policy own on t using (tenant = current_user)"
FUTURE = "update t set price = {}, source_version = 9, observed_at = now() + interval '1 year'"
SEEN = "select new_value ->> 'price' from freshness.change_log order by version"
REJECTED = "select payload ->> 'price' from freshness.rejected_writes"


def owned_by(db, tenant, arguments="local => '{tenant, note, saved_at}'"):
    second = db.connect("second")
    db.run(f"""create table t (id int primary key, tenant text, note text, saved_at timestamptz, price int, {BOOKS});
               select freshness.guard('t', {arguments}); grant all on t to second;
               insert into t (id, tenant, price, source_version) values (1, '{tenant}', 1, 1)""")
    db.run("update t set price = 2, source_version = 2")
    db.run(FUTURE.format(22))
    return second


@pytest.mark.parametrize(
    "steps",
    [
        ["update t set tenant = 'second'", POLICY],
        [
            "update t set tenant = 'other'",
            "update t set tenant = 'second', note = 'x'",
            "select freshness.maintain()",
            POLICY,
        ],
        [
            POLICY,
            "alter table t disable row level security",
            "update t set tenant = 'second'",
            "drop policy own on t",
            POLICY,
        ],
        [
            "alter table t enable row level security; create policy noted on t using (note = 'open')",
            "update t set tenant = 'second'",
            POLICY,
        ],
        [
            "alter table t rename tenant to owner; select freshness.guard('t', local => '{owner, note, saved_at}')",
            "update t set owner = 'second'",
            "alter table t rename owner to tenant; select freshness.guard('t', local => '{tenant, note, saved_at}')",
            POLICY,
        ],
    ],
    ids=["first policy", "after upkeep", "policies paused", "second policy", "renamed"],
)
def test_an_edit_of_a_local_column_hides_the_past_from_a_later_policy(db, steps):
    second = owned_by(db, "first")
    for step in steps:
        db.run(step)
    db.run("update t set price = 3, source_version = 3")
    assert (second.column(SEEN), second.column(REJECTED)) == (["3"], [])
    assert (db.column(SEEN), db.column(REJECTED)) == (["2", "3"], ["22"])


def test_other_edits_hide_nothing(db):
    second = owned_by(db, "second")
    db.run(
        "update t set note = 'x', tenant = tenant; begin; savepoint s; update t set tenant = 'y'; rollback to s; commit"
    )
    db.run(POLICY)
    db.run("update t set note = 'y'")
    assert (second.column(SEEN), second.column(REJECTED)) == (["2"], ["22"])


def test_a_policy_on_a_local_column_hides_what_release_0_1_0_logged(db):
    second = owned_by(db, "second")
    db.run("""create table old as select guard_id, at, outcome, source, key, version, payload
              from freshness.rejected_entry; select freshness.unguard('t')""")
    db.run("select freshness.guard('t', local => '{tenant, note, saved_at}')")
    db.run("""insert into freshness.rejected_entry (guard_id, at, outcome, source, key, version, payload)
              select k.guard_id, at, outcome, source, key, version, payload from old, freshness.guard_claim k""")
    db.run("alter table t enable row level security; create policy priced on t using (price > 0)")
    assert second.column(REJECTED) == ["22"]
    db.run(POLICY)
    assert (db.column(REJECTED), second.column(REJECTED)) == (["22"], [])


def test_with_no_change_log_a_policy_hides_the_writes_rejected_before_it(db):
    second = owned_by(db, "first", "log_changes => false")
    db.run("update t set tenant = 'second', source_version = 3")
    db.run(POLICY)
    db.run(FUTURE.format(33))
    assert second.column(REJECTED) == ["33"]


def test_a_write_rejected_before_its_key_had_a_row_is_not_the_rows(db):
    second = owned_by(db, "second")
    db.run("""insert into t (id, tenant, price, source_version, observed_at)
              values (2, 'first', 99, 1, now() + interval '1 year')""")
    db.run("insert into t (id, tenant, price, source_version) values (2, 'second', 1, 1)")
    db.run(POLICY)
    assert (sorted(db.column(REJECTED)), second.column(REJECTED)) == (["22", "99"], ["22"])


def test_edits_wait_for_no_one_and_upkeep_leaves_one_record_a_column(db):
    second = owned_by(db, "second")
    db.run("insert into t (id, source_version) values (2, 1)")
    db.run("begin; update t set note = 'a', saved_at = now() where id = 1")
    second.run("set lock_timeout = '5s'; update t set note = 'b', tenant = 'b' where id = 2")
    db.run("commit")
    edits = "select column_name from freshness.unlogged_edit order by 1"
    assert db.column(edits) == ["note", "note", "tenant"]
    db.run("select freshness.maintain()")
    assert db.column(edits) == ["note", "tenant"]
