"""The survey's data, and each case as (ours, the hand-written alternative or None). {rows} is the input; {n} its size."""

# A case reads best on one line, however long.
# ruff: noqa: E501

COLUMNS = "supplier, sku, price, units, about, source_version, source_as_of, observed_at"
SETUP = f"""
select setseed(0.7);
create table sample as
select n, 'supplier ' || floor(200 * random() ^ 3) as supplier, repeat('catalogue/', 6) || md5(n::text) as sku,
       round((random() * 500)::numeric, 2) as price, (random() * 9)::int as units, repeat(md5(n::text), 12) as about,
       1::bigint as source_version, seen - interval '3 s' as source_as_of, seen as observed_at,
       null::timestamptz as valid_until, false as tombstoned, now() - seen as age, random() < 0.1 as changed,
       exp(-14 + 6 * random()) as rate, 1 + 9 * random() as weight, (array['price', 'Lead_Time'])[1 + n % 2] as class
from (select n, now() - random() ^ 4 * interval '72 hours' as seen from generate_series(1, {{n}}) n) s;
create unique index on sample (n);
create table budget as select field_class, budget from freshness.budgets where decision = 'listing';

create table plain (supplier text, sku text, price numeric not null, units int, about text, source_version bigint not null,
  source_as_of timestamptz, observed_at timestamptz not null, valid_until timestamptz,
  tombstoned boolean not null default false, primary key (supplier, sku)) partition by hash (supplier);
create table offer (like plain including all) partition by hash (supplier);
create table by_hand (like plain including all) partition by hash (supplier);
select format('create table %s_%s partition of %1$s for values with (modulus 4, remainder %2$s)', t, p)
from unnest(array['plain', 'offer', 'by_hand']) t, generate_series(0, 3) p \\gexec
select freshness.guard('offer', source_column => 'supplier',
                       fields => '{{"price": ["price"], "availability": ["units"], "descriptive": ["about"]}}');
insert into plain ({COLUMNS}) select {COLUMNS} from sample;
insert into offer ({COLUMNS}) select {COLUMNS} from sample;
insert into by_hand ({COLUMNS}) select {COLUMNS} from sample;
select format('update %s set source_version = 2, price = price + 1, observed_at = now() where units < 3', t)
from unnest(array['plain', 'offer', 'by_hand']) t \\gexec

-- A guard and a log for this one table. It keeps no counts, no rejected writes and no tombstones of unseen keys.
create table log (supplier text, sku text, field_class text, old_value text, new_value text, at timestamptz);
create index on log (at);
create function on_update() returns trigger language plpgsql as $$ begin
  if new.source_version < old.source_version then return null; end if;
  if new.tombstoned then
    insert into log values (old.supplier, old.sku, 'price', old.price, null, new.observed_at),
      (old.supplier, old.sku, 'units', old.units, null, new.observed_at), (old.supplier, old.sku, 'about', old.about, null, new.observed_at);
  end if;
  if new.price <> old.price then insert into log values (old.supplier, old.sku, 'price', old.price, new.price, new.observed_at); end if;
  if new.units is distinct from old.units then insert into log values (old.supplier, old.sku, 'units', old.units, new.units, new.observed_at); end if;
  if new.about is distinct from old.about then insert into log values (old.supplier, old.sku, 'about', old.about, new.about, new.observed_at); end if;
  return new; end $$;
create trigger on_update before update on by_hand for each row execute function on_update();
create function on_insert() returns trigger language plpgsql as $$ begin
  insert into log (supplier, sku, at) select supplier, sku, observed_at from added; return null; end $$;
create trigger on_insert after insert on by_hand referencing new table as added execute function on_insert();
create rule on_delete as on delete to by_hand do instead
  update by_hand set tombstoned = true, observed_at = now() where (supplier, sku) = (old.supplier, old.sku) and not tombstoned;

create table reservation (supplier text, sku text, foreign key (supplier, sku) references offer);
create table loose_reservation (supplier text, sku text, foreign key (supplier, sku) references plain);
select freshness.set_decision('lax', 0.99, true), freshness.guard_commitment('reservation', 'offer', 'descriptive', 'lax');
create function check_offer() returns trigger language plpgsql as $$ begin
  perform from plain o where (supplier, sku) = (new.supplier, new.sku) and not tombstoned
    and clock_timestamp() - least(observed_at, source_as_of) < '300 days' for share;
  if not found then raise exception 'stale'; end if; return new; end $$;
create trigger check_offer before insert on loose_reservation for each row execute function check_offer();
create table seen (stream text primary key, high_water bigint);
create table gap (stream text, first_missing bigint, last_missing bigint, primary key (stream, first_missing));
create function note_by_hand(name text, number bigint) returns text language plpgsql as $$ declare last bigint; begin
  select high_water into last from seen where stream = name for update;
  insert into seen values (name, number) on conflict (stream) do update set high_water = number where seen.high_water < number;
  if number > last + 1 then insert into gap values (name, last + 1, number - 1); return 'gap'; end if;
  return case when number <= last then 'late' else 'next' end; end $$;

create table summary as
select freshness.hazard_agg(age, changed) as hazard, freshness.drift_agg(changed, true) as drift,
       freshness.age_agg(age, '1 hour') as ages, freshness.profile_agg(observed_at, now(), changed) as profile
from sample where n <= 200;
create table prior as select freshness.prior_agg(freshness.hazard_from_polls(50, units, '1 hour')) as prior from sample;
select freshness.learn('offer');
select freshness.set_source('api', 1e6), freshness.track('api', array_agg(sku), 'price', at => now() - interval '2 days')
from sample;
select freshness.set_source(supplier, 1) from sample group by supplier;
vacuum analyze;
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


def by_policy(ours: str, other: str) -> tuple[str, str | None]:
    return each(ours)[0], each(other, beside=JOINED)[0]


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
    "commitment": ("insert into reservation select supplier, sku from {rows}", "insert into loose_reservation select supplier, sku from {rows}"),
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

VIEWS = """duties guards change_log rejected_writes write_stats snapshot_log repair_log stream_gaps rates bucket_rates budgets field_classes
    decisions tiers surges queue sources queue_rates alarms alarm_history alarm_kinds muted_alarms audit_log drift_report
    age_report feed_health retention check_guards() alarms_at(now()) drift_report_at(now()) age_report_at(now())
    feed_health_at(now()) feed_rhythm(now()) report() maintain() learn('offer') replan('api') audit_sample('offer',500)"""

# Views, and calls that work on a whole table or change a setting.
UPKEEP = [f"select count(*) from freshness.{name}" for name in VIEWS.split()] + [
    "select freshness.ingest_table('offer', 'sample')",
    "create temp view s as select * from sample where supplier = 'supplier 0'; select freshness.promote_snapshot('offer', 's', now(), 'supplier 0')",
    "select freshness.purge_tombstones('offer', '0')",
    "select count(*) from freshness.record_audit('offer', (select jsonb_agg(s) from sample s where n <= 500))",
    "select freshness.profile_weights(profile), freshness.profile_time_zone(profile), freshness.age_histogram(ages) from summary",
    "select freshness.unguard('offer'), freshness.guard('offer'), freshness.guard_commitment('reservation', 'offer', 'price', 'quote')",
    "select freshness.set_field_class('x', '1 h'), freshness.set_decision('x', 0.1, true), freshness.set_tier('x', 2), "
    "freshness.set_budget('x', 'x', '1 s'), freshness.set_surge('x', '(,)', 2), freshness.drop_surge('x'), "
    "freshness.drop_tier('x'), freshness.drop_decision('x'), freshness.drop_field_class('x')",
    "select freshness.set_source('api', 9), freshness.reset_source('api'), freshness.drop_source('api')",
    "select freshness.forget_stream('x'), freshness.forget_feed('offer'), freshness.mute_alarm('silence')",
    "select freshness.set_retention(log, keep) from freshness.retention",
    "select freshness.grant_duty('queue', 'pg_monitor'), freshness.revoke_duty('queue', 'pg_monitor')",
]
