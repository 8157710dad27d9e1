//! ASCII as `text`, with no conversion: every server encoding spells it alike.

use pgrx::pg_sys::{self, Datum};

use super::datum::{IntoDatum, Oid, varlena};

/// A `text` result that is already in PostgreSQL's memory.
pub struct Ascii(Datum);

impl Ascii {
    #[inline(always)]
    pub fn new(bytes: &[u8]) -> Self {
        debug_assert!(bytes.is_ascii());
        Self(varlena(bytes))
    }
}

impl IntoDatum for Ascii {
    fn type_oid() -> Oid {
        pg_sys::TEXTOID
    }

    #[inline(always)]
    fn into_datum(self) -> Option<Datum> {
        Some(self.0)
    }
}
