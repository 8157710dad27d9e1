"""Statements that come in the source's order, with any tail replayed, leave the live rows of an unguarded table."""

import json
import random

import psycopg
import pytest

KEYS = range(4)
SET = "a = excluded.a, b = excluded.b, v = excluded.v"
# Each table, how it is guarded, and its live rows.
SHAPES = {
    "flag": ("tombstoned boolean not null default false", "", "not tombstoned"),
    "deleted_at": ("deleted_at timestamp", ", tombstone => 'deleted_at', time_zone => 'UTC'", "deleted_at is null"),
    "patches": ("tombstoned boolean, class_versions jsonb", ", absent => 'keep'", "not tombstoned"),
    "polled": ("tombstoned boolean not null default false", ", polled => true", "not tombstoned"),
    "no tombstone": ("note text", ", tombstone => '', local => '{note}'", "true"),
}


def values(rows):
    return ", ".join(str(row) for row in rows)


def put(rng, rows, are_new):
    """One of the ways in which loaders store whole rows. Each is a transaction, as a list of statements."""
    insert = f"insert into {{t}} (id, a, b, v) values {values(rows)}"
    objects = json.dumps([dict(zip(["id", "a", "b", "v"], row, strict=True)) for row in rows])
    ways = [
        [f"{insert} on conflict (id) do update set {SET}"],
        [f"{insert} on conflict (id) do update set {SET} returning id"],
        [f"do $$ begin {insert} on conflict (id) do update set {SET}; end $$"],
        [f"delete from {{t}} where id in ({values(row[0] for row in rows)})", f"{insert} returning id"],
        [f"""merge into {{t}} t using (values {values(rows)}) s (id, a, b, v) on t.id = s.id
             when matched then update set a = s.a, b = s.b, v = s.v
             when not matched then insert (id, a, b, v) values (s.id, s.a, s.b, s.v)"""],
        [(f"select freshness.ingest('guarded', '{objects}')", f"{insert} on conflict (id) do update set {SET}")],
    ]  # fmt: skip
    # Only the first delivery of a plain INSERT can succeed, so its loader deletes first on a retry.
    return (rng.choice(ways), [insert] if are_new and rng.random() < 0.5 else None)


def log(rng):
    """A source's transactions. A version often stands still, as a time in whole seconds does."""
    live, version, entries = set(), 1, []
    for _ in range(rng.randrange(2, 14)):
        version += rng.random() < 0.6
        keys, kind = rng.sample(KEYS, rng.choice([1, 1, 2, 3])), rng.random()
        if kind < 0.55:
            entries.append(
                put(rng, [(key, rng.randrange(3), rng.randrange(3), version) for key in keys], not live & {*keys})
            )
            live |= {*keys}
        elif kind < 0.8:
            entries.append(([f"delete from {{t}} where id in ({values(keys)})"], None))
            live -= {*keys}
        elif keys[0] in live:
            change = f"{rng.choice('ab')} = {rng.randrange(3)}, v = {version}"
            entries.append(([f"update {{t}} set {change} where id = {keys[0]}"], None))
    return entries


def deliver(db, statements):
    returned = []
    with db.connection.transaction():
        for statement in statements:
            ours, theirs = statement if isinstance(statement, tuple) else (statement, statement)
            for table, sql in ("guarded", ours), ("bare", theirs):
                cursor = db.connection.execute(sql.replace("{t}", table))
                returned += [cursor.fetchall()] if "returning" in sql else []
    assert returned[::2] == returned[1::2]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_log_in_order_ends_as_it_would_with_no_guard(db, shape):
    columns, arguments, is_live = SHAPES[shape]
    for table in "guarded", "bare":
        db.run(f"""create table {table} (id int primary key, a int not null, b int, v bigint not null,
                   observed_at timestamptz not null default clock_timestamp(), {columns})""")
    db.run(f"select freshness.guard('guarded', version => 'v'{arguments})")
    for seed in range(150):
        rng = random.Random(seed)
        entries, history = log(rng), []
        for done, (statements, first_time) in enumerate(entries, 1):
            tail = entries[rng.randrange(done) : done] if rng.random() < 0.3 else []
            for step in [first_time or statements, *(statements for statements, _ in tail)]:
                history.append(step)
                try:
                    deliver(db, step)
                except psycopg.Error as error:
                    pytest.fail(f"seed {seed}: {error}\n{history}")
            select = "select id, a, b, v from {} order by 1"
            assert db.rows(select.format(f"guarded where {is_live}")) == db.rows(select.format("bare")), (seed, history)
        db.run("begin; set local freshness.repair = 'the next log'; truncate guarded, bare; commit")
