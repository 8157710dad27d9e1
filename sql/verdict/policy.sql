-- The shipped policy lives in the library. This table holds only what users changed, drops of shipped entries
-- included, so it starts empty and a restore has nothing to collide with. It needs no trigger: readers notice a
-- change from the rows themselves, however they got there.
CREATE TABLE freshness.policy_edit (
    entry text COLLATE "C" PRIMARY KEY,
    edit  json NOT NULL
);
COMMENT ON TABLE freshness.policy_edit IS 'internal: how the policy differs from the shipped one';

CREATE FUNCTION freshness.set_field_class(name text, ten_percent_age interval DEFAULT NULL, rate float8 DEFAULT NULL)
RETURNS void
AS 'MODULE_PATHNAME', 'set_field_class_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_field_class IS
    'defines or changes a field class, by the age at which 1 value in 10 has changed or by changes per second';

CREATE FUNCTION freshness.set_decision(name text, tolerance float8, binding boolean, cliff float8 DEFAULT 4)
RETURNS void
AS 'MODULE_PATHNAME', 'set_decision_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_decision IS
    'defines or changes a decision, by the risk of a wrong value that it accepts';

CREATE FUNCTION freshness.set_tier(name text, multiplier float8)
RETURNS void
AS 'MODULE_PATHNAME', 'set_tier_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_tier IS 'defines or changes a tier, which multiplies budgets';

CREATE FUNCTION freshness.set_budget(field_class text, decision text, max_age interval)
RETURNS void
AS 'MODULE_PATHNAME', 'set_budget_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_budget IS 'pins the budget of one field class and decision; NULL unpins it';

CREATE FUNCTION freshness.set_surge(field_class text, during tstzrange, factor float8)
RETURNS void
AS 'MODULE_PATHNAME', 'set_surge_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.set_surge IS 'declares that a field class changes factor times as fast during a period';

CREATE FUNCTION freshness.drop_field_class(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_field_class_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_field_class IS
    'drops a field class with its pins and surges; false if there was none';

CREATE FUNCTION freshness.drop_decision(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_decision_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_decision IS 'drops a decision with its pins; false if there was none';

CREATE FUNCTION freshness.drop_tier(name text)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_tier_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_tier IS 'drops a tier; false if there was none';

CREATE FUNCTION freshness.drop_surge(field_class text, during tstzrange DEFAULT NULL)
RETURNS boolean
AS 'MODULE_PATHNAME', 'drop_surge_wrapper' LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION freshness.drop_surge IS
    'drops a field class''s surge over exactly this period, or all its surges; false if there was none';

SELECT freshness_internal.reserve('policy',
    'FUNCTION freshness.set_field_class', 'FUNCTION freshness.set_decision', 'FUNCTION freshness.set_tier',
    'FUNCTION freshness.set_budget', 'FUNCTION freshness.set_surge', 'FUNCTION freshness.drop_field_class',
    'FUNCTION freshness.drop_decision', 'FUNCTION freshness.drop_tier', 'FUNCTION freshness.drop_surge');

-- Dumps grant the policy duty by the first signature, so that one stays, and this one asks for the right to run it.
-- A varchar loses to text, so a call that leaves learn out is not ambiguous.
CREATE FUNCTION freshness.set_field_class(
    name varchar, ten_percent_age interval DEFAULT NULL, rate float8 DEFAULT NULL, learn boolean DEFAULT true)
RETURNS void AS 'MODULE_PATHNAME', 'set_field_class_learn_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.set_field_class(varchar, interval, float8, boolean) IS
    'defines or changes a field class, and says whether learnt rates take the place of its own';
