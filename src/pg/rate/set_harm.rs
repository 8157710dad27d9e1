//! `set_harm`, and the test that audits put to it.

use pgrx::pg_extern;

use super::harm::{Harms, differ, is_numeric};
use super::learn::require_claim;
use crate::model::error::{Kind, Result};
use crate::model::names::choose;
use crate::model::rate::harm::Harm;
use crate::model::verdict::name_map::fold;
use crate::pg::guard::install::require_owner;
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::sys::call::{AnyArg, NotNull, Text};
use crate::pg::sys::datum::{Name, Oid};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::invalidation::invalidate;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Type;
use crate::pg::verdict::store as policy;

const SAVE: &str = r#"
    INSERT INTO freshness.harm_entry AS h SELECT $1, $2, $3, $4, $5, $6, a.attrelid, a.attnum
    FROM freshness.guard_claim k JOIN pg_attribute a ON a.attrelid = k.target WHERE k.guard_id = $1 AND a.attname = $2
    ON CONFLICT (guard_id, "column", decision)
    DO UPDATE SET (harm, threshold, margin) = ($4, $5, $6) WHERE (h.harm, h.threshold, h.margin) IS DISTINCT FROM ($4, $5, $6)"#;
const DROP: &str = r#"DELETE FROM freshness.harm_entry WHERE (guard_id, "column", decision) = ($1, $2, $3)"#;
/// A restore may have numbered the columns anew, so a number is believed only of the very table that it was taken from.
const FOLLOW: &str = r#"
    UPDATE freshness.harm_entry h SET ("column", attrelid, attnum) = (a.attname, a.attrelid, a.attnum) FROM pg_attribute a
    WHERE h.guard_id = $1 AND a.attrelid = $2 AND NOT a.attisdropped
      AND (a.attname = h."column" OR (a.attrelid, a.attnum) = (h.attrelid, h.attnum) AND a.attname <> ALL ($3)
           AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = $2 AND attname = h."column")
           AND NOT EXISTS (SELECT FROM freshness.harm_entry WHERE (guard_id, "column", decision) = ($1, a.attname, h.decision)))"#;

/// Sets a column's rule for a decision. One that says that any change hurts is not kept.
#[pg_extern(sql = false)]
fn set_harm(
    target: NotNull<Oid>,
    column: NotNull<Name>,
    decision: Text,
    harm: Option<Text>,
    threshold: AnyArg<'_>,
    margin: Option<f64>,
) -> SqlResult<()> {
    let threshold = Type::bare(threshold.type_oid()).float(threshold.value());
    let harm = Harm::new(harm.as_deref().unwrap_or("any"), threshold, margin.unwrap_or(0.0))?;
    let (table, NotNull(Name(column))) = (Table::open(target.0)?, column);
    require_owner(&table)?;
    let (guard, decision) = (lookup::required(&table)?, fold(&decision));
    as_extension_owner(|| require_claim(&table, &guard))?;
    let entry = |sql| Query::volatile(sql).bind(guard.id()).bind(column.as_str()).bind(decision.as_str());
    // A rule can be dropped even though its column or its decision has gone.
    let was_dropped = harm == Harm::default() && as_extension_owner(|| entry(DROP).run()) > 0;
    if !was_dropped {
        check_column(&table, &guard, &column)?;
        policy::current()?.decisions.get(&decision)?;
        let save = || entry(SAVE).bind(harm.direction.name()).bind(harm.threshold).bind(harm.margin).run();
        if harm == Harm::default() || as_extension_owner(save) == 0 {
            return Ok(());
        }
    }
    learn_afresh(guard.id());
    // Plans pick out the columns that a verdict reads.
    let sql = "SELECT part::oid FROM freshness_internal.with_partitions($1) part";
    as_extension_owner(|| Query::volatile(sql).bind(target.0).map(|row| row.get(0).map(invalidate)))?;
    Ok(())
}

/// Moves a guard's rules to their columns' new names. It had these columns until now.
pub fn follow_renames(table: &Table, guard_id: i64, columns: Vec<String>) {
    let any_gone = columns.iter().any(|column| table.shape().find(column).is_none());
    let rules = as_extension_owner(|| Query::volatile(FOLLOW).bind(guard_id).bind(table.oid()).bind(columns).run());
    if any_gone && rules > 0 {
        learn_afresh(guard_id);
    }
}

/// Makes the next run of `learn` start from the whole log. Until then, what it has learnt of other rules stays in use.
fn learn_afresh(guard_id: i64) {
    let sql = "UPDATE freshness.learning SET history = NULL WHERE guard_id = $1";
    as_extension_owner(|| Query::volatile(sql).bind(guard_id).run());
}

fn check_column(table: &Table, guard: &Guard, name: &str) -> Result<()> {
    let columns = || guard.classes.iter().flat_map(|(_, columns)| columns);
    let hint = match Vec::from_iter(columns().filter(|column| is_numeric(column)).map(|column| column.sql_name())) {
        names if names.is_empty() => "Harm needs a numeric feed column, and the guard has none.".to_owned(),
        names => format!("Name a numeric feed column: {}.", names.join(", ")),
    };
    let column = format!("column \"{name}\" of table \"{}\"", table.name());
    let error = match columns().find(|column| column.name == name) {
        Some(found) if is_numeric(found) => return Ok(()),
        Some(found) => Kind::DatatypeMismatch.error(format!("{column} is of type {}, not a number", found.kind.name())),
        None if table.shape().find(name).is_some() => {
            Kind::InvalidParameter.error(format!("{column} is not a feed column"))
        }
        None => Kind::UndefinedColumn.error(format!("{column} does not exist")),
    };
    Err(error.hint(hint))
}

/// Whether a class of a row that holds some values is wrong for a decision. NULL is a row that is not there.
#[pg_extern(sql = false)]
fn is_harmful(
    target: NotNull<Oid>,
    field_class: Text,
    decision: Text,
    held: Option<Json<'_>>,
    actual: Option<Json<'_>>,
) -> SqlResult<bool> {
    let guard = lookup::required(&Table::open(target.0)?)?;
    let classes: Vec<(&str, usize)> = guard.classes.iter().map(|(name, _)| name.as_str()).zip(0..).collect();
    let class = choose("field class", &field_class, &classes)?;
    let (Some(held), Some(actual)) = (held, actual) else { return Ok(held.is_some() != actual.is_some()) };
    Ok(match Harms::of(&guard)?.get(class, &decision) {
        Some(harm) => harm.hurts_json(held, actual),
        None => differ(&guard.classes[class].1, held, actual),
    })
}
