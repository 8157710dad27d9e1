//! One change to the policy. A database's policy is the shipped one with its users' edits on top.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::name_map::fold;
use super::rule::{check_budget, check_cliff};
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

const MAX_NAME_BYTES: usize = 255;

/// Sets one entry of the policy or, where the setting is `None`, drops it.
///
/// Edits are stored in their JSON form, so that form must stay readable by every later release. Times are in
/// microseconds, and names are folded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Edit {
    FieldClass {
        name: String,
        rate: Option<f64>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        fixed: bool,
    },
    Decision {
        name: String,
        risk: Option<Risk>,
    },
    Tier {
        name: String,
        multiplier: Option<f64>,
    },
    Pin {
        field_class: String,
        decision: String,
        max_age: Option<i64>,
    },
    Surge {
        field_class: String,
        since: i64,
        until: i64,
        factor: Option<f64>,
    },
}

/// What a decision can bear.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Risk {
    pub tolerance: f64,
    pub binding: bool,
    /// `None` for an infinite cliff, which JSON cannot spell.
    cliff: Option<f64>,
}

impl Risk {
    pub fn new(tolerance: f64, binding: bool, cliff: f64) -> Self {
        Self { tolerance, binding, cliff: (cliff != f64::INFINITY).then_some(cliff) }
    }

    #[inline]
    pub fn cliff(&self) -> f64 {
        self.cliff.unwrap_or(f64::INFINITY)
    }
}

/// The changes that must be expected of a value before it is wrong with this probability.
pub fn changes_for(probability: f64) -> f64 {
    -(-probability).ln_1p()
}

/// A field class's rate, from whichever of its two spellings was given.
pub fn class_rate(ten_percent_age: Option<Span>, rate: Option<f64>) -> Result<f64> {
    match (ten_percent_age, rate) {
        (None, Some(rate)) => Ok(rate),
        (Some(age), None) => {
            check_positive("ten_percent_age", if age.is_finite() { age.as_seconds() } else { f64::INFINITY })?;
            Ok(changes_for(0.1) / age.as_seconds())
        }
        _ => Err(Kind::InvalidParameter
            .error("a field class needs exactly one of ten_percent_age and rate")
            .hint("Pass the age at which 1 value in 10 has changed, or rate => changes per second.")),
    }
}

impl Edit {
    pub fn field_class(name: &str, rate: Option<f64>) -> Self {
        Self::FieldClass { name: fold(name), rate, fixed: false }
    }

    /// A field class that is judged by this rate whatever is learnt.
    pub fn fixed_class(name: &str, rate: f64) -> Self {
        Self::FieldClass { name: fold(name), rate: Some(rate), fixed: true }
    }

    pub fn decision(name: &str, risk: Option<Risk>) -> Self {
        Self::Decision { name: fold(name), risk }
    }

    pub fn tier(name: &str, multiplier: Option<f64>) -> Self {
        Self::Tier { name: fold(name), multiplier }
    }

    pub fn pin(field_class: &str, decision: &str, max_age: Option<Span>) -> Self {
        Self::Pin { field_class: fold(field_class), decision: fold(decision), max_age: max_age.map(|age| age.0) }
    }

    pub fn surge(field_class: &str, since: Timestamp, until: Timestamp, factor: Option<f64>) -> Self {
        Self::Surge { field_class: fold(field_class), since: since.0, until: until.0, factor }
    }

    /// Names the entry that this edit is about. A later edit of the same entry replaces it.
    pub fn entry(&self) -> String {
        match self {
            Self::FieldClass { name, .. } => json!(["field_class", name]),
            Self::Decision { name, .. } => json!(["decision", name]),
            Self::Tier { name, .. } => json!(["tier", name]),
            Self::Pin { field_class, decision, .. } => json!(["pin", field_class, decision]),
            Self::Surge { field_class, since, until, .. } => json!(["surge", field_class, since, until]),
        }
        .to_string()
    }

    pub fn is_drop(&self) -> bool {
        matches!(
            self,
            Self::FieldClass { rate: None, .. }
                | Self::Decision { risk: None, .. }
                | Self::Tier { multiplier: None, .. }
                | Self::Pin { max_age: None, .. }
                | Self::Surge { factor: None, .. }
        )
    }

    /// Refuses nonsense.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::FieldClass { name, rate: Some(rate), .. } => check_name(name).and(check_positive("rate", *rate)),
            Self::Decision { name, risk: Some(risk) } => {
                check_name(name).and(check_tolerance(risk.tolerance)).and(check_cliff(risk.cliff()).map(drop))
            }
            Self::Tier { name, multiplier: Some(multiplier) } => {
                check_name(name).and(check_positive("multiplier", *multiplier))
            }
            Self::Pin { max_age: Some(max_age), .. } => check_pin(Span(*max_age)),
            Self::Surge { since, until, factor: Some(_), .. } if since >= until => Err(Kind::InvalidParameter
                .error("during must not be an empty range")
                .hint("Pass a range that ends after it starts.")),
            Self::Surge { factor: Some(factor), .. } => check_positive("factor", *factor),
            _ => Ok(()),
        }
    }
}

/// Refuses a name that nobody could tell from another, or type.
fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        return Err(Kind::LimitExceeded
            .error(format!("a name of {} bytes is too long", name.len()))
            .hint(format!("Use at most {MAX_NAME_BYTES} bytes.")));
    }
    if name.is_empty() || name.trim() != name {
        return Err(Kind::InvalidParameter
            .error(format!("invalid name \"{name}\""))
            .hint("A name cannot be empty, nor start or end with white space."));
    }
    Ok(())
}

/// Refuses zero, less, infinity and NaN.
fn check_positive(name: &str, value: f64) -> Result<()> {
    if value > 0.0 && value.is_finite() {
        return Ok(());
    }
    Err(Kind::InvalidParameter
        .error(format!("{name} must be positive and finite, but is {value:?}"))
        .hint(format!("Pass a {name} above zero.")))
}

/// Refuses what is not a probability, and the two that give no usable budget.
fn check_tolerance(tolerance: f64) -> Result<()> {
    if tolerance > 0.0 && tolerance < 1.0 {
        return Ok(());
    }
    Err(Kind::InvalidParameter
        .error(format!("tolerance must be above 0 and below 1, but is {tolerance:?}"))
        .hint("The tolerance is the accepted probability of a wrong value: write 3% as 0.03."))
}

/// Refuses a pin that is negative or endless.
fn check_pin(max_age: Span) -> Result<()> {
    if check_budget("max_age", max_age)?.is_finite() {
        return Ok(());
    }
    Err(Kind::InvalidParameter.error("max_age must be finite").hint("Pass NULL to unpin the budget."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_frozen() {
        let forms = [
            (Edit::field_class("Price", Some(0.25)), r#"{"field_class":{"name":"price","rate":0.25}}"#),
            (Edit::tier("cold", None), r#"{"tier":{"name":"cold","multiplier":null}}"#),
            (
                Edit::decision("map", Some(Risk::new(0.5, false, f64::INFINITY))),
                r#"{"decision":{"name":"map","risk":{"tolerance":0.5,"binding":false,"cliff":null}}}"#,
            ),
            (
                Edit::pin("a", "b", Some(Span::SECOND)),
                r#"{"pin":{"field_class":"a","decision":"b","max_age":1000000}}"#,
            ),
            (
                Edit::surge("a", Timestamp(5), Timestamp::INFINITY, Some(2.0)),
                r#"{"surge":{"field_class":"a","since":5,"until":9223372036854775807,"factor":2.0}}"#,
            ),
        ];
        for (edit, stored) in forms {
            assert_eq!(serde_json::to_string(&edit).unwrap(), stored);
            assert_eq!(serde_json::from_str::<Edit>(stored).unwrap(), edit);
        }
    }
}
