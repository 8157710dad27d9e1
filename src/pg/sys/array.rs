//! SQL arrays as vectors of our types. pgrx's panic at a NULL element; use `Vec<Option<T>>` to allow one.

use pgrx::pg_sys::{self, Datum};

use super::call::{argument, sql_type};
use super::datum::{FromDatum, IntoDatum, Oid, ToValue, Value, detoast};
use super::memory::Memory;
use crate::model::error::{Kind, Result};

/// An array argument.
pub struct Elements<T>(pub Vec<T>);

sql_type!([T: SqlTranslatable] Elements<T>, array_argument_sql(T::ARGUMENT_SQL));
argument!(['a, T: FromDatum<'a>] Elements<T>, |call, position| Elements(call.read(position)));

impl<T> From<Elements<T>> for Vec<T> {
    fn from(elements: Elements<T>) -> Self {
        elements.0
    }
}

impl<'a, T: FromDatum<'a>> FromDatum<'a> for Vec<T> {
    fn accepts(type_oid: Oid) -> bool {
        // SAFETY: a catalog look-up.
        T::accepts(unsafe { pg_sys::get_element_type(type_oid) })
    }

    /// An array of several dimensions is read in storage order, as `unnest` does.
    unsafe fn from_datum(datum: Datum, memory: Memory<'a>) -> Result<Self> {
        // SAFETY: the datum is an array of a type that `T` reads; `deconstruct_array` fills in `count` elements.
        unsafe {
            let array = detoast::<pg_sys::ArrayType>(datum, memory);
            let (element, mut count) = ((*array).elemtype, 0);
            let (len, by_value, align) = layout(element);
            let (mut datums, mut nulls) = (std::ptr::null_mut(), std::ptr::null_mut());
            pg_sys::deconstruct_array(array, element, len.into(), by_value, align, &mut datums, &mut nulls, &mut count);
            let read = |index| match *nulls.add(index) {
                false => T::from_datum(*datums.add(index), memory),
                true => T::from_null().ok_or_else(|| {
                    Kind::NullValue
                        .error(format!("array element {} must not be null", index + 1))
                        .hint("Leave nulls out, for example with array_remove(..., NULL).")
                }),
            };
            let mut elements = Vec::new();
            elements.try_reserve_exact(count as usize)?;
            (0..count as usize).map(read).try_for_each(|element| element.map(|element| elements.push(element)))?;
            Ok(elements)
        }
    }
}

// SAFETY: `array_of` copies the elements into an array of their type.
unsafe impl<T: IntoDatum> IntoDatum for Vec<T> {
    fn type_oid() -> Oid {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::get_array_type(T::type_oid()) }
    }

    fn to_datum(&self, memory: Memory<'_>) -> Option<Datum> {
        array_of(memory, T::type_oid(), self.iter().map(|element| element.to_value(memory))).datum
    }
}

/// An array of copies of `values`, which are all of type `element`.
pub fn array_of<'a, 'v>(memory: Memory<'a>, element: Oid, values: impl Iterator<Item = Value<'v>>) -> Value<'a> {
    let (mut datums, mut nulls): (Vec<Datum>, Vec<bool>) =
        values.inspect(|value| assert_eq!(value.type_oid, element)).map(Value::parts).unzip();
    let (len, by_value, align) = layout(element);
    let (mut count, mut lower) = (datums.len() as i32, 1);
    // SAFETY: both vectors have `count` elements, of the type that was just checked.
    memory.enter(|| unsafe {
        let (datums, nulls) = (datums.as_mut_ptr(), nulls.as_mut_ptr());
        let array =
            pg_sys::construct_md_array(datums, nulls, 1, &mut count, &mut lower, element, len.into(), by_value, align);
        Value::from_raw(Some(array.into()), pg_sys::get_array_type(element), memory)
    })
}

/// A type's length, whether it is passed by value, and its alignment.
pub(super) fn layout(type_oid: Oid) -> (i16, bool, std::ffi::c_char) {
    let (mut len, mut by_value, mut align) = (0, false, 0);
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::get_typlenbyvalalign(type_oid, &mut len, &mut by_value, &mut align) };
    (len, by_value, align)
}
