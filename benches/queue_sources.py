"""Ten times the sources: what `track`, `set_endpoint` and one `claim_requests` then cost."""

from collections.abc import Callable

from benches.harness import Bench

AT = "'2026-01-05Z'"
ROWS = 20
TABLE = """
    drop table if exists offer; drop extension pg_freshness cascade; create extension pg_freshness;
    create table offer (shop text, sku int, cents int, observed_at timestamptz not null,
                        tombstoned boolean not null default false, primary key (shop, sku));
    select freshness.guard('offer', version => 'observed_at', source_column => 'shop');
    insert into offer select 's' || s, n, 1, '2026-01-01'
    from generate_series(1, {sources}) s, generate_series(1, {rows}) n
"""
# A transaction for each source, as a program that declares them would have.
EACH = "do $$ begin for s in 1 .. {sources} loop perform freshness.{call}; commit; end loop; end $$"
SET_UP = {
    "set_source": f"set_source('s' || s, 1000, at => {AT})",
    "track": f"track('s' || s, '{{a,b,c}}', 'price', at => {AT})",
    "set_endpoint": f"set_endpoint('offer', 's' || s, 'https://s' || s || '.example/{{sku}}', at => {AT})",
}
CLAIM = f"select count(*) from freshness.claim_requests(100, lease => '1 day', at => {AT})"


def measure(bench: Bench, sources: int) -> dict[str, float]:
    """Seconds for each source that is set up, and for each claim."""
    db, seconds = bench.db, {}
    db.run("set synchronous_commit = off; set client_min_messages = warning")
    db.run(TABLE.format(sources=sources, rows=ROWS))

    def best(name: str, work: str | Callable[[], object], rounds: int) -> float:
        (time,) = bench.times({f"{name}, {sources:,} sources": work}, rounds).values()
        return time

    for name, call in SET_UP.items():
        seconds[f"{name}, for each source"] = best(name, EACH.format(sources=sources, call=call), 1) / sources
    seconds["a claim of 100 while all are due"] = best("a claim of 100", CLAIM, 10)
    while db.value(CLAIM.replace("100", "100000")):
        pass
    db.run("vacuum")
    db.value(CLAIM)
    seconds["a claim while none is due"] = best("an empty claim", CLAIM, 50)
    return seconds


def run(bench: Bench) -> None:
    few, many = (measure(bench, bench.rows(sources)) for sources in (1_000, 10_000))
    for name in few:
        bench.report(f"growth of {name}", many[name] / few[name], at_most=2)
