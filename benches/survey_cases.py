"""The survey's data, and each case as (ours, the hand-written alternative or None). {rows} is the input; {n} its size."""

# A case reads best on one line, however long.
# ruff: noqa: E501

COLUMNS = "supplier, sku, price, units, about, source_version, source_as_of, observed_at"
FIELDS = '{"price": ["price"], "availability": ["units"], "descriptive": ["about"]}'
# What comes before this in a case is not timed.
TIMED = "-- timed\n"

# For each size that is read: a table with a week of changes, learnt rates, watermarks, a harm and some noted reads.
SHOP = f"""
create table shop_{{n}} (like plain including all);
select freshness.guard('shop_{{n}}', source_column => 'supplier', fields => '{FIELDS}');
insert into shop_{{n}} select supplier, sku, price, units, left(about, 40), 0, null, now() - interval '8 days' from sample where n <= {{n}};
select format('update shop_{{n}} set units = abs(units + sign(random() - 0.6)), source_version = %s, observed_at = now() - (8 - %1$s - random()) * interval ''1 day''
               where random() < (abs(hashtext(sku)) %% 100 / 140.0) ^ 2', day) from generate_series(1, 7) day \\gexec
select freshness.set_watermark('shop_{{n}}', as_of, supplier, since => now() - interval '9 days') from mark;
select freshness.set_harm('shop_{{n}}', 'units', 'quote', 'fall', threshold => 2), freshness.learn('shop_{{n}}');
select count(freshness.note_read(o, 'availability', 'listing', sample => 0.05)) from shop_{{n}} o;
create table item_{{n}} as select supplier, sku, budget, -ln(0.9) / date_part('epoch', budget) as rate, (random() < 0.05)::int as reads
from shop_{{n}} o, freshness.assess_row(o, 'availability', 'listing');
alter table item_{{n}} add primary key (supplier, sku);
"""
# For each size that is written: one source's export, as a file and as COPY leaves it.
EXPORT = """
create table cells_{n} as select supplier, sku, price::text, units::text, about, source_version::text from fetched where supplier = 'listed {n}';
create table file_{n} as select E'Supplier;SKU;Price;Units;About;Source Version\\n' || string_agg(concat_ws(';', supplier, sku, price, units, about, source_version), E'\\n') as file from cells_{n};
create table page_{n} as select body_for(jsonb_agg(jsonb_build_object('supplier', supplier, 'sku', sku))) as body from cells_{n};
"""


def each(ours: str, other: str | None = None, beside: str = "") -> tuple[str, str | None]:
    """An expression that is computed for each row."""
    query = "select count({}) from {{rows}}" + beside
    return query.format(ours), other and query.format(other)


def whole(ours: str, other: str | None = None) -> tuple[str, str | None]:
    """An aggregate."""
    return f"select {ours} from {{rows}}", other and f"select {other} from {{rows}}"


AGE = "now() - least(observed_at, source_as_of)"
CASE = f"""case when observed_at is null or observed_at > now() + '60 s' then 'refuse' when now() > valid_until then 'revalidate_first'
           when {AGE} <= b.budget then 'serve' when {AGE} <= 4 * b.budget then 'serve_labelled' else 'refuse' end"""
JOINED = " join budget b on b.field_class = lower(class)"
SECONDS = "date_part('epoch', age)"
LABEL = f"""case when {AGE} < '1 min' then 'just now' when {AGE} <= '59 min' then ceil(date_part('epoch', {AGE}) / 60) || ' minutes ago'
            when {AGE} < '24 h' then ceil(date_part('epoch', {AGE}) / 3600) || ' hours ago' else 'on ' || observed_at::date end"""
RISK = f"1 - exp(-rate * date_part('epoch', {AGE}))"
ANSWER = f"""jsonb_build_object('data', jsonb_build_object('value', price, 'fieldClass', class, 'source', supplier,
             'observedAt', observed_at, 'sourceAsOf', source_as_of), 'freshness', jsonb_build_object('state', 'fresh',
             'verdict', {CASE}, 'ageSeconds', extract(epoch from {AGE}), 'budgetSeconds', extract(epoch from b.budget), 'label', {LABEL}))"""
OFFERS = "select count({}) from (select o from offer o limit {{n}}) r"
SUMMARY = ", summary, prior"
MARKED = "now() - greatest(least(observed_at, source_as_of), as_of)"
SHOP_JOIN = "shop_{n} o join item_{n} b using (supplier, sku) left join mark using (supplier)"
SHOP_CASE = CASE.replace("case", "case when tombstoned then 'refuse'").replace(AGE, MARKED)


def by_policy(ours: str, other: str) -> tuple[str, str | None]:
    return each(ours)[0], each(other, beside=JOINED)[0]


def learnt(ours: str, other: str | None) -> tuple[str, str | None]:
    """An expression for each row of a table with learnt rates. By hand, each item's budget is in a table."""
    return f"select count({ours}) from shop_{{n}} o", other and f"select count({other}) from {SHOP_JOIN}"


READS: dict[str, tuple[str, str | None]] = {
    "evaluate": each("freshness.evaluate(observed_at, interval '6 h', false, now(), source_as_of, valid_until)", CASE.replace("b.budget", "interval '6 h'")),
    "evaluate by policy": by_policy("freshness.evaluate(observed_at, class, 'listing', source_as_of, valid_until)", CASE),
    "evaluate_row": by_policy("freshness.evaluate_row(r, class, 'listing')", CASE),
    "assess": by_policy("freshness.assess(observed_at, class, 'listing', source_as_of)", f"row({CASE}, {AGE}, b.budget, {RISK}, {LABEL})"),
    "assess_row": by_policy("freshness.assess_row(r, class, 'listing')", f"row({CASE}, {AGE}, b.budget, {RISK}, {LABEL})"),
    "answer": by_policy("freshness.answer(price, supplier, observed_at, class, 'listing', source_as_of)", ANSWER),
    "budget": by_policy("freshness.budget(class, 'listing')", "b.budget"),
    "label": each("freshness.label(freshness.as_of(observed_at, source_as_of))", LABEL),
    "label_row": each("freshness.label_row(r)", LABEL),
    "evaluate_row, learnt": learnt("freshness.evaluate_row(o, 'availability', 'listing')", SHOP_CASE),
    "evaluate_row, with a harm": learnt("freshness.evaluate_row(o, 'availability', 'quote')", SHOP_CASE.replace("b.budget", "b.budget * units")),
    "assess_row, learnt": learnt("freshness.assess_row(o, 'availability', 'listing')", f"row({CASE}, {AGE}, b.budget, {RISK}, {LABEL})".replace(AGE, MARKED)),
    "label_row, with a watermark": (learnt("freshness.label_row(o)", None)[0], f"select count({LABEL.replace(AGE, MARKED)}) from shop_{{n}} left join mark using (supplier)"),
    "note_read": (learnt("freshness.note_read(o, 'availability', 'listing')", None)[0], f"with read as (select supplier, sku, {MARKED} as age, {SHOP_CASE} as verdict from {SHOP_JOIN}), noted as (insert into read_log select supplier, sku, age, now() from read where random() < 0.01) select count(verdict) from read"),
    "at_risk": ("select count(*) from freshness.at_risk('shop_{n}')", f"select count(s) from (select supplier, sku, class, {SHOP_CASE} from {SHOP_JOIN}, unnest('{{price, availability, descriptive}}'::text[]) class, lateral (select {RISK.replace(AGE, MARKED)} as risk) r where not tombstoned order by reads * risk desc, risk desc limit 100) s"),
    "oldest": whole("freshness.oldest(observed_at)", "case when count(*) = count(observed_at) then min(observed_at) end"),
    "next_publication": each("freshness.next_publication(observed_at, '{06:00}', 'Europe/Oslo')", "(date_trunc('day', observed_at at time zone 'Europe/Oslo' - '6 h'::interval) + '30 h') at time zone 'Europe/Oslo'"),
    "version_from": each("freshness.version_from(observed_at)", "(extract(epoch from observed_at) * 1e9)::bigint"),
    "row_key": (OFFERS.format("freshness.row_key(o)"), OFFERS.format("jsonb_build_object('supplier', (o).supplier, 'sku', (o).sku)")),
    "rate_row": (OFFERS.format("freshness.rate_row(o, 'price')"), None),
    "hazard_agg": whole("freshness.rate(freshness.hazard_agg(age, changed))", "-ln(1 - avg(changed::int) * 0.999) / date_part('epoch', avg(age))"),
    "hazard": whole("freshness.hazard(age, changed)", "-ln(1 - avg(changed::int) * 0.999) / date_part('epoch', avg(age))"),
    "hazard_from_samples": (whole("freshness.hazard_from_samples(observed_at, about)")[0], "select avg(c::int), avg(g) from (select about <> lag(about) over w as c, observed_at - lag(observed_at) over w as g from {rows} window w as (order by observed_at)) s"),
    "hazard_from_polls, rate": each("freshness.rate(freshness.hazard_from_polls(50, units, age))", f"-ln((50.5 - units) / 51) / ({SECONDS} + 1e-6)"),
    "hazard_from_events, rollup": whole("freshness.rollup(freshness.hazard_from_events(units, age + '1 s'))"),
    "polls, changes, exposure, saturated": each("row(freshness.polls(hazard), freshness.changes(hazard), freshness.exposure(hazard), freshness.saturated(hazard))", beside=SUMMARY),
    "rate_bounds": each("freshness.rate_bounds(freshness.hazard_from_polls(50, units, '1 h'))"),
    "rate with a prior": each("freshness.rate(freshness.hazard_from_polls(50, units, '1 h'), prior)", beside=SUMMARY),
    "prior_agg": whole("freshness.prior_agg(freshness.hazard_from_polls(50, units, '1 h'))"),
    "profile_agg": whole("freshness.profile_agg(source_as_of, observed_at, changed, 'Europe/Oslo')"),
    "p_changed": each("freshness.p_changed(rate, age)", f"1 - exp(-rate * {SECONDS})"),
    "budget_for": each("freshness.budget_for(rate, 0.1)", "make_interval(secs => -ln(0.9::float8) / rate)"),
    "budget_for with a profile": each("freshness.budget_for(rate, 0.1, observed_at, profile)", beside=SUMMARY),
    "allocate": ("select count(f) from (select freshness.allocate(rate, 0.01, weight) over (partition by supplier) f from {rows}) s", "select count(f) from (select 0.01 * sqrt(rate * weight) / sum(sqrt(rate * weight)) over (partition by supplier) f from {rows}) s"),
    "shadow_price": ("select count(f) from (select freshness.shadow_price(rate, 0.01, weight) over () f from {rows}) s", None),
    "required_capacity": whole("freshness.required_capacity(rate, 0.9, weight)"),
    "expected_freshness": each("freshness.expected_freshness(rate, 1e-4)", "(1 - exp(-rate / 1e-4)) / (rate / 1e-4)"),
    "expected_lag": each("freshness.expected_lag(rate, 1e-4)", "1e4 * (0.5 - 1e-4 / rate + (1 - exp(-rate / 1e-4)) / (rate / 1e-4) ^ 2)"),
    "next_poll": each("freshness.next_poll(observed_at, rate)", "observed_at + make_interval(secs => 1 / rate)"),
    "next_poll with a profile": each("freshness.next_poll(observed_at, 2 * rate, rate, profile)", beside=SUMMARY),
    "jitter": each("freshness.jitter(age)", "age * (0.85 + 0.3 * random())"),
    "backoff": each("freshness.backoff(units)", "random() * least(interval '60 s', interval '0.5 s' * 2 ^ units)"),
    "priority": each("freshness.priority(weight, rate, age, '1 h')", f"weight * rate * {SECONDS} / 3600"),
    "content_hash": each("freshness.content_hash(to_jsonb(r), '{observed_at}')", "sha256(convert_to((to_jsonb(r) - 'observed_at')::text, 'UTF8'))"),
    "upstream_down": each("freshness.upstream_down('api')", "(select down_since from freshness.sources where source = 'api')"),
    "upstream_down by row": (each("freshness.upstream_down(supplier)")[0], each("down_since is null", beside=" left join freshness.sources on source = supplier")[0]),
    "classify": each("freshness.classify(changed, source_version, units::bigint)", "case when not changed then 'correct' when source_version = units then 'transform' else 'drift' end"),
    "drift_agg": whole("freshness.drift_rate(freshness.drift_agg(changed, units > 2))", "avg(changed::int) filter (where units > 2)"),
    "drift accessors": each("row(freshness.samples(drift), freshness.in_budget_samples(drift), freshness.expected_drift(drift), freshness.loss_rate(drift), freshness.transform_rate(drift))", beside=SUMMARY),
    "drift_bounds, drift_exceeds": each("row(freshness.drift_bounds(drift), freshness.drift_exceeds(drift, 0.1))", beside=SUMMARY),
    "age_agg": whole("freshness.age_percentile(freshness.age_agg(age, '1 h'), 0.99)", "percentile_disc(0.99) within group (order by age)"),
    "age accessors": each("row(freshness.age_percentile(ages, 0.9), freshness.violation_rate(ages))", beside=SUMMARY),
    "silence": each("freshness.silence(units, '{40, 52, 47, 61, 38, 44}')"),
}  # fmt: skip

NEWER = "(select supplier, sku, price + 2 as price, units, about, 9 as source_version, source_as_of, observed_at from {rows}) m"
ASSIGN = ", ".join(f"{column} = excluded.{column}" for column in COLUMNS.split(", ")[2:])
UPSERT = (
    f"insert into {{0}} as o ({COLUMNS}) select {COLUMNS} from {{1}} on conflict (supplier, sku) do update set {ASSIGN}"
)
IF_NEWER = " where excluded.source_version > o.source_version"
JSON = f"(select jsonb_agg(m) from {NEWER})"
KEYS = "(supplier, sku) in (select supplier, sku from {rows})"
FRESH = (
    "(select supplier, sku || '+' as sku, price, units, about, source_version, source_as_of, observed_at from {rows}) m"
)
CONFIRMS = "(select jsonb_agg(m) from (select supplier, sku, source_version from {rows}) m)"

INSERT = UPSERT.replace("do update set " + ASSIGN, "do nothing")
CONFIRM = "update {0} o set observed_at = now(), source_as_of = now() from {1} where (o.supplier, o.sku, o.source_version) = (m.supplier, m.sku, m.source_version)"
POLLED = NEWER.replace("select supplier", "select 'keyed' as supplier")
PATCH = "insert into {0} (supplier, sku, price, source_version, observed_at) select supplier, sku, price, source_version, now() from {1} on conflict (supplier, sku) do update set price = excluded.price, source_version = excluded.source_version, observed_at = excluded.observed_at"
PATCHES = f"(select jsonb_agg(jsonb_build_object('supplier', supplier, 'sku', sku, 'price', price, 'source_version', source_version)) from {NEWER})"
CELLS = "(select supplier, sku, price::numeric, units::int, about, source_version::bigint, null::timestamptz as source_as_of, now() as observed_at from {0} order by 1, 2) m"
SPLIT = "(select string_to_array(line, ';') c from file_{n}, string_to_table(file, E'\\n') with ordinality l (line, n) where n > 1 offset 0) l, lateral (select c[1] as supplier, c[2] as sku, c[3] as price, c[4] as units, c[5] as about, c[6] as source_version) c"
PAGE = "page_{n}, jsonb_populate_recordset(null::plain, body::jsonb -> 'data') p (_), lateral (select 'listed {n}' as supplier) s"
SNAPSHOT = f"with written as ({UPSERT.format('by_hand', CELLS)} returning sku) update by_hand o set tombstoned = true, observed_at = now() where supplier = 'listed {{n}}' and not tombstoned and sku in (select sku from by_hand where supplier = 'listed {{n}}' except select sku from written)"
ETAG = """'{"ETag": "\\"7\\""}'"""


def requests(source: str, batch: int) -> tuple[str, str]:
    """Claims of as many keys as the size says: ours, and by hand."""
    most = f"({{n}} + {batch - 1}) / {batch}"
    return f"freshness.claim_requests({most}, '{source}')", f"claim_by_hand({most}, '{source}', {batch})"


def answers(source: str, batch: int, complete: str) -> tuple[str, str]:
    """The answers to such claims."""
    ours, by_hand = (f"insert into response select ticket, {ETAG}, body_for(keys) from {claim}; {TIMED}" for claim in requests(source, batch))  # fmt: skip
    return ours + complete, by_hand + "select count(complete_by_hand(ticket, headers, body)) from response"


def counted(*sets: str) -> tuple[str, str]:
    ours, other = (f"select count(*) from {one}" for one in sets)
    return ours, other


ONE_BY_ONE = "select count(*) from response, freshness.complete_request(ticket, 200, headers, body)"
AT_ONCE = "select count(*) from (select array_agg(ticket) t, array_agg(200) s, array_agg(headers) h, array_agg(convert_to(body, 'UTF8')) b from response) r, freshness.complete_requests(t, s, h, b)"


def parsed(json: str) -> str:
    return f"jsonb_populate_recordset(null::plain, {json}) m"


def answered(json: str, write: str) -> str:
    """A batch `m`, written by hand, with an outcome for each row."""
    return f"""with m as (select * from {parsed(json)}), written as ({write} returning o.supplier, o.sku)
               select count(row(m.supplier, m.sku, written.sku is null)) from m left join written using (supplier, sku)"""


# Each write is set against the same job done by hand, and against the bare statement on a table with no trigger.
GUARDED = {
    "upsert": (UPSERT.format("offer", NEWER), UPSERT.format("by_hand", NEWER), UPSERT.format("plain", NEWER) + IF_NEWER),
    "insert": (INSERT.format("offer", FRESH), INSERT.format("by_hand", FRESH), INSERT.format("plain", FRESH)),
    "delete": (f"delete from offer where {KEYS}", f"delete from by_hand where {KEYS}", f"update plain set tombstoned = true, observed_at = now() where {KEYS}"),
    "ingest": (f"select count(*) from freshness.ingest('offer', {JSON})", answered(JSON, UPSERT.format("by_hand", "m order by supplier, sku")), UPSERT.format("plain", parsed(JSON)) + IF_NEWER),
    "confirm": (f"select count(*) from freshness.confirm('offer', {CONFIRMS})", answered(CONFIRMS, CONFIRM.format("by_hand", "m")), CONFIRM.format("plain", parsed(CONFIRMS))),
}  # fmt: skip
BARE_WRITES = {f"guarded {name}": (ours, bare) for name, (ours, _, bare) in GUARDED.items()}

WRITES: dict[str, tuple[str, str | None]] = {
    **{f"guarded {name}": (ours, by_hand) for name, (ours, by_hand, _) in GUARDED.items()},
    "patch": (PATCH.format("patched", NEWER), PATCH.format("patched_by_hand", NEWER)),
    "ingest of patches": (f"select count(*) from freshness.ingest('patched', {PATCHES})", answered(PATCHES, PATCH.format("patched_by_hand as o", "m order by supplier, sku"))),
    "ingest_table": ("select count(*) from freshness.ingest_table('offer', 'cells_{n}', look => true)", UPSERT.format("by_hand", CELLS.format("cells_{n}"))),
    "ingest_table of a file": ("select count(*) from freshness.ingest_table('offer', 'file_{n}', look => true)", UPSERT.format("by_hand", CELLS.format(SPLIT))),
    "promote_snapshot": ("select count(*) from freshness.promote_snapshot('offer', 'cells_{n}', now(), 'listed {n}')", SNAPSHOT.replace("{0}", "cells_{n}")),
    "promote_snapshot of a file": ("select count(*) from freshness.promote_snapshot('offer', 'file_{n}', now(), 'listed {n}')", SNAPSHOT.replace("{0}", SPLIT)),
    "promote_snapshot, dry run": ("select count(*) from freshness.promote_snapshot('offer', 'cells_{n}', now(), 'listed {n}', dry_run => true)", f"select o.sku is null, m.sku is null, sign(m.source_version - o.source_version), (m.price, m.units, m.about) = (o.price, o.units, o.about), count(*) from {CELLS.format('cells_{n}')} full join (select * from by_hand where supplier = 'listed {{n}}') o using (sku) group by 1, 2, 3, 4"),
    "upsert under an endpoint": (UPSERT.format("mirror", POLLED), f"with written as ({UPSERT.format('by_hand', POLLED)} returning sku) update poll p set due_at = now() + gap from written w where (p.supplier, p.sku) = ('keyed', w.sku)"),
    "set_watermark": each("freshness.set_watermark('offer', now() + n * interval '1 us', supplier)", "mark_by_hand(supplier, now() + n * interval '1 us')"),
    "note_sequence, set_watermark": each("row(freshness.note_sequence('s', n), freshness.set_watermark('offer', now() + n * interval '1 us', 'supplier 0', 's'))"),
    "explain_row": ("select count(*) from (select o from offer o limit {n}) r, freshness.explain_row(o, 'price', 'listing')", None),
    "row_history": ("select count(*) from {rows}, freshness.row_history('offer', jsonb_build_object('supplier', supplier, 'sku', sku))", "select count(until) from {rows}, lateral (select value, at, lead(at) over (partition by field_class order by at) as until from history h where (h.supplier, h.sku) = (r.supplier, r.sku)) h"),
    "claim_requests": counted(*requests("keyed", 1)),
    "claim_requests, batches": counted(*requests("batched", 50)),
    "complete_request": answers("keyed", 1, ONE_BY_ONE),
    "complete_requests": answers("keyed", 1, AT_ONCE),
    "complete_request, batches": answers("batched", 50, ONE_BY_ONE),
    "complete_request, a listing": (f"insert into response select ticket, {ETAG}, body from freshness.claim_requests(1, 'listed {{n}}'), page_{{n}}; {TIMED}{ONE_BY_ONE}", SNAPSHOT.replace("{0}", PAGE)),
    "request_refresh": ("select freshness.request_refresh('mirror', jsonb_agg(jsonb_build_object('supplier', 'batched', 'sku', sku))) from {rows}", "insert into poll (supplier, sku, due_at) select 'batched', sku, '-infinity' from {rows} on conflict (supplier, sku) do update set due_at = excluded.due_at"),
    "set_endpoint": ("select freshness.set_endpoint('offer', 'listed {n}', 'https://api.example/{sku}')", None),
    "commitment": ("insert into reservation select 'keyed', sku from {rows}", "insert into loose_reservation select 'keyed', sku from {rows}"),
    "note_sequence": each("freshness.note_sequence(supplier, n)", "note_by_hand(supplier, n)"),
    "log_read": each("freshness.log_read(class, 'listing', age, '1 h')"),
    "acquire": each("freshness.acquire('api')"),
    "note_reads": whole("freshness.note_reads('api', array_agg(sku), 'price')"),
    "track": whole("freshness.track('api', array_agg(sku || '+'), 'price')"),
    "untrack": whole("freshness.untrack('api', array_agg(sku), 'price')"),
    "claim, complete": ("select count(freshness.complete(ticket, 200, true)) from freshness.claim('api', {n})", None),
    "claim, complete_many": ("select freshness.complete_many(coalesce(jsonb_agg(jsonb_build_object('ticket', ticket, 'status', 304)), '[]')) from freshness.claim('api', {n})", None),
    "note_hazard": each("freshness.note_hazard('api', sku, 'price', hazard)", beside=SUMMARY),
    "note_history": each("freshness.note_history('api', sku, 'price', array[source_as_of, observed_at], array[observed_at])"),
}  # fmt: skip

# Calls whose work follows the size of a table.
TABLES: dict[str, tuple[str, str | None]] = {
    "learn": ("select freshness.learn('shop_{n}', history => '20 days')", None),
    "learn again": ("select freshness.learn('shop_{n}')", None),
    "forecast": ("select count(*) from freshness.forecast('shop_{n}', array[{n}, 4 * {n}])", None),
    "audit_sample": ("select count(*) from freshness.audit_sample('shop_{n}', 100)", "select count(*) from (select from shop_{n} where not tombstoned order by random() limit 100) s"),
}  # fmt: skip

VIEWS = """duties guards change_log rejected_writes write_stats snapshot_log repair_log stream_gaps rates bucket_rates budgets field_classes
    decisions tiers surges queue sources queue_rates alarms alarm_history alarm_kinds muted_alarms audit_log drift_report
    age_report feed_health retention endpoints failed_requests harms next_request_in()
    check_guards() alarms_at(now()) drift_report_at(now()) age_report_at(now())
    feed_health_at(now()) feed_rhythm(now()) report() maintain() replan('api')"""

# Views, and calls that work on a whole table or change a setting.
UPKEEP = [f"select count(*) from freshness.{name}" for name in VIEWS.split()] + [
    "select freshness.set_harm('offer', 'price', 'listing', 'rise'), freshness.drop_endpoint('mirror', 'keyed')",
    "select freshness.purge_tombstones('offer', '0')",
    "select count(*) from freshness.record_audit('offer', (select jsonb_agg(s) from sample s where n <= 500))",
    "select freshness.profile_weights(profile), freshness.profile_time_zone(profile), freshness.age_histogram(ages) from summary",
    "select freshness.unguard('offer'), freshness.guard('offer'), freshness.guard_commitment('reservation', 'mirror', 'price', 'quote')",
    "select freshness.set_field_class('x', '1 h'), freshness.set_decision('x', 0.1, true), freshness.set_tier('x', 2), "
    "freshness.set_budget('x', 'x', '1 s'), freshness.set_surge('x', '(,)', 2), freshness.drop_surge('x'), "
    "freshness.drop_tier('x'), freshness.drop_decision('x'), freshness.drop_field_class('x')",
    "select freshness.set_source('api', 9), freshness.reset_source('api'), freshness.drop_source('api')",
    "select freshness.forget_stream('x'), freshness.forget_feed('offer'), freshness.mute_alarm('silence')",
    "select freshness.set_retention(log, keep) from freshness.retention",
    "select freshness.grant_duty('queue', 'pg_monitor'), freshness.revoke_duty('queue', 'pg_monitor')",
]
