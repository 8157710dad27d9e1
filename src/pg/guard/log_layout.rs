//! The names that go with the values in the change log: see [`Layout`].

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::model::error::Result;
use crate::model::guard::block::unreadable;
use crate::model::guard::entry::Layout;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::{invalidation, transaction};

#[derive(Default)]
struct Known {
    /// The count of invalidations when these were found to be committed.
    since: u64,
    stored: HashSet<(i64, i32)>,
    /// The last transaction that stored one. What it finds may be its own, and yet be rolled back.
    writer: i64,
}

thread_local! {
    static KNOWN: RefCell<Known> = RefCell::default();
}

/// Makes sure that whoever sees this transaction's entries sees their layout. Two writers may each store it, so
/// that neither waits for the other.
pub fn store(guard: i64, layout: &Layout) {
    let (now, name) = (invalidation::count(), (guard, layout.number));
    if KNOWN.with_borrow(|known| known.since == now && known.stored.contains(&name)) {
        return;
    }
    let sql = "INSERT INTO freshness.log_layout (guard_id, layout, key_columns, classes) SELECT $1, $2, $3, $4::jsonb
               WHERE NOT EXISTS (SELECT FROM freshness.log_layout WHERE guard_id = $1 AND layout = $2)";
    let query = Query::volatile(sql).bind(guard).bind(layout.number).bind(layout.key.clone());
    let is_new = as_extension_owner(|| query.bind(serde_json::json!(layout.classes).to_string()).run()) > 0;
    let writer = transaction::id();
    KNOWN.with_borrow_mut(|known| {
        if std::mem::replace(&mut known.since, now) != now {
            known.stored.clear();
        }
        if is_new {
            known.writer = writer;
        } else if known.writer != writer {
            known.stored.insert(name);
        }
    });
}

/// The layouts that a reader has met.
#[derive(Default)]
pub struct Layouts(HashMap<(i64, i32), Rc<Layout>>);

impl Layouts {
    /// `query` makes a stable or a volatile query, as the one that found the block was.
    pub fn get(&mut self, query: fn(&'static str) -> Query<'static>, guard: i64, number: i32) -> Result<Rc<Layout>> {
        if let Some(known) = self.0.get(&(guard, number)) {
            return Ok(known.clone());
        }
        let sql = "SELECT key_columns, classes::text FROM freshness.log_layout WHERE guard_id = $1 AND layout = $2";
        let found = as_extension_owner(|| {
            query(sql).bind(guard).bind(number).first(|row| {
                let classes = serde_json::from_str(row.get(1)?).map_err(|_| unreadable())?;
                Ok(Rc::new(Layout { number, key: row.get(0)?, classes }))
            })
        });
        Ok(self.0.entry((guard, number)).or_insert(found?.ok_or_else(unreadable)?).clone())
    }
}
