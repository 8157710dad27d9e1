//! A verdict with the facts behind it.

use super::budget::{BudgetOrigin, Case};
use super::label::Label;
use super::rule::{Condition, Observation, Verdict};
use crate::model::error::{Error, Kind, Result};
use crate::model::time::{Span, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct Assessment {
    pub verdict: Verdict,
    pub condition: Condition,
    /// `None` where it is unknown, or too great to write down.
    pub age: Option<Span>,
    pub budget: Span,
    pub origin: BudgetOrigin,
    /// An unknown age counts as a violation.
    pub budget_violated: bool,
    pub p_wrong: Option<f64>,
}

impl Assessment {
    pub fn new(case: &Case<'_>, observation: &Observation, upstream_down: bool, at: Timestamp) -> Result<Self> {
        let terms = case.terms(at);
        let condition = terms.condition(observation, upstream_down, at);
        let age = observation.age(at);
        Ok(Self {
            verdict: condition.verdict(terms.binding),
            condition,
            age: age.filter(|age| age.is_finite()),
            budget: terms.budget,
            origin: case.origin(terms.budget),
            budget_violated: !age.is_some_and(|age| terms.covers(age)),
            p_wrong: age.and(observation.as_of()).map(|as_of| case.p_wrong(as_of, at)).transpose()?,
        })
    }

    /// The error that stops a commitment on `table`, unless the verdict is `serve`.
    ///
    /// Its detail is JSON, for the application that revalidates and retries. `offer` is the offer's key, as a JSON
    /// object, if the user may read that row; if not, nothing about the row is given away.
    pub fn refusal(&self, table: &str, field_class: &str, decision: &str, offer: Option<&str>) -> Error {
        let budget = words(self.budget);
        let mut message = format!("cannot commit to this row of \"{table}\": ");
        let mut detail = format!(
            r#"{{"fieldClass": {}, "decision": {}, "budgetSeconds": {}"#,
            serde_json::Value::from(field_class),
            serde_json::Value::from(decision),
            self.budget.as_seconds()
        );
        if let Some((offer, reason)) = offer.zip(self.condition.reason()) {
            let age = self.age.map_or("unknown".to_owned(), words);
            message += &format!("{reason} (age {age}, budget {budget})");
            let seconds = serde_json::Value::from(self.age.map(Span::as_seconds));
            detail += &format!(r#", "ageSeconds": {seconds}, "reason": "{reason}", "key": {offer}"#);
        } else {
            message += &format!("not fresh (budget {budget})");
        }
        let hint = match self.condition {
            Condition::Tombstoned if offer.is_some() => "The source has withdrawn this offer. Choose another.",
            _ => {
                "Fetch the offer from its source, record it with freshness.ingest or freshness.confirm, and try again."
            }
        };
        Kind::StaleCommitment.error(message).detail(detail + "}").hint(hint)
    }
}

/// An age or a budget in words. Whole seconds would hide the difference between two short ones.
pub fn words(span: Span) -> String {
    match span {
        _ if !span.is_finite() => "for ever".to_owned(),
        _ if span < Span::seconds(10) && span.0 % Span::SECOND.0 != 0 => format!("{:.3} seconds", span.as_seconds()),
        _ => Label::duration(span).to_string(),
    }
}
