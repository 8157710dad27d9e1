//! The row that an offered row's key has now, whatever the snapshot.

use super::column::Columns;
use super::layout::Guard;
use crate::model::error::Result;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::rows::Row;
use crate::pg::sys::trigger::Site;

pub fn stored_tuple<'a>(guard: &Guard, site: &'a Site<'_>, row: &impl Columns<'a>) -> Result<Option<Row<'a>>> {
    let value = |&index: &usize| guard.key.iter().find(|column| column.index == index).map(|column| row.get(column));
    let key: Vec<_> = guard.index.columns().iter().filter_map(value).collect();
    site.table().find_current(site.memory(), &guard.index, &key)
}

pub fn stored_row<'a>(guard: &Guard, site: &'a Site<'_>, row: &impl Columns<'a>) -> Result<Option<Cells<'a>>> {
    Ok(stored_tuple(guard, site, row)?.map(Cells::from))
}
