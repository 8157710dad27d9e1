-- The summary types. Each prints as JSON under a format tag, and one validator checks its text and binary input.

CREATE TYPE freshness.hazard_summary;
CREATE FUNCTION freshness_internal.hazard_summary_in(cstring) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_summary_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.hazard_summary_in IS 'internal: text input';
CREATE FUNCTION freshness_internal.hazard_summary_out(freshness.hazard_summary) RETURNS cstring
    AS 'MODULE_PATHNAME', 'hazard_summary_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.hazard_summary_out IS 'internal: text output';
CREATE FUNCTION freshness_internal.hazard_summary_recv(internal) RETURNS freshness.hazard_summary
    AS 'MODULE_PATHNAME', 'hazard_summary_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.hazard_summary_recv IS 'internal: binary input';
CREATE FUNCTION freshness_internal.hazard_summary_send(freshness.hazard_summary) RETURNS bytea
    AS 'MODULE_PATHNAME', 'hazard_summary_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.hazard_summary_send IS 'internal: binary output';
CREATE TYPE freshness.hazard_summary (
    INPUT = freshness_internal.hazard_summary_in, OUTPUT = freshness_internal.hazard_summary_out,
    RECEIVE = freshness_internal.hazard_summary_recv, SEND = freshness_internal.hazard_summary_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.hazard_summary IS 'a history of polls and events, from which a change rate is estimated';

CREATE TYPE freshness.prior;
CREATE FUNCTION freshness_internal.prior_in(cstring) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.prior_in IS 'internal: text input';
CREATE FUNCTION freshness_internal.prior_out(freshness.prior) RETURNS cstring
    AS 'MODULE_PATHNAME', 'prior_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.prior_out IS 'internal: text output';
CREATE FUNCTION freshness_internal.prior_recv(internal) RETURNS freshness.prior
    AS 'MODULE_PATHNAME', 'prior_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.prior_recv IS 'internal: binary input';
CREATE FUNCTION freshness_internal.prior_send(freshness.prior) RETURNS bytea
    AS 'MODULE_PATHNAME', 'prior_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.prior_send IS 'internal: binary output';
CREATE TYPE freshness.prior (
    INPUT = freshness_internal.prior_in, OUTPUT = freshness_internal.prior_out,
    RECEIVE = freshness_internal.prior_recv, SEND = freshness_internal.prior_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.prior IS 'the change rates of a bucket of items, toward which one item''s rate is shrunk';

CREATE TYPE freshness.profile;
CREATE FUNCTION freshness_internal.profile_in(cstring) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'profile_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_in IS 'internal: text input';
CREATE FUNCTION freshness_internal.profile_out(freshness.profile) RETURNS cstring
    AS 'MODULE_PATHNAME', 'profile_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_out IS 'internal: text output';
CREATE FUNCTION freshness_internal.profile_recv(internal) RETURNS freshness.profile
    AS 'MODULE_PATHNAME', 'profile_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_recv IS 'internal: binary input';
CREATE FUNCTION freshness_internal.profile_send(freshness.profile) RETURNS bytea
    AS 'MODULE_PATHNAME', 'profile_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_send IS 'internal: binary output';
CREATE TYPE freshness.profile (
    INPUT = freshness_internal.profile_in, OUTPUT = freshness_internal.profile_out,
    RECEIVE = freshness_internal.profile_recv, SEND = freshness_internal.profile_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.profile IS 'a feed''s rhythm: a weight for each hour of the local week, with mean 1';

CREATE TYPE freshness.profile_tally;
CREATE FUNCTION freshness_internal.profile_tally_in(cstring) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_tally_in_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_tally_in IS 'internal: text input';
CREATE FUNCTION freshness_internal.profile_tally_out(freshness.profile_tally) RETURNS cstring
    AS 'MODULE_PATHNAME', 'profile_tally_out_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_tally_out IS 'internal: text output';
CREATE FUNCTION freshness_internal.profile_tally_recv(internal) RETURNS freshness.profile_tally
    AS 'MODULE_PATHNAME', 'profile_tally_recv_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_tally_recv IS 'internal: binary input';
CREATE FUNCTION freshness_internal.profile_tally_send(freshness.profile_tally) RETURNS bytea
    AS 'MODULE_PATHNAME', 'profile_tally_send_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION freshness_internal.profile_tally_send IS 'internal: binary output';
CREATE TYPE freshness.profile_tally (
    INPUT = freshness_internal.profile_tally_in, OUTPUT = freshness_internal.profile_tally_out,
    RECEIVE = freshness_internal.profile_tally_recv, SEND = freshness_internal.profile_tally_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = double, STORAGE = extended
);
COMMENT ON TYPE freshness.profile_tally IS 'internal: the state of profile_agg';
