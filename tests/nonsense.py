"""What test_nonsense.py passes: a small database, arguments that make sense in it, and values that make none.

Each value is an SQL expression, which the test casts to the argument's type.
"""

SCENE = """
    create table offer (
        supplier text, sku text, price integer, source_version bigint not null, source_as_of timestamptz,
        observed_at timestamptz not null, valid_until timestamptz, tombstoned boolean not null default false,
        primary key (supplier, sku));
    create table booking (supplier text, sku text, foreign key (supplier, sku) references offer);
    create table staging as select 'acme' as supplier, sku, 7 as price, 9 as source_version, 3 as reads
        from unnest('{a,b,c}'::text[]) sku;
    create table no_columns ();
    create view offer_view as select * from offer;
    create sequence counter;
    create type pair as (a integer, b integer);
    select freshness.guard('offer', source_column => 'supplier');
    select count(*) from generate_series(1, 5) n, freshness.ingest('offer', at => now() - (6 - n) * interval '1 day',
        rows => (select jsonb_agg(to_jsonb(s) || jsonb_build_object('price', n, 'source_version', n)) from staging s));
    delete from offer where sku = 'c';
    select freshness.learn('offer'), freshness.note_sequence('acme', 1);

    select freshness.set_source('acme', 10, requests_per_day => 100, at => now() - interval '1 hour');
    select freshness.set_source('idle', 1);
    select freshness.track('acme', '{a,b,c}', 'price', at => now() - interval '1 hour');
    create table claimed as select * from freshness.claim('acme', 1, '1 day');

    select freshness.set_endpoint('offer', 'acme', 'https://acme.example/{sku}', at => now() - interval '1 hour');
    select freshness.request_refresh('offer', '{"supplier": "acme", "sku": "a"}');
    create table requested as select * from freshness.claim_requests(1, lease => '1 day');

    select freshness.record_audit('offer', '{"supplier": "acme", "sku": "a", "price": 1}');
    select freshness.log_read('price', 'listing', '1 minute', '1 hour', sample => 1);
    select freshness.maintain();
"""

# These get nonsense too, but no call of them can succeed on a server without Citus.
NEED_CITUS = {"gather", "prepare_citus", "run_on"}

# What must go on working after a write to a table whose name starts like this, whatever was written.
AFTERWARDS = {
    "queue_": """
        select count(*), max(q::text) from freshness.queue q;
        select freshness.replan(source), s::text from freshness.sources s;
        select freshness.complete(ticket, 200, true, at => at)
        from freshness.sources, unnest(array[now(), now() + '2 days']) at, freshness.claim(source, 5, at => at)
    """,
    "endpoint": """
        select e::text from freshness.endpoints e;
        select f::text from freshness.failed_requests f;
        select freshness.complete_request(ticket, 200, body => '{"price": 1, "source_version": 9}', at => at)
        from unnest(array[now(), now() + '2 days']) at, freshness.claim_requests(5, at => at)
    """,
    "harm_": "select freshness.learn('offer'), freshness.assess_row(o, 'price', 'listing')::text from offer o",
    "policy": """
        select b::text, freshness.answer(1, 'acme', now() - interval '1 hour', field_class, decision, tier => t.name)
        from freshness.budgets b, freshness.tiers t
    """,
    "read_": "select r::text from freshness.age_report r",
    "audit_": "select r::text from freshness.drift_report r",
}


def quoted(*texts):
    return ["'" + str(text).replace("'", "''") + "'" for text in texts]


def over(aggregate, rows="true"):
    return f"(select freshness.{aggregate} from generate_series(1, 20) n where {rows})"


HAZARD = "freshness.hazard_from_polls(20, 3, '1 hour')"
PROFILE = over("profile_agg(now() - n * interval '1 hour', now() - (n - 1) * interval '1 hour', n < 5)")
TALLY = """freshness_internal.profile_step('{"v1": {}}', now() - interval '1 hour', now(), true, 'UTC')"""
PRIOR = over("prior_agg(freshness.hazard_from_polls(20, n, '1 hour'))")
DRIFT = over("drift_agg(n < 3, true)")
AGE = over("age_agg(n * interval '1 minute', '10 minutes')")
ROW = """'{"supplier": "acme", "sku": "a", "price": 8, "source_version": 5}'"""
FEED = "(select f from freshness_internal.watched_feeds(now()) f limit 1)"
HEADERS = """'{"ETag": "a", "Age": "5"}'"""

# A sane argument is looked up by "function.argument", then by "argument type", then by its type.
SANE = {
    "boolean": "true",
    "integer": "2",
    "bigint": "2",
    "double precision": "0.5",
    "interval": "'1 hour'",
    "timestamp with time zone": "now()",
    "timestamp with time zone[]": "array[now() - interval '2 hours', now() - interval '1 hour']",
    "time without time zone[]": "'{06:00}'",
    "tstzrange": "tstzrange(now() - interval '1 day', now() + interval '1 day')",
    "bigint[]": "'{40, 50, 60}'",
    "text[]": "'{a, d}'",
    "name[]": "'{supplier, sku}'",
    "guard.local": "'{}'",
    "guard.time_zone": "'UTC'",
    "bytea": "'ab'",
    "character varying": "'price'",
    "set_watermark.source": "'acme'",
    "jsonb": ROW,
    "regclass": "'offer'",
    "regrole": "'pg_monitor'",
    "anyelement": "3",
    '"any"': "now(), now(), now(), false",
    **{f"{name}_columns.target": "null" for name in ("evaluate", "assess", "label", "note_read", "explain", "risk")},
    "anycompatible": "3",
    "record": "(select o from offer o where sku = 'a')",
    "freshness.hazard_summary": HAZARD,
    "freshness.prior": PRIOR,
    "freshness.profile": PROFILE,
    "freshness.profile_tally": TALLY,
    "freshness.finding": "'drift'",
    "freshness.drift_summary": DRIFT,
    "freshness.drift_summary[]": f"array[{DRIFT}]",
    "freshness.age_summary": AGE,
    "freshness.feed_slot[]": "'{}'",
    "freshness.write_count": "null",
    "freshness.alarm_episode": "null",
    "regclass[]": "'{offer}'",
    "freshness_internal.known_feed": FEED,
    "tid": "'(0, 1)'",
    "oid": "'offer'::regclass",
    "freshness.guards": "(select g from freshness.guards g)",
    "hazard_summary_in.1": f"textout({HAZARD}::text)",
    "prior_in.1": f"textout({PRIOR}::text)",
    "profile_in.1": f"textout({PROFILE}::text)",
    "profile_tally_in.1": f"textout({TALLY}::text)",
    "drift_summary_in.1": f"textout({DRIFT}::text)",
    "age_summary_in.1": f"textout({AGE}::text)",
    "since timestamp with time zone": "now() - interval '3 hours'",
    "guard_id bigint": "(select guard_id from freshness.guards)",
    "ticket bigint": "(select ticket from claimed)",
    "status integer": "200",
    "results jsonb": "(select jsonb_agg(jsonb_build_object('ticket', ticket, 'status', 200)) from claimed)",
    "staging regclass": "'staging'",
    "reads_from regclass": "'staging'",
    "guard_commitment.target": "'booking'",
    "guard.source_column": "'supplier'",
    "guard.fields": """'{"price": ["price"]}'""",
    "history interval": "'28 days'",
    "keep interval": "'100 days'",
    "period interval": "'1 day'",
    "rate double precision": "0.0001",
    "refresh_rate double precision": "0.0001",
    "sample double precision": "1",
    "set_field_class.rate": "null",
    "capacity double precision": "10",
    "requests_per_second double precision": "10",
    "requests_per_day double precision": "100",
    "burst double precision": "10",
    "min_interval interval": "'1 minute'",
    "costs jsonb": """'{"price": 2}'""",
    "draw_report.facts": """(select '{"database": "d", "at": 0, "period": 60}'
        || jsonb_object_agg(section, '{"total": 0, "entries": []}'::jsonb)
        from unnest('{alarms,feeds,audits,risks,forecasts,ages}'::text[]) section)""",
    "join_source.source": "'acme'::text",
    "create_guard_triggers.settings": "'{}'",
    "set_field_class.name": "'price'",
    "set_decision.name": "'listing'",
    "set_tier.name": "'hot'",
    "drop_field_class.name": "'price'",
    "drop_decision.name": "'listing'",
    "drop_tier.name": "'hot'",
    "gather.view": "'node_change_log'",
    "drop_source.name": "'idle'",
    "set_harm.column": "'price'",
    "set_harm.threshold": "4",
    "requests_per_day double precision[]": "'{10, 100}'",
    "url text": "'https://acme.example/v2/{sku}'",
    "origins text[]": "'{https://acme.example}'",
    "field_classes text[]": "'{price}'",
    "set_endpoint.field_classes": "null",
    "drop_endpoint.field_classes": "null",
    "set_endpoint.columns": """'{"price": "$.amount"}'""",
    "complete_request.ticket": "(select ticket from requested)",
    "tickets bigint[]": "array(select ticket from requested)",
    "statuses integer[]": "'{200}'",
    "headers jsonb": HEADERS,
    "headers jsonb[]": f"array[{HEADERS}]",
    "body text": ROW,
    "bodies bytea[]": f"array[{ROW}]",
    "complete.retry_after": "'120'",
    **{
        f"{name} text": f"'{value}'"
        for value, names in {
            "acme": "source name stream subject",
            "a": "key probe_key etag last_modified part",
            "price": "field_class probe_field_class",
            "listing": "decision",
            "queue": "duty",
            "silence": "alarm",
            "changes": "log",
            "rise": "harm",
            "learn": "action",
            "this": "nodes",
            "select 1": "command",
            "stored": "high_water",
            "UTC": "time_zone",
            "hot": "tier",
            "relative": "style",
            "^(.)": "group_pattern",
        }.items()
        for name in names.split()
    },
}

NUMBERS = [0, -0.0, -1, 1, 5e-324, 1e-300, 1e-9, 1 - 1e-16, 1e9, 1e18, 1e300, 1.7976931348623157e308, -1e308]
INTEGERS = [0, -1, 1, 999, 2**31 - 1, -(2**31)]
TIMES = ["infinity", "-infinity", "4714-11-24 00:00Z BC", "294276-12-31 23:59:59.999999Z", "epoch"]
TIMES += ["0001-01-01 00:00Z", "1000-01-01 00:00Z", "9999-12-31 23:59:59Z"]
SPANS = ["0", "1 us", "-1 us", "1 month -30 days", "366 days", "999 years", "178000000 years", "-178000000 years"]
SPANS += ["2147483647 days", "9223372036854775807 us", "-9223372036854775807 us"]
TEXTS = [*quoted("", " ", "'\"\\; %s %1$I (", "é€😀", "NaN", "-1", "9" * 30), "repeat('é', 5000)"]
# Text that does not compress, to overflow an index entry.
TEXTS += ["(select string_agg(md5(n::text), '') from generate_series(1, 400) n)"]
JSONS = quoted("null", "{}", "[]", "[null]", "[[]]", "[{}]", '""', "1e1000", '{"": ""}', '{"price": []}')
JSONS += ["repeat('[', 3000) || repeat(']', 3000)"]
# Each member of a sane object is also replaced by each of these, and each optional member added.
MEMBERS = quoted("null", '""', '"NaN"', '"infinity"', '"-infinity"', "-1", "0.5", "1e1000", "true", "[]", "{}")
OPTIONAL_MEMBERS = {
    "rows": ["observed_at", "source_as_of", "valid_until", "tombstoned", "_audit"],
    "results": ["changed", "content_hash", "etag", "last_modified", "retry_after"],
    "headers": ["Date", "Retry-After", "Link", "Location", "RateLimit", "X-RateLimit-Remaining", "X-RateLimit-Reset"],
}
SCALARS = ["'NaN'::float8", "'infinity'::numeric", "''::text", "'{}'::json", "'{}'::int[]", "point(0, 0)", "row()"]
SCALARS += ["'-infinity'::timestamptz", "1e1000", "'-178000000 years'::interval"]

# Besides NULL. An array type that is not listed gets its element's values, and arrays of odd shapes.
NONSENSE = {
    "boolean": ["false", "true"],
    "integer": quoted(*INTEGERS),
    "bigint": quoted(*INTEGERS, 2**40 - 1, 2**63 - 1, -(2**63)),
    "double precision": quoted("NaN", "Infinity", "-Infinity", *NUMBERS),
    "numeric": quoted("NaN", "Infinity", "-Infinity", "1e1000", "1e-1000", *NUMBERS),
    "jsonpath": quoted("$.**", "strict $.a.b", "$ == 1", "$x", "1 / 0", "$[last]", "$.datetime()"),
    "interval": quoted(*SPANS),
    "timestamp with time zone": quoted(*TIMES),
    "time without time zone": quoted("00:00", "24:00"),
    "tstzrange": quoted("empty", "(,)", "[-infinity,infinity]", "[infinity,infinity]", f'["{TIMES[2]}","{TIMES[3]}"]'),
    "text": TEXTS,
    "character varying": TEXTS,
    "name": [*quoted("", "ctid", "price"), "repeat('é', 100)"],
    "cstring": quoted("", "{}", "null", '{"v1": {}}', '{"v1": null}', '{"v2": {}}', "[" * 3000),
    "bytea": ["''", "repeat('x', 100000)"],
    "jsonb": JSONS,
    "regclass": ["0", "4000000000", *quoted("no_columns", "offer_view", "offer_pkey", "counter", "pair", "staging")]
    + quoted("offer", "pg_class", "freshness.guards"),
    "regrole": ["0", "4000000000"],
    "oid": ["0", "4000000000", "'staging'::regclass", "'offer_pkey'::regclass"],
    "anyelement": SCALARS,
    '"any"': ["1", "1, 2, 3, 4", "now(), now(), now(), 'x'::text, 1", "now(), now(), now(), true, '[1]'::jsonb"],
    "anycompatible": SCALARS,
    "record": [
        "row()",
        "row(null, 1)",
        "null::offer",
        "(select s from staging s limit 1)",
        "jsonb_populate_record(null::offer, '{}')",
        *(f"row('acme', 'a', 1, 1, {time}, {time}, {time}, false)::offer" for time in quoted(*TIMES)),
        "(select r from (select 1 observed_at, 2 source_as_of, 3 valid_until, 4 tombstoned) r)",
    ],
    "freshness.hazard_summary": [
        over("hazard_agg('1 hour', true)", "false"),
        over("hazard_agg('0', true)"),
        "freshness.hazard_from_polls(1099511627775, 1099511627775, '1 us')",
        "freshness.hazard_from_polls(1, 0, '999 years')",
        "freshness.hazard_from_events(1099511627775, '1 us')",
        "freshness.hazard_from_events(0, '0')",
    ],
    "freshness.prior": [
        over(f"prior_agg({HAZARD})", "false"),
        over("prior_agg(freshness.hazard_from_events(1099511627775, '1 us'))"),
        over("prior_agg(freshness.hazard_from_events(0, '999 years'))"),
    ],
    "freshness.profile": [
        over("profile_agg(now(), now(), true)"),
        f"""'{{"v1": {{"time_zone": "Pacific/Apia", "weights": {[1e5] + [1] * 23}}}}}'""",
    ],
    "freshness.profile_tally": quoted('{"v1": {}}'),
    "freshness.finding": quoted("correct", "loss"),
    "freshness.drift_summary": [
        over("drift_agg(true, true)", "false"),
        over("drift_agg('loss', true, 1, 1e15)"),
        over("drift_agg('correct', true, 0, 1e-12)"),
        over("drift_agg('drift', true, null, 0)"),
    ],
    "freshness.age_summary": [
        over("age_agg('0', '0')", "false"),
        over("age_agg('0', '0')"),
        over("age_agg(null, null)"),
        over("age_agg('9223372036854775806 us', '0')"),
    ],
    "freshness.feed_slot": ["jsonb_populate_record(null::freshness.feed_slot, '{}')"],
    **{
        name: [f"jsonb_populate_record(null::{name}, '{{}}')"]
        for name in ("freshness.write_count", "freshness.alarm_episode", "freshness_internal.known_feed")
    },
    "tid": quoted("(0, 0)", "(4294967295, 65535)"),
    "freshness.guards": ["jsonb_populate_record(null::freshness.guards, '{}')"],
}
