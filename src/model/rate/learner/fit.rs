//! From a bucket's sums to its forecast.

use super::batches;
use super::bucket::{Bucket, BucketSums};
use super::check;
use super::clock::{Clock, HOUR, hour_of};
use super::forecast::{BESIDE, Forecast};
use super::freeze::Census;
use super::pace::Pace;
use super::series::HourlySeries;
use super::spell::{Count, Factors};
use super::timetable::Timetable;
use crate::model::rate::local_time::{HOURS, Zone};
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// A forecast lists this many hours ahead.
const AHEAD: usize = 21 * 24;
/// A harm's curves are believed for this share of the time that the bucket has been watched.
const HARM_HORIZON: f64 = 0.5;

/// The end of a run.
pub struct Learnt {
    pub bucket: Bucket,
    /// `None` if no item has been watched.
    pub forecast: Option<Forecast>,
    /// The rhythm through the local week.
    pub week: [f64; HOURS],
    /// What an outlook's rate is multiplied by, to give changes a second over a week at the present pace.
    pub pace: f64,
    /// The changes that were found, over those that the forecasts allowed for; `None` while there are few of either.
    pub wrong_over_promised: Option<f64>,
}

/// The forecast is made at the end of the `past` hours that it lists. The series and the sums hold what is deferred too.
pub(super) fn fit<Z: Zone>(
    mut bucket: Bucket,
    series: &HourlySeries,
    sums: &BucketSums,
    past: Window,
    census: &Census,
    half_life: Span,
    zone: &Z,
) -> Learnt {
    let Window { start: since, end: at } = past;
    let timetable = Timetable::fit(series, half_life, zone);
    let timed = |(hour, count): (usize, Count)| Count {
        expected: count.expected * timetable.weight(series.time(hour), zone),
        ..count
    };
    let mut hours: Vec<Count> = series.counts().enumerate().map(timed).collect();
    hours.truncate(hours.iter().rposition(|hour| hour.expected > 0.0).map_or(0, |last| last + 1));
    // A lull since then may yet turn out to be a freeze of some items.
    let doubted_since = census.blind_since(&bucket.activity);
    let gap = (sums.gap_hours.seen / sums.gap_hours.expected.max(1.0)).round() as usize;
    let pace = Pace::fit(&hours, gap, ((series.time(hours.len()) - doubted_since).as_seconds() / HOUR) as usize);
    // A calm between batches says nothing of the next one.
    let slowest = if timetable.has_batches() { pace.mean } else { 0.0 };
    let pace_at = |at: Timestamp| match usize::try_from((at - series.start).0.div_euclid(Span::HOUR.0)) {
        Ok(hour) => pace.past.get(hour).copied().unwrap_or_else(|| pace.ahead(hour + 1 - hours.len()).max(slowest)),
        Err(_) => pace.mean,
    };
    let start = hour_of(since, series.start);
    let times =
        (0..).map(|hour| start + Span(hour * Span::HOUR.0)).take(((at - start).as_seconds() / HOUR) as usize + AHEAD);
    let usual = times.clone().map(|at| timetable.weight(at, zone) * pace.mean);
    bucket.usual = Some(Clock::new(start, usual, pace.mean));
    let clock_of = |weight: fn(&Timetable, Timestamp, &Z) -> f64| {
        Clock::new(start, times.clone().map(|at| weight(&timetable, at, zone) * pace_at(at)), pace.ahead(usize::MAX))
    };
    bucket.level = pace.mean;

    let forecast = bucket.prior().map(|prior| {
        let echoes = batches::echoes(series, (census.items.max(1.0) * prior.mean * HOUR).recip(), at - Span::HOUR);
        let promised = clock_of(Timetable::cautious_weight).blurred(BESIDE).raised(&echoes);
        let factors = Factors::fit(&sums.spells, !timetable.has_batches());
        Forecast {
            harm_clock: sums.harm_hours.fit(&promised).filter(|_| !sums.harms.is_empty()),
            clock: promised,
            // Until a freeze was noticed, it taught that long spells are calm.
            factors: if bucket.frozen_since.is_some() { factors.without_calm() } else { factors },
            correction: check::correction(sums) as f32,
            harms: sums.harms.iter().map(|(&rule, outcomes)| (rule, outcomes.fit())).collect(),
            harm_horizon: HARM_HORIZON
                * pace.mean
                * HOUR
                * hours.iter().filter(|hour| hour.expected > 0.0).count() as f64,
            publication: sums.minutes.publication(),
            ..Forecast::plain(at, prior.mean, clock_of(Timetable::weight))
        }
    });
    let wrong_over_promised = check::wrong_over_promised(sums);
    Learnt { bucket, forecast, week: timetable.week, pace: pace_at(at + Span::HOUR), wrong_over_promised }
}
