# An insert races with the delete of its unseen key. Either may wait or fail to serialize; the key never ends live.
setup
{
  create table offer (sku text primary key, price int not null, source_version bigint not null, source_as_of timestamptz,
                      observed_at timestamptz not null default now(), tombstoned boolean not null default false);
  create table staging (sku text, price int, source_version bigint);
  do $$ begin perform freshness.guard('offer'); end $$;
}
teardown { drop table offer, staging; }

session inserter
step i_rc { begin isolation level read committed; select count(*) from offer; }
step i_rr { begin isolation level repeatable read; select count(*) from offer; }
step i_ser { begin isolation level serializable; select count(*) from offer; }
step insert { insert into offer values ('k', 1, 1) on conflict do nothing; }
# It passes the guard's first look, then waits while the tombstone is written and committed.
step slow_insert { insert into offer select sku, 1, 1 from (values ('other', 0), ('k', 1)) v (sku, n) where n = 0 or pg_advisory_xact_lock(1) is not null; }
step i_commit { commit; }

session deleter
step d_rc { begin isolation level read committed; select count(*) from offer; }
step d_rr { begin isolation level repeatable read; select count(*) from offer; }
step d_ser { begin isolation level serializable; select count(*) from offer; }
step hold { do $$ begin perform pg_advisory_xact_lock(1); end $$; }
step delete { select outcome from freshness.ingest('offer', jsonb_build_object('sku', 'k', 'source_version', 3, 'tombstoned', true)); }
step d_commit { commit; }
step retry { select outcome from freshness.ingest('offer', jsonb_build_object('sku', 'k', 'source_version', 3, 'tombstoned', true)); }
step live { select count(*) as live from offer where sku = 'k' and not tombstoned; }

permutation i_rc d_rc delete insert d_commit i_commit live
permutation i_rc d_rc delete d_commit insert i_commit live
permutation i_rc d_rc insert delete i_commit d_commit retry live
permutation i_rc d_rc hold slow_insert delete d_commit i_commit live
permutation i_rr d_rr delete insert d_commit i_commit live
permutation i_rr d_rr delete d_commit insert i_commit live
permutation i_rr d_rr insert delete i_commit d_commit retry live
permutation i_rr d_rr hold slow_insert delete d_commit i_commit live
permutation i_ser d_ser delete insert d_commit i_commit live
permutation i_ser d_ser delete d_commit insert i_commit live
permutation i_ser d_ser insert delete i_commit d_commit retry live
permutation i_ser d_ser hold slow_insert delete d_commit i_commit live
