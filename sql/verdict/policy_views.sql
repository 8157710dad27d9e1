-- The policy as verdicts see it. Anyone may read it, as anyone may evaluate.

CREATE FUNCTION freshness_internal.field_class_list()
RETURNS TABLE (name text, ten_percent_age interval, rate float8, shipped boolean, learn boolean)
AS 'MODULE_PATHNAME', 'field_class_list_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness_internal.field_class_list IS 'internal: the rows of field_classes';

CREATE VIEW freshness.field_classes AS SELECT * FROM freshness_internal.field_class_list();
COMMENT ON VIEW freshness.field_classes IS 'the field classes, and how fast each changes';

CREATE FUNCTION freshness_internal.list_decisions()
RETURNS TABLE (name text, tolerance float8, binding boolean, cliff float8, shipped boolean)
AS 'MODULE_PATHNAME', 'list_decisions_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness_internal.list_decisions IS 'internal: the rows of decisions';

CREATE VIEW freshness.decisions AS SELECT * FROM freshness_internal.list_decisions();
COMMENT ON VIEW freshness.decisions IS 'the decisions, and the risk that each accepts';

CREATE FUNCTION freshness_internal.list_tiers()
RETURNS TABLE (name text, multiplier float8, shipped boolean)
AS 'MODULE_PATHNAME', 'list_tiers_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness_internal.list_tiers IS 'internal: the rows of tiers';

CREATE VIEW freshness.tiers AS SELECT * FROM freshness_internal.list_tiers();
COMMENT ON VIEW freshness.tiers IS 'the tiers, and what each does to a budget';

CREATE FUNCTION freshness_internal.list_surges()
RETURNS TABLE (field_class text, since timestamptz, until timestamptz, factor float8)
AS 'MODULE_PATHNAME', 'list_surges_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 10;
COMMENT ON FUNCTION freshness_internal.list_surges IS 'internal: the rows of surges';

CREATE VIEW freshness.surges AS
SELECT field_class,
       tstzrange(nullif(since, '-infinity'), nullif(until, 'infinity')) AS during,
       factor
FROM freshness_internal.list_surges();
COMMENT ON VIEW freshness.surges IS 'the known spikes in change rates';

CREATE FUNCTION freshness_internal.list_budgets()
RETURNS TABLE (
    field_class text, decision text, budget interval, origin text, binding boolean, cliff float8, tolerance float8,
    rate float8)
AS 'MODULE_PATHNAME', 'list_budgets_wrapper' LANGUAGE c STABLE PARALLEL SAFE ROWS 100;
COMMENT ON FUNCTION freshness_internal.list_budgets IS 'internal: the rows of budgets';

CREATE VIEW freshness.budgets AS SELECT * FROM freshness_internal.list_budgets();
COMMENT ON VIEW freshness.budgets IS
    'every pair of field class and decision, its budget outside surges and before tiers, and where it came from';

GRANT SELECT ON freshness.field_classes, freshness.decisions, freshness.tiers, freshness.surges, freshness.budgets
    TO PUBLIC;
