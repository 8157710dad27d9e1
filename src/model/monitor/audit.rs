//! What one audit sample shows: a fresh reading of a field class, beside the stored row.

use std::cmp::Ordering;

use super::drift::Finding;

/// How a reading compares with the stored row. An ordering is `None` where either side is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    /// Whether the values differ, or only one side has the item.
    pub differs: bool,
    /// Whether that difference makes the served value wrong for the decision.
    pub hurts: bool,
    pub epoch: Option<Ordering>,
    pub version: Option<Ordering>,
    /// The reading's version against the highest that the stream has delivered.
    pub to_high_water: Option<Ordering>,
}

impl Comparison {
    /// `None` if the copy is newer than the reading, which then says nothing about it. A lost update or a bad mapping
    /// is found whether or not it hurt this time, since the next one may.
    pub fn finding(self) -> Option<Finding> {
        let finding = match (self.epoch.unwrap_or(Ordering::Equal), self.version) {
            (Ordering::Less, _) | (Ordering::Equal, Some(Ordering::Less)) => return None,
            _ if !self.differs => Finding::Correct,
            // Versions from two epochs cannot be compared.
            (Ordering::Greater, _) => Finding::Drift,
            _ => Finding::of_wrong_value(self.version, self.to_high_water),
        };
        Some(if finding == Finding::Drift && !self.hurts { Finding::Correct } else { finding })
    }
}

/// The chance of being wrong that a sample is held to. A pinned budget can be so long that the model expects worse
/// than the decision tolerates, and that excuses nothing.
pub fn forecast(p_wrong: Option<f64>, tolerance: Option<f64>) -> Option<f64> {
    p_wrong.into_iter().chain(tolerance).reduce(f64::min)
}

/// What a table's versions are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionKind {
    Time,
    LogPosition,
    Number,
}

/// Whether a source's highest stored version can be taken for its stream's high water, unasked. Times and log
/// positions are ordered across rows; a number may be each row's own counter, and a polled table has no stream.
pub fn has_high_water(versions: VersionKind, polled: bool) -> bool {
    versions != VersionKind::Number && !polled
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering::{Equal, Greater, Less};

    use super::*;

    fn wrong(epoch: Option<Ordering>, version: Option<Ordering>, to_high_water: Option<Ordering>) -> Option<Finding> {
        Comparison { differs: true, hurts: true, epoch, version, to_high_water }.finding()
    }

    #[test]
    fn a_wrong_value_is_sorted_by_its_versions() {
        assert_eq!(wrong(None, Some(Equal), Some(Less)), Some(Finding::Transform));
        assert_eq!(wrong(Some(Equal), Some(Greater), Some(Equal)), Some(Finding::Loss));
        assert_eq!(wrong(None, None, Some(Less)), Some(Finding::Loss), "a row that never came");
        assert_eq!(wrong(None, Some(Greater), Some(Greater)), Some(Finding::Drift));
        assert_eq!(wrong(None, Some(Greater), None), Some(Finding::Drift));
    }

    #[test]
    fn the_epoch_comes_before_the_version() {
        for version in [Less, Equal, Greater] {
            assert_eq!(wrong(Some(Greater), Some(version), Some(Less)), Some(Finding::Drift));
            assert_eq!(wrong(Some(Less), Some(version), Some(Less)), None);
        }
    }

    #[test]
    fn a_harmless_change_is_correct_unless_the_pipeline_is_at_fault() {
        let harmless = |version, to_high_water| {
            Comparison { differs: true, hurts: false, epoch: None, version: Some(version), to_high_water }.finding()
        };
        assert_eq!(harmless(Greater, None), Some(Finding::Correct));
        assert_eq!(harmless(Greater, Some(Less)), Some(Finding::Loss));
        assert_eq!(harmless(Equal, None), Some(Finding::Transform));
    }

    #[test]
    fn a_reading_older_than_the_copy_is_no_sample_even_if_it_agrees() {
        assert_eq!(Comparison::default().finding(), Some(Finding::Correct));
        assert_eq!(Comparison { version: Some(Less), ..Comparison::default() }.finding(), None);
    }

    #[test]
    fn the_forecast_is_capped_at_the_tolerance() {
        assert_eq!(forecast(Some(0.4), Some(0.05)), Some(0.05));
        assert_eq!(forecast(Some(0.01), Some(0.05)), Some(0.01));
        assert_eq!(forecast(None, Some(0.05)), Some(0.05));
    }

    #[test]
    fn only_pushed_times_and_log_positions_give_a_high_water() {
        assert!(has_high_water(VersionKind::Time, false) && has_high_water(VersionKind::LogPosition, false));
        assert!(!has_high_water(VersionKind::Number, false) && !has_high_water(VersionKind::Time, true));
    }
}
