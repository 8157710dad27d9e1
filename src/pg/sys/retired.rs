//! The symbols that the SQL of 0.1.0 names. `pg_upgrade` fails unless each resolves, and a dump or its restore needs
//! the types' input and output and one trigger's check. The rest say to update.

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};

use super::error::raise;
use super::extension::{installed_version, other_version};

#[pgrx::pg_guard]
extern "C-unwind" fn refuse(_call: FunctionCallInfo) -> Datum {
    raise(other_version(&installed_version().unwrap_or_default()))
}

macro_rules! retired {
    (kept: $name:expr) => {
        const _: () = {
            unsafe extern "C-unwind" {
                #[link_name = concat!($name, "_wrapper")]
                fn present(info: FunctionCallInfo) -> Datum;
            }
            retired!($name => present);
        };
    };
    (types: $($name:ident)*) => { $(retired!(of $name: "_in" "_out" "_recv" "_send");)* };
    (of $name:ident: $($part:literal)*) => { $(retired!(kept: concat!(stringify!($name), $part));)* };
    (functions: $($name:ident)*) => { $(retired!(stringify!($name) => refuse);)* };
    ($name:expr => $target:path) => {
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_freshness_", $name))]
            extern "C" fn info() -> &'static pg_sys::Pg_finfo_record {
                &pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = concat!("freshness_", $name))]
            #[allow(unused_unsafe, reason = "`refuse` is safe")]
            unsafe extern "C-unwind" fn call(info: FunctionCallInfo) -> Datum {
                // SAFETY: the target is declared as this symbol was, or reads nothing of the call.
                unsafe { $target(info) }
            }
        };
    };
}

retired!(types: age_summary drift_summary hazard_summary prior profile profile_tally);
retired!(kept: "require_coordinator");
retired! { functions:
    acquire age_combine age_histogram age_percentile age_samples age_step allocate answer as_of assess assess_columns
    assess_row at_row backoff budget budget_for budget_from canonical_json changes check_commitment claim classify
    complete complete_many confirm draw_report drift_bounds drift_combine drift_exceeds drift_rate drift_samples
    drift_step drop_decision drop_field_class drop_surge drop_tier evaluate evaluate_columns evaluate_explicit
    evaluate_row expected_drift expected_freshness expected_lag exposure finding_step fold_name guard guard_inserted
    guard_list guard_row guard_statement hazard_combine hazard_from_events hazard_from_polls hazard_step
    in_budget_samples ingest ingest_table is_distributed jitter judge_drift judge_rise judge_silence label label_columns
    label_row learn like_periods list_budgets list_decisions list_field_classes list_surges list_tiers live_sources
    log_read loss_rate may_read next_poll next_publication note_hazard note_history note_reads note_sequence
    oldest_combine oldest_final oldest_step p_changed p_changed_between polls prior_combine prior_step priority
    profile_combine profile_final profile_step profile_time_zone profile_weights promote_snapshot purge_tombstones
    queue_check rate rate_bounds rate_row readings replan require_undistributed
    required_capacity_final required_capacity_step reset_source row_key row_support samples_final samples_step saturated
    set_budget set_decision set_field_class set_surge set_tier shadow_price shrunk_rate silence spell store_audit track
    transform_rate unguard untrack upstream_down version_from violation_rate
}
