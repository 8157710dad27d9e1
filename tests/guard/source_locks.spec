# A snapshot holds up only the writers of its own source. A purge holds up only those of what it purges.
setup
{
  create table offer (supplier text, sku text, price int not null, source_version bigint not null, source_as_of timestamptz,
                      observed_at timestamptz not null default now(), tombstoned boolean not null default false,
                      primary key (supplier, sku));
  create table staging as select unnest(array['kept', 'z']) as sku, 1 as price, 1 as source_version;
  set client_min_messages = warning;
  do $$ begin perform freshness.guard('offer', source_column => 'supplier'); end $$;
  create function put(supplier text, sku text) returns text language sql return (
    select outcome from freshness.ingest('offer', jsonb_build_object('supplier', supplier, 'sku', sku, 'price', 2, 'source_version', 2)));
  insert into offer select supplier, sku, 1, 1, '2026-01-01Z' from unnest(array['a', 'b']) supplier, unnest(array['kept', 'lacked']) sku;
  insert into offer values ('a', 'dead', 1, 1, '2026-01-01Z', now(), true), ('a', 'gone', 1, 1, '2026-01-01Z', now(), true),
                           ('a', 'just dead', 1, 1, now(), now(), true), ('a', 'z', 1, 1, '2026-01-01Z', now(), false);
}
teardown { drop table offer, staging cascade; }

session a
setup { begin; }
step a_ingest { select put('a', 'kept'); }
step a_snapshot { select * from freshness.promote_snapshot('offer', 'staging', '2026-01-03Z', 'a', max_change => 1); }
step a_dry_run { select * from freshness.promote_snapshot('offer', 'staging', '2026-01-03Z', 'a', dry_run => true); }
step a_purge { select freshness.purge_tombstones('offer', '1 day'); }
step a_lock { lock offer; }
step a_commit { commit; }

session b
setup { begin; }
step b_ingest { select put('b', 'kept'); }
step b_snapshot { select * from freshness.promote_snapshot('offer', 'staging', '2026-01-03Z', 'b'); }
step b_hold_lacked { select sku from offer where (supplier, sku) = ('a', 'lacked') for update; }
step b_vacuum_lock { lock offer in share update exclusive mode; }
step b_commit { commit; }

session other
setup { begin; }
step late_insert { insert into offer values ('a', 'late', 1, 1, '2026-01-02Z'); }
step late_revival { update offer set source_version = 2, source_as_of = '2026-01-02Z' where (supplier, sku) = ('a', 'dead'); }
step newer_update { update offer set source_version = 2, source_as_of = '2026-01-04Z' where (supplier, sku) = ('a', 'lacked'); }
step reload { delete from offer where (supplier, sku) = ('a', 'z'); insert into offer values ('a', 'z', 1, 1); }
step many_sources { insert into offer select g, 'k', 1, 1, null, now(), true from generate_series(1, 50) g; }
step revive_dead { select put('a', 'dead'); }
step revive_gone { select put('a', 'gone'); }
step revive_recent { select put('a', 'just dead'); }
step views
{
  select (select count(*) from freshness.guards where problem is null) as guards, (select count(*) from freshness.write_stats) as stats,
         (select count(*) from freshness.check_guards()) as problems, (select count(*) from freshness.change_log) as changes,
         (select count(*) from freshness.snapshot_log) + (select count(*) from freshness.rejected_writes)
         + (select count(*) from freshness.repair_log) as others;
}
step commit { commit; }
step live { select string_agg(supplier || '/' || sku, ' ' order by supplier, sku) from offer where not tombstoned; }

permutation a_ingest b_ingest a_snapshot b_snapshot a_commit b_commit commit live
permutation b_vacuum_lock a_snapshot a_commit b_commit commit
permutation a_snapshot b_vacuum_lock late_insert a_commit b_commit commit live
permutation a_snapshot late_revival a_commit b_commit commit live
permutation late_revival a_snapshot commit a_commit b_commit live
permutation a_snapshot newer_update a_commit b_commit commit live
permutation newer_update a_dry_run late_insert commit a_commit b_commit live
# The snapshot is held up short of row z, which the DELETE must not lock meanwhile.
permutation b_hold_lacked a_snapshot reload b_commit a_commit commit live
permutation a_snapshot many_sources a_commit b_commit commit
permutation many_sources a_snapshot late_insert commit a_commit b_commit live
permutation a_purge revive_recent commit a_commit b_commit live
permutation revive_gone a_purge revive_dead a_commit commit b_commit live
permutation a_lock views a_commit b_commit commit
