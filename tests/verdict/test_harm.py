"""With a harm set, a row is judged by the risk of a move that hurts, given the value that it holds."""

import pytest

# Every item sells one unit about every ten minutes, and is restocked when it runs out.
SETUP = """
    create table t (sku int primary key, units int, source_as_of timestamptz, observed_at timestamptz not null,
                    valid_until timestamptz, tombstoned boolean not null default false);
    select freshness.guard('t', version => 'observed_at', fields => '{"availability": ["units"]}'), setseed(0.1);
    insert into t select n, 1 + n * 3, null, now() - interval '50 h 3 min' from generate_series(0, 59) n;
    do $$ begin for poll in 1 .. 600 loop
      update t set observed_at = observed_at + interval '5 min',
                   units = case when random() < 0.5 then units when units = 0 then 180 else units - 1 end;
    end loop; end $$;
    select freshness.learn('t')"""
HARM = "select freshness.set_harm('t', 'units', 'reservation', 'fall', 4); select freshness.learn('t')"
SERVED = """select count(*) filter (where units > 60), count(*) filter (where units in (4, 5))
            from {} o where freshness.evaluate_row({}, 'availability', {}) = 'serve'"""


@pytest.fixture
def stock(db):
    db.run(SETUP)
    db.run("update t set units = 4, observed_at = observed_at + interval '1 s' where sku = 0")
    db.run("update t set units = 150, observed_at = observed_at + interval '1 s' where sku = 1")
    return db


def served(db, rows="t", row="o", decision="'reservation'"):
    return db.row(SERVED.format(rows, row, decision))


def test_plenty_is_served_for_longer_than_the_last_few_by_every_path(stock):
    stock.run("prepare before as " + SERVED.format("t", "o", "'reservation'"))
    assert stock.row("execute before") == (0, 0)
    stock.run(HARM)
    plenty = (stock.value("select count(*) from t where units > 60"), 0)
    assert stock.row("execute before") == served(stock, row="coalesce(o)") == plenty
    assert served(stock, decision="(select 'Reservation')") == served(stock, "(table t union all table t limit 60)")
    assert (
        served(stock, "(select sku, units, source_as_of, observed_at, valid_until, false tombstoned from t)") == plenty
    )
    assert served(stock, decision="'quote'") == served(stock, decision="'reservation', rate => 1e-3") == (0, 0)

    stock.run("create table booking (sku int references t)")
    stock.run("select freshness.guard_commitment('booking', 't', 'availability', 'reservation')")
    stock.fails("23R01", "insert into booking values (0)")
    stock.run("insert into booking values (1)")
    audit = """select key ->> 'sku' from freshness.record_audit(
                   't', (select jsonb_agg(t) from t where sku < 2), 'reservation') where in_budget"""
    assert stock.column(audit) == ["1"]


def test_a_row_without_the_column_counts_every_change(stock):
    stock.run(HARM)
    for units in "", "150 as units,":
        rows = f"(select sku, {units} source_as_of, observed_at, valid_until, tombstoned from t where sku = 1)"
        facts = dict(stock.rows(f"select e.* from {rows} o, freshness.explain_row(o, 'availability', 'reservation') e"))
        assert facts["verdict"] == "revalidate_first" and "lacks" in facts["harm"]


def test_only_a_column_that_matters_is_passed(stock):
    stock.run(HARM)

    def is_passed(call):
        return "units" in "".join(stock.column(f"explain verbose select freshness.{call} from t o where sku = 1"))

    assert is_passed("evaluate_row(o, 'availability', 'reservation')")
    assert not is_passed("evaluate_row(o, 'availability', 'quote')") and not is_passed("label_row(o)")
