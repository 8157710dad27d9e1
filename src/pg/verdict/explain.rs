//! `explain_row`, and the twin that the planner puts in its place.

use pgrx::pg_extern;

use super::evaluate::Question;
use super::reader::{Purpose, Reading};
use super::rows::{PickedRows, WholeRows};
use super::store;
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::model::verdict::assessment::Assessment;
use crate::model::verdict::explanation::{Explanation, Notes};
use crate::pg::sys::call::{AnyArg, Call, Text};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Rows;

/// Each fact that goes into a row's verdict, and what would make it `serve`.
#[pg_extern(sql = false)]
fn explain_row<'a>(
    call: Call<'a>,
    offer: Option<Composite>,
    field_class: Text,
    decision: Text,
    at: Timestamp,
) -> SqlResult<Rows<'a>> {
    let (question, mut notes) = (Question::plain(&field_class, &decision, at.checked("at")?), Notes::default());
    Ok(call.with_site(|rows: &mut WholeRows| {
        explain(call, rows.read(offer, Purpose::Verdict(question), Some(&mut notes))?, question, &notes)
    })?)
}

/// `explain_row` as the planner rewrites it.
#[pg_extern(sql = false)]
fn explain_columns<'a>(
    call: Call<'a>,
    field_class: Text,
    decision: Text,
    at: Timestamp,
    table: Option<Oid>,
    columns: AnyArg,
) -> SqlResult<Rows<'a>> {
    let (question, mut notes) = (Question::plain(&field_class, &decision, at.checked("at")?), Notes::default());
    Ok(call.with_site(|rows: &mut PickedRows| {
        explain(call, rows.read(table, columns, Purpose::Verdict(question), Some(&mut notes))?, question, &notes)
    })?)
}

fn explain<'a>(call: Call<'a>, reading: Reading<'_>, question: Question<'_>, notes: &Notes) -> Result<Rows<'a>> {
    let (policy, upstream_down) = (store::current()?, question.is_down(&reading));
    let (Question { field_class: Text(field_class), decision: Text(decision), at, .. }, seen) =
        (question, &reading.seen);
    let case = &question.case(&policy, reading.learnt)?;
    let assessment = &Assessment::new(case, seen, upstream_down, at)?;
    let mut rows = Rows::new(call);
    for (fact, value) in
        (Explanation { field_class, decision, case, seen, upstream_down, assessment, notes, at }).facts()
    {
        rows.push(&[&fact, &value]);
    }
    Ok(rows)
}
