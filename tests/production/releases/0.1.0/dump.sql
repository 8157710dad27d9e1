SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA "Far away";
CREATE EXTENSION IF NOT EXISTS pg_freshness WITH SCHEMA freshness;
SET default_tablespace = '';
CREATE TABLE "Far away".stock (
    id integer NOT NULL,
    units integer NOT NULL,
    source_version bigint NOT NULL,
    source_as_of timestamp with time zone,
    observed_at timestamp with time zone NOT NULL,
    valid_until timestamp with time zone,
    tombstoned boolean DEFAULT false NOT NULL
)
PARTITION BY HASH (id);
SET default_table_access_method = heap;
CREATE TABLE "Far away".even (
    id integer NOT NULL,
    units integer NOT NULL,
    source_version bigint NOT NULL,
    source_as_of timestamp with time zone,
    observed_at timestamp with time zone NOT NULL,
    valid_until timestamp with time zone,
    tombstoned boolean DEFAULT false NOT NULL
);
CREATE TABLE "Far away".odd (
    id integer NOT NULL,
    units integer NOT NULL,
    source_version bigint NOT NULL,
    source_as_of timestamp with time zone,
    observed_at timestamp with time zone NOT NULL,
    valid_until timestamp with time zone,
    tombstoned boolean DEFAULT false NOT NULL
);
CREATE TABLE public.lease (
    ticket bigint NOT NULL,
    key text
);
CREATE TABLE public.offer (
    supplier text NOT NULL,
    sku text NOT NULL,
    price integer NOT NULL,
    units integer,
    note text,
    source_version bigint NOT NULL,
    source_as_of timestamp with time zone,
    observed_at timestamp with time zone NOT NULL,
    valid_until timestamp with time zone,
    tombstoned boolean DEFAULT false NOT NULL
);
CREATE TABLE public.reservation (
    supplier text NOT NULL,
    sku text NOT NULL
);
CREATE TABLE public.single (
    supplier text NOT NULL,
    sku text NOT NULL,
    price integer NOT NULL,
    units integer,
    note text,
    source_version bigint NOT NULL,
    source_as_of timestamp with time zone,
    observed_at timestamp with time zone NOT NULL,
    valid_until timestamp with time zone,
    tombstoned boolean DEFAULT false NOT NULL
);
CREATE TABLE public.staging (
    sku text NOT NULL,
    price integer,
    units integer,
    source_version bigint
);
CREATE TABLE public.summary (
    id integer NOT NULL,
    hazard_summary freshness.hazard_summary,
    prior freshness.prior,
    profile freshness.profile,
    profile_tally freshness.profile_tally,
    drift_summary freshness.drift_summary,
    age_summary freshness.age_summary
);
ALTER TABLE ONLY "Far away".stock ATTACH PARTITION "Far away".even FOR VALUES WITH (modulus 2, remainder 0);
ALTER TABLE ONLY "Far away".stock ATTACH PARTITION "Far away".odd FOR VALUES WITH (modulus 2, remainder 1);
COPY "Far away".even (id, units, source_version, source_as_of, observed_at, valid_until, tombstoned) FROM stdin;
1	1	5	\N	2026-03-01 00:00:00+00	\N	f
2	2	5	\N	2026-03-01 00:00:00+00	\N	f
\.
COPY "Far away".odd (id, units, source_version, source_as_of, observed_at, valid_until, tombstoned) FROM stdin;
3	3	5	\N	2026-03-01 00:00:00+00	\N	f
4	4	5	\N	2026-03-01 00:00:00+00	\N	f
\.
COPY freshness.alarm_episode (guard_id, since, raised_at, cleared_at, alarm, source, part, problem) FROM stdin;
8100290350335480715	2026-03-01 06:00:00+00	2026-03-01 10:00:00+00	infinity	drift	acme	price, other	100.0% of 1 audited values were wrong inside their budget; the model expects 0.0%.
\N	2026-03-01 06:00:59.4+00	2026-03-01 10:00:00+00	infinity	workers_stopped	acme		Items have been due for 4 h, with allowance to spare, and no worker has claimed any.
\N	2026-03-01 00:00:00+00	2026-03-01 10:00:00+00	infinity	workers_stopped	globex		Items have been due for 10 h, with allowance to spare, and no worker has claimed any.
\N	2026-03-01 09:00:00+00	2026-03-01 10:00:00+00	infinity	open_gap	globex		Sequence numbers missing: 4, the first being 3.
\.
COPY freshness.alarm_mute (alarm, subject, until) FROM stdin;
maintenance		infinity
\.
COPY freshness.audit_entry (guard_id, at, copy, p_wrong, weight, finding, in_budget, source, field_class, stratum, key, served, actual) FROM stdin;
8100290350335480715	2026-03-01 06:00:00+00	5309472644035927549	0	1	drift	t	acme	price	other	{"sku": "sku-2", "supplier": "acme"}	{"price": 106}	{"price": 5}
\.
COPY freshness.change_entry (guard_id, observed_at, source_as_of, previous_as_of, look, outcome, source, key, field_class, old_value, new_value, version) FROM stdin;
3620530619994106341	2026-03-01 00:00:00+00	\N	\N	f	inserted	\N	{"id": 1}	\N	\N	\N	5
3620530619994106341	2026-03-01 00:00:00+00	\N	\N	f	inserted	\N	{"id": 2}	\N	\N	\N	5
3620530619994106341	2026-03-01 00:00:00+00	\N	\N	f	inserted	\N	{"id": 3}	\N	\N	\N	5
3620530619994106341	2026-03-01 00:00:00+00	\N	\N	f	inserted	\N	{"id": 4}	\N	\N	\N	5
2298628777099354612	2026-03-01 23:00:00+00	\N	\N	f	inserted	\N	{"sku": "sku-1", "supplier": "acme"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	acme	{"sku": "sku-1", "supplier": "acme"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	acme	{"sku": "sku-2", "supplier": "acme"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	acme	{"sku": "sku-3", "supplier": "acme"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	acme	{"sku": "sku-4", "supplier": "acme"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	globex	{"sku": "sku-1", "supplier": "globex"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	globex	{"sku": "sku-2", "supplier": "globex"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	globex	{"sku": "sku-3", "supplier": "globex"}	\N	\N	\N	1
8100290350335480715	2026-03-01 01:01:00+00	2026-03-01 01:00:00+00	\N	f	inserted	globex	{"sku": "sku-4", "supplier": "globex"}	\N	\N	\N	1
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	acme	{"sku": "sku-1", "supplier": "acme"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	acme	{"sku": "sku-2", "supplier": "acme"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	acme	{"sku": "sku-3", "supplier": "acme"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	acme	{"sku": "sku-4", "supplier": "acme"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	globex	{"sku": "sku-1", "supplier": "globex"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	globex	{"sku": "sku-2", "supplier": "globex"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	globex	{"sku": "sku-3", "supplier": "globex"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 02:01:00+00	2026-03-01 02:00:00+00	2026-03-01 01:00:00+00	f	updated	globex	{"sku": "sku-4", "supplier": "globex"}	price	{"price": 101}	{"price": 102}	2
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-1", "supplier": "acme"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-1", "supplier": "acme"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-2", "supplier": "acme"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-2", "supplier": "acme"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-3", "supplier": "acme"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-3", "supplier": "acme"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-4", "supplier": "acme"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	acme	{"sku": "sku-4", "supplier": "acme"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-1", "supplier": "globex"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-1", "supplier": "globex"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-2", "supplier": "globex"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-2", "supplier": "globex"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-3", "supplier": "globex"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-3", "supplier": "globex"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-4", "supplier": "globex"}	availability	{"units": 0}	{"units": 1}	3
8100290350335480715	2026-03-01 03:01:00+00	2026-03-01 03:00:00+00	2026-03-01 02:00:00+00	f	updated	globex	{"sku": "sku-4", "supplier": "globex"}	price	{"price": 102}	{"price": 103}	3
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	acme	{"sku": "sku-1", "supplier": "acme"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	acme	{"sku": "sku-2", "supplier": "acme"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	acme	{"sku": "sku-3", "supplier": "acme"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	acme	{"sku": "sku-4", "supplier": "acme"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	globex	{"sku": "sku-1", "supplier": "globex"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	globex	{"sku": "sku-2", "supplier": "globex"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	globex	{"sku": "sku-3", "supplier": "globex"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 04:01:00+00	2026-03-01 04:00:00+00	2026-03-01 03:00:00+00	f	updated	globex	{"sku": "sku-4", "supplier": "globex"}	price	{"price": 103}	{"price": 104}	4
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	acme	{"sku": "sku-1", "supplier": "acme"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	acme	{"sku": "sku-2", "supplier": "acme"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	acme	{"sku": "sku-3", "supplier": "acme"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	acme	{"sku": "sku-4", "supplier": "acme"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	globex	{"sku": "sku-1", "supplier": "globex"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	globex	{"sku": "sku-2", "supplier": "globex"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	globex	{"sku": "sku-3", "supplier": "globex"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 05:01:00+00	2026-03-01 05:00:00+00	2026-03-01 04:00:00+00	f	updated	globex	{"sku": "sku-4", "supplier": "globex"}	price	{"price": 104}	{"price": 105}	5
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-1", "supplier": "acme"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-1", "supplier": "acme"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-2", "supplier": "acme"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-2", "supplier": "acme"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-3", "supplier": "acme"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-3", "supplier": "acme"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-4", "supplier": "acme"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	acme	{"sku": "sku-4", "supplier": "acme"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-1", "supplier": "globex"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-1", "supplier": "globex"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-2", "supplier": "globex"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-2", "supplier": "globex"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-3", "supplier": "globex"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-3", "supplier": "globex"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-4", "supplier": "globex"}	availability	{"units": 1}	{"units": 2}	6
8100290350335480715	2026-03-01 06:01:00+00	2026-03-01 06:00:00+00	2026-03-01 05:00:00+00	f	updated	globex	{"sku": "sku-4", "supplier": "globex"}	price	{"price": 105}	{"price": 106}	6
8100290350335480715	2026-03-01 07:00:00+00	\N	2026-03-01 06:00:00+00	f	deleted	acme	{"sku": "sku-4", "supplier": "acme"}	availability	{"units": 2}	\N	7
8100290350335480715	2026-03-01 07:00:00+00	\N	2026-03-01 06:00:00+00	f	deleted	acme	{"sku": "sku-4", "supplier": "acme"}	price	{"price": 106}	\N	7
8100290350335480715	2026-03-01 08:00:00+00	2026-03-01 08:00:00+00	2026-03-01 06:00:00+00	t	deleted	globex	{"sku": "sku-4", "supplier": "globex"}	availability	{"units": 2}	\N	6
8100290350335480715	2026-03-01 08:00:00+00	2026-03-01 08:00:00+00	2026-03-01 06:00:00+00	t	deleted	globex	{"sku": "sku-4", "supplier": "globex"}	price	{"price": 106}	\N	6
\.
COPY freshness.feed (guard_id, source, first_seen) FROM stdin;
2298628777099354612		2027-01-02 11:45:00+00
8100290350335480715	acme	2026-03-01 01:00:00+00
8100290350335480715	globex	2026-03-01 01:00:00+00
3620530619994106341		2026-03-01 00:00:00+00
\.
COPY freshness.feed_slot (guard_id, slot, last_write, last_change, writes, changed, confirmed, dropped, clamped, lagged, lag, source) FROM stdin;
8100290350335480715	2026-03-01 02:00:00+00	2026-03-01 02:01:00+00	2026-03-01 02:01:00+00	4	4	0	0	0	4	240	acme
8100290350335480715	2026-03-01 05:00:00+00	2026-03-01 05:01:00+00	2026-03-01 05:01:00+00	4	4	0	0	0	4	240	globex
8100290350335480715	2026-03-01 06:00:00+00	2026-03-01 06:01:00+00	2026-03-01 06:01:00+00	4	4	0	0	0	4	240	globex
8100290350335480715	2026-03-01 08:00:00+00	2026-03-01 08:01:00+00	2026-03-01 08:01:00+00	4	1	3	0	0	0	0	globex
8100290350335480715	2026-03-01 01:00:00+00	2026-03-01 01:01:00+00	2026-03-01 01:01:00+00	4	4	0	0	0	4	240	acme
8100290350335480715	2026-03-01 07:00:00+00	2026-03-01 07:00:00+00	2026-03-01 07:00:00+00	3	1	0	1	0	0	0	acme
8100290350335480715	2026-03-01 02:00:00+00	2026-03-01 02:01:00+00	2026-03-01 02:01:00+00	4	4	0	0	0	4	240	globex
8100290350335480715	2027-01-02 11:45:00+00	2027-01-02 11:50:54.244796+00	\N	0	0	0	0	0	0	0	acme
8100290350335480715	2026-03-01 01:00:00+00	2026-03-01 01:01:00+00	2026-03-01 01:01:00+00	4	4	0	0	0	4	240	globex
8100290350335480715	2026-03-01 04:00:00+00	2026-03-01 04:01:00+00	2026-03-01 04:01:00+00	4	4	0	0	0	4	240	globex
2298628777099354612	2027-01-02 11:45:00+00	2027-01-02 11:50:54.240142+00	2027-01-02 11:50:54.240142+00	1	1	0	0	0	0	0	
8100290350335480715	2026-03-01 06:00:00+00	2026-03-01 06:01:00+00	2026-03-01 06:01:00+00	4	4	0	0	0	4	240	acme
8100290350335480715	2026-03-01 03:00:00+00	2026-03-01 03:01:00+00	2026-03-01 03:01:00+00	4	4	0	0	0	4	240	globex
8100290350335480715	2026-03-01 05:00:00+00	2026-03-01 05:01:00+00	2026-03-01 05:01:00+00	4	4	0	0	0	4	240	acme
8100290350335480715	2026-03-01 09:00:00+00	2026-03-01 09:01:00+00	\N	3	0	3	0	0	0	0	globex
8100290350335480715	2026-03-01 04:00:00+00	2026-03-01 04:01:00+00	2026-03-01 04:01:00+00	4	4	0	0	0	4	240	acme
8100290350335480715	2026-03-01 03:00:00+00	2026-03-01 03:01:00+00	2026-03-01 03:01:00+00	4	4	0	0	0	4	240	acme
3620530619994106341	2026-03-01 00:00:00+00	2026-03-01 00:00:00+00	2026-03-01 00:00:00+00	4	4	0	0	0	0	0	
\.
COPY freshness.forgotten_feed (guard_id, source, last_snapshot) FROM stdin;
8100290350335480715	retired	-infinity
\.
COPY freshness.guard_claim (guard_id, target) FROM stdin;
8100290350335480715	public.offer
3620530619994106341	"Far away".stock
2298628777099354612	public.single
\.
COPY freshness.learning (guard_id, learnt_at, time_zone) FROM stdin;
3620530619994106341	2026-03-01 10:00:00+00	\N
8100290350335480715	2026-03-01 10:00:00+00	\N
2298628777099354612	2026-03-01 10:00:00+00	\N
\.
COPY freshness.learnt_bucket (guard_id, bucket, items, rate, low, high, source, field_class, profile) FROM stdin;
3620530619994106341	0	4	\N	\N	\N		availability	{"v1":{"time_zone":"UTC","weights":[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0]}}
8100290350335480715	0	3	0.00012482740537881902	3.961735143758217e-06	0.0005291668831237967	acme	availability	{"v1":{"time_zone":"UTC","weights":[0.99018,0.510644,0.510644,1.859338,0.510644,0.510644,2.274804,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.510644,0.510644,1.859338,0.510644,0.510644,2.274853,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.510644,0.510644,1.859338,0.510644,0.510644,2.274853,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.510644,0.510644,1.859338,0.510644,0.510644,2.274853,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.510644,0.510644,1.859338,0.510644,0.510644,2.274853,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.510644,0.510644,1.859338,0.510644,0.510644,2.274853,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.510644,0.510644,1.859338,0.510644,0.510644,2.274853,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018,0.99018]}}
8100290350335480715	1	3	9.02025929107374e-05	2.8280904521765794e-06	0.0003831105571186525	globex	availability	{"v1":{"time_zone":"UTC","weights":[1.001658,0.568698,0.568698,1.950382,0.568698,0.568698,2.349722,0.761394,0.637152,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,0.568698,0.568698,1.950382,0.568698,0.568698,2.349757,0.761394,0.637152,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,0.568698,0.568698,1.950382,0.568698,0.568698,2.349757,0.761394,0.637152,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,0.568698,0.568698,1.950382,0.568698,0.568698,2.349757,0.761394,0.637152,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,0.568698,0.568698,1.950382,0.568698,0.568698,2.349757,0.761394,0.637152,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,0.568698,0.568698,1.950382,0.568698,0.568698,2.349757,0.761394,0.637152,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,0.568698,0.568698,1.950382,0.568698,0.568698,2.349757,0.761394,0.637152,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658,1.001658]}}
8100290350335480715	2	3	0.00026655852245690106	2.8812206305119247e-05	0.0008794252257408136	acme	price	{"v1":{"time_zone":"UTC","weights":[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0]}}
8100290350335480715	3	3	0.00020103213589456968	2.162890889194999e-05	0.0006640645538759824	globex	price	{"v1":{"time_zone":"UTC","weights":[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0]}}
2298628777099354612	0	1	\N	\N	\N		price	{"v1":{"time_zone":"UTC","weights":[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0]}}
\.
COPY freshness.learnt_rate (guard_id, bucket, key_hash, item, rate, low, high, saturated, key) FROM stdin;
3620530619994106341	0	-8181893122664241764	3	\N	\N	\N	f	{"id": 4}
3620530619994106341	0	-8181048697733964941	2	\N	\N	\N	f	{"id": 3}
3620530619994106341	0	-8180199874757175274	1	\N	\N	\N	f	{"id": 2}
3620530619994106341	0	-8179073974850076435	0	\N	\N	\N	f	{"id": 1}
8100290350335480715	0	-7085167872502646699	3	0.00011638778156699405	2.4215976649978512e-05	0.00031184869722374465	f	{"sku": "sku-3", "supplier": "acme"}
8100290350335480715	0	-5494882235210446201	0	0.00011638778156699405	2.4215976649978512e-05	0.00031184869722374465	f	{"sku": "sku-1", "supplier": "acme"}
8100290350335480715	0	2002830974340663586	1	0.00011638778156699405	2.4215976649978512e-05	0.00031184869722374465	f	{"sku": "sku-2", "supplier": "acme"}
8100290350335480715	1	-3504807577645579438	0	7.700632130689311e-05	1.598297462070004e-05	0.00020652025973622926	f	{"sku": "sku-1", "supplier": "globex"}
8100290350335480715	1	7359872490287050080	2	7.700632130689311e-05	1.598297462070004e-05	0.00020652025973622926	f	{"sku": "sku-3", "supplier": "globex"}
8100290350335480715	1	8632726761706125519	1	7.700632130689311e-05	1.598297462070004e-05	0.00020652025973622926	f	{"sku": "sku-2", "supplier": "globex"}
8100290350335480715	2	-7085167872502646699	3	0.0002574456279791687	0.00010102536781779065	0.0005172915570981482	f	{"sku": "sku-3", "supplier": "acme"}
8100290350335480715	2	-5494882235210446201	0	0.0002574456279791687	0.00010102536781779065	0.0005172915570981482	f	{"sku": "sku-1", "supplier": "acme"}
8100290350335480715	2	2002830974340663586	1	0.0002574456279791687	0.00010102536781779065	0.0005172915570981482	f	{"sku": "sku-2", "supplier": "acme"}
8100290350335480715	3	-3504807577645579438	0	0.00018107429458689658	7.098630937438753e-05	0.0003640316145949903	f	{"sku": "sku-1", "supplier": "globex"}
8100290350335480715	3	7359872490287050080	2	0.00018107429458689658	7.098630937438753e-05	0.0003640316145949903	f	{"sku": "sku-3", "supplier": "globex"}
8100290350335480715	3	8632726761706125519	1	0.00018107429458689658	7.098630937438753e-05	0.0003640316145949903	f	{"sku": "sku-2", "supplier": "globex"}
2298628777099354612	0	-5494882235210446201	0	\N	\N	\N	f	{"sku": "sku-1", "supplier": "acme"}
\.
COPY freshness.listed_guard (guard_id) FROM stdin;
3620530619994106341
8100290350335480715
2298628777099354612
\.
COPY freshness.maintenance_lock  FROM stdin;
\.
COPY freshness.maintenance_run (at, problems) FROM stdin;
2026-03-01 10:00:00+00	{}
\.
COPY freshness.policy_edit (entry, edit) FROM stdin;
["field_class","fuel"]	{"field_class":{"name":"fuel","rate":0.000014633404952475876}}
["decision","quote"]	{"decision":{"name":"quote","risk":{"tolerance":0.02,"binding":true,"cliff":null}}}
["tier","frozen"]	{"tier":{"name":"frozen","multiplier":8.0}}
["pin","price","listing"]	{"pin":{"field_class":"price","decision":"listing","max_age":5400000000}}
["surge","price",849052800000000,849139200000000]	{"surge":{"field_class":"price","since":849052800000000,"until":849139200000000,"factor":5.0}}
["field_class","descriptive"]	{"field_class":{"name":"descriptive","rate":null}}
["decision","fleet"]	{"decision":{"name":"fleet","risk":null}}
\.
COPY freshness.queue_agenda (due_at, item_id, source_id, others) FROM stdin;
2026-03-01 00:00:00+00	7	2	\N
2026-03-01 00:00:00+00	8	2	\N
2026-03-01 08:01:00+00	1	1	{2,3,4}
2026-03-01 08:00:59.4+00	1	1	\N
2026-03-01 08:00:59.4+00	2	1	\N
2026-03-01 08:00:59.4+00	3	1	\N
2026-03-01 08:00:59.4+00	4	1	\N
2026-03-11 12:00:00+00	5	2	{6}
\.
COPY freshness.queue_class (class_id, source_id, field_class, items) FROM stdin;
1	1	price	4
2	2	price	4
\.
COPY freshness.queue_feed (class_id, mean_rate, shape, profile) FROM stdin;
1	0.00010783647282616595	0.8335161960142135	{"v1":{"time_zone":"UTC","weights":[1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0,1.0]}}
2	\N	\N	\N
\.
COPY freshness.queue_gap (class_id, gaps) FROM stdin;
1	\\x005801f3eeee020000a028a0f0ee02003a47b33f
1	\\x005801f3eeee020000a028a0f0ee02003a47b33f
1	\\x005801f3eeee020000a028a0f0ee02003a47b33f
1	\\x005801f3eeee020000a028a0f0ee02003a47b33f
\.
COPY freshness.queue_gate (source_id, tokens, refilled_at, day_ends_at, spent_today, claimed_today, paused_until, window_ends_at, calls, failures, opened_at, probe_at, probe_ticket, probes, last_failure_at, last_failure, not_modified_since, not_modified, short_since, claimed_at, lapsed_since, lapsed_at) FROM stdin;
2	98	2026-03-01 12:00:00+00	2026-03-02 00:00:00+00	2	2	\N	-infinity	{}	{}	\N	\N	\N	0	\N	\N	\N	0	\N	2026-03-01 12:00:00+00	\N	\N
1	96	2026-03-01 08:00:00+00	2026-03-02 00:00:00+00	16	16	\N	2026-03-01 06:00:30+00	{4,0,0,0,0,0,0,0,0,0}	{0,0,0,0,0,0,0,0,0,0}	\N	\N	\N	0	\N	\N	\N	0	\N	2026-03-01 08:00:00+00	\N	\N
\.
COPY freshness.queue_item (item_id, class_id, source_id, weight, due_at, reads, rate, polled_at, anchor, claimed_at, absent_until, failing_since, fetched_at, leader, affinity, lead_weight, turn, attempts, failures, conditionals, last_status, sent_validator, distrusted, prompted, key, etag, last_modified, content_hash, history, followers, unheard) FROM stdin;
7	2	2	1	2026-03-01 00:00:00+00	0	\N	\N	\N	\N	\N	\N	\N	\N	\N	0	0	0	0	0	\N	f	f	f	sku-3	\N	\N	\N	\\x	\N	0
8	2	2	1	2026-03-01 00:00:00+00	0	\N	\N	\N	\N	\N	\N	\N	\N	\N	0	0	0	0	0	\N	f	f	f	sku-4	\N	\N	\N	\\x	\N	0
5	2	2	1	2026-03-11 12:00:00+00	0	\N	\N	\N	2026-03-01 12:00:00+00	\N	\N	\N	\N	\N	0	1	0	0	0	\N	f	f	f	sku-1	\N	\N	\N	\\x01	\N	0
6	2	2	1	2026-03-11 12:00:00+00	0	\N	\N	\N	2026-03-01 12:00:00+00	\N	\N	\N	\N	\N	0	1	0	0	0	\N	f	f	f	sku-2	\N	\N	\N	\\x01	\N	0
1	1	1	1	2026-03-01 08:00:59.4+00	3	0.00014107195693763492	2026-03-01 08:00:00+00	2026-03-01 07:59:30.3+00	\N	\N	\N	2026-03-01 06:00:00+00	\N	\N	0	4	0	0	1	200	t	f	f	sku-1	v4	\N	\N	\\x011579ff3f6b8960464c89e045dfd0f83f94af5a463d98da4500000000000000000000000000000000a825023fa825023f00000000000000003a47333f3a47333f	\N	0
2	1	1	1	2026-03-01 08:00:59.4+00	3	0.00014107195693763492	2026-03-01 08:00:00+00	2026-03-01 07:59:30.3+00	\N	\N	\N	2026-03-01 06:00:00+00	\N	\N	0	4	0	0	1	200	t	f	f	sku-2	v4	\N	\N	\\x011579ff3f6b8960464c89e045dfd0f83f94af5a463d98da4500000000000000000000000000000000a825023fa825023f00000000000000003a47333f3a47333f	\N	0
3	1	1	1	2026-03-01 08:00:59.4+00	0	0.00014107195693763492	2026-03-01 08:00:00+00	2026-03-01 07:59:30.3+00	\N	\N	\N	2026-03-01 06:00:00+00	\N	\N	0	4	0	0	1	200	t	f	f	sku-3	v4	\N	\N	\\x011579ff3f6b8960464c89e045dfd0f83f94af5a463d98da4500000000000000000000000000000000a825023fa825023f00000000000000003a47333f3a47333f	\N	0
4	1	1	1	2026-03-01 08:00:59.4+00	0	0.00014107195693763492	2026-03-01 08:00:00+00	2026-03-01 07:59:30.3+00	\N	\N	\N	2026-03-01 06:00:00+00	\N	\N	0	4	0	0	1	200	t	f	f	sku-4	v4	\N	\N	\\x011579ff3f6b8960464c89e045dfd0f83f94af5a463d98da4500000000000000000000000000000000a825023fa825023f00000000000000003a47333f3a47333f	\N	0
\.
COPY freshness.queue_read (class_id, at, keys, counts) FROM stdin;
1	2026-03-01 02:00:00+00	{sku-2,sku-1}	{1,1}
1	2026-03-01 04:00:00+00	{sku-1,sku-2}	{1,1}
1	2026-03-01 06:00:00+00	{sku-1,sku-2}	{1,1}
1	2026-03-01 08:00:00+00	{sku-1,sku-2}	\N
\.
COPY freshness.queue_report (source_id, class_id, at, items, answers, not_modified, modified) FROM stdin;
1	1	2026-03-01 08:00:00+00	0	1	0	t
1	1	2026-03-01 08:00:00+00	0	1	0	t
1	1	2026-03-01 08:00:00+00	0	1	0	t
1	1	2026-03-01 08:00:00+00	0	1	0	t
\.
COPY freshness.queue_source (source_id, name, requests_per_second, burst, requests_per_day, max_interval, min_interval, reserve, costs, time_zone, group_pattern, half_life, demand_window, absence_ttl, max_conditional, retry_deadline, breaker_threshold, breaker_window, breaker_min_calls, breaker_cooldown, probe_key, probe_field_class, set_at, planned_at, price, absence_interval, profile) FROM stdin;
1	acme	10	100	\N	01:00:00	00:01:00	0	{}	UTC	\N	28 days	24:00:00	00:15:00	20	00:01:00	0.5	00:05:00	10	00:00:30	\N	\N	2026-03-01 00:00:00+00	2026-03-01 10:00:00+00	0	00:15:00	\N
2	globex	10	100	\N	01:00:00	00:01:00	0	{}	UTC	\N	28 days	24:00:00	00:15:00	20	00:01:00	0.5	00:05:00	10	00:00:30	\N	\N	2026-03-01 00:00:00+00	2026-03-01 10:00:00+00	0	00:15:00	\N
\.
COPY freshness.queue_tally (class_id, week, tally) FROM stdin;
1	1365	{"v1":{"time_zone":"UTC","cells":[0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,14400000000,0,0,0,-14400000000,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,134217728,0,-134217728,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}}
\.
COPY freshness.read_entry (at, age, budget, sample, field_class, decision) FROM stdin;
2026-03-01 08:00:00+00	02:40:00	01:30:00	1	price	listing
\.
COPY freshness.read_slot (slot, reads, samples, violations, min_budget, max_budget, field_class, decision, summary) FROM stdin;
2026-03-01 06:00:00+00	1	1	1	01:30:00	01:30:00	price	listing	{"v1":{"samples":1,"judged":1,"violations":1,"unknown":0,"zero":0,"youngest_us":7200000000,"oldest_us":7200000000,"buckets":[[7180648448,1]]}}
2026-03-01 04:00:00+00	1	1	0	01:30:00	01:30:00	price	listing	{"v1":{"samples":1,"judged":1,"violations":0,"unknown":0,"zero":0,"youngest_us":4800000000,"oldest_us":4800000000,"buckets":[[4764729344,1]]}}
2026-03-01 02:00:00+00	1	1	0	01:30:00	01:30:00	price	listing	{"v1":{"samples":1,"judged":1,"violations":0,"unknown":0,"zero":0,"youngest_us":2400000000,"oldest_us":2400000000,"buckets":[[2382364672,1]]}}
\.
COPY freshness.rejected_entry (guard_id, at, outcome, source, key, version, stored_version, payload) FROM stdin;
8100290350335480715	2026-03-01 07:00:00+00	conflict	acme	{"sku": "sku-2", "supplier": "acme"}	6	6	{"sku": "sku-2", "price": 1, "units": 1, "supplier": "acme", "tombstoned": false, "observed_at": "2026-03-01T07:00:00+00:00", "valid_until": null, "source_as_of": null, "source_version": 6}
\.
COPY freshness.repair_entry (guard_id, at, role, reason, operation, rows) FROM stdin;
8100290350335480715	2027-01-02 11:50:54.244796+00	postgres	a wrong count	update	1
\.
COPY freshness.retention_edit (log, keep) FROM stdin;
audits	30 days
\.
COPY freshness.snapshot_entry (guard_id, at, as_of, rows, live_rows, source, refusal) FROM stdin;
8100290350335480715	2026-03-01 08:01:00+00	2026-03-01 08:00:00+00	3	4	globex	\N
8100290350335480715	2026-03-01 09:01:00+00	2026-03-01 09:00:00+00	3	3	globex	\N
8100290350335480715	2026-03-01 06:00:00+00	2026-03-01 01:00:00+00	3	3	globex	its as_of, 2026-03-01T01:00:00Z, is older than the last one, 2026-03-01T09:00:00Z
\.
COPY freshness.snapshot_horizon (guard_id, source, as_of) FROM stdin;
8100290350335480715	globex	2026-03-01 09:00:00+00
\.
COPY freshness.stamp (guard_id, key, source, dead_since, stamped) FROM stdin;
8100290350335480715	["globex","sku-4"]	globex	2026-03-01 08:00:00+00	2026-03-01 09:00:00+00
\.
COPY freshness.stream (stream, low_water, high_water, noted_at) FROM stdin;
globex	1	7	2026-03-01 09:00:00+00
\.
COPY freshness.stream_gap (stream, first_missing, last_missing, opened_at) FROM stdin;
globex	3	6	2026-03-01 09:00:00+00
\.
COPY freshness.tombstone (guard_id, key, epoch, version, as_of) FROM stdin;
8100290350335480715	["acme","sku-9"]	\N	50	2026-03-01 07:00:00+00
8100290350335480715	["retired","x"]	\N	1	2026-03-01 00:00:00+00
\.
COPY freshness.write_count (guard_id, at, inserted, updated, deleted, revived, confirmed, duplicate, stale, conflict, future, mismatch, clamped, repaired, changed, lagged, lag, source) FROM stdin;
3620530619994106341	-infinity	4	0	0	0	0	0	0	0	0	0	0	0	4	0	0	\N
8100290350335480715	-infinity	4	20	2	0	0	0	0	1	0	0	0	1	25	24	1440	acme
8100290350335480715	-infinity	4	20	1	0	6	0	0	0	0	0	0	0	25	24	1440	globex
2298628777099354612	-infinity	1	0	0	0	0	0	0	0	0	0	0	0	1	0	0	\N
3620530619994106341	2026-03-01 00:00:00+00	0	0	0	0	0	0	0	0	0	0	0	0	0	0	0	\N
8100290350335480715	2027-01-02 11:50:54.244796+00	0	0	0	0	0	0	0	0	0	0	0	0	0	0	0	acme
8100290350335480715	2026-03-01 09:01:00+00	0	0	0	0	0	0	0	0	0	0	0	0	0	0	0	globex
2298628777099354612	2027-01-02 11:50:54.240142+00	0	0	0	0	0	0	0	0	0	0	0	0	0	0	0	\N
8100290350335480715	-infinity	0	0	1	0	0	0	0	0	0	0	0	0	0	0	0	retired
8100290350335480715	2026-03-01 00:00:00+00	0	0	0	0	0	0	0	0	0	0	0	0	0	0	0	retired
\.
COPY public.lease (ticket, key) FROM stdin;
5242881	sku-1
6291457	sku-2
\.
COPY public.offer (supplier, sku, price, units, note, source_version, source_as_of, observed_at, valid_until, tombstoned) FROM stdin;
acme	sku-1	106	2	\N	6	2026-03-01 06:00:00+00	2026-03-01 06:01:00+00	\N	f
acme	sku-2	106	2	\N	6	2026-03-01 06:00:00+00	2026-03-01 06:01:00+00	\N	f
acme	sku-4	106	2	\N	7	\N	2026-03-01 07:00:00+00	\N	t
acme	sku-3	106	9	\N	6	2026-03-01 06:00:00+00	2026-03-01 06:01:00+00	\N	f
globex	sku-1	106	2	\N	6	2026-03-01 09:00:00+00	2026-03-01 09:01:00+00	\N	f
globex	sku-2	106	2	\N	6	2026-03-01 09:00:00+00	2026-03-01 09:01:00+00	\N	f
globex	sku-3	106	2	\N	6	2026-03-01 09:00:00+00	2026-03-01 09:01:00+00	\N	f
globex	sku-4	106	2	\N	6	2026-03-01 09:00:00+00	2026-03-01 09:00:00+00	\N	t
\.
COPY public.reservation (supplier, sku) FROM stdin;
\.
COPY public.single (supplier, sku, price, units, note, source_version, source_as_of, observed_at, valid_until, tombstoned) FROM stdin;
acme	sku-1	1	1	\N	1	\N	2026-03-01 23:00:00+00	\N	f
\.
COPY public.staging (sku, price, units, source_version) FROM stdin;
sku-1	106	2	6
sku-2	106	2	6
sku-3	106	2	6
\.
COPY public.summary (id, hazard_summary, prior, profile, profile_tally, drift_summary, age_summary) FROM stdin;
1	{"v1":{"polls":200,"changed_polls":55,"events":0,"shortest_us":600000000,"unchanged_us":742500000000,"changed_us":274500000000,"event_us":0,"dropped_bits":0,"bins":[[119266,6,2892,1393944,671881008],[126795,8,31320,122617800,480048687000],[129746,8,22160,61383200,170031464000],[131840,13,9984,7667712,5888802816],[133270,8,17584,38649632,84951891136],[134701,6,21774,79017846,286755763134],[135650,6,2892,1393944,671881008]]}}	{"v1":{"items":5.0,"changes":55.0,"seconds":869946.9140484291,"seconds_squared":151599557500.89893,"changes_squared_per_second":0.0036508210184195288}}	{"v1":{"time_zone":"Europe/Oslo","weights":[0.455004,6.789321,3.023488,1.885658,6.789321,3.023488,1.885658,0.213898,0.231622,0.427877,0.213898,0.215572,0.369446,0.226793,0.224604,0.369446,0.093624,0.146469,0.369446,0.231201,0.258645,0.389337,0.226334,0.268645,0.374952,5.569778,2.481387,1.548243,5.569778,2.481387,1.548243,0.177218,0.191754,0.352704,0.177218,0.178591,0.304785,0.187794,0.185998,0.304785,0.078581,0.121919,0.304785,0.191409,0.213916,0.321097,0.187418,0.222117,0.344757,5.109784,2.276915,1.420975,5.109784,2.276915,1.420975,0.163383,0.176717,0.32435,0.163383,0.164643,0.280395,0.173084,0.171437,0.280395,0.072907,0.11266,0.280395,0.1764,0.197044,0.295358,0.172739,0.204567,0.325475,4.81604,2.146342,1.339703,4.81604,2.146342,1.339703,0.154549,0.167114,0.306244,0.154549,0.155735,0.264821,0.16369,0.162138,0.264821,0.069283,0.106746,0.264821,0.166815,0.186271,0.278922,0.163365,0.19336,0.29667,4.377217,1.95128,1.218293,4.377217,1.95128,1.218293,0.14135,0.152768,0.279195,0.14135,0.142429,0.241554,0.149657,0.148247,0.241554,0.06387,0.097913,0.241554,0.152497,0.170176,0.254368,0.149362,0.176618,0.393757,5.856266,2.608735,1.627506,5.856266,2.608735,1.627506,0.185835,0.20112,0.370363,0.185835,0.187278,0.319975,0.196955,0.195067,0.319975,0.082114,0.127686,0.319975,0.200756,0.224423,0.337128,0.19656,0.233047,0.514353,7.69346,3.42539,2.135809,7.693462,3.42539,2.135809,0.241091,0.261179,0.483608,0.241091,0.242988,0.417384,0.255706,0.253225,0.417384,0.104777,0.16467,0.417384,0.260702,0.291806,0.439928,0.255186,0.30314]}}	{"v1":{"time_zone":"UTC","cells":[0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,14400000000,0,0,0,-14400000000,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,134217728,0,-134217728,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}}	{"v1":{"samples":200,"in_budget":160,"weights":[[400.0],[140.0],[],[20.0]],"squares":[[1540.0],[620.0]],"forecasts":[[531.0,0.9999999999999751],[28.0,1.5543122344752192e-15]]}}	{"v1":{"samples":200,"judged":200,"violations":56,"unknown":0,"zero":0,"youngest_us":600000000,"oldest_us":9600000000,"buckets":[[595591168,28],[2097152000,29],[3590324224,29],[5033164800,29],[6576668672,29],[8053063680,28],[9529458688,28]]}}
\.
SELECT pg_catalog.setval('freshness.queue_class_class_id_seq', 2, true);
SELECT pg_catalog.setval('freshness.queue_item_item_id_seq', 8, true);
SELECT pg_catalog.setval('freshness.queue_source_source_id_seq', 2, true);
ALTER TABLE ONLY "Far away".stock
    ADD CONSTRAINT stock_pkey PRIMARY KEY (id);
ALTER TABLE ONLY "Far away".even
    ADD CONSTRAINT even_pkey PRIMARY KEY (id);
ALTER TABLE ONLY "Far away".odd
    ADD CONSTRAINT odd_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.lease
    ADD CONSTRAINT lease_pkey PRIMARY KEY (ticket);
ALTER TABLE ONLY public.offer
    ADD CONSTRAINT offer_pkey PRIMARY KEY (supplier, sku);
ALTER TABLE ONLY public.reservation
    ADD CONSTRAINT reservation_pkey PRIMARY KEY (supplier, sku);
ALTER TABLE ONLY public.single
    ADD CONSTRAINT single_pkey PRIMARY KEY (supplier, sku);
ALTER TABLE ONLY public.staging
    ADD CONSTRAINT staging_pkey PRIMARY KEY (sku);
ALTER TABLE ONLY public.summary
    ADD CONSTRAINT summary_pkey PRIMARY KEY (id);
ALTER INDEX "Far away".stock_pkey ATTACH PARTITION "Far away".even_pkey;
ALTER INDEX "Far away".stock_pkey ATTACH PARTITION "Far away".odd_pkey;
CREATE TRIGGER freshness_guard_flush AFTER INSERT OR DELETE OR UPDATE ON "Far away".even FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_flush AFTER INSERT OR DELETE OR UPDATE ON "Far away".odd FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_flush AFTER INSERT OR DELETE OR UPDATE ON "Far away".stock FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_inserted AFTER INSERT ON "Far away".stock FOR EACH ROW EXECUTE FUNCTION freshness.guard_inserted();
CREATE TRIGGER freshness_guard_truncate BEFORE TRUNCATE ON "Far away".even FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_truncate BEFORE TRUNCATE ON "Far away".odd FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_truncate BEFORE TRUNCATE ON "Far away".stock FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER zz_freshness_guard BEFORE INSERT OR DELETE OR UPDATE ON "Far away".stock FOR EACH ROW EXECUTE FUNCTION freshness.guard_row('{"absent":[],"epoch":null,"fields":{"availability":["units"]},"format":1,"id":3620530619994106341,"key":["id"],"late_classes":{},"local":null,"log_changes":true,"observed_at":"observed_at","polled":false,"since":852205854235183,"source_as_of":"source_as_of","source_column":null,"tombstone":"tombstoned","types":{"id":"integer","observed_at":"timestamp with time zone","source_as_of":"timestamp with time zone","source_version":"bigint","tombstoned":"boolean","units":"integer","valid_until":"timestamp with time zone"},"valid_until":"valid_until","version":"source_version"}');
CREATE CONSTRAINT TRIGGER "Freshness_commitment_1" AFTER INSERT OR UPDATE ON public.reservation FROM public.offer NOT DEFERRABLE INITIALLY IMMEDIATE FOR EACH ROW EXECUTE FUNCTION freshness.check_commitment('availability', 'reservation');
CREATE TRIGGER freshness_guard_flush AFTER INSERT OR DELETE OR UPDATE ON public.offer FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_flush AFTER INSERT OR DELETE OR UPDATE ON public.single FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_inserted AFTER INSERT ON public.offer FOR EACH ROW EXECUTE FUNCTION freshness.guard_inserted();
CREATE TRIGGER freshness_guard_inserted AFTER INSERT ON public.single FOR EACH ROW EXECUTE FUNCTION freshness.guard_inserted();
CREATE TRIGGER freshness_guard_truncate BEFORE TRUNCATE ON public.offer FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER freshness_guard_truncate BEFORE TRUNCATE ON public.single FOR EACH STATEMENT EXECUTE FUNCTION freshness.guard_statement();
CREATE TRIGGER zz_freshness_guard BEFORE INSERT OR DELETE OR UPDATE ON public.offer FOR EACH ROW EXECUTE FUNCTION freshness.guard_row('{"absent":[],"epoch":null,"fields":{"availability":["units"],"price":["price"]},"format":1,"id":8100290350335480715,"key":["supplier","sku"],"late_classes":{},"local":null,"log_changes":true,"observed_at":"observed_at","polled":false,"since":852205854230132,"source_as_of":"source_as_of","source_column":"supplier","tombstone":"tombstoned","types":{"observed_at":"timestamp with time zone","price":"integer","sku":"pg_catalog.text","source_as_of":"timestamp with time zone","source_version":"bigint","supplier":"pg_catalog.text","tombstoned":"boolean","units":"integer","valid_until":"timestamp with time zone"},"valid_until":"valid_until","version":"source_version"}');
CREATE TRIGGER zz_freshness_guard BEFORE INSERT OR DELETE OR UPDATE ON public.single FOR EACH ROW EXECUTE FUNCTION freshness.guard_row('{"absent":[],"epoch":null,"fields":{"price":["price"]},"format":1,"id":2298628777099354612,"key":["supplier","sku"],"late_classes":{},"local":null,"log_changes":true,"observed_at":"observed_at","polled":false,"since":852205854239284,"source_as_of":"source_as_of","source_column":null,"tombstone":"tombstoned","types":{"observed_at":"timestamp with time zone","price":"integer","sku":"pg_catalog.text","source_as_of":"timestamp with time zone","source_version":"bigint","supplier":"pg_catalog.text","tombstoned":"boolean","valid_until":"timestamp with time zone"},"valid_until":"valid_until","version":"source_version"}');
ALTER TABLE ONLY public.reservation
    ADD CONSTRAINT reservation_supplier_sku_fkey FOREIGN KEY (supplier, sku) REFERENCES public.offer(supplier, sku);
