//! A source's gate: the row that holds its bucket and breaker, and whose lock puts its requests in order.

use pgrx::pg_extern;

use super::agenda::wake;
use super::report::{GateReport, read_quota};
use super::source::{self, Class, Source};
use crate::model::error::Result;
use crate::model::queue::blame::Streak;
use crate::model::queue::breaker::Breaker;
use crate::model::queue::bucket::{TokenBucket, check_cost};
use crate::model::queue::limits::{Pause, Quota};
use crate::model::rate::local_time::midnight;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::{Call, Text};
use crate::pg::sys::cells::ByName;
use crate::pg::sys::cursor::Locked;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory;
use crate::pg::sys::rows::Row;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::table::Table;

/// A row of `queue_gate`.
pub struct Gate {
    pub bucket: TokenBucket,
    pub pause: Pause,
    /// How many it has let through.
    pub requests: i64,
    quota: Option<Quota>,
    pub streak: Streak,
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

impl Gate {
    /// The gate as last committed, without its lock.
    pub fn peek(source_id: i32) -> Result<Option<Self>> {
        let table = Table::own("queue_gate")?;
        table.cursor("queue_gate_pkey", 1)?.first(&[&source_id], Self::read)
    }

    /// Locks the gate until the transaction ends, unless another transaction holds it.
    pub fn try_lock(source_id: i32) -> Result<bool> {
        let table = Heap::open("queue_gate")?;
        memory::with_current(|memory| {
            let locked = table.cursor("queue_gate_pkey", 1)?.lock(memory, &[source_id.into()], false, |_| Ok(true))?;
            Ok(matches!(locked, Locked::Yes(_)))
        })
    }

    /// Locks the gate until the transaction ends, brings it up to `at`, and saves what `body` does to it and to
    /// the source's classes.
    ///
    /// With no `at`, the clock is read once the lock is held. Callers that waited in line would otherwise each be
    /// granted the token of the moment at which they came, and all send at once.
    pub fn with<T>(
        source: &Source,
        at: Option<Timestamp>,
        body: impl FnOnce(&mut Self, &mut [Class], Timestamp) -> Result<T>,
    ) -> Result<T> {
        let table = Heap::open("queue_gate")?;
        memory::with_current(|memory| {
            let locked = table
                .lock_hot(memory, "queue_gate_pkey", &[source.id.into()])?
                .ok_or_else(|| source::unknown(&source.name))?;
            let (mut gate, at) = (Self::read(locked.row)?, write_time(at)?);
            // The reports come first: each one's class is then sure to be seen.
            let reports = GateReport::take_all(source.id)?;
            let stored = source.classes()?;
            let mut classes = stored.clone();
            gate.absorb_reports(source, &mut classes, &reports);
            gate.bucket.refill(&source.settings.allowance, at, || midnight(at, &source.zone));
            gate.pause.until = gate.pause.until.filter(|&until| until > at);
            gate.quota = gate.quota.filter(|quota| quota.until > at);
            let result = body(&mut gate, &mut classes, at)?;
            classes.iter().zip(&stored).try_for_each(|(class, stored)| class.save_if_changed(stored))?;
            let Self { bucket, breaker, .. } = gate;
            locked.update(&[
                ("source_id", &source.id),
                ("tokens", &bucket.tokens),
                ("refilled_at", &bucket.refilled_at),
                ("day_ends_at", &bucket.day_ends_at),
                ("spent_today", &bucket.spent_today),
                ("claimed_today", &bucket.claimed_today),
                ("paused_until", &gate.pause.until),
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
                ("paused_since", &gate.pause.since),
                ("requests", &gate.requests),
                ("last_request", &gate.quota.map(|quota| quota.last_request)),
                ("quota_until", &gate.quota.map(|quota| quota.until)),
                ("refused_requests", &gate.streak.requests),
                ("refused_items", &gate.streak.items),
                ("refused_since", &gate.streak.since),
            ]);
            Ok(result)
        })
    }

    /// When a claim could next pay for a request; `None` if it could now. The breaker is the caller's to heed.
    pub fn claimable_at(&self, source: &Source, cost: f64) -> Option<Timestamp> {
        self.held_until().max(self.bucket.claimable_at(&source.settings.allowance, cost))
    }

    /// Pays for a claimed request, if it can.
    pub fn claim(&mut self, source: &Source, cost: f64) -> bool {
        let granted = self.held_until().is_none() && self.bucket.claim(&source.settings.allowance, cost);
        self.requests += i64::from(granted);
        granted
    }

    /// Until when the source's own answers rule out another request.
    pub fn held_until(&self) -> Option<Timestamp> {
        let spent = self.quota.filter(|quota| self.requests >= quota.last_request);
        self.pause.until.max(spent.map(|quota| quota.until))
    }

    /// Whether the source refuses so much that it must be broken.
    pub fn is_refusing(&self, source: &Source, classes: &[Class]) -> bool {
        self.streak.is_outage(&source.settings.tripping, classes.iter().map(|class| class.items).sum())
    }

    /// Closes the breaker of a source with no items: with nothing to ask for, nothing else ever could.
    pub fn close_if_idle(&mut self, source: &Source, classes: &[Class], at: Timestamp) {
        if classes.iter().all(|class| class.items == 0) {
            self.breaker.end_probe(&source.settings.tripping, at, true);
            self.streak = Streak::default();
        }
    }

    /// Adds what a report says of the source as a whole.
    pub fn absorb(&mut self, source: &Source, report: &GateReport) {
        self.breaker.record(&source.settings.tripping, report.at, report.answers, 0);
        self.not_modified_since = self.not_modified_since.or((report.not_modified > 0).then_some(report.at));
        self.not_modified += report.not_modified;
        if report.modified {
            (self.not_modified_since, self.not_modified) = (None, 0);
        }
        self.lapses = self.lapses.filter(|_| report.answers == 0);
        self.quota = Quota::merge(self.quota, report.quota);
        if let Some(served_at) = report.served_at {
            self.streak.serve(served_at);
            self.pause.since = self.pause.since.filter(|_| self.pause.until > Some(report.at));
        }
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
            pause: Pause { until: row.get("paused_until")?, since: row.get("paused_since")? },
            requests: row.get("requests")?,
            quota: read_quota(&mut row)?,
            streak: Streak {
                requests: row.get("refused_requests")?,
                items: row.get("refused_items")?,
                since: row.get("refused_since")?,
            },
        })
    }

    /// Adds up the reports that were filed since the gate was last held.
    fn absorb_reports(&mut self, source: &Source, classes: &mut [Class], reports: &[(i32, GateReport)]) {
        let mut tracked_at = None;
        for (class_id, report) in reports {
            self.absorb(source, report);
            tracked_at = tracked_at.max((report.items > 0).then_some(report.at));
            if let Some(class) = classes.iter_mut().find(|class| class.id == *class_id) {
                class.items += report.items;
                report.served_at.into_iter().for_each(|served_at| class.credit.serve(served_at));
            }
        }

        // As the view `sources` works it out.
        let settings = &source.settings;
        self.lapses = self.lapses.filter(|_| classes.iter().any(|class| class.items > 0));
        let needed = source::cost_of_a_round(classes) / settings.max_interval.as_seconds();
        let since = self.short_since.or(tracked_at.max(Some(source.set_at)));
        self.short_since = since.filter(|_| needed > settings.allowance.capacity() * (1.0 + 1e-9));
    }
}

/// Takes tokens for a request that the queue did not ask for.
#[pg_extern(sql = false)]
fn acquire(source: Text, cost: Option<f64>, at: Option<Timestamp>) -> SqlResult<Span> {
    let (source, cost) = (Source::named(&source)?, cost.unwrap_or(1.0));
    check_cost(&source.settings.allowance, cost)?;
    Ok(Gate::with(&source, at, |gate, _, at| {
        Ok(match gate.held_until().max(gate.breaker.may_close_at(at)) {
            Some(until) => until - at,
            None => {
                let wait = gate.bucket.acquire(&source.settings.allowance, cost, at);
                gate.requests += i64::from(wait == Span::ZERO);
                wait
            }
        })
    })?)
}

/// For when the cause is known to be gone: new credentials, say, or a call that was dated far ahead.
#[pg_extern(sql = false)]
fn reset_source(name: Text, at: Option<Timestamp>) -> SqlResult<()> {
    let source = Source::named(&name)?;
    Ok(Gate::with(&source, at, |gate, classes, at| {
        (gate.breaker, gate.streak) = (Breaker::CLOSED, Streak::default());
        (gate.pause, gate.quota) = (Pause::default(), None);
        (gate.bucket.refilled_at, gate.bucket.day_ends_at) = (at, midnight(at, &source.zone));
        (gate.claimed_at, gate.lapses) = (gate.claimed_at.min(at), None);
        classes
            .iter()
            .filter(|class| class.of_endpoint)
            .try_for_each(|class| wake(class.id, at, Some(Timestamp::NEG_INFINITY)))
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
