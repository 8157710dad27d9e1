//! Properties of the solver on seeded random problems, and the six formulas against a simulation.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::*;
use crate::model::error::Kind;

/// Collects the items.
fn problem(items: &[Item]) -> Problem {
    let mut problem = Problem::default();
    items.iter().for_each(|&item| problem.push(item).unwrap());
    problem
}

/// Solves with nothing to cancel it.
fn solve(items: &[Item], capacity: f64, objective: Objective) -> Plan {
    problem(items).solve(capacity, objective, &|| Ok(())).unwrap()
}

/// The capacity that the rates take.
fn spent(items: &[Item], rates: impl IntoIterator<Item = f64>) -> f64 {
    items.iter().zip(rates).map(|(item, rate)| item.cost * rate).sum()
}

/// Whether two numbers agree to a relative `tolerance`.
fn close(a: f64, b: f64, tolerance: f64) -> bool {
    a == b || (a - b).abs() <= tolerance * a.abs().min(b.abs())
}

/// The weighted sum that `objective` makes largest, by the formulas rather than by the solver's curves.
fn score(items: &[Item], plan: &Plan, objective: Objective) -> f64 {
    let term = |rate, refresh_rate| match objective {
        Objective::Age => -PollOrder::Fixed.lag(rate, refresh_rate).unwrap(),
        Objective::FreshnessPoisson => PollOrder::Poisson.freshness(rate, refresh_rate).unwrap(),
        Objective::Harmonic => -(rate / refresh_rate).ln_1p(),
        _ => PollOrder::Fixed.freshness(rate, refresh_rate).unwrap(),
    };
    items.iter().zip(&plan.refresh_rates).map(|(item, &refresh_rate)| item.weight * term(item.rate, refresh_rate)).sum()
}

/// Checks the bounds, the spend, and that no poll would gain more on another item.
fn assert_optimal(items: &[Item], capacity: f64, objective: Objective) {
    let plan = solve(items, capacity, objective);
    let (mut best_bid, mut worst_held) = (0.0f64, f64::INFINITY);
    for (item, &rate) in items.iter().zip(&plan.refresh_rates) {
        assert!((item.min_rate..=item.max_rate).contains(&rate), "{objective:?}: {item:?} got {rate}");
        if item.rate == 0.0 || item.weight == 0.0 {
            assert_eq!(rate, item.min_rate);
            continue;
        }
        let polls = if objective == Objective::Uniform { rate } else { rate / item.rate };
        let bid = objective.gain(polls) / objective.markup(item.rate, item.weight, item.cost);
        best_bid = if rate < item.max_rate { best_bid.max(bid) } else { best_bid };
        worst_held = if rate > item.min_rate { worst_held.min(bid) } else { worst_held };
    }
    assert!(best_bid <= worst_held * (1.0 + 1e-10), "{objective:?}: {best_bid} against {worst_held}");
    let spent = spent(items, plan.refresh_rates.iter().copied());
    assert!(spent <= capacity * (1.0 + 1e-11), "{objective:?} spent {spent} of {capacity}");
    assert!(best_bid == 0.0 || close(spent, capacity, 1e-11), "{objective:?} spent only {spent} of {capacity}");
    assert_eq!(plan.shadow_price.is_none(), objective.is_baseline());
    assert!(plan.shadow_price.is_none_or(|price| close(price, best_bid, 1e-9)), "{objective:?}: {plan:?}, {best_bid}");
}

/// A number whose logarithm is uniform, or now and then a round one, so that items tie.
fn magnitude(from: f64, to: f64) -> impl Strategy<Value = f64> {
    (from..to, 0..4).prop_map(|(power, kind)| 10f64.powf(if kind == 0 { power.trunc() } else { power }))
}

/// Items with every argument in play, their sizes within `decades` of 1, and a capacity that covers their floors.
fn bounded_problem(decades: f64) -> impl Strategy<Value = (Vec<Item>, f64)> {
    let size = move || magnitude(-decades, decades);
    let or = move |usual: f64, odds: u32| prop_oneof![odds => Just(usual), 4 => size()];
    let weight = magnitude(-decades / 2.0, decades / 2.0);
    let item = (or(0.0, 1), prop_oneof![1 => Just(0.0), 9 => weight], or(0.0, 8), or(f64::INFINITY, 8), or(1.0, 4))
        .prop_map(|(rate, weight, min_rate, room, cost)| {
            let min_rate = min_rate / cost / 100.0;
            Item { rate, weight, min_rate, max_rate: min_rate + room, cost }
        });
    (prop::collection::vec(item, 1..30), size()).prop_map(|(items, spare)| {
        let floors = spent(&items, items.iter().map(|item| item.min_rate));
        (items, floors * 1.001 + spare)
    })
}

/// Rates from 1e-12 to 1e6 with nothing else set, and from a millionth to a million times their sum to spend.
fn plain_problem() -> impl Strategy<Value = (Vec<Item>, f64)> {
    (prop::collection::vec(magnitude(-12.0, 6.0), 1..30), magnitude(-6.0, 6.0)).prop_map(|(rates, share)| {
        (rates.iter().map(|&rate| Item::new(rate)).collect(), rates.iter().sum::<f64>() * share)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn plans_meet_the_optimality_conditions(
        (items, capacity) in prop_oneof![plain_problem(), bounded_problem(1.0), bounded_problem(4.0), bounded_problem(29.0)]
    ) {
        for (_, objective) in Objective::NAMES {
            assert_optimal(&items, capacity, objective);
        }
    }

    #[test]
    fn the_optimum_beats_uniform_which_beats_proportional((items, capacity) in plain_problem()) {
        for (name, objective) in &Objective::NAMES[..4] {
            let [best, uniform, proportional] = [*objective, Objective::Uniform, Objective::Proportional]
                .map(|rule| score(&items, &solve(&items, capacity, rule), *objective));
            prop_assert!(best >= uniform - 1e-12 * uniform.abs(), "{name}: {best} < {uniform}");
            prop_assert!(uniform >= proportional - 1e-12 * uniform.abs(), "{name}: {uniform} < {proportional}");
        }
    }

    #[test]
    fn units_and_order_do_not_matter((items, capacity) in bounded_problem(2.0), unit in magnitude(-9.0, 9.0)) {
        let scale = |item: &Item| Item {
            rate: item.rate * unit, min_rate: item.min_rate * unit, max_rate: item.max_rate * unit, ..*item
        };
        let other: Vec<Item> = items.iter().rev().map(scale).collect();
        for (name, objective) in Objective::NAMES {
            let (plan, scaled) = (solve(&items, capacity, objective), solve(&other, capacity * unit, objective));
            for (a, b) in plan.refresh_rates.iter().zip(scaled.refresh_rates.iter().rev()) {
                prop_assert!(close(a * unit, *b, 1e-7), "{name}: {} against {b}", a * unit);
            }
        }
    }

    #[test]
    fn equal_items_get_equal_rates((items, capacity) in bounded_problem(3.0)) {
        let twice = [&items[..], &items[..]].concat();
        for (_, objective) in Objective::NAMES {
            let rates = solve(&twice, 2.0 * capacity, objective).refresh_rates;
            prop_assert_eq!(&rates[..items.len()], &rates[items.len()..]);
        }
    }

    #[test]
    fn the_shadow_price_is_the_gain_from_more_capacity(
        rates in prop::collection::vec(magnitude(-1.0, 1.0), 1..10), capacity in magnitude(-1.0, 2.0)
    ) {
        let items: Vec<Item> = rates.iter().map(|&rate| Item { weight: 3.0 + rate, ..Item::new(rate) }).collect();
        for &(name, objective) in &Objective::NAMES[..4] {
            let at = |capacity| score(&items, &solve(&items, capacity, objective), objective);
            let gain = (at(capacity * (1.0 + 1e-5)) - at(capacity * (1.0 - 1e-5))) / (2e-5 * capacity);
            let price = solve(&items, capacity, objective).shadow_price.unwrap();
            prop_assert!(close(price, gain, 1e-4), "{name}: {price} against {gain}");
        }
    }

    #[test]
    fn the_required_capacity_reaches_its_target(
        (items, _) in prop_oneof![plain_problem(), bounded_problem(2.0), bounded_problem(9.0)], odds in magnitude(-7.0, 7.0)
    ) {
        let items: Vec<Item> = items.iter().map(|item| Item { weight: item.weight, ..Item::new(item.rate) }).collect();
        let mut sizing = Sizing::default();
        items.iter().for_each(|item| sizing.push(item.rate, item.weight).unwrap());
        let target = odds / (1.0 + odds);
        let capacity = sizing.required_capacity(target, &|| Ok(())).unwrap();
        let total: f64 = items.iter().map(|item| item.weight).sum();
        let fresh = score(&items, &solve(&items, capacity, Objective::Freshness), Objective::Freshness);
        if capacity == 0.0 {
            prop_assert!(fresh >= target * total * (1.0 - 1e-12));
        } else {
            prop_assert!(close(fresh, target * total, 1e-9), "{fresh} against {}", target * total);
            prop_assert!(close(total - fresh, (1.0 - target) * total, 1e-7));
        }
    }
}

#[test]
fn saturated_items_share_as_they_would_in_exact_arithmetic() {
    let fast = Item::new(1000.0);
    let rates = |items: &[Item], capacity| solve(items, capacity, Objective::Freshness).refresh_rates;
    assert_eq!(rates(&[fast; 3], 3.0), [1.0; 3]);
    assert_eq!(rates(&[fast, Item::new(1000.000001)], 3.0), [3.0, 0.0]);
    assert_eq!(rates(&[Item { min_rate: 0.9, ..fast }, fast, Item { max_rate: 0.5, ..fast }], 2.5), [1.0, 1.0, 0.5]);
    // Weights in proportion to rates tie the items, though rounding makes their markups differ.
    let tied = [700.0, 1100.0, 1200.0].map(|rate| Item { weight: rate * 0.013, ..Item::new(rate) });
    assert!(rates(&tied, 3.0).iter().zip([0.7, 1.1, 1.2]).all(|(&rate, share)| close(rate, share, 1e-14)));
}

#[test]
fn an_item_that_just_reaches_its_ceiling_does_not_set_the_price() {
    for tenths in 1..200 {
        let ceiling = f64::from(tenths) / 10.0;
        let items = [Item { max_rate: ceiling, ..Item::new(0.7) }, Item::new(1e5)];
        assert!(close(solve(&items, ceiling, Objective::Freshness).shadow_price.unwrap(), 1e-5, 1e-12));
        let items = [items[0], Item { min_rate: 1.0, ..items[1] }];
        assert_optimal(&items, ceiling + 1.0, Objective::Freshness);
    }
}

/// A seeded stream of numbers in (0, 1].
fn random() -> impl FnMut() -> f64 {
    let mut rng = TestRng::from_seed(RngAlgorithm::XorShift, b"allocation tests");
    move || ((rng.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64
}

#[test]
fn large_problems_are_optimal_whenever_their_columns_start_to_vary() {
    let mut random = random();
    for varies_from in [0, 255, 256, 257, 140_000] {
        let items: Vec<Item> = (0..150_001)
            .map(|index| match Item::new((8.0 * random() - 4.0).exp()) {
                item if index < varies_from => item,
                item => {
                    Item { weight: random(), min_rate: 0.01 * random(), max_rate: 2.0, cost: 1.0 + random(), ..item }
                }
            })
            .collect();
        Objective::NAMES.iter().for_each(|&(_, objective)| assert_optimal(&items, 50_000.0, objective));
    }
}

#[test]
fn an_interrupt_stops_the_solver_at_any_point() {
    let items = [Item::new(1000.0); 3];
    let calls = Cell::new(0);
    let allow = |limit: u32| {
        calls.set(0);
        problem(&items).solve(3.0, Objective::Freshness, &|| {
            calls.set(calls.get() + 1);
            if calls.get() > limit { Err(Kind::Unsupported.error("stop")) } else { Ok(()) }
        })
    };
    allow(u32::MAX).unwrap();
    assert!(calls.get() > 3);
    (0..calls.get()).for_each(|limit| assert_eq!(allow(limit).unwrap_err().to_string(), "stop"));
}

#[test]
fn a_simulation_confirms_the_six_formulas() {
    let mut random = random();
    for policy in [PollOrder::Fixed, PollOrder::Random, PollOrder::Poisson] {
        for (rate, refresh_rate) in [(0.6, 2.0), (1.0, 1.0), (2.0, 0.5)] {
            let (mut last_poll, mut change, mut stale, mut lag) = (0.0, 0.0, 0.0, 0.0);
            for round in 1..400_000 {
                let poll = match policy {
                    PollOrder::Fixed => f64::from(round) / refresh_rate,
                    PollOrder::Random => (f64::from(round) + random()) / refresh_rate,
                    PollOrder::Poisson => last_poll - random().ln() / refresh_rate,
                };
                while change <= last_poll {
                    change -= random().ln() / rate;
                }
                let wrong_for = f64::max(poll - change, 0.0);
                stale += wrong_for;
                lag += wrong_for * wrong_for / 2.0;
                last_poll = poll;
            }
            assert!(close(1.0 - stale / last_poll, policy.freshness(rate, refresh_rate).unwrap(), 0.005), "{policy:?}");
            assert!(close(lag / last_poll, policy.lag(rate, refresh_rate).unwrap(), 0.02), "{policy:?}");
        }
    }
}

#[test]
fn an_item_that_changes_too_fast_gets_nothing() -> crate::model::error::Result<()> {
    let mut problem = Problem::with_room_for(2)?;
    problem.push(Item::new(9.0))?;
    problem.push(Item { weight: 2.0, ..Item::new(1.0) })?;
    assert_eq!(problem.solve(1.0, Objective::Freshness, &|| Ok(()))?.refresh_rates, [0.0, 1.0]);
    Ok(())
}
