//! Reads a row as a write: whether it is live, when it was true, and whether its times can be believed.

use super::column::{Column, Columns};
use super::draft::Draft;
use super::writer::Writer;
use crate::model::error::{Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::guard::decide::{Write, WriteOrigin};
use crate::model::guard::unix_time;
use crate::model::time::Timestamp;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory;
use crate::pg::sys::types::Family;

/// What a statement says of a write, in the columns that it assigns.
#[derive(Clone, Copy)]
pub struct Bookkeeping {
    pub live: bool,
    pub dates: Dates,
    /// Whether it gives `observed_at`, if only as NULL.
    pub observed: bool,
}

/// A row as a write.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub write: Write,
    pub dates: Dates,
    pub future: bool,
    /// The time that the guard itself put in `source_as_of`.
    pub corrected: Option<Timestamp>,
}

impl Writer {
    /// Reads `draft` as a write, and puts its presence and dates into it. INSERT … ON CONFLICT shows the update a row
    /// that the insert has corrected, so `offered` is how it was read there.
    #[inline]
    pub fn arrival(&self, draft: &mut Draft<'_>, said: Bookkeeping, offered: Option<&Arrival>) -> Result<Arrival> {
        let (guard, Bookkeeping { live, mut dates, observed }) = (&*self.guard, said);
        // A live row may say that it was never observed, if the column allows. A tombstone always needs a date.
        if !observed || dates.observed_at.is_none() && (!live || guard.observed_at.not_null) {
            dates.observed_at = Some(self.now());
            if guard.version_is_observed_at() {
                draft.set_time(Some(&guard.version), dates.observed_at);
            }
        }
        let mut future = self.is_future(dates.observed_at) || dates.is_absurd(self.now());
        for column in guard.ordering_columns() {
            future |= self.check_version(draft, column)?;
        }

        if let Some(column) = &guard.valid_until
            && draft.time(Some(column))?.is_some_and(unix_time::is_misread)
        {
            let error = Kind::DatetimeOverflow.error(format!("column \"{}\" is after the year 10000", column.name));
            return Err(error.hint("Convert Unix seconds with to_timestamp(). For no expiry, use null."));
        }

        let mut date = dates.of_write(self.look());
        let clamp = dates.needs_clamp() || dates.observed_at.is_none() && self.is_future(dates.source_as_of);
        // A delete needs only its key and version, even where `source_as_of` is NOT NULL.
        let fill = !live && dates.source_as_of.is_none() && guard.needs_source_as_of();
        let corrected = offered.and_then(|offered| offered.corrected).filter(|&time| dates.source_as_of == Some(time));
        let corrects = (clamp || fill || corrected.is_some()) && !future;
        if corrects {
            // A clamped time would be later on every replay, so it does not date the write.
            date = dates.observed_at.filter(|_| self.look());
            dates.source_as_of = dates.observed_at;
            self.count(draft, |counts| counts.clamped += i64::from(clamp))?;
        }
        if !future {
            draft.set_presence(guard, (!live).then(|| dates.stored()))?;
            draft.set_dates(guard, dates);
            if !live {
                draft.complete_tombstone(guard)?;
            }
        }
        let origin = match (self.snapshot(), dates.observed_at) {
            (Some(as_of), _) => WriteOrigin::Snapshot(as_of),
            (None, Some(made)) if self.look() => WriteOrigin::Look(made),
            _ => WriteOrigin::Message,
        };
        if let Some(item) = self.item() {
            item.undated.set(date.is_none());
        }
        let corrected = dates.source_as_of.filter(|_| corrects);
        Ok(Arrival { write: Write { live, date, origin }, dates, future, corrected })
    }

    /// Refuses a version that cannot be ordered, and says whether it is a time in the future.
    #[inline]
    fn check_version(&self, draft: &Draft<'_>, column: &Column) -> Result<bool> {
        let value = draft.get(column);
        let refuse = |kind: Kind, what: &str| {
            let error = kind.error(format!("version column \"{}\" must not be {what}", column.name));
            Err(error.hint("Every write needs a version. If the source has only times, use freshness.version_from()."))
        };
        match column.kind.family() {
            _ if value.is_null() => refuse(Kind::NullValue, "null"),
            Family::Timestamptz | Family::Timestamp => Ok(self.is_future(column.instant(value)?)),
            Family::Numeric => memory::with_current(|memory| match column.kind.json(memory, value)? {
                Json::String(special) => refuse(Kind::InvalidParameter, special),
                _ => Ok(false),
            }),
            _ => Ok(false),
        }
    }
}
