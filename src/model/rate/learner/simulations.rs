//! Seeded feeds of several kinds, polled and learnt as `maintain` would, and held to what was promised of them.

use super::activity::Burst;
use super::bucket::Bucket;
use super::evidence::{Change, Event};
use super::fold::{FoldInput, StoreAction, Subject, fold};
use super::forecast::{Forecast, Outlook};
use super::record::ItemRecord;
use super::run::Run;
use super::scope::Scope;
use crate::model::queue::spread::Draws;
use crate::model::rate::local_time::Utc;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

const HISTORY: Span = Span::seconds(28 * 86_400);
const TOLERANCES: [f64; 3] = [0.01, 0.03, 0.1];

/// An item's steps in order: the day, and how far its value moves.
type Steps = Vec<(f64, i32)>;

fn time(day: f64) -> Timestamp {
    Timestamp(0) + Span::from_seconds(day * 86_400.0)
}

/// The days of a Poisson process at `rate` a day, times a `weight` of at most 10.
fn arrivals(draws: &mut Draws, days: f64, rate: f64, weight: impl Fn(f64) -> f64) -> Vec<f64> {
    let (mut day, mut found) = (0.0, Vec::new());
    while day < days {
        day -= (1.0 - draws.draw()).ln() / (10.0 * rate);
        found.extend((10.0 * draws.draw() < weight(day)).then_some(day));
    }
    found
}

/// Steps that never come back to a value.
fn rising(days: Vec<f64>) -> Steps {
    days.into_iter().map(|day| (day, 1)).collect()
}

fn daytime(day: f64) -> f64 {
    1.0 + 0.9 * (day * std::f64::consts::TAU).sin()
}

/// A feed, and all that the learner has stored of it. Everything goes through its stored form.
struct Feed {
    /// Each item's values, and the day from which each held.
    truth: Vec<Vec<(f64, u32)>>,
    /// In days.
    poll_gap: f64,
    day: f64,
    stored: Option<(Vec<u8>, Vec<u8>)>,
    items: Vec<Option<(Vec<u8>, Option<i64>)>>,
    wrong_over_promised: Option<f64>,
    writes: usize,
}

impl Feed {
    fn new(items: i64, poll_minutes: f64, steps: impl Fn(&mut Draws) -> Steps) -> Self {
        let values = |item| {
            let mut steps = steps(&mut Draws::new(item, 7));
            steps.sort_by(|one, other| one.0.total_cmp(&other.0));
            let moved = [(-1.0, 1 << 20)].into_iter().chain(steps).scan(0_u32, |value, (day, step)| {
                *value = value.wrapping_add_signed(step);
                Some((day, *value))
            });
            moved.collect()
        };
        let (truth, items) = ((0..items).map(values).collect(), vec![None; items as usize]);
        Self {
            truth,
            poll_gap: poll_minutes / 1_440.0,
            day: 0.0,
            stored: None,
            items,
            wrong_over_promised: None,
            writes: 0,
        }
    }

    fn value(&self, item: usize, day: f64) -> u32 {
        self.truth[item][self.truth[item].partition_point(|&(since, _)| since <= day) - 1].1
    }

    /// What an item's polls find, from the last run until `day`.
    fn events(&self, item: usize, day: f64) -> Vec<Event> {
        let [first, last] = [self.day, day].map(|day| (day / self.poll_gap).round() as i64);
        let change = |poll: i64| {
            let [since, until] = [poll - 1, poll].map(|poll| poll as f64 * self.poll_gap);
            let values = (self.value(item, since), self.value(item, until));
            (values.0 != values.1)
                .then(|| Event::Changed(Change { at: time(until), last_seen: Some(time(since)), values }))
        };
        (first + 1..=last).filter_map(change).collect()
    }

    /// Polls until `day`, and learns.
    fn learn(&mut self, day: f64) {
        let events: Vec<Vec<Event>> = (0..self.items.len()).map(|item| self.events(item, day)).collect();
        let mut bucket =
            self.stored.as_ref().map_or(Bucket::new(time(day), &Utc), |stored| Bucket::decode(&stored.0).unwrap());
        events
            .iter()
            .flatten()
            .for_each(|event| bucket.activity.add(Burst { at: event.at(), changes: 1, messages: 0 }));
        let scope = Scope { watched_since: time(0.0), ..Scope::polled(Window::new(HISTORY, time(day)).unwrap()) };
        let mut run = Run::new(bucket, self.stored.as_ref().map(|_| self.forecast()), scope);
        let mut inputs = self.items.clone().into_iter().zip(events).enumerate().flat_map(|(key, (stored, events))| {
            let record = stored.as_ref().map(|stored| ItemRecord::decode(&stored.0).unwrap());
            let outlook = stored.and_then(|stored| stored.1).map(Outlook::from_bits);
            let subject = Subject { key, record, outlook, as_of: Some(time(day)), is_live: true, values: Vec::new() };
            std::iter::once(FoldInput::Item(Box::new(subject)))
                .chain(events.into_iter().map(|event| FoldInput::Event(event, Vec::new())))
        });
        let write = |_: &Run, subject: &Subject<usize>, write: StoreAction<'_>| {
            if let StoreAction::Store(record, outlook) = write {
                self.items[subject.key] = Some((record.encode(), outlook.map(Outlook::to_bits)));
                self.writes += 1;
            }
            Ok(())
        };
        fold(&mut run, &Utc, || Ok(inputs.next()), write).unwrap();
        let learnt = run.finish(&Utc);
        self.stored = Some((learnt.bucket.encode(), learnt.forecast.unwrap().encode()));
        (self.day, self.wrong_over_promised) = (day, learnt.wrong_over_promised);
    }

    fn forecast(&self) -> Forecast {
        Forecast::decode(&self.stored.as_ref().unwrap().1).unwrap()
    }

    fn outlook(&self, item: usize) -> Outlook {
        Outlook::from_bits(self.items[item].as_ref().unwrap().1.unwrap())
    }

    /// An item's budget at 3% for a value that was seen at the last run, in days.
    fn budget(&self, item: usize) -> f64 {
        self.forecast().budget_from(self.outlook(item), time(self.day), 0.03).as_seconds() / 86_400.0
    }

    fn mean_budget(&self) -> f64 {
        (0..self.items.len()).map(|item| self.budget(item)).sum::<f64>() / self.items.len() as f64
    }

    /// Learns twice a day, and gives wrong over promised at each tolerance: overall, and in the worst fifth of rates.
    fn calibration(&mut self, days: std::ops::Range<i32>) -> [(f64, f64); 3] {
        let (mut draws, mut outcomes) = (Draws::new(1, 1), Vec::new());
        for day in (2 * days.start..2 * days.end).map(|half| f64::from(half) / 2.0) {
            self.learn(day);
            let forecast = self.forecast();
            for item in (0..self.items.len()).cycle().take(150_000 / days.len()) {
                let (outlook, since) = (self.outlook(item), day + draws.draw() / 2.0);
                let wrong = TOLERANCES.map(|tolerance| {
                    let budget = forecast.budget_from(outlook, time(since), tolerance).as_seconds() / 86_400.0;
                    f64::from(self.value(item, since) != self.value(item, since + budget)) / tolerance
                });
                outcomes.push((outlook.rate, wrong));
            }
        }
        outcomes.sort_by(|one, other| one.0.total_cmp(&other.0));
        std::array::from_fn(|tolerance| {
            let mean =
                |part: &[(f32, [f64; 3])]| part.iter().map(|one| one.1[tolerance]).sum::<f64>() / part.len() as f64;
            (mean(&outcomes), outcomes.chunks(outcomes.len() / 5 + 1).map(mean).fold(0.0, f64::max))
        })
    }
}

#[track_caller]
fn assert_kept(figures: [(f64, f64); 3], overall: std::ops::Range<f64>) {
    assert!(figures.iter().all(|(all, worst)| overall.contains(all) && *worst < 1.5), "{figures:.2?}");
}

/// Items whose rates differ twentyfold, and whose changes follow a weight.
fn poisson(weight: impl Fn(f64) -> f64) -> Feed {
    Feed::new(200, 60.0, |draws| {
        let rate = 0.2 * 20_f64.powf(draws.draw());
        rising(arrivals(draws, 70.0, rate, &weight))
    })
}

#[test]
fn a_feed_with_a_daily_rhythm_keeps_its_promise_and_says_so() {
    let mut feed = poisson(daytime);
    assert_kept(feed.calibration(28..42), 0.75..1.1);
    assert!((0.8..1.05).contains(&feed.wrong_over_promised.unwrap()));
}

#[test]
fn so_does_one_that_comes_in_waves() {
    assert_kept(poisson(|day| 3_f64.powf((day * 1.3).sin() + (day * 0.37).sin())).calibration(28..49), 0.7..1.1);
}

#[test]
fn a_timetable_of_one_week_or_two_is_not_slept_through() {
    for period in [7, 14] {
        let mut feed = Feed::new(200, 60.0, |draws| {
            let mut days = arrivals(draws, 100.0, 0.001, |_| 1.0);
            days.extend((3..100).step_by(period).map(|day| f64::from(day) + 0.21).filter(|_| draws.draw() < 0.75));
            rising(days)
        });
        assert_kept(feed.calibration(28..60), 0.0..1.1);
        assert!(feed.mean_budget() > 2.0, "just after a batch, the mean rate would allow only hours");
    }
}

#[test]
fn counts_that_walk_back_between_polls_are_allowed_for() {
    let mut feed = Feed::new(40, 10.0, |draws| {
        let rate = 20.0 * 8_f64.powf(draws.draw());
        arrivals(draws, 20.0, rate, daytime)
            .into_iter()
            .map(|day| (day, if draws.draw() < 0.5 { 1 } else { -1 }))
            .collect()
    });
    assert_kept(feed.calibration(14..19), 0.75..1.1);
}

#[test]
fn so_are_slots_that_open_and_are_soon_taken() {
    let mut feed = Feed::new(100, 20.0, |draws| {
        let rate = 0.3 * 20_f64.powf(draws.draw());
        let opened = arrivals(draws, 40.0, rate, daytime).into_iter();
        opened.flat_map(|day| [(day, 1), (day - (1.0 - draws.draw()).ln() / 36.0, -1)]).collect()
    });
    assert_kept(feed.calibration(21..31), 0.4..1.1);
}

#[test]
fn a_frozen_source_lengthens_no_budget_and_nor_does_its_thaw() {
    let mut feed = poisson(|day| f64::from(!(28.0..40.0).contains(&day)));
    feed.learn(28.0);
    let before = feed.mean_budget();
    for quarter in 1..=4 * 16 {
        feed.learn(28.0 + f64::from(quarter) / 4.0);
        // After the thaw there is new evidence, and so noise.
        let most = if feed.day <= 40.0 { 1.03 } else { 1.25 };
        assert!(feed.mean_budget() < most * before, "day {}: {} after {before}", feed.day, feed.mean_budget());
    }
}

#[test]
fn a_rush_is_followed_within_hours_and_shows_in_the_check() {
    let mut feed = poisson(|day| if day > 35.0 { 5.0 } else { 1.0 });
    (28..=35).for_each(|day| feed.learn(day.into()));
    let (budget, check) = (feed.mean_budget(), feed.wrong_over_promised.unwrap());
    feed.learn(35.25);
    assert!(feed.mean_budget() < budget / 3.0 && feed.wrong_over_promised.unwrap() > 1.1 * check);
}

#[test]
fn an_item_that_wakes_is_followed_within_a_day() {
    let mut feed = poisson(|_| 0.1);
    feed.truth[0] =
        (0..30).map(|change| (if change == 0 { -1.0 } else { 40.0 + f64::from(change) / 8.0 }, change + 1)).collect();
    (28..=41).for_each(|day| feed.learn(day.into()));
    assert!(feed.budget(0) < 3.0 * 0.03 / 8.0, "{}", feed.budget(0));
}

#[test]
fn many_small_runs_agree_with_one_and_leave_quiet_items_alone() {
    let (mut once, mut often) = (poisson(|_| 0.2), poisson(|_| 0.2));
    once.learn(28.0);
    (1..=27 * 4).for_each(|quarter| often.learn(f64::from(quarter) / 4.0));
    often.writes = 0;
    (1..=24).for_each(|hour| often.learn(27.0 + f64::from(hour) / 24.0));
    assert!((0.85..1.15).contains(&(often.mean_budget() / once.mean_budget())));
    assert!(often.writes < 24 * 200 / 5, "{}", often.writes);
}

/// Items of one rate, of which a share is frozen from the 20th day until the 50th; and the numbers of those.
fn partly_frozen(daily: f64, share: f64) -> (Feed, Vec<usize>) {
    let feed = Feed::new(200, 30.0, |draws| {
        let is_frozen = draws.draw() < share;
        let days = arrivals(draws, 60.0, daily, daytime).into_iter();
        rising(days.filter(|day| !is_frozen || !(20.0..50.0).contains(day)).collect())
    });
    let frozen = (0..200).filter(|&item| feed.value(item, 20.0) == feed.value(item, 50.0)).collect();
    (feed, frozen)
}

#[test]
fn items_that_freeze_while_others_go_on_are_not_learnt_as_calm() {
    for (daily, share) in [(0.5, 0.8), (2.0, 0.5), (2.0, 0.9), (10.0, 0.9), (0.5, 0.2), (2.0, 0.3), (10.0, 0.05)] {
        let (mut followed, frozen) = partly_frozen(daily, share);
        let budgets = |feed: &Feed| frozen.iter().map(|&item| feed.budget(item)).sum::<f64>();
        followed.learn(20.0);
        let before = budgets(&followed);
        for half in 41..=2 * 55 {
            followed.learn(f64::from(half) / 2.0);
            // It takes a few changes of each item to tell a freeze from a lull.
            let most = if f64::from(half - 40) / 2.0 * daily < 8.0 { 2.5 } else { 2.0 };
            let longer = budgets(&followed) / before;
            assert!(half % 2 == 1 || longer < most, "{daily} a day, {share} frozen, day {}: {longer}", half / 2);
        }
        let (mut at_once, _) = partly_frozen(daily, share);
        at_once.learn(32.0);
        let most = if share < 0.4 && 12.0 * daily < 8.0 { 2.0 } else { 1.2 };
        assert!(budgets(&at_once) < most * before, "{daily} a day, {share} frozen");
    }
}

#[test]
fn an_item_that_slows_down_for_good_is_believed_in_the_end() {
    let mut feed = poisson(|_| 1.0);
    let days = (0..200).map(|change| f64::from(change) / 10.0).chain((2..7).map(|change| f64::from(change) * 10.0));
    feed.truth[0] = days.zip(1..).collect();
    feed.learn(20.0);
    let before = feed.budget(0);
    (21..=29).for_each(|day| feed.learn(day.into()));
    assert!(feed.budget(0) < 1.3 * before, "{} after {before}", feed.budget(0));
    (30..=61).for_each(|day| feed.learn(day.into()));
    assert!(feed.budget(0) > 2.0 * before, "{} after {before}", feed.budget(0));
}

/// Nine items in ten are reset late on each of these days. The rest change by day, when they like.
fn regulated(resets: &[i32]) -> Feed {
    Feed::new(200, 60.0, |draws| match draws.draw() < 0.9 {
        true => rising(resets.iter().map(|&day| f64::from(day) + 0.93).filter(|_| draws.draw() < 0.9).collect()),
        false => rising(arrivals(draws, 100.0, 0.4, daytime)),
    })
}

#[test]
fn a_batch_that_is_late_or_a_week_early_is_not_slept_through() {
    for resets in [&[0, 14, 28, 42, 56, 70][..], &[0, 14, 28, 43, 56, 70], &[0, 14, 28, 35, 42, 49, 56, 63]] {
        let mut feed = regulated(resets);
        (1..28).for_each(|day| feed.learn(day.into()));
        assert_kept(feed.calibration(28..60), 0.0..1.1);
    }
}

#[test]
fn a_value_that_seldom_lasts_has_a_shorter_budget() {
    let mut feed = Feed::new(200, 30.0, |draws| {
        let (mut day, mut steps) = (0.0, Vec::new());
        for (step, mean_days) in [(1, 2.0), (1, 0.3), (-2, 2.0)].into_iter().cycle().take(90) {
            day -= mean_days * (1.0 - draws.draw()).ln();
            steps.push((day, step));
        }
        steps
    });
    (20..=28).for_each(|day| feed.learn(day.into()));
    let mean_budget = |value: u32| {
        let items: Vec<usize> = (0..200).filter(|&item| feed.value(item, 28.0) == (1 << 20) + value).collect();
        items.iter().map(|&item| feed.budget(item)).sum::<f64>() / items.len() as f64
    };
    assert!(
        mean_budget(1) < 1.3 * 0.03 * 0.3 && mean_budget(2) > 3.0 * mean_budget(1),
        "{:?}",
        [1, 2].map(mean_budget)
    );
}
