//! A feed's changes in one week, as one small value. A row for each slot would take fifty times as long to read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::series::Slot;
use crate::model::error::{Error, Kind, Result};

/// The stored form. The variant is its format number.
#[derive(Serialize, Deserialize)]
enum Packed {
    /// Each slot that had a change: how far it is after the one before, and its count.
    V1 { first: i32, counts: Vec<(u16, u32)> },
}

/// `old`, with the counts of these slots set anew. They all lie in one week.
pub fn pack(old: Option<&[u8]>, changes: impl IntoIterator<Item = (Slot, f64)>) -> Result<Vec<u8>> {
    let mut slots: BTreeMap<Slot, f64> = old.map(unpack).transpose()?.into_iter().flatten().collect();
    slots.extend(changes);
    let first = slots.keys().next().copied().unwrap_or_default();
    let (mut previous, mut counts) = (first, Vec::new());
    for (slot, count) in slots {
        counts.push((u16::try_from(slot - previous).map_err(invalid)?, count as u32));
        previous = slot;
    }
    postcard::to_allocvec(&Packed::V1 { first: i32::try_from(first).map_err(invalid)?, counts }).map_err(invalid)
}

/// The slots that had a change, in order, with their counts.
pub fn unpack(bytes: &[u8]) -> Result<impl Iterator<Item = (Slot, f64)> + use<>> {
    let Packed::V1 { first, counts } = postcard::from_bytes(bytes).map_err(invalid)?;
    let mut slot = Slot::from(first);
    Ok(counts.into_iter().map(move |(step, count)| {
        slot += Slot::from(step);
        (slot, f64::from(count))
    }))
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Kind::InvalidBinary
        .error(format!("invalid week of a feed's changes: {cause}"))
        .hint("Call freshness.forget_feed() to start the feed's history afresh.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_again_replaces_only_the_slots_given() {
        let first = pack(None, [(700, 3.0), (-5, 1.0)]).unwrap();
        let second = pack(Some(&first), [(700, 4.0), (9, 1e12)]).unwrap();
        assert_eq!(Vec::from_iter(unpack(&second).unwrap()), [(-5, 1.0), (9, u32::MAX.into()), (700, 4.0)]);
        assert!(unpack(&second[..4]).is_err() && unpack(&[1]).is_err());
    }
}
