"""A guarded row is judged by what has been learnt of it, with no argument from the caller."""

from datetime import timedelta

import pytest

TABLE = """
    create table t (shop text, sku text, units int, odd int, observed_at timestamptz not null,
                    tombstoned boolean not null default false, primary key (shop, sku));
    select freshness.guard('t', version => 'observed_at', source_column => 'shop',
                           fields => '{"availability": ["units"], "unlisted": ["odd"]}');
    do $$ begin for poll in 0 .. 720 loop
      insert into t select 'a', sku, units, units, now() - age - (720 - poll) * interval '2 min'
      from (values ('fast', poll / 2, interval '90 s'), ('slow', 4, '160 s')) item (sku, units, age)
      on conflict (shop, sku) do update
      set units = excluded.units, odd = excluded.odd, observed_at = excluded.observed_at;
    end loop; end $$"""
SERVED = "select sku from {} where freshness.evaluate_row(t, 'availability', 'reservation') = 'serve'"
BUDGET = "select a.budget, a.origin from t, freshness.assess_row(t, 'availability', 'quote'{}) a where sku = %s"


@pytest.fixture
def learnt(db):
    db.run(TABLE)
    assert db.column(SERVED.format("t")) == ["fast"]
    db.run("select freshness.maintain()")
    return db


def test_verdicts_commitments_and_audits_agree(learnt):
    learnt.run("create view v as select * from t")
    for rows in (
        "t",
        "v t",
        "(select t from t offset 0) whole, lateral (select (t).sku) s",
        "(select * from t) t",
        "(select *, null::timestamptz as valid_until from v order by sku limit 9) t",
        "(with c as materialized (select * from t) select * from c offset 0) t",
        "(select * from t join (values ('a')) s (shop) using (shop) offset 0) t",
        "generate_series(1, 1) n left join (select *, 1 as one from t) t on one = n",
    ):
        assert learnt.column(SERVED.format(rows)) == ["slow"], rows
    assert learnt.column("with c as materialized (table t) " + SERVED.format("c t")) == ["slow"]
    learnt.run("create table booking (shop text, sku text, foreign key (shop, sku) references t)")
    learnt.run("select freshness.guard_commitment('booking', 't', 'availability', 'reservation')")
    learnt.fails("23R01", "insert into booking values ('a', 'fast')")
    learnt.run("insert into booking values ('a', 'slow')")
    audit = """select key ->> 'sku' from freshness.record_audit(
                   't', (select jsonb_agg(to_jsonb(t) - 'odd') from t), 'reservation') where in_budget"""
    assert learnt.column(audit) == ["slow"]


def test_a_subquerys_own_expiry_counts(learnt):
    rows = "(select *, null::timestamptz as source_as_of, now() - interval '1 s' as valid_until from t) t"
    assert learnt.column(SERVED.format(rows)) == []


def test_a_role_may_read_through_a_barrier_view_alone(learnt):
    role = f"viewer_{learnt.name}"
    learnt.run("create view v with (security_barrier) as select * from t")
    learnt.run(f"create role {role}; grant select on v to {role}; set role {role}")
    assert learnt.column(SERVED.format("v t")) == ["slow"]
    made_up = "select freshness.evaluate_row(('a', 'slow', 1, 1, now(), false)::t, 'availability', 'quote')"
    assert learnt.value(made_up) == "revalidate_first"


def test_the_risk_at_the_budget_is_the_tolerance(learnt):
    risk = """select b.p_wrong from t, freshness.assess_row(t, 'availability', 'quote') a,
              freshness.assess_row(t, 'availability', 'quote', at => observed_at + a.budget) b"""
    assert learnt.column(risk) == pytest.approx([0.03, 0.03], rel=0.2)


def test_what_overrides_a_learnt_budget(learnt):
    budget, origin = learnt.row(BUDGET.format(""), "slow")
    assert origin == "learnt" and budget > timedelta(minutes=10)
    assert learnt.row(BUDGET.format(", rate => 1"), "slow")[1] == "given"
    assert learnt.row(BUDGET.format(", 'cold'"), "slow")[0] < budget * 1.1
    learnt.run("select freshness.set_budget('availability', 'quote', '5 min')")
    assert learnt.row(BUDGET.format(""), "slow") == (timedelta(minutes=5), "pinned")
    assert learnt.row(BUDGET.format(""), "fast")[1] == "learnt"
    learnt.run("select freshness.set_budget('availability', 'quote', null)")
    learnt.run("select freshness.set_field_class('availability', '20 min', learn => false)")
    by_class = learnt.value("select freshness.budget('availability', 'quote')")
    assert learnt.row(BUDGET.format(""), "slow") == (by_class, "class")
    learnt.run("select freshness.set_field_class('availability', '20 min')")
    assert learnt.row(BUDGET.format(""), "slow")[1] == "learnt"


def test_a_surge_shortens_it(learnt):
    before = learnt.row(BUDGET.format(""), "slow")[0]
    learnt.run("select freshness.set_surge('availability', tstzrange(now() - interval '9 days', now() + '1 day'), 10)")
    assert learnt.row(BUDGET.format(""), "slow")[0] < before / 5


def disagreements(db, more=""):
    """How often evaluate_row differs from assess_row, which always reads the item's own rate, at ages up to days."""
    verdicts = f"""select freshness.evaluate_row(t, 'availability', 'quote', at => at{more}) as alone,
                          (freshness.assess_row(t, 'availability', 'quote', at => at{more})).verdict
                   from t, generate_series(0, 80) n, lateral (select observed_at + 1.2 ^ n * interval '0.2 s') a (at)"""
    count, kinds = db.row(f"select count(*) filter (where alone <> verdict), count(distinct alone) from ({verdicts}) v")
    assert kinds > 1
    return count


def test_a_young_row_or_a_tombstone_needs_no_rate_of_its_own(learnt):
    learnt.run("delete from t where sku = 'fast'")
    fetched = "select pg_stat_get_xact_tuples_fetched('freshness.learnt_rate_pkey'::regclass)"
    for age, rates in ("1 s", 0), ("1 hour", 1):
        new = learnt.connect()
        new.run("begin")
        new.run(f"select freshness.evaluate_row(t, 'availability', 'quote', at => observed_at + '{age}') from t")
        assert new.value(fetched) == rates


@pytest.mark.parametrize(
    ("setting", "more"),
    [
        ("set_tier('hot', 0.05)", ", tier => 'hot'"),
        ("set_tier('cold', 20)", ", tier => 'cold'"),
        ("set_budget('availability', 'quote', '1 s')", ""),
        ("set_surge('availability', tstzrange(now() - interval '9 days', now() + '9 days'), 20)", ""),
        ("set_field_class('availability', '2 s', learn => false)", ""),
        ("set_harm('t', 'units', 'quote', 'fall'), freshness.learn('t')", ""),
        ("learn('t')", ", rate => 0.1"),
    ],
)
def test_a_young_rows_verdict_is_that_of_its_own_rate(learnt, setting, more):
    learnt.run(f"select freshness.{setting}")
    assert disagreements(learnt, more) == 0


def test_so_it_is_while_a_run_in_shares_raises_the_rates(db):
    db.run("""
        create table t (sku int primary key, units int, observed_at timestamptz not null);
        select freshness.guard('t', version => 'observed_at', tombstone => '', fields => '{"availability": ["units"]}');
        insert into t select n, 0, now() - interval '10 days' from generate_series(1, 1200) n;
        update t set units = (sku % 10 = 0)::int, observed_at = now() - interval '1 day';
        select freshness.learn('t', at => now() - interval '1 day');
        do $$ begin for poll in 1 .. 40 loop
          update t set units = units + poll % 2, observed_at = observed_at + interval '30 min' where sku % 20 = 0;
        end loop; end $$""")
    shares = 1
    while not db.value("select is_done from freshness_internal.learn_share('t', '28 days', now(), '2000-01-01')"):
        assert disagreements(db) == 0
        shares += 1
    assert shares > 1 and disagreements(db) == 0


def test_a_learnt_class_need_not_be_in_the_policy(learnt):
    learnt.run("insert into t values ('new shop', 'x', 1, 1, now() - interval '1 s')")
    verdicts = "select sku from t where freshness.evaluate_row(t, 'Unlisted', 'reservation') = 'serve'"
    assert learnt.column(verdicts) == ["slow"]
    assert "misspelt" in learnt.fails("22023", verdicts.replace("Unlisted", "misspelt")).message_primary
    learnt.run("create table booking (shop text, sku text, foreign key (shop, sku) references t)")
    learnt.run("select freshness.guard_commitment('booking', 't', 'unlisted', 'reservation')")
    learnt.fails("23R01", "insert into booking values ('a', 'fast')")


def test_learning_that_is_out_of_date_is_not_used(db):
    db.run(TABLE.replace("now()", "now() - interval '30 days'"))
    db.run("select freshness.learn('t', at => now() - interval '30 days')")
    db.run("update t set observed_at = now() where sku = 'slow'")
    assert [db.row(BUDGET.format(""), sku)[1] for sku in ("fast", "slow")] == ["learnt", "class"]


def test_the_cache_follows_rollbacks_and_other_connections(db):
    db.run(TABLE)
    other = db.connect()
    db.run("begin; select freshness.learn('t')")
    assert db.column(SERVED.format("t")) == ["slow"] and other.column(SERVED.format("t")) == ["fast"]
    db.run("rollback")
    assert db.column(SERVED.format("t")) == ["fast"]
    db.run("select freshness.learn('t')")
    assert other.column(SERVED.format("t")) == ["slow"]


def test_parallel_workers_use_it(learnt):
    learnt.run("""set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0;
                  set parallel_leader_participation = off; set enable_indexonlyscan = off""")
    assert "Gather" in str(learnt.column("explain " + SERVED.format("t")))
    assert learnt.column(SERVED.format("t")) == ["slow"]


def test_a_made_up_row_learns_nothing_of_a_hidden_key(learnt):
    role = f"reader_{learnt.name}"
    learnt.run(f"""create role {role}; grant select on t to {role}; alter table t enable row level security;
                   create policy seen on t using (sku = 'slow'); set role {role}""")
    ask = "select budget, origin from freshness.assess_row(('a', %s, 1, 1, now(), false)::t, 'availability', 'quote')"
    assert learnt.row(ask, "fast") == learnt.row(ask, "no such key") and learnt.row(ask, "fast")[1] == "class"
    assert learnt.row(ask, "slow")[1] == "learnt"


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("bigint", "n - 50"),
        ("text", "n || (array['', '\"', '\\', 'é', chr(10)])[n % 5 + 1]"),
        ("uuid", "md5(n::text)::uuid"),
        ("numeric", "n / 4.0"),
        ("char(9)", "n"),
    ],
)
def test_every_key_finds_its_own_rate(db, kind, key):
    db.run(f"""create table t (zz {kind}, longer smallint default 1, busy boolean, units int,
               observed_at timestamptz not null, tombstoned boolean not null default false,
               primary key (longer, zz))""")
    db.run("""select freshness.guard('t', version => 'observed_at', fields => '{"availability": ["units"]}')""")
    db.run(f"""insert into t (zz, busy, units, observed_at)
               select {key}, n % 2 = 0, 0, now() - interval '100 hours' from generate_series(1, 100) n""")
    db.run("""do $$ begin for poll in 1 .. 100 loop
              update t set units = units + (busy and random() < 0.5)::int,
                           observed_at = observed_at + interval '1 hour';
              end loop; end $$; select freshness.learn('t')""")
    # The first rows are looked up one by one, and the rest in the cache.
    budgets = """select max(a.budget) filter (where busy) * 2 < min(a.budget) filter (where not busy)
                 from t, freshness.assess_row(t, 'availability', 'listing') a"""
    assert db.value(budgets) and db.value(budgets)
