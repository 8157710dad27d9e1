//! The summary of how old values were when they were read.
//!
//! It is a histogram whose buckets are an age's leading bits: 64 to each doubling, so the middle of a bucket is within
//! 0.8% of any age in it. Unlike a t-digest's, the buckets are fixed, so a roll-up is exact and a row costs one
//! increment. The price is space: 512 bytes for each doubling between the youngest and the oldest age.

use std::ops::{Deref, Range};

use serde::{Deserialize, Serialize};

use super::bounds::check_share;
use crate::model::error::{Error, Kind, Result};
use crate::model::summary::{Flaw, Merge, Summary, Words, ensure};
use crate::model::time::{CLOCK_SKEW, Span};

const SAMPLES: usize = 0;
/// Samples that came with a budget, and those of them that broke it.
const JUDGED: usize = 1;
const VIOLATIONS: usize = 2;
/// Samples with no age to put in a bucket.
const UNKNOWN: usize = 3;
const ZERO: usize = 4;
/// The extremes of the ages above zero, in microseconds; zero if there is none. They fix which buckets follow.
const YOUNGEST: usize = 5;
const OLDEST: usize = 6;
const BUCKETS: usize = 7;

const BITS: u32 = 6;
const PER_DOUBLING: usize = 1 << BITS;
const MAX_SAMPLES: u64 = i64::MAX as u64;

/// A summary over its own words, borrowed ones, or an aggregate's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ages<W = Vec<u64>>(pub W);

impl Default for Ages {
    fn default() -> Self {
        Self(vec![0; BUCKETS])
    }
}

impl<W: Words> Ages<W> {
    /// Records one read. An age that is missing, infinite or from a skewed clock is unknown, and breaks any budget.
    #[inline]
    pub fn add(&mut self, age: Option<Span>, budget: Option<Span>) -> Result<()> {
        if age.is_none() && budget.is_none() {
            return Ok(());
        }
        let age = age.filter(|age| (-CLOCK_SKEW.0..Span::INFINITY.0).contains(&age.0)).map(|age| age.max(Span::ZERO));
        let totals = &mut self.0[..BUCKETS];
        if totals[SAMPLES] == MAX_SAMPLES {
            return Err(too_large());
        }
        totals[SAMPLES] += 1;
        if let Some(budget) = budget {
            totals[JUDGED] += 1;
            totals[VIOLATIONS] += u64::from(age.is_none_or(|age| age > budget));
        }
        match age.map(|age| age.0 as u64) {
            None => totals[UNKNOWN] += 1,
            Some(0) => totals[ZERO] += 1,
            Some(age) => {
                if age < totals[YOUNGEST] || age > totals[OLDEST] {
                    stretch(&mut self.0, age, age);
                }
                let at = BUCKETS + bucket(age) - first_bucket(self.0[YOUNGEST]);
                self.0[at] += 1;
            }
        }
        Ok(())
    }
}

impl<W: Deref<Target = [u64]>> Ages<W> {
    pub fn samples(&self) -> u64 {
        self.0[SAMPLES]
    }

    /// The share of the reads with a budget that broke it.
    pub fn violation_rate(&self) -> Option<f64> {
        (self.0[JUDGED] > 0).then(|| self.0[VIOLATIONS] as f64 / self.0[JUDGED] as f64)
    }

    /// The first known age that at least `fraction` of them do not exceed, as `percentile_disc` defines it.
    pub fn percentile(&self, fraction: f64) -> Result<Option<Span>> {
        let known = self.samples() - self.0[UNKNOWN];
        let rank = ((check_share(fraction, "fraction")? * known as f64).ceil() as u64).max(1).min(known);
        let (youngest, oldest, mut passed) = (self.0[YOUNGEST], self.0[OLDEST], self.0[ZERO]);
        let age = match rank {
            0 => None,
            _ if rank <= passed => Some(0),
            _ if rank == known => Some(oldest),
            _ if rank == passed + 1 => Some(youngest),
            _ => buckets(&self.0).find_map(|(bucket, count)| {
                passed += count;
                (passed >= rank).then(|| lowest(bucket).midpoint(lowest(bucket + 1)).clamp(youngest, oldest))
            }),
        };
        Ok(age.map(|age| Span(age as i64)))
    }

    /// The known ages, youngest first, in bars that each span half a doubling. Empty bars are left out.
    pub fn histogram(&self) -> Vec<(Range<Span>, u64)> {
        const BAR: usize = PER_DOUBLING / 2;
        let edge = |bucket| Span(lowest(bucket).min(Span::INFINITY.0 as u64 - 1) as i64);
        let starts = (stored(&self.0).step_by(BAR)).map(|first| edge(first.max(1))..edge(first + BAR));
        let bars = starts.zip(self.0[BUCKETS..].chunks(BAR).map(|counts| counts.iter().sum()));
        std::iter::once((Span(0)..Span(1), self.0[ZERO])).chain(bars).filter(|bar| bar.1 > 0).collect()
    }
}

/// The bucket of an age in microseconds. Below 128 each age has its own.
#[inline]
fn bucket(age: u64) -> usize {
    let dropped = (age | PER_DOUBLING as u64).ilog2() - BITS;
    dropped as usize * PER_DOUBLING + (age >> dropped) as usize
}

/// The youngest age in a bucket.
fn lowest(bucket: usize) -> u64 {
    let dropped = (bucket / PER_DOUBLING).saturating_sub(1);
    ((bucket - dropped * PER_DOUBLING) as u64) << dropped
}

/// The first bucket of an age's doubling. Whole doublings are stored, so that the state seldom grows.
#[inline]
fn first_bucket(age: u64) -> usize {
    bucket(age) / PER_DOUBLING * PER_DOUBLING
}

/// The buckets that a summary's extremes call for.
fn stored(words: &[u64]) -> Range<usize> {
    if words[OLDEST] == 0 { 0..0 } else { first_bucket(words[YOUNGEST])..first_bucket(words[OLDEST]) + PER_DOUBLING }
}

/// Each bucket that is not empty, with its count.
fn buckets(words: &[u64]) -> impl Iterator<Item = (usize, u64)> {
    stored(words).zip(words[BUCKETS..].iter().copied()).filter(|bucket| bucket.1 > 0)
}

/// Makes room for ages from `youngest` to `oldest`.
#[cold]
fn stretch(words: &mut impl Words, youngest: u64, oldest: u64) {
    let old = stored(words);
    words[YOUNGEST] = if old.is_empty() { youngest } else { youngest.min(words[YOUNGEST]) };
    words[OLDEST] = oldest.max(words[OLDEST]);
    let new = stored(words);
    if new != old {
        words.set_len(BUCKETS + new.len());
        words[BUCKETS..].rotate_right(old.start.saturating_sub(new.start));
    }
}

#[cold]
fn too_large() -> Error {
    Kind::LimitExceeded.error("age_summary has too many samples").hint("Summarise fewer reads.")
}

/// The text form. Ages are in microseconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Text {
    samples: u64,
    judged: u64,
    violations: u64,
    unknown: u64,
    zero: u64,
    youngest_us: u64,
    oldest_us: u64,
    /// The youngest age that each bucket can hold, and its count.
    buckets: Vec<(u64, u64)>,
}

/// The rule on the extremes, without which the buckets cannot be laid out.
fn check_extremes(words: &[u64]) -> Result<(), Flaw> {
    let (youngest, oldest) = (words[YOUNGEST], words[OLDEST]);
    let ordered = youngest <= oldest && oldest < Span::INFINITY.0 as u64 && (youngest == 0) == (oldest == 0);
    ensure(ordered, "Its youngest and oldest ages are impossible.")
}

impl Summary for Ages {
    const NAME: &'static str = "age_summary";
    type Text = Text;

    fn check(words: &[u64]) -> Result<(), Flaw> {
        ensure(words.len() >= BUCKETS, "Its length is wrong.")?;
        check_extremes(words)?;
        ensure(words.len() == BUCKETS + stored(words).len(), "Its length is wrong.")?;
        let counts = words[UNKNOWN..=ZERO].iter().chain(&words[BUCKETS..]).map(|&count| u128::from(count));
        let adds_up = counts.sum::<u128>() == words[SAMPLES].into()
            && [words[VIOLATIONS], words[JUDGED], words[SAMPLES], MAX_SAMPLES].is_sorted();
        ensure(adds_up, "Its counts do not add up.")?;
        let ends = [buckets(words).next(), buckets(words).last()].map(|end| end.map_or(0, |end| end.0));
        ensure(ends == [bucket(words[YOUNGEST]), bucket(words[OLDEST])], "Its buckets do not fit its extremes.")
    }

    fn to_text(words: &[u64]) -> Text {
        Text {
            samples: words[SAMPLES],
            judged: words[JUDGED],
            violations: words[VIOLATIONS],
            unknown: words[UNKNOWN],
            zero: words[ZERO],
            youngest_us: words[YOUNGEST],
            oldest_us: words[OLDEST],
            buckets: buckets(words).map(|(bucket, count)| (lowest(bucket), count)).collect(),
        }
    }

    fn from_text(text: Text) -> Result<Vec<u64>, Flaw> {
        let mut words =
            vec![text.samples, text.judged, text.violations, text.unknown, text.zero, text.youngest_us, text.oldest_us];
        check_extremes(&words)?;
        let stored = stored(&words);
        words.resize(BUCKETS + stored.len(), 0);
        ensure(text.buckets.is_sorted_by(|one, next| one.0 < next.0), "Its buckets are out of order.")?;
        for (age, count) in text.buckets {
            ensure(stored.contains(&bucket(age)) && lowest(bucket(age)) == age, "It has an unknown bucket.")?;
            words[BUCKETS + bucket(age) - stored.start] = count;
        }
        Ok(words)
    }
}

impl Merge for Ages {
    fn merge(into: &mut impl Words, other: &[u64]) -> Result<()> {
        if into[SAMPLES] + other[SAMPLES] > MAX_SAMPLES {
            return Err(too_large());
        }
        let add = |into: &mut [u64], other: &[u64]| into.iter_mut().zip(other).for_each(|(sum, count)| *sum += count);
        add(into, &other[..YOUNGEST]);
        if other[OLDEST] > 0 {
            stretch(into, other[YOUNGEST], other[OLDEST]);
            let at = BUCKETS + stored(other).start - stored(into).start;
            add(&mut into[at..], &other[BUCKETS..]);
        }
        Ok(())
    }
}
