# Workers that race for the last token, an item or a ticket.

setup
{
    DO $$ BEGIN
        PERFORM freshness.set_source('acme', 0.001, burst => 1);
        PERFORM freshness.track('acme', ARRAY['a'], 'price', at => '2026-01-01'), freshness.track('acme', ARRAY['b'], 'price', at => '2026-01-01');
    END $$;
    CREATE TABLE held (ticket bigint);
}

teardown { DROP TABLE held; DO $$ BEGIN PERFORM freshness.drop_source('acme'); END $$; }

session one
step hold { INSERT INTO held SELECT ticket FROM freshness.claim('acme', 1, '1 hour', '2026-01-01'); }
step begin1 { BEGIN; }
step claim1 { SELECT key FROM freshness.claim('acme', 5, at => '2026-01-01'); }
step complete1 { SELECT freshness.complete(ticket, 200, at => '2026-01-03') FROM held; }
step commit1 { COMMIT; }
step rollback1 { ROLLBACK; }

session two
step begin2 { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM held; }
step claim2 { SELECT key FROM freshness.claim('acme', 5, at => '2026-01-01'); }
step later2 { SELECT key FROM freshness.claim('acme', 5, '9 days', '2026-01-02'); }
step again2 { SELECT key FROM freshness.claim('acme', 5, '9 days', '2026-01-02 12:00'); }
step acquire2 { SELECT freshness.acquire('acme', at => '2026-01-01') > '0' AS must_wait; }
step complete2 { SELECT freshness.complete(ticket, 500, at => '2026-01-03') FROM held; }
step end2 { ROLLBACK; }

# The token goes to one of them.
permutation begin1 claim1 claim2 commit1
permutation begin1 claim1 acquire2 commit1
permutation begin1 claim1 claim2 rollback1
permutation begin2 claim1 claim2 end2

# A ticket counts once.
permutation hold begin1 complete1 complete2 commit1

# An answer that is not yet committed blocks no claim, and its item is not lost if it is rolled back.
permutation hold begin1 complete1 later2 again2 rollback1 again2
