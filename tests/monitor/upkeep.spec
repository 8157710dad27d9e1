# maintain makes no writer wait, and waits for none. No step below may show "<waiting ...>" except those marked (*),
# which give up a lock after a moment and go on.

setup
{
    CREATE TABLE offer (sku integer PRIMARY KEY, price integer, source_version bigint NOT NULL,
                        observed_at timestamptz NOT NULL, tombstoned boolean NOT NULL DEFAULT false);
    CREATE TABLE other (LIKE offer INCLUDING ALL);
    DO $$ BEGIN
        PERFORM freshness.guard('offer'), freshness.guard('other');
        PERFORM freshness.ingest('offer', jsonb_build_object('sku', 1, 'price', 1, 'source_version', 1), at => now() - interval '200 days');
        PERFORM freshness.ingest('offer', jsonb_build_object('sku', 1, 'price', 2, 'source_version', 2), at => now() - interval '199 days');
        PERFORM freshness.ingest('offer', jsonb_build_object('sku', 1, 'price', 3, 'source_version', 3));
        PERFORM freshness.note_read(o, 'price', 'listing', sample => 1) FROM offer o;
        PERFORM freshness.set_source('acme', 100);
        PERFORM freshness.track('acme', ARRAY['a', 'b'], 'price');
    END $$;
    CREATE TABLE held AS SELECT ticket FROM freshness.claim('acme', 1, '1 hour', now() + interval '1 hour');
}

teardown
{
    DROP TABLE offer, other, held;
    DO $$ BEGIN PERFORM freshness.drop_source('acme'); PERFORM freshness.maintain(); END $$;
}

session upkeep
setup { SET client_min_messages = error; }
step begin1 { BEGIN; }
step maintain1 { SELECT step, subject, problem FROM freshness.maintain() WHERE step IN ('learn', 'replan', 'postpone') OR problem IS NOT NULL; }
step watch1 { SELECT (SELECT count(*) FROM freshness.feed_health) AS feeds, count(*) FROM freshness.alarms WHERE alarm = 'broken_guard'; }
step commit1 { COMMIT; }

session writer
step begin2 { BEGIN; }
step write2 { INSERT INTO offer VALUES (1, 4, 4, now()) ON CONFLICT (sku) DO UPDATE SET price = 4, source_version = 4, observed_at = now(); }
step delete2 { DELETE FROM offer; }
step read2 { SELECT count(freshness.note_read(o, 'price', 'listing', sample => 1)) FROM offer o; }
step audit2 { SELECT finding FROM freshness.record_audit('offer', jsonb_build_object('sku', 1, 'price', 4, 'source_version', 4)); }
step mark2 { SELECT freshness.set_watermark('offer', now()); }
step work2 { SELECT count(freshness.complete(ticket, 200)), count(freshness.track('acme', ARRAY['c'], 'price')) FROM held; }
step claim2 { SELECT count(*) >= 0 AS claimed FROM freshness.claim('acme', 5); }
step maintain2 { SELECT step FROM freshness.maintain(); }
step lock2 { LOCK offer; }
step commit2 { COMMIT; }

permutation begin1 maintain1 write2 read2 audit2 mark2 work2 claim2 delete2 maintain2 commit1
permutation begin2 write2 read2 audit2 mark2 work2 claim2 delete2 maintain1 commit2

# A locked table is left for the next call. The other is learnt.
permutation begin2 lock2 watch1 maintain1(*) watch1 commit2 maintain1
