-- Anyone may call the public functions here. Each checks its caller: see src/pg/endpoint/duty.rs.

-- Declaring endpoints.

CREATE FUNCTION freshness.set_endpoint(
    target regclass, source text, url text, field_classes text[] DEFAULT NULL, rows jsonpath DEFAULT '$',
    columns jsonb DEFAULT NULL, batch integer DEFAULT 1, decision text DEFAULT 'listing', next_page jsonpath DEFAULT NULL,
    page_parameter text DEFAULT NULL, max_change float8 DEFAULT 0.05, at timestamptz DEFAULT NULL
) RETURNS void AS 'MODULE_PATHNAME', 'set_endpoint_wrapper' LANGUAGE c COST 100000;
COMMENT ON FUNCTION freshness.set_endpoint IS 'says where a guarded table''s rows come from, so that workers keep them fresh';

CREATE FUNCTION freshness.drop_endpoint(target regclass, source text, field_classes text[] DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'drop_endpoint_wrapper' LANGUAGE c COST 100000;
COMMENT ON FUNCTION freshness.drop_endpoint IS 'stops polling a table''s rows at a source; returns how many endpoints there were';

CREATE FUNCTION freshness.endpoint_row() RETURNS trigger AS 'MODULE_PATHNAME', 'endpoint_row_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.endpoint_row IS 'internal: tells a table''s endpoints of new rows, looks and deletes';

-- The same settings again change nothing. New ones keep what was learnt of the items, and void what was under way.
CREATE FUNCTION freshness_internal.save_endpoint(INOUT class integer, label text, settings jsonb, OUT is_new boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    new freshness.endpoint := jsonb_populate_record(NULL::freshness.endpoint, settings);
    old freshness.endpoint;
    name text := lower(label COLLATE "C");
BEGIN
    PERFORM FROM freshness.queue_source s WHERE s.source_id = new.source_id FOR KEY SHARE;
    SELECT * INTO old FROM freshness.endpoint e WHERE e.class_id = class FOR UPDATE;
    is_new := old.key_columns IS DISTINCT FROM new.key_columns;
    IF is_new THEN
        PERFORM freshness_internal.drop_class(class) WHERE class IS NOT NULL;
        LOOP
            INSERT INTO freshness.queue_class (source_id, field_class, of_endpoint) VALUES (new.source_id, name, true)
            ON CONFLICT DO NOTHING RETURNING class_id INTO class;
            EXIT WHEN FOUND;
            name := name || '''';
        END LOOP;
    ELSIF to_jsonb(jsonb_populate_record(old, settings - 'set_at')) = to_jsonb(old) THEN
        RETURN;
    ELSE
        WITH voided AS (
            UPDATE freshness.queue_item i
            SET (etag, last_modified, progress, claimed_at, failing_since, wanted_at, attempts, failures, unheard) =
                (NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0), due_at = least(i.due_at, new.set_at)
            WHERE i.class_id = class RETURNING i.due_at, i.item_id
        ), struck AS (DELETE FROM freshness.queue_agenda a WHERE a.source_id = new.source_id AND a.lane IN (class, -class))
        INSERT INTO freshness.queue_agenda (due_at, item_id, source_id, lane) SELECT due_at, item_id, new.source_id, class FROM voided;
        DELETE FROM freshness.endpoint_page p WHERE p.class_id = class;
        INSERT INTO freshness.endpoint_wake (wake_at, due_at, class_id) VALUES (new.set_at, new.set_at, class);
    END IF;
    new := jsonb_populate_record(new, jsonb_build_object(
        'class_id', class, 'pages', coalesce(old.pages, 1), 'redirects_work', false, 'hurried_until', '-infinity', 'swept_at', new.set_at));
    INSERT INTO freshness.endpoint SELECT new.* ON CONFLICT (class_id) DO UPDATE
    SET (url, rows, columns, batch, decision, next_page, page_parameter, max_change, owner, search_path, set_at, origin, is_logged) =
        (new.url, new.rows, new.columns, new.batch, new.decision, new.next_page, new.page_parameter, new.max_change, new.owner,
         new.search_path, new.set_at, new.origin, new.is_logged);
END
$$;
COMMENT ON FUNCTION freshness_internal.save_endpoint IS 'internal: adds an endpoint, or replaces the settings of the one with this id';

-- A guard that is forgotten takes its endpoints with it.
CREATE FUNCTION freshness_internal.endpoint_dropped() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshness_internal.drop_class(old.class_id);
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION freshness_internal.endpoint_dropped IS 'internal: forgets the items of an endpoint that was deleted';
CREATE TRIGGER dropped AFTER DELETE ON freshness.endpoint FOR EACH ROW EXECUTE FUNCTION freshness_internal.endpoint_dropped();

-- Working them.

CREATE FUNCTION freshness.claim_requests(
    max_requests integer, source text DEFAULT NULL, lease interval DEFAULT '1 minute', at timestamptz DEFAULT NULL,
    origins text[] DEFAULT NULL
) RETURNS TABLE (ticket bigint, source text, url text, headers jsonb, keys jsonb)
    AS 'MODULE_PATHNAME', 'claim_requests_wrapper' LANGUAGE c COST 5000 ROWS 100;
COMMENT ON FUNCTION freshness.claim_requests IS 'leases the requests to send now, from all sources in turn, and takes their tokens';

CREATE FUNCTION freshness.complete_request(
    ticket bigint, status integer, headers jsonb DEFAULT NULL, body text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS TABLE (outcome text, count bigint) AS 'MODULE_PATHNAME', 'complete_request_wrapper' LANGUAGE c COST 10000 ROWS 1;
COMMENT ON FUNCTION freshness.complete_request IS 'writes an answer to its table and to the queue, and counts the outcomes';

CREATE FUNCTION freshness.complete_requests(
    tickets bigint[], statuses integer[], headers jsonb[] DEFAULT NULL, bodies bytea[] DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS TABLE (ticket bigint, outcome text, count bigint)
    AS 'MODULE_PATHNAME', 'complete_requests_wrapper' LANGUAGE c COST 100000 ROWS 100;
COMMENT ON FUNCTION freshness.complete_requests IS 'complete_request for many answers at once, with bodies as they came';

CREATE FUNCTION freshness.next_request_in(
    source text DEFAULT NULL, at timestamptz DEFAULT NULL, origins text[] DEFAULT NULL, due_by timestamptz DEFAULT NULL
) RETURNS interval AS 'MODULE_PATHNAME', 'next_request_in_wrapper' LANGUAGE c COST 500;
COMMENT ON FUNCTION freshness.next_request_in IS 'how long a worker may sleep before it claims again; NULL if nothing is scheduled';

CREATE FUNCTION freshness.request_refresh(target regclass, keys jsonb, at timestamptz DEFAULT NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'request_refresh_wrapper' LANGUAGE c COST 5000;
COMMENT ON FUNCTION freshness.request_refresh IS 'has these keys fetched ahead of the rest; returns how many have an endpoint';

-- Upkeep.

CREATE FUNCTION freshness_internal.unswept_endpoints(at timestamptz) RETURNS SETOF integer
LANGUAGE sql STABLE PARALLEL SAFE ROWS 10
BEGIN ATOMIC
    SELECT e.class_id FROM freshness.endpoint e
    WHERE e.key_columns <> '{}' AND (e.swept_key IS NOT NULL OR e.swept_at NOT BETWEEN at - interval '24 hours' AND at + interval '24 hours')
    ORDER BY e.swept_key IS NULL, e.swept_at;
END;
COMMENT ON FUNCTION freshness_internal.unswept_endpoints IS 'internal: the endpoints that are due to be compared with their tables';

CREATE FUNCTION freshness_internal.forget_endpoints(at timestamptz) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    -- A dump leaves out the endpoints of dropped tables, but not their classes.
    SELECT freshness_internal.drop_class(c.class_id) FROM freshness.queue_class c
    WHERE c.of_endpoint AND NOT EXISTS (SELECT FROM freshness.endpoint e WHERE e.class_id = c.class_id);
    DELETE FROM freshness.endpoint_failure WHERE ctid = ANY (ARRAY(
        SELECT f.ctid FROM freshness.endpoint_failure f
        WHERE f.at < $1 - interval '7 days'
          AND NOT EXISTS (SELECT FROM freshness.queue_item i WHERE i.item_id = f.item_id AND i.attempts > 0)
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
$$;
COMMENT ON FUNCTION freshness_internal.forget_endpoints IS 'internal: forgets classes that have lost their endpoint, and old failures';

CREATE FUNCTION freshness_internal.follow_tables(at timestamptz, most integer) RETURNS bigint
    AS 'MODULE_PATHNAME', 'follow_tables_wrapper' LANGUAGE c STRICT COST 100000;
COMMENT ON FUNCTION freshness_internal.follow_tables IS 'internal: one share of bringing the queue into line with the tables; under most when all is done';

REVOKE ALL ON FUNCTION freshness_internal.save_endpoint, freshness_internal.endpoint_dropped, freshness_internal.unswept_endpoints,
    freshness_internal.forget_endpoints, freshness_internal.follow_tables FROM PUBLIC;
