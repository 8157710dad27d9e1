//! Seeded simulations of Poisson items, and properties of their summaries.

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::hazard::{Hazard, Method};
use crate::model::confidence::Confidence;
use crate::model::summary::{Merge, Summary, parse, print};
use crate::model::time::Span;

const TRIALS: usize = 2_000;

/// The share of 95% intervals that hold `rate`, over histories of polls with these gaps and `pushed` seconds of events.
fn coverage(rate: f64, gaps: &[f64], pushed: f64) -> f64 {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut wait = || -(1.0 - random.random::<f64>()).ln() / rate;
    let mut covers = || {
        let arrivals = std::iter::repeat_with(&mut wait).scan(0.0, |time, wait| {
            *time += wait;
            (*time < pushed).then_some(())
        });
        let mut hazard = Hazard::from_events(arrivals.count() as i64, Span::from_seconds(pushed)).unwrap();
        gaps.iter().for_each(|&gap| hazard.add_poll(Span::from_seconds(gap), wait() < gap).unwrap());
        let (low, high) = hazard.bounds(Confidence::new(0.95).unwrap()).unwrap();
        (low..=high).contains(&rate)
    };
    (0..TRIALS).filter(|_| covers()).count() as f64 / TRIALS as f64
}

#[test]
fn bounds_cover_the_true_rate() {
    for polls in [1, 2, 3, 5, 9, 20, 100] {
        let even = vec![1.0; polls];
        let irregular: Vec<f64> = (0..polls).map(|poll| 0.03 * 1.9_f64.powi((poll * 7 % 11) as i32)).collect();
        let two_scales: Vec<f64> = (0..polls).map(|poll| if poll % 4 == 0 { 10.0 } else { 0.01 }).collect();
        let designs = [(&even, 0.0), (&irregular, 0.0), (&two_scales, 0.0), (&even, 2.0), (&Vec::new(), polls as f64)];
        for (design, (gaps, pushed)) in designs.into_iter().enumerate() {
            for rate in (0..16).map(|step| 0.01 * 1.5_f64.powi(step)) {
                let covered = coverage(rate, gaps, pushed);
                assert!(covered >= 0.93, "{covered} at rate {rate}, {polls} polls, design {design}");
            }
        }
    }
    let many = coverage(0.3, &[1.0; 1_000], 0.0);
    assert!((0.94..0.97).contains(&many), "with many polls the bounds should be tight, but covered {many}");
}

/// Gaps from a microsecond to a century, with zeros among them.
fn polls() -> impl Strategy<Value = Vec<(Span, bool)>> {
    prop::collection::vec(((-1.0..35.0f64).prop_map(|log| Span(log.exp() as i64)), any::<bool>()), 0..400)
}

fn summarise(polls: &[(Span, bool)]) -> Hazard {
    let mut hazard = Hazard::default();
    polls.iter().for_each(|&(gap, changed)| hazard.add_poll(gap, changed).unwrap());
    hazard
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_split_rolls_up_to_the_same_words(mut polls in polls(), size in 1..200usize) {
        let whole = summarise(&polls);
        polls.sort();
        let mut rolled_up = Hazard::default();
        for part in polls.rchunks(size) {
            Hazard::merge(&mut rolled_up.0, &summarise(part).0)?;
        }
        prop_assert_eq!(Hazard::check(&whole.0), Ok(()));
        prop_assert_eq!(&parse::<Hazard>(&print::<Hazard>(&whole.0))?, &whole.0);
        prop_assert_eq!(rolled_up, whole);
    }

    #[test]
    fn estimates_are_in_order(polls in polls()) {
        let hazard = summarise(&polls);
        prop_assume!(hazard.exposure() > 0);
        let methods = [Method::Naive, Method::Mle, Method::Smoothed];
        let [naive, mle, smoothed] = methods.map(|method| hazard.rate(method).unwrap());
        let (low, high) = hazard.bounds(Confidence::new(0.95)?).unwrap();
        prop_assert!(smoothed.is_normal() && smoothed > 0.0);
        prop_assert!(naive <= mle * 1.001 && low <= mle && mle <= high, "{naive} {low} {mle} {high}");
    }
}
