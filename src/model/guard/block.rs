//! How log entries are stored: many to a row, since a row and its index entries cost twice what an entry does.
//!
//! A block is a format number, a header, and then entries, all in postcard's wire format. Times are stored as
//! differences, and sources by their place in the header. An entry that changes one integer takes about 45 bytes.

use serde::{Deserialize, Serialize};

use super::counts::Sparse;
use super::entry::{Cell, Entry};
use crate::model::error::{Error, Kind, Result};
use crate::model::names::allocated;
use crate::model::time::Timestamp;

const FORMAT: u8 = 1;

/// A block ends before it has this many bytes, so that four fit a page and none is compressed.
const FULL: usize = 1_850;

/// The entries of a block were observed in one window, of about four and a half minutes.
const WINDOW_BITS: u32 = 28;

/// The last instant of the window that holds this one.
pub fn window_end(time: Timestamp) -> Timestamp {
    Timestamp(time.0 | ((1 << WINDOW_BITS) - 1))
}

/// What a block's index has of a key's token. With so few bits, each value has many blocks, and the index takes about
/// three bytes an entry. The price is that to find a key reads one 16,384th of the log besides.
pub fn short_token(token: u32) -> i16 {
    (token >> 18) as i16
}

#[derive(Default, Serialize, Deserialize)]
struct Header {
    #[serde(with = "postcard::fixint::le")]
    layout: i32,
    /// What the entries' times count from, and the time of the counts. These three count from the block's own time.
    observed: i64,
    logged: i64,
    counted: i64,
    sources: Vec<String>,
    counts: Vec<(u32, Sparse)>,
}

/// A block that is being filled.
#[derive(Default)]
pub struct Builder {
    header: Header,
    body: Vec<u8>,
    /// Each entry's token.
    pub tokens: Vec<u32>,
    last_at: Option<Timestamp>,
}

impl Builder {
    /// Whether one more entry of the usual size would fit.
    pub fn has_room(&self) -> bool {
        let entries = self.body.len() + 2 * self.tokens.len();
        entries + entries / self.tokens.len().max(1) + self.header.sources.iter().map(String::len).sum::<usize>() < FULL
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty() && self.header.counts.is_empty()
    }

    /// All of a block's entries have one layout.
    pub fn add(&mut self, guard: i64, layout: i32, mut entry: Entry) {
        if self.tokens.is_empty() {
            self.header.layout = layout;
            self.header.observed = entry.observed_at.0;
            self.header.logged = entry.logged_at.unwrap_or(entry.observed_at).0;
        }
        self.tokens.push(entry.token(guard));
        self.last_at = self.last_at.max(Some(entry.observed_at));
        for cell in entry.key.iter_mut().filter(|cell| matches!(cell, Cell::Text(text) if *text == entry.source)) {
            *cell = Cell::Source;
        }
        shift(&mut entry, self.header.observed.wrapping_neg(), self.header.logged.wrapping_neg());
        let source = self.place_of(&entry.source);
        self.body = append(std::mem::take(&mut self.body), &(source, entry));
    }

    /// Adds a source's counts. They come after the entries, and all have one time.
    pub fn count(&mut self, at: Timestamp, source: &str, counts: Sparse) {
        if self.tokens.is_empty() {
            (self.header.observed, self.header.logged) = (at.0, at.0);
        }
        let source = self.place_of(source);
        self.header.counted = at.0;
        self.header.counts.push((source, counts));
    }

    fn place_of(&mut self, source: &str) -> u32 {
        let sources = &mut self.header.sources;
        let known = sources.iter().position(|known| known == source);
        known.unwrap_or_else(|| {
            sources.push(allocated(source));
            sources.len() - 1
        }) as u32
    }

    /// The block's own time: that of its last entry, or else of its counts.
    pub fn last_at(&self) -> Timestamp {
        self.last_at.unwrap_or(Timestamp(self.header.counted))
    }

    /// The bytes of a block that is to be filed under `last_at`.
    pub fn finish(self, last_at: Timestamp) -> Vec<u8> {
        let since = |time: i64| time.wrapping_sub(last_at.0);
        let counted = if self.header.counts.is_empty() { 0 } else { since(self.header.counted) };
        let header =
            Header { observed: since(self.header.observed), logged: since(self.header.logged), counted, ..self.header };
        let mut bytes = Vec::with_capacity(self.body.len() + 64);
        bytes.push(FORMAT);
        bytes = append(bytes, &header);
        bytes.extend(&self.body);
        bytes
    }
}

fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a vector has room")
}

/// Moves an entry's times. The sums wrap, so that the infinities come back too.
fn shift(entry: &mut Entry, observed: i64, logged: i64) {
    let previous = entry.changes.iter_mut().flat_map(|change| &mut change.previous_as_of);
    for time in [&mut entry.observed_at].into_iter().chain(&mut entry.source_as_of).chain(previous) {
        time.0 = time.0.wrapping_add(observed);
    }
    entry.logged_at = entry.logged_at.map(|time| Timestamp(time.0.wrapping_add(logged)));
}

/// A stored block.
pub struct Block<'a> {
    header: Header,
    last_at: Timestamp,
    body: &'a [u8],
}

impl<'a> Block<'a> {
    pub fn read(last_at: Timestamp, bytes: &'a [u8]) -> Result<Self> {
        let Some((&FORMAT, rest)) = bytes.split_first() else { return Err(unreadable()) };
        let (header, body) = postcard::take_from_bytes(rest).map_err(|_| unreadable())?;
        Ok(Self { header, last_at, body })
    }

    pub fn layout(&self) -> i32 {
        self.header.layout
    }

    pub fn sources(&self) -> &[String] {
        &self.header.sources
    }

    fn time(&self, since: i64) -> i64 {
        self.last_at.0.wrapping_add(since)
    }

    /// Each source's counts, and their time.
    pub fn counts(&self) -> impl Iterator<Item = (Timestamp, &str, &Sparse)> {
        let at = Timestamp(self.time(self.header.counted));
        let counts = self.header.counts.iter();
        counts.filter_map(move |(source, counts)| Some((at, self.sources().get(*source as usize)?.as_str(), counts)))
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        let (mut entries, mut rest) = (Vec::new(), self.body);
        while !rest.is_empty() {
            let ((source, mut entry), after): ((u32, Entry), _) =
                postcard::take_from_bytes(rest).map_err(|_| unreadable())?;
            entry.source.clone_from(self.sources().get(source as usize).ok_or_else(unreadable)?);
            for cell in entry.key.iter_mut().filter(|cell| matches!(cell, Cell::Source)) {
                *cell = Cell::Text(entry.source.clone());
            }
            shift(&mut entry, self.time(self.header.observed), self.time(self.header.logged));
            entries.push(entry);
            rest = after;
        }
        Ok(entries)
    }
}

pub fn unreadable() -> Error {
    Kind::Unsupported
        .error("cannot read part of the change log")
        .hint("Install the release of pg_freshness that wrote it, or a later one, and restore all of its tables.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::guard::entry::Change;
    use crate::model::guard::outcome::Outcome;

    fn entry() -> impl Strategy<Value = Entry> {
        let time = || prop_oneof![Just(i64::MIN), Just(i64::MAX), any::<i64>()].prop_map(Timestamp);
        let cell = || prop_oneof![any::<i64>().prop_map(Cell::Integer), "[ab]?".prop_map(Cell::Text)];
        let times = (time(), prop::option::of(time()), prop::option::of(time()), prop::option::of(time()));
        ("[ab]?", cell(), cell(), times).prop_map(|(source, key, value, times)| {
            let (observed_at, source_as_of, logged_at, previous_as_of) = times;
            let change =
                Change { class: Some(0), outcome: Outcome::Revived, previous_as_of, old: vec![], new: vec![value] };
            let (key, version, changes) = (vec![key], Cell::Integer(1), vec![change]);
            Entry { source, key, version, observed_at, source_as_of, logged_at, look: true, is_repair: false, changes }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_block_gives_back_what_went_in(entries in prop::collection::vec(entry(), 0..6), at in any::<i64>()) {
            let mut builder = Builder::default();
            entries.iter().for_each(|entry| builder.add(1, 7, entry.clone()));
            builder.count(Timestamp(at), "b", vec![(1, 2)]);
            let last_at = builder.last_at();
            let bytes = builder.finish(last_at);
            let block = Block::read(last_at, &bytes).unwrap();
            prop_assert_eq!(block.entries().unwrap(), entries);
            prop_assert_eq!(block.counts().collect::<Vec<_>>(), [(Timestamp(at), "b", &vec![(1, 2)])]);
        }
    }
}
