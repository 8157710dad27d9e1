-- The queue's bookkeeping as it would be written by hand: one table, and one statement for each batch. It keeps the
-- bucket, quota, breaker, leases, validators, retries, absence, fading rates and the log of gaps. It is let off
-- timing polls by the rhythm and prompting groups, and takes its gaps from the square-root rule.

create table source (
  id integer primary key, name text unique, per_second float8, burst float8, per_day float8, price float8,
  tokens float8, refilled_at timestamptz, day date, spent float8, paused_until timestamptz,
  window_at timestamptz, calls float8, failures float8, opened_at timestamptz
) with (fillfactor = 10);

create table item (
  id bigint primary key, source_id integer not null, weight float8 not null, reads float8 not null,
  due_at timestamptz not null, polled_at timestamptz, claimed_at timestamptz, absent_until timestamptz,
  failing_since timestamptz, rate float8, changes float8, seconds float8, recent_changes float8, recent_seconds float8,
  turn integer not null default 0, attempts integer not null default 0, conditionals integer not null default 0,
  last_status integer, key text collate "C" not null, field_class text collate "C" not null,
  etag text, last_modified text, content_hash bytea, unique (source_id, field_class, key)
) with (fillfactor = 75);
create index on item (source_id, due_at);

create table gap (source_id integer, since timestamptz[], until timestamptz[], changed boolean[]);

create function claim(source_name text, max_items integer, lease interval, at timestamptz)
returns table (ticket bigint, key text, field_class text, etag text, last_modified text, probe boolean)
language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off set jit = off as $$
declare
  s source;
  taken bigint;
begin
  select * into strict s from source where name = source_name for no key update;
  if s.paused_until > at or s.opened_at + '30 s' > at then return; end if;
  s.tokens := least(s.burst, s.tokens + s.per_second * greatest(0, date_part('epoch', at - s.refilled_at)));
  if at::date > s.day then s.day := at::date; s.spent := 0; end if;
  return query
    update item i set due_at = at + lease, claimed_at = at, turn = i.turn + 1
    where i.ctid = any (array(
      select d.ctid from item d where d.source_id = s.id and d.due_at <= at order by d.due_at
      limit least(case when s.opened_at is null then max_items else 1 end, floor(s.tokens), floor(s.per_day - s.spent))::int
      for no key update skip locked))
    returning i.id << 20 | i.turn, i.key collate "default", i.field_class collate "default",
              case when i.conditionals < 20 then i.etag end,
              case when i.conditionals < 20 and i.etag is null then i.last_modified end, s.opened_at is not null;
  get diagnostics taken = row_count;
  update source set tokens = s.tokens - taken, refilled_at = greatest(refilled_at, at), day = s.day, spent = s.spent + taken
  where id = s.id;
end $$;

create function complete_many(results jsonb, at timestamptz) returns bigint
language plpgsql set plan_cache_mode = force_generic_plan set enable_hashjoin = off set enable_mergejoin = off set jit = off as $$
declare
  total bigint;
begin
  with done as (
    update item i set
      claimed_at = null, last_status = n.status,
      polled_at = case when n.ok then i.claimed_at else i.polled_at end,
      attempts = case when n.ok then 0 else i.attempts + 1 end,
      failing_since = case when not n.ok then coalesce(i.failing_since, at) end,
      absent_until = case when n.status in (404, 410) then at + '1 hour' when not n.ok then i.absent_until end,
      conditionals = case when n.status = 304 then i.conditionals + 1 when n.ok then 0 else i.conditionals end,
      etag = case when n.status = 200 then n.etag else i.etag end,
      last_modified = case when n.status = 200 then n.last_modified else i.last_modified end,
      content_hash = case when n.status = 200 then n.content_hash else i.content_hash end,
      changes = n.changes, seconds = n.seconds, recent_changes = n.recent_changes, recent_seconds = n.recent_seconds,
      rate = n.rate,
      due_at = at + interval '1 s' * case
        when not n.ok and i.failing_since < at - interval '1 minute' then 240 * (1 - random() / 2)
        when not n.ok then least(60, 2 ^ least(i.attempts, 6)) * random()
        else least(case when n.status in (404, 410) then 3600 else 86400 end,
                   greatest(60, sqrt(2 * n.price / (n.rate * i.weight * (i.reads + 1))) * (0.92 + 0.16 * random()))) end
    from (
      select r.*, o.ctid as place, o.polled_at as since, o.claimed_at as until, s.price, g.ok, g.moved, f.*,
             (3 + f.recent_changes) / (3 * (f.seconds + 86400) / (f.changes + 0.5) + f.recent_seconds) as rate
      from jsonb_to_recordset(results) r (ticket bigint, status integer, changed boolean, content_hash bytea, etag text,
                                          last_modified text, retry_after text)
      join item o on o.id = r.ticket >> 20 and o.turn = r.ticket & 1048575 and o.claimed_at is not null
      join source s on s.id = o.source_id,
      lateral (select coalesce(r.status in (200, 304, 404, 410), false) as ok,
                      r.status = 200 and coalesce(r.changed, r.content_hash <> o.content_hash, r.etag <> o.etag, true) as moved,
                      case when r.status in (200, 304, 404, 410) then date_part('epoch', o.claimed_at - o.polled_at) else 0 end as gap
               offset 0) g,
      lateral (select o.changes * exp(-g.gap / 3.5e6) + g.moved::int as changes,
                      o.seconds * exp(-g.gap / 3.5e6) + g.gap * (1 - 0.5 * g.moved::int) as seconds,
                      o.recent_changes * exp(-g.gap / 2.5e5) + g.moved::int as recent_changes,
                      o.recent_seconds * exp(-g.gap / 2.5e5) + g.gap * (1 - 0.5 * g.moved::int) as recent_seconds
               offset 0) f
    ) n
    where i.ctid = n.place
    returning i.source_id, n.ok, n.moved, n.since, n.until, n.retry_after
  ), logged as (
    insert into gap select source_id, array_agg(since), array_agg(until), array_agg(moved) from done where ok group by 1
  ), counted as (
    update source s set
      calls = s.calls * exp(greatest(-50, date_part('epoch', s.window_at - at) / 300)) + d.calls,
      failures = s.failures * exp(greatest(-50, date_part('epoch', s.window_at - at) / 300)) + d.failures, window_at = at,
      opened_at = case when d.failures > 0 and s.calls + d.calls >= 10 and 2 * (s.failures + d.failures) >= s.calls + d.calls then at end,
      paused_until = greatest(s.paused_until, d.paused_until)
    from (select source_id, count(*) as calls, count(*) filter (where not ok) as failures,
                 max(case when retry_after ~ '^\d+$' then at + retry_after::interval else retry_after::timestamptz end) as paused_until
          from done group by 1) d
    where s.id = d.source_id returning d.calls
  )
  select coalesce(sum(calls), 0) into total from counted;
  return total;
end $$;
