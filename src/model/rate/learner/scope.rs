//! The time in which an item counts as watched. Silence outside it is no evidence.

use serde::{Deserialize, Serialize};

use super::activity::Alive;
use super::bucket::Bucket;
use super::harm_trials::Rule;
use super::record::ItemRecord;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// The time that a run may learn from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub window: Window,
    /// The age at which evidence counts half.
    pub half_life: Span,
    /// An item with no record, and no event that says when it appeared, has been watched since then.
    pub watched_since: Timestamp,
    /// When the whole source was alive, for a bucket with too few changes of its own to tell.
    pub source_alive: Option<Alive>,
    /// Whether an item that has never changed would hear of a change by a message.
    pub pushed: bool,
    /// When the source is known to have been silent in error.
    pub outages: Vec<Window>,
    /// When every change is known to have been applied. It takes the place of the guesses about a stream.
    pub watermark: Option<Window>,
    /// The harms to learn, in the order of their ids. Values and moves are listed in that order too.
    pub rules: Vec<Rule>,
}

impl Scope {
    /// For items that are all polled, each from an event that says when it appeared.
    pub fn polled(window: Window) -> Self {
        Self {
            window,
            half_life: window.length(),
            watched_since: window.end,
            source_alive: None,
            pushed: false,
            outages: Vec::new(),
            watermark: None,
            rules: Vec::new(),
        }
    }
}

/// A scope, with what one bucket's own changes say of it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Watch {
    alive: Option<Alive>,
    has_stream: bool,
    window: Window,
    pushed: bool,
    outages: Vec<Window>,
    watermark: Option<Window>,
    pub frozen_since: Option<Timestamp>,
}

impl Watch {
    pub(super) fn new(scope: &Scope, bucket: &Bucket) -> Self {
        let (activity, frozen_since) = (&bucket.activity, bucket.frozen_since);
        let Scope { window, pushed, outages, watermark, source_alive, .. } = scope.clone();
        let mut alive = activity.alive().or(source_alive);
        if let Some(alive) = &mut alive {
            alive.stalls.extend(&outages);
            alive.stalls.sort_by_key(|stall| stall.start);
        }
        Self { alive, has_stream: activity.has_stream(), window, pushed, outages, watermark, frozen_since }
    }

    /// No item is watched past this.
    pub(super) fn end(&self) -> Timestamp {
        let guess = self.alive.as_ref().map_or(Timestamp::INFINITY, |alive| alive.rests_until);
        self.watermark.map_or(guess, |known| self.believed(known).max(guess)).min(self.window.end)
    }

    /// How far a watermark's word is taken that nothing changed.
    fn believed(&self, known: Window) -> Timestamp {
        self.alive
            .as_ref()
            .map_or(known.end, |alive| known.end.min(alive.rests_until.max(alive.until + alive.credible)))
    }

    /// Whether a change counts. A few messages may be edits by hand, and the changes that end a stall are the stall's.
    pub(super) fn counts(&self, at: Timestamp, by_look: bool) -> bool {
        (by_look || self.alive.is_some() || self.watermark.is_some()) && self.parts(at - Span(1), at).next().is_some()
    }

    /// A polled item is watched until its last look, and a pushed one for as long as its stream is; but neither past
    /// the feed's last sign of life.
    pub(super) fn watched_until(&self, record: &ItemRecord, as_of: Timestamp) -> Timestamp {
        let guess = match (&self.alive, record.pushed.unwrap_or(self.pushed)) {
            (Some(alive), true) if self.pushed || self.has_stream => alive.until,
            (None, true) => Timestamp::NEG_INFINITY,
            (Some(alive), _) => as_of.min(alive.rests_until),
            (None, false) => as_of,
        };
        let known = self.watermark.filter(|known| as_of >= known.start);
        known.map_or(guess, |known| self.believed(known).max(as_of.min(guess))).min(self.window.end)
    }

    /// The same, but an item that has not changed since many froze may be one of them. None of its silence then counts.
    pub(super) fn trusted_until(&self, record: &ItemRecord, as_of: Timestamp) -> Timestamp {
        let until = self.watched_until(record, as_of);
        match self.frozen_since.filter(|&since| record.changed_at <= since && since < until) {
            Some(_) if record.changed_at.is_finite() => record.changed_at,
            since => since.unwrap_or(until),
        }
    }

    /// The parts of the time between two instants that count.
    pub(super) fn parts(&self, since: Timestamp, until: Timestamp) -> impl Iterator<Item = Window> + use<> {
        let stalls = self.alive.as_ref().map_or(&self.outages, |alive| &alive.stalls);
        let credible = self.alive.as_ref().map_or(Span::INFINITY, |alive| alive.credible);
        let is_doubted = |stall: &Window| {
            stall.length() > credible
                || self.watermark.is_none_or(|known| stall.start < known.start || stall.end > known.end)
        };
        let stalls: Vec<Window> =
            stalls.iter().copied().filter(|stall| stall.end > since && is_doubted(stall)).collect();
        let mut start = since.max(self.window.start);
        stalls.into_iter().chain([Window { start: until, end: until }]).filter_map(move |stall| {
            let part = Window { start, end: until.min(stall.start) };
            start = start.max(stall.end);
            (part.start < part.end).then_some(part)
        })
    }
}
