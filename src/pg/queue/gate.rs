//! A source's gate: the row that holds its bucket and breaker, and whose lock puts its requests in order.

use std::collections::HashMap;

use super::source::{self, Class, Source};
use crate::model::error::Result;
use crate::model::queue::breaker::Breaker;
use crate::model::queue::bucket::{Bucket, check_cost};
use crate::model::rate::local_time::midnight;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::cells::Columns;
use crate::pg::sys::cursor::Locked;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Row;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::table::Table;

export!(acquire, reset_source, upstream_down);

/// A row of `queue_gate`.
pub struct Gate {
    pub bucket: Bucket,
    pub paused_until: Option<Timestamp>,
    pub breaker: Breaker,
    /// The tickets given for the source's own probe.
    pub probes: i32,
    pub last_failure_at: Option<Timestamp>,
    pub last_failure: Option<i32>,
    not_modified_since: Option<Timestamp>,
    not_modified: i64,
    short_since: Option<Timestamp>,
    pub claimed_at: Timestamp,
    /// The first and the latest claim since the last answer to find that a lease had run out.
    pub lapses: Option<(Timestamp, Timestamp)>,
}

/// A row of `queue_report`, less its source and class.
#[derive(Clone, Copy)]
pub struct Report {
    pub at: Timestamp,
    pub items: i64,
    pub answers: i64,
    pub not_modified: i64,
    /// Whether content came that was not just a check on a validator.
    pub modified: bool,
}

impl Report {
    /// A report of nothing.
    pub fn new(at: Timestamp) -> Self {
        Self { at, items: 0, answers: 0, not_modified: 0, modified: false }
    }

    /// Reads a row of `queue_report`: its class, and itself.
    fn read(row: Row<'_>) -> Result<(i32, Self)> {
        let mut row = Columns::of(row);
        row.skip(1);
        let (class_id, at, items) = (row.take()?, row.take()?, row.take()?);
        Ok((class_id, Self { at, items, answers: row.take()?, not_modified: row.take()?, modified: row.take()? }))
    }

    /// Leaves it for the next holder of the gate.
    pub fn file(self, source_id: i32, class_id: i32) -> Result<()> {
        let Self { at, items, answers, not_modified, modified } = self;
        let row = [
            source_id.into(),
            class_id.into(),
            at.into(),
            items.into(),
            answers.into(),
            not_modified.into(),
            modified.into(),
        ];
        Heap::open("queue_report")?.insert(&row);
        Ok(())
    }
}

impl Gate {
    /// The gate as last committed, without its lock.
    pub fn peek(source_id: i32) -> Result<Option<Self>> {
        let table = Table::own("queue_gate")?;
        table.cursor("queue_gate_pkey", 1)?.seek(&[source_id.into()]).next().map(Self::read).transpose()
    }

    /// Locks the gate until the transaction ends, brings it up to `at`, and saves what `body` does to it.
    ///
    /// With no `at`, the clock is read once the lock is held. Callers that waited in line would otherwise each be
    /// granted the token of the moment at which they came, and all send at once.
    pub fn with<T>(
        source: &Source,
        at: Option<Timestamp>,
        body: impl FnOnce(&mut Self, &[Class], Timestamp) -> Result<T>,
    ) -> Result<T> {
        let table = Heap::open("queue_gate")?;
        let locked = table.lock_hot("queue_gate_pkey", source.id)?.ok_or_else(|| source::unknown(&source.name))?;
        let (mut gate, at) = (Self::read(locked.row)?, write_time(at)?);
        let classes = gate.absorb_reports(source)?;
        gate.bucket.refill(&source.settings.allowance, at, || midnight(at, &source.zone));
        gate.paused_until = gate.paused_until.filter(|&until| until > at);
        let result = body(&mut gate, &classes, at)?;
        let Self { bucket, breaker, .. } = gate;
        locked.update(&[
            source.id.into(),
            bucket.tokens.into(),
            bucket.refilled_at.into(),
            bucket.day_ends_at.into(),
            bucket.spent_today.into(),
            bucket.claimed_today.into(),
            gate.paused_until.into(),
            breaker.window_ends_at.into(),
            breaker.calls.into(),
            breaker.failures.into(),
            breaker.opened_at.into(),
            breaker.probe_at.into(),
            breaker.probe_ticket.into(),
            gate.probes.into(),
            gate.last_failure_at.into(),
            gate.last_failure.into(),
            gate.not_modified_since.into(),
            gate.not_modified.into(),
            gate.short_since.into(),
            gate.claimed_at.into(),
            gate.lapses.map(|(first, _)| first).into(),
            gate.lapses.map(|(_, latest)| latest).into(),
        ]);
        Ok(result)
    }

    /// Whether a `Retry-After` is in force.
    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Reads a row of `queue_gate`.
    fn read(row: Row<'_>) -> Result<Self> {
        let mut row = Columns::of(row);
        row.skip(1);
        Ok(Self {
            bucket: Bucket {
                tokens: row.take()?,
                refilled_at: row.take()?,
                day_ends_at: row.take()?,
                spent_today: row.take()?,
                claimed_today: row.take()?,
            },
            paused_until: row.take()?,
            breaker: Breaker {
                window_ends_at: row.take()?,
                calls: row.take()?,
                failures: row.take()?,
                opened_at: row.take()?,
                probe_at: row.take()?,
                probe_ticket: row.take()?,
            },
            probes: row.take()?,
            last_failure_at: row.take()?,
            last_failure: row.take()?,
            not_modified_since: row.take()?,
            not_modified: row.take()?,
            short_since: row.take()?,
            claimed_at: row.take()?,
            lapses: row.take::<Option<_>>()?.zip(row.take()?),
        })
    }

    /// Adds up the reports that were filed since the gate was last held, and returns the source's classes.
    fn absorb_reports(&mut self, source: &Source) -> Result<Vec<Class>> {
        let (table, mut scratch) = (Heap::open("queue_report")?, Scratch::new());
        let mut cursor = table.cursor("queue_report_source", 1)?;
        cursor.seek(&[source.id.into()]);
        let (mut tracked, mut tracked_at, mut modified) = (HashMap::<i32, i64>::new(), None, false);
        let mut absorb_one = || -> Result<bool> {
            let Some(row) = cursor.next() else { return Ok(false) };
            if table.try_delete(row) {
                let (class_id, report) = Report::read(row)?;
                let Report { at, items, answers, not_modified, .. } = report;
                *tracked.entry(class_id).or_default() += items;
                tracked_at = tracked_at.max((items > 0).then_some(at));
                self.breaker.record(&source.settings.tripping, at, answers, 0);
                self.not_modified_since = self.not_modified_since.or((not_modified > 0).then_some(at));
                self.not_modified += not_modified;
                self.lapses = self.lapses.filter(|_| answers == 0);
                modified |= report.modified;
            }
            Ok(true)
        };
        while scratch.run(&mut absorb_one)? {}
        if modified {
            (self.not_modified_since, self.not_modified) = (None, 0);
        }
        tracked
            .into_iter()
            .filter(|&(_, items)| items != 0)
            .try_for_each(|(class, items)| count_items(class, items))?;

        // As the view `sources` works it out.
        let (classes, settings) = (source.classes()?, &source.settings);
        self.lapses = self.lapses.filter(|_| classes.iter().any(|class| class.items > 0));
        let needed = source::cost_of_a_round(&classes) / settings.max_interval.as_seconds();
        let since = self.short_since.or(tracked_at.max(Some(source.set_at)));
        self.short_since = since.filter(|_| needed > settings.allowance.capacity() * (1.0 + 1e-9));
        Ok(classes)
    }
}

/// Adds to a class's count of items.
fn count_items(class_id: i32, items: i64) -> Result<()> {
    let table = Heap::open("queue_class")?;
    if let Locked::Yes(row) = table.cursor("queue_class_pkey", 1)?.lock(&[class_id.into()], true, |_| Ok(true))? {
        let mut class = Columns::of(row);
        let (id, source_id, name, count): (i32, i32, &str, i64) =
            (class.take()?, class.take()?, class.take()?, class.take()?);
        table.update(row, &[id.into(), source_id.into(), name.into(), (count + items).into()]);
    }
    Ok(())
}

/// Takes tokens for a request that the queue did not ask for.
fn acquire(source: &str, cost: Option<f64>, at: Option<Timestamp>) -> Result<Span> {
    let (source, cost) = (Source::named(source)?, cost.unwrap_or(1.0));
    check_cost(&source.settings.allowance, cost)?;
    Gate::with(&source, at, |gate, _, at| {
        Ok(match gate.paused_until.max(gate.breaker.may_close_at(at)) {
            Some(until) => until - at,
            None => gate.bucket.acquire(&source.settings.allowance, cost, at),
        })
    })
}

/// For when the cause is known to be gone: new credentials, say, or a call that was dated far ahead.
fn reset_source(name: &str, at: Option<Timestamp>) -> Result<()> {
    let source = Source::named(name)?;
    Gate::with(&source, at, |gate, _, at| {
        (gate.breaker, gate.paused_until) = (Breaker::CLOSED, None);
        (gate.bucket.refilled_at, gate.bucket.day_ends_at) = (at, midnight(at, &source.zone));
        (gate.claimed_at, gate.lapses) = (gate.claimed_at.min(at), None);
        Ok(())
    })
}

/// The sources that a call site has looked up in a statement, in order of name, and when each one's breaker opened.
#[derive(Default)]
struct Outages(Option<Statement>, Vec<(Box<str>, Option<Timestamp>)>);

/// It is called for each row of a listing, so each source is looked up once for a statement.
fn upstream_down(call: Call<'_>, source: &str, at: Option<Timestamp>) -> Result<bool> {
    let opened_at = call.with_site(|Outages(statement, known): &mut Outages| {
        let now = Statement::current();
        if statement.replace(now) != Some(now) {
            known.clear();
        }
        let place = known.binary_search_by(|(name, _)| (**name).cmp(source)).or_else(|place| {
            known.insert(place, (source.into(), down_since(source)?));
            Ok(place)
        })?;
        Ok(known[place].1)
    })?;
    // With no `at`, an open breaker counts even if the clock of the worker that opened it was ahead.
    Ok(opened_at.is_some_and(|opened_at| at.is_none_or(|at| opened_at <= at)))
}

/// When a source's breaker opened, as the calling statement sees it.
#[inline(never)]
fn down_since(source: &str) -> Result<Option<Timestamp>> {
    let (sources, gates) = (Table::own("queue_source")?, Table::own("queue_gate")?);
    let found = sources.stable_cursor("queue_source_name_key", 1)?.seek(&[source.into()]).next();
    let source_id = found.ok_or_else(|| source::unknown(source))?.value(0);
    let gate = gates.stable_cursor("queue_gate_pkey", 1)?.seek(&[source_id]).next();
    Ok(gate.map(Gate::read).transpose()?.and_then(|gate| gate.breaker.opened_at))
}
