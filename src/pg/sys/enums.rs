//! The extension's SQL enums. Labels are looked up once, not for each row.

use pgrx::pg_sys::{self, Datum};

use super::datum::Oid;
use super::{backend, text};

/// The labels of an enum in schema `freshness`, in the order given. Keep it in `Call::with_site`.
pub struct Labels<const N: usize>([Oid; N]);

/// One label, as an argument or a result.
#[derive(Clone, Copy)]
pub struct Label(pub(super) Oid);

impl<const N: usize> Labels<N> {
    pub fn look_up(type_name: &str, labels: [&str; N]) -> Self {
        use pg_sys::SysCacheIdentifier::ENUMTYPOIDNAME;
        let type_oid = own_type(type_name);
        Self(labels.map(|label| {
            // SAFETY: a catalog look-up by type and label.
            let oid = unsafe { find(ENUMTYPOIDNAME, type_oid.into(), text::c_string(label).into()) };
            assert_ne!(oid, Oid::INVALID, "freshness.{type_name} has no label {label}");
            oid
        }))
    }

    #[inline]
    pub fn label(&self, index: usize) -> Label {
        Label(self.0[index])
    }

    #[inline]
    pub fn index(&self, label: Label) -> Option<usize> {
        self.0.iter().position(|&oid| oid == label.0)
    }
}

impl super::datum::FromDatum<'_> for Label {
    fn accepts(type_oid: Oid) -> bool {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::type_is_enum(type_oid) }
    }

    #[inline]
    unsafe fn from_datum(datum: Datum) -> crate::model::error::Result<Self> {
        Ok(Self(Oid::from(datum.value() as u32)))
    }
}

impl super::datum::IntoDatum for Label {
    fn type_oid() -> Oid {
        pg_sys::ANYENUMOID
    }

    #[inline]
    fn into_datum(self) -> Option<Datum> {
        Some(self.0.into())
    }
}

/// One of the extension's types.
pub fn own_type(name: &str) -> Oid {
    // SAFETY: a catalog look-up by name and schema.
    unsafe { find(pg_sys::SysCacheIdentifier::TYPENAMENSP, text::c_string(name).into(), backend::schema().into()) }
}

/// The OID, which is the first column, of a catalog row.
unsafe fn find(cache: pg_sys::SysCacheIdentifier::Type, first: Datum, second: Datum) -> Oid {
    // SAFETY: the caller gives the cache's two keys.
    unsafe { pg_sys::GetSysCacheOid(cache as i32, 1, first, second, Datum::from(0), Datum::from(0)) }
}
