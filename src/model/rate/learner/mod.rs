//! The one learner, behind both `learn` and the queue. It works on a *bucket*: one source's items, for one field class.
//!
//! An item changes at its own rate × factors for its value and for the time since it last changed × the feed's hourly
//! weight.
//!
//! A [`run::Run`] folds new gaps into each item's [`record::Record`] and into the [`bucket::Bucket`]'s sums, both of
//! bounded size, and then publishes a [`forecast::Forecast`]. The next run scores that forecast, and corrects for it.

pub mod activity;
mod batches;
pub mod bucket;
mod check;
pub mod clock;
pub mod evidence;
pub mod fit;
pub mod fold;
pub mod forecast;
mod freeze;
pub mod harm_curve;
mod harm_hours;
mod harm_outcomes;
pub mod harm_trials;
mod minute;
mod pace;
pub mod pacer;
pub mod peak;
pub mod record;
pub mod risk;
pub mod run;
pub mod scope;
mod series;
mod silence;
#[cfg(test)]
mod simulations;
mod spell;
pub mod stored;
mod timetable;
mod values;

/// The 64-bit FNV-1a hash, of a text that may come in pieces. It is a stored format.
#[derive(Clone, Copy, Debug)]
pub struct KeyHasher(u64);

impl KeyHasher {
    #[allow(clippy::new_without_default, reason = "one name is enough")]
    pub const fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    #[inline]
    #[must_use]
    pub fn write(self, bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
    }

    #[inline]
    pub fn finish(self) -> i64 {
        self.0 as i64
    }
}

/// What an item's record is filed under, given the text of its key.
pub fn key_hash(key: &str) -> i64 {
    KeyHasher::new().write(key.as_bytes()).finish()
}

/// What a bucket is filed under.
pub fn bucket_number(source: &str, field_class: &str) -> i64 {
    KeyHasher::new().write(source.as_bytes()).write(&[0]).write(field_class.as_bytes()).finish()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_key_hash_never_changes() {
        assert_eq!(super::key_hash("foobar") as u64, 0x8594_4171_f739_67e8);
    }
}
