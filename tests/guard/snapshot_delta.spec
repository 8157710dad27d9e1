# A snapshot that lacks a key races with a delta for it, dated before the snapshot or after.
setup
{
  create table offer (sku text primary key, price int not null, source_version bigint not null, source_as_of timestamptz,
                      observed_at timestamptz not null default now(), tombstoned boolean not null default false);
  create table staging (sku text, price int, source_version bigint);
  do $$ begin perform freshness.guard('offer'); end $$;
}
teardown { drop table offer, staging; }

session snapshotter
step s_rc { begin isolation level read committed; select count(*) from offer; }
step s_rr { begin isolation level repeatable read; select count(*) from offer; }
step s_ser { begin isolation level serializable; select count(*) from offer; }
step snapshot { select * from freshness.promote_snapshot('offer', 'staging', '2026-01-02Z'); }
step s_commit { commit; }
step retry { select * from freshness.promote_snapshot('offer', 'staging', '2026-01-02Z'); }

session feeder
step f_rc { begin isolation level read committed; select count(*) from offer; }
step f_rr { begin isolation level repeatable read; select count(*) from offer; }
step f_ser { begin isolation level serializable; select count(*) from offer; }
step delta { insert into offer values ('before', 1, 1, '2026-01-01Z'), ('after', 1, 1, '2026-01-03Z'); }
step f_commit { commit; }
step rows { select sku, tombstoned from offer order by sku; }

permutation s_rc f_rc snapshot delta s_commit f_commit rows
permutation s_rc f_rc delta snapshot f_commit s_commit retry rows
permutation s_rr f_rr snapshot delta s_commit f_commit rows
permutation s_rr f_rr delta snapshot f_commit s_commit retry rows
permutation s_ser f_ser snapshot delta s_commit f_commit rows
permutation s_ser f_ser delta snapshot f_commit s_commit retry rows
