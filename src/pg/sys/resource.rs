//! Resource owners. PostgreSQL closes what a statement or a subtransaction left open, and pgrx's handles then dangle.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;

use pgrx::pg_sys::{self, ResourceOwner, ResourceReleasePhase};

thread_local! {
    /// The owners under which something was opened, until they are released. `None` before the first.
    static LIVE: RefCell<Option<Vec<(ResourceOwner, Owner)>>> = const { RefCell::new(None) };
}

/// The resource owner under which a table, a scan or a sort was opened.
#[derive(Clone)]
pub(super) struct Owner(Rc<Cell<bool>>);

impl Owner {
    pub fn current() -> Self {
        unsafe extern "C-unwind" fn released(_: ResourceReleasePhase::Type, _: bool, _: bool, _: *mut c_void) {
            // SAFETY: it reads a variable, which names the owner that is being released.
            let gone = unsafe { pg_sys::CurrentResourceOwner };
            // A bare `exit` drops thread-locals before the last abort.
            let _ = LIVE.try_with(|live| {
                live.borrow_mut()
                    .iter_mut()
                    .flat_map(|live| live.extract_if(.., |one| one.0 == gone))
                    .for_each(|one| one.1.0.set(false));
            });
        }
        // SAFETY: it reads a variable, and registers a plain function once.
        LIVE.with_borrow_mut(|live| unsafe {
            let (current, live) = (
                pg_sys::CurrentResourceOwner,
                live.get_or_insert_with(|| {
                    pg_sys::RegisterResourceReleaseCallback(Some(released), std::ptr::null_mut());
                    Vec::new()
                }),
            );
            live.iter().rfind(|one| one.0 == current).map(|one| one.1.clone()).unwrap_or_else(|| {
                let owner = Self(Rc::new(Cell::new(true)));
                live.push((current, owner.clone()));
                owner
            })
        })
    }

    /// Panics if it has been released.
    #[inline(always)]
    pub fn check(&self) {
        assert!(self.0.get(), "used after its statement or subtransaction");
    }

    /// Whether what it holds is still ours to close. While an error unwinds, that is left to the abort.
    pub fn must_close(&self) -> bool {
        self.0.get() && !std::thread::panicking()
    }
}
