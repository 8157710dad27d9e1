//! What a snapshot had to mend although a watermark vouched for it. Each such value is an audit's finding of `loss`.

use serde_json::json;

use super::column::{Column, Columns, object_of};
use super::writer::Writer;
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::model::verdict::watermark::LossTest;
use crate::pg::sys::memory;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::types::Family;

const STORE: &str = "
    WITH filed AS (
        INSERT INTO freshness.audit_entry (guard_id, at, copy, weight, finding, in_budget, source, field_class, stratum, key, served, actual)
        SELECT $1, $2, hashtextextended($2 || key, 0), 1, 'loss', false, freshness_internal.source_key(source), class, 'snapshot',
               key::jsonb, served::jsonb, actual::jsonb
        FROM unnest($3::jsonb[]) loss, jsonb_to_record(loss) l (source text, class text, key text, served text, actual text)
        RETURNING source, field_class)
    SELECT freshness_internal.suspend_watermark($1, source, field_class, $2) FROM filed GROUP BY source, field_class";

impl Writer {
    /// Notes each class that a snapshot's write changes, if the stream should have brought that change.
    #[inline(never)]
    pub fn note_losses<'a>(
        &self,
        check: LossTest,
        old: Option<&impl Columns<'a>>,
        new: &impl Columns<'a>,
        live: bool,
    ) -> Result<()> {
        let (guard, source) = (&*self.guard, self.guard.source_of(new)?);
        let is_timed = matches!(guard.version.kind.family(), Family::Timestamptz | Family::Timestamp) && live;
        let by_version = new.time(Some(&guard.version).filter(|_| is_timed))?;
        let changed = by_version.into_iter().fold(guard.dates(new)?.stored(), Ord::min);
        for (number, (class, columns)) in guard.classes.iter().enumerate() {
            // That a key was not there is known from the last snapshot.
            let known =
                old.map_or_else(|| guard.horizon(&source), |old| Ok(guard.class_dates(old, number)?.as_of()))?;
            let same = |column: &Column| live && old.is_some_and(|old| old.same(new, column));
            if columns.iter().all(same) || !check.is_loss(known, changed) {
                continue;
            }
            let loss = memory::with_current(|memory| -> Result<_> {
                let served = old.map(|old| object_of(memory, old, columns)).transpose()?.map(|json| json.text());
                let actual = live.then(|| object_of(memory, new, columns)).transpose()?.map(|json| json.text());
                let key = guard.key_json(memory, new)?.text();
                Ok(json!({"source": source, "class": class, "key": key, "served": served, "actual": actual}))
            })?;
            self.note(|pending| pending.losses.push(loss.to_string()));
        }
        Ok(())
    }
}

/// Files them, and suspends their feed's watermark.
pub fn store(guard: i64, at: Timestamp, losses: Vec<String>) {
    as_extension_owner(|| Query::volatile(STORE).bind(guard).bind(at).bind(losses).run());
}
