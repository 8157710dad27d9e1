-- Internal functions and views move to a schema of their own.
CREATE SCHEMA freshness_internal;

DO $$
DECLARE
    functions name[] := '{
        admit_shard, age_combine, age_step, age_summary_in, age_summary_out, age_summary_recv, age_summary_send,
        assess_columns, at_row, audit_samples, audit_symptoms, baseline_start, canonical_json, check_guardable,
        column_types, create_guard_triggers, distributed_guards, draw_report, drift_combine, drift_step,
        drift_summary_in, drift_summary_out, drift_summary_recv, drift_summary_send, drop_guard_triggers, duration,
        duty_privileges, evaluate_columns, feed_histories, feed_states, feed_symptoms, finding_step, fold_name,
        forget_elsewhere, forget_guard, forget_keys, forget_orphans, forget_rates, gather, guard_list, guard_of,
        hazard_combine, hazard_final, hazard_step, hazard_summary_in, hazard_summary_out, hazard_summary_recv,
        hazard_summary_send, incidents, instant, is_distributed, judge_drift, judge_rise, judge_silence,
        keep_on_coordinator, label_columns, like_periods, list_budgets, list_decisions, list_field_classes,
        list_sources, list_surges, list_tiers, live_sources, may_read, may_read_totals, mean_lag, note_alarms,
        note_snapshot, oldest_combine, oldest_final, oldest_step, percent, prior_combine, prior_in, prior_out,
        prior_recv, prior_send, prior_step, profile_combine, profile_final, profile_in, profile_out, profile_recv,
        profile_send, profile_step, profile_tally_in, profile_tally_out, profile_tally_recv, profile_tally_send,
        promoted_snapshots, prune, queue_check, queue_symptoms, read_symptoms, readings, rename_keys,
        require_coordinator, require_undistributed, required_capacity_final, required_capacity_step, reserve,
        roll_up_reads, roll_up_writes, row_support, run_on, samples_final, samples_step, sharding_problem, slot_of,
        slots_of, snapshot_symptoms, source_key, spell, standing_symptoms, subject, symptoms,
        take_claim, unclaimed_since, unreferenced_condition, upkeep_symptoms, uses_inheritance, vouch,
        with_partitions}';
    views name[] := '{
        alarm_subjects, guard_trigger_kinds, live_claims, logs, pending_reads, pending_slots,
        read_slots}';
    command text;
BEGIN
    FOR command IN
        SELECT format('ALTER FUNCTION %s', oid::regprocedure) FROM pg_proc
        WHERE pronamespace = 'freshness'::regnamespace AND proname = ANY (functions)
        UNION ALL
        SELECT format('ALTER VIEW freshness.%I', unnest(views))
    LOOP
        EXECUTE command || ' SET SCHEMA freshness_internal';
    END LOOP;
END
$$;
ALTER TYPE freshness.symptom SET SCHEMA freshness_internal;
