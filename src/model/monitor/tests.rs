//! Properties of the two summaries, and stories for the alarms' rules.

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::age::Ages;
use super::breach::breach;
use super::drift::{Drift, Finding};
use super::rhythm::{FeedState, SilenceTest};
use super::rise::{Measure, RiseTest};
use super::series::{BaselinePeriods, DAY, HOUR, Series, Slot, WEEK, start};
use crate::model::confidence::Confidence;
use crate::model::summary::{Merge, decode, encode, parse, print};
use crate::model::time::Span;

type Sample = (usize, bool, Option<f64>, f64);

fn drift_of(samples: &[Sample]) -> Drift {
    let mut drift = Drift::default();
    for &(finding, in_budget, p_wrong, weight) in samples {
        drift.add_finding(Finding::ALL[finding], in_budget, p_wrong, weight).unwrap();
    }
    drift
}

fn ages_of(ages: &[Option<i64>]) -> Ages {
    let mut summary = Ages::default();
    ages.iter().for_each(|age| summary.add(age.map(Span), Some(Span::MINUTE)).unwrap());
    summary
}

fn any_sample() -> impl Strategy<Value = Sample> {
    (0..4_usize, any::<bool>(), prop::option::of(0.0..=1.0), (-11.9..14.9).prop_map(|power| 10_f64.powf(power)))
}

fn any_age() -> impl Strategy<Value = i64> {
    (0..i64::MAX, 0..64_u32).prop_map(|(age, shift)| age >> shift)
}

/// Checks that two parts roll up to the whole, and that the whole survives both of its outer forms.
fn assert_exact<S: Merge>(whole: &[u64], mut one: Vec<u64>, other: &[u64]) {
    S::merge(&mut one, other).unwrap();
    assert_eq!(one, whole);
    assert_eq!(parse::<S>(&print::<S>(whole)).unwrap(), whole);
    assert_eq!(decode::<S>(&encode::<S>(whole)).unwrap(), whole);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn drift_is_exact_in_any_grouping(samples in prop::collection::vec(any_sample(), 0..40), cut in 0..40_usize) {
        let (one, other) = samples.split_at(cut.min(samples.len()));
        assert_exact::<Drift>(&drift_of(&samples).0, drift_of(other).0, &drift_of(one).0);
    }

    #[test]
    fn ages_are_exact_in_any_grouping(
        ages in prop::collection::vec(prop::option::of(any_age()), 0..40), cut in 0..40_usize,
    ) {
        let (one, other) = ages.split_at(cut.min(ages.len()));
        assert_exact::<Ages>(&ages_of(&ages).0, ages_of(other).0, &ages_of(one).0);
    }

    #[test]
    fn percentiles_are_within_one_percent(mut ages in prop::collection::vec(any_age(), 1..200), fraction in 0.0..=1.0_f64) {
        let summary = ages_of(&ages.iter().copied().map(Some).collect::<Vec<_>>());
        ages.sort_unstable();
        let truth = ages[((fraction * ages.len() as f64).ceil() as usize).max(1) - 1];
        prop_assert!(summary.percentile(fraction).unwrap().unwrap().0.abs_diff(truth) <= truth as u64 / 127);
        prop_assert_eq!(summary.histogram().iter().map(|bar| bar.1).sum::<u64>(), ages.len() as u64);
    }

    #[test]
    fn a_damaged_summary_is_refused_or_harmless(
        ages in prop::collection::vec(prop::option::of(any_age()), 0..4),
        samples in prop::collection::vec(any_sample(), 0..4),
        at in 4..280_usize, byte in any::<u8>(),
    ) {
        let damaged = |mut bytes: Vec<u8>| {
            let at = at % bytes.len();
            bytes[at] = byte;
            bytes
        };
        if let Ok(words) = decode::<Ages>(&damaged(encode::<Ages>(&ages_of(&ages).0))) {
            let ages = Ages(words);
            prop_assert_eq!(ages.percentile(0.5).unwrap().is_some(), !ages.histogram().is_empty());
        }
        if let Ok(words) = decode::<Drift>(&damaged(encode::<Drift>(&drift_of(&samples).0))) {
            let (low, high) = Drift(words).bounds(Confidence::USUAL).unwrap_or((0.0, 1.0));
            prop_assert!(0.0 <= low && low <= high && high <= 1.0);
        }
    }
}

fn seeded() -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[8; 32])
}

#[test]
fn bounds_cover_the_truth_when_the_heavy_items_are_the_wrong_ones() {
    let mut random = seeded();
    for (heavy_risk, light_risk) in [(0.06, 0.004), (0.3, 0.01), (0.0, 0.05)] {
        let items: Vec<_> =
            (1..=300).map(|rank| (1.0 / f64::from(rank), if rank <= 50 { heavy_risk } else { light_risk })).collect();
        let truth = items.iter().map(|(weight, risk)| weight * risk).sum::<f64>()
            / items.iter().map(|(weight, _)| weight).sum::<f64>();
        let covered = (0..400).filter(|_| {
            let draw = |&(weight, risk): &(f64, f64)| (usize::from(random.random_bool(risk)), true, None, weight);
            let (low, high) = drift_of(&items.iter().map(draw).collect::<Vec<_>>()).bounds(Confidence::USUAL).unwrap();
            (low..=high).contains(&truth)
        });
        assert!(covered.count() >= 380);
    }
}

/// How many of the latest audits are in breach, given how many of 50 each found wrong against a forecast of 2%.
fn breached(newest_first: &[usize]) -> Option<usize> {
    let audit = |&wrong: &usize| {
        drift_of(&(0..50).map(|index| (usize::from(index < wrong), true, Some(0.02), 1.0)).collect::<Vec<_>>())
    };
    let audits: Vec<_> = newest_first.iter().map(audit).collect();
    breach(audits.iter().map(|audit| &audit.0[..])).unwrap().map(|breach| breach.audits)
}

#[test]
fn a_breach_starts_with_the_bad_audits_and_ends_with_the_good_ones() {
    assert_eq!(breached(&[3, 1, 0, 2, 1]), None);
    assert_eq!(breached(&[20, 15, 1, 0, 1]), Some(2));
    assert_eq!(breached(&[2; 96]), Some(96), "a doubled rate");
    assert!(breached(&[1, 6, 6, 6, 6, 40, 40, 40]).is_some(), "better, but still a breach");
    assert_eq!(breached(&[1, 0, 20, 15, 20, 1]), None);
    assert_eq!(breached(&[vec![1; 40], vec![20; 8]].concat()), None);
}

/// A series over the slots before `end`. Slot 0 is a Saturday's midnight.
fn series(end: Slot, amount: impl Fn(Slot) -> f64) -> Series {
    Series::new((0..end).map(|slot| (start(slot), amount(slot))))
}

const NEVER: [Slot; 0] = [];

fn office_hours(slot: Slot) -> f64 {
    if slot % WEEK >= 2 * DAY && (9 * HOUR..17 * HOUR).contains(&(slot % DAY)) { 125.0 } else { 0.0 }
}

/// The slots at which a feed is silent, when it is judged at each in turn.
fn silent_slots(end: Slot, changes: impl Fn(Slot) -> f64) -> Vec<Slot> {
    let (mut since, mut silent) = (None, Vec::new());
    for now in 0..end {
        let baseline =
            BaselinePeriods { known_from: 0, incidents: since.map(|since| since..now + 1).into_iter().collect() };
        let test = SilenceTest { changes: &series(now, &changes), baseline: &baseline };
        let is_silent = matches!(test.state(now, since), FeedState::Silent(_));
        since = is_silent.then(|| since.unwrap_or_else(|| test.silent_since(now)));
        silent.extend(is_silent.then_some(now));
    }
    silent
}

#[test]
fn nights_weekends_and_a_change_of_the_clocks_are_not_silence() {
    for shift in [-HOUR, HOUR] {
        let changes = |slot| office_hours(if slot > 4 * WEEK { slot + shift } else { slot });
        assert_eq!(silent_slots(5 * WEEK, changes), NEVER);
    }
}

#[test]
fn a_first_load_and_a_late_nightly_batch_are_not_silence() {
    assert_eq!(
        silent_slots(3 * WEEK, |slot| if (2 * DAY..2 * DAY + 6 * HOUR).contains(&slot) { 1e6 } else { 20.0 }),
        NEVER
    );
    assert_eq!(silent_slots(6 * WEEK, |slot| if slot % DAY == 8 + slot / DAY * 3 % 5 { 5e3 } else { 0.0 }), NEVER);
}

#[test]
fn a_trickle_is_silence_without_a_break_until_the_feed_is_back() {
    let (stall, back) = (4 * WEEK + 3 * DAY + 10 * HOUR, 6 * WEEK + 3 * DAY + 10 * HOUR);
    let trickle = |slot| if slot % DAY == 12 * HOUR { 11.0 } else { 0.0 };
    let silent =
        silent_slots(7 * WEEK, |slot| if (stall..back).contains(&slot) { trickle(slot) } else { office_hours(slot) });
    let (first, last) = (silent[0], silent[silent.len() - 1]);
    assert!((stall..stall + 2 * HOUR).contains(&first) && (back..back + HOUR).contains(&last), "{first} {last}");
    assert_eq!(silent.len() as Slot, last - first + 1);
}

#[test]
fn a_rise_is_judged_against_the_same_time_of_the_week() {
    let replay = |slot: Slot| if slot % WEEK < 2 * HOUR { 60.0 } else { 1.0 };
    let rise = |now: Slot, parts: &dyn Fn(Slot) -> f64| {
        let (parts, wholes) = (&series(now, parts), &series(now, |_| 100.0));
        let baseline = &BaselinePeriods { known_from: 0, incidents: Vec::new() };
        RiseTest { measure: Measure::Share, parts, wholes, baseline, harmless: 0.02 }.rise(now).map(|rise| rise.since)
    };
    assert_eq!(rise(3 * WEEK + 2 * HOUR, &replay), None);
    let tuesday = 3 * WEEK + 3 * DAY;
    assert_eq!(rise(tuesday + 2 * HOUR, &|slot| if slot >= tuesday { 60.0 } else { replay(slot) }), Some(tuesday));
}
