//! PostgreSQL's time zones, as the model's [`Zone`]. pgrx cannot tell when a zone's offset next changes.

use std::cell::RefCell;
use std::ffi::{c_int, c_long};

use pgrx::pg_sys;

use super::text;
use crate::model::error::{Kind, Result};
use crate::model::rate::local_time::Zone;
use crate::model::rate::profile::{pack_zone, unpack_zone};
use crate::model::time::{Span, Timestamp};

unsafe extern "C" {
    // It only reads the zone's tables and cannot raise an error, so it needs no guard.
    fn pg_next_dst_boundary(
        at: *const i64,
        offset_before: *mut c_long,
        summer_before: *mut c_int,
        boundary: *mut i64,
        offset_after: *mut c_long,
        summer_after: *mut c_int,
        zone: *const pg_sys::pg_tz,
    ) -> c_int;
}

/// A loaded zone. PostgreSQL keeps it for the life of the connection, so it may be kept in a static.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TimeZone(*mut pg_sys::pg_tz);

struct Known {
    name: String,
    words: Vec<u64>,
    zone: TimeZone,
}

impl TimeZone {
    /// The connection's zone.
    #[inline]
    pub fn current() -> Self {
        // SAFETY: a variable that is set before any function runs.
        Self(unsafe { pg_sys::session_timezone })
    }

    /// A zone by its full name or POSIX rule. Abbreviations depend on a setting, and are not looked up.
    pub fn named(name: &str) -> Result<Self> {
        Self::remembered(|known| known.name == name, || name.to_owned())
    }

    /// The zone whose name a profile holds in these words.
    pub fn packed(words: &[u64]) -> Result<Self> {
        Self::remembered(|known| known.words == words, || unpack_zone(words))
    }

    /// Rows seldom name many zones, so the last few are remembered.
    fn remembered(is_wanted: impl Fn(&&Known) -> bool, name: impl FnOnce() -> String) -> Result<Self> {
        thread_local! {
            static RECENT: RefCell<Vec<Known>> = const { RefCell::new(Vec::new()) };
        }
        if let Some(zone) = RECENT.with_borrow(|recent| recent.iter().find(is_wanted).map(|known| known.zone)) {
            return Ok(zone);
        }
        let name = name();
        let zone = Self::load(&name)?;
        RECENT.with_borrow_mut(|recent| {
            recent.truncate(7);
            recent.insert(0, Known { words: pack_zone(&name).collect(), name, zone });
        });
        Ok(zone)
    }

    fn load(name: &str) -> Result<Self> {
        // SAFETY: a C string in, a zone or null out.
        let zone = unsafe { pg_sys::pg_tzset(text::c_string(name)) };
        if zone.is_null() || name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Kind::InvalidParameter
                .error(format!("time zone \"{name}\" not recognized"))
                .hint("Use a name from pg_timezone_names, such as Europe/Oslo."));
        }
        Ok(Self(zone))
    }

    /// Runs `body` as if this were the connection's zone.
    pub fn as_current<T>(self, body: impl FnOnce() -> T) -> T {
        struct Restore(TimeZone);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: a loaded zone lasts as long as the connection.
                unsafe { pg_sys::session_timezone = self.0.0 }
            }
        }
        let _restore = Restore(Self::current());
        drop(Restore(self));
        body()
    }

    /// Its name, in the database's own spelling.
    pub fn name(self) -> String {
        // SAFETY: a loaded zone has a name.
        unsafe { text::from_c(pg_sys::pg_get_timezone_name(self.0)) }
    }
}

impl Zone for TimeZone {
    #[inline]
    fn offset(&self, at: Timestamp) -> (Span, Timestamp) {
        let epoch = Timestamp::UNIX_EPOCH.0 / Span::SECOND.0;
        let unix_time = at.0.div_euclid(Span::SECOND.0) - epoch;
        let (mut offset, mut boundary, mut next_offset, mut summer) = (0, 0, 0, [0; 2]);
        let [before, after] = &mut summer;
        // SAFETY: each pointer is to a local of the right type.
        let found = unsafe {
            pg_next_dst_boundary(&unix_time, &mut offset, before, &mut boundary, &mut next_offset, after, self.0)
        };
        let next_change = if found == 1 { Timestamp(Span::seconds(boundary + epoch).0) } else { Timestamp::INFINITY };
        (Span::seconds(offset), next_change)
    }
}
