//! Reads a row as an observation of one field class.

use super::disputes::Disputes;
use super::layout::{Layout, Picked};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::Observation;
use crate::pg::guard::access::ReadRights;
use crate::pg::guard::column::Columns;
use crate::pg::guard::layout::Guard;
use crate::pg::guard::{class_versions, dispute};
use crate::pg::sys::datum::{Oid, Value};
use crate::pg::sys::memory;
use crate::pg::sys::table::Table;

/// What one statement knows of the rows of one layout.
pub struct Reader {
    pub layout: Layout,
    /// Once they have been looked for.
    disputes: Option<Option<Disputes>>,
    /// Set unless the rows come straight from their table. Anyone can make up a row with a key that policies hide.
    rights: Option<ReadRights>,
    /// The last field class asked for, and its place among the guard's.
    class: Option<(String, Option<usize>)>,
}

impl Reader {
    pub fn new(layout: Layout, is_from_table: bool) -> Self {
        Self { layout, disputes: None, rights: (!is_from_table).then(ReadRights::default), class: None }
    }

    /// `pick` gives each of the layout's columns by its number among them. With no class, it is the oldest that counts.
    #[inline(always)]
    pub fn read<'a>(&mut self, pick: impl Fn(usize) -> Value<'a>, field_class: Option<&str>) -> Result<Observation> {
        let (table, guard) = match &self.layout {
            Layout::Guarded(table, guard) => (*table, &**guard),
            Layout::Usual(places) => return usual(pick, places.len() > 4, field_class),
        };
        let row = Picked(guard, pick);
        let (mut dates, mut disputed) = (guard.dates(&row)?, false);
        if guard.patches.is_some() {
            dates = patch_dates(guard, &row, field_class.map(|name| place_of(&mut self.class, guard, name)))?;
        }
        if let Some(name) = field_class {
            if self.disputes.is_none() {
                self.disputes = Some(Disputes::of(guard.id())?);
            }
            if let Some(Some(disputes)) = &mut self.disputes {
                let class = place_of(&mut self.class, guard, name);
                disputed = disputes.with(&guard.key_text(&row)?, |columns| dispute::touches(guard, columns, class))?
                    && !is_hidden(&mut self.rights, table, guard, &row)?;
            }
        }
        let (valid_until, tombstoned) = (row.time(guard.valid_until.as_ref())?, !guard.is_live(&row)?);
        Ok(Observation { valid_until, tombstoned, disputed, ..Observation::of(dates) })
    }
}

/// A row that has no guard. It may be a view's, of a table that takes patches.
#[inline(always)]
fn usual<'a>(pick: impl Fn(usize) -> Value<'a>, has_classes: bool, field_class: Option<&str>) -> Result<Observation> {
    let mut dates = Dates { observed_at: pick(0).get()?, source_as_of: pick(1).get()? };
    if has_classes {
        dates = class_versions::dates_by_name(pick(4), field_class.map(fold).as_deref())?.unwrap_or(dates);
    }
    let tombstoned = pick(3).get::<Option<bool>>()? == Some(true);
    Ok(Observation { valid_until: pick(2).get()?, tombstoned, ..Observation::of(dates) })
}

fn place_of(last: &mut Option<(String, Option<usize>)>, guard: &Guard, name: &str) -> Option<usize> {
    match last {
        Some((known, place)) if known == name => *place,
        _ => last.insert((name.to_owned(), guard.classes.iter().position(|(class, _)| *class == fold(name)))).1,
    }
}

/// A class that the guard does not have could mean any column, so it is as old as the oldest, sent or not.
fn patch_dates<'a>(guard: &Guard, row: &impl Columns<'a>, class: Option<Option<usize>>) -> Result<Dates> {
    if let Some(Some(class)) = class {
        return guard.class_dates(row, class);
    }
    let all = (0..guard.classes.len()).map(|class| guard.class_dates(row, class)).collect::<Result<Vec<_>>>()?;
    let counted = all.into_iter().filter(|dates| class.is_some() || dates.observed_at.is_some());
    Ok(counted.min_by_key(|dates| dates.as_of()).unwrap_or_default())
}

/// Whether row-level security hides the row of this key from the current user.
#[cold]
fn is_hidden<'a>(rights: &mut Option<ReadRights>, table: Oid, guard: &Guard, row: &impl Columns<'a>) -> Result<bool> {
    let Some(rights) = rights else { return Ok(false) };
    let may_read = || memory::with_current(|memory| rights.may_read(guard.id(), Some(guard.key_json(memory, row)?)));
    Ok(Table::open(table)?.has_row_security() && !{ may_read }()?)
}
