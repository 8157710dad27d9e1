//! What a bucket carries from one run to the next. Its size does not depend on its items or on its log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::clock::Clock;
use super::harm_hours::HarmHours;
use super::harm_outcomes::Outcomes;
use super::harm_trials::RuleId;
use super::minute::Minutes;
use super::series::HourlySeries;
use super::silence::Silences;
use super::spell::{Count, Counts};
use super::stored;
use super::values::Values;
use crate::model::error::Result;
use crate::model::rate::local_time::{HOURS, Zone};
use crate::model::rate::prior::Gamma;
use crate::model::time::{Span, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub activity: Activity,
    /// Its sums have faded up to here.
    pub(super) until: Timestamp,
    pub(super) series: HourlySeries,
    pub(super) sums: BucketSums,
    /// The mean and the shape of its items' rates; `None` until one has been watched.
    pub(super) prior: Option<(f64, f64)>,
    /// The mean weight of its clock. Items' rates are for a clock whose mean is 1.
    pub(super) level: f64,
    /// The weights that were forecast for the last days, each as it stood before its hour began.
    pub(super) promised: Option<Clock>,
    /// Its rhythm at its mean pace.
    pub(super) usual: Option<Clock>,
    /// Set while many of its items seem to be frozen.
    pub frozen_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BucketSums {
    pub spells: Counts,
    pub values: Values,
    pub silences: Silences,
    pub minutes: Minutes,
    /// The hours in the changed gaps, against their number.
    pub gap_hours: Count,
    /// The changes that undid the one before, of those that could have.
    pub undone: Count,
    /// The changes that were found, against those that the forecasts had allowed for; and the same before correction.
    pub checked: Count,
    pub uncorrected: Count,
    pub harms: BTreeMap<RuleId, Outcomes>,
    pub harm_hours: HarmHours,
}

impl BucketSums {
    /// Keeps part of each sum, and adds others to them. Harms have half the memory of the rest, and the check has its own.
    pub fn fade(&mut self, kept: f64, check_kept: f64, more: &Self) {
        let cells = self.spells.iter_mut().flatten().zip(more.spells.iter().flatten());
        cells.for_each(|(cell, &more)| *cell = cell.faded(kept, more));
        self.values.fade(kept, &more.values);
        self.silences.fade(kept, &more.silences);
        self.minutes.fade(kept, &more.minutes);
        self.gap_hours = self.gap_hours.faded(kept, more.gap_hours);
        self.undone = self.undone.faded(kept, more.undone);
        self.checked = self.checked.faded(check_kept, more.checked);
        self.uncorrected = self.uncorrected.faded(check_kept, more.uncorrected);
        self.harm_hours.fade(kept * kept, &more.harm_hours);
        for (rule, outcomes) in &mut self.harms {
            outcomes.fade(kept * kept, more.harms.get(rule).unwrap_or(&Outcomes::default()));
        }
    }
}

impl Bucket {
    /// A bucket that knows nothing at `at`. Its hours are those of the local clock.
    pub fn new(at: Timestamp, zone: &impl Zone) -> Self {
        let start = at - Span((at + zone.offset(at).0).0.rem_euclid(Span::HOUR.0));
        Self {
            activity: Activity::default(),
            until: Timestamp::NEG_INFINITY,
            series: HourlySeries::new(start),
            sums: BucketSums::default(),
            prior: None,
            level: 1.0,
            promised: None,
            usual: None,
            frozen_since: None,
        }
    }

    /// One that has seen two weeks of this many changes an hour, keeping to a clock.
    pub fn with_rhythm(clock: &Clock, changes: f64, at: Timestamp, zone: &impl Zone) -> Self {
        let mut bucket = Self::new(at, zone);
        let week = Span(HOURS as i64 * Span::HOUR.0);
        let hours = (0..2 * HOURS as i64).map(|hour| clock.weight(bucket.series.start + Span(hour * Span::HOUR.0)));
        bucket.series =
            HourlySeries::of(bucket.series.start - week - week, hours.map(|weight| [changes * weight, changes]));
        bucket
    }

    /// The distribution of its items' rates.
    pub fn prior(&self) -> Option<Gamma> {
        self.prior.map(|(mean, shape)| Gamma { mean, shape })
    }

    pub fn encode(&self) -> Vec<u8> {
        stored::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        stored::decode(bytes)
    }
}
