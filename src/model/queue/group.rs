//! Items that tend to change together, such as one shop's prices.
//!
//! One of them, the leader, is polled on behalf of all. When it changes, the others are prompted: they fall due at
//! once. Each follower learns how often that pays, and is left to its own schedule if it seldom does.

use super::item::QueueItem;
use super::rules::Rules;
use crate::model::time::Timestamp;

/// Larger groups are cut into parts, which bounds the work that one answer can cause.
pub const LARGEST_GROUP: usize = 32;
/// A follower is prompted while more than this share of prompts find a change.
pub(super) const LEAST_COUPLING: f64 = 0.3;
/// The share that is guessed at first, for a follower that changes as often as its leader.
const FIRST_COUPLING: f64 = 0.8;
/// A leader keeps its place until another item changes this many times as often.
const INCUMBENCY: f64 = 1.3;
/// While so few changes are expected, a value that has changed has mostly done so once.
const ONE_CHANGE: f64 = 0.5;

/// Gives each group its leader. Items with the same number are a group.
pub fn organise_all(items: &mut [QueueItem<'_>], groups: &[usize]) {
    let mut members: Vec<(usize, &mut QueueItem<'_>)> = groups.iter().copied().zip(items).collect();
    members.sort_by_key(|(group, item)| (*group, item.id));
    let (groups, mut items): (Vec<usize>, Vec<&mut QueueItem<'_>>) = members.into_iter().unzip();
    let mut rest = items.as_mut_slice();
    for group in groups.chunk_by(usize::eq) {
        organise(rest.split_off_mut(..group.len()).unwrap_or_default());
    }
}

/// Makes the item that changes most the leader of a group.
fn organise(group: &mut [&mut QueueItem<'_>]) {
    let rate = |item: &QueueItem<'_>| item.rate.unwrap_or(0.0);
    let claim = |item: &QueueItem<'_>| match item.absent_until.is_some() || item.failures > 0 {
        true => 0.0,
        false => rate(item) * if item.followers.is_some() { INCUMBENCY } else { 1.0 },
    };
    let Some(best) = (0..group.len()).max_by(|&one, &other| claim(group[one]).total_cmp(&claim(group[other]))) else {
        return;
    };
    let (leader, leader_rate) = (group[best].id, rate(group[best]));
    let (mut followers, mut lead_weight) = (Vec::new(), 0.0);
    for item in group.iter_mut().filter(|item| item.id != leader) {
        item.affinity = Some(FIRST_COUPLING * (rate(item) / leader_rate).min(1.0));
        (item.leader, item.lead_weight, item.followers) = (Some(leader), 0.0, None);
        lead_weight += item.demand() * item.coupling().unwrap_or(0.0);
        followers.push(item.id);
    }
    let item = &mut group[best];
    (item.leader, item.affinity, item.lead_weight) = (None, None, lead_weight);
    item.followers = Some(followers).filter(|followers| !followers.is_empty());
}

impl QueueItem<'_> {
    /// When to poll it, given that its leader changed between `since` and `until`; `None` if not before it is due.
    pub fn prompt_at(&self, rules: &Rules, since: Timestamp, until: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let polled_at = self.polled_at.filter(|_| self.is_on_schedule())?;
        // If it was polled within the gap, it may have been after the change.
        let unseen = ((until - polled_at).as_seconds() / (until - since).as_seconds()).min(1.0);
        let due_at = now.max(polled_at + rules.settings.min_interval).min(self.due_at);
        let sooner = (self.due_at - due_at).as_seconds();
        let hurts = self.history.harm.harmful(ONE_CHANGE) / ONE_CHANGE;
        let gain = self.demand() * self.coupling()? * hurts * unseen * sooner.min(self.rate?.recip());
        // The poll takes the place of the one that was due, so it costs only the share of a gap that it cuts off.
        let cost = rules.price? * rules.cost * sooner / (self.due_at - polled_at).as_seconds();
        (gain > 0.0 && gain >= cost).then_some(due_at)
    }
}
