//! The lengths of the gaps in which polls found a change, in bounded space and independent of their order.
//!
//! A gap is rounded to a float with a 12-bit fraction. Gaps that share their leading bits share a bin, and whenever
//! there are too many bins each drops one more bit; so the bins depend only on the set of gaps. A bin keeps its count
//! and three exact power sums. They give the two-point Gauss rule, whose error falls with the fourth power of the
//! bin's width: under 0.1% of the rate even where a bin spans half an octave, which a count and a mean could not do.

use serde::{Deserialize, Serialize};

use super::likelihood::Evidence;
use crate::model::summary::{Flaw, Words, ensure};
use crate::model::time::Span;

/// 1,000 years: under 2⁵⁶ µs, so that there are fewer octaves than bins.
pub const MAX_GAP: Span = Span::seconds(365_250 * 86_400);
/// The most gaps that the packed sums can hold.
pub const MAX_COUNT: u64 = (1 << COUNT_BITS) - 1;

const FRACTION_BITS: u64 = 12;
const COUNT_BITS: u64 = 40;
const SUM_BITS: u64 = COUNT_BITS + FRACTION_BITS;
/// As many as keep a summary under 2,000 bytes.
const MAX_BINS: usize = 59;
const BIN_WORDS: usize = 4;

/// The gaps whose code starts with `key`. The sums are of their fractions, squared and cubed.
#[derive(Clone, Copy, Debug)]
struct Bin {
    key: u64,
    count: u64,
    sum: u64,
    squares: u64,
    cubes: u128,
}

/// A bin in the text form: its fields in order.
#[derive(Serialize, Deserialize)]
pub struct BinText(u64, u64, u64, u64, u128);

impl Bin {
    /// `count` gaps of one positive length.
    #[inline]
    fn of(gap: Span, count: u64) -> Self {
        let key = code(gap);
        let fraction = fraction(key);
        let squares = count * fraction * fraction;
        Self { key, count, sum: count * fraction, squares, cubes: u128::from(squares) * u128::from(fraction) }
    }

    /// From its four words.
    #[inline]
    fn unpack(&[head, squares, low, high]: &[u64; BIN_WORDS]) -> Self {
        let both = u128::from(low) | u128::from(high) << 64;
        let sum = low & ((1 << SUM_BITS) - 1);
        Self { key: head >> COUNT_BITS, count: head & MAX_COUNT, sum, squares, cubes: both >> SUM_BITS }
    }

    /// The key shares a word with the count, and the sum two with the cubes.
    #[inline]
    fn pack(self) -> [u64; BIN_WORDS] {
        let both = self.cubes << SUM_BITS | u128::from(self.sum);
        [self.key << COUNT_BITS | self.count, self.squares, both as u64, (both >> 64) as u64]
    }

    /// The gaps of both, under this key.
    #[inline]
    fn plus(self, other: Self) -> Self {
        Self {
            key: self.key,
            count: self.count + other.count,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
            cubes: self.cubes + other.cubes,
        }
    }

    /// Whether each sum lies where `count` gaps of this bin could put it.
    fn is_possible(self, dropped: u64) -> bool {
        let low = u128::from(fraction(self.key));
        let high = low + (1 << dropped) - 1;
        let count = u128::from(self.count);
        let sums = [self.sum.into(), self.squares.into(), self.cubes];
        (1..=MAX_COUNT).contains(&self.count)
            && self.key <= code(MAX_GAP)
            && self.key == truncated(self.key, dropped)
            && (1..).zip(sums).all(|(power, sum)| (count * low.pow(power)..=count * high.pow(power)).contains(&sum))
    }

    /// Adds the one or two weighted lengths that have the same first three moments as the bin's gaps.
    fn add_to(self, evidence: &mut Evidence, dropped: u64) {
        let one = (1 << FRACTION_BITS) as f64;
        let unit = (1_u64 << (self.key >> FRACTION_BITS)) as f64 / one / 1e6;
        let (count, low) = (self.count as f64, fraction(self.key) as f64);
        if dropped == 0 {
            return evidence.add_changed(count, (one + low) * unit);
        }
        let seconds = |fraction: f64| (one + fraction.clamp(low, low + f64::from(1 << dropped))) * unit;
        let mean = self.sum as f64 / count;
        let variance = self.squares as f64 / count - mean * mean;
        if variance < 0.01 {
            return evidence.add_changed(count, seconds(mean));
        }
        let lean = (self.cubes as f64 / count - mean * (3.0 * variance + mean * mean)) / (2.0 * variance);
        let reach = (lean * lean + variance).sqrt();
        let lower_share = (reach + lean) / (2.0 * reach);
        evidence.add_changed(count * lower_share, seconds(mean + lean - reach));
        evidence.add_changed(count * (1.0 - lower_share), seconds(mean + lean + reach));
    }
}

/// A positive gap's octave and rounded fraction.
#[inline]
fn code(gap: Span) -> u64 {
    let spare_bits = u64::from(f64::MANTISSA_DIGITS) - 1 - FRACTION_BITS;
    ((gap.0 as f64).to_bits() - 1.0_f64.to_bits() + (1 << (spare_bits - 1))) >> spare_bits
}

/// A code's place within its octave.
#[inline]
fn fraction(code: u64) -> u64 {
    code & ((1 << FRACTION_BITS) - 1)
}

/// The key of the bin that holds a code.
#[inline]
fn truncated(code: u64, dropped: u64) -> u64 {
    code >> dropped << dropped
}

/// The histogram, which fills a summary from word `AT` on: the number of dropped bits, then the bins by key.
pub struct Gaps<const AT: usize>;

impl<const AT: usize> Gaps<AT> {
    /// The length of a summary with no bins.
    pub const EMPTY_LEN: usize = AT + 1;
    pub const MAX_LEN: usize = Self::EMPTY_LEN + MAX_BINS * BIN_WORDS;

    /// Adds `count` gaps of one positive length. The caller keeps the total within [`MAX_COUNT`].
    #[inline]
    pub fn add(words: &mut impl Words, gap: Span, count: u64) {
        Self::insert(words, Bin::of(gap, count));
    }

    /// Adds another summary's bins.
    pub fn merge(words: &mut impl Words, other: &[u64]) {
        if other[AT] > words[AT] {
            Self::coarsen(words, other[AT]);
        }
        Self::bins(other).for_each(|bin| Self::insert(words, bin));
    }

    /// The number of gaps in all bins.
    pub fn count(words: &[u64]) -> u64 {
        Self::bins(words).map(|bin| bin.count).sum()
    }

    /// The histogram as weighted gaps, with room for one more.
    pub fn evidence(words: &[u64]) -> Evidence {
        let points = Self::packed(words).len() * if words[AT] == 0 { 1 } else { 2 };
        let mut evidence = Evidence { gaps: Vec::with_capacity(points + 1), ..Evidence::default() };
        Self::bins(words).for_each(|bin| bin.add_to(&mut evidence, words[AT]));
        evidence
    }

    /// The histogram's part of the validator.
    pub fn check(words: &[u64]) -> Result<(), Flaw> {
        let length = words.len().checked_sub(Self::EMPTY_LEN);
        let whole = length.is_some_and(|length| length % BIN_WORDS == 0 && length <= MAX_BINS * BIN_WORDS);
        ensure(whole, "Its length is wrong.")?;
        ensure(Self::bins(words).is_sorted_by(|one, next| one.key < next.key), "Its bins are out of order.")?;
        Self::check_bins(words[AT], Self::bins(words))
    }

    /// The number of dropped bits, and the bins.
    pub fn to_text(words: &[u64]) -> (u64, Vec<BinText>) {
        let bins = Self::bins(words).map(|bin| BinText(bin.key, bin.count, bin.sum, bin.squares, bin.cubes));
        (words[AT], bins.collect())
    }

    /// Appends the histogram to the `AT` words before it.
    pub fn append_text(words: &mut Vec<u64>, dropped: u64, bins: &[BinText]) -> Result<(), Flaw> {
        let bins = bins.iter().map(|&BinText(key, count, sum, squares, cubes)| Bin { key, count, sum, squares, cubes });
        // Packing would hide a sum that is too large for its field.
        Self::check_bins(dropped, bins.clone())?;
        words.push(dropped);
        words.extend(bins.flat_map(Bin::pack));
        Ok(())
    }

    /// Checks each bin by itself.
    fn check_bins(dropped: u64, mut bins: impl Iterator<Item = Bin>) -> Result<(), Flaw> {
        ensure(dropped <= FRACTION_BITS && bins.all(|bin| bin.is_possible(dropped)), "No gaps could give its bins.")
    }

    /// The bins as they are stored.
    #[inline]
    fn packed(words: &[u64]) -> &[[u64; BIN_WORDS]] {
        words[Self::EMPTY_LEN..].as_chunks().0
    }

    /// The bins, by key.
    fn bins(words: &[u64]) -> impl Iterator<Item = Bin> {
        Self::packed(words).iter().map(Bin::unpack)
    }

    /// Adds a bin that is no wider than ours.
    #[inline]
    fn insert(words: &mut impl Words, mut bin: Bin) {
        loop {
            let dropped = words[AT];
            bin.key = truncated(bin.key, dropped);
            let bins = words[Self::EMPTY_LEN..].as_chunks_mut().0;
            match bins.binary_search_by_key(&bin.key, |packed: &[u64; BIN_WORDS]| packed[0] >> COUNT_BITS) {
                Ok(index) => return bins[index] = Bin::unpack(&bins[index]).plus(bin).pack(),
                Err(_) if bins.len() == MAX_BINS => Self::coarsen(words, dropped + 1),
                Err(index) => {
                    let (at, end) = (Self::EMPTY_LEN + index * BIN_WORDS, words.len());
                    words.set_len(end + BIN_WORDS);
                    words.copy_within(at..end, at + BIN_WORDS);
                    return words[at..at + BIN_WORDS].copy_from_slice(&bin.pack());
                }
            }
        }
    }

    /// Joins the bins that differ only in their keys' last `dropped` bits.
    #[cold]
    fn coarsen(words: &mut impl Words, dropped: u64) {
        let wider: Vec<Bin> = Self::bins(words).map(|bin| Bin { key: truncated(bin.key, dropped), ..bin }).collect();
        let runs = wider.chunk_by(|one, next| one.key == next.key);
        let joined: Vec<u64> =
            runs.filter_map(|run| run.iter().copied().reduce(Bin::plus)).flat_map(Bin::pack).collect();
        words[AT] = dropped;
        words.set_len(Self::EMPTY_LEN + joined.len());
        words[Self::EMPTY_LEN..].copy_from_slice(&joined);
    }
}
