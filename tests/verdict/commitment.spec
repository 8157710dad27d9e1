# A booking races with its offer's tombstone, its confirmation, and the clock. An order races with a batch.

setup
{
    create table offer (
        sku text primary key, source_version bigint not null, observed_at timestamptz not null,
        tombstoned boolean not null default false);
    insert into offer values ('fresh', 1, now()), ('stale', 1, now() - interval '1 h'), ('other', 1, now());
    create table booking (sku text references offer);
    do $$ begin
        perform freshness.guard('offer');
        perform freshness.set_budget('availability', 'reservation', null);
        perform freshness.guard_commitment('booking', 'offer', 'availability', 'reservation');
    end $$;
    create function book(sku text) returns text language plpgsql as $$
    declare detail text;
    begin
        insert into booking values (sku);
        return 'booked';
    exception when sqlstate '23R01' then
        get stacked diagnostics detail = pg_exception_detail;
        return detail::jsonb ->> 'reason';
    end $$;
}

teardown { drop table booking, offer; drop function book; }

session feed
setup           { begin; }
step withdraw   { delete from offer where sku = 'fresh'; }
step entomb     { update offer set tombstoned = true, source_version = 2 where sku = 'fresh'; }
step write_1    { update offer set source_version = 2, observed_at = clock_timestamp() where sku = 'fresh'; }
step write_2    { update offer set source_version = 2, observed_at = clock_timestamp() where sku = 'other'; }
step confirm    { update offer set observed_at = clock_timestamp() where sku = 'stale'; }
step tighten    { do $$ begin perform freshness.set_budget('availability', 'reservation', '0'); end $$; }
step lock       { select sku from offer where sku = 'fresh' for update; }
step f_commit   { commit; }
step f_rollback { rollback; }

session shop
step begin      { begin; }
step snapshot   { begin isolation level repeatable read; select count(*) from offer; }
step book       { select book('fresh'); }
step book_stale { select book('stale'); }
step book_other { select book('other'); }
step anonymous  { set local role pg_monitor; }  # so that the error has no age in it
step savepoint  { savepoint line; }
step undo       { rollback to line; }
step commit     { commit; }
step count      { select count(*) from booking; }

# The booking waits for the tombstone, and then sees whether it happened.
permutation begin withdraw book f_commit commit
permutation begin withdraw book f_rollback commit
# The tombstone waits for the booking.
permutation begin book withdraw commit f_commit
# A snapshot from before the tombstone cannot book.
permutation snapshot withdraw f_commit book commit
# The booking waits for a confirmation, and gains by it.
permutation begin confirm book_stale f_commit commit
# What counts is the policy once the lock is granted.
permutation begin lock book tighten f_commit commit
# An order and a batch take two offers in opposite orders, and neither waits.
permutation begin book_other write_1 book write_2 commit f_commit count
permutation begin book_other write_1 book write_2 f_commit commit count
# An order's first line waits for a tombstone that is on its way. A later line is refused at once.
permutation begin entomb book f_commit commit
permutation begin entomb book f_rollback commit
permutation begin book_other entomb book write_2 f_commit commit
# A tombstone that is written after the booking stops its commit, unless either is undone.
permutation begin book entomb f_commit anonymous commit count
permutation begin book entomb anonymous commit f_commit count
permutation begin book entomb f_rollback commit count
permutation begin savepoint book undo book_other entomb f_commit commit count
# A snapshot from before any write cannot book, since it has read the old values.
permutation snapshot write_1 f_commit book commit
