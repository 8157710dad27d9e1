//! Reading what a check's query gathered, and returning its symptoms.

use crate::model::error::{Kind, Result};
use crate::model::monitor::alarms::Symptom;
use crate::model::monitor::alarms::episodes::{Episode, Episodes};
use crate::model::time::Timestamp;
use crate::pg::sys::call::Call;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::FromDatum;
use crate::pg::sys::rows::Rows;

/// A row whose columns are found by name, for a rule with more inputs than a list of arguments could keep straight.
#[derive(Clone, Copy)]
pub struct Facts<'a>(pub Cells<'a>);

impl<'a> Facts<'a> {
    pub fn get<T: FromDatum<'a>>(self, name: &str) -> Result<T> {
        let missing = || Kind::InvalidParameter.error(format!("the facts for an alarm lack column \"{name}\""));
        self.0.value(self.0.shape().find(name).ok_or_else(missing)?).get()
    }
}

/// From the array that the SQL function `episodes` gives, which has three times for each.
pub fn episodes(times: Vec<Timestamp>) -> Episodes {
    let episode = |&[since, raised_at, cleared_at]: &[Timestamp; 3]| Episode { since, raised_at, cleared_at };
    Episodes(times.as_chunks().0.iter().map(episode).collect())
}

/// A row of `(alarm, since, problem)` for each.
pub fn symptom_rows(call: Call<'_>, symptoms: impl IntoIterator<Item = Symptom>) -> Result<Rows<'_>> {
    let mut rows = Rows::new(call);
    for Symptom { alarm, since, problem } in symptoms {
        rows.push(&[&alarm, &since, &problem]);
    }
    Ok(rows)
}
