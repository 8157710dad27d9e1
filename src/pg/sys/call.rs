//! Calls from SQL to plain Rust functions.
//!
//! `export!(f)` makes `f` callable as `'freshness_f'`. As in C, its SQL declaration must match its Rust arguments.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};

use super::datum::{FromDatum, IntoDatum, Value};
use super::{error, memory, text};
use crate::model::error::{Error, Result, required};

/// The call in progress. A function takes it as an argument that has no SQL counterpart.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub(super) info: FunctionCallInfo,
    life: PhantomData<&'a ()>,
}

impl<'a> Call<'a> {
    /// An argument's datum; `None` if it is NULL or this declaration does not have it.
    #[inline(always)]
    pub(super) fn datum(self, position: usize) -> Option<Datum> {
        // SAFETY: `info` is live and has `nargs` arguments.
        unsafe {
            if position >= (*self.info).nargs as usize {
                return None;
            }
            let argument = (*self.info).args.as_ptr().add(position).read();
            (!argument.isnull).then_some(argument.value)
        }
    }

    /// Runs `body` on state that this call site keeps between rows.
    ///
    /// The state can outlive a statement: PL/pgSQL keeps it for the transaction. A function must always ask for the
    /// same `T`, and a set-returning or trigger function has a site of its own for each query.
    #[inline]
    pub fn with_site<T: Default + 'static, R>(self, body: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: `fn_extra` is ours alone, and lives in `fn_mcxt`. PostgreSQL does not re-enter a call site.
        unsafe {
            let site = (*self.info).flinfo;
            if (*site).fn_extra.is_null() {
                (*site).fn_extra = memory::keep_in((*site).fn_mcxt, T::default()).cast();
            }
            body(&mut *(*site).fn_extra.cast::<T>())
        }
    }

    /// The error for a NULL where there must be a value, with the argument's declared name.
    #[cold]
    fn null_argument(self, position: usize) -> Error {
        // SAFETY: a catalog look-up of the function being called; inputs come first in its list of names.
        let name = unsafe {
            let cache = pg_sys::SysCacheIdentifier::PROCOID as i32;
            let function = pg_sys::SearchSysCache1(cache, (*(*self.info).flinfo).fn_oid.into());
            let (mut types, mut names, mut modes) = (std::ptr::null_mut(), std::ptr::null_mut(), std::ptr::null_mut());
            let count = pg_sys::get_func_arg_info(function, &mut types, &mut names, &mut modes) as usize;
            pg_sys::ReleaseSysCache(function);
            (!names.is_null() && position < count).then(|| text::from_c(*names.add(position)).to_owned())
        };
        let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| format!("argument {}", position + 1));
        required(None::<std::convert::Infallible>, &name).unwrap_err()
    }
}

/// What an exported function can take.
pub trait Argument<'a>: Sized {
    /// Reads the argument at `position`, and moves past it.
    ///
    /// # Safety
    /// The SQL declaration has this type there.
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self>;
}

impl<'a, T: FromDatum<'a>> Argument<'a> for T {
    #[inline(always)]
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        *position += 1;
        match call.datum(*position - 1) {
            // SAFETY: the caller's promise.
            Some(datum) => unsafe { T::from_datum(datum) },
            None => T::from_null().ok_or_else(|| call.null_argument(*position - 1)),
        }
    }
}

impl<'a> Argument<'a> for Call<'a> {
    #[inline(always)]
    unsafe fn take(call: Call<'a>, _: &mut usize) -> Result<Self> {
        Ok(call)
    }
}

/// A polymorphic argument. Its type takes time to find, so it is found only for those who ask.
#[derive(Clone, Copy)]
pub struct Any<'a> {
    pub(super) call: Call<'a>,
    position: usize,
}

impl<'a> Any<'a> {
    /// `None` is NULL.
    #[inline(always)]
    pub(super) fn datum(self) -> Option<Datum> {
        self.call.datum(self.position)
    }

    pub fn type_oid(self) -> pg_sys::Oid {
        // SAFETY: the parser recorded the argument's type in the call's expression.
        unsafe { pg_sys::get_fn_expr_argtype((*self.call.info).flinfo, self.position as i32) }
    }

    pub fn value(self) -> Value<'a> {
        // SAFETY: it is of the type that the call gives it.
        unsafe { Value::from_raw(self.datum(), self.type_oid()) }
    }
}

impl<'a> Argument<'a> for Any<'a> {
    #[inline(always)]
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        *position += 1;
        Ok(Self { call, position: *position - 1 })
    }
}

/// An argument that is passed on to a query as it is.
impl<'a> Argument<'a> for Value<'a> {
    #[inline]
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        // SAFETY: any type will do.
        unsafe { Any::take(call, position) }.map(Any::value)
    }
}

/// What an exported function can return. `None` is NULL.
pub trait Output {
    fn finish(self, call: Call<'_>) -> Option<Datum>;
}

impl<T: IntoDatum> Output for T {
    #[inline(always)]
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        self.into_datum()
    }
}

/// A Rust function whose arguments, `A`, and result can cross to SQL.
pub trait Function<'a, A> {
    /// # Safety
    /// The SQL declaration matches the Rust one.
    unsafe fn call(self, call: Call<'a>) -> Result<Option<Datum>>;
}

/// Implements [`Function`] for each number of arguments up to the one given.
macro_rules! functions {
    () => { functions!(@one); };
    ($first:ident $($rest:ident)*) => { functions!(@one $first $($rest)*); functions!($($rest)*); };
    (@one $($argument:ident)*) => {
        impl<'a, Body, Out: Output, $($argument: Argument<'a>),*> Function<'a, ($($argument,)*)> for Body
        where
            Body: FnOnce($($argument),*) -> Result<Out>,
        {
            #[inline(always)]
            #[allow(unused, reason = "with no arguments")]
            unsafe fn call(self, call: Call<'a>) -> Result<Option<Datum>> {
                let mut position = 0;
                // SAFETY: the caller's promise.
                unsafe { Ok(self($($argument::take(call, &mut position)?),*)?.finish(call)) }
            }
        }
    };
}

functions!(A B C D E F G H I J K L M N O P);

/// The body of every exported symbol.
///
/// # Safety
/// PostgreSQL made the call, through a declaration that matches `function`.
#[inline(always)]
pub unsafe fn dispatch<'a, A>(info: &'a FunctionCallInfo, function: impl Function<'a, A>) -> Datum {
    // SAFETY: the caller's promise; nothing here has a destructor.
    unsafe {
        let result = error::enter(|| function.call(Call { info: *info, life: PhantomData }));
        (**info).isnull = result.is_none();
        result.unwrap_or(Datum::from(0))
    }
}

/// Makes each function callable from SQL as `'freshness_<name>'`.
macro_rules! export {
    ($($function:ident),+ $(,)?) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_freshness_", stringify!($function)))]
            extern "C" fn exported_info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = concat!("freshness_", stringify!($function)))]
            unsafe extern "C-unwind" fn exported_call(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: only PostgreSQL calls this symbol, through the declaration in `sql/`.
                unsafe { $crate::pg::sys::call::dispatch(&info, $function) }
            }
        };
    )+};
}

pub(crate) use export;
