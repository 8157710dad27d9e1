//! Which moves of a number make a copy of it wrong for a decision.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::error::{Result, invalid, show};
use crate::model::names::choose;

/// A move of exactly the margin must count, however its product was rounded.
const ROUNDING: f64 = 1e-12;
/// Distances from 2 to the minus this power, up to 2 to twice this power, are told apart.
const OCTAVES: f64 = 24.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Any,
    Rise,
    Fall,
}

/// The default is that any change hurts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Harm {
    pub direction: Direction,
    /// If there is one, only a move between "under it" and "at or over it" hurts.
    pub threshold: Option<f64>,
    /// A move of less than this share of the value never hurts.
    pub margin: f64,
}

/// Values that are about as far from a harmful move share a level, and their risk is learnt together.
pub type Level = i16;

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Rise => "rise",
            Self::Fall => "fall",
        }
    }
}

impl Harm {
    /// From the arguments of `set_harm`.
    pub fn new(harm: &str, threshold: Option<f64>, margin: f64) -> Result<Self> {
        let directions = [Direction::Any, Direction::Rise, Direction::Fall].map(|one| (one.name(), one));
        let direction = choose("harm", harm, &directions)?;
        if let Some(threshold) = threshold.filter(|threshold| !threshold.is_finite()) {
            return Err(invalid("threshold", "a finite number", &show(threshold)));
        }
        if !(margin >= 0.0 && margin.is_finite()) {
            return Err(invalid("margin", "zero or more, and finite", &show(margin))
                .hint("Pass a share of the value: 0.02 for 2%."));
        }
        Ok(Self { direction, threshold, margin: margin.abs() })
    }

    /// Whether a copy that holds `held` is wrong, if the source has `actual`. `None` is NULL. No rule can say how bad
    /// a move to or from NULL or NaN is, so it hurts.
    pub fn hurts(self, held: Option<f64>, actual: Option<f64>) -> bool {
        let (held, actual) = match (held, actual) {
            (Some(held), Some(actual)) if !held.is_nan() && !actual.is_nan() => (held, actual),
            _ => return held.map(f64::is_nan) != actual.map(f64::is_nan),
        };
        let goes_that_way = match self.direction {
            Direction::Any => actual != held,
            Direction::Rise => actual > held,
            Direction::Fall => actual < held,
        };
        let crosses = self.threshold.is_none_or(|threshold| (held < threshold) != (actual < threshold));
        let is_slight = (actual - held).abs() < self.margin * held.abs() * (1.0 - ROUNDING);
        goes_that_way && crosses && !is_slight
    }

    /// The value's side of the threshold, or of zero, and its distance from there in half octaves.
    #[inline]
    pub fn level(self, value: f64) -> Option<Level> {
        let distance = value - self.threshold.unwrap_or(0.0);
        let steps = (2.0 * (distance.abs().log2() + OCTAVES)).clamp(0.0, 6.0 * OCTAVES) as Level;
        value.is_finite().then_some(if distance < 0.0 { -1 - steps } else { steps })
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (change, to) = match self.direction {
            Direction::Any if *self == Self::default() => return f.write_str("any change"),
            Direction::Any => ("a move", "across"),
            Direction::Rise => ("a rise", "to at least"),
            Direction::Fall => ("a fall", "below"),
        };
        f.write_str(change)?;
        if self.margin > 0.0 {
            write!(f, " of {}% or more", (100.0 * self.margin) as f32)?;
        }
        self.threshold.map_or(Ok(()), |threshold| write!(f, " {to} {}", show(threshold)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hurts(harm: &str, threshold: Option<f64>, margin: f64, held: f64, actual: f64) -> bool {
        Harm::new(harm, threshold, margin).unwrap().hurts(Some(held), Some(actual))
    }

    #[test]
    fn the_threshold_itself_is_on_the_upper_side() {
        assert!(hurts("fall", Some(4.0), 0.0, 4.0, 3.0) && !hurts("fall", Some(4.0), 0.0, 5.0, 4.0));
        assert!(hurts("rise", Some(4.0), 0.0, 3.0, 4.0) && !hurts("fall", Some(4.0), 0.0, 3.0, 4.0));
        assert!(!hurts("any", Some(4.0), 0.0, 3.0, 0.0));
    }

    #[test]
    fn a_move_of_exactly_the_margin_hurts() {
        assert!(hurts("rise", None, 0.07, 100.0, 107.0) && !hurts("rise", None, 0.07, 100.0, 106.9));
        assert!(hurts("fall", None, 0.1, -10.0, -11.0) && hurts("any", None, 0.5, 0.0, 1e-9));
    }

    #[test]
    fn a_move_to_or_from_no_number_hurts() {
        let harm = Harm::new("fall", Some(1.0), 0.0).unwrap();
        let values = [None, Some(f64::NAN), Some(7.0)];
        for (one, held) in values.into_iter().enumerate() {
            for (other, actual) in values.into_iter().enumerate() {
                assert_eq!(harm.hurts(held, actual), one != other);
            }
        }
    }

    #[test]
    fn levels_rise_with_the_value_and_never_span_the_threshold() {
        let harm = Harm::new("any", Some(4.0), 0.0).unwrap();
        let levels = [-1e300, 0.0, 3.0, 4.0 - 1e-12, 4.0, 5.0, 6.0, 7.0, 200.0, 1e300].map(|value| harm.level(value));
        assert!(levels.is_sorted_by(|one, other| one.is_some() && one < other));
        assert_eq!([f64::NAN, f64::INFINITY].map(|value| harm.level(value)), [None; 2]);
    }
}
