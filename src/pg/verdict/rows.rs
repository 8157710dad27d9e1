//! `evaluate_row`, `assess_row` and `label_row`, and the `_columns` twins that the planner puts in their place.

use super::evaluate::{Claims, Item, Judge, Occasion, Pair};
use super::layout::Layout;
use super::times::{Wording, label};
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::model::verdict::rule::Observation;
use crate::pg::sys::ascii::Ascii;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::composite::{Composite, Replacement, SupportRequest};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::Label;
use crate::pg::sys::group::argument_group;
use crate::pg::sys::rows::Record;
use crate::pg::sys::snapshot::Statement;

export!(evaluate_row, assess_row, label_row, evaluate_columns, assess_columns, label_columns, row_support);

argument_group! {
    /// A row's four columns, in the order of [`Layout`].
    struct Columns { observed_at: Option<Timestamp>, claims: Claims, tombstoned: Option<bool> }
}

impl Columns {
    #[inline(always)]
    fn observation(self) -> Observation {
        Observation { tombstoned: self.tombstoned == Some(true), ..self.claims.observed(self.observed_at) }
    }
}

/// The layout of the last row at a call site. The next statement may find its table altered or guarded anew.
#[derive(Default)]
struct Reader(Option<(Statement, (Oid, i32), Layout)>);

impl Reader {
    /// A NULL row, such as an outer join's miss, was never observed.
    fn observation(&mut self, offer: Option<Composite<'_>>) -> Result<Observation> {
        let Some(offer) = offer else { return Ok(Observation::default()) };
        let (statement, row_type) = (Statement::current(), offer.row_type());
        offer.read(|row| match self.0 {
            Some((seen_in, seen_type, layout)) if (seen_in, seen_type) == (statement, row_type) => layout.read(row),
            _ => self.0.insert((statement, row_type, Layout::of(row_type.0, row.shape)?)).2.read(row),
        })
    }
}

/// A row's verdict.
fn evaluate_row<'a>(
    call: Call<'a>,
    offer: Option<Composite<'a>>,
    pair: Pair<'a>,
    item: Item<'a>,
    occasion: Occasion,
) -> Result<Label> {
    call.with_site(|(reader, judge): &mut (Reader, Judge)| {
        judge.evaluate(&reader.observation(offer)?, pair, item, occasion)
    })
}

/// A row's verdict, with the facts behind it.
fn assess_row<'a>(
    call: Call<'a>,
    offer: Option<Composite<'a>>,
    pair: Pair<'a>,
    item: Item<'a>,
    occasion: Occasion,
) -> Result<Record<'static, 9>> {
    call.with_site(|(reader, judge): &mut (Reader, Judge)| {
        judge.record(&reader.observation(offer)?, pair, item, occasion)
    })
}

/// A row's age in words.
fn label_row<'a>(call: Call<'a>, offer: Option<Composite<'a>>, wording: Wording<'a>) -> Result<Ascii> {
    call.with_site(|reader: &mut Reader| label(reader.observation(offer)?.as_of(), wording))
}

/// `evaluate_row` as the planner rewrites it.
#[inline(always)]
fn evaluate_columns<'a>(
    call: Call<'a>,
    columns: Columns,
    pair: Pair<'a>,
    item: Item<'a>,
    occasion: Occasion,
) -> Result<Label> {
    call.with_site(|judge: &mut Judge| judge.evaluate(&columns.observation(), pair, item, occasion))
}

/// `assess_row` as the planner rewrites it.
fn assess_columns<'a>(
    call: Call<'a>,
    columns: Columns,
    pair: Pair<'a>,
    item: Item<'a>,
    occasion: Occasion,
) -> Result<Record<'static, 9>> {
    call.with_site(|judge: &mut Judge| judge.record(&columns.observation(), pair, item, occasion))
}

/// `label_row` as the planner rewrites it.
#[inline(always)]
fn label_columns(columns: Columns, wording: Wording<'_>) -> Result<Ascii> {
    label(columns.observation().as_of(), wording)
}

/// Turns `f_row(o, …)` into `f_columns(o.observed_at, o.source_as_of, o.valid_until, o.tombstoned, …)`.
fn row_support(request: SupportRequest) -> Result<Replacement> {
    let Some(call) = request.row_call() else { return Ok(Replacement::NONE) };
    let layout = Layout::of(call.row_type, call.shape)?;
    Ok(call.replace(&call.function_name().replace("_row", "_columns"), &layout.columns()))
}
