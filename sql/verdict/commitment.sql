CREATE FUNCTION freshness.check_commitment() RETURNS trigger
AS 'MODULE_PATHNAME', 'check_commitment_wrapper' LANGUAGE c;
COMMENT ON FUNCTION freshness.check_commitment IS 'internal: the trigger that guard_commitment installs';

CREATE FUNCTION freshness_internal.fold_name(name text) RETURNS text
AS 'MODULE_PATHNAME', 'fold_name_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
COMMENT ON FUNCTION freshness_internal.fold_name IS 'internal: a name as the policy spells it, whatever the locale';

-- The check is a constraint trigger because that kind can name a second table. PostgreSQL then keeps the link
-- through renames and dumps, and the trigger follows whichever foreign keys join the two when it fires.
CREATE FUNCTION freshness.guard_commitment(target regclass, offers regclass, field_class text, decision text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    encoding   CONSTANT name := getdatabaseencoding();
    class_part CONSTANT bytea := convert_to(freshness_internal.fold_name(field_class), encoding) || '\x00'::bytea;
    existing   record;
    number     integer := 0;
    new_name   name;
BEGIN
    IF target IS NULL OR offers IS NULL THEN
        RAISE EXCEPTION '% must not be null', CASE WHEN target IS NULL THEN 'target' ELSE 'offers' END
            USING ERRCODE = 'null_value_not_allowed', HINT = 'Name the table of commitments, then the guarded table.';
    END IF;
    PERFORM freshness_internal.require_undistributed(part, 'check commitments') FROM unnest(ARRAY[target, offers]) part;
    -- Each refuses a name that the policy lacks. A class that has been learnt need not be in it.
    IF EXISTS (SELECT FROM freshness.bucket_rates b
               WHERE b.target = offers AND b.field_class = freshness_internal.fold_name(guard_commitment.field_class)) THEN
        EXECUTE format('SELECT freshness.evaluate_row(o.*, $1, $2) FROM %s o LIMIT 1', offers) USING field_class, decision;
    ELSE
        PERFORM freshness.budget(field_class, decision);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = offers AND t.tgfoid = 'freshness.guard_row'::regproc) THEN
        RAISE EXCEPTION 'table % is not guarded', offers
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call freshness.guard() on it first.';
    END IF;
    IF NOT EXISTS (SELECT FROM pg_constraint c
                   WHERE c.contype = 'f' AND c.conrelid = target AND c.confrelid = offers) THEN
        RAISE EXCEPTION 'table % has no foreign key to %', target, offers
            USING ERRCODE = 'invalid_table_definition', HINT = 'Add one: it tells which offer a row commits to.';
    END IF;
    IF NOT pg_has_role((SELECT c.relowner FROM pg_class c WHERE c.oid = target), 'usage') THEN
        RAISE EXCEPTION 'must be owner of table %', target
            USING ERRCODE = 'insufficient_privilege', HINT = 'Run it as the role that runs your migrations.';
    END IF;
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', target);

    -- A table has one check for each table of offers and field class.
    FOR existing IN
        SELECT t.tgname, t.tgargs, t.tgenabled FROM pg_trigger t
        WHERE t.tgrelid = target AND t.tgconstrrelid = offers AND t.tgparentid = 0
          AND t.tgfoid = 'freshness.check_commitment'::regproc AND position(class_part IN t.tgargs) = 1
    LOOP
        IF existing.tgenabled IN ('O', 'A')
           AND existing.tgargs = class_part || convert_to(freshness_internal.fold_name(decision), encoding) || '\x00'::bytea THEN
            RETURN;
        END IF;
        EXECUTE format('DROP TRIGGER %I ON %s', existing.tgname, target);
    END LOOP;

    -- Triggers fire in order of name. The capital puts this one before the foreign key's "RI_ConstraintTrigger", so
    -- that an offer that was never seen raises the same error as a stale one.
    LOOP
        number := number + 1;
        new_name := 'Freshness_commitment_' || number;
        EXIT WHEN NOT EXISTS (SELECT FROM freshness_internal.with_partitions(target) part JOIN pg_trigger t ON t.tgrelid = part
                              WHERE t.tgname = new_name);
    END LOOP;
    EXECUTE format(
        'CREATE CONSTRAINT TRIGGER %I AFTER INSERT OR UPDATE ON %s FROM %s '
        'FOR EACH ROW EXECUTE FUNCTION freshness.check_commitment(%L, %L)',
        new_name, target, offers, freshness_internal.fold_name(field_class), freshness_internal.fold_name(decision));
END
$$;
COMMENT ON FUNCTION freshness.guard_commitment IS 'lets rows of target point only at offers whose verdict is serve';
