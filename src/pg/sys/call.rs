//! Our types as the arguments and results of `#[pg_extern]` functions.
//!
//! pgrx's own serve for numbers, booleans, OIDs, bytes and ranges, but answer a NULL with XX000: unless the function
//! is STRICT, take them in an `Option` or a [`NotNull`]. Ours raise 22004 with the argument's name.

use std::any::TypeId;
use std::cell::RefCell;
use std::ops::Deref;

use pgrx::callconv::{Arg, ArgAbi};
use pgrx::pg_catalog::pg_proc::PgProc;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
pub(super) use pgrx::pgrx_sql_entity_graph::metadata::{self, SqlMappingRef};

use super::datum::{FromDatum, IntoDatum, Name, TimeOfDay, Value};
use super::error::raise;
use super::memory::{self, Memory};
use super::text;
use crate::model::error::missing;
use crate::model::time::{Span, Timestamp};

/// Tells pgrx a type's name in SQL, which `tests/test_signatures.py` holds against the catalog.
macro_rules! sql_type {
    ([$($generics:tt)*] $type:ty, $name:literal) => {
        sql_type!([$($generics)*] $type, Ok($crate::pg::sys::call::SqlMappingRef::As($name)));
    };
    ([$($generics:tt)*] $type:ty, $mapping:expr) => {
        const _: () = {
            use $crate::pg::sys::call::metadata::*;
            // SAFETY: the name is that of the type's datums.
            unsafe impl<$($generics)*> SqlTranslatable for $type {
                const TYPE_IDENT: &'static str = stringify!($type);
                const TYPE_ORIGIN: TypeOrigin = TypeOrigin::External;
                const ARGUMENT_SQL: Result<SqlMappingRef, ArgumentError> = $mapping;
                const RETURN_SQL: Result<ReturnsRef, ReturnsError> = match Self::ARGUMENT_SQL {
                    Ok(mapping) => Ok(ReturnsRef::One(mapping)),
                    Err(_) => Err(ReturnsError::Datum),
                };
            }
        };
    };
}

/// Makes a type an argument, read from the call of lifetime `'a` and its position. A `virtual` one has none in SQL.
macro_rules! argument {
    ([$($generics:tt)*] $type:ty) => {
        argument!([$($generics)*] $type, |call, position| call.read(position));
    };
    (virtual [$($generics:tt)*] $type:ty, |$call:ident| $read:expr) => {
        sql_type!([$($generics)*] $type, Ok(SqlMappingRef::Skip));
        argument!([$($generics)*] $type, |$call, _position| $read, fn is_virtual_arg() -> bool { true });
    };
    ([$($generics:tt)*] $type:ty, |$call:ident, $position:ident| $read:expr $(, $more:item)?) => {
        // SAFETY: each use reads a datum of the type that `sql_type!` names.
        unsafe impl<$($generics)*> pgrx::callconv::ArgAbi<'a> for $type {
            #[inline(always)]
            unsafe fn unbox_arg_unchecked(argument: pgrx::callconv::Arg<'_, 'a>) -> Self {
                let $position = argument.index();
                // SAFETY: the SQL declaration has this type there.
                unsafe {
                    let $call = $crate::pg::sys::call::Call::of(argument);
                    $read
                }
            }
            $($more)?
        }
    };
}

/// Makes a type a result, given its datum or `None` for NULL.
macro_rules! result {
    ([$($generics:tt)*] $type:ty) => {
        result!([$($generics)*] $type, |value| $crate::pg::sys::memory::with_current(|memory| value.to_datum(memory)));
    };
    ([$($generics:tt)*] $type:ty, |$value:ident| $datum:expr) => {
        // SAFETY: each use gives a datum of the type that `sql_type!` names, in memory that outlives the call.
        unsafe impl<$($generics)*> pgrx::callconv::BoxRet for $type {
            #[inline(always)]
            unsafe fn box_into<'c>(self, call: &mut pgrx::callconv::FcInfo<'c>) -> pgrx::datum::Datum<'c> {
                let $value = self;
                match $datum {
                    // SAFETY: as above.
                    Some(datum) => unsafe { call.return_raw_datum(datum) },
                    None => call.return_null(),
                }
            }
        }
    };
}

pub(super) use {argument, result, sql_type};

/// The call in progress. A function takes it as an argument that has no SQL counterpart.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub(super) info: FunctionCallInfo,
    memory: Memory<'a>,
}

argument!(virtual ['a] Call<'a>, |call| call);

/// What `fn_extra` points to. Each part is null until it is wanted.
pub(super) struct Site {
    state: *mut TypeId,
    pub result: pg_sys::TupleDesc,
}

impl<'a> Call<'a> {
    /// # Safety
    /// pgrx is reading the call's arguments.
    #[inline(always)]
    pub(super) unsafe fn of(argument: Arg<'_, 'a>) -> Self {
        // SAFETY: the context in which a function is called outlives the call.
        unsafe { Self { info: FunctionCallInfo::unbox_arg_unchecked(argument), memory: Memory::current() } }
    }

    /// The context in which the function was called, and in which its result belongs.
    #[inline(always)]
    pub fn memory(self) -> Memory<'a> {
        self.memory
    }

    /// Runs `body` on state that this call site keeps between rows. It must always be asked for as the same `T`.
    ///
    /// The state can outlive a statement: PL/pgSQL keeps it for the transaction. A set-returning or trigger function
    /// has a site of its own for each query.
    #[inline(always)]
    pub fn with_site<T: Default + 'static, R>(self, body: impl FnOnce(&mut T) -> R) -> R {
        let site = self.site();
        // SAFETY: the site is live, and its state is from `keep`.
        let state = unsafe {
            if (*site).state.is_null() {
                (*site).state = self.site_memory().keep(RefCell::<T>::default());
            }
            &*memory::kept::<RefCell<T>>((*site).state)
        };
        body(&mut state.borrow_mut())
    }

    #[inline(always)]
    pub(super) fn site(self) -> *mut Site {
        // SAFETY: `fn_extra` is ours alone. It starts null, and zeroes are an empty site.
        unsafe {
            let extra = &raw mut (*(*self.info).flinfo).fn_extra;
            if (*extra).is_null() {
                *extra = self.new_site();
            }
            (*extra).cast()
        }
    }

    #[cold]
    fn new_site(self) -> *mut std::ffi::c_void {
        // SAFETY: the context is live.
        unsafe { pg_sys::MemoryContextAllocZero(self.site_memory().0, size_of::<Site>()) }
    }

    pub(super) fn site_memory(self) -> Memory<'a> {
        // SAFETY: it outlives every call from the site.
        unsafe { Memory::from_raw((*(*self.info).flinfo).fn_mcxt) }
    }

    /// An argument's datum; `None` is NULL.
    ///
    /// # Safety
    /// The call has an argument there.
    #[inline(always)]
    pub(super) unsafe fn datum(self, position: usize) -> Option<Datum> {
        // SAFETY: the caller's promise.
        let argument = unsafe { (*self.info).args.as_ptr().add(position).read() };
        (!argument.isnull).then_some(argument.value)
    }

    /// # Safety
    /// The call has an argument there, of a type that `T` accepts.
    #[inline(always)]
    pub(super) unsafe fn read<T: FromDatum<'a>>(self, position: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { T::from_datum(self.required(position), self.memory) }.unwrap_or_else(|error| raise(error))
    }

    /// As `read`, for the rare case: pgrx inlines the reading of an argument only if it is short.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn read_slowly<T: FromDatum<'a>>(self, position: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.read(position) }
    }

    /// # Safety
    /// The call has an argument there.
    #[inline(always)]
    pub(super) unsafe fn required(self, position: usize) -> Datum {
        #[cold]
        fn refuse(info: FunctionCallInfo, position: usize) -> ! {
            // SAFETY: the call is in progress.
            let function = PgProc::new(unsafe { (*(*info).flinfo).fn_oid });
            let name = function.and_then(|function| function.proargnames().into_iter().nth(position)?);
            raise(missing(&name.filter(|name| !name.is_empty()).unwrap_or(format!("argument {}", position + 1))))
        }
        // SAFETY: the caller's promise.
        unsafe { self.datum(position) }.unwrap_or_else(|| refuse(self.info, position))
    }
}

sql_type!([] Name, "name");
sql_type!([] TimeOfDay, "time");
sql_type!([] Timestamp, "timestamptz");
argument!(['a] Timestamp);
result!([] Timestamp);
sql_type!([] Span, "interval");
argument!(['a] Span, |call, position| {
    match call.datum(position).map(|datum| *datum.cast_mut_ptr::<pg_sys::Interval>()) {
        Some(pg_sys::Interval { time, day: 0, month: 0 }) => Span(time),
        _ => call.read_slowly(position),
    }
});
result!([] Span);

/// An argument that must not be NULL, of a function that is not STRICT.
#[derive(Clone, Copy)]
pub struct NotNull<T>(pub T);

sql_type!([T: SqlTranslatable] NotNull<T>, T::ARGUMENT_SQL);
argument!(['a, T: FromDatum<'a>] NotNull<T>, |call, position| NotNull(call.read(position)));

/// A `text` argument. pgrx's `&str` panics at anything but ASCII in a database that is not UTF-8.
#[derive(Clone, Copy)]
pub struct Text<'a>(pub &'a str);

sql_type!([] Text<'_>, "text");
argument!(['a] Text<'a>, |call, position| {
    Text(call.datum(position).and_then(|datum| text::plain(datum)).unwrap_or_else(|| call.read_slowly(position)))
});

impl Deref for Text<'_> {
    type Target = str;

    #[inline(always)]
    fn deref(&self) -> &str {
        self.0
    }
}

impl From<Text<'_>> for String {
    fn from(text: Text<'_>) -> Self {
        text.0.to_owned()
    }
}

/// A result that is or holds text, in the database's encoding. pgrx's `String` is always stored as UTF-8.
pub struct Encoded<T>(pub T);

sql_type!([T: SqlTranslatable] Encoded<T>, T::ARGUMENT_SQL);
result!([T: IntoDatum] Encoded<T>, |value| memory::with_current(|memory| value.0.to_datum(memory)));

/// An argument of any type, or NULL. Its type is looked up only on demand; pgrx's `AnyElement` does so on every call.
#[derive(Clone, Copy)]
pub struct AnyArg<'a> {
    pub(super) call: Call<'a>,
    pub(super) position: usize,
}

sql_type!([] AnyArg<'_>, "any");
argument!(['a] AnyArg<'a>, |call, position| AnyArg { call, position });

impl<'a> AnyArg<'a> {
    #[inline(always)]
    pub(super) fn datum(self) -> Option<Datum> {
        // SAFETY: pgrx gave the position.
        unsafe { self.call.datum(self.position) }
    }

    pub fn type_oid(self) -> pg_sys::Oid {
        // SAFETY: the parser recorded the argument's type in the call's expression.
        unsafe { pg_sys::get_fn_expr_argtype((*self.call.info).flinfo, self.position as i32) }
    }

    pub fn value(self) -> Value<'a> {
        // SAFETY: it is of the type that the call gives it.
        unsafe { Value::from_raw(self.datum(), self.type_oid(), self.call.memory) }
    }
}

/// The types of a call site's last arguments.
pub struct ArgTypes(*mut pg_sys::FmgrInfo, usize, Vec<pg_sys::Oid>);

impl ArgTypes {
    pub fn oids(&self) -> &[pg_sys::Oid] {
        &self.2
    }
}

/// As the first of `VARIADIC "any"`, which pgrx does not have.
impl<'a> AnyArg<'a> {
    pub fn types_from_here(self) -> ArgTypes {
        // SAFETY: the call is in progress.
        let (site, count) = unsafe { ((*self.call.info).flinfo, (*self.call.info).nargs as usize) };
        ArgTypes(
            site,
            self.position,
            (self.position..count).map(|position| Self { position, ..self }.type_oid()).collect(),
        )
    }

    /// The argument that is this many after it.
    #[inline(always)]
    pub fn nth(self, number: usize, types: &ArgTypes) -> Value<'a> {
        // SAFETY: the types are checked to be this site's, and there is one for each argument from here on.
        unsafe {
            assert!(((*self.call.info).flinfo, self.position) == (types.0, types.1));
            let type_oid = types.2[number];
            Value::from_raw(self.call.datum(self.position + number), type_oid, self.call.memory)
        }
    }

    /// Whether the planner made this call, of the columns of a row as its table gives it.
    pub fn is_from_table(self) -> bool {
        // SAFETY: the expression is cast as its tag says.
        unsafe {
            let call =
                (*(*self.call.info).flinfo).fn_expr.as_ref().filter(|node| node.type_ == pg_sys::NodeTag::T_FuncExpr);
            call.is_some_and(|call| (*std::ptr::from_ref(call).cast::<pg_sys::FuncExpr>()).funcformat == FROM_TABLE)
        }
    }
}

/// Marks such a call. The parser gives this form only to built-in functions, so no user can.
pub(super) const FROM_TABLE: pg_sys::CoercionForm::Type = pg_sys::CoercionForm::COERCE_SQL_SYNTAX;
