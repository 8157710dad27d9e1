//! A source's gate: the row that holds its bucket and breaker, and whose lock puts its requests in order.

use std::collections::HashMap;

use pgrx::pg_extern;

use super::source::{self, Class, Source};
use crate::model::error::Result;
use crate::model::queue::breaker::Breaker;
use crate::model::queue::bucket::{TokenBucket, check_cost};
use crate::model::rate::local_time::midnight;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::{Call, Text};
use crate::pg::sys::cells::ByName;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::{self, Memory, Scratch};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const COUNT_ITEMS: &str = "UPDATE freshness.queue_class SET items = items + $2 WHERE class_id = $1";

/// A row of `queue_gate`.
pub struct Gate {
    pub bucket: TokenBucket,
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
pub struct GateReport {
    pub at: Timestamp,
    pub items: i64,
    pub answers: i64,
    pub not_modified: i64,
    /// Whether content came that was not just a check on a validator.
    pub modified: bool,
}

impl GateReport {
    /// A report of nothing.
    pub fn new(at: Timestamp) -> Self {
        Self { at, items: 0, answers: 0, not_modified: 0, modified: false }
    }

    /// Reads a row of `queue_report`: its class, and itself.
    fn read(row: Row<'_>) -> Result<(i32, Self)> {
        let mut row = ByName::of(row);
        let (class_id, at, items) = (row.get("class_id")?, row.get("at")?, row.get("items")?);
        Ok((
            class_id,
            Self {
                at,
                items,
                answers: row.get("answers")?,
                not_modified: row.get("not_modified")?,
                modified: row.get("modified")?,
            },
        ))
    }

    /// Leaves it for the next holder of the gate.
    pub fn file(self, source_id: i32, class_id: i32) -> Result<()> {
        let Self { at, items, answers, not_modified, modified } = self;
        Heap::open("queue_report")?.insert(&[
            ("source_id", &source_id),
            ("class_id", &class_id),
            ("at", &at),
            ("items", &items),
            ("answers", &answers),
            ("not_modified", &not_modified),
            ("modified", &modified),
        ]);
        Ok(())
    }
}

impl Gate {
    /// The gate as last committed, without its lock.
    pub fn peek(source_id: i32) -> Result<Option<Self>> {
        let table = Table::own("queue_gate")?;
        table.cursor("queue_gate_pkey", 1)?.first(&[&source_id], Self::read)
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
        memory::with_current(|memory| {
            let locked =
                table.lock_hot(memory, "queue_gate_pkey", &source.id)?.ok_or_else(|| source::unknown(&source.name))?;
            let (mut gate, at) = (Self::read(locked.row)?, write_time(at)?);
            let classes = gate.absorb_reports(source)?;
            gate.bucket.refill(&source.settings.allowance, at, || midnight(at, &source.zone));
            gate.paused_until = gate.paused_until.filter(|&until| until > at);
            let result = body(&mut gate, &classes, at)?;
            let Self { bucket, breaker, .. } = gate;
            locked.update(&[
                ("source_id", &source.id),
                ("tokens", &bucket.tokens),
                ("refilled_at", &bucket.refilled_at),
                ("day_ends_at", &bucket.day_ends_at),
                ("spent_today", &bucket.spent_today),
                ("claimed_today", &bucket.claimed_today),
                ("paused_until", &gate.paused_until),
                ("window_ends_at", &breaker.window_ends_at),
                ("calls", &breaker.calls),
                ("failures", &breaker.failures),
                ("opened_at", &breaker.opened_at),
                ("probe_at", &breaker.probe_at),
                ("probe_ticket", &breaker.probe_ticket),
                ("probes", &gate.probes),
                ("last_failure_at", &gate.last_failure_at),
                ("last_failure", &gate.last_failure),
                ("not_modified_since", &gate.not_modified_since),
                ("not_modified", &gate.not_modified),
                ("short_since", &gate.short_since),
                ("claimed_at", &gate.claimed_at),
                ("lapsed_since", &gate.lapses.map(|(first, _)| first)),
                ("lapsed_at", &gate.lapses.map(|(_, latest)| latest)),
            ]);
            Ok(result)
        })
    }

    /// Whether a `Retry-After` is in force.
    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Reads a row of `queue_gate`.
    fn read(row: Row<'_>) -> Result<Self> {
        let mut row = ByName::of(row);
        Ok(Self {
            bucket: TokenBucket {
                tokens: row.get("tokens")?,
                refilled_at: row.get("refilled_at")?,
                day_ends_at: row.get("day_ends_at")?,
                spent_today: row.get("spent_today")?,
                claimed_today: row.get("claimed_today")?,
            },
            paused_until: row.get("paused_until")?,
            breaker: Breaker {
                window_ends_at: row.get("window_ends_at")?,
                calls: row.get("calls")?,
                failures: row.get("failures")?,
                opened_at: row.get("opened_at")?,
                probe_at: row.get("probe_at")?,
                probe_ticket: row.get("probe_ticket")?,
            },
            probes: row.get("probes")?,
            last_failure_at: row.get("last_failure_at")?,
            last_failure: row.get("last_failure")?,
            not_modified_since: row.get("not_modified_since")?,
            not_modified: row.get("not_modified")?,
            short_since: row.get("short_since")?,
            claimed_at: row.get("claimed_at")?,
            lapses: row.get::<Option<_>>("lapsed_since")?.zip(row.get("lapsed_at")?),
        })
    }

    /// Adds up the reports that were filed since the gate was last held, and returns the source's classes.
    fn absorb_reports(&mut self, source: &Source) -> Result<Vec<Class>> {
        let (table, mut scratch) = (Heap::open("queue_report")?, Scratch::new());
        let mut cursor = table.cursor("queue_report_source", 1)?;
        cursor.seek(&[source.id.into()]);
        let (mut tracked, mut tracked_at, mut modified) = (HashMap::<i32, i64>::new(), None, false);
        let mut absorb_one = |memory: Memory<'_>| -> Result<bool> {
            let Some(row) = cursor.next(memory) else { return Ok(false) };
            if table.try_delete(row) {
                let (class_id, report) = GateReport::read(row)?;
                let GateReport { at, items, answers, not_modified, .. } = report;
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
        for (class_id, items) in tracked.into_iter().filter(|&(_, items)| items != 0) {
            as_extension_owner(|| Query::volatile(COUNT_ITEMS).bind(class_id).bind(items).run());
        }

        // As the view `sources` works it out.
        let (classes, settings) = (source.classes()?, &source.settings);
        self.lapses = self.lapses.filter(|_| classes.iter().any(|class| class.items > 0));
        let needed = source::cost_of_a_round(&classes) / settings.max_interval.as_seconds();
        let since = self.short_since.or(tracked_at.max(Some(source.set_at)));
        self.short_since = since.filter(|_| needed > settings.allowance.capacity() * (1.0 + 1e-9));
        Ok(classes)
    }
}

/// Takes tokens for a request that the queue did not ask for.
#[pg_extern(sql = false)]
fn acquire(source: Text, cost: Option<f64>, at: Option<Timestamp>) -> SqlResult<Span> {
    let (source, cost) = (Source::named(&source)?, cost.unwrap_or(1.0));
    check_cost(&source.settings.allowance, cost)?;
    Ok(Gate::with(&source, at, |gate, _, at| {
        Ok(match gate.paused_until.max(gate.breaker.may_close_at(at)) {
            Some(until) => until - at,
            None => gate.bucket.acquire(&source.settings.allowance, cost, at),
        })
    })?)
}

/// For when the cause is known to be gone: new credentials, say, or a call that was dated far ahead.
#[pg_extern(sql = false)]
fn reset_source(name: Text, at: Option<Timestamp>) -> SqlResult<()> {
    let source = Source::named(&name)?;
    Ok(Gate::with(&source, at, |gate, _, at| {
        (gate.breaker, gate.paused_until) = (Breaker::CLOSED, None);
        (gate.bucket.refilled_at, gate.bucket.day_ends_at) = (at, midnight(at, &source.zone));
        (gate.claimed_at, gate.lapses) = (gate.claimed_at.min(at), None);
        Ok(())
    })?)
}

/// The sources that a call site has looked up in a statement, in order of name, and when each one's breaker opened.
#[derive(Default)]
struct Outages(Option<Statement>, Vec<(Box<str>, Option<Timestamp>)>);

/// It is called for each row of a listing, so each source is looked up once for a statement.
#[pg_extern(sql = false)]
fn upstream_down(call: Call<'_>, source: Text, at: Option<Timestamp>) -> SqlResult<bool> {
    let opened_at = call.with_site(|Outages(statement, known): &mut Outages| -> Result<_> {
        let now = Statement::current();
        if statement.replace(now) != Some(now) {
            known.clear();
        }
        let place = known.binary_search_by(|(name, _)| (**name).cmp(&source)).or_else(|place| -> Result<_> {
            known.insert(place, (source.0.into(), down_since(&source)?));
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
    let found = sources.stable_cursor("queue_source_name_key", 1)?.first(&[&source], |row| row.get("source_id"))?;
    let source_id: i32 = found.ok_or_else(|| source::unknown(source))?;
    Ok(gates.stable_cursor("queue_gate_pkey", 1)?.first(&[&source_id], |row| row.get("opened_at"))?.flatten())
}
