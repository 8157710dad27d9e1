//! The extension's SQL enums. pgrx's derived ones look a label up for each row, and their type by `search_path`.

use pgrx::pg_sys::{self, SysCacheIdentifier::ENUMTYPOIDNAME};

use super::call::{argument, result, sql_type};
use super::datum::{Oid, ToValue, Value};
use super::extension::{cached_oid, own_type};
use super::memory::Memory;
use super::text;

/// An enum in schema `freshness`, and its labels in the order given. Keep it in `Call::with_site`.
pub struct Enum<const N: usize>(Oid, [Oid; N]);

/// One label, as an argument, a result or a column. An argument does not know its type.
#[derive(Clone, Copy)]
pub struct EnumValue {
    label: Oid,
    type_oid: Oid,
}

sql_type!([] EnumValue, "anyenum");
argument!(['a] EnumValue, |call, position| EnumValue { label: call.read(position), type_oid: pg_sys::ANYENUMOID });
result!([] EnumValue, |value| Some(pg_sys::Datum::from(value.label)));

impl ToValue for EnumValue {
    fn to_value<'a>(&'a self, memory: Memory<'a>) -> Value<'a> {
        // SAFETY: an enum's datum is its label's OID.
        unsafe { Value::from_raw(Some(self.label.into()), self.type_oid, memory) }
    }
}

impl<const N: usize> Enum<N> {
    pub fn look_up(type_name: &str, labels: [&str; N]) -> Self {
        let type_oid = own_type(type_name);
        // SAFETY: the cache's keys are a type and a label.
        let oids =
            labels.map(|label| unsafe { cached_oid(ENUMTYPOIDNAME, type_oid.into(), text::c_string(label).into()) });
        assert!(!oids.contains(&Oid::INVALID), "freshness.{type_name} lacks one of {labels:?}");
        Self(type_oid, oids)
    }

    #[inline]
    pub fn value(&self, index: usize) -> EnumValue {
        EnumValue { label: self.1[index], type_oid: self.0 }
    }

    #[inline]
    pub fn index(&self, value: EnumValue) -> Option<usize> {
        self.1.iter().position(|&label| label == value.label)
    }
}
