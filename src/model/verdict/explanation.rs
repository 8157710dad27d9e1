//! A verdict in plain words. Nothing here decides: it words what the judge noted, and asks the rules what would change.

use super::assessment::{Assessment, words};
use super::budget::{BudgetOrigin, Case};
use super::rule::{Condition, Observation};
use super::watermark::Credit;
use crate::model::guard::dates::Dates;
use crate::model::monitor::words::percent;
use crate::model::time::Timestamp;

/// How much the judge could tell of which row it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recognition {
    #[default]
    Unguarded,
    Stored,
    /// Its key is a guarded table's, but it is an earlier or altered copy.
    Copy,
    /// It may be any row of a guarded table.
    Keyless,
    /// The current user may not read its row in the table.
    Withheld,
    /// Its table takes patches, and it lacks the column that dates each class.
    Undated,
}

/// What was learnt of a row's source and class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Learning {
    pub made_at: Timestamp,
    pub is_current: bool,
    /// Whether the item has a history of its own.
    pub has_history: bool,
}

/// One column's harm, in words, and its value in the row. There is no value if the row lacks the column.
#[derive(Clone, Debug)]
pub struct HarmNote {
    pub column: String,
    pub harm: String,
    pub value: Option<String>,
}

/// What the judge notes on its way, if it is asked to.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub recognition: Recognition,
    /// The row's own, before any watermark.
    pub dates: Dates,
    pub watermark: Option<Credit>,
    pub learning: Option<Learning>,
    pub harms: Vec<HarmNote>,
    pub down_since: Option<Timestamp>,
}

/// A verdict, and all that went into it.
pub struct Explanation<'a> {
    pub field_class: &'a str,
    pub decision: &'a str,
    pub case: &'a Case<'a>,
    pub seen: &'a Observation,
    pub upstream_down: bool,
    pub assessment: &'a Assessment,
    pub notes: &'a Notes,
    /// It is finite.
    pub at: Timestamp,
}

impl Explanation<'_> {
    /// Each fact that bears on this row, by name. The verdict is first, and what would make it `serve` is last.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { assessment, notes, seen, .. } = self;
        let source_down = |since: Timestamp| format!("down: its endpoint's breaker opened at {}", since.to_rfc3339());
        let facts = [
            ("verdict", Some(assessment.verdict.name().to_owned())),
            ("reason", Some(assessment.condition.reason().unwrap_or("fresh").to_owned())),
            ("decision", Some(self.decision())),
            ("row", self.recognition().map(String::from)),
            ("tombstone", seen.tombstoned.then(|| "the source has withdrawn this row".to_owned())),
            ("observed at", Some(notes.dates.observed_at.map_or("never".to_owned(), Timestamp::to_rfc3339))),
            ("source as of", notes.dates.source_as_of.map(Timestamp::to_rfc3339)),
            ("watermark", notes.watermark.map(|credit| self.watermark(credit))),
            ("age", Some(assessment.age.map_or("unknown".to_owned(), words))),
            ("valid until", seen.valid_until.map(Timestamp::to_rfc3339)),
            ("dispute", self.dispute().map(String::from)),
            ("source", notes.down_since.filter(|_| self.upstream_down).map(source_down)),
            ("budget", Some(words(assessment.budget))),
            ("budget from", Some(self.budget_origin())),
            ("learning", self.learning()),
            ("harm", self.harm()),
            ("surge", self.surge()),
            ("risk", assessment.p_wrong.map(|risk| format!("{} that it has gone wrong since", percent(risk)))),
            ("to serve", Some(self.remedies())),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    fn decision(&self) -> String {
        let risk = self.case.decision.risk;
        let stale = match (risk.binding, risk.cliff()) {
            (true, _) => "it is binding, so a stale value must be revalidated".to_owned(),
            (false, f64::INFINITY) => "a stale value may be shown with its age".to_owned(),
            (false, cliff) => format!("a stale value may be shown with its age, up to {cliff} budgets old"),
        };
        format!("{} accepts a risk of {}; {stale}", self.decision, percent(risk.tolerance))
    }

    fn recognition(&self) -> Option<&'static str> {
        Some(match self.notes.recognition {
            Recognition::Stored => return None,
            Recognition::Unguarded if self.seen.observed_at.is_none() => return None,
            Recognition::Unguarded => "judged by its own columns, as a row of no guarded table",
            Recognition::Copy => "not the row as its table now holds it, so no watermark counts for it",
            Recognition::Keyless => "it may be any row of a guarded table, so it is judged as the worst of them",
            Recognition::Withheld => {
                "you cannot read this row in its guarded table, so what is known of it is withheld"
            }
            Recognition::Undated => {
                "its table takes patches and it lacks class_versions, so the class's age is unknown"
            }
        })
    }

    fn watermark(&self, credit: Credit) -> String {
        let Some(vouched) = credit.vouched() else {
            return match credit {
                Credit::Suspended(alarm) => format!("does not count while the feed's {alarm} alarm is open"),
                _ => "does not count until the gap in its stream is closed".to_owned(),
            };
        };
        let held = if matches!(credit, Credit::BeforeGap(_)) { ", held back by a gap in its stream" } else { "" };
        let own = self.notes.dates.as_of();
        let effect = if self.seen.as_of() > own {
            "it vouches that the row had not changed by then"
        } else if own < Some(vouched.since) {
            "it does not cover this row, which was last seen before its period began"
        } else {
            "it adds nothing for this row"
        };
        format!("{}{held}; {effect}", vouched.until.to_rfc3339())
    }

    fn dispute(&self) -> Option<&'static str> {
        self.seen.disputed.then_some(match self.notes.recognition {
            Recognition::Keyless => "some row that this may be is disputed",
            Recognition::Withheld | Recognition::Undated => "it cannot be called sure, so it counts as disputed",
            _ => "disputed: its guard could not tell which of two writes came later",
        })
    }

    fn budget_origin(&self) -> String {
        let (class, name) = (self.case.field_class, self.field_class);
        match self.assessment.origin {
            BudgetOrigin::Pinned => format!("pinned for {name} and {} by set_budget", self.decision),
            BudgetOrigin::Given => "the rate that was given".to_owned(),
            BudgetOrigin::Learnt => match (self.notes.recognition, self.notes.learning) {
                (Recognition::Keyless, _) => "the learnt risk of the riskiest item that this may be",
                (_, Some(Learning { has_history: false, .. })) => "the learnt risk of a new item of its source",
                _ => "the learnt risk of this item",
            }
            .to_owned(),
            BudgetOrigin::Class if !class.is_listed() => format!("nothing: {name} has no rate in the policy"),
            BudgetOrigin::Class => {
                format!("the class's rate: 1 in 10 values of {name} changes in {}", words(class.ten_percent_age()))
            }
        }
    }

    fn learning(&self) -> Option<String> {
        let Some(Learning { made_at, is_current, .. }) = self.notes.learning else {
            let is_known = matches!(self.notes.recognition, Recognition::Stored | Recognition::Copy);
            return is_known.then(|| "nothing has been learnt of this source and class".to_owned());
        };
        let unused = match (self.case.field_class.learn, is_current) {
            (false, _) => ", but is not used: the class has learn => false",
            (_, false) => ", which is out of date; check that maintain runs",
            _ => "",
        };
        Some(format!("last ran at {}{unused}", made_at.to_rfc3339()))
    }

    fn harm(&self) -> Option<String> {
        let harms = &self.notes.harms;
        let rule = |HarmNote { column, harm, value }: &HarmNote| match value {
            Some(value) => format!("{harm} in {column}, which is now {value}"),
            None => format!("{harm} in {column}, which this row lacks"),
        };
        let effect = match self.case.learnt {
            Some(risk) if risk.counts_harm() => "only such changes of it count",
            _ if harms.iter().any(|harm| harm.value.is_none()) => "so any change counts",
            _ => "too little has been learnt of that, so any change counts",
        };
        (!harms.is_empty()).then(|| format!("{}; {effect}", Vec::from_iter(harms.iter().map(rule)).join("; ")))
    }

    /// Those that the value has lived through, or that shorten its budget.
    fn surge(&self) -> Option<String> {
        let since = self.seen.as_of()?.min(self.at - self.assessment.budget);
        let surges = self.case.field_class.surges.list().iter();
        let factor = surges.filter(|surge| surge.since < self.at && since < surge.until).map(|surge| surge.factor);
        factor.reduce(f64::max).map(|factor| format!("{} changes {factor} times as fast as usual", self.field_class))
    }

    /// Mends each condition in turn, and asks the rules for the next.
    fn remedies(&self) -> String {
        let terms = self.case.terms(self.at);
        let (mut seen, mut is_down, mut steps) = (*self.seen, self.upstream_down, Vec::new());
        let looked = |seen| Observation { observed_at: Some(self.at), source_as_of: None, ..seen };
        loop {
            let step = match terms.condition(&seen, is_down, self.at) {
                Condition::Fresh => break,
                Condition::Tombstoned => {
                    seen = looked(Observation::default());
                    "the source must offer the item again, at a higher version".to_owned()
                }
                Condition::UpstreamDown => {
                    is_down = false;
                    "the source must answer again, so that its breaker closes".to_owned()
                }
                Condition::Expired => {
                    seen = looked(Observation { valid_until: None, ..seen });
                    "fetch the item, and record it with a later valid_until".to_owned()
                }
                Condition::ClockSkew => {
                    seen = looked(seen);
                    "mend the clock that put its time in the future, and fetch the item".to_owned()
                }
                Condition::Disputed => {
                    let (step, fetches) = self.dispute_remedy();
                    seen = Observation { disputed: false, ..if fetches { looked(seen) } else { seen } };
                    step.to_owned()
                }
                Condition::NeverObserved | Condition::OverBudget | Condition::OverCliff => {
                    seen = looked(seen);
                    format!(
                        "fetch the item and record it, so that it is at most {} old{}",
                        words(terms.budget),
                        self.or_else()
                    )
                }
            };
            steps.push(step);
        }
        if steps.is_empty() { "nothing: it is served".to_owned() } else { steps.join("; and ") }
    }

    /// With whether it takes a fetch.
    fn dispute_remedy(&self) -> (&'static str, bool) {
        match self.notes.recognition {
            Recognition::Keyless => ("select its key too, or pass the guarded table's own row", false),
            Recognition::Undated => ("select class_versions too, or pass the guarded table's own row", false),
            Recognition::Withheld => ("judge it in the query that reads its table", false),
            _ => ("fetch the item and record it as a look, or wait for a higher version, to settle the dispute", true),
        }
    }

    /// The other ways in which a value that is too old could be within its budget.
    fn or_else(&self) -> String {
        let mut ways = String::new();
        if let Some((credit, own)) = self.notes.watermark.zip(self.notes.dates.as_of()) {
            ways += match credit {
                Credit::Full(vouched) if vouched.since <= own => ", or advance the watermark",
                Credit::Full(_) => "",
                Credit::BeforeGap(_) => ", or close the stream's gap",
                Credit::Suspended(_) => ", or clear the alarm that suspends the watermark",
            };
        }
        match (self.assessment.origin, self.assessment.p_wrong) {
            (BudgetOrigin::Pinned, Some(_)) => ways + ", or lengthen the pin",
            (_, Some(risk)) if risk < 0.5 => format!("{ways}, or accept a risk above {}", percent(risk)),
            _ => ways,
        }
    }
}
