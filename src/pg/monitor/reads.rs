//! What `note_read` records. It only appends, so a reader waits for nobody.

use std::cell::Cell;

use crate::model::error::{Kind, Result};
use crate::model::monitor::bounds::check_share;
use crate::model::names::EMPTY;
use crate::model::rate::learner::key_hash;
use crate::model::time::Timestamp;
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::{Condition, Observation, Terms};
use crate::pg::endpoint::notes;
use crate::pg::guard::column::Columns;
use crate::pg::guard::layout::Guard;
use crate::pg::shards;
use crate::pg::sys::backend::{can_write, random, unique_id, wall_time};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::warn;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::role::{as_extension_owner, current_user};
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::spi::Query;

/// The bytes of a field class, a decision and a source that fit in an index entry.
const LONGEST_NAMES: usize = 2_600;
/// The characters that `source_key` keeps.
const SOURCE_KEY: usize = 500;
/// The most reads that one sample stands for in the queue, whose sums must not overflow.
const MOST_READS: f64 = 1e9;

const PERMIT: &str = "
    SELECT has_function_privilege($1, 'freshness.log_read'::regproc, 'EXECUTE'), EXISTS (SELECT FROM freshness.queue_class)";

const TRACKING_CLASSES: &str = "SELECT class_id FROM freshness_internal.tracked_items($1, $2, $3)";

thread_local! {
    static HAS_WARNED: Cell<bool> = const { Cell::new(false) };
}

/// A read that fell into the sample.
pub struct Read<'a> {
    pub field_class: &'a str,
    pub decision: &'a str,
    pub seen: Observation,
    pub terms: Terms,
    pub at: Timestamp,
    pub sample: f64,
}

/// Which row was read.
pub enum Identity<'m> {
    /// It has no guard, so only its age is known.
    Unguarded,
    Stored(StoredKey<'m>),
    /// It is missing, made up, outdated, or hidden from the current user.
    Unknown,
}

/// A guarded row's key, in each spelling that is needed.
pub struct StoredKey<'m> {
    table: Oid,
    guard_id: i64,
    key: Json<'m>,
    /// Of a spelling that does not depend on the columns' names.
    hash: i64,
    /// `None` if the guard has no source column.
    source: Option<String>,
    /// The queue's key: the one key column besides the source.
    item: Option<String>,
}

impl<'m> StoredKey<'m> {
    pub fn of<'a>(memory: Memory<'m>, table: Oid, guard: &Guard, row: &impl Columns<'a>) -> Result<Self> {
        let mut others = guard.key.iter().filter(|column| !guard.source.as_ref().is_some_and(|own| own.is(column)));
        let item = others.next().filter(|_| others.next().is_none());
        Ok(Self {
            table,
            guard_id: guard.id(),
            key: guard.key_json(memory, row)?,
            hash: key_hash(&guard.full_key_text(row)?),
            source: guard.source.is_some().then(|| guard.source_of(row)).transpose()?.map(Into::into),
            item: item.map(|column| column.source_text(row.get(column))).transpose()?.map(Into::into),
        })
    }
}

/// The share of calls that are kept, if this call is one of them.
#[inline(always)]
pub fn draw(sample: Option<f64>) -> Result<Option<f64>> {
    let sample = check_share(sample.unwrap_or(0.01), "sample")?;
    Ok((random() < sample).then_some(sample))
}

/// What one call site knows, for one statement and user.
#[derive(Default)]
pub struct Recorder(Option<((Statement, Oid), Permit)>);

#[derive(Clone, Copy, Default)]
struct Permit {
    may_record: bool,
    has_queue: bool,
}

impl Permit {
    /// A verdict must not fail for want of a grant, so anyone may call `note_read`. What it records moves alarms and
    /// spends requests, so that takes the same right as `log_read`.
    fn of(user: Oid) -> Result<Self> {
        if shards::is_worker() {
            return Ok(Self::default());
        }
        let query = Query::stable(PERMIT).bind(user);
        let permit =
            as_extension_owner(|| query.first(|row| Ok(Self { may_record: row.get(0)?, has_queue: row.get(1)? })))?;
        let permit = permit.unwrap_or_default();
        if !permit.may_record && !HAS_WARNED.replace(true) {
            let warning = Kind::InsufficientPrivilege.error("note_read records nothing for this role");
            warn(&warning.hint("Grant it EXECUTE on freshness.log_read, or call evaluate_row."));
        }
        Ok(permit)
    }
}

impl Recorder {
    /// Records nothing where it cannot or may not, and that is no error.
    #[inline(never)]
    pub fn record<'m>(&mut self, read: &Read<'_>, identify: impl FnOnce() -> Result<Identity<'m>>) -> Result<()> {
        if !can_write() || read.at.checked("at").is_err() {
            return Ok(());
        }
        let now = (Statement::current(), current_user());
        let permit = match self.0 {
            Some((asked, permit)) if asked == now => permit,
            _ => self.0.insert((now, Permit::of(now.1)?)).1,
        };
        if !permit.may_record {
            return Ok(());
        }
        let stored = match identify()? {
            Identity::Unguarded => None,
            Identity::Stored(stored) if !shards::is_sharded(stored.table)? => Some(stored),
            _ => return Ok(()),
        };
        let source = stored.as_ref().and_then(|stored| stored.source.as_deref()).unwrap_or_default();
        let source: String = source.chars().take(SOURCE_KEY).collect();
        let (field_class, decision) = (read.field_class.to_lowercase(), read.decision.to_lowercase());
        if field_class.len() + decision.len() + source.len() > LONGEST_NAMES {
            return Ok(());
        }
        Heap::open("read_entry")?.insert(&[
            ("at", &read.at),
            ("age", &read.seen.age(read.at).filter(|age| age.is_finite())),
            ("budget", &read.terms.budget),
            ("sample", &read.sample),
            ("field_class", &field_class.as_str()),
            ("decision", &decision.as_str()),
            ("source", &source.as_str()),
            ("id", &unique_id()),
        ]);
        stored.map_or(Ok(()), |stored| note_demand(read, &stored, permit.has_queue))
    }
}

/// Counts a read toward its key's demand, and toward that of the items that the queue tracks for it.
fn note_demand(read: &Read<'_>, stored: &StoredKey<'_>, has_queue: bool) -> Result<()> {
    let (field_class, reads) = (fold(read.field_class), read.sample.recip().min(MOST_READS));
    let (field_class, source, item) = (&*field_class, stored.source.as_deref(), stored.item.as_deref());
    // A fetch is wanted all the more when the source is back, so its being down does not count.
    let condition = read.terms.condition(&read.seen, false, read.at);
    let is_overdue = !matches!(condition, Condition::Fresh | Condition::Tombstoned);
    // A read in the future would never decay.
    let at = read.at.min(wall_time());
    notes::note_read(
        stored.guard_id,
        stored.key,
        source.unwrap_or(EMPTY),
        field_class,
        reads,
        (is_overdue, read.seen.disputed),
        at,
    )?;
    Heap::open("demand_entry")?.insert(&[
        ("guard_id", &stored.guard_id),
        ("key_hash", &stored.hash),
        ("at", &at),
        ("reads", &reads),
        ("is_overdue", &is_overdue),
        ("field_class", &field_class),
        ("key", &stored.key),
        ("source", &source),
        ("item", &item),
        ("id", &unique_id()),
    ]);
    let Some(item) = item.filter(|_| has_queue) else { return Ok(()) };
    let tracking = Query::stable(TRACKING_CLASSES).bind(source).bind(item).bind(field_class);
    for class_id in as_extension_owner(|| tracking.map(|row| row.get::<i32>(0)))? {
        // The queue counts whole reads. Rounding at random keeps the mean.
        let (keys, counts) = (vec![item.to_owned()], vec![(reads + random()) as i64]);
        let fields = [
            ("class_id", &class_id as _),
            ("at", &read.at as _),
            ("keys", &keys as _),
            ("counts", &counts as _),
            ("id", &unique_id() as _),
        ];
        Heap::open("queue_read")?.insert(&fields);
    }
    Ok(())
}
