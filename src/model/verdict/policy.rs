//! The policy: field classes, decisions and tiers, and the pins and surges on them.

use std::collections::BTreeMap;

use super::edit::{Edit, Risk, changes_for};
use super::name_map::NameMap;
use super::rule::DEFAULT_CLIFF;
use super::surge::{Surge, Surges};
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// The tier of an item that was given none.
pub const DEFAULT_TIER: &str = "warm";

/// Bounds the work of reading the policy again, and of walking a class's surges.
const MAX_EDITS: usize = 10_000;

const UNLISTED_RATE: f64 = f64::MAX;

/// The policy of a database that nobody has edited.
fn shipped() -> impl Iterator<Item = Edit> {
    let classes =
        [("price", 6 * 3_600), ("availability", 20 * 60), ("lead_time", 86_400), ("descriptive", 30 * 86_400)];
    let decisions =
        [("listing", 0.1, false), ("quote", 0.03, true), ("reservation", 0.01, true), ("fleet", 0.005, true)];
    let tiers = [("hot", 0.25), (DEFAULT_TIER, 1.0), ("cold", 4.0)];

    let classes = classes.map(|(name, seconds)| Edit::field_class(name, Some(changes_for(0.1) / f64::from(seconds))));
    let decisions = decisions
        .map(|(name, tolerance, binding)| Edit::decision(name, Some(Risk::new(tolerance, binding, DEFAULT_CLIFF))));
    let tiers = tiers.map(|(name, multiplier)| Edit::tier(name, Some(multiplier)));
    classes.into_iter().chain(decisions).chain(tiers)
}

/// Whether an edit must be kept. A drop need not be, unless it hides a shipped entry.
pub fn must_keep(edit: &Edit) -> bool {
    !edit.is_drop() || shipped().any(|default| default.entry() == edit.entry())
}

#[derive(Debug)]
pub struct FieldClass {
    /// Changes per second.
    pub rate: f64,
    /// Its reciprocal, which saves each row a division.
    pub mean_gap: f64,
    /// Whether a learnt rate takes its place.
    pub learn: bool,
    pub surges: Surges,
    pub shipped: bool,
    /// By the decision's `id`, in its order.
    pins: Vec<(usize, Span)>,
}

impl FieldClass {
    fn new(rate: f64, learn: bool, shipped: bool) -> Self {
        Self { rate, mean_gap: 1.0 / rate, learn, surges: Surges::default(), shipped, pins: Vec::new() }
    }

    #[inline]
    pub fn pin(&self, decision: &Decision) -> Option<Span> {
        self.pins.binary_search_by_key(&decision.id, |&(id, _)| id).ok().map(|index| self.pins[index].1)
    }

    /// False for a class that only learning knows.
    pub fn is_listed(&self) -> bool {
        self.rate != UNLISTED_RATE
    }

    /// The age at which 1 value in 10 has changed.
    pub fn ten_percent_age(&self) -> Span {
        Span::from_seconds(changes_for(0.1) / self.rate)
    }
}

#[derive(Debug)]
pub struct Decision {
    pub risk: Risk,
    /// The tolerance as a number of expected changes.
    pub changes: f64,
    pub shipped: bool,
    id: usize,
}

#[derive(Debug)]
pub struct Tier {
    pub multiplier: f64,
    pub shipped: bool,
}

#[derive(Debug)]
pub struct Policy {
    pub field_classes: NameMap<FieldClass>,
    pub decisions: NameMap<Decision>,
    pub tiers: NameMap<Tier>,
    /// For a class that only learning knows. Where that has nothing to say, it has no budget at all.
    pub unlisted_class: FieldClass,
    edits: Vec<Edit>,
}

impl Policy {
    /// The shipped policy with these edits, which may come in any order.
    pub fn new(edits: Vec<Edit>) -> Result<Self> {
        edits.iter().try_for_each(Edit::check)?;
        let mut draft = PolicyDraft::default();
        let defaults: Vec<Edit> = shipped().collect();
        for (id, edit) in defaults.iter().chain(&edits).enumerate() {
            draft.define(edit, id, id < defaults.len());
        }
        edits.iter().for_each(|edit| draft.attach(edit));
        for class in draft.field_classes.values_mut() {
            class.pins.sort_unstable();
            class.surges.index();
        }
        Ok(Self {
            field_classes: NameMap::new("field class", draft.field_classes),
            decisions: NameMap::new("decision", draft.decisions),
            tiers: NameMap::new("tier", draft.tiers),
            unlisted_class: FieldClass::new(UNLISTED_RATE, true, false),
            edits,
        })
    }

    /// The edits to store so that `edit` takes effect: itself, and the drops that follow from it.
    /// There are none if it drops what is not there.
    pub fn plan(&self, edit: Edit) -> Result<Vec<Edit>> {
        edit.check()?;
        if let Edit::Pin { field_class, .. } | Edit::Surge { field_class, .. } = &edit {
            self.field_classes.get(field_class)?;
        }
        if let Edit::Pin { decision, .. } = &edit {
            self.decisions.get(decision)?;
        }
        if !edit.is_drop() {
            self.check_room(&edit)?;
            return Ok(vec![edit]);
        }
        if !self.holds(&edit) {
            return Ok(Vec::new());
        }
        let mut drops: Vec<Edit> = self.edits.iter().filter_map(|stored| dependent_drop(&edit, stored)).collect();
        drops.push(edit);
        Ok(drops)
    }

    /// The drops of a class's surge over exactly this range, or of all its surges.
    pub fn surge_drops(&self, field_class: &str, during: Option<(Timestamp, Timestamp)>) -> Result<Vec<Edit>> {
        let surges = self.field_classes.get(field_class)?.surges.list();
        Ok(surges
            .iter()
            .filter(|surge| during.is_none_or(|during| during == (surge.since, surge.until)))
            .map(|surge| Edit::surge(field_class, surge.since, surge.until, None))
            .collect())
    }

    /// Whether the entry that an edit is about is part of the policy.
    fn holds(&self, edit: &Edit) -> bool {
        match edit {
            Edit::FieldClass { name, .. } => self.field_classes.find(name).is_some(),
            Edit::Decision { name, .. } => self.decisions.find(name).is_some(),
            Edit::Tier { name, .. } => self.tiers.find(name).is_some(),
            Edit::Pin { field_class, decision, .. } => {
                let pair = self.field_classes.find(field_class).zip(self.decisions.find(decision));
                pair.is_some_and(|(class, decision)| class.pin(decision).is_some())
            }
            Edit::Surge { field_class, since, until, .. } => self
                .surge_drops(field_class, Some((Timestamp(*since), Timestamp(*until))))
                .is_ok_and(|drops| !drops.is_empty()),
        }
    }

    /// Refuses a new entry in a policy that is full.
    fn check_room(&self, edit: &Edit) -> Result<()> {
        if self.edits.len() < MAX_EDITS || self.holds(edit) {
            return Ok(());
        }
        Err(Kind::LimitExceeded
            .error(format!("the policy cannot hold more than {MAX_EDITS} edits"))
            .hint("Drop surges that are over. For a budget per item, pass its own rate instead of defining a class."))
    }
}

/// A policy while its edits are being applied.
#[derive(Default)]
struct PolicyDraft {
    field_classes: BTreeMap<String, FieldClass>,
    decisions: BTreeMap<String, Decision>,
    tiers: BTreeMap<String, Tier>,
}

impl PolicyDraft {
    /// Applies an edit of a field class, decision or tier.
    fn define(&mut self, edit: &Edit, id: usize, shipped: bool) {
        match edit {
            Edit::FieldClass { name, rate, fixed } => {
                set(&mut self.field_classes, name, rate.map(|rate| FieldClass::new(rate, !fixed, shipped)));
            }
            Edit::Decision { name, risk } => {
                let decision = |risk: Risk| Decision { risk, changes: changes_for(risk.tolerance), shipped, id };
                set(&mut self.decisions, name, risk.map(decision));
            }
            Edit::Tier { name, multiplier } => {
                set(&mut self.tiers, name, multiplier.map(|multiplier| Tier { multiplier, shipped }));
            }
            Edit::Pin { .. } | Edit::Surge { .. } => {}
        }
    }

    /// Applies a pin or a surge, if what it belongs to is there.
    fn attach(&mut self, edit: &Edit) {
        match edit {
            Edit::Pin { field_class, decision, max_age: Some(max_age) } => {
                if let Some((class, decision)) =
                    self.field_classes.get_mut(field_class).zip(self.decisions.get(decision))
                {
                    class.pins.push((decision.id, Span(*max_age)));
                }
            }
            Edit::Surge { field_class, since, until, factor: Some(factor) } => {
                if let Some(class) = self.field_classes.get_mut(field_class) {
                    class.surges.add(Surge { since: Timestamp(*since), until: Timestamp(*until), factor: *factor });
                }
            }
            _ => {}
        }
    }
}

/// Sets an entry, or with `None` removes it.
fn set<T>(entries: &mut BTreeMap<String, T>, name: &str, value: Option<T>) {
    match value {
        Some(value) => entries.insert(name.to_owned(), value),
        None => entries.remove(name),
    };
}

/// The drop of `stored`, if it is a pin or a surge of what `drop` removes.
fn dependent_drop(drop: &Edit, stored: &Edit) -> Option<Edit> {
    match (drop, stored) {
        (Edit::FieldClass { name, .. }, Edit::Pin { field_class, decision, .. }) if name == field_class => {
            Some(Edit::pin(field_class, decision, None))
        }
        (Edit::Decision { name, .. }, Edit::Pin { field_class, decision, .. }) if name == decision => {
            Some(Edit::pin(field_class, decision, None))
        }
        (Edit::FieldClass { name, .. }, Edit::Surge { field_class, since, until, .. }) if name == field_class => {
            Some(Edit::surge(field_class, Timestamp(*since), Timestamp(*until), None))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_policy_takes_changes_and_drops_but_nothing_new() {
        let policy =
            Policy::new((0..MAX_EDITS).map(|n| Edit::tier(&format!("tier {n}"), Some(1.0))).collect()).unwrap();
        assert_eq!(policy.plan(Edit::tier("new", Some(1.0))).unwrap_err().kind(), Kind::LimitExceeded);
        assert_eq!(policy.plan(Edit::tier("Tier 7", Some(2.0))).unwrap().len(), 1);
        assert_eq!(policy.plan(Edit::tier("tier 7", None)).unwrap().len(), 1);
    }
}
