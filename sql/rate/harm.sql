-- Harm: which changes of a numeric column make a value wrong for a decision.

CREATE TABLE freshness.harm_entry (
    guard_id  bigint,
    "column"  text COLLATE "C",
    decision  text COLLATE "C",  -- in lower case
    harm      text NOT NULL,
    threshold float8,
    margin    float8 NOT NULL,
    attrelid  oid NOT NULL,  -- by these guard knows the column after a rename; no regclass, since a restore voids both
    attnum    smallint NOT NULL,
    PRIMARY KEY (guard_id, "column", decision)
) USING heap;
COMMENT ON TABLE freshness.harm_entry IS 'internal: the entries behind harms';

CREATE FUNCTION freshness.set_harm(
    target regclass, "column" name, decision text, harm text = 'any', threshold numeric = NULL, margin float8 = 0
) RETURNS void
    AS 'MODULE_PATHNAME', 'set_harm_wrapper' LANGUAGE c VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION freshness.set_harm IS 'says which changes of a numeric column make a value wrong for a decision';

CREATE VIEW freshness.harms WITH (security_barrier) AS
SELECT k.target, h."column"::name AS "column", h.decision, h.harm, h.threshold::text::numeric AS threshold, h.margin
FROM freshness.harm_entry h JOIN freshness.guard_claim k USING (guard_id)
WHERE pg_catalog.has_any_column_privilege(k.target, 'select')
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute a WHERE a.attrelid = k.target AND a.attname = h."column"::name);
COMMENT ON VIEW freshness.harms IS 'the rules that set_harm has set';
GRANT SELECT ON freshness.harms TO PUBLIC;

CREATE FUNCTION freshness_internal.is_harmful(target regclass, field_class text, decision text, held jsonb, actual jsonb)
RETURNS boolean
    AS 'MODULE_PATHNAME', 'is_harmful_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED COST 200;
COMMENT ON FUNCTION freshness_internal.is_harmful
    IS 'internal: whether a row that holds some values is wrong for a decision, given the actual ones; NULL is no row';
