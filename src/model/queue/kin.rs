//! Finds the items that change together, from when each last changed.
//!
//! Two items are joined if their changes coincide more than chance allows, given their rates and how busy the feed
//! then was. Among many pairs some will by luck, so the further apart two keys sort, the more evidence it takes.

use std::collections::HashMap;

use super::group::LARGEST_GROUP;
use super::item::QueueItem;
use super::rules::Rules;
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::learner::key_hash;
use crate::model::rate::learner::record::{DatedChange, LAST_CHANGES};
use crate::model::time::{Span, Timestamp};

/// Items are compared within blocks of this many, in the order of their keys.
pub const BLOCK: usize = 4_096;
/// Each is compared with this many keys on either side, whenever they changed.
const NEIGHBOURS: usize = 12;
/// And with any that it met twice in a gap this short; unless more than [`CROWD`] others changed in that hour too.
const SHARP: Span = Span::seconds(2 * 3_600);
const CROWD: usize = 256;
/// The log-odds that two keys with one stem are kin.
const SAME_STEM: f64 = 2.0;
/// For other keys the odds against are this many times their distance, to this power.
const STRANGERS: f64 = 20.0;
const DISTANCE_POWER: f64 = 1.5;
/// The share of a leader's changes that its kin are taken to share.
const COUPLING: f64 = 0.7;

/// What is known of an item beyond its row in the queue.
pub struct Traits {
    /// From [`stem`].
    pub stem: Option<u64>,
    pub changes: Vec<DatedChange>,
}

/// An item, as far as it matters here.
struct Member<'a> {
    stem: Option<u64>,
    /// Changes for each second of exposure.
    rate: f64,
    clock: &'a Clock,
    changes: &'a [DatedChange],
    polled_at: Timestamp,
    /// The place of its present leader, if following that pays.
    leader: Option<usize>,
}

/// A hash of a key's first part, if it has several: the `shop` of `shop:diesel`. Keys that share one with a few
/// others are taken to be kin unless their changes say not.
pub fn stem(key: &str) -> Option<u64> {
    key.rsplit_once([':', '/', '|', ',', ';', '#']).map(|(stem, _)| key_hash(stem) as u64)
}

/// Gives each item the place of the first of its group, which is its own if it is alone. `rules` gives an item's, by its place.
pub fn groups<'r>(items: &[QueueItem<'_>], traits: &[Traits], rules: impl Fn(usize) -> &'r Rules) -> Vec<usize> {
    let places: HashMap<i64, usize> = items.iter().map(|item| item.id).zip(0..).collect();
    let members = items.iter().zip(traits).enumerate().map(|(place, (item, traits))| Member {
        stem: traits.stem,
        rate: item.outlook(rules(place)).rate.into(),
        clock: &rules(place).forecast.likeliest,
        changes: &traits.changes,
        polled_at: item.polled_at.unwrap_or(Timestamp::NEG_INFINITY),
        leader: item.coupling().and(item.leader).and_then(|leader| places.get(&leader).copied()),
    });
    join(&members.collect::<Vec<_>>())
}

fn join(members: &[Member<'_>]) -> Vec<usize> {
    let mut first: Vec<Option<usize>> = vec![None; members.len()];
    let mut sizes = vec![1; members.len()];
    for (place, member) in members.iter().enumerate() {
        if let Some(leader) = member.leader.filter(|&leader| members[leader].leader.is_none()) {
            (first[place], first[leader]) = (Some(leader), Some(leader));
            sizes[leader] += 1;
        }
    }
    let hours = |place: usize| {
        let sharp = members[place].changes.iter().filter(|change| change.until() - change.since() <= SHARP);
        sharp.map(|change| change.until().0.div_euclid(Span::HOUR.0))
    };
    let mut by_hour: HashMap<i64, Vec<usize>> = HashMap::new();
    (0..members.len()).for_each(|place| hours(place).for_each(|hour| by_hour.entry(hour).or_default().push(place)));

    let mut namesakes: HashMap<u64, usize> = HashMap::new();
    members.iter().filter_map(|member| member.stem).for_each(|stem| *namesakes.entry(stem).or_default() += 1);

    // The busiest go first, since they make the best leaders.
    let mut order: Vec<usize> = (0..members.len()).filter(|&place| first[place].is_none()).collect();
    order.sort_by(|&one, &other| members[other].rate.total_cmp(&members[one].rate));
    let (mut met, mut candidates) = (vec![usize::MAX; members.len()], Vec::new());
    for place in order {
        candidates.clear();
        candidates.extend(place.saturating_sub(NEIGHBOURS)..members.len().min(place + NEIGHBOURS + 1));
        for &other in hours(place).map(|hour| &by_hour[&hour]).filter(|all| all.len() <= CROWD).flatten() {
            candidates.extend((std::mem::replace(&mut met[other], place) == place).then_some(other));
        }
        candidates.retain(|&other| first[other] == Some(other) && sizes[other] < LARGEST_GROUP);
        candidates.sort_unstable();
        candidates.dedup();
        let odds = |&other: &usize| {
            let stem = members[place].stem.filter(|stem| namesakes[stem] <= LARGEST_GROUP);
            let doubt = match stem.is_some() && stem == members[other].stem {
                true => -SAME_STEM,
                false => (STRANGERS * place.abs_diff(other) as f64).ln() * DISTANCE_POWER,
            };
            (evidence(&members[other], &members[place]) - doubt, other)
        };
        let best =
            candidates.iter().map(odds).filter(|best| best.0 > 0.0).max_by(|one, other| one.0.total_cmp(&other.0));
        let leader = best.map_or(place, |best| best.1);
        first[place] = Some(leader);
        sizes[leader] += usize::from(leader != place);
    }
    first.into_iter().flatten().collect()
}

/// The logarithm of how much likelier the follower's changes are if it changes with the leader, than by chance.
fn evidence(leader: &Member<'_>, follower: &Member<'_>) -> f64 {
    let known_since =
        follower.changes.first().filter(|_| follower.changes.len() == LAST_CHANGES).map(|first| first.since());
    let known = |change: &&DatedChange| Some(change.until()) > known_since && change.until() <= follower.polled_at;
    let each = |change: &DatedChange| {
        let overlaps =
            |own: &&DatedChange| own.since().max(change.since()) < own.until().min(change.until()) || *own == change;
        follower.changes.iter().find(overlaps).map_or((1.0 - COUPLING).ln(), |own| {
            let (since, until) = (own.since().min(change.since()), own.until().max(change.until()));
            // Unless the two were polled together, a change in the follower's gap before or after would have done too.
            let exposure = follower.clock.exposure(since, until) * if own == change { 1.0 } else { 2.0 };
            let chance = -(-follower.rate * exposure).exp_m1();
            (1.0 - COUPLING + COUPLING / chance.max(0.005)).ln()
        })
    };
    leader.changes.iter().filter(known).map(each).sum()
}
