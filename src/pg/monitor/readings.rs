//! The rows that `record_audit` is given, read as `ingest` reads its own. A reading may lack any column but the key.

use pgrx::pg_extern;

use super::stored_row::{is_tombstone, tombstone_column};
use crate::model::error::{Kind, Result};
use crate::pg::guard::field::{Field, Objects, is_empty_row};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, NotNull};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::table::Table;

/// `(number, reading, is_gone)` for each row, with its names and values spelled as the table spells them.
#[pg_extern(sql = false)]
fn audit_readings<'a>(call: Call<'a>, target: NotNull<Oid>, rows: Json<'a>) -> SqlResult<Rows<'a>> {
    let table = Table::open(target.0)?;
    let guard = lookup::required(&table)?;
    let gone = tombstone_column(&guard);
    let columns =
        guard.key.iter().chain(guard.ordering_columns()).chain([&gone]).chain(&guard.values).chain(&guard.source_as_of);
    // What the source says is worth recording even if a domain would refuse it.
    let mut fields: Vec<Field> = columns.map(|column| Field::new(&column.without_domain())).collect();
    let mut objects = Objects::new(&table, fields.iter());
    let (mut output, mut scratch) = (Rows::new(call), Scratch::new());
    for (number, object) in (1..).zip(rows.objects("rows")?) {
        check_for_interrupts();
        scratch.run(|memory| -> Result<()> {
            if !is_empty_row(object) {
                let mut members = Vec::from_iter(object.get("_audit").map(|ticket| ("_audit", ticket)));
                for (field, given) in fields.iter_mut().zip(objects.read(object)?) {
                    if let Some(value) = field.read(memory, number, given, false)? {
                        members.push((field.column.name.as_str(), field.column.kind.json(memory, value)?));
                    }
                }
                let is_gone = members.iter().any(|&(name, value)| name == gone.name && is_tombstone(value));
                check(&guard, is_gone, number, object, &members)?;
                output.push(&[&number, &Json::object(memory, members), &is_gone]);
            }
            Ok(())
        })?;
    }
    Ok(output)
}

/// Refuses a reading that names no row, or says nothing of it.
fn check(guard: &Guard, is_gone: bool, number: i64, object: Container<'_>, members: &[(&str, Json<'_>)]) -> Result<()> {
    let member = |name: &str| members.iter().find(|member| member.0 == name).map(|member| member.1);
    let mut feed_columns = guard.classes.iter().flat_map(|(_, columns)| columns);
    let flaw = if guard.key.iter().any(|column| matches!(member(&column.name), None | Some(Json::Null))) {
        "lacks its key"
    } else if !is_gone && !feed_columns.any(|column| member(&column.name).is_some()) {
        "has no feed column"
    } else {
        return Ok(());
    };
    let key: Vec<&str> = guard.key.iter().map(|column| column.name.as_str()).collect();
    let shown: String = Json::Object(object).text().chars().take(200).collect();
    let error = Kind::InvalidParameter.error(format!("audit row {number} {flaw}")).detail(format!("It is {shown}."));
    Err(error.hint(format!(
        "Pass objects with {} and the values that the source gave, or \"{}\": true.",
        key.join(", "),
        tombstone_column(guard).name
    )))
}
