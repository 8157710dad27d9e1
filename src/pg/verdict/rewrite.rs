//! The planner's support: it turns `f_row(o, …)` into `f_columns(…, 'offer', o.sku, o.observed_at, …)`, since to build
//! the row would cost more than to judge it. The twin reads the row's layout back from those last arguments:
//!
//! - a guarded table, its guard's `judged` columns, and then a name and a value for each column that has a harm;
//! - or NULL, the four usual columns, and any `class_versions`;
//! - or NULL, a [`Description`] as text, and the columns that it refers to.

use pgrx::pg_extern;
use serde::{Deserialize, Serialize};

use super::guarded::class_place;
use super::layout::{Derived, Layout, Mapping, Usual};
use super::trace::{self, Traced};
use crate::model::error::{Kind, Result};
use crate::pg::guard::column::Column;
use crate::pg::guard::layout::Guard;
use crate::pg::rate::harm::Harms;
use crate::pg::sys::composite::{Argument, Replacement, RowCall, SupportRequest};
use crate::pg::sys::datum::{IntoDatum, Oid, Value};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::table::{Table, of_row_type};

/// A function takes 100 arguments, and a twin has up to 9 before these.
const MOST_ARGUMENTS: usize = 90;

/// A [`Derived`] layout, with places among the arguments.
#[derive(Serialize, Deserialize)]
struct Description {
    usual: Usual,
    suspects: Vec<SuspectDescription>,
    may_be_unguarded: bool,
}

#[derive(Serialize, Deserialize)]
struct SuspectDescription {
    table: u32,
    columns: Vec<(String, usize)>,
}

#[pg_extern(sql = false)]
fn row_support(request: SupportRequest<'_>) -> SqlResult<Replacement<'_>> {
    let Some(mut call) = request.row_call() else { return Ok(Replacement::default()) };
    let Some(Traced { layout, is_from_table, tables }) = trace_call(&mut call)? else {
        return Ok(Replacement::default());
    };
    let name = call.function_name();
    let harmed = |guard: &Guard| if name == "label_row" { Ok(Vec::new()) } else { harmed_columns(guard, &call) };
    let (table, arguments) = match layout {
        Layout::Usual(usual) => (None, usual.columns().map(Argument::Column).collect()),
        Layout::Guarded(mapping) => {
            (Some(mapping.table), guarded_arguments(&mapping, is_from_table, harmed(&mapping.guard)?))
        }
        // More of the row may be in sight by then.
        Layout::Derived(_) if call.is_early() => return Ok(Replacement::default()),
        Layout::Derived(derived) => (None, derived_arguments(&derived, harmed)?),
    };
    if arguments.len() > MOST_ARGUMENTS {
        return Ok(Replacement::default());
    }
    tables.into_iter().chain(of_row_type(call.row_type().0)).for_each(|table| call.depend_on(table));
    Ok(call.replace(&(name.replace("_row", "") + "_columns"), table, is_from_table, &arguments))
}

/// A guarded table's type says all but whether the row is straight from the table.
fn trace_call(call: &mut RowCall<'_>) -> Result<Option<Traced>> {
    let (row_type, shape) = call.row_type();
    if let Some(table) = of_row_type(row_type).map(Table::open).transpose()?
        && let Some(whole) = Mapping::whole(&table)?
    {
        let is_from_table = call.scan().is_some_and(|scan| {
            scan.is_live && scan.table == table.oid() && !(scan.with_children && table.has_child_tables())
        });
        return Ok(Some(Traced { layout: Layout::Guarded(whole), is_from_table, tables: Vec::new() }));
    }
    trace::follow(shape, call)?.map_or_else(|| trace::of_type(row_type), |traced| Ok(Some(traced)))
}

/// The columns whose values bear on the call's verdicts. `set_harm` has plans made anew, and one that lacks a column
/// meanwhile counts every change.
fn harmed_columns(guard: &Guard, call: &RowCall<'_>) -> Result<Vec<Column>> {
    let harms = Harms::of(guard)?;
    let Some((class, decision)) = call.constant(1).zip(call.constant(2)) else {
        return Ok(harms.columns().cloned().collect());
    };
    let harm = class_place(guard, class).and_then(|class| harms.get(class, decision));
    Ok(harm.iter().flat_map(|harm| &harm.rules).map(|rule| rule.column.clone()).collect())
}

fn guarded_arguments(mapping: &Mapping, is_from_table: bool, harmed: Vec<Column>) -> Vec<Argument> {
    let judged = mapping.guard.judged.iter().map(|column| {
        let place = mapping.place(column).filter(|_| !(is_from_table && mapping.is_only_version(column)));
        place.map_or(Argument::Null(column.kind.oid()), Argument::Column)
    });
    let named = |column: Column| Some([Argument::Text(column.name.clone()), Argument::Column(mapping.place(&column)?)]);
    judged.chain(harmed.into_iter().filter_map(named).flatten()).collect()
}

fn derived_arguments(derived: &Derived, harmed: impl Fn(&Guard) -> Result<Vec<Column>>) -> Result<Vec<Argument>> {
    let mut places = Vec::new();
    // The description is argument 0.
    let mut pass = |place: usize| {
        1 + places.iter().position(|&other| other == place).unwrap_or_else(|| {
            places.push(place);
            places.len() - 1
        })
    };
    let usual = Usual {
        places: derived.usual.places.map(|place| place.map(&mut pass)),
        class_versions: derived.usual.class_versions.map(&mut pass),
    };
    let mut suspects = Vec::new();
    for mapping in &derived.suspects {
        let harmed = harmed(&mapping.guard)?;
        let columns = mapping.guard.judged.iter().chain(&harmed);
        let columns = columns.filter_map(|column| Some((column.name.clone(), pass(mapping.place(column)?)))).collect();
        suspects.push(SuspectDescription { table: mapping.table.to_u32(), columns });
    }
    let description = Description { usual, suspects, may_be_unguarded: derived.may_be_unguarded };
    let text = Argument::Text(serde_json::to_string(&description).expect("it has a JSON form"));
    Ok([text].into_iter().chain(places.into_iter().map(Argument::Column)).collect())
}

/// The layout of a twin's last arguments, which have these types. Anyone can call a twin, so all is checked.
pub fn layout_of<'a>(table: Option<Oid>, types: &[Oid], pick: impl Fn(usize) -> Value<'a>) -> Result<Layout> {
    let text =
        |place: usize| (types.get(place) == Some(&String::type_oid())).then(|| pick(place).get::<&str>().ok())?;
    let layout = match table {
        Some(table) => {
            let table = Table::open(table)?;
            Mapping::empty(&table)?.and_then(|mut mapping| {
                let guard = mapping.guard.clone();
                for (place, column) in guard.judged.iter().enumerate() {
                    assign(&mut mapping, &table, types, column.index, place)?;
                }
                for place in (guard.judged.len()..types.len()).step_by(2) {
                    assign(&mut mapping, &table, types, table.shape().find(text(place)?)?, place + 1)?;
                }
                Some(Layout::Guarded(mapping))
            })
        }
        None => match text(0) {
            Some(text) => {
                serde_json::from_str(text).ok().map(|description| described(description, types)).transpose()?.flatten()
            }
            None => (types.len() >= 4).then(|| {
                Layout::Usual(Usual { places: [0, 1, 2, 3].map(Some), class_versions: (types.len() > 4).then_some(4) })
            }),
        },
    };
    layout.ok_or_else(|| {
        let error = Kind::InvalidParameter.error("these are not the columns of a row that can be judged");
        error.hint("Call evaluate_row, assess_row or label_row, with the row itself.")
    })
}

fn described(description: Description, types: &[Oid]) -> Result<Option<Layout>> {
    let Description { usual, may_be_unguarded, .. } = description;
    let mut suspects = Vec::new();
    for SuspectDescription { table, columns } in description.suspects {
        let table = Table::open(table.into())?;
        let mapping = Mapping::empty(&table)?.and_then(|mut mapping| {
            let each =
                |(name, place): (String, usize)| assign(&mut mapping, &table, types, table.shape().find(&name)?, place);
            columns.into_iter().try_for_each(each).map(|()| mapping)
        });
        let Some(mapping) = mapping else { return Ok(None) };
        suspects.push(mapping);
    }
    let fits = usual.columns().all(|place| place < types.len());
    Ok(fits.then_some(Layout::Derived(Derived { usual, suspects, may_be_unguarded, is_guess: false })))
}

/// Takes an argument for one of the table's columns, if it is of that column's type.
fn assign(mapping: &mut Mapping, table: &Table, types: &[Oid], column: usize, place: usize) -> Option<()> {
    (*types.get(place)? == table.shape().type_oid(column)).then(|| mapping.places[column] = Some(place))
}
