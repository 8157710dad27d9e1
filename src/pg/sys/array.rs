//! SQL arrays as vectors. Use `Vec<Option<T>>` where an element may be NULL.

use pgrx::pg_sys::{self, Datum};

use super::datum::{FromDatum, IntoDatum, Oid, Value};
use crate::model::error::{Kind, Result};

impl<'a, T: FromDatum<'a>> FromDatum<'a> for Vec<T> {
    fn accepts(type_oid: Oid) -> bool {
        // SAFETY: a catalog look-up.
        T::accepts(unsafe { pg_sys::get_element_type(type_oid) })
    }

    /// An array of several dimensions is read in storage order, as `unnest` does.
    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: the datum is an array of a type that `T` reads; `deconstruct_array` fills in `count` elements.
        unsafe {
            let array = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
            let (element, mut count) = ((*array).elemtype, 0);
            let (len, by_value, align) = layout(element);
            let (mut datums, mut nulls) = (std::ptr::null_mut(), std::ptr::null_mut());
            pg_sys::deconstruct_array(array, element, len.into(), by_value, align, &mut datums, &mut nulls, &mut count);
            (0..count as usize)
                .map(|index| match *nulls.add(index) {
                    false => T::from_datum(*datums.add(index)),
                    true => T::from_null().ok_or_else(|| {
                        Kind::NullValue
                            .error(format!("array element {} must not be null", index + 1))
                            .hint("Leave nulls out, for example with array_remove(..., NULL).")
                    }),
                })
                .collect()
        }
    }
}

impl<T: IntoDatum> IntoDatum for Vec<T> {
    fn type_oid() -> Oid {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::get_array_type(T::type_oid()) }
    }

    fn into_datum(self) -> Option<Datum> {
        array_of(T::type_oid(), self.into_iter().map(Value::from)).datum
    }
}

/// An array of `values`, which are all of type `element`.
pub fn array_of<'a>(element: Oid, values: impl Iterator<Item = Value<'a>>) -> Value<'a> {
    let (mut datums, mut nulls): (Vec<Datum>, Vec<bool>) = values
        .inspect(|value| assert_eq!(value.type_oid, element))
        .map(|value| (value.datum.unwrap_or(Datum::from(0)), value.is_null()))
        .unzip();
    let (len, by_value, align) = layout(element);
    let (mut count, mut lower) = (datums.len() as i32, 1);
    // SAFETY: both vectors have `count` elements, of the type that was just checked.
    unsafe {
        let (datums, nulls) = (datums.as_mut_ptr(), nulls.as_mut_ptr());
        let array =
            pg_sys::construct_md_array(datums, nulls, 1, &mut count, &mut lower, element, len.into(), by_value, align);
        Value::from_raw(Some(array.into()), pg_sys::get_array_type(element))
    }
}

/// A type's length, whether it is passed by value, and its alignment.
fn layout(type_oid: Oid) -> (i16, bool, std::ffi::c_char) {
    let (mut len, mut by_value, mut align) = (0, false, 0);
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::get_typlenbyvalalign(type_oid, &mut len, &mut by_value, &mut align) };
    (len, by_value, align)
}
