DROP FUNCTION freshness_internal.evaluate_columns, freshness_internal.assess_columns, freshness_internal.label_columns;
ALTER TYPE freshness.assessment ADD ATTRIBUTE origin text;
